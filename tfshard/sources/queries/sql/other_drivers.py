"""Reads a table or a query through any ADBC driver, from a URL of the form adbc+DRIVER://URI.

It takes the driver's types as they come, and sends only SQL that most databases share.
"""

import os
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import pyarrow as pa

from tfshard.errors import (
    ChangedError,
    DataError,
    NotFoundError,
    TfshardError,
    UsageError,
    printable,
    quoted,
)
from tfshard.extras import require
from tfshard.sources.queries.query_source import OpenQuery, QueryRequest, QuerySource
from tfshard.sources.queries.sql import selection, sql_text
from tfshard.sources.queries.sql.connection import Connection, DriverFailure, in_small_batches
from tfshard.sources.queries.sql.credentials import without_secrets
from tfshard.sources.queries.sql.filters import Parameters, SqlColumn
from tfshard.sources.queries.sql.ranges import is_range_type
from tfshard.sources.queries.sql.selection import Selection, Statement
from tfshard.storage.files import RefusedError, UnavailableError

# Their own sources mend what these drivers get wrong.
_OWN_URLS = {"postgresql": "postgresql://HOST/DATABASE", "sqlite": "sqlite:///FILE"}
# These take a name in double quotes for text.
_WITH_BACKTICKS = {"bigquery", "databricks", "mariadb", "mysql", "singlestore", "spark"}
_WITHOUT_LIMIT = {"mssql", "oracle", "teradata"}


@dataclass(frozen=True)
class _Database:
    driver: str
    shown: str
    uri: str = field(repr=False)

    def identifier(self, *parts: str) -> str:
        return sql_text.identifier(*parts, quote="`" if self.driver in _WITH_BACKTICKS else '"')


class OtherDriverSource(QuerySource[Statement]):
    def version(self, request: QueryRequest) -> None:
        selection.refuse_as_of(request, _parse_url(request.url).shown)

    def open_streams(self, request: QueryRequest, held: ExitStack | None) -> OpenQuery[Statement]:
        database = _parse_url(request.url)
        place = database.shown
        selection.refuse_as_of(request, place)
        query = request.query and sql_text.one_statement(request.query, database.driver)
        with _connect(database) as connection:
            source = (
                sql_text.subquery(query) if query else _find_table(connection, database, request)
            )
            # This also refuses any statement but a SELECT.
            found = connection.table(f"SELECT * FROM {source} t WHERE 1 = 0").schema
            if query:
                with suppress(_UnsupportedError):  # a subquery's repeated names may be renamed
                    sql_text.refuse_repeated_names(connection.describe(query).names, place)
            sql_text.refuse_repeated_names(found.names, place)
            selection.check_named_columns(found.names, request, place)
            read = selection.names_to_read(found.names, request)
            used = selection.with_partition_column(read, request)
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
        database = _parse_url(request.url)
        with _connect(database) as connection:
            for batch in connection.batches(stream.sql, stream.parameters):
                chosen = batch.select([name for name in schema.names if name in batch.schema.names])
                if chosen.schema.types != schema.types:
                    raise ChangedError(
                        f"{database.shown}: the rows have other columns or types than the driver "
                        "announced. Run again, or cast each column in --query."
                    )
                yield from in_small_batches(chosen.cast(schema) if schema else chosen)


class _UnsupportedError(UsageError):
    """The driver lacks a part of ADBC."""


class _PortableParameters(Parameters):
    def takes(self, value: pa.Scalar) -> bool:
        # A server may take a zoned time for a local one, or cut nanoseconds off.
        if pa.types.is_timestamp(value.type):
            return value.type.tz is None and value.type.unit != "ns"
        return super().takes(value)


def _parse_url(url: str) -> _Database:
    found = re.fullmatch(r"adbc\+([a-z][a-z0-9_]*)://(.*)", url, re.IGNORECASE | re.DOTALL)
    if not found:
        raise UsageError(
            "expected a URL of the form adbc+DRIVER://URI, such as adbc+duckdb://FILE."
        )
    driver, uri = found[1].lower(), found[2]
    if driver in _OWN_URLS:
        raise UsageError(f"adbc+{driver}:// could change values. Write {_OWN_URLS[driver]}.")
    shown = uri
    if not uri.startswith("/"):
        # Drivers spell credentials in many ways. So show only what surely is a host and a path.
        before, _, after = uri.rpartition("@")
        shown = "" if "=" in before else re.split(r"[?;]", after)[0]
    return _Database(driver, printable(f"adbc+{driver}://{'' if '=' in shown else shown}"), uri)


@contextmanager
def _connect(database: _Database) -> Iterator[Connection]:
    open_database, explain = partial(_open_database, database), partial(_explain, database)
    with Connection("adbc", open_database, explain) as connection:
        # Nothing is ever committed. A driver may know neither option.
        for option in ({"adbc.connection.readonly": True}, {"adbc.connection.autocommit": False}):
            with suppress(UsageError):
                connection.set_options(option)
        yield connection


def _open_database(database: _Database) -> Any:
    manager = require("adbc_driver_manager", "adbc")
    package = f"adbc_driver_{database.driver}"
    if database.driver == "manager" or find_spec(package) is None:
        return manager.AdbcDatabase(driver=database.driver, uri=database.uri)
    if database.driver == "duckdb" and database.uri not in ("", ":memory:"):
        # By default it makes a missing file, and locks out other workers.
        return manager.AdbcDatabase(
            driver=import_module(package).driver_path(),
            entrypoint="duckdb_adbc_init",
            path=os.path.expanduser(database.uri),
            access_mode="READ_ONLY",
        )
    return import_module(package).connect(database.uri)


def _explain(database: _Database, failure: DriverFailure) -> TfshardError:
    text = re.split(r"\n\s*LINE \d+:", re.sub(r"^[A-Z_]+: ", "", failure.text))[0]
    if failure.while_connecting and failure.status == "NOT_FOUND" and "[Driver Manager]" in text:
        return UsageError(
            f"no ADBC driver named {quoted(database.driver)} is installed. Install its Python "
            f"package, adbc_driver_{database.driver}, or its manifest for ADBC's driver manager."
        )
    message = f"{database.shown}: {without_secrets(text, database.uri)}."
    if failure.status in ("UNAUTHENTICATED", "UNAUTHORIZED"):
        return RefusedError(message)
    if failure.status == "NOT_IMPLEMENTED":
        return _UnsupportedError(message)
    if failure.while_connecting and "does not exist" in text:
        return NotFoundError(message)
    if failure.while_connecting or failure.status in ("IO", "TIMEOUT"):
        return UnavailableError(message)
    return UsageError(message) if failure.status else DataError(message)


def _find_table(connection: Connection, database: _Database, request: QueryRequest) -> str:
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
    with suppress(_UnsupportedError):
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


def _sql_column(found: pa.Field, database: _Database) -> SqlColumn:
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


def _has_opaque_part(kind: pa.DataType) -> bool:
    parts = (kind.field(index).type for index in range(kind.num_fields))
    return isinstance(kind, pa.OpaqueType) or any(map(_has_opaque_part, parts))


SOURCE = OtherDriverSource()
