"""The file of one cached block: a header, a checksum for each page, and the bytes.

Nothing is flushed or renamed. A file that is unfinished fails its checksums, as a damaged one does.
"""

import errno
import os
import stat
import struct
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import NamedTuple

from crc32c import crc32c

BLOCK_BYTES = 256 << 10  # the least that is fetched
PAGE_BYTES = 16 << 10  # the least that is read from the disk and checked
KEY_BYTES = 24

_MAGIC = b"TFSHBLK1"
_HEADER = struct.Struct(f"<8s{KEY_BYTES}sI")  # the magic, the block's key, its slot in the ledger
_CHECKSUMS = struct.Struct(f"<{BLOCK_BYTES // PAGE_BYTES}I")
_DATA_START = _HEADER.size + _CHECKSUMS.size
_SUBFOLDERS = "0123456789abcdef"  # one folder on ext4 holds only about ten million names
_DISK_BLOCK_BYTES = 4096
_NAME_BYTES = 128  # of a folder, for each file in it
FOLDERS_BYTES = (len(_SUBFOLDERS) + 2) * _DISK_BLOCK_BYTES  # while they are empty
_READING = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK


class BlockParts(NamedTuple):
    """Some ranges of a block, checked."""

    parts: list[memoryview]
    slot: int


def disk_bytes(size: int) -> int:
    """Returns how much of a disk the file of a block of that size takes."""
    return -(-(_DATA_START + size) // _DISK_BLOCK_BYTES) * _DISK_BLOCK_BYTES + _NAME_BYTES


@contextmanager
def private_folder(path: str) -> Iterator[int]:
    """Makes a folder if need be, and opens it. Refuses a link, and another user's folder."""
    with suppress(FileExistsError):
        os.mkdir(path, 0o700)
    descriptor = os.open(path, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        if os.fstat(descriptor).st_uid != os.geteuid():
            raise PermissionError(errno.EACCES, "its folder belongs to another user")
        yield descriptor
    finally:
        os.close(descriptor)


class BlockFiles:
    """The blocks' files below one folder. Only `read` may be called without the ledger's lock."""

    def __init__(self, folder: str) -> None:
        self._folder = folder

    def read(self, key: bytes, spans: Sequence[range]) -> BlockParts | None:
        """Returns ranges of a block, none empty, or None unless they are there and sound."""
        try:
            descriptor = os.open("/".join(self._place(key)), _READING)
            try:
                return _read_checked(descriptor, key, spans)
            finally:
                os.close(descriptor)
        except OSError:
            return None

    def slot_of(self, key: bytes) -> int | None:
        """Returns the slot that a block's header gives, or None if there is no such header."""
        found = self.read(key, [])
        return found and found.slot

    def create(self, key: bytes, slot: int, closing: ExitStack) -> int:
        """Makes a file that has only its header, and returns its descriptor for `fill`."""
        folder, name = self._place(key)
        with private_folder(folder) as above:
            descriptor = os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=above)
            closing.callback(os.close, descriptor)
        write_all(descriptor, _HEADER.pack(_MAGIC, key, slot) + bytes(_CHECKSUMS.size), 0)
        return descriptor

    @staticmethod
    def fill(descriptor: int, key: bytes, data: memoryview) -> None:
        write_all(descriptor, data, _DATA_START)
        checksums = _checksums(key, 0, data)
        write_all(descriptor, struct.pack(f"<{len(checksums)}I", *checksums), _HEADER.size)

    def remove(self, key: bytes) -> None:
        folder, name = self._place(key)
        with private_folder(folder) as above, suppress(FileNotFoundError):
            os.unlink(name, dir_fd=above)

    def remove_all_but(self, kept: set[bytes]) -> None:
        """Lists the files, and removes each other one whose header says that it is that block."""
        for subfolder in _SUBFOLDERS:
            path = f"{self._folder}/{subfolder}"
            if os.path.lexists(path) and stat.S_ISDIR(os.lstat(path).st_mode):
                for name in os.listdir(path):
                    with suppress(ValueError):  # not hexadecimal
                        key = bytes.fromhex(name)
                        if key not in kept and self.slot_of(key) is not None:
                            self.remove(key)

    def _place(self, key: bytes) -> tuple[str, str]:
        name = key.hex()
        return f"{self._folder}/{name[-1:]}", name


def write_all(descriptor: int, data: bytes | memoryview, position: int) -> None:
    """As `os.pwrite`, but goes on after a short write, so that a full disk is an error."""
    done = 0
    while done < len(data):
        done += os.pwrite(descriptor, data[done:], position + done)


def _read_checked(descriptor: int, key: bytes, spans: Sequence[range]) -> BlockParts | None:
    head = os.pread(descriptor, _DATA_START, 0)
    if len(head) < _DATA_START or _HEADER.unpack_from(head)[:2] != (_MAGIC, key):
        return None
    expected, parts = _CHECKSUMS.unpack_from(head, _HEADER.size), []
    held, data = range(0), memoryview(b"")
    for span in spans:
        if not held.start <= span.start < span.stop <= held.stop:
            first, stop = span.start // PAGE_BYTES, -(-span.stop // PAGE_BYTES)
            start = first * PAGE_BYTES
            data = memoryview(os.pread(descriptor, stop * PAGE_BYTES - start, _DATA_START + start))
            held = range(start, start + len(data))
            if held.stop < span.stop or _checksums(key, first, data) != expected[first:stop]:
                return None
        parts.append(data[span.start - held.start : span.stop - held.start])
    return BlockParts(parts, _HEADER.unpack_from(head)[2])


def _checksums(key: bytes, first_page: int, data: memoryview) -> tuple[int, ...]:
    """Returns each page's checksum, which ties its bytes to the block's key and to its place."""
    seed, starts = crc32c(key), enumerate(range(0, len(data), PAGE_BYTES), first_page)
    return tuple([crc32c(data[at : at + PAGE_BYTES], seed ^ page) for page, at in starts])
