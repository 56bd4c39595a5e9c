"""Tells a file's format from its name or its first bytes."""

import re
from contextlib import suppress

from tfshard.errors import DataError
from tfshard.registry import CSV, JSON, SOURCES, TFRECORD, WEBDATASET, formats_by_extension
from tfshard.sources.file_errors import wrong_format_error
from tfshard.sources.registered import format_by_magic
from tfshard.sources.text.compression import compression_of, decompressed_head, zipped_name
from tfshard.storage import File, FileInfo, Store, basename
from tfshard.tfrecord import discover, sniff
from tfshard.tfrecord.file_kinds import is_tar

TEXT_FORMATS = {name for name, each in SOURCES.items() if each.is_text}
ANY_TEXT_EXTENSIONS = ("txt", "dat", "data")  # these do not tell which text format

_UTF16_BOMS = (b"\xff\xfe", b"\xfe\xff")
_UNKNOWN_ADVICE = (
    "Save it as Parquet, CSV or JSON Lines. If it is one of those, name it with --format; "
    "--format files packs any file as bytes."
)
_INNER_BYTES = 4096  # of a compressed file's content
_JSON_ROWS = re.compile(r'\s*(\{\s*["}]|\[\s*[{\[\]])')
_JSON_IN_TSV = re.compile(r"[^\n]*?[}\]]\t\S")
# A declaration on the next line too makes it a table with a document in each row.
_XML_DOCUMENT = re.compile(rb"<\?xml (?![^\n]*\n<\?xml )")
COMPRESSION_SUFFIX = re.compile(r"\.(gz|gzip|zst|zstd|bz2)$", re.IGNORECASE)
# These two may hold anything, so they count as a compression only after a text's extension.
ARCHIVE_SUFFIX = re.compile(r"\.(xz|zip)$", re.IGNORECASE)
_TEXT_EXTENSIONS = set(ANY_TEXT_EXTENSIONS).union(
    *(SOURCES[name].extensions.split() for name in TEXT_FORMATS)
)


def extension(url: str) -> str:
    """Returns a file's extension in lower case, ignoring that of a compression."""
    name = COMPRESSION_SUFFIX.sub("", basename(url).lower())
    inner = _last_extension(ARCHIVE_SUFFIX.sub("", name))
    return inner if inner in _TEXT_EXTENSIONS else _last_extension(name)


def _last_extension(name: str) -> str:
    return name.rpartition(".")[2] if "." in name else ""


def format_by_name(url: str) -> str | None:
    """Returns the format that a file's extension is registered for."""
    return formats_by_extension().get(extension(url))


def format_by_any_name(url: str) -> str | None:
    """As `format_by_name`, but also knows TFRecord files, which have no one extension."""
    return TFRECORD if discover.is_named_as_shard(url) else format_by_name(url)


def format_by_content(store: Store, file: FileInfo) -> str | None:
    """Returns the format that a file's first bytes show, or None if no source reads it."""
    with store.open(file) as opened:
        head = opened.read(0, sniff.HEAD_BYTES)
        if sniff.is_tfrecord(head):
            return TFRECORD
        if format := format_by_magic(head):
            return format
        if sniff.advice_for(sniff.foreign_kind(head)):
            return None
        if compression := compression_of(head):
            return _compressed_format(opened, compression)
    text = head.removeprefix(b"\xef\xbb\xbf").lstrip()
    if text[:1] in (b"{", b"[") or _starts_json_rows(head):
        return JSON
    if _XML_DOCUMENT.match(text):
        return None
    return CSV if b"\0" not in head or head.startswith(_UTF16_BOMS) else None


def _compressed_format(file: File, compression: str) -> str:
    """Returns the format inside a compressed file. If it is unknown, CSV's reader says so."""
    with suppress(DataError):
        named = format_by_name(zipped_name(file)) if compression == "zip" else None
        if named and named in TEXT_FORMATS:
            return named
        head = decompressed_head(file, compression, _INNER_BYTES)
        if is_tar(head):
            return WEBDATASET
        if _starts_json_rows(head):
            return JSON
    return CSV


def _starts_json_rows(head: bytes) -> bool:
    encoding = "utf-16" if head.startswith(_UTF16_BOMS) else "utf-8-sig"
    text = head.decode(encoding, "replace")
    return bool(_JSON_ROWS.match(text) and not _JSON_IN_TSV.match(text))


def format_of(store: Store, file: FileInfo) -> str:
    """Returns the format of a file that the user named, or raises a DataError."""
    format = format_by_name(file.url)
    if format == WEBDATASET and _is_only_compressed(store, file):
        format = None
    if format is None and re.search(r"tf_?rec|\d-of-\d", basename(file.url).lower()):
        # Beam gives its text and Parquet files such names too. Anything else goes to the TFRecord
        # reader, which says what is wrong with a damaged or empty file.
        found = format_by_content(store, file)
        is_table = _is_plain_text(store, file) if found in TEXT_FORMATS else found is not None
        format = found if is_table else TFRECORD
    format = format or format_by_content(store, file)
    if format is None:
        raise wrong_format_error(store, file, "a table or TFRecord file", _UNKNOWN_ADVICE)
    return format


def _is_only_compressed(store: Store, file: FileInfo) -> bool:
    """Whether a file that is named like a compressed tar archive holds text or records."""
    if basename(file.url).lower().endswith(".tar"):
        return False
    with store.open(file) as opened, suppress(DataError):
        if compression := compression_of(opened.read(0, _INNER_BYTES)):
            head = decompressed_head(opened, compression, _INNER_BYTES)
            is_text = b"\0" not in head or head.startswith(_UTF16_BOMS)
            return is_text or sniff.starts_with_header(head)
    return False


def _is_plain_text(store: Store, file: FileInfo) -> bool:
    """Whether a file holds lines of text, and is not named as a TFRecord file."""
    if re.search(r"tf_?rec", basename(file.url).lower()):
        return False
    with store.open(file) as opened:
        head = opened.read(0, sniff.HEAD_BYTES)
    return b"\n" in head and not re.search(rb"[\x00-\x08\x0e-\x1f]", head)


def is_archive(url: str) -> bool:
    """Whether a file is named .xz or .zip. Such a file often lies beside its unpacked tables."""
    return ARCHIVE_SUFFIX.search(basename(url)) is not None


def unpacked_url(url: str) -> str:
    """Returns the URL without the suffix of its compression or archive."""
    return ARCHIVE_SUFFIX.sub("", COMPRESSION_SUFFIX.sub("", url))
