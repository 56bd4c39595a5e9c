"""Finds and reads the files that describe a TFDS folder: its features, class names and splits."""

import json
import re
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from typing import Any, NamedTuple

from tfshard import storage
from tfshard.amounts import counted
from tfshard.errors import DataError, StorageError, quoted
from tfshard.format.commits import digest_of
from tfshard.format.names import is_named_as_our_shard
from tfshard.option_values import SPLIT_NAME, SPLIT_RULE
from tfshard.storage import FileInfo, Store
from tfshard.storage.threads import map_concurrently
from tfshard.storage.urls import display_url
from tfshard.tfrecord.tfds.features_json import DeclaredFeature, declared_features, is_features_json

FEATURES_NAME, INFO_NAME = "features.json", "dataset_info.json"

_MOST_BYTES = 64 << 20  # of a side file
_TFRECORD = "tfrecord"  # as TFDS names that file format
_DEFAULT_TEMPLATE = "{DATASET}-{SPLIT}.{FILEFORMAT}-{SHARD_X_OF_Y}"
_SIDE_FILE = re.compile(r"(features|dataset_info|.*\.image)\.json|.*\.labels\.txt|LICENSE")


class DeclaredShard(NamedTuple):
    split: str
    records: int


@dataclass(frozen=True)
class TfdsFolder:
    """What the side files of one version of a TFDS dataset declare."""

    url: str
    features: tuple[DeclaredFeature, ...]
    shards: Mapping[str, DeclaredShard]  # by file name; empty without a dataset_info.json
    file_format: str = _TFRECORD
    renamed_splits: Mapping[str, str] = field(default_factory=dict)  # ours, by the name in TFDS

    @property
    def features_file(self) -> str:
        return display_url(storage.join(self.url, FEATURES_NAME))

    def shard(self, url: str) -> DeclaredShard | None:
        return self.shards.get(storage.basename(url))


def miscount(url: str, declared: int, found: int) -> str:
    """Returns the message for a shard that has another number of records than is declared."""
    return (
        f"{display_url(url)}: {INFO_NAME} gives it {counted(declared, 'record')}, and {found:,} "
        "were found."
    )


def check_count(folders: Mapping[str, TfdsFolder], url: str, found: int) -> None:
    """Raises DataError for a miscounted shard. Nothing else shows a cut between two records."""
    shard = declared_shard(folders, url)
    require_count(url, shard.records if shard else None, found)


def require_count(url: str, declared: int | None, found: int) -> None:
    if declared is not None and declared != found:
        raise DataError(
            f"{miscount(url, declared, found)} Restore the file. If it is meant to be so, rename "
            f"{INFO_NAME}, or make a copy with tfshard convert --max-bad-rows 1."
        )


def declared_shard(folders: Mapping[str, TfdsFolder], url: str) -> DeclaredShard | None:
    folder = folders.get(storage.parent(url))
    return folder.shard(url) if folder else None


def find_folders(store: Store, urls: Iterable[str]) -> dict[str, TfdsFolder]:
    """Returns the TFDS folders, by URL, that these files lie in."""
    parents = dict.fromkeys(storage.parent(url) for url in urls if not is_named_as_our_shard(url))
    found = map_concurrently(lambda url: read_folder(store, url), parents)
    return {folder.url: folder for folder in found if folder}


def side_files(store: Store, urls: Collection[str]) -> set[str]:
    """Returns those of these files that TFDS has written to describe its shards."""
    parents = {storage.parent(url) for url in urls if storage.basename(url) == FEATURES_NAME}
    folders = {url for url in parents if read_without_labels(store, url)}
    return {
        url
        for url in urls
        if storage.parent(url) in folders and _SIDE_FILE.fullmatch(storage.basename(url))
    }


def refuse_other_formats(store: Store, files: Collection[FileInfo]) -> None:
    """Raises DataError if these are the files of a TFDS folder that holds no TFRecords."""
    if any(".tfrecord" in storage.basename(file.url) for file in files):
        return
    for file in (f for f in files if storage.basename(f.url) == FEATURES_NAME):
        folder = read_without_labels(store, storage.parent(file.url))
        if folder is None or folder.file_format == _TFRECORD:
            continue
        if any(f".{folder.file_format}-" in storage.basename(each.url) for each in files):
            raise DataError(
                f"{display_url(folder.url)}: this TFDS dataset is stored as "
                f"{quoted(folder.file_format)}, and tfshard reads those stored as TFRecords. "
                "Prepare it again in another data_dir, with file_format='tfrecord'."
            )


