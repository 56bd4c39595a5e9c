"""Says what kinds of value cells hold. A column's type follows from the kinds seen in it."""

from collections.abc import Iterator
from enum import IntFlag, auto

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfshard.codec.buffers import (
    Flags,
    numbers_of,
    string_array,
    take,
)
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
    look_like_moments,
    read_iso,
    read_moments,
)
from tfshard.sources.text.column_types import rounded_by


class Kind(IntFlag):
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

    MOMENT = auto()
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
    NO_MOMENT = auto()


_COMMA_SHIFT = len(Kind)
_BY_DECIMAL = Kind.NUMBER - 1

MISSING = Kind.MARKER | Kind.NAN
# Cells of these kinds stop a cast, so where they have been seen the quick ways are not tried.
SLOW = (
    Kind.UNTIDY | Kind.UNFIT | Kind.GROUPED | Kind.PLACEHOLDER | Kind.WORD | Kind.TRUE | Kind.FALSE
)

Kinds = Iterator[tuple[int, Flags]]  # some kinds, and the cells that have them

_MARKERS, _NANS = string_array(words.MARKERS), string_array(words.NANS)
_PLACEHOLDERS = string_array(words.PLACEHOLDERS)
_BOOLEANS = {
    word: family | value | (Kind.TRANSLATED if pair in words.TRUE_FALSE[1:] else 0)
    for family, pairs in (
        (Kind.TRUE_FALSE, words.TRUE_FALSE),
        (Kind.YES_NO, words.YES_NO),
        (Kind.T_F, words.T_F),
    )
    for pair in pairs
    for word, value in zip(pair, (Kind.TRUE, Kind.FALSE), strict=True)
}
_BOOLEAN_WORDS = string_array(_BOOLEANS)
_BOOLEAN_KINDS = np.array([*_BOOLEANS.values()], np.int64)
_LONGEST_VALUE = 400  # the largest float64, written out, has 309 digits
_CURRENCY, _DIGITS = r"[A-Z]{0,2}\p{Sc}", r"[.,]?\d[\d.,' \x{a0}]*"
_AMOUNT = rf"[-+(]?(?:{_CURRENCY} ?-?{_DIGITS}|{_DIGITS}(?:%|{_CURRENCY}))\)?"
_LIST = r"""(?s)\[\s*(?:(?:[-+]?\.?\d|['"\[]|np\.|True|False|None|true|false|null|nan).*)?\]"""


def with_comma(kinds: int) -> int:
    return int(kinds) << _COMMA_SHIFT


def by_decimal(kinds: int, decimal: str) -> Kind:
    """The kinds as they are with this decimal mark."""
    numeric = kinds >> _COMMA_SHIFT if decimal == "," else kinds & _BY_DECIMAL
    return Kind(kinds & ((1 << _COMMA_SHIFT) - 1 - _BY_DECIMAL) | numeric)


def tidy(cells: pa.Array) -> pa.Array:
    """Removes spaces around values, and makes a typographic minus plain."""
    cells = pc.utf8_trim_whitespace(cells)
    if arrays.bytes_of(cells)[0].max() > 127:
        cells = pc.replace_substring(cells, "\u2212", "-")
    return cells


def classify(cells: pa.Array, expected: int) -> Kinds:
    """`expected` holds the kinds seen in these columns so far. It only picks the quickest way."""
    if expected and not expected & SLOW:
        rest, missing = cells, []
        if expected & MISSING:
            missing = list(_missing(cells))
            rest = arrays.nullify(cells, missing[0][1] | missing[1][1])
        if not expected & Kind.NO_NUMBER:
            numbers = read_plain(rest)
            # Whatever is not finite, a NaN among others, is rare enough for the long way.
            if numbers and np.isfinite(numbers.values[arrays.present(rest)]).all():
                yield from (*missing, *_plain_kinds(rest, numbers))
                return
        elif moments := read_iso(rest):
            yield from (*missing, *_moment_kinds(moments, moments))
            return
    lengths = np.diff(arrays.bytes_of(cells)[1])
    long = arrays.present(cells) & (lengths > _LONGEST_VALUE)
    if long.any():
        listed = long & arrays.matches(cells, _LIST)
        yield Kind.WORD | Kind.NO_NUMBER | Kind.NO_MOMENT, long
        yield from ((Kind.LIST, listed), (Kind.OTHER_WORD, long & ~listed))
    encoded = arrays.nullify(cells, long).dictionary_encode()
    if len(encoded.dictionary):
        kinds = _classify_distinct(encoded.dictionary)
        kinds = np.append(kinds, 0)  # for nulls
        indices = numbers_of(encoded.indices, np.int32)
        by_cell = kinds[np.where(arrays.present(encoded), indices, -1)]
        for combination in np.unique(kinds[:-1]).tolist():
            yield combination, by_cell == combination


