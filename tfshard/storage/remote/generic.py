"""The client for any other fsspec file system, using only the methods that all of them have."""

import os
import posixpath
import re
import threading
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from typing import Any

from fsspec.core import url_to_fs
from fsspec.implementations.arrow import ArrowFSWrapper

from tfshard.storage.files import FileInfo
from tfshard.storage.remote.client import (
    FORBIDDEN,
    INTERRUPTED,
    NO_VERSION,
    NOT_FOUND,
    PRECONDITION_FAILED,
    TRANSIENT,
    UNREACHABLE,
    Client,
    Download,
    ListingPage,
    RequestError,
    Upload,
    classify_builtin,
)
from tfshard.storage.remote.retry_after import retry_after_seconds
from tfshard.storage.urls import join

# What fsspec's file systems call the detail that changes when a file does, best first.
_VERSION_KEYS = ("generation", "etag", "ETag", "sha", "blob_id", "CRC")
_TIME_KEYS = ("mtime", "last_modified", "LastModified", "modificationTime", "modify", "created")
_UNQUOTED_AZURE_ETAG = re.compile(r"0x[0-9A-F]{15,}")
_CONTENT_HASH = re.compile(r'"?[0-9a-fA-F]{32,}(-[0-9]+)?"?')  # such as Git's, or an S3-like ETag
# The network errors of httpx, requests, aiohttp and Azure, by name, as none need be installed.
_NETWORK_ERRORS = frozenset(
    {
        "ClientConnectionError",
        "ClientPayloadError",
        "ConnectionError",
        "ServiceRequestError",
        "ServiceResponseError",
        "Timeout",
        "TransportError",
    }
)


class GenericClient(Client):
    can_swap = False
    _lock: AbstractContextManager[object] = nullcontext()

    def __init__(self, url: str, options: Mapping[str, Any]) -> None:
        self._options = options
        with self._filesystem(url) as (fs, _):
            self.is_concurrent = bool(fs.async_impl)

    @contextmanager
    def _filesystem(self, url: str) -> Iterator[tuple[Any, str]]:
        # fsspec caches the instances: one for each process and, unless it is async, thread.
        fs, path = url_to_fs(url, **self._options)
        fs.invalidate_cache()  # it would hide what others have written since
        with self._lock:
            yield fs, path

    def _for_reading(self, url: str) -> AbstractContextManager[tuple[Any, str]]:
        """Returns the file system and the path by which to ask what a URL holds now."""
        return self._filesystem(url)

    def head(self, url: str) -> FileInfo | None:
        with self._for_reading(url) as (fs, path):
            details = fs.info(path)
        return None if details["type"] == "directory" else file_info(url, details)

    def origin(self, file: FileInfo) -> str | None:
        if _UNQUOTED_AZURE_ETAG.fullmatch(file.version.strip('"')):
            with self._filesystem(file.url) as (fs, _):
                return str(getattr(fs, "account_name", ""))
        return "" if _CONTENT_HASH.fullmatch(file.version) else None

    def is_folder(self, url: str) -> bool:
        with self._for_reading(url) as (fs, path):
            return bool(fs.info(path)["type"] == "directory")

    def get(self, url: str, span: range | None, version: str | None) -> Download:
        ends = {} if span is None else {"start": span.start, "end": span.stop}
        with self._filesystem(url) as (fs, path):
            # On hdfs://, fsspec opens a stream for a range from byte 0, and then seeks in it.
            is_arrow = any(isinstance(one, ArrowFSWrapper) for one in (fs, getattr(fs, "fs", None)))
            seeking = {"seekable": True} if is_arrow else {}
            before = self._version(url) if version is None else version
            data = bytes(fs.cat_file(path, **ends, **seeking))
            after = self._version(url)
        if version is None and before != after:
            raise RequestError(INTERRUPTED, "the file keeps changing")
        return Download(data, after)

    def _version(self, url: str) -> str:
        info = self.head(url)
        if info is None:
            raise RequestError(NOT_FOUND, "it is a folder")
        return info.version

    def list_page(self, folder: str, prefix: str, token: str | None, limit: int) -> ListingPage:
        if "::" in folder.partition("://")[2]:
            raise RequestError(0, "a folder inside another file cannot be listed. Name its files")
        with self._for_reading(folder) as (fs, path):
            listed = fs.ls(path, detail=True)
        entries: list[FileInfo | str] = []
        for details in listed:
            if details["name"].strip("/") != path.strip("/"):  # a file lists as itself
                url = join(folder, posixpath.basename(details["name"].rstrip("/")))
                entries.append(url if details["type"] == "directory" else file_info(url, details))
        return ListingPage(entries, None)

    def put(self, url: str, data: bytes, crc32c: int, expected: str | None) -> None:
        with self._filesystem(url) as (fs, path):
            upload = _RenamedUpload(fs, path, replace=expected is None)
        try:
            upload.finish(data, 0, crc32c)
        except BaseException:
            with suppress(Exception):
                upload.abort()
            raise

    def start_upload(self, url: str) -> Upload:
        with self._filesystem(url) as (fs, path):
            return _RenamedUpload(fs, path, replace=True)

    def delete(self, urls: list[str]) -> None:
        with self._filesystem(urls[0]) as (fs, path):
            fs.rm_file(path)

    def prune(self, folder: str) -> None:
        with self._filesystem(folder) as (fs, path):
            for below, _, _ in list(fs.walk(path, topdown=False)):
                with suppress(OSError, NotImplementedError):
                    if not fs.ls(below):
                        fs.rmdir(below)

    def classify(self, error: Exception) -> RequestError:
        failure = classify_builtin(error)
        if failure.status:
            return failure
        # aiohttp's errors hold the answer's status and headers, and other libraries' the answer.
        answer = getattr(error, "response", error)
        status = getattr(answer, "status_code", None) or getattr(answer, "status", None)
        if isinstance(status, int) and status in (*TRANSIENT, 401, FORBIDDEN):
            wait = retry_after_seconds(getattr(answer, "headers", None) or {})
            return RequestError(status, failure.reason, wait)
        is_network = any(kind.__name__ in _NETWORK_ERRORS for kind in type(error).__mro__)
        return RequestError(UNREACHABLE, failure.reason) if is_network else failure


