"""StreamingDataset under real loaders, ranks and stores."""

import copy
import gzip
import json
import os
import subprocess
import sys
import time
import warnings

import numpy as np
import pyarrow as pa
import pytest

import tfshard
from support import foreign
from support.datasets import numbered, write_dataset
from support.stores import bucket
from tfshard.storage import Store
from tfshard.tfrecord.compressed import InflateCursor

pytestmark = [
    pytest.mark.full,
    pytest.mark.filterwarnings("ignore:'set_vital'", "ignore:This DataLoader will create"),
]

COUNT = 3001


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("one-shard")
    write_dataset(folder, numbered(COUNT), shards=1)
    return folder


def ids(batches):
    return [batch["id"].tolist() for batch in batches]


def flat(batches):
    return [i for batch in batches for i in batch]


def test_one_shard_feeds_two_ranks_of_three_workers(t, folder):
    ranks = []
    for rank in range(2):
        stream = t.StreamingDataset(folder, 50, buffer_size="64kB", rank=rank, world_size=2)
        loader = t.DataLoader(stream, batch_size=None, num_workers=3)
        ranks.append(ids(loader))
        assert len(ranks[-1]) == len(loader) == 31
    assert sorted(flat(ranks[0] + ranks[1])) == list(range(COUNT))


def test_as_is_gives_the_same_batches_without_shared_memory(t, folder):
    stream = t.StreamingDataset(folder, 500)
    usual = t.DataLoader(stream, batch_size=None, num_workers=1)
    batches = list(t.DataLoader(stream, batch_size=None, collate_fn=t.as_is, num_workers=1))
    assert ids(batches) == ids(usual)
    assert all(type(batch) is dict and not batch["id"].is_shared() for batch in batches)


@pytest.mark.parametrize(("remainder", "steps"), [("drop", 60), ("pad", 61)])
def test_drop_and_pad_give_full_batches(t, folder, remainder, steps):
    stream = t.StreamingDataset(folder, 50, remainder=remainder)
    batches = ids(stream)
    assert list(map(len, batches)) == [50] * steps == [50] * len(stream)
    assert len(set(flat(batches))) == min(COUNT, 50 * steps)


def test_persistent_workers_follow_set_epoch(t, folder):
    """The test of two ranks shows it for spawned workers."""

    def epochs(stream, **options):
        loader = t.DataLoader(stream, batch_size=None, num_workers=2, **options)
        return [stream.set_epoch(epoch) or ids(loader) for epoch in (0, 1, 0)]

    stream = t.StreamingDataset(folder, 100, seed=3)
    kept = epochs(copy.deepcopy(stream), persistent_workers=True, multiprocessing_context="fork")
    assert kept[0] == kept[2] != kept[1]
    assert kept == epochs(stream, multiprocessing_context="fork")


@pytest.mark.parametrize(("workers", "persistent"), [(0, False), (2, False), (2, True)])
def test_resuming_is_exact_and_the_next_epoch_is_whole(t, folder, workers, persistent):
    def make():
        stream = t.StreamingDataset(folder, 100, buffer_size="100kB")
        options = {"num_workers": workers, "persistent_workers": persistent}
        return t.StatefulDataLoader(stream, batch_size=None, **options)

    first = make()
    first.dataset.set_epoch(4)
    batches, states = zip(*((b, copy.deepcopy(first.state_dict())) for b in first), strict=True)
    finished = copy.deepcopy(first.state_dict())
    first.dataset.set_epoch(5)
    following = ids(first)

    for done in (7, 30, 31):
        resumed = make()
        resumed.load_state_dict(states[done - 1])
        assert ids(resumed) == ids(batches[done:])
    resumed.dataset.set_epoch(5)
    assert ids(resumed) == following

    resumed = make()
    resumed.load_state_dict(finished)
    resumed.dataset.set_epoch(5)
    assert ids(resumed) == following


def test_a_state_from_other_settings_or_data_is_refused(t, folder, tmp_path):
    state = iter(t.StreamingDataset(folder, 10)).state_dict()
    with pytest.raises(tfshard.UsageError, match='saved with batch_size "10", not "20"'):
        iter(t.StreamingDataset(folder, 20)).load_state_dict(state)
    write_dataset(tmp_path, numbered(COUNT), shards=2)
    with pytest.raises(tfshard.UsageError, match="saved with shards"):
        iter(t.StreamingDataset(tmp_path, 10)).load_state_dict(state)


