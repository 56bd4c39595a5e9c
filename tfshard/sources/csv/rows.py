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

from tfshard.codec.buffers import (
    Bytes,
    Flags,
)
from tfshard.codec.quotes import follow_quotes
from tfshard.sources.csv.advice import open_quote_advice
from tfshard.sources.csv.arrays import Ints
from tfshard.sources.csv.dialect import Dialect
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
_STEP = 256 << 10  # compared at a time, so that the mask stays in the cache


@dataclass(frozen=True)
class Stretch:
    """Whole rows, blank ones included, at the start of `data`."""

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

    @cached_property
    def edges(self) -> Ints:
        """By turns, the quote that opens a quoted part and the one that closes it.

        Listing them is slow, and well-formed rows never need it.
        """
        if self.irregular_edges is not None:
            return self.irregular_edges
        return _without_doubled(find(np.frombuffer(self.skeleton, np.uint8), b'"'))

    def lines_before(self, place: int) -> int:
        return self.line + int(np.searchsorted(self.breaks, place))

    def lines_at(self, places: Ints) -> Ints:
        return self.line + 1 + np.searchsorted(self.breaks, places)

    def text(self, row: int) -> bytes:
        start, stop = self.offsets[row : row + 2]
        return self.data[start : start + len(self.skeleton[start:stop].rstrip(b"\r\n"))]

    def row_at(self, places: Ints) -> Ints:
        return np.searchsorted(self.offsets, places, "right") - 1

    def unquoted(self, places: Ints) -> Flags:
        return _unquoted(self.edges, places)

    def delimiters(self, dialect: Dialect) -> Ints:
        places = find(self.view, dialect.delimiter)
        return places[self.unquoted(places)] if len(self.edges) else places

    def head(self, rows: int) -> "Stretch":
        loose = self.loose
        if len(loose):
            loose = loose[self.edges[loose] < self.offsets[rows]]
        return replace(self, offsets=self.offsets[: rows + 1], loose=loose)


def scan(data: bytes, dialect: Dialect, final: bool) -> Stretch:
    """The whole rows of text that starts at a row. If `final`, the last needs no line end."""
    view = np.frombuffer(data, np.uint8)
    breaks = find(view, b"\n")
    if b"\r" in data:
        # A CR in the last place may yet turn out to be half of a CRLF.
        returns = find(view if final else view[:-1], b"\r")
        alone = returns[view.take(returns + 1, mode="clip") != LF]
        breaks = np.sort(np.concatenate([breaks, alone])) if len(alone) else breaks
    skeleton = dialect.skeleton(data)
    view = np.frombuffer(skeleton, np.uint8)
    edges, loose = None, _NONE
    if well_formed := follow_quotes(skeleton, dialect.separators, breaks):
        ends_row, open_quote = well_formed
    else:
        edges, loose = _quoted_parts(view, dialect)
        ends_row, open_quote = _unquoted(edges, breaks), int(edges[-1]) if len(edges) % 2 else None
    if dialect.escape:
        ends_row &= is_any(view, breaks, b"\r\n")
    offsets = np.concatenate([[0], breaks[ends_row] + 1])
    if final and offsets[-1] < len(data) and open_quote is None:
        offsets = np.append(offsets, len(data))
    return Stretch(data, skeleton, offsets, breaks, open_quote, edges, loose).head(len(offsets) - 1)


def stretches(chunks: Iterable[bytes], dialect: Dialect, limit: int | None) -> Iterator[Stretch]:
    """Regroups text into whole rows, up to the last one that starts within `limit` bytes."""
    source = iter(chunks)
    rest, position, line, at_least = b"", 0, 0, 0
    quote_line = None  # where a quote opened that is still open at the end of `rest`
    while limit is None or position < limit:
        data, final = _extend(rest, source, dialect, quote_line is not None, at_least)
        if data is None:
            raise _endless(rest, dialect, line, quote_line, too_long=not final)
        stretch = replace(scan(data, dialect, final), position=position, line=line)
        wide = first_too_wide(stretch, dialect, _MAX_BAD_ROW_CELLS)
        if wide is not None and (limit is None or position + wide < limit):
            raise RowBoundaryError(stretch.lines_before(wide) + 1, TOO_MANY_CELLS)
        if limit is not None and position + stretch.size >= limit:
            yield stretch.head(int(np.searchsorted(stretch.offsets, limit - position)))
            return
        if len(stretch):
            yield stretch
        rest, quote_line = data[stretch.size :], _open_quote_line(stretch)
        if final and not rest:
            return
        position, line = position + stretch.size, stretch.lines_before(stretch.size)
        if len(rest) > MAX_ROW_BYTES:
            raise _endless(rest, dialect, line, quote_line, too_long=True)
        # Doubling keeps the work on a very long row in proportion to its length.
        at_least = 0 if len(stretch) else 2 * len(rest)
        del data, stretch  # a long row's may be hundreds of megabytes


