"""Rebuilds a dataset's damaged or missing index from its shard. Nothing else changes."""

import zlib
from collections.abc import Iterator

from tfshard.codec.compression import FLUSH_BYTES
from tfshard.errors import DataError, NotFoundError
from tfshard.format.index import IndexWriter
from tfshard.format.manifest import Shard
from tfshard.format.names import MANIFEST_NAME, may_be_ours
from tfshard.reader.shard_reader import ShardReader, locate_file, missing_shard
from tfshard.storage import File, Store
from tfshard.storage.urls import display_url
from tfshard.tfrecord.stream import read_blocks
from tfshard.tfrecord.watched_file import ChecksummedFile

_HEADER_BYTES = {"gzip": 10, "zlib": 2}  # as the Deflater writes them
_FLUSH_MARK = b"\0\0\xff\xff"  # ends every flush, and may also occur by chance
_IF_CHANGED = (
    f" If it was changed on purpose, remove the dataset's {MANIFEST_NAME} and index the files "
    "again, with any --schema that they had."
)


def require_shard(store: Store, folder: str, shard: Shard) -> None:
    """Refuses a shard that is gone or has another size, which no index can make up for."""
    file = store.stat(url := locate_file(folder, shard.path))
    if file is None:
        raise missing_shard(url)
    if file.size != shard.bytes:
        raise DataError(
            f"{display_url(url)} is not the file that the manifest describes. Restore it."
        )


def has_sound_index(store: Store, folder: str, shard: Shard) -> bool:
    """Whether the index matches its own checksums and the manifest."""
    try:
        ShardReader.alone(store, folder, shard).check_index()
    except (DataError, NotFoundError):
        return False
    return True


def rebuild_index(store: Store, folder: str, shard: Shard, adopted: bool) -> None:
    """Writes the index that the shard had, if the shard is still what the manifest says."""
    url = locate_file(folder, shard.path)
    if shard.index is None or not may_be_ours(shard.index):
        raise DataError(
            f"{display_url(folder)}: its manifest gives {display_url(shard.path)} no index of "
            "tfshard's own. Index the files into another folder, with -o."
        )
    flushed = shard.compression != "none" and not adopted
    with store.open(url) as file, IndexWriter(shard.compression, FLUSH_BYTES * flushed) as index:
        summed = ChecksummedFile(file)
        for block in read_blocks(summed, shard.compression):
            index.add(block.offsets, block.payload_crcs())
        crc = summed.finish()
        if (index.records, file.size, crc) != (shard.records, shard.bytes, shard.crc32c):
            raise DataError(
                f"{display_url(url)} is not the file that the manifest describes, so its index "
                f"cannot be made again. Restore the file.{_IF_CHANGED * adopted}"
            )
        if flushed:
            index.add_points(list(_flush_points(file, shard, index.stream_bytes)))
        file.check()
        index.write(store, locate_file(folder, shard.index), shard.bytes, crc)


def _flush_points(file: File, shard: Shard, stream_bytes: int) -> Iterator[int]:
    """Yields the file offsets at which each FLUSH_BYTES of the stream begin, and the last ends."""
    position = _HEADER_BYTES[shard.compression]
    yield position
    for start in range(0, stream_bytes, FLUSH_BYTES):
        size = _size_to_flush_point(
            file.read(position, position + 2 * FLUSH_BYTES), min(FLUSH_BYTES, stream_bytes - start)
        )
        if size is None:
            raise DataError(f"{display_url(file.url)}, byte {position:,}: no flush point follows.")
        position += size
        yield position


def _size_to_flush_point(data: bytes, inflated_bytes: int) -> int | None:
    """Returns how many compressed bytes inflate to `inflated_bytes` and end in a full flush."""
    inflater, end, inflated, size = zlib.decompressobj(-15), 0, 0, None
    while inflated <= inflated_bytes and (mark := data.find(_FLUSH_MARK, end)) >= 0:
        inflated += len(inflater.decompress(data[end : mark + len(_FLUSH_MARK)]))
        end = mark + len(_FLUSH_MARK)
        if inflated == inflated_bytes and not inflater.eof:
            size = end  # a very short last interval has two flushes after its last byte
    return size
