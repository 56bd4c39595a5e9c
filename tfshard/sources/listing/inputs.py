"""Turns the user's files, folders and globs into input files, in natural order."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, islice
from typing import Protocol

from tfshard import storage
from tfshard.errors import DataError, NotFoundError, UsageError
from tfshard.format.manifest import Manifest
from tfshard.format.names import STAGING
from tfshard.format.ownership import is_adopted
from tfshard.format.selection import read_manifest
from tfshard.option_values import named_split
from tfshard.reader.shard_reader import locate_file, missing_shard
from tfshard.registry import SMALL_FILES
from tfshard.sources.detection import format_of
from tfshard.sources.input_file import InputFile
from tfshard.sources.lake.finding import is_in_catalog
from tfshard.sources.listing.braces import brace_advice
from tfshard.sources.listing.choosing import FileChooser, FolderRules
from tfshard.sources.listing.input_splits import SplitRequest, in_named_split, in_splits_of_paths
from tfshard.sources.listing.lake_tables import TableLister, TableRequest, suggests_table
from tfshard.sources.listing.notes import FolderNotes, ListingNotes
from tfshard.sources.listing.own_output import OutputSkipper, OwnOutput, SkippedFiles
from tfshard.sources.listing.path_splits import PathSplits
from tfshard.sources.listing.split_names import SplitNameCheck
from tfshard.sources.listing.table_logs import DATA_FORMAT
from tfshard.sources.listing.walking import Branch, Walk, first_branch, share_out
from tfshard.sources.registered import source_named
from tfshard.storage import FileInfo, Store
from tfshard.storage.threads import map_concurrently
from tfshard.storage.urls import display_url
from tfshard.tfrecord import discover

_STATS_AT_ONCE = 1000


class ListingCheck(Protocol):
    """Is shown each input, and at the end refuses the listing or returns warnings."""

    def add(self, each: InputFile) -> None: ...

    def check(self, skipped: Iterable[SkippedFiles], /) -> list[str]: ...


def list_inputs(
    store: Store,
    paths: Iterable[str],
    format: str | None,
    output: OwnOutput | None,
    warnings: list[str],
    replacement: ListingCheck | None = None,
    tables: TableRequest | None = None,
    splits: SplitRequest | None = None,
) -> Iterator[InputFile]:
    """Yields the input files of each path in turn, and adds what it passes over to `warnings`.

    `paths` is read more than once. `replacement` is for a job that overwrites a dataset.
    """
    lister = InputLister(store, format, output, tables=tables, splits=splits)
    for each in lister.inputs_of(paths):
        if replacement:
            replacement.add(each)
        yield each
    warnings += lister.notes.warnings(store, format)
    warnings += replacement.check(lister.notes.skipped()) if replacement else []


@dataclass(frozen=True)
class FolderPart:
    """Some branches of a folder or glob whose sample has been taken."""

    path: str
    root: str
    rules: FolderRules
    branches: Sequence[Branch]
    split: str | None = None  # that the user has named for it


ListingPart = FolderPart | Iterable[str]  # or some of the user's paths


class InputLister:
    """Lists one part of a job's inputs. After about `work_limit` files, it leaves the rest.

    With a limit it may raise NeedsWholeListError. `split_root` is from the notes on the first part.
    """

    def __init__(
        self,
        store: Store,
        format: str | None,
        output: OwnOutput | None,
        work_limit: float | None = None,
        split_root: str | None = None,
        tables: TableRequest | None = None,
        splits: SplitRequest | None = None,
    ) -> None:
        self._store, self._format, self._output = store, format, output
        self._is_partial = work_limit is not None
        self._work_left = math.inf if work_limit is None else work_limit
        self._left_of_folder: FolderPart | None = None
        self._left_paths: list[str] = []
        self._splits = splits or SplitRequest()
        self._named_split: str | None = None  # of the path that is being listed
        self._datasets: dict[str, tuple[str, ...]] = {}  # the splits of folders with a manifest
        self.notes = ListingNotes()
        if split_root:
            self._read_names_below(split_root)
        self._walk: Walk | None = None
        self._may_have_links = False
        is_first = split_root is None
        self._tables = TableLister(store, format, tables or TableRequest(), is_first)

    @property
    def may_have_links(self) -> bool:
        """Whether any input so far may itself be a link."""
        return self._may_have_links or (self._walk is not None and self._walk.may_have_links)

    def inputs_of(self, part: ListingPart) -> Iterator[InputFile]:
        """Yields the input files of a part, as far as the limit allows."""
        found = self._of_folder_part(part) if isinstance(part, FolderPart) else self._of_paths(part)
        notes, head = self.notes, ""
        for each in found:
            # Of a small file, these checks heed only the folder.
            before, head = head, each.name and each.file.url.rpartition("/")[0]
            if not each.snapshot and (not head or head != before or "?" in each.file.url):
                assert notes.split_names
                folder = storage.parent(each.file.url)
                notes.table_logs.add(each, folder)
                if not self._has_asked_for_splits:
                    notes.split_names.add(each, folder)
            yield each

    def parts_left(self, most: int) -> list[ListingPart]:
        """Returns what the limit has left unlisted, in order: at most `most` parts a folder."""
        parts: list[ListingPart] = []
        if left := self._left_of_folder:
            parts += [replace(left, branches=some) for some in share_out(left.branches, most)]
        paths, step = self._left_paths, len(self._left_paths) // most + 1
        return parts + [paths[start : start + step] for start in range(0, len(paths), step)]

    @property
    def _has_asked_for_splits(self) -> bool:
        return self._splits.from_path or self._named_split is not None

    def _read_names_below(self, top: str) -> None:
        """Sets the folder below which the names in a path may be those of splits."""
        self.notes.split_names = SplitNameCheck(top)
        if self._splits.from_path:
            self.notes.path_splits = PathSplits(top, self._splits.folder_is_label)

    def _in_splits(
        self, found: Iterable[InputFile], path: str, root: str | None
    ) -> Iterable[InputFile]:
        """Gives the files of one path their splits. `root` is None for a path that is a file."""
        output, notes = self._output, self.notes
        if output and output.manifest:
            found = ((each.split and output.as_input(each.file)) or each for each in found)
        if self._named_split:
            return in_named_split(found, self._named_split, path, notes.split_warnings)
        if notes.path_splits:
            return in_splits_of_paths(
                found, root, notes.path_splits, self._datasets, output, self._store
            )
        return found

    def _of_paths(self, paths: Iterable[str]) -> Iterator[InputFile]:
        store, notes, tables = self._store, self.notes, self._tables
        stats = zip(map(named_split, paths), stat_all(store, map(str, paths)), strict=True)
        for done, (self._named_split, (path, file)) in enumerate(stats, 1):
            found: Iterable[InputFile]
            if is_in_catalog(path):
                root, found = path, tables.of_catalog(path)
            elif file:
                root, found = storage.parent(path), tables.of_metadata(file) or self._of_file(file)
                self._may_have_links = True
            elif (is_folder := store.is_folder(path)) or storage.has_magic(path):
                root = path if is_folder else discover.glob_root(path)
                found = self._of_folder(path, root)
            else:
                advice = brace_advice(path) or "Check the path."
                raise NotFoundError(f"{display_url(path)}: no such file or folder. {advice}")
            if not notes.split_names:
                self._read_names_below(_common_folder(store, paths) or root)
            yield from self._in_splits(found, path, None if file else root)
            if tables.has_tables:  # a later path may concern the same snapshot
                self._work_left = math.inf
            self._work_left -= 1
            if self._work_left <= 0:
                self._left_paths = list(islice(paths, done, None))
                return
        yield from tables.finish(notes.table_warnings)

    def _of_file(self, file: FileInfo) -> Iterable[InputFile]:
        named = _named_input(self._store, file, self._format, self._output)
        return self._tables.of_file(named) or [named]

    def _of_folder(self, path: str, root: str) -> Iterator[InputFile]:
        """Yields the inputs of a folder or glob, which starts in `root`."""
        store, output = self._store, self._output
        skipper = OutputSkipper(store, output, path, root)
        self.notes.folders.append(notes := FolderNotes(root, skipper.skipped))
        manifest = read_manifest(store, path) if path == root else None
        # A dataset of Parquet files can be made into a table in place. Its log then decides.
        if manifest and not (manifest.format == DATA_FORMAT and self._tables.is_table(path)):
            self._may_have_links = True
            self._datasets[path] = manifest.splits
            yield from _dataset_shards(store, path, manifest, notes.warnings)
            return
        if path == root:
            _check_may_walk(store, path, output)
            if live_files := self._tables.of_table_folder(path):
                yield from live_files
                return
        walk = Walk(store, path, [first_branch(path, root)], skipper.skips_folder)
        is_guess = not self._has_asked_for_splits
        chooser = FileChooser(store, path, root, self._format, notes.warnings, is_guess)
        files, skipped = skipper.without_output(walk), skipper.skipped
        head = chooser.head(files, suggests_table)
        if live_files := self._tables.of_part(path, root, head):
            yield from live_files
            return
        files = chain(head, files)
        try:
            sample, formats = chooser.sample(files)
            notes.rules = chooser.rules_for_parts(sample, formats) if self._is_partial else None
            if notes.rules:
                notes.sample = [] if formats == {SMALL_FILES} else [file.url for file in sample]
                walk.work_limit = self._work_left
                chosen = chooser.choose_part(chain(sample, files), notes.rules, notes.tally)
            else:
                chosen = chooser.choose(sample, formats, files)
            yield from self._noting(chosen, walk, notes)
        except NotFoundError as error:
            if notes.rules or skipped.formats or not (skipped.shards or skipped.others):
                raise
            if not (skipped.starts_inside and skipped.shards):
                raise NotFoundError(
                    f"{error} What it reaches in the output's folder is passed over: to read that, "
                    "name the folder or its files."
                ) from None
            self._may_have_links = True
            yield from skipped.shards  # the user can have meant nothing else

    def _of_folder_part(self, part: FolderPart) -> Iterable[InputFile]:
        self._named_split = part.split
        skipper = OutputSkipper(self._store, self._output, part.path, part.root)
        notes = FolderNotes(part.root, skipper.skipped, rules=part.rules, is_continuation=True)
        self.notes.folders.append(notes)
        walk = Walk(self._store, part.path, part.branches, skipper.skips_folder)
        walk.work_limit = self._work_left
        chooser = FileChooser(self._store, part.path, part.root, self._format, notes.warnings)
        chosen = chooser.choose_part(skipper.without_output(walk), part.rules, notes.tally)
        return self._in_splits(self._noting(chosen, walk, notes), part.path, part.root)

    def _noting(
        self, chosen: Iterable[InputFile], walk: Walk, notes: FolderNotes
    ) -> Iterator[InputFile]:
        """Passes on the inputs of a walk, and then notes how far it came."""
        self._may_have_links, self._walk = self.may_have_links, walk
        formats = notes.skipped.formats
        for each in chosen:
            formats.add(each.format)
            yield each
        self._work_left -= walk.work
        if walk.pending:
            assert notes.rules
            path, left, split = notes.skipped.path, list(walk.pending), self._named_split
            self._left_of_folder = FolderPart(path, notes.root, notes.rules, left, split)


def _common_folder(store: Store, paths: Iterable[str]) -> str | None:
    """Returns the deepest folder above all paths, or None if they are all the same."""
    first, last = min(paths), max(paths)
    if first == last:
        return None
    folder = storage.parent(first)
    while not (storage.relative(first, folder) and storage.relative(last, folder)):
        if (above := storage.parent(folder)) == folder:
            break
        folder = above
    is_glob = storage.has_magic(folder) and not store.is_folder(folder)
    return discover.glob_root(folder) if is_glob else folder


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

    def stat(url: str) -> FileInfo | None:
        return None if is_in_catalog(url) else store.stat(url)

    remaining = iter(urls)
    while some := list(islice(remaining, _STATS_AT_ONCE)):
        # Lazily, so that a URL's error comes after what the caller finds wrong with earlier ones.
        files = map(stat, some) if storage.is_local(some[0]) else map_concurrently(stat, some)
        yield from zip(some, files, strict=True)


def _check_may_walk(store: Store, folder: str, output: OwnOutput | None) -> None:
    """Refuses a folder with no manifest that is the output of this job, or of an unfinished one."""
    if output and output.is_at(folder):
        raise UsageError(
            f"{display_url(folder)} is both input and output. Give another output, or name the "
            "inputs with a glob such as *.csv."
        )
    if store.is_folder(storage.join(folder, STAGING)):
        raise DataError(f"{display_url(folder)}: its job has not finished. Run that job again.")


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
