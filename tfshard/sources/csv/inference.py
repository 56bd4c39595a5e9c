"""Decides how each column is read, from the kinds of cell that all rows of all files hold."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import reduce
from operator import or_

import pyarrow as pa

from tfshard.errors import DataError, quoted
from tfshard.sources.csv.header import listed
from tfshard.sources.csv.kinds import MISSING, Kind, by_decimal, with_comma
from tfshard.sources.csv.notes import NOTES, null_word_warnings
from tfshard.sources.csv.values import Reading, cell_advice, is_moment, is_number
from tfshard.sources.read_options import TextOptions
from tfshard.sources.text.column_types import is_text, whole_number_type

_TEXT = Reading(pa.string())
_NEARLY_ALL = 0.8


@dataclass
class Column:
    """The Evidence for one column, from all files with one delimiter: those share a locale."""

    kinds: int = 0
    numbers: int = 0
    moments: int = 0
    others: int = 0
    null_words: int = 0  # as in Evidence
    prose: bool = False  # some file began with words, and was examined no further
    firsts: dict[int, tuple[str, str]] = field(default_factory=dict)  # place and text, by Kind


@dataclass
class Decision:
    """Gathers each column's Readings, by delimiter, and what the user should be told."""

    columns: Mapping[bytes, Mapping[str, Column]]
    options: TextOptions
    _warnings: list[str] = field(default_factory=list)
    _noted: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))
    _null_words_in_text: dict[str, int] = field(default_factory=dict)
    _null_words_read: int = 0  # in the columns of other types
    _marks: dict[bytes, set[str]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for delimiter, columns in self.columns.items():
            numeric = (
                c.kinds for c in columns.values() if not c.kinds & (Kind.NO_NUMBER | Kind.CODE)
            )
            self._marks[delimiter] = {fit[0] for k in numeric if len(fit := _decimals(k)) == 1}

    @property
    def warnings(self) -> list[str]:
        notes = [NOTES[note].format(listed(names)) for note, names in self._noted.items()]
        null_words = null_word_warnings(self._null_words_in_text, self._null_words_read)
        return [*notes, *self._warnings, *null_words]

    def readings(self, name: str, wanted: pa.DataType | None) -> dict[bytes, Reading]:
        parts = {mark: found[name] for mark, found in self.columns.items() if name in found}
        readings = self._readings(name, parts, wanted)
        null_words = reduce(or_, (column.null_words for column in parts.values()), 0)
        if not any(is_text(reading.type) for reading in readings.values()):
            self._null_words_read |= null_words
        elif null_words and wanted is None:
            self._null_words_in_text[name] = null_words
        return readings

    def _readings(
        self, name: str, parts: dict[bytes, Column], wanted: pa.DataType | None
    ) -> dict[bytes, Reading]:
        kinds = reduce(or_, (column.kinds for column in parts.values()), 0)
        if wanted is None and (kinds & Kind.NUMBER == 0 or kinds & (Kind.NO_NUMBER | Kind.CODE)):
            wanted = _other_type(kinds)
            if wanted == pa.bool_():
                both = kinds & Kind.TRUE and kinds & Kind.FALSE
                self._note(
                    name,
                    letters=kinds & (Kind.YES_NO | Kind.T_F),
                    translated=kinds & Kind.TRANSLATED and not both,
                )
            elif is_moment(wanted) and not self._are_dates(name, kinds, parts):
                wanted = pa.string()
            elif wanted == pa.string():
                self._warn_of_strays(name, list(parts.values()))
                words = kinds & (Kind.AMOUNT | Kind.LIST | Kind.OTHER_WORD)
                self._note(name, amounts=words == Kind.AMOUNT, lists=words == Kind.LIST)
        if wanted is None or is_number(wanted):
            return self._number_readings(name, parts, wanted)
        if is_moment(wanted):
            return {
                delimiter: Reading(wanted, date_order=self._date_order(name, column))
                for delimiter, column in parts.items()
            }
        return dict.fromkeys(parts, Reading(wanted))

    def _note(self, name: str, **applies: object) -> None:
        """Adds the column to those of the NOTES that apply."""
        for note in filter(applies.get, applies):
            self._noted[note].append(name)

    def _number_readings(
        self, name: str, parts: dict[bytes, Column], wanted: pa.DataType | None
    ) -> dict[bytes, Reading]:
        decimals = {mark: self._decimal(name, mark, column) for mark, column in parts.items()}
        kinds = Kind(0)
        for delimiter, column in parts.items():
            kinds |= by_decimal(column.kinds, decimals[delimiter])
        if wanted is None and kinds & Kind.UNFIT:
            self._noted["mixed"].append(name)
            return dict.fromkeys(parts, _TEXT)
        # Beside numbers with a decimal mark, an exponent or a plus is no surprise.
        may_be_codes = wanted is None and not kinds & Kind.POINTED
        if may_be_codes and kinds & Kind.LIKE_ID:
            self._noted["ids"].append(name)
            return dict.fromkeys(parts, _TEXT)
        type = wanted or _number_type(kinds)
        if type == pa.string():
            return dict.fromkeys(parts, _TEXT)
        floating = pa.types.is_floating(type)
        guessed = b"," in parts and not self.options.decimal
        # Decimal commas are at home between semicolons. Elsewhere 3,15 may be a list.
        comma = any(decimal == "," for mark, decimal in decimals.items() if mark != b";")
        either = guessed and self._is_open(b",", parts[b","]) and kinds & Kind.EITHER_COMMA
        self._note(
            name,
            comma=comma and not self.options.decimal and kinds & Kind.DECIMALS,
            either=either,
            points=any(self._may_group_by_points(*part) for part in parts.items()),
            grouped=kinds & Kind.GROUPED and not either,
            rounded=floating and kinds & (Kind.PAST_FLOAT64 | Kind.PAST_INT64),
            code=kinds & Kind.CODE,
            tiny=floating and kinds & Kind.TINY,
            exponent=may_be_codes and kinds & Kind.BARE_EXPONENT,
            plus=may_be_codes and kinds & Kind.PLUS and not kinds & Kind.MINUS,
        )
        awkward = kinds & (Kind.MARKER | Kind.UNTIDY | Kind.GROUPED | Kind.NO_NUMBER)
        plain = not awkward and (floating or (not wanted and not kinds & (Kind.DECIMALS | MISSING)))
        return {
            delimiter: Reading(type, decimal, plain=plain and decimal == ".")
            for delimiter, decimal in decimals.items()
        }

    def _is_open(self, delimiter: bytes, column: Column) -> bool:
        """Whether neither this column nor the others settle the decimal mark."""
        return len(_decimals(column.kinds)) == 2 and len(self._marks[delimiter]) != 1

    def _may_group_by_points(self, delimiter: bytes, column: Column) -> bool:
        """Whether 12.000 stands beside 45: a program that prints three decimals writes 45.000."""
        if delimiter == b"," or self.options.decimal or not self._is_open(delimiter, column):
            return False
        return bool(column.kinds & Kind.EITHER_POINT and column.kinds & Kind.UNPOINTED)

    def _decimal(self, name: str, delimiter: bytes, column: Column) -> str:
        if self.options.decimal:
            return self.options.decimal
        fitting, marks = _decimals(column.kinds), self._marks[delimiter]
        if len(fitting) < 2:
            # Beside numbers with points, 1,2 is more likely a list.
            listing = delimiter != b";" and "." in marks
            return fitting[0] if fitting and not listing else "."
        if not column.kinds & (Kind.EITHER_POINT | Kind.EITHER_COMMA):
            return "."
        if not self._is_open(delimiter, column):
            return next(iter(marks))
        # Semicolons suggest decimal commas, as commas suggest points. Tabs suggest nothing.
        doubtful = {b",": (), b";": (Kind.EITHER_COMMA, Kind.EITHER_POINT)}
        for kind in doubtful.get(delimiter, (Kind.EITHER_COMMA,)):
            if kind in column.firsts:
                place, text = column.firsts[kind]
                raise DataError(
                    f"{place}, column {quoted(name)}: {quoted(text)} may be a fraction or have a "
                    "thousands separator, and no other cell tells which. Add --decimal . or "
                    "--decimal , to name the decimal mark."
                )
        return "."

    def _are_dates(self, name: str, kinds: int, parts: dict[bytes, Column]) -> bool:
        given = self.options.date_order
        orders = [_date_orders(column.kinds) for column in parts.values()]
        mixed_zones = kinds & Kind.ZONED and kinds & Kind.NAIVE
        if kinds & Kind.SHORT_YEAR and not given:
            self._noted["year"].append(name)
        elif mixed_zones or not all(given in fit if given else fit for fit in orders):
            self._noted["mixed"].append(name)
        elif kinds & Kind.FAR_YEAR and not kinds & Kind.USUAL_YEAR:
            self._noted["codes"].append(name)
        elif kinds & Kind.RANGE_LIKE and not kinds & Kind.NO_RANGE:
            self._noted["ranges"].append(name)
        else:
            self._note(
                name,
                unusual=kinds & Kind.UNUSUAL_YEAR,
                offsets=kinds & Kind.RANGE_LIKE,
                hours=kinds & Kind.BARE_HOUR,
            )
            return True
        return False

    def _date_order(self, name: str, column: Column) -> str:
        if self.options.date_order:
            return self.options.date_order
        fitting = _date_orders(column.kinds)
        doubts = {Kind.SHORT_YEAR: "has a year of two digits"}
        if len(fitting) != 1:
            doubts[Kind.EITHER_ORDER] = "may have the day or the month first"
        for kind, doubt in doubts.items():
            if kind in column.firsts:
                place, text = column.firsts[kind]
                raise DataError(
                    f"{place}, column {quoted(name)}: the date {quoted(text)} {doubt}, and the "
                    "other cells do not settle it. Add --date-order dmy or --date-order mdy."
                )
        return fitting[0] if fitting else "dmy"

    def _warn_of_strays(self, name: str, parts: list[Column]) -> None:
        """Points to the first cell that keeps a column from being numbers or dates."""
        if any(column.prose for column in parts):
            return
        numbers, moments = sum(c.numbers for c in parts), sum(c.moments for c in parts)
        total = numbers + moments + sum(column.others for column in parts)
        for count, kind, noun in (
            (numbers, Kind.NO_NUMBER, "number"),
            (moments, Kind.NO_MOMENT, "date"),
        ):
            strays = [column.firsts[kind] for column in parts if kind in column.firsts]
            if strays and count and count >= min(_NEARLY_ALL * total, max(total - 1, 2)):
                place, text = strays[0]
                self._warnings.append(
                    f"{place}, column {quoted(name)}: {quoted(text)} is no {noun}, so this column "
                    f"of {noun}s stayed text. {cell_advice(text)}."
                )


def _decimals(kinds: int) -> list[str]:
    unfit = {".": Kind.UNFIT, ",": with_comma(Kind.UNFIT)}
    return [decimal for decimal, kind in unfit.items() if not kinds & kind]


def _date_orders(kinds: int) -> list[str]:
    unfit = {"dmy": Kind.NOT_DMY, "mdy": Kind.NOT_MDY}
    return [order for order, kind in unfit.items() if not kinds & kind]


def _number_type(kinds: Kind) -> pa.DataType:
    if kinds & Kind.FRACTION:
        return pa.float64()
    return whole_number_type(
        Kind.PAST_INT64 in kinds, Kind.DECIMALS in kinds, Kind.PAST_FLOAT32 in kinds
    )


def _other_type(kinds: int) -> pa.DataType:
    """The type of a column that is not all numbers."""
    if not kinds:
        return pa.null()
    if kinds & ~Kind.UNTIDY.value == Kind.NAN:
        return pa.float64()
    if kinds & Kind.MOMENT and not kinds & Kind.NO_MOMENT:
        if not kinds & Kind.TIMED:
            return pa.date32()
        units = ((Kind.NANOS, "ns"), (Kind.MICROS, "us"), (Kind.MILLIS, "ms"))
        unit = next((unit for kind, unit in units if kinds & kind), "s")
        return pa.timestamp(unit, "UTC" if kinds & Kind.ZONED else None)
    if kinds & (Kind.NUMBER | Kind.MOMENT | Kind.WORD | Kind.PLACEHOLDER):
        return pa.string()
    # A column of nothing but F, N or NO is likelier to hold a sex, a direction or a country.
    both = kinds & Kind.TRUE and kinds & Kind.FALSE
    family = kinds & (Kind.TRUE_FALSE | Kind.YES_NO | Kind.T_F)
    evident = family == Kind.TRUE_FALSE or (both and family != Kind.YES_NO | Kind.T_F)
    return pa.bool_() if evident else pa.string()
