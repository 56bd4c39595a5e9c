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
from tfshard.sources.listing.choosing import FileChooser
from tfshard.sources.listing.own_output import OwnOutput, SkippedOutput
from tfshard.sources.listing.split_names import SplitNameCheck
from tfshard.sources.listing.table_logs import TableLogCheck, refuse_log_folder
from tfshard.sources.registered import source_named
from tfshard.storage import FileInfo, Store
from tfshard.storage.urls import display_url
from tfshard.tfrecord import discover

_STATS_AT_ONCE = 1000
_NO_DATA_FOLDERS = (".", "_temporary", "_spark_metadata", "beam-temp-", "__MACOSX", "__pycache__")


class ListingCheck(Protocol):
    """Is shown each input, and at the end refuses the listing or returns warnings."""

    def add(self, each: InputFile) -> None: ...

    def check(self, skipped: Iterable[SkippedOutput], /) -> list[str]: ...


def list_inputs(
    store: Store,
    paths: Iterable[str],
    format: str | None,
    output: OwnOutput | None,
    warnings: list[str],
    replacement: ListingCheck | None = None,
) -> Iterator[InputFile]:
    """Yields the input files of each path in turn, and adds what it passes over to `warnings`.

    `paths` is read more than once. `replacement` is for a job that overwrites a dataset.
    """
    table_logs = TableLogCheck(store)
    split_names: SplitNameCheck | None = None
    skipped: list[SkippedOutput] = []
    for path, file in stat_all(store, paths):
        found: Iterable[InputFile]
        if file:
            root, found = storage.parent(path), [_named_input(store, file, format, output)]
        elif (is_folder := store.is_folder(path)) or storage.has_magic(path):
            root = path if is_folder else discover.glob_root(path)
            skipped.append(SkippedOutput(store, output, path, root))
            found = _folder_inputs(store, path, root, format, output, skipped[-1], warnings)
        else:
            raise NotFoundError(f"{display_url(path)}: no such file or folder. Check the path.")
        split_names = split_names or SplitNameCheck(_common_folder(paths) or root)
        head = ""
        for each in found:
            if output and each.split and (shard := output.as_input(each.file)):
                each = shard
            if replacement:
                replacement.add(each)
            # Of a small file, these checks heed only the folder.
            before, head = head, each.name and each.file.url.rpartition("/")[0]
            if not head or head != before or "?" in each.file.url:
                folder = storage.parent(each.file.url)
                table_logs.add(each, folder)
                split_names.add(each, folder)
            yield each
    warnings += table_logs.warnings()
    warnings += split_names.warnings() if split_names else []
    warnings += replacement.check(skipped) if replacement else []


def _common_folder(paths: Iterable[str]) -> str | None:
    """Returns the deepest folder above all paths, or None if they are all the same."""
    first, last = min(paths), max(paths)
    if first == last:
        return None
    folder = storage.parent(first)
    while not (storage.relative(first, folder) and storage.relative(last, folder)):
        if (above := storage.parent(folder)) == folder:
            break
        folder = above
    return folder


def _named_input(
    store: Store, file: FileInfo, format: str | None, output: OwnOutput | None
) -> InputFile:
    if output and (shard := output.as_input(file)):
        return shard
    found = format or format_of(store, file)
    name = storage.basename(file.url) if source_named(found).is_record_per_file else ""
    return InputFile(file, found, name)


def stat_all(store: Store, urls: Iterable[str]) -> Iterator[tuple[str, FileInfo | None]]:
    """Yields each URL with its file, or with None if it is no file. Remote requests overlap."""
    remaining = iter(urls)
    with ThreadPoolExecutor(32) as pool:
        while some := list(islice(remaining, _STATS_AT_ONCE)):
            each = map if storage.is_local(some[0]) else pool.map
            yield from zip(some, each(store.stat, some), strict=True)


def _may_enter(url: str) -> bool:
    """Whether a folder may hold data. Raises if it is a table's log."""
    name = storage.basename(url)
    refuse_log_folder(url)
    return not name.startswith(_NO_DATA_FOLDERS) and name not in OUR_FOLDERS


def _walk(store: Store, folder: str, skipped: SkippedOutput) -> Iterator[FileInfo]:
    return store.walk(folder, lambda url: _may_enter(url) and not skipped.skips_folder(url))


def _glob(store: Store, pattern: str, skipped: SkippedOutput) -> Iterator[FileInfo]:
    walked = "\0"
    reaches = discover.wildcard_reach(pattern, _may_enter)
    for url, file in stat_all(store, store.glob(pattern)):
        # `**` matches a folder and then what is in it.
        if url.startswith(walked + "/") or not reaches(storage.parent(url) if file else url):
            continue
        if file:
            yield file
        else:
            walked = url
            yield from () if skipped.skips_folder(url) else _walk(store, url, skipped)


def _folder_inputs(
    store: Store,
    path: str,
    root: str,
    format: str | None,
    output: OwnOutput | None,
    skipped: SkippedOutput,
    warnings: list[str],
) -> Iterator[InputFile]:
    """Yields the inputs of a folder or glob. `root` is that folder, or where the glob starts."""
    if path != root:
        files = _glob(store, path, skipped)
    elif manifest := read_manifest(store, path):
        yield from _dataset_shards(store, path, manifest, warnings)
        return
    elif output and output.is_at(path):
        raise UsageError(
            f"{display_url(path)} is both input and output. Give another output, or name the "
            "inputs with a glob such as *.csv."
        )
    elif store.is_folder(storage.join(path, STAGING)):
        raise DataError(f"{display_url(path)}: its job has not finished. Run that job again.")
    else:
        files = _walk(store, path, skipped)
    chooser = FileChooser(store, path, root, format, warnings)
    try:
        for each in chooser.choose(skipped.without_output(files)):
            skipped.formats.add(each.format)
            yield each
    except NotFoundError as error:
        if skipped.formats or not (skipped.shards or skipped.others):
            raise
        if not (skipped.starts_inside and skipped.shards):
            raise NotFoundError(
                f"{error} What it reaches in the output's folder is passed over: to read that, "
                "name the folder or its files."
            ) from None
        yield from skipped.shards  # the user can have meant nothing else
    warnings += skipped.warnings()


def _dataset_shards(
    store: Store, folder: str, manifest: Manifest, warnings: list[str]
) -> Iterator[InputFile]:
    """Yields the shards that a manifest lists, each with its split."""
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
