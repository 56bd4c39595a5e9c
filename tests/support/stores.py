"""Fresh buckets on emulators that listen on 127.0.0.1, for the real gcsfs and s3fs.

    with bucket("gs") as b:  # or "s3"; mark the test `full`
        tfshard.convert(table, f"{b.url}/out", storage_options=b.options)
        subprocess.run([..., f"{b.url}/out"], env=os.environ | b.environment)
        b.proxy.fail_for(1.0)

An emulator starts on first use, and stops when this process exits.
"""

import atexit
import functools
import http.client
import json
import os
import socket
import subprocess
import sys
import time
import uuid
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

from support.go_programs import install_fake_gcs

# Without these, the clients look for credentials at the clouds' metadata addresses.
LOOPBACK_ONLY = {
    "NO_GCE_CHECK": "true",
    "GCSFS_NO_TELEMETRY": "1",
    "GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT": "false",
    "AWS_EC2_METADATA_DISABLED": "true",
}
os.environ.update(LOOPBACK_ONLY)


@dataclass(frozen=True)
class Bucket:
    url: str  # gs://name
    endpoint: str
    proxy: object = None  # the support.proxy.Proxy at `endpoint`, if it runs in this process

    @property
    def options(self):
        if self.url.startswith("gs"):
            return {"endpoint_url": self.endpoint, "token": "anon"}
        return {
            "endpoint_url": self.endpoint,
            "key": "emulator-key",
            "secret": "emulator-secret",
            "client_kwargs": {"region_name": "us-east-1"},
        }

    @property
    def environment(self):
        """What leads a process with no storage options to the emulator."""
        if self.url.startswith("gs"):
            anonymous = {"FSSPEC_GS_TOKEN": "anon", "FSSPEC_GCS_TOKEN": "anon"}
            return LOOPBACK_ONLY | anonymous | {"STORAGE_EMULATOR_HOST": self.endpoint}
        return LOOPBACK_ONLY | {
            "AWS_ENDPOINT_URL": self.endpoint,
            "AWS_ENDPOINT_URL_S3": self.endpoint,
            "AWS_ACCESS_KEY_ID": "emulator-key",
            "AWS_SECRET_ACCESS_KEY": "emulator-secret",
            "AWS_DEFAULT_REGION": "us-east-1",
        }


@contextmanager
def bucket(kind, delay=0.0):
    """An empty bucket behind a Proxy of its own."""
    from support.proxy import Proxy

    direct = direct_bucket(kind)
    with Proxy(direct.endpoint, delay) as proxy:
        yield Bucket(direct.url, proxy.url, proxy)


def direct_bucket(kind):
    """An empty bucket with no proxy before it."""
    name, endpoint = f"test-{uuid.uuid4().hex[:12]}", emulator(kind)
    if kind == "gs":
        status, body = ask(endpoint, "POST", "/storage/v1/b", json.dumps({"name": name}))
    else:
        status, body = ask(endpoint, "PUT", f"/{name}")
    if status != 200:
        raise RuntimeError(f"the {kind} emulator made no bucket: {status} {body}")
    return Bucket(f"{kind}://{name}", endpoint)


@contextmanager
def behind_proxy_process(direct, delay):
    """The same bucket through a proxy that does not share our GIL, for benchmarks."""
    script = Path(__file__).with_name("proxy.py")
    command = [sys.executable, "-P", script, direct.endpoint, "--delay", str(delay)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        try:
            yield Bucket(direct.url, process.stdout.readline().decode().strip())
        finally:
            process.terminate()


def take_counts(proxied):
    """{"requests": ..., "bytes_served": ...} since the last call."""
    return json.loads(ask(proxied.endpoint, "GET", "/_proxy?reset")[1])


def ask(endpoint, method, target, body=None, headers=None):
    """One plain request: its status and body."""
    connection = http.client.HTTPConnection(urlsplit(endpoint).netloc, timeout=60)
    try:
        connection.request(method, target, body, headers or {})
        response = connection.getresponse()
        return response.status, response.read()
    finally:
        connection.close()


@functools.cache
def emulator(kind):
    """The endpoint of this process's emulator for "gs" or "s3"."""
    if kind == "gs":
        flags = "-scheme http -host 127.0.0.1 -backend memory -log-level error -port"
        command = [install_fake_gcs(), *flags.split()]
    else:
        command = [sys.executable, "-P", Path(__file__).with_name("s3_server.py")]
    port = free_port()
    process = subprocess.Popen([*command, str(port)], stdin=subprocess.DEVNULL)
    atexit.register(_stop, process, os.getpid())
    deadline = time.monotonic() + 120
    while process.poll() is None and time.monotonic() < deadline:
        try:
            socket.create_connection(("127.0.0.1", port)).close()
            return f"http://127.0.0.1:{port}"
        except ConnectionError:
            time.sleep(0.05)
    raise RuntimeError(f"the {kind} emulator did not start")


def _stop(process, owner):
    if os.getpid() == owner:  # not in a forked child
        process.kill()
        process.wait()


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]
