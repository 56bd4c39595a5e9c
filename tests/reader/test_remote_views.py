"""The requests and the memory that selections and filters take in a bucket."""

import numpy as np
import pytest

import tfshard
from support.datasets import numbered, write_dataset
from support.stores import bucket
from tfshard.reader import record_ranges
from tfshard.reader.indexed import IndexedRecords
from tfshard.storage import Store

pytestmark = pytest.mark.full

COUNT = 40_000


@pytest.fixture(scope="module")
def remote():
    with bucket("gs") as found:
        batch = numbered(COUNT).append_column("lot", np.arange(COUNT) * 7 % 100)
        yield found, write_dataset(found.url, batch, None, 4, store=Store(found.options)).bytes


def opened(remote):
    ds = tfshard.open(remote[0].url, storage_options=remote[0].options)
    remote[0].proxy.reset()
    return ds, remote[0].proxy


def ids(dataset):
    return np.concatenate([batch["id"] for batch in dataset.batches(64)]).tolist()


@pytest.mark.parametrize("percent", [1, 50, 99])
def test_each_pass_of_a_filter_reads_the_data_once_in_large_ranges(remote, percent):
    ds, proxy = opened(remote)
    view = ds.filter(f"lot < {percent}")
    for _ in range(2):
        assert ids(view) == [i for i in range(COUNT) if i * 7 % 100 < percent]
        assert len(view) == COUNT * percent // 100
        assert len(proxy.requests) < 40
        assert proxy.bytes_served < 1.15 * remote[1]  # with the indexes
        proxy.reset()


@pytest.mark.parametrize("chosen", [np.s_[100:30_000], np.s_[::3], np.s_[::-2]], ids=str)
def test_a_dense_selection_reads_large_ranges(remote, chosen):
    ds, proxy = opened(remote)
    assert ids(ds.select(chosen)) == list(range(COUNT))[chosen]
    assert len(proxy.requests) < 45
    assert proxy.bytes_served < 1.2 * remote[1]


@pytest.mark.filterwarnings("ignore:.*is listed 2 times")
def test_a_selection_of_a_join_reads_the_data_once(remote):
    ds = tfshard.open([remote[0].url] * 2, storage_options=remote[0].options)
    remote[0].proxy.reset()
    assert ids(ds.select(np.s_[::2])) == list(range(0, COUNT, 2)) * 2
    assert remote[0].proxy.bytes_served < 1.15 * 2 * remote[1]


def test_records_that_lie_far_apart_are_read_alone(remote):
    ds, proxy = opened(remote)
    assert ids(ds.select(np.s_[::5000])) == list(range(0, COUNT, 5000))
    assert proxy.bytes_served < remote[1] / 10


def test_a_sparse_filter_holds_only_bounded_reads(remote, monkeypatch):
    monkeypatch.setattr(record_ranges, "_REMOTE_BYTES", 500_000)
    sizes, fetch = [], IndexedRecords._fetch

    def measured(*arguments, **options):
        sizes.append((block := fetch(*arguments, **options)).nbytes)
        return block

    monkeypatch.setattr(IndexedRecords, "_fetch", measured)
    view = opened(remote)[0].filter("lot = 0")
    assert len(view) == COUNT // 100
    assert view[:]["id"].tolist() == ids(view) == list(range(0, COUNT, 100))
    assert 250_000 < max(sizes) <= 1_000_000


def test_a_cache_serves_a_filter_and_its_mix_after_one_scan(remote, tmp_path):
    def mixed():
        cache = {"cache": tmp_path, "cache_size": "50MB"}
        ds = tfshard.open(remote[0].url, storage_options=remote[0].options, **cache)
        remote[0].proxy.reset()
        return tfshard.mix([ds.filter("lot < 10"), ds.select(slice(3000))], [1, 1], 9000)

    first = ids(mixed())
    assert len(first) == 9000 and remote[0].proxy.bytes_served < 1.15 * remote[1]
    assert ids(mixed()) == first and remote[0].proxy.bytes_served < 0.01 * remote[1]
