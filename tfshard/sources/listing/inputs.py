"""Turns the user's files, folders and globs into input files, in natural order."""

from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from typing import Protocol

from tfshard import storage
from tfshard.errors import DataError, NotFoundError, UsageError
from tfshard.format.manifest import Manifest
from tfshard.format.names import OUR_FOLDERS, STAGING
from tfshard.format.ownership import is_adopted
from tfshard.format.selection import read_manifest
from tfshard.reader.shard_reader import locate_file, missing_shard
from tfshard.sources.detection import format_of
from tfshard.sources.input_file import InputFile
from tfshard.sources.listing.choosing import choose_inputs
from tfshard.sources.listing.doubts import TABLE_LOGS, Doubts, has_history
from tfshard.sources.listing.own_output import OwnOutput, PassedOver
from tfshard.sources.registered import source_named
from tfshard.storage import FileInfo, Store
from tfshard.storage.urls import display_url
from tfshard.tfrecord import discover

_STATS_AT_ONCE = 1000
_NO_DATA_FOLDERS = (".", "_temporary", "_spark_metadata", "beam-temp-", "__MACOSX", "__pycache__")


class ListingCheck(Protocol):
    """Follows a listing, to refuse it or warn of it at its end."""

    def add(self, each: InputFile) -> None: ...

    def check(self, passed: Iterable[PassedOver]) -> list[str]: ...


def list_inputs(
    store: Store,
    paths: Iterable[str],
    format: str | None,
    output: OwnOutput | None,
    warnings: list[str],
    replacement: ListingCheck | None = None,
) -> Iterator[InputFile]:
    """Each path in the order given. What is passed over is added to `warnings`.

    `paths` is read more than once. `replacement` is for a job that overwrites a dataset.
    """
    doubts: Doubts | None = None
    passed: list[PassedOver] = []
    for path, file in stat_all(store, paths):
        found: Iterable[InputFile]
        if file:
            root, found = storage.parent(path), [_named(store, file, format, output)]
        elif (is_folder := store.is_folder(path)) or storage.has_magic(path):
            root = path if is_folder else discover.glob_root(path)
            passed.append(PassedOver(store, output, path, root))
            found = _gathered(store, path, root, format, output, passed[-1], warnings)
        else:
            raise NotFoundError(f"{display_url(path)}: no such file or folder. Check the path.")
        doubts = doubts or Doubts(store, _common_folder(paths) or root)
        for each in found:
            if output and each.split and (shard := output.as_input(each.file)):
                each = shard
            if replacement:
                replacement.add(each)
            doubts.add(each)
            yield each
    warnings += doubts.warnings() if doubts else []
    warnings += replacement.check(passed) if replacement else []


def _common_folder(paths: Iterable[str]) -> str | None:
    """The deepest folder above all paths, if they are not all the same."""
    first, last = min(paths), max(paths)
    if first == last:
        return None
    folder = storage.parent(first)
    while not (storage.relative(first, folder) and storage.relative(last, folder)):
        if (above := storage.parent(folder)) == folder:
            break
        folder = above
    return folder


def _named(store: Store, file: FileInfo, format: str | None, output: OwnOutput | None) -> InputFile:
    if output and (shard := output.as_input(file)):
        return shard
    found = format or format_of(store, file)
    name = storage.basename(file.url) if source_named(found).is_record_per_file else ""
    return InputFile(file, found, name)


def stat_all(store: Store, urls: Iterable[str]) -> Iterator[tuple[str, FileInfo | None]]:
    remaining = iter(urls)
    with ThreadPoolExecutor(32) as pool:
        while some := list(islice(remaining, _STATS_AT_ONCE)):
            each = map if storage.is_local(some[0]) else pool.map
            yield from zip(some, each(store.stat, some), strict=True)


def _enter(url: str) -> bool:
    name = storage.basename(url)
    if name in TABLE_LOGS:
        raise has_history(storage.parent(url), TABLE_LOGS[name])
    return not name.startswith(_NO_DATA_FOLDERS) and name not in OUR_FOLDERS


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
            f"{display_url(path)} is both input and output. Give another output, or name the "
            "inputs with a glob such as *.csv."
        )
    elif store.is_folder(storage.join(path, STAGING)):
        raise DataError(f"{display_url(path)}: its job has not finished. Run that job again.")
    else:
        files = _walk(store, path, passed)
    try:
        for each in choose_inputs(
            store, passed.without_output(files), path, root, format, warnings
        ):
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
            f"{display_url(folder)} was indexed with --schema {schema}, and its files lie "
            "elsewhere. They get those types only if this job has that --schema too."
        )
    for shard, (url, file) in zip(manifest.shards, stat_all(store, urls), strict=True):
        if file is None:
            raise missing_shard(url)
        yield InputFile(file, manifest.format, split=shard.split)
