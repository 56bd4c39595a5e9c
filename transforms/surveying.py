"""The first half of every job: from input files to Segments and their Layout."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import apache_beam as beam
from apache_beam.pvalue import AsList, AsSingleton, TaggedOutput

from tfshard.job.context import Recipe
from tfshard.job.encode import Encoding, decide_encoding
from tfshard.job.input_table import Layout, lay_out, settle_all
from tfshard.job.start import Intake, take_in
from tfshard.job.survey import Group, Segment, Surveyed, cut, survey_segment
from tfshard.sources.input_file import InputFile
from tfshard.transforms.each import each

# Turns a job's one seed element into its input files, and adds to the warnings.
Finder = Callable[[Any, str | None, Recipe, list[str]], Iterable[InputFile]]


@dataclass(frozen=True)
class Decided:
    """The job's one side input."""

    intake: Intake
    layout: Layout | None = None  # None where there is nothing to do
    encoding: Encoding | None = None  # None also where the job only reads


class SurveyInputs(beam.PTransform):
    """From one seed element to the Segments, ready for `each`, and one Decided."""

    def __init__(self, find: Finder, output: str | None, recipe: Recipe) -> None:
        super().__init__()
        self._find, self._output, self._recipe = find, output, recipe

    def expand(self, seed: beam.PCollection) -> Any:  # Beam logs a warning about a tuple
        recipe, monitor = self._recipe, self._recipe.monitor
        listed = seed | "List" >> beam.FlatMap(
            list_step, self._find, self._output, recipe
        ).with_outputs("intake", main="groups")
        intake = AsSingleton(listed.intake)
        segments = (
            listed.groups
            | "SpreadFiles" >> beam.GroupByKey()
            | "Cut" >> each(cut_step, monitor, intake, recipe)
            | "SpreadSegments" >> beam.GroupByKey()
        )
        surveyed = segments | "Survey" >> each(survey_step, monitor, intake, recipe)
        decided = listed.intake | "Decide" >> beam.Map(decide_step, AsList(surveyed), recipe)
        return segments, decided


def list_step(seed: Any, find: Finder, output: str | None, recipe: Recipe) -> Iterator[Any]:
    warnings: list[str] = []
    intake, groups = take_in(find(seed, output, recipe, warnings), output, recipe, warnings)
    yield TaggedOutput("intake", intake)
    yield from ((str(group.number), group) for group in groups)


def cut_step(group: Group, intake: Intake, recipe: Recipe) -> list[Any]:
    recipe.monitor.advance("cut", len(group.inputs))
    options = recipe.read_options(group.inputs[0].format, intake.previous_schema)
    segments = intake.unless_over(lambda: cut(group, options))
    recipe.monitor.expect("survey", len(segments))
    return [(str(segment.key), segment) for segment in segments]


def survey_step(segment: Segment, intake: Intake, recipe: Recipe) -> list[Surveyed]:
    options = recipe.read_options(segment.format, intake.previous_schema)
    surveyed = intake.unless_over(lambda: [survey_segment(segment, options)])
    recipe.monitor.advance("survey", 1)
    return surveyed


def decide_step(intake: Intake, surveyed: Sequence[Surveyed], recipe: Recipe) -> Decided:
    def decide() -> list[Decided]:
        settled = settle_all(surveyed, recipe, intake.previous_schema)
        layout = lay_out(settled, recipe, intake.previous_schema)
        recipe.monitor.expect("encode", layout.rows)
        if intake.attempt is None:
            return [Decided(intake, layout)]
        encoding = decide_encoding(layout, settled, recipe, intake.previous_rows)
        return [Decided(intake, layout, encoding)]

    return next(iter([] if intake.done else intake.unless_over(decide)), Decided(intake))
