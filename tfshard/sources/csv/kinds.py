"""Classifies cells by the kinds of value they hold. A column's type follows from its kinds."""

from collections.abc import Iterator
from enum import IntFlag, auto

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfshard.codec.buffers import Flags, numbers_of, string_array, take
from tfshard.sources.csv import arrays, words
from tfshard.sources.csv.numbers import (
    PLAIN,
    SPELLED,
    Numbers,
    find_bare_exponents,
    find_points,
    read_numbers,
    read_plain,
)
from tfshard.sources.csv.timestamps import (
    FAR_SECONDS,
    Timestamps,
    look_like_timestamps,
    read_iso,
    read_timestamps,
)
from tfshard.sources.text.column_types import rounded_by


class CellKind(IntFlag):
    """Facts about the text of a cell. Those of a column are the union over its cells.

    A survey sees one cell of each form, so codec/core/csv_samples.c must tell every kind apart.
    """

    # Of a number read with a decimal point. `with_comma` gives their twins for a decimal comma.
    UNFIT = auto()  # a number only with the other decimal mark
    GROUPED = auto()  # has thousands separators
    DECIMALS = auto()  # not written as an integer
    FRACTION = auto()  # not whole
    PAST_FLOAT32 = auto()  # whole, and changed by float32
    PAST_FLOAT64 = auto()
    PAST_INT64 = auto()

    NUMBER = auto()
    CODE = auto()  # a number that would lose its leading zero or plus
    EITHER_POINT = auto()  # 1.234
    EITHER_COMMA = auto()  # 1,234
    POINTED = auto()  # has a decimal mark or a thousands separator
    UNPOINTED = auto()  # has neither
    BARE_EXPONENT = auto()  # 1e5
    LIKE_ID = auto()  # 12e4
    TINY = auto()  # 1.2e-456
    PLUS = auto()
    MINUS = auto()

    TIMESTAMP = auto()
    NOT_DMY = auto()
    NOT_MDY = auto()
    EITHER_ORDER = auto()  # 01/02/2024
    SHORT_YEAR = auto()
    TIMED = auto()
    ZONED = auto()
    NAIVE = auto()
    MILLIS = auto()
    MICROS = auto()
    NANOS = auto()
    USUAL_YEAR = auto()
    UNUSUAL_YEAR = auto()  # 1215-06-15
    FAR_YEAR = auto()  # an UNUSUAL_YEAR such as 4567-10-11
    BARE_HOUR = auto()  # 2026-01-15 10
    RANGE_LIKE = auto()  # 2026-01-15 10:00-11:00
    NO_RANGE = auto()  # has a zone that reads badly, or not at all, as the time of an end

    TRUE = auto()
    FALSE = auto()
    TRUE_FALSE = auto()
    YES_NO = auto()
    T_F = auto()
    TRANSLATED = auto()  # WAHR

    MARKER = auto()
    NAN = auto()
    PLACEHOLDER = auto()
    WORD = auto()  # none of the above
    AMOUNT = auto()  # a WORD such as $12.50 or 5%
    LIST = auto()  # or [1, 2]
    OTHER_WORD = auto()
    UNTIDY = auto()  # has to go through `tidy` first
    NO_NUMBER = auto()  # neither that nor missing
    NO_TIMESTAMP = auto()


_COMMA_SHIFT = len(CellKind)
_BY_DECIMAL = CellKind.NUMBER - 1

MISSING = CellKind.MARKER | CellKind.NAN
# Cells of these kinds stop a cast, so where they have been seen the fast paths are not tried.
UNCASTABLE = (
    CellKind.UNTIDY
    | CellKind.UNFIT
    | CellKind.GROUPED
    | CellKind.PLACEHOLDER
    | CellKind.WORD
    | CellKind.TRUE
    | CellKind.FALSE
)

KindMasks = Iterator[tuple[int, Flags]]  # some kinds, and the cells that have them

_MARKERS, _NANS = string_array(words.MARKERS), string_array(words.NANS)
_PLACEHOLDERS = string_array(words.PLACEHOLDERS)
_BOOLEANS = {
    word: family | value | (CellKind.TRANSLATED if pair in words.TRUE_FALSE[1:] else 0)
    for family, pairs in (
        (CellKind.TRUE_FALSE, words.TRUE_FALSE),
        (CellKind.YES_NO, words.YES_NO),
        (CellKind.T_F, words.T_F),
    )
    for pair in pairs
    for word, value in zip(pair, (CellKind.TRUE, CellKind.FALSE), strict=True)
}
_BOOLEAN_WORDS = string_array(_BOOLEANS)
_BOOLEAN_KINDS = np.array([*_BOOLEANS.values()], np.int64)
_LONGEST_VALUE = 400  # the largest float64, written out, has 309 digits
_CURRENCY, _DIGITS = r"[A-Z]{0,2}\p{Sc}", r"[.,]?\d[\d.,' \x{a0}]*"
_AMOUNT = rf"[-+(]?(?:{_CURRENCY} ?-?{_DIGITS}|{_DIGITS}(?:%|{_CURRENCY}))\)?"
_LIST = r"""(?s)\[\s*(?:(?:[-+]?\.?\d|['"\[]|np\.|True|False|None|true|false|null|nan).*)?\]"""


