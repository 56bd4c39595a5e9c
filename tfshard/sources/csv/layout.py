"""Finds a file's delimiter, title, header and padding from its first rows."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import accumulate, count, islice

from tfshard.errors import DataError, UsageError, quoted
from tfshard.sources.csv import header
from tfshard.sources.csv.advice import SINGLE_QUOTE_ADVICE, open_quote_advice
from tfshard.sources.csv.dialect import Dialect, dialect_for
from tfshard.sources.csv.rows import (
    MAX_COLUMNS,
    MAX_ROW_BYTES,
    TOO_MANY_CELLS,
    first_too_wide,
    scan_rows,
)
from tfshard.sources.read_options import TextOptions
from tfshard.sources.text.encoding import ENCODING_ADVICE, decode_provisionally, decoding_fault

_DELIMITERS = (b"\t", b";", b",", b"|")  # the first wins a tie
_FEW_ROWS, _MANY_ROWS = 10, 40
_SAMPLE_CELLS = 400  # past this many filled cells, few rows will do
_SAMPLE_BYTES = 1 << 20  # and past this many bytes, one
_FIRST_ROW_BYTES = 4 << 20  # past this, it is refused if any delimiter makes it too wide
_SEPARATOR_LINE = re.compile(rb'"?sep=([^\r\n"])"?[,;\t]*(?:\r\n|\r|\n)', re.IGNORECASE)
_LINE = re.compile(rb"[^\r\n]*+(?:\r\n|\r|\n)")
_COMMA_NUMBER = re.compile(r"[-+]?[\d.]+(,\d+)?")
_TABLE_NAME = re.compile(r"\.([ctp]sv|tab)(\.\w+)?$", re.IGNORECASE)


@dataclass(frozen=True)
class CsvLayout:
    """How one file sets out its table: the dialect, the column names and where rows start."""

    dialect: Dialect
    names: tuple[str, ...] = ()  # none in a file with no row at all
    unnamed: frozenset[str] = frozenset()  # these count as columns only if they hold a value
    least_width: int = 0  # without the header's trailing delimiters
    start: int = 0  # bytes of text above the first row of data
    lines: int = 0  # and their lines
    notes: dict[str, str] = field(default_factory=dict)  # warnings, by their kind
    fills_short_rows: bool = False
    may_be_lines: bool = False  # it may be no table, but a text to each line

    @property
    def width(self) -> int:
        return len(self.names)

    @property
    def widths(self) -> range:
        """The numbers of cells that a row may have."""
        return range(1 if self.fills_short_rows else self.least_width, self.width + 1)


@dataclass(frozen=True)
class _HeadText:
    """The text that has been read from the start of a file, and how to read it."""

    data: bytes
    start: int  # after the lines that are skipped
    final: bool  # the file ends with it
    name: str  # of the file, for messages
    encoding: str | None
    options: TextOptions

    def line_at(self, offset: int) -> int:
        above = self.data[:offset]
        return 1 + above.count(b"\n") + above.count(b"\r") - above.count(b"\r\n")

    def place(self, offset: int) -> str:
        return f"{self.name}, line {self.line_at(offset):,}"


@dataclass(frozen=True)
class _SampleRow:
    raw: list[str]  # its cells as written, in the skeleton of the text
    cells: list[str]  # without padding and quotes
    start: int
    stop: int
    after_blank: bool


@dataclass(frozen=True)
class _DelimiterTrial:
    """The first rows that are not blank, as one delimiter would split them."""

    delimiter: bytes
    titles: list[_SampleRow]
    rows: list[_SampleRow]
    endless: bool  # a further row began, and did not end

    def score(self) -> float:
        """Returns how much the rows look like a table: equal in width, and with typed cells."""
        widths = [len(row.cells) for row in self.rows]
        usual, agreeing = Counter(widths).most_common(1)[0]
        cells = [cell for row in self.rows[:10] for cell in row.cells[:50]]
        typed = sum(map(header.is_typed, cells)) / len(cells)
        return agreeing / (len(widths) + len(self.titles)) + typed / 2 + (widths[0] == usual) / 2


def find_layout(
    chunks: Iterator[bytes], name: str, encoding: str | None, options: TextOptions
) -> tuple[CsvLayout, bytes, bool]:
    """Returns the layout, the text that was read, and whether that is all of the file."""
    data = b""
    while True:
        data, final = _read_more(data, chunks)
        start, delimiter = _preamble(data, options)
        if start is not None:
            head = _HeadText(data, start, final, name, encoding, options)
            trial = _best_trial(head, delimiter)
            enough = 1 if len(data) - start >= _SAMPLE_BYTES else _FEW_ROWS
            if final or len(trial.titles) + len(trial.rows) >= enough:
                return _build_layout(trial, head), data, final
            if len(data) - start >= _FIRST_ROW_BYTES:
                _refuse_too_wide(head, delimiter)
        if final:
            raise DataError(f"{name} has fewer lines than --skip-rows {options.skip_rows}.")
        if len(data) > MAX_ROW_BYTES:
            raise DataError(
                f"{name}: no row ends within the first {MAX_ROW_BYTES >> 20} MiB. "
                "Check that the file is CSV, and that no quote is left open in its first row."
            )


def _refuse_too_wide(head: _HeadText, delimiter: bytes | None) -> None:
    for candidate in [delimiter] if delimiter else _candidates(head):
        dialect = dialect_for(candidate, head.options, padded=True)
        buffer = scan_rows(head.data[head.start :], dialect, final=False)
        if (wide := first_too_wide(buffer, dialect, MAX_COLUMNS)) is not None:
            raise DataError(f"{head.place(head.start + wide)}: {TOO_MANY_CELLS}.")


def _candidates(head: _HeadText) -> list[bytes]:
    taken = head.options.quote, head.options.escape
    return [each for each in _DELIMITERS if each in head.data and each.decode() not in taken]


def _read_more(head: bytes, chunks: Iterator[bytes]) -> tuple[bytes, bool]:
    """Returns the head grown to about four times its size, and whether the text has ended."""
    parts, size = [head], len(head)
    for chunk in chunks:
        parts.append(chunk)
        size += len(chunk)
        if len(parts) > 2 and size > min(4 * len(head), MAX_ROW_BYTES):
            return b"".join(parts), False
    return b"".join(parts), True


def _preamble(head: bytes, options: TextOptions) -> tuple[int | None, bytes | None]:
    """Returns where the text starts after --skip-rows and Excel's `sep=`, and any set delimiter."""
    start = 0
    for _ in range(options.skip_rows or 0):
        line = _LINE.match(head, start)
        if not line:
            return (None if head else 0), None
        start = line.end()
    stated = _SEPARATOR_LINE.match(head, start)
    delimiter = _given_delimiter(options) or (stated[1] if stated and stated[1].isascii() else None)
    return stated.end() if stated else start, delimiter


