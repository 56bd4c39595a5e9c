"""Turns cells of text into values of their column's type."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from shlex import quote

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfshard.codec.buffers import Flags, fixed_width_array, string_array
from tfshard.codec.values import decimals_or_null
from tfshard.errors import RowFault, printable, quoted
from tfshard.schemas.appending import KEPT_ADVICE
from tfshard.schemas.type_names import type_name
from tfshard.sources.csv import arrays, words
from tfshard.sources.csv.arrays import without_nulls
from tfshard.sources.csv.kinds import tidy
from tfshard.sources.csv.lists import LIST_SYNTAX, lists_as_json
from tfshard.sources.csv.numbers import read_numbers, to_plain
from tfshard.sources.csv.parsing import CellTable
from tfshard.sources.csv.timestamps import DAY, NANOS, Timestamps, read_iso, read_timestamps
from tfshard.sources.text.column_types import is_text

_MARKERS = string_array(words.MARKERS)
_MISSING = string_array((*words.MARKERS, *words.NANS))
_PAIRS = (*words.TRUE_FALSE, *words.YES_NO, *words.T_F, ("on", "off"), ("1", "0"), ("1.0", "0.0"))
_TRUE, _FALSE = map(string_array, zip(*_PAIRS, strict=True))


@dataclass(frozen=True)
class CellFormat:
    """The type of a column's values, and how its cells spell them."""

    type: pa.DataType
    decimal: str = "."
    date_order: str = "dmy"
    plain: bool = False  # the survey saw nothing that a cast would misread
    kept: bool = False  # the type is that of the dataset that is appended to
    lists: bool = False  # the text will be cast to a list


def is_number(type: pa.DataType) -> bool:
    checks = (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal, pa.types.is_duration)
    return any(check(type) for check in checks)


def is_temporal(type: pa.DataType) -> bool:
    return bool(pa.types.is_date(type) or pa.types.is_timestamp(type))


def is_readable(type: pa.DataType) -> bool:
    """Returns whether cells can be parsed straight into this type."""
    others = type == pa.bool_() or pa.types.is_time(type)
    return is_text(type) or is_number(type) or is_temporal(type) or others


