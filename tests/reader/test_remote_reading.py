"""Reading from the two object stores, through a proxy that counts requests."""

import gc
import multiprocessing
import threading
import time

import numpy as np
import pytest

import tfshard
from support.datasets import numbered, write_dataset
from support.foreign import flipped
from support.interrupts import interrupted_through_a_thread
from support.stores import bucket
from tfshard.checks.verify import verify
from tfshard.storage import Store

pytestmark = pytest.mark.full


@pytest.fixture(params=["gs", "s3"])
def remote(request):
    with bucket(request.param) as found:
        write_dataset(found.url, numbered(40_000), None, 4, store=Store(found.options))
        found.proxy.reset()
        yield found


def test_opening_reads_no_index_and_batches_read_large_ranges(remote):
    ds = tfshard.open(remote.url, storage_options=remote.options)
    assert not [request for request in remote.proxy.requests if "_index" in request.target]
    assert np.concatenate([batch["id"] for batch in ds.batches(256)]).tolist() == list(
        range(40_000)
    )
    assert len(remote.proxy.requests) < 40


def test_random_reads_overlap_across_shards_and_survive_a_fork(remote):
    ds = tfshard.open(remote.url, storage_options=remote.options)
    picks = [5, 39_000, 15_000, 25_000]
    ds.take(picks)
    remote.proxy.reset()
    remote.proxy.delay = 0.2
    assert ds.take(picks)["id"].tolist() == picks
    assert (len(remote.proxy.requests), remote.proxy.most_at_once) == (4, 4)
    remote.proxy.delay = 0
    check = "assert ds.take([9, 30_000])['id'].tolist() == [9, 30_000]"
    child = multiprocessing.get_context("fork").Process(target=exec, args=(check, {"ds": ds}))
    child.start()
    child.join(60)
    assert child.exitcode == 0


def test_a_quick_check_finds_a_flipped_bit_without_downloading(remote):
    manifest = tfshard.open(remote.url, storage_options=remote.options).manifest
    store, url = Store(remote.options), f"{remote.url}/{manifest.shards[2].path}"
    assert verify(remote.url, remote.options).problems == []
    assert remote.proxy.bytes_served < manifest.bytes * 1.4  # the indexes are the rest
    store.write_bytes(url, flipped(store.read_bytes(url), 5000))
    remote.proxy.reset()
    verdict = verify(remote.url, remote.options, quick=True)
    assert remote.proxy.bytes_served < manifest.bytes / 100
    if store.stat(url).crc32c is None:
        assert "the store gave no CRC32C" in verdict.notes[0]
    else:
        (problem,) = verdict.problems
        assert url in problem and "expected CRC32C" in problem


@pytest.mark.parametrize(
    "read",
    [
        lambda ds: ds.take([5, 39_000, 15_000, 25_000]),
        lambda ds: list(ds.batches(256)),
        lambda ds: list(ds.batches(256, shuffle=True)),
    ],
    ids=["take", "batches", "shuffled"],
)
def test_ctrl_c_ends_a_read_while_the_store_is_down(read, monkeypatch):
    monkeypatch.setenv("TFSHARD_RETRY_SECONDS", "20")
    with bucket("gs") as remote:
        write_dataset(remote.url, numbered(40_000), None, 4, store=Store(remote.options))
        ds, refused = tfshard.open(remote.url, storage_options=remote.options), []
        last_shard = ds.manifest.shards[-1].path

        def refuse_last_shard(request):
            if last_shard in request.target:
                refused.append(request)
                return 503
            return None

        remote.proxy.fault, earlier = refuse_last_shard, set(threading.enumerate())
        with interrupted_through_a_thread(lambda: bool(refused)):
            read(ds)
        # The read goes on trying in the background, so Ctrl-C has not waited for its end.
        remote.proxy.reset()
        remote.proxy.fault = None
        deadline = time.monotonic() + 10
        while not any(last_shard in request.target for request in remote.proxy.requests):
            assert time.monotonic() < deadline
            time.sleep(0.01)
        # A read that outlived the proxy would retry for minutes, and log into other tests.
        gc.collect()  # a pass shuts its pool down when it is dropped
        pools, deadline = ("tfshard-read", "tfshard-ahead", "tfshard-window"), time.monotonic() + 60
        while any(each.name.startswith(pools) for each in set(threading.enumerate()) - earlier):
            assert time.monotonic() < deadline
            time.sleep(0.01)
