"""The second half of a conversion: from Segments to a committed dataset."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Any

import apache_beam as beam
import msgspec
from apache_beam.metrics import Metrics
from apache_beam.pvalue import AsList, AsSingleton, TaggedOutput

from tfshard.errors import DataError
from tfshard.format.commits import read_current
from tfshard.format.manifest import Manifest, Shard
from tfshard.job.context import JobContext
from tfshard.job.encode import make_run
from tfshard.job.start import JobStart, check_unchanged
from tfshard.job.steps import writing_step
from tfshard.job.survey import Segment
from tfshard.options import Options
from tfshard.transforms.each import each
from tfshard.transforms.surveying import Finder, JobPlan, SurveyInputs
from tfshard.writer import shuffle
from tfshard.writer.commit import Attempt
from tfshard.writer.formats.shard_format import ShardFormat
from tfshard.writer.history import with_history
from tfshard.writer.new_manifest import build_manifest
from tfshard.writer.runs import Part, Run, RunFolder
from tfshard.writer.shard_plan import ShardPlan, finished_shard, planned_files, write_planned_shard
from tfshard.writer.staged_shards import plan_staged_shards
from tfshard.writer.summary import Totals, add_up

COUNTERS = "tfshard"  # the namespace of the Beam counters


@dataclass(frozen=True)
class _ShardWriter:
    """What every shard of a job is written with."""

    attempt: Attempt
    format: ShardFormat


@dataclass(frozen=True)
class _PendingCommit:
    """What the commit needs besides the shards. Its Attempt has listed all the new files."""

    attempt: Attempt
    totals: Totals
    shard_count: int


class Convert(beam.PTransform):
    """From one seed element, which `find` makes input files of, to the output's URL once done."""

    def __init__(self, find: Finder, output: str, context: JobContext) -> None:
        super().__init__()
        self._find, self._output, self._context = find, output, context

    def expand(self, seed: beam.PCollection) -> beam.PCollection:
        context = self._context
        segments, decided = seed | SurveyInputs(self._find, self._output, context)
        job = AsSingleton(decided)
        runs = segments | "Encode" >> each(encode_step, context, job, count=_count_run)
        shuffled = []
        if context.options.shuffle:
            shuffled = [AsList(runs | Shuffle(job, context))]
            runs = runs | "Outline" >> beam.Map(without_parts)
        planned = decided | "Plan" >> beam.FlatMap(
            plan_step, context, AsList(runs), *shuffled
        ).with_outputs("pending", "writer", main="shards")
        writer = AsSingleton(planned.writer, None)  # there is none where there is no shard to write
        shards = (
            planned.shards
            | "SpreadShards" >> beam.GroupByKey()
            | "Assemble" >> each(write_step, context, writer, count=_count_shard)
        )
        return decided | "Commit" >> beam.Map(
            commit_step, AsList(planned.pending), AsList(shards), self._output, context
        )


class Shuffle(beam.PTransform):
    """From Runs in buckets to sorted Runs. Only references to their Parts pass through Beam."""

    def __init__(self, job: AsSingleton, context: JobContext) -> None:
        super().__init__()
        self._job, self._context = job, context

    def expand(self, runs: beam.PCollection) -> beam.PCollection:
        arguments = (self._context, self._job)
        parts = runs | "Parts" >> beam.FlatMap(_by_bucket)
        for number in range(1, shuffle.ROUNDS + 1):
            parts = (
                parts
                | f"Gather{number}" >> beam.GroupByKey()
                | f"PlanRound{number}" >> beam.FlatMap(_plan_round)
                | f"SpreadTasks{number}" >> beam.GroupByKey()
                | f"Round{number}" >> each(spread_step, *arguments)
            )
        return (
            parts
            | "Gather" >> beam.GroupByKey()
            | "PlanSort" >> beam.Map(_plan_sort)
            | "Sort" >> each(sort_step, *arguments)
        )


def _count_run(run: Run) -> None:
    assert run.summary
    Metrics.counter(COUNTERS, "rows").inc(run.summary.rows)
    Metrics.counter(COUNTERS, "bad_rows").inc(run.summary.bad_rows)
    Metrics.counter(COUNTERS, "reused_rows").inc(run.summary.rows if run.reused else 0)


def _count_shard(shard: Shard) -> None:
    Metrics.counter(COUNTERS, "records").inc(shard.records)
    Metrics.counter(COUNTERS, "bytes").inc(shard.bytes)
    Metrics.counter(COUNTERS, "shards").inc()


def without_parts(run: Run) -> Run:
    """Keeps only a Run's summary. The Parts of all buckets would fill the planner's memory."""
    return msgspec.structs.replace(run, parts=())


def _by_bucket(run: Run) -> Iterator[tuple[str, list[Part]]]:
    return _keyed(run.parts)


def _keyed(parts: Iterable[Part]) -> Iterator[tuple[str, list[Part]]]:
    buckets: dict[str, list[Part]] = {}
    for part in parts:
        buckets.setdefault(shuffle.bucket_of(part), []).append(part)
    return iter(buckets.items())


