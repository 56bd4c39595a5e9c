"""Tells which paths are Delta or Iceberg tables, or lie inside one. It needs neither library."""

from typing import NamedTuple

from tfshard import storage
from tfshard.format.lake_logs import (
    ICEBERG,
    ICEBERG_ENDINGS,
    ICEBERG_LOG,
    format_of_table,
    is_named_as_iceberg_version,
)
from tfshard.storage import FileInfo, Store
from tfshard.storage.urls import scheme

UNLISTABLE = ("http", "https")
MOST_REMOTE_FOLDERS = 100  # each costs two requests, one after the other

_HEAD_BYTES = 4096


class TableAddress(NamedTuple):
    """Where a table is: its folder, an Iceberg metadata file, or its name in a catalog."""

    format: str
    url: str


class PathInTable(NamedTuple):
    """A file or folder, told from the table that it lies in."""

    table: TableAddress
    below: str  # "" for the table's own folder


def is_in_catalog(path: str) -> bool:
    return path.startswith(f"{ICEBERG}://")


def is_beside_data(below: str) -> bool:
    """Whether a path in a table leads to where no rows are kept, as in its log or change feed."""
    top = below.partition("/")[0]
    return top == ICEBERG_LOG or (top.startswith(("_", ".")) and "=" not in top)


def is_iceberg_metadata(store: Store, file: FileInfo) -> bool:
    """Whether a file describes an Iceberg table. Other JSON files have such endings too."""
    if not storage.basename(file.url).endswith(ICEBERG_ENDINGS):
        return False
    if is_named_as_iceberg_version(file.url):
        return True
    with store.open(file) as opened:
        head = bytes(opened.read(0, _HEAD_BYTES))
    return b'"location"' in head and (b'"format-version"' in head or b'"table-uuid"' in head)


class TableFinder:
    """Looks for a table at or above each of a job's paths, and asks of each folder only once."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._formats: dict[str, str | None] = {}
        self._remote_misses = 0
        self._real_url = storage.real_url_finder()

    def at(self, folder: str) -> TableAddress | None:
        """Returns the table that a folder is, if any."""
        if scheme(folder) in UNLISTABLE or not (format := self._format_of(folder, is_given=True)):
            return None
        return TableAddress(format, self._real_url(folder) if storage.is_local(folder) else folder)

    def around_folder(self, folder: str) -> PathInTable | None:
        """Finds the nearest table that is this folder, or holds it."""
        return self._around(folder, is_folder=True)

    def around_file(self, url: str) -> PathInTable | None:
        return self._around(url, is_folder=False)

    def _around(self, url: str, is_folder: bool) -> PathInTable | None:
        if not storage.is_local(url):
            return None if scheme(url) in UNLISTABLE else self._search(url, is_folder)
        # A link may lead into a table, or from a table's partition to another disk.
        for spelling in dict.fromkeys([self._real_url(url), url]):
            if found := self._search(spelling, is_folder):
                table = found.table._replace(url=self._real_url(found.table.url))
                return found._replace(table=table)
        return None

    def _search(self, url: str, is_folder: bool) -> PathInTable | None:
        folder = url if is_folder else storage.parent(url)
        while not (format := self._format_of(folder, is_given=folder == url)):
            if (above := storage.parent(folder)) == folder:
                return None
            folder = above
        return PathInTable(TableAddress(format, folder), storage.relative(url, folder) or "")

    def _format_of(self, folder: str, is_given: bool) -> str | None:
        if folder not in self._formats:
            is_costly = not (is_given or storage.is_local(folder))
            # There may be thousands of key=value folders, and they lie below a table's log.
            if is_costly and self._formats and "=" in storage.basename(folder):
                return None
            if is_costly and self._remote_misses >= MOST_REMOTE_FOLDERS:
                return None
            self._formats[folder] = format_of_table(self._store, folder)
            self._remote_misses += is_costly and not self._formats[folder]
        return self._formats[folder]
