"""The text index of NVIDIA DALI and the `tfrecord` package, made from a shard's own index."""

import hashlib
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import pyarrow as pa

from tfshard import storage
from tfshard.codec.buffers import fixed_width_array
from tfshard.errors import ConflictError, DataError
from tfshard.format import index
from tfshard.format.names import DALI_INDEXES
from tfshard.storage import File, FileInfo, Store
from tfshard.storage.urls import display_url
from tfshard.tfrecord.stream import compression_of
from tfshard.tfrecord.watched_file import ChecksummedFile

_ENTRIES_AT_ONCE = 1 << 18


def dali_paths(urls: Sequence[str]) -> list[str]:
    """Returns the path of each file's DALI index. Files that share a name get a digest in it."""
    names = list(map(storage.basename, urls))
    counts = Counter(names)
    return [
        f"{DALI_INDEXES}/{name}.idx"
        if counts[name] == 1
        else f"{DALI_INDEXES}/{name}.{_digest(url)}.idx"
        for name, url in zip(names, urls, strict=True)
    ]


def _digest(url: str) -> str:
    return hashlib.sha256(storage.redact(url).encode(errors="surrogateescape")).hexdigest()[:8]


def require_uncompressed(store: Store, file: FileInfo | str) -> None:
    with store.open(file) as opened:
        compression = compression_of(opened)
    if compression != "none":
        raise DataError(
            f"{display_url(opened.url)}: a DALI index is for uncompressed files, and this one is "
            f"{compression}. Decompress it with tfshard convert, or ask for no DALI index."
        )


def write_dali_index(store: Store, index_url: str, url: str, earlier: int | None) -> int:
    """Writes the DALI index unless it is there, and returns its CRC32C. Safe to repeat.

    A file with other content is replaced only if it has the CRC32C `earlier`, of one that we wrote.
    """
    with store.open(index_url) as source:
        found = checksum_of(store, url)
        if found is not None and found == _crc32c(_lines(source)):
            return found
        if found not in (None, earlier):
            raise ConflictError(
                f"{display_url(url)} is another index than this file's, and the manifest does not "
                "list it as written by tfshard. Move it away, or give another folder with -o."
            )
        with store.create(url, checksum=True) as out:
            for lines in _lines(source):
                out.write(lines)
            return out.crc32c


def checksum_of(store: Store, url: str) -> int | None:
    """Returns a file's CRC32C, or None if it is missing."""
    if (info := store.stat(url)) is None:
        return None
    with store.open(info) as file:
        return ChecksummedFile(file).finish()


def _crc32c(chunks: Iterable[bytes]) -> int:
    from crc32c import crc32c

    crc = 0
    for chunk in chunks:
        crc = crc32c(chunk, crc)
    return crc


def _lines(source: File) -> Iterator[bytes]:
    """Yields an `offset size` line for each record, where size includes the frame."""
    from pyarrow import csv

    records = index.read_header(source).records
    for first in range(0, records, _ENTRIES_AT_ONCE):
        stop = min(records, first + _ENTRIES_AT_ONCE)
        offsets = index.read_entries(source, first, stop + 1)["offset"].astype(np.int64)
        columns = [fixed_width_array(n, pa.int64()) for n in (offsets[:-1], np.diff(offsets))]
        sink = pa.BufferOutputStream()
        options = csv.WriteOptions(include_header=False, delimiter=" ")
        csv.write_csv(pa.record_batch(columns, ["offset", "size"]), sink, options)
        yield sink.getvalue().to_pybytes()
