"""The quirks of HDFS, Azure and the Hugging Face Hub, on stand-ins for their libraries."""

import sys
import uuid
from types import SimpleNamespace

import fsspec
import pytest
from fsspec.implementations.arrow import ArrowFSWrapper
from fsspec.registry import _registry
from pyarrow.fs import LocalFileSystem

from tfshard.errors import ChangedError, StorageError
from tfshard.storage import Store

DATA = bytes(range(256)) * 4


@pytest.fixture
def register(monkeypatch):
    """Serves a protocol from a file system's class, and gives a Store with a client of its own."""

    def register(protocol, filesystem):
        monkeypatch.setitem(_registry, protocol, filesystem)
        return Store({"test": uuid.uuid4().hex})

    return register


class OneFile(fsspec.AbstractFileSystem):
    """Holds `d/a`."""

    def info(self, path):
        return {"name": "d/a", "type": "file", "size": len(DATA)}

    def ls(self, path, detail):
        return [self.info(path)]

    def cat_file(self, path, start=None, end=None):
        return DATA[start:end]


def test_a_range_from_byte_0_is_read_on_hdfs(register, tmp_path):
    class Hdfs(ArrowFSWrapper):  # as fsspec's is, but around pyarrow's class for a disk
        def __init__(self, **_):
            super().__init__(LocalFileSystem())

    store, url = register("hdfs", Hdfs), f"hdfs://namenode{tmp_path}/a"
    store.write_bytes(url, DATA)
    (file,) = store.walk(f"hdfs://namenode{tmp_path}")
    assert (store.open(file).read(0, 9), store.open(file).read(5, 9)) == (DATA[:9], DATA[5:9])
    assert store.read_bytes(url) == store.read_bytes(file) == DATA


def test_an_azure_etag_is_the_same_with_and_without_its_quotes(register):
    class Azure(OneFile):
        def info(self, path):
            return super().info(path) | {"etag": '"0x8DC3D0A1B2C3D4E"'}

        def ls(self, path, detail):
            return [self.info(path) | {"etag": "0x8DC3D0A1B2C3D4E"}]

    store = register("abfs", Azure)
    (file,) = store.walk("abfs://d")
    assert store.read_bytes(file) == DATA
    # With quotes, because datasets have recorded it so for their appends.
    assert file.version == store.stat(file.url).version == '"0x8DC3D0A1B2C3D4E"'
    assert store.lister(file.url).origin(file) is not None  # so it can be cached


def http_error(status, headers):
    error = OSError(f"status {status}")
    error.response = SimpleNamespace(status_code=status, headers=headers)
    return error


class ServiceRequestError(Exception):
    """Has the name of Azure's error for a connection that failed."""


@pytest.mark.parametrize(
    ("error", "least_wait"),
    [(http_error(503, {"Retry-After": "9"}), 9), (ServiceRequestError("no route"), 0)],
)
def test_a_passing_error_of_any_library_is_retried(register, clock, error, least_wait):
    errors = [error]

    class Busy(OneFile):
        def info(self, path):
            if errors:
                raise errors.pop()
            return super().info(path)

    assert register("busy", Busy).read_bytes("busy://d/a") == DATA
    assert clock.now >= least_wait


def test_a_store_that_gives_no_sizes_is_refused(register):
    class Sizeless(OneFile):
        def info(self, path):
            return super().info(path) | {"size": None}

    with pytest.raises(StorageError, match="does not tell a file's size. Copy the file"):
        register("sizeless", Sizeless).stat("sizeless://d/a")


def test_a_store_that_cannot_be_written_is_refused(register):
    class ReadOnly(OneFile):
        def _open(self, *_, **__):
            raise NotImplementedError

    with pytest.raises(StorageError, match="cannot hold a dataset. Give another output"):
        register("readonly", ReadOnly).write_bytes("readonly://d/b", b"")


@pytest.fixture
def hub(register, monkeypatch):
    """A repository with one file, which counts API calls as huggingface_hub makes them.

    That library asks once whether a revision exists and once for a folder, and then keeps both.
    """
    hub = SimpleNamespace(commits=[DATA], calls=0, errors=[])

    def call():
        hub.calls += 1
        if hub.errors:
            raise hub.errors.pop()

    class HfApi:
        def __init__(self, endpoint, token):
            pass

        def repo_info(self, name, *, repo_type, revision, expand):
            call()
            return SimpleNamespace(sha=str(len(hub.commits) - 1))

    class HfFileSystem(fsspec.AbstractFileSystem):
        protocol, endpoint, token = "hf", "", None

        def __init__(self, **_):
            self.known = {}
            super().__init__()

        def invalidate_cache(self):
            self.known.clear()

        def _cached(self, key, value):
            if key not in self.known:
                call()
                self.known[key] = value
            return self.known[key]

        def resolve_path(self, path):
            _, _, repository, name = self._strip_protocol(path).split("/")
            revision = repository.partition("@")[2] or "main"
            self._cached(f"exists {revision}", True)
            return SimpleNamespace(
                repo_type="dataset", repo_id="us/d", revision=revision, path_in_repo=name
            )

        def _commit(self, path):
            revision = self.resolve_path(path).revision
            return len(hub.commits) - 1 if revision == "main" else int(revision)

        def info(self, path):
            commit = self._cached(path, self._commit(path))
            return {"name": path, "type": "file", "size": len(DATA), "blob_id": f"blob {commit}"}

        def cat_file(self, path, start=None, end=None, cache_type=None):
            self.info(path)
            return hub.commits[self._commit(path)][start:end]

    monkeypatch.setitem(sys.modules, "huggingface_hub", SimpleNamespace(HfApi=HfApi))
    hub.store, hub.url = register("hf", HfFileSystem), "hf://datasets/us/d/a"
    return hub


def test_a_range_on_the_hub_costs_no_api_call(hub):
    file = hub.store.open(hub.url)
    hub.calls = 0
    assert [file.read(start, 99) for start in range(5)] == [DATA[start:99] for start in range(5)]
    assert hub.calls == 0
    file.check()
    assert hub.calls == 1


def test_a_new_commit_on_the_hub_is_seen_and_never_mixed_in(hub):
    file = hub.store.open(hub.url)
    hub.commits.append(DATA[::-1])
    assert file.read(0, 9) == DATA[:9]
    assert hub.store.read_bytes(hub.url) == DATA[::-1]
    for use in (file.check, lambda: file.read(0, 9)):
        with pytest.raises(ChangedError):
            use()


def test_the_hubs_429_is_waited_out(hub, clock):
    hub.errors.append(http_error(429, {"RateLimit": '"api";r=0;t=290'}))
    assert hub.store.read_bytes(hub.url) == DATA
    assert clock.now == pytest.approx(290)
