"""Reads cells as dates and timestamps, in ISO 8601 or as people and spreadsheets spell them."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfshard.codec.buffers import Flags, numbers_of, string_array
from tfshard.sources.csv import arrays
from tfshard.sources.csv.arrays import Ints

DAY = 86_400
NANOS = {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}  # in one of each unit

_MONTHS = (
    *("january", "february", "march", "april", "may", "june", "july"),
    *("august", "september", "october", "november", "december"),
)
_MONTH = "(?:" + "|".join([*_MONTHS, *(month[:3] for month in _MONTHS), "sept"]) + r")\.?"
_MONTH_STARTS = string_array(month[:3] for month in _MONTHS)
_WEEKDAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_WEEKDAY_STARTS = string_array(day[:3] for day in _WEEKDAYS)
_WEEKDAY_NAMES = (*_WEEKDAYS, *(day[:3] for day in _WEEKDAYS), "tues", "weds", "thur", "thurs")
_WEEKDAY = f"(?:(?P<weekday>{'|'.join(_WEEKDAY_NAMES)}),? )?"
_THURSDAY = 3  # as 1 January 1970 was
_NTH = r"(?:st|nd|rd|th)?"
_DATES = (
    r"\d{4}-\d\d?-\d\d?|\d{4}/\d\d?/\d\d?|\d{4}\.\d\d\.\d\d",
    r"\d\d?-\d\d?-\d{4}|\d\d?/\d\d?/\d{4}|\d\d?\.\d\d?\.\d{4}",
    r"\d\d-\d\d-\d\d|\d\d?/\d\d?/\d\d|\d\d\.\d\d\.\d\d",
    rf"\d\d?{_NTH}\.?[- /]{_MONTH},?[- /]\d\d(?:\d\d)?",
    rf"{_MONTH}[- ]\d\d?{_NTH},?[- ]\d{{4}}|\d{{4}}[- ]{_MONTH}[- ]\d\d?",
)
_TIME = (
    r"(?:(?:(?P<t>t)|,? +)(?P<hour>\d\d?)(?::(?P<minute>\d\d)(?::(?P<second>\d\d)"
    r"(?:[.,](?P<fraction>\d{1,9}))?)?)?(?:[ \x{202f}]?(?P<half>[ap])m)?"
    r"(?P<gap> ?)(?P<zone>z|utc|gmt|(?P<sign>[-+])(?P<zone_hour>\d\d)"
    r"(?::?(?P<zone_minute>\d\d))?)?)?"
)
_SHAPE = rf"(?i:{_WEEKDAY}(?:{'|'.join(_DATES)}){_TIME})"
_PARTS = (
    rf"^{_WEEKDAY}(?P<a>\d+|[a-z]+){_NTH}[-/., ]+(?P<b>\d+|[a-z]+){_NTH}[-/., ]+(?P<c>\d+){_TIME}$"
)
USUAL_YEARS = range(1500, 2300)
FAR_YEAR = 3000  # history, and the Islamic and Thai calendars, have real dates before it
_USUAL_START, _USUAL_STOP, FAR_SECONDS = (
    np.datetime64(str(year), "s").astype(np.int64)
    for year in (USUAL_YEARS[0], USUAL_YEARS.stop, FAR_YEAR)
)
# What databases write for "always" and "never".
_OPEN_ENDS = np.array(
    [
        *("0001-01-01", "1000-01-01", "2999-01-01", "2999-12-31", "3000-01-01", "3000-12-31"),
        *("4000-01-01", "4000-12-31", "4712-12-31", "9999-01-01", "9999-09-09", "9999-12-31"),
    ],
    "datetime64[s]",
).astype(np.int64)
_DATE_LENGTH, _HOUR_LENGTH, _MINUTE_LENGTH = 10, 13, 16  # of ISO 8601, up to that part


@dataclass(frozen=True)
class Timestamps:
    """Cells read as dates and times, with an entry for each. It counts only where `ok` is true."""

    ok: Flags
    seconds: Ints  # since 1970, in UTC where the cell gives a zone
    nanos: Ints
    timed: Flags  # more than a date
    zoned: Flags
    short_year: Flags  # of two digits, taken to lie in 1969 to 2068
    bare_hour: Flags  # as in "2026-01-15 10", where the number may be anything
    range_like: Flags  # as in "10:00-11:00", where the offset may be the time of an end
    rising: Flags  # that end would come after the start

    @property
    def unusual_year(self) -> Flags:
        """Which cells are a date alone, in a year that makes a code like 4567-10-11 likelier."""
        far: Flags = (self.seconds < _USUAL_START) | (self.seconds >= _USUAL_STOP)
        far &= self.ok & ~self.timed
        return far & ~np.isin(self.seconds, _OPEN_ENDS) if far.any() else far


def read_iso(cells: pa.Array) -> Timestamps | None:
    """Reads cells by one fast cast, or returns None unless all are null or ISO 8601."""
    for zone in (None, "UTC"):
        if (stamps := arrays.try_cast(cells, pa.timestamp("us", zone))) is not None:
            if _has_doubtful_time(cells, bool(zone)):
                return None
            seconds, micros = np.divmod(numbers_of(stamps, np.int64), 10**6)
            timed = np.diff(arrays.bytes_of(cells)[1]) > _DATE_LENGTH
            zoned, never = np.full(len(cells), bool(zone)), np.zeros(len(cells), bool)
            return Timestamps(
                arrays.present(cells), seconds, micros * 1000, timed, zoned, *[never] * 4
            )
    return None


def _has_doubtful_time(cells: pa.Array, zoned: bool) -> bool:
    """Returns whether any of these ISO cells may be `bare_hour` or `range_like`."""
    data, offsets = arrays.bytes_of(cells)
    starts, lengths = offsets[:-1], np.diff(offsets)
    if zoned:
        after = (data.take(starts + at, mode="clip") for at in (_HOUR_LENGTH, _MINUTE_LENGTH))
        doubtful = np.logical_or(*(byte == ord("-") for byte in after))
    else:
        doubtful = lengths == _HOUR_LENGTH
    starts = starts[doubtful & arrays.present(cells)]
    return bool((data[starts + _DATE_LENGTH] == ord(" ")).any())


def look_like_timestamps(cells: pa.Array) -> Flags:
    # The short pattern saves compiling the long one for the many files that hold no date.
    likely = arrays.matches(cells, r".*\d.?.?.?[-/., ].*\d.*")
    return arrays.matches(cells, _SHAPE) if likely.any() else likely


def read_timestamps(cells: pa.Array) -> dict[str, Timestamps]:
    """Reads cells in both date orders, "dmy" and "mdy". They agree where the month is evident."""
    if iso := read_iso(cells):
        return {"dmy": iso, "mdy": iso}
    shaped = look_like_timestamps(cells)
    found = pc.extract_regex(pc.ascii_lower(arrays.nullify(cells, ~shaped)), _PARTS)
    parts = dict(zip(found.type.names, found.flatten(), strict=True))
    shaped &= arrays.present(found)
    (a, a_named), (b, b_named) = _month_or_number(parts["a"]), _month_or_number(parts["b"])
    c = _number(parts["c"])
    year_first = (_lengths(parts["a"]) == 4) & ~a_named
    short_year = ~year_first & (_lengths(parts["c"]) == 2)
    year = np.where(year_first, a, c + short_year * np.where(c < 69, 2000, 1900))
    time_ok, time, nanos = _time_of_day(parts)
    timed, zoned = _lengths(parts["hour"]) > 0, _lengths(parts["zone"]) > 0
    bare_hour, range_like, rising = _doubtful_times(parts)
    # No zone lies more than 12 hours west, or at odd minutes: 09:00-17:10 can only be a range.
    west = _number(parts["zone_hour"]) * 60 + _number(parts["zone_minute"])
    time_ok &= ~range_like | ((west <= 12 * 60) & (west % 30 == 0))
    weekdays = pc.index_in(pc.utf8_slice_codeunits(parts["weekday"], 0, 3), _WEEKDAY_STARTS)

    def in_order(month_first: Flags) -> Timestamps:
        month = np.where(month_first & ~year_first, a, b)
        day = np.where(year_first, c, np.where(month_first, b, a))
        months = (year - 1970) * 12 + month - 1
        first, following = _first_day(months), _first_day(months + 1)
        ok = shaped & time_ok & (month >= 1) & (month <= 12) & (day >= 1)
        ok &= first + day <= following
        days = first + day - 1
        # Before a Saturday's date, Sun is a word.
        agrees = numbers_of(weekdays, np.int32) == (days + _THURSDAY) % 7
        ok &= agrees | ~arrays.present(weekdays)
        seconds = days * DAY + time
        return Timestamps(
            ok, seconds, nanos, timed, zoned, short_year, bare_hour, range_like, rising
        )

    return {"dmy": in_order(a_named), "mdy": in_order(~b_named)}


def _time_of_day(parts: dict[str, pa.Array]) -> tuple[Flags, Ints, Ints]:
    """Returns which times are valid, their seconds from midnight in UTC, and their nanoseconds."""
    hour, minute, second, zone_hour, zone_minute = (
        _number(parts[name]) for name in ("hour", "minute", "second", "zone_hour", "zone_minute")
    )
    twelve = _lengths(parts["half"]) > 0
    ok = (hour < np.where(twelve, 13, 24)) & (minute < 60) & (second < 60)
    ok &= (zone_hour < 24) & (zone_minute < 60)
    hour = np.where(twelve, hour % 12 + 12 * arrays.true(pc.starts_with(parts["half"], "p")), hour)
    east = np.where(arrays.true(pc.starts_with(parts["sign"], "-")), -1, 1)
    minutes = hour * 60 + minute - east * (zone_hour * 60 + zone_minute)
    nanos = _number(parts["fraction"]) * 10 ** (9 - _lengths(parts["fraction"]))
    return ok, minutes * 60 + second, nanos


def _doubtful_times(parts: dict[str, pa.Array]) -> tuple[Flags, Flags, Flags]:
    """Returns the `bare_hour`, `range_like` and `rising` of Timestamps."""
    has = {name: _lengths(cells) > 0 for name, cells in parts.items()}
    informal = has["hour"] & ~has["t"] & ~has["second"]
    bare_hour = informal & ~(has["minute"] | has["half"] | has["zone"])
    range_like = informal & ~has["gap"] & arrays.matches(parts["zone"], r"-\d\d(?::\d\d)?")
    start, end = (
        _number(parts[f"{of}hour"]) * 60 + _number(parts[f"{of}minute"]) for of in ("", "zone_")
    )
    return bare_hour, range_like, end > start


def _first_day(months: Ints) -> Ints:
    return months.astype("datetime64[M]").astype("datetime64[D]").astype(np.int64)


def _lengths(cells: pa.Array) -> Ints:
    return np.diff(arrays.bytes_of(cells)[1]).astype(np.int64)


def _number(cells: pa.Array) -> Ints:
    """Returns the digits of each part as an integer, and 0 for a part that is left out."""
    digits = arrays.true(pc.ascii_is_decimal(cells))
    values = arrays.nullify(cells, ~digits).cast(pa.int64())
    return np.where(digits, numbers_of(values, np.int64), 0)


def _month_or_number(cells: pa.Array) -> tuple[Ints, Flags]:
    months = pc.index_in(pc.utf8_slice_codeunits(cells, 0, 3), _MONTH_STARTS)
    named = arrays.present(months)
    return np.where(named, numbers_of(months, np.int32) + 1, _number(cells)), named
