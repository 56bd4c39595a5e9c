"""TFRecord shards, each with its index."""

from collections.abc import Iterable

from tfshard.codec import Block
from tfshard.codec.compression import FLUSH_BYTES, Deflater
from tfshard.format.index import IndexWriter
from tfshard.format.manifest import Compression, Shard
from tfshard.reader.shard_reader import ShardReader
from tfshard.storage import Store
from tfshard.writer.formats.shard_format import ContentCheck, ShardFormat, WrittenShard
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

    def write(
        self, store: Store, url: str, index_url: str, blocks: Iterable[Block]
    ) -> WrittenShard:
        return write_shard(store, url, index_url, blocks, self.compression)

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
    deflater = None if compression == "none" else Deflater(compression)
    with IndexWriter(compression, FLUSH_BYTES if deflater else 0) as index:
        with store.create(url, checksum=True) as shard:

            def drain(deflater: Deflater) -> None:
                compressed, points = deflater.drain()
                shard.write(compressed)
                index.add_points(points)

            for block in blocks:
                index.add(block.offsets, block.payload_crcs())
                if deflater:
                    deflater.write(block.data.data)
                    drain(deflater)
                else:
                    shard.write(block.data.data)
            if deflater:
                deflater.finish()
                drain(deflater)
            written = WrittenShard(index.records, shard.size, shard.crc32c, compression)
        index.write(store, index_url, written.bytes, written.crc32c)
    return written
