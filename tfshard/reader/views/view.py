"""View, the base of all Records that are made of other Records."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence

from tfshard.codec import Block
from tfshard.codec.buffers import Offsets
from tfshard.reader.extents import FileExtents
from tfshard.reader.loose_block import AnyBlock
from tfshard.reader.record_ranges import head_of
from tfshard.reader.records import Overview, ReadLimit, Records
from tfshard.schemas import Schema
from tfshard.schemas.statistics import Statistics, add_statistics
from tfshard.storage import redact


class View(ABC):
    """The `Records` of a join, selection, filter or mix. Making one reads no record."""

    manifest = None

    def __init__(self, parts: Sequence[Records]) -> None:
        self.parts = tuple(parts)
        self.url = parts[0].url
        self.split = "+".join(dict.fromkeys(part.split for part in parts))
        self.is_indexed = all(part.is_indexed for part in parts)

    @abstractmethod
    def expression(self, parts: Sequence[str]) -> str:
        """Returns a short text that differs for any other choice of records from these parts.

        `parts` are their texts. Checkpoints hold it, so it must never change. It reads nothing.
        """

    @property
    @abstractmethod
    def schema(self) -> Schema: ...

    @property
    @abstractmethod
    def statistics(self) -> Mapping[str, Statistics]:
        """Figures that hold for any of its records, which fix the dtypes and shapes of batches."""

    @abstractmethod
    def count(self) -> int: ...

    @abstractmethod
    def block(self, start: int, stop: int, limit: ReadLimit | None = None) -> Block: ...

    @abstractmethod
    def take(self, numbers: Offsets, limit: ReadLimit | None = None) -> Block: ...

    @abstractmethod
    def extents(self) -> FileExtents: ...

    @abstractmethod
    def locate(self, number: int) -> str: ...

    @property
    def is_remote(self) -> bool:
        return any(part.is_remote for part in self.parts)

    def loose_block(self, start: int, stop: int, limit: ReadLimit | None = None) -> AnyBlock:
        """As `block`, but spares a copy where it can, for a caller that will copy anyway."""
        return self.block(start, stop, limit)

    def head(self, start: int, count: int, step: int) -> Iterator[tuple[Block, Schema]]:
        return head_of(self, start, count, step)

    def overview(self) -> Overview:
        shards, sizes, _, counted = zip(*(part.overview() for part in self.parts), strict=True)
        return Overview(sum(shards), sum(sizes), (self.split,), all(counted))

    def close(self) -> None:
        for part in self.parts:
            part.close()


def loose_block_of(records: Records, start: int, stop: int, limit: ReadLimit | None) -> AnyBlock:
    """Reads consecutive records, which a view may leave in its parts' buffers."""
    read = records.loose_block if isinstance(records, View) else records.block
    return read(start, stop, limit)


def statistics_of(records: Records) -> Mapping[str, Statistics]:
    """Returns each feature's figures, where they are known.

    They are of all splits, so that training and test batches have the same dtypes and shapes.
    """
    if isinstance(records, View):
        return records.statistics
    return add_statistics(records.manifest.statistics.values()) if records.manifest else {}


def expression_of(records: Records, with_urls: bool = True) -> str:
    """Returns a text that tells these records from others, such as `'a' (train, 9 records)[:5]`.

    Without the URLs it stays the same when the data is moved, but unindexed files are counted.
    """
    if isinstance(records, View):
        return records.expression([expression_of(part, with_urls) for part in records.parts])
    count = f", {records.count():,} records" if records.is_indexed or not with_urls else ""
    return (f"{redact(records.url)!r} " if with_urls else "") + f"({records.split}{count})"
