"""The first steps of a job that reads a server: from its Query to groups of staged files."""

from collections.abc import Iterator, Sequence
from typing import Any

import apache_beam as beam
from apache_beam.pvalue import AsList, AsSingleton, TaggedOutput

from tfshard.job.context import JobContext
from tfshard.job.queries.fetching import (
    Fetch,
    FetchedStream,
    fetch_stream,
    open_query,
    start_fetched,
)
from tfshard.job.queries.query import Query
from tfshard.job.start import JobStart
from tfshard.transforms.for_each import for_each
from tfshard.transforms.listing import start_outputs
from tfshard.transforms.plain_steps import flat_map_step


class FetchQuery(beam.PTransform):
    """Gives what `ListInputs` gives, of one element: a list that holds a Query."""

    def __init__(self, output: str, context: JobContext) -> None:
        super().__init__()
        self._output, self._context = output, context

    def expand(self, given: beam.PCollection) -> Any:  # Beam logs a warning about a tuple
        context = self._context
        open = flat_map_step(open_step, self._output, context)
        opened = given | "Open" >> open.with_outputs("fetch", main="streams")
        streams = (
            opened.streams
            | "SpreadStreams" >> beam.GroupByKey()
            | "Fetch" >> for_each(fetch_step, context, AsSingleton(opened.fetch))
        )
        start = flat_map_step(start_fetched_step, AsList(streams), context)
        listed = opened.fetch | "Start" >> start.with_outputs("started", main="groups")
        return listed.groups | "SpreadFiles" >> beam.GroupByKey(), listed.started


def open_step(given: Sequence[Query], output: str, context: JobContext) -> Iterator[Any]:
    """Yields the Fetch or the JobStart, and each numbered stream with a key of its own."""
    fetch, streams = open_query(given[0], output, context)
    yield TaggedOutput("fetch", fetch)
    yield from ((str(number), (number, stream)) for number, stream in enumerate(streams))


def fetch_step(
    numbered: tuple[int, object], fetch: Fetch, context: JobContext
) -> list[FetchedStream]:
    number, stream = numbered
    return [FetchedStream(number, fetch_stream(stream, fetch, context))]


def start_fetched_step(
    fetch: Fetch | JobStart, streams: Sequence[FetchedStream], context: JobContext
) -> Iterator[Any]:
    if isinstance(fetch, JobStart):
        return start_outputs(fetch, ())
    return start_outputs(*start_fetched(fetch, streams, context))
