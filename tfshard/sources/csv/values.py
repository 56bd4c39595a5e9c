"""Turns cells of text into values of their column's type."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from shlex import quote

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfshard.codec.buffers import (
    Flags,
    fixed_width_array,
    string_array,
)
from tfshard.codec.values import decimals_or_null
from tfshard.errors import Fault, printable, quoted
from tfshard.schemas.mapping import KEPT_ADVICE
from tfshard.schemas.type_names import type_name
from tfshard.sources.csv import arrays, words
from tfshard.sources.csv.evidence import without_nulls
from tfshard.sources.csv.kinds import tidy
from tfshard.sources.csv.lists import LIST_SYNTAX, lists_as_json
from tfshard.sources.csv.numbers import read_numbers, to_plain
from tfshard.sources.csv.timestamps import DAY, NANOS, Timestamps, read_iso, read_moments
from tfshard.sources.text.column_types import is_text

_MARKERS = string_array(words.MARKERS)
_MISSING = string_array((*words.MARKERS, *words.NANS))
_PAIRS = (*words.TRUE_FALSE, *words.YES_NO, *words.T_F, ("on", "off"), ("1", "0"), ("1.0", "0.0"))
_TRUE, _FALSE = map(string_array, zip(*_PAIRS, strict=True))


@dataclass(frozen=True)
class Reading:
    """How a column's cells become values."""

    type: pa.DataType
    decimal: str = "."
    date_order: str = "dmy"
    plain: bool = False  # the survey saw nothing that a cast would misread
    kept: bool = False  # the type is that of the dataset that is appended to
    lists: bool = False  # the text will be cast to a list


def is_number(type: pa.DataType) -> bool:
    checks = (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal, pa.types.is_duration)
    return any(check(type) for check in checks)


def is_moment(type: pa.DataType) -> bool:
    return bool(pa.types.is_date(type) or pa.types.is_timestamp(type))


def is_readable(type: pa.DataType) -> bool:
    others = type == pa.bool_() or pa.types.is_time(type)
    return is_text(type) or is_number(type) or is_moment(type) or others


