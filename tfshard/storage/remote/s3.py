"""The client for Amazon S3 and stores like it, built on s3fs's `call_s3`."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import crc32c as checksums
from botocore import exceptions as boto
from fsspec.asyn import sync
from s3fs import S3FileSystem

from tfshard.storage import threads
from tfshard.storage.files import FileInfo
from tfshard.storage.remote.client import (
    INTERRUPTED,
    NO_VERSION,
    NOT_FOUND,
    TRANSIENT,
    UNREACHABLE,
    UNSUPPORTED,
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
from tfshard.storage.remote.restarting import RestartableUpload
from tfshard.storage.remote.retry_after import retry_after_seconds
from tfshard.storage.remote.web import classify_aiohttp
from tfshard.storage.urls import split_root

# Their statuses (400, 409, even 200) do not say that another attempt may succeed.
_TRANSIENT_CODES = frozenset(
    {
        "BadDigest",
        "ConditionalRequestConflict",
        "IncompleteBody",
        "InternalError",
        "OperationAborted",
        "RequestTimeout",
        "XAmzContentSHA256Mismatch",
    }
)
# botocore sends a batch of deletes with a newer checksum, where older stores insist on Content-MD5.
# Some have no batches at all.
_BATCH_REFUSED = (400, 405, UNSUPPORTED)
_DIRECTORY_BUCKET_ENDINGS = ("--x-s3", "--xa-s3")  # the second is an access point's


class S3Client(Client):
    deletes_at_once = 1000
    hides_absence = True

    def __init__(self, options: Mapping[str, Any]) -> None:
        self._fs = S3FileSystem(**{**options, "skip_instance_cache": True})
        if options.get("requester_pays"):  # s3fs 2026.6 and earlier leave it out of `call_s3`
            payer = {"RequestPayer": "requester"}
            self._fs.s3_additional_kwargs = payer | self._fs.s3_additional_kwargs
        # Three layers of retries would multiply.
        self._fs.retries = 1
        self._fs.config_kwargs = {
            "retries": {"total_max_attempts": 1},
            "max_pool_connections": 2 * threads.THREADS,
            **self._fs.config_kwargs,
        }
        # The usual setting for stores that do not know S3's newer checksums.
        config = self._fs.s3.meta.config
        self.sends_checksums = config.request_checksum_calculation != "when_required"

    def call(self, method: str, url: str, **arguments: Any) -> Any:
        bucket, key = bucket_and_key(url)
        if not key:
            raise RequestError(NOT_FOUND, "a bucket is not a file")
        return self._call_bucket(method, bucket, Key=key, **arguments)

    def _call_bucket(self, method: str, bucket: str, **arguments: Any) -> Any:
        try:
            return self._fs.call_s3(method, Bucket=bucket, **arguments)
        except boto.NoCredentialsError:
            self.lacks_credentials = True
            raise

    def checksum_arguments(self, crc32c: int) -> dict[str, str]:
        if not self.sends_checksums:
            return {}
        return {"ChecksumAlgorithm": "CRC32C", "ChecksumCRC32C": encode_crc32c(crc32c)}

    def head(self, url: str) -> FileInfo | None:
        found = self.call("head_object", url, ChecksumMode="ENABLED")
        return FileInfo(url, found["ContentLength"], _version(found), _crc32c(found))

    def origin(self, file: FileInfo) -> str | None:
        return str(self._fs.s3.meta.endpoint_url) if file.version else None

    def get(self, url: str, span: range | None, version: str | None) -> Download:
        arguments = {} if span is None else {"Range": range_header(span)}
        if version is not None:
            arguments["IfMatch"] = f'"{version}"'
        found = self.call("get_object", url, **arguments)

        async def download() -> Any:
            try:
                return await found["Body"].read()
            finally:
                found["Body"].close()

        data, encoding = sync(self._fs.loop, download), found.get("ContentEncoding", "")
        return Download(data, _version(found), encoding, _crc32c(found) if span is None else None)

    def list_page(self, folder: str, prefix: str, token: str | None, limit: int) -> ListingPage:
        root = split_root(folder)[0]
        if root.endswith(_DIRECTORY_BUCKET_ENDINGS):  # these list only whole folders
            prefix = ""
        bucket, start = bucket_and_key(f"{folder}/{prefix}")
        more = {} if token is None else {"ContinuationToken": token}
        found = self._call_bucket(
            "list_objects_v2", bucket, Prefix=start, Delimiter="/", MaxKeys=limit, **more
        )
        items = found.get("Contents", ())
        files = [FileInfo(f"{root}/{item['Key']}", item["Size"], _version(item)) for item in items]
        folders = [f"{root}/{item['Prefix'][:-1]}" for item in found.get("CommonPrefixes", ())]
        return ListingPage([*files, *folders], found.get("NextContinuationToken"))

    def put(self, url: str, data: bytes, crc32c: int, expected: str | None) -> None:
        arguments = self.checksum_arguments(crc32c)
        if expected == NO_VERSION:
            arguments["IfNoneMatch"] = "*"
        elif expected is not None:
            arguments["IfMatch"] = f'"{expected}"'
        self.call("put_object", url, Body=data, **arguments)

    def start_upload(self, url: str) -> Upload:
        # S3 ends an upload only when a person or a lifecycle rule says so.
        return RestartableUpload(partial(self._create_upload, url), keeps_copy=False)

    def _create_upload(self, url: str) -> Upload:
        kind = {"ChecksumAlgorithm": "CRC32C", "ChecksumType": "FULL_OBJECT"}
        begun = self.call("create_multipart_upload", url, **(kind if self.sends_checksums else {}))
        return _MultipartUpload(self, url, begun["UploadId"])

    def delete(self, urls: list[str]) -> None:
        if len(urls) == 1:
            self.call("delete_object", urls[0])
            return
        keys = [{"Key": key} for _, key in map(bucket_and_key, urls) if key]
        bucket = bucket_and_key(urls[0])[0]
        try:
            batch = {"Objects": keys, "Quiet": True}
            found = self._call_bucket("delete_objects", bucket, Delete=batch)
        except OSError as error:
            refusal = self.classify(error)
            if refusal.status not in _BATCH_REFUSED:
                raise
            self.deletes_at_once = 1
            raise RequestError(UNSUPPORTED, refusal.reason) from None
        for failure in found.get("Errors", ()):
            if failure["Code"] != "NoSuchKey":
                status = _status(failure["Code"], 0)
                raise RequestError(status, f"{failure['Key']}: {failure.get('Message')}")

    def classify(self, error: Exception) -> RequestError:
        cause = error.__cause__  # s3fs turns the store's answers into OSErrors
        if isinstance(cause, boto.ClientError):
            about = cause.response.get("Error", {})
            answer = cause.response.get("ResponseMetadata", {})
            status = _status(about.get("Code"), answer.get("HTTPStatusCode", 0))
            reason = about.get("Message") or about.get("Code") or "the store refused"
            return RequestError(status, reason, retry_after_seconds(answer.get("HTTPHeaders", {})))
        if isinstance(error, boto.NoCredentialsError):
            return RequestError(
                0, "no credentials were found. Set them, or the storage option anon"
            )
        if isinstance(error, boto.SSLError):
            return RequestError(0, str(error))
        if isinstance(error, boto.ConnectionError | boto.CredentialRetrievalError):
            return RequestError(UNREACHABLE, str(error))
        damaged = boto.HTTPClientError, boto.IncompleteReadError, boto.FlexibleChecksumError
        if isinstance(error, damaged):
            return RequestError(INTERRUPTED, str(error))
        return classify_aiohttp(error)


class _MultipartUpload(Upload):
    def __init__(self, client: S3Client, url: str, identifier: str) -> None:
        self._client = client
        self._url = url
        self._identifier = identifier
        self._parts: dict[int, dict[str, Any]] = {}  # by offset

    def _call(self, method: str, **arguments: Any) -> Any:
        return self._client.call(method, self._url, UploadId=self._identifier, **arguments)

    def send(self, part: bytes, offset: int) -> None:
        if offset in self._parts:
            return
        number = len(self._parts) + 1
        checksum = self._client.checksum_arguments(checksums.crc32c(part))
        sent = self._call("upload_part", PartNumber=number, Body=part, **checksum)
        checksum.pop("ChecksumAlgorithm", None)
        self._parts[offset] = {"PartNumber": number, "ETag": sent["ETag"], **checksum}

    def finish(self, part: bytes, offset: int, crc32c: int) -> None:
        self.send(part, offset)
        whole = {"ChecksumCRC32C": encode_crc32c(crc32c), "ChecksumType": "FULL_OBJECT"}
        try:
            self._call(
                "complete_multipart_upload",
                MultipartUpload={"Parts": list(self._parts.values())},
                **(whole if self._client.sends_checksums else {}),
            )
        except FileNotFoundError:
            # The upload may be gone because an earlier attempt completed it.
            held = self._client.head(self._url)
            if held is None or (held.size, held.crc32c) != (offset + len(part), crc32c):
                raise

    def abort(self) -> None:
        self._call("abort_multipart_upload")


def _status(code: str | None, http_status: int) -> int:
    """Returns the status that says how to treat an error with this code."""
    if code == "SlowDown":
        return 503
    return INTERRUPTED if code in _TRANSIENT_CODES and http_status not in TRANSIENT else http_status


def _crc32c(found: Mapping[str, Any]) -> int | None:
    is_of_parts = found.get("ChecksumType") == "COMPOSITE"
    return None if is_of_parts else decode_crc32c(found.get("ChecksumCRC32C"))


def _version(found: Mapping[str, Any]) -> str:
    return str(found["ETag"]).strip('"')
