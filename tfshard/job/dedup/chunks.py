"""Stages the digests of records' keys inside their Run, a chunk at a time.

A chunk is an Aside with a section of entries for each bucket, in the order of the input. An entry's
row counts the chunk's records as they were staged. The last section lists their blocks.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import msgspec
import numpy as np

from tfshard.codec.digest_set import ENTRY, Entries, entries_of, spread
from tfshard.codec.digests import Digests
from tfshard.job.encode import EncodedBlock
from tfshard.writer.asides import Aside
from tfshard.writer.runs import Run, RunFolder, RunWriter

CHUNK_KEYS = 1 << 19
_MOST_BITS = 10
_LEAST_BUCKET_KEYS = 1024

BlockList = list[tuple[str, int]]  # each block's split, and its number of records


@dataclass(frozen=True)
class StagedKeys:
    """The chunks of one Run."""

    chunks: Sequence[Aside]
    count: int
    is_earlier: bool = False  # they are those of records that the dataset has

    @staticmethod
    def of(run: Run) -> "StagedKeys":
        return StagedKeys(run.asides, sum(part.records for part in run.parts))


class KeyStager:
    """Adds the keys of a segment's blocks to its Run. Each chunk follows its records' parts."""

    def __init__(self, run: RunWriter) -> None:
        self._run = run
        self._chunk: list[Entries] = []
        self._blocks: BlockList = []
        self._batch: list[tuple[Digests, np.ndarray]] = []  # with their row ids
        self._batch_number = self._count = 0

    def add(self, encoded: EncodedBlock) -> None:
        """Takes a block's keys, before the Run gets its records."""
        assert encoded.digests is not None
        if encoded.batch_number != self._batch_number:
            self._close_batch()
            if self._count >= CHUNK_KEYS:
                self.flush()
        self._batch_number = encoded.batch_number
        self._batch.append((encoded.digests, encoded.row_ids))
        self._blocks.append((encoded.split, len(encoded.block)))

    def flush(self) -> None:
        self._close_batch()
        if self._count:
            joined = np.concatenate([entries.view(np.uint8) for entries in self._chunk])
            add_chunk(self._run, joined.view(ENTRY), self._blocks)
        self._chunk, self._blocks, self._count = [], [], 0

    def _close_batch(self) -> None:
        if not self._batch:
            return
        digests, row_ids = zip(*self._batch, strict=True)
        entries = entries_of(np.concatenate(digests), self._count)
        if len(row_ids) > 1:  # its rows were parted by their splits
            entries = entries.take(np.concatenate(row_ids).argsort(kind="stable"))
        self._chunk.append(entries)
        self._batch, self._count = [], self._count + len(entries)


def add_chunk(run: RunWriter, entries: Entries, blocks: BlockList) -> None:
    bits = min(_MOST_BITS, (len(entries) // _LEAST_BUCKET_KEYS).bit_length())
    entries, offsets = spread(entries, bits)
    data, edges = entries.view(np.uint8).data, (offsets * ENTRY.itemsize).tolist()
    run.add_aside([*(data[a:b] for a, b in pairwise(edges)), msgspec.msgpack.encode(blocks)])


def read_bucket(runs: RunFolder, chunk: Aside, bits: int, bucket: int) -> Entries:
    """Returns a chunk's entries in one of 2**bits buckets. If it has fewer, others come too."""
    buckets = chunk.sections - 1
    first = bucket * buckets >> bits
    return runs.sections(chunk, first, first + max(1, buckets >> bits)).view(ENTRY)


def read_blocks(runs: RunFolder, chunk: Aside) -> BlockList:
    listed = runs.sections(chunk, chunk.sections - 1, chunk.sections)
    return msgspec.msgpack.decode(listed.data, type=BlockList)
