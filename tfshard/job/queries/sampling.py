"""Fetches a query's first rows, for a dry run."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain
from typing import NamedTuple

import pyarrow as pa

from tfshard.amounts import counted
from tfshard.errors import UsageError
from tfshard.job.context import JobContext
from tfshard.job.file_groups import FileGroup
from tfshard.job.queries.fetching import decide_query, fetched_groups, listed_input
from tfshard.job.queries.query import Query
from tfshard.job.queries.staging import save_columns, save_rows
from tfshard.job.start import JobStart

SAMPLED_ROWS = 10_000
_MOST_SAMPLED_BYTES = 32 << 20
_UNKNOWN_COUNT = (
    "the server tells no row count before the query has run, so the estimates are of its first {} "
    "only."
)


class QuerySample(NamedTuple):
    started: JobStart
    groups: list[FileGroup]
    scale: float | None = 1.0  # how many times larger the whole result is, if that is known


def sample_query(query: Query, output: str | None, context: JobContext, folder: str) -> QuerySample:
    """Saves the first rows in `folder`. `output` is a dataset that the job would build on."""
    if context.zipped:
        raise UsageError(
            "a dry run reads only a database's first rows, and --zip needs all. Leave --zip out."
        )
    listed_as = listed_input(query, query.source.version(query.request), context)
    decision = decide_query(listed_as, output, context, dry_run=True)
    if not decision.listing.count:
        return QuerySample(decision.started, [])
    query = query.sampled(SAMPLED_ROWS)
    opened = query.open(context)
    rows = size = 0

    def first_batches() -> Iterator[pa.RecordBatch]:
        nonlocal rows, size
        for batch in chain.from_iterable(query.read(s, opened.schema) for s in opened.streams):
            yield batch
            rows, size = rows + len(batch), size + batch.nbytes
            if rows >= SAMPLED_ROWS or size >= _MOST_SAMPLED_BYTES:
                return

    files = list(save_rows(first_batches(), opened.schema, context.store, folder))
    files = files or [save_columns(opened.schema, context.store, folder)]
    warnings = [*decision.started.warnings, *opened.warnings]
    scale: float | None = 1.0
    if rows >= SAMPLED_ROWS or size >= _MOST_SAMPLED_BYTES:
        scale = opened.rows / rows if opened.rows and opened.rows >= rows else None
        warnings += [] if scale else [_UNKNOWN_COUNT.format(counted(rows, "row"))]
    elif not opened.streams and opened.rows is None:  # the query was not run
        scale = None
    started = replace(decision.started, warnings=tuple(warnings))
    return QuerySample(started, list(fetched_groups(files, decision)), scale)
