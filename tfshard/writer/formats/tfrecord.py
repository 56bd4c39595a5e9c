"""Writes one TFRecord shard and its index."""

from collections.abc import Iterable
from dataclasses import dataclass

from tfshard.codec import Block
from tfshard.codec.compression import FLUSH_BYTES, Deflater
from tfshard.format.index import IndexWriter
from tfshard.format.manifest import Compression
from tfshard.storage import Store


@dataclass(frozen=True)
class Written:
    records: int
    bytes: int  # on disk
    crc32c: int


def write_shard(
    store: Store, url: str, index_url: str, blocks: Iterable[Block], compression: Compression
) -> Written:
    """Streams the blocks out. The bytes depend on the records, not on where the blocks end."""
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
            written = Written(index.records, shard.size, shard.crc32c)
        index.write(store, index_url, written.bytes, written.crc32c)
    return written


def compressed_size(block: Block, compression: Compression) -> int:
    """The size on disk of a shard that holds just these records."""
    if compression == "none":
        return block.nbytes
    deflater = Deflater(compression)
    deflater.write(block.data.data)
    deflater.finish()
    return len(deflater.drain()[0])
