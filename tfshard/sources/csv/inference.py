"""Decides how each column is read, from the kinds of cell that all rows of all files hold."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import reduce
from operator import or_

import pyarrow as pa

from tfshard.errors import DataError, quoted
from tfshard.sources.csv.header import quoted_list
from tfshard.sources.csv.kinds import MISSING, CellKind, by_decimal, with_comma
from tfshard.sources.csv.notes import NOTES, null_word_warnings
from tfshard.sources.csv.values import CellFormat, cell_advice, is_number, is_temporal
from tfshard.sources.read_options import TextOptions
from tfshard.sources.text.column_types import is_text, whole_number_type

_TEXT = CellFormat(pa.string())
_NEARLY_ALL = 0.8
_NOT_NUMERIC = CellKind.NO_NUMBER | CellKind.CODE
_NEEDS_CLEANING = CellKind.MARKER | CellKind.UNTIDY | CellKind.GROUPED | CellKind.NO_NUMBER


@dataclass
class ColumnEvidence:
    """The evidence for one column from all files with one delimiter, which share a locale."""

    kinds: int = 0
    numbers: int = 0
    timestamps: int = 0
    others: int = 0
    null_words: int = 0  # as in CsvEvidence
    prose: bool = False  # some file began with words, and was examined no further
    firsts: dict[int, tuple[str, str]] = field(default_factory=dict)  # place and text, by CellKind


@dataclass
class TypeInference:
    """Decides the format of each column's cells, and collects the warnings about it."""

    columns: Mapping[bytes, Mapping[str, ColumnEvidence]]
    options: TextOptions
    _warnings: list[str] = field(default_factory=list)
    _noted: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))
    _null_words_in_text: dict[str, int] = field(default_factory=dict)
    _null_words_read: int = 0  # in the columns of other types
    _decimal_marks: dict[bytes, set[str]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for delimiter, columns in self.columns.items():
            fits = (_decimals(c.kinds) for c in columns.values() if not c.kinds & _NOT_NUMERIC)
            self._decimal_marks[delimiter] = {fit[0] for fit in fits if len(fit) == 1}

    @property
    def warnings(self) -> list[str]:
        notes = [NOTES[note].format(quoted_list(names)) for note, names in self._noted.items()]
        null_words = null_word_warnings(self._null_words_in_text, self._null_words_read)
        return [*notes, *self._warnings, *null_words]

    def formats(self, name: str, wanted: pa.DataType | None) -> dict[bytes, CellFormat]:
        """Returns a column's format for each delimiter. All have one type: `wanted`, if given."""
        parts = {key: found[name] for key, found in self.columns.items() if name in found}
        formats = self._infer_formats(name, parts, wanted)
        null_words = reduce(or_, (column.null_words for column in parts.values()), 0)
        if not any(is_text(format.type) for format in formats.values()):
            self._null_words_read |= null_words
        elif null_words and wanted is None:
            self._null_words_in_text[name] = null_words
        return formats

    def _infer_formats(
        self, name: str, parts: dict[bytes, ColumnEvidence], wanted: pa.DataType | None
    ) -> dict[bytes, CellFormat]:
        kinds = reduce(or_, (column.kinds for column in parts.values()), 0)
        if wanted is None and (kinds & CellKind.NUMBER == 0 or kinds & _NOT_NUMERIC):
            wanted = _non_number_type(kinds)
            if wanted == pa.bool_():
                both = kinds & CellKind.TRUE and kinds & CellKind.FALSE
                self._note(
                    name,
                    letters=kinds & (CellKind.YES_NO | CellKind.T_F),
                    translated=kinds & CellKind.TRANSLATED and not both,
                )
            elif is_temporal(wanted) and not self._are_dates(name, kinds, parts):
                wanted = pa.string()
            elif wanted == pa.string():
                self._warn_of_strays(name, list(parts.values()))
                words = kinds & (CellKind.AMOUNT | CellKind.LIST | CellKind.OTHER_WORD)
                self._note(name, amounts=words == CellKind.AMOUNT, lists=words == CellKind.LIST)
        if wanted is None or is_number(wanted):
            return self._number_formats(name, parts, wanted)
        if is_temporal(wanted):
            plain = not kinds & (MISSING | CellKind.UNTIDY | CellKind.NO_TIMESTAMP)
            return {
                delimiter: CellFormat(
                    wanted, date_order=self._date_order(name, column), plain=plain
                )
                for delimiter, column in parts.items()
            }
        return dict.fromkeys(parts, CellFormat(wanted))

    def _note(self, name: str, **applies: object) -> None:
        """Adds the column to each of the NOTES whose keyword is true."""
        for note in filter(applies.get, applies):
            self._noted[note].append(name)

    def _number_formats(
        self, name: str, parts: dict[bytes, ColumnEvidence], wanted: pa.DataType | None
    ) -> dict[bytes, CellFormat]:
        decimals = {mark: self._decimal(name, mark, column) for mark, column in parts.items()}
        kinds = CellKind(0)
        for delimiter, column in parts.items():
            kinds |= by_decimal(column.kinds, decimals[delimiter])
        if wanted is None and kinds & CellKind.UNFIT:
            self._noted["mixed"].append(name)
            return dict.fromkeys(parts, _TEXT)
        # Beside numbers with a decimal mark, an exponent or a plus is no surprise.
        may_be_codes = wanted is None and not kinds & CellKind.POINTED
        if may_be_codes and kinds & CellKind.LIKE_ID:
            self._noted["ids"].append(name)
            return dict.fromkeys(parts, _TEXT)
        type = wanted or _number_type(kinds)
        if type == pa.string():
            return dict.fromkeys(parts, _TEXT)
        floating = pa.types.is_floating(type)
        guessed = b"," in parts and not self.options.decimal
        # Decimal commas are at home between semicolons. Elsewhere 3,15 may be a list.
        comma = any(decimal == "," for mark, decimal in decimals.items() if mark != b";")
        either = guessed and self._is_ambiguous(b",", parts[b","]) and kinds & CellKind.EITHER_COMMA
        self._note(
            name,
            comma=comma and not self.options.decimal and kinds & CellKind.DECIMALS,
            either=either,
            points=any(self._may_group_by_points(*part) for part in parts.items()),
            grouped=kinds & CellKind.GROUPED and not either,
            rounded=floating and kinds & (CellKind.PAST_FLOAT64 | CellKind.PAST_INT64),
            code=kinds & CellKind.CODE,
            tiny=floating and kinds & CellKind.TINY,
            exponent=may_be_codes and kinds & CellKind.BARE_EXPONENT,
            plus=may_be_codes and kinds & CellKind.PLUS and not kinds & CellKind.MINUS,
        )
        cast_reads_all = floating or (not wanted and not kinds & (CellKind.DECIMALS | MISSING))
        plain = cast_reads_all and not kinds & _NEEDS_CLEANING
        return {
            delimiter: CellFormat(type, decimal, plain=plain and decimal == ".")
            for delimiter, decimal in decimals.items()
        }

    def _is_ambiguous(self, delimiter: bytes, column: ColumnEvidence) -> bool:
        """Returns whether neither this column nor the others settle the decimal mark."""
        return len(_decimals(column.kinds)) == 2 and len(self._decimal_marks[delimiter]) != 1

    def _may_group_by_points(self, delimiter: bytes, column: ColumnEvidence) -> bool:
        """Returns whether 12.000 stands beside 45, where three decimals would give 45.000."""
        if delimiter == b"," or self.options.decimal or not self._is_ambiguous(delimiter, column):
            return False
        return bool(column.kinds & CellKind.EITHER_POINT and column.kinds & CellKind.UNPOINTED)

    def _decimal(self, name: str, delimiter: bytes, column: ColumnEvidence) -> str:
        if self.options.decimal:
            return self.options.decimal
        fitting, marks = _decimals(column.kinds), self._decimal_marks[delimiter]
        if len(fitting) < 2:
            # Beside numbers with points, 1,2 is more likely a list.
            listing = delimiter != b";" and "." in marks
            return fitting[0] if fitting and not listing else "."
        if not column.kinds & (CellKind.EITHER_POINT | CellKind.EITHER_COMMA):
            return "."
        if not self._is_ambiguous(delimiter, column):
            return next(iter(marks))
        # Semicolons suggest decimal commas, as commas suggest points. Tabs suggest nothing.
        doubtful = {b",": (), b";": (CellKind.EITHER_COMMA, CellKind.EITHER_POINT)}
        for kind in doubtful.get(delimiter, (CellKind.EITHER_COMMA,)):
            if kind in column.firsts:
                place, text = column.firsts[kind]
                raise DataError(
                    f"{place}, column {quoted(name)}: {quoted(text)} may be a fraction or have a "
                    "thousands separator, and no other cell tells which. Add --decimal . or "
                    "--decimal , to name the decimal mark."
                )
        return "."

    def _are_dates(self, name: str, kinds: int, parts: dict[bytes, ColumnEvidence]) -> bool:
        """Returns whether cells that all look like dates are read so, and notes any doubt."""
        given = self.options.date_order
        orders = [_date_orders(column.kinds) for column in parts.values()]
        mixed_zones = kinds & CellKind.ZONED and kinds & CellKind.NAIVE
        if kinds & CellKind.SHORT_YEAR and not given:
            self._noted["year"].append(name)
        elif mixed_zones or not all(given in fit if given else fit for fit in orders):
            self._noted["mixed"].append(name)
        elif kinds & CellKind.FAR_YEAR and not kinds & CellKind.USUAL_YEAR:
            self._noted["codes"].append(name)
        elif kinds & CellKind.RANGE_LIKE and not kinds & CellKind.NO_RANGE:
            self._noted["ranges"].append(name)
        else:
            self._note(
                name,
                unusual=kinds & CellKind.UNUSUAL_YEAR,
                offsets=kinds & CellKind.RANGE_LIKE,
                hours=kinds & CellKind.BARE_HOUR,
            )
            return True
        return False

    def _date_order(self, name: str, column: ColumnEvidence) -> str:
        if self.options.date_order:
            return self.options.date_order
        fitting = _date_orders(column.kinds)
        doubts = {CellKind.SHORT_YEAR: "has a year of two digits"}
        if len(fitting) != 1:
            doubts[CellKind.EITHER_ORDER] = "may have the day or the month first"
        for kind, doubt in doubts.items():
            if kind in column.firsts:
                place, text = column.firsts[kind]
                raise DataError(
                    f"{place}, column {quoted(name)}: the date {quoted(text)} {doubt}, and the "
                    "other cells do not settle it. Add --date-order dmy or --date-order mdy."
                )
        return fitting[0] if fitting else "dmy"

    def _warn_of_strays(self, name: str, parts: list[ColumnEvidence]) -> None:
        """Warns of the first cell that keeps a column from being numbers or dates."""
        if any(column.prose for column in parts):
            return
        numbers, timestamps = sum(c.numbers for c in parts), sum(c.timestamps for c in parts)
        total = numbers + timestamps + sum(column.others for column in parts)
        for count, kind, noun in (
            (numbers, CellKind.NO_NUMBER, "number"),
            (timestamps, CellKind.NO_TIMESTAMP, "date"),
        ):
            strays = [column.firsts[kind] for column in parts if kind in column.firsts]
            if strays and count and count >= min(_NEARLY_ALL * total, max(total - 1, 2)):
                place, text = strays[0]
                self._warnings.append(
                    f"{place}, column {quoted(name)}: {quoted(text)} is no {noun}, so this column "
                    f"of {noun}s stayed text. {cell_advice(text)}."
                )


def _decimals(kinds: int) -> list[str]:
    """Returns the decimal marks that fit every cell."""
    unfit = {".": CellKind.UNFIT, ",": with_comma(CellKind.UNFIT)}
    return [decimal for decimal, kind in unfit.items() if not kinds & kind]


def _date_orders(kinds: int) -> list[str]:
    """Returns the date orders that fit every cell."""
    unfit = {"dmy": CellKind.NOT_DMY, "mdy": CellKind.NOT_MDY}
    return [order for order, kind in unfit.items() if not kinds & kind]


def _number_type(kinds: CellKind) -> pa.DataType:
    if kinds & CellKind.FRACTION:
        return pa.float64()
    return whole_number_type(
        CellKind.PAST_INT64 in kinds, CellKind.DECIMALS in kinds, CellKind.PAST_FLOAT32 in kinds
    )


def _non_number_type(kinds: int) -> pa.DataType:
    """Returns the type of a column that is not all numbers."""
    if not kinds:
        return pa.null()
    if kinds & ~CellKind.UNTIDY.value == CellKind.NAN:
        return pa.float64()
    if kinds & CellKind.TIMESTAMP and not kinds & CellKind.NO_TIMESTAMP:
        if not kinds & CellKind.TIMED:
            return pa.date32()
        units = ((CellKind.NANOS, "ns"), (CellKind.MICROS, "us"), (CellKind.MILLIS, "ms"))
        unit = next((unit for kind, unit in units if kinds & kind), "s")
        return pa.timestamp(unit, "UTC" if kinds & CellKind.ZONED else None)
    if kinds & (CellKind.NUMBER | CellKind.TIMESTAMP | CellKind.WORD | CellKind.PLACEHOLDER):
        return pa.string()
    # A column of nothing but F, N or NO is likelier to hold a sex, a direction or a country.
    both = kinds & CellKind.TRUE and kinds & CellKind.FALSE
    family = kinds & (CellKind.TRUE_FALSE | CellKind.YES_NO | CellKind.T_F)
    evident = family == CellKind.TRUE_FALSE or (both and family != CellKind.YES_NO | CellKind.T_F)
    return pa.bool_() if evident else pa.string()
