"""Decides which formats a folder or glob holds its data in, from a sample of its files."""

import re
from collections import Counter
from collections.abc import Iterable
from itertools import islice

from tfshard.registry import SMALL_FILES, SOURCES, TFRECORD, WEBDATASET
from tfshard.sources.detection import (
    ANY_TEXT_EXTENSIONS,
    TEXT_FORMATS,
    extension,
    format_by_content,
    format_by_name,
    is_archive,
)
from tfshard.sources.file_errors import refuse_unread_kinds
from tfshard.storage import FileInfo, Store, basename

PAPERWORK = re.compile(r"(readme|licen[cs]e|notice|changelog|authors|citation)\b.*", re.IGNORECASE)
UNMIXED_FORMATS = {name for name, each in SOURCES.items() if not each.mixes}

_SIDECAR_EXTENSIONS = {each.sidecar_extension for each in SOURCES.values()}
_SNIFFED_FILES = 5


def formats_to_read(store: Store, sample: list[FileInfo]) -> set[str]:
    """Returns the formats of a folder's data, or none if it has to be sought in archives.

    A format that does not mix counts only where no other is found, even in an archive.
    """
    visible = [file for file in sample if not is_hidden(file.url)]
    if any(format_by_name(file.url) == WEBDATASET for file in visible):
        visible = [file for file in visible if not _is_tool_sidecar(file.url)]
    likely = _likely_formats(store, visible)
    if mixing := likely - UNMIXED_FORMATS:
        return mixing
    unmixed = likely or UNMIXED_FORMATS.intersection(format_by_name(f.url) for f in visible)
    return set() if unmixed and archived_formats(store, visible) else unmixed


def archived_formats(store: Store, files: Iterable[FileInfo]) -> set[str]:
    """Returns the formats inside the first few .xz and .zip files."""
    archives = islice(
        (f for f in files if is_archive(f.url) and not is_hidden(f.url)), _SNIFFED_FILES
    )
    found = {format for file in archives if (format := format_by_content(store, file))}
    return found - UNMIXED_FORMATS


def is_hidden(url: str) -> bool:
    return basename(url).startswith(".")


def may_be_sidecar(url: str) -> bool:
    """Whether a file is named like one that describes the data beside it, as a .json file does."""
    return extension(url) in _SIDECAR_EXTENSIONS


def _is_tool_sidecar(url: str) -> bool:
    """Whether a file is named like a WebDataset's `_info.json`, and so is never read."""
    return basename(url).startswith("_") and may_be_sidecar(url)


def may_be_table(file: FileInfo, others_are_named: bool) -> bool:
    """Whether a file with no registered extension is worth telling by its content."""
    allowed = ("",) if others_are_named else ("", *ANY_TEXT_EXTENSIONS)
    name = basename(file.url)
    return extension(name) in allowed and not PAPERWORK.fullmatch(name) and file.size > 0


def _likely_formats(store: Store, files: list[FileInfo]) -> set[str]:
    """Returns the formats that the files suggest. The name of an unmixed one counts for nothing."""
    counts = Counter(format_by_name(file.url) for file in files)
    tables = {format for format in counts if format and format != SMALL_FILES} - UNMIXED_FORMATS
    if tables - TEXT_FORMATS:  # beside Parquet, say, a .csv.zip is likely what it was made from
        tables &= {format_by_name(file.url) for file in files if not is_archive(file.url)}
    if counts[SMALL_FILES] > sum(counts[format] for format in tables):
        return {SMALL_FILES}
    unnamed = [file for file in files if format_by_name(file.url) in (None, *UNMIXED_FORMATS)]
    if any(re.search(r"\.tf_?rec", basename(file.url).lower()) for file in unnamed):
        return {TFRECORD}
    largest = sorted((f for f in unnamed if f.size), key=lambda file: -file.size)[:_SNIFFED_FILES]
    sniffed = {file: format_by_content(store, file) for file in largest}
    if TFRECORD in sniffed.values():
        return {TFRECORD}
    if len(tables) > 1:
        tables &= {format_by_name(file.url) for file in files if not may_be_sidecar(file.url)}
    elif any(SOURCES[format].sidecar_extension for format in tables):
        # The true data may be shards that we do not read, as TFDS describes ArrayRecord in JSON.
        refuse_unread_kinds(store, [f for f in largest if re.search(r"\d-of-\d+$", f.url)])
    return tables or {
        found for file, found in sniffed.items() if found and may_be_table(file, False)
    }
