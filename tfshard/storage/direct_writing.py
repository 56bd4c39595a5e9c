"""Appends to a local file past the page cache (O_DIRECT), while its caller works on.

A file that will be fsynced gains nothing from the cache. Filling, writing back and freeing its
pages costs the kernel several times as much as a copy into a buffer that is used again and again.
"""

import errno
import fcntl
import mmap
import os
import sys
import threading
from collections import deque
from contextlib import suppress
from queue import Queue
from typing import Self

BUFFER_BYTES = 2 << 20  # one huge page, and a multiple of any disk's block
_MOST_QUEUED = 4
_spare_buffers: deque[memoryview] = deque(maxlen=16)  # fresh memory costs more than the copy


class DirectAppender:
    """Copies bytes into aligned buffers, and has a thread write the full ones in order."""

    def __init__(self, descriptor: int, position: int) -> None:
        self._descriptor, self._position = descriptor, position
        self._buffer, self._filled = _take_buffer(), 0
        self._queue: Queue[memoryview | None] = Queue(_MOST_QUEUED)  # None ends the thread
        self._error: BaseException | None = None
        # The thread has a descriptor of its own: after Ctrl-C the caller's may be closed under it,
        # and its number given to another file.
        own = os.dup(descriptor)
        self._thread = threading.Thread(
            target=self._write_queued, args=(own,), name="tfshard-disk", daemon=True
        )
        try:
            self._thread.start()
        except RuntimeError:
            os.close(own)
            raise

    @classmethod
    def start(cls, descriptor: int, position: int) -> Self | None:
        """Returns an appender from `position`, a multiple of BUFFER_BYTES, or None if unsuited."""
        if not hasattr(os, "O_DIRECT") or not is_on_block_device(descriptor):
            return None
        try:
            _set_direct(descriptor, True)
            return cls(descriptor, position)
        except (OSError, RuntimeError):  # the file system refuses, or no thread can be had
            _set_direct(descriptor, False)
            return None

    def append(self, view: memoryview) -> None:
        """Takes bytes. Raises the OSError of any earlier write that failed."""
        while view:
            count = min(len(view), BUFFER_BYTES - self._filled)
            _copy(view[:count], self._buffer[self._filled : self._filled + count])
            view, self._filled = view[count:], self._filled + count
            if self._filled == BUFFER_BYTES:
                full, self._buffer, self._filled = self._buffer, _take_buffer(), 0
                self._queue.put(full)
            if self._error:
                raise self._error

    def finish(self) -> None:
        """Writes all that is left. The file still needs its fsync."""
        self.stop()
        if self._error:
            raise self._error
        _set_direct(self._descriptor, False)  # the last bytes need not fill a block
        self._write(self._descriptor, [self._buffer[: self._filled]])
        _spare_buffers.append(self._buffer)

    def stop(self) -> None:
        """Waits for the thread to end."""
        if self._thread.is_alive() and not sys.is_finalizing():  # by then it is frozen
            self._queue.put(None)
            self._thread.join()

    def _write_queued(self, descriptor: int) -> None:
        while True:
            # All that waits goes in one call, as the GIL may be slow to come back after each.
            queued = [self._queue.get() for _ in range(max(1, self._queue.qsize()))]
            buffers = [buffer for buffer in queued if buffer is not None]
            if not self._error:
                try:
                    self._write(descriptor, buffers)
                except BaseException as error:
                    self._error = error
            _spare_buffers.extend(buffers)
            if len(buffers) < len(queued):
                break
        with suppress(OSError):  # the fsync reports what a close could
            os.close(descriptor)

    def _write(self, descriptor: int, views: list[memoryview]) -> None:
        while views := [view for view in views if view]:
            try:
                count = os.pwritev(descriptor, views, self._position)
            except OSError as error:
                # Some file systems refuse only now, and all do after a write that ended mid-block.
                if error.errno != errno.EINVAL:
                    raise
                _set_direct(descriptor, False)
                count = os.pwritev(descriptor, views, self._position)
            self._position += count
            for number, view in enumerate(views):
                views[number], count = view[count:], max(0, count - len(view))


def is_on_block_device(descriptor: int) -> bool:
    """Returns False for NFS, FUSE, tmpfs and the like, where direct writes may be slower."""
    return os.major(os.fstat(descriptor).st_dev) != 0


def _set_direct(descriptor: int, direct: bool) -> None:
    flags = fcntl.fcntl(descriptor, fcntl.F_GETFL) & ~os.O_DIRECT
    fcntl.fcntl(descriptor, fcntl.F_SETFL, flags | os.O_DIRECT if direct else flags)


def _take_buffer() -> memoryview:
    with suppress(IndexError):
        return _spare_buffers.pop()
    memory = mmap.mmap(-1, BUFFER_BYTES, mmap.MAP_PRIVATE)
    with suppress(AttributeError, OSError):  # the kernel pins each page for each write
        memory.madvise(mmap.MADV_HUGEPAGE)
    return memoryview(memory)


def _copy(source: memoryview, target: memoryview) -> None:
    import numpy as np  # unlike a memoryview, it copies without the GIL

    np.frombuffer(target, np.uint8)[:] = np.frombuffer(source, np.uint8)
