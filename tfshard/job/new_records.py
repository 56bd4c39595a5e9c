"""The records that a job has encoded and not yet committed, for the gate to look at."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import msgspec

from tfshard import storage
from tfshard.checks.description import description_of
from tfshard.checks.drift import DriftSample, sample_groups
from tfshard.checks.sampling import RecordGroup, numbers_by_group, record_groups
from tfshard.codec import Block
from tfshard.codec.buffers import Offsets, int64s, offsets_from
from tfshard.format.manifest import Inputs, Manifest, Shard
from tfshard.format.selection import LocatedDataset
from tfshard.schemas.statistics import Statistics, add_statistics
from tfshard.storage.urls import natural_key
from tfshard.storage.waiting import map_reads
from tfshard.writer.commit import Attempt
from tfshard.writer.formats.shard_format import ShardFormat
from tfshard.writer.runs import RunFolder, RunPart, in_record_order
from tfshard.writer.summary import MergedSummary

_PARTS_AT_ONCE = 16


@dataclass(frozen=True)
class NewRecords:
    """A job's records, of which some may be in shards already, and the others are staged."""

    attempt: Attempt
    format: ShardFormat
    summary: MergedSummary
    shards: Sequence[Shard]
    parts: Sequence[RunPart]

    @cached_property
    def count(self) -> int:
        return sum(s.records for s in self.shards) + sum(part.records for part in self.parts)

    @cached_property
    def statistics(self) -> Mapping[str, Statistics]:
        """Those of all splits together."""
        sums = self.summary.statistics
        return add_statistics(sums[split].total() for split in sorted(sums))

    def sample(self) -> DriftSample:
        """Returns the sample that a dataset of just these records would give."""
        output, runs = self.attempt.output, RunFolder.of(self.attempt)
        written = description_of(output, LocatedDataset(output, self._manifest()))
        groups = []
        for split in sorted({s.split for s in self.shards} | {part.split for part in self.parts}):
            parts = in_record_order(part for part in self.parts if part.split == split)
            groups += record_groups(self.attempt.store, written, split)
            groups += [RecordGroup(sum(p.records for p in parts), partial(_take, runs, parts))]
        return sample_groups(groups, self.format.schema, self.statistics)

    def blocks(self) -> Iterator[Block]:
        """Streams all the records, in no useful order."""
        for shard in self._manifest().shards:
            yield from self.format.read(self.attempt.store, self.attempt.output, shard)
        for part in self.parts:
            yield from RunFolder.of(self.attempt).blocks(part, 0, part.records)

    def _manifest(self) -> Manifest:
        """Returns a manifest of the shards, with the paths that they have for now."""
        shards = tuple(
            msgspec.structs.replace(
                s, path=self._find(s.path), index=s.index and self._find(s.index)
            )
            for s in sorted(self.shards, key=lambda shard: natural_key(shard.path))
        )
        return Manifest(
            written_by="",
            commit=self.attempt.commit,
            job=self.attempt.job,
            format=self.format.name,
            plain_schema=self.format.schema.to_dict(),
            splits=tuple(self.summary.splits),
            shards=shards,
            inputs=Inputs(0, "", 0, ()),
        )

    def _find(self, path: str) -> str:
        """Returns where a file is. A run that died while it committed may have moved it."""
        staged = self.attempt.staged(path)
        return staged if storage.is_local(staged) and self.attempt.store.stat(staged) else path


def _take(runs: RunFolder, parts: Sequence[RunPart], numbers: Offsets) -> Iterator[Block]:
    wanted = numbers_by_group(numbers, offsets_from(int64s([part.records for part in parts])))
    at_once = 1 if storage.is_local(runs.folder) else _PARTS_AT_ONCE
    for start in range(0, len(wanted), at_once):
        some = wanted[start : start + at_once]
        yield from map_reads(lambda own: runs.take(parts[own[0]], own[1]), some, at_once)
