import gc
import gzip
import multiprocessing
import os
import pickle
import subprocess
import sys
import warnings
import zlib
from concurrent.futures import ThreadPoolExecutor

import msgspec
import numpy as np
import pyarrow as pa
import pytest

import tfshard
from support.datasets import RAW, adopt_compressed, edit_manifest, numbered, write_dataset
from tfshard.codec.messages import Example
from tfshard.errors import ChangedError
from tfshard.format.names import MANIFEST_NAME
from tfshard.reader import record_ranges
from tfshard.reader.dataset import reader_of
from tfshard.storage import Store
from tfshard.tfrecord import compressed, open_files

COUNT = 6000
ROWS = numbered(COUNT).to_pylist()


@pytest.fixture(scope="module", params=["none", "gzip", "zlib", "remote", "remote gzip"])
def ds(request, tmp_path_factory):
    folder = str(tmp_path_factory.mktemp("dataset"))
    if "remote" in request.param:
        folder = f"memory://{folder[1:]}"
    compression = request.param.removeprefix("remote").strip() or "none"
    write_dataset(folder, numbered(COUNT), compression=compression)
    return tfshard.open(folder)


def ids(batches):
    return [number for batch in batches for number in batch["id"].tolist()]


@pytest.mark.parametrize("index", [0, 1999, 2000, -1, -COUNT, np.int32(7), np.uint64(4000)])
def test_a_record_is_found_by_its_number(ds, index):
    assert ds[index] == ROWS[index]
    stored = Example.FromString(ds.record(index)).features.feature["id"]
    assert list(stored.int64_list.value) == [ROWS[index]["id"]]


@pytest.mark.parametrize(
    "key",
    [np.s_[100:200], np.s_[1990:4010], np.s_[-5:], np.s_[::-701], np.s_[5:5000:13], np.s_[9:3]],
)
def test_a_slice_is_a_dict_of_columns(ds, key):
    assert ds[key]["id"].tolist() == list(range(COUNT))[key]
    assert ds[key]["text"].tolist() == [row["text"] for row in ROWS[key]]


@pytest.mark.parametrize(
    "indices", [[5999, 0, 0, -1, 2000, 1999], [], [3, 2, 1], range(0, 6000, 2)]
)
def test_take_keeps_order_and_repeats(ds, indices):
    for given in (indices, np.array(indices, np.int16), iter(indices)):
        assert ds.take(given)["text"].tolist() == [ROWS[i]["text"] for i in indices]


def test_iteration_and_to_arrow_give_every_row(ds):
    assert len(ds) == COUNT
    assert list(ds) == ROWS
    assert ds.to_arrow().to_pylist() == ROWS


@pytest.mark.parametrize(
    ("size", "start"), [(256, 0), (7, 5000), (5000, 1), (10**12, 0), (4, 6000)]
)
@pytest.mark.parametrize("shuffle", [False, True])
def test_batches_are_full_and_resume_at_any_record(ds, size, start, shuffle):
    order = ids(ds.batches(100, shuffle=shuffle, seed=3))
    assert sorted(order) == list(range(COUNT))
    assert (order != sorted(order)) == shuffle
    batches = list(ds.batches(size, start=start, shuffle=shuffle, seed=3))
    assert ids(batches) == order[start:]
    assert all(len(batch["text"]) == size for batch in batches[:-1])


