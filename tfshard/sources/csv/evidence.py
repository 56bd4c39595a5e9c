"""What the rows of a Partition say about its columns. It adds up the same however a file is cut."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfshard.codec.buffers import (
    Flags,
    numbers_of,
    string_array,
    take,
)
from tfshard.sources.csv import arrays
from tfshard.sources.csv.arrays import Ints
from tfshard.sources.csv.kinds import MISSING, SLOW, Kind, classify
from tfshard.sources.csv.quoting import QuoteCounts
from tfshard.sources.csv.words import NULL_WORDS
from tfshard.sources.text.encoding import EncodingEvidence

COUNTED = (Kind.NUMBER, Kind.MOMENT, Kind.WORD, Kind.TRUE | Kind.FALSE)
# A message may have to show the first cell of these kinds.
_SHOWN = (
    *(Kind.NO_NUMBER, Kind.NO_MOMENT, Kind.CODE),
    *(Kind.EITHER_POINT, Kind.EITHER_COMMA, Kind.EITHER_ORDER, Kind.SHORT_YEAR),
)
_GROUPING = int(SLOW | MISSING | Kind.NO_NUMBER | Kind.NO_MOMENT | Kind.DECIMALS)
_SHOWN_CHARACTERS = 100
_NULL_WORDS = string_array(NULL_WORDS)
_LONGEST_NULL_WORD = max(map(len, NULL_WORDS))


@dataclass(frozen=True)
class Firsts:
    """The first cell of one kind, in each of some columns."""

    kind: int
    columns: Ints
    lines: Ints
    texts: pa.Array


@dataclass
class Evidence:
    """By the file's columns."""

    kinds: Ints  # all that were seen
    counts: Ints  # of the cells of each of COUNTED
    null_words: Ints  # a bit for each of NULL_WORDS that was seen
    firsts: list[Firsts] = field(default_factory=list)
    encoding: EncodingEvidence = field(default_factory=EncodingEvidence)
    emptied: int = 0
    quotes: QuoteCounts = field(default_factory=QuoteCounts)
    first_merged: int | None = None  # the line of the first row that quotes seem to have joined

    @classmethod
    def empty(cls, width: int) -> "Evidence":
        counts = np.zeros((len(COUNTED), width), np.int64)
        return cls(np.zeros(width, np.int64), counts, np.zeros(width, np.int64))

    def examine(
        self,
        cells: Sequence[pa.Array],
        columns: Sequence[int],
        expected: Ints,
        null: Sequence[str],
        lines_of: Callable[[Ints], Ints],
    ) -> None:
        """Takes in some rows. Like columns are joined, so wide tables cost no more than long."""
        groups = defaultdict(list)
        keys = ((self.kinds | expected) & _GROUPING).tolist()
        for array, column in zip(cells, columns, strict=True):
            if array.null_count < len(array):
                groups[keys[column]].append((array, column))
        for key, members in groups.items():
            joined = without_nulls(arrays.join([array for array, _ in members]), null)
            self._examine_group(joined, np.array([column for _, column in members]), key, lines_of)

    def find_null_words(self, cells: pa.Array, columns: Ints, among: Flags | None = None) -> None:
        """Looks at these columns, joined, or only at some of their cells."""
        if among is None:
            among = np.diff(arrays.bytes_of(cells)[1]) <= _LONGEST_NULL_WORD
        places = np.flatnonzero(among)
        words = pc.index_in(take(cells, places), _NULL_WORDS)
        found = arrays.present(words)
        owners = columns[places[found] // (len(cells) // len(columns))]
        bits = 1 << numbers_of(words, np.int32)[found].astype(np.int64)
        np.bitwise_or.at(self.null_words, owners, bits)

    def prose(self) -> list[int]:
        """The columns that are mostly words: further rows cannot change what is said of them."""
        words = self.counts[COUNTED.index(Kind.WORD)]
        columns: list[int] = np.flatnonzero(words * 2 > self.counts.sum(0)).tolist()
        return columns

    def _examine_group(
        self, cells: pa.Array, columns: Ints, expected: int, lines_of: Callable[[Ints], Ints]
    ) -> None:
        rows = len(cells) // len(columns)
        found = [(int(kinds), mask) for kinds, mask in classify(cells, expected) if mask.any()]
        before = self.kinds[columns]
        for kinds, mask in found:
            self.kinds[columns] |= mask.reshape(-1, rows).any(1) * kinds
        new = self.kinds[columns] & ~before

        def having(kind: int) -> Flags | None:
            masks = [mask for kinds, mask in found if kinds & kind]
            return np.logical_or.reduce(masks).reshape(-1, rows) if masks else None

        for counts, kind in zip(self.counts, map(int, COUNTED), strict=True):
            if (cells_of_kind := having(kind)) is not None:
                counts[columns] += np.add.reduce(cells_of_kind.view(np.uint8), 1, np.int32)
        if (missing := having(int(MISSING))) is not None:
            self.find_null_words(cells, columns, missing)
        for kind in map(int, _SHOWN):
            members = np.flatnonzero(new & kind)
            if len(members) and (cells_of_kind := having(kind)) is not None:
                firsts = cells_of_kind[members].argmax(1)
                texts = take(cells, members * rows + firsts)
                texts = pc.utf8_slice_codeunits(texts, 0, _SHOWN_CHARACTERS)
                texts = take(texts, np.arange(len(texts)))  # frees the room for whole cells
                self.firsts.append(Firsts(kind, columns[members], lines_of(firsts), texts))


def without_nulls(cells: pa.Array, null: Sequence[str]) -> pa.Array:
    """Applies --null."""
    return arrays.nullify(cells, arrays.among(cells, string_array(null))) if null else cells
