"""Takes each input's split from its path, for --split-from-path. docs/preparing.md has the rule."""

import re
from collections.abc import Iterable
from functools import lru_cache

from tfshard import storage
from tfshard.errors import UsageError, quoted
from tfshard.option_values import SPLIT_NAME
from tfshard.sources.input_file import InputFile
from tfshard.sources.registered import source_named
from tfshard.storage.urls import display_url
from tfshard.tfrecord import discover

NAME_OUTRIGHT = (
    'name the splits yourself, as in tfshard.convert({"train": A, "test": B}, OUTPUT) or under '
    "`inputs` in a job file"
)
# As the Hugging Face Hub names a split's files, such as test_matched-00000-of-00002.parquet.
_HUB_SHARD = re.compile(r"(\w+)-\d{5}-of-\d{5}(?:-[\da-f]{16})?\.parquet", re.ASCII)
_ANY_SHARDS = ("data", "dataset", "output", "part", "shard")  # as other tools call theirs
_HIVE_FOLDER = re.compile(r"([^=]+)=(.*)", re.DOTALL)


class PathSplits:
    """Reads the names below `top`, the deepest folder that holds all of a job's inputs.

    Each part of a listing has its own, and they are merged.
    """

    def __init__(self, top: str, folder_is_label: bool) -> None:
        self._top, self._folder_is_label = top, folder_is_label
        self._split_of_top = _plain_split(storage.basename(top))
        self._named_by_top: str | None = None  # the first file that has only the top's name
        self._named_otherwise: str | None = None  # and the first whose own path says another split

    def split_of_file(self, each: InputFile, root: str | None) -> str:
        """Returns a file's split. `root` is where its folder or glob starts, if it has one."""
        url = each.file.url
        *folders, name = self._names_of(url, root)
        is_small = source_named(each.format).is_record_per_file
        by_top = self._split_of_top if root in (None, self._top) else None
        if is_small and self._folder_is_label:
            by_top, folders = by_top if folders else None, folders[:-1]
        splits = _splits_of_folders(tuple(folders))
        # A photo may well be of a train, and a table's log names its files as it likes.
        has_say = not (each.snapshot or (is_small and (splits or by_top)))
        if has_say and (own := _split_of_file_name(name)):
            splits = _distinct((*splits, own))
        if len(splits) > 1:
            raise _two_splits_error(url, splits, is_small and not self._folder_is_label)
        if splits:
            if by_top and not self._named_otherwise and len(_distinct((by_top, *splits))) > 1:
                self._named_otherwise = url
            return splits[0]
        if by_top:
            self._named_by_top = self._named_by_top or url
            return by_top
        if has_say and (own := _hub_name(name)) and own.lower() not in _ANY_SHARDS:
            return own
        raise self._no_split_error(url, folders, is_small and self._folder_is_label)

    def split_of_folder(self, folder: str) -> str | None:
        """Returns the split that the path of a folder names, which is itself an input."""
        if folder == self._top:
            return self._split_of_top
        splits = _splits_of_folders(tuple(self._names_of(folder, folder)))
        if len(splits) > 1:
            raise _two_splits_error(folder, splits, may_be_class=False)
        return splits[0] if splits else None

    def merge(self, later: "PathSplits") -> None:
        self._named_by_top = self._named_by_top or later._named_by_top
        self._named_otherwise = self._named_otherwise or later._named_otherwise

    def check(self) -> None:
        """Refuses a listing whose top folder is a split for some files, and not for others."""
        if self._named_by_top and self._named_otherwise:
            raise UsageError(
                f"--split-from-path: only its folder puts {display_url(self._named_by_top)} in "
                f"{quoted(self._split_of_top)}, and {display_url(self._named_otherwise)} in that "
                "folder is named for another split. If the folders in it are classes, add "
                f"--label-from-folder. Otherwise {NAME_OUTRIGHT}."
            )

    def _names_of(self, url: str, root: str | None) -> list[str]:
        """Returns the names that count in a URL, outermost first."""
        if self._top != "/" and (below := storage.relative(url, self._top)):
            return below.split("/")
        # The inputs share no folder, or a table keeps this file somewhere else.
        own = (root and storage.relative(url, root)) or storage.basename(url)
        above = [storage.basename(root)] if root and root not in (self._top, url) else []
        return [*above, *own.split("/")]

    def _no_split_error(self, url: str, folders: list[str], has_label: bool) -> UsageError:
        where = "from the input on" if self._top == "/" else f"below {display_url(self._top)}"
        where += ", apart from the folder that is its label" if has_label else ""
        advice = f"Leave such files out with a glob, give each split's folder, or {NAME_OUTRIGHT}."
        for folder in folders:
            if (hive := _HIVE_FOLDER.fullmatch(folder)) and discover.split_of(hive[2]):
                advice = f"If {quoted(folder)} is its split, use --split-column {hive[1]} instead."
        return UsageError(
            f"{display_url(url)}: --split-from-path expected a name of one split, such as train, "
            f"validation or test, and found none in its path {where}. {advice}"
        )


@lru_cache(256)  # neighbouring files share their folders
def _splits_of_folders(folders: tuple[str, ...]) -> tuple[str, ...]:
    return _distinct(filter(None, map(_split_of_folder_name, folders)))


def _split_of_folder_name(name: str) -> str | None:
    if hive := _HIVE_FOLDER.fullmatch(name):  # any other key is a column, such as env=dev
        return hive[2] if hive[1].lower() == "split" and SPLIT_NAME.fullmatch(hive[2]) else None
    return _valid(discover.split_of(name))


def _split_of_file_name(name: str) -> str | None:
    split, whole = _valid(discover.split_of(name)), _hub_name(name)
    return whole if split and whole and whole.startswith(f"{split}_") else split


def _plain_split(name: str) -> str | None:
    """Returns the split of a folder named for nothing else: val2017, but not training_data."""
    split = _split_of_folder_name(name)
    return split if split and re.fullmatch(rf"(split[-=])?{split}\d*", name, re.I) else None


def _hub_name(name: str) -> str | None:
    match = _HUB_SHARD.fullmatch(name)
    return _valid(match[1]) if match else None


def _valid(split: str | None) -> str | None:
    return split if split and SPLIT_NAME.fullmatch(split) else None


def _distinct(splits: Iterable[str]) -> tuple[str, ...]:
    """Keeps the first spelling of each split, so that validation/val-0.csv has only one."""
    kept: list[str] = []
    for split in splits:
        if not any(split.startswith(other) or other.startswith(split) for other in kept):
            kept.append(split)
    return tuple(kept)


def _two_splits_error(url: str, splits: tuple[str, ...], may_be_class: bool) -> UsageError:
    advice = "If its own folder is a class, add --label-from-folder. Otherwise give"
    return UsageError(
        f"{display_url(url)}: --split-from-path expected one split in its path, and found "
        f"{' and '.join(map(quoted, splits))}. {advice if may_be_class else 'Give'} inputs that "
        f"start below the folder that is no split, or {NAME_OUTRIGHT}."
    )
