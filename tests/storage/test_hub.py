"""hf:// with the real huggingface_hub, against a mock Hub where there is only loopback."""

import json
import sys
from pathlib import Path

import pytest

from support.jobs import columns, manifest_of, parquet
from support.network import Network
from tfshard import storage

URL = "hf://datasets/us/plants"
FILES = 60

_SESSION = """
import json, sys
from pathlib import Path
from support.mock_hub import MockHub

hub, url, seen = MockHub("home"), sys.argv[1], {}
import tfshard
from tfshard.reader.caching import reading_store
from tfshard.storage import Store

files = {str(path): path.read_bytes() for path in Path("data").iterdir()} | {"README.md": b"# Hi"}
first = hub.commit(files)
tfshard.convert(url, "out", split_from_path=True)
seen["calls"] = list(hub.api_calls)

hub.commit(files | {"data/train-99.parquet": Path("later.parquet").read_bytes(), "README.md": b""})
tfshard.convert(url, "out", split_from_path=True, append=True)
hub.refusals.append((429, {"RateLimit": '"api";r=0;t=0'}))
seen["readme"] = [Store().read_bytes(f"{url}{at}/README.md").decode() for at in ("", f"@{first}")]

seen["cached"] = []
for text in (b"one", b"one", b"two"):
    hub.commit({"file": text})
    data = reading_store(None, "cache", "1GB").open(f"{url}/file").read(0, 3)
    seen["cached"].append([data.decode(), len(list(Path("cache").glob("*/?/*")))])
seen["missing"] = [Store().stat(f"{url}{end}") for end in ("/no", "/no/no", "s/no", "@no/no")]
print(json.dumps(seen))
"""


@pytest.mark.full
def test_a_repository_takes_one_command_and_calls_that_do_not_grow_with_its_files(tmp_path):
    for n in range(FILES):
        parquet(tmp_path / "data" / f"{'train' if n else 'test'}-{n:02}.parquet", {"id": [n]})
    parquet(tmp_path / "later.parquet", {"id": [FILES]})
    network = Network(tmp_path)
    try:
        tests = {"PYTHONPATH": str(Path(__file__).parents[1])}
        seen = json.loads(network.run(sys.executable, "-c", _SESSION, URL, env=tests).stdout)
    finally:
        network.close()
    assert columns(tmp_path / "out", "test") == {"id": [0]}
    assert columns(tmp_path / "out", "train") == {"id": list(range(1, FILES + 1))}
    assert list(manifest_of(tmp_path / "out").splits) == ["test", "train"]
    assert len(seen["calls"]) <= 30
    assert all(call.startswith("/api/datasets/us/plants") for call in seen["calls"])
    assert (seen["readme"], seen["missing"]) == (["", "# Hi"], [None] * 4)
    assert seen["cached"] == [["one", 1], ["one", 1], ["two", 2]]


@pytest.mark.parametrize(
    "root", [URL, f"{URL}@v1", f"{URL}@refs/convert/parquet", "hf://us/model", "hf://buckets/us/b"]
)
def test_nothing_is_looked_for_above_a_repository(root):
    assert storage.parent(f"{root}/data") == storage.parent(root) == root
