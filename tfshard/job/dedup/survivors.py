"""Leaves a Run's duplicates out of its parts and its statistics.

The records stay where they are, and each part gets a mask. Only a shuffle copies them, as they have
yet to be sorted into its buckets.
"""

from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import msgspec
import numpy as np

from tfshard.codec import Block, Codec, RecordError
from tfshard.codec.buffers import Bytes, Flags, offsets_from
from tfshard.codec.keys import Keys
from tfshard.job.context import JobContext
from tfshard.job.dedup.chunks import read_blocks
from tfshard.job.dedup.search import Duplicates, Search, duplicate_rows
from tfshard.job.encode import EncodedBlock
from tfshard.job.encoding_plan import EncodingPlan
from tfshard.job.write_task import SegmentStatistics
from tfshard.storage import Writer
from tfshard.writer.asides import Aside
from tfshard.writer.runs import Run, RunFolder, RunPart, RunWriter, write_mask
from tfshard.writer.summary import SegmentSummary, pack_sums


class _JudgedPart(NamedTuple):
    part: RunPart
    blocks: list[int]  # the records in each block, as it was encoded
    kept_bits: Bytes  # packed, since a Run may have a billion tiny records
    kept_count: int

    @property
    def kept(self) -> Flags:
        return np.unpackbits(self.kept_bits, count=self.part.records).view(np.bool_)


def without_duplicates(
    run: Run,
    search: Search,
    found: Sequence[Duplicates],
    encoding: EncodingPlan,
    runs: RunFolder,
    context: JobContext,
) -> Run:
    """Returns the parts and the summary that a segment's Run would have without its duplicates."""
    judged = list(_judge(run, search, found, runs))
    has_duplicates = any(each.kept_count < each.part.records for each in judged)
    name = f"{run.name}-kept-{search.name}"
    survivors = _Survivors(run.summaries[0], encoding, runs, context)

    def copy(out: Writer) -> Run:
        writer = RunWriter(out, name, encoding.bucket_bits, gather=True)
        summary = survivors.measure(judged, lambda b: writer.add(b.split, b.block, b.row_ids))
        return writer.finish([summary if has_duplicates else run.summaries[0]])

    if not (has_duplicates or encoding.bucket_bits):
        return run
    if context.options.shuffle:
        return runs.make(name, copy)
    with runs.store.create(runs.url(name), durable=False) as out:
        parts = [
            write_mask(out, name, each.part, runs.offsets(each.part), each.kept)
            for each in judged
            if each.kept_count
        ]
    if encoding.packing:  # its documents have no statistics, so none need be read
        summary = survivors.unmeasured(part.split for part in parts)
    else:
        summary = survivors.measure(judged, lambda block: None)
    return Run(name, tuple(parts), (summary,), ())


def _judge(
    run: Run, search: Search, found: Sequence[Duplicates], runs: RunFolder
) -> Iterator[_JudgedPart]:
    """Yields each of a Run's parts, with the records that it keeps."""
    parts = deque(run.parts)
    for chunk in run.asides:
        by_split = _kept_by_split(chunk, search, found, runs)
        while parts and parts[0].start < chunk.start:
            part, masks, records = parts.popleft(), [], 0
            while records < part.records:  # a part ends between two blocks
                masks.append(by_split[part.split].popleft())
                records += len(masks[-1])
            kept = np.concatenate(masks)
            yield _JudgedPart(part, list(map(len, masks)), np.packbits(kept), int(kept.sum()))


def _kept_by_split(
    chunk: Aside, search: Search, found: Sequence[Duplicates], runs: RunFolder
) -> dict[str, deque[Flags]]:
    """Returns which records to keep of each of a chunk's blocks."""
    splits, counts = zip(*read_blocks(runs, chunk), strict=True)
    kept = np.ones(sum(counts), np.bool_)
    for rows in duplicate_rows(runs, found, search.numbers[chunk]):
        kept[rows] = False
    by_split: dict[str, deque[Flags]] = defaultdict(deque)
    for split, own in zip(splits, np.split(kept, np.cumsum(counts)[:-1]), strict=True):
        by_split[split].append(own)
    return by_split


class _Survivors:
    """Sums up the records that a segment keeps, since a minimum cannot be subtracted."""

    def __init__(
        self, summary: SegmentSummary, encoding: EncodingPlan, runs: RunFolder, context: JobContext
    ) -> None:
        self._summary, self._runs, self._context = summary, runs, context
        self._codec = None if encoding.packing else Codec(encoding.mapping.schema)
        self._statistics = SegmentStatistics(context)

    def measure(
        self, judged: Iterable[_JudgedPart], use: Callable[[EncodedBlock], None]
    ) -> SegmentSummary:
        """Measures the blocks that were encoded, so that no mean depends on where a Run ends.

        `use` gets each, with any shuffle keys for its row ids.
        """
        for each in judged:
            for block, keys in self._kept_blocks(each) if each.kept_count else ():
                try:
                    statistics = self._codec.measure(block) if self._codec else {}
                except RecordError as error:
                    raise self._runs.damaged(each.part.run, error.reason) from None
                encoded = EncodedBlock(each.part.split, block, keys, statistics)
                self._statistics.add(encoded)
                use(encoded)
        return self._total()

    def _kept_blocks(self, judged: _JudgedPart) -> Iterator[tuple[Block, Keys]]:
        edges = offsets_from(np.array(judged.blocks))
        masks = np.split(judged.kept, edges[1:-1])
        for (block, keys), kept in zip(self._runs.pieces(judged.part, edges), masks, strict=True):
            self._context.advance("drop", 0)
            if kept.any():
                yield block.filter(kept), keys[kept] if len(keys) else keys

    def unmeasured(self, splits: Iterable[str]) -> SegmentSummary:
        for split in splits:
            self._statistics.add(EncodedBlock(split, Block.empty(), np.zeros(0, np.uint64), {}))
        return self._total()

    def _total(self) -> SegmentSummary:
        packed = pack_sums(self._statistics.sums())
        return msgspec.structs.replace(self._summary, packed_statistics=packed)