def _classify_distinct(cells: pa.Array) -> arrays.Ints:
    tidied = tidy(cells)
    kinds = np.zeros(len(cells), np.int64)

    def add(places: arrays.Ints, found: Kinds) -> None:
        for kind, mask in found:
            kinds[places[mask]] |= int(kind)

    def open_places(pattern: str | None = None) -> tuple[arrays.Ints, pa.Array]:
        places = np.flatnonzero(kinds == 0)
        rest = take(tidied, places)
        if pattern is None:
            return places, rest
        places = places[arrays.matches(rest, pattern)]
        return places, take(tidied, places)

    add(np.arange(len(cells)), _missing(tidied))
    places, rest = open_places(PLAIN)
    if len(places):
        add(places, _plain_kinds(rest, read_numbers(rest, ".")))
    places, rest = open_places(SPELLED)
    if len(places):
        add(places, _spelled_kinds(rest))
    places, rest = open_places()
    if len(dated := places[look_like_moments(rest)]):
        add(dated, _moment_kinds(**read_moments(take(tidied, dated))))
    places, rest = open_places()
    booleans = pc.index_in(pc.ascii_lower(rest), _BOOLEAN_WORDS)
    other = np.full(len(rest), int(Kind.WORD | Kind.OTHER_WORD))
    other[arrays.among(rest, _PLACEHOLDERS)] = Kind.PLACEHOLDER
    if len(rest):
        other[arrays.matches(rest, _AMOUNT)] = Kind.WORD | Kind.AMOUNT
        other[arrays.matches(rest, _LIST)] = Kind.WORD | Kind.LIST
    spelled = _BOOLEAN_KINDS.take(numbers_of(booleans, np.int32), mode="clip")
    kinds[places] = np.where(arrays.present(booleans), spelled, other)
    kinds[places] |= int(Kind.NO_NUMBER | Kind.NO_MOMENT)
    kinds[arrays.true(pc.not_equal(cells, tidied))] |= int(Kind.UNTIDY)
    return kinds


def _missing(cells: pa.Array) -> Kinds:
    yield Kind.MARKER, arrays.among(cells, _MARKERS)
    yield Kind.NAN, arrays.among(cells, _NANS)


def _value_kinds(numbers: Numbers) -> Kinds:
    yield Kind.DECIMALS, numbers.ok & ~numbers.integer
    yield Kind.FRACTION, numbers.ok & ~numbers.whole & ~numbers.huge
    yield Kind.PAST_INT64, numbers.huge
    large = numbers.whole & (np.abs(numbers.values) >= 2**24)
    if large.any():
        yield Kind.PAST_FLOAT32, large & rounded_by(numbers.ints, np.float32)
        yield Kind.PAST_FLOAT64, large & rounded_by(numbers.ints, np.float64)


def _plain_kinds(cells: pa.Array, numbers: Numbers) -> Kinds:
    pointed, either = find_points(cells, numbers)
    yield Kind.NUMBER | Kind.NO_MOMENT, numbers.ok
    yield Kind.CODE, numbers.code
    yield Kind.POINTED, pointed
    yield Kind.UNPOINTED, numbers.ok & ~pointed
    yield Kind.TINY, numbers.tiny
    yield Kind.PLUS, numbers.plus
    yield Kind.MINUS, numbers.minus
    exponents = find_bare_exponents(cells, numbers, pointed)
    yield from zip((Kind.BARE_EXPONENT, Kind.LIKE_ID), exponents, strict=True)
    yield Kind.EITHER_POINT | with_comma(Kind.GROUPED), either
    yield with_comma(Kind.UNFIT), pointed & ~either
    for kind, mask in _value_kinds(numbers):
        yield kind, mask
        yield with_comma(kind), mask & ~pointed


def _spelled_kinds(cells: pa.Array) -> Kinds:
    point, comma = read_numbers(cells, "."), read_numbers(cells, ",")
    yield Kind.NUMBER | Kind.NO_MOMENT | Kind.POINTED, point.ok | comma.ok
    yield Kind.TINY, point.tiny | comma.tiny
    yield Kind.CODE, point.code | comma.code
    yield Kind.EITHER_COMMA, point.ok & comma.ok & arrays.true(pc.match_substring(cells, ","))
    yield Kind.UNFIT, comma.ok & ~point.ok
    yield with_comma(Kind.UNFIT), point.ok & ~comma.ok
    yield Kind.GROUPED, point.ok
    yield with_comma(Kind.GROUPED), comma.ok & ~arrays.matches(cells, r"[-+\d,eE]*")
    yield from _value_kinds(point)
    yield from ((with_comma(kind), mask) for kind, mask in _value_kinds(comma))


def _moment_kinds(dmy: Timestamps, mdy: Timestamps) -> Kinds:
    ok = dmy.ok | mdy.ok
    yield Kind.MOMENT | Kind.NO_NUMBER, ok
    yield Kind.NOT_DMY, ok & ~dmy.ok
    yield Kind.NOT_MDY, ok & ~mdy.ok
    yield Kind.EITHER_ORDER, dmy.ok & mdy.ok & (dmy.seconds != mdy.seconds)
    yield Kind.SHORT_YEAR, ok & dmy.short_year
    yield Kind.TIMED, ok & dmy.timed
    yield Kind.ZONED, ok & dmy.zoned
    yield Kind.NAIVE, ok & ~dmy.zoned
    unusual = dmy.unusual_year if dmy is mdy else dmy.unusual_year | mdy.unusual_year
    yield Kind.UNUSUAL_YEAR, unusual
    yield Kind.FAR_YEAR, unusual & (dmy.seconds >= FAR_SECONDS)
    yield Kind.USUAL_YEAR, ok & ~unusual
    yield Kind.BARE_HOUR, ok & dmy.bare_hour
    yield Kind.RANGE_LIKE, ok & dmy.range_like
    yield Kind.NO_RANGE, ok & dmy.zoned & ~(dmy.range_like & dmy.rising)
    for kind, coarser in ((Kind.MILLIS, 10**9), (Kind.MICROS, 10**6), (Kind.NANOS, 10**3)):
        yield kind, ok & (dmy.nanos % coarser != 0)
