"""Turns the batches of one data file into rows of its table: renamed, filled in and widened."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial

import pyarrow as pa

from tfshard.errors import DataError, quoted
from tfshard.schemas.casting import CAST_ERRORS, cast
from tfshard.schemas.conform import batch_of
from tfshard.schemas.tensors import is_list
from tfshard.schemas.type_names import type_name
from tfshard.schemas.widening import plain_type
from tfshard.sources.lake.stored_fields import (
    NEEDS_FIELD_IDS,
    field_id,
    initial_default,
    stored_positions,
)
from tfshard.where.conditions import (
    ALWAYS,
    AllOf,
    AnyOf,
    ColumnComparison,
    Condition,
    columns_in,
    loosened,
)

Change = Callable[[pa.Array], pa.Array]
Fill = Callable[[int], pa.Array]  # gives that many values of a field that is not stored

_TEXT = (pa.string(), pa.large_string())
_BYTES = (pa.binary(), pa.large_binary())
_REWRITE = "Rewrite the file with the table's own tools, or leave the column out with --columns."


class UnfitFileError(DataError):
    """A file does not fit its table's schema. The message is to follow the file's name."""


class Projection:
    """Reads some columns of a table from all files that have one schema."""

    def __init__(
        self, table: pa.Schema, stored: pa.Schema, names: Collection[str], constant: Collection[str]
    ) -> None:
        advice = (table.metadata or {}).get(NEEDS_FIELD_IDS)
        if advice and all(field_id(field) is None for field in stored):
            raise UnfitFileError(f": its columns have no field ids. {advice.decode()}")
        wanted = [field for field in table if field.name in names]
        self.schema = pa.schema([pa.field(f.name, plain_type(f.type), f.nullable) for f in wanted])
        self._stored_fields: dict[str, pa.Field] = {}  # by the table's names
        self._changes: dict[str, Change] = {}
        self._fills: dict[str, Fill] = {}
        for field, at in zip(wanted, stored_positions(wanted, list(stored)), strict=True):
            if field.name in constant:
                continue
            if at is None:
                self._fills[field.name] = _fill(field, field.name)
                continue
            self._stored_fields[field.name] = stored.field(at)
            if change := _change(stored.field(at).type, field.type, field.name):
                self._changes[field.name] = change
        stored_names = [field.name for field in self._stored_fields.values()]
        needed = set(stored_names)
        self.to_read = pa.schema([field for field in stored if field.name in needed])
        self._changes_nothing = (
            not self._changes and self.schema.names == stored_names == self.to_read.names
        )

    def apply(self, batch: pa.RecordBatch, constants: Mapping[str, pa.Scalar]) -> pa.RecordBatch:
        """Returns the table's columns for a batch of those in `to_read`."""
        if self._changes_nothing:
            return batch
        columns = [self._column(field, batch, constants) for field in self.schema]
        return batch_of(columns, self.schema, len(batch))

    def _column(
        self, field: pa.Field, batch: pa.RecordBatch, constants: Mapping[str, pa.Scalar]
    ) -> pa.Array:
        name = field.name
        if name in constants:
            return cast(pa.repeat(constants[name], len(batch)), field.type)
        if name in self._fills:
            return self._fills[name](len(batch))
        array = batch.column(self._stored_fields[name].name)
        return self._changes[name](array) if name in self._changes else array

    def as_stored(self, where: Condition) -> Condition | None:
        """Returns the part of a condition that the stored values can answer, under their names."""
        names = {
            name: stored.name
            for name, stored in self._stored_fields.items()
            if _compares_alike(stored.type, self.schema.field(name).type)
        }
        kept = loosened(where, lambda test: all(name in names for name in columns_in(test)))
        return None if kept == ALWAYS else _renamed(kept, names)


def _renamed(where: Condition, names: Mapping[str, str]) -> Condition:
    if isinstance(where, AllOf | AnyOf):
        return replace(where, parts=tuple(_renamed(part, names) for part in where.parts))
    if isinstance(where, ColumnComparison):
        return replace(where, column=names[where.column], other=names[where.other])
    return replace(where, column=names[where.column])


def _compares_alike(stored: pa.DataType, wanted: pa.DataType) -> bool:
    # Not so for a widened float: 0.1 stands for another number in each width.
    are_integers = pa.types.is_integer(stored) and pa.types.is_integer(wanted)
    return stored == wanted or are_integers or (stored in _TEXT and wanted in _TEXT)


def _fill(field: pa.Field, path: str) -> Fill:
    type = plain_type(field.type)
    if (default := initial_default(field, type)) is not None:
        return partial(pa.repeat, default)
    if not field.nullable:
        raise UnfitFileError(f": it lacks {quoted(path)}, which its table requires. {_REWRITE}")
    return partial(pa.nulls, type=type)


