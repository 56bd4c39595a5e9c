"""One test or more for each promise in the README."""

import math
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import tfshard
from support.jobs import columns, files_in, parquet, python, shard_bytes, small_pieces, table
from tfshard.checks.verify import verify
from tfshard.writer.commit import Attempt


@pytest.mark.parametrize("compression", ["none", "gzip", "zlib"])
def test_plain_tensorflow_reads_the_values_that_went_in(tmp_path, tf, compression):
    source = {
        "int": [1, -(2**63), None],
        "float": pa.array([0.5, None, -3.25], pa.float32()),
        "text": ["é", "", None],
        "list": [[1, 2], [], None],
    }
    out = tmp_path / "out"
    tfshard.convert(
        parquet(tmp_path / "a.parquet", source), out, compression=compression, num_shards=2
    )
    kind = "" if compression == "none" else compression.upper()
    records = tf.data.TFRecordDataset(sorted(tf.io.gfile.glob(f"{out}/train-*")), kind)
    parsed = tf.io.parse_example(
        next(iter(records.batch(10))),
        {
            "int": tf.io.FixedLenFeature([], tf.int64, 99),
            "float": tf.io.FixedLenFeature([], tf.float32, 99.0),
            "text": tf.io.FixedLenFeature([], tf.string, "none"),
            "list": tf.io.RaggedFeature(tf.int64),
        },
    )
    assert parsed["int"].numpy().tolist() == [1, -(2**63), 99]
    assert parsed["float"].numpy().tolist() == [0.5, 99.0, -3.25]
    assert parsed["text"].numpy().tolist() == ["é".encode(), b"", b"none"]
    assert parsed["list"].to_list() == [[1, 2], [], []]


def test_record_i_is_input_row_i_with_files_in_natural_order(tmp_path, monkeypatch):
    small_pieces(monkeypatch)
    for number in range(12):
        parquet(tmp_path / f"in/part-{number}.parquet", table(300, number * 300), row_group_size=70)
    tfshard.convert(tmp_path / "in", tmp_path / "out", shard_size="10kB", workers=4)
    assert columns(tmp_path / "out") == table(3600).to_pydict()


@pytest.mark.parametrize("target", [700, 9_000, 100_000, 10**9])
def test_shards_are_within_one_record_of_an_equal_share(tmp_path, monkeypatch, target):
    small_pieces(monkeypatch)
    source = parquet(tmp_path / "a.parquet", table(600), row_group_size=77)
    manifest = tfshard.convert(source, tmp_path / "out", shard_size=target)
    dataset = tfshard.open(tmp_path / "out")
    largest = max(len(dataset.record(i)) for i in range(len(dataset))) + 16
    assert len(manifest.shards) == math.ceil(manifest.bytes / target)
    share = manifest.bytes / len(manifest.shards)
    assert all(abs(shard.bytes - share) <= largest for shard in manifest.shards)


@pytest.mark.parametrize(("rows", "wanted", "counts"), [(100, 7, {14, 15}), (3, 7, {1})])
def test_num_shards_gives_equal_counts_and_no_empty_shard(tmp_path, rows, wanted, counts):
    manifest = tfshard.write(table(rows), tmp_path / "out", num_shards=wanted)
    assert len(manifest.shards) == min(rows, wanted)
    assert {shard.records for shard in manifest.shards} == counts


def test_a_record_larger_than_the_target_leaves_no_empty_shard(tmp_path):
    manifest = tfshard.write({"a": [b"x", b"y" * 10_000, b"z"]}, tmp_path / "out", shard_size=1000)
    assert [shard.records for shard in manifest.shards] == [1, 1, 1]
    assert [shard.path[-23:-9] for shard in manifest.shards][-1] == "00002-of-00003"


@pytest.mark.parametrize("options", [{"compression": "gzip"}, {"to": "parquet"}])
@pytest.mark.parametrize("target", [8_000, 40_000])
def test_the_target_means_bytes_on_disk(tmp_path, options, target):
    random = np.random.default_rng(0)
    data = table(40_000).append_column("noise", pa.array(random.integers(0, 2**40, 40_000)))
    manifest = tfshard.write(data, tmp_path / "out", shard_size=target, **options)
    assert len(manifest.shards) >= 5
    assert manifest.bytes / len(manifest.shards) == pytest.approx(target, rel=0.2)


