"""Whole jobs whose input is in BigQuery."""

from datetime import datetime, timedelta
from decimal import Decimal

import pyarrow as pa
import pytest
from grpc import StatusCode

import tfshard
from support import steps
from support.bigquery_stand_in import DATASET_URL, LONG_AGO, PROJECT_URL, Break, column
from support.jobs import cli, columns, files_in, manifest_of
from tfshard.errors import ConflictError, DataError, StorageError, TfshardError, UsageError

URL = f"{DATASET_URL}.sales"
COLUMNS = [column("id", "INTEGER"), column("city", "STRING")]


def put(server, count, name="sales", **metadata):
    rows = pa.table({"id": range(count), "city": [f"c{i % 3}" for i in range(count)]})
    server.put(name, COLUMNS, rows, numBytes=str(500 << 20), **metadata)


def test_a_job_reads_each_row_once_and_a_rerun_opens_no_session(server, tmp_path):
    put(server, 40)
    server.breaks = [Break(1), Break(3)]
    # The stand-in applies no restriction, so the job must.
    options = {"columns": "id", "where": "city <> 'c0'"}
    manifest = tfshard.convert(URL, tmp_path, **options)
    assert columns(tmp_path) == {"id": [i for i in range(40) if i % 3]}
    [snapshot], [session] = manifest.inputs.snapshots, server.sessions
    assert (snapshot.table, snapshot.format) == (URL, "bigquery")
    assert snapshot.version == session.read_session.table_modifiers.snapshot_time.isoformat()

    before = files_in(tmp_path)
    tfshard.convert(URL, tmp_path, **options)
    assert (files_in(tmp_path), len(server.sessions)) == (before, 1)


def test_both_spellings_of_a_table_are_one_input(server, tmp_path):
    put(server, 2)
    steps.convert(URL, tmp_path)
    assert steps.convert(URL.replace(".", ":", 1), tmp_path, append=True).unchanged


def test_a_misspelt_column_runs_no_query(server, tmp_path):
    put(server, 2, name="result")
    with pytest.raises(UsageError, match='Did you mean "city"'):
        steps.convert(PROJECT_URL, tmp_path, query="SELECT * FROM shop.sales", columns="citty")
    assert server.queries == []


def test_a_changed_table_needs_overwrite(server, tmp_path):
    put(server, 2)
    steps.convert(URL, tmp_path)
    put(server, 5, modified=LONG_AGO + timedelta(days=1))
    with pytest.raises(ConflictError, match="--overwrite"):
        steps.convert(URL, tmp_path)
    steps.convert(URL, tmp_path, overwrite=True)
    assert columns(tmp_path)["id"] == [0, 1, 2, 3, 4]


def test_the_recorded_time_reads_the_old_rows_and_a_rerun_asks_nothing(server, tmp_path):
    put(server, 2)
    steps.convert(URL, tmp_path / "first")
    [snapshot] = manifest_of(tmp_path / "first").inputs.snapshots
    put(server, 5, modified=datetime.fromisoformat(snapshot.time) + timedelta(milliseconds=1))
    steps.convert(URL, tmp_path / "old", as_of=snapshot.version)
    assert columns(tmp_path / "old")["id"] == [0, 1]
    server.stop()
    steps.convert(URL, tmp_path / "old", as_of=snapshot.version)


def test_an_expired_session_loses_nothing_and_the_next_job_starts_anew(server, tmp_path):
    put(server, 3)
    steps.convert(URL, tmp_path)
    put(server, 40, modified=LONG_AGO + timedelta(days=1))
    server.breaks = [None, Break(1, StatusCode.FAILED_PRECONDITION, "session expired")]
    with pytest.raises(StorageError, match="ends after 6 hours"):
        steps.convert(URL, tmp_path, overwrite=True)
    assert columns(tmp_path)["id"] == [0, 1, 2]
    steps.convert(URL, tmp_path, overwrite=True)
    assert columns(tmp_path)["id"] == list(range(40))


def test_json_intervals_and_wide_decimals_are_stored(server, tmp_path):
    declared = [column("doc", "JSON"), column("wait", "INTERVAL"), column("n", "BIGNUMERIC")]
    number = Decimal("-" + "9" * 38 + "." + "9" * 38)
    rows = {
        "doc": ['{"a":1}', None],
        "wait": pa.array([(1, -2, 3000), None], pa.month_day_nano_interval()),
        "n": pa.array([number, None], pa.decimal256(76, 38)),
    }
    server.put("sales", declared, pa.table(rows))
    steps.convert(URL, tmp_path)
    assert columns(tmp_path) == {
        "doc": ['{"a":1}', None],
        "wait": [{"months": 1, "days": -2, "nanoseconds": 3000}, None],
        "n": [number, None],
    }


def test_a_bignumeric_of_77_digits_is_refused_by_name(server, tmp_path):
    data = pa.py_buffer((10**76).to_bytes(32, "little"))
    numbers = pa.Array.from_buffers(pa.decimal256(76, 38), 1, [None, data])
    server.put("sales", [column("n", "BIGNUMERIC")], pa.table({"n": numbers}))
    with pytest.raises(DataError, match=f'^{URL}, column "n": a BIGNUMERIC has more than 38'):
        steps.convert(URL, tmp_path)


def test_a_misspelt_column_is_reported_before_any_row_is_read(server, tmp_path):
    put(server, 3, "result")
    with pytest.raises(TfshardError, match="citty"):
        steps.convert(PROJECT_URL, tmp_path, query="SELECT 1", columns="id,citty")
    assert server.reads == []


def test_a_dry_run_of_a_query_says_that_it_saw_no_rows(server, tmp_path):
    put(server, 3, "result")
    done = cli("convert", PROJECT_URL, "--query", "SELECT 1", "-o", tmp_path / "out", "--dry-run")
    assert done.returncode == 0, done.stderr
    assert "city" in done.stdout and "checked but not run" in done.stdout + done.stderr
    assert server.queries == server.sessions == [] and not (tmp_path / "out").exists()


@pytest.mark.full
def test_the_command_converts_a_query_on_the_emulator(project, tmp_path):
    project.run("CREATE TABLE shop.sales AS SELECT n FROM UNNEST(GENERATE_ARRAY(1, 500)) AS n")
    sql = "SELECT n, STRUCT(n * 2 AS twice) AS more FROM shop.sales ORDER BY n DESC"
    done = cli("convert", project.url, "--query", sql, "--where", "n > 497", "-o", tmp_path)
    assert done.returncode == 0, done.stderr
    assert columns(tmp_path) == {
        "n": [500, 499, 498],
        "more": [{"twice": 1000}, {"twice": 998}, {"twice": 996}],
    }
