"""BlockExchange, through which the workers of one rank hand each other the records they read."""

import ctypes
import errno
import fcntl
import hashlib
import os
import tempfile
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from multiprocessing import context, reduction
from typing import Any

import numpy as np

from tfshard.codec import Block
from tfshard.codec.buffers import allocate, offsets_from
from tfshard.storage.memory_files import memory_file

_SLOT_BYTES = 1 << 32  # the file is sparse: a slot takes only the room of what it holds
_TAG_BYTES = 16
_PUNCH_HOLE = 3  # FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE
_RETRY_SECONDS = 0.005


class BlockExchange:
    """Numbered slots in a file without a name, each with a Block for every worker.

    Make it before the workers, which inherit it whether forked or spawned. Any other copy is a new
    exchange. It only ever saves work: a worker that does not find its Block reads it itself. The
    kernel frees the file and its locks when their processes end, however they end.

    A slot holds a tag, then the records and bytes of each worker's Block, then the Blocks.
    """

    def __init__(self, inherited: Any = None) -> None:
        self._descriptor: int | None = inherited.detach() if inherited else _nameless_file()
        self._thread_locks: dict[tuple[int, int], threading.Lock] = {}
        if self._descriptor is not None:
            os.set_inheritable(self._descriptor, False)
            weakref.finalize(self, os.close, self._descriptor).atexit = False

    def __reduce__(self) -> tuple[Any, ...]:
        if self._descriptor is None or context.get_spawning_popen() is None:
            return BlockExchange, ()
        return BlockExchange, (reduction.DupFd(self._descriptor),)

    def get(
        self, slot: int, name: str, worker: int, workers: int, read: Callable[[], list[Block]]
    ) -> Block:
        """Returns this worker's Block of the read that `name` stands for.

        The first to ask calls `read`, which gives a Block for each worker, and the others wait.
        """
        tag = hashlib.sha256(f"{workers} {name}".encode()).digest()[:_TAG_BYTES]
        with self._locked(slot) as file:
            if file is None:
                return read()[worker]
            with suppress(OSError):
                if found := _collect(file, slot * _SLOT_BYTES, tag, worker, workers):
                    return found
            blocks = read()
            with suppress(OSError):  # such as a full disk
                _leave(file, slot * _SLOT_BYTES, tag, worker, blocks)
            return blocks[worker]

    @contextmanager
    def _locked(self, slot: int) -> Iterator[int | None]:
        """Gives the file's descriptor with the slot locked, or None if that cannot be done."""
        file = self._descriptor
        # The kernel's lock belongs to the process, so it does not keep its other threads out.
        with self._thread_locks.setdefault((os.getpid(), slot), threading.Lock()):
            if file is None or not _lock(file, slot):
                yield None
                return
            try:
                yield file
            finally:
                fcntl.lockf(file, fcntl.LOCK_UN, 1, slot)


def _nameless_file() -> int | None:
    with suppress(OSError):
        return memory_file("tfshard-exchange")
    with suppress(OSError), tempfile.TemporaryFile() as file:
        return os.dup(file.fileno())
    return None


def _lock(file: int, slot: int) -> bool:
    while True:
        try:
            fcntl.lockf(file, fcntl.LOCK_EX, 1, slot)
            return True
        except OSError as error:
            # The kernel sees a deadlock where threads of two processes wait for each other's
            # slots. There is none, as a thread that holds a slot waits for no other.
            if error.errno != errno.EDEADLK:
                return False
            time.sleep(_RETRY_SECONDS)


def _leave(file: int, start: int, tag: bytes, worker: int, blocks: list[Block]) -> None:
    """Puts the other workers' Blocks in a slot. The tag comes last, so none is ever half there."""
    others = [Block.empty() if at == worker else block for at, block in enumerate(blocks)]
    table = np.array([(len(block), block.nbytes) for block in others], np.int64)
    parts = [table, *(part for one in others if len(one) for part in (one.offsets, one.data))]
    if not table.any() or _TAG_BYTES + sum(part.nbytes for part in parts) > _SLOT_BYTES:
        return
    _clear(file, start)
    position = start + _TAG_BYTES
    for part in parts:
        _write(file, part.data.cast("B"), position)
        position += part.nbytes
    _write(file, tag, start)


def _collect(file: int, start: int, tag: bytes, worker: int, workers: int) -> Block | None:
    """Returns a worker's Block if the slot has it. The last to collect clears the slot."""
    if os.pread(file, _TAG_BYTES, start) != tag:
        return None
    table = _read(file, 16 * workers, start + _TAG_BYTES).view(np.int64).reshape(workers, 2)
    # A collected Block keeps its place in the table, with its count of records negated.
    counts, sizes = np.abs(table.T)
    if not counts[worker]:
        return None
    offset_bytes = 8 * (counts + (counts > 0))
    position = start + _TAG_BYTES + table.nbytes + int(offsets_from(offset_bytes + sizes)[worker])
    offsets = _read(file, int(offset_bytes[worker]), position).view(np.int64)
    block = Block(_read(file, int(sizes[worker]), position + offsets.nbytes), offsets)
    table[worker, 0] = -counts[worker]
    if (table[:, 0] > 0).any():
        _write(file, table.tobytes(), start + _TAG_BYTES)
    else:
        _clear(file, start)
    return block


def _clear(file: int, start: int) -> None:
    """Erases a slot's tag, and where the system can do so, gives its memory back."""
    fallocate = _fallocate()
    if fallocate is None or fallocate(file, _PUNCH_HOLE, start, _SLOT_BYTES):
        _write(file, bytes(_TAG_BYTES), start)


@cache
def _fallocate() -> Callable[[int, int, int, int], int] | None:
    function = getattr(ctypes.CDLL(None), "fallocate", None)
    if function is not None:
        function.argtypes = [ctypes.c_int, ctypes.c_int, ctypes.c_int64, ctypes.c_int64]
    return function


def _read(file: int, size: int, position: int) -> Any:
    data = allocate(size)
    if os.preadv(file, [data.data], position) != size:
        raise OSError("the read was cut short")
    return data


def _write(file: int, data: bytes | memoryview, position: int) -> None:
    if os.pwrite(file, data, position) != len(data):
        raise OSError("the write was cut short")
