"""A small BigQuery on 127.0.0.1, in this process, for Google's real clients.

It has what the emulator lacks: offsets, snapshot times, failures, and a record of each request. It
runs no SQL, and applies no row restriction.

    with StandIn() as server:
        server.put("sales", [column("id", "INTEGER")], pa.table({"id": [1, 2]}))
        ...  # read f"{DATASET_URL}.sales", with server.environment
        assert server.sessions[0].max_stream_count == 1
"""

import json
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

import grpc
import pyarrow as pa
from google.cloud.bigquery_storage_v1 import types

PROJECT_URL, DATASET_URL = "bigquery://acme", "bigquery://acme.shop"
LONG_AGO = datetime(2026, 1, 1, tzinfo=UTC)
HANG_UP = "hang up"  # as an API fault: the request is carried out, and its answer is lost


class Break(NamedTuple):
    """How one ReadRows call fails."""

    after_messages: int
    code: grpc.StatusCode = grpc.StatusCode.UNAVAILABLE
    message: str = "Connection reset by peer"


def column(name, kind, mode="NULLABLE", **more):
    return {"name": name, "type": kind, "mode": mode, **more}


class StandIn:
    def __init__(self):
        self.rows_per_message = 2
        self.statement_type = "SELECT"  # of any query, whose rows are those of the table "result"
        self.job_state, self.job_error = "DONE", None  # from its first poll on
        self.api_faults = []  # for the next requests: None, HANG_UP or (status, reason, message)
        self.session_fault = None  # (code, message)
        self.breaks = []  # for the next ReadRows calls
        self.alter_message = lambda message: None
        # What was asked.
        self.paths, self.dry_runs, self.jobs, self.sessions, self.reads = [], [], {}, [], []
        self._metadata, self._history, self._streams = {}, {}, {}

    def put(self, name, columns, rows, modified=LONG_AGO, **metadata):
        """Makes a table, or gives it other rows from the time `modified` on."""
        self._history.setdefault(name, []).append((modified, rows))
        self._metadata[name] = {
            "type": "TABLE",
            "schema": {"fields": columns},
            "lastModifiedTime": str(round(modified.timestamp() * 1000)),
            "numRows": str(rows.num_rows),
            "numBytes": str(rows.nbytes),
        } | metadata

    def __enter__(self):
        self._api = ThreadingHTTPServer(("127.0.0.1", 0), _ApiHandler)
        self._api.stand_in = self
        threading.Thread(target=self._api.serve_forever, args=(0.01,), daemon=True).start()
        methods = {
            "CreateReadSession": grpc.unary_unary_rpc_method_handler(
                self._create_session,
                types.CreateReadSessionRequest.deserialize,
                types.ReadSession.serialize,
            ),
            "ReadRows": grpc.unary_stream_rpc_method_handler(
                self._read_rows, types.ReadRowsRequest.deserialize, types.ReadRowsResponse.serialize
            ),
        }
        service = "google.cloud.bigquery.storage.v1.BigQueryRead"
        handler = grpc.method_handlers_generic_handler(service, methods)
        self._storage = grpc.server(ThreadPoolExecutor(8), [handler])
        storage_port = self._storage.add_insecure_port("127.0.0.1:0")
        self._storage.start()
        self.environment = {
            "BIGQUERY_EMULATOR_HOST": f"127.0.0.1:{self._api.server_port}",
            "BIGQUERY_STORAGE_EMULATOR_HOST": f"127.0.0.1:{storage_port}",
            "GOOGLE_CLOUD_PROJECT": "",
        }
        return self

    def __exit__(self, *exception):
        self.stop()

    def stop(self):
        self._storage.stop(None).wait()
        self._api.shutdown()
        self._api.server_close()

    def answer(self, path, body):
        """Returns the status and the body for a request to the REST API."""
        project, kind, *rest = path.split("/")[4:]
        if kind == "datasets":
            dataset, _, name = rest
            if name not in self._metadata:
                return _error(404, "notFound", f"Not found: Table {project}:{dataset}.{name}")
            reference = {"projectId": project, "datasetId": dataset, "tableId": name}
            return 200, self._metadata[name] | {"tableReference": reference}
        if rest:
            job = self.jobs[rest[0]]
            return 200, job | {"status": {"state": self.job_state, "errorResult": self.job_error}}
        job_id = body["jobReference"]["jobId"]
        if body["configuration"].get("dryRun"):
            self.dry_runs.append(body["configuration"]["query"]["query"])
            found = {
                "statementType": self.statement_type,
                "schema": self._metadata["result"]["schema"],
                "totalBytesProcessed": "5000000000",
            }
            return 200, body | {
                "jobReference": {"projectId": project, "location": "asia-east1"},
                "status": {"state": "DONE"},
                "statistics": {"query": found},
            }
        if job_id in self.jobs:
            return _error(409, "duplicate", f"Already Exists: Job {job_id}")
        result = {"projectId": project, "datasetId": "_anonymous", "tableId": "result"}
        body["configuration"]["query"]["destinationTable"] = result
        self.jobs[job_id] = body
        return 200, body | {"status": {"state": "RUNNING"}}

    @property
    def queries(self):
        """The SQL of the jobs that would have been billed."""
        return [job["configuration"]["query"]["query"] for job in self.jobs.values()]

    def _create_session(self, request, context):
        self.sessions.append(request)
        if self.session_fault:
            context.abort(*self.session_fault)
        asked = request.read_session
        time = asked.table_modifiers.snapshot_time or datetime.now(UTC)
        rows = [rows for since, rows in self._history[asked.table.split("/")[-1]] if since <= time]
        if not rows:
            context.abort(grpc.StatusCode.INVALID_ARGUMENT, "Invalid snapshot time")
        table = rows[-1]
        if selected := asked.read_options.selected_fields:
            table = table.select([name for name in table.column_names if name in selected])
        count, streams = min(request.max_stream_count, table.num_rows), []
        for number in range(count):
            start, stop = (table.num_rows * n // count for n in (number, number + 1))
            streams.append({"name": f"sessions/{len(self.sessions)}/streams/{number}"})
            self._streams[streams[-1]["name"]] = table[start:stop]
        schema = {"serialized_schema": table.schema.serialize().to_pybytes()}
        return types.ReadSession(streams=streams, arrow_schema=schema)

    def _read_rows(self, request, context):
        self.reads.append((request.read_stream, request.offset))
        fault = self.breaks.pop(0) if self.breaks else None
        batches = self._streams[request.read_stream][request.offset :].to_batches(
            self.rows_per_message
        )
        yield types.ReadRowsResponse()  # one without rows, as those that only report progress
        for batch in batches[: fault.after_messages if fault else None]:
            rows = {"serialized_record_batch": _compressed(batch)}
            message = types.ReadRowsResponse(arrow_record_batch=rows, row_count=batch.num_rows)
            self.alter_message(message)
            yield message
        if fault:
            context.abort(fault.code, fault.message)


def _compressed(batch):
    sink, options = pa.BufferOutputStream(), pa.ipc.IpcWriteOptions(compression="lz4")
    with pa.ipc.new_stream(sink, batch.schema, options=options) as writer:
        writer.write_batch(batch)
    _schema, rows = pa.ipc.MessageReader.open_stream(sink.getvalue())
    return rows.serialize().to_pybytes()


def _error(status, reason, message):
    errors = [{"reason": reason, "message": message}]
    return status, {"error": {"code": status, "message": message, "errors": errors}}


class _ApiHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        server, path = self.server.stand_in, unquote(urlsplit(self.path).path)
        body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "{}")
        server.paths.append(path)
        assert "Authorization" not in self.headers
        fault = server.api_faults.pop(0) if server.api_faults else None
        status, answer = _error(*fault) if isinstance(fault, tuple) else server.answer(path, body)
        if fault != HANG_UP:
            self.send_response(status)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps(answer).encode())

    do_POST = do_GET

    def log_message(self, *arguments):
        pass