def _given_delimiter(options: TextOptions) -> bytes | None:
    if options.delimiter is None:
        return None
    delimiter = "\t" if options.delimiter in ("\\t", "tab") else options.delimiter
    if len(delimiter) != 1 or not delimiter.isascii() or delimiter in '"\r\n\0':
        raise UsageError(
            f"--delimiter: expected one ASCII character such as ; or the word tab, "
            f"found {quoted(delimiter)}."
        )
    return delimiter.encode()


def _best_trial(head: _HeadText, delimiter: bytes | None) -> _DelimiterTrial:
    """Splits the first rows by each possible delimiter, and returns the likeliest result."""
    name, options = head.name, head.options

    def trial(delimiter: bytes) -> _DelimiterTrial:
        dialect = dialect_for(delimiter, options, padded=True)
        if delimiter in (dialect.quote, dialect.escape):
            flag = "--quote" if delimiter == dialect.quote else "--escape"
            raise UsageError(
                f"{name}: {flag} {quoted(delimiter)} is also the file's delimiter. "
                f"Give {flag} another character, or add --delimiter."
            )
        rows, endless = _first_rows(head, dialect)
        titles = 0
        if options.skip_rows is None:
            titles = header.count_titles([r.cells for r in rows], [r.after_blank for r in rows])
        return _DelimiterTrial(delimiter, rows[:titles], rows[titles:], endless)

    if delimiter:
        return trial(delimiter)
    trials = {delimiter: trial(delimiter) for delimiter in _candidates(head)}
    viable = [s for s in trials.values() if s.rows and len(s.rows[0].cells) > 1]
    if viable:
        return max(viable, key=_DelimiterTrial.score) if len(viable) > 1 else viable[0]
    for taken in (options.quote, options.escape):
        if taken and taken.encode() in _DELIMITERS and (head.final or b"\n" in head.data):
            trial(taken.encode())  # is refused: no other delimiter splits the rows
    # One column. Choose a delimiter that shows a stray cell, but leaves decimal commas whole.
    if re.search(r"\.(tsv|tab)(\.\w+)?$", name, re.IGNORECASE):
        return trial(b"\t")
    by_comma = trials.get(b",") or trial(b",")
    values = [",".join(row.raw) for row in by_comma.rows[1:]]
    if any("," in value for value in values) and all(map(_COMMA_NUMBER.fullmatch, values)):
        return trial(b";")
    return by_comma


