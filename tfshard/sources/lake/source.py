"""Reads the data files of Delta and Iceberg tables, as their table's log describes them.

The Parquet source cuts and decodes each file. This one gives its rows the table's columns, and
leaves out the deleted ones. It needs neither format's library.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import NamedTuple

import pyarrow as pa

from tfshard import storage
from tfshard.errors import ChangedError, DataError, NotFoundError
from tfshard.schemas.conform import batch_of
from tfshard.sources.batch_parts import numbered_parts
from tfshard.sources.declared_columns import (
    DeclaredColumns,
    merge_declared_columns,
    without_repeated_columns,
)
from tfshard.sources.input_file import InputFile
from tfshard.sources.lake.deleted_rows import DeletedRows, share_out
from tfshard.sources.lake.projection import Projection, UnfitFileError
from tfshard.sources.lake.stored_fields import without_metadata
from tfshard.sources.lake.table import LiveFile, LoggedFile
from tfshard.sources.parquet.row_groups import RowGroupRange
from tfshard.sources.parquet.source import SOURCE as PARQUET
from tfshard.sources.read_options import ReadOptions
from tfshard.sources.source import InferredColumns, Partition, Rows, Source, Survey, Surveys
from tfshard.storage import FileInfo, Store
from tfshard.storage.threads import map_concurrently
from tfshard.storage.urls import display_url
from tfshard.where.conditions import Condition, columns_in

_ROWS_WITHOUT_COLUMNS = 1 << 14  # in a batch for which nothing is read


class _TableColumns(NamedTuple):
    """A table's schema. All partitions share one, which then pickles once."""

    logged: bytes  # serialized, with the metadata that says where each field is stored
    declared: DeclaredColumns  # without that


@dataclass(frozen=True)
class _TablePart:
    """What a partition needs beside its row groups."""

    table: _TableColumns
    rows: int = 0  # the live ones
    groups: RowGroupRange | None = None  # None: it stands for a table without files
    constants: Mapping[str, pa.Scalar] = field(default_factory=dict)
    deleted: DeletedRows | None = None  # set even if only the file's other partitions have some
    folder: str = ""  # the table's


class LakeSource(Source[_TablePart, DeclaredColumns, None]):
    """Reads InputFiles whose detail is a LoggedFile. A partition is a range of row groups."""

    has_hive_keys = False
    has_quick_survey = True

    def decodes_quickly(self, columns: pa.Schema) -> bool:
        return PARQUET.decodes_quickly(columns)

    def folder_of(self, partition: Partition[_TablePart]) -> str:
        # Which subfolder a row is in is the table's own business, and changes with a rewrite.
        return partition.detail.folder

    def partitions(self, file: FileInfo, options: ReadOptions) -> Iterator[Partition[_TablePart]]:
        raise NotImplementedError("a table's file is cut with its log entry, by partition_all")

    def partition_all(
        self, inputs: Sequence[InputFile], options: ReadOptions
    ) -> list[Partition[_TablePart]]:
        tables: dict[int, _TableColumns] = {}
        cutter, partitions = _FileCutter(options), []
        for each, found in zip(inputs, _stat_all(inputs, options.store), strict=True):
            logged = _logged(each)
            if id(logged.schema) not in tables:
                tables[id(logged.schema)] = _table_columns(logged.schema.serialize().to_pybytes())
            table = tables[id(logged.schema)]
            if logged.file is None:
                partitions.append(Partition(each.file, 0, 0, 0, _TablePart(table)))
            else:
                file = _as_logged(found, logged.file)
                partitions += cutter.cut(file, logged.file, table, logged.folder)
        # The engine reopens the files of a segment that has rows, and a placeholder is no file.
        # Beside rows, its columns would not count either.
        if any(partition.detail.rows for partition in partitions):
            return [partition for partition in partitions if partition.detail.groups is not None]
        return partitions

    def outline(self, partition: Partition[_TablePart]) -> Partition[_TablePart]:
        # It can still be read, as those of a --zip table are.
        part = partition.detail
        if part.deleted is None:
            return partition
        return replace(partition, detail=replace(part, deleted=part.deleted.outline()))

    def survey(
        self, partition: Partition[_TablePart], options: ReadOptions
    ) -> Survey[DeclaredColumns]:
        part, columns = partition.detail, partition.detail.table.declared
        if part.groups and part.groups.columns.has_pruned_rows:
            columns = replace(columns, has_pruned_rows=True)
        return Survey(partition.start, partition.stop, part.rows, columns)

    def infer_columns(
        self, surveys: Surveys[_TablePart, DeclaredColumns], options: ReadOptions
    ) -> InferredColumns[None]:
        return merge_declared_columns(surveys, options)

    def without_repeats(
        self, files: Sequence[Surveys[_TablePart, DeclaredColumns]]
    ) -> Iterator[Surveys[_TablePart, DeclaredColumns]]:
        return without_repeated_columns(files)

    def read(
        self,
        partition: Partition[_TablePart],
        inferred: InferredColumns[None],
        options: ReadOptions,
    ) -> Iterator[Rows]:
        part = partition.detail
        if not (part.rows and part.groups):
            return
        first_row = partition.first_row
        if part.deleted:  # the engine has counted the live rows above, and messages count all
            first_row = part.deleted.rows.start - part.groups.pruned_before
        bounds = partition.file, partition.start, partition.stop, partition.size
        groups = Partition(*bounds, part.groups, first_row=first_row)
        with _naming(partition.file):
            names = frozenset(inferred.schema.names)
            projection = _projection_of(groups, part.table, names, part.constants)
            batches = _stored_rows(groups, projection.to_read, options)
            if part.deleted and part.deleted.count:
                batches = part.deleted.drop_from(batches, options.store)
            for rows in batches:
                yield replace(rows, batch=projection.apply(rows.batch, part.constants))