def with_comma(kinds: int) -> int:
    """Returns the bits that stand for these kinds of number when a comma is the decimal mark."""
    return int(kinds) << _COMMA_SHIFT


def by_decimal(kinds: int, decimal: str) -> CellKind:
    """Returns the kinds as they are with this decimal mark."""
    numeric = kinds >> _COMMA_SHIFT if decimal == "," else kinds & _BY_DECIMAL
    return CellKind(kinds & ((1 << _COMMA_SHIFT) - 1 - _BY_DECIMAL) | numeric)


def tidy(cells: pa.Array) -> pa.Array:
    """Removes spaces around values, and makes a typographic minus plain."""
    cells = pc.utf8_trim_whitespace(cells)
    if arrays.bytes_of(cells)[0].max() > 127:
        cells = pc.replace_substring(cells, "\u2212", "-")
    return cells


def classify(cells: pa.Array, expected: int) -> KindMasks:
    """Yields each combination of kinds, with the cells that have it.

    `expected` holds the kinds seen in these columns so far. It only picks the fastest path.
    """
    if expected and not expected & UNCASTABLE:
        rest, missing = cells, []
        if expected & MISSING:
            missing = list(_missing(cells))
            rest = arrays.nullify(cells, missing[0][1] | missing[1][1])
        if not expected & CellKind.NO_NUMBER:
            numbers = read_plain(rest)
            # Whatever is not finite, a NaN among others, is rare enough for the slow path.
            if numbers and np.isfinite(numbers.values[arrays.present(rest)]).all():
                yield from (*missing, *_plain_kinds(rest, numbers))
                return
        elif timestamps := read_iso(rest):
            yield from (*missing, *_timestamp_kinds(timestamps, timestamps))
            return
    lengths = np.diff(arrays.bytes_of(cells)[1])
    long = arrays.present(cells) & (lengths > _LONGEST_VALUE)
    if long.any():
        is_list = long & arrays.matches(cells, _LIST)
        yield CellKind.WORD | CellKind.NO_NUMBER | CellKind.NO_TIMESTAMP, long
        yield from ((CellKind.LIST, is_list), (CellKind.OTHER_WORD, long & ~is_list))
    encoded = arrays.nullify(cells, long).dictionary_encode()
    if len(encoded.dictionary):
        kinds = _classify_distinct(encoded.dictionary)
        kinds = np.append(kinds, 0)  # for nulls
        codes = numbers_of(encoded.indices, np.int32)
        by_cell = kinds[np.where(arrays.present(encoded), codes, -1)]
        for combination in np.unique(kinds[:-1]).tolist():
            yield combination, by_cell == combination


def _classify_distinct(cells: pa.Array) -> arrays.Ints:
    tidied = tidy(cells)
    kinds = np.zeros(len(cells), np.int64)

    def add(indices: arrays.Ints, found: KindMasks) -> None:
        for kind, mask in found:
            kinds[indices[mask]] |= int(kind)

    def unclassified(pattern: str | None = None) -> tuple[arrays.Ints, pa.Array]:
        indices = np.flatnonzero(kinds == 0)
        rest = take(tidied, indices)
        if pattern is None:
            return indices, rest
        indices = indices[arrays.matches(rest, pattern)]
        return indices, take(tidied, indices)

    add(np.arange(len(cells)), _missing(tidied))
    indices, rest = unclassified(PLAIN)
    if len(indices):
        add(indices, _plain_kinds(rest, read_numbers(rest, ".")))
    indices, rest = unclassified(SPELLED)
    if len(indices):
        add(indices, _spelled_kinds(rest))
    indices, rest = unclassified()
    if len(dated := indices[look_like_timestamps(rest)]):
        add(dated, _timestamp_kinds(**read_timestamps(take(tidied, dated))))
    indices, rest = unclassified()
    booleans = pc.index_in(pc.ascii_lower(rest), _BOOLEAN_WORDS)
    other = np.full(len(rest), int(CellKind.WORD | CellKind.OTHER_WORD))
    other[arrays.among(rest, _PLACEHOLDERS)] = CellKind.PLACEHOLDER
    if len(rest):
        other[arrays.matches(rest, _AMOUNT)] = CellKind.WORD | CellKind.AMOUNT
        other[arrays.matches(rest, _LIST)] = CellKind.WORD | CellKind.LIST
    spelled = _BOOLEAN_KINDS.take(numbers_of(booleans, np.int32), mode="clip")
    kinds[indices] = np.where(arrays.present(booleans), spelled, other)
    kinds[indices] |= int(CellKind.NO_NUMBER | CellKind.NO_TIMESTAMP)
    kinds[arrays.true(pc.not_equal(cells, tidied))] |= int(CellKind.UNTIDY)
    return kinds