def _first_rows(head: _HeadText, dialect: Dialect) -> tuple[list[_SampleRow], bool]:
    """Returns the first rows that are not blank, and whether another began and did not end."""
    start, encoding = head.start, head.encoding
    buffer = scan_rows(head.data[start:], dialect, head.final)
    rows: list[_SampleRow] = []
    after_blank, filled = False, 0
    for index in range(len(buffer)):
        text = buffer.text(index)
        if not text.strip(dialect.filler):
            after_blank = True
            continue
        decoded = text.decode(encoding, "replace") if encoding else decode_provisionally(text)
        raw, cells = _split(decoded, dialect)
        begin, end = buffer.offsets[index : index + 2].tolist()
        rows.append(_SampleRow(raw, cells, start + begin, start + end, after_blank))
        after_blank = False
        filled += len(cells) - cells.count("")
        if len(rows) >= (_MANY_ROWS if filled < _SAMPLE_CELLS else _FEW_ROWS):
            break
    return rows, buffer.size < len(buffer.data)


def _split(text: str, dialect: Dialect) -> tuple[list[str], list[str]]:
    """Returns a row's cells as they are written, and without their padding and quotes."""
    delimiter, skeleton = dialect.delimiter.decode(), dialect.skeleton(text.encode()).decode()
    if '"' in skeleton:
        end, spaces = re.escape(delimiter), dialect.spaces.decode()
        cell = f'((?:[{spaces}]*+(?:"[^"]*+")++)?[^{end}]*+){end}'
        found = re.finditer(cell, skeleton + delimiter)
        raw = [match[1] for match in islice(found, MAX_COLUMNS + 1)]
    else:
        raw = skeleton.split(delimiter, MAX_COLUMNS)
        if skeleton == text:
            return raw, [*map(str.strip, raw)]
    starts = accumulate((len(cell) + 1 for cell in raw), initial=0)
    return raw, [
        _unquote(text[start : start + len(cell)], cell, dialect)
        for start, cell in zip(starts, raw, strict=False)
    ]


def _unquote(cell: str, skeleton: str, dialect: Dialect) -> str:
    if enclosed := _is_enclosed(skeleton):
        cell = cell.strip()[1:-1]
    return dialect.unescape(cell, enclosed).strip()


def _is_enclosed(cell: str, quote: str = '"') -> bool:
    cell = cell.strip()
    return len(cell) > 1 and cell[0] == cell[-1] == quote


def _build_layout(trial: _DelimiterTrial, head: _HeadText) -> CsvLayout:
    options = head.options
    if not trial.rows:
        dialect = dialect_for(trial.delimiter, options)
        if trial.endless:
            rest = head.data[head.start :].lstrip()
            place, advice = head.place(len(head.data) - len(rest)), open_quote_advice(rest, dialect)
            raise DataError(f"{place}: a quote opens here and is never closed. {advice}.")
        return CsvLayout(dialect, start=len(head.data))
    first, notes = trial.rows[0], {}
    place = head.place(first.start)
    _check_first_row(first, head.data[first.start : first.stop], place, head.encoding)
    if trial.titles:
        notes["title"] = (
            f"the text above line {head.line_at(first.start):,}, from "
            f"{quoted(trial.titles[0].cells[0], 40)} on, was skipped as a title. "
            "Add --skip-rows N to say how many lines are above the header."
        )
    table = [row.cells for row in trial.rows]
    if options.header is not False and _has_row_names(trial):
        table[0] = ["", *first.cells]
        notes["row names"] = (
            "the header has one name fewer than the rows have cells, so the first cell of each "
            'row became the column "index", as R writes row names. If another name is missing, '
            "add it to the header."
        )
    notes |= _dialect_notes(trial, options)
    has_header, named_as_table = options.header, bool(_TABLE_NAME.search(head.name))
    if has_header is None:
        has_header, doubt = header.has_header(table, place, options.null, named_as_table)
        notes |= {"header": doubt} if doubt else {}
    if has_header:
        given, least = table[0], header.filled_width(table[0])
        unnamed = [index for index, cell in enumerate(given) if not cell]
    else:
        width = max(map(len, table)) if options.fill_short_rows else len(first.cells)
        given = [f"column_{index + 1}" for index in range(width)]
        trailing = width > 1 and not any(cells[-1] for cells in table)
        least = len(given) - trailing
        unnamed = list(range(least, len(given)))
    names, renamed = _unique_names(tuple(given))
    if renamed:
        notes["names"] = f"repeated column names were changed to {header.quoted_list(renamed)}."
    padded = _is_padded(trial.rows, has_header, trial.delimiter)
    if padded:
        notes["padding"] = "spaces around cells were removed, except within quotes."
    start = first.stop if has_header else first.start
    return CsvLayout(
        dialect_for(trial.delimiter, options, padded),
        names,
        frozenset(names[index] for index in unnamed),
        least,
        start,
        head.line_at(start) - 1,
        notes,
        options.fill_short_rows,
        may_be_lines=len(names) == 1 or not named_as_table,
    )


