"""Reads a table or a query of a SQLite file."""

import os
import re
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace

import pyarrow as pa

from tfshard.errors import ChangedError, quoted
from tfshard.sources.queries.query_source import OpenQuery, QueryRequest, QuerySource
from tfshard.sources.queries.sql import selection, sql_text
from tfshard.sources.queries.sql.connection import Connection, batch_of, in_small_batches
from tfshard.sources.queries.sql.filters import Parameters, SqlColumn
from tfshard.sources.queries.sql.selection import Selection, Statement
from tfshard.sources.queries.sql.sql_text import identifier
from tfshard.sources.queries.sql.sqlite_file import (
    connect,
    file_state,
    file_uri,
    is_read_without_locks,
)
from tfshard.sources.queries.sql.sqlite_types import TypedColumn, take_census
from tfshard.storage.urls import display_url
from tfshard.where.conditions import Condition


@dataclass(frozen=True)
class SqliteStream:
    path: str
    statement: Statement  # its first row is no data, but shows the driver the types
    batch_rows: int
    file_state: str | None  # what the file must still be, where no lock keeps the rows together


@dataclass(frozen=True)
class _Relation:
    sql: str
    names: list[str]
    declared: dict[str, str]
    is_table: bool = False
    saved_at: str | None = None  # the file that holds a query's result


class SqliteSource(QuerySource[SqliteStream]):
    def version(self, request: QueryRequest) -> str | None:
        place = display_url(request.url)
        selection.refuse_as_of(request, place)
        state = file_state(request.url)
        if request.query is not None:
            return None
        with connect(request.url, place) as connection:
            # A view may ask for the time, or for random numbers.
            return state if _find_table(connection, request.table, place).is_table else None

    def open_streams(
        self, request: QueryRequest, held: ExitStack | None
    ) -> OpenQuery[SqliteStream]:
        place = display_url(request.url)
        selection.refuse_as_of(request, place)
        state = file_state(request.url)
        with connect(request.url, place) as connection:
            if request.query is None:
                relation = _find_table(connection, request.table, place)
            else:
                relation = _describe_query(connection, request.query, request.sample_rows, place)
            selection.check_named_columns(relation.names, request, place)
            read = selection.names_to_read(relation.names, request)
            used = selection.with_partition_column(read, request)
            if request.query is not None and held is not None and used:
                relation = _save_result(connection, relation, used, held)
            census = take_census(connection, f"{relation.sql} AS t", used, relation.declared, place)
            [(encoding,)] = connection.rows("PRAGMA encoding")
            columns = [_sql_column(c, relation.is_table, encoding) for c in census.columns]
            where = selection.server_condition(columns, request, place, Parameters())
            rows = Selection(f"{relation.sql} AS t", {c.name: c for c in columns}, where)
            ranges = _ranges(connection, rows, request, place)

        if relation.is_table and len(ranges) == 1:
            # An index that covers the columns would give the rows in its own order.
            rows = replace(rows, relation=f"{rows.relation} NOT INDEXED")
        typed = census.columns[: len(read)]
        is_unguarded = len(ranges) > 1 or is_read_without_locks(request.url)
        streams = [
            SqliteStream(
                relation.saved_at or request.url,
                _statement(rows, typed, within, request.sample_rows),
                census.batch_rows,
                state if is_unguarded and not relation.saved_at else None,
            )
            for within in ranges
        ]
        warnings = [
            f"column {quoted(column.name)} is read as text, since no other type holds all of its "
            "values exactly. To choose a type, select it with CAST in --query."
            for column in typed
            if column.is_mixed
        ]
        if len(ranges) > 1:
            warnings += selection.range_warnings(request, not relation.saved_at)
        is_cut_short = request.query is not None and census.rows == request.sample_rows
        if is_cut_short and request.sample_rows is not None:
            warnings.append("the types are those of the query's first rows; a job looks at all.")
        return OpenQuery(
            relation.names,
            selection.schema_of(columns[: len(read)]),
            streams,
            selection.snapshot_now(request.url, "sqlite"),
            None if request.where is not None or is_cut_short else census.rows,
            tuple(warnings),
        )

    def read(
        self, stream: SqliteStream, schema: pa.Schema, request: QueryRequest
    ) -> Iterator[pa.RecordBatch]:
        place = display_url(request.url)
        options = {"adbc.sqlite.query.batch_rows": str(stream.batch_rows)}
        with connect(stream.path, place) as connection:
            batches = connection.batches(stream.statement.sql, stream.statement.parameters, options)
            for number, batch in enumerate(batches):
                arrays = [
                    pa.nulls(len(array)) if pa.types.is_null(field.type) else array
                    for field, array in zip(schema, batch.columns, strict=False)
                ]
                whole = batch_of(arrays, schema, batch.num_rows)
                yield from in_small_batches(whole if number else whole.slice(1))
        if stream.file_state not in (None, file_state(stream.path)):
            raise ChangedError(
                f"{place} was written to while it was read. Run again when nothing writes to it"
                + (", or leave out --partition-by." if request.partition_by else ".")
            )


