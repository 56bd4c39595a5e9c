"""What a Delta log tells of the values in each file, made safe to rule files out by."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfshard.where.evaluation import as_mask
from tfshard.where.pruning import ValueRanges

_LAST_CHARACTER = "\U0010ffff"
_EXACT_DIGITS = 15  # some writers pass a decimal's bounds through a double
_MILLISECOND = pa.scalar(1000, pa.duration("us"))


def partition_ranges(values: pa.Array) -> ValueRanges:
    """Returns the ranges of a partition column, given its one value in each file."""
    is_null = as_mask(values.is_null())
    return ValueRanges(values, values, is_null, ~is_null)


def statistics_ranges(
    actions: pa.RecordBatch, name: str, type: pa.DataType, was_widened: bool
) -> ValueRanges | None:
    """Returns the ranges of the column that the add actions' statistics call `name`."""
    if pa.types.is_nested(type):
        return None
    nulls = _statistic(actions, "null_count", name, pa.int64())
    least, greatest = (_statistic(actions, kind, name, type) for kind in ("min", "max"))
    # Older files' bounds are printed in the narrower type, where 0.1 is another number.
    is_inexact = was_widened and not pa.types.is_integer(type)
    if is_inexact or (pa.types.is_decimal(type) and type.precision > _EXACT_DIGITS):
        least = greatest = pa.nulls(len(actions), type)
    elif pa.types.is_timestamp(type):  # cut to milliseconds
        least, greatest = pc.subtract(least, _MILLISECOND), pc.add(greatest, _MILLISECOND)
    elif pa.types.is_string(type):
        # Long text is cut short. Spark then adds a character that is meant to be the last of all.
        prefixes = pc.utf8_rtrim(greatest, "\x7f\ufffd")
        greatest = pc.binary_join_element_wise(prefixes, _LAST_CHARACTER * 2, "")
    has_no_null = as_mask(pc.equal(nulls, 0))
    has_only_nulls = as_mask(pc.equal(nulls, actions["num_records"]))
    return ValueRanges(least, greatest, np.invert(has_no_null), np.invert(has_only_nulls))


def _statistic(actions: pa.RecordBatch, kind: str, name: str, type: pa.DataType) -> pa.Array:
    """Returns one figure of each file, with a null where the log has none."""
    if kind in actions.schema.names and (at := actions[kind].type.get_field_index(name)) >= 0:
        return pc.struct_field(actions[kind], [at]).cast(type)
    return pa.nulls(len(actions), type)
