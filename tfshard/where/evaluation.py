"""Finds the rows of a batch that meet a bound condition."""

from collections.abc import Iterable, Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tfshard.where.comparable import common_type, comparable, in_common_type
from tfshard.where.conditions import (
    AllOf,
    AnyOf,
    ColumnTest,
    Comparison,
    Condition,
    IsIn,
    IsNull,
    Operator,
    columns_in,
)

Mask = NDArray[np.bool_]

_KERNELS = {
    "=": "equal",
    "<>": "not_equal",
    "<": "less",
    "<=": "less_equal",
    ">": "greater",
    ">=": "greater_equal",
}


def matching_rows(
    bound: Condition, batch: pa.RecordBatch | pa.Table, null_is_unread: bool = False
) -> Mask:
    """Returns whether each row meets a condition that was bound to the batch's schema.

    With `null_is_unread`, a null stands for any value, so it passes every test.
    """
    columns = {name: comparable(batch.column(name)) for name in columns_in(bound)}
    return _meeting(bound, columns, batch.num_rows, null_is_unread)


# Not a closure: one that calls itself is a cycle, which would keep each batch alive.
def _meeting(
    condition: Condition, columns: Mapping[str, pa.Array], count: int, null_is_unread: bool
) -> Mask:
    # A condition has no NOT, so SQL's "unknown" can count as false from the start.
    if isinstance(condition, AllOf | AnyOf):
        parts = (_meeting(part, columns, count, null_is_unread) for part in condition.parts)
        return joined(condition, parts, count)
    mask = _passing(condition, columns)
    for name in columns_in(condition) if null_is_unread else ():
        mask = mask | as_mask(columns[name].is_null())
    return mask


def joined(condition: AllOf | AnyOf, parts: Iterable[Mask], count: int) -> Mask:
    """Joins the masks of a condition's parts."""
    join = np.logical_and if isinstance(condition, AllOf) else np.logical_or
    mask = np.full(count, isinstance(condition, AllOf))
    for part in parts:
        join(mask, part, out=mask)
    return mask


def compared(left: pa.Array, operator: Operator, right: pa.Array | pa.Scalar) -> pa.Array:
    """Compares values of one type. NaN equals itself and is the greatest, and null gives null."""
    result = pc.call_function(_KERNELS[operator], [left, right])
    if not pa.types.is_floating(left.type):
        return result
    nans = [pc.is_nan(left), pc.is_nan(right)]
    return pc.if_else(pc.or_(*nans), pc.call_function(_KERNELS[operator], nans), result)


def as_mask(truths: pa.Array, unknown: bool = False) -> Mask:
    """Returns Arrow's bools as NumPy's, with `unknown` for each null."""
    mask: Mask = truths.fill_null(unknown).to_numpy(zero_copy_only=False)
    return mask


def _passing(condition: ColumnTest, columns: Mapping[str, pa.Array]) -> Mask:
    column = columns[condition.column]
    if isinstance(condition, IsNull):
        return as_mask(column.is_valid() if condition.negated else column.is_null())
    if isinstance(condition, Comparison):
        return as_mask(compared(column, condition.operator, condition.value))
    if isinstance(condition, IsIn):
        found = _is_in(column, pa.array(condition.values, condition.values[0].type))
        return ~found & as_mask(column.is_valid()) if condition.negated else found
    other = columns[condition.other]
    type = common_type(column.type, other.type)
    left, right = in_common_type(column, type), in_common_type(other, type)
    return as_mask(compared(left, condition.operator, right))


def _is_in(column: pa.Array, values: pa.Array) -> Mask:
    if not pa.types.is_floating(column.type):
        return as_mask(pc.is_in(column, values))
    # is_in goes by a float's bits, which differ between the two zeros, and among NaNs.
    zero = pa.scalar(0, column.type)
    found = as_mask(pc.is_in(pc.add(column, zero), pc.add(values, zero)))
    return found | as_mask(pc.is_nan(column)) if as_mask(pc.is_nan(values)).any() else found
