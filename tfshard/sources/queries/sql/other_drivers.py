"""Reads a table or a query through any ADBC driver, from a URL of the form adbc+DRIVER://URI.

It takes the driver's types as they come, and sends only SQL that most databases share.
"""

import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from typing import Any

import pyarrow as pa

from tfshard import storage
from tfshard.errors import ChangedError, DataError, UsageError, quoted
from tfshard.extras import require
from tfshard.sources.queries.query_source import OpenQuery, QueryRequest, QuerySource
from tfshard.sources.queries.sql import selection, sql_text
from tfshard.sources.queries.sql.connection import Connection, in_small_batches
from tfshard.sources.queries.sql.credentials import without_secret_options
from tfshard.sources.queries.sql.driver_loading import (
    Database,
    UnsupportedError,
    connect,
    parse_url,
)
from tfshard.sources.queries.sql.filters import Parameters, SqlColumn
from tfshard.sources.queries.sql.ranges import is_range_type
from tfshard.sources.queries.sql.selection import Selection, Statement

# DuckDB's driver wraps these around, drops their zone, or gives their inner form.
_DUCKDB_CHANGES = re.compile(r"(?:^|, |\(|\w |\" )(UHUGEINT|BIT|TIME WITH TIME ZONE)(?:$|[,)\[])")
_WITHOUT_LIMIT = {"mssql", "oracle", "teradata"}


class OtherDriverSource(QuerySource[Statement]):
    def address(self, request: QueryRequest) -> str:
        return storage.redact(without_secret_options(request.url))

    def version(self, request: QueryRequest) -> None:
        selection.refuse_as_of(request, parse_url(request.url).shown)

    def open_streams(self, request: QueryRequest, held: ExitStack | None) -> OpenQuery[Statement]:
        database = parse_url(request.url)
        place = database.shown
        selection.refuse_as_of(request, place)
        query = request.query and sql_text.one_statement(request.query, database.driver)
        with connect(database) as connection:
            source = (
                sql_text.subquery(query) if query else _find_table(connection, database, request)
            )
            # This also refuses any statement but a SELECT.
            found = connection.table(f"SELECT * FROM {source} t WHERE 1 = 0").schema
            if query:
                with suppress(UnsupportedError):  # a subquery's repeated names may be renamed
                    sql_text.refuse_repeated_names(connection.describe(query).names, place)
            sql_text.refuse_repeated_names(found.names, place)
            selection.check_named_columns(found.names, request, place)
            read = selection.names_to_read(found.names, request)
            used = selection.with_partition_column(read, request)
            if database.driver == "duckdb":
                _refuse_changed_duckdb_types(connection, source, used, place)
            columns = [_sql_column(found.field(name), database) for name in used]
            where = selection.server_condition(columns, request, place, _PortableParameters())
            rows = Selection(f"{source} t", {column.name: column for column in columns}, where)
            ranges = selection.partition_ranges(
                rows, request, place, lambda ends: connection.table(ends.sql, ends.parameters)
            )

        limit = None if database.driver in _WITHOUT_LIMIT else request.sample_rows
        expressions = [column.plain for column in columns[: len(read)]]
        streams = [rows.statement(expressions, within, limit) for within in ranges]
        warnings = []
        if len(ranges) > 1:
            warnings = [*selection.range_warnings(request), selection.UNSHARED_SNAPSHOT]
        elif query and sql_text.has_order(query) and limit is None:
            streams = [Statement(query)]  # some databases drop the ORDER BY of a subquery
        schema = selection.schema_of(columns[: len(read)])
        snapshot = selection.snapshot_now(place, f"adbc+{database.driver}")
        return OpenQuery(found.names, schema, streams, snapshot, None, tuple(warnings))

    def read(
        self, stream: Statement, schema: pa.Schema, request: QueryRequest
    ) -> Iterator[pa.RecordBatch]:
        database = parse_url(request.url)
        with connect(database) as connection:
            for batch in connection.batches(stream.sql, stream.parameters):
                chosen = batch.select([name for name in schema.names if name in batch.schema.names])
                if chosen.schema.types != schema.types:
                    raise ChangedError(
                        f"{database.shown}: the rows have other columns or types than the driver "
                        "announced. Run again, or cast each column in --query."
                    )
                yield from in_small_batches(chosen.cast(schema) if schema else chosen)


class _PortableParameters(Parameters):
    def takes(self, value: pa.Scalar) -> bool:
        # A server may take a zoned time for a local one, or cut nanoseconds off.
        if pa.types.is_timestamp(value.type):
            return value.type.tz is None and value.type.unit != "ns"
        return super().takes(value)


def _find_table(connection: Connection, database: Database, request: QueryRequest) -> str:
    """Returns the table's quoted name, after trying how the database may have spelt it."""
    failures = []
    if request.table is not None:
        spellings = sql_text.table_spellings(request.table)
        if '"' not in request.table:
            spellings.append(tuple(part.upper() for part in spellings[0]))
        for name in dict.fromkeys(database.identifier(*parts) for parts in spellings):
            try:
                connection.table(f"SELECT * FROM {name} t WHERE 1 = 0")
            except UsageError as error:
                failures.append(error)
            else:
                return name
        raise failures[0]
    tables: list[str] = []
    with suppress(UnsupportedError):
        tables = connection.call(_list_tables)
    raise sql_text.missing_table_error(database.shown, None, tables)


def _list_tables(connection: Any) -> list[str]:
    depth = require("adbc_driver_manager", "adbc").GetObjectsDepth.TABLES
    with pa.RecordBatchReader.from_stream(connection.get_objects(depth)) as reader:
        catalogs = reader.read_all().to_pylist()
    return sorted(
        sql_text.table_argument(*filter(None, [schema["db_schema_name"], table["table_name"]]))
        for catalog in catalogs
        for schema in catalog["catalog_db_schemas"] or []
        for table in schema["db_schema_tables"] or []
    )


def _sql_column(found: pa.Field, database: Database) -> SqlColumn:
    if _has_opaque_part(found.type):
        raise DataError(
            f"{database.shown}, column {quoted(found.name)}: the driver has no Arrow type for it. "
            "Leave it out with --columns, or cast it to text in --query."
        )
    plain = f"t.{database.identifier(found.name)}"
    # Text is never tested: it may be a UUID or an enum on the server, or have any collation.
    return SqlColumn(
        found.name, found.type, plain, None, plain if is_range_type(found.type) else None
    )


def _refuse_changed_duckdb_types(
    connection: Connection, source: str, names: Sequence[str], place: str
) -> None:
    for name, kind, *_ in connection.rows(f"DESCRIBE SELECT * FROM {source} t"):
        if name in names and (found := _DUCKDB_CHANGES.search(kind)):
            raise DataError(
                f"{place}, column {quoted(name)}: the driver would change its {found[1]} values. "
                "Leave it out with --columns, or cast it to text in --query."
            )


def _has_opaque_part(kind: pa.DataType) -> bool:
    parts = (kind.field(index).type for index in range(kind.num_fields))
    return isinstance(kind, pa.OpaqueType) or any(map(_has_opaque_part, parts))


SOURCE = OtherDriverSource()
