"""The client for http:// and https://, which can only read single files."""

from collections.abc import Mapping
from typing import Any, NoReturn

import aiohttp
from fsspec.asyn import sync
from fsspec.implementations.http import HTTPFileSystem

from tfshard.storage.files import FileInfo
from tfshard.storage.remote.client import (
    GONE,
    INTERRUPTED,
    NOT_FOUND,
    RANGE_NOT_SATISFIABLE,
    UNREACHABLE,
    Client,
    Download,
    ListingPage,
    RequestError,
    classify_builtin,
    range_header,
)
from tfshard.storage.remote.retry_after import retry_after_seconds

# A server without ranges resends a file from its start for every read, so the file must be small.
WITHOUT_RANGES_BYTES = 64 << 20
TIMEOUT = aiohttp.ClientTimeout(sock_connect=30, sock_read=60)


def classify_aiohttp(error: Exception) -> RequestError:
    if isinstance(error, aiohttp.ClientSSLError):
        return RequestError(0, str(error))
    if isinstance(error, aiohttp.ClientConnectorError | aiohttp.ConnectionTimeoutError):
        return RequestError(UNREACHABLE, str(error))
    if isinstance(error, aiohttp.ClientConnectionError | aiohttp.ClientPayloadError):
        return RequestError(INTERRUPTED, str(error) or "the connection broke")
    if isinstance(error, aiohttp.InvalidURL):
        return RequestError(0, "this is not a valid URL")
    return classify_builtin(error)


class WebClient(Client):
    """Uses fsspec's session but not its reads, which do not check the range that comes back."""

    can_swap = False

    def __init__(self, options: Mapping[str, Any]) -> None:
        self._fs = HTTPFileSystem(**{**options, "skip_instance_cache": True})

    def head(self, url: str) -> FileInfo | None:
        info: FileInfo = sync(self._fs.loop, self._head, url)
        return info

    async def _head(self, url: str) -> FileInfo:
        # A GET, because a signed URL allows no other method.
        async with await self._request(url, range(1)) as response:
            if response.status == RANGE_NOT_SATISFIABLE:
                size = 0
            elif response.status == 206:
                await response.read()
                size = int(response.headers["Content-Range"].rpartition("/")[2])
            else:
                length = response.content_length
                size = len(await _slice_body(response, None)) if length is None else length
                if size > WITHOUT_RANGES_BYTES:
                    raise _no_ranges_error()
            return FileInfo(url, size, _version(response) if size else "")

    def origin(self, file: FileInfo) -> str | None:
        # Only a strong ETag promises the same bytes. A weak one starts with W/, and a time's
        # whole seconds can miss a change.
        return "" if file.version.startswith('"') else None

    def get(self, url: str, span: range | None, version: str | None) -> Download:
        fetched: Download = sync(self._fs.loop, self._get, url, span)
        return fetched

    async def _get(self, url: str, span: range | None) -> Download:
        async with await self._request(url, span) as response:
            if response.status == RANGE_NOT_SATISFIABLE:
                raise RequestError(RANGE_NOT_SATISFIABLE, "")
            about = _version(response), response.headers.get("Content-Encoding", "")
            if span is not None and response.status != 206:
                return Download(await _slice_body(response, span), *about)
            sent = response.headers.get("Content-Range", "")
            if span is not None and not sent.startswith(f"bytes {span.start}-"):
                raise RequestError(0, "the server sent another range than the one asked for")
            return Download(await response.read(), *about)

    async def _request(self, url: str, span: range | None) -> aiohttp.ClientResponse:
        arguments = {"timeout": self._fs.client_kwargs.get("timeout", TIMEOUT), **self._fs.kwargs}
        headers = {**arguments.pop("headers", {}), "Accept-Encoding": "identity"}
        if span is not None:
            headers["Range"] = range_header(span)
        session = await self._fs.set_session()
        response: aiohttp.ClientResponse = await session.get(
            self._fs.encode_url(url), headers=headers, auto_decompress=False, **arguments
        )
        if response.status >= 300 and response.status != RANGE_NOT_SATISFIABLE:
            response.close()
            status = NOT_FOUND if response.status == GONE else response.status
            wait = retry_after_seconds(response.headers)
            raise RequestError(status, response.reason or "the server refused", wait)
        return response

    def list_page(self, folder: str, prefix: str, token: str | None, limit: int) -> ListingPage:
        return ListingPage([], None)

    def put(self, url: str, data: bytes, crc32c: int, expected: str | None) -> None:
        _refuse_write()

    def start_upload(self, url: str) -> NoReturn:
        _refuse_write()

    def delete(self, urls: list[str]) -> None:
        _refuse_write()

    def classify(self, error: Exception) -> RequestError:
        return classify_aiohttp(error)


def _version(response: aiohttp.ClientResponse) -> str:
    return response.headers.get("ETag") or response.headers.get("Last-Modified", "")


async def _slice_body(response: aiohttp.ClientResponse, span: range | None) -> bytes:
    """Returns that range of a response that holds the whole file."""
    kept, position = bytearray(), 0
    start, stop = (0, WITHOUT_RANGES_BYTES + 1) if span is None else (span.start, span.stop)
    async for chunk in response.content.iter_any():
        kept += chunk[max(0, start - position) : stop - position]
        position += len(chunk)
        if position > WITHOUT_RANGES_BYTES:
            raise _no_ranges_error()
        if position >= stop:
            break
    return bytes(kept)


def _no_ranges_error() -> RequestError:
    limit = WITHOUT_RANGES_BYTES >> 20
    return RequestError(
        0, f"the server sends no ranges, and the file is over {limit} MiB. Download it"
    )


def _refuse_write() -> NoReturn:
    raise RequestError(0, "a web address can only be read. Choose a folder or a bucket")
