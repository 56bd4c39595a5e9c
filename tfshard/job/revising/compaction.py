"""tfshard compact: joins runs of small shards into fewer, even ones, or onto a neighbour."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from typing import NamedTuple

import numpy as np

from tfshard.codec import Block
from tfshard.codec.buffers import Offsets
from tfshard.format.commits import with_commit_logged
from tfshard.format.manifest import Manifest, Shard
from tfshard.format.names import revised_shard_name
from tfshard.job.context import JobContext
from tfshard.job.revising.revision import Replacement, Revision
from tfshard.reader.shard_reader import ShardReader
from tfshard.storage import Store
from tfshard.writer.cuts import ShardRanges, SplitRecords, cut_by_size, estimate_shard_count
from tfshard.writer.formats.shard_format import ShardFormat
from tfshard.writer.shard_plan import ShardPlan
from tfshard.writer.summary import SumsBySplit

Neighbours = tuple[Shard, ...]  # in one split

_FULL_SIZE = 0.75  # times the target, from which on a shard is not small
_MAX_SIZE = 1.2  # times the target, up to which a full shard takes in its small neighbours
# An estimate aims this far above the target. If it erred towards one shard too many, the next
# compaction would join the same records again.
_ESTIMATE_SLACK = 1.15


class _OldShard(NamedTuple):
    """A shard as a part of SplitRecords, whose sizes are then those on disk."""

    shard: Shard
    records: int
    size: int


@dataclass(frozen=True)
class _JoinedRecords:
    """Ranges of the records of old shards."""

    store: Store
    folder: str
    format: ShardFormat
    ranges: ShardRanges[_OldShard]

    def blocks(self) -> Iterator[Block]:
        for old, first, stop in self.ranges:
            start = 0
            for block in self.format.read(self.store, self.folder, old.shard):
                if first < start + len(block):
                    yield block.slice(max(0, first - start), stop - start)
                start += len(block)
                if stop <= start and stop < old.records:  # a whole shard is checked at its end
                    break

    def fingerprint(self) -> str:
        return repr(self.ranges)


@dataclass(frozen=True)
class Compaction:
    """The Reviser that changes only where shards end."""

    target: int  # a shard's size on disk

    def tasks(self, parent: Manifest, context: JobContext) -> Iterator[Neighbours]:
        for split in parent.splits:
            groups = self._groups(shard for shard in parent.shards if shard.split == split)
            yield from (group for group in groups if self._shard_count(group) < len(group))

    def _is_small(self, shard: Shard) -> bool:
        return shard.bytes < _FULL_SIZE * self.target

    def _groups(self, shards: Iterable[Shard]) -> list[Neighbours]:
        """Returns each full shard with the runs of small ones that fit in, and each other run."""
        groups: list[Neighbours] = []
        for is_small, alike in groupby(shards, self._is_small):
            for group in [tuple(alike)] if is_small else zip(alike):
                if groups and _size(groups[-1] + group) <= _MAX_SIZE * self.target:
                    groups[-1] += group
                else:
                    groups.append(group)
        return groups

    def _shard_count(self, group: Neighbours) -> int:
        return math.ceil(_size(group) / self.target) if all(map(self._is_small, group)) else 1

    def examine(
        self, task: Neighbours, revision: Revision[Neighbours], context: JobContext
    ) -> Replacement:
        attempt, format = revision.attempt, revision.format
        joined = partial(_JoinedRecords, attempt.store, attempt.output, format)
        parts = [_OldShard(shard, shard.records, shard.bytes) for shard in task]
        records = SplitRecords(parts, partial(_offsets_on_disk, attempt.store, attempt.output))

        def measure(ranges: ShardRanges[_OldShard]) -> tuple[int, int]:
            before = sum(old.size * (stop - first) / old.records for old, first, stop in ranges)
            return math.ceil(before), format.size_on_disk(Block.concat(joined(ranges).blocks()))

        count, sample = self._shard_count(task), format.sample_bytes // 4
        # Tiny shards pack badly, so their records take less room once they are joined.
        if count > 1 and not format.keeps_size and records.bytes < sample * len(task):
            target = round(self.target * _ESTIMATE_SLACK)
            count = min(count, estimate_shard_count(records, target, sample, measure))
        plans = (
            ShardPlan(revised_shard_name(old.path, attempt.commit), old.split, joined(ranges))
            for old, ranges in zip(task, cut_by_size(records, count), strict=False)
        )
        return Replacement(task, tuple(plans))

    def changes_manifest(self, parent: Manifest) -> bool:
        return False

    def shards_to_measure(self, parent: Manifest, replacements: Sequence[Replacement]) -> set[str]:
        return {
            plan.name
            for each in replacements
            if any(shard.path in parent.shard_statistics for shard in each.old)
            for plan in each.plans
        }

    def finish(
        self,
        manifest: Manifest,
        parent: Manifest,
        replacements: Sequence[Replacement],
        sums: SumsBySplit,
    ) -> Manifest:
        return with_commit_logged(manifest, parent, "compact")


def _size(shards: Neighbours) -> int:
    return sum(shard.bytes for shard in shards)


def _offsets_on_disk(store: Store, folder: str, old: _OldShard) -> Offsets:
    """Returns each record's offset in its file. If that is packed, it is only a proportion."""
    if old.shard.index is None:
        return np.linspace(0, old.size, old.records + 1).astype(np.int64)
    reader = ShardReader.alone(store, folder, old.shard)
    reader.check_index()
    offsets = reader.entries(0, old.records + 1)["offset"]
    scaled: Offsets = np.rint(offsets * (old.size / offsets[-1])).astype(np.int64)
    return scaled
