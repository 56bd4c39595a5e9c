"""Finds where the rows of CSV text start and end, a whole buffer at a time.

The grammar is pyarrow's. A quote opens a quoted part only at the start of a cell, so the one in
`5" pipe` is text. Within a quoted part two quotes stand for one. LF, CRLF and CR each end a row.
Another quote, and any escape, is taken care of by the Dialect's skeleton of the text.
"""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cache, cached_property

import numpy as np

from tfshard.codec.buffers import Bytes, Flags
from tfshard.codec.quotes import find_bytes, follow_quotes
from tfshard.sources.csv.advice import open_quote_advice
from tfshard.sources.csv.arrays import Ints
from tfshard.sources.csv.dialect import Dialect
from tfshard.sources.text.encoding import is_ascii, is_utf8
from tfshard.sources.text.messages import RowBoundaryError

MAX_ROW_BYTES = 256 << 20
MAX_COLUMNS = 100_000
_MAX_BAD_ROW_CELLS = 1_000_000  # up to here, a row that is too wide can be set aside cheaply
LF, CR = b"\n\r"
TOO_MANY_CELLS = (
    f"the row has more than {MAX_COLUMNS:,} cells, the limit. Check that the file is CSV and has "
    "line ends, or add --delimiter if it was misread"
)

_NONE = np.empty(0, np.int64)


@dataclass(frozen=True)
class CsvBuffer:
    """Text that starts with whole rows, blank ones included, and the offsets of those rows."""

    data: bytes
    skeleton: bytes  # `data` itself, in the usual Dialect
    offsets: Ints  # where each row starts, and where the last one ends
    breaks: Ints  # the last byte of each line end, quoted ones too
    open_quote: int | None  # where a quoted part starts that `data` does not close
    irregular_edges: Ints | None  # None where quotes are well formed
    loose: Ints  # the indices in `edges` of closing quotes after which their cell goes on
    position: int = 0  # bytes before it in the stream
    line: int = 0  # lines before it in the stream

    def __len__(self) -> int:
        return len(self.offsets) - 1

    @property
    def size(self) -> int:
        return int(self.offsets[-1])

    @property
    def view(self) -> Bytes:
        return np.frombuffer(self.skeleton, np.uint8, self.size)

    @property
    def own_data(self) -> memoryview:
        """The text of the whole rows."""
        return memoryview(self.data)[: self.size]

    @cached_property
    def is_ascii(self) -> bool:
        return is_ascii(self.own_data)

    @cached_property
    def is_utf8(self) -> bool:
        return is_utf8(self.own_data)

    @cached_property
    def edges(self) -> Ints:
        """The offsets of the quotes that open and close quoted parts, by turns.

        Listing them is slow, and well-formed rows never need it.
        """
        if self.irregular_edges is not None:
            return self.irregular_edges
        return _without_doubled(find_bytes(np.frombuffer(self.skeleton, np.uint8), b'"'))

    def lines_before(self, position: int) -> int:
        return self.line + int(np.searchsorted(self.breaks, position))

    def lines_at(self, positions: Ints) -> Ints:
        return self.line + 1 + np.searchsorted(self.breaks, positions)

    def text(self, row: int) -> bytes:
        start, stop = self.offsets[row : row + 2]
        return self.data[start : start + len(self.skeleton[start:stop].rstrip(b"\r\n"))]

    def row_at(self, positions: Ints) -> Ints:
        return np.searchsorted(self.offsets, positions, "right") - 1

    def unquoted(self, positions: Ints) -> Flags:
        """Returns which positions lie outside quotes."""
        return _unquoted(self.edges, positions)

    def delimiters(self, dialect: Dialect) -> Ints:
        positions = find_bytes(self.view, dialect.delimiter)
        return positions[self.unquoted(positions)] if len(self.edges) else positions

    def head(self, rows: int) -> "CsvBuffer":
        """Returns the buffer with only its first rows."""
        loose = self.loose
        if len(loose):
            loose = loose[self.edges[loose] < self.offsets[rows]]
        return replace(self, offsets=self.offsets[: rows + 1], loose=loose)


def scan_rows(data: bytes, dialect: Dialect, final: bool) -> CsvBuffer:
    """Finds the whole rows of text that starts at a row. If `final`, the last needs no line end."""
    view = np.frombuffer(data, np.uint8)
    breaks = find_bytes(view, b"\n")
    if b"\r" in data:
        # A CR as the last byte may yet turn out to be half of a CRLF.
        returns = find_bytes(view if final else view[:-1], b"\r")
        alone = returns[view.take(returns + 1, mode="clip") != LF]
        breaks = np.sort(np.concatenate([breaks, alone])) if len(alone) else breaks
    skeleton = dialect.skeleton(data)
    view = np.frombuffer(skeleton, np.uint8)
    edges, loose = None, _NONE
    if well_formed := follow_quotes(skeleton, dialect.delimiter, breaks):
        ends_row, open_quote = well_formed
    else:
        edges, loose = _quoted_parts(view, dialect)
        ends_row, open_quote = _unquoted(edges, breaks), int(edges[-1]) if len(edges) % 2 else None
    if dialect.escape:
        ends_row &= is_any(view, breaks, b"\r\n")
    offsets = np.concatenate([[0], breaks[ends_row] + 1])
    if final and offsets[-1] < len(data) and open_quote is None:
        offsets = np.append(offsets, len(data))
    return CsvBuffer(data, skeleton, offsets, breaks, open_quote, edges, loose).head(
        len(offsets) - 1
    )


