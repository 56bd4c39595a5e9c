"""Reads and writes single files on a local disk."""

import errno
import fcntl
import os
import stat
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING

from tfshard.errors import NotFoundError, StorageError, UsageError
from tfshard.storage import direct_writing
from tfshard.storage.direct_writing import DirectAppender
from tfshard.storage.files import (
    File,
    FileInfo,
    RefusedError,
    Writer,
    changed_error,
    not_found_error,
)
from tfshard.storage.urls import display_url

if TYPE_CHECKING:
    import pyarrow as pa

# These name something else in every process, even where a real file is behind them.
DESCRIPTOR_PATHS = ("/dev/stdin", "/dev/fd/", "/proc/self/fd/")
_WRITE_BACK_BYTES = 4 << 20
_REFUSALS = (errno.EACCES, errno.EPERM, errno.EROFS)
_UNSUPPORTED = (errno.ENOSYS, errno.ENOTSUP, errno.EOPNOTSUPP)
_ADVICE = {
    errno.ENOSPC: "the disk is full. Free some space and run the same command again",
    errno.EDQUOT: "the disk quota is full. Free some space and run the same command again",
    errno.EACCES: "permission denied. Check its owner and mode, and those of its folders",
    errno.EROFS: "the file system is read-only. Choose another place",
    errno.EISDIR: "it is a folder, and a file was expected",
    errno.ENOTDIR: "part of the path is a file, and a folder was expected",
    errno.EEXIST: "part of the path is a file, and a folder was expected",
    errno.EMFILE: "too many files are open. Raise the limit with ulimit -n",
}


def storage_error(error: OSError, action: str, path: str) -> StorageError:
    """Returns the StorageError, with advice, for an OSError from `action` on `path`."""
    if error.errno == errno.ENOENT or (error.errno == errno.ENOTDIR and action == "read"):
        if action == "read":
            return broken_link_error(path) if os.path.islink(path) else not_found_error(path)
        if action == "move":
            return not_found_error(path)
    reason = _ADVICE.get(error.errno or 0) or (error.strerror or str(error)).lower()
    if error.errno in _UNSUPPORTED and action in ("write", "move"):
        reason += (
            ". A dataset needs a file system that can rename, sync and lock files. If this is a "
            "mounted bucket, give its URL instead, such as s3://BUCKET/PATH"
        )
    kind = RefusedError if error.errno in _REFUSALS else StorageError
    return kind(f"{display_url(path)}: cannot {action}: {reason}.")


def broken_link_error(path: str) -> StorageError:
    return NotFoundError(
        f"{display_url(path)}: this link leads to no file. Restore its target, or remove the link."
    )


def not_a_file_error(path: str) -> StorageError:
    return StorageError(
        f"{display_url(path)}: expected a file, found a pipe, a device or an open descriptor. "
        "Inputs are read more than once, so save it to a file first."
    )


def file_info(path: str, status: os.stat_result) -> FileInfo:
    return FileInfo(path, status.st_size, str(status.st_mtime_ns))


def is_version(status: os.stat_result, info: FileInfo) -> bool:
    return status.st_size == info.size and str(status.st_mtime_ns) == info.version


def open_descriptor(path: str) -> int:
    # Without O_NONBLOCK, opening a pipe waits for a writer.
    return os.open(path, os.O_RDONLY | os.O_NONBLOCK)


def read_exactly(descriptor: int, start: int, count: int) -> bytes:
    """Reads `count` bytes, or fewer at the file's end. One system call gives 2 GiB at most."""
    data = os.pread(descriptor, min(count, 1 << 30), start)
    if len(data) == count or not data:
        return data
    parts, done = [data], len(data)
    while done < count and (data := os.pread(descriptor, min(count - done, 1 << 30), start + done)):
        parts.append(data)
        done += len(data)
    return b"".join(parts)


