"""tfshard.open(cache=...), with the requests and bytes counted at the emulators."""

import errno
import gzip
import multiprocessing
import os
import pickle
import random
import signal
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pyarrow as pa
import pytest

import tfshard
from support.datasets import write_dataset
from support.foreign import example, flipped, framed
from support.proxy import Spoil
from support.stores import bucket
from tfshard.errors import DataError, UsageError
from tfshard.reader.caching import reading_store
from tfshard.storage import Store
from tfshard.storage.cache import cached_file
from tfshard.storage.cache.block_files import BLOCK_BYTES
from tfshard.storage.remote import reading

FORK = multiprocessing.get_context("fork")
COUNT = 1500
KINDS = ["none", "gzip", "unindexed", "unindexed gzip"]
full = pytest.mark.full


def blobs(seed=0):
    draw = random.Random(seed)
    return [draw.randbytes(2000) for _ in range(COUNT)]


BLOBS = blobs()


@pytest.fixture
def gcs():
    with bucket("gs") as fresh:
        yield fresh


def upload(remote, kind="none", values=BLOBS):
    """Writes two files of several blocks each, and returns the URL of the first."""
    store = Store(remote.options)
    if kind.startswith("unindexed"):
        records = [example(id=[at], blob=[blob]) for at, blob in enumerate(values)]
        for at, half in enumerate((records[: COUNT // 2], records[COUNT // 2 :])):
            data = gzip.compress(framed(half), 1, mtime=0) if "gzip" in kind else framed(half)
            store.write_bytes(f"{remote.url}/part-{at}.tfrecord", data)
        return f"{remote.url}/part-0.tfrecord"
    rows = pa.record_batch({"id": range(COUNT), "blob": values})
    manifest = write_dataset(remote.url, rows, None, 2, kind, store=store)
    return f"{remote.url}/{manifest.shards[0].path}"


def cached(remote, folder, size="1GB"):
    return tfshard.open(remote.url, storage_options=remote.options, cache=folder, cache_size=size)


def store_of(remote, folder, size="1GB"):
    return reading_store(remote.options, folder, size)


def read_all(ds, **options):
    """Returns the blobs of one epoch, in the order of their ids."""
    batches = ds.batches(100, **options)
    pairs = [pair for batch in batches for pair in zip(batch["id"], batch["blob"], strict=True)]
    return [blob for _, blob in sorted(pairs)]


def downloads(remote):
    """Returns and forgets the requests for the bytes of shards and indexes."""
    found = [request for request in remote.proxy.requests if "range" in request.headers]
    remote.proxy.reset()
    return found


def bytes_of(requests):
    ends = [request.headers["range"].removeprefix("bytes=").split("-") for request in requests]
    return sum(int(last) + 1 - int(first) for first, last in ends)


def stored_bytes(remote):
    files = Store(remote.options).walk(remote.url)
    return sum(file.size for file in files if not file.url.endswith(".json"))


def run_together(*functions):
    children = [FORK.Process(target=function) for function in functions]
    for child in children:
        child.start()
    for child in children:
        child.join(60)
    return [child.exitcode for child in children]


@full
@pytest.mark.filterwarnings("ignore:.*without flush points")
@pytest.mark.parametrize("kind", KINDS)
def test_the_first_epoch_costs_one_pass_and_later_ones_nothing(gcs, tmp_path, kind):
    upload(gcs, kind)
    assert read_all(tfshard.open(gcs.url, storage_options=gcs.options)) == BLOBS
    without = downloads(gcs)
    ds = cached(gcs, tmp_path)
    assert read_all(ds) == BLOBS
    first = downloads(gcs)
    assert 0 < len(first) <= len(without) and bytes_of(first) == stored_bytes(gcs)

    picks = [1400, 3, 700, 4, 131]
    for again in (ds, pickle.loads(pickle.dumps(ds)), cached(gcs, tmp_path)):
        assert next(iter(again))["blob"] == BLOBS[0]
        assert read_all(again, shuffle=True, seed=len(picks)) == BLOBS
        assert list(again.take(picks)["blob"]) == [BLOBS[at] for at in picks]
        assert again[900]["blob"] == BLOBS[900]
        picks.append(len(picks) * 100)
    assert downloads(gcs) == []


@full
def test_a_pickled_view_of_a_list_takes_the_cache_along(gcs, tmp_path):
    upload(gcs)
    ds = tfshard.open([gcs.url], None, None, gcs.options, cache=tmp_path, cache_size="1GB")
    assert read_all(pickle.loads(pickle.dumps(ds.filter("id >= 100")))) == BLOBS[100:]
    assert bytes_of(downloads(gcs)) == stored_bytes(gcs)
    assert read_all(ds.select(slice(0, 900))) == BLOBS[:900] and downloads(gcs) == []


@full
def test_s3_is_cached_until_an_object_is_replaced(tmp_path):
    with bucket("s3") as s3:
        for values in (BLOBS, blobs(1)):
            upload(s3, values=values)
            assert read_all(cached(s3, tmp_path)) == values and downloads(s3)
            assert read_all(cached(s3, tmp_path), shuffle=True) == values and not downloads(s3)
    on_disk = b"".join(path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())
    assert b"emulator-" not in on_disk and s3.url.encode() not in on_disk


@full
def test_a_look_up_fetches_one_block_and_the_rest_comes_in_runs(gcs, tmp_path):
    url = upload(gcs)
    ds = cached(gcs, tmp_path)
    assert ds[300]["blob"] == BLOBS[300] and ds[301]["blob"] == BLOBS[301]
    index, block = downloads(gcs)
    assert "_index" in index.target and bytes_of([block]) == BLOCK_BYTES
    store = store_of(gcs, tmp_path)
    with store.open(url) as file:
        data = file.read(0, file.size)
    before, after = downloads(gcs)
    assert bytes_of([before, block, after]) == len(data) and data == store.read_bytes(url)


@full
def test_any_ranges_give_the_bytes_of_the_file(gcs, tmp_path, monkeypatch):
    monkeypatch.setattr(reading, "REQUEST_BYTES", 400_000)
    url, draw = upload(gcs), random.Random(0)
    store = store_of(gcs, tmp_path, "900kB")
    data = store.read_bytes(url)
    places = [0, 1, BLOCK_BYTES - 1, BLOCK_BYTES, 2 * BLOCK_BYTES, len(data), len(data) + 5]
    with store.open(url) as file:
        for _ in range(15):
            starts = draw.choices(places + draw.sample(range(len(data)), 7), k=5)
            stops = [start + draw.choice([0, 1, 20_000, BLOCK_BYTES, 700_000]) for start in starts]
            assert file.read_ranges(starts, stops) == list(
                map(data.__getitem__, map(slice, starts, stops))
            )
            assert file.read(starts[0], stops[0]) == data[starts[0] : stops[0]]
        assert file.stream().read() == data


@full
def test_processes_that_read_at_once_fetch_each_block_once(gcs, tmp_path, monkeypatch):
    monkeypatch.setattr(cached_file, "_WAIT_SECONDS", 60)
    upload(gcs)
    ds = cached(gcs, tmp_path)
    gcs.proxy.delay = 0.02

    def read():
        assert read_all(ds, shuffle=True, seed=os.getpid()) == BLOBS

    assert run_together(read, read, read) == [0, 0, 0]
    assert bytes_of(downloads(gcs)) == stored_bytes(gcs)


@full
def test_a_block_that_another_never_delivers_is_fetched_after_all(gcs, tmp_path, monkeypatch):
    monkeypatch.setattr(cached_file, "_WAIT_SECONDS", 0.01)
    url = upload(gcs)
    store = store_of(gcs, tmp_path)
    file = store.open(url)
    with cached_file.block_cache(str(tmp_path)).claiming([file._first_lock]):
        assert file.read(5, 50) == store.read_bytes(url)[5:50]


@full
def test_a_reader_that_is_killed_in_a_request_holds_nobody_up(gcs, tmp_path, monkeypatch):
    monkeypatch.setattr(cached_file, "_WAIT_SECONDS", 600)
    upload(gcs)
    ds = cached(gcs, tmp_path)

    def die():
        ds[0]
        reading.RemoteFile._attempt = lambda *_: os.kill(os.getpid(), signal.SIGKILL)
        read_all(ds)

    assert run_together(die) == [-signal.SIGKILL]
    assert read_all(ds) == BLOBS and bytes_of(downloads(gcs)) == stored_bytes(gcs)


@full
def test_new_loader_workers_find_the_blocks_of_the_last_epoch(gcs, tmp_path):
    upload(gcs)
    script = f"""
import tfshard, tfshard.torch, torch
ds = tfshard.open({gcs.url!r}, columns=["id"], cache={str(tmp_path)!r}, cache_size="1GB")
data = tfshard.torch.StreamingDataset(ds, batch_size=50, shuffle=True)
for epoch in range(2):
    data.set_epoch(epoch)
    loader = torch.utils.data.DataLoader(data, batch_size=None, num_workers=2)
    assert sorted(i for batch in loader for i in batch["id"].tolist()) == list(range({COUNT}))
"""
    subprocess.run([sys.executable, "-c", script], env=os.environ | gcs.environment, check=True)
    assert bytes_of(downloads(gcs)) == stored_bytes(gcs)
    assert read_all(cached(gcs, tmp_path)) == BLOBS and downloads(gcs) == []


@full
def test_data_that_does_not_fit_is_read_within_the_size(gcs, tmp_path):
    upload(gcs)
    ds = cached(gcs, tmp_path, "1MB")

    def read():
        assert read_all(ds) == read_all(ds, shuffle=True) == BLOBS

    assert run_together(read, read) == [0, 0]
    sizes = [path.stat().st_blocks * 512 for path in tmp_path.rglob("*")]
    assert 500_000 < sum(sizes) <= 1_000_000


@full
@pytest.mark.parametrize("kind", ["none", "unindexed"])
def test_an_object_that_is_replaced_at_the_same_size_is_fetched(gcs, tmp_path, kind):
    sizes = set()
    for values in (BLOBS, blobs(1)):
        sizes.add(Store(gcs.options).stat(upload(gcs, kind, values)).size)
        assert read_all(cached(gcs, tmp_path)) == values
    assert len(sizes) == 1


@full
def test_blocks_that_are_damaged_on_the_disk_are_fetched_again(gcs, tmp_path):
    upload(gcs)
    ds = cached(gcs, tmp_path)
    assert read_all(ds) == BLOBS
    a, b, c, d = [path for path in tmp_path.glob("*/?/*") if path.stat().st_size > BLOCK_BYTES][:4]
    a.write_bytes(flipped(a.read_bytes(), 70_000))
    b.write_bytes(b.read_bytes()[:70_000])
    c.write_bytes(d.read_bytes())
    downloads(gcs)
    assert read_all(ds) == BLOBS and bytes_of(downloads(gcs)) == 3 * BLOCK_BYTES
    assert read_all(ds) == BLOBS and downloads(gcs) == []


@full
@pytest.mark.filterwarnings("ignore:.*without flush points")
@pytest.mark.parametrize("kind", KINDS)
def test_bytes_that_arrived_damaged_are_not_served(gcs, tmp_path, kind):
    url = upload(gcs, kind)
    scanned = cached(gcs, tmp_path)
    assert len(scanned) == COUNT
    file, sound = store_of(gcs, tmp_path).open(url), Store(gcs.options).read_bytes(url)
    for ds in (scanned, cached(gcs, tmp_path)):
        file.bypassing_cache().read(0, file.size)
        gcs.proxy.fail_next(1, Spoil.DAMAGE_ANSWER)
        assert file.read(600_000, 700_000) != sound[600_000:700_000]
        assert read_all(ds) == BLOBS
        assert read_all(ds) == BLOBS
        downloads(gcs)
        assert read_all(ds) == BLOBS and downloads(gcs) == []


@full
@pytest.mark.parametrize("kind", KINDS)
def test_damage_to_the_first_bytes_of_any_file_is_not_served(gcs, tmp_path, kind, monkeypatch):
    upload(gcs, kind)
    fetch, spoiled = cached_file.CachedFile._fetch_blocks, set()

    def spoil_once(file, run):
        (number, first), *rest = fetch(file, run)
        if file.url not in spoiled:
            spoiled.add(file.url)
            first = memoryview(flipped(bytes(first), 1))
        return [(number, first), *rest]

    monkeypatch.setattr(cached_file.CachedFile, "_fetch_blocks", spoil_once)
    assert read_all(cached(gcs, tmp_path)) == BLOBS and len(spoiled) >= 2


@full
@pytest.mark.parametrize("kind", KINDS)
def test_a_damaged_object_gives_the_usual_error_until_it_is_restored(gcs, tmp_path, kind):
    store, url = Store(gcs.options), upload(gcs, kind)
    sound = store.read_bytes(url)
    store.write_bytes(url, flipped(sound, 600_000))
    with pytest.raises(DataError) as without:
        read_all(tfshard.open(gcs.url, storage_options=gcs.options))
    with pytest.raises(DataError) as caught:
        read_all(ds := cached(gcs, tmp_path))
    assert str(caught.value) == str(without.value)
    store.write_bytes(url, sound)
    assert read_all(cached(gcs, tmp_path) if "unindexed" in kind else ds) == BLOBS


@full
def test_a_folder_that_cannot_be_made_is_one_warning_and_no_more_bytes(gcs, tmp_path):
    upload(gcs)
    (tmp_path / "file").touch()
    with pytest.warns(UserWarning, match="cannot write to the cache") as caught:
        ds = cached(gcs, tmp_path / "file/below")
        assert ds[5]["blob"] == BLOBS[5] and bytes_of(downloads(gcs)) < 3000
        assert read_all(ds) == BLOBS
    assert len(caught) == 1


@full
def test_a_full_disk_serves_what_it_has_and_the_rest_is_fetched(gcs, tmp_path, monkeypatch):
    def refuse(*arguments):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    file = store_of(gcs, tmp_path).open(url := upload(gcs))
    file.read(2 * BLOCK_BYTES, 3 * BLOCK_BYTES)
    monkeypatch.setattr(os, "pwrite", refuse)
    with pytest.warns(UserWarning, match="No space left"):
        file.read(0, 1)
    downloads(gcs)
    assert file.read(5, 1_000_005) == Store(gcs.options).read_bytes(url)[5:1_000_005]
    assert bytes_of(downloads(gcs)) == 1_000_000 - BLOCK_BYTES


@full
@pytest.mark.parametrize("name", ["here", "~/here"])
def test_the_folder_is_fixed_at_opening_and_the_repr_stays(gcs, tmp_path, monkeypatch, name):
    upload(gcs)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    ds = cached(gcs, name)
    (tmp_path / "later").mkdir()
    monkeypatch.chdir(tmp_path / "later")
    assert ds[0]["blob"] == BLOBS[0]
    assert len(list(tmp_path.glob("here/*/?/*"))) == 2 and os.listdir() == []
    assert repr(ds) == repr(tfshard.open(gcs.url, storage_options=gcs.options))


@full
def test_local_files_beside_a_cache_still_open(gcs, tmp_path):
    upload(gcs)
    (tmp_path / "mine").write_bytes(framed([example(id=[7])]))
    assert cached(gcs, tmp_path)[0]["blob"] == BLOBS[0]
    with pytest.warns(UserWarning, match="Passed over"):
        assert [row["id"] for row in tfshard.open(tmp_path)] == [7]


@pytest.mark.parametrize("etag", ['"a"', 'W/"a"', None])
def test_a_web_server_is_cached_only_with_a_strong_etag(tmp_path, recwarn, etag):
    files = {"/data.tfrecord": framed([example(id=[1])])}

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response_only(200 if self.path in files else 404)
            self.send_header(*("ETag", etag) if etag else ("Last-Modified", "yesterday"))
            self.send_header("Content-Length", str(len(files.get(self.path, b""))))
            self.end_headers()
            self.wfile.write(files.get(self.path, b""))

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/data.tfrecord"
        try:
            assert tfshard.open(url, cache=tmp_path, cache_size="1GB")[0]["id"] == 1
        finally:
            server.shutdown()
    warned = [each for each in recwarn if "is not cached" in str(each.message)]
    assert (len(list(tmp_path.glob("*/?/*"))), len(warned)) == ((1, 0) if etag == '"a"' else (0, 1))


def test_a_store_that_tells_only_times_is_not_cached(tmp_path):
    url = f"memory://{tmp_path.name}"
    write_dataset(url, pa.record_batch({"id": range(9)}))
    with pytest.warns(UserWarning, match="is not cached") as caught:
        assert len(list(tfshard.open(url, cache=tmp_path, cache_size="1GB"))) == 9
    assert len(caught) == 1 and os.listdir(tmp_path) == []


def test_local_data_is_not_copied(tmp_path):
    write_dataset(tmp_path / "data", pa.record_batch({"id": range(9)}))
    ds = tfshard.open(tmp_path / "data", cache=tmp_path / "cache", cache_size=np.int64(10**9))
    assert [row["id"] for row in ds] == list(range(9)) and os.listdir(tmp_path) == ["data"]
    with pytest.warns(UserWarning, match="cache_size is 200 bytes"):
        assert len(tfshard.open(tmp_path / "data", cache=tmp_path / "cache", cache_size=200)) == 9


@pytest.mark.parametrize(
    ("cache", "size", "message"),
    [
        ("x", None, "cache needs a limit"),
        (None, "1GB", "cache_size needs a folder"),
        ("gs://bucket/x", "1GB", "expected a folder on a local disk"),
        (__file__, "1GB", "found the file"),
        (True, "1GB", "cache: expected a path"),
        ("", "1GB", "cache: expected a path"),
        *(("x", size, "cache_size: expected a size") for size in (0, -1, True, "lots", "50%")),
    ],
)
def test_wrong_arguments_are_refused(tmp_path, cache, size, message):
    with pytest.raises(UsageError, match=message):
        tfshard.open(tmp_path, cache=cache, cache_size=size)
