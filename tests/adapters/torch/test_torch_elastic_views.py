"""StreamingDataset(global_batch_size=) over nested views, and what it asks of a bucket."""

import hashlib

import numpy as np
import pyarrow as pa
import pytest

import tfshard
from support.datasets import write_dataset
from support.stores import bucket
from tfshard.storage import Store

pytestmark = [pytest.mark.full, pytest.mark.filterwarnings("ignore:This DataLoader will create")]


def stream_of(dataset, rank=0, ranks=1, **options):
    from tfshard.torch import StreamingDataset

    return StreamingDataset(dataset, rank=rank, world_size=ranks, **options)


def ids(stream, workers=0):
    from torch.utils.data import DataLoader

    loader = DataLoader(stream, batch_size=None, num_workers=workers)
    return [batch["id"].tolist() for batch in loader]


def joined(ranks):
    return [[i for batch in step for i in batch] for step in zip(*ranks, strict=True)]


def table(first, count, blob_bytes):
    numbers = np.arange(first, first + count)
    return pa.record_batch(
        {"id": numbers, "kind": numbers % 4, "blob": [bytes(blob_bytes)] * count}
    )


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    folders = [tmp_path_factory.mktemp("part") for _ in range(2)]
    write_dataset(folders[0], table(0, 500, 300), shards=3)
    write_dataset(folders[1], table(1000, 300, 40), shards=2, compression="gzip")
    return folders


def random_view(random, folders, depth):
    if not depth:
        return tfshard.open([folders[0], folders[1], folders][random.integers(3)])
    inner, kind = random_view(random, folders, depth - 1), random.integers(4)
    if kind == 0:
        return inner.filter(f"kind != {depth}")
    if kind == 1:
        return inner.select(slice(3, None, int(random.choice([1, 3]))))
    if kind == 2:
        return inner.select(random.integers(len(inner), size=200))
    parts, length = (
        [inner, random_view(random, folders, depth - 1)],
        [None, 700][random.integers(2)],
    )
    return tfshard.mix(parts, weights=[0.7, 0.3], length=length, seed=depth)


@pytest.mark.filterwarnings("ignore:an epoch's last step")
@pytest.mark.parametrize("seed", range(8))
def test_nested_views_give_the_same_steps_on_any_ranks_from_any_step(folders, seed):
    random = np.random.default_rng(seed)
    view = random_view(random, folders, 1 + seed % 3)
    options = {"global_batch_size": int(random.integers(4, 60)), "buffer_size": "200kB"}
    whole = ids(stream_of(view, **options))
    assert sorted(i for batch in whole for i in batch) == sorted(row["id"] for row in view)

    ranks, step = int(random.integers(2, 5)), int(random.integers(len(whole)))
    streams = [stream_of(view, rank, ranks, **options) for rank in range(ranks)]
    for stream in streams:
        stream.set_epoch(0, step)
    workers = [2 * (seed % 2), *[0] * (ranks - 1)]
    assert joined(map(ids, streams, workers)) == whole[step:]


@pytest.mark.parametrize(
    ("kind", "digest"),
    [
        ("plain", "f1117b9f9bf9"),
        ("join", "00c28ba52199"),
        ("selection", "67c66509ed4a"),
        ("filter", "3aff585d2248"),
        ("mix", "ed4dae1b18ea"),
    ],
)
def test_the_order_and_the_state_of_each_view_stay_as_checkpoints_know_them(tmp_path, kind, digest):
    """The order also rests on a view's estimate of its bytes. No gzip: its sizes may change."""
    write_dataset(tmp_path / "a", table(0, 500, 300), shards=3)
    write_dataset(tmp_path / "b", table(1000, 300, 40), shards=2)
    a, b = tfshard.open(tmp_path / "a"), tfshard.open(tmp_path / "b")
    view = {
        "plain": a,
        "join": tfshard.open([a, b]),
        "selection": a.select(slice(None, 50, -1)).select(np.arange(400) * 7 % 440),
        "filter": tfshard.open([a, b]).filter("kind != 1"),
        "mix": tfshard.mix([a, b], weights=[0.7, 0.3], length=1500, seed=2),
    }[kind]
    stream = stream_of(view, global_batch_size=12, buffer_size="64kB", seed=3)
    stream.set_epoch(1)
    found = ids(stream), sorted(iter(stream).state_dict().items())
    assert hashlib.sha256(str(found).encode()).hexdigest()[:12] == digest


@pytest.fixture(scope="module")
def remote():
    """Two datasets, of 7 MB and 3 MB."""
    with bucket("gs") as found:
        store, size = Store(found.options), 0
        for name, records in [("web", table(0, 1400, 5000)), ("code", table(2000, 600, 5000))]:
            manifest = write_dataset(f"{found.url}/{name}", records, shards=1, store=store)
            size += manifest.shards[0].bytes
        yield found, size / 2000


@pytest.mark.parametrize(("kind", "buffer_size"), [("plain", 8e6), ("mix", 30e6), ("filter", 30e6)])
def test_all_ranks_and_workers_together_read_a_bucket_once(remote, kind, buffer_size):
    found, record_bytes = remote
    web, code = (
        tfshard.open(f"{found.url}/{name}", storage_options=found.options)
        for name in ("web", "code")
    )
    # With each view: the records that a pass goes over, and how many ranges of files it may take.
    view, records, ranges = {
        "plain": (web, 1400, 2 * 64),
        "mix": (tfshard.mix([web, code], weights=[0.7, 0.3]), 2000, 2 * 64),
        "filter": (web.filter("kind != 0"), 1400, 64),
    }[kind]
    options = {"global_batch_size": 50, "buffer_size": int(buffer_size)}
    streams = [stream_of(view, rank, 2, **options) for rank in range(2)]
    found.proxy.reset()  # a filter has been scanned by now
    steps = joined(ids(stream, workers=3) for stream in streams)
    assert len({i for batch in steps for i in batch}) == len(view)
    assert 0.9 < found.proxy.bytes_served / (records * record_bytes) < 1.05
    # A range takes a request for its records, and one for its index entries. Each of the
    # six workers also opens each shard.
    assert len(found.proxy.requests) <= 2 * (ranges + 2) + 6 * 2 * 3


def test_with_a_cache_a_second_epoch_asks_for_no_data(remote, tmp_path):
    found, _ = remote
    cache = {"cache": tmp_path, "cache_size": "1GB"}
    code = tfshard.open(f"{found.url}/code", storage_options=found.options, **cache)
    for epoch in range(2):
        found.proxy.reset()
        streams = [stream_of(code, rank, 2, global_batch_size=50) for rank in range(2)]
        for stream in streams:
            stream.set_epoch(epoch)
        steps = joined(map(ids, streams, [2, 0]))
        assert sorted(i for batch in steps for i in batch) == list(range(2000, 2600))
        assert any("range" in one.headers for one in found.proxy.requests) == (epoch == 0)
