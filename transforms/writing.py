"""The second half of a conversion: from segments to a committed dataset."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Any

import apache_beam as beam
from apache_beam.metrics import Metrics
from apache_beam.pvalue import AsList, AsSingleton, TaggedOutput

from tfshard.errors import DataError
from tfshard.format.commits import read_current
from tfshard.format.manifest import Inputs, Manifest, Shard
from tfshard.job.context import JobContext
from tfshard.job.history.input_lists import check_inputs_unchanged
from tfshard.job.staging import stage_segment
from tfshard.job.steps import writing_step
from tfshard.job.survey import Segment
from tfshard.transforms.for_each import for_each
from tfshard.transforms.surveying import InputFinder, JobPlan, SurveyInputs
from tfshard.writer import shuffle
from tfshard.writer.commit import Attempt
from tfshard.writer.formats.shard_format import ShardFormat
from tfshard.writer.history import with_history
from tfshard.writer.new_manifest import build_manifest
from tfshard.writer.runs import RunFolder, RunPart
from tfshard.writer.shard_plan import ShardPlan, finished_shard, planned_files, write_planned_shard
from tfshard.writer.staged_shards import plan_staged_shards
from tfshard.writer.summary import SegmentSummary, Totals, add_up

COUNTERS = "tfshard"  # the namespace of the Beam counters

StagedParts = Sequence[RunPart]  # those of one Run
Bucket = tuple[str, Iterable[StagedParts]]  # of a shuffle, by its name


@dataclass(frozen=True)
class _EncodedSegment:
    """A segment's summary, which goes through the graph apart from its records."""

    key: tuple[int, int]
    summary: SegmentSummary
    reused: bool  # an earlier run had staged it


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
    """Converts the inputs that `find` makes of one element, and gives the output's URL."""

    def __init__(self, find: InputFinder, output: str, context: JobContext) -> None:
        super().__init__()
        self._find, self._output, self._context = find, output, context

    def expand(self, given: beam.PCollection) -> beam.PCollection:
        context = self._context
        segments, job_plan = given | SurveyInputs(self._find, self._output, context)
        job = AsSingleton(job_plan)
        encode = for_each(encode_step, context, job, count=_count_segment)
        encoded = segments | "Encode" >> encode.with_outputs("parts", main="summaries")
        parts = encoded.parts | Shuffle(job, context) if context.options.shuffle else encoded.parts
        planned = job_plan | "Plan" >> beam.FlatMap(
            plan_shards_step, AsList(encoded.summaries), AsList(parts), context
        ).with_outputs("pending", "writer", main="shards")
        writer = AsSingleton(planned.writer, None)  # there is none where there is no shard to write
        shards = (
            planned.shards
            | "SpreadShards" >> beam.GroupByKey()
            | "Assemble" >> for_each(write_step, context, writer, count=_count_shard)
        )
        return job_plan | "Commit" >> beam.Map(
            commit_step, AsList(planned.pending), AsList(shards), self._output, context
        )


class Shuffle(beam.PTransform):
    """Sorts staged records by their keys. Only references to their parts pass through Beam."""

    def __init__(self, job: AsSingleton, context: JobContext) -> None:
        super().__init__()
        self._job, self._context = job, context

    def expand(self, staged: beam.PCollection) -> beam.PCollection:
        arguments = (self._context, self._job)
        parts = staged | "Parts" >> beam.FlatMap(shuffle.by_bucket)
        for number in range(1, shuffle.ROUNDS + 1):
            parts = (
                parts
                | f"Gather{number}" >> beam.GroupByKey()
                | f"PlanRound{number}" >> beam.FlatMap(_plan_round)
                | f"SpreadTasks{number}" >> beam.GroupByKey()
                | f"Round{number}" >> for_each(spread_step, *arguments)
            )
        return (
            parts
            | "Gather" >> beam.GroupByKey()
            | "PlanSort" >> beam.Map(_plan_sort)
            | "Sort" >> for_each(sort_step, *arguments)
        )


def _count_segment(segment: _EncodedSegment) -> None:
    Metrics.counter(COUNTERS, "rows").inc(segment.summary.rows)
    Metrics.counter(COUNTERS, "bad_rows").inc(segment.summary.bad_rows)
    Metrics.counter(COUNTERS, "reused_rows").inc(segment.summary.rows if segment.reused else 0)


def _count_shard(shard: Shard) -> None:
    Metrics.counter(COUNTERS, "records").inc(shard.records)
    Metrics.counter(COUNTERS, "bytes").inc(shard.bytes)
    Metrics.counter(COUNTERS, "shards").inc()