def read_values(
    cells: Sequence[pa.Array],
    names: Sequence[str],
    readings: Sequence[Reading],
    null: Sequence[str],
) -> tuple[list[pa.Array], list[Fault]]:
    """Cells that do not fit become null, and the first of each row is a Fault."""
    values = list(cells)
    faults: dict[int, tuple[int, Fault]] = {}  # by row, with the column
    groups = defaultdict(list)
    for column, reading in enumerate(readings):
        groups[id(reading)].append(column)
    for columns in groups.values():
        reading, rows = readings[columns[0]], len(cells[0])
        if is_text(reading.type) and not reading.lists:
            for column in columns if null or reading.type != pa.string() else ():
                values[column] = without_nulls(cells[column], null).cast(reading.type)
            continue
        # Joined, so that wide tables cost no more than long ones.
        joined = without_nulls(arrays.join([cells[column] for column in columns]), null)
        converted, unfit = _convert(joined, reading)
        for member, column in enumerate(columns):
            values[column] = converted.slice(member * rows, rows)
        for place in () if unfit is None else np.flatnonzero(unfit).tolist():
            column, row = columns[place // rows], place % rows
            if row not in faults or column < faults[row][0]:
                faults[row] = column, _fault(row, names[column], joined[place].as_py(), reading)
    return values, [fault for _, fault in faults.values()]


def cell_advice(text: str, kept: bool = False) -> str:
    if len(text) > 20 or any(map(str.isdigit, text)):  # so it hardly means "missing"
        if kept:
            return KEPT_ADVICE
        return "Correct the cell, or make the column a string in a --schema file"
    joint = "=" if text.startswith("-") else " "
    return f"Add --null{joint}{printable(quote(text))} to read it as missing"


def _convert(cells: pa.Array, reading: Reading) -> tuple[pa.Array, Flags | None]:
    type = reading.type
    if type == pa.null():
        return pa.nulls(len(cells)), None
    if reading.lists:
        return lists_as_json(cells)
    if reading.plain and (values := arrays.try_cast(cells, type)) is not None:
        return values, None
    cells = tidy(cells)
    missing = _MARKERS if pa.types.is_floating(type) else _MISSING
    cells = arrays.nullify(cells, arrays.among(cells, missing))
    if pa.types.is_floating(type):
        numbers = read_numbers(cells, reading.decimal)
        values = fixed_width_array(numbers.values, type, numbers.ok)
    elif pa.types.is_decimal(type):
        values = decimals_or_null(to_plain(cells, reading.decimal), type)
    elif is_number(type):
        values = _integers(cells, reading)
    elif is_moment(type):
        values = _moments(cells, reading)
    elif pa.types.is_time(type):
        values = _times(cells, type)
    else:
        lower = pc.ascii_lower(cells)
        true = arrays.among(lower, _TRUE)
        values = fixed_width_array(true, type, true | arrays.among(lower, _FALSE))
    return values, arrays.present(cells) & ~arrays.present(values)


def _dtype(type: pa.DataType) -> str:
    return f"{'u' if pa.types.is_unsigned_integer(type) else 'i'}{type.bit_width // 8}"


def _integers(cells: pa.Array, reading: Reading) -> pa.Array:
    numbers = read_numbers(cells, reading.decimal)
    if reading.type == pa.uint64() and numbers.huge.any():
        digits = pc.replace_substring_regex(to_plain(cells, reading.decimal), r"^\+|\.0*$", "")
        return _cast_each(digits, reading.type)
    limits = np.iinfo(_dtype(reading.type))
    ok = numbers.whole & (numbers.ints >= limits.min) & (numbers.ints <= limits.max)
    return fixed_width_array(numbers.ints.astype(limits.dtype), reading.type, ok)


def _moments(cells: pa.Array, reading: Reading) -> pa.Array:
    if iso := read_iso(cells):
        return _moments_as(iso, reading.type)
    encoded = cells.dictionary_encode()  # other spellings are slow to read, so each is read once
    moments = read_moments(encoded.dictionary)[reading.date_order]
    return _moments_as(moments, reading.type).take(encoded.indices)


def _moments_as(moments: Timestamps, type: pa.DataType) -> pa.Array:
    ok = moments.ok & (moments.zoned == bool(getattr(type, "tz", None)))
    if pa.types.is_date(type):
        ok &= (moments.seconds % DAY == 0) & (moments.nanos == 0)
        ticks = moments.seconds // DAY if type == pa.date32() else moments.seconds * 1000
    else:
        per_second = NANOS["s"] // NANOS[type.unit]
        ok &= moments.nanos % NANOS[type.unit] == 0
        ok &= np.abs(moments.seconds) < (2**63 - 1) // per_second
        ticks = moments.seconds * per_second + moments.nanos // NANOS[type.unit]
    return fixed_width_array(ticks.astype(_dtype(type)), type, ok)


def _times(cells: pa.Array, type: pa.DataType) -> pa.Array:
    moments = read_moments(pc.binary_replace_slice(cells, 0, 0, "1970-01-01 "))["dmy"]
    ticks, rest = np.divmod(moments.seconds * NANOS["s"] + moments.nanos, NANOS[type.unit])
    ok = moments.ok & moments.timed & ~moments.zoned & (rest == 0)
    return fixed_width_array(ticks.astype(_dtype(type)), type, ok)


def _cast_each(cells: pa.Array, type: pa.DataType) -> pa.Array:
    """Null for each cell that the cast refuses, found by halving."""
    if (values := arrays.try_cast(cells, type)) is not None:
        return values
    if len(cells) == 1:
        return pa.nulls(1, type)
    half = len(cells) // 2
    return pa.concat_arrays([_cast_each(cells[:half], type), _cast_each(cells[half:], type)])


def _fault(row: int, column: str, text: str, reading: Reading) -> Fault:
    type = reading.type
    if reading.lists:
        expected = LIST_SYNTAX
    elif pa.types.is_floating(type):
        expected = "a number"
    elif pa.types.is_decimal(type):
        expected = f"a number that fits {type_name(type)}"
    elif is_number(type):
        expected = "a whole number" + (f" that fits {type_name(type)}" * (type != pa.int64()))
    elif pa.types.is_timestamp(type):
        expected = f"a {type_name(type)} {'with' if type.tz else 'without'} a time zone"
    elif type == pa.bool_():
        expected = "true or false"
    else:
        expected = (
            "a date" if pa.types.is_date(type) else f"a time of day that fits {type_name(type)}"
        )
    advice = cell_advice(text, reading.kept)
    return Fault(row, column, f"expected {expected}, found {quoted(text)}", advice)
