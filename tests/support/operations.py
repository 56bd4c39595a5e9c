"""Lets a test act at each storage operation: a system call on a disk, a request to GCS."""

import errno
import os
import threading
from collections import deque
from contextlib import contextmanager
from dataclasses import dataclass

import pytest

from tfshard.storage import direct_writing, local, local_files

_CHANGING = {"link", "mkdir", "pwritev", "replace", "rmdir", "unlink"}
_OTHERS = {"fsync", "listdir", "open", "pread", "preadv", "stat"}


class Died(BaseException):
    """Raised by every operation of a process that is taken to be dead."""


@dataclass(frozen=True)
class Operation:
    name: str
    target: object
    changes: bool  # whether it can change what is stored
    locked: bool = False  # whether the output's lock is held

    def error(self):
        if self.name.isupper():
            from tfshard.storage.remote.client import RequestError

            return RequestError(503, "unavailable")
        return OSError(
            errno.ENOSPC if self.changes or self.name == "fsync" else errno.EIO, "failed"
        )


class _Os:
    def __init__(self, around, locks):
        self._around, self._locks = around, locks

    def __getattr__(self, name):
        real = getattr(os, name)
        if name not in _CHANGING | _OTHERS:
            return real

        def call(*arguments):
            changes = name in _CHANGING or (name == "open" and bool(arguments[1] & os.O_CREAT))
            operation = Operation(name, arguments[0], changes, bool(self._locks))
            # No power is cut here, so an fsync would only take time.
            return self._around(operation, lambda: None if name == "fsync" else real(*arguments))

        return call


@contextmanager
def intercepted(around, remote=False):
    """Calls `around(operation, perform)` in place of each operation on a disk, or on GCS."""
    with pytest.MonkeyPatch.context() as patch:
        if remote:
            from tfshard.storage.remote.gcs import GcsClient

            request = GcsClient.request

            def call(client, method, address, *more, **named):
                operation = Operation(method, address, method != "GET")
                return around(operation, lambda: request(client, method, address, *more, **named))

            patch.setattr(GcsClient, "request", call)
        else:
            locks, locked = [], local._locked

            @contextmanager
            def noted(folder):
                with locked(folder):
                    locks.append(folder)
                    try:
                        yield
                    finally:
                        locks.pop()

            patch.setattr(local, "_locked", noted)
            for module in (direct_writing, local, local_files):
                patch.setattr(module, "os", _Os(around, locks))
        yield


def write_directly_from(size, monkeypatch):
    """Makes files of more than `size` bytes go past the page cache, on any file system."""
    monkeypatch.setattr(direct_writing, "BUFFER_BYTES", size)
    monkeypatch.setattr(direct_writing, "_spare_buffers", deque(maxlen=4))
    monkeypatch.setattr(direct_writing, "is_on_block_device", lambda descriptor: True)


class Script:
    """Hands the `number`th of the operations that `counts` accepts to `act`, and notes them all."""

    def __init__(self, number=None, act=None, counts=lambda operation: True):
        self._number, self._act, self._counts = number, act, counts
        self._lock = threading.Lock()
        self.seen = []
        self.reached = self.dead = False

    def __call__(self, operation, perform):
        with self._lock:
            if self.dead:
                raise Died
            if not self.reached and self._counts(operation):
                self.seen.append(operation)
                its_turn = self.reached = len(self.seen) - 1 == self._number
            else:
                its_turn = False
        return self._act(self, operation, perform) if its_turn else perform()


def die(script, operation, perform):
    script.dead = True
    raise Died


def fail(script, operation, perform):
    raise operation.error()


def lose_answer(script, operation, perform):
    perform()
    raise operation.error()
