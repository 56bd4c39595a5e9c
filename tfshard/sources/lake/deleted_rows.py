"""Holds the deleted rows of one partition of a data file, and takes them out of its batches."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tfshard.errors import DataError
from tfshard.schemas.conform import batch_of
from tfshard.sources.batch_parts import LaterPart, as_part
from tfshard.sources.lake.table import CHECK_TABLE, Deletes
from tfshard.sources.packed_inputs import compress, decompress
from tfshard.sources.parquet.row_groups import RowGroupRange
from tfshard.sources.source import Partition, RowOrigin, Rows
from tfshard.storage import Store
from tfshard.storage.urls import display_url


@dataclass(frozen=True)
class DeletedRows:
    """The deleted rows among a range of a file's rows."""

    deletes: Deletes  # of the whole file
    rows: range
    count: int
    bits: bytes | None  # one for each row, compressed. None: ask `deletes` again

    @classmethod
    def of(cls, deletes: Deletes, positions: NDArray[np.int64], rows: range) -> Self:
        start, stop = np.searchsorted(positions, [rows.start, rows.stop])
        own = positions[start:stop] - rows.start
        bits = np.zeros((len(rows) + 7) // 8, np.uint8)
        np.bitwise_or.at(bits, own >> 3, (1 << (own & 7)).astype(np.uint8))
        return cls(deletes, rows, len(own), compress(bits.tobytes()))

    def outline(self) -> Self:
        return replace(self, bits=None)

    def drop_from(self, batches: Iterable[Rows], store: Store) -> Iterator[Rows]:
        """Yields the live rows of batches that hold the whole range. Their origins stay true."""
        bits = self.bits or self.of(self.deletes, self.deletes.positions(store), self.rows).bits
        assert bits
        buffers = [None, pa.py_buffer(decompress(bits))]
        deleted = pa.Array.from_buffers(pa.bool_(), len(self.rows), buffers)
        done, has_begun = 0, False
        for rows in batches:
            own = deleted.slice(done, len(rows.batch))
            done += len(rows.batch)
            has_begun = has_begun and isinstance(rows, LaterPart)
            if own.true_count:
                live = np.flatnonzero(~own.to_numpy(zero_copy_only=False))
                rows = Rows(_taken(rows.batch, live), partial(_origin_among, rows.origin, live))
            if len(rows.batch):
                yield as_part(rows, has_begun)
                has_begun = True


def share_out(
    deletes: Deletes, cuts: Sequence[Partition[RowGroupRange]], store: Store
) -> list[DeletedRows]:
    """Returns the deleted rows in each of a file's partitions."""
    positions, above, shares = deletes.positions(store), 0, []
    for cut in cuts:
        start = above + cut.detail.pruned_before
        shares.append(DeletedRows.of(deletes, positions, range(start, start + cut.detail.rows)))
        above += cut.detail.rows
    is_whole = not any(cut.detail.columns.has_pruned_rows for cut in cuts)
    if is_whole and sum(share.count for share in shares) < len(positions):
        raise DataError(
            f"{display_url(cuts[0].file.url)}: its table deletes rows that it does not have, so "
            f"one of them is damaged. {CHECK_TABLE}"
        )
    return shares


def _taken(batch: pa.RecordBatch, rows: NDArray[np.intp]) -> pa.RecordBatch:
    return batch.take(rows) if batch.num_columns else batch_of([], batch.schema, len(rows))


def _origin_among(
    origin: Callable[[int], RowOrigin], live: NDArray[np.intp], row: int
) -> RowOrigin:
    return origin(int(live[row]))
