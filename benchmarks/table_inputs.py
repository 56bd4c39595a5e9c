"""The benchmark's tables as Delta, Iceberg and Avro, and in PostgreSQL."""

import importlib
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.fingerprint import fingerprint
from benchmarks.inputs import Input, Inputs, Tables
from benchmarks.workers import ROOT
from benchmarks.workloads import TABULAR

DAYS = 100
_AVRO_TYPES = {pa.int64(): "long", pa.float32(): "float", pa.string(): "string"}
_AVRO_BLOCK_BYTES = 64_000  # before compression, as Java's writer makes them
_AVRO_SYNC = bytes(range(16))


def parquet_files(inputs: Inputs, groups: int) -> Input:
    """Return the tabular table, with a file for each row group."""
    return inputs.kept(TABULAR, groups, inputs.scaled(TABULAR.group_rows), "parts", _file_each)


def _file_each(folder: Path, tables: Tables) -> Tables:
    folder.mkdir()
    for number, table in enumerate(tables):
        pq.write_table(table, folder / f"part-{number:05}.parquet")
        yield table


def as_delta(files: Input, folder: Path) -> Input:
    """Make a Delta table of the very same files."""
    import deltalake

    shutil.copytree(files.path, folder, copy_function=lambda old, new: Path(new).hardlink_to(old))
    deltalake.convert_to_deltalake(folder)
    return replace(files, path=folder)


def as_iceberg(files: Input, folder: Path) -> Input:
    """Make an Iceberg table of the very same files."""
    table = _new_iceberg_table(folder, files.schema)
    table.add_files(sorted(map(str, files.path.iterdir())))
    return replace(files, path=folder / "table")


def _new_iceberg_table(folder: Path, schema: pa.Schema) -> Any:
    from pyiceberg.catalog.sql import SqlCatalog

    folder.mkdir()
    catalog = SqlCatalog("benchmark", uri=f"sqlite:///{folder}/catalog.db")
    catalog.create_namespace("tables")
    return catalog.create_table("tables.table", schema, location=f"{folder}/table")


def avro_file(inputs: Inputs, codec: str) -> Input:
    def write(path: Path, tables: Tables) -> Tables:
        from fastavro.write import Writer

        first = next(tables)
        fields = [{"name": f.name, "type": ["null", _AVRO_TYPES[f.type]]} for f in first.schema]
        schema = {"type": "record", "name": "Row", "fields": fields}
        with path.open("wb") as file:
            writer = Writer(file, schema, codec, _AVRO_BLOCK_BYTES, sync_marker=_AVRO_SYNC)
            for table in chain([first], tables):
                for row in table.to_pylist():
                    writer.write(row)
                yield table
            writer.flush()

    rows = inputs.scaled(TABULAR.group_rows)
    return inputs.kept(TABULAR, TABULAR.groups, rows, f"{codec}.avro", write)


def repeated_avro(source: Input, times: int, path: Path) -> Input:
    """Write one file with the same blocks many times over: fastavro would take minutes."""
    header, sync, blocks = source.path.read_bytes().partition(_AVRO_SYNC)
    with path.open("wb") as file:
        file.writelines([header, sync, *[blocks] * times])
    tables = list(TABULAR.row_groups(TABULAR.groups, source.rows // TABULAR.groups))
    return Input(TABULAR, path, source.rows * times, fingerprint(tables * times))


@contextmanager
def postgres_url() -> Iterator[str]:
    """Start the tests' PostgreSQL server, on loopback."""
    sys.path.append(str(ROOT / "tests"))
    with importlib.import_module("support.postgres").postgres_server() as server:
        yield server.url()


def load_into_postgres(files: Input, url: str, table: str) -> None:
    from adbc_driver_postgresql import dbapi

    batches = (b for path in sorted(files.path.iterdir()) for b in pq.read_table(path).to_batches())
    with dbapi.connect(url) as connection, connection.cursor() as cursor:
        cursor.adbc_ingest(table, pa.RecordBatchReader.from_batches(files.schema, batches))
        connection.commit()
    with dbapi.connect(url, autocommit=True) as connection, connection.cursor() as cursor:
        cursor.execute(f"ALTER TABLE {table} ADD PRIMARY KEY (id)")
        cursor.execute("VACUUM ANALYZE")  # or the first reader would pay for marking the rows


def days(inputs: Inputs) -> list[pa.Table]:
    """Return the tabular table in a hundred parts, each with its number as `day`."""
    tables = TABULAR.row_groups(DAYS, max(inputs.scaled(10_000), 100))
    return [t.append_column("day", pa.array(np.full(len(t), n))) for n, t in enumerate(tables)]


def by_day(tables: list[pa.Table], folder: Path) -> Iterator[tuple[str, Path]]:
    """Write the days in each form that can be read in part. Yield its name, and its path."""
    import deltalake

    with pq.ParquetWriter(folder / "days.parquet", tables[0].schema) as writer:
        for table in tables:
            writer.write_table(table)
    yield "Parquet row groups", folder / "days.parquet"

    whole = pa.concat_tables(tables)
    pq.write_to_dataset(whole, folder / "hive", ["day"], use_threads=False, preserve_order=True)
    yield "hive folders", folder / "hive"

    deltalake.write_deltalake(folder / "delta", whole, partition_by="day")
    yield "Delta", folder / "delta"

    iceberg = _new_iceberg_table(folder / "iceberg", whole.schema)
    iceberg.update_spec().add_identity("day").commit()
    iceberg.append(whole)
    yield "Iceberg", folder / "iceberg/table"
