"""Reads a table or a query of PostgreSQL, streamed by COPY."""

import json
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace

import pyarrow as pa
import pyarrow.compute as pc

from tfshard.errors import ChangedError, DataError, UsageError, quoted
from tfshard.sources.queries.query_source import OpenQuery, QueryRequest, QuerySource
from tfshard.sources.queries.sql import selection, sql_text
from tfshard.sources.queries.sql.connection import (
    Connection,
    batch_of,
    in_small_batches,
)
from tfshard.sources.queries.sql.postgresql_parameters import SettingParameters, set_parameters
from tfshard.sources.queries.sql.postgresql_server import parse_address, read_only_transaction
from tfshard.sources.queries.sql.postgresql_types import PostgresColumn, describe_columns
from tfshard.sources.queries.sql.postgresql_values import next_column
from tfshard.sources.queries.sql.selection import Selection, Statement
from tfshard.where.conditions import ALWAYS, Condition, IsNull, columns_in, tests_in

# Of what the server sent. The driver fills batches more quickly that stay in the processor's cache.
_BATCH_OPTIONS = {"adbc.postgresql.batch_size_hint_bytes": str(4 << 20)}
_FIND_TABLE = """
SELECT nspname, relname
FROM pg_catalog.pg_class c JOIN pg_catalog.pg_namespace n ON n.oid = relnamespace
WHERE c.oid = to_regclass($1) AND relkind IN ('r', 'p', 'v', 'm', 'f')
"""
_LIST_TABLES = f"""
SELECT nspname, relname, pg_table_is_visible(c.oid) AS is_on_path
FROM pg_catalog.pg_class c JOIN pg_catalog.pg_namespace n ON n.oid = relnamespace
WHERE relkind IN ('r', 'p', 'v', 'm', 'f') AND NOT relispartition
    AND nspname !~ '^pg_' AND nspname <> 'information_schema'
ORDER BY is_on_path DESC, nspname, relname LIMIT {sql_text.TABLES_SHOWN + 1}
"""


@dataclass(frozen=True)
class PostgresStream:
    statement: Statement  # it selects a test of each of `with_arrays`, and then the columns
    with_arrays: tuple[str, ...]
    driver_types: tuple[str, ...]  # what the statement gave when the result was described
    snapshot: str | None
    is_range: bool


class PostgresSource(QuerySource[PostgresStream]):
    def address(self, request: QueryRequest) -> str:
        return parse_address(request.url).shown

    def version(self, request: QueryRequest) -> None:
        selection.refuse_as_of(request, parse_address(request.url).shown)

    def open_streams(
        self, request: QueryRequest, held: ExitStack | None
    ) -> OpenQuery[PostgresStream]:
        address = parse_address(request.url)
        place = address.shown
        selection.refuse_as_of(request, place)
        with ExitStack() as opened:
            connection = opened.enter_context(read_only_transaction(address))
            relation = _find_relation(connection, request, place)
            found = connection.describe(f"SELECT * FROM {relation}")
            sql_text.refuse_repeated_names(found.names, place)
            selection.check_named_columns(found.names, request, place)
            read = selection.names_to_read(found.names, request)
            fields = [found.field(name) for name in selection.with_partition_column(read, request)]
            described = describe_columns(connection, relation, fields, place)
            _refuse_numbers_as_text(described, request, place)
            columns = [column.sql for column in described]
            where = selection.server_condition(columns, request, place, SettingParameters())
            rows = Selection(relation, {c.name: c for c in columns}, where, SettingParameters)
            rows, ranges = _ranges(connection, rows, request, place)

            chosen = described[: len(read)]
            tests = {c.sql.name: c.dimension_test for c in chosen if c.dimension_test}
            expressions = [*tests.values(), *(sql for c in chosen for sql in c.expressions)]
            types = _type_names(connection.describe(rows.statement(expressions).sql))
            is_whole_table = request.query is None and request.where is None
            estimate = _planned_rows(connection, rows) if is_whole_table else None
            snapshot = None
            if len(ranges) > 1 and held is not None:
                [(snapshot,)] = connection.rows("SELECT pg_export_snapshot()")
                held.enter_context(opened.pop_all())

        statements = [rows.statement(expressions, within, request.sample_rows) for within in ranges]
        warnings = _type_warnings(chosen)
        if len(ranges) > 1:
            warnings += selection.range_warnings(request)
            warnings += [selection.UNSHARED_SNAPSHOT] if snapshot is None else []
        return OpenQuery(
            found.names,
            selection.schema_of(columns[: len(read)]),
            [PostgresStream(s, tuple(tests), types, snapshot, len(ranges) > 1) for s in statements],
            selection.snapshot_now(place, "postgresql"),
            estimate,
            tuple(warnings),
        )

    def read(
        self, stream: PostgresStream, schema: pa.Schema, request: QueryRequest
    ) -> Iterator[pa.RecordBatch]:
        address = parse_address(request.url)
        places = {name: f"{address.shown}, column {quoted(name)}" for name in schema.names}
        with read_only_transaction(address, stream.snapshot) as connection:
            if stream.is_range:  # they run side by side already, and a parallel scan mixes the rows
                connection.execute("SET LOCAL max_parallel_workers_per_gather = 0")
            set_parameters(connection, stream.statement.parameters)
            for batch in connection.batches(stream.statement.sql, (), _BATCH_OPTIONS):
                if _type_names(batch.schema) != stream.driver_types:
                    raise ChangedError(f"{address.shown}: a column changed its type. Run again.")
                found = iter(batch.columns)
                for name in stream.with_arrays:
                    if pc.any(next(found)).as_py():
                        raise DataError(
                            f"{places[name]}: found an array of several dimensions, which the "
                            "driver would flatten. Select to_jsonb(COLUMN) in --query."
                        )
                arrays = [next_column(found, field.type, places[field.name]) for field in schema]
                yield from in_small_batches(batch_of(arrays, schema, batch.num_rows))


