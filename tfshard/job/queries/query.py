"""Makes a Query of a job's input and options, and opens it."""

import os
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import partial

import pyarrow as pa

from tfshard import storage
from tfshard.errors import NotFoundError, UsageError
from tfshard.job.context import JobContext
from tfshard.option_values import named_split, version_or_time
from tfshard.options import Options, flag_name
from tfshard.registry import FETCHED, SQLITE
from tfshard.schemas.schema import require_columns
from tfshard.sources.queries.addresses import (
    is_sqlite_file,
    query_source_named,
    server_address,
    server_kind,
)
from tfshard.sources.queries.query_source import OpenQuery, QueryRequest, QuerySource
from tfshard.sources.queries.stopping import stopped_by
from tfshard.storage.urls import display_url
from tfshard.where.binding import bind
from tfshard.where.evaluation import matching_rows

_DATABASE_OPTIONS = ("table", "query", "partition_by")


@dataclass(frozen=True)
class Query:
    """What a job asks of a server, and of which kind of server."""

    kind: str  # its key in the registry
    request: QueryRequest
    split: str | None = None  # that the user has named for its rows

    @property
    def source(self) -> QuerySource[object]:
        return query_source_named(self.kind)

    def sampled(self, rows: int) -> "Query":
        return replace(self, request=replace(self.request, sample_rows=rows))

    def open(self, context: JobContext) -> OpenQuery[object]:
        """Cuts the result into streams, and refuses a misspelt column before any is read."""
        with stoppable(context):
            opened = self.source.open_streams(self.request, context.state.held)
        if not context.zipped:  # else a column may be another table's
            owner = opened.snapshot.table
            named = (*context.options.columns, *context.where_columns)
            require_columns(named, list(opened.all_columns), owner)
            if context.where:
                bind(context.where, opened.schema, owner)
        return opened

    def read(self, stream: object, schema: pa.Schema) -> Iterator[pa.RecordBatch]:
        return self.source.read(stream, schema, self.request)

    def read_matching(self, stream: object, schema: pa.Schema) -> Iterator[pa.RecordBatch]:
        """As `read`, without the rows that the server has sent although they fail --where."""
        where = self.request.where and bind(self.request.where, schema, "the result")
        for batch in self.read(stream, schema):
            matches = matching_rows(where, batch) if where else None
            yield batch if matches is None or matches.all() else batch.filter(matches)


def stoppable(context: JobContext) -> AbstractContextManager[None]:
    """Makes a source that waits for its server give up once another step has failed."""
    return stopped_by(partial(context.advance, "wait", 0))


def server_of(inputs: Sequence[str], options: Options) -> tuple[str, str] | None:
    """Returns the kind and the address of the server that a job reads, if it reads one."""
    if any(map(server_kind, options.zip)):
        raise UsageError("--zip takes files. Give the database as the main input, or use a JOIN.")
    given = [flag_name(name) for name in _DATABASE_OPTIONS if getattr(options, name)]
    if len(inputs) > 1 and (given or any(map(server_kind, inputs))):
        raise UsageError(
            "a database must be its job's only input. Convert it alone, and add the others with "
            "--append."
        )
    if len(inputs) == 1 and (kind := server_kind(inputs[0])):
        if options.format:
            raise UsageError("--format is for files. Leave it out for a database.")
        return kind, server_address(str(inputs[0]))
    if len(inputs) == 1 and not options.format:
        path = storage.normalize(inputs[0])
        if is_sqlite_file(path):
            return SQLITE, path
        if given and path.startswith("/") and not os.path.exists(path):
            raise NotFoundError(f"{display_url(path)}: no such file. Check the path.")
    if given:
        raise UsageError(
            f"{given[0]} is for a database, and the input is none. Give "
            "postgresql://HOST/DATABASE, bigquery://PROJECT, adbc+DRIVER://ADDRESS, or a SQLite "
            "file on this machine. To pick rows of other inputs, use --where."
        )
    return None


def query_of(inputs: Sequence[str], context: JobContext) -> Query | None:
    """Returns the Query of a job that reads a server, or None if it reads files."""
    options, read_options = context.options, context.read_options(FETCHED)
    if (server := server_of(inputs, options)) is None:
        return None
    if options.sync:
        raise UsageError(
            "--sync compares the versions of files, and a database's rows have none. Add new rows "
            "with --append and a --where or --query of their own, or read all again with "
            "--overwrite."
        )
    if options.split_from_path:
        raise UsageError(
            "--split-from-path is for files, and a database's rows have no path. Use "
            '--split-column, or name the split, as in tfshard.convert({"test": DATABASE}, ...).'
        )
    kind, address = server
    request = QueryRequest(
        address,
        options.table,
        options.query,
        options.partition_by,
        version_or_time(options.as_of) if options.as_of else None,
        read_options.columns,
        read_options.where,
        required_columns=() if options.zip else options.columns,
    )
    return Query(kind, request, named_split(inputs[0]))
