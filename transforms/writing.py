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
from tfshard.job.dedup.search import DedupOutcome, Duplicates
from tfshard.job.gate import GateFailure, check_gate
from tfshard.job.history.input_lists import check_inputs_unchanged
from tfshard.job.new_records import NewRecords
from tfshard.job.pending_commit import PendingCommit, PlanResults, manifest_after
from tfshard.job.routes import Foresight
from tfshard.job.start import JobStart
from tfshard.job.steps import writing_step
from tfshard.job.survey import Segment
from tfshard.job.write_plan import Forecast, WritePlan, forecast_segment, plan_writing
from tfshard.job.write_task import run_write_task
from tfshard.transforms.deduplicating import Deduplicate
from tfshard.transforms.for_each import COUNTERS, for_each
from tfshard.transforms.merging import merged_by_key
from tfshard.transforms.packing import Pack
from tfshard.transforms.plain_steps import flat_map_step, map_step
from tfshard.transforms.surveying import JobPlan, SurveyInputs
from tfshard.transforms.sync_statistics import MeasureSync
from tfshard.writer import shuffle
from tfshard.writer.commit import Attempt
from tfshard.writer.formats.shard_format import ShardFormat
from tfshard.writer.record_sizes import SegmentKey
from tfshard.writer.runs import RunFolder, RunPart
from tfshard.writer.shard_plan import ShardPlan, finished_shard, shard_files, write_planned_shard
from tfshard.writer.staged_shards import SeriesPlan, plan_staged_shards, write_series
from tfshard.writer.summary import MergedSummary, add_up, merge_summaries

StagedParts = Sequence[RunPart]  # those of one Run
Bucket = tuple[str, Iterable[StagedParts]]  # of a shuffle, by its name


@dataclass(frozen=True)
class _Assignment:
    """A WriteTask, by its first segment's key, with all the segments that it reads."""

    first: SegmentKey
    segments: dict[SegmentKey, Segment]


@dataclass(frozen=True)
class _TaskResult:
    """What a WriteTask read and wrote. Its summary and staged parts take other ways."""

    rows: int
    bad_rows: int
    shards: Sequence[Shard]
    reused: bool  # an earlier run had done it
    left_out: int
    packed_spans: Sequence[bytes]


@dataclass(frozen=True)
class _ShardWriter:
    """What every shard of a job is written with."""

    attempt: Attempt
    format: ShardFormat


class Convert(beam.PTransform):
    """Converts the inputs that `start` finds in one element, and gives the output's URL."""

    def __init__(self, start: beam.PTransform, output: str, context: JobContext) -> None:
        super().__init__()
        self._start, self._output, self._context = start, output, context

    def expand(self, given: beam.PCollection) -> beam.PCollection:
        context = self._context
        segments, job_plan = given | SurveyInputs(self._start, context)
        job = AsSingleton(job_plan)
        forecasts = segments | "Forecast" >> for_each(forecast_step, context, job)
        tasks = AsSingleton(
            job_plan | "PlanTasks" >> map_step(plan_tasks_step, AsList(forecasts), context)
        )
        encode = for_each(encode_step, context, job, tasks, count=_count_task)
        staged_as = ["runs"] if context.options.dedup else ["parts", "summaries"]
        encoded = (
            segments
            | "Assign" >> flat_map_step(assign_step, tasks)
            | "SpreadTasks" >> beam.GroupByKey()
            | "GatherSegments" >> map_step(gather_step)
            | "Encode" >> encode.with_outputs(*staged_as, main="results")
        )
        if context.options.dedup:
            parts, summaries, found = encoded.runs | Deduplicate(job_plan, context)
            duplicates: Any = AsList(found)
        else:
            parts, summaries, duplicates = encoded.parts, encoded.summaries, ()
        if context.options.shuffle:
            parts = parts | Shuffle(job, context)
        if context.options.pack:
            parts, packed = parts | Pack(job_plan, context)
            summaries = (summaries, packed) | "AllSummaries" >> beam.Flatten()
        summary = summaries | "MergeSummaries" >> merged_by_key(merge_summaries)
        gathered = AsList(summary), AsList(encoded.results), AsList(parts), duplicates
        planned = job_plan | "Plan" >> flat_map_step(
            plan_shards_step, *gathered, context
        ).with_outputs("pending", "writer", main="shards")
        writer = AsSingleton(planned.writer, None)  # there is none where there is no shard to write
        shards = (
            planned.shards
            | "SpreadShards" >> beam.GroupByKey()
            | "Assemble" >> for_each(write_step, context, writer, count=_count_shards)
        )
        pending = planned.pending
        if context.options.sync:
            pending = pending | MeasureSync(job, AsList(shards), context)
        return job_plan | "Commit" >> map_step(
            commit_step, AsList(pending), AsList(shards), self._output, context
        ).with_output_types(str)


