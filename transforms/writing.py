"""The second half of a conversion: from Segments to a committed dataset."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain
from typing import Any

import apache_beam as beam
import msgspec
from apache_beam.metrics import Metrics
from apache_beam.pvalue import AsList, AsSingleton, TaggedOutput

from tfshard.format.manifest import Shard
from tfshard.job.context import JobContext
from tfshard.job.encode import make_run
from tfshard.job.start import check_unchanged
from tfshard.job.survey import Segment
from tfshard.transforms.each import each
from tfshard.transforms.surveying import Finder, JobPlan, SurveyInputs
from tfshard.writer import shuffle
from tfshard.writer.assemble import Draft, ShardPlan, assemble, commit, draft_manifest, plan_shards
from tfshard.writer.commit import Attempt, read_current
from tfshard.writer.runs import Part, Run

COUNTERS = "tfshard"  # the namespace of the Beam counters


class Convert(beam.PTransform):
    """From one seed element, which `find` makes input files of, to the output's URL once done."""

    def __init__(self, find: Finder, output: str, context: JobContext) -> None:
        super().__init__()
        self._find, self._output, self._recipe = find, output, context

    def expand(self, seed: beam.PCollection) -> beam.PCollection:
        context, monitor = self._recipe, self._recipe.monitor
        segments, decided = seed | SurveyInputs(self._find, self._output, context)
        job = AsSingleton(decided)
        runs = segments | "Encode" >> each(encode_step, monitor, job, context, count=_count_run)
        ordered = []
        if context.options.shuffle:
            ordered = [AsList(runs | Shuffle(job, context))]
            runs = runs | "Outline" >> beam.Map(outline)
        planned = decided | "Plan" >> beam.FlatMap(
            plan_step, context, AsList(runs), *ordered
        ).with_outputs("draft", "form", main="shards")
        shards = (
            planned.shards
            | "SpreadShards" >> beam.GroupByKey()
            | "Assemble"
            >> each(assemble_step, monitor, AsList(planned.form), context, count=_count_shard)
        )
        return decided | "Commit" >> beam.Map(
            commit_step, AsList(planned.draft), AsList(shards), self._output, context
        )


class Shuffle(beam.PTransform):
    """From Runs in buckets to sorted Runs. Only references to their Parts pass through Beam."""

    def __init__(self, job: AsSingleton, context: JobContext) -> None:
        super().__init__()
        self._job, self._recipe = job, context

    def expand(self, runs: beam.PCollection) -> beam.PCollection:
        arguments = (self._recipe.monitor, self._job, self._recipe)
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
    Metrics.counter(COUNTERS, "rows").inc(run.rows)
    Metrics.counter(COUNTERS, "bad_rows").inc(run.bad_rows)
    Metrics.counter(COUNTERS, "reused_rows").inc(run.rows if run.reused else 0)


def _count_shard(shard: Shard) -> None:
    Metrics.counter(COUNTERS, "records").inc(shard.records)
    Metrics.counter(COUNTERS, "bytes").inc(shard.bytes)
    Metrics.counter(COUNTERS, "shards").inc()


def outline(run: Run) -> Run:
    """One Part for each split. Those of all buckets would fill the planner's memory."""
    return msgspec.structs.replace(run, parts=tuple({p.split: p for p in run.parts}.values()))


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


def _attempt(job: JobPlan) -> Attempt:
    assert job.started.attempt
    return job.started.attempt


def encode_step(segment: Segment, job: JobPlan, context: JobContext) -> list[Run]:
    if (encoding := job.encoding) is None or segment.table:  # a --zip table is read by the others
        return []
    attempt = _attempt(job)
    return attempt.skip_if_committed(lambda: [make_run(segment, encoding, context, attempt.runs)])


def spread_step(
    task: shuffle.Task, job: JobPlan, context: JobContext
) -> list[tuple[str, list[Part]]]:
    if task.depth == task.parts[0].depth:
        return list(_keyed(task.parts))
    context.monitor.advance("spread", 1)
    attempt = _attempt(job)
    return attempt.skip_if_committed(lambda: list(_by_bucket(shuffle.run_task(task, attempt.runs))))


def sort_step(task: shuffle.Task, job: JobPlan, context: JobContext) -> list[Run]:
    attempt = _attempt(job)
    runs = attempt.skip_if_committed(lambda: [shuffle.run_task(task, attempt.runs)])
    context.monitor.advance("shuffle", sum(part.records for part in task.parts))
    return runs


def plan_step(
    job: JobPlan, context: JobContext, runs: Sequence[Run], ordered: Sequence[Run] | None = None
) -> list[Any]:
    if (encoding := job.encoding) is None:
        return []
    attempt, started, options = _attempt(job), job.started, context.options

    def plan() -> list[Any]:
        parent = read_current(attempt.store, attempt.output)[0]
        # After a twin's commit some Runs are missing, and their plan would spoil its shards.
        if attempt.reconcile():
            return []
        warnings = [*started.warnings, *encoding.layout.warnings, *encoding.mapping.warnings]
        schema = encoding.mapping.schema
        read = sorted(runs, key=_name)
        draft = draft_manifest(
            attempt, options, schema, started.inputs, warnings, read, parent, started.history
        )
        in_order = read if ordered is None else sorted(ordered, key=_name)
        parts = [part for run in in_order for part in run.parts]
        draft, shards = plan_shards(draft, parts, attempt.runs, options)
        context.monitor.expect("write", sum(part.records for part in parts))
        adding = context.monitor.facts["attempt"] = attempt.adding(draft.new_files)
        keyed = [(shard.name, shard) for shard in shards]
        return [TaggedOutput("draft", draft), TaggedOutput("form", (adding, draft.form)), *keyed]

    return attempt.skip_if_committed(plan)


def _name(run: Run) -> str:
    return run.name


def assemble_step(shard: ShardPlan, forms: Sequence[Any], context: JobContext) -> list[Shard]:
    attempt, form = forms[0]
    return list(
        attempt.skip_if_committed(lambda: [assemble(shard, attempt, form, context.monitor)])
    )


def commit_step(
    job: JobPlan, drafts: Sequence[Draft], shards: Sequence[Shard], output: str, context: JobContext
) -> str:
    for draft in drafts:  # none where the output already holds this job's result
        context.monitor.advance("commit", 0)
        attempt = replace(_attempt(job), added=draft.new_files)
        if attempt.skip_if_committed(lambda: [check_unchanged(job.started)]):  # type: ignore[func-returns-value]
            commit(attempt, draft, shards)
    return output
