"""Reads cells as numbers, and keeps whole ones exact however they are written."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tfshard.codec.buffers import Flags, numbers_of, take
from tfshard.sources.csv import arrays
from tfshard.sources.csv.arrays import Ints

_EXPONENT = r"(?:[eE][-+]?\d+)?"
_SPECIAL = r"[-+]?(?i:inf|infinity|nan)"
PLAIN = rf"[-+]?(?:\d+\.?\d*|\.\d+){_EXPONENT}|{_SPECIAL}"

_GAPS = " '\u2019\u00a0\u202f\u2009"  # separate thousands, whichever the decimal mark
# Loosely, the numbers that are not PLAIN.
SPELLED = rf"[-+]?\d*[.,{_GAPS}][\d.,{_GAPS}]*{_EXPONENT}"

_EXACT_DIGITS = 15  # float64 holds any number of this many digits
_PLUS, _MINUS, _POINT, _ZERO, _NINE = b"+-.09"


@dataclass(frozen=True)
class Numbers:
    """Cells read as numbers, with an entry for each. Every flag is false for one that is none."""

    ok: Flags
    values: NDArray[np.float64]
    integer: Flags  # written with digits alone
    whole: Flags  # `ints` has its exact value
    ints: Ints
    huge: Flags  # whole and written out, but beyond int64
    code: Flags  # such as 02134 or +4915112345678, where more than the value counts
    tiny: Flags  # not zero, but too small for float64, such as 12e-456
    plus: Flags  # starts with that sign
    minus: Flags


def read_numbers(cells: pa.Array, decimal: str) -> Numbers:
    """Reads cells that are spelled with this decimal mark and any thousands separators."""
    numbers = read_plain(cells) if decimal == "." else None
    numbers = numbers or read_plain(to_plain(cells, decimal))
    assert numbers is not None
    return numbers


def to_plain(cells: pa.Array, decimal: str) -> pa.Array:
    """Respells numbers with a point and without thousands separators. Other cells become null."""
    thousands = "," if decimal == "." else "."
    groups = [rf"[1-9]\d{{0,2}}(?:[{mark}]\d{{3}})+" for mark in (thousands, _GAPS)]
    if decimal == ".":
        groups.append(r"[1-9]\d?(?:,\d\d)+,\d{3}")  # lakhs and crores
    pattern = (
        rf"[-+]?(?:(?:\d+[{decimal}]?\d*|[{decimal}]\d+){_EXPONENT}"
        rf"|(?:{'|'.join(groups)})(?:[{decimal}]\d*)?)|{_SPECIAL}"
    )
    cells = arrays.nullify(cells, ~arrays.matches(cells, pattern))
    text = arrays.bytes_of(cells)[0].tobytes()
    for mark in thousands + _GAPS:
        if mark.encode() in text:
            cells = pc.replace_substring(cells, mark, "")
    return pc.replace_substring(cells, ",", ".") if decimal == "," else cells


def read_plain(cells: pa.Array) -> Numbers | None:
    """Reads cells by one fast cast, or returns None unless all are null or PLAIN."""
    floats = arrays.try_cast(cells, pa.float64())
    if floats is None:
        return None
    values, ok = numbers_of(floats, np.float64), arrays.present(cells)
    data, offsets = arrays.bytes_of(cells)
    starts, lengths = offsets[:-1], np.diff(offsets)
    first = data.take(starts, mode="clip")
    plus, minus = first == _PLUS, first == _MINUS
    signed = plus | minus

    finite = np.isfinite(values)
    odd = np.flatnonzero(ok & ~finite)
    if len(odd):  # 12e4567 is a hash, not infinity
        ok[odd] = arrays.matches(take(cells, odd), _SPECIAL)
    with np.errstate(invalid="ignore"):
        rounded = ok & finite & (values == np.floor(values))
        ints = values.astype(np.int64)
    integer = ok & arrays.true(pc.ascii_is_decimal(cells))
    tiny = _find_tiny(cells, ok & (values == 0) & (lengths >= len("1e-324")))
    rounded &= ~tiny
    if len(indices := np.flatnonzero(rounded & signed)):
        digits = pc.ascii_ltrim(take(cells, indices), "+-")
        integer[indices] = arrays.true(pc.ascii_is_decimal(digits))

    whole, huge = rounded & (np.abs(values) < 2.0**53), np.zeros(len(cells), bool)
    if len(indices := np.flatnonzero(rounded & (lengths > _EXACT_DIGITS))):
        whole[indices], ints[indices], huge[indices] = _read_long(
            take(cells, indices), whole[indices], ints[indices], bool(integer[indices].all())
        )

    code = integer & plus & (lengths > 7)
    zeros = np.flatnonzero(ok & ((first == _ZERO) | signed) & (lengths > 1 + signed))
    lead = starts[zeros] + signed[zeros]
    code[zeros] |= (data[lead] == _ZERO) & _is_digit(data[lead + 1])
    return Numbers(ok, values, integer, whole, ints, huge, code, tiny, ok & plus, ok & minus)


def find_bare_exponents(cells: pa.Array, numbers: Numbers, pointed: Flags) -> tuple[Flags, Flags]:
    """Returns which numbers have an exponent as no program prints it, and which look like ids.

    1e5, 25e-4 and an engineer's 50e6 are likely typed by hand. 12e4 and 12e-456 are likelier ids
    in hexadecimal.
    """
    bare = numbers.ok & ~numbers.integer & ~pointed
    like_id = np.zeros(len(cells), bool)
    if len(indices := np.flatnonzero(bare)):
        picked = take(cells, indices)
        by_hand = arrays.matches(picked, r"[1-9][eE]\d+|0[eE]0|[1-9]\d\d?[eE][369]")
        unsigned = arrays.matches(picked, r"\d+[eE]\d+")
        like_id[indices] = numbers.tiny[indices] | (unsigned & ~by_hand)
        bare[indices] = like_id[indices] | unsigned | arrays.matches(picked, r"\d\d+[eE]-\d+")
    return bare, like_id


def find_points(cells: pa.Array, numbers: Numbers) -> tuple[Flags, Flags]:
    """Returns which plain numbers have a point, and where it may separate thousands (1.234)."""
    pointed = numbers.ok & ~numbers.integer
    either = np.zeros(len(cells), bool)
    if not pointed.any():
        return pointed, either
    data, offsets = arrays.bytes_of(cells)
    letters = np.flatnonzero(data[offsets[0] : offsets[-1]] > _NINE) + offsets[0]
    lettered = np.searchsorted(offsets, letters, "right") - 1
    pointed[lettered] &= arrays.true(pc.match_substring(take(cells, lettered), "."))
    size = np.abs(numbers.values)
    likely = pointed & (size >= 1) & (size < 1000) & ~numbers.code
    likely[lettered] = False
    indices = np.flatnonzero(likely & (np.diff(offsets) > 4))
    either[indices] = data[offsets[indices + 1] - 4] == _POINT
    return pointed, either


def _find_tiny(cells: pa.Array, zeros: Flags) -> Flags:
    """Returns which of the cells that are 0 as floats have a digit other than 0."""
    tiny = np.zeros(len(cells), bool)
    if not zeros.any():
        return tiny
    # A table may be full of 0.000000 or 0.0e+00. It takes 200 digits, or an exponent of three.
    data, offsets = arrays.bytes_of(cells)
    likely = np.diff(offsets) > 200
    if data[offsets[0] : offsets[-1]].max() > _NINE:
        likely |= _is_digit(data.take(offsets[1:] - 3, mode="clip"))
    if len(indices := np.flatnonzero(zeros & likely)):
        tiny[indices] = arrays.matches(take(cells, indices), r"[-+0.]*[1-9].*")
    return tiny


def _is_digit(data: NDArray[np.uint8]) -> Flags:
    return (data >= _ZERO) & (data <= _NINE)


def _read_long(
    cells: pa.Array, whole: Flags, ints: Ints, integers: bool
) -> tuple[Flags, Ints, Flags]:
    """Returns `whole`, `ints` and `huge` by the digits, for cells that float64 may have rounded."""
    if integers and (exact := arrays.try_cast(cells, pa.int64())) is not None:
        everywhere = np.ones(len(cells), bool)
        return everywhere, numbers_of(exact, np.int64), ~everywhere
    written = arrays.matches(cells, r"[-+]?\d+(?:\.0*)?")
    scientific = whole & arrays.matches(cells, r".*[eE].*")
    digits = pc.replace_substring_regex(arrays.nullify(cells, ~written), r"^\+|\.0*$", "")
    short = arrays.matches(digits, r"-?0*\d{1,19}")
    # Of 19 digits some fit and some do not, which a wider type can tell.
    wide = arrays.nullify(digits, ~short).cast(pa.decimal128(38, 0))
    low, high = np.frombuffer(wide.buffers()[1], np.int64, 2 * len(wide)).reshape(-1, 2).T
    fits = short & (high == low >> 63)
    return fits | scientific, np.where(fits, low, ints), written & ~fits
