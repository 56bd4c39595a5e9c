"""The QuerySource of `bigquery://` URLs.

A stored table is read as it was at one time. A view or a query runs as a job first, and the table
of its result is read.
"""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any

import pyarrow as pa

from tfshard.amounts import size_text
from tfshard.errors import UsageError
from tfshard.format.manifest import Snapshot
from tfshard.schemas.schema import require_columns
from tfshard.sources.queries.bigquery.addresses import ProjectQuery, TableName, target_of
from tfshard.sources.queries.bigquery.calling import ONE_ATTEMPT, call
from tfshard.sources.queries.bigquery.clients import api_client, bigquery_library, paying_project
from tfshard.sources.queries.bigquery.column_types import Column, arrow_schema
from tfshard.sources.queries.bigquery.query_jobs import (
    CheckedQuery,
    check_query,
    is_ordered,
    run_query,
)
from tfshard.sources.queries.bigquery.read_sessions import (
    ReadStream,
    SessionRequest,
    open_session,
    read_stream,
    stream_count,
)
from tfshard.sources.queries.bigquery.restriction import identifier, restriction
from tfshard.sources.queries.query_source import OpenQuery, QueryRequest, QuerySource
from tfshard.storage.remote.client import FORBIDDEN, NOT_FOUND
from tfshard.where.binding import bind, check_columns
from tfshard.where.conditions import ALWAYS, Condition, columns_in

_STORED = ("TABLE", "SNAPSHOT")  # the Storage Read API reads no other type of table
_LOOKUP_ADVICE = {
    FORBIDDEN: "Check the name, and that you have the role BigQuery Data Viewer on the table.",
    NOT_FOUND: "Check the name. Upper and lower case differ.",
}
_TIME_TRAVEL = (
    "--as-of must be after the table was made, and within its time travel window of 2 to 7 days."
)


class BigQuerySource(QuerySource[ReadStream]):
    def address(self, request: QueryRequest) -> str:
        return target_of(request).url

    def version(self, request: QueryRequest) -> str | None:
        target = target_of(request)
        if isinstance(target, ProjectQuery):
            return None
        if isinstance(request.as_of, datetime):
            return request.as_of.isoformat()
        with api_client(paying_project(target.project), target.url) as client:
            table = _look_up(client, target, target.url)
        # Rows that are streamed in, and partitions that expire, leave the modified time as it is.
        expires = table.time_partitioning and table.time_partitioning.expiration_ms
        if table.table_type not in _STORED or table.streaming_buffer or expires:
            return None
        return f"{table.modified.isoformat()}, {table.num_rows} rows"

    def open_streams(self, request: QueryRequest, held: ExitStack | None) -> OpenQuery[ReadStream]:
        target = target_of(request)
        if isinstance(target, ProjectQuery):
            with api_client(target.project, target.url) as client:
                return _open_query(client, target, request)
        with api_client(paying_project(target.project), target.url) as client:
            table = _look_up(client, target, target.url)
            if table.table_type in _STORED:
                return _open_table(table, target, request)
            return _open_view(client, target, request)

    def read(
        self, stream: ReadStream, schema: pa.Schema, request: QueryRequest
    ) -> Iterator[pa.RecordBatch]:
        rows = 0
        with closing(read_stream(stream, schema)) as batches:
            for batch in batches:
                yield batch
                rows += batch.num_rows
                if request.sample_rows is not None and rows >= request.sample_rows:
                    return


@dataclass(frozen=True)
class _Selection:
    """The columns and rows that a job needs of a table or a result."""

    all_columns: list[str]
    schema: pa.Schema
    fetched: list[str]  # none stands for all
    condition: Condition  # bound


def _select(columns: Sequence[Column], request: QueryRequest, url: str) -> _Selection:
    """Raises for a column that is missing, or one whose type cannot be read."""
    names, where = [column["name"] for column in columns], request.where or ALWAYS
    check_columns(where, names, url)
    require_columns(request.required_columns, names, url)
    wanted = set(names) if request.columns is None else {*request.columns, *columns_in(where)}
    schema = arrow_schema([column for column in columns if column["name"] in wanted], url)
    # Where no column is wanted, one is still needed to count the rows.
    fetched = [] if schema.names == names else schema.names or names[:1]
    return _Selection(names, schema, fetched, bind(where, schema, url))


