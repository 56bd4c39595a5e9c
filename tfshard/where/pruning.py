"""Rules out files or row groups, unread, by the ranges of their columns' values."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfshard.where.comparable import comparable
from tfshard.where.conditions import (
    AllOf,
    AnyOf,
    ColumnComparison,
    Comparison,
    Condition,
    IsIn,
    IsNull,
    columns_in,
)
from tfshard.where.evaluation import Mask, as_mask, compared, joined


@dataclass(frozen=True)
class ValueRanges:
    """What is known of one column in each of several files or row groups.

    The bounds have the type that the condition was bound to. They need not be values that occur,
    but no value may lie outside them: a greatest text that was cut short is not a bound.
    """

    least: pa.Array  # null or NaN where it is unknown
    greatest: pa.Array
    may_have_null: Mask
    may_have_value: Mask  # one that is not null
    may_hide_nan: Mask | bool = True  # writers leave NaN out of a float column's bounds


def may_match(bound: Condition, count: int, ranges_of: Callable[[str], ValueRanges | None]) -> Mask:
    """Returns, for each of `count` files or row groups, whether a row may meet the condition.

    `ranges_of` is asked once for each column, and gives None if nothing is known of it.
    """
    return _may_match(bound, count, {name: ranges_of(name) for name in columns_in(bound)})


def _may_match(condition: Condition, count: int, known: Mapping[str, ValueRanges | None]) -> Mask:
    if isinstance(condition, AllOf | AnyOf):
        return joined(condition, (_may_match(p, count, known) for p in condition.parts), count)
    if isinstance(condition, ColumnComparison):
        both = tuple(IsNull(name, negated=True) for name in columns_in(condition))
        return _may_match(AllOf(both), count, known)
    if (ranges := known[condition.column]) is None:
        return np.ones(count, bool)
    if isinstance(condition, IsNull):
        return np.array(ranges.may_have_value if condition.negated else ranges.may_have_null, bool)
    return np.logical_and(ranges.may_have_value, _may_hold(condition, ranges))


def _may_hold(test: Comparison | IsIn, ranges: ValueRanges) -> Mask:
    """Returns whether each range has room for a value that passes the test."""
    listed = test.values if isinstance(test, IsIn) else (test.value,)
    operator = ("<>" if test.negated else "=") if isinstance(test, IsIn) else test.operator
    type = listed[0].type
    values = pa.array(listed, type)
    least, greatest = _bounds(ranges.least, type), _bounds(ranges.greatest, type)
    if operator in ("<", "<="):
        room = as_mask(compared(least, operator, listed[0]), unknown=True)
    elif operator in (">", ">="):
        room = as_mask(compared(greatest, operator, listed[0]), unknown=True)
    else:
        room = _count_within(values, least, greatest) > 0
        if operator == "<>":
            room = ~(room & as_mask(compared(least, "=", greatest)))
    if pa.types.is_floating(type):
        is_nan = as_mask(pc.is_nan(values)).any()
        if operator in (("=", "<=", ">=") if is_nan else ("<>", ">", ">=")):  # a NaN passes
            return np.logical_or(room, ranges.may_hide_nan)
    return room


def _bounds(array: pa.Array, type: pa.DataType) -> pa.Array:
    array = comparable(array).cast(type)
    if not pa.types.is_floating(type):
        return array
    return pc.if_else(pc.is_nan(array), pa.scalar(None, type), array)


def _count_within(values: pa.Array, least: pa.Array, greatest: pa.Array) -> np.ndarray:
    """Counts the values within each range. Ranks let NumPy search values of any Arrow type."""
    ranks = pc.rank(pa.concat_arrays([values, least, greatest]), tiebreaker="dense").to_numpy()
    listed, low, high = np.split(ranks, [len(values), len(values) + len(least)])
    listed = np.sort(listed)
    start = np.where(as_mask(least.is_valid()), np.searchsorted(listed, low, "left"), 0)
    stop = np.where(
        as_mask(greatest.is_valid()), np.searchsorted(listed, high, "right"), len(listed)
    )
    return np.asarray(stop - start)
