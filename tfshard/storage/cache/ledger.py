"""The ledger: the one record of which blocks a cache holds, their total size and their last use.

It is a header and a table of slots. A block is entered before its file is made, and struck out
after that is removed, so a kill at any moment leaves no file that is not counted.
"""

import errno
import os
import random
import struct
import threading
import time
import weakref
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
from crc32c import crc32c
from numpy.typing import NDArray

from tfshard.storage.cache.block_files import (
    FOLDERS_BYTES,
    KEY_BYTES,
    BlockFiles,
    disk_bytes,
    write_all,
)
from tfshard.storage.cache.locks import try_locks

_MAGIC = b"TFSHLDG1"
_HEADER = struct.Struct("<8sIQIi")  # the magic, the boot, the total, the slots, the first free one
_CRC = struct.Struct("<I")
_SLOTS_START = _HEADER.size + _CRC.size
_SLOT = struct.Struct(f"<{KEY_BYTES}sIiQQ")
_USE = struct.Struct("<QQ")  # the end of a slot, which a read changes without the lock
_SLOTS = np.dtype(
    [("key", f"V{KEY_BYTES}"), ("size", "<u4"), ("next", "<i4"), ("used", "<u8"), ("user", "<u8")]
)
_NO_SLOT = -1
_UNFINISHED = -2  # as the first free slot: a change has begun, so the header may be wrong

_LOCK = [range(1)]
_LOCK_SECONDS = 30.0
_NAP_SECONDS = 0.001
_VICTIMS_ONE_IN = 16  # of all blocks are chosen at once, as choosing reads the whole table


class _Slot(NamedTuple):
    key: bytes = b""
    size: int = 0  # on the disk; 0 in a free slot
    next: int = _NO_SLOT  # the free slot after this free one
    used: int = 0  # when it was last read, in nanoseconds
    user: int = 0  # the Dataset that did so