class Shuffle(beam.PTransform):
    """Sorts staged records by their keys. Only references to their parts pass through Beam."""

    def __init__(self, job: AsSingleton, context: JobContext) -> None:
        super().__init__()
        self._job, self._context = job, context

    def expand(self, staged: beam.PCollection) -> beam.PCollection:
        arguments = (self._context, self._job)
        parts = staged | "Parts" >> flat_map_step(shuffle.by_bucket)
        for number in range(1, shuffle.ROUNDS + 1):
            parts = (
                parts
                | f"Gather{number}" >> beam.GroupByKey()
                | f"PlanRound{number}" >> flat_map_step(_plan_round)
                | f"SpreadBuckets{number}" >> beam.GroupByKey()
                | f"Round{number}" >> for_each(spread_step, *arguments)
            )
        return (
            parts
            | "Gather" >> beam.GroupByKey()
            | "PlanSort" >> map_step(_plan_sort)
            | "Sort" >> for_each(sort_step, *arguments)
        )


def _count_task(result: _TaskResult) -> None:
    Metrics.counter(COUNTERS, "rows").inc(result.rows)
    Metrics.counter(COUNTERS, "bad_rows").inc(result.bad_rows)
    Metrics.counter(COUNTERS, "reused_rows").inc(result.rows if result.reused else 0)
    _count_shards(result.shards)


def _count_shards(shards: Sequence[Shard]) -> None:
    Metrics.counter(COUNTERS, "records").inc(sum(shard.records for shard in shards))
    Metrics.counter(COUNTERS, "bytes").inc(sum(shard.bytes for shard in shards))
    Metrics.counter(COUNTERS, "shards").inc(len(shards))


def _plan_round(bucket: Bucket) -> list[tuple[str, shuffle.BucketTask]]:
    return [(task.name, task) for task in shuffle.plan_round(chain.from_iterable(bucket[1]))]


def _plan_sort(bucket: Bucket) -> tuple[str, list[shuffle.BucketTask]]:
    return bucket[0], [shuffle.plan_sort(chain.from_iterable(bucket[1]))]


def _runs(job: JobPlan) -> RunFolder:
    assert job.attempt
    return RunFolder.of(job.attempt)


def forecast_step(segment: Segment, job: JobPlan, context: JobContext) -> list[Forecast]:
    """Sizes or samples a segment's records, if the job's route needs that."""
    # A --zip table is read by the others.
    if segment.table or job.foresight in (Foresight.NONE, Foresight.ROW_COUNTS):
        return []
    return _forecast(segment, job, context)


@writing_step
def _forecast(segment: Segment, job: JobPlan, context: JobContext) -> Iterator[Forecast]:
    assert job.encoding and job.attempt
    return forecast_segment(segment, job.encoding, job.foresight, job.attempt, context)


def plan_tasks_step(
    job: JobPlan, forecasts: Sequence[Forecast], context: JobContext
) -> WritePlan | None:
    """Decides which task writes which shards. None: there is nothing to do."""
    if job.encoding is None or not job.encoding.layout.segment_positions:
        return None
    if job.foresight is Foresight.NONE:
        return WritePlan()
    return next(iter(_plan_tasks(job, forecasts, context)), None)


@writing_step
def _plan_tasks(
    job: JobPlan, forecasts: Sequence[Forecast], context: JobContext
) -> list[WritePlan]:
    assert job.encoding and job.attempt
    if job.attempt.reconcile():  # after a twin's commit some forecasts are missing
        return []
    return [plan_writing(forecasts, job.encoding, job.foresight, job.attempt, context)]


def assign_step(
    keyed: tuple[str, Iterable[Segment]], tasks: WritePlan | None
) -> Iterator[tuple[str, tuple[SegmentKey, Segment]]]:
    """Sends a segment to each task that reads it."""
    for segment in keyed[1]:
        if tasks and not segment.table:
            yield from ((str(first), (first, segment)) for first in tasks.reading(segment.key))


def gather_step(
    keyed: tuple[str, Iterable[tuple[SegmentKey, Segment]]],
) -> tuple[str, list[_Assignment]]:
    """Makes one element of all that was sent to a task."""
    firsts, segments = zip(*keyed[1], strict=True)
    return keyed[0], [_Assignment(firsts[0], {segment.key: segment for segment in segments})]


