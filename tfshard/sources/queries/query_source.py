"""The QuerySource interface: how rows are fetched from one kind of server.

A job calls `version`, then `open_streams` unless its output holds that version already, and then
`read` for each stream. Each call may run on another worker, and a runner may repeat any of them.
The rows are saved as they come, so a job that goes well reads each stream once.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from datetime import datetime
from typing import Generic, TypeVar

import pyarrow as pa

from tfshard import storage
from tfshard.format.manifest import Snapshot
from tfshard.where.conditions import Condition

Stream = TypeVar("Stream")


@dataclass(frozen=True)
class QueryRequest:
    """What a job asks of a server. A source refuses the options that it cannot heed."""

    url: str = field(repr=False)  # it may hold a password; a SQLite file's is its path
    table: str | None = None
    query: str | None = None
    partition_by: str | None = None
    as_of: int | datetime | None = None
    # The job uses no other columns. It reports those that are missing, so pass over such names.
    columns: frozenset[str] | None = None
    # As parsed. A source may leave out rows that cannot meet it; the job drops all others.
    where: Condition | None = None
    sample_rows: int | None = None  # so many are enough, and a bill must not be run up for them
    required_columns: tuple[str, ...] = ()  # a source that pays to open a query checks these first


@dataclass(frozen=True)
class OpenQuery(Generic[Stream]):
    """A result that is ready to be read. Its streams hold each row once, and must pickle."""

    all_columns: Sequence[str]  # of the table or the query, for a message about a misspelt one
    schema: pa.Schema  # of the columns that are read
    streams: Sequence[Stream]  # in the rows' order; maybe none
    snapshot: Snapshot
    rows: int | None = None  # about how many the whole result has, where that is cheap to know
    warnings: tuple[str, ...] = ()


class QuerySource(ABC, Generic[Stream]):
    """Fetches rows from one kind of server. It keeps no state, and its errors hold no password."""

    def address(self, request: QueryRequest) -> str:
        """Returns the URL in one spelling and without credentials, so that a rerun is known."""
        is_file = request.url.startswith("/")
        return storage.real_url(request.url) if is_file else storage.redact(request.url)

    @abstractmethod
    def version(self, request: QueryRequest) -> str | None:
        """Returns text that changes whenever the result may, or None if nothing tells that."""

    @abstractmethod
    def open_streams(self, request: QueryRequest, held: ExitStack | None) -> OpenQuery[Stream]:
        """Finds the result's columns, and cuts it into streams.

        What is put into `held` stays open until all streams are read, such as the transaction of
        a shared snapshot. It is None where the workers are other processes, and cannot promise so.
        """

    @abstractmethod
    def read(
        self, stream: Stream, schema: pa.Schema, request: QueryRequest
    ) -> Iterator[pa.RecordBatch]:
        """Yields a stream's rows with exactly that schema, in batches of at most some 16 MB.

        It raises if it cannot give all of them.
        """