def _missing(cells: pa.Array) -> KindMasks:
    yield CellKind.MARKER, arrays.among(cells, _MARKERS)
    yield CellKind.NAN, arrays.among(cells, _NANS)


def _value_kinds(numbers: Numbers) -> KindMasks:
    yield CellKind.DECIMALS, numbers.ok & ~numbers.integer
    yield CellKind.FRACTION, numbers.ok & ~numbers.whole & ~numbers.huge
    yield CellKind.PAST_INT64, numbers.huge
    large = numbers.whole & (np.abs(numbers.values) >= 2**24)
    if large.any():
        yield CellKind.PAST_FLOAT32, large & rounded_by(numbers.ints, np.float32)
        yield CellKind.PAST_FLOAT64, large & rounded_by(numbers.ints, np.float64)


def _plain_kinds(cells: pa.Array, numbers: Numbers) -> KindMasks:
    pointed, either = find_points(cells, numbers)
    yield CellKind.NUMBER | CellKind.NO_TIMESTAMP, numbers.ok
    yield CellKind.CODE, numbers.code
    yield CellKind.POINTED, pointed
    yield CellKind.UNPOINTED, numbers.ok & ~pointed
    yield CellKind.TINY, numbers.tiny
    yield CellKind.PLUS, numbers.plus
    yield CellKind.MINUS, numbers.minus
    exponents = find_bare_exponents(cells, numbers, pointed)
    yield from zip((CellKind.BARE_EXPONENT, CellKind.LIKE_ID), exponents, strict=True)
    yield CellKind.EITHER_POINT | with_comma(CellKind.GROUPED), either
    yield with_comma(CellKind.UNFIT), pointed & ~either
    for kind, mask in _value_kinds(numbers):
        yield kind, mask
        yield with_comma(kind), mask & ~pointed


def _spelled_kinds(cells: pa.Array) -> KindMasks:
    point, comma = read_numbers(cells, "."), read_numbers(cells, ",")
    yield CellKind.NUMBER | CellKind.NO_TIMESTAMP | CellKind.POINTED, point.ok | comma.ok
    yield CellKind.TINY, point.tiny | comma.tiny
    yield CellKind.CODE, point.code | comma.code
    yield CellKind.EITHER_COMMA, point.ok & comma.ok & arrays.true(pc.match_substring(cells, ","))
    yield CellKind.UNFIT, comma.ok & ~point.ok
    yield with_comma(CellKind.UNFIT), point.ok & ~comma.ok
    yield CellKind.GROUPED, point.ok
    yield with_comma(CellKind.GROUPED), comma.ok & ~arrays.matches(cells, r"[-+\d,eE]*")
    yield from _value_kinds(point)
    yield from ((with_comma(kind), mask) for kind, mask in _value_kinds(comma))


def _timestamp_kinds(dmy: Timestamps, mdy: Timestamps) -> KindMasks:
    ok = dmy.ok | mdy.ok
    yield CellKind.TIMESTAMP | CellKind.NO_NUMBER, ok
    yield CellKind.NOT_DMY, ok & ~dmy.ok
    yield CellKind.NOT_MDY, ok & ~mdy.ok
    yield CellKind.EITHER_ORDER, dmy.ok & mdy.ok & (dmy.seconds != mdy.seconds)
    yield CellKind.SHORT_YEAR, ok & dmy.short_year
    yield CellKind.TIMED, ok & dmy.timed
    yield CellKind.ZONED, ok & dmy.zoned
    yield CellKind.NAIVE, ok & ~dmy.zoned
    unusual = dmy.unusual_year if dmy is mdy else dmy.unusual_year | mdy.unusual_year
    yield CellKind.UNUSUAL_YEAR, unusual
    yield CellKind.FAR_YEAR, unusual & (dmy.seconds >= FAR_SECONDS)
    yield CellKind.USUAL_YEAR, ok & ~unusual
    yield CellKind.BARE_HOUR, ok & dmy.bare_hour
    yield CellKind.RANGE_LIKE, ok & dmy.range_like
    yield CellKind.NO_RANGE, ok & dmy.zoned & ~(dmy.range_like & dmy.rising)
    yield CellKind.MILLIS, ok & (dmy.nanos % 10**9 != 0)
    yield CellKind.MICROS, ok & (dmy.nanos % 10**6 != 0)
    yield CellKind.NANOS, ok & (dmy.nanos % 10**3 != 0)
