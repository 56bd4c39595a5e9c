"""The job files in examples/jobs, run as their comments say."""

import json
import sqlite3
from contextlib import closing
from datetime import date
from decimal import Decimal
from pathlib import Path

import pyarrow as pa
import pytest
from deltalake import DeltaTable, write_deltalake

import tfshard
from support.jobs import cli, columns, files_in
from support.postgres import PASSWORD, USER, postgres_server

JOBS = Path(__file__).parents[1] / "examples/jobs"
SHOP = """
CREATE TABLE customers (id INTEGER, country TEXT);
CREATE TABLE orders (id INTEGER, customer_id INTEGER, day DATE, amount NUMERIC(9, 2));
INSERT INTO customers VALUES (1, 'DE'), (2, 'FR');
INSERT INTO orders VALUES
    (4, 1, '2026-01-31', 4.25), (3, 2, '2026-01-30', 3.25), (2, 1, '2026-01-30', 2.25),
    (1, 1, '2026-01-29', 1.25);
"""


def run(job, *flags, **settings):
    sets = [f"--set={name}={value}" for name, value in settings.items()]
    done = cli("run", JOBS / job, *sets, *flags, "--json")
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def test_the_delta_job_follows_its_table(tmp_path):
    rows = {
        "user_id": range(6),
        "day": [date(2025, 12, 31), *[date(2026, 1, 1)] * 5],
        "country": ["DE", "DE", "FR", "US", None, "FR"],
        "amount": [0.1] * 6,
        "note": ["unused"] * 6,
    }
    write_deltalake(tmp_path / "events", pa.table(rows), partition_by="day")
    settings = {"table": tmp_path / "events", "since": "2026-01-01", "output": tmp_path / "out"}

    def users():
        found = tfshard.open(tmp_path / "out/*.tfrecord").to_arrow()
        assert found.column_names == ["user_id", "day", "country", "amount"]
        return sorted(found["user_id"].to_pylist())

    assert (run("delta.yaml", **settings)["status"], users()) == ("committed", [1, 2, 5])
    assert run("delta.yaml", **settings)["status"] == "unchanged"
    DeltaTable(tmp_path / "events").delete("user_id = 2")
    assert (run("delta.yaml", **settings)["status"], users()) == ("committed", [1, 5])
    run("delta.yaml", "--as-of=0", **settings)
    assert users() == [1, 2, 5]


def two_nights(database, output):
    for day in ("2026-01-30", "2026-01-31"):
        summary = run("query.yaml", database=database, day=day, output=output)
    assert summary["warnings"] == []
    assert run("query.yaml", database=database, day=day, output=output)["status"] == "unchanged"
    found = columns(output)
    assert (found["id"], found["country"]) == ([2, 3, 4], ["DE", "FR", "DE"])
    return found


def test_the_query_job_adds_a_day_of_a_sqlite_file(tmp_path):
    with closing(sqlite3.connect(tmp_path / "shop.db")) as connection:
        connection.executescript(SHOP)
    assert two_nights(tmp_path / "shop.db", tmp_path / "out")["amount"] == [2.25, 3.25, 4.25]


@pytest.mark.full
def test_the_query_job_adds_a_day_of_postgresql(tmp_path, monkeypatch):
    monkeypatch.setenv("PGPASSWORD", PASSWORD)
    with postgres_server() as server:
        server.execute(SHOP)
        url = f"postgresql://{USER}@127.0.0.1:{server.port}/postgres"
        found = two_nights(url, tmp_path / "out")
    assert found["amount"] == [Decimal("2.25"), Decimal("3.25"), Decimal("4.25")]
    assert found["day"] == [date(2026, 1, 30), date(2026, 1, 30), date(2026, 1, 31)]
    assert not any(PASSWORD.encode() in data for data in files_in(tmp_path / "out").values())
