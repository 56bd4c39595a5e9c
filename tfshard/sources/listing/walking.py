"""Walks a folder or glob in natural order. A walk can stop, and leave the rest to other workers."""

import math
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, groupby
from typing import Any

from tfshard import storage
from tfshard.codec.local_paths import stat_paths
from tfshard.format.lake_logs import DELTA_LOG
from tfshard.format.names import OUR_FOLDERS
from tfshard.sources.listing.table_logs import refuse_log_folder
from tfshard.storage import FileInfo, Store, globbing, local
from tfshard.storage.globbing import GlobFolder, MatchedFolder
from tfshard.tfrecord import discover

_NO_DATA_FOLDERS = (".", "_temporary", "_spark_metadata", "beam-temp-", "__MACOSX", "__pycache__")
_FILES_AT_ONCE = 1024
_REMOTE_AT_ONCE = 16  # folders
_REMOTE_FOLDER_WORK = 20  # as many files take about as long as a request


@dataclass(frozen=True)
class _Folder:
    """A folder of which all files count."""

    url: str
    above: tuple[str, ...] = ()  # the folders that the walk has come through


@dataclass(frozen=True)
class _LocalPaths:
    """Neighbouring entries of a local folder, which have not been looked at."""

    paths: list[str]
    above: tuple[str, ...] | None  # None for a glob's matches


@dataclass(frozen=True)
class _LocalEntry:
    """An entry of a local folder that is no plain file, such as a folder or a link."""

    url: str
    above: tuple[str, ...] | None


# A part of a folder or glob. A list holds neighbouring files.
Branch = list[FileInfo] | _LocalPaths | _LocalEntry | _Folder | MatchedFolder | GlobFolder


def first_branch(path: str, root: str) -> Branch:
    """Returns all of a folder or glob. `root` is that folder, or where the glob starts."""
    return _Folder(path) if path == root else GlobFolder.first(path)


def share_out(branches: Sequence[Branch], most: int) -> Iterator[list[Branch]]:
    """Cuts the entries of each folder into at most `most` even shares.

    Those of different folders stay apart, because an entry further up holds more files.
    """
    for _, same in groupby(branches, _folder_of):
        siblings = list(same)
        size = math.ceil(sum(map(_entry_count, siblings)) / most)
        share: list[Branch] = []
        room = size
        for branch in siblings:
            start, count = 0, _entry_count(branch)
            while start < count:
                stop = min(count, start + room)
                share.append(_some_entries(branch, slice(start, stop)))
                start, room = stop, room - (stop - start)
                if not room:
                    yield share
                    share, room = [], size
        yield from [share] if share else []


def _entry_count(branch: Branch) -> int:
    if isinstance(branch, _LocalPaths):
        return len(branch.paths)
    return len(branch) if isinstance(branch, list) else 1


def _some_entries(branch: Branch, some: slice) -> Branch:
    if isinstance(branch, _LocalPaths):
        return _LocalPaths(branch.paths[some], branch.above)
    return branch[some] if isinstance(branch, list) else branch


def _folder_of(branch: Branch) -> str:
    if isinstance(branch, _LocalPaths):
        return storage.parent(branch.paths[0])
    return storage.parent((branch[0] if isinstance(branch, list) else branch).url)


