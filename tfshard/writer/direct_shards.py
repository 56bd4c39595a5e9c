"""Writes one split's records straight into shards, at cuts that are known or made on the way."""

import math
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from itertools import chain, repeat
from typing import Protocol

from tfshard.codec import Block
from tfshard.format import names
from tfshard.format.manifest import Shard
from tfshard.writer.commit import Attempt
from tfshard.writer.formats.shard_format import OpenShard, ShardFormat
from tfshard.writer.rolling import RollingShards
from tfshard.writer.shard_plan import shard_entry

_MOST_SIZE = 1.5  # times the target, which no shard passes by more than a record
_LAST_SIZE = 1.4  # the last expected shard runs on to here, so as not to leave a tiny one


class SplitWriter(Protocol):
    """Takes one split's records in order."""

    def add(self, block: Block) -> None: ...

    def finish(self) -> list[Shard]:
        """Closes the last shard, and returns all of them."""


class ShardCuts(Protocol):
    """Says how a task cuts one split's records into shards. It must pickle."""

    def open(self, attempt: Attempt, format: ShardFormat) -> AbstractContextManager[SplitWriter]:
        """Returns the writer. A shard that is unfinished when its context ends leaves no file."""


@contextmanager
def _open_shard(name: str, attempt: Attempt, format: ShardFormat) -> Iterator[OpenShard]:
    urls = attempt.staged(name), attempt.staged(names.index_path(name))
    with attempt.adding_early(name), format.open(attempt.store, *urls) as shard:
        yield shard


@dataclass(frozen=True)
class KnownCuts:
    """Shards whose names and record counts were planned."""

    split: str
    skipped: int  # leading records, which belong to the task before
    shards: tuple[tuple[str, int], ...]

    @contextmanager
    def open(self, attempt: Attempt, format: ShardFormat) -> Iterator[SplitWriter]:
        with ExitStack() as stack:
            yield _CountingWriter(self, attempt, format, stack)


class _CountingWriter:
    def __init__(
        self, cuts: KnownCuts, attempt: Attempt, format: ShardFormat, stack: ExitStack
    ) -> None:
        self._cuts, self._attempt, self._format, self._stack = cuts, attempt, format, stack
        self._to_skip, self._room = cuts.skipped, 0
        self._written: list[Shard] = []

    def add(self, block: Block) -> None:
        start = min(self._to_skip, len(block))
        self._to_skip -= start
        while start < len(block):
            name, records = self._cuts.shards[len(self._written)]
            if not self._room:
                opening = _open_shard(name, self._attempt, self._format)
                self._open, self._room = self._stack.enter_context(opening), records
            part = block.slice(start, start + self._room)
            self._open.add(part)
            start, self._room = start + len(part), self._room - len(part)
            if not self._room:
                written = self._open.finish()
                self._stack.close()
                self._written.append(shard_entry(name, self._cuts.split, self._format, written))

    def finish(self) -> list[Shard]:
        assert len(self._written) == len(self._cuts.shards), "each segment's count was checked"
        return self._written


@dataclass(frozen=True)
class RollingCuts:
    """A series of shards that are closed as they fill, however many that makes."""

    split: str
    stem: str  # of their names
    target: int
    expected_bytes: float = 0  # of all of them

    @contextmanager
    def open(self, attempt: Attempt, format: ShardFormat) -> Iterator[SplitWriter]:
        opened: list[str] = []

        def open_next() -> AbstractContextManager[OpenShard]:
            opened.append(names.series_shard_name(self.stem, len(opened), format.extension))
            return _open_shard(opened[-1], attempt, format)

        most_bytes = int(_MOST_SIZE * self.target)
        with RollingShards(format, open_next, self._goals(), most_bytes) as shards:
            yield _SeriesWriter(shards, opened, self.split, format)

    def _goals(self) -> Iterator[int]:
        count = max(1, math.ceil(self.expected_bytes / self.target - 0.25))
        even = repeat(max(1, round(self.expected_bytes / count)), count - 1)
        return chain(even, [int(_LAST_SIZE * self.target)], repeat(self.target))


@dataclass(frozen=True)
class _SeriesWriter:
    shards: RollingShards
    opened: list[str]
    split: str
    format: ShardFormat

    def add(self, block: Block) -> None:
        self.shards.add(block)

    def finish(self) -> list[Shard]:
        pairs = zip(self.shards.finish(), self.opened, strict=True)
        return [shard_entry(name, self.split, self.format, written) for written, name in pairs]
