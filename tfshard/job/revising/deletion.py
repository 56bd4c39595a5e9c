"""tfshard delete: finds the records that meet a condition, and writes their shards without them."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import msgspec
import numpy as np

from tfshard.amounts import counted
from tfshard.codec import Block, RecordError
from tfshard.errors import DataError
from tfshard.format.commits import digest_of, with_commit_logged
from tfshard.format.manifest import Manifest, Origin, Shard
from tfshard.format.names import revised_shard_name
from tfshard.format.origins import Counts, origins_of, span_records, with_span_records
from tfshard.job.context import JobContext
from tfshard.job.quoted_values import warnings_with_values
from tfshard.job.record_condition import RecordCondition
from tfshard.job.revising.revision import Replacement, Revision
from tfshard.reader.shard_reader import locate_file
from tfshard.storage import Store
from tfshard.storage.urls import display_url
from tfshard.where.evaluation import Mask
from tfshard.where.parsing import parse_condition
from tfshard.writer.formats.shard_format import ShardFormat
from tfshard.writer.shard_plan import ShardPlan
from tfshard.writer.shard_statistics import total_statistics
from tfshard.writer.summary import SumsBySplit


@dataclass(frozen=True)
class SearchTask:
    """One shard to search, with the spans that its records belong to."""

    shard: Shard
    first_span: int
    span_stops: Counts  # in the shard's records, for each span from that one on but the last


@dataclass(frozen=True)
class _SurvivingRecords:
    """The records of a shard that do not meet a condition."""

    store: Store
    folder: str
    format: ShardFormat
    shard: Shard
    condition: RecordCondition

    def tested(self) -> Iterator[tuple[Block, Mask]]:
        """Streams all of the shard's records, with those marked that meet the condition."""
        done = 0
        for block in self.format.read(self.store, self.folder, self.shard):
            try:
                yield block, self.condition.matches(block)
            except RecordError as error:
                url = display_url(locate_file(self.folder, self.shard.path))
                raise DataError(
                    f"{url}, record {done + error.row:,}: {error.reason}. Restore the shard."
                ) from None
            done += len(block)

    def blocks(self) -> Iterator[Block]:
        for block, matches in self.tested():
            if not matches.all():
                yield block.take(np.flatnonzero(~matches)) if matches.any() else block

    def fingerprint(self) -> str:
        return repr(self.shard)


@dataclass(frozen=True)
class Deletion:
    """The Reviser that removes the records that meet a condition, and remembers that."""

    where: str

    def tasks(self, parent: Manifest, context: JobContext) -> Iterator[SearchTask]:
        context.monitor.expect("search", parent.records)
        origins = origins_of(parent)
        stops = {split: span_records(origins, split).cumsum() for split in parent.splits}
        passed: Counter[str] = Counter()
        for shard in parent.shards:
            own, start = stops[shard.split], passed[shard.split]
            passed[shard.split] += shard.records
            first, last = own.searchsorted([start, start + shard.records - 1], "right")
            yield SearchTask(shard, int(first), own[first:last] - start)

    def examine(
        self, task: SearchTask, revision: Revision[SearchTask], context: JobContext
    ) -> Replacement:
        attempt, format, shard = revision.attempt, revision.format, task.shard
        condition = RecordCondition([self.where], format.schema)
        records = _SurvivingRecords(attempt.store, attempt.output, format, shard, condition)
        by_span, done = np.zeros(len(task.span_stops) + 1, np.int64), 0
        for block, matches in records.tested():
            spans = task.span_stops.searchsorted(np.flatnonzero(matches) + done, "right")
            by_span += np.bincount(spans, minlength=len(by_span))
            done += len(block)
            context.advance("search", len(block))
        if not by_span.any():
            return Replacement((), ())
        dropped = {task.first_span + at: int(by_span[at]) for at in by_span.nonzero()[0].tolist()}
        plan = ShardPlan(revised_shard_name(shard.path, attempt.commit), shard.split, records)
        return Replacement((shard,), (plan,) if by_span.sum() < shard.records else (), dropped)

    def changes_manifest(self, parent: Manifest) -> bool:
        return self._is_new_to(parent) or bool(warnings_with_values(parent.warnings, parent))

    def _is_new_to(self, parent: Manifest) -> bool:
        return parse_condition(self.where) not in map(parse_condition, parent.deleted)

    def shards_to_measure(self, parent: Manifest, replacements: Sequence[Replacement]) -> set[str]:
        new = {plan.name for each in replacements for plan in each.plans}
        return new | {shard.path for shard in parent.shards} if replacements else set()

    def finish(
        self,
        manifest: Manifest,
        parent: Manifest,
        replacements: Sequence[Replacement],
        sums: SumsBySplit,
    ) -> Manifest:
        # Even if no record went, a warning may quote a bad row, or one that was left out.
        earlier, own = _warnings_without_values(parent)
        manifest = msgspec.structs.replace(
            manifest,
            # The conversion that made the dataset must no longer take it for its own result.
            job=digest_of(parent.job, self.where),
            statistics=total_statistics(sums) if replacements else parent.statistics,
            warnings=(*earlier, *own),
            earlier_warnings=len(earlier),
            origins=_origins_without(manifest.origins, parent.splits, replacements),
            deleted=(*parent.deleted, *[self.where] * self._is_new_to(parent)),
        )
        dropped = parent.records - manifest.records
        return with_commit_logged(manifest, parent, "delete", records_dropped=dropped)


def _origins_without(
    origins: Sequence[Origin], splits: Sequence[str], replacements: Sequence[Replacement]
) -> tuple[Origin, ...]:
    if not origins:
        return ()
    records = {split: span_records(origins, split) for split in sorted(splits)}
    for each in replacements:
        records[each.old[0].split][list(each.dropped)] -= list(each.dropped.values())
    return with_span_records(origins, records)


def _warnings_without_values(parent: Manifest) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Returns the warnings that quote only the dataset's names, and one about any others."""
    dropped = set(warnings_with_values(parent.warnings, parent))
    kept = tuple(warning for warning in parent.warnings if warning not in dropped)
    if not (count := len(parent.warnings) - len(kept)):
        return kept, ()
    return kept, (
        f"dropped {counted(count, 'warning')} of earlier jobs from the manifest, since a deleted "
        "value may be quoted there.",
    )
