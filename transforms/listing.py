"""The first steps of every job: from its inputs to groups of files, and its JobStart."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import apache_beam as beam
from apache_beam.pvalue import TaggedOutput

from tfshard.job import listing_tasks
from tfshard.job.context import JobContext
from tfshard.job.file_groups import FileGroup
from tfshard.job.finding_inputs import find_inputs
from tfshard.job.listing_merge import InputPicker, start_listed_job
from tfshard.job.listing_tasks import ListedPart, ListingTask
from tfshard.job.start import InputList, JobStart, start_job
from tfshard.sources.input_file import InputFile
from tfshard.transforms.for_each import for_each
from tfshard.transforms.merging import merged_by_key
from tfshard.transforms.plain_steps import flat_map_step

# Streams the input files of some paths or spooled files. It gets the output, and adds to warnings.
InputFinder = Callable[[Iterable[Any], str | None, JobContext, list[str]], Iterable[InputFile]]


@dataclass(frozen=True)
class PickedInputs:
    """An InputFinder that picks among the files of `find_inputs`."""

    pick: InputPicker

    def __call__(
        self, paths: Iterable[str], output: str | None, context: JobContext, warnings: list[str]
    ) -> Iterable[InputFile]:
        return self.pick(InputList(find_inputs(paths, output, context, warnings)), warnings)


class ListInputs(beam.PTransform):
    """Turns one element that holds all inputs into FileGroups for `for_each`, and one JobStart."""

    def __init__(self, find: InputFinder, output: str | None, context: JobContext) -> None:
        super().__init__()
        self._find, self._output, self._context = find, output, context

    def expand(self, given: beam.PCollection) -> Any:  # Beam logs a warning about a tuple
        find, output, context = self._find, self._output, self._context
        if find is find_inputs or isinstance(find, PickedInputs):
            pick = find.pick if isinstance(find, PickedInputs) else None
            given = given | ListFolders(output, context)
            start = flat_map_step(start_listed_step, pick, context)
        else:
            start = flat_map_step(start_step, find, output, context)
        listed = given | "Start" >> start.with_outputs("started", main="groups")
        return listed.groups | "SpreadFiles" >> beam.GroupByKey(), listed.started


class ListFolders(beam.PTransform):
    """Turns one element that holds all paths into one that holds the parts of their listing."""

    def __init__(self, output: str | None, context: JobContext) -> None:
        super().__init__()
        self._output, self._context = output, context

    def expand(self, paths: beam.PCollection) -> beam.PCollection:
        return (
            paths
            | "List" >> flat_map_step(list_step, self._output, self._context)
            | "SpreadFolders" >> beam.GroupByKey()
            | "ListFolders" >> for_each(list_more_step, self._context)
            | "SpreadLargeFolders" >> beam.GroupByKey()
            | "ListLargeFolders" >> for_each(list_rest_step, self._context)
            | "GatherListing" >> merged_by_key(listing_tasks.within_limit)
        )


def list_step(
    paths: Iterable[str], output: str | None, context: JobContext
) -> list[tuple[str, ListedPart | ListingTask]]:
    """Lists the first inputs. Returns them and tasks for the rest, each with a key of its own."""
    return [(str(each.position), each) for each in listing_tasks.list_first(paths, output, context)]


def list_more_step(
    given: ListedPart | ListingTask, context: JobContext
) -> list[tuple[str, ListedPart | ListingTask]]:
    """Runs a task as `list_step` does, or passes on what is listed already."""
    results = listing_tasks.run_task(given, context) if isinstance(given, ListingTask) else [given]
    return [(str(each.position), each) for each in results]


def list_rest_step(
    given: ListedPart | ListingTask, context: JobContext
) -> list[tuple[str, list[ListedPart | ListingTask]]]:
    """Runs a task of the last round, which leaves nothing. All results get the same key."""
    return [("", [each for _, each in list_more_step(given, context)])]


def start_listed_step(
    gathered: tuple[str, list[ListedPart]], pick: InputPicker | None, context: JobContext
) -> Iterator[Any]:
    """Starts the job from its listing's parts. Yields the JobStart, and the groups of files."""
    return start_outputs(*start_listed_job(gathered[1], context, pick))


def start_step(
    given: Iterable[Any], find: InputFinder, output: str | None, context: JobContext
) -> Iterator[Any]:
    """As `start_listed_step`, for inputs that are few, or need no listing."""
    warnings: list[str] = []
    return start_outputs(
        *start_job(find(given, output, context, warnings), output, context, warnings)
    )


def start_outputs(started: JobStart, groups: Iterable[FileGroup]) -> Iterator[Any]:
    """Yields the tagged JobStart, and each group with a key of its own."""
    yield TaggedOutput("started", started)
    yield from ((str(group.number), group) for group in groups)
