"""Writes and reads a gzip or zlib member that can be entered in the middle.

A full flush ends every `FLUSH_BYTES` of input. After one, deflate refers to nothing earlier and
starts on a byte, so inflating can begin there. Other readers see an ordinary file.
"""

import struct
from typing import Literal

from tfshard.errors import DataError

FLUSH_BYTES = 1 << 16
_LEVEL = 2
_RAW_DEFLATE = -15
_LEAD_BYTES = 8
# No name, no time and "unknown system", so that equal records give equal files.
_HEADERS = {"gzip": b"\x1f\x8b\x08\0\0\0\0\0\0\xff", "zlib": b"\x78\x5e"}


class InflateError(DataError):
    """Compressed bytes are damaged. The caller adds the file's name."""


class Deflater:
    """Compresses a stream. The output does not depend on how the input is cut into calls."""

    def __init__(self, compression: Literal["gzip", "zlib"]) -> None:
        from isal import isal_zlib

        self._compression, self._gzip = compression, compression == "gzip"
        self._deflate = isal_zlib.compressobj(_LEVEL, isal_zlib.DEFLATED, _RAW_DEFLATE)
        self._sync_flush, self._full_flush = isal_zlib.Z_SYNC_FLUSH, isal_zlib.Z_FULL_FLUSH
        self._update_checksum = isal_zlib.crc32 if self._gzip else isal_zlib.adler32
        self._checksum = self._update_checksum(b"")
        self._input_bytes = 0
        self._pending = bytearray()
        self._output = [_HEADERS[compression]]
        self._position = len(self._output[0])
        self._points = [self._position]

    def write(self, data: bytes | memoryview) -> None:
        view = memoryview(data)
        if self._pending:
            missing = FLUSH_BYTES - len(self._pending)
            self._pending += view[:missing]
            view = view[missing:]
            if len(self._pending) < FLUSH_BYTES:
                return
            self._compress(memoryview(self._pending))
        whole = len(view) - len(view) % FLUSH_BYTES
        for start in range(0, whole, FLUSH_BYTES):
            self._compress(view[start : start + FLUSH_BYTES])
        self._pending = bytearray(view[whole:])

    def finish(self) -> None:
        if self._pending:
            self._compress(memoryview(self._pending))
        self._output.append(self._deflate.flush())
        if self._gzip:
            self._output.append(struct.pack("<II", self._checksum, self._input_bytes % 2**32))
        else:
            self._output.append(struct.pack(">I", self._checksum))

    def size_if_finished(self) -> int:
        """Returns the size that the whole output would have if the input ended here."""
        tail = Deflater(self._compression)  # the same bytes, as each flush point starts afresh
        tail.write(memoryview(self._pending))
        tail.finish()
        return self._position + len(tail.drain()[0]) - len(_HEADERS[self._compression])

    def drain(self) -> tuple[bytes, list[int]]:
        """Returns the bytes made since the last call, and their flush points as file offsets."""
        drained = b"".join(self._output), self._points
        self._output, self._points = [], []
        return drained

    def _compress(self, chunk: memoryview) -> None:
        self._checksum = self._update_checksum(chunk, self._checksum)
        self._input_bytes += len(chunk)
        # When ISA-L's fast loop starts with no history, its output now and then depends on the
        # compressor's address in memory. A few bytes flushed ahead give it a history.
        parts = (
            self._deflate.compress(chunk[:_LEAD_BYTES]),
            self._deflate.flush(self._sync_flush),
            self._deflate.compress(chunk[_LEAD_BYTES:]),
            self._deflate.flush(self._full_flush),
        )
        self._output.extend(parts)
        self._position += sum(map(len, parts))
        self._points.append(self._position)


def inflate(compressed: bytes | memoryview, size: int) -> bytes:
    """Returns the first `size` bytes that follow a flush point."""
    from isal import igzip_lib

    try:
        data = igzip_lib.IgzipDecompressor(igzip_lib.DECOMP_DEFLATE).decompress(compressed, size)
    except igzip_lib.IsalError as error:  # type: ignore[misc]  # its stub has the wrong type
        raise InflateError(f"the compressed data is damaged ({error})") from None
    if len(data) < size:
        raise InflateError("the compressed data ends too early")
    return data
