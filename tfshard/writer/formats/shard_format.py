"""The ShardFormat interface: how records become a shard, and how that is read and verified."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import dataclass
from importlib import import_module
from typing import ClassVar

from tfshard.codec import Block, crc32c
from tfshard.errors import DataError
from tfshard.format.manifest import Compression, Manifest, Shard
from tfshard.reader.shard_reader import locate_file, missing_shard
from tfshard.registry import SHARD_FORMATS
from tfshard.schemas import Schema
from tfshard.storage import File, Store
from tfshard.storage.files import Writer
from tfshard.storage.urls import display_url
from tfshard.writer.formats.record_queue import RecordQueue

ContentCheck = Callable[[File], list[str]]  # gives the problems in a shard's own bytes


@dataclass(frozen=True)
class WrittenShard:
    """What the manifest needs to know of a shard that was just written."""

    records: int
    bytes: int  # on disk
    crc32c: int
    compression: Compression = "none"  # of the file as a whole


class OpenShard(ABC):
    """A shard that is being written. Where the blocks end changes no byte."""

    @abstractmethod
    def add(self, block: Block) -> None:
        """Adds the next records. The shard may hold on to the block."""

    @abstractmethod
    def finish(self) -> WrittenShard:
        """Makes the shard durable, and then its index if it has one."""


@dataclass(frozen=True)
class ShardGoal:
    """The size on disk at which a shard should end."""

    bytes: int
    most_bytes: int  # which only the shard's last record may pass
    ratio: float  # a guess at the bytes on disk for a byte of records


class ShardFiller(ABC):
    """Gives an open shard records until it has reached its goal."""

    @abstractmethod
    def fill(self, waiting: RecordQueue) -> bool:
        """Moves records to the shard, and returns whether it is full, which an empty one is not.

        Until the queue has ended, it may leave records there to see what follows them. Where the
        blocks end changes neither the shard's last record nor any byte.
        """


class ShardFormat(ABC):
    """Writes the shards of one commit. It refuses a schema that it cannot hold when it is made."""

    name: ClassVar[str]  # in tfshard.registry
    sample_bytes: ClassVar[int]  # of records, enough to tell how well they pack

    def __init__(self, schema: Schema, compression: Compression, with_nulls: frozenset[str]):
        """Takes in `with_nulls` the names of the features that are null in some record."""
        self.schema, self.compression = schema, compression

    @property
    def extension(self) -> str:
        return SHARD_FORMATS[self.name].extensions[self.compression]

    @property
    def has_index(self) -> bool:
        return SHARD_FORMATS[self.name].holds_records

    @property
    def keeps_size(self) -> bool:
        """Whether a shard takes exactly its records' bytes, so that nothing need be estimated."""
        return False

    @property
    def depends_on_nulls(self) -> bool:
        """Whether `with_nulls` could change the shards of this schema."""
        return False

    @abstractmethod
    def size_on_disk(self, block: Block) -> int:
        """Returns the size of a shard that holds just these records."""

    @abstractmethod
    def open(self, store: Store, url: str, index_url: str) -> AbstractContextManager[OpenShard]:
        """Starts a shard. Leaving the context before `finish` leaves no file."""

    @abstractmethod
    def filler(self, shard: OpenShard, goal: ShardGoal) -> ShardFiller:
        """Returns the filler of a shard that `open` has just started. Only it may add records."""

    def write(
        self, store: Store, url: str, index_url: str, blocks: Iterable[Block]
    ) -> WrittenShard:
        """Writes a shard, and its index if it has one. Where the blocks end changes no byte."""
        with self.open(store, url, index_url) as shard:
            for block in blocks:
                shard.add(block)
            return shard.finish()

    @abstractmethod
    def read_file(self, file: File, shard: Shard) -> Iterator[Block]:
        """Streams the records of an open shard. Raises DataError for one that is damaged."""

    def read(self, store: Store, folder: str, shard: Shard) -> Iterator[Block]:
        """Streams all of a shard's records, checked, or raises an error that names the shard."""
        url, count = locate_file(folder, shard.path), 0
        if (found := store.stat(url)) is None:
            raise missing_shard(url)
        if found.size == shard.bytes:
            with store.open(found) as file:
                for block in self.read_file(file, shard):
                    if (count := count + len(block)) > shard.records:
                        break
                    yield block
        if (found.size, count) != (shard.bytes, shard.records):
            raise DataError(
                f"{display_url(url)}: this is not the shard of {shard.records:,} records and "
                f"{shard.bytes:,} bytes that the manifest names. Restore it."
            )

    @staticmethod
    @abstractmethod
    def verify(
        store: Store, folder: str, shard: Shard, quick: bool
    ) -> tuple[list[str], ContentCheck]:
        """Returns the problems of a shard's index, and the check for the shard itself."""


class _UnfinishedError(Exception):
    """Makes `Store.create` discard its file."""


@contextmanager
def create_shard_file(store: Store, url: str) -> Iterator[tuple[Writer, Callable[[], None]]]:
    """Yields a new file and the function that publishes it. Without that call it is discarded."""
    with suppress(_UnfinishedError), ExitStack() as stack:
        file = stack.enter_context(store.create(url, checksum=True))
        file.checksum_with(crc32c)
        yield file, stack.close
        raise _UnfinishedError


def shard_format_named(name: str) -> type[ShardFormat]:
    """Returns the class that writes a format, and imports it on first use."""
    format: type[ShardFormat] = import_module(SHARD_FORMATS[name].module).SHARD_FORMAT
    return format


def shard_format_of(manifest: Manifest) -> ShardFormat:
    """Returns the format that reads a dataset's shards, and writes more like them."""
    schema, splits = manifest.schema, manifest.statistics.values()
    with_nulls = {name for split in splits for name, figures in split.items() if figures.nulls}
    compression = manifest.options.get("compression", "none")
    return shard_format_named(manifest.format)(schema, compression, frozenset(with_nulls))
