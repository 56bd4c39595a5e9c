"""Chooses the files of a folder or glob that are its data, and warns of those it passes over."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import chain, islice

import msgspec

from tfshard import storage
from tfshard.errors import NoInputFilesError, NotFoundError, quoted
from tfshard.format.names import MANIFEST_NAME, is_named_as_our_shard
from tfshard.format.nested_datasets import find_nested
from tfshard.registry import SHARD_FORMATS, SMALL_FILES, SOURCES, TFRECORD
from tfshard.sources.detection import format_by_content, format_by_name, is_archive
from tfshard.sources.file_errors import refuse_unread_kinds
from tfshard.sources.input_file import InputFile
from tfshard.sources.listing.archives import compressed_twin_warnings, is_unpacked_among
from tfshard.sources.listing.folder_formats import (
    PAPERWORK,
    UNMIXED_FORMATS,
    archived_formats,
    formats_to_read,
    is_hidden,
    may_be_sidecar,
    may_be_table,
)
from tfshard.sources.listing.saved_datasets import (
    ARROW,
    MAP_CACHE,
    describes_saved_dataset,
    find_saved,
    only_describe_datasets,
)
from tfshard.sources.listing.table_logs import DATA_FORMAT, refuse_iceberg_log
from tfshard.storage import FileInfo, Store
from tfshard.storage.urls import display_url
from tfshard.tfrecord import discover
from tfshard.tfrecord.tfds import folder as tfds_folder

_SAMPLE_FILES = 1000  # these decide a folder's formats, since a listing may be too long to hold
_CLUTTER = re.compile(
    r"_(success|(common_)?metadata|(started|committed)_.*)|.*_\$folder\$|thumbs\.db|desktop\.ini",
    re.IGNORECASE,
)
_HASH_AFTER_COUNT = re.compile(r"(-of-\d+)-[\da-f]{16}\b")
# How the names of clutter, map caches and Iceberg's logs end, unless they start with "_".
_TELLING_ENDS = ("$", ".db", ".ini", ".arrow", ".metadata.json")
_TABLE_SHARD_FORMATS = {name for name, each in SHARD_FORMATS.items() if not each.holds_records}


class NeedsWholeListError(Exception):
    """A part of a listing has met something that can only be judged with all files at hand."""


@dataclass(frozen=True)
class FolderRules:
    """What a folder's or glob's first files decide about the choice among all of them."""

    formats: set[str]
    only_archives: bool  # those formats were found only inside archives
    some_are_named: bool  # some file has an extension of those formats


@dataclass
class ChoiceTally:
    """What was chosen and passed over in a folder or glob, or in a part of one."""

    taken: int = 0
    tables: list[str] = field(default_factory=list)  # the URLs of those that are no small files
    passed_over: int = 0
    examples: list[str] = field(default_factory=list)  # the first that were passed over
    unmixed: set[str] = field(default_factory=set)  # the formats of those that are read only alone
    has_archive: bool = False  # one that was passed over may hold a table
    archives: list[str] = field(default_factory=list)  # those not seen unpacked, among tables

    def merge(self, later: "ChoiceTally") -> None:
        self.taken += later.taken
        self.tables += later.tables
        self.passed_over += later.passed_over
        self.examples = [*self.examples, *later.examples][:3]
        self.unmixed |= later.unmixed
        self.has_archive |= later.has_archive
        self.archives += later.archives


@dataclass(frozen=True)
class FileChooser:
    """Chooses the inputs of one folder or glob."""

    store: Store
    path: str  # the folder or glob
    root: str  # that folder, or the one where the glob starts
    format: str | None  # from --format
    warnings: list[str]  # which it adds to
    guesses_splits: bool = True  # of TFRecords. If not, the caller gives them others.

    @staticmethod
    def head(files: Iterator[FileInfo], is_last: Callable[[FileInfo], bool]) -> list[FileInfo]:
        """Takes the first files, as far as one that `is_last`, but no more than a sample has."""
        head = []
        for file in islice(files, _SAMPLE_FILES):
            head.append(file)
            if is_last(file):
                break
        return head

    def sample(self, files: Iterator[FileInfo]) -> tuple[list[FileInfo], set[str]]:
        """Takes the first files, and returns them with the formats that they decide on."""
        sample = list(islice(files, _SAMPLE_FILES))
        if self.format is None:
            tfds_folder.refuse_other_formats(self.store, sample)
        return sample, {self.format} if self.format else formats_to_read(self.store, sample)

    def choose(
        self, sample: list[FileInfo], formats: set[str], files: Iterator[FileInfo]
    ) -> Iterator[InputFile]:
        """Yields the data among the sample and the other files. Raises NotFoundError if none is."""
        if len(formats) == 1 and formats <= SHARD_FORMATS.keys():
            nested = find_nested(self.store, [*sample, *files])
            sample = nested.files
            self.warnings.extend([*nested.warnings, *nested.unread_warnings(min(formats))])
        if not self.format and only_describe_datasets(self.store, sample):
            raise NoInputFilesError(
                f"{display_url(self.path)}: this saved dataset has no Arrow file. It has no rows, "
                "or was not copied whole.",
                self.path,
            )
        if formats == {TFRECORD}:
            if shards := self._choose_tfrecords(sample):
                yield from shards
                return
            if nested.warnings:
                raise NotFoundError(f"{display_url(self.path)}: {nested.warnings[0]}")
        rules, tally = self._rules(sample, formats), ChoiceTally()
        known = {file.url for file in sample}
        if ARROW in formats:
            saved = find_saved(self.store, [*sample, *files])
            self.warnings.extend(saved.warnings)
            for each in self._choose_by_format(saved.files, rules, tally, known):
                yield msgspec.structs.replace(each, split=saved.splits.get(each.file.url))
        else:
            yield from self._choose_by_format(chain(sample, files), rules, tally, known)
        if not tally.taken:
            self._refuse(sample, self._listed(tally.examples, tally.passed_over))
        self.warn_of(tally, rules)

    def rules_for_parts(self, sample: list[FileInfo], formats: set[str]) -> FolderRules | None:
        """Returns rules for `choose_part`, or None if all files must be chosen in one go."""
        if len(sample) < _SAMPLE_FILES or not formats or TFRECORD in formats:
            return None
        urls = {file.url for file in sample} if formats != {SMALL_FILES} else set()
        if any(_is_of_a_dataset(url) or is_unpacked_among(url, urls) for url in urls):
            return None
        return self._rules(sample, formats)

    def choose_part(
        self, files: Iterable[FileInfo], rules: FolderRules, tally: ChoiceTally
    ) -> Iterator[InputFile]:
        """Yields what `choose` would of some neighbouring files, or raises NeedsWholeListError.

        That holds only if no other part turns out to have one of the tally's archives unpacked.
        """
        known: set[str] = set()
        if rules.formats != {SMALL_FILES}:
            files = _outside_datasets(files, ARROW in rules.formats)
            files = _noting_archives(files, known, tally.archives)
        return self._choose_by_format(files, rules, tally, known)

    def _rules(self, sample: list[FileInfo], formats: set[str]) -> FolderRules:
        found = formats or archived_formats(self.store, sample)
        return FolderRules(found, not formats, any(format_by_name(f.url) in found for f in sample))

    def _choose_tfrecords(self, files: list[FileInfo]) -> list[InputFile]:
        shards, _ = discover.pick_shards(self.store, files)
        if not shards:
            return []
        taken = {file.url for file in shards}
        if tables := [f.url for f in files if f.url not in taken and _is_named_as_data(f.url)]:
            self._warn(f"passed over {self._listed(tables, len(tables))}, and read only TFRecords.")
        self.warnings.extend(discover.missing_members(self.store, (file.url for file in shards)))
        folders = tfds_folder.find_folders(self.store, (file.url for file in shards))
        if self.guesses_splits:
            guessed = [f for f in shards if not tfds_folder.declared_shard(folders, f.url)]
            self.warnings.extend(discover.split_warnings(guessed))
        self.warnings.extend(tfds_folder.folder_warnings(folders))
        if self.path == self.root:
            self.warnings.extend(tfds_folder.missing_shard_warnings(folders, shards))
        names = tfds_folder.with_declared_splits(folders, shards, discover.splits_of(shards))
        splits = zip(shards, names, strict=True)
        return [InputFile(file, TFRECORD, split=split) for file, split in splits]

    def _choose_by_format(
        self, files: Iterable[FileInfo], rules: FolderRules, tally: ChoiceTally, known: set[str]
    ) -> Iterator[InputFile]:
        """Yields the files that are data. It adds the tables to `known`, which has the sample."""
        formats, some_are_named = rules.formats, rules.some_are_named

        def format_of(file: FileInfo, name: str, by_name: str | None) -> str | None:
            if self.path == self.root and MAP_CACHE.fullmatch(name):
                return None  # the same rows again, as some Dataset.map left them
            if self.format == SMALL_FILES:
                return SMALL_FILES
            if name.startswith("_") and (by_name is None or may_be_sidecar(name)):
                return None  # some tool's own file, such as _manifest.json, whatever it holds
            if is_unpacked_among(file.url, known):
                return None  # the same rows again
            if self.format and not some_are_named and not PAPERWORK.fullmatch(name):
                return self.format
            is_unknown = by_name is None and SMALL_FILES not in formats
            if (is_unknown and may_be_table(file, some_are_named)) or (
                rules.only_archives and is_archive(file.url)
            ):
                return format_by_content(self.store, file)
            return by_name

        ignored = UNMIXED_FORMATS - formats  # their extensions count for nothing here
        small_file_name = self._small_file_namer(formats)
        for file in files:
            if below := small_file_name(file.url):
                tally.taken += 1
                yield InputFile(file, SMALL_FILES, below)
                continue
            name, registered = storage.basename(file.url), format_by_name(file.url)
            by_name = None if registered in ignored else registered
            if name.startswith((".", "~$")) or (by_name is None and _CLUTTER.fullmatch(name)):
                continue
            refuse_iceberg_log(file.url, self.root if self.format == DATA_FORMAT else None)
            is_manifest = name == MANIFEST_NAME and formats & _TABLE_SHARD_FORMATS
            if is_manifest and (folder := storage.parent(file.url)) != self.root:
                self._warn(f"{quoted(self._below(folder))} is an earlier output, and is read too.")
                continue
            found = format_of(file, name, by_name)
            if found is None or found not in formats:
                tally.passed_over += 1
                tally.unmixed |= ignored & {registered}
                if is_archive(file.url) and not is_unpacked_among(file.url, known):
                    tally.has_archive = formats != {SMALL_FILES}
                tally.examples += [file.url] if tally.passed_over <= 3 else []
                continue
            tally.taken += 1
            if found != SMALL_FILES:
                tally.tables.append(file.url)
                known.add(file.url)
            yield InputFile(file, found, self._below(file.url) if found == SMALL_FILES else "")

    def warn_of(self, tally: ChoiceTally, rules: FolderRules) -> None:
        """Adds the warnings about a whole folder or glob."""
        self.warnings.extend(compressed_twin_warnings(tally.tables))
        if tally.passed_over:
            is_media = rules.formats == {SMALL_FILES}
            what = "images, audio or video" if is_media else " or ".join(sorted(rules.formats))
            advice = " To read a table in an archive, name it as an input." * tally.has_archive
            for format in sorted(tally.unmixed):
                advice += f" To read the {format} files too, name them as an input of their own."
            others = self._listed(tally.examples, tally.passed_over)
            self._warn(f"passed over {others}, and read only {what}.{advice}")
        # Hugging Face puts a hash after the count, which would make each file a set of its own.
        numbered = (
            url if is_named_as_our_shard(url) else _HASH_AFTER_COUNT.sub(r"\1", url)
            for url in tally.tables
            if "-of-" in url
        )
        self.warnings.extend(discover.missing_members(self.store, numbered))

    def _small_file_namer(self, formats: set[str]) -> Callable[[str], str | None]:
        """Returns a shortcut that gives the path below the root of a file that is surely packed.

        For any file that may need a closer look, it gives None.
        """
        if formats != {SMALL_FILES}:
            return lambda url: None
        prefix = self.root.removesuffix("/") + "/"
        media = set(SOURCES[SMALL_FILES].extensions.split())
        takes_any = self.format == SMALL_FILES

        def name_of(url: str) -> str | None:
            name = url.rpartition("/")[2].lower()
            _, dot, extension = name.rpartition(".")
            if (dot and extension in media) or (takes_any and not name.endswith(_TELLING_ENDS)):
                is_plain = not name.startswith((".", "_", "~")) and "?" not in url
                return url[len(prefix) :] if is_plain and url.startswith(prefix) else None
            return None

        return name_of

    def _refuse(self, sample: list[FileInfo], passed_over: str) -> None:
        """Raises the error for a folder or glob of which no file was chosen."""
        where = display_url(self.path)
        if not passed_over:
            is_glob = self.path != self.root
            state = "it matches no file" if is_glob else "this folder holds no input file"
            raise NoInputFilesError(f"{where}: {state}. Check the path.", self.path)
        refuse_unread_kinds(self.store, sample[:20])
        raise NotFoundError(
            f"{where}: no file has a known format (found {passed_over}). Name it with "
            "--format; --format files packs any files as bytes."
        )

    def _warn(self, text: str) -> None:
        self.warnings.append(f"{display_url(self.path)}: {text}")

    def _below(self, url: str) -> str:
        return storage.relative(url, self.root) or storage.basename(url)

    def _listed(self, urls: list[str], count: int) -> str:
        """Names the first three of `count` files."""
        more = f" and {count - 3:,} more" if count > 3 else ""
        return ", ".join(quoted(self._below(url)) for url in urls[:3]) + more


def _is_of_a_dataset(url: str) -> bool:
    """Whether a file is named like a manifest or a shard, which are judged together."""
    return storage.basename(url) == MANIFEST_NAME or is_named_as_our_shard(url)


def _outside_datasets(files: Iterable[FileInfo], may_be_saved: bool) -> Iterator[FileInfo]:
    """Passes the files on, and raises NeedsWholeListError at one that may be a dataset's."""
    for file in files:
        if _is_of_a_dataset(file.url) or (may_be_saved and describes_saved_dataset(file.url)):
            raise NeedsWholeListError
        yield file


def _noting_archives(
    files: Iterable[FileInfo], known: set[str], archives: list[str]
) -> Iterator[FileInfo]:
    """Passes the files on, and adds to `archives` each that is not unpacked among `known`."""
    for file in files:
        if is_archive(file.url) and not is_unpacked_among(file.url, known):
            archives.append(file.url)
        yield file


def _is_named_as_data(url: str) -> bool:
    return not is_hidden(url) and format_by_name(url) is not None and not may_be_sidecar(url)
