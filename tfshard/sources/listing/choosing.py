"""Which files of a folder or glob are its data, and in which format."""

import re
from collections import Counter
from collections.abc import Iterator
from itertools import chain, islice

from tfshard import storage
from tfshard.errors import NotFoundError, quoted
from tfshard.format.names import MANIFEST_NAME
from tfshard.format.nested_datasets import find_nested
from tfshard.registry import SHARD_FORMATS, SOURCES
from tfshard.sources import detection
from tfshard.sources.detection import extension, format_by_content, format_by_name
from tfshard.sources.input_file import InputFile
from tfshard.sources.listing.doubts import ICEBERG_LOG, has_history, missing_members
from tfshard.storage import FileInfo, Store
from tfshard.storage.urls import display_url
from tfshard.tfrecord import discover

_SAMPLE = 1000  # files that tell what a folder is: a listing may be too long to hold
_PAPERWORK = re.compile(r"(readme|licen[cs]e|notice|changelog|authors|citation)\b.*", re.IGNORECASE)
_CLUTTER = re.compile(
    r"_(success|(common_)?metadata|(started|committed)_.*)|.*_\$folder\$|thumbs\.db|desktop\.ini",
    re.IGNORECASE,
)
_MAP_CACHE = re.compile(r"cache-[\da-f]{16}(_\d+_of_\d+)?\.arrow")  # Hugging Face's


def choose_inputs(
    store: Store,
    files: Iterator[FileInfo],
    path: str,
    root: str,
    format: str | None,
    warnings: list[str],
) -> Iterator[InputFile]:
    """The files of a folder or glob that are its data."""
    sample = list(islice(files, _SAMPLE))
    kinds = {format} if format else _formats_to_read(store, sample)
    if len(kinds) == 1 and kinds <= SHARD_FORMATS.keys():
        nested = find_nested(store, [*sample, *files])
        sample = nested.files
        warnings += [*nested.warnings, *nested.unread_warnings(min(kinds))]
    if kinds == {"tfrecord"}:
        shards, _ = discover.sift(store, sample)
        if shards:
            rest = {file.url for file in sample} - {file.url for file in shards}
            if tables := [file.url for file in sample if file.url in rest and _is_data(file.url)]:
                others = _some([_below(url, root) for url in tables[:3]], len(tables))
                warnings.append(
                    f"{display_url(path)}: passed over {others}, and read only TFRecords."
                )
            warnings += discover.missing_members(file.url for file in shards)
            warnings += discover.split_warnings(shards)
            for file, split in zip(shards, discover.splits_of(shards), strict=True):
                yield InputFile(file, "tfrecord", split=split)
            return
        if nested.warnings:
            raise NotFoundError(f"{display_url(path)}: {nested.warnings[0]}")
    only_archives = not kinds
    kinds = kinds or detection.archived_formats(store, sample)
    known = {file.url for file in sample}
    named = any(format_by_name(file.url) in kinds for file in sample)
    taken, left, examples, tables = 0, 0, [], []
    has_archive = False
    for file in chain(sample, files):
        name = storage.basename(file.url)
        found = format_by_name(file.url)
        if name.startswith((".", "~$")) or (found is None and _CLUTTER.fullmatch(name)):
            continue
        if name.endswith(".metadata.json") and (log := ICEBERG_LOG.fullmatch(file.url)):
            raise has_history(log[1], "an Iceberg")
        if name == MANIFEST_NAME and "parquet" in kinds and storage.parent(file.url) != root:
            inner = quoted(_below(storage.parent(file.url), root))
            warnings.append(f"{display_url(path)}: {inner} is an earlier output, and is read too.")
            continue
        if name.startswith("_") and extension(name) == "json" and format != "files":
            found = None  # such as _manifest.json
        elif found == "arrow" and path == root and _MAP_CACHE.fullmatch(name):
            found = None  # the same rows again, as some Dataset.map left them
        elif format != "files" and detection.is_unpacked_among(file.url, known):
            found = None  # the same rows again
        elif name.startswith("_") and found is None and format != "files":
            pass  # some tool's own file, whatever its content looks like
        elif format == "files" or (format and not named and not _PAPERWORK.fullmatch(name)):
            found = format
        elif (found is None and "files" not in kinds and _may_be_table(file, named)) or (
            only_archives and detection.is_archive(file.url)
        ):
            found = format_by_content(store, file)
        if found is not None and found in kinds:
            taken += 1
            below = storage.relative(file.url, root) or name if found == "files" else ""
            if found != "files":
                tables.append(file.url)
                known.add(file.url)
            yield InputFile(file, found, below)
        else:
            left += 1
            if detection.is_archive(file.url) and not detection.is_unpacked_among(file.url, known):
                has_archive = kinds != {"files"}
            examples += [_below(file.url, root)] if left <= 3 else []
    others = _some(examples, left)
    if not taken and not left:
        state = "it matches no file" if path != root else "this folder holds no input file"
        raise NotFoundError(f"{display_url(path)}: {state}. Check the path.")
    if not taken:
        detection.refuse_unread(store, sample[:20])
        raise NotFoundError(
            f"{display_url(path)}: no file has a known format (found {others}). Name it with "
            "--format; --format files packs any files as bytes."
        )
    warnings += detection.compressed_twin_warnings(tables)
    if left:
        what = "images, audio or video" if kinds == {"files"} else " or ".join(sorted(kinds))
        advice = " To read a table in an archive, name it as an input." * has_archive
        warnings.append(f"{display_url(path)}: passed over {others}, and read only {what}.{advice}")
    warnings += missing_members(tables)


