"""Turns a column's values into the numbers that its feature's labels have."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfshard.errors import RowFault, quoted
from tfshard.schemas.casting import CAST_ERRORS, cast, failing_rows
from tfshard.schemas.labels import (
    LabelsByPath,
    distinct,
    field_path,
    has_numeric_name,
    is_name,
    labels_by_path,
)
from tfshard.schemas.schema import FEATURE_METADATA, Labels, declared_feature, listed
from tfshard.schemas.tensors import is_shaped

NO_LABEL = -1  # as Hugging Face and TFDS mark the rows of a test set


class _UnknownLabelError(pa.ArrowInvalid):
    """A value has no number. The message says what was expected, and what was found."""

    def __init__(self, reason: str, advice: str) -> None:
        super().__init__(reason)
        self.advice = advice


@dataclass(frozen=True)
class LabelLookup:
    """Finds the numbers that a column's names, or the numbers of its names, have in `wanted`."""

    wanted: Labels
    given: Labels | None = None  # the column's own names, where those are others
    advice: str = "Correct it, or add it to the feature's `labels` in a schema file"
    reads_digits: bool = False  # text may be a number, as in a list that was one cell of a CSV

    def __call__(self, values: pa.Array) -> pa.Array:
        if is_name(values.type) or values.type == pa.string_view():
            values = self._of_names(cast(values, pa.large_string()))
        numbers = cast(values, pa.int64())
        if self.given is None:
            _require_range(numbers, NO_LABEL, len(self.wanted))
            return numbers
        _require_range(numbers, None, len(self.given))
        named = pc.if_else(pc.less(numbers, 0), None, numbers)
        found = self._new_numbers.take(named)
        if found.null_count > named.null_count:
            raise self._unknown(self.given[_first_lost(named, found)], self.wanted)
        return pc.coalesce(found, numbers)

    @cached_property
    def _new_numbers(self) -> pa.Array:
        numbers = {name: number for number, name in enumerate(distinct(self.wanted))}
        return pa.array(map(numbers.get, distinct(self.given or ())), pa.int64())

    @cached_property
    def _names(self) -> pa.Array:
        return pa.array(self._own, pa.large_string())

    @property
    def _own(self) -> Labels:
        return self.wanted if self.given is None else self.given

    def _of_names(self, names: pa.Array) -> pa.Array:
        found = pc.index_in(names, self._names)
        if found.null_count > names.null_count:
            if self.reads_digits and not has_numeric_name(self._own):
                digits = pc.match_substring_regex(names, r"^(-1|\d{1,9})$")
                found = pc.coalesce(found, pc.if_else(digits, names, None).cast(found.type))
            if found.null_count > names.null_count:
                raise self._unknown(_first_lost(names, found), self._own)
        return found

    def _unknown(self, name: str, known: Labels) -> _UnknownLabelError:
        expected = f"one of the labels {listed(list(known))}" if known else "no label"
        return _UnknownLabelError(f"expected {expected}, found {quoted(name)}", self.advice)


def _first_lost(before: pa.Array, after: pa.Array) -> Any:
    return before.filter(after.is_null()).drop_null()[0].as_py()


def _require_range(numbers: pa.Array, least: int | None, count: int) -> None:
    low, high = (each.as_py() for each in pc.min_max(numbers).values())
    if high is not None and (high >= count or (least is not None and low < least)):
        raise _UnknownLabelError(
            f"expected a label's number below {count:,}, or {NO_LABEL} for none, found "
            f"{high if high >= count else low}",
            "Correct it, or list a name for each number",
        )


@dataclass(frozen=True)
class Numbering:
    """Gives one column's labels their numbers. The result needs a cast to the column's type."""

    lookups: Mapping[str, LabelLookup]  # by path
    read_as: pa.DataType | None = None  # the type to give the column first

    def __call__(self, array: pa.Array, column: str, most: int) -> tuple[pa.Array, list[RowFault]]:
        """Returns the numbers. Rows without one are null, and up to `most` come back as faults."""
        try:
            return self._apply(array), []
        except CAST_ERRORS:
            faults = [
                RowFault(row, column, str(error), error.advice)
                if isinstance(error, _UnknownLabelError)
                else RowFault(row, column, f"its labels cannot be read: {quoted(str(error))}")
                for row, error in islice(failing_rows(array, self._apply), most)
            ]
        rows = np.arange(len(array))
        # With `most` of them the job fails anyway, so the rest need not be looked at.
        bad = np.isin(rows, [fault.row for fault in faults]) | (len(faults) == most)
        return self._apply(array.take(pa.array(rows, mask=bad))), faults

    def _apply(self, array: pa.Array) -> pa.Array:
        array = array if self.read_as is None else cast(array, self.read_as)
        return map_leaves(array, self.lookups, lambda path, values: self.lookups[path](values))


