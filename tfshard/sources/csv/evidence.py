"""Collects what a partition's rows show about its columns, the same however a file is cut."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfshard.codec.buffers import Flags, int64s, numbers_of, string_array, take
from tfshard.codec.csv_grid import CellSamples
from tfshard.sources.csv import arrays
from tfshard.sources.csv.arrays import Ints
from tfshard.sources.csv.kinds import MISSING, UNCASTABLE, CellKind, classify
from tfshard.sources.csv.parsing import CellTable
from tfshard.sources.csv.quoting import QuoteCounts
from tfshard.sources.csv.words import NULL_WORDS
from tfshard.sources.text.encoding import EncodingEvidence

COUNTED_KINDS = (CellKind.NUMBER, CellKind.TIMESTAMP, CellKind.WORD, CellKind.TRUE | CellKind.FALSE)
# A message may have to show the first cell of these kinds.
_SHOWN_KINDS = (
    *(CellKind.NO_NUMBER, CellKind.NO_TIMESTAMP, CellKind.CODE),
    *(CellKind.EITHER_POINT, CellKind.EITHER_COMMA, CellKind.EITHER_ORDER, CellKind.SHORT_YEAR),
)
_GROUPING_KINDS = int(
    UNCASTABLE | MISSING | CellKind.NO_NUMBER | CellKind.NO_TIMESTAMP | CellKind.DECIMALS
)
_SHOWN_CHARACTERS = 100
_NULL_WORDS = string_array(NULL_WORDS)
_LONGEST_NULL_WORD = max(map(len, NULL_WORDS))


@dataclass(frozen=True)
class FirstCells:
    """The first cell of one kind, in each of some columns."""

    kind: int
    columns: Ints
    lines: Ints
    texts: pa.Array


@dataclass
class CsvEvidence:
    """What a survey saw in one partition. Each array has an entry for each column of the file."""

    kinds: Ints  # all that were seen
    counts: Ints  # of the cells of each of COUNTED
    null_words: Ints  # a bit for each of NULL_WORDS that was seen
    firsts: list[FirstCells] = field(default_factory=list)
    encoding: EncodingEvidence = field(default_factory=EncodingEvidence)
    skipped_blanks: int = 0
    quotes: QuoteCounts = field(default_factory=QuoteCounts)
    first_merged: int | None = None  # the line of the first row that quotes seem to have joined

    @classmethod
    def empty(cls, width: int) -> "CsvEvidence":
        counts = np.zeros((len(COUNTED_KINDS), width), np.int64)
        return cls(np.zeros(width, np.int64), counts, np.zeros(width, np.int64))

    def examine(
        self,
        table: CellTable,
        columns: Sequence[int],
        expected: Ints,
        null: Sequence[str],
        lines_of: Callable[[Ints], Ints],
    ) -> None:
        """Adds some rows. Like columns are joined, so wide tables cost no more than long ones."""
        groups = defaultdict(list)
        keys = ((self.kinds | expected) & _GROUPING_KINDS).tolist()
        for column in columns:
            groups[keys[column]].append(column)
        for key, members in groups.items():
            samples = table.samples(members, null)
            if samples.texts.null_count < len(samples.texts):
                self._examine_group(samples, np.array(members), key, lines_of)

    def find_null_words(
        self, cells: pa.Array, columns: Ints, stops: Ints, among: Flags | None = None
    ) -> None:
        """Notes the words for a missing value in these joined columns, or `among` their cells."""
        if among is None:
            among = np.diff(arrays.bytes_of(cells)[1]) <= _LONGEST_NULL_WORD
        indices = np.flatnonzero(among)
        words = pc.index_in(take(cells, indices), _NULL_WORDS)
        found = arrays.present(words)
        owners = columns[np.searchsorted(stops, indices[found], "right")]
        bits = 1 << numbers_of(words, np.int32)[found].astype(np.int64)
        np.bitwise_or.at(self.null_words, owners, bits)

    def prose(self) -> list[int]:
        """Returns the columns that are mostly words, whose type no further row can change."""
        words = self.counts[COUNTED_KINDS.index(CellKind.WORD)]
        columns: list[int] = np.flatnonzero(words * 2 > self.counts.sum(0)).tolist()
        return columns

    def _examine_group(
        self, samples: CellSamples, columns: Ints, expected: int, lines_of: Callable[[Ints], Ints]
    ) -> None:
        cells, starts = samples.texts, np.append(0, samples.stops[:-1])
        filled = starts < samples.stops
        columns, starts, stops = columns[filled], starts[filled], samples.stops[filled]
        found = [(int(kinds), mask) for kinds, mask in classify(cells, expected) if mask.any()]
        before = self.kinds[columns]
        for kinds, mask in found:
            self.kinds[columns] |= np.logical_or.reduceat(mask, starts) * kinds
        new = self.kinds[columns] & ~before

        def having(kind: int) -> Flags | None:
            masks = [mask for kinds, mask in found if kinds & kind]
            return np.logical_or.reduce(masks) if masks else None

        for counts, kind in zip(self.counts, map(int, COUNTED_KINDS), strict=True):
            if (cells_of_kind := having(kind)) is not None:
                weights = samples.counts * cells_of_kind
                counts[columns] += np.add.reduceat(weights, starts, dtype=np.int32)
        if (missing := having(int(MISSING))) is not None:
            self.find_null_words(cells, columns, stops, missing)
        for kind in map(int, _SHOWN_KINDS):
            members = np.flatnonzero(new & kind)
            if len(members) and (cells_of_kind := having(kind)) is not None:
                indices = np.flatnonzero(cells_of_kind)
                firsts = indices[np.searchsorted(indices, starts[members])]
                texts = pc.utf8_slice_codeunits(take(cells, firsts), 0, _SHOWN_CHARACTERS)
                texts = take(texts, np.arange(len(texts)))  # frees the room for whole cells
                lines = lines_of(int64s(samples.rows[firsts]))
                self.firsts.append(FirstCells(kind, columns[members], lines, texts))
