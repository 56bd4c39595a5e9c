"""The client for Google Cloud Storage: its JSON API, with gcsfs's credentials and session.

gcsfs's file methods hide the status that a precondition comes back as, cannot pin a read and have
the store check an upload, and log a traceback when their own retries run out.
"""

import io
import json
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any
from urllib.parse import quote, urlencode

import aiohttp
import yarl
from fsspec.asyn import sync
from gcsfs.core import GCSFileSystem

from tfshard._version import VERSION
from tfshard.storage.files import FileInfo
from tfshard.storage.remote.client import (
    FORBIDDEN,
    GONE,
    INTERRUPTED,
    NOT_FOUND,
    Client,
    Download,
    ListingPage,
    RequestError,
    Upload,
    bucket_and_key,
    decode_crc32c,
    encode_crc32c,
    range_header,
)
from tfshard.storage.remote.gcs_credentials import (
    classify_refresh,
    found_no_credentials,
    open_filesystem,
)
from tfshard.storage.remote.restarting import RestartableUpload
from tfshard.storage.remote.retry_after import retry_after_seconds
from tfshard.storage.remote.web import TIMEOUT, classify_aiohttp
from tfshard.storage.urls import split_root

_FIELDS = "name,size,generation,crc32c"
_BINARY = "application/octet-stream"
_INCOMPLETE = 308
_ANONYMOUS = (
    "no Google credentials were found, and the bucket needs them. Run gcloud auth "
    "application-default login, or set GOOGLE_APPLICATION_CREDENTIALS"
)


@dataclass(frozen=True)
class _Response:
    status: int
    headers: Mapping[str, str]
    body: bytes


class GcsClient(Client):
    hides_absence = True

    def __init__(self, options: Mapping[str, Any]) -> None:
        self._fs, self._payer = open_filesystem(options)

    def head(self, url: str) -> FileInfo | None:
        if not bucket_and_key(url)[1]:
            return None
        response = self.request("GET", self._api_url("", url, fields=_FIELDS))
        return _file_info(url, json.loads(response.body))

    def origin(self, file: FileInfo) -> str | None:
        return str(self._fs.base)

    def get(self, url: str, span: range | None, version: str | None) -> Download:
        if not bucket_and_key(url)[1]:
            raise RequestError(NOT_FOUND, "")
        address = self._api_url("/download", url, alt="media", ifGenerationMatch=version)
        # Otherwise GCS inflates an object with Content-Encoding: gzip, and ignores the range.
        headers = {"Accept-Encoding": "gzip"}
        if span is not None:
            headers["Range"] = range_header(span)
        response = self.request("GET", address, headers, raw=True)
        about = response.headers
        # There may be one such header for each kind of hash.
        hashes = ",".join(value for name, value in about.items() if name.lower() == "x-goog-hash")
        crc32c = re.search(r"crc32c=([^,\s]+)", hashes)
        return Download(
            response.body,
            about["X-Goog-Generation"],
            about.get("Content-Encoding", ""),
            decode_crc32c(crc32c[1]) if crc32c else None,
        )

    def list_page(self, folder: str, prefix: str, token: str | None, limit: int) -> ListingPage:
        root = split_root(folder)[0]
        address = self._api_url(
            "",
            root,
            prefix=bucket_and_key(f"{folder}/{prefix}")[1],
            delimiter="/",
            pageToken=token,
            maxResults=limit,
            fields=f"items({_FIELDS}),prefixes,nextPageToken",
        )
        found = json.loads(self.request("GET", address).body)
        files = [_file_info(f"{root}/{item['name']}", item) for item in found.get("items", ())]
        folders = [f"{root}/{name[:-1]}" for name in found.get("prefixes", ())]
        return ListingPage([*files, *folders], found.get("nextPageToken"))

    def put(self, url: str, data: bytes, crc32c: int, expected: str | None) -> None:
        boundary = os.urandom(16).hex()
        about = json.dumps({**_metadata(url), "crc32c": encode_crc32c(crc32c)})
        opening = (
            f"--{boundary}\r\nContent-Type: application/json; charset=UTF-8\r\n\r\n{about}\r\n"
            f"--{boundary}\r\nContent-Type: {_BINARY}\r\n\r\n"
        )
        body = b"".join([opening.encode(), data, f"\r\n--{boundary}--\r\n".encode()])
        root = split_root(url)[0]
        address = self._api_url("/upload", root, uploadType="multipart", ifGenerationMatch=expected)
        headers = {"Content-Type": f"multipart/related; boundary={boundary}"}
        self.request("POST", address, headers, body)

    def start_upload(self, url: str) -> Upload:
        return RestartableUpload(partial(self._open_upload_session, url), keeps_copy=True)

    def _open_upload_session(self, url: str) -> Upload:
        address = self._api_url("/upload", split_root(url)[0], uploadType="resumable")
        headers = {"Content-Type": "application/json", "X-Upload-Content-Type": _BINARY}
        response = self.request("POST", address, headers, json.dumps(_metadata(url)).encode())
        return _ResumableUpload(self, url, response.headers["Location"])

    def delete(self, urls: list[str], version: str | None = None) -> None:
        (url,) = urls
        if bucket_and_key(url)[1]:
            self.request("DELETE", self._api_url("", url, ifGenerationMatch=version))

    def classify(self, error: Exception) -> RequestError:
        return classify_refresh(error) or classify_aiohttp(error)

    def _api_url(self, service: str, url: str, **query: object) -> str:
        bucket, key = bucket_and_key(url)
        endpoint = self._fs.base.removesuffix("/storage/v1/").rstrip("/")
        path = f"b/{quote(bucket, safe='')}/o" + (f"/{quote(key, safe='')}" if key else "")
        query["userProject"] = self._payer or None
        parameters = urlencode({k: v for k, v in query.items() if v is not None}, quote_via=quote)
        return f"{endpoint}{service}/storage/v1/{path}?{parameters}"

    def request(
        self,
        method: str,
        address: str,
        headers: Mapping[str, str] | None = None,
        body: bytes | None = None,
        raw: bool = False,
    ) -> _Response:
        signed = {"User-Agent": f"tfshard/{VERSION}", **(headers or {})}
        self._fs.credentials.apply(signed)  # may refresh the token, so not on the event loop

        async def exchange() -> _Response:
            session = await open_session(self._fs)
            async with session.request(
                method,
                yarl.URL(address, encoded=True),
                headers=signed,
                data=None if body is None else io.BytesIO(body),
                timeout=self._fs.requests_timeout or TIMEOUT,
                allow_redirects=method == "GET",
                auto_decompress=not raw,
            ) as received:
                return _Response(received.status, received.headers, await received.read())

        response: _Response = sync(self._fs.loop, exchange)
        if response.status in (401, FORBIDDEN) and found_no_credentials(self._fs):
            self.lacks_credentials = True
            raise RequestError(response.status, _ANONYMOUS)
        if response.status >= 300 and not (response.status == _INCOMPLETE and method == "PUT"):
            raise _request_error(response)
        return response


