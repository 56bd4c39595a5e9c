"""Tells from a file's first rows how it is laid out: delimiter, title, header and padding."""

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
    scan,
)
from tfshard.sources.read_options import TextOptions
from tfshard.sources.text.encoding import ENCODING_ADVICE, decode_provisionally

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
class Layout:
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
class _Row:
    raw: list[str]  # its cells as written, in the skeleton of the text
    cells: list[str]  # without padding and quotes
    start: int
    stop: int
    after_blank: bool


@dataclass(frozen=True)
class _Sample:
    """The first rows that are not blank, as one delimiter would split them."""

    delimiter: bytes
    titles: list[_Row]
    rows: list[_Row]
    endless: bool  # a further row began, and did not end

    def score(self) -> float:
        widths = [len(row.cells) for row in self.rows]
        usual, agreeing = Counter(widths).most_common(1)[0]
        cells = [cell for row in self.rows[:10] for cell in row.cells[:50]]
        typed = sum(map(header.is_typed, cells)) / len(cells)
        return agreeing / (len(widths) + len(self.titles)) + typed / 2 + (widths[0] == usual) / 2


def find_layout(
    chunks: Iterator[bytes], name: str, encoding: str | None, options: TextOptions
) -> tuple[Layout, bytes, bool]:
    """Also gives the text that it read, and whether that is all. `name` is for messages."""
    head, final = b"", False
    while True:
        head, final = _grow(head, chunks)
        start, delimiter = _preamble(head, options)
        if start is not None:
            sample = _best_sample(head, start, delimiter, name, encoding, options, final)
            enough = 1 if len(head) - start >= _SAMPLE_BYTES else _FEW_ROWS
            if final or len(sample.titles) + len(sample.rows) >= enough:
                return _lay_out(sample, head, start, name, encoding, options), head, final
            if len(head) - start >= _FIRST_ROW_BYTES:
                _refuse_too_wide(head, start, delimiter, name, options)
        if final:
            raise DataError(f"{name} has fewer lines than --skip-rows {options.skip_rows}.")
        if len(head) > MAX_ROW_BYTES:
            raise DataError(
                f"{name}: no row ends within the first {MAX_ROW_BYTES >> 20} MiB. "
                "Check that the file is CSV, and that no quote is left open in its first row."
            )


def _refuse_too_wide(
    head: bytes, start: int, delimiter: bytes | None, name: str, options: TextOptions
) -> None:
    for candidate in [delimiter] if delimiter else _candidates(head, options):
        dialect = dialect_for(candidate, options, padded=True)
        wide = first_too_wide(scan(head[start:], dialect, final=False), dialect, MAX_COLUMNS)
        if wide is not None:
            line = _count_lines(head[: start + wide]) + 1
            raise DataError(f"{name}, line {line:,}: {TOO_MANY_CELLS}.")


def _candidates(head: bytes, options: TextOptions) -> list[bytes]:
    taken = options.quote, options.escape
    return [each for each in _DELIMITERS if each in head and each.decode() not in taken]


def _grow(head: bytes, chunks: Iterator[bytes]) -> tuple[bytes, bool]:
    parts, size = [head], len(head)
    for chunk in chunks:
        parts.append(chunk)
        size += len(chunk)
        if len(parts) > 2 and size > min(4 * len(head), MAX_ROW_BYTES):
            return b"".join(parts), False
    return b"".join(parts), True


def _preamble(head: bytes, options: TextOptions) -> tuple[int | None, bytes | None]:
    """Where the text starts after --skip-rows and Excel's `sep=` line, and any stated delimiter."""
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


def _best_sample(
    head: bytes,
    start: int,
    delimiter: bytes | None,
    name: str,
    encoding: str | None,
    options: TextOptions,
    final: bool,
) -> _Sample:
    def sample(delimiter: bytes) -> _Sample:
        dialect = dialect_for(delimiter, options, padded=True)
        if delimiter in (dialect.quote, dialect.escape):
            flag = "--quote" if delimiter == dialect.quote else "--escape"
            raise UsageError(
                f"{name}: {flag} {quoted(delimiter)} is also the file's delimiter. "
                f"Give {flag} another character, or add --delimiter."
            )
        rows, endless = _first_rows(head, start, dialect, encoding, final)
        titles = 0
        if options.skip_rows is None:
            titles = header.count_titles([r.cells for r in rows], [r.after_blank for r in rows])
        return _Sample(delimiter, rows[:titles], rows[titles:], endless)

    if delimiter:
        return sample(delimiter)
    samples = {delimiter: sample(delimiter) for delimiter in _candidates(head, options)}
    viable = [s for s in samples.values() if s.rows and len(s.rows[0].cells) > 1]
    if viable:
        return max(viable, key=_Sample.score) if len(viable) > 1 else viable[0]
    for taken in (options.quote, options.escape):
        if taken and taken.encode() in _DELIMITERS and (final or b"\n" in head):
            sample(taken.encode())  # is refused: no other delimiter splits the rows
    # One column. Choose a delimiter that shows a stray cell, but leaves decimal commas whole.
    if re.search(r"\.(tsv|tab)(\.\w+)?$", name, re.IGNORECASE):
        return sample(b"\t")
    by_comma = samples.get(b",") or sample(b",")
    values = [",".join(row.raw) for row in by_comma.rows[1:]]
    if any("," in value for value in values) and all(map(_COMMA_NUMBER.fullmatch, values)):
        return sample(b";")
    return by_comma


