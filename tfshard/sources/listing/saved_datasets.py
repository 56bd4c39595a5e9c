"""Lists what Hugging Face's `save_to_disk` writes, as its own files declare it.

A dataset's `state.json` names its Arrow files, in order. A `dataset_dict.json` names the folders of
its splits.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TypeVar

import msgspec

from tfshard import storage
from tfshard.errors import DataError, UsageError, quoted
from tfshard.option_values import SPLIT_NAME, SPLIT_RULE
from tfshard.storage import FileInfo, Store
from tfshard.storage.urls import display_url

ARROW = "arrow"
MAP_CACHE = re.compile(r"cache-[\da-f]{16}(_\d+_of_\d+)?\.arrow")  # what Dataset.map leaves
_STATE, _INFO, _SPLITS = "state.json", "dataset_info.json", "dataset_dict.json"
_MOST_JSON_BYTES = 16 << 20
_SAVE_AGAIN = "Copy the whole folder again, or name its Arrow files with a glob."
T = TypeVar("T")


class _DataFile(msgspec.Struct):
    filename: str


class _State(msgspec.Struct):
    data_files: list[_DataFile] = msgspec.field(name="_data_files")


class _DatasetDict(msgspec.Struct):
    splits: list[str]


@dataclass
class SavedDatasets:
    """A listing in which each saved dataset has only its own data files, in their order."""

    files: list[FileInfo] = field(default_factory=list)
    splits: dict[str, str] = field(default_factory=dict)  # by URL, where one is declared
    warnings: list[str] = field(default_factory=list)


def describes_saved_dataset(url: str) -> bool:
    return storage.basename(url) in (_STATE, _SPLITS)


def only_describe_datasets(store: Store, files: Sequence[FileInfo]) -> bool:
    """Whether these are just the JSON files of saved datasets. One without rows has no other."""
    if not all(storage.basename(file.url) in (_STATE, _INFO, _SPLITS) for file in files):
        return False
    states = [file for file in files if storage.basename(file.url) == _STATE]
    try:
        return bool([_decoded(store, file, _State) for file in states])
    except DataError:  # a table of the user's that has this name
        return False


def find_saved(store: Store, files: Sequence[FileInfo]) -> SavedDatasets:
    """Follows the saved datasets whose JSON files are among these. Other files stay as they are."""
    by_url, found = {file.url: file for file in files}, SavedDatasets()
    split_by_folder: dict[str, str] = {}
    members: dict[str, list[FileInfo]] = {}  # by a dataset's folder
    side_files: set[str] = set()
    dict_folders: set[str] = set()
    for file in files:
        folder, name = storage.parent(file.url), storage.basename(file.url)
        if name == _STATE and (info := storage.join(folder, _INFO)) in by_url:
            members[folder] = _data_files(store, file, by_url)
            side_files |= {file.url, info}
        elif name == _SPLITS:
            split_by_folder |= _split_folders(store, file, found.warnings)
            side_files.add(file.url)
            dict_folders.add(folder)
    # A split that an earlier save left behind is no longer a part of its DatasetDict.
    stale = {f for f in members if storage.parent(f) in dict_folders and f not in split_by_folder}
    expected = side_files.union(
        file.url for folder, own in members.items() if folder not in stale for file in own
    )
    strays, placed = [], set(stale)
    for file in files:
        if (folder := storage.parent(file.url)) not in members:
            found.files += [] if file.url in side_files else [file]
            continue
        name = storage.basename(file.url)
        if not (file.url in expected or MAP_CACHE.fullmatch(name) or name.startswith(".")):
            strays.append(file.url)
        if folder not in placed:
            placed.add(folder)
            found.files += members[folder]
    for file in found.files if split_by_folder else ():
        if split := split_by_folder.get(storage.parent(file.url)):
            found.splits[file.url] = split
    if strays:
        more = f" and {len(strays) - 1:,} more" if len(strays) > 1 else ""
        found.warnings.append(
            f"passed over {display_url(strays[0])}{more}, which the saved dataset does not list."
        )
    return found


def as_split_names(given: Sequence[str], owner: str, warnings: list[str]) -> list[str]:
    """Returns names that splits may have here, and warns of each that it has to change."""
    names = [re.sub(r"\W", "_", name, flags=re.ASCII).lstrip("_") for name in given]
    taken: set[str] = set()
    for old, new in zip(given, names, strict=True):
        if not SPLIT_NAME.fullmatch(new) or new.lower() in taken:
            raise UsageError(
                f"{owner}: the split {quoted(old)} needs a name of its own, of {SPLIT_RULE}. "
                'Name the splits yourself, as in {"train": A, "test": B}.'
            )
        taken.add(new.lower())
        if new != old:
            warnings.append(f"{owner}: its split {quoted(old)} is named {quoted(new)}.")
    return names


def _data_files(store: Store, state: FileInfo, listed: dict[str, FileInfo]) -> list[FileInfo]:
    """Returns the listed ones of a dataset's files. A glob may have left others out."""
    folder, files = storage.parent(state.url), []
    for each in _decoded(store, state, _State).data_files:
        url = _entry_url(folder, each.filename, state)
        if url in listed:
            files.append(listed[url])
        elif store.stat(url) is None:
            raise _missing_error(url, state)
    return files


def _split_folders(store: Store, file: FileInfo, warnings: list[str]) -> dict[str, str]:
    """Returns the split of each folder that a dataset_dict.json names."""
    given, folder = _decoded(store, file, _DatasetDict).splits, storage.parent(file.url)
    folders = [_entry_url(folder, name, file) for name in given]
    for state in (storage.join(each, _STATE) for each in folders):
        if store.stat(state) is None:
            raise _missing_error(state, file)
    return dict(zip(folders, as_split_names(given, display_url(folder), warnings), strict=True))


def _entry_url(folder: str, name: str, source: FileInfo) -> str:
    if "\0" in name or {"", ".", ".."}.intersection(name.split("/")):
        raise DataError(
            f"{display_url(source.url)}: expected a name inside its folder, found {quoted(name)}. "
            f"{_SAVE_AGAIN}"
        )
    return storage.join(folder, name)


def _decoded(store: Store, file: FileInfo, kind: type[T]) -> T:
    problem = f"it has over {_MOST_JSON_BYTES >> 20} MiB"
    if file.size <= _MOST_JSON_BYTES:
        try:
            text = store.read_bytes(file.url).decode("utf-8-sig")
            return msgspec.json.decode(text, type=kind)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            problem = quoted(str(error), 200)
    raise DataError(
        f"{display_url(file.url)}: this is not what save_to_disk writes ({problem}). {_SAVE_AGAIN}"
    )


def _missing_error(url: str, source: FileInfo) -> DataError:
    return DataError(
        f"{display_url(url)} is missing, although {storage.basename(source.url)} lists it. "
        f"{_SAVE_AGAIN}"
    )
