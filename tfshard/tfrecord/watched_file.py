"""A File that shows its bytes to someone else as they are read, which saves a second pass."""

from collections.abc import Callable
from typing import Any, cast

from tfshard.storage import File


def watched(file: File, passed: Callable[[memoryview], None]) -> File:
    """`passed` gets each byte once and in order, for as long as reading leaves no gap."""
    return cast(File, _Watched(file, passed))


class _Watched:
    def __init__(self, file: File, passed: Callable[[memoryview], None]) -> None:
        self._file, self._passed, self._position = file, passed, 0

    def __getattr__(self, name: str) -> Any:
        return getattr(self._file, name)

    def read(self, start: int, stop: int) -> bytes:
        data = self._file.read(start, stop)
        self._show(start, memoryview(data))
        return data

    def read_into(self, start: int, buffer: memoryview) -> int:
        size = self._file.read_into(start, buffer)
        self._show(start, buffer[:size])
        return size

    def _show(self, start: int, data: memoryview) -> None:
        if start <= self._position < start + len(data):
            fresh = data[self._position - start :]
            self._position += len(fresh)
            self._passed(fresh)
