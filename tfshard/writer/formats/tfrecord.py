"""TFRecord shards, each with its index."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager

from tfshard.codec import Block
from tfshard.codec.compression import FLUSH_BYTES, Deflater
from tfshard.format.index import IndexWriter
from tfshard.format.manifest import Compression, Shard
from tfshard.reader.shard_reader import ShardReader
from tfshard.storage import File, Store
from tfshard.storage.files import Writer
from tfshard.tfrecord.stream import read_blocks
from tfshard.writer.formats.record_queue import RecordQueue
from tfshard.writer.formats.shard_format import (
    ContentCheck,
    OpenShard,
    ShardFiller,
    ShardFormat,
    ShardGoal,
    WrittenShard,
    create_shard_file,
)
from tfshard.writer.formats.tfrecord_check import check_records, index_problems

_TABLE_BYTES = 256  # by which one record can lengthen deflate's code tables


class TFRecordShards(ShardFormat):
    """Writes records as they are, plain or as one compressed stream with flush points."""

    name = "tfrecord"
    sample_bytes = 1 << 20  # deflate starts afresh at each flush point

    @property
    def keeps_size(self) -> bool:
        return self.compression == "none"

    def size_on_disk(self, block: Block) -> int:
        if self.compression == "none":
            return block.nbytes
        deflater = Deflater(self.compression)
        deflater.write(block.data.data)
        deflater.finish()
        return len(deflater.drain()[0])

    def open(self, store: Store, url: str, index_url: str) -> AbstractContextManager[OpenShard]:
        return _open_shard(store, url, index_url, self.compression)

    def filler(self, shard: OpenShard, goal: ShardGoal) -> ShardFiller:
        assert isinstance(shard, _OpenTFRecordShard)
        return _TFRecordFiller(shard, goal, self.keeps_size)

    def read_file(self, file: File, shard: Shard) -> Iterator[Block]:
        return read_blocks(file, shard.compression)

    @staticmethod
    def verify(
        store: Store, folder: str, shard: Shard, quick: bool
    ) -> tuple[list[str], ContentCheck]:
        reader = ShardReader.alone(store, folder, shard)
        problems = index_problems(reader, quick)
        sound = None if problems else reader
        return problems, lambda file: [] if quick else check_records(file, shard, sound)


SHARD_FORMAT = TFRecordShards


@contextmanager
def _open_shard(
    store: Store, url: str, index_url: str, compression: Compression
) -> Iterator[OpenShard]:
    with (
        IndexWriter(compression, 0 if compression == "none" else FLUSH_BYTES) as index,
        create_shard_file(store, url) as (file, publish),
    ):

        def publish_both() -> None:
            publish()
            index.write(store, index_url, file.size, file.crc32c)

        yield _OpenTFRecordShard(file, index, compression, publish_both)


class _OpenTFRecordShard(OpenShard):
    def __init__(
        self,
        file: Writer,
        index: IndexWriter,
        compression: Compression,
        publish: Callable[[], None],
    ) -> None:
        self._file, self._index, self._publish = file, index, publish
        self._compression = compression
        self._deflater = None if compression == "none" else Deflater(compression)

    def size_if_finished(self) -> int:
        return self._deflater.size_if_finished() if self._deflater else self._file.size

    def add(self, block: Block) -> None:
        self._index.add(block.offsets, block.payload_crcs())
        if self._deflater:
            self._deflater.write(block.data.data)
            self._drain(self._deflater)
        else:
            self._file.write(block.data.data)

    def finish(self) -> WrittenShard:
        if self._deflater:
            self._deflater.finish()
            self._drain(self._deflater)
        self._publish()
        file = self._file
        return WrittenShard(self._index.records, file.size, file.crc32c, self._compression)

    def _drain(self, deflater: Deflater) -> None:
        compressed, points = deflater.drain()
        self._file.write(compressed)
        self._index.add_points(points)


class _TFRecordFiller(ShardFiller):
    """Adds records in steps, and looks at the shard's size after each. A plain shard takes one."""

    def __init__(self, shard: _OpenTFRecordShard, goal: ShardGoal, keeps_size: bool) -> None:
        self._shard, self._goal = shard, goal
        self._added_bytes = 0
        self._step_left = max(1, goal.bytes) if keeps_size else self._step(0, 1.0)

    def fill(self, waiting: RecordQueue) -> bool:
        while waiting:
            block = waiting.take_slice(self._step_left)
            self._shard.add(block)
            self._added_bytes += block.nbytes
            self._step_left -= block.nbytes
            if self._step_left <= 0:
                size = self._shard.size_if_finished()
                if size >= 0.99 * self._goal.bytes:
                    return True
                self._step_left = self._step(size, size / self._added_bytes)
        return False

    def _step(self, size: int, ratio: float) -> int:
        """Returns the bytes of records that should reach the goal, or fewer for fear of noise."""
        room = self._goal.bytes - size
        safe = (self._goal.most_bytes - size - _TABLE_BYTES) / 2
        return max(1, int(min(room / ratio, max(room, FLUSH_BYTES), safe)))
