"""Reads the data files of Delta and Iceberg tables, as their table's log describes them.

The Parquet source cuts and decodes each file. This one gives its rows the table's columns, and
leaves out the deleted ones. It needs neither format's library.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any, NamedTuple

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
from tfshard.sources.lake.deleted_rows import DeletedRows
from tfshard.sources.lake.projection import Projection, UnfitFileError
from tfshard.sources.lake.stored_fields import without_metadata
from tfshard.sources.lake.table import Deletes, LiveFile, LoggedFile
from tfshard.sources.parquet.source import SOURCE as PARQUET
from tfshard.sources.read_options import ReadOptions
from tfshard.sources.source import InferredColumns, Partition, Rows, Source, Survey, Surveys
from tfshard.sources.where.conditions import (
    ALWAYS,
    AllOf,
    AnyOf,
    ColumnComparison,
    Condition,
    columns_in,
    loosened,
)
from tfshard.storage import FileInfo, Store
from tfshard.storage.threads import map_concurrently
from tfshard.storage.urls import display_url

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
    groups: Any = None  # the Parquet source's detail
    constants: Mapping[str, pa.Scalar] = field(default_factory=dict)
    deleted: DeletedRows | None = None  # set in every partition of a file that has deletes


class LakeSource(Source[_TablePart, DeclaredColumns, None]):
    """Reads InputFiles whose detail is a LoggedFile. A partition is a range of row groups."""

    has_hive_keys = False
    has_quick_survey = True

    def decodes_quickly(self, columns: pa.Schema) -> bool:
        return PARQUET.decodes_quickly(columns)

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
                partitions += cutter.cut(_as_logged(found, logged.file), logged.file, table)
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
        part = partition.detail
        return Survey(partition.start, partition.stop, part.rows, part.table.declared)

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
        if not part.rows:
            return
        # The engine counts the live rows before a partition, and messages count all.
        first_row = part.deleted.rows.start if part.deleted else partition.first_row
        groups = replace(partition, detail=part.groups, first_row=first_row)
        with _naming(partition.file):
            names = frozenset(inferred.schema.names)
            projection = _projection_of(groups, part.table, names, part.constants, options)
            batches = _stored_rows(groups, projection.to_read, replace(options, where=None))
            if part.deleted and part.deleted.count:
                batches = part.deleted.drop_from(batches, options.store)
            for rows in batches:
                yield replace(rows, batch=projection.apply(rows.batch, part.constants))


SOURCE = LakeSource()


class _FileCutter:
    """Cuts files into partitions, without the row groups that cannot meet the job's condition."""

    def __init__(self, options: ReadOptions) -> None:
        self._options = options
        # Only a file's footer tells its names for the condition's columns. Those of the file
        # before are nearly always right, which saves reading each footer twice.
        self._stored_where: Condition | None = None

    def cut(
        self, file: FileInfo, live: LiveFile, table: _TableColumns
    ) -> Iterator[Partition[_TablePart]]:
        cuts = self._cut(file, None) if live.deletes else self._cut_pruned(file, live, table)
        counts = [PARQUET.survey(cut, self._options).rows for cut in cuts]
        if any(counts):  # a file that does not fit its table is refused before the work starts
            with _naming(file):
                _projection_of(cuts[0], table, self._options.columns, live.constants, self._options)
        deleted: Sequence[DeletedRows | None] = [None] * len(cuts)
        if live.deletes:
            deleted = _deleted_rows(file, live.deletes, counts, self._options.store)
        for cut, count, own in zip(cuts, counts, deleted, strict=True):
            rows = count - (own.count if own else 0)
            part = _TablePart(table, rows, cut.detail, live.constants, own)
            yield replace(cut, detail=part)

    def _cut(self, file: FileInfo, where: Condition | None) -> list[Partition[Any]]:
        return list(PARQUET.partitions(file, replace(self._options, where=where)))

    def _cut_pruned(
        self, file: FileInfo, live: LiveFile, table: _TableColumns
    ) -> list[Partition[Any]]:
        where, guess = self._options.where, self._stored_where
        cuts = self._cut(file, guess)
        if where is None:
            return cuts
        with _naming(file):
            names = frozenset(columns_in(where))
            projection = _projection_of(cuts[0], table, names, live.constants, self._options)
        self._stored_where = _under_names(where, projection.comparable_names())
        return cuts if self._stored_where == guess else self._cut(file, self._stored_where)


def _under_names(where: Condition, names: Mapping[str, str]) -> Condition | None:
    """Returns the part of a condition that tests these columns, with their other names."""

    def renamed(part: Condition) -> Condition:
        if isinstance(part, AllOf | AnyOf):
            return replace(part, parts=tuple(map(renamed, part.parts)))
        if isinstance(part, ColumnComparison):
            return replace(part, column=names[part.column], other=names[part.other])
        return replace(part, column=names[part.column])

    kept = loosened(where, lambda test: all(name in names for name in columns_in(test)))
    return None if kept == ALWAYS else renamed(kept)


def _deleted_rows(
    file: FileInfo, deletes: Deletes, counts: Sequence[int], store: Store
) -> list[DeletedRows]:
    """Shares out a file's deleted rows among partitions that have these numbers of rows."""
    positions, start, shares = deletes.positions(store), 0, []
    if len(positions) and (positions[0] < 0 or positions[-1] >= sum(counts)):
        raise DataError(
            f"{display_url(file.url)}: its table deletes rows that it does not have, so one of "
            "them is damaged. Check the table with its own tools."
        )
    for count in counts:
        shares.append(DeletedRows.of(deletes, positions, range(start, start + count)))
        start += count
    return shares


def _stored_rows(
    groups: Partition[Any], columns: pa.Schema, options: ReadOptions
) -> Iterator[Rows]:
    if len(columns):
        return PARQUET.read(groups, InferredColumns(columns, None), options)
    rows, step = PARQUET.survey(groups, options).rows, _ROWS_WITHOUT_COLUMNS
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
    groups: Partition[Any],
    table: _TableColumns,
    names: frozenset[str] | None,
    constants: Mapping[str, pa.Scalar],
    options: ReadOptions,
) -> Projection:
    stored = PARQUET.survey(groups, options).evidence.schema
    return _projection(table.logged, stored, names, frozenset(constants))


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