SOURCE = LakeSource()


class _FileCutter:
    """Cuts files into partitions. Row groups that cannot meet the job's condition get no rows."""

    def __init__(self, options: ReadOptions) -> None:
        self._options = options
        # Only a file's footer tells its names for the condition's columns. Those of the file
        # before are nearly always right, which saves reading each footer twice.
        self._stored_where: Condition | None = None

    def cut(
        self, file: FileInfo, live: LiveFile, table: _TableColumns, folder: str
    ) -> Iterator[Partition[_TablePart]]:
        with _naming(file):
            cuts = self._row_groups(file, live, table)
            if has_rows := any(cut.detail.rows for cut in cuts):
                # A file that does not fit its table is refused now, before the work starts.
                _projection_of(cuts[0], table, self._options.columns, live.constants)
        deleted: Sequence[DeletedRows | None] = [None] * len(cuts)
        if live.deletes and has_rows:
            deleted = share_out(live.deletes, cuts, self._options.store)
        for cut, own in zip(cuts, deleted, strict=True):
            rows = cut.detail.rows - (own.count if own else 0)
            part = _TablePart(table, rows, cut.detail, live.constants, own, folder)
            yield Partition(file, cut.start, cut.stop, cut.size, part)

    def _row_groups(
        self, file: FileInfo, live: LiveFile, table: _TableColumns
    ) -> list[Partition[RowGroupRange]]:
        where, guess = self._options.where, self._stored_where
        cuts = list(PARQUET.partitions(file, replace(self._options, where=guess)))
        if where is not None:
            tested = _projection_of(cuts[0], table, frozenset(columns_in(where)), live.constants)
            self._stored_where = tested.as_stored(where)
        if self._stored_where == guess:
            return cuts
        return list(PARQUET.partitions(file, replace(self._options, where=self._stored_where)))


def _stored_rows(
    groups: Partition[RowGroupRange], columns: pa.Schema, options: ReadOptions
) -> Iterator[Rows]:
    if len(columns):
        return PARQUET.read(groups, InferredColumns(columns, None), options)
    rows, step = groups.detail.rows, _ROWS_WITHOUT_COLUMNS
    batches = ([batch_of([], columns, min(step, rows - at))] for at in range(0, rows, step))
    return numbered_parts(groups, batches)


def _logged(input: InputFile) -> LoggedFile:
    assert isinstance(input.detail, LoggedFile)
    return input.detail


def _stat_all(inputs: Sequence[InputFile], store: Store) -> Iterator[FileInfo | None]:
    def stat(live: LiveFile | None) -> FileInfo | None:
        return store.stat(live.url) if live else None

    files = [_logged(each).file for each in inputs]
    is_local = all(storage.is_local(live.url) for live in files if live)
    return map(stat, files) if is_local else map_concurrently(stat, files)


def _as_logged(found: FileInfo | None, live: LiveFile) -> FileInfo:
    """Returns a file that is there as its table lists it, and raises for any other."""
    if found is None:
        raise NotFoundError(
            f"{display_url(live.url)}: its table lists this file, but it is gone. A vacuum or an "
            "expiry of snapshots removes the files of old versions, so read a newer one. If the "
            "table is a copy, copy all of it."
        )
    if found.size != live.size:
        raise ChangedError(
            f"{display_url(live.url)}: its table lists it with {live.size:,} bytes, but it has "
            f"{found.size:,}. Not even a vacuum or an expiry changes a table's file, so it was "
            "overwritten or copied in part. Restore it."
        )
    return found


@lru_cache(maxsize=8)
def _table_columns(logged: bytes) -> _TableColumns:
    return _TableColumns(logged, DeclaredColumns.of(without_metadata(_schema(logged))))


def _projection_of(
    groups: Partition[RowGroupRange],
    table: _TableColumns,
    names: frozenset[str] | None,
    constants: Mapping[str, pa.Scalar],
) -> Projection:
    return _projection(table.logged, groups.detail.columns.schema, names, frozenset(constants))


@lru_cache(maxsize=16)
def _projection(
    logged: bytes, stored: bytes, names: frozenset[str] | None, constant: frozenset[str]
) -> Projection:
    table = _schema(logged)
    return Projection(
        table, _schema(stored), set(table.names) if names is None else names, constant
    )


def _schema(serialized: bytes) -> pa.Schema:
    return pa.ipc.read_schema(pa.py_buffer(serialized))


@contextmanager
def _naming(file: FileInfo) -> Iterator[None]:
    try:
        yield
    except UnfitFileError as error:
        raise DataError(f"{display_url(file.url)}{error}") from None
