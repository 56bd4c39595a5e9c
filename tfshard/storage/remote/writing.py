"""Writes a remote file: in one request if it is small, else in parts that a last one publishes.

fsspec's own files are of no use here, as they publish what they hold when they are dropped.
"""

from concurrent.futures import Future
from contextlib import suppress
from functools import partial

from tfshard.storage import threads
from tfshard.storage.files import Writer
from tfshard.storage.remote.client import Client, Upload
from tfshard.storage.remote.retrying import Retrier
from tfshard.storage.waiting import result_of

PART_BYTES = 16 << 20  # GCS wants a multiple of 256 KiB, and S3 at least 5 MiB
_PARTS_PER_DOUBLING = 2000  # S3 takes 10,000 parts


class RemoteWriter(Writer):
    """Uploads a file and holds two parts at most: one that is filling, and one being sent."""

    def __init__(self, url: str, client: Client, retrier: Retrier) -> None:
        super().__init__(url, checksum=True)
        self._client = client
        self._retrier = retrier
        self._part = bytearray()
        self._parts_sent = 0
        self._bytes_sent = 0
        self._upload: Upload | None = None
        self._sending: Future[None] | None = None

    def _append(self, view: memoryview) -> None:
        while view:
            room = (PART_BYTES << self._parts_sent // _PARTS_PER_DOUBLING) - len(self._part)
            if room:
                self._part += view[:room]
                view = view[room:]
            else:  # only now, so that the last part is never empty
                self._send()

    def _send(self) -> None:
        if self._upload is None:
            begin = partial(self._client.start_upload, self.url)
            self._upload = self._retrier.call("write", self.url, begin)
        part = self._take_part()
        request = partial(self._upload.send, part, self._bytes_sent)
        if self._client.is_concurrent:
            self._sending = threads.submit(self._retrier.call, "write", self.url, request)
        else:
            self._retrier.call("write", self.url, request)
        self._parts_sent += 1
        self._bytes_sent += len(part)

    def _take_part(self) -> bytes:
        if self._sending is not None:
            result_of(self._sending)
        part, self._part = bytes(self._part), bytearray()
        return part

    def publish(self) -> None:
        part = self._take_part()
        if self._upload is None:
            request = partial(self._client.put, self.url, part, self.crc32c, None)
        else:
            request = partial(self._upload.finish, part, self._bytes_sent, self.crc32c)
        self._retrier.call("write", self.url, request)

    def discard(self) -> None:
        self._part = bytearray()
        if self._upload is None:
            return
        if self._sending is not None and not self._sending.cancel():
            with suppress(Exception):  # S3 keeps a part that arrives after the abort
                self._sending.result(timeout=5)
        with suppress(Exception):  # what stays is invisible
            self._upload.abort()
