"""Signs that a file's quotes were not meant as they were read, and the warnings that they earn."""

from dataclasses import astuple, dataclass
from operator import add

import numpy as np

from tfshard.codec.buffers import (
    Flags,
)
from tfshard.sources.csv.advice import ESCAPE_ADVICE, NO_QUOTE_ADVICE
from tfshard.sources.csv.arrays import Ints
from tfshard.sources.csv.layout import Layout
from tfshard.sources.csv.rows import Stretch, find, is_any, text_stops


@dataclass(frozen=True)
class Lines:
    """The lines, other than empty ones, of the rows of a Stretch that span several."""

    rows: Ints  # the row of each
    starts: Ints
    stops: Ints
    full: Flags  # with quotes taken as text, it has the cells of a whole row

    def count_by_row(self, row_count: int) -> tuple[Ints, Ints]:
        """How many of them each row has, and how many full ones."""
        return (
            np.bincount(self.rows, minlength=row_count),
            np.bincount(self.rows[self.full], minlength=row_count),
        )


def spanned_lines(stretch: Stretch, layout: Layout, escaped_too: bool = False) -> Lines | None:
    """None if each row is one line. An escaped line end counts only with `escaped_too`."""
    breaks = stretch.breaks[: np.searchsorted(stretch.breaks, stretch.size - 1)]
    if layout.dialect.escape and not escaped_too:
        breaks = breaks[is_any(stretch.view, breaks, b"\r\n")]
    if len(breaks) < len(stretch) or not len(stretch):
        return None
    offsets = np.concatenate([[0], breaks + 1, [stretch.size]])
    starts, stops = offsets[:-1], text_stops(np.frombuffer(stretch.data, np.uint8), offsets)
    rows = stretch.row_at(starts)
    kept = (np.bincount(rows)[rows] > 1) & (stops > starts)
    delimiters = find(stretch.view, layout.dialect.delimiter)
    if layout.dialect.delimiter in b",;" and not layout.dialect.padded:
        # Before a space it is punctuation, as in the lines of an address.
        delimiters = delimiters[stretch.view.take(delimiters + 1, mode="clip") != ord(" ")]
    cells = np.diff(np.searchsorted(delimiters, offsets)) + 1
    least = min(2, layout.width) if layout.fills_short_rows else layout.least_width
    full = (cells >= least) & (cells <= layout.width)
    return Lines(rows[kept], starts[kept], stops[kept], full[kept])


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
        """Among many true cells of several lines, a few have the commas of a row by chance."""
        return 2 * self.merged > self.spanning

    def __add__(self, other: "QuoteCounts") -> "QuoteCounts":
        _, *sums = map(add, astuple(self), astuple(other))
        return QuoteCounts(self.enclosing or other.enclosing, *sums)


def count_quotes(
    stretch: Stretch, lines: Lines | None, bad_rows: list[int]
) -> tuple[QuoteCounts, Ints]:
    """Also gives the rows that look like several rows joined by quotes."""
    loose, after_backslash = len(stretch.loose), 0
    if stretch.irregular_edges is None:
        enclosing = stretch.skeleton.find(b'"', 0, stretch.size) >= 0
    else:
        enclosing = int(np.searchsorted(stretch.edges, stretch.size)) > 2 * loose
        closes = stretch.edges[stretch.loose]
        after_backslash = int(is_any(stretch.view, closes - 1, b"\\").sum())
    if lines is None:
        return QuoteCounts(enclosing, loose, after_backslash), np.empty(0, np.int64)
    counts, full = lines.count_by_row(len(stretch))
    bad = np.isin(np.arange(len(stretch)), bad_rows)
    spanning = (counts > 1) & ~bad
    merged = spanning & (10 * full >= 9 * counts)
    sums = spanning.sum(), merged.sum(), counts[merged].sum(), counts[bad & (counts > 1)].sum()
    return QuoteCounts(enclosing, loose, after_backslash, *map(int, sums)), np.flatnonzero(merged)


def quote_notes(counts: QuoteCounts, first_merged: int | None, layout: Layout) -> dict[str, str]:
    """The warnings for one file, by their kind. `first_merged` is a line."""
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
