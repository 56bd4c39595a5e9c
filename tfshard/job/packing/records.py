"""Packing: stages a list column's rows as documents, and cuts those into records of one length."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from tfshard.codec import Block, Codec
from tfshard.codec.buffers import allocate, nulls_of, numbers_of
from tfshard.codec.lists import nest, owners, unnest
from tfshard.errors import RowFault, RowsError
from tfshard.job.packing.documents import Documents, frame_documents, join_documents
from tfshard.schemas import Schema
from tfshard.schemas.mapping import ColumnMapping

_BATCH_VALUES = 1 << 20  # a few megabytes, as other batches have


@dataclass(frozen=True)
class Packing:
    """How one job packs its column."""

    documents: ColumnMapping  # of the one feature, as a list of any length
    packed: Schema  # the values, and then the pieces' lengths
    length: int

    @cached_property
    def dtype(self) -> np.dtype[Any]:
        item = self.documents.schema.features[0].type.value_type
        dtype: np.dtype[Any] = np.dtype(item.to_pandas_dtype())
        return dtype

    def frame(self, batch: pa.RecordBatch) -> Block:
        """Returns a frame for each row. A null row is empty. Raises RowsError for null values."""
        offsets, items = unnest(batch.column(0))
        if (nulls := nulls_of(items)) is not None:
            column, reason = self.documents.columns[0], "expected numbers to pack, found a null"
            rows = np.unique(owners(offsets, np.flatnonzero(nulls))).tolist()
            raise RowsError([RowFault(row, column, reason) for row in rows])
        return frame_documents(numbers_of(items, self.dtype), offsets)

    def batches(self, documents: Iterable[Documents]) -> Iterator[pa.RecordBatch]:
        """Yields the packed rows, and pads the last. Batches follow from the values alone."""
        size = max(1, _BATCH_VALUES // self.length) * self.length
        waiting: list[Documents] = []
        room = size
        for each in documents:
            start = 0
            while start < each.values:
                waiting.append(piece := each.between(start, start + room))
                start, room = start + piece.values, room - piece.values
                if not room:
                    yield self._batch(waiting, size)
                    waiting, room = [], size
        if waiting:
            yield self._batch(waiting, size - room)

    def sample(self, frames: Block) -> tuple[Block, float]:
        """Returns records that are like those of these documents, and the share that they fill."""
        documents = Documents.of(frames, self.dtype)
        if not documents.values:
            return Block.empty(), 0
        # They repeat, as padding could be nearly all of a long record, and zeros are small.
        count = max(1, documents.values // self.length) * self.length
        whole, rest = divmod(count, documents.values)
        batches = self.batches([*[documents] * whole, documents.between(0, rest)])
        return Block.concat(map(Codec(self.packed).encode, batches)), documents.values / count

    def _batch(self, parts: list[Documents], count: int) -> pa.RecordBatch:
        edges = np.arange(0, count + self.length, self.length)
        values = allocate(int(edges[-1]) * self.dtype.itemsize).view(self.dtype)
        values[count:] = 0
        cuts = np.sort(np.concatenate([edges[:-1], join_documents(parts, values[:count])]))
        cuts = cuts[np.append(True, cuts[1:] > cuts[:-1])]  # no piece is empty
        firsts = np.append(cuts.searchsorted(edges[:-1]), len(cuts) - 1)
        schema = self._arrow_schema
        columns = [
            nest(schema.field(0).type, edges, pa.array(values), None),
            nest(schema.field(1).type, firsts, pa.array(np.diff(cuts).astype(np.int32)), None),
        ]
        return pa.RecordBatch.from_arrays(columns, schema=schema)

    @cached_property
    def _arrow_schema(self) -> pa.Schema:
        return self.packed.to_arrow()
