"""Turns the user's files, folders and globs into input files, in natural order."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import chain, islice

from tfshard import storage
from tfshard.dataset import discover
from tfshard.dataset.manifest import Manifest
from tfshard.dataset.nested import find_nested
from tfshard.dataset.opening import read_manifest
from tfshard.dataset.ownership import SIDE_FOLDERS, STAGING, is_adopted
from tfshard.dataset.shard_reader import locate_file
from tfshard.errors import DataError, NotFoundError, UsageError, quoted
from tfshard.sources.doubts import ICEBERG_LOG, TABLE_LOGS, Doubts, has_history, missing_members
from tfshard.sources.formats import extension, format_by_content, format_by_name, format_of
from tfshard.sources.input_file import InputFile
from tfshard.sources.own_output import OwnOutput, PassedOver, refuse_to_lose_shards
from tfshard.storage import FileInfo, Store
from tfshard.storage.urls import shown

_SAMPLE = 1000  # files that tell what a folder is: a listing may be too long to hold
_PAPERWORK = re.compile(r"(readme|licen[cs]e|notice|changelog|authors|citation)\b.*", re.IGNORECASE)
_CLUTTER = re.compile(
    r"_(success|(common_)?metadata|(started|committed)_.*)|.*_\$folder\$|thumbs\.db|desktop\.ini",
    re.IGNORECASE,
)
_NO_DATA_FOLDERS = (".", "_temporary", "_spark_metadata", "beam-temp-", "__MACOSX", "__pycache__")
_MAP_CACHE = re.compile(r"cache-[\da-f]{16}(_\d+_of_\d+)?\.arrow")  # Hugging Face's


def list_inputs(
    store: Store,
    paths: Sequence[str],
    format: str | None,
    output: OwnOutput | None,
    warnings: list[str],
    replaced_by: Sequence[str] = (),
) -> Iterator[InputFile]:
    """Each path in the order given. What is passed over is added to `warnings`.

    `replaced_by` are all paths of a job that overwrites the output.
    """
    doubts: Doubts | None = None
    passed: list[PassedOver] = []
    own_shards: set[str] = set()
    for path, file in stat_all(store, paths):
        found: Iterable[InputFile]
        if file:
            root, found = storage.parent(path), [_named(store, file, format, output)]
        elif (is_folder := store.is_folder(path)) or storage.has_magic(path):
            root = path if is_folder else discover.glob_root(path)
            passed.append(PassedOver(store, output, path, root))
            found = _gathered(store, path, root, format, output, passed[-1], warnings)
        else:
            raise NotFoundError(f"{shown(path)}: no such file or folder. Check the path.")
        doubts = doubts or Doubts(store, root if len(paths) == 1 else _common_folder(paths))
        for each in found:
            if output and each.split and (shard := output.as_input(each.file)):
                each = shard
                own_shards.add(each.file.url)
            doubts.add(each)
            yield each
    warnings += doubts.warnings() if doubts else []
    if output and replaced_by:
        refuse_to_lose_shards(output, replaced_by, passed, own_shards)


def _common_folder(paths: Sequence[str]) -> str:
    first, last, folder = min(paths), max(paths), storage.parent(paths[0])
    while not (storage.relative(first, folder) and storage.relative(last, folder)):
        if (above := storage.parent(folder)) == folder:
            break
        folder = above
    return folder


def _named(store: Store, file: FileInfo, format: str | None, output: OwnOutput | None) -> InputFile:
    if output and (shard := output.as_input(file)):
        return shard
    found = format or format_of(store, file)
    return InputFile(file, found, storage.basename(file.url) if found == "files" else "")


def stat_all(store: Store, urls: Iterable[str]) -> Iterator[tuple[str, FileInfo | None]]:
    remaining = iter(urls)
    with ThreadPoolExecutor(32) as pool:
        while some := list(islice(remaining, _SAMPLE)):
            each = map if storage.is_local(some[0]) else pool.map
            yield from zip(some, each(store.stat, some), strict=True)


def _enter(url: str) -> bool:
    name = storage.basename(url)
    if name in TABLE_LOGS:
        raise has_history(storage.parent(url), TABLE_LOGS[name])
    return not name.startswith(_NO_DATA_FOLDERS) and name not in (STAGING, *SIDE_FOLDERS)


def _walk(store: Store, folder: str, passed: PassedOver) -> Iterator[FileInfo]:
    return store.walk(folder, lambda url: _enter(url) and not passed.skips_folder(url))


def _glob(store: Store, pattern: str, passed: PassedOver) -> Iterator[FileInfo]:
    walked = "\0"
    reaches = discover.wildcard_reach(pattern, _enter)
    for url, file in stat_all(store, store.glob(pattern)):
        # `**` matches a folder and then what is in it.
        if url.startswith(walked + "/") or not reaches(storage.parent(url) if file else url):
            continue
        if file:
            yield file
        else:
            walked = url
            yield from () if passed.skips_folder(url) else _walk(store, url, passed)


def _gathered(
    store: Store,
    path: str,
    root: str,
    format: str | None,
    output: OwnOutput | None,
    passed: PassedOver,
    warnings: list[str],
) -> Iterator[InputFile]:
    """The inputs of a folder or glob. `root` is that folder, or the one where the glob starts."""
    if path != root:
        files = _glob(store, path, passed)
    elif manifest := read_manifest(store, path):
        yield from _shards(store, path, manifest, warnings)
        return
    elif output and output.is_at(path):
        raise UsageError(
            f"{shown(path)} is both input and output. Give another output, or name the inputs "
            "with a glob such as *.csv."
        )
    elif store.is_folder(storage.join(path, STAGING)):
        raise DataError(f"{shown(path)}: its job has not finished. Run that job again.")
    else:
        files = _walk(store, path, passed)
    try:
        for each in _choose(store, passed.without_output(files), path, root, format, warnings):
            passed.formats.add(each.format)
            yield each
    except NotFoundError as error:
        if passed.formats or not (passed.shards or passed.others):
            raise
        if not (passed.starts_inside and passed.shards):
            raise NotFoundError(
                f"{error} What it reaches in the output's folder is passed over: to read that, "
                "name the folder or its files."
            ) from None
        yield from passed.shards  # it can mean nothing else
    warnings += passed.warnings()


def _shards(
    store: Store, folder: str, manifest: Manifest, warnings: list[str]
) -> Iterator[InputFile]:
    """The shards of a dataset."""
    urls = [locate_file(folder, shard.path) for shard in manifest.shards]
    # A shard's types are found in the manifest beside it.
    apart = any(storage.parent(url) != folder for url in urls)
    if apart and is_adopted(manifest) and (schema := manifest.options.get("schema")):
        warnings.append(
            f"{shown(folder)} was indexed with --schema {schema}, and its files lie elsewhere. "
            "They get those types only if this job has that --schema too."
        )
    for shard, (url, file) in zip(manifest.shards, stat_all(store, urls), strict=True):
        if file is None:
            raise NotFoundError(f"{shown(url)}: this shard is missing. Restore it.")
        yield InputFile(file, manifest.format, split=shard.split)


def _choose(
    store: Store,
    files: Iterator[FileInfo],
    path: str,
    root: str,
    format: str | None,
    warnings: list[str],
) -> Iterator[InputFile]:
    """The files of a folder or glob that are its data."""
    sample = list(islice(files, _SAMPLE))
    kinds = {format} if format else _kinds(store, sample)
    if kinds == {"tfrecord"}:
        sample += files
        nested = find_nested(store, sample)
        sample = nested.files
        warnings += nested.warnings
        shards, _ = discover.sift(store, sample)
        if shards:
            rest = {file.url for file in sample} - {file.url for file in shards}
            if tables := [file.url for file in sample if file.url in rest and _is_data(file.url)]:
                others = _some([_below(url, root) for url in tables[:3]], len(tables))
                warnings.append(f"{shown(path)}: passed over {others}, and read only TFRecords.")
            warnings += discover.missing_members(file.url for file in shards)
            warnings += discover.split_warnings(shards)
            for file, split in zip(shards, discover.splits_of(shards), strict=True):
                yield InputFile(file, "tfrecord", split=split)
            return
        if nested.warnings:
            raise NotFoundError(f"{shown(path)}: {nested.warnings[0]}")
    named = any(format_by_name(file.url) in kinds for file in sample)
    taken, left, examples, tables = 0, 0, [], []
    for file in chain(sample, files):
        name = storage.basename(file.url)
        found = format_by_name(file.url)
        if name.startswith((".", "~$")) or (found is None and _CLUTTER.fullmatch(name)):
            continue
        if name.endswith(".metadata.json") and (log := ICEBERG_LOG.fullmatch(file.url)):
            raise has_history(log[1], "an Iceberg")
        if name == "_manifest.json" and "parquet" in kinds and storage.parent(file.url) != root:
            inner = quoted(_below(storage.parent(file.url), root))
            warnings.append(f"{shown(path)}: {inner} is an earlier output, and is read too.")
            continue
        if name.startswith("_") and extension(name) == "json" and format != "files":
            found = None  # such as _manifest.json
        elif found == "arrow" and path == root and _MAP_CACHE.fullmatch(name):
            found = None  # the same rows again, as some Dataset.map left them
        elif name.startswith("_") and found is None and format != "files":
            pass  # some tool's own file, whatever its content looks like
        elif format == "files" or (format and not named and not _PAPERWORK.fullmatch(name)):
            found = format
        elif found is None and "files" not in kinds and _may_be_table(file, named):
            found = format_by_content(store, file)
        if found is not None and found in kinds:
            taken += 1
            below = storage.relative(file.url, root) or name if found == "files" else ""
            tables += [] if found == "files" else [file.url]
            yield InputFile(file, found, below)
        else:
            left += 1
            examples += [_below(file.url, root)] if left <= 3 else []
    others = _some(examples, left)
    if not taken and not left:
        state = "it matches no file" if path != root else "this folder holds no input file"
        raise NotFoundError(f"{shown(path)}: {state}. Check the path.")
    if not taken:
        raise NotFoundError(
            f"{shown(path)}: no file has a known format (found {others}). Name it with --format; "
            "--format files packs any files as bytes."
        )
    if left:
        what = "images, audio or video" if kinds == {"files"} else " or ".join(sorted(kinds))
        warnings.append(f"{shown(path)}: passed over {others}, and read only {what}.")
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


def _kinds(store: Store, sample: list[FileInfo]) -> set[str]:
    visible = [file for file in sample if not storage.basename(file.url).startswith(".")]
    named = Counter(format_by_name(file.url) for file in visible)
    tables = {kind for kind in named if kind not in (None, "files")}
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
    # Beside other tables, a .json file describes them; JSON Lines files are data.
    if len(tables) > 1 and not any(extension(f.url) in ("jsonl", "ndjson") for f in visible):
        tables.discard("json")
    return tables or {kind for file, kind in sniffed.items() if kind and _may_be_table(file, False)}