def _change(stored: pa.DataType, wanted: pa.DataType, path: str) -> Change | None:
    """Returns what makes stored values into the plain form of `wanted`. None: they are that."""
    plain = plain_type(wanted)
    if pa.types.is_struct(stored) and pa.types.is_struct(wanted):
        return _struct_change(stored, wanted, path)
    if pa.types.is_map(stored) and pa.types.is_map(wanted):
        return _map_change(stored, wanted, path)
    if is_list(stored) and is_list(wanted):
        return _list_change(stored, wanted, path)
    if stored == plain:
        return None
    if not _can_hold(plain, plain_type(stored)):
        raise UnfitFileError(
            f", column {quoted(path)}: expected {type_name(plain)} as its table says, found "
            f"{type_name(plain_type(stored))}. {_REWRITE}"
        )
    return partial(_cast_exactly, type=plain, path=path)


def _can_hold(wanted: pa.DataType, stored: pa.DataType) -> bool:
    """Whether stored values mean the same in the wanted type. The cast checks that each fits."""
    types = pa.types
    if stored == wanted or types.is_null(stored):
        return True
    if types.is_integer(stored):
        is_exact_float = wanted == pa.float64() and stored.bit_width <= 32
        return bool(types.is_integer(wanted) or types.is_decimal(wanted) or is_exact_float)
    if types.is_floating(stored):
        return bool(types.is_floating(wanted) and wanted.bit_width > stored.bit_width)
    if types.is_date(stored):
        return bool(types.is_date(wanted) or (types.is_timestamp(wanted) and not wanted.tz))
    # Timestamps keep their number whatever the zones: int96 has none, though it counts in UTC.
    kinds = types.is_decimal, types.is_timestamp, types.is_time, _is_bytes_or_text
    return any(is_kind(stored) and is_kind(wanted) for is_kind in kinds)


def _is_bytes_or_text(type: pa.DataType) -> bool:
    return type in _TEXT or type in _BYTES or pa.types.is_fixed_size_binary(type)


def _cast_exactly(array: pa.Array, type: pa.DataType, path: str) -> pa.Array:
    try:
        return cast(array, type)
    except CAST_ERRORS:
        raise UnfitFileError(
            f", column {quoted(path)}: it has a {type_name(plain_type(array.type))} value that the "
            f"table's type, {type_name(type)}, cannot hold. {_REWRITE}"
        ) from None


def _struct_change(stored: pa.StructType, wanted: pa.StructType, path: str) -> Change | None:
    plain, positions = plain_type(wanted), stored_positions(list(wanted), list(stored))
    fills: dict[int, Fill] = {}
    changes: dict[int, Change | None] = {}
    for number, (field, at) in enumerate(zip(wanted, positions, strict=True)):
        if at is None:
            fills[number] = _fill(field, f"{path}.{field.name}")
        else:
            changes[number] = _change(stored.field(at).type, field.type, f"{path}.{field.name}")
    if stored == plain and positions == list(range(len(positions))) and not any(changes.values()):
        return None

    def change(array: pa.StructArray) -> pa.Array:
        children = [
            fills[number](len(array)) if at is None else _changed(array.field(at), changes[number])
            for number, at in enumerate(positions)
        ]
        for child, field in zip(children, plain, strict=True):
            if not field.nullable and child.null_count:
                _require_values(child.filter(array.is_valid()), field, f"{path}.{field.name}")
        mask = array.is_null() if array.null_count else None
        return pa.StructArray.from_arrays(children, fields=list(plain), mask=mask)

    return change


def _list_change(stored: pa.DataType, wanted: pa.DataType, path: str) -> Change | None:
    plain, items = plain_type(wanted), _change(stored.value_type, wanted.value_type, path)
    if stored == plain and items is None:
        return None
    container = pa.large_list if pa.types.is_large_list(plain) else pa.list_

    def change(array: pa.Array) -> pa.Array:
        array = _cast_exactly(array, container(stored.value_field), path)
        values = _changed(array.values, items)
        _require_values(values, plain.value_field, path)
        return _with_values(array, plain, values)

    return change


def _map_change(stored: pa.MapType, wanted: pa.MapType, path: str) -> Change | None:
    plain = plain_type(wanted)
    keys = _change(stored.key_type, wanted.key_type, path)
    items = _change(stored.item_type, wanted.item_type, path)
    if stored == plain and keys is None and items is None:
        return None

    def change(array: pa.MapArray) -> pa.Array:
        children: Sequence[pa.Array] = _changed(array.keys, keys), _changed(array.items, items)
        _require_values(children[1], plain.item_field, path)
        entries = pa.StructArray.from_arrays(children, fields=[plain.key_field, plain.item_field])
        return _with_values(array, plain, entries)

    return change


def _changed(array: pa.Array, change: Change | None) -> pa.Array:
    return change(array) if change else array


def _with_values(lists: pa.Array, type: pa.DataType, values: pa.Array) -> pa.Array:
    """Returns lists or maps with the same lengths and nulls, and other values."""
    return pa.Array.from_buffers(type, len(lists), lists.buffers()[:2], -1, lists.offset, [values])


def _require_values(array: pa.Array, field: pa.Field, path: str) -> None:
    if array.null_count and not field.nullable:
        raise UnfitFileError(
            f", column {quoted(path)}: it has a null where its table allows none. {_REWRITE}"
        )