def _plan_round(bucket: Bucket) -> list[tuple[str, shuffle.BucketTask]]:
    return [(task.name, task) for task in shuffle.plan_round(chain.from_iterable(bucket[1]))]


def _plan_sort(bucket: Bucket) -> tuple[str, list[shuffle.BucketTask]]:
    return bucket[0], [shuffle.plan_sort(chain.from_iterable(bucket[1]))]


def _runs(job: JobPlan) -> RunFolder:
    assert job.attempt
    return RunFolder.of(job.attempt)


@writing_step
def encode_step(
    segment: Segment, job: JobPlan, context: JobContext
) -> list[_EncodedSegment | TaggedOutput]:
    """Stages a segment's records. Returns its summary, and apart from that its parts."""
    if job.encoding is None or segment.table:  # a --zip table is read by the others
        return []
    run = stage_segment(segment, job.encoding, context, _runs(job))
    assert run.summary
    return [_EncodedSegment(segment.key, run.summary, run.reused), TaggedOutput("parts", run.parts)]


def spread_step(
    task: shuffle.BucketTask, job: JobPlan, context: JobContext
) -> list[tuple[str, list[RunPart]]]:
    """Cuts a bucket into smaller ones if it is too large to sort."""
    if task.depth == task.parts[0].depth:
        return shuffle.by_bucket(task.parts)
    context.advance("spread", 1)
    return shuffle.by_bucket(chain.from_iterable(_run_task(task, job)))


def sort_step(task: shuffle.BucketTask, job: JobPlan, context: JobContext) -> list[StagedParts]:
    """Sorts a bucket's records by their keys."""
    staged = _run_task(task, job)
    context.advance("shuffle", sum(part.records for part in task.parts))
    return staged


@writing_step
def _run_task(task: shuffle.BucketTask, job: JobPlan) -> list[StagedParts]:
    return [shuffle.run_task(task, _runs(job)).parts]


@writing_step
def plan_shards_step(
    job: JobPlan,
    segments: Sequence[_EncodedSegment],
    staged: Sequence[StagedParts],
    context: JobContext,
) -> Iterator[Any]:
    """Adds up the segments' summaries, plans the shards, and lists the commit's new files."""
    attempt, options = job.attempt, context.options
    if attempt is None or job.encoding is None:
        return
    previous = read_current(attempt.store, attempt.output)[0] if options.append else None
    # After a twin's commit some Runs are missing, and their plan would spoil its shards.
    if attempt.reconcile():
        return
    schema = job.encoding.mapping.schema
    summaries = [segment.summary for segment in sorted(segments, key=lambda segment: segment.key)]
    totals = add_up(summaries, attempt, options, schema, previous)
    format = context.shard_format(schema, totals.features_with_nulls)
    parts = list(chain.from_iterable(staged))
    plans = plan_staged_shards(parts, _runs(job), attempt.commit, format, options)
    context.monitor.expect("write", sum(part.records for part in parts))
    files = [*job.started.inputs.lists, *totals.bad_rows.files, *planned_files(plans, format)]
    attempt = context.state.attempt = attempt.adding(files)
    yield TaggedOutput("pending", _PendingCommit(attempt, totals, len(plans)))
    yield TaggedOutput("writer", _ShardWriter(attempt, format))
    yield from ((plan.name, plan) for plan in plans)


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
    if not pending or job.encoding is None:
        return output
    commit, started, encoding = pending[0], job.started, job.encoding

    def manifest_after(parent: Manifest | None) -> Manifest:
        if len(shards) != commit.shard_count:
            raise DataError(
                f"{len(shards):,} of {commit.shard_count:,} shards were written. Run it again."
            )
        options, schema = context.options, encoding.mapping.schema
        warnings = [*started.warnings, *encoding.warnings]
        manifest = build_manifest(
            parent, commit.attempt, options, schema, started.inputs, commit.totals, shards, warnings
        )
        return with_history(manifest, started.history) if started.history else manifest

    context.advance("commit", 0)
    if _check_inputs(commit, started.inputs):
        commit.attempt.publish(manifest_after)
    return output


@writing_step
def _check_inputs(commit: _PendingCommit, inputs: Inputs) -> list[bool]:
    """Refuses an input that has changed. Its one result tells that no twin has committed."""
    check_inputs_unchanged(commit.attempt, inputs)
    return [True]
