"""The requests that a remote store must answer. Each method makes one attempt."""

import base64
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import NamedTuple

from tfshard.storage.files import FileInfo

FORBIDDEN = 403
NOT_FOUND = 404
GONE = 410
PRECONDITION_FAILED = 412
RANGE_NOT_SATISFIABLE = 416
UNSUPPORTED = 501
UNREACHABLE = -1  # no connection was made
INTERRUPTED = -2  # the connection broke, or what came through it was damaged
TRANSIENT = frozenset({408, 429, 500, 502, 503, 504, UNREACHABLE, INTERRUPTED})
THROTTLED = frozenset({429, 503})

NO_VERSION = "0"  # as an expected version: there must be no such file


class RequestError(Exception):
    """A failed request. `status` is HTTP's, UNREACHABLE, INTERRUPTED, or 0 for anything else."""

    def __init__(self, status: int, reason: str, retry_after: float = 0) -> None:
        super().__init__(status, reason, retry_after)
        self.status = status
        self.reason = reason
        self.retry_after = retry_after  # the seconds that the store asks us to wait


class Download(NamedTuple):
    data: bytes
    version: str
    encoding: str = ""  # the file's Content-Encoding, which `data` is still in
    crc32c: int | None = None  # of the whole file, where the answer gives it


@dataclass(frozen=True)
class ListingPage:
    entries: list[FileInfo | str]  # a folder is its URL
    token: str | None  # asks for the next page


class Upload(ABC):
    """A file that is sent in parts, in order. `send` and `finish` are safe to repeat."""

    @abstractmethod
    def send(self, part: bytes, offset: int) -> None: ...

    @abstractmethod
    def finish(self, part: bytes, offset: int, crc32c: int) -> None:
        """Sends the last part, and makes the file visible if all of it has that checksum."""

    @abstractmethod
    def abort(self) -> None: ...


class Client(ABC):
    can_swap = True
    is_concurrent = True  # requests from several threads at once are safe and worthwhile
    deletes_at_once = 1
    retry_seconds = 120.0  # unless the environment says otherwise
    hides_absence = False  # a role may get 403 for a name that no file has
    lacks_credentials = False  # none were found, and a request has failed for want of them

    @abstractmethod
    def head(self, url: str) -> FileInfo | None: ...

    def head_again(self, url: str) -> FileInfo | None:
        """As `head`, to tell whether a file that has been read is still the same."""
        return self.head(url)

    def origin(self, file: FileInfo) -> str | None:
        """Returns what identifies a file's bytes besides its URL and version, such as an endpoint.

        None means that the bytes could change while the version stays, so they cannot be cached.
        """
        return None

    @abstractmethod
    def get(self, url: str, span: range | None, version: str | None) -> Download:
        """Returns a range or all of a file. May fail if the file is not at `version`."""

    @abstractmethod
    def list_page(self, folder: str, prefix: str, token: str | None, limit: int) -> ListingPage:
        """Returns a page of `folder`'s entries. Those without `prefix` may be left out."""

    def is_folder(self, url: str) -> bool:
        page = self.list_page(url, "", None, 1)
        return bool(page.entries or page.token)

    @abstractmethod
    def put(self, url: str, data: bytes, crc32c: int, expected: str | None) -> None:
        """Writes a whole file at once, over the `expected` version or, given None, over any."""

    @abstractmethod
    def start_upload(self, url: str) -> Upload: ...

    @abstractmethod
    def delete(self, urls: list[str]) -> None:
        """Deletes files. It lowers `deletes_at_once` before it refuses a batch as UNSUPPORTED."""

    def prune(self, folder: str) -> None:  # noqa: B027
        """Removes empty folders. There are none where a folder is only a prefix of names."""

    def classify(self, error: Exception) -> RequestError:
        """Returns the RequestError for any exception of the underlying library."""
        return classify_builtin(error)


def classify_builtin(error: Exception) -> RequestError:
    reason = str(error) or type(error).__name__
    for kinds, status in (
        (FileNotFoundError, NOT_FOUND),
        (PermissionError, FORBIDDEN),
        (NotImplementedError, UNSUPPORTED),
        (ConnectionRefusedError, UNREACHABLE),
        ((ConnectionError, TimeoutError), INTERRUPTED),
    ):
        if isinstance(error, kinds):
            return RequestError(status, reason)
    return RequestError(0, reason)


def bucket_and_key(url: str) -> tuple[str, str]:
    bucket, _, key = url.partition("://")[2].partition("/")
    return bucket, key


def range_header(span: range) -> str:
    return f"bytes={span.start}-{span.stop - 1}"


def encode_crc32c(value: int) -> str:
    return base64.b64encode(value.to_bytes(4, "big")).decode()


def decode_crc32c(text: str | None) -> int | None:
    """Returns a whole file's checksum, or None. S3's "...-3" is a checksum of parts' checksums."""
    if text is None or len(text) != 8:
        return None
    return int.from_bytes(base64.b64decode(text), "big")
