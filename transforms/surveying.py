"""The first half of every job: from its inputs to segments, and the plan for reading them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import apache_beam as beam
from apache_beam.pvalue import AsList, AsSingleton

from tfshard.job.context import JobContext
from tfshard.job.dedup.key import DedupKey, plan_key
from tfshard.job.encoding_plan import (
    EncodingPlan,
    plan_encoding,
    plan_without_rows,
    with_found_labels,
)
from tfshard.job.file_groups import FileGroup
from tfshard.job.finding_labels import FoundNames, find_names, merge_names, sorted_names
from tfshard.job.gate import refuse_misspelt_features
from tfshard.job.input_table import InputLayout, build_input_layout
from tfshard.job.routes import Foresight, choose_route, may_need_record_sizes
from tfshard.job.sizing import put_sizes_aside
from tfshard.job.slicing import Slices, cut_into_slices, slices_of
from tfshard.job.start import JobStart
from tfshard.job.steps import reading_step, writing_step
from tfshard.job.survey import (
    Segment,
    SurveyedSegment,
    cut_segments,
    survey_segment,
)
from tfshard.job.table_survey import (
    InputSurvey,
    TableSurvey,
    merge_surveys,
    outlined,
    survey_of_group,
)
from tfshard.transforms.for_each import for_each, for_each_group
from tfshard.transforms.merging import merged_by_key
from tfshard.transforms.plain_steps import flat_map_step, map_step
from tfshard.writer.commit import Attempt
from tfshard.writer.runs import RunFolder


@dataclass(frozen=True)
class JobPlan:
    """What is decided once all inputs are surveyed. It is a side input of the later steps."""

    started: JobStart
    layout: InputLayout | None = None  # None where there is nothing to do
    encoding: EncodingPlan | None = None  # None also where the job only reads
    foresight: Foresight = Foresight.NONE  # which is the job's route
    slices: Slices = field(default_factory=dict)
    key: DedupKey | None = None  # of --dedup

    @property
    def attempt(self) -> Attempt | None:
        return self.started.attempt


class SurveyInputs(beam.PTransform):
    """Turns one element that holds all inputs into segments for `for_each`, and one JobPlan.

    `start` is a ListInputs, a StartSync or a FetchQuery.
    """

    def __init__(self, start: beam.PTransform, context: JobContext) -> None:
        super().__init__()
        self._start, self._context = start, context

    def expand(self, given: beam.PCollection) -> Any:  # Beam logs a warning about a tuple
        context = self._context
        groups, job_start = given | self._start
        started = AsSingleton(job_start)
        segments = (
            groups
            | "Cut" >> for_each(cut_step, context, started)
            | "SpreadSegments" >> beam.GroupByKey()
        )
        surveys = (
            segments
            | "Survey" >> for_each(survey_step, context, started)
            | "GatherGroups" >> beam.GroupByKey()
            | "Settle" >> for_each_group(settle_step, context, started)
            | "MergeSurveys" >> merged_by_key(merge_surveys)
        )
        job = job_start | "PlanJob" >> map_step(plan_job_step, AsList(surveys), context)
        if context.may_slice:
            segments = (
                segments
                | "Slice" >> flat_map_step(slice_step, AsSingleton(job))
                | "SpreadSlices" >> beam.GroupByKey()
            )
        if context.finds_labels:
            names = (
                segments
                | "FindLabels" >> for_each(find_labels_step, context, AsSingleton(job))
                | "MergeLabels" >> merged_by_key(merge_names)
            )
            job = job | "NumberLabels" >> map_step(number_labels_step, AsList(names), context)
        return segments, job


@reading_step
def cut_step(group: FileGroup, started: JobStart, context: JobContext) -> list[tuple[str, Segment]]:
    """Cuts a group of files into segments, each with a key of its own."""
    context.advance("cut", len(group.inputs))
    options = context.read_options(group.inputs[0].format, started.previous_schema)
    segments = cut_segments(group, options)
    context.monitor.expect("survey", len(segments))
    return [(str(segment.key), segment) for segment in segments]


@reading_step
def survey_step(
    segment: Segment, started: JobStart, context: JobContext
) -> list[tuple[str, SurveyedSegment | InputSurvey]]:
    """Finds a segment's bounds, rows and evidence about types. They get the key of its group.

    A segment that is a whole group is settled at once, as it may have evidence of many files.
    """
    options = context.read_options(segment.format, started.previous_schema)
    notes_sizes = started.attempt is not None and may_need_record_sizes(context)
    surveyed = survey_segment(segment, replace(options, notes_record_sizes=notes_sizes))
    context.advance("survey", 1)
    has_sizes = any(survey and survey.record_sizes for survey in surveyed.surveys)
    results = _without_sizes(surveyed, started) if has_sizes else [surveyed]
    key, results = str(segment.key[0]), [outlined(each, context) for each in results]
    if results and segment.is_whole_group:
        return [(key, survey_of_group(results, context, started.previous_schema))]
    return [(key, each) for each in results]


@writing_step
def _without_sizes(surveyed: SurveyedSegment, started: JobStart) -> list[SurveyedSegment]:
    assert started.attempt
    return [put_sizes_aside(surveyed, RunFolder.of(started.attempt))]


@reading_step
def settle_step(
    group: Sequence[SurveyedSegment | InputSurvey], started: JobStart, context: JobContext
) -> list[tuple[str, InputSurvey]]:
    """Settles the bounds of a group's segments and merges their surveys, unless that is done."""
    if not isinstance(group[0], SurveyedSegment):
        return [("", group[0])]
    segments = (each for each in group if isinstance(each, SurveyedSegment))
    return [("", survey_of_group(segments, context, started.previous_schema))]


