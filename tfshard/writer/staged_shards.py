"""Plans shards whose records wait in Runs."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from tfshard.codec import Block
from tfshard.format import names
from tfshard.options import DEFAULT_SHARD_SIZE, Options
from tfshard.writer.cuts import (
    ShardRanges,
    SplitRecords,
    cut_by_count,
    cut_by_size,
    estimate_shard_count,
)
from tfshard.writer.formats.shard_format import ShardFormat
from tfshard.writer.runs import RunFolder, RunPart, in_record_order
from tfshard.writer.shard_plan import ShardPlan


@dataclass(frozen=True)
class StagedRecords:
    """Ranges of staged parts, which are copied without being decoded."""

    runs: RunFolder
    ranges: ShardRanges

    def blocks(self) -> Iterator[Block]:
        for part, first, stop in self.ranges:
            yield from self.runs.blocks(part, first, stop)

    def fingerprint(self) -> str:
        return repr(self.ranges)


def plan_staged_shards(
    parts: Iterable[RunPart], runs: RunFolder, commit: str, format: ShardFormat, options: Options
) -> list[ShardPlan]:
    """Cuts each split into even shards."""
    by_split = defaultdict(list)
    for part in in_record_order(parts):
        by_split[part.split].append(part)
    plans = []
    for split, split_parts in by_split.items():
        shards = _cut_split(SplitRecords(split_parts, runs.offsets), format, runs, options)
        for number, ranges in enumerate(shards):
            name = names.shard_name(split, commit, number, len(shards), format.extension)
            plans.append(ShardPlan(name, split, StagedRecords(runs, ranges)))
    return plans


def _cut_split(
    records: SplitRecords, format: ShardFormat, runs: RunFolder, options: Options
) -> list[ShardRanges]:
    if options.num_shards:
        return cut_by_count(records, options.num_shards)
    target = options.shard_size or DEFAULT_SHARD_SIZE
    if format.keeps_size:
        return cut_by_size(records, math.ceil(records.bytes / target))

    def measure(ranges: ShardRanges) -> tuple[int, int]:
        block = Block.concat(StagedRecords(runs, ranges).blocks())
        return block.nbytes, format.size_on_disk(block)

    return cut_by_size(records, estimate_shard_count(records, target, format.sample_bytes, measure))