@pytest.mark.parametrize(
    "options",
    [{}, {"compression": "gzip"}, {"to": "parquet"}, {"shuffle": True, "split": "a=0.5,b=0.5"}],
)
def test_any_number_of_workers_gives_the_same_files(tmp_path, monkeypatch, options):
    small_pieces(monkeypatch, 20_000)
    source = parquet(tmp_path / "a.parquet", table(8000), row_group_size=500)
    for workers in (1, 5):
        tfshard.convert(source, tmp_path / f"{workers}", num_shards=3, workers=workers, **options)
    assert files_in(tmp_path / "1") == files_in(tmp_path / "5")


def test_the_format_of_the_input_does_not_change_the_bytes(tmp_path):
    from pyarrow import csv, feather

    data = table(500).set_column(1, "text", pa.array([f"t{i}" for i in range(500)]))
    parquet(tmp_path / "a.parquet", data)
    csv.write_csv(data, tmp_path / "a.csv")
    feather.write_feather(data, tmp_path / "a.arrow", chunksize=90)
    data.to_pandas().to_json(tmp_path / "a.jsonl", orient="records", lines=True)
    with pa.ipc.new_stream(tmp_path / "a.arrows", data.schema) as stream:
        stream.write_table(data)
    results = [
        shard_bytes(tmp_path / kind, tfshard.convert(tmp_path / f"a.{kind}", tmp_path / kind))
        for kind in ("parquet", "csv", "arrow", "jsonl", "arrows")
    ]
    assert all(result == results[0] for result in results)


def test_an_overwrite_that_fails_at_its_last_step_leaves_the_old_dataset(tmp_path, monkeypatch):
    out = tmp_path / "out"
    tfshard.write(table(10), out)

    def refuse(*_, **__):
        assert columns(out) == table(10).to_pydict()
        raise tfshard.StorageError("refused")

    monkeypatch.setattr("tfshard.storage.Store.swap", refuse)
    with pytest.raises(tfshard.StorageError, match="refused"):
        tfshard.write(table(20), out, overwrite=True)
    assert columns(out) == table(10).to_pydict()


def race(monkeypatch, *jobs):
    """Runs the jobs so that all have written their shards before any commits."""
    together, publish = threading.Barrier(len(jobs), timeout=120), Attempt.publish
    monkeypatch.setattr(Attempt, "publish", lambda *a: (together.wait(), publish(*a)))
    with ThreadPoolExecutor(len(jobs)) as pool:
        return [pool.submit(job) for job in jobs]


def test_of_two_different_jobs_one_wins_and_one_fails_clearly(tmp_path, monkeypatch):
    out = tmp_path / "out"
    sources = [parquet(tmp_path / f"{n}.parquet", table(n)) for n in (10, 20)]
    futures = race(monkeypatch, *(lambda s=s: tfshard.convert(s, out) for s in sources))
    (winner,) = [future.result() for future in futures if not future.exception()]
    (error,) = [future.exception() for future in futures if future.exception()]
    assert isinstance(error, tfshard.ConflictError) and "another job" in str(error)
    assert verify(out).problems == []
    assert all(winner.commit in name for name in files_in(out).keys() - {"_manifest.json"})


def test_identical_jobs_both_succeed(tmp_path, monkeypatch):
    source, out = parquet(tmp_path / "a.parquet", table(100)), tmp_path / "out"
    tfshard.convert(source, tmp_path / "alone")
    futures = race(monkeypatch, *[lambda: tfshard.convert(source, out)] * 2)
    assert [future.result().records for future in futures] == [100, 100]
    assert files_in(out) == files_in(tmp_path / "alone")


def test_files_that_we_did_not_write_are_never_removed(tmp_path):
    out = tmp_path / "out"
    others = ["notes.txt", "train-000001aaaaaaaaaa-00000-of-00001.tfrecord", "_index/mine.idx"]
    for name in others:
        (out / name).parent.mkdir(parents=True, exist_ok=True)
        (out / name).write_bytes(b"theirs")
    with pytest.raises(tfshard.ConflictError, match="holds other files"):
        tfshard.write(table(5), out)
    first = tfshard.write(table(5), out, overwrite=True)
    tfshard.write(table(6), out, overwrite=True)
    left = files_in(out)
    assert [left[name] for name in others] == [b"theirs"] * 3
    assert not any(first.commit in name for name in left)


