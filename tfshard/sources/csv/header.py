"""Tells titles, a header and data apart, in the first rows of a table."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise

from tfshard.errors import DataError, quoted
from tfshard.sources.csv.words import MARKERS, NANS, PLACEHOLDERS

_NUMBER = r"[-+]?(?:\d[\d.,' \xa0]*+|[.,]\d++)(?:e[-+]?\d+)?"
_DATE = r"\d{1,4}[-/.]\d\d?[-/.]\d{1,4}(?:[T ]\d.*)?"
_TYPED = re.compile(f"{_DATE}|{_NUMBER}|true|false", re.IGNORECASE)
# A sentence, an address or a file name, which a column is seldom called.
_UNLIKE_A_NAME = re.compile(r".*[.!?]|.*(?:://|\w@\w).*|.*\w\.[a-z][a-z\d]{2,3}|(?:\S+\s+){3}.*")
_ABBREVIATED = re.compile(r".* (?:[A-Z]\w{0,3}|no|nr)\.")  # Item No.
_MISSING = frozenset((*MARKERS, *NANS, *PLACEHOLDERS))

_MOST_TITLES = 5  # above a single column

SampleRows = list[list[str]]


def is_typed(cell: str) -> bool:
    """Returns whether a cell looks like a number, a date or a boolean, as a name seldom does."""
    return _TYPED.fullmatch(cell) is not None


def filled_width(cells: list[str]) -> int:
    """Returns the number of cells, not counting empty ones at the end."""
    width = len(cells)
    while width > 1 and not cells[width - 1]:
        width -= 1
    return width


def quoted_list(names: Sequence[str], most: int = 5) -> str:
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(map(quoted, names[:most])) + more


def count_titles(rows: SampleRows, after_blank: list[bool]) -> int:
    """Counts the rows above the table. In doubt none, which ends in an error and not a loss."""
    if len(rows) < 2:
        return 0
    width = Counter(map(len, reversed(rows[len(rows) // 2 :]))).most_common(1)[0][0]
    if width == 1:
        return _titles_of_one_column(rows, after_blank)
    for index, cells in enumerate(rows):
        filled = sum(map(bool, cells))
        comment = cells[0].startswith("#") and len(cells) != width
        # A spreadsheet pads its title with empty cells, to the table's width.
        sparse = bool(cells[0]) and (filled == 1 < width or (filled == 2 and width > 3))
        set_apart = len(cells) < width and any(after_blank[index + 1 : index + 3])
        if not (comment or sparse or set_apart or len(cells) < width - 1):
            break
    else:
        return 0
    if not index:
        return 0
    if all(title[0].startswith("#") for title in rows[:index]):
        return index
    names = [cell for cell in cells if cell]
    if len(names) < 2:
        return 0
    if _has_name_above_values(rows[index:], ()):
        return index
    # Among texts alone, only its looks tell a title from a header with too few names.
    evident = after_blank[index] or any(" " in title[0] for title in rows[:index])
    return index if evident and not any(map(is_typed, names)) else 0


def has_header(
    rows: SampleRows, place: str, null: Sequence[str], named_as_table: bool
) -> tuple[bool, str | None]:
    """Returns whether the first row is a header, and a warning if that is in doubt."""
    first = rows[0]
    typed = [cell for cell in first if is_typed(cell)]
    shown = quoted_list(first, 3)
    doubt = f"the first row ({shown}) was taken as the header. Add --no-header if it is data."
    if not typed:
        if _has_name_above_values(rows, null) or (
            len(rows) == 1 and all(map(str.isidentifier, first))
        ):
            return True, None
        if len(first) == 1 and not (named_as_table and first[0].isidentifier()):
            return True, f"{doubt[:-1]}, or --format lines if each line is one text."
        recurs = (name and name in _column(rows, index) for index, name in enumerate(first))
        unlike = (_starts_with_data([name, *_column(rows, i)]) for i, name in enumerate(first))
        return True, doubt if any(recurs) or any(unlike) else None
    names = first[1:] if len(first) > 1 and not first[0] else first
    if names == [str(number) for number in range(len(names))]:  # as pandas names an array's
        integers = all(re.fullmatch(r"-?\d*", cell) for cells in rows[1:] for cell in cells)
        if names is first and len(names) <= 3 and integers:
            raise DataError(
                f"{place}: the first row ({shown}) may be pandas' column numbers, or data. "
                "Add --header or --no-header."
            )
        return True, None if names is not first else doubt
    if _has_name_above_values(rows, null) or _are_periods(typed, rows):
        return True, doubt
    return False, (
        f"the first row ({shown}) looks like data, so the columns were named column_1 and so on. "
        "Add --header if it holds their names."
    )


def may_hold_cells(rows: SampleRows) -> bool:
    """Returns whether a table of one column may be several, with a delimiter that was not found."""
    if len(rows[0]) > 1 or _has_name_above_values(rows, ()) or re.fullmatch(_DATE, rows[0][0]):
        return False
    return all(re.search(r"[^\w.,+-]", cells[0]) for cells in rows[:2])


def _starts_with_data(cells: list[str]) -> bool:
    """Returns whether a column starts with a statement, or it and half its cells are unlike names.

    Other first cells do not tell by themselves: `user.name` and `How old are you?` are names.
    """
    if " " in cells[0] and cells[0].endswith((".", "!")) and not _ABBREVIATED.fullmatch(cells[0]):
        return True
    top, *below = (_UNLIKE_A_NAME.fullmatch(cell[:200]) is not None for cell in cells)
    return top and 2 * sum(below) >= len(below)


def _titles_of_one_column(rows: SampleRows, after_blank: list[bool]) -> int:
    for index in range(1, len(rows)):
        comments = all(cells[0].startswith("#") for cells in rows[:index])
        if (
            (comments or after_blank[index])
            and len(rows[index]) == 1
            and _has_name_above_values(rows[index:], ())
        ):
            return 0 if any(is_typed(cells[0]) for cells in rows[:index]) else index
        if index > _MOST_TITLES:
            break
    return 0


def _column(rows: SampleRows, index: int) -> list[str]:
    return [cells[index] for cells in rows[1:] if index < len(cells)]


def _has_name_above_values(rows: SampleRows, null: Sequence[str]) -> bool:
    """Returns whether some column has a text on top of nothing but numbers, dates or booleans."""
    missing = _MISSING.union(null)
    for index, name in enumerate(rows[0]):
        if name not in missing and not is_typed(name):
            below = [cell for cell in _column(rows, index) if cell not in missing]
            if below and all(map(is_typed, below)):
                return True
    return False


def _are_periods(typed: list[str], rows: SampleRows) -> bool:
    """Returns whether these are rising years, or dates above numbers: a wide table's names."""
    if all(re.fullmatch(r"(19|20)\d\d", cell) for cell in typed):
        years = [
            cell for cells in rows[1:2] for cell in cells if re.fullmatch(r"(19|20)\d\d", cell)
        ]
        return len(typed) > 1 and not years and all(a < b for a, b in pairwise(typed))
    return any(
        re.fullmatch(_DATE, name)
        and below
        and all(re.fullmatch(r"-?\d+[.,]?\d*", c) for c in below)
        for name, below in ((name, _column(rows, index)) for index, name in enumerate(rows[0]))
    )
