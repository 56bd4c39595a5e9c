"""Turns paths that are Delta or Iceberg tables, or lie inside one, into their live files."""

from bisect import bisect_left
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property

from tfshard import storage
from tfshard.amounts import counted
from tfshard.errors import NotFoundError, UsageError, quoted
from tfshard.format import lake_logs
from tfshard.format.names import is_named_as_our_shard
from tfshard.sources.detection import format_by_any_name, format_by_content
from tfshard.sources.input_file import InputFile
from tfshard.sources.lake import finding
from tfshard.sources.lake.finding import TableAddress, is_beside_data
from tfshard.sources.lake.identities import as_input, path_in
from tfshard.sources.lake.opening import open_table
from tfshard.sources.lake.table import LakeTable, LiveFile
from tfshard.sources.listing.choosing import NeedsWholeListError
from tfshard.sources.listing.folder_formats import PAPERWORK
from tfshard.sources.listing.table_logs import DATA_FORMAT
from tfshard.storage import FileInfo, Store
from tfshard.storage.globbing import would_include
from tfshard.storage.urls import display_url
from tfshard.where.binding import bind
from tfshard.where.conditions import Condition, columns_in, loosened

_WITHOUT_LOG = f"To read files whatever the log says, add --format {DATA_FORMAT}."


@dataclass(frozen=True)
class TableRequest:
    """Which snapshot of each table a job reads, and which of its files it may leave out."""

    as_of: int | datetime | None = None
    where: Condition | None = None  # as parsed
    may_lack_columns: bool = False  # another input may have those that `where` names


class _OpenTable:
    """One snapshot, among whose live files any number of paths select."""

    def __init__(self, table: LakeTable, url: str, request: TableRequest) -> None:
        self.table, self.url = table, url
        self.where = _bound(request, table)
        self.has_input = False
        self.has_named_live_file = False
        self.named_dead_files: list[str] = []

    @cached_property
    def live(self) -> dict[str, LiveFile]:
        return {path_in(self.table, file): file for file in self.table.live_files(None)}

    @cached_property
    def _unpruned(self) -> set[str]:
        return {path_in(self.table, file) for file in self.table.live_files(self.where)}

    @cached_property
    def _sorted_paths(self) -> list[str]:
        return sorted(self.live)

    def paths_below(self, folder: str) -> list[str]:
        """Returns the paths of the live files below one of the table's folders."""
        paths = self._sorted_paths
        if not folder:
            return paths
        return paths[bisect_left(paths, f"{folder}/") : bisect_left(paths, f"{folder}0")]

    def inputs_at(self, paths: Iterable[str]) -> Iterator[InputFile]:
        kept = (path for path in paths if self.where is None or path in self._unpruned)
        return self.inputs_of(self.live[path] for path in kept)

    def inputs_of(self, files: Iterable[LiveFile]) -> Iterator[InputFile]:
        for file in files:
            self.has_input = True
            yield as_input(self.table, file, self.url)

    def __str__(self) -> str:
        snapshot = self.table.snapshot
        version = f"version {snapshot.version} of " if snapshot.version else ""
        return f"{version}the {snapshot.format.title()} table {display_url(snapshot.table)}"