def _below(url: str, root: str) -> str:
    return storage.relative(url, root) or storage.basename(url)


def _some(names: list[str], count: int) -> str:
    more = f" and {count - len(names):,} more" if count > len(names) else ""
    return ", ".join(map(quoted, names)) + more


def _is_data(url: str) -> bool:
    """By its name. A .json file beside TFRecords describes them."""
    hidden = storage.basename(url).startswith(".")
    return not hidden and format_by_name(url) is not None and extension(url) != "json"


def _may_be_table(file: FileInfo, others_are_named: bool) -> bool:
    allowed = ("",) if others_are_named else ("", "txt", "dat", "data")
    name = storage.basename(file.url)
    return extension(name) in allowed and not _PAPERWORK.fullmatch(name) and file.size > 0


def _formats_to_read(store: Store, sample: list[FileInfo]) -> set[str]:
    """Returns the formats of a folder's data. One that does not mix counts only by itself."""
    loners = {format for format, registration in SOURCES.items() if not registration.mixes}
    others = [file for file in sample if format_by_name(file.url) not in loners]
    return (_likely_formats(store, others) - loners) or _likely_formats(store, sample)


def _likely_formats(store: Store, sample: list[FileInfo]) -> set[str]:
    visible = [file for file in sample if not storage.basename(file.url).startswith(".")]
    named = Counter(format_by_name(file.url) for file in visible)
    tables = {kind for kind in named if kind not in (None, "files")}
    if tables - {"csv", "json"}:  # beside Parquet, say, a .csv.zip is likely its source
        tables &= {format_by_name(f.url) for f in visible if not detection.is_archive(f.url)}
    if named["files"] > sum(named[kind] for kind in tables):
        return {"files"}
    unnamed = [file for file in visible if format_by_name(file.url) is None]
    if any(re.search(r"\.tf_?rec", storage.basename(file.url).lower()) for file in unnamed):
        return {"tfrecord"}
    unnamed = [file for file in unnamed if file.size]
    largest = sorted(unnamed, key=lambda file: -file.size)[:5]
    sniffed = {file: format_by_content(store, file) for file in largest}
    if "tfrecord" in sniffed.values():
        return {"tfrecord"}
    if tables == {"json"}:  # as TFDS describes its ArrayRecord shards
        detection.refuse_unread(store, [f for f in largest if re.search(r"\d-of-\d+$", f.url)])
    # Beside other tables, a .json file describes them; JSON Lines files are data.
    if len(tables) > 1 and not any(extension(f.url) in ("jsonl", "ndjson") for f in visible):
        tables.discard("json")
    return tables or {kind for file, kind in sniffed.items() if kind and _may_be_table(file, False)}
