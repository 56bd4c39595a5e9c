"""Prism takes jobs as Flink's job server does, and its workers come from a pool, as in a pod."""

import json
import shutil
import sqlite3
import sys
from contextlib import closing

import numpy as np
import pyarrow as pa
import pytest
from deltalake import DeltaTable, write_deltalake

from support.duplicates import keyed
from support.go_programs import install_prism
from support.jobs import files_in, manifest_of
from support.remote_jobs import (
    DIRECT_JOBS,
    ROWS,
    TFSHARD,
    bare_python,
    check_all_jobs,
    check_direct_job,
    contents,
    pip_install,
    write_tables,
)
from tfshard.transforms.worker_package import write_package

pytestmark = pytest.mark.full


@pytest.fixture(scope="module")
def prism(network):
    port = next(network.ports)
    network.serve(port, install_prism(), f"--job_port={port}", "--serve_http=false")
    return ["--runner=PortableRunner", f"--job_endpoint=localhost:{port}"]


@pytest.fixture(scope="module")
def beam(network, prism):
    """Options for workers whose tfshard is built from the source that a job would bring.

    It is built beforehand, because Prism waits only a minute for a worker to start.
    """
    python = bare_python(network.folder / "worker")
    pip_install(python, write_package(network.folder, None, pinned=True))
    port = next(network.ports)
    pool = [python, "-m", "apache_beam.runners.worker.worker_pool_main"]
    path = f"{python.parent}:{network.environment['PATH']}"
    network.serve(port, *pool, f"--service_port={port}", env={"PATH": path})
    return [*prism, "--environment_type=EXTERNAL", f"--environment_config=localhost:{port}"]


def test_workers_in_another_process_write_the_bytes_of_a_local_run(network, beam, tmp_path):
    check_all_jobs(network, tmp_path, beam)


@pytest.mark.parametrize("foresight", DIRECT_JOBS, ids=lambda foresight: foresight.name)
def test_a_direct_route_gives_the_bytes_of_a_local_run(network, beam, tmp_path, foresight):
    check_direct_job(network, tmp_path, beam, foresight)


def test_a_deduplicating_packing_append_gives_the_files_of_a_local_run(network, beam, tmp_path):
    files = [keyed(tmp_path / f"in/{n}.parquet", range(n, n + 80), 2 * n) for n in (0, 50, 100)]
    flags = "--append", "--dedup=key", "--pack=tokens=16", "--shuffle", "--split=a=0.5,b=0.5"
    command = [*TFSHARD, "convert", *flags, "-o"]
    network.run(*command, tmp_path / "here", files[0])
    shutil.copytree(tmp_path / "here", tmp_path / "there")
    network.run(*command, tmp_path / "here", tmp_path / "in")
    network.run(*command, tmp_path / "there", tmp_path / "in", "--", *beam)
    assert files_in(tmp_path / "there") == files_in(tmp_path / "here")
    manifest = manifest_of(tmp_path / "there")
    assert (manifest.inputs.rows, manifest.commits[-1].duplicates) == (240, 60)