class Walk:
    """Gives the files of some branches of the folder or glob `path`. It can be iterated once."""

    def __init__(
        self, store: Store, path: str, branches: Sequence[Branch], skips: Callable[[str], bool]
    ) -> None:
        self.pending = deque(branches)
        self.work = 0  # so far, in files
        self.work_limit = math.inf  # the walk stops here, and leaves the rest pending
        self.may_have_links = _has_files(branches)  # any file so far may itself be a link
        self._backend, self._skips = store.lister(path), skips
        self._root = discover.glob_root(path) if storage.has_magic(path) else path
        self._reaches = discover.wildcard_reach(path, self._may_enter)

    def __iter__(self) -> Iterator[FileInfo]:
        return chain.from_iterable(self._runs())

    def _runs(self) -> Iterator[list[FileInfo]]:
        pending = self.pending
        while pending and self.work < self.work_limit:
            if isinstance(files := pending[0], list):
                pending.popleft()
                self.work += len(files)
                yield files
                continue
            is_remote = self._backend.lists_versions
            count = min(len(pending), _REMOTE_AT_ONCE if is_remote else 1)
            some = [pending.popleft() for _ in range(count)]
            self.work += _REMOTE_FOLDER_WORK if is_remote else 1
            opened = list(chain.from_iterable(self._backend.map_folders(self._open, some)))
            if not isinstance(some[0], _LocalPaths):  # which alone tell files from links
                self.may_have_links |= _has_files(opened)
            pending.extendleft(reversed(opened))

    def _open(self, branch: Branch) -> list[Branch]:
        """Returns what a branch holds, one step further down."""
        match branch:
            case _LocalPaths(paths, above):
                return self._look_at(paths, above)
            case _LocalEntry(url, None):
                file = self._backend.stat(url)
                return [[file] if file else MatchedFolder(url)]
            case _LocalEntry(url, tuple(above)):
                entry = local.entry_at(url)
                return _entry_branches([entry], above) if entry else []
            case _Folder(url, above):
                is_entered = not above or (self._may_enter(url) and not self._skips(url))
                return self._list(url, above) if is_entered else []
            case MatchedFolder(url):
                return [_Folder(url)] if self._reaches(url) and not self._skips(url) else []
            case GlobFolder():
                return self._search(branch)
            case _:
                return [branch]

    def _may_enter(self, url: str) -> bool:
        """Whether a folder may hold data. Raises if it is the log of a table further down."""
        name = storage.basename(url)
        refuse_log_folder(url, self._root)
        return not (name.startswith(_NO_DATA_FOLDERS) or name in OUR_FOLDERS or name == DELTA_LOG)

    def _list(self, folder: str, above: tuple[str, ...]) -> list[Branch]:
        if self._backend.is_loop(folder, above):
            return []
        if self._backend.lists_versions:
            return _entry_branches(list(self._backend.entries(folder)), (*above, folder))
        return _path_branches(local.sorted_paths(folder), (*above, folder))

    def _look_at(self, paths: list[str], above: tuple[str, ...] | None) -> list[Branch]:
        found = stat_paths(paths)
        files = list(map(FileInfo, paths, found.sizes, map(str, found.times)))
        if min(found.sizes) >= 0:
            return [files]
        branches: list[Branch] = []
        for are_plain, run in groupby(files, lambda file: file.size >= 0):
            same = list(run)
            branches += [same] if are_plain else [_LocalEntry(file.url, above) for file in same]
        return branches

    def _search(self, folder: GlobFolder) -> list[Branch]:
        entries = globbing.search(self._backend, folder)
        branches: list[Branch] = []
        walked: set[str] = set()  # `**` matches a folder and then what is in it
        for kind, same in groupby(entries, type):
            run: list[Any] = list(same)
            if kind is MatchedFolder:
                walked.update(each.url for each in run)
                branches += run
            elif kind is GlobFolder:
                branches += [each for each in run if each.url not in walked]
            elif self._reaches(folder.url):
                branches += _path_branches(run, None) if kind is str else _entry_branches(run, ())
        return branches


def _has_files(branches: Sequence[Branch]) -> bool:
    return any(isinstance(branch, list) for branch in branches)


def _path_branches(paths: list[str], above: tuple[str, ...] | None) -> list[Branch]:
    starts = range(0, len(paths), _FILES_AT_ONCE)
    return [_LocalPaths(paths[start : start + _FILES_AT_ONCE], above) for start in starts]


def _entry_branches(entries: list[FileInfo | str], above: tuple[str, ...]) -> list[Branch]:
    """Returns a folder's files and sub-folders as branches."""
    branches: list[Branch] = []
    files: list[FileInfo] = []
    for entry in entries:
        if isinstance(entry, str):
            branches.append(_Folder(entry, above))
            files = []
            continue
        if len(files) in (0, _FILES_AT_ONCE):
            branches.append(files := [])
        files.append(entry)
    return branches