class LocalFile(File):
    """An open local file. Every read checks that its size and modification time still hold."""

    def __init__(self, file: FileInfo | str) -> None:
        path = file if isinstance(file, str) else file.url
        try:
            self.fileno = open_descriptor(path)
            self._opened = os.fstat(self.fileno)
            if stat.S_ISDIR(self._opened.st_mode):
                raise OSError(errno.EISDIR, "")
            if not stat.S_ISREG(self._opened.st_mode) or path.startswith(DESCRIPTOR_PATHS):
                raise not_a_file_error(path)
            if not isinstance(file, str) and not is_version(self._opened, file):
                raise changed_error(path)
        except BaseException as error:
            self.close()
            if isinstance(error, OSError):
                raise storage_error(error, "read", path) from error
            raise
        super().__init__(file_info(path, self._opened) if isinstance(file, str) else file)

    def read(self, start: int, stop: int) -> bytes:
        start, stop = self._clip(start, stop)
        descriptor = self._descriptor()
        try:
            data = read_exactly(descriptor, start, stop - start)
            self._require_unchanged(os.fstat(descriptor), len(data) == stop - start)
        except OSError as error:
            raise storage_error(error, "read", self.url) from error
        return data

    def read_into(self, start: int, buffer: memoryview) -> int:
        view = memoryview(buffer)
        start, stop = self._clip(start, start + view.nbytes)
        if start == stop:
            return 0
        view, descriptor = view.cast("B")[: stop - start], self._descriptor()
        try:
            while view and (count := os.preadv(descriptor, [view[: 1 << 30]], stop - len(view))):
                view = view[count:]
            self._require_unchanged(os.fstat(descriptor), not view)
        except OSError as error:
            raise storage_error(error, "read", self.url) from error
        return stop - start

    def arrow(self) -> "pa.NativeFile":
        import pyarrow as pa

        # Not a memory map: touching one whose file has shrunk kills the process.
        try:
            native = pa.OSFile(os.fsencode(self.url))
        except FileNotFoundError as error:
            raise changed_error(self.url) from error
        except OSError as error:
            raise storage_error(error, "read", self.url) from error
        self._require_unchanged(os.fstat(native.fileno()))
        return native

    def check(self) -> None:
        try:
            self._require_unchanged(os.stat(self.url))
        except FileNotFoundError as error:
            raise changed_error(self.url) from error
        except OSError as error:
            raise storage_error(error, "read", self.url) from error

    def close(self) -> None:
        descriptor, self.fileno = self.fileno, None
        if descriptor is not None:
            os.close(descriptor)

    def __del__(self, is_finalizing: Callable[[], bool] = sys.is_finalizing) -> None:
        if not is_finalizing():  # at exit, the names of any module may be gone
            self.close()

    def _descriptor(self) -> int:
        descriptor = self.fileno
        if descriptor is None:
            raise ValueError("the file is closed")
        return descriptor

    def _require_unchanged(self, status: os.stat_result, complete: bool = True) -> None:
        same = status.st_mtime_ns == self._opened.st_mtime_ns and status.st_size == self.size
        if not (same and complete):
            raise changed_error(self.url)


def sync_folder(folder: str) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOTSUP):  # some file systems cannot
            raise
    finally:
        os.close(descriptor)


def require_locks(folder: str) -> None:
    """Refuses a folder that cannot be locked, which a commit would find only after all the work."""
    try:
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
            fcntl.flock(descriptor, fcntl.LOCK_UN)  # a forked child may share the descriptor
        finally:
            os.close(descriptor)
    except OSError as error:
        if error.errno in (*_UNSUPPORTED, errno.ENOLCK):
            raise UsageError(
                f"{display_url(folder)}: this file system has no locks, which a commit needs. "
                "Give an output on another disk or in a bucket, or mount it with locks (on "
                "Lustre, -o flock)."
            ) from error


def make_folder(folder: str, durable: bool) -> None:
    above = os.path.dirname(folder)
    if above and not os.path.lexists(above):
        make_folder(above, durable)
    with suppress(FileExistsError):
        os.mkdir(folder)
    if durable:
        sync_folder(above or ".")


class LocalWriter(Writer):
    """Writes a hidden file beside the target, and renames it once it is complete."""

    def __init__(self, path: str, durable: bool, checksum: bool) -> None:
        super().__init__(path, checksum)
        self._durable = durable
        self._written_back = 0
        self._direct: DirectAppender | None = None
        self.folder, name = os.path.split(os.path.abspath(path))
        name = os.fsdecode(os.fsencode(name)[:230])  # a name may have 255 bytes
        self.temporary = os.path.join(self.folder, f".{name}.{os.urandom(6).hex()}.tmp")
        try:
            self._file = open(self._create(), "wb", buffering=64 << 10)  # noqa: SIM115
        except OSError as error:
            raise storage_error(error, "write", path) from error

    def _create(self) -> int:
        flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
        for _ in range(8):  # another job may prune the empty folder that we have just made
            with suppress(FileNotFoundError):
                return os.open(self.temporary, flags, 0o666)
            with suppress(FileNotFoundError):
                make_folder(self.folder, self._durable)
        return os.open(self.temporary, flags, 0o666)

    def _append(self, view: memoryview) -> None:
        try:
            # A durable file that outgrows one buffer goes on past the page cache.
            head = direct_writing.BUFFER_BYTES - (self.size - len(view))
            if self._durable and 0 <= head < len(view):
                self._file.write(view[:head])
                self._file.flush()
                self._direct = DirectAppender.start(self._file.fileno(), self._file.tell())
                view = view[head:]
            if self._direct:
                self._direct.append(view)
            else:
                self._file.write(view)
                self._start_write_back()
        except OSError as error:
            raise storage_error(error, "write", self.url) from error

    def _start_write_back(self) -> None:
        waiting = self.size - self._written_back
        if self._durable and waiting >= _WRITE_BACK_BYTES and hasattr(os, "posix_fadvise"):
            # On dirty pages this starts the disk without waiting, so the last fsync is short.
            # Pages that are on disk by now are freed, and reused at half the cost of fresh ones.
            with suppress(OSError):
                os.posix_fadvise(self._file.fileno(), 0, self.size, os.POSIX_FADV_DONTNEED)
            self._written_back = self.size

    def finish(self) -> None:
        """Flushes and closes the temporary file, without publishing it."""
        if self._direct:
            self._direct.finish()
        self._file.flush()
        if self._durable:
            os.fsync(self._file.fileno())
        self._file.close()

    def publish(self) -> None:
        try:
            self.finish()
            os.replace(self.temporary, self.url)
            if self._durable:
                sync_folder(self.folder)
        except OSError as error:
            raise storage_error(error, "write", self.url) from error

    def discard(self) -> None:
        if self._direct:
            self._direct.stop()
        with suppress(OSError):
            self._file.close()
        with suppress(OSError):
            os.unlink(self.temporary)