def _find_relation(connection: Connection, request: QueryRequest, place: str) -> str:
    """Returns what follows FROM."""
    if request.query is not None:
        return f"{sql_text.subquery(sql_text.one_statement(request.query, 'postgres'))} AS t"
    for parts in sql_text.table_spellings(request.table) if request.table is not None else []:
        for schema, table in connection.rows(_FIND_TABLE, [sql_text.identifier(*parts)]):
            return f"{sql_text.identifier(schema, table)} AS t"
    tables = [
        sql_text.table_argument(table) if is_on_path else sql_text.table_argument(schema, table)
        for schema, table, is_on_path in connection.rows(_LIST_TABLES)
    ]
    raise sql_text.missing_table_error(place, request.table, tables)


def _ranges(
    connection: Connection, rows: Selection, request: QueryRequest, place: str
) -> tuple[Selection, list[Condition]]:
    """Returns the ranges, and a selection that can test them."""

    def fetch(ends: Statement) -> pa.Table:
        set_parameters(connection, ends.parameters)
        return connection.table(ends.sql)

    column, template = rows.columns.get(request.partition_by or ""), "{}"
    if column and column.server_type == "numeric":
        template = "{}::text"
        if column.type == pa.string():  # it has no precision, but the cuts may have any
            column = replace(column, type=pa.decimal256(76, 18), ordered=column.plain)
            rows = replace(rows, columns={**rows.columns, column.name: column})
            template = "trunc({}, 18)::text"
    return rows, selection.partition_ranges(rows, request, place, fetch, template)


def _planned_rows(connection: Connection, rows: Selection) -> int:
    """Returns the planner's estimate, which it has even for a table that was never analyzed."""
    explain = f"EXPLAIN (FORMAT JSON) {rows.statement([]).sql}"
    [plans] = connection.batches(explain, (), {"adbc.postgresql.use_copy": "false"})
    return int(json.loads(plans[0][0].as_py())[0]["Plan"]["Plan Rows"])


def _type_names(schema: pa.Schema) -> tuple[str, ...]:
    return tuple(map(str, schema.types))


def _refuse_numbers_as_text(
    columns: Sequence[PostgresColumn], request: QueryRequest, place: str
) -> None:
    """Refuses a --where that would compare numbers by their spelling."""
    tests = tests_in(request.where or ALWAYS)
    compared = {name for t in tests if not isinstance(t, IsNull) for name in columns_in(t)}
    for column in columns:
        if column.has_number_as_text and column.sql.name in compared:
            raise UsageError(
                f"{place}, column {quoted(column.sql.name)}: --where cannot compare a NUMERIC that "
                "is read as text. Test it in --query, or cast it there, as with ::numeric(38, 9)."
            )


def _type_warnings(columns: Sequence[PostgresColumn]) -> list[str]:
    return [
        f"column {quoted(column.sql.name)} is read as text, since no decimal holds every value of "
        "its NUMERIC. For numbers, cast it in --query, as with ::numeric(38, 9) or ::float8."
        for column in columns
        if column.has_number_as_text
    ]


SOURCE = PostgresSource()
