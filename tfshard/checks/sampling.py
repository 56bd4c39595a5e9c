"""Takes a seeded sample of records, wherever they lie, bounded in records and in bytes."""

import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from tfshard.checks.description import DatasetDescription
from tfshard.codec import Block
from tfshard.codec.buffers import Offsets, int64s, offsets_from
from tfshard.format.selection import ShardSelection
from tfshard.reader.dataset_reader import DatasetReader
from tfshard.reader.indexed import IndexedRecords
from tfshard.reader.permutation import Permutation
from tfshard.reader.record_ranges import count_that_fits, null_row_bytes
from tfshard.schemas import Schema
from tfshard.schemas.statistics import Statistics
from tfshard.storage import Store
from tfshard.tfrecord.stream import read_blocks
from tfshard.writer.formats.shard_format import shard_format_of

_MAX_CELLS = 2_000_000  # an absent feature takes no bytes until it is decoded
_READ_BYTES = 8 << 20
_SEED = 0


@dataclass(frozen=True)
class RecordGroup:
    """Consecutive records, such as those of a shard, of which any can be read."""

    count: int
    take: Callable[[Offsets], Iterable[Block]]  # streams those at some ascending numbers


def record_groups(store: Store, description: DatasetDescription, split: str) -> list[RecordGroup]:
    """Returns the records of a split, in their order."""
    manifest, folder = description.manifest, description.folder
    if manifest is None:  # a Dataset would scan all splits again for each
        files = zip(description.shards, description.unindexed_urls, strict=True)
        return [
            _streamed(shard["records"], partial(_unindexed_blocks, store, url))
            for shard, url in files
            if shard["split"] == split
        ]
    named = {shard["path"] for shard in description.shards}
    of_split = (shard for shard in manifest.shards if shard.split == split)
    shards = {at: shard for at, shard in enumerate(of_split) if shard.path in named}
    if not description.holds_records:
        read = partial(shard_format_of(manifest).read, store, folder)
        return [_streamed(shard.records, partial(read, shard)) for shard in shards.values()]
    selection = ShardSelection(store, folder, split, tuple(shards), manifest)
    records = IndexedRecords(description.url, selection)
    return [RecordGroup(records.count(), partial(_take_by_index, records))]


def sample_size(
    schema: Schema, statistics: Mapping[str, Statistics], records: int, size: int, budget: int
) -> int:
    """Returns how many of some records, which take `size` bytes, should fit a budget of bytes."""
    decoded = max(size // records + 1, null_row_bytes(schema, statistics))
    return max(1, min(records, _MAX_CELLS // max(1, len(schema)), budget // decoded))


def sample_records(groups: Sequence[RecordGroup], count: int, budget: int) -> tuple[Offsets, Block]:
    """Returns the numbers of up to `count` records in random order, and those records.

    Which they are does not depend on where the groups end.
    """
    firsts = offsets_from(int64s([group.count for group in groups]))
    order = Permutation(int(firsts[-1]), _SEED)(np.arange(count))
    by_group = numbers_by_group(np.sort(order), firsts)
    blocks = (block for at, numbers in by_group for block in groups[at].take(numbers))
    sample = _first_that_fit(blocks, np.argsort(order), budget)
    return order[: len(sample)], sample


def numbers_by_group(numbers: Offsets, firsts: Offsets) -> list[tuple[int, Offsets]]:
    """Returns each group that has some of these ascending numbers, with their places in it."""
    cuts = np.searchsorted(numbers, firsts)
    filled = np.flatnonzero(np.diff(cuts)).tolist()
    return [(at, numbers[cuts[at] : cuts[at + 1]] - firsts[at]) for at in filled]


def _take_by_index(records: IndexedRecords, numbers: Offsets) -> Iterator[Block]:
    reader, limit = DatasetReader(records, None), partial(count_that_fits, _READ_BYTES, 1)
    step = len(numbers)
    try:
        while len(numbers):
            with warnings.catch_warnings():
                # The numbers ascend, so a shard without flush points is inflated only once.
                warnings.filterwarnings("ignore", ".* is compressed without flush points")
                block = reader.take_block(numbers[:step], limit)
            yield block
            numbers, step = numbers[len(block) :], 2 * len(block)
    finally:
        records.close()


def _unindexed_blocks(store: Store, url: str) -> Iterator[Block]:
    with store.open(url) as file:
        yield from read_blocks(file)


def _streamed(count: int, blocks: Callable[[], Iterator[Block]]) -> RecordGroup:
    """Returns a group whose records can be read only from its start."""

    def take(wanted: Offsets) -> Iterator[Block]:
        for block in blocks():
            yield block.take(wanted[wanted < len(block)])
            wanted = wanted[wanted >= len(block)] - len(block)
            if not len(wanted):
                break

    return RecordGroup(count, take)


def _first_that_fit(blocks: Iterable[Block], ranks: Offsets, budget: int) -> Block:
    """Returns the records in order of rank, as many as fit the budget, and at least one.

    They arrive in file order, each with the next of `ranks`. Stopping once the budget is spent
    would sample only the start of the split.
    """
    sizes, limit = np.zeros(len(ranks), np.int64), len(ranks)
    kept: list[tuple[Offsets, Block]] = []
    for block in blocks:
        own, ranks = ranks[: len(block)], ranks[len(block) :]
        sizes[own] = np.diff(block.offsets)
        limit = max(1, int(np.searchsorted(sizes[:limit].cumsum(), budget, "right")))
        kept = [
            (held, part) if fits.all() else (held[fits], part.take(np.flatnonzero(fits)))
            for held, part in [*kept, (own, block)]
            if (fits := held < limit).any()
        ]
    if not kept:
        return Block.empty()
    order = np.argsort(np.concatenate([held for held, _ in kept]))
    return Block.concat(part for _, part in kept).take(order)
