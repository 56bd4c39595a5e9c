"""Tells a file's format from its name or its first bytes."""

import re
from collections.abc import Container, Iterable
from contextlib import suppress
from itertools import islice

from tfshard.errors import DataError, quoted
from tfshard.registry import SOURCES, formats_by_extension
from tfshard.sources.registered import source_named
from tfshard.sources.text.compression import compression_of, decompressed_head, zipped_name
from tfshard.storage import File, FileInfo, Store, basename
from tfshard.storage.urls import display_url
from tfshard.tfrecord import discover, sniff

_TEXT_FORMATS = ("csv", "json")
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
_COMPRESSED = re.compile(r"\.(gz|gzip|zst|zstd|bz2)$", re.IGNORECASE)
# These two hold anything at all, so they count as a compression only after the name of a text.
_ARCHIVED = re.compile(r"\.(xz|zip)$", re.IGNORECASE)
_TEXT_EXTENSIONS = {"txt", "dat", "data"}.union(
    *(SOURCES[name].extensions.split() for name in _TEXT_FORMATS)
)


def extension(url: str) -> str:
    """In lower case, and without that of a compression."""
    name = _COMPRESSED.sub("", basename(url).lower())
    inner = _last_extension(_ARCHIVED.sub("", name))
    return inner if inner in _TEXT_EXTENSIONS else _last_extension(name)


def _last_extension(name: str) -> str:
    return name.rpartition(".")[2] if "." in name else ""


def format_by_name(url: str) -> str | None:
    return formats_by_extension().get(extension(url))


def format_by_any_name(url: str) -> str | None:
    """As `format_by_name`, but also knows TFRecord files, which have no one extension."""
    return "tfrecord" if discover.is_named_as_shard(url) else format_by_name(url)


def format_by_content(store: Store, file: FileInfo) -> str | None:
    with store.open(file) as opened:
        head = opened.read(0, sniff.HEAD_BYTES)
        if sniff.is_tfrecord(head):
            return "tfrecord"
        for format in SOURCES:
            if source_named(format).recognises(head):
                return format
        if sniff.advice_for(sniff.foreign_kind(head)):
            return None
        if compression := compression_of(head):
            return _compressed_format(opened, compression)
    text = head.removeprefix(b"\xef\xbb\xbf").lstrip()
    if text[:1] in (b"{", b"[") or _starts_json_rows(head):
        return "json"
    if _XML_DOCUMENT.match(text):
        return None
    return "csv" if b"\0" not in head or head.startswith(_UTF16_BOMS) else None


def _compressed_format(file: File, compression: str) -> str:
    """Only text is read from a compressed file. Its reader says what is wrong with any other."""
    with suppress(DataError):
        named = format_by_name(zipped_name(file)) if compression == "zip" else None
        if named and named in _TEXT_FORMATS:
            return named
        if _starts_json_rows(decompressed_head(file, compression, _INNER_BYTES)):
            return "json"
    return "csv"


def _starts_json_rows(head: bytes) -> bool:
    encoding = "utf-16" if head.startswith(_UTF16_BOMS) else "utf-8-sig"
    text = head.decode(encoding, "replace")
    return bool(_JSON_ROWS.match(text) and not _JSON_IN_TSV.match(text))


def format_of(store: Store, file: FileInfo) -> str:
    """The format of a file that the user named."""
    format = format_by_name(file.url)
    if format is None and re.search(r"tf_?rec|\d-of-\d", basename(file.url).lower()):
        # Beam names its text and Parquet files so too. For the rest, even if damaged or
        # empty, the TFRecord reader says what is wrong.
        found = format_by_content(store, file)
        is_table = _is_text(store, file) if found in _TEXT_FORMATS else found is not None
        format = found if is_table else "tfrecord"
    format = format or format_by_content(store, file)
    if format is None:
        raise unreadable(store, file, "a table or TFRecord file", _UNKNOWN_ADVICE)
    return format


def _is_text(store: Store, file: FileInfo) -> bool:
    """Plain text, in a file whose name does not claim otherwise."""
    if re.search(r"tf_?rec", basename(file.url).lower()):
        return False
    with store.open(file) as opened:
        head = opened.read(0, sniff.HEAD_BYTES)
    return b"\n" in head and not re.search(rb"[\x00-\x08\x0e-\x1f]", head)


def unreadable(store: Store, file: FileInfo, expected: str, advice: str) -> DataError:
    """Says what a file is instead, where its first bytes tell."""
    with store.open(file) as opened:
        head = opened.read(0, sniff.HEAD_BYTES)
    kind = sniff.foreign_kind(head)
    if compression_of(head):
        advice = "Only text and TFRecords are read compressed. Unpack it, and convert that."
    found = "an empty file" if file.size == 0 else kind
    return DataError(
        f"{display_url(file.url)}: expected {expected}{f', found {found}' if found else ''}. "
        f"{sniff.advice_for(kind) or advice}"
    )


def refuse_unread(store: Store, files: Iterable[FileInfo]) -> None:
    """Raises for the first of these files that is of a known kind which tfshard does not read."""
    for file in files:
        with store.open(file) as opened:
            kind = sniff.foreign_kind(opened.read(0, sniff.HEAD_BYTES))
        if advice := sniff.advice_for(kind):
            raise unreadable(store, file, "a table or TFRecord file", advice)


def is_archive(url: str) -> bool:
    """Whether it is named .xz or .zip, which often lies beside the tables that were made of it."""
    return _ARCHIVED.search(basename(url)) is not None


def archived_formats(store: Store, files: Iterable[FileInfo]) -> set[str]:
    """The formats inside the first few .xz and .zip files, for a folder that has no other table."""
    archives = (f for f in files if is_archive(f.url) and not basename(f.url).startswith("."))
    return {format for file in islice(archives, 5) if (format := format_by_content(store, file))}


def unpacked_url(url: str) -> str:
    """The URL without the ending of its compression or archive, if it has one."""
    return _ARCHIVED.sub("", _COMPRESSED.sub("", url))


def is_unpacked_among(url: str, urls: Container[str]) -> bool:
    """Whether one of `urls` is where unpacking this .xz or .zip file puts its table."""
    plain = _ARCHIVED.sub("", url)
    name = basename(plain)
    places = (plain, f"{plain}/{name}", f"{plain.rpartition('.')[0]}/{name}")
    return plain != url and any(place in urls for place in places)


def compressed_twin_warnings(urls: list[str]) -> list[str]:
    """A warning if one table is read both compressed and plain, as `a.csv.gz` and `a.csv`."""
    known = set(urls)
    twins = ((url, plain) for url in urls if (plain := _COMPRESSED.sub("", url)) != url)
    for url, plain in twins:
        if plain in known:
            return [
                f"{display_url(url)} and {quoted(basename(plain))} beside it are both read. If one "
                "is a copy of the other, its rows come twice: choose the files with a glob."
            ]
    return []
