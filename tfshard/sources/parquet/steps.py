"""Reads row groups a given number of rows at a time, with the core where it can.

pyarrow reads the other columns. It also takes over wherever the core gives up, so it alone decides
what is damaged, and how that is worded.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from tfshard.codec.parquet_pages import LeafLayout, PageDecoder, ParsedFooter, leaf_layout
from tfshard.sources.parquet.opening import as_file, leaves_of, open_parquet, stored_columns
from tfshard.storage import File

# Before Arrow 3 it marked compressed pages of version 2 as uncompressed, which pyarrow allows for.
_FAULTY_WRITER = b"parquet-cpp version"


@dataclass
class ArrowSteps:
    """Reads these leaves of these row groups with pyarrow."""

    reader: pq.ParquetReader
    groups: range
    leaves: Sequence[int]
    _batches: Iterator[pa.RecordBatch] | None = field(default=None, init=False)

    def read(self, rows: int) -> pa.RecordBatch | None:
        """Returns at most that many rows, or None after the last."""
        if self._batches is None:
            self._batches = self.reader.iter_batches(
                rows, self.groups, self.leaves, use_threads=False
            )
        self.reader.set_batch_size(rows)
        return next(self._batches, None)


class CoreColumns(NamedTuple):
    """Divides a schema's columns between the core and pyarrow."""

    positions: list[int]  # of the core's, in order
    layouts: NDArray[np.int64]  # a LeafLayout for each of those
    other_leaves: list[int]
    metadata: dict[bytes, bytes] | None  # that pyarrow gives a batch


def core_columns(footer_without_rows: bytes, schema: pa.Schema) -> CoreColumns:
    """Finds which columns the core decodes. `schema` has those of the file that are wanted."""
    return _core_columns(footer_without_rows, schema.remove_metadata().serialize().to_pybytes())


@lru_cache(maxsize=8)
def _core_columns(footer_without_rows: bytes, serialized_schema: bytes) -> CoreColumns:
    schema = pa.ipc.read_schema(pa.py_buffer(serialized_schema))
    parquet = open_parquet(as_file(footer_without_rows))
    paths, stored = parquet.reader.column_paths, stored_columns(parquet.metadata)
    layouts: dict[int, LeafLayout] = {}
    other_leaves = []
    is_trusted = _FAULTY_WRITER not in footer_without_rows
    for leaf in leaves_of(parquet, set(schema.names)):
        at, column = schema.get_field_index(paths[leaf][0]), stored.column(leaf)
        levels = column.max_repetition_level, column.max_definition_level
        if (
            is_trusted
            and at >= 0
            and (layout := leaf_layout(schema.field(at), leaf, column.physical_type, levels))
        ):
            layouts[at] = layout
        else:
            other_leaves.append(leaf)
    # A batch has all of the footer's metadata. `schema_arrow` lacks what a writer added at the end.
    metadata = parquet.reader.read_row_groups([], [], use_threads=False).schema.metadata
    packed = np.array(list(layouts.values()), np.int64)
    return CoreColumns(list(layouts), packed, other_leaves, metadata)


class CoreSteps:
    """Gives the steps that `whole` would give, whose columns are those of `schema`."""

    def __init__(
        self,
        file: File,
        footer: ParsedFooter,
        columns: CoreColumns,
        schema: pa.Schema,
        whole: ArrowSteps,
    ) -> None:
        schema = pa.schema(list(schema), columns.metadata)
        self._schema, self._positions, self._whole = schema, columns.positions, whole
        own = pa.schema(map(schema.field, columns.positions)) if columns.other_leaves else schema
        self._decoder: PageDecoder | None = PageDecoder(file, footer, columns.layouts, own)
        self._others = replace(whole, leaves=columns.other_leaves) if columns.other_leaves else None
        self._steps_done: list[int] = []

    def read(self, rows: int) -> pa.RecordBatch | None:
        if self._decoder:
            if rows and (step := self._decode(self._decoder, rows)) is not None:
                self._steps_done.append(rows)
                return step
            self._decoder = self._others = None
            for done in self._steps_done:  # pyarrow cannot start within a row group
                while done and (skipped := self._whole.read(done)):
                    done -= len(skipped)
        return self._whole.read(rows)

    def _decode(self, decoder: PageDecoder, rows: int) -> pa.RecordBatch | None:
        step = decoder.read(rows)
        if step is None or self._others is None:
            return step
        others = self._others.read(rows)
        if others is None or len(others) != rows:
            return None
        arrays = others.columns
        for position, array in zip(self._positions, step.columns, strict=True):
            arrays.insert(position, array)
        return pa.RecordBatch.from_arrays(arrays, schema=self._schema)
