"""Cuts the values of a --partition-by column into ranges that hold each row once."""

import sys
from datetime import datetime
from decimal import Decimal
from fractions import Fraction
from itertools import pairwise

import pyarrow as pa

from tfshard.where.conditions import ALWAYS, AllOf, AnyOf, Comparison, Condition, IsNull

# Each range is a connection, and a scan of the whole table unless an index serves it. The count
# is fixed, since it decides the order of the rows.
MOST_RANGES = 8


def is_range_type(kind: pa.DataType) -> bool:
    tests = (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal, _is_day_or_moment)
    return any(test(kind) for test in tests)


def ordinary_values(name: str, kind: pa.DataType) -> Condition:
    """Returns a condition that leaves out infinities and NaN, which would give no useful ranges."""
    limits: tuple[object, object]
    if pa.types.is_floating(kind):
        greatest = sys.float_info.max if kind == pa.float64() else 3e38
        limits = (-greatest, greatest)
    elif pa.types.is_date(kind):
        limits = (datetime(1, 1, 2).date(), datetime(9999, 1, 1).date())
    elif pa.types.is_timestamp(kind):
        years = (1678, 2262) if kind.unit == "ns" else (2, 9999)
        limits = (datetime(years[0], 1, 1), datetime(years[1], 1, 1))
    elif pa.types.is_decimal(kind):
        digits = (9,) * kind.precision
        limits = (Decimal((1, digits, -kind.scale)), Decimal((0, digits, -kind.scale)))
    else:
        return ALWAYS
    low, high = (pa.scalar(limit, kind) for limit in limits)
    return AllOf((Comparison(name, ">=", low), Comparison(name, "<=", high)))


def ranges_between(name: str, least: pa.Scalar, greatest: pa.Scalar) -> list[Condition]:
    """Returns ranges of equal width, in order. The outer ones are open, and the last has the nulls.

    So they hold each row once, whatever the two values are.
    """
    if not least.is_valid or not greatest.is_valid:
        return [ALWAYS]
    low, high = _as_number(least), _as_number(greatest)
    steps = (low + (high - low) * step / MOST_RANGES for step in range(1, MOST_RANGES))
    rounded = {_as_number(cut): cut for cut in (_as_scalar(step, least.type) for step in steps)}
    cuts = [cut for number, cut in sorted(rounded.items()) if number > low]
    if not cuts:
        return [ALWAYS]
    return [
        Comparison(name, "<", cuts[0]),
        *(AllOf((Comparison(name, ">=", a), Comparison(name, "<", b))) for a, b in pairwise(cuts)),
        AnyOf((Comparison(name, ">=", cuts[-1]), IsNull(name))),
    ]


def _is_day_or_moment(kind: pa.DataType) -> bool:
    return bool(pa.types.is_date(kind) or pa.types.is_timestamp(kind))


def _as_number(value: pa.Scalar) -> Fraction:
    return Fraction(value.value if _is_day_or_moment(value.type) else value.as_py())


def _as_scalar(number: Fraction, kind: pa.DataType) -> pa.Scalar:
    if pa.types.is_floating(kind):
        return pa.scalar(float(number), kind)
    if pa.types.is_decimal(kind):
        return pa.scalar(
            Decimal(f"{round(number * Fraction(10) ** kind.scale)}E{-kind.scale}"), kind
        )
    return pa.scalar(round(number), kind)
