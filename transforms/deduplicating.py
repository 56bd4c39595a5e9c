"""Leaves the records whose key came before out of a job's staged Runs."""

from collections.abc import Sequence
from typing import Any

import apache_beam as beam
from apache_beam.metrics import Metrics
from apache_beam.pvalue import AsList, AsSingleton, TaggedOutput

from tfshard.format.commits import read_current
from tfshard.job.context import JobContext
from tfshard.job.dedup.chunks import StagedKeys
from tfshard.job.dedup.earlier import EarlierKeys, earlier_keys, stage_earlier_keys
from tfshard.job.dedup.search import Duplicates, Search, search_bucket
from tfshard.job.dedup.survivors import without_duplicates
from tfshard.job.steps import writing_step
from tfshard.transforms.for_each import COUNTERS, for_each
from tfshard.transforms.plain_steps import flat_map_step, map_step
from tfshard.transforms.surveying import JobPlan
from tfshard.writer.record_sizes import SegmentKey
from tfshard.writer.runs import Run, RunFolder
from tfshard.writer.summary import MergedSummary

SegmentRun = tuple[SegmentKey, Run]


class Deduplicate(beam.PTransform):
    """Turns keyed SegmentRuns into the survivors' parts and summaries, and the Duplicates."""

    def __init__(self, job_plan: beam.PCollection, context: JobContext) -> None:
        super().__init__()
        self._job_plan, self._context = job_plan, context

    def expand(self, runs: beam.PCollection) -> Any:
        job_plan, job, context = self._job_plan, AsSingleton(self._job_plan), self._context
        keys = [AsList(runs | "Keys" >> map_step(keys_step))]
        if context.options.extends:
            earlier = (
                job_plan
                | "PlanEarlier" >> flat_map_step(plan_earlier_step, context)
                | "SpreadEarlier" >> beam.GroupByKey()
                | "ReadEarlier" >> for_each(earlier_step, context, job)
            )
            keys.append(AsList(earlier))
        planned = job_plan | "PlanSearch" >> flat_map_step(
            plan_search_step, context, *keys
        ).with_outputs("search", main="buckets")
        search = AsSingleton(planned.search)
        found = (
            planned.buckets
            | "SpreadBuckets" >> beam.GroupByKey()
            | "Search" >> for_each(search_step, context, job, search, count=_count)
        )
        drop = for_each(drop_step, context, job, search, AsList(found))
        left = (
            runs
            | "SpreadRuns" >> beam.GroupByKey()
            | "Drop" >> drop.with_outputs("summaries", main="parts")
        )
        return left.parts, left.summaries, found


def _count(found: Duplicates) -> None:
    Metrics.counter(COUNTERS, "duplicates").inc(found.count)


def keys_step(keyed: tuple[str, SegmentRun]) -> StagedKeys:
    return StagedKeys.of(keyed[1][1])


@writing_step
def plan_earlier_step(job: JobPlan, context: JobContext) -> list[tuple[str, EarlierKeys]]:
    """Lists the files that have the dataset's keys, if the job keeps its records."""
    if not (job.attempt and job.key and job.started.keeps_earlier_records):
        return []
    parent = read_current(job.attempt.store, job.attempt.output)[0]
    if job.attempt.reconcile() or parent is None:  # second, so that this was the job's parent
        return []
    files = earlier_keys(parent, job.key)
    context.monitor.expect("keys", sum(each.count for each in files))
    return [(str(each.number), each) for each in files]


@writing_step
def earlier_step(earlier: EarlierKeys, job: JobPlan, context: JobContext) -> list[StagedKeys]:
    """Stages the keys of one of the dataset's files."""
    assert job.attempt and job.key
    staged = stage_earlier_keys(earlier, job.key, job.attempt)
    context.advance("keys", staged.count)
    return [staged]


def plan_search_step(
    job: JobPlan, context: JobContext, new: Sequence[StagedKeys], earlier: Sequence[StagedKeys] = ()
) -> list[Any]:
    """Returns each bucket with a key of its own, and apart from those the Search."""
    search = Search.of([*earlier, *new])
    context.monitor.expect("dedup", len(search.buckets))
    context.monitor.expect("drop", sum(keys.count for keys in new))
    return [TaggedOutput("search", search), *((str(at), at) for at in search.buckets)]


@writing_step
def search_step(bucket: int, job: JobPlan, search: Search, context: JobContext) -> list[Duplicates]:
    """Finds the duplicates in one bucket."""
    assert job.attempt and job.key
    found = search_bucket(search, bucket, job.key, job.attempt, lambda: context.advance("dedup", 0))
    context.advance("dedup", 1)
    return [found]


@writing_step
def drop_step(
    staged: SegmentRun,
    job: JobPlan,
    search: Search,
    found: Sequence[Duplicates],
    context: JobContext,
) -> list[Any]:
    """Returns the parts that a Run keeps, and apart from those its summary."""
    assert job.attempt and job.encoding
    segment, run = staged
    runs = RunFolder.of(job.attempt)
    left = without_duplicates(run, search, list(found), job.encoding, runs, context)
    context.advance("drop", sum(part.records for part in run.parts))
    summary = MergedSummary.of(segment, left.summaries[0])
    return [left.parts, TaggedOutput("summaries", ("", summary))]