def test_narrowing_is_told_and_kept_in_the_manifest(tmp_path):
    data = {"price": [0.1, None], "tract": [17031081000.0, 1.5], "nested": [[{"x": 0.1}], None]}
    tfshard.write(data, tmp_path / "out")
    note, ids = tfshard.open(tmp_path / "out").manifest.warnings
    assert 'float32 in "price", "tract", "nested"' in note
    assert ids.startswith('column "tract": float32 changes some of its whole numbers')
    assert tfshard.write(data, tmp_path / "exact", lossless=True).warnings == ()
    assert columns(tmp_path / "exact") == data


def test_a_number_that_would_become_infinite_is_an_error(tmp_path):
    source = parquet(tmp_path / "a.parquet", {"x": [[float("inf")], [1.0, 1e300]]})
    with pytest.raises(tfshard.DataError, match=r'a.parquet, row 2, column "x".*infinite'):
        tfshard.convert(source, tmp_path / "out")


PEAK = """
import resource, sys, tfshard
tfshard.convert(sys.argv[1], sys.argv[2], workers=2, shard_size="1GB")
status = open("/proc/self/status").read() if sys.platform == "linux" else ""
peak = status.partition("VmHWM:")[2].split()[:1]  # ru_maxrss would start at the parent's
print(int(peak[0]) << 10 if peak else resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
"""


def test_memory_does_not_follow_the_size_of_a_row_group_or_shard(tmp_path):
    peaks = []
    for rows in (4_000, 64_000):  # 40 MB and 640 MB of records, from a tiny file
        text = pa.DictionaryArray.from_arrays(np.zeros(rows, np.int8), ["x" * 10_000])
        pq.write_table(pa.table({"text": text}), tmp_path / "a.parquet", store_schema=False)
        peaks.append(int(python(PEAK, tmp_path / "a.parquet", tmp_path / f"{rows}")))
        assert len(tfshard.open(tmp_path / f"{rows}")) == rows
        next((tmp_path / f"{rows}").glob("train-*")).unlink()
    assert peaks[1] - peaks[0] < 150 << 20


def test_reading_imports_neither_beam_nor_tensorflow(tmp_path):
    tfshard.write(table(5), tmp_path / "out")
    code = """
import sys, tfshard
ds = tfshard.open(sys.argv[1])
assert ds[4]["id"] == 4 and ds.to_arrow().num_rows == 5 and len(next(ds.batches(2))["id"]) == 2
print([name for name in ("apache_beam", "tensorflow", "fsspec") if name in sys.modules])
"""
    assert python(code, tmp_path / "out") == "[]\n"


def test_reading_checks_every_records_crc(tmp_path):
    manifest = tfshard.write(table(5), tmp_path / "out")
    shard = tmp_path / "out" / manifest.shards[0].path
    shard.write_bytes(shard.read_bytes().replace(b"x" * 28, b"x" * 27 + b"y"))
    dataset = tfshard.open(tmp_path / "out")
    assert dataset[3]["id"] == 3
    for read in (lambda: dataset[4], lambda: dataset.record(4), dataset.to_arrow):
        with pytest.raises(tfshard.DataError, match="record 4"):
            read()


def test_a_local_run_opens_no_port_and_reaches_no_host(tmp_path):
    source = parquet(tmp_path / "a.parquet", table(5))
    code = """
import sys
used = []
watched = ("socket.connect", "socket.getaddrinfo", "subprocess.Popen")
sys.addaudithook(lambda event, details: event in watched and used.append((event, details)))
import grpc, socket
grpc.server = grpc.insecure_channel = socket.socket.listen = lambda *a, **k: used.append(a)
import tfshard
tfshard.convert(sys.argv[1], sys.argv[2], beam=["--runner=DirectRunner"])
print(used)
"""
    assert python(code, source, tmp_path / "out") == "[]\n"
