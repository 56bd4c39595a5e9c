"""Splits rows into cells, once anything irregular has been edited out of their text."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa

from tfshard.codec.buffers import Flags, large_binary_array, take
from tfshard.codec.quotes import find_bytes
from tfshard.errors import RowFault
from tfshard.sources.csv import arrays
from tfshard.sources.csv.advice import cell_count_advice, open_quote_advice
from tfshard.sources.csv.arrays import Ints
from tfshard.sources.csv.layout import CsvLayout
from tfshard.sources.csv.parsing import CellTable, TextColumns, parse_rows
from tfshard.sources.csv.quoting import spanned_lines
from tfshard.sources.csv.rows import CsvBuffer, is_any, runs, text_stops
from tfshard.sources.text.encoding import (
    ENCODING_ADVICE,
    decode_provisionally,
    decoding_fault,
)

_BadRows = dict[int, tuple[str, str]]  # the reason and the advice, by row of the CsvBuffer


@dataclass(frozen=True)
class Cells:
    """The cells of a buffer's rows, blank rows aside. An empty cell is null, unless it is quoted.

    Where a stray quote has made one bad row of many lines, each line counts as a row.
    """

    table: CellTable
    starts: Ints  # of each row's text in the CsvBuffer
    stops: Ints
    rows: Ints  # the number of each in the CsvBuffer
    bad: _BadRows  # their cells are null
    skipped_blanks: int  # blank rows that might have been meant as rows of missing values

    def faults(self) -> Iterator[RowFault]:
        for row in sorted(self.bad):
            for position in range(*np.searchsorted(self.rows, [row, row + 1])):
                yield RowFault(position, None, *self.bad[row])


def split_cells(
    buffer: CsvBuffer, layout: CsvLayout, columns: Sequence[int], encoding: str | None
) -> Cells:
    """Returns the cells of these columns. With no encoding, no row is bad for its bytes."""
    starts, stops = buffer.offsets[:-1], text_stops(buffer.view, buffer.offsets)
    blank = _only_filler(buffer, starts, stops, layout)
    rows = np.flatnonzero(~blank)
    filled = blank & (stops > starts)
    skipped_blanks = _count_skipped_blanks(buffer, blank if layout.width == 1 else filled, layout)
    bad = _undecodable(buffer, encoding)
    dialect = layout.dialect
    plain_escapes = dialect.escape and dialect.escape in buffer.skeleton
    escaped = bool(dialect.escape) and dialect.escape in buffer.data
    if not (bad or filled.any() or len(buffer.loose) or dialect.padded or plain_escapes):
        try:
            text = _as_utf8(buffer.own_data, buffer, encoding)
            parsed = parse_rows(text, layout, columns, len(rows), escaped)
            return Cells(parsed, starts[rows], stops[rows], rows, {}, skipped_blanks)
        except pa.ArrowInvalid:
            pass  # some row has another number of cells

    edits = _TextEdits(buffer)
    delimiters = buffer.delimiters(dialect)
    left_open = _requote(edits, delimiters, stops, layout)
    misshapen = _mend_cell_counts(edits, delimiters, stops, blank, layout) | left_open
    bad |= misshapen
    if dialect.padded:
        _unpad(edits, layout)
    if plain_escapes:  # pyarrow would drop them, so each is escaped in its turn
        positions = find_bytes(buffer.view, dialect.escape)
        edits.insertions.append((buffer.row_at(positions), positions, dialect.escape[0]))
    is_bad = np.zeros(len(buffer), bool)
    is_bad[list(bad)] = True
    dropped = blank | is_bad
    text = _as_utf8(edits.apply(dropped), buffer, encoding)
    parsed = parse_rows(text, layout, columns, int((~dropped).sum()), escaped)
    cells = Cells(parsed, starts[rows], stops[rows], rows, bad, skipped_blanks)
    if not bad:
        return cells
    cells = _count_swallowed_lines(cells, buffer, layout, list(misshapen), list(left_open))
    good = ~is_bad[cells.rows]
    texts = [take(column, np.cumsum(good) - 1, good) for column in parsed.texts(columns)]
    return replace(cells, table=TextColumns(dict(zip(columns, texts, strict=True))))


def _count_swallowed_lines(
    cells: Cells, buffer: CsvBuffer, layout: CsvLayout, misshapen: list[int], left_open: list[int]
) -> Cells:
    """Makes a bad row of each line that a stray quote or escape joined, so the limit counts it."""
    lines = spanned_lines(buffer, layout, escaped_too=True)
    if lines is None:
        return cells
    counts, full = lines.count_by_row(len(buffer))
    # A row that is bad only for its bytes stays one row: the survey may not know the encoding.
    spanning = np.isin(np.arange(len(buffer)), misshapen) & (counts > 1)
    swallowing = spanning & (2 * full > counts) & (layout.width > 1)
    swallowing[left_open] = spanning[left_open]
    bad = dict(cells.bad)
    for row in np.flatnonzero(spanning).tolist():
        reason, advice = bad[row]
        start, stop = buffer.offsets[row : row + 2]
        count = buffer.lines_before(stop - 1) - buffer.lines_before(start) + 1
        reason += f" ({count:,} lines were read as one row)"
        if swallowing[row]:
            advice = open_quote_advice(buffer.text(row), layout.dialect)
        bad[row] = reason, advice
    whole, parts = ~swallowing[cells.rows], swallowing[lines.rows]
    starts, stops, rows = (
        np.sort(np.concatenate([of_rows[whole], of_lines[parts]]))
        for of_rows, of_lines in (
            (cells.starts, lines.starts),
            (cells.stops, lines.stops),
            (cells.rows, lines.rows),
        )
    )
    return replace(cells, starts=starts, stops=stops, rows=rows, bad=bad)


@dataclass
class _TextEdits:
    """Collects the bytes to remove and to insert, so that pyarrow can parse irregular rows."""

    buffer: CsvBuffer
    removals: list[tuple[Ints, Ints]] = field(default_factory=list)  # each holds disjoint ranges
    insertions: list[tuple[Ints, Ints, int]] = field(default_factory=list)  # rows, places, byte

    def apply(self, dropped: Flags) -> memoryview:
        """Returns the edited text, without the dropped rows."""
        offsets = self.buffer.offsets
        view = np.frombuffer(self.buffer.data, np.uint8, self.buffer.size)
        depth = np.zeros(len(view) + 1, np.int8)
        for starts, stops in [*self.removals, (offsets[:-1][dropped], offsets[1:][dropped])]:
            depth[starts] += 1
            depth[stops] -= 1
        keep = np.cumsum(depth[:-1], out=depth[:-1]) == 0
        added = [(positions[~dropped[rows]], byte) for rows, positions, byte in self.insertions]
        positions = np.concatenate([positions for positions, _ in added])
        if len(positions):
            values = np.concatenate([np.full(len(at), byte, np.uint8) for at, byte in added])
            view = np.insert(view, positions, values)
            keep = np.insert(keep, positions, True)
        return memoryview(view[keep].data)


def _only_filler(buffer: CsvBuffer, starts: Ints, stops: Ints, layout: CsvLayout) -> Flags:
    """Returns which of these ordered, disjoint ranges hold nothing but delimiters and spaces."""
    filler = layout.dialect.filler
    likely = is_any(buffer.view, starts, filler) & is_any(buffer.view, stops - 1, filler)
    found: Flags = starts == stops
    doubtful = np.flatnonzero(likely & ~found)
    if len(doubtful):
        offsets = np.stack([starts[doubtful], stops[doubtful]], 1).ravel()
        ranges = large_binary_array(buffer.skeleton, offsets)
        pattern = "[" + "".join(f"\\x{byte:02x}" for byte in filler) + "]*"
        found[doubtful] = arrays.matches(ranges, pattern)[::2]
    return found


def _count_skipped_blanks(buffer: CsvBuffer, blank: Flags, layout: CsvLayout) -> int:
    """Counts the blank rows that may have been meant as rows of missing values."""
    if layout.width == 1 or not blank.any():
        return int(blank.sum())
    counts = np.diff(
        np.searchsorted(find_bytes(buffer.view, layout.dialect.delimiter), buffer.offsets)
    )
    return int((blank & (counts > 0)).sum())


def _undecodable(buffer: CsvBuffer, encoding: str | None) -> _BadRows:
    if encoding is None or buffer.is_ascii:
        return {}
    if encoding == "utf-8" and buffer.is_utf8:
        return {}
    if encoding != "utf-8" and not decoding_fault(bytes(buffer.own_data), encoding):
        return {}
    faults = {row: decoding_fault(buffer.text(row), encoding) for row in range(len(buffer))}
    return {row: (reason, ENCODING_ADVICE) for row, reason in faults.items() if reason}


def _mend_cell_counts(
    edits: _TextEdits, delimiters: Ints, stops: Ints, blank: Flags, layout: CsvLayout
) -> _BadRows:
    """Cuts trailing delimiters and fills short rows. Returns the rows that stay wrong."""
    firsts = np.searchsorted(delimiters, edits.buffer.offsets)
    counts = np.diff(firsts) + 1
    wrong = (counts < layout.widths[0]) & ~blank

    short = np.flatnonzero((counts < layout.width) & ~wrong & ~blank)
    short = np.repeat(short, layout.width - counts[short])
    edits.insertions.append((short, stops[short], layout.dialect.delimiter[0]))

    long = np.flatnonzero((counts > layout.width) & ~blank)
    surplus = delimiters[firsts[long] + layout.width - 1]
    edits.removals.append((surplus, stops[long]))
    wrong[long] = ~_only_filler(edits.buffer, surplus, stops[long], layout)

    expected = f"expected {layout.least_width:,} cell{'s' * (layout.least_width != 1)}"
    bad = {}
    for row in np.flatnonzero(wrong).tolist():
        text, found = edits.buffer.text(row), int(counts[row])
        advice = cell_count_advice(text, layout.dialect, found, layout.widths, layout.may_be_lines)
        bad[row] = f"{expected}, found {found:,}", advice
    return bad


def _requote(edits: _TextEdits, delimiters: Ints, stops: Ints, layout: CsvLayout) -> _BadRows:
    """Keeps the quotes of a cell like `"Yes" she said`, which pyarrow would drop.

    Returns the rows in which such a quote runs on into a later line.
    """
    buffer = edits.buffer
    if not len(buffer.loose):
        return {}
    starts, closes = buffer.edges[buffer.loose - 1], buffer.edges[buffer.loose]
    rows = buffer.row_at(starts)
    following = np.append(delimiters, buffer.size)[np.searchsorted(delimiters, closes)]
    ends = np.minimum(following, stops[rows])
    quotes = find_bytes(buffer.view, b'"')
    cell = np.searchsorted(starts, quotes, "right") - 1
    within = (cell >= 0) & (quotes < ends[cell])
    positions = np.concatenate([starts, quotes[within], ends])
    owners = np.concatenate([rows, rows[cell[within]], rows])
    edits.insertions.append((owners, positions, layout.dialect.quote[0]))
    # Across lines, it is far more likely that a quote was left open and has swallowed rows.
    spans_lines = np.searchsorted(buffer.breaks, starts) != np.searchsorted(buffer.breaks, closes)
    reason = "a quote is left open, and runs on into a later line"
    return {
        row: (reason, open_quote_advice(buffer.text(row), layout.dialect))
        for row in np.unique(rows[spans_lines]).tolist()
    }


def _unpad(edits: _TextEdits, layout: CsvLayout) -> None:
    """Removes the spaces around cells, except within quotes."""
    view, separators = edits.buffer.view, layout.dialect.separators
    starts, stops = runs(find_bytes(view, layout.dialect.spaces))
    outer = is_any(view, starts - 1, separators) | is_any(view, stops, separators)
    outer &= edits.buffer.unquoted(starts)
    edits.removals.append((starts[outer], stops[outer]))


def _as_utf8(text: memoryview, buffer: CsvBuffer, encoding: str | None) -> bytes | memoryview:
    """Returns the buffer's text, which may have been edited, in UTF-8."""
    if buffer.is_ascii or encoding == "utf-8" or (encoding is None and buffer.is_utf8):
        return text
    data = bytes(text)
    return (data.decode(encoding) if encoding else decode_provisionally(data)).encode()