def _open_table(table: Any, name: TableName, request: QueryRequest) -> OpenQuery[ReadStream]:
    columns = _columns_of(table)
    selection = _select(columns, request, name.url)
    as_of = request.as_of if isinstance(request.as_of, datetime) else None
    time = as_of or _present_time(table)
    # In GoogleSQL a column's name stands for the whole row if it is the table's name too.
    testable = [column for column in columns if column["name"].lower() != name.table.lower()]
    session = SessionRequest(
        name,
        paying_project(name.project),
        selection.fetched,
        restriction(selection.condition, testable),
        # A table snapshot never changes, and has no time travel.
        None if table.table_type == "SNAPSHOT" else time,
        1 if request.sample_rows is not None else stream_count(_bytes_of(table)),
    )
    streams = open_session(session, selection.schema, name.url, _TIME_TRAVEL if as_of else "")
    snapshot = Snapshot(name.url, "bigquery", "", time.isoformat(), time.isoformat())
    rows = None if as_of or request.where else table.num_rows
    return OpenQuery(selection.all_columns, selection.schema, streams, snapshot, rows)


def _present_time(table: Any) -> datetime:
    """Returns a time whose rows are no older than any version that was seen before this call.

    A dataset with newer rows than its version says is only made once more. One with older rows
    would be taken for current. So a slow clock must not put the time before the last change.
    """
    now = datetime.now(UTC)
    now -= timedelta(microseconds=now.microsecond % 1000)  # BigQuery counts in milliseconds
    after_change: datetime = table.modified + timedelta(milliseconds=1)
    return max(now, after_change)


def _open_view(client: Any, name: TableName, request: QueryRequest) -> OpenQuery[ReadStream]:
    """Reads a view, a materialized view or an external table, by a query for what is needed."""
    if request.as_of is not None:
        raise UsageError(
            f"{name.url} is a view or an external table, which --as-of cannot take back in time. "
            "Use a --query that has FOR SYSTEM_TIME AS OF after each table."
        )
    # The alias keeps the view's name from hiding a column of that name.
    source = f"FROM {identifier(f'{name.project}.{name.dataset}.{name.table}')} AS tfshard_rows"
    # A view's metadata has the columns of the day when it was made, so a dry run is asked. The
    # WHERE is for tables that demand a filter on their partitions.
    columns = check_query(client, f"SELECT * {source} WHERE FALSE", name.url).columns
    selection = _select(columns, request, name.url)
    sql = f"SELECT {', '.join(map(identifier, selection.fetched)) or '*'} {source}"
    if where := restriction(selection.condition, _maybe_collated(columns)):
        sql += f" WHERE {where}"
    return _open_result(client, check_query(client, sql, name.url), selection, request, name.url)


def _open_query(client: Any, query: ProjectQuery, request: QueryRequest) -> OpenQuery[ReadStream]:
    """Runs the query as it was written: another around it would lose its order."""
    checked = check_query(client, query.sql, query.url)
    selection = _select(checked.columns, request, query.url)
    return _open_result(client, checked, selection, request, query.url)


def _open_result(
    client: Any, query: CheckedQuery, selection: _Selection, request: QueryRequest, url: str
) -> OpenQuery[ReadStream]:
    snapshot = Snapshot(url, "bigquery", "", None, datetime.now(UTC).isoformat(timespec="seconds"))
    if request.sample_rows is not None:
        size = f" It would scan {size_text(query.scanned_bytes)}." if query.scanned_bytes else ""
        warning = (
            f"{url}: the query was checked but not run, since BigQuery would bill it. So its "
            f"columns are known, but none of its rows.{size}"
        )
        return OpenQuery(selection.all_columns, selection.schema, [], snapshot, None, (warning,))
    name = run_query(client, query, url)
    result = _look_up(client, name, url)
    session = SessionRequest(
        name,
        client.project,
        selection.fetched,
        restriction(selection.condition, _maybe_collated(query.columns)),
        None,
        1 if is_ordered(query.sql) else stream_count(_bytes_of(result)),
    )
    streams = open_session(session, selection.schema, url, "")
    rows = None if request.where else result.num_rows
    return OpenQuery(selection.all_columns, selection.schema, streams, snapshot, rows)


def _maybe_collated(columns: Sequence[Column]) -> list[Column]:
    """Marks each column of text as collated, since a dry run need not say which are."""
    return [{**c, "collation": "unknown"} if c["type"] == "STRING" else c for c in columns]


def _look_up(client: Any, name: TableName, url: str) -> Any:
    dataset = bigquery_library().DatasetReference(name.project, name.dataset)
    return call(
        url,
        "look up the table",
        lambda: client.get_table(dataset.table(name.table), **ONE_ATTEMPT),
        _LOOKUP_ADVICE,
    )


def _columns_of(table: Any) -> list[Column]:
    return [field.to_api_repr() for field in table.schema]


def _bytes_of(table: Any) -> int:
    buffered = table.streaming_buffer and table.streaming_buffer.estimated_bytes
    return int(table.num_bytes or 0) + int(buffered or 0)


SOURCE = BigQuerySource()
