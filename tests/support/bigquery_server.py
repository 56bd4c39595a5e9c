"""Runs bqemulator on 127.0.0.1, in the environment that support/bigquery_emulator.py makes.

python bigquery_server.py API_PORT STORAGE_PORT
"""

import functools
import sys

import duckdb
from bqemulator.config import Settings
from bqemulator.grpc_api.read_servicer import BigQueryReadHandler
from bqemulator.jobs.executor import JOB_RESULTS
from bqemulator.server import run_forever
from bqemulator.storage.engine import DuckDBEngine
from bqemulator.storage.sql_identifiers import quoted_table_ref
from google.cloud.bigquery_storage_v1.types import CreateReadSessionRequest

_create_session = BigQueryReadHandler._handle_create_read_session


def create_session(handler, request, context):
    """The emulator names a table for each query's result, but does not make it. This does."""
    path = CreateReadSessionRequest.deserialize(request).read_session.table
    project, dataset, table = path.split("/")[1::2]
    if dataset == "_bqemu_anonymous":
        name = quoted_table_ref(project, dataset, table)
        database = handler._ctx.engine.connection
        database.register("result", JOB_RESULTS[table.removeprefix("anon")])
        database.execute(f"CREATE SCHEMA IF NOT EXISTS {name.rpartition('.')[0]}")
        database.execute(f"CREATE TABLE IF NOT EXISTS {name} AS SELECT * FROM result")
    return _create_session(handler, request, context)


if __name__ == "__main__":
    # It would download DuckDB's spatial extension, which only GEOGRAPHY needs.
    assert DuckDBEngine._load_spatial
    DuckDBEngine._load_spatial = lambda engine: None
    duckdb.connect = functools.partial(duckdb.connect, config={"autoinstall_known_extensions": "0"})
    BigQueryReadHandler._handle_create_read_session = create_session
    run_forever(
        Settings(
            rest_host="127.0.0.1",
            rest_port=int(sys.argv[1]),
            grpc_host="127.0.0.1",
            grpc_port=int(sys.argv[2]),
            enable_format_extensions=False,  # these it would download
            log_level="error",
        )
    )