def with_declared_splits(
    folders: Mapping[str, TfdsFolder], files: Iterable[FileInfo], guessed: Iterable[str]
) -> list[str]:
    """Returns each file's split: the declared one, or else the one that was guessed."""
    pairs = zip((declared_shard(folders, file.url) for file in files), guessed, strict=True)
    return [shard.split if shard else split for shard, split in pairs]


def folder_warnings(folders: Mapping[str, TfdsFolder]) -> list[str]:
    """Warns of renamed splits, and of several versions of a dataset, which repeat its records."""
    by_dataset: dict[str, list[str]] = {}
    for url in folders:
        if re.fullmatch(r"\d+\.\d+\.\d+", version := storage.basename(url)):
            by_dataset.setdefault(storage.parent(url), []).append(version)
    renamed = [
        f"{display_url(folder.url)}: the split {quoted(name)} is named {quoted(ours)}, as a "
        f"split's name is {SPLIT_RULE}."
        for folder in folders.values()
        for name, ours in folder.renamed_splits.items()
    ]
    return renamed + [
        f"{display_url(url)} has {len(versions)} versions, and the records of all are read. To "
        f"read one, name its folder, as in {display_url(storage.join(url, versions[-1]))}."
        for url, versions in by_dataset.items()
        if len(versions) > 1
    ]


def missing_shard_warnings(
    folders: Mapping[str, TfdsFolder], files: Iterable[FileInfo]
) -> list[str]:
    """Warns of the declared shards that are missing, unless the others' names show that."""
    present = {file.url for file in files}
    warnings = []
    for folder in folders.values():
        found = {
            s.split for n, s in folder.shards.items() if storage.join(folder.url, n) in present
        }
        missing = [
            name
            for name, shard in folder.shards.items()
            if storage.join(folder.url, name) not in present
            and not (shard.split in found and "-of-" in name)
        ]
        if missing:
            warnings.append(
                f"{display_url(folder.url)} lacks {counted(len(missing), 'file')} that its "
                f"{INFO_NAME} lists, such as {quoted(missing[0], 200)}."
            )
    return warnings


def side_file_digests(folders: Mapping[str, TfdsFolder]) -> dict[str, str]:
    """Returns a digest of each folder's types and class names, by the folder's real URL."""
    return {
        storage.real_url(url): digest_of(
            json.dumps([each.feature.to_dict() for each in folder.features if each.feature])
        )[:16]
        for url, folder in folders.items()
    }


def declared_split_finder(store: Store) -> Callable[[str], str | None]:
    """Returns a function that gives a file's declared split. It looks once at each folder."""
    folder_at = lru_cache(256)(partial(read_without_labels, store))

    def find(url: str) -> str | None:
        folder = None if is_named_as_our_shard(url) else folder_at(storage.parent(url))
        shard = folder.shard(url) if folder else None
        return shard.split if shard else None

    return find


def read_folder(store: Store, url: str) -> TfdsFolder | None:
    """Reads a folder's side files. Returns None if it has no features.json of TFDS's."""
    if (parsed := read_without_labels(store, url)) is None:
        return None
    features = map_concurrently(lambda each: _with_labels(store, url, each), parsed.features)
    return replace(parsed, features=tuple(features))


def read_without_labels(store: Store, url: str) -> TfdsFolder | None:
    """Works as `read_folder`, but leaves the class names out, and parses a folder only once."""
    try:
        features = store.stat(storage.join(url, FEATURES_NAME))
    except StorageError:
        return None  # the user did not name this file, and may have leave to read only the shards
    if features is None:
        return None
    return _parsed(url, features, store.stat(storage.join(url, INFO_NAME)), _UnkeyedStore(store))


@dataclass(frozen=True)
class _UnkeyedStore:
    """Passes a Store through a cache without being part of its key."""

    store: Store = field(compare=False)


