"""The types that a Store returns: a file's version, an open file, and a file being written."""

import errno
import io
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, BinaryIO, Self

import msgspec

from tfshard.errors import ChangedError, NotFoundError, StorageError
from tfshard.storage.urls import display_url, redact

if TYPE_CHECKING:
    import pyarrow as pa

STREAM_BUFFER_BYTES = 64 << 10


class FileInfo(msgspec.Struct, frozen=True, gc=False):
    """Identifies one version of one file."""

    url: str
    size: int
    version: str  # modification time in nanoseconds, generation or ETag
    crc32c: int | None = None  # of the whole file, where the store keeps one

    def __repr__(self) -> str:
        return f"FileInfo({redact(self.url)!r}, {self.size}, {self.version!r}, {self.crc32c})"


class UnavailableError(StorageError):
    """The store is down or out of reach, which says nothing about the file."""


class RefusedError(StorageError):
    """The store does not allow this, and will not until a permission or a rule is changed."""


def not_found_error(url: str) -> NotFoundError:
    return NotFoundError(f"{display_url(url)}: no such file. Check the path.")


def changed_error(url: str) -> ChangedError:
    return ChangedError(
        f"{display_url(url)}: the file changed while it was in use. "
        "Try again once nothing is writing to it."
    )


class File(ABC):
    """One version of a file, open for reading. Any number of threads may read at once."""

    fileno: int | None = None

    def __init__(self, info: FileInfo) -> None:
        self.info = info
        self.url = info.url
        self.size = info.size

    @abstractmethod
    def read(self, start: int, stop: int) -> bytes:
        """Returns the bytes of that range, clipped to the file's size."""

    @abstractmethod
    def read_into(self, start: int, buffer: memoryview) -> int:
        """Fills `buffer`, or as much of it as the file has left, and returns the bytes read."""

    def read_ranges(self, starts: Iterable[int], stops: Iterable[int]) -> list[bytes | memoryview]:
        return [self.read(start, stop) for start, stop in zip(starts, stops, strict=True)]

    def stream(self, start: int = 0, stop: int | None = None) -> BinaryIO:
        """Returns that range as a seekable file object, for use by one thread."""
        start, stop = self._clip(start, self.size if stop is None else stop)
        return io.BufferedReader(self._range_stream(start, stop), STREAM_BUFFER_BYTES)

    @abstractmethod
    def arrow(self) -> "pa.NativeFile":
        """Returns the file in the form that pyarrow reads. Call `check` after reading it."""

    @abstractmethod
    def check(self) -> None:
        """Raises ChangedError if the URL no longer holds this version."""

    def bypassing_cache(self) -> "File | None":
        """As `Store.bypassing_cache`, for this file."""
        return None

    @abstractmethod
    def close(self) -> None: ...

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"File({redact(self.url)!r})"

    def _range_stream(self, start: int, stop: int) -> "RangeStream":
        return RangeStream(self, start, stop)

    def _clip(self, start: int, stop: int) -> tuple[int, int]:
        if start < 0:
            raise ValueError(f"a read cannot start at {start}")
        start = min(int(start), self.size)
        return start, max(start, min(int(stop), self.size))


class RangeStream(io.RawIOBase):
    """A raw stream over a range of a File. Closing it leaves the File open."""

    def __init__(self, file: File, start: int, stop: int) -> None:
        self._file = file
        self._start = start
        self._stop = stop
        self._position = start

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position - self._start

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        position = (self._start, self._position, self._stop)[whence] + offset
        if position < self._start:
            raise OSError(errno.EINVAL, "cannot seek to before the start of a file")
        self._position = position
        return self.tell()

    def readinto(self, buffer: Any) -> int:
        view = memoryview(buffer).cast("B")[: max(0, self._stop - self._position)]
        count = self._fill(view) if view else 0
        self._position += count
        return count

    def readall(self) -> bytes:
        data = self._file.read(self._position, self._stop)
        self._position += len(data)
        return data

    def _fill(self, view: memoryview) -> int:
        return self._file.read_into(self._position, view)


class Writer(ABC):
    """A file being written. It is invisible until `Store.create`'s block ends without an error."""

    closed = False  # with flush and writable, what pyarrow and gzip expect of a file

    def __init__(self, url: str, checksum: bool) -> None:
        self.url = url
        self.size = 0
        self.crc32c = 0  # of what was written so far, if a checksum is kept
        self._checksum = checksum
        self._extend_crc32c: Callable[[memoryview, int], int] = _packaged_crc32c

    def checksum_with(self, crc32c: Callable[[memoryview, int], int]) -> None:
        """Takes the checksum with a quicker function: the codec's, which storage cannot import."""
        self._extend_crc32c = crc32c

    def write(self, buffer: Any) -> int:
        """Writes all of a contiguous buffer, which the caller may then reuse."""
        if self.closed:
            raise ValueError("the file is no longer open for writing")
        view = memoryview(buffer)
        if not view.nbytes:
            return 0
        view = view.cast("B")
        if self._checksum:
            self.crc32c = self._extend_crc32c(view, self.crc32c)
        self.size += len(view)
        self._append(view)
        return len(view)

    def tell(self) -> int:
        return self.size

    def writable(self) -> bool:
        return True

    def flush(self) -> None:  # noqa: B027
        """Does nothing: no reader can see the bytes yet."""

    @abstractmethod
    def _append(self, view: memoryview) -> None: ...

    @abstractmethod
    def publish(self) -> None:
        """Makes the whole file visible. Only `Store.create` calls this and `discard`."""

    @abstractmethod
    def discard(self) -> None:
        """Removes what was written. Never raises, as another error is being handled."""


def _packaged_crc32c(view: memoryview, crc: int) -> int:
    import crc32c

    return crc32c.crc32c(view, crc)