def _find_table(connection: Connection, name: str | None, place: str) -> _Relation:
    for parts in sql_text.table_spellings(name) if name is not None else []:
        if [part.lower() for part in parts[:-1]] not in ([], ["main"]):
            continue
        found = connection.rows(
            "SELECT name, type = 'table' AND rootpage > 0 FROM sqlite_schema "
            "WHERE type IN ('table', 'view') AND name = ? COLLATE NOCASE",
            [parts[-1]],
        )
        for table, is_table in found:
            sql = identifier("main", table)
            names = connection.table(f"SELECT * FROM {sql} LIMIT 0").column_names
            declared = connection.rows("SELECT name, type FROM pragma_table_xinfo(?)", [table])
            return _Relation(sql, names, dict(declared), bool(is_table))
    tables = connection.rows(
        "SELECT name FROM sqlite_schema WHERE type IN ('table', 'view') "
        f"AND name NOT GLOB 'sqlite_*' ORDER BY name LIMIT {sql_text.TABLES_SHOWN + 1}"
    )
    raise sql_text.missing_table_error(place, name, [sql_text.table_argument(*t) for t in tables])


def _describe_query(connection: Connection, query: str, limit: int | None, place: str) -> _Relation:
    sql = sql_text.subquery(sql_text.one_statement(query, "sqlite"))
    names = connection.table(f"SELECT * FROM {sql} LIMIT 0").column_names
    # SQLite renames a subquery's second "id" or "ID" to "id:1".
    known = {name.lower(): name for name in names}
    firsts = [known.get(re.sub(r":\d+$", "", name).lower(), name) for name in names]
    sql_text.refuse_repeated_names(firsts, place)
    # An OFFSET keeps SQLite from computing a column anew for each mention of it.
    return _Relation(f"(SELECT * FROM {sql} LIMIT {limit or -1:d} OFFSET 0)", names, {})


def _save_result(
    connection: Connection, relation: _Relation, names: Sequence[str], held: ExitStack
) -> _Relation:
    """Runs a query into a temporary file, so that finding its types does not run it again."""
    folder = held.enter_context(tempfile.TemporaryDirectory(prefix="tfshard-sqlite-"))
    path = os.path.join(folder, "result.db")
    table = identifier(os.path.basename(folder))  # a name that the query's own file lacks
    columns = ", ".join(map(identifier, names))
    connection.execute("ATTACH ? AS saved", [f"{file_uri(path)}?mode=rwc"])
    connection.execute("PRAGMA saved.journal_mode = OFF")
    connection.execute("PRAGMA saved.synchronous = OFF")
    connection.execute(f"CREATE TABLE saved.{table} ({columns})")  # no types, so no conversions
    connection.execute(f"INSERT INTO saved.{table} SELECT {columns} FROM {relation.sql}")
    return replace(relation, sql=table, saved_at=path)


def _sql_column(column: TypedColumn, is_table: bool, encoding: str) -> SqlColumn:
    plain = f"t.{identifier(column.name)}"
    if column.type == pa.string() and not column.is_mixed:
        # The + keeps '2026' from becoming a number beside a column that is declared a DATE.
        exact = f"+{plain} COLLATE BINARY"
        ordered = exact if encoding == "UTF-8" else None  # UTF-16's bytes are in another order
        return SqlColumn(column.name, column.type, plain, exact, ordered)
    if column.type in (pa.int64(), pa.float64()):
        # A table's column of numbers has no affinity that does harm, and may have an index.
        return SqlColumn(column.name, column.type, plain, None, plain if is_table else f"+{plain}")
    return SqlColumn(column.name, column.type, plain)


def _ranges(
    connection: Connection, rows: Selection, request: QueryRequest, place: str
) -> list[Condition]:
    def fetch(ends: Statement) -> pa.Table:
        return connection.table(ends.sql, ends.parameters)

    column = rows.columns.get(request.partition_by or "")
    template = "CAST({} AS REAL)" if column and column.type == pa.float64() else "{}"
    return selection.partition_ranges(rows, request, place, fetch, template)


def _statement(
    rows: Selection, columns: Sequence[TypedColumn], within: Condition, limit: int | None
) -> Statement:
    examples = ", ".join(column.example for column in columns) or "1"
    # The limit is that of the whole union, whose first row is the examples.
    data = rows.statement([c.expression for c in columns], within, limit and limit + 1)
    return replace(data, sql=f"SELECT {examples} UNION ALL {data.sql}")


SOURCE = SqliteSource()
