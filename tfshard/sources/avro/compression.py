"""Decompresses Avro blocks up to a limit, which the library that decodes them would not keep."""

import bz2
import lzma
from collections.abc import Callable
from typing import Any

import pyarrow as pa
from isal import igzip_lib, isal_zlib

from tfshard.sources.avro.container import DamageError, decode_varint

_XZ_MEMORY_BYTES = 256 << 20  # a stream names its own window; xz -9 needs a quarter of this
_ZSTANDARD_STEP = 256 << 10


class TooLargeError(Exception):
    """A block is more than may be held at once."""


def decompress(codec: str, data: memoryview, most_bytes: int) -> bytes:
    """Returns a block's plain bytes. Raises DamageError, or TooLargeError past `most_bytes`."""
    try:
        plain = CODECS[codec](data, most_bytes)
    except (OSError, pa.ArrowException, lzma.LZMAError, igzip_lib.IsalError):  # type: ignore[misc]
        raise DamageError(f"its {codec} data is damaged") from None
    if len(plain) > most_bytes:
        raise TooLargeError
    return plain


def _whole_stream(decompressor: Any, data: memoryview, most_bytes: int) -> bytes:
    # Bytes after the stream's end are allowed: Python's writers leave a part of zlib's checksum.
    plain: bytes = decompressor.decompress(data, most_bytes + 1)
    if len(plain) <= most_bytes and not decompressor.eof:
        raise DamageError("its compressed data ends too early")
    return plain


def _snappy(data: memoryview, most_bytes: int) -> bytes:
    size, _ = decode_varint(data, 0)
    if size > 22 * len(data):  # at best, three bytes stand for 64
        raise DamageError("its snappy data is damaged")
    if size > most_bytes:
        raise TooLargeError
    plain: bytes = pa.decompress(data[:-4], size, "snappy", asbytes=True)
    if isal_zlib.crc32(plain).to_bytes(4, "big") != data[-4:]:
        raise DamageError("its checksum is wrong")
    return plain


def _zstandard(data: memoryview, most_bytes: int) -> bytes:
    # As a stream, since Java's writer does not record the size.
    parts, size = [], 0
    with pa.CompressedInputStream(pa.BufferReader(data), "zstd") as stream:
        while part := stream.read(_ZSTANDARD_STEP):
            parts.append(part)
            size += len(part)
            if size > most_bytes:
                raise TooLargeError
    return b"".join(parts)


CODECS: dict[str, Callable[[memoryview, int], bytes]] = {
    "null": lambda data, most: bytes(data),
    "deflate": lambda data, most: _whole_stream(isal_zlib.decompressobj(-15), data, most),
    "snappy": _snappy,
    "zstandard": _zstandard,
    "bzip2": lambda data, most: _whole_stream(bz2.BZ2Decompressor(), data, most),
    "xz": lambda data, most: _whole_stream(
        lzma.LZMADecompressor(memlimit=_XZ_MEMORY_BYTES), data, most
    ),
}
