"""TFRecord shards, each with its index."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager

from tfshard.codec import Block
from tfshard.codec.compression import FLUSH_BYTES, Deflater
from tfshard.format.index import IndexWriter
from tfshard.format.manifest import Compression, Shard
from tfshard.reader.shard_reader import ShardReader
from tfshard.storage import Store
from tfshard.storage.files import Writer
from tfshard.writer.formats.shard_format import (
    ContentCheck,
    OpenShard,
    ShardFormat,
    WrittenShard,
    create_shard_file,
)
from tfshard.writer.formats.tfrecord_check import check_records, index_problems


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

    @staticmethod
    def verify(
        store: Store, folder: str, shard: Shard, quick: bool
    ) -> tuple[list[str], ContentCheck]:
        reader = ShardReader.alone(store, folder, shard)
        problems = index_problems(reader, quick)
        sound = None if problems else reader
        return problems, lambda file: [] if quick else check_records(file, shard, sound)


SHARD_FORMAT = TFRecordShards


def write_shard(
    store: Store, url: str, index_url: str, blocks: Iterable[Block], compression: Compression
) -> WrittenShard:
    """Writes a shard and its index. Where the blocks end changes no byte."""
    with _open_shard(store, url, index_url, compression) as shard:
        for block in blocks:
            shard.add(block)
        return shard.finish()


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
