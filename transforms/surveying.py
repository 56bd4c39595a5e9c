"""The first half of every job: from input files to Segments and their Layout."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import apache_beam as beam
from apache_beam.pvalue import AsList, AsSingleton, TaggedOutput

from tfshard.job.context import JobContext
from tfshard.job.encode import EncodingPlan, plan_encoding
from tfshard.job.input_table import InputLayout, lay_out, settle_all
from tfshard.job.start import JobStart, start_job
from tfshard.job.steps import reading_step
from tfshard.job.survey import FileGroup, Segment, SurveyedSegment, cut_segments, survey_segment
from tfshard.sources.input_file import InputFile
from tfshard.transforms.each import each
from tfshard.writer.commit import Attempt

# Turns a job's one seed element into its input files, and adds to the warnings.
Finder = Callable[[Any, str | None, JobContext, list[str]], Iterable[InputFile]]


@dataclass(frozen=True)
class JobPlan:
    """The job's one side input."""

    started: JobStart
    layout: InputLayout | None = None  # None where there is nothing to do
    encoding: EncodingPlan | None = None  # None also where the job only reads

    @property
    def attempt(self) -> Attempt | None:
        return self.started.attempt


class SurveyInputs(beam.PTransform):
    """From one seed element to the Segments, ready for `each`, and one JobPlan."""

    def __init__(self, find: Finder, output: str | None, context: JobContext) -> None:
        super().__init__()
        self._find, self._output, self._context = find, output, context

    def expand(self, seed: beam.PCollection) -> Any:  # Beam logs a warning about a tuple
        context = self._context
        listed = seed | "List" >> beam.FlatMap(
            list_step, self._find, self._output, context
        ).with_outputs("started", main="groups")
        started = AsSingleton(listed.started)
        segments = (
            listed.groups
            | "SpreadFiles" >> beam.GroupByKey()
            | "Cut" >> each(cut_step, context, started)
            | "SpreadSegments" >> beam.GroupByKey()
        )
        surveyed = segments | "Survey" >> each(survey_step, context, started)
        decided = listed.started | "Decide" >> beam.Map(decide_step, AsList(surveyed), context)
        return segments, decided


def list_step(seed: Any, find: Finder, output: str | None, context: JobContext) -> Iterator[Any]:
    warnings: list[str] = []
    started, groups = start_job(find(seed, output, context, warnings), output, context, warnings)
    yield TaggedOutput("started", started)
    yield from ((str(group.number), group) for group in groups)


@reading_step
def cut_step(group: FileGroup, started: JobStart, context: JobContext) -> list[Any]:
    context.advance("cut", len(group.inputs))
    options = context.read_options(group.inputs[0].format, started.previous_schema)
    segments = cut_segments(group, options)
    context.monitor.expect("survey", len(segments))
    return [(str(segment.key), segment) for segment in segments]


@reading_step
def survey_step(segment: Segment, started: JobStart, context: JobContext) -> list[SurveyedSegment]:
    options = context.read_options(segment.format, started.previous_schema)
    surveyed = [survey_segment(segment, options)]
    context.advance("survey", 1)
    return surveyed


def decide_step(
    started: JobStart, surveyed: Sequence[SurveyedSegment], context: JobContext
) -> JobPlan:
    """Merges the surveys into the job's plan, which is empty where there is nothing to do."""
    plans = [] if started.done else _plan_job(surveyed, started, context)
    return plans[0] if plans else JobPlan(started)


@reading_step
def _plan_job(
    surveyed: Sequence[SurveyedSegment], started: JobStart, context: JobContext
) -> list[JobPlan]:
    settled = settle_all(surveyed, context, started.previous_schema)
    layout = lay_out(settled, context, started.previous_schema)
    context.monitor.expect("encode", layout.rows)
    if started.attempt is None:
        return [JobPlan(started, layout)]
    return [
        JobPlan(started, layout, plan_encoding(layout, settled, context, started.previous_rows))
    ]
