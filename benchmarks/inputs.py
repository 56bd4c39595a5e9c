"""The benchmark's input files, built once and kept in the scratch folder."""

import json
import shutil
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cache
from itertools import chain
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

from benchmarks.fingerprint import Fingerprint, fingerprint
from benchmarks.records import plain_codec
from benchmarks.workloads import BLOBS, IMAGES, ONE_ROW, PHOTOS, TABULAR, VIDEOS, Workload, noise

PHOTO_PATHS = "paths.parquet"

_DISTINCT_ROWS = 251  # a prime, so that folders which change places change the rows' order

Tables = Iterator[pa.Table]
Write = Callable[[Path, Tables], Tables]  # gives each table back once it is written


@dataclass(frozen=True)
class Input:
    workload: Workload
    path: Path
    rows: int
    fingerprint: Fingerprint

    @property
    def schema(self) -> pa.Schema:
        return next(self.workload.row_groups(1, 1)).schema


@dataclass(frozen=True)
class Inputs:
    folder: Path
    scale: float

    def scaled(self, count: int) -> int:
        return max(1, round(count * self.scale))

    def table(self, workload: Workload, groups: int = 0, group_rows: int = 0) -> Input:
        """Return the whole table as Parquet, unless fewer or smaller row groups are asked for."""
        rows = self.scaled(group_rows or workload.group_rows)
        return self.kept(workload, groups or workload.groups, rows, "parquet", _parquet)

    def sample(self, workload: Workload) -> Input:
        return self.table(workload, workload.sample_groups)

    def csv(self, groups: int, group_rows: int) -> Input:
        return self.kept(TABULAR, groups, self.scaled(group_rows), "csv", _csv)

    def tfrecord(self, workload: Workload, groups: int = 0, group_rows: int = 0) -> Input:
        """Return one file of Examples with plain lists, which every peer can read."""
        rows = self.scaled(group_rows or workload.group_rows)
        return self.kept(workload, groups or workload.groups, rows, "tfrecord", _tfrecord)

    def one_row_group(self) -> Input:
        rows = self.scaled(BLOBS.group_rows)
        return self.kept(BLOBS, BLOBS.groups, rows, "one-group.parquet", _one_row_group)

    def videos(self) -> Input:
        return self.kept(VIDEOS, self.scaled(VIDEOS.groups), 1, "parquet", _parquet)

    def small_tables(self) -> Input:
        return self.kept(TABULAR, self.scaled(10_000), 20, "files", _file_each)

    def one_row_tables(self, folders: int) -> Input:
        return self.kept(ONE_ROW, folders, self.scaled(ONE_ROW.group_rows), "files", _row_each)

    def clips(self, folders: int = 200) -> Input:
        clips = Workload("clips", lambda random, n: {"bytes": noise(random, n, 2000, 6000)}, 0, 0)
        return self.kept(clips, folders, self.scaled(1000), "files", _clip_each)

    def images(self, nulls: int) -> Input:
        """Return one row group, in which `nulls` null rows come first."""
        return self._after_nulls(nulls, IMAGES, "parquet", _one_row_group_in_small_pages)

    def photos(self, nulls: int) -> Input:
        """Return files, and a table of their paths in which `nulls` null rows come first."""
        return self._after_nulls(nulls, PHOTOS, "files", _photo_each)

    def _after_nulls(self, nulls: int, workload: Workload, suffix: str, write: Write) -> Input:
        nulls, rows = nulls and self.scaled(nulls), self.scaled(workload.group_rows)
        ids = workload.groups * rows + np.arange(nulls)
        first = pa.table({"id": ids, "blob": pa.nulls(nulls, pa.binary())})

        def write_all(path: Path, tables: Tables) -> Tables:
            return write(path, chain([first], tables))

        kept = self.kept(workload, workload.groups, rows, f"{nulls}-nulls.{suffix}", write_all)
        return replace(kept, rows=nulls + kept.rows)

    def kept(self, workload: Workload, groups: int, rows: int, suffix: str, write: Write) -> Input:
        """Return an input that `write` makes, unless an earlier run has made it."""
        path = self.folder / f"{workload.name}-{groups}x{rows}.{suffix}"
        note = path.with_name(f"{path.name}.json")  # written last, so it vouches for the rest
        if not note.exists():
            self.folder.mkdir(parents=True, exist_ok=True)
            shutil.rmtree(path, ignore_errors=True)
            note.write_text(json.dumps(fingerprint(write(path, workload.row_groups(groups, rows)))))
        return Input(workload, path, groups * rows, json.loads(note.read_text()))


def _through(writer_type: type, path: Path, tables: Tables) -> Tables:
    first = next(tables)
    with writer_type(path, first.schema) as writer:
        writer.write_table(first)
        yield first
        for table in tables:
            writer.write_table(table)
            yield table


def _parquet(path: Path, tables: Tables) -> Tables:
    return _through(pq.ParquetWriter, path, tables)


def _csv(path: Path, tables: Tables) -> Tables:
    return _through(pyarrow.csv.CSVWriter, path, tables)


def _one_row_group(path: Path, tables: Tables) -> Tables:
    table = pa.concat_tables(tables)
    pq.write_table(table, path, row_group_size=len(table))
    yield table


def _one_row_group_in_small_pages(path: Path, tables: Tables) -> Tables:
    """Write small pages: pyarrow's own, of 1,024 values, would take more memory than all else."""
    table = pa.concat_tables(tables)
    pq.write_table(table, path, row_group_size=len(table), write_batch_size=8)
    yield table


def _photo_each(folder: Path, tables: Tables) -> Tables:
    folder.mkdir()
    rows = []
    for table in tables:
        for row in table.to_pylist():
            name = row["blob"] and f"{row['id']}.jpg"
            if name:
                (folder / name).write_bytes(row["blob"])
            rows.append(row | {"blob": name})
        yield table
    pq.write_table(pa.Table.from_pylist(rows), folder / PHOTO_PATHS)


def _tfrecord(path: Path, tables: Tables) -> Tables:
    with path.open("wb") as file:
        for table in tables:
            for batch in table.to_batches():
                file.write(plain_codec(table.schema).encode(batch).data)
            yield table


def _file_each(folder: Path, tables: Tables) -> Tables:
    folder.mkdir()
    for number, table in enumerate(tables):
        pq.write_table(table, folder / f"part-{number}.parquet")
        yield table


def _row_each(folder: Path, tables: Tables) -> Tables:
    """Write a file for each row, but of a few rows in rotation: copying is far quicker."""
    distinct = next(ONE_ROW.row_groups(1, _DISTINCT_ROWS))

    @cache
    def content(row: int) -> pa.Buffer:
        pq.write_table(distinct.slice(row, 1), sink := pa.BufferOutputStream())
        return sink.getvalue()

    for number, table in enumerate(tables):
        (folder / str(number)).mkdir(parents=True)
        ids = np.asarray(table["id"])
        for id in ids.tolist():
            (folder / f"{number}/{id}.parquet").write_bytes(content(id % _DISTINCT_ROWS))
        yield distinct.take(ids % _DISTINCT_ROWS)


def _clip_each(folder: Path, tables: Tables) -> Tables:
    for number, table in enumerate(tables):
        (folder / str(number)).mkdir(parents=True)
        names = [f"{number}/{clip}.flac" for clip in np.asarray(table["id"])]
        for name, content in zip(names, table["bytes"].to_pylist(), strict=True):
            (folder / name).write_bytes(content)
        yield pa.table({"path": names, "bytes": table["bytes"]})
