"""Reads a server's rows into the user's own pipeline, with no staging."""

import logging
from collections.abc import Iterator, Sequence
from typing import Any

import apache_beam as beam
import pyarrow as pa
from apache_beam.pvalue import AsSingleton, TaggedOutput

from tfshard.errors import UsageError
from tfshard.job.context import JobContext
from tfshard.job.queries.query import Query
from tfshard.transforms.for_each import for_each
from tfshard.transforms.job_inputs import CreatePaths
from tfshard.transforms.plain_steps import flat_map_step


class ReadQuery(beam.PTransform):
    """Gives a query's rows as batches with one schema."""

    def __init__(self, query: Query, split: str | None, context: JobContext) -> None:
        super().__init__()
        given = {"split": split, "zip": context.zipped, "embed": context.options.embed}
        if unfit := [name for name, value in given.items() if value]:
            raise UsageError(f"ReadTables takes {unfit[0]}= for files, and not for a database.")
        if query.split:
            raise UsageError("ReadTables takes a mapping of splits for files, not for a database.")
        self._query, self._context = query, context

    def expand(self, begin: beam.pvalue.PBegin) -> beam.PCollection:
        open = flat_map_step(_open, self._context).with_outputs("opened", main="streams")
        opened = begin | CreatePaths([self._query]) | "Open" >> open
        read = for_each(_read, self._context, AsSingleton(opened.opened))
        return (
            opened.streams
            | "SpreadStreams" >> beam.GroupByKey()
            | "Read" >> read.with_output_types(pa.RecordBatch)
        )


def _open(given: Sequence[Query], context: JobContext) -> Iterator[Any]:
    opened = given[0].open(context)
    for warning in opened.warnings:
        logging.getLogger("tfshard").warning("%s", warning)
    yield TaggedOutput("opened", (given[0], opened.schema))
    yield from ((str(number), stream) for number, stream in enumerate(opened.streams))


def _read(
    stream: object, opened: tuple[Query, pa.Schema], context: JobContext
) -> Iterator[pa.RecordBatch]:
    query, schema = opened
    names = list(context.options.columns or schema.names)
    return (batch.select(names) for batch in query.read_matching(stream, schema) if len(batch))