async def open_session(fs: GCSFileSystem) -> aiohttp.ClientSession:
    """Returns gcsfs's HTTP session, opening it if need be. This is our one use of a private member.

    The public `session` is None until gcsfs has made a request itself. A session of our own would
    lack the client certificate that gcsfs presents where Google asks for mutual TLS.
    """
    session: aiohttp.ClientSession = await fs._set_session()
    return session


class _ResumableUpload(Upload):
    """A resumable upload. GCS skips bytes that it already has, so a part can be sent again."""

    def __init__(self, client: GcsClient, url: str, session: str) -> None:
        self._client = client
        self._url = url
        self._session = session

    def send(self, part: bytes, offset: int) -> None:
        self._put(part, offset, "*", {})

    def finish(self, part: bytes, offset: int, crc32c: int) -> None:
        size = offset + len(part)
        try:
            response = self._put(
                part, offset, str(size), {"X-Goog-Hash": f"crc32c={encode_crc32c(crc32c)}"}
            )
        except RequestError as failure:
            # The session may be gone because an earlier attempt completed it.
            held = self._client.head(self._url) if failure.status in (NOT_FOUND, GONE) else None
            if held is None or (held.size, held.crc32c) != (size, crc32c):
                raise
            return
        held = _file_info(self._url, json.loads(response.body))
        if (held.size, held.crc32c) != (size, crc32c):  # the store did not heed the header
            self._client.delete([self._url], held.version)
            raise RequestError(
                0, "the upload does not match its CRC32C. Run the same command again"
            )

    def _put(self, part: bytes, offset: int, total: str, headers: dict[str, str]) -> _Response:
        stop = offset + len(part)
        while True:
            headers["Content-Range"] = f"bytes {offset}-{stop - 1}/{total}"
            response = self._client.request("PUT", self._session, headers, part)
            if response.status != _INCOMPLETE:
                return response
            kept = int(response.headers.get("Range", "").rpartition("-")[2] or -1) + 1
            if kept >= stop and total == "*":
                return response
            if not offset < kept < stop:
                raise RequestError(INTERRUPTED, "the store did not keep a part of the upload")
            part, offset = part[kept - offset :], kept

    def abort(self) -> None:
        self._client.request("DELETE", self._session)


def _metadata(url: str) -> dict[str, str]:
    # Without no-cache, a public bucket serves a replaced manifest for another hour.
    about = {"name": bucket_and_key(url)[1], "contentType": _BINARY}
    return about | {"cacheControl": "no-cache"} if url.endswith(".json") else about


def _file_info(url: str, item: Mapping[str, Any]) -> FileInfo:
    size, crc32c = int(item.get("size", 0)), decode_crc32c(item.get("crc32c"))
    return FileInfo(url, size, str(item["generation"]), crc32c)


def _request_error(response: _Response) -> RequestError:
    try:
        reason = str(json.loads(response.body)["error"]["message"])
    except (ValueError, KeyError, TypeError):
        reason = response.body[:1000].decode(errors="replace") or "the store refused"
    damaged = response.status == 400 and "crc32c" in reason.lower()
    status = INTERRUPTED if damaged else response.status
    return RequestError(status, reason, retry_after_seconds(response.headers))
