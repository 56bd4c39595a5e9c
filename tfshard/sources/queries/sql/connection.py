"""A connection through an ADBC driver, whose calls can be interrupted and whose errors are ours."""

import queue
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future, wait
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from typing import Any, Self, TypeVar

import pyarrow as pa

from tfshard.errors import TfshardError
from tfshard.extras import require
from tfshard.sources.queries.stopping import result_unless_stopped

T = TypeVar("T")
BATCH_BYTES = 16 << 20
_SECONDS_TO_CANCEL = 2


@dataclass(frozen=True)
class DriverFailure:
    """What a driver said. Its text may hold a password."""

    text: str
    sqlstate: str  # "" if there is none
    status: str  # the name of ADBC's status code, such as "IO"
    while_connecting: bool


class Connection:
    """Runs one statement at a time, and closes at the end of a `with` block.

    A driver blocks in C, where Ctrl-C does not reach it. So its calls run on a thread of their own,
    which also fetches the next batch while the caller works on the last.
    """

    def __init__(
        self,
        extra: str,
        open_database: Callable[[], Any],
        explain: Callable[[DriverFailure], TfshardError],
    ) -> None:
        self._adbc = require("adbc_driver_manager", extra)
        self._open_database = open_database
        self._explain = explain
        self._calls: queue.SimpleQueue[tuple[Callable[[], Any], Future[Any]] | None]
        self._calls = queue.SimpleQueue()
        self._latest: Future[Any] = Future()
        self._handles, self._statement_handles = ExitStack(), ExitStack()
        self._connection: Any = None
        self._statement: Any = None

    def __enter__(self) -> Self:
        # A daemon, since some drivers cannot cancel, and the process must be able to end anyway.
        threading.Thread(target=self._serve, name="tfshard-adbc", daemon=True).start()
        try:
            self._run(self._connect)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *exception: object) -> None:
        is_busy = not self._latest.done()
        if is_busy:
            self.cancel()
        closed = self._start(self._close)
        self._calls.put(None)
        wait([closed], _SECONDS_TO_CANCEL if is_busy else None)

    def cancel(self) -> None:
        """Asks the server to end the running statement, if the driver can."""
        if statement := self._statement:
            with suppress(self._adbc.Error):
                statement.cancel()

    def call(self, function: Callable[[Any], T]) -> T:
        """Returns what the function makes of the AdbcConnection."""
        return self._run(lambda: function(self._connection))

    def set_options(self, options: Mapping[str, Any]) -> None:
        self.call(lambda connection: connection.set_options(**options))

    def execute(self, sql: str, parameters: Sequence[Any] = ()) -> None:
        self._run(lambda: self._prepare(sql, parameters).execute_update())

    def describe(self, sql: str) -> pa.Schema:
        """Returns a statement's columns without running it. Not every driver can."""
        return self._run(lambda: pa.schema(self._prepare(sql).execute_schema()))

    def table(self, sql: str, parameters: Sequence[Any] = ()) -> pa.Table:
        """Returns the whole of a small result."""
        return self._run(lambda: self._query(sql, parameters).read_all())

    def rows(self, sql: str, parameters: Sequence[Any] = ()) -> list[tuple[Any, ...]]:
        columns = self.table(sql, parameters).columns
        return list(zip(*(column.to_pylist() for column in columns), strict=True))

    def batches(
        self, sql: str, parameters: Sequence[Any] = (), options: Mapping[str, str] | None = None
    ) -> Iterator[pa.RecordBatch]:
        reader = self._run(lambda: iter(self._query(sql, parameters, options)))
        coming = self._start(lambda: next(reader, None))
        while (batch := result_unless_stopped(coming)) is not None:
            coming = self._start(lambda: next(reader, None))
            yield batch

    def _run(self, function: Callable[[], T]) -> T:
        return result_unless_stopped(self._start(function))

    def _start(self, function: Callable[[], T]) -> Future[T]:
        future: Future[T] = Future()
        self._latest = future
        self._calls.put((function, future))
        return future

    def _serve(self) -> None:
        while call := self._calls.get():
            function, future = call
            try:
                future.set_result(function())
            except (self._adbc.Error, pa.ArrowException, OSError) as error:
                # Ours is raised on another thread, and so is not chained to the driver's.
                status = getattr(error, "status_code", None)
                failure = DriverFailure(
                    str(error),
                    getattr(error, "sqlstate", None) or "",
                    getattr(status, "name", ""),
                    while_connecting=self._connection is None,
                )
                future.set_exception(self._explain(failure))
            except BaseException as error:
                future.set_exception(error)

    def _connect(self) -> None:
        database = self._handles.enter_context(self._open_database())
        self._connection = self._handles.enter_context(self._adbc.AdbcConnection(database))

    def _prepare(self, sql: str, parameters: Sequence[Any] = ()) -> Any:
        self._statement_handles.close()
        statement = self._adbc.AdbcStatement(self._connection)
        self._statement = self._statement_handles.enter_context(statement)
        statement.set_sql_query(sql)
        if parameters:
            arrays = [pa.repeat(value, 1) for value in parameters]
            statement.bind(pa.record_batch(arrays, names=[str(i) for i in range(len(arrays))]))
        return statement

    def _query(
        self, sql: str, parameters: Sequence[Any], options: Mapping[str, str] | None = None
    ) -> pa.RecordBatchReader:
        statement = self._prepare(sql, parameters)
        statement.set_options(**(options or {}))
        reader = pa.RecordBatchReader.from_stream(statement.execute_query()[0])
        self._statement_handles.callback(reader.close)
        return reader

    def _close(self) -> None:
        with self._handles:
            self._statement_handles.close()


def in_small_batches(batch: pa.RecordBatch) -> Iterator[pa.RecordBatch]:
    """Yields a batch's rows in slices of at most BATCH_BYTES, or of one row. None is empty."""
    if batch.num_rows > 1 and batch.nbytes > BATCH_BYTES:
        yield from in_small_batches(batch.slice(0, batch.num_rows // 2))
        yield from in_small_batches(batch.slice(batch.num_rows // 2))
    elif batch.num_rows:
        yield batch


def batch_of(arrays: Sequence[pa.Array], schema: pa.Schema, rows: int) -> pa.RecordBatch:
    """Returns a batch that has its rows even if it has no columns."""
    if arrays:
        return pa.RecordBatch.from_arrays(arrays, schema=schema)
    return pa.record_batch([pa.nulls(rows)], names=[""]).select([])