class Ledger:
    """One process's handle on the ledger, through which all blocks are added and removed."""

    def __init__(self, descriptor: int, files: BlockFiles) -> None:
        self.descriptor, self._files = descriptor, files
        self._threads = threading.Lock()
        self._total, self._slots, self._first_free = 0, 0, _NO_SLOT  # valid under the lock
        self._victims: list[tuple[int, int]] = []  # each a slot and its last use; the next is last
        weakref.finalize(self, os.close, descriptor).atexit = False  # threads may still be reading

    def note_use(self, key: bytes, slot: int, user: int) -> bool:
        """Notes that a block was read just now. Returns False if that slot does not hold it."""
        if not self._holds(slot, key):
            return False
        use = _USE.pack(time.time_ns(), user)
        os.pwrite(self.descriptor, use, _position(slot + 1) - _USE.size)
        return True

    def add(self, key: bytes, data: memoryview, user: int, limit: int) -> None:
        """Stores a block in place of any with that key, and keeps the total within `limit`."""
        size = disk_bytes(len(data))
        with ExitStack() as closing:
            with self._changing():
                self._remove(key)
                self._shrink(limit - size - _SLOT.size, user)
                slot = self._enter(_Slot(key, size, _NO_SLOT, time.time_ns(), user))
                descriptor = self._files.create(key, slot, closing)
                # If this ledger has been removed meanwhile, its successor would not count the file.
                if not os.fstat(self.descriptor).st_nlink:
                    self._files.remove(key)
            self._files.fill(descriptor, key, data)

    def remove(self, keys: list[bytes]) -> None:
        with self._changing():
            for key in keys:
                self._remove(key)

    def shrink(self, limit: int, user: int) -> None:
        with self._changing():
            self._shrink(limit, user)

    def _enter(self, entry: _Slot) -> int:
        slot = self._first_free
        if slot != _NO_SLOT and (not 0 <= slot < self._slots or self._read(slot).size):
            self._recount()  # the list of free slots is damaged
            slot = self._first_free
        if slot == _NO_SLOT:
            slot, self._slots = self._slots, self._slots + 1
        else:
            self._first_free = self._read(slot).next
        self._write(slot, entry)
        self._total += entry.size
        return slot

    def _strike(self, slot: int) -> None:
        self._total = max(0, self._total - self._read(slot).size)
        self._write(slot, _Slot(next=self._first_free))
        self._first_free = slot

    def _remove(self, key: bytes) -> None:
        slot = self._files.slot_of(key)
        self._files.remove(key)
        if slot is not None and self._holds(slot, key):
            self._strike(slot)

    def _shrink(self, limit: int, user: int) -> None:
        while FOLDERS_BYTES + self._total + _position(self._slots) > limit:
            if not self._victims:
                self._victims = _choose_victims(self._recount(), user)
                if not self._victims:  # only the table is left, from when the limit was higher
                    self._clear()
                    return
                continue
            slot, used = self._victims.pop()
            if (entry := self._read(slot)).size and entry.used == used:
                # A block whose file was damaged has been entered again, in another slot.
                newer = self._files.slot_of(entry.key)
                if newer is None or newer == slot or not self._holds(newer, entry.key):
                    self._files.remove(entry.key)
                self._strike(slot)

    @contextmanager
    def _changing(self) -> Iterator[None]:
        """Locks the ledger and loads its header, which stays marked unless the block ends well."""
        with self._locked():
            self._load()
            self._write_header(_UNFINISHED)
            yield
            self._write_header(self._first_free)

    @contextmanager
    def _locked(self) -> Iterator[None]:
        deadline = time.monotonic() + _LOCK_SECONDS
        with self._threads:  # its holder gives up by the deadline too
            while True:
                with try_locks(self.descriptor, _LOCK) as taken:
                    if taken:
                        yield
                        return
                if time.monotonic() > deadline:
                    raise TimeoutError(errno.ETIMEDOUT, "another process keeps it locked")
                time.sleep(_NAP_SECONDS)

    def _load(self) -> None:
        head = os.pread(self.descriptor, _SLOTS_START, 0).ljust(_SLOTS_START, b"\0")
        magic, boot, self._total, self._slots, self._first_free = _HEADER.unpack_from(head)
        is_sound = magic == _MAGIC and head.endswith(_CRC.pack(crc32c(head[: _HEADER.size])))
        if not is_sound or os.fstat(self.descriptor).st_size < _position(self._slots):
            self._clear()
        elif boot != _this_boot():  # a power cut may have kept a file and lost its slot
            table = self._recount()
            self._files.remove_all_but(set(table["key"][table["size"] > 0].tolist()))
        elif self._first_free == _UNFINISHED:
            self._recount()

    def _clear(self) -> None:
        """Starts an empty ledger. Until its header is written, the next process does so again."""
        os.ftruncate(self.descriptor, 0)
        self._files.remove_all_but(set())
        self._total, self._slots, self._first_free = 0, 0, _NO_SLOT
        self._write_header(_UNFINISHED)

    def _recount(self) -> NDArray[np.void]:
        """Works out the header's figures from the slots, and returns those."""
        slots = (os.fstat(self.descriptor).st_size - _SLOTS_START) // _SLOT.size
        raw = os.pread(self.descriptor, slots * _SLOT.size, _SLOTS_START)
        table = np.frombuffer(raw, _SLOTS, len(raw) // _SLOT.size)
        self._total, self._slots, self._first_free = int(table["size"].sum()), len(table), _NO_SLOT
        for slot in np.flatnonzero(table["size"] == 0).tolist():
            self._write(slot, _Slot(next=self._first_free))
            self._first_free = slot
        return table

    def _write_header(self, first_free: int) -> None:
        fields = _HEADER.pack(_MAGIC, _this_boot(), self._total, self._slots, first_free)
        write_all(self.descriptor, fields + _CRC.pack(crc32c(fields)), 0)

    def _holds(self, slot: int, key: bytes) -> bool:
        return os.pread(self.descriptor, KEY_BYTES, _position(slot)) == key

    def _read(self, slot: int) -> _Slot:
        raw = os.pread(self.descriptor, _SLOT.size, _position(slot))
        return _Slot(*_SLOT.unpack(raw)) if len(raw) == _SLOT.size else _Slot()

    def _write(self, slot: int, entry: _Slot) -> None:
        write_all(self.descriptor, _SLOT.pack(*entry), _position(slot))


def _position(slot: int) -> int:
    return _SLOTS_START + slot * _SLOT.size


def _choose_victims(table: NDArray[np.void], user: int) -> list[tuple[int, int]]:
    """Returns the next blocks to evict, last first: as a rule, those unused for the longest.

    If even the oldest was last read by this Dataset, that does not fit, and the rule would evict
    each block just before the next epoch needs it. Then it is a stretch of any age: blocks that
    were read together are fetched again in one request.
    """
    taken = np.flatnonzero(table["size"])
    by_age = taken[np.argsort(table["used"][taken])]
    if len(by_age) and table["user"][by_age[0]] == user:
        by_age = np.roll(by_age, random.Random(int(table["used"].max())).randrange(len(by_age)))
    chosen = by_age[: 1 + len(by_age) // _VICTIMS_ONE_IN][::-1]
    return list(zip(chosen.tolist(), table["used"][chosen].tolist(), strict=True))


@cache
def _this_boot() -> int:
    """Returns a number that changes when the machine starts, where the system gives one."""
    with suppress(OSError):
        return crc32c(Path("/proc/sys/kernel/random/boot_id").read_bytes())
    return 0