def test_wrong_use_is_explained(t, folder):
    with pytest.raises(tfshard.UsageError, match="Pass batch_size=None"):
        next(iter(t.DataLoader(t.StreamingDataset(folder, 10))))
    for options, message in [
        ({"buffer_size": 10_000}, "counts bytes, not records"),
        ({"remainder": "last"}, "remainder: expected"),
        ({"rank": 1}, "go together"),
        ({"rank": 2, "world_size": 2}, "world_size: expected a whole number, 3 or more"),
    ]:
        with pytest.raises(tfshard.UsageError, match=message):
            t.StreamingDataset(folder, 10, **options)


def test_an_empty_split_gives_no_batch(t, tmp_path):
    write_dataset(tmp_path, {"train": numbered(5), "test": numbered(5)[:0]})
    stream = t.StreamingDataset(tfshard.open(tmp_path, "test"), 10)
    assert (len(stream), list(stream)) == (0, [])


def test_damage_is_named_and_never_ends_the_epoch_quietly(t, tmp_path):
    shard = tmp_path / write_dataset(tmp_path, numbered(100), shards=1).shards[0].path
    shard.write_bytes(foreign.flipped(shard.read_bytes(), 20))
    batches = iter(t.StreamingDataset(tmp_path, 10))
    for _ in range(2):
        with pytest.raises(tfshard.DataError, match=f"{shard.name}, record 0, byte 0"):
            list(batches)


def test_a_loop_can_go_on_after_its_collate_function_fails(t, folder):
    def collate(rows):
        return 1 / int(rows[0]["id"])

    batches = iter(t.StreamingDataset(folder, 10, shuffle=False, collate_fn=collate))
    with pytest.raises(ZeroDivisionError):
        next(batches)
    assert next(batches) == 1 / 10


@pytest.mark.parametrize("kind", ["gzip", "unindexed", "unindexed gzip", "adopted gzip"])
def test_compressed_and_unindexed_files_stream_in_one_pass(t, tmp_path, monkeypatch, kind):
    source = tmp_path / "data"
    source.mkdir()
    if kind == "gzip":
        write_dataset(source, numbered(3000), compression="gzip")
    else:
        for at in range(20):
            payloads = [foreign.example(id=[i], x=[1] * 99) for i in range(at, 3000, 20)]
            compress = gzip.compress if "gzip" in kind else bytes
            foreign.write(source / f"{at}.tfrecord", payloads, compress)
        if kind == "adopted gzip":
            foreign.adopt(source, source)
    stream = t.StreamingDataset(source, 32, buffer_size="100kB", collate_fn=t.pad_collate)
    starts, begin = [], InflateCursor.__init__
    monkeypatch.setattr(InflateCursor, "__init__", lambda *a: starts.append(1) or begin(*a))
    with warnings.catch_warnings(action="error"):  # reading backwards would warn
        for epoch in range(2):
            stream.set_epoch(epoch)
            assert sorted(flat(ids(stream))) == list(range(3000))
    # Once for each file and epoch, but that threads which start together may each make a cursor.
    assert len(starts) in (range(40, 56) if " gzip" in kind else [0])


