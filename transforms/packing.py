"""Packs a job's staged documents into records of one length."""

from collections.abc import Sequence
from itertools import chain
from typing import Any

import apache_beam as beam
from apache_beam.pvalue import AsList, AsSingleton, TaggedOutput

from tfshard.job.context import JobContext
from tfshard.job.packing.tasks import PackTask, plan_tasks, run_task, value_bounds
from tfshard.job.steps import reading_step, writing_step
from tfshard.transforms.for_each import for_each
from tfshard.transforms.plain_steps import flat_map_step
from tfshard.transforms.surveying import JobPlan
from tfshard.writer.runs import RunFolder, RunPart
from tfshard.writer.summary import MergedSummary

ValueCounts = Sequence[tuple[RunPart, int]]


class Pack(beam.PTransform):
    """Turns the parts of staged documents into `parts` of records, and their `summaries`."""

    def __init__(self, job_plan: beam.PCollection, context: JobContext) -> None:
        super().__init__()
        self._job_plan, self._context = job_plan, context

    def expand(self, staged: beam.PCollection) -> Any:
        job, context = AsSingleton(self._job_plan), self._context
        counts = staged | "CountValues" >> flat_map_step(count_values_step, job)
        packed = (
            self._job_plan
            | "PlanPacking" >> flat_map_step(plan_packing_step, AsList(counts), context)
            | "SpreadTasks" >> beam.GroupByKey()
            | "Cut" >> for_each(pack_step, context, job).with_outputs("summaries", main="parts")
        )
        return packed.parts, packed.summaries


@reading_step
def count_values_step(parts: Sequence[RunPart], job: JobPlan) -> list[ValueCounts]:
    """Counts the values in some parts. Its one result has all their counts."""
    assert job.attempt and job.encoding and job.encoding.packing
    packing, runs = job.encoding.packing, RunFolder.of(job.attempt)
    return [[(part, int(value_bounds(part, packing, runs)[-1])) for part in parts]]


def plan_packing_step(
    job: JobPlan, counts: Sequence[ValueCounts], context: JobContext
) -> list[tuple[str, PackTask]]:
    """Cuts all staged documents into tasks, each with a key of its own."""
    if job.encoding is None or job.encoding.packing is None:
        return []
    tasks = plan_tasks(dict(chain.from_iterable(counts)), job.encoding.packing)
    context.monitor.expect("pack", sum(task.stop - task.start for task in tasks))
    return [(str(task.number), task) for task in tasks]


@writing_step
def pack_step(task: PackTask, job: JobPlan, context: JobContext) -> list[Any]:
    """Runs a PackTask. Returns its staged parts, and apart from those its summary."""
    assert job.attempt and job.encoding and job.encoding.packing
    run = run_task(task, job.encoding.packing, RunFolder.of(job.attempt))
    context.advance("pack", task.stop - task.start)
    summary = MergedSummary.of((task.number,), run.summaries[0])
    return [run.parts, TaggedOutput("summaries", ("", summary))]
