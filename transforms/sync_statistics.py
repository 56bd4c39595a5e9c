"""A sync's steps between its shards and its commit, which keep the dataset's statistics true."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import apache_beam as beam
from apache_beam.pvalue import AsList, AsSingleton, TaggedOutput

from tfshard.format.commits import read_current
from tfshard.job.context import JobContext
from tfshard.job.gate import GateFailure
from tfshard.job.pending_commit import PendingCommit, PlanResults
from tfshard.job.steps import writing_step
from tfshard.transforms.measuring import Measure, Measurer
from tfshard.transforms.plain_steps import flat_map_step, map_step
from tfshard.transforms.surveying import JobPlan
from tfshard.writer.shard_statistics import plan_measuring, total_statistics
from tfshard.writer.summary import SumsBySplit


class MeasureSync(beam.PTransform):
    """Gives the PendingCommit again, if any, with the statistics of the shards that it will have.

    New shards are always measured, so that a later sync need not read them. The others count only
    if records were dropped.
    """

    def __init__(self, job: AsSingleton, planned: AsList, context: JobContext) -> None:
        super().__init__()
        self._job, self._planned, self._context = job, planned, context

    def expand(self, pending: beam.PCollection) -> beam.PCollection:
        plan = flat_map_step(plan_measuring_step, self._planned, self._job, self._context)
        outputs = pending | "Plan" >> plan.with_outputs("pending", "measurer", main="tasks")
        sums = outputs.tasks | Measure(AsSingleton(outputs.measurer, None), self._context)
        return outputs.pending | "Total" >> map_step(total_step, AsList(sums), self._job)


def _drops_records(job: JobPlan) -> bool:
    return bool(job.started.sync and job.started.sync.records_dropped)


@writing_step
def plan_measuring_step(
    pending: PendingCommit | GateFailure, planned: PlanResults, job: JobPlan, context: JobContext
) -> Iterator[Any]:
    """Lists the new files of statistics, and yields the tasks that read or write them."""
    if isinstance(pending, GateFailure):
        yield TaggedOutput("pending", pending)
        return
    attempt = pending.attempt
    parent = read_current(attempt.store, attempt.output)[0]
    if attempt.reconcile():  # after a twin's commit some shards are missing
        return
    kept = pending.untouched_shards if _drops_records(job) else ()
    known = parent.shard_statistics if parent else {}
    written = pending.written_shards(planned)
    plan = plan_measuring(kept, written, known, attempt.commit)
    attempt = context.state.attempt = attempt.adding([*attempt.added, *plan.added])
    context.monitor.expect("measure", len(plan.paths))
    assert job.encoding
    format = context.shard_format(job.encoding.mapping.schema)
    yield TaggedOutput("pending", replace(pending, attempt=attempt, shard_statistics=plan.paths))
    yield TaggedOutput("measurer", Measurer(attempt, format))
    yield from ((str(number), task) for number, task in enumerate(plan.tasks))


def total_step(
    pending: PendingCommit | GateFailure, merged: Sequence[tuple[str, SumsBySplit]], job: JobPlan
) -> PendingCommit | GateFailure:
    """Replaces the totals' statistics if they still count records that were dropped."""
    if isinstance(pending, GateFailure) or not _drops_records(job):
        return pending
    statistics = total_statistics(merged[0][1] if merged else {})
    return replace(pending, totals=replace(pending.totals, statistics=statistics))
