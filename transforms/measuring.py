"""Adds up the statistics of single shards, and saves those that were not known."""

from dataclasses import dataclass

import apache_beam as beam
from apache_beam.pvalue import AsSingleton

from tfshard.job.context import JobContext
from tfshard.job.steps import writing_step
from tfshard.transforms.for_each import for_each
from tfshard.transforms.merging import merged_by_key
from tfshard.writer.commit import Attempt
from tfshard.writer.formats.shard_format import ShardFormat
from tfshard.writer.shard_statistics import MeasureTask, run_measuring
from tfshard.writer.summary import SumsBySplit, merge_sums


@dataclass(frozen=True)
class Measurer:
    """What every shard is measured with. Its Attempt has listed the MeasurePlan's new files."""

    attempt: Attempt
    format: ShardFormat


class Measure(beam.PTransform):
    """Turns MeasureTasks, each with a key of its own, into their sum under one key, if any."""

    def __init__(self, measurer: AsSingleton, context: JobContext) -> None:
        super().__init__()
        self._measurer, self._context = measurer, context

    def expand(self, tasks: beam.PCollection) -> beam.PCollection:
        return (
            tasks
            | "SpreadTasks" >> beam.GroupByKey()
            | "MeasureShards" >> for_each(measure_step, self._context, self._measurer)
            | "AddUp" >> merged_by_key(merge_sums)
        )


@writing_step
def measure_step(
    task: MeasureTask, measurer: Measurer, context: JobContext
) -> list[tuple[str, SumsBySplit]]:
    """Returns the sum of a task's statistics."""
    sums = run_measuring(task, measurer.attempt, measurer.format)
    context.advance("measure", len(task.shards))
    return [("", sums)]
