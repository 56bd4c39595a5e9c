"""Guards against reading a table's files without its log, which may bring deleted rows back.

A Hudi table is refused, and so is a folder that holds tables. Files that are read out of a table
with --format, or through a link or wildcard above it, get a warning.
"""

import re
from contextlib import suppress

from tfshard import storage
from tfshard.errors import DataError, StorageError
from tfshard.format import lake_logs
from tfshard.sources.input_file import InputFile
from tfshard.sources.lake import finding
from tfshard.sources.registered import source_named
from tfshard.storage import Store
from tfshard.storage.urls import display_url, scheme

DATA_FORMAT = "parquet"  # of the files of the tables that are read
_HUDI_LOG = ".hoodie"
_HUDI = "hudi"
_UUID = re.compile(r"[\da-f]{8}(?:-[\da-f]{4}){3}-[\da-f]{12}")  # tables name their files with one
_KINDS = {lake_logs.DELTA: "a Delta", lake_logs.ICEBERG: "an Iceberg", _HUDI: "a Hudi"}


def refuse_log_folder(url: str, root: str) -> None:
    """Raises if a folder is the log of a Hudi table, or of a Delta table other than `root`."""
    name, table = storage.basename(url), storage.parent(url)
    if name == _HUDI_LOG:
        raise DataError(
            f"{display_url(table)}: this is a Hudi table, whose folder may hold deleted rows. "
            "Export it, or pass its current files by name."
        )
    if name == lake_logs.DELTA_LOG and table != root:
        raise _inner_table_error(table, lake_logs.DELTA)


def refuse_iceberg_log(url: str, root: str | None) -> None:
    """Raises if a file is the log of an Iceberg table other than `root`."""
    if url.endswith(lake_logs.ICEBERG_ENDINGS) and lake_logs.is_named_as_iceberg_version(url):
        log = storage.parent(url)
        if storage.basename(log) == lake_logs.ICEBERG_LOG and storage.parent(log) != root:
            raise _inner_table_error(storage.parent(log), lake_logs.ICEBERG)


def _inner_table_error(folder: str, format: str) -> DataError:
    return DataError(
        f"{display_url(folder)}: this is {_KINDS[format]} table, whose folder may hold deleted "
        "rows. Give that folder as an input of its own, without --format."
    )


class TableLogCheck:
    """Warns of input files that belong to a table whose log is in a folder above them."""

    def __init__(self) -> None:
        self._first_folder = self._last_folder = ""
        self._first_file: str | None = None  # unless it cannot have a log
        self._later_files: list[str] = []  # the first of each later folder, if it may have a log

    def add(self, each: InputFile, folder: str) -> None:
        """Notes an input file, which lies in `folder`."""
        if folder == self._last_folder:
            return
        url = each.file.url
        is_listable = scheme(url) not in finding.UNLISTABLE
        counts = source_named(each.format).may_have_table_log and is_listable
        if not self._last_folder:
            self._first_folder, self._first_file = folder, url if counts else None
        elif counts:
            self._later_files.append(url)
        self._last_folder = folder

    def merge(self, later: "TableLogCheck") -> None:
        if later._first_file and later._first_folder != self._last_folder:
            self._later_files.append(later._first_file)
        self._later_files += later._later_files
        self._last_folder = later._last_folder or self._last_folder

    def warnings(self, store: Store) -> list[str]:
        """Searches above the files that were noted."""
        search = _LogSearch(store)
        for url in filter(None, [self._first_file, *self._later_files]):
            search.search_above(storage.real_url(url) if storage.is_local(url) else url)
        warnings = [
            f"{display_url(folder)} is {_KINDS[format]} table, and its files are read without its "
            "log. Any that the table has deleted or replaced bring old rows back. To be sure, "
            + ("export the table." if format == _HUDI else "give its folder, without --format.")
            for folder, format in search.tables.items()
        ]
        if search.unsearched_file:
            warnings.append(
                f"the search for a table's log ended after {finding.MOST_REMOTE_FOLDERS} folders, "
                f"before that of {display_url(search.unsearched_file)}. If it lies in a Delta or "
                "Iceberg table, deleted rows may come back, so give the table's folder instead."
            )
        return warnings


class _LogSearch:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._searched: set[str] = set()
        self.tables: dict[str, str] = {}  # the format of the table in each folder
        self.unsearched_file: str | None = None  # the first that is named as a table's files are

    def search_above(self, url: str) -> None:
        is_spent = len(self._searched) >= finding.MOST_REMOTE_FOLDERS and not storage.is_local(url)
        if is_spent and (self.unsearched_file or not _UUID.search(storage.basename(url))):
            return
        file, is_first = url, not self._searched
        while (folder := storage.parent(url)) != url and folder not in self._searched:
            # There may be thousands of key=value folders, and they lie below a table's log.
            if is_first or "=" not in storage.basename(folder):
                if is_spent:
                    self.unsearched_file = file
                    return
                self._searched.add(folder)
                if format := self._format_of_table(folder):
                    self.tables[folder] = format
            url = folder

    def _format_of_table(self, folder: str) -> str | None:
        with suppress(StorageError):  # a folder above the inputs need not be readable
            if self._store.is_folder(storage.join(folder, _HUDI_LOG)):
                return _HUDI
        return lake_logs.format_of_table(self._store, folder)
