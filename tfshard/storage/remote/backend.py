"""The backend for all remote stores, built on a Client's single requests."""

import logging
import re
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import islice
from typing import TypeVar

import crc32c

from tfshard.errors import StorageError, printable
from tfshard.storage import threads
from tfshard.storage.backend import Backend, FolderFilter
from tfshard.storage.files import File, FileInfo, RefusedError, Writer, not_found_error
from tfshard.storage.remote.client import (
    NO_VERSION,
    NOT_FOUND,
    PRECONDITION_FAILED,
    UNSUPPORTED,
    Client,
    Download,
    RequestError,
)
from tfshard.storage.remote.range_reading import read_range_into
from tfshard.storage.remote.reading import RemoteFile, download_whole
from tfshard.storage.remote.retrying import Retrier
from tfshard.storage.remote.writing import RemoteWriter
from tfshard.storage.urls import basename, display_url, natural_key, parent

Item = TypeVar("Item")
Result = TypeVar("Result")

PAGE_ENTRIES = 1000
_FOLDERS_AHEAD = 16
# Uploaders also leave other words in Content-Encoding, such as "aws-chunked" and "UTF-8".
_COMPRESSED = re.compile(r"\b(gzip|deflate|br|zstd|compress)\b", re.IGNORECASE)
_log = logging.getLogger("tfshard")