def test_the_seed_decides_the_shuffle(ds):
    first, second = (ids([next(ds.batches(50, shuffle=True, seed=seed))]) for seed in (0, 1))
    assert first != second
    assert {number // 2000 for number in first} == {0, 1, 2}


def test_wrong_arguments_are_refused_at_once(ds):
    for index in (COUNT, -COUNT - 1, 2**80):
        with pytest.raises(IndexError, match="the dataset has 6,000"):
            ds[index]
    for indices in ([0, COUNT], [-COUNT - 1], np.array([2**64 - 1], np.uint64)):
        with pytest.raises(IndexError, match="the dataset has 6,000"):
            ds.take(indices)
    for key in ("id", 1.0, True, [1.5], [True, False], [[1]], None):
        with pytest.raises(TypeError, match="record"):
            ds[key]
    for options in ({"size": 0}, {"size": 1.5}, {"size": 1, "start": -1}):
        with pytest.raises(tfshard.UsageError, match="whole number"):
            ds.batches(**options)


def test_ranges_cover_all_records_in_about_the_size_asked(ds):
    records = reader_of(ds).records
    spans = list(records.extents().ranges(50_000))
    assert [number for span in spans for number in range(*span)] == list(range(COUNT))
    assert all(25_000 < records.block(*span).nbytes < 60_000 for span in spans)


def test_threads_share_a_dataset(ds):
    picks = np.random.default_rng(0).integers(0, COUNT, (100, 20))
    with ThreadPoolExecutor(8) as pool:
        assert ids(pool.map(ds.take, picks)) == picks.ravel().tolist()


def test_a_record_larger_than_many_flush_intervals_is_read(tmp_path):
    payloads = [b"a", os.urandom(17 << 20), b"", b"z"]
    write_dataset(tmp_path, pa.record_batch({"record": payloads}), RAW, 1, "gzip")
    assert tfshard.open(tmp_path).take([3, 1, 0])["record"].tolist() == [b"z", payloads[1], b"a"]


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_dataset_can_be_read_in_a_new_process(tmp_path, method):
    write_dataset(tmp_path, numbered(50), compression="gzip")
    ds = tfshard.open(tmp_path)
    assert ds[0] == ROWS[0]
    check = "assert ds[49]['id'] == 49 and ds.take([20, 0])['id'].tolist() == [20, 0]"
    child = multiprocessing.get_context(method).Process(target=exec, args=(check, {"ds": ds}))
    child.start()
    child.join(60)
    assert child.exitcode == 0


def test_a_pickle_outlives_an_append_but_not_an_overwrite(tmp_path):
    shards = write_dataset(tmp_path, numbered(30)).shards
    ds = tfshard.open(tmp_path, columns=["id"])
    pickled = pickle.dumps(ds)
    later = write_dataset(tmp_path, numbered(30, 30), commit="000002bbbbbbbbbb").shards
    with pytest.raises(ChangedError, match="overwritten"):
        pickle.loads(pickled)[0]
    edit_manifest(tmp_path, shards=shards + later)
    copy = pickle.loads(pickled)
    assert list(copy) == [{"id": i} for i in range(30)]
    assert repr(copy) == repr(ds) != repr(tfshard.open(tmp_path, columns=["id"]))


def test_the_repr_of_an_unpickled_dataset_needs_no_manifest(tmp_path):
    write_dataset(tmp_path, numbered(30))
    ds = tfshard.open(tmp_path)
    pickled = pickle.dumps(ds)
    (tmp_path / MANIFEST_NAME).unlink()
    assert repr(pickle.loads(pickled)) == repr(ds)


def test_20_000_shards_open_unread_pickle_small_and_share_few_descriptors(tmp_path, monkeypatch):
    (shard,) = write_dataset(tmp_path, numbered(4), shards=1).shards
    names = [f"link-{at}" for at in range(20_000)]
    edit_manifest(tmp_path, shards=tuple(msgspec.structs.replace(shard, path=n) for n in names))
    for name in names[::100]:
        os.link(tmp_path / shard.path, tmp_path / name)
    opened, real_open = [], Store.open
    monkeypatch.setattr(Store, "open", lambda *call: opened.append(call) or real_open(*call))
    monkeypatch.setattr(open_files, "MAX_LOCAL_FILES", 10)
    ds = tfshard.open(tmp_path)
    assert (len(ds), opened) == (80_000, [])
    gc.collect()  # or the files of earlier tests may be closed in between
    before = len(os.listdir("/dev/fd"))
    assert ds.take(range(3, 80_000, 400))["id"].tolist() == [3] * 200
    assert before < len(os.listdir("/dev/fd")) <= before + 10
    assert len(pickle.dumps(ds)) < 2000
    ds.close()
    assert len(os.listdir("/dev/fd")) <= before


@pytest.mark.parametrize("count", [0, 1, 40_000])
@pytest.mark.parametrize("columns", [None, ["id"]])
def test_arrow_batches_stream_what_to_arrow_collects(tmp_path, count, columns):
    write_dataset(tmp_path, numbered(count))
    ds = tfshard.open(tmp_path, columns=columns)
    batches = list(ds.arrow_batches())
    assert all(0 < len(batch) <= 1 << 14 for batch in batches)
    table = pa.Table.from_batches(batches, ds.schema.to_arrow())
    assert table["id"].to_pylist() == list(range(count))
    assert table == ds.to_arrow()


def test_large_records_after_small_ones_do_not_make_a_huge_read(tmp_path, monkeypatch):
    payloads = [b"x"] * 1000 + [bytes(10_000)] * 500
    write_dataset(tmp_path, pa.record_batch({"record": payloads}), RAW, 1)
    monkeypatch.setattr(record_ranges, "_LOCAL_BYTES", 100_000)
    sizes = [batch.nbytes for batch in tfshard.open(tmp_path).arrow_batches()]
    assert sum(sizes) > 5_000_000
    assert max(sizes) < 210_000


def test_reading_imports_nothing_heavy(tmp_path):
    columns = {
        "text": ["a", None],
        "number": [1, None],
        "list": [[1.5], []],
        "time": pa.array([0, 1], pa.timestamp("us", "UTC")),
        "nanoseconds": pa.array([0, 1], pa.timestamp("ns")),
    }
    write_dataset(tmp_path, pa.record_batch(columns), compression="gzip")
    code = (
        "import sys, tfshard; ds = tfshard.open(sys.argv[1])\n"
        "ds[0], ds[:], list(ds), list(ds.batches(2, shuffle=True, pad=0)), ds.to_arrow()\n"
        "heavy = 'apache_beam tensorflow pandas fsspec pyarrow.compute google.protobuf'.split()\n"
        "print([name for name in heavy if name in sys.modules])"
    )
    assert subprocess.check_output([sys.executable, "-c", code, tmp_path], text=True) == "[]\n"


PAYLOADS = [b"%d," % i * 300 for i in range(5000)]
FOREIGN = {
    "gzip": (gzip.compress, "gzip"),
    "zlib": (zlib.compress, "zlib"),
    "members": (lambda data: gzip.compress(data[:999]) + gzip.compress(data[999:]), "gzip"),
}


@pytest.mark.parametrize("kind", FOREIGN)
def test_a_foreign_compressed_shard_is_inflated_once_in_order(tmp_path, kind, monkeypatch):
    adopt_compressed(tmp_path, PAYLOADS, *FOREIGN[kind])
    starts, inflate = [], compressed.whole_file.inflate
    monkeypatch.setattr(
        compressed.whole_file, "inflate", lambda *call: starts.append(call) or inflate(*call)
    )
    ds = tfshard.open(tmp_path)
    with warnings.catch_warnings(action="error"):
        assert [row["record"] for row in ds] == PAYLOADS
        assert [ds.record(i) for i in range(0, 5000, 10)] == PAYLOADS[::10]
    assert len(starts) == 2


def test_random_reads_of_a_foreign_compressed_shard_are_right_and_warn_once(tmp_path):
    adopt_compressed(tmp_path, PAYLOADS, *FOREIGN["members"])
    ds = tfshard.open(tmp_path)
    with pytest.warns(UserWarning, match="tfshard convert .* --compression gzip") as caught:
        for picks in np.random.default_rng(0).integers(0, 5000, (3, 50)):
            assert ds.take(picks)["record"].tolist() == [PAYLOADS[i] for i in picks]
    assert len(caught) == 1