def _has_row_names(trial: _DelimiterTrial) -> bool:
    """Returns whether each row starts with a name of its own that the header lacks, as in R."""
    first, *rows = trial.rows
    if not all(first.cells) or any(map(header.is_typed, first.cells)):
        return False
    if any(len(row.cells) != len(first.cells) + 1 for row in rows):
        return False
    if not any(row.cells[-1] for row in rows):  # then they end in a delimiter
        return False
    if len({row.cells[0] for row in rows} - {""}) < len(rows):
        return False
    # A stray comma in every row is as likely, so only R's quotes or tabs make it evident.
    in_quotes = all(map(_is_enclosed, [*first.raw, *(row.raw[0] for row in rows)]))
    return in_quotes or (trial.delimiter == b"\t" and len(first.cells) > 1 and len(rows) > 1)


def _dialect_notes(trial: _DelimiterTrial, options: TextOptions) -> dict[str, str]:
    """Returns warnings if a file seems to have a delimiter or quote that is never guessed."""
    notes = {}
    table = [row.cells for row in trial.rows]
    if options.delimiter is None and header.may_hold_cells(table):
        notes["delimiter"] = (
            "no comma, semicolon, tab or | separates the cells, so the file was read as one "
            "column. Add --delimiter if another character does, such as --delimiter ' ', or "
            "--format lines if each line is one text."
        )
    columns = zip(*(row.raw for row in trial.rows[1:]), strict=False)
    if options.quote is None and any(all(_is_enclosed(c, "'") for c in cells) for cells in columns):
        notes["quote"] = f"single quotes around cells were kept as text. {SINGLE_QUOTE_ADVICE}."
    return notes


def _check_first_row(row: _SampleRow, text: bytes, place: str, encoding: str | None) -> None:
    if len(row.cells) > MAX_COLUMNS:
        raise DataError(f"{place}: {TOO_MANY_CELLS}.")
    if b"\0" in text:
        raise DataError(f"{place}: expected text, found a zero byte. Check that the file is CSV.")
    if encoding and (reason := decoding_fault(text, encoding)):
        raise DataError(f"{place}: {reason}. {ENCODING_ADVICE}.")


@lru_cache(8)  # so that thousands of files with one header also share one tuple
def _unique_names(given: tuple[str, ...]) -> tuple[tuple[str, ...], list[str]]:
    """Returns a name for each column, and those that had to be numbered because they repeat."""
    if given[0] == "Unnamed: 0":  # pandas' index, read and saved once more
        given = ("", *given[1:])
    taken, used = set(given), set[str]()
    names, renamed = [], []
    numbers: dict[str, Iterator[int]] = {}
    for index, cell in enumerate(given):
        name = cell or (f"column_{index + 1}" if index else "index")
        if name in (used if cell else taken):
            candidates = (f"{name}_{number}" for number in numbers.setdefault(name, count(2)))
            name = next(candidate for candidate in candidates if candidate not in taken)
            renamed.append(name)
        taken.add(name)
        used.add(name)
        names.append(name)
    return tuple(names), renamed


def _is_padded(rows: list[_SampleRow], has_header: bool, delimiter: bytes) -> bool:
    """Returns whether the file pads its cells. Otherwise a space beside a text is part of it."""
    spaces = Dialect(delimiter).spaces.decode()
    cells = [cell for row in rows for cell in row.raw if cell]
    padded = {
        cell: stripped for cell in cells if (stripped := cell.strip(spaces)) != cell and stripped
    }
    if not padded:
        return False
    names = set(rows[0].raw if has_header else ())
    for cell, stripped in padded.items():
        around = cell[0] in spaces and cell[-1] in spaces
        if (
            around
            or cell in names
            or header.is_typed(stripped)
            or stripped[0] == stripped[-1] == '"'
        ):
            return True
    mostly = sum(cell in padded for cell in cells) * 3 > len(cells)
    return mostly and len(rows[0].cells) > 1 and not any(map(header.is_typed, cells))
