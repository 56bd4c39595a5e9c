"""Hands a large column of bytes from a DataLoader's worker to its parent in a file in memory.

Through the loader's pipe the bytes are copied five times, and each 64 KiB wakes the other process.
Passing a descriptor for each batch, as torch does, costs as much again. So a worker reuses a few
mailboxes, which the receiver opens through /proc. They need no room in /dev/shm.

A mailbox starts with the random ticket of what it holds, which the receiver erases when it is
done. A new one holds nothing but a ticket, and its column goes through the pipe. So where the
receiver cannot open mailboxes, none ever becomes free, and all columns go through the pipe.
"""

import os
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Any, NamedTuple

from torch.utils.data import get_worker_info

from tfshard.errors import StorageError
from tfshard.storage.memory_files import memory_file

_LEAST_BYTES = 64 << 10  # what a pipe holds
_MOST_MAILBOXES = 16
_TICKET_BYTES = 16
_NO_TICKET = bytes(_TICKET_BYTES)
_WRITE_VALUES = 1024  # the most that one system call takes
_READ_BYTES = 128 << 10


class _Unpickled:
    """Unpickles as the result of a call."""

    def __init__(self, function: Callable[..., Any], *arguments: Any) -> None:
        self._call = function, arguments

    def __reduce__(self) -> tuple[Any, ...]:
        return self._call


class _Mailboxes(NamedTuple):
    descriptors: list[int]
    lock: threading.Lock


def packed_bytes(values: list[bytes]) -> Any:
    """Returns what unpickles, once, as a list of these values. That may be the list itself."""
    # A mailbox ends with its process. A loader keeps its workers until their batches have arrived.
    if get_worker_info() is None:
        return values
    sizes = list(map(len, values))
    if sum(sizes) < _LEAST_BYTES:
        return values
    descriptors, lock = _mailboxes(os.getpid())
    with lock, suppress(OSError):  # such as too many open files, or a system other than Linux
        for descriptor in descriptors:
            if os.pread(descriptor, _TICKET_BYTES, 0) == _NO_TICKET:
                _write(descriptor, values, sum(sizes))
                return _Unpickled(_collect, *_issue_ticket(descriptor), sizes)
        if len(descriptors) < _MOST_MAILBOXES:
            descriptors.append(memory_file("tfshard-batch"))
            return _Unpickled(_accept, *_issue_ticket(descriptors[-1]), values)
    return values


@cache
def _mailboxes(process: int) -> _Mailboxes:
    return _Mailboxes([], threading.Lock())


def _write(descriptor: int, values: list[bytes], size: int) -> None:
    os.ftruncate(descriptor, _TICKET_BYTES + size)  # frees what a larger batch took
    done = 0
    for at in range(0, len(values), _WRITE_VALUES):
        done += os.pwritev(descriptor, values[at : at + _WRITE_VALUES], _TICKET_BYTES + done)
    if done != size:
        raise OSError("the write was cut short")


def _issue_ticket(descriptor: int) -> tuple[str, bytes]:
    """Marks a mailbox as in use, and returns its path and its ticket."""
    ticket = os.urandom(_TICKET_BYTES)
    os.pwrite(descriptor, ticket, 0)
    return f"/proc/{os.getpid()}/fd/{descriptor}", ticket


def _accept(path: str, ticket: bytes, values: list[bytes]) -> list[bytes]:
    """Frees a new mailbox for use if it can be opened from here, and returns the values."""
    with suppress(OSError, StorageError):
        # Where /proc numbers processes in another way, the path may lead to some other file.
        if os.readlink(path).startswith("/memfd:tfshard-batch"):
            _collect(path, ticket, [])
    return values


def _collect(path: str, ticket: bytes, sizes: list[int]) -> list[bytes]:
    """Returns the values in a mailbox, and frees it."""
    with open(path, "r+b", buffering=_READ_BYTES) as file:
        if file.read(_TICKET_BYTES) != ticket:
            raise StorageError("a batch from a DataLoader's worker can be unpickled only once.")
        values = list(map(file.read, sizes))
        os.pwrite(file.fileno(), _NO_TICKET, 0)
    return values
