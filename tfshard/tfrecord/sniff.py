"""Tells what a file is from its first bytes, as its name may be wrong about its compression."""

import re
import zlib

from tfshard.codec import find_header
from tfshard.codec.block import HEADER_BYTES
from tfshard.format.manifest import Compression
from tfshard.tfrecord import file_kinds

HEAD_BYTES = 64 << 10
WINDOW_BITS = {"gzip": 31, "zlib": 15}

LFS_POINTER = "a Git LFS pointer"
HTML_PAGE = "an HTML page"
COMPRESSED_TEXT = "compressed text"

_MAGIC = {
    b"version https://git-lfs": LFS_POINTER,
    b"crc\0": "a Hadoop checksum",
    b"PAR1": "a Parquet file",
    b"ARROW1": "an Arrow file",
    b"\x93NUMPY": "a NumPy array",
    b"\x89PNG": "an image",
    b"\xff\xd8\xff": "an image",
    b"%PDF": "a PDF document",
    b"PK\x03\x04": "a ZIP archive",
    b"\x28\xb5\x2f\xfd": "Zstandard data",
    b"\xfd7zXZ\0": "XZ data",
    b"BZh91AY&SY": "bzip2 data",
    b"\0\0\0\1Bud1": "macOS metadata",
    b"\0\5\x16\7": "macOS metadata",
}
_TEXTS = {
    rb"(?is)\s*(<\?xml[^>]*>\s*)?<(!doctype html|html|head|body)\b": HTML_PAGE,
    rb"\s*<[?\w]": "XML",
    rb"\s*[{\[]": "JSON",
    rb"(\d+ \d+\r?\n)+[\d ]*\Z": "a text index",
    rb"": "text",
}
_ADVICE = {
    LFS_POINTER: "Run `git lfs pull` to fetch the file itself.",
    HTML_PAGE: "The download failed or wanted a login. Download the file again.",
    **file_kinds.ADVICE,
}
_CONTROL = re.compile(rb"[\0-\x08\x0e-\x1a\x1c-\x1f]")


def starts_with_header(data: bytes) -> bool:
    return find_header(data[:HEADER_BYTES], 0) == 0


def is_tfrecord(head: bytes) -> bool:
    """Whether a file that starts so is a TFRecord file, compressed or not. An empty one is."""
    if not head or starts_with_header(head):
        return True
    content = _inflated(head)
    return content is not None and (not content or starts_with_header(content))


def compression_of(head: bytes) -> Compression:
    """Returns the compression of a file that should hold records, even if its start is damaged."""
    # A record's length can begin with either magic number, so the plain header goes first.
    if starts_with_header(head):
        return "none"
    wrapper = _wrapper(head)
    if wrapper != "none" and not is_tfrecord(head) and find_header(head, 0) > 0:
        return "none"
    # Two bytes are weak evidence: one pair in 500 is a zlib header.
    if wrapper == "zlib" and head[0] != 0x78 and not is_tfrecord(head):
        return "none"
    return wrapper


def foreign_kind(head: bytes) -> str | None:
    """Returns what a file is if it is no TFRecord file, such as "JSON". None if unknown."""
    if is_tfrecord(head):
        return None
    if unread := file_kinds.unread_kind(head):
        return unread
    for magic, kind in _MAGIC.items():
        if head.startswith(magic):
            return kind
    if not _CONTROL.search(head) and _wrapper(head) != "gzip" and len(head) > 1:
        text = head.removeprefix(b"\xef\xbb\xbf")
        return next(kind for pattern, kind in _TEXTS.items() if re.match(pattern, text))
    content = _inflated(head)
    if content and _wrapper(content) != "none" and is_tfrecord(content):
        return None
    if content and not _CONTROL.search(content):
        return COMPRESSED_TEXT
    return file_kinds.unread_kind(content) if content else None


def advice_for(kind: str | None) -> str | None:
    """Returns what to do about a kind of file that no command reads, or None for any other."""
    return _ADVICE.get(kind or "")


def is_compressed_twice(head: bytes) -> bool:
    content = None if starts_with_header(head) else _inflated(head)
    return content is not None and compression_of(content) != "none" and is_tfrecord(content)


def _wrapper(head: bytes) -> Compression:
    if head.startswith(b"\x1f\x8b\x08"):
        return "gzip"
    if len(head) > 1 and head[0] & 0x8F == 8 and int.from_bytes(head[:2]) % 31 == 0:
        return "zlib"
    return "none"


def _inflated(head: bytes, size: int = 1024) -> bytes | None:
    """Returns the first bytes inside a compressed file: b"" if it is empty, None on failure."""
    wrapper, content = _wrapper(head), b""
    if wrapper == "none":
        return None
    while head and len(content) < size:
        inflater = zlib.decompressobj(WINDOW_BITS[wrapper])
        try:
            # The header alone first, so that damage further on does not hide it.
            content += inflater.decompress(head, HEADER_BYTES)
            if not inflater.eof:
                content += inflater.decompress(inflater.unconsumed_tail, size)
        except zlib.error:
            return content or None
        if not inflater.eof:
            return content or None
        head = inflater.unused_data
    return content