def renumbering(given: LabelsByPath, wanted: LabelsByPath) -> Numbering | None:
    """Returns what turns the numbers of some names into those of others, if the two differ."""
    lookups = {
        path: LabelLookup(names, given[path])
        for path, names in wanted.items()
        if given.get(path, names) != names
    }
    return Numbering(lookups) if lookups else None


def map_leaves(
    array: pa.Array,
    paths: Collection[str],
    change: Callable[[str, pa.Array], pa.Array],
    path: str = "",
) -> pa.Array:
    """Applies `change` to the values at these paths, inside any lists and structs."""
    type = array.type
    if not any(each == path or each.startswith(field_path(path, "")) for each in paths):
        return array
    if isinstance(type, pa.BaseExtensionType):
        return map_leaves(array.storage, paths, change, path)
    if pa.types.is_dictionary(type) or pa.types.is_run_end_encoded(type):
        plain = pa.string() if type.value_type == pa.string_view() else type.value_type
        return map_leaves(cast(array, plain), paths, change, path)
    if pa.types.is_struct(type):
        names, children = [field.name for field in type], array.flatten()
        if is_shaped(type):
            children[0] = map_leaves(children[0], paths, change, path)
        else:
            children = [
                map_leaves(child, paths, change, field_path(path, name))
                for name, child in zip(names, children, strict=True)
            ]
        return pa.StructArray.from_arrays(children, names, mask=array.is_null())
    if hasattr(type, "value_type"):
        lengths = pc.list_value_length(array).fill_null(0).to_numpy()
        offsets = np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)])
        values = map_leaves(array.flatten(), paths, change, path)
        return pa.LargeListArray.from_arrays(offsets, values, mask=array.is_null())
    return change(path, array) if path in paths else array


def declared_labels(field: pa.Field) -> LabelsByPath:
    """Returns the names that an Arrow field declares."""
    metadata = (field.metadata or {}).get(FEATURE_METADATA, b"")
    return _parsed_labels(field.name, metadata) if b'labels"' in metadata else {}


@lru_cache(maxsize=64)  # every batch has the same, and they may be long
def _parsed_labels(name: str, metadata: bytes) -> LabelsByPath:
    field = pa.field(name, pa.null(), metadata={FEATURE_METADATA: metadata})
    return labels_by_path(declared_feature(field))


class BatchRenumberer:
    """Gives the labels in batches from any file the numbers that they have in one schema."""

    def __init__(self, schema: pa.Schema, most_faults: int) -> None:
        self._fields = [field for field in schema if declared_labels(field)]
        self._most = most_faults
        self._last: dict[str, tuple[pa.Field, Numbering | None]] = {}

    def __call__(self, batch: pa.RecordBatch) -> tuple[pa.RecordBatch, list[RowFault]]:
        """Returns the batch with the schema's names on those columns, which still need a cast."""
        faults: list[RowFault] = []
        for wanted in self._fields:
            if (at := batch.schema.get_field_index(wanted.name)) < 0:
                continue
            field, array = batch.schema.field(at), batch.column(at)
            if numbering := self._numbering(field, wanted):
                array, found = numbering(array, field.name, self._most)
                faults += found
            # Flat tensors keep their field, from which `align` takes their shape.
            field = field if is_shaped(wanted.type) and not is_shaped(array.type) else wanted
            batch = batch.set_column(at, field.with_type(array.type), array)
        return batch, faults

    def _numbering(self, field: pa.Field, wanted: pa.Field) -> Numbering | None:
        last = self._last.get(field.name)
        if last is None or not last[0].equals(field, check_metadata=True):
            numbering = renumbering(declared_labels(field), declared_labels(wanted))
            last = self._last[field.name] = field, numbering
        return last[1]


def as_names(array: pa.Array, labels: LabelsByPath) -> pa.Array:
    """Returns a column with text in place of its labels' numbers. One without a name is spelt."""

    def names(path: str, values: pa.Array) -> pa.Array:
        numbers, known = cast(values, pa.int64()), pa.array(labels[path], pa.large_string())
        is_named = pc.and_(pc.greater_equal(numbers, 0), pc.less(numbers, len(known)))
        found = known.take(pc.if_else(is_named, numbers, None))
        return pc.coalesce(found, numbers.cast(pa.large_string()))

    return map_leaves(array, labels, names)
