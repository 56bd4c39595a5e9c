"""Files that show their bytes to an observer as they are read, which saves a second pass."""

from collections.abc import Callable

import pyarrow as pa

from tfshard.codec import crc32c
from tfshard.storage import File
from tfshard.tfrecord.stream import BLOCK_BYTES


class WatchedFile(File):
    """Gives `on_bytes` each byte once and in order, for as long as reading leaves no gap."""

    def __init__(self, file: File, on_bytes: Callable[[memoryview], None]) -> None:
        super().__init__(file.info)
        self._file, self._on_bytes, self._position = file, on_bytes, 0

    def read(self, start: int, stop: int) -> bytes:
        data = self._file.read(start, stop)
        self._show(start, memoryview(data))
        return data

    def read_into(self, start: int, buffer: memoryview) -> int:
        size = self._file.read_into(start, buffer)
        self._show(start, buffer[:size])
        return size

    def arrow(self) -> pa.NativeFile:
        return self._file.arrow()

    def check(self) -> None:
        self._file.check()

    def bypassing_cache(self) -> File | None:
        return self._file.bypassing_cache()

    def close(self) -> None:
        self._file.close()

    def _show(self, start: int, data: memoryview) -> None:
        if start <= self._position < start + len(data):
            fresh = data[self._position - start :]
            self._position += len(fresh)
            self._on_bytes(fresh)


class ChecksummedFile(WatchedFile):
    """Takes the CRC32C of what is read. `advance` is given the number of bytes added each time."""

    def __init__(self, file: File, advance: Callable[[int], None] | None = None) -> None:
        super().__init__(file, self._add)
        self._advance, self._crc32c = advance, 0

    def finish(self) -> int:
        """Reads whatever has not been read yet, and returns the whole file's CRC32C."""
        while self._position < self.size:
            self.read(self._position, self._position + BLOCK_BYTES)
        return self._crc32c

    def _add(self, data: memoryview) -> None:
        self._crc32c = crc32c(data, self._crc32c)
        if self._advance:
            self._advance(len(data))