class _RenamedUpload(Upload):
    """Writes a hidden file beside the target, and moves it into place once it is complete."""

    def __init__(self, fs: Any, path: str, replace: bool) -> None:
        self._fs = fs
        self._path = path
        self._replace = replace
        folder = posixpath.dirname(path)
        fs.makedirs(folder, exist_ok=True)
        self._temporary = posixpath.join(folder, f".{os.urandom(6).hex()}.tmp")
        self._file = fs.open(self._temporary, "wb")
        self._broken = False

    def send(self, part: bytes, offset: int) -> None:
        if self._broken:  # nobody knows how much of the failed write arrived
            raise RequestError(0, "the upload was interrupted. Run the same command again")
        self._broken = True
        self._file.write(part)
        self._broken = False

    def finish(self, part: bytes, offset: int, crc32c: int) -> None:
        self.send(part, offset)
        self._broken = True
        self._file.close()
        self._fs.invalidate_cache()
        if not self._replace and self._fs.exists(self._path):
            raise RequestError(PRECONDITION_FAILED, "it exists")
        self._fs.mv(self._temporary, self._path)

    def abort(self) -> None:
        try:
            self._file.close()
        finally:
            self._fs.rm_file(self._temporary)


class MemoryClient(GenericClient):
    """The client for memory://. Its files live in one process, so a lock makes a swap atomic."""

    can_swap = True
    _lock = threading.RLock()  # fsspec also iterates over a dict that other threads may change

    def put(self, url: str, data: bytes, crc32c: int, expected: str | None) -> None:
        with self._filesystem(url) as (fs, path):
            if expected and expected != (self._version(url) if fs.isfile(path) else NO_VERSION):
                raise RequestError(PRECONDITION_FAILED, "it is another version")
            fs.pipe_file(path, data)

    def start_upload(self, url: str) -> Upload:
        return _MemoryUpload(self, url)


class _MemoryUpload(Upload):
    def __init__(self, client: MemoryClient, url: str) -> None:
        self._client = client
        self._url = url
        self._parts: list[bytes] = []

    def send(self, part: bytes, offset: int) -> None:
        self._parts.append(part)

    def finish(self, part: bytes, offset: int, crc32c: int) -> None:
        self._client.put(self._url, b"".join([*self._parts, part]), crc32c, None)

    def abort(self) -> None:
        self._parts.clear()


def file_info(url: str, details: Mapping[str, Any]) -> FileInfo:
    """Returns the FileInfo for what an fsspec file system says of a file."""
    if details.get("size") is None:
        raise RequestError(0, "this store does not tell a file's size. Copy the file to a disk")
    version = next((details[key] for key in _VERSION_KEYS + _TIME_KEYS if details.get(key)), "")
    if hasattr(version, "timestamp"):  # a listing may give as a number what info gives as a time
        version = version.timestamp()
    if _UNQUOTED_AZURE_ETAG.fullmatch(str(version)):  # Azure leaves the quotes out of a listing
        version = f'"{version}"'
    return FileInfo(url, int(details["size"]), str(version))