def _delta_table(folder):
    ids = np.arange(ROWS + 1000)
    splits, kinds = np.where(ids < 5000, "train", "test"), (ids // 300).astype(str)
    rows = pa.table({"id": ids, "split": splits, "day": ids // 1000, "kind": kinds})
    write_deltalake(folder, rows, partition_by=["split", "day"])
    DeltaTable(folder).delete("id < 500")
    return folder, ["--where", f"id < {ROWS + 500}", "--split-from-path", "--labels", "kind"]


def _sqlite_table(file):
    with closing(sqlite3.connect(file)) as connection, connection:
        connection.execute("CREATE TABLE t (id INTEGER, text TEXT)")
        connection.executemany("INSERT INTO t VALUES (?, ?)", ((i, f"{i}") for i in range(ROWS)))
    return file, ["--table", "t", "--partition-by", "id", "--labels", "text"]


@pytest.mark.parametrize("make_table", [_delta_table, _sqlite_table])
def test_a_table_gives_the_bytes_of_a_local_run(network, beam, tmp_path, make_table):
    table, flags = make_table(tmp_path / "table")
    command = [*TFSHARD, "convert", table, *flags, "--shard-size=64KB", "-o"]
    network.run(*command, tmp_path / "there", "--", *beam)
    network.run(*command, tmp_path / "here")
    assert contents(tmp_path / "there") == contents(tmp_path / "here")
    manifest = manifest_of(tmp_path / "there")
    assert len(manifest.inputs.snapshots) == 1 and manifest.schema[flags[-1]].labels
    assert ("test" in manifest.splits) == ("--split-from-path" in flags)


def test_workers_inside_the_launcher_write_them_too(network, prism, tmp_path):
    """They are an embedded Flink cluster's kind of worker."""
    check_all_jobs(network, tmp_path, [*prism, "--environment_type=LOOPBACK"])


def test_a_bad_row_on_a_worker_gives_the_error_of_a_local_run(network, beam, tmp_path):
    (tmp_path / "rows.csv").write_text("id,price\n1,2\n2,3,4\n")
    command = [*TFSHARD, "convert", tmp_path / "rows.csv", "-o", tmp_path / "out"]
    there = network.run(*command, "--", *beam, status=1)
    shutil.rmtree(tmp_path / "out")
    assert "rows.csv, line 3" in there.stderr
    assert there.stderr == network.run(*command, status=1).stderr


def test_a_gate_on_a_worker_gives_the_verdict_of_a_local_run(network, beam, tmp_path):
    out, expect = tmp_path / "out", tmp_path / "expect.yaml"
    command = [*TFSHARD, "convert", tmp_path / "in", "-o", out, "--sync", "--expect", expect]
    expect.write_text("max_drift: 0.2\nfeatures:\n  id: {max: 999}\n")
    tables = write_tables(tmp_path / "all", 6)
    (tmp_path / "in").mkdir()
    shutil.copy(tables / "part-0.csv", tmp_path / "in")
    assert json.loads(network.run(*command, "--json", "--", *beam).stdout)["records"] == 1000
    before = files_in(out)
    shutil.copy(tables / "part-1.csv", tmp_path / "in")
    there = network.run(*command, "--", *beam, status=1)
    assert files_in(out) == before
    error = network.run(*command, status=1).stderr.partition("error: ")[2]
    assert 'max, feature "id"' in error and 'max_drift, feature "id"' in error
    assert there.stderr.partition("error: ")[2] == error


def test_a_transforms_own_traceback_comes_back(network, beam, tmp_path):
    (tmp_path / "steps.py").write_text("def divide(batch):\n    return 1 / 0\n")
    command = ["convert", write_tables(tmp_path / "in", 1), "-o", tmp_path / "out"]
    transform = f"--transform={tmp_path}/steps.py:divide"
    failed = network.run(*TFSHARD, *command, transform, "--", *beam, status=1)
    assert "line 2, in divide" in failed.stderr and "ZeroDivisionError" in failed.stderr
    assert "apache_beam" not in failed.stderr and "while running" not in failed.stderr


def test_a_worker_tries_the_launchers_endpoint_and_its_error_keeps_its_class(network, beam):
    script = """
import sys, tfshard
try:
    anonymous = {"token": "anon"}
    tfshard.convert("gs://data/rows.csv", "out", storage_options=anonymous, beam=sys.argv[1:])
except tfshard.StorageError as error:
    print(type(error).__name__, error)
"""
    nobody = f"127.0.0.1:{next(network.ports)}"
    settings = {"STORAGE_EMULATOR_HOST": f"http://{nobody}", "TFSHARD_RETRY_SECONDS": "0"}
    printed = network.run(sys.executable, "-c", script, *beam, env=settings).stdout
    assert printed.startswith("UnavailableError gs://data/rows.csv") and nobody in printed


def test_a_launcher_exits_though_grpc_is_still_ending_a_call(network, beam, tmp_path):
    """About one failed job in 200 leaves its state stream so. Here a slowed call stands for it."""
    script = """
import signal, sys, threading, time, grpc, tfshard
try:
    tfshard.convert(sys.argv[1], sys.argv[1] + ".out", beam=sys.argv[3:])
except tfshard.DataError:
    print("failed")
is_locked = threading.Event()

def linger_inside_the_lock(frame, event, _):
    if frame.f_code.co_name == "notify_all" and frame.f_back.f_code.co_name == "channel_spin":
        sys.setprofile(None)
        is_locked.set()
        time.sleep(0.4)

signal.alarm(60)  # ends a hang
threading.setprofile(linger_inside_the_lock)
cycle = [grpc.insecure_channel(sys.argv[2]).unary_stream("/none")(b"")]
cycle.append(cycle)
is_locked.wait()
del cycle
"""
    (tmp_path / "rows.csv").write_text("id,price\n1,2\n2,3,4\n")
    nobody = f"127.0.0.1:{next(network.ports)}"
    done = network.run(sys.executable, "-c", script, tmp_path / "rows.csv", nobody, *beam)
    assert (done.stdout, done.stderr) == ("failed\n", "")


def test_an_absent_job_server_is_a_short_error(network, tmp_path):
    command = ["convert", write_tables(tmp_path / "in", 1), "-o", tmp_path / "out", "--"]
    beam = ["--runner=PortableRunner", "--environment_type=LOOPBACK", "--job_server_timeout=1"]
    nobody = f"--job_endpoint=localhost:{next(network.ports)}"
    failed = network.run(*TFSHARD, *command, *beam, nobody, status=1)
    assert failed.stderr.startswith("error: the job could not be submitted")
    assert len(failed.stderr.splitlines()) == 2
