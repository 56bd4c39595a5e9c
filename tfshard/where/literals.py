"""Reads numbers, dates and times from a condition's text, without rounding."""

import re
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from fractions import Fraction

# The limits on digits keep exact arithmetic quick.
_INTEGER = re.compile(r"[+-]?\d{1,400}", re.ASCII)
_NUMBER = re.compile(r"[+-]?(\d{1,400}(\.\d{0,400})?|\.\d{1,400})([eE][+-]?\d{1,3})?", re.ASCII)
_CLOCK = r"(?P<clock>\d\d:\d\d(?::\d\d)?)(?P<fraction>(?<=:\d\d:\d\d)\.\d{1,18})?"
_ZONE = r"(?: ?(?P<zone>Z|UTC|[+-]\d\d(?::?[0-5]\d)?))?"
_MOMENT = re.compile(rf"(?P<day>\d{{4}}-\d\d-\d\d)(?:[T ]{_CLOCK}{_ZONE})?", re.ASCII)
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


@dataclass(frozen=True)
class Moment:
    """A date or timestamp, to any precision."""

    whole: datetime  # without the fraction of its second
    fraction: Fraction
    has_time: bool

    @property
    def seconds(self) -> Fraction:
        """The time since 1970 began. Without a zone, it is taken as UTC."""
        zoned = self.whole if self.whole.tzinfo else self.whole.replace(tzinfo=UTC)
        return (zoned - _EPOCH) // timedelta(seconds=1) + self.fraction


def number_of(text: str) -> int | Decimal | None:
    """Returns the number that `text` writes, or None."""
    if _INTEGER.fullmatch(text):
        return int(text)
    return Decimal(text) if _NUMBER.fullmatch(text) else None


def moment_of(value: str | date) -> Moment | None:
    """Returns a date, a datetime or their ISO 8601 text as a Moment, or None for other text."""
    found = _MOMENT.fullmatch(value if isinstance(value, str) else value.isoformat())
    if found is None:
        return None
    zone = (found["zone"] or "").replace("UTC", "Z")
    try:
        whole = datetime.fromisoformat(f"{found['day']}T{found['clock'] or '00:00'}{zone}")
    except ValueError:
        return None
    return Moment(whole, Fraction(found["fraction"] or 0), bool(found["clock"]))


def seconds_of_day(text: str) -> Fraction | None:
    """Returns the seconds from midnight to a time such as 23:59:00.5, or None for other text."""
    if (found := re.fullmatch(_CLOCK, text, re.ASCII)) is None:
        return None
    try:
        clock = time.fromisoformat(found["clock"])
    except ValueError:
        return None
    return clock.hour * 3600 + clock.minute * 60 + clock.second + Fraction(found["fraction"] or 0)
