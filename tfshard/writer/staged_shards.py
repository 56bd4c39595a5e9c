"""Plans shards whose records wait in Runs."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from tfshard.codec import Block
from tfshard.format import names
from tfshard.format.manifest import Shard
from tfshard.options import Options
from tfshard.writer.commit import Attempt
from tfshard.writer.cuts import ShardRanges, SplitRecords, cut_split
from tfshard.writer.direct_shards import RollingCuts
from tfshard.writer.formats.shard_format import ShardFormat
from tfshard.writer.runs import RunFolder, RunPart, in_record_order
from tfshard.writer.shard_plan import ShardPlan


@dataclass(frozen=True)
class StagedRecords:
    """Ranges of staged parts, which are copied without being decoded."""

    runs: RunFolder
    ranges: ShardRanges[RunPart]

    def blocks(self) -> Iterator[Block]:
        for part, first, stop in self.ranges:
            yield from self.runs.blocks(part, first, stop)

    def fingerprint(self) -> str:
        return repr(self.ranges)


@dataclass(frozen=True)
class SeriesPlan:
    """Staged records that should fill one shard, and go on into more if they pack worse."""

    name: str
    cuts: RollingCuts
    records: StagedRecords


def plan_staged_shards(
    parts: Iterable[RunPart], runs: RunFolder, commit: str, format: ShardFormat, options: Options
) -> list[ShardPlan | SeriesPlan]:
    """Cuts each split into even shards."""
    by_split = defaultdict(list)
    for part in in_record_order(parts):
        by_split[part.split].append(part)
    plans: list[ShardPlan | SeriesPlan] = []
    for split, split_parts in by_split.items():
        records = SplitRecords(split_parts, runs.offsets)
        shards = cut_split(records, format, options, lambda r: StagedRecords(runs, r).blocks())
        for number, ranges in enumerate(shards):
            staged = StagedRecords(runs, ranges)
            if options.one_pass and not format.keeps_size:  # an estimate sets no bound on a size
                stem = names.series_stem(split, commit, number, len(shards))
                plans.append(
                    SeriesPlan(stem, RollingCuts(split, stem, options.target_size), staged)
                )
            else:
                name = names.shard_name(split, commit, number, len(shards), format.extension)
                plans.append(ShardPlan(name, split, staged))
    return plans


def write_series(
    plan: SeriesPlan, attempt: Attempt, format: ShardFormat, advance: Callable[[int], None]
) -> list[Shard]:
    """Writes a plan's shards and their indexes. `advance` gets record counts."""
    with plan.cuts.open(attempt, format) as writer:
        for block in plan.records.blocks():
            advance(len(block))
            writer.add(block)
        return writer.finish()
