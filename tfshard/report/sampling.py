"""Takes a seeded sample of each split, bounded in records and in bytes."""

import warnings
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from tfshard.checks.description import DatasetDescription, totals_of
from tfshard.codec import Block, Codec
from tfshard.codec.buffers import Offsets
from tfshard.reader.dataset import reader_of
from tfshard.reader.opening import open
from tfshard.reader.permutation import Permutation
from tfshard.reader.record_ranges import count_that_fits, null_row_bytes
from tfshard.schemas.statistics import Statistics
from tfshard.storage import Store, is_local
from tfshard.tfrecord.stream import read_blocks

MAX_SPLITS = 6  # more cannot be message apart in one chart
MAX_RECORDS = 10_000  # of each split
MAX_REMOTE_RECORDS = 2_000  # each costs a request or two
MAX_BYTES = 96 << 20  # of all splits
MAX_CELLS = 2_000_000  # of each split: an absent feature takes no bytes until it is decoded
_READ_BYTES = 8 << 20
_SEED = 0


@dataclass(frozen=True)
class SplitSample:
    """The sampled records and the statistics of a split that the report shows."""

    name: str
    colour: int
    records: int
    numbers: Offsets  # of the sampled records, in random order
    sample: pa.RecordBatch | None  # None where no record was read
    statistics: Mapping[str, Statistics]
    measured: int  # how many records the statistics describe


def sample_splits(
    store: Store, description: DatasetDescription, storage_options: Mapping[str, Any] | None
) -> list[SplitSample]:
    """Samples the largest splits, in the dataset's order. One without records is left out."""
    totals = {name: totals_of(shards) for name, shards in description.splits().items()}
    filled = [name for name in totals if totals[name]["records"]]
    largest = sorted(filled, key=lambda name: -totals[name]["records"])[:MAX_SPLITS]
    most = MAX_RECORDS if is_local(description.url) else MAX_REMOTE_RECORDS
    most = min(most, MAX_CELLS // max(1, len(description.schema)))
    splits = []
    for colour, name in enumerate(name for name in filled if name in largest):
        records, known = totals[name]["records"], description.statistics.get(name, {})
        if not description.holds_records:
            none, measured = np.zeros(0, np.int64), records if known else 0
            splits.append(SplitSample(name, colour, records, none, None, known, measured))
            continue
        size = max(totals[name]["bytes"], sum(figures.bytes for figures in known.values()))
        typical, budget = size // records + 1, MAX_BYTES // len(largest)
        decoded = max(typical, null_row_bytes(description.schema, known))
        count = max(1, min(records, most, budget // decoded))
        order = Permutation(records, _SEED)(np.arange(count))
        if description.manifest:
            step = max(1, _READ_BYTES // typical)
            blocks = _read_by_index(description.url, name, storage_options, np.sort(order), step)
        else:
            blocks = _read_by_streaming(store, description, name, np.sort(order))
        block, codec = _first_that_fit(blocks, np.argsort(order), budget), Codec(description.schema)
        statistics, measured = (known, records) if known else (codec.measure(block), len(block))
        numbers, sample = order[: len(block)], codec.decode(block)
        splits.append(SplitSample(name, colour, records, numbers, sample, statistics, measured))
    return splits


def _read_by_index(
    url: str, split: str, storage_options: Mapping[str, Any] | None, numbers: Offsets, step: int
) -> Iterator[Block]:
    with open(url, split, None, storage_options) as dataset:
        limit = partial(count_that_fits, _READ_BYTES, 1)
        while len(numbers):
            with warnings.catch_warnings():
                # The numbers ascend, so a shard without flush points is inflated only once.
                warnings.filterwarnings("ignore", ".* is compressed without flush points")
                block = reader_of(dataset).take_block(numbers[:step], limit)
            yield block
            numbers = numbers[len(block) :]


def _read_by_streaming(
    store: Store, description: DatasetDescription, split: str, numbers: Offsets
) -> Iterator[Block]:
    """Yields those records of unindexed files. A Dataset would scan all splits again for each."""
    end = 0
    for shard, url in zip(description.shards, description.unindexed_urls, strict=True):
        if shard["split"] != split:
            continue
        first, end = end, end + shard["records"]
        wanted = numbers[(numbers >= first) & (numbers < end)] - first
        if not len(wanted):
            continue
        with store.open(url) as file:
            for block in read_blocks(file):
                yield block.take(wanted[wanted < len(block)])
                wanted = wanted[wanted >= len(block)] - len(block)
                if not len(wanted):
                    break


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
