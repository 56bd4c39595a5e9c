"""Parses rows of one width into cells. The core does it, and pyarrow where quoting is unusual."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import pyarrow as pa
import pyarrow.csv

from tfshard.codec.buffers import string_array
from tfshard.codec.csv_grid import CellSamples, CsvGrid
from tfshard.sources.csv import arrays
from tfshard.sources.csv.layout import CsvLayout


class CellTable(Protocol):
    """The cells of some rows, by their column in the file. CsvGrid describes each method."""

    def texts(self, columns: Sequence[int]) -> list[pa.Array]: ...

    def numbers(
        self, columns: Sequence[int], floats: bool, decimal: str, null_words: Sequence[str]
    ) -> list[pa.Array | None]: ...

    def samples(self, columns: Sequence[int], null_words: Sequence[str]) -> CellSamples: ...


@dataclass(frozen=True)
class TextColumns:
    """The CellTable with no shortcut: it reads no number, and each cell is its own sample."""

    by_column: Mapping[int, pa.Array]

    def texts(self, columns: Sequence[int]) -> list[pa.Array]:
        return [self.by_column[column] for column in columns]

    def numbers(
        self, columns: Sequence[int], floats: bool, decimal: str, null_words: Sequence[str]
    ) -> list[pa.Array | None]:
        return [None] * len(columns)

    def samples(self, columns: Sequence[int], null_words: Sequence[str]) -> CellSamples:
        texts = arrays.without_nulls(arrays.join(self.texts(columns)), null_words)
        rows = np.arange(len(texts) // len(columns), dtype=np.int32)
        stops = len(rows) * np.arange(1, len(columns) + 1)
        return CellSamples(texts, stops, np.tile(rows, len(columns)), np.ones(len(texts), np.int32))


def parse_rows(
    text: bytes | memoryview, layout: CsvLayout, columns: Sequence[int], rows: int, escaped: bool
) -> CellTable:
    """Returns at least these columns of UTF-8 text, which holds no escape unless `escaped`.

    Raises ArrowInvalid if a row has another width than the layout.
    """
    if not rows:
        return TextColumns(dict.fromkeys(columns, string_array([])))
    dialect = layout.dialect
    # pyarrow takes an empty cell at the very end for quoted if the cell before it is. Datasets
    # have been written with that value, so such text is still left to pyarrow.
    is_usual = not escaped and text[-2:] != dialect.quote + dialect.delimiter
    if is_usual and (
        grid := CsvGrid.of(text, dialect.delimiter, dialect.quote, rows, layout.width)
    ):
        return grid
    if text[:3] == b"\xef\xbb\xbf":  # pyarrow would take it for the file's BOM
        text = b"\n" + text
    names = [str(column) for column in range(layout.width)]
    chosen = [names[column] for column in columns] or names[:1]  # none would mean all
    table = pyarrow.csv.read_csv(
        pa.BufferReader(text),
        pyarrow.csv.ReadOptions(use_threads=False, block_size=len(text) + 1, column_names=names),
        pyarrow.csv.ParseOptions(
            delimiter=dialect.delimiter.decode(),
            quote_char=dialect.quote.decode() or False,
            escape_char=dialect.escape.decode() or False,
            newlines_in_values=True,
        ),
        pyarrow.csv.ConvertOptions(
            check_utf8=False,
            column_types=dict.fromkeys(chosen, pa.string()),
            include_columns=chosen,
            null_values=[""],
            strings_can_be_null=True,
            quoted_strings_can_be_null=False,
        ),
    )
    if table.num_rows != rows:
        raise AssertionError(f"pyarrow found {table.num_rows} rows where we found {rows}")
    parsed = (c.chunk(0) if c.num_chunks == 1 else c.combine_chunks() for c in table.columns)
    return TextColumns(dict(zip(columns, parsed, strict=False)))
