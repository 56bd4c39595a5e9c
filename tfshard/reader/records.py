"""The Records interface: a split's encoded records by number, with or without an index."""

from collections.abc import Callable, Iterator
from typing import NamedTuple, Protocol

from tfshard.codec import Block
from tfshard.codec.buffers import Offsets
from tfshard.format.manifest import Manifest
from tfshard.reader.extents import FileExtents
from tfshard.schemas import Schema

# Given the sizes of the records that were asked for, returns how many of the first to read.
ReadLimit = Callable[[Offsets], int]


class Overview(NamedTuple):
    """What is known of a split without reading any of its files."""

    shards: int
    bytes: int  # on disk
    splits: tuple[str, ...]  # this one and the others beside it
    is_counted: bool  # whether the count and the schema are known too


class Records(Protocol):
    """Numbered records. Thread-safe, fork-safe, and picklable without caches or open files.

    Their CRCs may be unchecked: DatasetReader checks them as it decodes, and calls `locate` where
    one fails. A `limit` cuts a read short before any record is fetched.
    """

    url: str  # what was opened
    split: str
    is_indexed: bool

    @property
    def manifest(self) -> Manifest | None:
        """The manifest, or None for unindexed files. An unpickled copy has to read it again."""

    @property
    def schema(self) -> Schema:
        """The schema of all the records."""

    @property
    def is_remote(self) -> bool:
        """Whether a read is a request to another machine."""

    def count(self) -> int: ...

    def block(self, start: int, stop: int, limit: ReadLimit | None = None) -> Block:
        """Reads consecutive records: fewer, or none, where the dataset ends before `stop`."""

    def take(self, numbers: Offsets, limit: ReadLimit | None = None) -> Block:
        """Reads these records, in this order. All must exist; some may repeat."""

    def head(self, start: int, count: int, step: int) -> Iterator[tuple[Block, Schema]]:
        """Yields up to `count` records, at most `step` at a time, with a schema that fits them."""

    def extents(self) -> FileExtents:
        """Returns each file's records and bytes, for planning reads."""

    def overview(self) -> Overview: ...

    def locate(self, number: int) -> str:
        """Returns where a record lies, as an error begins: `URL, record 12, byte 3,456`."""

    def close(self) -> None:
        """Closes open files. A later read opens them again."""
