import signal
import socket
import subprocess
import sys
import time
from contextlib import ExitStack

import pytest

from support.postgres import PASSWORD, free_port
from support.sql_sources import all_text_of, fetch, read_streams, request
from tfshard.errors import DataError, NotFoundError, TfshardError
from tfshard.extras import MissingExtraError
from tfshard.job.run_state import StoppedError
from tfshard.sources.queries.sql.postgresql import SOURCE
from tfshard.sources.queries.stopping import stopped_by
from tfshard.storage.files import RefusedError, UnavailableError

ODD_PASSWORD = "left@mid/dle?q=1:#100%right"
OURS = "FROM pg_stat_activity WHERE application_name = 'tfshard'"


def failure(url, kind=TfshardError, **options):
    with pytest.raises(kind) as caught:
        fetch(SOURCE, url, **(options or {"query": "SELECT 1"}))
    assert "\n" not in str(caught.value) and len(str(caught.value)) < 400
    return all_text_of(caught.value)


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://me:hunter2@127.0.0.1:{port}/db",
        "postgres://me:hunter2@hunter3/hunter4@127.0.0.1:{port}/db",
        "postgresql://me:hunter2%zz@127.0.0.1:{port}/db",
        "postgresql://me:hunter2%00@127.0.0.1:{port}/db",
        "postgresql://me:hunter2@[::1/db",
        "postgresql://me:hunter2/db",
        "postgresql://me:hunter2@127.0.0.1:{port}/db?nonsense=1",
        "postgresql://127.0.0.1:{port}/db?password=hunter2@hunter3",
        "postgresql://127.0.0.1:{port}/db?password=hunter2&hunter3",
        "postgresql://127.0.0.1:{port}/db?password=hunter2&hunter3=4",
        "postgresql://127.0.0.1:{port}/db&password=hunter2",
        "postgresql://127.0.0.1:{port}/db?pasword=hunter2",
    ],
)
def test_no_error_holds_the_password(url):
    assert "hunter" not in failure(url.format(port=free_port()))


def test_a_closed_port_is_unavailable():
    text = failure(f"postgresql://me:pw@127.0.0.1:{free_port()}/db", UnavailableError)
    assert "/db cannot be reached" in text and "Connection refused" in text


def test_connecting_to_a_silent_server_times_out(monkeypatch):
    monkeypatch.setattr("tfshard.sources.queries.sql.postgresql_server.SECONDS_TO_CONNECT", 1)
    monkeypatch.delenv("PGCONNECT_TIMEOUT", raising=False)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"postgresql://127.0.0.1:{silent.getsockname()[1]}/db"
        assert "timeout expired" in failure(url, UnavailableError)


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "adbc_driver_postgresql", None)
    assert "[postgresql]" in failure(f"postgresql://127.0.0.1:{free_port()}/", MissingExtraError)


@pytest.mark.full
def test_a_wrong_password_or_database_is_named(server):
    text = failure(server.url(password="hunter2"), RefusedError)
    assert "password authentication failed" in text and "hunter2" not in text
    text = failure(server.url("nope"), NotFoundError)
    assert 'database "nope" does not exist' in text and PASSWORD not in text


@pytest.mark.full
def test_a_password_may_be_given_in_any_way_and_gives_no_more_rights(server, monkeypatch):
    server.execute(f"CREATE USER guest PASSWORD '{ODD_PASSWORD}'; CREATE TABLE unshared (x int)")
    place = f"127.0.0.1:{server.port}/postgres"
    for url in [
        server.url(user="guest", password=ODD_PASSWORD),
        f"postgresql://guest:{ODD_PASSWORD}@{place}",
        f"postgres://{place}?user=guest&password={ODD_PASSWORD}",
    ]:
        text = failure(url, RefusedError, table="unshared")
        assert f"postgresql://{place}: permission denied for table unshared" in text
        assert "left" not in text and "dle" not in text
    monkeypatch.setenv("PGPASSWORD", ODD_PASSWORD)
    assert len(fetch(SOURCE, f"postgresql://guest@{place}", query="SELECT 1")[1]) == 1


@pytest.mark.full
def test_an_error_in_a_late_row_is_not_the_end_of_the_rows(server):
    query = "SELECT 1 / (9999 - i) FROM generate_series(1, 9999) i"
    assert "/postgres: division by zero." in failure(server.url(), DataError, query=query)


@pytest.mark.full
def test_a_connection_lost_in_mid_read_is_not_the_end_of_the_rows(server):
    asked = request(server.url(), query="SELECT generate_series(1, 300), repeat('x', 1 << 20)")
    opened = SOURCE.open_streams(asked, None)
    batches = SOURCE.read(opened.streams[0], opened.schema, asked)
    next(batches)
    server.execute(f"SELECT pg_terminate_backend(pid) {OURS}")
    with pytest.raises(UnavailableError, match="the connection was lost") as caught:
        list(batches)
    assert PASSWORD not in all_text_of(caught.value)


@pytest.mark.full
def test_a_connection_lost_before_the_first_row_is_unavailable(server):
    query = "SELECT pg_terminate_backend(pg_backend_pid())"
    assert "the connection was lost" in failure(server.url(), UnavailableError, query=query)


@pytest.mark.full
def test_a_lost_snapshot_is_not_replaced_by_a_newer_one(server):
    asked = request(server.url(), query="SELECT generate_series(1, 9) AS i", partition_by="i")
    with ExitStack() as held:
        opened = SOURCE.open_streams(asked, held)
        server.execute(f"SELECT pg_terminate_backend(pid, 60000) {OURS}")
        with pytest.raises(UnavailableError, match="held the snapshot was lost"):
            read_streams(SOURCE, opened, asked)


def is_sleeping(server):
    return bool(server.execute(f"SELECT pid {OURS} AND wait_event = 'PgSleep'"))


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.1)


@pytest.mark.full
def test_a_job_can_stop_a_query_that_it_waits_for(server):
    def check():
        if is_sleeping(server):
            raise StoppedError

    with stopped_by(check), pytest.raises(StoppedError):
        fetch(SOURCE, server.url(), query="SELECT 1 FROM pg_sleep(600)")
    wait_until(lambda: "canceling statement due to user request" in server.log.read_text())
    assert not is_sleeping(server)


@pytest.mark.full
@pytest.mark.parametrize("workers", ["1", "2"])
def test_ctrl_c_ends_a_job_and_its_query(server, tmp_path, workers):
    command = [sys.executable, "-P", "-m", "tfshard", "convert", server.url(), "-o", tmp_path]
    with subprocess.Popen(
        [*command, "--workers", workers, "--query", "SELECT 1 AS x FROM pg_sleep(600)"],
        stderr=subprocess.PIPE,
        text=True,
        # A shell's background job ignores the signal, and so would its children.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as job:
        try:
            wait_until(lambda: is_sleeping(server))
            job.send_signal(signal.SIGINT)
            assert "error: interrupted" in job.communicate(timeout=60)[1]
        finally:
            job.kill()
    wait_until(lambda: not is_sleeping(server))