class RemoteBackend(Backend):
    def __init__(self, client: Callable[[], Client], retrier: Retrier) -> None:
        self._current_client = client  # gives a new client after a fork
        self._retrier = retrier
        self.can_swap = client().can_swap
        self._encoding_warning = threading.Lock()  # taken for good by the thread that gives it

    @property
    def _client(self) -> Client:
        return self._current_client()

    def stat(self, url: str) -> FileInfo | None:
        return self._read_if_found(url, lambda: self._client.head(url), may_be_folder=True)

    def _read_if_found(
        self, url: str, request: Callable[[], Result], may_be_folder: bool = False
    ) -> Result | None:
        """Makes a request about one file. Returns None if there is no such file."""
        try:
            return self._retrier.call_if_found("read", url, request)
        except RefusedError:
            if not self._client.hides_absence:
                raise
            is_file = self._is_listed_as_file(url, may_be_folder)
            if is_file is None:
                raise
        # It may have been written since the refusal. If not, it is refused again.
        return self._retrier.call_if_found("read", url, request) if is_file else None

    def _is_listed_as_file(self, url: str, may_be_folder: bool) -> bool | None:
        """Returns whether listings show a file at `url`, or None if they are refused too.

        A role that is limited to `prefix/*` is refused the name `prefix`, and on S3 it may be
        refused any name that no file has.
        """
        with suppress(RefusedError):
            # A bucket lists a name before all longer ones that start with it.
            first = islice(self._listing(parent(url), basename(url)), PAGE_ENTRIES)
            return any(isinstance(entry, FileInfo) and entry.url == url for entry in first)
        if may_be_folder:  # this proves no absence, so a manifest is never judged by it
            with suppress(RefusedError):
                self.is_folder(url)  # whoever may list only below this name takes it for a folder
                return False
        return None

    def is_folder(self, url: str) -> bool:
        return bool(self._retrier.call_if_found("list", url, partial(self._client.is_folder, url)))

    def entries(self, folder: str, prefix: str = "") -> Iterator[FileInfo | str]:
        return iter(self._sorted_entries(folder, prefix))

    def names(self, folder: str, prefix: str) -> list[tuple[str, bool]]:
        return [(_name(entry), isinstance(entry, str)) for entry in self._listing(folder, prefix)]

    def map_folders(
        self, list_one: Callable[[Item], Result], folders: Iterable[Item]
    ) -> Iterator[Result]:
        return self._map(list_one, folders, _FOLDERS_AHEAD)

    def walk(
        self, folder: str, enter: FolderFilter | None, above: tuple[object, ...] = ()
    ) -> Iterator[FileInfo]:
        yield from self._descend(self._sorted_entries(folder), enter)

    def _descend(
        self, entries: list[FileInfo | str], enter: FolderFilter | None
    ) -> Iterator[FileInfo]:
        entries = [e for e in entries if not isinstance(e, str) or enter is None or enter(e)]
        folders = (entry for entry in entries if isinstance(entry, str))
        listings = self._map(self._sorted_entries, folders, _FOLDERS_AHEAD)
        for entry in entries:
            if isinstance(entry, str):
                yield from self._descend(next(listings), enter)
            else:
                yield entry

    def _sorted_entries(self, folder: str, prefix: str = "") -> list[FileInfo | str]:
        return sorted(self._listing(folder, prefix), key=lambda entry: natural_key(_name(entry)))

    def _listing(self, folder: str, prefix: str) -> Iterator[FileInfo | str]:
        token, folders = None, set()
        while True:
            request = partial(self._client.list_page, folder, prefix, token, PAGE_ENTRIES)
            if token is not None:
                page = self._retrier.call("list", folder, request)
            elif first := self._retrier.call_if_found("list", folder, request):
                page = first
            else:
                return
            for entry in page.entries:
                if prefix and not _name(entry).startswith(prefix):  # not every store can filter
                    continue
                if isinstance(entry, str):
                    if entry not in folders:
                        folders.add(entry)
                        yield entry
                elif not entry.url.endswith("/"):  # an object that only marks the folder
                    yield entry
            if not (token := page.token):
                return

    def open(self, file: FileInfo | str) -> File:
        info = self.stat(file) if isinstance(file, str) else file
        if info is None:
            raise not_found_error(str(file))
        return RemoteFile(info, self._current_client, self._retrier)

    def open_as(
        self, kind: Callable[[FileInfo, Callable[[], Client], Retrier], File], info: FileInfo
    ) -> File:
        """Opens a file as a subclass of RemoteFile."""
        return kind(info, self._current_client, self._retrier)

    def origin(self, file: FileInfo) -> str | None:
        """As `Client.origin`."""
        return self._client.origin(file)

    def read_bytes(self, file: FileInfo | str) -> bytes:
        if isinstance(file, str):
            if (download := self._download(file)) is None:
                raise not_found_error(file)
            self._warn_of_encoding(file, download.encoding)
            return download.data
        opened = RemoteFile(file, self._current_client, self._retrier)
        data = opened.read_whole()
        self._warn_of_encoding(file.url, opened.encoding)
        return data

    def read_range_into(self, url: str, start: int, buffers: Sequence[memoryview]) -> int:
        return read_range_into(self._client, self._retrier, url, start, buffers)

    def _download(self, url: str) -> Download | None:
        return self._read_if_found(url, lambda: download_whole(self._client, url))

    def _warn_of_encoding(self, url: str, encoding: str) -> None:
        """Warns once that a file's bytes are not those that a browser or gcloud would give."""
        if not _COMPRESSED.search(encoding):
            return
        self.has_read_encoded_file = True
        if self._encoding_warning.acquire(blocking=False):
            _log.warning(
                "%s has Content-Encoding: %s. It and any others like it are read as they are "
                "stored, still compressed. Decompress the bytes when you use them, or upload the "
                "files uncompressed.",
                display_url(url),
                printable(encoding),
            )

    def read_many(self, files: Sequence[FileInfo | str]) -> list[bytes | StorageError]:
        return list(self._map(self.read_or_error, files))

    def writer(self, url: str, durable: bool, checksum: bool) -> Writer:
        return RemoteWriter(url, self._client, self._retrier)

    def read_versioned(self, url: str) -> tuple[bytes, str] | None:
        download = self._download(url)
        return None if download is None else (download.data, download.version)

    def swap(self, url: str, data: bytes, expected: str | None, scratch: str | None) -> bool:
        if expected is not None and not self.can_swap:
            raise StorageError(
                f"{display_url(url)}: this store cannot replace a file safely. Write to a new "
                "folder."
            )
        condition = NO_VERSION if expected is None else expected
        request = partial(self._client.put, url, data, crc32c.crc32c(data), condition)
        lost = (PRECONDITION_FAILED,) if expected is None else (PRECONDITION_FAILED, NOT_FOUND)
        try:
            self._retrier.call("write", url, request, handled=lost)
        except RequestError:
            # The other writer may be our own first attempt, whose response was lost.
            held = self.read_versioned(url)
            return held is not None and held[0] == data
        return True

    def delete(self, urls: Sequence[str]) -> None:
        def delete(batch: list[str]) -> None:
            handled = (NOT_FOUND, UNSUPPORTED) if len(batch) > 1 else (NOT_FOUND,)
            try:
                self._retrier.call("delete", batch[0], partial(self._client.delete, batch), handled)
            except RequestError as failure:
                if failure.status == UNSUPPORTED:
                    self.delete(batch)  # in smaller batches now

        step = self._client.deletes_at_once
        for _ in self._map(delete, (list(urls[i : i + step]) for i in range(0, len(urls), step))):
            pass

    def prune(self, folder: str) -> None:
        self._retrier.call_if_found("delete", folder, partial(self._client.prune, folder))

    def _map(
        self, function: Callable[[Item], Result], items: Iterable[Item], ahead: int = threads.AHEAD
    ) -> Iterator[Result]:
        return threads.map_concurrently(function, items, ahead if self._client.is_concurrent else 1)


def _name(entry: FileInfo | str) -> str:
    return basename(entry if isinstance(entry, str) else entry.url)
