"""The graph of a delete or a compaction: examine shards, replace some, measure, and commit."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

import apache_beam as beam
from apache_beam.metrics import Metrics
from apache_beam.pvalue import AsList, AsSingleton, TaggedOutput

from tfshard.errors import DataError
from tfshard.format.commits import read_current
from tfshard.format.manifest import Manifest, Shard
from tfshard.job.context import JobContext
from tfshard.job.revising.revision import (
    Replacement,
    Reviser,
    Revision,
    begin_revision,
    plan_statistics,
    revised_manifest,
    shards_after,
)
from tfshard.job.steps import reading_step, writing_step
from tfshard.transforms.for_each import COUNTERS, for_each
from tfshard.transforms.measuring import Measure, Measurer
from tfshard.transforms.plain_steps import flat_map_step
from tfshard.transforms.writing import write_step
from tfshard.writer.commit import Attempt, clean_up
from tfshard.writer.shard_plan import shard_files
from tfshard.writer.summary import SumsBySplit, merge_sums


@dataclass(frozen=True)
class _PendingCommit:
    """What the commit needs besides the new shards. Its Attempt has listed all the new files."""

    revision: Revision[Any]
    replacements: Sequence[Replacement]

    @property
    def attempt(self) -> Attempt:
        return self.revision.attempt


class Revise(beam.PTransform):
    """Revises the dataset whose URL is the one element. A dry run only counts."""

    def __init__(self, reviser: Reviser[Any], dry_run: bool, context: JobContext) -> None:
        super().__init__()
        self._reviser, self._dry_run, self._context = reviser, dry_run, context

    def expand(self, output: beam.PCollection) -> beam.PCollection:
        context = self._context
        started = output | "Start" >> flat_map_step(
            start_step, self._reviser, self._dry_run, context
        ).with_outputs("revision", main="tasks")
        examine = for_each(examine_step, context, AsSingleton(started.revision), count=_count)
        replacements = started.tasks | "SpreadTasks" >> beam.GroupByKey() | "Examine" >> examine
        if self._dry_run:
            return replacements
        planned = started.revision | "Plan" >> flat_map_step(
            plan_step, AsList(replacements), context
        ).with_outputs("pending", "writer", "measurer", main="shards")
        shards = AsList(
            planned.shards
            | "SpreadShards" >> beam.GroupByKey()
            | "Write" >> for_each(write_step, context, AsSingleton(planned.writer, None))
        )
        sums = (
            planned.pending
            | "PlanMeasuring" >> flat_map_step(plan_measuring_step, shards, context)
            | Measure(AsSingleton(planned.measurer, None), context)
        )
        return planned.pending | "Commit" >> flat_map_step(
            commit_step, shards, AsList(sums), context
        )


def _count(replacement: Replacement) -> None:
    Metrics.counter(COUNTERS, "records_dropped").inc(replacement.records_dropped)
    Metrics.counter(COUNTERS, "shards_removed").inc(len(replacement.old))
    Metrics.counter(COUNTERS, "shards_written").inc(len(replacement.plans))


def start_step(
    output: str, reviser: Reviser[Any], dry_run: bool, context: JobContext
) -> Iterator[Any]:
    """Finishes any earlier clean-up. Yields the tagged Revision, and the keyed tasks."""
    revision, parent = begin_revision(reviser, context.store, output)
    if not dry_run:
        clean_up(context.store, output, parent)
    yield TaggedOutput("revision", revision)
    yield from ((str(number), task) for number, task in enumerate(reviser.tasks(parent, context)))


@reading_step
def examine_step(task: Any, revision: Revision[Any], context: JobContext) -> list[Replacement]:
    """Returns what replaces a task's shards, unless they stay."""
    replacement = revision.reviser.examine(task, revision, context)
    return [replacement] if replacement.old else []


@reading_step
def plan_step(
    revision: Revision[Any], replacements: Sequence[Replacement], context: JobContext
) -> list[Any]:
    """Claims the output and lists the new files, if there is something to commit."""
    if (parent := _parent_of(revision.attempt)) is None:
        return []
    if not replacements and not revision.reviser.changes_manifest(parent):
        context.state.unchanged = True
        return []
    context.state.attempt = revision.attempt
    revision.attempt.claim()
    return _list_new_files(revision, parent, replacements, context)


@writing_step
def _list_new_files(
    revision: Revision[Any],
    parent: Manifest,
    replacements: Sequence[Replacement],
    context: JobContext,
) -> Iterator[Any]:
    plans = [plan for each in replacements for plan in each.plans]
    measuring = plan_statistics(revision, parent, replacements, shards_after(parent, replacements))
    files = [*shard_files(sorted(plan.name for plan in plans), revision.format), *measuring.added]
    attempt = context.state.attempt = revision.attempt.adding(files)
    context.monitor.expect("write", sum(each.records_kept for each in replacements))
    revision = replace(revision, attempt=attempt)
    yield TaggedOutput("pending", _PendingCommit(revision, replacements))
    yield TaggedOutput("writer", revision)
    yield TaggedOutput("measurer", Measurer(attempt, revision.format))
    yield from ((plan.name, plan) for plan in plans)


@reading_step
def plan_measuring_step(
    pending: _PendingCommit, written: Sequence[Sequence[Shard]], context: JobContext
) -> Iterator[Any]:
    """Yields the keyed MeasureTasks, once the new shards are written."""
    if parent := _parent_of(pending.attempt):
        shards = _all_shards(parent, pending, written)
        measuring = plan_statistics(pending.revision, parent, pending.replacements, shards)
        context.monitor.expect("measure", len(measuring.paths))
        yield from ((str(number), task) for number, task in enumerate(measuring.tasks))


def commit_step(
    pending: _PendingCommit,
    written: Sequence[Sequence[Shard]],
    sums: Sequence[tuple[str, SumsBySplit]],
    context: JobContext,
) -> list[str]:
    """Publishes the manifest, and gives the dataset's URL."""
    revision, replacements = pending.revision, pending.replacements

    def manifest_after(parent: Manifest | None) -> Manifest:
        assert parent
        shards = _all_shards(parent, pending, written)
        measured = plan_statistics(revision, parent, replacements, shards).paths
        manifest = revised_manifest(parent, revision.attempt.commit, shards, measured)
        total = merge_sums(each for _, each in sums)
        return revision.reviser.finish(manifest, parent, replacements, total)

    context.advance("commit", 0)
    revision.attempt.publish(manifest_after)
    return [revision.attempt.output]


def _parent_of(attempt: Attempt) -> Manifest | None:
    """Returns the manifest that is revised, or None if a twin has committed. Raises for a rival."""
    parent, _ = read_current(attempt.store, attempt.output)
    return None if attempt.reconcile() else parent


def _all_shards(
    parent: Manifest, pending: _PendingCommit, written: Sequence[Sequence[Shard]]
) -> list[Shard]:
    """Returns the revised dataset's shards, and refuses them if any record is missing."""
    new, replacements = list(chain.from_iterable(written)), pending.replacements
    expected = sum(each.records_kept for each in replacements)
    if (found := sum(shard.records for shard in new)) != expected:
        raise DataError(f"{found:,} of {expected:,} records were written. Run it again.")
    return shards_after(parent, replacements, new)