class TableLister:
    """Lists those of a job's paths that concern tables, and opens each table only once.

    Its methods give None for any other path. Unless `may_open`, a table raises NeedsWholeListError:
    two workers could find it at different versions.
    """

    def __init__(
        self, store: Store, format: str | None, request: TableRequest, may_open: bool
    ) -> None:
        self._store, self._format = store, format
        self._request, self._may_open = request, may_open
        self._finder = finding.TableFinder(store)
        self._tables: dict[TableAddress, _OpenTable] = {}

    def of_catalog(self, path: str) -> Iterator[InputFile]:
        if self._format:
            raise _format_error(path, lake_logs.ICEBERG)
        return self._whole(TableAddress(lake_logs.ICEBERG, path))

    def of_metadata(self, file: FileInfo) -> Iterator[InputFile] | None:
        if self._format or not finding.is_iceberg_metadata(self._store, file):
            return None
        url = storage.real_url(file.url) if storage.is_local(file.url) else file.url
        return self._whole(TableAddress(lake_logs.ICEBERG, url))

    def of_file(self, named: InputFile) -> Iterator[InputFile] | None:
        """Gives a named file as its table has it, or nothing if it is not live."""
        url = named.file.url
        if self._format or named.format != DATA_FORMAT or is_named_as_our_shard(url):
            return None
        if not (found := self._finder.around_file(url)) or is_beside_data(found.below):
            return None
        table = self._open(found.table)
        if found.below not in table.live:
            table.named_dead_files.append(url)
            return iter(())
        table.has_named_live_file = True
        return table.inputs_at([found.below])

    def is_table(self, folder: str) -> bool:
        """Whether a folder is a table, and no --format says to read it otherwise."""
        return not self._format and self._finder.at(folder) is not None

    def of_table_folder(self, folder: str) -> Iterator[InputFile] | None:
        if self._format == DATA_FORMAT or not (address := self._finder.at(folder)):
            return None
        if self._format:
            raise _format_error(folder, address.format)
        return self._whole(address)

    def of_part(self, path: str, root: str, head: list[FileInfo]) -> Iterator[InputFile] | None:
        """Gives the live files in a folder or glob that starts inside a table, in `root`.

        `head` has its first files, up to one that `suggests_table`. So a folder of other files
        costs no search.
        """
        is_empty = all(map(_is_marker, head))
        if self._format or not (is_empty or suggests_table(head[-1])):
            return None
        if not (found := self._finder.around_folder(root)) or is_beside_data(found.below):
            return None
        if not (is_empty or self._is_data(head[-1])):
            return None
        table = self._open(found.table)
        pattern = "/".join(filter(None, [found.below, path[len(root) :].lstrip("/")]))
        paths = table.paths_below(found.below)
        if path != root:
            paths = [each for each in paths if would_include(pattern, each)]
        if not paths:
            raise NotFoundError(
                f"{display_url(path)}: no live file of {table} is there. Check the path, or give "
                f"the table's folder. {_WITHOUT_LOG}"
            )
        return table.inputs_at(sorted(paths, key=storage.natural_key))

    @property
    def has_tables(self) -> bool:
        return bool(self._tables)

    def finish(self, warnings: list[str]) -> Iterator[InputFile]:
        """Tells of named files that are not live. Gives a placeholder for a table without any."""
        for table in self._tables.values():
            if dead := table.named_dead_files:
                if not (table.has_named_live_file or table.has_input):
                    raise NotFoundError(
                        f"{display_url(dead[0])} is no live file of {table}, which has removed it "
                        f"or never held it. Give the table's folder. {_WITHOUT_LOG}"
                    )
                warnings.append(
                    f"passed over {counted(len(dead), 'named file')} that {table} does not hold, "
                    f"such as {quoted(storage.basename(dead[0]))}."
                )
            if not table.has_input:
                yield as_input(table.table, None, table.url)

    def _whole(self, address: TableAddress) -> Iterator[InputFile]:
        table = self._open(address)
        return table.inputs_of(table.table.live_files(table.where))

    def _open(self, address: TableAddress) -> _OpenTable:
        key = address._replace(url=storage.real_url(address.url))
        if key not in self._tables:
            if not self._may_open:
                raise NeedsWholeListError
            table = open_table(address, self._request.as_of, self._store)
            self._tables[key] = _OpenTable(table, address.url, self._request)
        return self._tables[key]

    def _is_data(self, file: FileInfo) -> bool:
        format = format_by_any_name(file.url) or format_by_content(self._store, file)
        return format == DATA_FORMAT and not is_named_as_our_shard(file.url)


def suggests_table(file: FileInfo) -> bool:
    """Whether a file is named like a table's data. Hive gives its files no extension."""
    name = storage.basename(file.url)
    if _is_marker(file) or PAPERWORK.fullmatch(name):
        return False
    if format_by_any_name(file.url) == DATA_FORMAT:
        return not is_named_as_our_shard(file.url)
    return "." not in name


def _is_marker(file: FileInfo) -> bool:
    """Whether a file says nothing of what its folder holds."""
    return storage.basename(file.url).startswith((".", "_", "deletion_vector_"))


def _bound(request: TableRequest, table: LakeTable) -> Condition | None:
    """Binds the condition to a table's columns, which refuses a misspelt one."""
    if (where := request.where) is None:
        return None
    if request.may_lack_columns:
        names = set(table.schema.names)
        where = loosened(where, lambda test: names.issuperset(columns_in(test)))
    return bind(where, table.schema, display_url(table.snapshot.table))


def _format_error(path: str, format: str) -> UsageError:
    return UsageError(
        f"{display_url(path)} is a table in the {format.title()} format, whose log says how to "
        "read it. Leave out --format."
    )
