"""What the paths of a job's input files say against reading them as one table."""

import re
from collections.abc import Iterable
from contextlib import suppress

from tfshard import storage
from tfshard.errors import DataError, StorageError
from tfshard.options import DEFAULT_SPLIT
from tfshard.sources.input_file import InputFile
from tfshard.sources.registered import source_named
from tfshard.storage import Store
from tfshard.storage.urls import display_url, scheme
from tfshard.tfrecord import discover

TABLE_LOGS = {"_delta_log": "a Delta", ".hoodie": "a Hudi"}
ICEBERG_LOG = re.compile(r"(.*)/metadata/(v\d+|\d+-[\da-f-]{36})(\.gz)?\.metadata\.json")
_MOST_REMOTE_FOLDERS = 100  # each costs two requests, one after the other


def has_history(folder: str, kind: str) -> DataError:
    """The refusal of a whole table whose log says which of its files are current."""
    return DataError(
        f"{display_url(folder)}: this is {kind} table, whose folder may hold deleted rows. "
        "Export it, or pass its current files by name."
    )


def missing_members(tables: Iterable[str]) -> list[str]:
    """A warning for each numbered set of tables that is not complete."""
    # Hugging Face puts a hash after the count, which would make each file a set of its own.
    return discover.missing_members(re.sub(r"(-of-\d+)-[\da-f]{16}\b", r"\1", u) for u in tables)


class Doubts:
    """Looks at each input file's path, and gathers the warnings."""

    def __init__(self, store: Store, root: str) -> None:
        self._store, self._root = store, root
        self._folder = ""
        self._split_names: set[str] = set()
        self._has_held_out_folder = False
        self._looked_into: set[str] = set()
        self._tables: dict[str, str] = {}

    def add(self, each: InputFile) -> None:
        url, in_default_split = each.file.url, each.split in (None, DEFAULT_SPLIT)
        folder, source = storage.parent(url), source_named(each.format)
        if in_default_split and not source.is_record_per_file:
            self._split_names.update(filter(None, [discover.split_of(storage.basename(url))]))
        if folder != self._folder:
            self._folder = folder
            if in_default_split:
                self._add_split_folders(folder, source.has_hive_keys)
            if source.may_have_table_log and scheme(url) not in ("http", "https"):
                self._look_for_logs(storage.real_url(url) if storage.is_local(url) else url)

    def _add_split_folders(self, folder: str, keeps_hive_keys: bool) -> None:
        for name in (storage.relative(folder, self._root) or "").split("/"):
            if (split := discover.split_of(name)) and not (keeps_hive_keys and "=" in name):
                self._split_names.add(split)
                self._has_held_out_folder |= not split.startswith(DEFAULT_SPLIT)

    def _look_for_logs(self, url: str) -> None:
        """Looks in each folder above a file for the log of a table that the file belongs to."""
        if len(self._looked_into) >= _MOST_REMOTE_FOLDERS and not storage.is_local(url):
            return
        is_first = not self._looked_into
        while (folder := storage.parent(url)) != url and folder not in self._looked_into:
            # There may be thousands of partitions, and they lie below a table's log.
            if is_first or "=" not in storage.basename(folder):
                self._looked_into.add(folder)
                with suppress(StorageError):  # a folder above the inputs need not be readable
                    if kind := self._kind_of_table(folder, storage.basename(url)):
                        self._tables[folder] = kind
            url = folder

    def _kind_of_table(self, folder: str, entered: str) -> str | None:
        for name, kind in TABLE_LOGS.items():
            if self._store.is_folder(storage.join(folder, name)):
                return kind
        logs = self._store.names(storage.join(folder, "metadata"))[0] if entered == "data" else []
        return "an Iceberg" if any(ICEBERG_LOG.fullmatch(f"/metadata/{n}") for n in logs) else None

    def warnings(self) -> list[str]:
        found = [
            f"{display_url(folder)} is {kind} table, and its files are read without its log. Any "
            "that the table has deleted or replaced bring old rows back. To be sure, export the "
            "table."
            for folder, kind in self._tables.items()
        ]
        names = " and ".join(sorted(self._split_names))
        if len(self._split_names) > 1:
            found.append(
                f"{display_url(self._root)}: files named {names} are read as one table. To keep "
                "them apart, convert each by itself."
            )
        elif self._has_held_out_folder:
            found.append(
                f"{display_url(self._root)}: the folder named {names} is read like any other, and "
                "makes no split. To keep it apart, convert it by itself."
            )
        return found
