"""Places a condition's literal among the values that a column's type can hold."""

import math
import re
from datetime import date
from decimal import Decimal
from fractions import Fraction
from typing import Any
from uuid import UUID

import numpy as np
import pyarrow as pa

from tfshard.errors import quoted
from tfshard.schemas import extensions
from tfshard.where.comparable import (
    ValueKind,
    comparable_type,
    kind_of,
    storage_type,
    tick_of,
)
from tfshard.where.literals import moment_of, number_of, seconds_of_day
from tfshard.where.wording import FOR_UNORDERED

Neighbours = tuple[pa.Scalar | None, pa.Scalar | None]

_NOT_FINITE = re.compile(r"[+-]?(nan|inf|infinity)", re.IGNORECASE | re.ASCII)
_UUID = re.compile(r"[0-9a-fA-F]{8}(-?[0-9a-fA-F]{4}){3}-?[0-9a-fA-F]{12}")
_BOOLS = {"true": True, "false": False, "1": True, "0": False}


class UnfitValueError(Exception):
    """A literal is not of its column's kind. The text ends a sentence about the column."""


def neighbours(value: Any, field: pa.Field) -> Neighbours:
    """Returns the column type's nearest values below and above a literal, or None beyond its ends.

    If the type holds the literal itself, both are the same object.
    """
    type, kind = comparable_type(field.type), kind_of(field.type)
    if kind is ValueKind.TEXT:
        return _exactly(_text(value, field), type)
    if kind is ValueKind.BOOL:
        if (truth := _BOOLS.get(str(value).lower())) is None:
            raise _unfit(kind.value, value, "Write TRUE or FALSE.")
        return _exactly(truth, type)
    if pa.types.is_floating(type):
        return _among_floats(value, storage_type(field.type), type)
    if kind is ValueKind.NUMBER:
        return _among_ticks(Fraction(_number(value)), type)
    if kind is ValueKind.MOMENT:
        return _among_ticks(_seconds_since_1970(value, type), type)
    if kind is ValueKind.TIME:
        if not isinstance(value, str) or (seconds := seconds_of_day(value)) is None:
            raise _unfit(kind.value, value, "Write one like '23:59:00'.")
        return _among_ticks(seconds, type)
    raise UnfitValueError(f"holds {kind.value}. {FOR_UNORDERED}")


def _exactly(value: Any, type: pa.DataType) -> Neighbours:
    scalar = pa.scalar(value, type)
    return scalar, scalar


def _unfit(held: str, value: Any, advice: str) -> UnfitValueError:
    shown = quoted(value) if isinstance(value, str) else quoted(value)[1:-1].upper()
    return UnfitValueError(f"holds {held}, and cannot be compared with {shown}. {advice}")


def _text(value: Any, field: pa.Field) -> str | bytes:
    if storage_type(field.type) == pa.binary(16):
        if isinstance(value, str) and _UUID.fullmatch(value):
            return UUID(value).bytes
        if extensions.UUID in extensions.extension_names(field):
            raise _unfit("UUIDs", value, "Write one like '123e4567-e89b-12d3-a456-426614174000'.")
    if not isinstance(value, str):
        raise _unfit("text", value, "Write the value as the column spells it, in single quotes.")
    return value


def _number(value: Any) -> int | Decimal:
    number = number_of(value) if isinstance(value, str) else value
    if isinstance(number, bool) or not isinstance(number, int | Decimal):
        raise _unfit("numbers", value, "Compare it with a number.")
    return number


def _seconds_since_1970(value: Any, type: pa.DataType) -> Fraction:
    is_date = pa.types.is_date(type)
    held = "dates" if is_date else "timestamps"
    if not isinstance(value, str | date) or (moment := moment_of(value)) is None:
        example = "'2026-01-31'" if is_date else "'2026-01-31' or '2026-01-31 23:59:00'"
        raise _unfit(held, value, f"Write one like {example}.")
    if moment.whole.tzinfo and (is_date or type.tz is None):
        raise _unfit(f"{held} without a zone", value, "Leave the zone out.")
    return moment.seconds


def _among_floats(value: Any, stored: pa.DataType, type: pa.DataType) -> Neighbours:
    """Rounds the literal as the column's values were rounded, so that 0.1 finds a float32's 0.1."""
    if isinstance(value, str) and _NOT_FINITE.fullmatch(value):
        return _exactly(float(value), type)
    dtype = np.dtype(f"float{stored.bit_width}")
    with np.errstate(over="ignore", under="ignore"):
        rounded = float(dtype.type(float(Decimal(_number(value)))))
    if math.isfinite(rounded):
        return _exactly(rounded, type)
    below, above = sorted([math.copysign(float(np.finfo(dtype).max), rounded), rounded])
    return pa.scalar(below, type), pa.scalar(above, type)


def _among_ticks(amount: Fraction, type: pa.DataType) -> Neighbours:
    ticks = amount / tick_of(type)
    if pa.types.is_decimal(type):
        least, greatest = 1 - 10**type.precision, 10**type.precision - 1
    elif pa.types.is_unsigned_integer(type):
        least, greatest = 0, 2**type.bit_width - 1
    else:
        least, greatest = -(2 ** (type.bit_width - 1)), 2 ** (type.bit_width - 1) - 1

    def scalar(count: int) -> pa.Scalar:
        is_decimal = pa.types.is_decimal(type)
        return pa.scalar(Decimal(f"{count}e{-type.scale}") if is_decimal else count, type)

    below = scalar(min(math.floor(ticks), greatest)) if ticks >= least else None
    if ticks.denominator == 1 and least <= ticks <= greatest:
        return below, below
    return below, scalar(max(math.ceil(ticks), least)) if ticks <= greatest else None