def row_buffers(
    chunks: Iterable[bytes], dialect: Dialect, limit: int | None
) -> Iterator[CsvBuffer]:
    """Regroups text into whole rows, up to the last one that starts within `limit` bytes."""
    source = iter(chunks)
    rest, position, line, at_least = b"", 0, 0, 0
    quote_line = None  # where a quote opened that is still open at the end of `rest`
    while limit is None or position < limit:
        data, final = _extend(rest, source, dialect, quote_line is not None, at_least)
        if data is None:
            raise _endless_row_error(rest, dialect, line, quote_line, too_long=not final)
        buffer = replace(scan_rows(data, dialect, final), position=position, line=line)
        wide = first_too_wide(buffer, dialect, _MAX_BAD_ROW_CELLS)
        if wide is not None and (limit is None or position + wide < limit):
            raise RowBoundaryError(buffer.lines_before(wide) + 1, TOO_MANY_CELLS)
        if limit is not None and position + buffer.size >= limit:
            yield buffer.head(int(np.searchsorted(buffer.offsets, limit - position)))
            return
        if len(buffer):
            yield buffer
        rest, quote_line = data[buffer.size :], _open_quote_line(buffer)
        if final and not rest:
            return
        position, line = position + buffer.size, buffer.lines_before(buffer.size)
        if len(rest) > MAX_ROW_BYTES:
            raise _endless_row_error(rest, dialect, line, quote_line, too_long=True)
        # Doubling keeps the work on a very long row in proportion to its length.
        at_least = 0 if len(buffer) else 2 * len(rest)
        del data, buffer  # a long row's may be hundreds of megabytes


def first_too_wide(buffer: CsvBuffer, dialect: Dialect, most: int) -> int | None:
    """Returns where the first row with over `most` cells starts, whether it ends or not.

    The cells are never listed, which would take too much memory.
    """
    offsets = np.append(buffer.offsets, len(buffer.data))
    end = re.escape(dialect.delimiter)
    opening = b'[%b]*+"' % dialect.spaces if dialect.padded else b'"'
    cell = rb'(?:%b[^"]*+"(?:"[^"]*+")*+(?!")|(?!%b))[^%b]*+%b' % (opening, opening, end, end)
    for row in np.flatnonzero(np.diff(offsets) > most).tolist():
        start, stop = offsets[row : row + 2].tolist()
        if buffer.skeleton.count(dialect.delimiter, start, stop) > most:
            too_many = re.compile(b"(?:%b){%d}+" % (cell, most + 1))
            if too_many.match(buffer.skeleton, start, stop):
                return int(start)
    return None


def split_buffer(buffer: CsvBuffer, dialect: Dialect, most_rows: int) -> Iterator[CsvBuffer]:
    """Yields the same rows in buffers of at most `most_rows`."""
    if len(buffer) <= most_rows:
        yield buffer
        return
    for row in range(0, len(buffer), most_rows):
        start, stop = buffer.offsets[[row, min(row + most_rows, len(buffer))]].tolist()
        part = scan_rows(buffer.data[start:stop], dialect, final=True)
        yield replace(part, position=buffer.position + start, line=buffer.lines_before(start))


def guess_start(window: bytes, dialect: Dialect, widths: range, final: bool) -> int | None:
    """Returns where the first row starts in text that may begin inside quotes, if evident."""
    best, best_share = None, 0.5
    # The window may begin within an unquoted cell, within a quoted one, or with an opening quote.
    prefixes = (b"x", dialect.quote + b"x", b"")[: 2 + window.startswith(dialect.quote)]
    for prefix in prefixes if dialect.quote else prefixes[:1]:
        buffer = scan_rows(prefix + window, dialect, final)
        if len(buffer) < 2:
            continue
        cells = np.diff(np.searchsorted(buffer.delimiters(dialect), buffer.offsets)) + 1
        fits = ((cells >= widths[0]) & (cells <= widths[-1] + 1)) | (np.diff(buffer.offsets) <= 2)
        fits[buffer.row_at(buffer.edges[buffer.loose])] = False
        # Read the wrong way round, a closing quote looks like a stray one or opens a cell.
        quotes = find_bytes(buffer.view, b'"')
        quotes = quotes[quotes >= buffer.offsets[1]]
        strays = buffer.unquoted(quotes) & buffer.unquoted(quotes + 1)
        share = fits[1:].mean() - 0.25 * (strays.any() or len(buffer.loose) > 0)
        if share > best_share:
            best, best_share = int(buffer.offsets[1]) - len(prefix), share
    return best


