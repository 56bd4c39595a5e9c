"""Finds the cells of regular CSV rows, and reads their columns without the GIL."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tfshard.codec import _core
from tfshard.codec.buffers import Offsets, allocate, int64s, offsets_of, string_array

_NO_QUOTE = -1
_SLACK = 16  # the core copies short cells as whole blocks


@dataclass(frozen=True)
class CellSamples:
    """Cells that stand for all those of some columns: column by column, in the order of rows."""

    texts: pa.Array
    stops: Offsets  # where those of each column end
    rows: NDArray[np.int32]  # the row of each
    counts: NDArray[np.int32]  # how many cells each stands for


@dataclass(frozen=True)
class CsvGrid:
    """The places of the cells in rows of one width, whose quotes enclose only whole cells.

    Its methods take distinct columns.
    """

    rows: int
    _parts: tuple[bytes | memoryview, int, NDArray[np.uint32], int, bool]

    @classmethod
    def of(
        cls, text: bytes | memoryview, delimiter: bytes, quote: bytes, rows: int, width: int
    ) -> "CsvGrid | None":
        """Returns the grid, or None unless the text has just such rows, beside empty lines."""
        bounds, mark = _empty(np.uint32, rows * (width + 1)), quote[0] if quote else _NO_QUOTE
        has_doubled = _core.csv_split(text, mark, bounds, width, delimiter)
        return None if has_doubled is None else cls(rows, (text, mark, bounds, width, has_doubled))

    def texts(self, columns: Sequence[int]) -> list[pa.Array]:
        """Returns the cells as strings. An empty cell is null, unless it is quoted."""
        if not columns:
            return []
        data, offsets = self._room_for_text(), _empty(np.int32, len(columns), self.rows + 1)
        valid, nulls = self._room_for_validity(len(columns))
        _core.csv_texts(self._parts, int64s(columns), data, offsets, valid, nulls)
        arrays, start = [], 0
        for own, bits, null_count in zip(offsets, valid, nulls.tolist(), strict=True):
            size = int(own[-1])
            buffers = [self._bitmap(bits, null_count), pa.py_buffer(own), data.slice(start, size)]
            arrays.append(pa.Array.from_buffers(pa.string(), self.rows, buffers, null_count))
            start += size
        return arrays

    def numbers(
        self, columns: Sequence[int], floats: bool, decimal: str, null_words: Sequence[str]
    ) -> list[pa.Array | None]:
        """Returns the cells as float64 or int64, with nulls for empty ones and for `null_words`.

        Gives None for a column with any other cell than an ordinary number of that type.
        """
        values = _empty(np.int64, len(columns), self.rows)
        valid, nulls = self._room_for_validity(len(columns))
        words, mark = self._packed(null_words), decimal.encode()
        _core.csv_numbers(self._parts, int64s(columns), words, mark, floats, values, valid, nulls)
        type = pa.float64() if floats else pa.int64()
        return [
            pa.Array.from_buffers(
                type, self.rows, [self._bitmap(bits, null_count), pa.py_buffer(own)], null_count
            )
            if null_count >= 0
            else None
            for own, bits, null_count in zip(values, valid, nulls.tolist(), strict=True)
        ]

    def samples(self, columns: Sequence[int], null_words: Sequence[str]) -> CellSamples:
        """Returns the first cell of each form, such as "negative, with three decimals".

        Nulls and `null_words` are left out. core/csv_samples.h says what a form is.
        """
        most, stops = len(columns) * self.rows, np.empty(len(columns), np.int64)
        data, offsets = self._room_for_text(), _empty(np.int32, most + 1)
        rows, counts = _empty(np.int32, 2, most)
        words = self._packed(null_words)
        _core.csv_samples(self._parts, int64s(columns), words, data, offsets, rows, counts, stops)
        count = int(stops[-1]) if len(stops) else 0
        buffers = [None, pa.py_buffer(offsets[: count + 1]), data.slice(0, int(offsets[count]))]
        texts = pa.Array.from_buffers(pa.string(), count, buffers)
        return CellSamples(texts, stops, rows[:count], counts[:count])

    def _packed(self, words: Sequence[str]) -> tuple[pa.Buffer, NDArray[np.int32]]:
        """Returns the bytes and offsets of these words, as they are written within quotes."""
        quote = "" if self._parts[1] == _NO_QUOTE else chr(self._parts[1])
        array = string_array(word.replace(quote, 2 * quote) for word in words)
        return array.buffers()[2], offsets_of(array)

    def _room_for_text(self) -> pa.Buffer:
        return pa.allocate_buffer(len(self._parts[0]) + _SLACK)

    def _room_for_validity(self, columns: int) -> tuple[NDArray[np.uint8], Offsets]:
        return np.zeros((columns, -(-self.rows // 64) * 8), np.uint8), np.empty(columns, np.int64)

    @staticmethod
    def _bitmap(bits: NDArray[np.uint8], null_count: int) -> pa.Buffer | None:
        return pa.py_buffer(bits) if null_count else None


def _empty(dtype: type[np.generic], *shape: int) -> NDArray[Any]:
    size = np.dtype(dtype).itemsize * math.prod(shape)
    return allocate(size).view(dtype).reshape(shape)
