"""Opens a session of the Storage Read API, and reads its streams as Arrow."""

import math
from collections.abc import Generator, Sequence
from contextlib import closing
from dataclasses import dataclass
from datetime import datetime
from typing import Any

import pyarrow as pa

from tfshard.errors import ChangedError, DataError, StorageError, quoted
from tfshard.sources.queries.bigquery.addresses import TableName
from tfshard.sources.queries.bigquery.calling import INVALID, ONE_ATTEMPT, call
from tfshard.sources.queries.bigquery.clients import storage_client, storage_library
from tfshard.sources.queries.bigquery.column_types import (
    TooManyDigitsError,
    UnexpectedTypeError,
    fitted,
)
from tfshard.storage.remote.client import FORBIDDEN, NOT_FOUND

_STREAM_BYTES = 128 << 20
_MOST_STREAMS = 1000  # BigQuery's limit
_BATCH_BYTES = 16 << 20  # a message may have 128 MB, and is compressed
_SESSION_SECONDS = 6 * 3600
_ROLES = (
    "This takes the role BigQuery Read Session User in the project that pays, and BigQuery Data "
    "Viewer on the table. To have another project pay for a table, set GOOGLE_CLOUD_PROJECT."
)
_START_AGAIN = "Run the same command again."
_EXPIRED = (
    "A read session ends after 6 hours, or when its table is deleted. Run the same command again, "
    "with more workers if it took that long."
)


@dataclass(frozen=True)
class SessionRequest:
    table: TableName
    paying_project: str
    columns: Sequence[str]  # none stands for all
    restriction: str
    snapshot_time: datetime | None
    most_streams: int


@dataclass(frozen=True)
class ReadStream:
    """Some rows of a session, which any worker can read until the session ends."""

    name: str
    url: str  # the input, for messages
    serialized_schema: bytes  # as the rows are sent


def stream_count(table_bytes: int) -> int:
    return min(max(math.ceil(table_bytes / _STREAM_BYTES), 1), _MOST_STREAMS)


def open_session(
    request: SessionRequest, schema: pa.Schema, url: str, advice_if_invalid: str
) -> list[ReadStream]:
    """Returns the streams of a new session, having checked that they will fit `schema`."""
    table, time = request.table, request.snapshot_time
    wanted = {
        "parent": f"projects/{request.paying_project}",
        "max_stream_count": request.most_streams,
        "read_session": {
            "table": f"projects/{table.project}/datasets/{table.dataset}/tables/{table.table}",
            "data_format": "ARROW",
            "table_modifiers": {"snapshot_time": time} if time else None,
            "read_options": {
                "selected_fields": request.columns,
                "row_restriction": request.restriction,
                "arrow_serialization_options": {"buffer_compression": "LZ4_FRAME"},
            },
        },
    }
    advice = {INVALID: advice_if_invalid, FORBIDDEN: _ROLES}
    with storage_client(url) as client:
        session = call(
            url, "start reading", lambda: client.create_read_session(wanted, **ONE_ATTEMPT), advice
        )
    if not session.streams:
        return []
    serialized = session.arrow_schema.serialized_schema
    sent = pa.ipc.read_schema(pa.py_buffer(serialized))
    if differing := set(sent.names) ^ set(request.columns or schema.names):
        raise ChangedError(
            f"{url}: the column {quoted(min(differing))} was added or dropped since the time that "
            "is read. Run the same command again, or leave the column out with --columns."
        )
    _fitted_batch(pa.RecordBatch.from_pylist([], sent), schema, url)
    return [ReadStream(stream.name, url, serialized) for stream in session.streams]


def read_stream(stream: ReadStream, schema: pa.Schema) -> Generator[pa.RecordBatch, None, None]:
    """Yields each of the stream's rows once, however often the connection is lost."""
    sent = pa.ipc.read_schema(pa.py_buffer(stream.serialized_schema))
    # An expired session is a failed precondition, whose status is 400.
    advice = {FORBIDDEN: _ROLES, INVALID: _EXPIRED, NOT_FOUND: _EXPIRED}
    with storage_client(stream.url) as client, closing(_Cursor(client, stream.name)) as cursor:
        while (message := call(stream.url, "read", cursor.next_message, advice)) is not None:
            batch = _fitted_batch(_decoded(message, sent, stream.url), schema, stream.url)
            step = math.ceil(batch.num_rows / max(math.ceil(batch.nbytes / _BATCH_BYTES), 1))
            for start in range(0, batch.num_rows, step):
                yield batch.slice(start, step)


class _Cursor:
    """A position in a stream. After a failure, the next call connects again at that position."""

    def __init__(self, client: Any, name: str) -> None:
        self._client = client
        self._name = name
        self._rows_read = 0
        self._messages: Any = None

    def next_message(self) -> Any:
        """Returns the next message that has rows, or None at the stream's end."""
        try:
            if self._messages is None:
                self._messages = self._connect()
            # One without rows is no progress, and must not start the time for retries anew.
            for message in self._messages:
                if message.row_count:
                    self._rows_read += message.row_count
                    return message
        except Exception:
            self.close()
            raise
        return None

    def _connect(self) -> Any:
        # The client's own read_rows resumes too, but without a pause and without an end. The
        # generated class, which it extends, makes one request.
        generated = storage_library().services.big_query_read.BigQueryReadClient
        position = {"read_stream": self._name, "offset": self._rows_read}
        return generated.read_rows(self._client, position, retry=None, timeout=_SESSION_SECONDS)

    def close(self) -> None:
        if self._messages is not None:
            self._messages.cancel()
            self._messages = None


def _decoded(message: Any, sent: pa.Schema, url: str) -> pa.RecordBatch:
    try:
        data = pa.py_buffer(message.arrow_record_batch.serialized_record_batch)
        batch = pa.ipc.read_record_batch(data, sent)
        batch.validate()
    except (pa.ArrowException, OSError, EOFError):
        batch = None
    if batch is None or batch.num_rows != message.row_count:
        raise StorageError(f"{url}: BigQuery sent damaged rows. {_START_AGAIN}")
    return batch


def _fitted_batch(batch: pa.RecordBatch, schema: pa.Schema, url: str) -> pa.RecordBatch:
    arrays = []
    for field in schema:
        array = batch.column(field.name)
        try:
            arrays.append(fitted(array, field.type))
        except UnexpectedTypeError:
            raise DataError(
                f"{url}, column {quoted(field.name)}: expected {field.type}, but BigQuery sends "
                f"{array.type}. If its type has just changed, run the same command again. "
                "Otherwise leave it out with --columns."
            ) from None
        except TooManyDigitsError:
            raise DataError(
                f"{url}, column {quoted(field.name)}: a BIGNUMERIC has more than 38 digits before "
                "its point, which Arrow cannot hold. Cast the column to STRING in a --query, or "
                "leave it out with --columns."
            ) from None
    # Without arrays, a batch has a length only if it is selected from another.
    return pa.RecordBatch.from_arrays(arrays, schema=schema) if arrays else batch.select([])
