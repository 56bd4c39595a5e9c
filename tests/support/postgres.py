"""A real PostgreSQL server of our own, on 127.0.0.1 and a free port, that asks for a password.

with postgres_server() as server:
    server.execute("CREATE TABLE t AS SELECT 1 AS id")
    tfshard.convert(server.url(), "out", table="t")
"""

import os
import pwd
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

USER = "tester"  # a superuser
PASSWORD = "s3cret-horse"
_PATIENCE = 120  # seconds; only a hang takes this long
_SETTINGS = [
    "listen_addresses=127.0.0.1",
    "unix_socket_directories=",
    "fsync=off",
    "autovacuum=off",
    "jit=off",
]


@dataclass(frozen=True)
class PostgresServer:
    port: int
    log: Path

    def url(self, database="postgres", user=USER, password=PASSWORD):
        return f"postgresql://{user}:{quote(password, safe='')}@127.0.0.1:{self.port}/{database}"

    def execute(self, sql, database="postgres"):
        """Runs statements with psql, and returns their rows as lists of texts."""
        command = [_programs() / "psql", "-XqAt", "-F\x1f", "-vON_ERROR_STOP=1", self.url(database)]
        done = subprocess.run(
            command, input=sql, capture_output=True, encoding="utf-8", env=_environment()
        )
        assert done.returncode == 0, done.stderr
        return [line.split("\x1f") for line in done.stdout.splitlines()]


@contextmanager
def postgres_server():
    """Yields a PostgresServer. At the end it is stopped, and its files are removed."""
    programs = _programs()
    # Not in pytest's folder, which only its owner may enter.
    with tempfile.TemporaryDirectory(prefix="tfshard-postgres-") as name:
        folder = Path(name)
        (folder / "password").write_text(PASSWORD)
        how = {"cwd": folder, "env": _environment(), "stdin": subprocess.DEVNULL}
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root
            nobody = pwd.getpwnam("nobody")
            how |= {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
            for path in (folder, folder / "password"):
                os.chown(path, nobody.pw_uid, nobody.pw_gid)
        initdb = [programs / "initdb", "-Ddata", f"-U{USER}", "--pwfile=password", "--no-sync"]
        initdb += ["--auth=scram-sha-256", "--encoding=UTF8", "--locale=C"]
        made = subprocess.run(initdb, capture_output=True, text=True, **how)
        assert made.returncode == 0, made.stderr

        server = PostgresServer(free_port(), folder / "log")
        command = [programs / "postgres", "-Ddata", f"-p{server.port}"]
        command += [f"--{setting}" for setting in _SETTINGS]
        with server.log.open("w") as log:
            process = subprocess.Popen(command, stdout=log, stderr=log, **how)
        try:
            deadline = time.monotonic() + _PATIENCE
            while "ready to accept connections" not in server.log.read_text():
                assert process.poll() is None, server.log.read_text()
                assert time.monotonic() < deadline, server.log.read_text()
                time.sleep(0.02)
            yield server
        finally:
            process.send_signal(signal.SIGQUIT)  # it ends its backends, and waits for them
            process.wait(_PATIENCE)


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def _programs():
    """Returns the folder of the newest server that Debian installed, or of the one on the PATH."""
    found = Path("/usr/lib/postgresql").glob("*/bin/initdb")
    initdb = max(found, key=lambda path: float(path.parts[-3]), default=shutil.which("initdb"))
    if initdb is None:
        raise RuntimeError("these tests need PostgreSQL's server: apt-get install postgresql")
    return Path(initdb).resolve().parent


def _environment():
    """Leaves out the user's PG variables, which could lead to another server."""
    kept = {name: value for name, value in os.environ.items() if not name.startswith("PG")}
    return kept | {"LC_ALL": "C", "PGCLIENTENCODING": "UTF8"}
