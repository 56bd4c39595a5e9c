"""Finds signs that a file's quotes were misread, and words the warnings about them."""

from dataclasses import astuple, dataclass
from operator import add

import numpy as np

from tfshard.codec.buffers import Flags
from tfshard.codec.quotes import find_bytes
from tfshard.sources.csv.advice import ESCAPE_ADVICE, NO_QUOTE_ADVICE
from tfshard.sources.csv.arrays import Ints
from tfshard.sources.csv.layout import CsvLayout
from tfshard.sources.csv.rows import CsvBuffer, is_any, text_stops


@dataclass(frozen=True)
class SpannedLines:
    """The lines, other than empty ones, of those rows of a buffer that span several."""

    rows: Ints  # the row of each
    starts: Ints
    stops: Ints
    full: Flags  # with quotes taken as text, it has the cells of a whole row

    def count_by_row(self, row_count: int) -> tuple[Ints, Ints]:
        """Returns how many lines each row has, and how many full ones."""
        return (
            np.bincount(self.rows, minlength=row_count),
            np.bincount(self.rows[self.full], minlength=row_count),
        )


def spanned_lines(
    buffer: CsvBuffer, layout: CsvLayout, escaped_too: bool = False
) -> SpannedLines | None:
    """Returns the lines of rows that span several, or None if no row does.

    An escaped line end counts only with `escaped_too`.
    """
    breaks = buffer.breaks[: np.searchsorted(buffer.breaks, buffer.size - 1)]
    if layout.dialect.escape and not escaped_too:
        breaks = breaks[is_any(buffer.view, breaks, b"\r\n")]
    if len(breaks) < len(buffer) or not len(buffer):
        return None
    offsets = np.concatenate([[0], breaks + 1, [buffer.size]])
    starts, stops = offsets[:-1], text_stops(np.frombuffer(buffer.data, np.uint8), offsets)
    rows = buffer.row_at(starts)
    kept = (np.bincount(rows)[rows] > 1) & (stops > starts)
    delimiters = find_bytes(buffer.view, layout.dialect.delimiter)
    if layout.dialect.delimiter in b",;" and not layout.dialect.padded:
        # Before a space it is punctuation, as in the lines of an address.
        delimiters = delimiters[buffer.view.take(delimiters + 1, mode="clip") != ord(" ")]
    cells = np.diff(np.searchsorted(delimiters, offsets)) + 1
    least = min(2, layout.width) if layout.fills_short_rows else layout.least_width
    full = (cells >= least) & (cells <= layout.width)
    return SpannedLines(rows[kept], starts[kept], stops[kept], full[kept])


@dataclass(frozen=True)
class QuoteCounts:
    """How quotes are used in some rows. It adds up the same however a file is cut."""

    enclosing: bool = False  # some enclose a whole cell
    loose: int = 0  # cells that go on after their closing quote
    after_backslash: int = 0  # those in which a backslash comes before that quote
    spanning: int = 0  # good rows of several lines
    merged: int = 0  # those in which nearly every line could be a row
    merged_lines: int = 0
    lost_lines: int = 0  # of bad rows of several lines

    @property
    def mostly_merged(self) -> bool:
        """Whether most spanning rows look merged. A few true cells do so by chance."""
        return 2 * self.merged > self.spanning

    def __add__(self, other: "QuoteCounts") -> "QuoteCounts":
        _, *sums = map(add, astuple(self), astuple(other))
        return QuoteCounts(self.enclosing or other.enclosing, *sums)


def count_quotes(
    buffer: CsvBuffer, lines: SpannedLines | None, bad_rows: list[int]
) -> tuple[QuoteCounts, Ints]:
    """Counts how quotes are used, and returns also the rows that look like several joined."""
    loose, after_backslash = len(buffer.loose), 0
    if buffer.irregular_edges is None:
        enclosing = buffer.skeleton.find(b'"', 0, buffer.size) >= 0
    else:
        enclosing = int(np.searchsorted(buffer.edges, buffer.size)) > 2 * loose
        closes = buffer.edges[buffer.loose]
        after_backslash = int(is_any(buffer.view, closes - 1, b"\\").sum())
    if lines is None:
        return QuoteCounts(enclosing, loose, after_backslash), np.empty(0, np.int64)
    counts, full = lines.count_by_row(len(buffer))
    bad = np.isin(np.arange(len(buffer)), bad_rows)
    spanning = (counts > 1) & ~bad
    merged = spanning & (10 * full >= 9 * counts)
    sums = spanning.sum(), merged.sum(), counts[merged].sum(), counts[bad & (counts > 1)].sum()
    return QuoteCounts(enclosing, loose, after_backslash, *map(int, sums)), np.flatnonzero(merged)


def quote_notes(counts: QuoteCounts, first_merged: int | None, layout: CsvLayout) -> dict[str, str]:
    """Returns the warnings for one file, by their kind. `first_merged` is a line number."""
    notes = {}
    tabs = layout.dialect.delimiter == b"\t"
    backslashes = counts.after_backslash and not layout.dialect.escape
    if backslashes:
        notes["escape"] = (
            "cells with a backslash before a quote were kept as they are written, with their "
            f"outer quotes. {ESCAPE_ADVICE}."
        )
    if counts.mostly_merged and (tabs or layout.width > 1):
        notes["merged"] = (
            f"quotes joined {counts.merged_lines:,} lines that each look like a row into "
            f"{counts.merged:,} row{'s' * (counts.merged > 1)}, first at line {first_merged:,}. "
            f"{NO_QUOTE_ADVICE}."
        )
    elif tabs and counts.loose and counts.enclosing and not backslashes:
        notes["loose"] = (
            "quotes around whole cells were removed, though other cells start with a quote that "
            f"is text. {NO_QUOTE_ADVICE}."
        )
    if counts.lost_lines:
        advice = ESCAPE_ADVICE if backslashes else NO_QUOTE_ADVICE
        if layout.dialect.escape:
            advice += ", or leave out --escape if that character is"
        notes["lost"] = (
            f"{counts.lost_lines:,} lines are in bad rows because a quote runs over them. {advice}."
        )
    return notes