def plan_job_step(
    started: JobStart, merged: Sequence[tuple[str, InputSurvey]], context: JobContext
) -> JobPlan:
    """Makes the job's plan from the merged survey, if any. It is empty where nothing is to do."""
    plans = [] if started.done else _plan_job(merged[0][1] if merged else {}, started, context)
    return plans[0] if plans else JobPlan(started)


@reading_step
def _plan_job(survey: InputSurvey, started: JobStart, context: JobContext) -> list[JobPlan]:
    if encoding := plan_without_rows(survey, started):
        return [JobPlan(started, encoding.layout, encoding)]
    layout = build_input_layout(survey, context, started.previous_schema, started.pruned)
    segments = survey.get(0, TableSurvey.empty()).segments
    sliced, slices = cut_into_slices(layout, segments, context)
    context.monitor.expect("encode", layout.rows)
    if started.attempt is None:
        return [JobPlan(started, sliced, slices=slices)]
    encoding = plan_encoding(layout, segments, context, started)
    refuse_misspelt_features(encoding.mapping.schema, started.attempt.output, context)
    route = choose_route(encoding, segments, started.attempt.output, context)
    context.monitor.expect("size", layout.rows)
    context.monitor.expect("label", layout.rows)
    key, encoding = plan_key(encoding, started, context), replace(encoding, layout=sliced)
    return [JobPlan(started, sliced, encoding, route.foresight, slices, key)]


def slice_step(keyed: tuple[str, Iterable[Segment]], job: JobPlan) -> list[tuple[str, Segment]]:
    """Replaces a segment by its slices, if it has any, each with a key of its own."""
    return [(str(each.key), each) for whole in keyed[1] for each in slices_of(whole, job.slices)]


@reading_step
def find_labels_step(
    segment: Segment, job: JobPlan, context: JobContext
) -> list[tuple[str, FoundNames]]:
    """Finds the names in a segment's columns that become labels."""
    if segment.table or job.encoding is None or not job.encoding.mapping.searched:
        return []
    return [("", find_names(segment, job.encoding, context))]


def number_labels_step(
    job: JobPlan, merged: Sequence[tuple[str, FoundNames]], context: JobContext
) -> JobPlan:
    """Gives the job's plan the names of all segments."""
    if job.encoding is None or not merged:
        return job
    found = sorted_names(merged[0][1])
    encoding = with_found_labels(job.encoding, found, context, job.started)
    return replace(job, encoding=encoding, key=plan_key(encoding, job.started, context))