@lru_cache(8)  # each of a folder's many shards asks for it; a FileInfo includes the version
def _parsed(
    url: str, features: FileInfo, info: FileInfo | None, through: _UnkeyedStore
) -> TfdsFolder | None:
    try:
        plain = _read_json(through.store, features)
    except DataError:
        if info is None:  # nothing says that it was ever TFDS's
            return None
        raise
    if not is_features_json(plain):
        return None
    try:
        folder = TfdsFolder(url, tuple(declared_features(plain)), {})
    except ValueError as error:
        raise _damaged(features, f"it declares no features as TFDS does ({error})") from None
    if info is None:
        return folder
    try:
        return _with_info(folder, _read_json(through.store, info))
    except (KeyError, TypeError, ValueError, AttributeError, OverflowError) as error:
        raise _damaged(info, f"it declares no splits as TFDS does ({error!r})") from None


def _damaged(file: FileInfo, problem: str) -> DataError:
    advice = "Restore it, or rename it to read the records without it."
    return DataError(f"{display_url(file.url)}: {problem}. {advice}")


def _read_text(store: Store, file: FileInfo) -> str:
    if file.size > _MOST_BYTES:
        raise _damaged(file, f"it is larger than the limit of {_MOST_BYTES:,} bytes")
    data = store.read_bytes(file)
    try:
        return data.decode(json.detect_encoding(data))  # which also heeds a byte order mark
    except UnicodeError:
        raise _damaged(file, "it is not UTF-8 text") from None


def _read_json(store: Store, file: FileInfo) -> Any:
    try:
        return json.loads(_read_text(store, file))
    except (ValueError, RecursionError) as error:
        raise _damaged(file, f"it is not valid JSON ({error})") from None


def _with_info(folder: TfdsFolder, info: Any) -> TfdsFolder:
    shards, names = {}, dict[str, str]()
    for split in info.get("splits", ()):
        # It becomes a part of our files' names, and TFDS allows a hyphen too.
        ours = split["name"].replace("-", "_")
        if not SPLIT_NAME.fullmatch(ours) or ours in names.values():
            raise ValueError(f"{quoted(ours)} is given twice, or is not {SPLIT_RULE}")
        names[split["name"]] = ours
        lengths = [int(length) for length in split.get("shardLengths", ())]
        if not 0 <= min(lengths, default=0) <= sum(lengths) < 2**62:
            raise ValueError("a shard's length is out of range")
        template = split.get("filepathTemplate") or _DEFAULT_TEMPLATE
        for key, value in [("DATASET", info["name"]), ("SPLIT", split["name"])]:
            template = template.replace(f"{{{key}}}", value)
        template = template.replace("{FILEFORMAT}", _TFRECORD)
        template = template.replace("{SHARD_X_OF_Y}", "{SHARD_INDEX}-of-{NUM_SHARDS}")
        digits = max(5, len(str(len(lengths))))
        template = template.replace("{NUM_SHARDS}", f"{len(lengths):0{digits}}")
        for number, length in enumerate(lengths):
            name = template.replace("{SHARD_INDEX}", f"{number:0{digits}}")
            shards[name] = DeclaredShard(ours, length)
    renamed = {name: ours for name, ours in names.items() if name != ours}
    return replace(
        folder,
        shards=shards,
        renamed_splits=renamed,
        file_format=str(info.get("fileFormat") or _TFRECORD),
    )


def _with_labels(store: Store, url: str, declared: DeclaredFeature) -> DeclaredFeature:
    if not (declared.feature and declared.labels_file and declared.labels_file.isprintable()):
        return declared
    if (file := store.stat(storage.join(url, declared.labels_file))) is None:
        return declared
    lines = _read_text(store, file).replace("\r\n", "\n").replace("\r", "\n").split("\n")
    names = tuple(filter(None, map(str.strip, lines)))
    if declared.classes not in (0, len(names)):
        # With a name missing, each later one would stand for another class's number.
        found = f"it has {counted(len(names), 'name')}"
        raise _damaged(file, f"{found}, and {FEATURES_NAME} gives {declared.classes:,} classes")
    return declared._replace(feature=replace(declared.feature, labels=names or None))