@writing_step
def encode_step(
    assigned: _Assignment, job: JobPlan, tasks: WritePlan, context: JobContext
) -> list[_TaskResult | TaggedOutput]:
    """Runs a WriteTask. Returns its result, and apart from that its summary and staged parts.

    With --dedup it gives the whole Run in place of those two, as both may yet change.
    """
    assert job.encoding and job.attempt
    task = tasks.task(assigned.first)
    run = run_write_task(task, assigned.segments, job.encoding, job.attempt, context, job.key)
    keys = (work.key for work in task.segments)
    summary = merge_summaries(list(map(MergedSummary.of, keys, run.summaries)))
    left_out = sum(each.left_out for each in run.summaries)
    spans = [each.packed_spans for each in run.summaries]
    result = _TaskResult(summary.rows, summary.bad_rows, run.shards, run.reused, left_out, spans)
    if job.key:
        return [result, TaggedOutput("runs", (run.name, (assigned.first, run)))]
    return [result, TaggedOutput("summaries", ("", summary)), TaggedOutput("parts", run.parts)]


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
    merged: Sequence[tuple[str, MergedSummary]],
    results: Sequence[_TaskResult],
    staged: Sequence[StagedParts],
    duplicates: Sequence[Duplicates],
    context: JobContext,
) -> Iterator[Any]:
    """Finds the totals, plans the staged shards, and lists the new files."""
    attempt, options = job.attempt, context.options
    if attempt is None or job.encoding is None:
        return
    previous = read_current(attempt.store, attempt.output)[0] if options.extends else None
    # After a twin's commit some Runs are missing, and their plan would spoil its shards.
    if attempt.reconcile():
        return
    schema = job.encoding.mapping.schema
    summary = merge_summaries([each for _, each in merged])
    if summary.rows != job.encoding.layout.rows:
        raise DataError(
            f"{summary.rows:,} of {job.encoding.layout.rows:,} rows were encoded. Run it again."
        )
    keeps_schema = job.started.previous_schema is not None
    totals = add_up(summary, attempt, options, schema, previous if keeps_schema else None)
    format = context.shard_format(schema, totals.features_with_nulls)
    parts = list(chain.from_iterable(staged))
    direct = [shard for result in results for shard in result.shards]
    new = NewRecords(attempt, format, summary, direct, parts)
    if context.expectations and (failure := check_gate(context.expectations, new)):
        yield TaggedOutput("pending", failure)
        return
    untouched, revised = _sync_shards(job.started, previous, new, context)
    plans = [*revised, *plan_staged_shards(parts, _runs(job), attempt.commit, format, options)]
    context.monitor.expect("write", sum(part.records for part in parts))
    early = shard_files([shard.path for shard in direct], format)
    planned = shard_files([plan.name for plan in plans if isinstance(plan, ShardPlan)], format)
    kept = job.started.history.files_of(attempt.commit) if job.started.history else ()
    files = [*kept, *job.started.inputs.lists, *totals.bad_rows.files, *early, *planned]
    dedup = DedupOutcome.of(list(duplicates), job.key)
    attempt = context.state.attempt = attempt.adding([*files, *dedup.files])
    attempt.confirm_early_shards(early)
    spans = [packed for result in results for packed in result.packed_spans]
    left_out = sum(result.left_out for result in results)
    pending = PendingCommit(attempt, totals, direct, len(plans), spans, left_out, dedup, untouched)
    yield TaggedOutput("pending", pending)
    yield TaggedOutput("writer", _ShardWriter(attempt, format))
    yield from ((plan.name, plan) for plan in plans)


def _sync_shards(
    started: JobStart, previous: Manifest | None, new: NewRecords, context: JobContext
) -> tuple[list[Shard], list[ShardPlan]]:
    """Returns the shards that a sync leaves untouched, and plans for those that lose records."""
    if (sync := started.sync) is None or previous is None:
        return [], []
    if not context.options.allow_shrink:
        sync.refuse_shrinking(new.count, new.attempt.output)
    untouched, plans = sync.revise(previous, new.attempt, new.format)
    context.monitor.expect("write", sync.records_kept - sum(shard.records for shard in untouched))
    return untouched, plans


@writing_step
def write_step(
    plan: ShardPlan | SeriesPlan, writer: _ShardWriter, context: JobContext
) -> list[list[Shard]]:
    """Writes a plan's staged records, unless an earlier run has. Its one result is their shards."""
    advance = partial(context.advance, "write")
    if isinstance(plan, SeriesPlan):
        return [write_series(plan, writer.attempt, writer.format, advance)]
    if shard := finished_shard(plan, writer.attempt):
        advance(shard.records)
        context.state.reused_shards.append(shard.path)
        return [[shard]]
    return [[write_planned_shard(plan, writer.attempt, writer.format, advance)]]


def commit_step(
    job: JobPlan,
    pending: Sequence[PendingCommit | GateFailure],
    written: PlanResults,
    output: str,
    context: JobContext,
) -> str:
    """Publishes the manifest, unless the output already holds this job's result."""
    if not pending or job.encoding is None:
        return output
    commit, started, encoding = pending[0], job.started, job.encoding
    if isinstance(commit, GateFailure):
        commit.enforce(context.state)
        return output
    shards = [*commit.direct_shards, *chain.from_iterable(written)]
    context.advance("commit", 0)
    for attempt in _prepare_commit(commit, started.inputs, shards):
        attempt.publish(
            lambda parent: manifest_after(parent, commit, written, started, encoding, context)
        )
    return output


@writing_step
def _prepare_commit(
    commit: PendingCommit, inputs: Inputs, shards: Sequence[Shard]
) -> list[Attempt]:
    """Refuses an input that has changed. Returns the Attempt, unless a twin has committed."""
    attempt = commit.attempt
    check_inputs_unchanged(attempt, inputs)
    files = {path for shard in shards for path in (shard.path, shard.index) if path}
    unlisted = sorted(files.difference(attempt.added))  # those of a SeriesPlan
    return [attempt.adding([*attempt.added, *unlisted]) if unlisted else attempt]