def text_stops(view: Bytes, offsets: Ints) -> Ints:
    """Returns where the text of each row or line ends, before its line end."""
    starts, stops = offsets[:-1], offsets[1:]
    for byte in (LF, CR):
        stops = stops - ((view[stops - 1] == byte) & (stops > starts))
    return stops


def runs(positions: Ints) -> tuple[Ints, Ints]:
    """Returns the starts and stops of the runs of consecutive positions."""
    if not len(positions):
        return _NONE, _NONE
    gaps = np.flatnonzero(np.diff(positions) != 1)
    return positions[np.append(0, gaps + 1)], positions[np.append(gaps, -1)] + 1


def is_any(view: Bytes, positions: Ints, wanted: bytes) -> Flags:
    """Returns which positions hold one of these bytes, or lie beyond either end."""
    found: Flags = _byte_table(wanted).take(view.take(positions, mode="clip"))
    return found | (positions < 0) | (positions >= len(view))


@cache
def _byte_table(members: bytes) -> Flags:
    table = np.zeros(256, bool)
    table[list(members)] = True
    return table


def _unquoted(edges: Ints, positions: Ints) -> Flags:
    outside: Flags = np.searchsorted(edges, positions) & 1 == 0
    return outside


def _quoted_parts(view: Bytes, dialect: Dialect) -> tuple[Ints, Ints]:
    """Returns a buffer's `edges` and `loose`, for any text that holds a quote."""
    starts, stops = runs(find_bytes(view, b'"'))
    before, after = starts, stops
    if dialect.padded:
        space_starts, space_stops = runs(find_bytes(view, dialect.spaces))
        before, after = (
            _move_to_targets(starts, space_stops, space_starts),
            _move_to_targets(stops, space_starts, space_stops),
        )
    leading = is_any(view, before - 1, dialect.separators)
    # An even run of quotes leaves the state as it is. An odd one flips it at a cell's start, and
    # anywhere else leaves it outside: it closes a quoted part, or is a stray.
    odd = (stops - starts) & 1 == 1
    flips = np.cumsum(odd & leading)
    inside = (flips - np.maximum.accumulate(np.where(odd & ~leading, flips, 0))) & 1 == 1
    was_inside = np.append(False, inside[:-1])
    opens = leading & ~was_inside
    closes = (opens | was_inside) & ~inside
    edges = np.sort(np.concatenate([starts[opens], stops[closes] - 1]))
    return edges, 2 * np.flatnonzero(~is_any(view, after[closes], dialect.separators)) + 1


def _without_doubled(quotes: Ints) -> Ints:
    """Joins the quoted parts on either side of each doubled quote."""
    doubled = quotes[1:-1:2] + 1 == quotes[2::2]
    if not doubled.any():
        return quotes
    keep = np.ones(len(quotes), bool)
    keep[1:-1:2] = keep[2::2] = ~doubled
    return quotes[keep]


def _move_to_targets(positions: Ints, sources: Ints, targets: Ints) -> Ints:
    """Moves each position that is among the sources to that source's target."""
    if not len(sources):
        return positions
    nearest = np.searchsorted(sources, positions).clip(max=len(sources) - 1)
    return np.where(sources[nearest] == positions, targets[nearest], positions)


def _open_quote_line(buffer: CsvBuffer) -> int | None:
    return None if buffer.open_quote is None else buffer.lines_before(buffer.open_quote) + 1


def _endless_row_error(
    row: bytes, dialect: Dialect, lines_before: int, quote_line: int | None, too_long: bool
) -> RowBoundaryError:
    limit = f"{MAX_ROW_BYTES >> 20} MiB, the limit for a row"
    if quote_line is None:
        reason = f"the row is longer than {limit}. Check that the file is CSV"
        return RowBoundaryError(lines_before + 1, reason)
    closed = f"is not closed within {limit}" if too_long else "is never closed"
    advice = open_quote_advice(row, dialect)
    return RowBoundaryError(quote_line, f"a quote opens here and {closed}. {advice}")


def _extend(
    rest: bytes, source: Iterator[bytes], dialect: Dialect, in_quotes: bool, at_least: int
) -> tuple[bytes | None, bool]:
    """Adds chunks until the row that `rest` begins may have ended, and says if the text has.

    Returns None for a row that cannot end, which saves joining and scanning all that follows it.
    """
    parts = [rest] if rest else []  # joining a single part does not copy it
    size, may_end, delimiters = len(rest), rest.endswith(b"\r") and not in_quotes, 0
    for chunk in source:
        parts.append(chunk)
        size += len(chunk)
        in_quotes = in_quotes and dialect.quote not in chunk
        may_end = may_end or (not in_quotes and (b"\n" in chunk or b"\r" in chunk))
        if not (may_end or in_quotes):  # a row with too many cells is refused before its end
            delimiters += chunk.count(dialect.delimiter)
            may_end = delimiters > _MAX_BAD_ROW_CELLS
        if may_end and size >= min(at_least, MAX_ROW_BYTES):
            return b"".join(parts), False
        if size > MAX_ROW_BYTES:
            return None, False
    return None if in_quotes else b"".join(parts), True