def read_values(
    table: CellTable,
    columns: Sequence[int],
    names: Sequence[str],
    formats: Sequence[CellFormat],
    null: Sequence[str],
) -> tuple[list[pa.Array], list[RowFault]]:
    """Converts columns of cells. A cell that does not fit becomes null, and its row is bad."""
    groups = defaultdict(list)
    for position, format in enumerate(formats):
        groups[id(format)].append(position)
    values: dict[int, pa.Array] = {}  # by position in `columns`
    for group in groups.values():
        numbers = _ordinary_numbers(table, [columns[at] for at in group], formats[group[0]], null)
        values |= {at: array for at, array in zip(group, numbers, strict=True) if array is not None}
    unread = [at for at in range(len(columns)) if at not in values]
    cells = dict(zip(unread, table.texts([columns[at] for at in unread]), strict=True))
    faults: dict[int, tuple[int, RowFault]] = {}  # by row, with the position
    for group in groups.values():
        if not (positions := [at for at in group if at in cells]):
            continue
        format, rows = formats[group[0]], len(cells[positions[0]])
        if is_text(format.type) and not format.lists:
            as_written = not null and format.type == pa.string()
            for at in positions:
                texts = cells[at]
                values[at] = texts if as_written else without_nulls(texts, null).cast(format.type)
            continue
        # Joined, so that wide tables cost no more than long ones.
        joined = without_nulls(arrays.join([cells[at] for at in positions]), null)
        converted, unfit = _convert(joined, format)
        for member, at in enumerate(positions):
            values[at] = converted.slice(member * rows, rows)
        for index in () if unfit is None else np.flatnonzero(unfit).tolist():
            at, row = positions[index // rows], index % rows
            if row not in faults or at < faults[row][0]:
                faults[row] = at, _fault(row, names[at], joined[index].as_py(), format)
    return [values[at] for at in range(len(columns))], [fault for _, fault in faults.values()]


def cell_advice(text: str, kept: bool = False) -> str:
    """Returns advice for a cell that does not fit its column's type."""
    if len(text) > 20 or any(map(str.isdigit, text)):  # so it hardly means "missing"
        if kept:
            return KEPT_ADVICE
        return "Correct the cell, or make the column a string in a --schema file"
    joint = "=" if text.startswith("-") else " "
    return f"Add --null{joint}{printable(quote(text))} to read it as missing"


def _ordinary_numbers(
    table: CellTable, columns: Sequence[int], format: CellFormat, null: Sequence[str]
) -> list[pa.Array | None]:
    """Returns what `_convert` would for each column that the table can read by itself, or None."""
    floats = format.type == pa.float64()
    if format.lists or not (floats or pa.types.is_integer(format.type)):
        return [None] * len(columns)
    missing = (*null, *words.MARKERS, *(() if floats else words.NANS))
    numbers = table.numbers(columns, floats, format.decimal, missing)
    if floats or format.type == pa.int64():
        return numbers
    return [None if ints is None else arrays.try_cast(ints, format.type) for ints in numbers]


def _convert(cells: pa.Array, format: CellFormat) -> tuple[pa.Array, Flags | None]:
    """Returns the cells as values, and which do not fit, or None if all do."""
    type = format.type
    if type == pa.null():
        return pa.nulls(len(cells)), None
    if format.lists:
        return lists_as_json(cells)
    if type == pa.bool_():
        return _booleans(cells)
    if format.plain and is_temporal(type):
        if iso := read_iso(cells):
            values = _timestamps_as(iso, type)
            return values, arrays.present(cells) & ~arrays.present(values)
    elif format.plain and (values := arrays.try_cast(cells, type)) is not None:
        return values, None
    cells = _clean(cells, _MARKERS if pa.types.is_floating(type) else _MISSING)
    if pa.types.is_floating(type):
        numbers = read_numbers(cells, format.decimal)
        values = fixed_width_array(numbers.values, type, numbers.ok)
    elif pa.types.is_decimal(type):
        values = decimals_or_null(to_plain(cells, format.decimal), type)
    elif is_number(type):
        values = _integers(cells, format)
    elif is_temporal(type):
        values = _timestamps(cells, format)
    else:
        values = _times(cells, type)
    return values, arrays.present(cells) & ~arrays.present(values)


def _clean(cells: pa.Array, missing: pa.Array) -> pa.Array:
    """Returns the cells tidied, with a null for each of these words."""
    cells = tidy(cells)
    return arrays.nullify(cells, arrays.among(cells, missing))


def _booleans(cells: pa.Array) -> tuple[pa.Array, Flags]:
    """Returns what `_convert` does. There are few spellings, so each is read once."""
    encoded = cells.dictionary_encode()
    lower = pc.ascii_lower(_clean(encoded.dictionary, _MISSING))
    true = arrays.among(lower, _TRUE)
    known = true | arrays.among(lower, _FALSE)
    values = fixed_width_array(true, pa.bool_(), known).take(encoded.indices)
    if not (unfit := arrays.present(lower) & ~known).any():
        return values, np.zeros(len(cells), bool)
    return values, arrays.true(fixed_width_array(unfit, pa.bool_()).take(encoded.indices))


def _dtype(type: pa.DataType) -> str:
    return f"{'u' if pa.types.is_unsigned_integer(type) else 'i'}{type.bit_width // 8}"


def _integers(cells: pa.Array, format: CellFormat) -> pa.Array:
    numbers = read_numbers(cells, format.decimal)
    if format.type == pa.uint64() and numbers.huge.any():
        digits = pc.replace_substring_regex(to_plain(cells, format.decimal), r"^\+|\.0*$", "")
        return _cast_each(digits, format.type)
    limits = np.iinfo(_dtype(format.type))
    ok = numbers.whole & (numbers.ints >= limits.min) & (numbers.ints <= limits.max)
    return fixed_width_array(numbers.ints.astype(limits.dtype), format.type, ok)


def _timestamps(cells: pa.Array, format: CellFormat) -> pa.Array:
    if iso := read_iso(cells):
        return _timestamps_as(iso, format.type)
    encoded = cells.dictionary_encode()  # other spellings are slow to read, so each is read once
    timestamps = read_timestamps(encoded.dictionary)[format.date_order]
    return _timestamps_as(timestamps, format.type).take(encoded.indices)


def _timestamps_as(timestamps: Timestamps, type: pa.DataType) -> pa.Array:
    ok = timestamps.ok & (timestamps.zoned == bool(getattr(type, "tz", None)))
    if pa.types.is_date(type):
        ok &= (timestamps.seconds % DAY == 0) & (timestamps.nanos == 0)
        ticks = timestamps.seconds // DAY if type == pa.date32() else timestamps.seconds * 1000
    else:
        per_second = NANOS["s"] // NANOS[type.unit]
        ok &= timestamps.nanos % NANOS[type.unit] == 0
        ok &= np.abs(timestamps.seconds) < (2**63 - 1) // per_second
        ticks = timestamps.seconds * per_second + timestamps.nanos // NANOS[type.unit]
    return fixed_width_array(ticks.astype(_dtype(type)), type, ok)


def _times(cells: pa.Array, type: pa.DataType) -> pa.Array:
    timestamps = read_timestamps(pc.binary_replace_slice(cells, 0, 0, "1970-01-01 "))["dmy"]
    ticks, rest = np.divmod(timestamps.seconds * NANOS["s"] + timestamps.nanos, NANOS[type.unit])
    ok = timestamps.ok & timestamps.timed & ~timestamps.zoned & (rest == 0)
    return fixed_width_array(ticks.astype(_dtype(type)), type, ok)


def _cast_each(cells: pa.Array, type: pa.DataType) -> pa.Array:
    """Casts the cells, with a null for each that the cast refuses. Those are found by halving."""
    if (values := arrays.try_cast(cells, type)) is not None:
        return values
    if len(cells) == 1:
        return pa.nulls(1, type)
    half = len(cells) // 2
    return pa.concat_arrays([_cast_each(cells[:half], type), _cast_each(cells[half:], type)])


def _fault(row: int, column: str, text: str, format: CellFormat) -> RowFault:
    type = format.type
    if format.lists:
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
    advice = cell_advice(text, format.kept)
    return RowFault(row, column, f"expected {expected}, found {quoted(text)}", advice)
