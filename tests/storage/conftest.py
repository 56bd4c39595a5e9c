import uuid
from dataclasses import dataclass

import pytest

from support import stores
from tfshard.storage import Store

BUCKETS = [pytest.param(kind, marks=pytest.mark.full) for kind in ("gs", "s3")]


@dataclass(frozen=True)
class StoreFolder:
    store: Store
    root: str

    def fill(self, *names):
        for name in names:
            self.store.write_bytes(f"{self.root}/{name}", name.encode(), durable=False)

    def below(self, urls):
        return [url.removeprefix(self.root + "/") for url in urls]

    def files(self, **arguments):
        return self.below(file.url for file in self.store.walk(self.root, **arguments))


@pytest.fixture(params=["local", "memory", *BUCKETS])
def place(request, tmp_path):
    """An empty folder on each kind of store."""
    if request.param == "local":
        return StoreFolder(Store(), str(tmp_path))
    if request.param == "memory":
        return StoreFolder(Store(), f"memory://{uuid.uuid4().hex}")
    bucket = stores.direct_bucket(request.param)
    return StoreFolder(Store(bucket.options), f"{bucket.url}/folder")


@pytest.fixture(params=BUCKETS)
def bucket(request):
    with stores.bucket(request.param) as fresh:
        yield fresh


@pytest.fixture
def small_parts(monkeypatch):
    """The smallest part that S3 takes."""
    monkeypatch.setattr("tfshard.storage.remote.writing.PART_BYTES", 5 << 20)
    return 5 << 20
