"""Finds the row groups that may hold a row which meets `--where`, from the footer's statistics."""

import json
from decimal import Decimal
from functools import lru_cache
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tfshard.codec.parquet_pages import has_whole_bounds
from tfshard.sources.parquet.opening import stored_columns
from tfshard.where.binding import bind_known
from tfshard.where.comparable import ValueKind, comparable_type, kind_of, storage_type
from tfshard.where.conditions import Condition, columns_in
from tfshard.where.evaluation import Mask
from tfshard.where.pruning import ValueRanges, may_match

_UNITS = {"ms": "milliseconds", "us": "microseconds", "ns": "nanoseconds"}
_FLOATS = {"FLOAT": pa.float32(), "DOUBLE": pa.float64()}
_INTEGER_BITS = {"INT32": 32, "INT64": 64}
_VALUE_BYTES = {"BOOLEAN": 1, "INT32": 4, "INT64": 8, "INT96": 12, "FLOAT": 4, "DOUBLE": 8}
# Most files share one schema, and a long IN list takes longer to bind than a footer to read.
_bind_known = lru_cache(maxsize=8)(bind_known)


def groups_to_read(parquet: pq.ParquetFile, where: Condition) -> Mask:
    """Returns whether each row group may hold a row that meets a parsed condition.

    A test is taken as met if this file lacks its column, which may be a folder's key.
    """
    names, paths = set(columns_in(where)), parquet.reader.column_paths
    leaves = {path[0]: at for at, path in enumerate(paths) if len(path) == 1 and path[0] in names}
    schema = pa.schema(
        _as_compared(field)
        for field in parquet.schema_arrow
        if field.name in leaves and not storage_type(field.type).num_fields
    )

    def ranges_of(name: str) -> ValueRanges | None:
        if not _has_whole_bounds(parquet, leaves[name]):
            return None
        return _ranges(parquet, leaves[name], comparable_type(schema.field(name).type))

    return may_match(_bind_known(where, schema), parquet.num_row_groups, ranges_of)


def _as_compared(field: pa.Field) -> pa.Field:
    # A writer may cut a long text's bounds within a character. Bytes have the same order.
    is_text = comparable_type(field.type) in (pa.string(), pa.large_string())
    return field.with_type(pa.binary()) if is_text else field


def _has_whole_bounds(parquet: pq.ParquetFile, leaf: int) -> bool:
    """Whether no bound is shorter than its type. pyarrow aborts the process on such a one."""
    column = stored_columns(parquet.metadata).column(leaf)
    widths = _VALUE_BYTES | {"FIXED_LEN_BYTE_ARRAY": column.length}
    if column.physical_type not in widths:
        return True
    sink = pa.BufferOutputStream()
    parquet.metadata.write_metadata_file(sink)  # "PAR1", the footer, its length, and "PAR1"
    return has_whole_bounds(sink.getvalue().to_pybytes()[4:-8], leaf, widths[column.physical_type])


def _ranges(parquet: pq.ParquetFile, leaf: int, type: pa.DataType) -> ValueRanges:
    column, bounds = stored_columns(parquet.metadata).column(leaf), []
    may_have_null, may_have_value = np.ones((2, parquet.num_row_groups), bool)
    for group in range(parquet.num_row_groups):
        found = _statistics(parquet, group, leaf)
        if found is not None and found.has_null_count:
            may_have_null[group] = found.null_count != 0
            may_have_value[group] = found.null_count != parquet.metadata.row_group(group).num_rows
        has_bounds = found is not None and found.has_min_max
        bounds.append((found.min_raw, found.max_raw) if has_bounds else (None, None))
    least, greatest = ([pair[side] for pair in bounds] for side in (0, 1))
    try:
        arrays = _typed(least, column, type, -np.inf), _typed(greatest, column, type, np.inf)
    except (pa.ArrowInvalid, OverflowError):  # no value of the type can be such a bound
        arrays = pa.nulls(len(bounds), type), pa.nulls(len(bounds), type)
    return ValueRanges(*arrays, may_have_null, may_have_value)


def _statistics(parquet: pq.ParquetFile, group: int, leaf: int) -> Any:
    """Returns a chunk's statistics. pyarrow gives none that were sorted in a wrong order."""
    # pyarrow aborts the process when it is asked for a chunk's metadata that is damaged.
    # A read of no rows raises for most such damage, but does not compare the types.
    next(parquet.reader.iter_batches(0, [group], [leaf], use_threads=False), None)
    chunk = parquet.metadata.row_group(group).column(leaf)
    is_sound = chunk.physical_type == stored_columns(parquet.metadata).column(leaf).physical_type
    return chunk.statistics if is_sound else None


def _typed(raw: list[Any], column: pq.ColumnSchema, type: pa.DataType, outward: float) -> pa.Array:
    """Returns bounds in the column's type, or nulls where Parquet's order is not ours."""
    physical, logical = column.physical_type, json.loads(column.logical_type.to_json())
    if physical in _FLOATS and type == _FLOATS[physical]:
        # Beside files of float64, the job compares a float32 with a literal that is not rounded.
        values = np.array(
            [np.nan if each is None else each for each in raw], type.to_pandas_dtype()
        )
        with np.errstate(over="ignore", under="ignore"):
            return pa.array(np.nextafter(values, outward) if physical == "FLOAT" else values, type)
    if pa.types.is_decimal(type):
        return pa.array([_decimal(each, type.scale) for each in raw], type)
    if physical in _INTEGER_BITS and _counts_alike(type, logical):
        bits = _INTEGER_BITS[physical]
        stored = pa.array(raw, pa.type_for_alias(f"int{bits}"))
        if pa.types.is_unsigned_integer(type):
            stored = stored.view(pa.type_for_alias(f"uint{bits}"))
        return stored.cast(type)
    is_plain = physical == "BOOLEAN" or (
        physical.endswith("BYTE_ARRAY") and kind_of(type) is ValueKind.TEXT
    )
    return pa.array(raw, type) if is_plain else pa.nulls(len(raw), type)


def _counts_alike(type: pa.DataType, logical: dict[str, Any]) -> bool:
    """Whether the stored integers are those of the Arrow type, in the same unit."""
    if pa.types.is_timestamp(type) or pa.types.is_time(type):
        return bool(logical.get("timeUnit", "") == _UNITS.get(type.unit))
    return bool(pa.types.is_integer(type) or pa.types.is_date32(type))


def _decimal(raw: int | bytes | None, scale: int) -> Decimal | None:
    if raw is None or (isinstance(raw, bytes) and not 0 < len(raw) <= 32):
        return None
    digits = int.from_bytes(raw, "big", signed=True) if isinstance(raw, bytes) else raw
    return Decimal(f"{digits}e{-scale}")