def _plan_round(bucket: tuple[str, Iterable[list[Part]]]) -> list[Any]:
    return [(task.name, task) for task in shuffle.plan_round(chain.from_iterable(bucket[1]))]


def _plan_sort(bucket: tuple[str, Iterable[list[Part]]]) -> tuple[str, list[shuffle.Task]]:
    return bucket[0], [shuffle.plan_sort(chain.from_iterable(bucket[1]))]


def _runs(job: JobPlan) -> RunFolder:
    assert job.attempt
    return RunFolder.of(job.attempt)


@writing_step
def encode_step(segment: Segment, job: JobPlan, context: JobContext) -> list[Run]:
    """Encodes a segment into a Run."""
    if job.encoding is None or segment.table:  # a --zip table is read by the others
        return []
    return [make_run(segment, job.encoding, context, _runs(job))]


def spread_step(
    task: shuffle.Task, job: JobPlan, context: JobContext
) -> list[tuple[str, list[Part]]]:
    """Cuts a bucket into smaller ones if it is too large to sort."""
    if task.depth == task.parts[0].depth:
        return list(_keyed(task.parts))
    context.advance("spread", 1)
    return [bucket for run in _run_task(task, job) for bucket in _by_bucket(run)]


def sort_step(task: shuffle.Task, job: JobPlan, context: JobContext) -> list[Run]:
    """Sorts a bucket's records by their keys."""
    runs = _run_task(task, job)
    context.advance("shuffle", sum(part.records for part in task.parts))
    return runs


@writing_step
def _run_task(task: shuffle.Task, job: JobPlan) -> list[Run]:
    return [shuffle.run_task(task, _runs(job))]


def plan_step(
    job: JobPlan, context: JobContext, runs: Sequence[Run], shuffled: Sequence[Run] | None = None
) -> list[Any]:
    """Adds up the segments' summaries, and plans the shards."""
    return _plan_shards(runs, job, context, runs if shuffled is None else shuffled)


@writing_step
def _plan_shards(
    encoded: Sequence[Run], job: JobPlan, context: JobContext, staged: Sequence[Run]
) -> Iterator[Any]:
    attempt, options = job.attempt, context.options
    if attempt is None or job.encoding is None:
        return
    previous = read_current(attempt.store, attempt.output)[0] if options.append else None
    # After a twin's commit some Runs are missing, and their plan would spoil its shards.
    if attempt.reconcile():
        return
    schema = job.encoding.mapping.schema
    summaries = [run.summary for run in sorted(encoded, key=_name) if run.summary]
    totals = add_up(summaries, attempt, options, schema, previous)
    format = context.shard_format(schema, totals.features_with_nulls)
    parts = [part for run in sorted(staged, key=_name) for part in run.parts]
    plans = plan_staged_shards(parts, _runs(job), attempt.commit, format, options)
    context.monitor.expect("write", sum(part.records for part in parts))
    files = [*job.started.inputs.lists, *totals.bad_rows.files, *planned_files(plans, format)]
    attempt = context.state.attempt = attempt.adding(files)
    yield TaggedOutput("pending", _PendingCommit(attempt, totals, len(plans)))
    yield TaggedOutput("writer", _ShardWriter(attempt, format))
    yield from ((plan.name, plan) for plan in plans)


def _name(run: Run) -> str:
    return run.name


@writing_step
def write_step(plan: ShardPlan, writer: _ShardWriter, context: JobContext) -> list[Shard]:
    """Writes a shard, unless an earlier run has."""
    advance = partial(context.advance, "write")
    if shard := finished_shard(plan, writer.attempt):
        advance(shard.records)
        context.state.reused_shards.append(shard.path)
        return [shard]
    return [write_planned_shard(plan, writer.attempt, writer.format, advance)]


def commit_step(
    job: JobPlan,
    pending: Sequence[_PendingCommit],
    shards: Sequence[Shard],
    output: str,
    context: JobContext,
) -> str:
    """Publishes the manifest, unless the output already holds this job's result."""
    for commit in pending:
        context.advance("commit", 0)
        if _inputs_are_unchanged(job.started, commit):
            commit.attempt.publish(partial(_manifest, job, commit, shards, context.options))
    return output


@writing_step
def _inputs_are_unchanged(started: JobStart, commit: _PendingCommit) -> list[bool]:
    check_unchanged(started)
    return [True]


def _manifest(
    job: JobPlan,
    commit: _PendingCommit,
    shards: Sequence[Shard],
    options: Options,
    parent: Manifest | None,
) -> Manifest:
    if len(shards) != commit.shard_count:
        raise DataError(
            f"{len(shards):,} of {commit.shard_count:,} shards were written. Run it again."
        )
    assert job.encoding
    started, mapping = job.started, job.encoding.mapping
    warnings = [*started.warnings, *job.encoding.layout.warnings, *mapping.warnings]
    manifest = build_manifest(
        parent,
        commit.attempt,
        options,
        mapping.schema,
        started.inputs,
        commit.totals,
        shards,
        warnings,
    )
    return with_history(manifest, started.history) if started.history else manifest
