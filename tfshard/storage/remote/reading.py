"""Reads one version of a remote file in few requests."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from functools import partial
from typing import TYPE_CHECKING

import crc32c

from tfshard.storage import threads
from tfshard.storage.files import (
    STREAM_BUFFER_BYTES,
    File,
    FileInfo,
    RangeStream,
    UnavailableError,
    changed_error,
)
from tfshard.storage.remote.client import (
    INTERRUPTED,
    PRECONDITION_FAILED,
    RANGE_NOT_SATISFIABLE,
    Client,
    Download,
    RequestError,
)
from tfshard.storage.remote.retrying import Retrier
from tfshard.storage.urls import display_url
from tfshard.storage.waiting import result_of

if TYPE_CHECKING:
    import pyarrow as pa

REQUEST_BYTES = 8 << 20
FIRST_REQUEST_BYTES = 1 << 20
REQUESTS_AHEAD = 3
GAP_BYTES = 128 << 10  # reading across a gap this wide takes less time than another request
_CHUNKS_AHEAD = 8
_WHOLE_READS = 3
_DAMAGED = "the download does not match the file's CRC32C"
_FILE_CHANGED = (PRECONDITION_FAILED, RANGE_NOT_SATISFIABLE)


class RemoteFile(File):
    def __init__(self, info: FileInfo, client: Callable[[], Client], retrier: Retrier) -> None:
        super().__init__(info)
        self._client = client
        self._retrier = retrier
        self._version = info.version
        self.encoding = ""  # its Content-Encoding, once something has been read

    def read(self, start: int, stop: int) -> bytes:
        return b"".join(self._chunks(*self._clip(start, stop)))

    def read_whole(self) -> bytes:
        """Returns the whole file, checked against its CRC32C however many requests it takes."""
        if not self.size:  # reading nothing asks the store nothing
            self.check()
        for _ in range(_WHOLE_READS):
            data = self.read(0, self.size)
            # A single request has been checked already.
            if self.size <= REQUEST_BYTES or _matches(data, self.info.crc32c):
                return data
        raise UnavailableError(
            f"{display_url(self.url)}: cannot read: {_DAMAGED}. Check the network, then run the "
            "same command again."
        )

    def read_into(self, start: int, buffer: memoryview) -> int:
        view, done = memoryview(buffer), 0
        for chunk in self._chunks(*self._clip(start, start + view.nbytes)):
            view.cast("B")[done : done + len(chunk)] = chunk
            done += len(chunk)
        return done

    def read_ranges(self, starts: Iterable[int], stops: Iterable[int]) -> list[bytes | memoryview]:
        spans = [range(*self._clip(*ends)) for ends in zip(starts, stops, strict=True)]
        groups = _merge_spans(spans)
        results: list[bytes | memoryview] = [b""] * len(spans)
        fetched = threads.map_concurrently(
            lambda group: self.read(group[0].start, group[0].stop), groups, self._ahead(32)
        )
        for (whole, members), data in zip(groups, fetched, strict=True):
            for i in members:  # copies, so that the gaps are not kept
                results[i] = data[spans[i].start - whole.start : spans[i].stop - whole.start]
        return results

    def arrow(self) -> "pa.NativeFile":
        import pyarrow as pa

        return pa.PythonFile(self.stream(), mode="r")

    def check(self) -> None:
        request = partial(self._client().head_again, self.url)
        now = self._retrier.call_if_found("read", self.url, request)
        if now is None or now.size != self.size:
            raise changed_error(self.url)
        if now.version != self._version:
            # A step that ran twice wrote the same bytes again, which is no change.
            if now.crc32c is None or now.crc32c != self.info.crc32c:
                raise changed_error(self.url)
            self._version = now.version

    def close(self) -> None:
        """Connections belong to the client, so there is nothing to give back."""

    def _range_stream(self, start: int, stop: int) -> RangeStream:
        most_ahead = REQUESTS_AHEAD if self._client().is_concurrent else 0
        return _ReadAheadStream(self, start, stop, most_ahead)

    def _ahead(self, count: int) -> int:
        return count if self._client().is_concurrent else 1

    def _chunks(self, start: int, stop: int) -> Iterator[bytes]:
        firsts = range(start, stop, REQUEST_BYTES)
        spans = [range(first, min(first + REQUEST_BYTES, stop)) for first in firsts]
        return threads.map_concurrently(self._fetch_span, spans, self._ahead(_CHUNKS_AHEAD))

    def _fetch_span(self, span: range) -> bytes:
        while True:
            version = self._version
            try:
                request = partial(self._attempt, span, version)
                return self._retrier.call("read", self.url, request, _FILE_CHANGED)
            except RequestError:
                pass
            self.check()
            if self._version == version:
                raise changed_error(self.url)

    def _attempt(self, span: range, version: str) -> bytes:
        data, found, self.encoding, _ = self._client().get(self.url, span, version)
        if found != version or len(data) != len(span):
            raise RequestError(PRECONDITION_FAILED, "")
        if len(data) == self.size and not _matches(data, self.info.crc32c):
            raise RequestError(INTERRUPTED, _DAMAGED)
        return data


def download_whole(client: Client, url: str) -> Download:
    """Makes one attempt at all of a file, whatever its version, and checks what arrives."""
    download = client.get(url, None, None)
    if not _matches(download.data, download.crc32c):
        raise RequestError(INTERRUPTED, _DAMAGED)
    return download


def _matches(data: bytes, checksum: int | None) -> bool:
    return checksum is None or crc32c.crc32c(data) == checksum


def _merge_spans(spans: list[range]) -> list[tuple[range, list[int]]]:
    """Returns the ranges to request, each with the indexes of the spans that it covers."""
    groups: list[tuple[range, list[int]]] = []
    for i in sorted((i for i, span in enumerate(spans) if span), key=lambda i: spans[i].start):
        span = spans[i]
        if groups:
            last, members = groups[-1]
            both = range(last.start, max(last.stop, span.stop))
            if span.start <= last.stop + GAP_BYTES and len(both) <= max(REQUEST_BYTES, len(last)):
                members.append(i)
                groups[-1] = both, members
                continue
        groups.append((span, [i]))
    return groups


class _ReadAheadStream(RangeStream):
    """Requests more bytes, and further ahead, the longer it is read without a seek."""

    def __init__(self, file: File, start: int, stop: int, most_ahead: int) -> None:
        super().__init__(file, start, stop)
        self._most_ahead = most_ahead
        self._span = range(0)
        self._data = b""
        self._prefetched: deque[tuple[range, Future[bytes]]] = deque()
        self._sequential_reads = 0

    def close(self) -> None:
        self._drop_buffers()
        super().close()

    def _fill(self, view: memoryview) -> int:
        if self._position not in self._span:
            self._advance(len(view))
        offset = self._position - self._span.start
        chunk = memoryview(self._data)[offset : offset + len(view)]
        view[: len(chunk)] = chunk
        return len(chunk)

    def _advance(self, wanted: int) -> None:
        position, last = self._position, self._span
        while self._prefetched and self._prefetched[0][0].stop <= position:
            self._prefetched.popleft()[1].cancel()
        if self._prefetched and position in self._prefetched[0][0]:
            span, future = self._prefetched.popleft()
            self._sequential_reads += 1
        else:
            sequential_reads = self._sequential_reads + 1 if last and position == last.stop else 0
            self._drop_buffers()
            # The buffered reader above us follows a large read with one of its buffer's size.
            size = max(FIRST_REQUEST_BYTES, wanted + STREAM_BUFFER_BYTES)
            size = max(size, 2 * len(last)) if sequential_reads else size
            span, future = self._next(position, size), None
            self._sequential_reads = sequential_reads
        self._span, self._data = range(0), b""
        tail = self._prefetched[-1][0] if self._prefetched else span
        ahead = min(self._sequential_reads, self._most_ahead)
        while len(self._prefetched) < ahead and tail.stop < self._stop:
            tail = self._next(tail.stop, 2 * len(tail))
            self._prefetched.append((tail, threads.submit(self._file.read, tail.start, tail.stop)))
        self._data = result_of(future) if future else self._file.read(span.start, span.stop)
        self._span = span

    def _next(self, start: int, size: int) -> range:
        return range(start, min(start + min(size, REQUEST_BYTES), self._stop))

    def _drop_buffers(self) -> None:
        while self._prefetched:
            self._prefetched.pop()[1].cancel()
        self._span, self._data = range(0), b""
