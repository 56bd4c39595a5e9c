"""Fresh BigQuery projects on bqemulator, which runs GoogleSQL on DuckDB. Mark the test `full`.

    with project() as p:
        p.run("CREATE TABLE shop.sales AS SELECT 1 AS id")
        subprocess.run([..., f"{p.url}.shop.sales"], env=os.environ | p.environment)

The emulator is installed on first use, or by running this file. It starts on first use, and stops
when this process exits. It ignores offsets and snapshot times: see support/bigquery_stand_in.py.
"""

import atexit
import fcntl
import functools
import hashlib
import os
import socket
import subprocess
import sys
import time
import uuid
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

# In an environment of its own, as it needs an older sqlglot and DuckDB than the other tests have.
# Its declared requirements, with all of OpenTelemetry, do not resolve. These are what it imports.
_EMULATOR = "bqemulator==1.4.0"
_REQUIREMENTS = [
    "click==8.*",
    "duckdb==1.5.5",
    "fastapi==0.170.*",
    "fastavro==1.*",
    "google-cloud-bigquery-storage==2.44.*",
    "grpcio-health-checking==1.*",
    "numpy==2.*",
    "orjson==3.*",
    "prometheus-client==0.27.*",
    "pyarrow==27.*",
    "pydantic-settings==2.*",
    "pytz",
    "sqlglot==30.11.*",
    "structlog==26.*",
    "uvicorn==0.58.*",
]


@dataclass(frozen=True)
class Project:
    """A project with one dataset, `shop`."""

    url: str  # bigquery://name
    environment: dict  # what leads tfshard to the emulator
    client: object  # Google's

    def run(self, sql):
        return self.client.query(sql, retry=None, job_retry=None).result(retry=None)


@contextmanager
def project():
    from google.auth.credentials import AnonymousCredentials
    from google.cloud import bigquery

    name, environment = f"test-{uuid.uuid4().hex[:12]}", _start()
    endpoint = {"api_endpoint": environment["BIGQUERY_EMULATOR_HOST"]}
    with closing(bigquery.Client(name, AnonymousCredentials(), client_options=endpoint)) as client:
        client.create_dataset("shop")
        yield Project(f"bigquery://{name}", environment | {"GOOGLE_CLOUD_PROJECT": ""}, client)


def install():
    """Returns the folder of the emulator's environment."""
    key = hashlib.sha256(repr((_EMULATOR, _REQUIREMENTS)).encode()).hexdigest()[:8]
    folder = Path.home() / ".cache" / "tfshard" / f"bqemulator-{key}"
    folder.parent.mkdir(parents=True, exist_ok=True)
    with open(folder.parent / ".bqemulator.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # test processes may start together
        if not (folder / "installed").exists():
            subprocess.run([sys.executable, "-m", "venv", "--clear", folder], check=True)
            pip = [folder / "bin" / "python", "-m", "pip", "install", "--quiet", "--no-compile"]
            subprocess.run([*pip, *_REQUIREMENTS], check=True)
            subprocess.run([*pip, "--no-deps", _EMULATOR], check=True)
            (folder / "installed").touch()
    return folder


@functools.cache
def _start():
    from support.stores import LOOPBACK_ONLY, free_port

    folder, ports = install(), (free_port(), free_port())
    script = Path(__file__).with_name("bigquery_server.py")
    process = subprocess.Popen(
        [folder / "bin" / "python", "-I", script, *map(str, ports)],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,  # it logs there before it heeds its log level
        cwd=folder,
        env=LOOPBACK_ONLY | {"HOME": str(folder), "TZ": "UTC"},
    )
    atexit.register(_stop, process, os.getpid())
    deadline = time.monotonic() + 120
    while process.poll() is None and time.monotonic() < deadline:
        try:
            for port in ports:
                socket.create_connection(("127.0.0.1", port)).close()
        except ConnectionError:
            time.sleep(0.05)
        else:
            return {
                "BIGQUERY_EMULATOR_HOST": f"http://127.0.0.1:{ports[0]}",
                "BIGQUERY_STORAGE_EMULATOR_HOST": f"127.0.0.1:{ports[1]}",
            }
    raise RuntimeError("the BigQuery emulator did not start")


def _stop(process, owner):
    if os.getpid() == owner:  # not in a forked child
        process.kill()
        process.wait()


if __name__ == "__main__":
    print(install())
