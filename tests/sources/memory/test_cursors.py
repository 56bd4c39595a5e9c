import sqlite3
from contextlib import closing
from decimal import Decimal

import duckdb
import pyarrow as pa
import pyarrow.dataset as ds
import pytest
from adbc_driver_sqlite import dbapi

from support import steps
from support.jobs import columns, manifest_of, parquet
from tfshard.errors import UsageError

NUMBERS = "WITH RECURSIVE n(i) AS (SELECT 0 UNION ALL SELECT i + 1 FROM n WHERE i < 999) "
ROWS = NUMBERS + "SELECT i AS id, CASE WHEN i > 500 THEN 'x' END AS late FROM n"
EXPECTED = {"id": list(range(1000)), "late": [None] * 501 + ["x"] * 499}


def as_dict(cursor, row):
    return dict(zip([column[0] for column in cursor.description], row, strict=True))


@pytest.fixture
def connection():
    with closing(sqlite3.connect(":memory:")) as connection:
        yield connection


@pytest.mark.parametrize("row_factory", [None, sqlite3.Row, as_dict])
def test_a_plain_cursor_gives_its_rows_under_its_column_names(connection, tmp_path, row_factory):
    connection.row_factory = row_factory
    steps.write(connection.execute(ROWS), tmp_path / "out")
    assert columns(tmp_path / "out") == EXPECTED


def test_an_adbc_cursor_is_read_as_arrow(tmp_path, monkeypatch):
    monkeypatch.setattr(dbapi.Cursor, "fetchmany", None)
    with dbapi.connect() as connection, connection.cursor() as cursor:
        cursor.execute(ROWS)
        steps.write(cursor, tmp_path / "out")
    assert columns(tmp_path / "out") == EXPECTED


def test_duckdbs_cursor_keeps_its_types(tmp_path):
    cursor = duckdb.connect().execute("SELECT 1.50::DECIMAL(9, 2) AS price, 3::SMALLINT AS n")
    steps.write(cursor, tmp_path / "out")
    assert columns(tmp_path / "out") == {"price": [Decimal("1.50")], "n": [3]}
    types = [feature.type for feature in manifest_of(tmp_path / "out").schema]
    assert types == [pa.decimal128(9, 2), pa.int16()]


def test_a_cursor_without_rows_keeps_its_columns(connection, tmp_path):
    steps.write(connection.execute("SELECT 1 AS a, 2 AS b WHERE 0"), tmp_path / "out")
    assert manifest_of(tmp_path / "out").schema.names == ["a", "b"]


def test_a_cursor_that_would_lose_a_column_or_has_none_is_refused(connection, tmp_path):
    with pytest.raises(UsageError, match='2 columns named "a"'):
        steps.write(connection.execute("SELECT 1 AS a, 2 AS a"), tmp_path / "out")
    with pytest.raises(UsageError, match="Execute a SELECT"):
        steps.write(connection.cursor(), tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_a_dataset_gives_its_rows_in_order_with_its_partitions_and_filter(tmp_path):
    for day in range(3):
        ids = range(day * 20_000, (day + 1) * 20_000)
        parquet(tmp_path / f"in/day={day}/a.parquet", {"id": ids}, row_group_size=3000)
    dataset = ds.dataset(tmp_path / "in", partitioning="hive")

    steps.write(dataset.filter(ds.field("day") != 1), tmp_path / "filtered")
    ids = [*range(20_000), *range(40_000, 60_000)]
    assert columns(tmp_path / "filtered") == {"id": ids, "day": [0] * 20_000 + [2] * 20_000}

    steps.write(dataset.scanner(columns=["day"], filter=ds.field("id") < 2), tmp_path / "scanned")
    assert columns(tmp_path / "scanned") == {"day": [0, 0]}


@pytest.mark.parametrize("connect", [sqlite3.connect, dbapi.connect, duckdb.connect])
def test_a_call_that_is_repeated_after_an_error_writes_no_empty_dataset(tmp_path, connect):
    with closing(connect(":memory:")) as connection, closing(connection.cursor()) as cursor:
        cursor.execute("SELECT 1 AS id")
        with pytest.raises(UsageError, match='no column "idd"'):
            steps.write(cursor, tmp_path / "out", columns="idd")
        with pytest.raises(UsageError, match="Execute its query again"):
            steps.write(cursor, tmp_path / "out", columns="id")
        cursor.execute("SELECT 1 AS id")
        steps.write(cursor, tmp_path / "out", columns="id")
    assert columns(tmp_path / "out") == {"id": [1]}
