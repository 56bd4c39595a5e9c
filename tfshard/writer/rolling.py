"""Cuts a stream of records into shards as it comes, so that each byte is written once."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack
from typing import Any, Self

from tfshard.codec import Block
from tfshard.writer.formats.record_queue import RecordQueue
from tfshard.writer.formats.shard_format import (
    OpenShard,
    ShardFiller,
    ShardFormat,
    ShardGoal,
    WrittenShard,
)


class RollingShards:
    """Writes records in order, and closes each shard when it has about the next size of `goals`.

    No shard is empty, and only its last record can take a shard past `most_bytes`. Where the blocks
    end changes no cut and no byte. Leaving the context before `finish` discards the open shard.
    """

    def __init__(
        self,
        format: ShardFormat,
        open_next: Callable[[], AbstractContextManager[OpenShard]],
        goals: Iterator[int],
        most_bytes: int,
    ) -> None:
        """Takes in `open_next` a function that gives what `format.open` does for the next shard."""
        self._format, self._open_next = format, open_next
        self._goals, self._most_bytes = goals, most_bytes
        self._waiting = RecordQueue()
        self._context = ExitStack()
        self._open: tuple[OpenShard, ShardFiller] | None = None
        self._written: list[WrittenShard] = []
        self._added_bytes = 0  # of the records that are in no finished shard
        self._ratio = 1.0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: Any) -> None:
        self._context.__exit__(*exception)

    def add(self, block: Block) -> None:
        """Adds the next records. It may hold on to the block."""
        self._waiting.append(block)
        self._added_bytes += block.nbytes
        self._fill()

    def finish(self) -> list[WrittenShard]:
        """Closes the last shard, and returns all of them in order."""
        self._waiting.has_ended = True
        self._fill()
        if self._open:
            self._close(self._open[0])
        return self._written

    def _fill(self) -> None:
        while self._waiting:
            shard, filler = self._open = self._open or self._start()
            if not filler.fill(self._waiting):
                return
            self._close(shard)

    def _start(self) -> tuple[OpenShard, ShardFiller]:
        goal = ShardGoal(min(next(self._goals), self._most_bytes), self._most_bytes, self._ratio)
        shard = self._context.enter_context(self._open_next())
        return shard, self._format.filler(shard, goal)

    def _close(self, shard: OpenShard) -> None:
        self._written.append(written := shard.finish())
        self._ratio = written.bytes / (self._added_bytes - self._waiting.nbytes)
        self._open, self._added_bytes = None, self._waiting.nbytes
        self._context.close()