def first_too_wide(stretch: Stretch, dialect: Dialect, most: int) -> int | None:
    """Where the first row starts, ended or not, that has over `most` cells. None is listed."""
    offsets = np.append(stretch.offsets, len(stretch.data))
    end = re.escape(dialect.delimiter)
    opening = b'[%b]*+"' % dialect.spaces if dialect.padded else b'"'
    cell = rb'(?:%b[^"]*+"(?:"[^"]*+")*+(?!")|(?!%b))[^%b]*+%b' % (opening, opening, end, end)
    for row in np.flatnonzero(np.diff(offsets) > most).tolist():
        start, stop = offsets[row : row + 2].tolist()
        if stretch.skeleton.count(dialect.delimiter, start, stop) > most:
            too_many = re.compile(b"(?:%b){%d}+" % (cell, most + 1))
            if too_many.match(stretch.skeleton, start, stop):
                return int(start)
    return None


def in_parts(stretch: Stretch, dialect: Dialect, most_rows: int) -> Iterator[Stretch]:
    """The same rows, in Stretches of at most so many."""
    if len(stretch) <= most_rows:
        yield stretch
        return
    for row in range(0, len(stretch), most_rows):
        start, stop = stretch.offsets[[row, min(row + most_rows, len(stretch))]].tolist()
        part = scan(stretch.data[start:stop], dialect, final=True)
        yield replace(part, position=stretch.position + start, line=stretch.lines_before(start))


def guess_start(window: bytes, dialect: Dialect, widths: range, final: bool) -> int | None:
    """Where the first row starts, in text that may begin inside quotes. None: not evident."""
    best, best_share = None, 0.5
    # The window may begin within a bare cell, within a quoted one, or with an opening quote.
    prefixes = (b"x", dialect.quote + b"x", b"")[: 2 + window.startswith(dialect.quote)]
    for prefix in prefixes if dialect.quote else prefixes[:1]:
        stretch = scan(prefix + window, dialect, final)
        if len(stretch) < 2:
            continue
        cells = np.diff(np.searchsorted(stretch.delimiters(dialect), stretch.offsets)) + 1
        fits = ((cells >= widths[0]) & (cells <= widths[-1] + 1)) | (np.diff(stretch.offsets) <= 2)
        fits[stretch.row_at(stretch.edges[stretch.loose])] = False
        # Read the wrong way round, a closing quote looks like a stray one or opens a cell.
        quotes = find(stretch.view, b'"')
        quotes = quotes[quotes >= stretch.offsets[1]]
        strays = stretch.unquoted(quotes) & stretch.unquoted(quotes + 1)
        share = fits[1:].mean() - 0.25 * (strays.any() or len(stretch.loose) > 0)
        if share > best_share:
            best, best_share = int(stretch.offsets[1]) - len(prefix), share
    return best


def text_stops(view: Bytes, offsets: Ints) -> Ints:
    """Where the text of each row or line ends, before its line end."""
    starts, stops = offsets[:-1], offsets[1:]
    for byte in (LF, CR):
        stops = stops - ((view[stops - 1] == byte) & (stops > starts))
    return stops


def find(view: Bytes, wanted: bytes) -> Ints:
    """The places of any of these few bytes."""
    found = [np.empty(0, np.int32)]  # half the size, until they are joined
    for at in range(0, len(view), _STEP):
        part = view[at : at + _STEP]
        hits = part == wanted[0]
        for byte in wanted[1:]:
            hits |= part == byte
        found.append(hits.nonzero()[0].astype(np.int32) + at)
    return np.concatenate(found, dtype=np.int64)


def runs(places: Ints) -> tuple[Ints, Ints]:
    """The starts and stops of the runs of consecutive places."""
    if not len(places):
        return _NONE, _NONE
    gaps = np.flatnonzero(np.diff(places) != 1)
    return places[np.append(0, gaps + 1)], places[np.append(gaps, -1)] + 1


def is_any(view: Bytes, places: Ints, wanted: bytes) -> Flags:
    """Whether each place holds one of these bytes, or lies beyond either end."""
    found: Flags = _table(wanted).take(view.take(places, mode="clip"))
    return found | (places < 0) | (places >= len(view))


@cache
def _table(members: bytes) -> Flags:
    table = np.zeros(256, bool)
    table[list(members)] = True
    return table


def _unquoted(edges: Ints, places: Ints) -> Flags:
    outside: Flags = np.searchsorted(edges, places) & 1 == 0
    return outside


def _quoted_parts(view: Bytes, dialect: Dialect) -> tuple[Ints, Ints]:
    """A Stretch's `edges` and `loose`, for any text that holds a quote."""
    starts, stops = runs(find(view, b'"'))
    before, after = starts, stops
    if dialect.padded:
        space_starts, space_stops = runs(find(view, dialect.spaces))
        before, after = (
            _jump(starts, space_stops, space_starts),
            _jump(stops, space_starts, space_stops),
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


def _jump(places: Ints, sources: Ints, targets: Ints) -> Ints:
    """Moves each place that is among the sources to that source's target."""
    if not len(sources):
        return places
    nearest = np.searchsorted(sources, places).clip(max=len(sources) - 1)
    return np.where(sources[nearest] == places, targets[nearest], places)


def _open_quote_line(stretch: Stretch) -> int | None:
    return None if stretch.open_quote is None else stretch.lines_before(stretch.open_quote) + 1


def _endless(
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
    """Adds chunks until the row that `rest` begins may have ended. Says if the text has.

    Gives None for a row that cannot end, which saves joining and scanning all that follows it.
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