@pytest.fixture(scope="module")
def remote():
    """32 MB of records that are sorted by label."""
    numbers = np.arange(16_000)
    table = {"id": numbers, "label": numbers // 1600, "blob": [bytes(2000)] * len(numbers)}
    with bucket("gs") as found:
        store = Store(found.options)
        manifest = write_dataset(found.url, pa.record_batch(table), shards=4, store=store)
        yield found, sum(shard.bytes for shard in manifest.shards)


def test_a_bucket_is_read_once_in_large_ranges_and_sorted_labels_come_mixed(t, remote):
    found, size = remote
    stream = t.StreamingDataset(tfshard.open(found.url, storage_options=found.options), 200)
    found.proxy.reset()
    batches = list(t.DataLoader(stream, batch_size=None))
    assert sorted(flat(ids(batches))) == list(range(16_000))
    assert (
        len(found.proxy.requests) <= 60
    )  # 20 ranges with their index entries, and 3 for each shard
    assert size < found.proxy.bytes_served < 1.02 * size
    assert min(len(batch["label"].unique()) for batch in batches) == 10


def test_a_small_buffer_reads_ahead_by_one_window_and_resumes_without_replay(t, remote):
    found, size = remote

    def make():
        dataset = tfshard.open(found.url, storage_options=found.options)
        stream = t.StreamingDataset(dataset, 200, buffer_size="8MB", rank=0, world_size=2)
        return t.StatefulDataLoader(stream, batch_size=None)

    loader = make()
    found.proxy.reset()
    batches = iter(loader)
    seen = [next(batches)]
    window, deadline = size / 2 / 5, time.monotonic() + 60
    while found.proxy.bytes_served < 1.8 * window and time.monotonic() < deadline:
        time.sleep(0.05)
    assert 1.8 * window <= found.proxy.bytes_served < 2.2 * window
    seen += [next(batches) for _ in range(34)]
    assert min(len(batch["label"].unique()) for batch in seen) == 10
    state, rest = loader.state_dict(), ids(batches)

    resumed = make()
    resumed.load_state_dict(state)
    found.proxy.reset()
    assert ids(resumed) == rest and len(rest) == 5
    assert found.proxy.bytes_served < 1.2 * window


def test_forked_workers_read_a_bucket_that_their_parent_opened(t, remote):
    found, _ = remote
    dataset = tfshard.open(found.url, columns=["id"], storage_options=found.options)
    stream = t.StreamingDataset(dataset, 200, shuffle=False)
    loader = t.DataLoader(stream, batch_size=None, num_workers=2, timeout=120)
    assert sorted(flat(ids(loader))) == list(range(16_000))


def test_memory_is_bounded_by_the_buffer(t, tmp_path):
    write_dataset(tmp_path, pa.record_batch({"blob": [bytes(20_000)] * 5000}), shards=2)
    before, held = pa.total_allocated_bytes(), []
    for _ in t.StreamingDataset(tmp_path, 10, buffer_size="20MB"):
        held.append(pa.total_allocated_bytes() - before)
    assert len(held) == 500 and 10e6 < max(held) < 26e6  # of 100 MB


TRAIN = """
import json, sys
import torch, torch.distributed as dist
from tfshard.torch import StreamingDataset

folder, rank = sys.argv[1], int(sys.argv[2])
stream = StreamingDataset(f"{folder}/data", 50, buffer_size="64kB")  # before the process group
dist.init_process_group("gloo", f"file://{folder}/meeting", rank=rank, world_size=2)
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(2, 1))
optimizer = torch.optim.SGD(model.parameters(), 0.1)
loader = torch.utils.data.DataLoader(
    stream, batch_size=None, num_workers=2, persistent_workers=True,
    multiprocessing_context=["fork", "spawn"][rank],
)
epochs = []
for epoch in range(2):
    stream.set_epoch(epoch)
    epochs.append([])
    for batch in loader:
        optimizer.zero_grad()
        torch.nn.functional.mse_loss(model(batch["x"])[:, 0], batch["y"]).backward()
        optimizer.step()
        epochs[-1].append(batch["id"].tolist())
print(json.dumps({"epochs": epochs, "weights": model.module.weight[0].tolist()}))
dist.barrier()
dist.destroy_process_group()
"""


def test_two_gloo_ranks_of_two_workers_train_a_model(tmp_path):
    x = np.random.default_rng(0).standard_normal((COUNT, 2), "float32")
    table = {"id": range(COUNT), "x": list(x), "y": 2 * x[:, 0] - 3 * x[:, 1]}
    write_dataset(tmp_path / "data", pa.record_batch(table), shards=3)
    loopback = {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
    processes = [
        subprocess.Popen(
            [sys.executable, "-c", TRAIN, tmp_path, rank],
            env=os.environ | loopback,
            stdout=subprocess.PIPE,
        )
        for rank in "01"
    ]
    try:
        outputs = [process.communicate(timeout=300)[0] for process in processes]
    finally:
        for process in processes:
            process.kill()
    assert [process.returncode for process in processes] == [0, 0]
    first, second = map(json.loads, outputs)
    for ours, theirs in zip(first["epochs"], second["epochs"], strict=True):
        assert len(ours) == len(theirs) == 31
        assert sorted(flat(ours + theirs)) == list(range(COUNT))
    assert all(rank["epochs"][0] != rank["epochs"][1] for rank in (first, second))
    assert first["weights"] == second["weights"] == pytest.approx([2, -3], abs=0.01)