def _first_rows(
    head: bytes, start: int, dialect: Dialect, encoding: str | None, final: bool
) -> tuple[list[_Row], bool]:
    stretch = scan(head[start:], dialect, final)
    rows: list[_Row] = []
    after_blank, filled = False, 0
    for index in range(len(stretch)):
        text = stretch.text(index)
        if not text.strip(dialect.filler):
            after_blank = True
            continue
        decoded = text.decode(encoding, "replace") if encoding else decode_provisionally(text)
        raw, cells = _split(decoded, dialect)
        begin, end = stretch.offsets[index : index + 2].tolist()
        rows.append(_Row(raw, cells, start + begin, start + end, after_blank))
        after_blank = False
        filled += len(cells) - cells.count("")
        if len(rows) >= (_MANY_ROWS if filled < _SAMPLE_CELLS else _FEW_ROWS):
            break
    return rows, stretch.size < len(stretch.data)


def _split(text: str, dialect: Dialect) -> tuple[list[str], list[str]]:
    """A _Row's `raw` and `cells`."""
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


def _lay_out(
    sample: _Sample, head: bytes, start: int, name: str, encoding: str | None, options: TextOptions
) -> Layout:
    if not sample.rows:
        if sample.endless:
            line = _count_lines(head[: start + len(head[start:]) - len(head[start:].lstrip())]) + 1
            advice = open_quote_advice(head[start:], dialect_for(sample.delimiter, options))
            raise DataError(
                f"{name}, line {line:,}: a quote opens here and is never closed. {advice}."
            )
        return Layout(dialect_for(sample.delimiter, options), start=len(head))
    first, notes = sample.rows[0], {}
    place = f"{name}, line {_count_lines(head[: first.start]) + 1:,}"
    _check_first_row(first, head[first.start : first.stop], place, encoding)
    if sample.titles:
        notes["title"] = (
            f"the text above line {_count_lines(head[: first.start]) + 1:,}, from "
            f"{quoted(sample.titles[0].cells[0], 40)} on, was skipped as a title. "
            "Add --skip-rows N to say how many lines are above the header."
        )
    table = [row.cells for row in sample.rows]
    if options.header is not False and _has_row_names(sample):
        table[0] = ["", *first.cells]
        notes["row names"] = (
            "the header has one name fewer than the rows have cells, so the first cell of each "
            'row became the column "index", as R writes row names. If another name is missing, '
            "add it to the header."
        )
    notes |= _dialect_notes(sample, options)
    has_header, named_as_table = options.header, bool(_TABLE_NAME.search(name))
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
        notes["names"] = f"repeated column names were changed to {header.listed(renamed)}."
    padded = _is_padded(sample.rows, has_header, sample.delimiter)
    if padded:
        notes["padding"] = "spaces around cells were removed, except within quotes."
    start = first.stop if has_header else first.start
    return Layout(
        dialect_for(sample.delimiter, options, padded),
        names,
        frozenset(names[index] for index in unnamed),
        least,
        start,
        _count_lines(head[:start]),
        notes,
        options.fill_short_rows,
        may_be_lines=len(names) == 1 or not named_as_table,
    )


def _has_row_names(sample: _Sample) -> bool:
    """Whether each row starts with a name of its own that the header leaves out, as in R."""
    first, *rows = sample.rows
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
    return in_quotes or (sample.delimiter == b"\t" and len(first.cells) > 1 and len(rows) > 1)


def _dialect_notes(sample: _Sample, options: TextOptions) -> dict[str, str]:
    """Warnings for a file that seems to have a delimiter or a quote which is never guessed."""
    notes = {}
    table = [row.cells for row in sample.rows]
    if options.delimiter is None and header.may_hold_cells(table):
        notes["delimiter"] = (
            "no comma, semicolon, tab or | separates the cells, so the file was read as one "
            "column. Add --delimiter if another character does, such as --delimiter ' ', or "
            "--format lines if each line is one text."
        )
    columns = zip(*(row.raw for row in sample.rows[1:]), strict=False)
    if options.quote is None and any(all(_is_enclosed(c, "'") for c in cells) for cells in columns):
        notes["quote"] = f"single quotes around cells were kept as text. {SINGLE_QUOTE_ADVICE}."
    return notes


def _check_first_row(row: _Row, text: bytes, place: str, encoding: str | None) -> None:
    if len(row.cells) > MAX_COLUMNS:
        raise DataError(f"{place}: {TOO_MANY_CELLS}.")
    if b"\0" in text:
        raise DataError(f"{place}: expected text, found a zero byte. Check that the file is CSV.")
    try:
        text.decode(encoding or "latin-1")
    except UnicodeDecodeError:
        raise DataError(f"{place}: the text is not valid {encoding}. {ENCODING_ADVICE}.") from None


def _count_lines(text: bytes) -> int:
    return text.count(b"\n") + text.count(b"\r") - text.count(b"\r\n")


@lru_cache(8)  # so that thousands of files with one header also share one tuple
def _unique_names(given: tuple[str, ...]) -> tuple[tuple[str, ...], list[str]]:
    """A name for each column, and those that had to be numbered. The first of a name keeps it."""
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


def _is_padded(rows: list[_Row], has_header: bool, delimiter: bytes) -> bool:
    """A space on one side of a text is part of it, unless the file shows that it pads cells."""
    spaces = Dialect(delimiter).spaces.decode()
    cells = [cell for row in rows for cell in row.raw if cell]
    padded = {cell: bare for cell in cells if (bare := cell.strip(spaces)) != cell and bare}
    if not padded:
        return False
    names = set(rows[0].raw if has_header else ())
    for cell, bare in padded.items():
        around = cell[0] in spaces and cell[-1] in spaces
        if around or cell in names or header.is_typed(bare) or bare[0] == bare[-1] == '"':
            return True
    mostly = sum(cell in padded for cell in cells) * 3 > len(cells)
    return mostly and len(rows[0].cells) > 1 and not any(map(header.is_typed, cells))
