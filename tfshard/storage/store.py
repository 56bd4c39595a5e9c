"""`Store`, through which all other code reads and writes files."""

import builtins
import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from types import MappingProxyType
from typing import Any

from tfshard.errors import StorageError, UsageError
from tfshard.storage import globbing
from tfshard.storage.backend import Backend, FolderFilter
from tfshard.storage.files import File, FileInfo, Writer
from tfshard.storage.local import LocalBackend
from tfshard.storage.urls import display_url, scheme, split_root

_LOCAL = LocalBackend()
_DELETES_AT_ONCE = 1000


class Store:
    """Reads and writes the URLs that `normalize` gives, and raises only StorageError.

    It may be pickled, shared between threads, and used after a fork.
    """

    def __init__(self, storage_options: Mapping[str, Any] | None = None) -> None:
        if not isinstance(storage_options, Mapping | None):
            kind = type(storage_options).__name__
            raise UsageError(f"storage_options: expected a mapping, found {kind}.")
        self._options = dict(storage_options or {})
        self._backends: dict[str, Backend] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._options,)

    def __repr__(self) -> str:
        return "Store()"  # the options may hold credentials

    @property
    def options(self) -> Mapping[str, Any]:
        """The storage options, for a library that has a client of its own."""
        return MappingProxyType(self._options)

    def bypassing_cache(self) -> "Store | None":
        """Returns the Store with which to repeat a read that found damage. None: there is no cache.

        It reads from the remote store itself, and removes the cache's copy of what it reads. A
        cache needs this, as it cannot tell that a range was already damaged when it arrived.
        """
        return None

    def stat(self, url: str) -> FileInfo | None:
        """Returns a file's size and version, or None for a missing file or a folder."""
        return self._backend(url).stat(url)

    def is_folder(self, url: str) -> bool:
        return self._backend(url).is_folder(url)

    def list(self, folder: str) -> tuple[builtins.list[FileInfo], builtins.list[str]]:
        """Returns the files and the folders directly in `folder`, in natural order."""
        entries = list(self._backend(folder).entries(folder))
        files = [entry for entry in entries if isinstance(entry, FileInfo)]
        return files, [entry for entry in entries if isinstance(entry, str)]

    def names(self, folder: str) -> tuple[builtins.list[str], builtins.list[str]]:
        """Returns the names of the files and of the folders in it. A broken link is a file."""
        entries = sorted(self._backend(folder).names(folder, ""))
        files = [name for name, is_folder in entries if not is_folder]
        return files, [name for name, is_folder in entries if is_folder]

    def walk(self, folder: str, enter: FolderFilter | None = None) -> Iterator[FileInfo]:
        """Yields the files below `folder` in natural order. Skip folders that `enter` refuses."""
        return self._backend(folder).walk(folder, enter)

    def glob(self, pattern: str) -> Iterator[str]:
        """Yields the matching files and folders, in natural order."""
        return (each if isinstance(each, str) else each.url for each in self.matches(pattern))

    def matches(self, pattern: str) -> Iterator[globbing.GlobMatch]:
        """As `glob`, but with what the listings tell of each match."""
        return globbing.glob(self._backend(pattern), pattern)

    def lister(self, url: str) -> Backend:
        """Returns the backend of a URL, for a walk that lists one folder at a time."""
        return self._backend(url)

    def open(self, file: FileInfo | str) -> File:
        """Opens a file. Given a FileInfo, it reads that version or raises ChangedError."""
        return self._backend_of(file).open(file)

    def read_bytes(self, file: FileInfo | str) -> bytes:
        return self._backend_of(file).read_bytes(file)

    def read_range_into(self, url: str, start: int, *buffers: memoryview) -> int:
        """Fills the byte buffers in turn from `start` on, as far as the file goes. Returns a count.

        Unlike `open`, it asks a remote store for no metadata. It reads whichever version is there,
        and raises ChangedError only if that is replaced during the call.
        """
        return self._backend(url).read_range_into(url, start, buffers)

    def read_many(self, files: Sequence[FileInfo | str]) -> builtins.list[bytes | StorageError]:
        """Returns each file's content, or why it cannot be read. Raises if the store is down."""
        results: list[bytes | StorageError] = []
        for backend, group in itertools.groupby(files, self._backend_of):
            results += backend.read_many(list(group))
        return results

    @contextmanager
    def create(self, url: str, *, durable: bool = True, checksum: bool = False) -> Iterator[Writer]:
        """Writes a file that appears, whole, when the block ends without an exception."""
        writer = self._backend(url).writer(url, durable, checksum)
        try:
            yield writer
            writer.publish()
        except BaseException:
            writer.discard()
            raise
        finally:
            writer.closed = True

    def write_bytes(self, url: str, data: Any, *, durable: bool = True) -> None:
        with self.create(url, durable=durable) as writer:
            writer.write(data)

    def read_versioned(self, url: str) -> tuple[bytes, str] | None:
        """Returns a file's content and the version that `swap` expects, or None if missing."""
        return self._backend(url).read_versioned(url)

    def swap(self, url: str, data: bytes, expected: str | None, scratch: str | None = None) -> bool:
        """Writes `data` only if the file is at the `expected` version or, given None, missing.

        Returns whether the file now holds `data`, whoever wrote it, so a swap is safe to repeat.
        On a disk, the temporary file is made in the folder `scratch`, or else beside the file.
        """
        return self._backend(url).swap(url, data, expected, scratch)

    def can_swap(self, url: str) -> bool:
        """Returns False where `swap` can create a file but not replace one."""
        return self._backend(url).can_swap

    def has_read_encoded_file(self) -> bool:
        """Returns whether a file that was read whole had a Content-Encoding, such as gzip."""
        return any(backend.has_read_encoded_file for backend in list(self._backends.values()))

    def move(self, source: str, target: str) -> None:
        """Renames a local file, replacing `target`. Follow it with `sync_folder`."""
        for url in (source, target):
            if self._backend(url) is not _LOCAL:
                raise StorageError(f"{display_url(url)}: only local files can be moved.")
        _LOCAL.move(source, target)

    def sync_folder(self, url: str) -> None:
        """Makes the moves into a local folder survive a power cut."""
        if self._backend(url) is _LOCAL:
            _LOCAL.sync_folder(url)

    def delete(self, urls: Iterable[str]) -> None:
        """Deletes files. One that is already gone is not an error."""
        if isinstance(urls, str):
            raise TypeError("expected several URLs, found one string")
        for backend, group in itertools.groupby(urls, self._backend):
            while batch := list(itertools.islice(group, _DELETES_AT_ONCE)):
                backend.delete(batch)

    def prune(self, folder: str) -> None:
        """Removes `folder` and its sub-folders, as far as they hold no file."""
        self._backend(folder).prune(folder)

    def _backend_of(self, file: FileInfo | str) -> Backend:
        return self._backend(file if isinstance(file, str) else file.url)

    def _backend(self, url: str) -> Backend:
        if url.startswith("/") or not scheme(url):
            return _LOCAL
        key = split_root(url)[0]
        if key not in self._backends:
            from tfshard.storage.remote.connecting import connect

            self._backends.setdefault(key, connect(url, self._options))
        return self._backends[key]
