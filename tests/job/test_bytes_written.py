"""Counts all that a job writes, as the kernel or the bucket sees it."""

import re
import sys
from contextlib import contextmanager
from pathlib import Path

import apache_beam as beam
import pyarrow.compute as pc
import pytest

import tfshard
from support.jobs import parquet, small_pieces, text_file
from support.routes import blobs, indexed, small_files, unindexed
from tfshard.storage import Store
from tfshard.transforms import WriteDataset

ROWS, ROW_BYTES = 1500, 2000
ON_LINUX = pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc/self/io")
PLACES = [pytest.param("disk", marks=ON_LINUX), pytest.param("gs", marks=pytest.mark.full)]


def rows():
    return blobs([ROW_BYTES] * ROWS)


def groups(folder):
    return parquet(folder / "a.parquet", rows(), row_group_size=100)


def text_with_a_bad_row(folder):
    lines = [f"{id},x{value.hex()}\n" for id, value in enumerate(rows()["bytes"].to_pylist())]
    return text_file(folder / "a.csv", "".join(["id,text\n", *lines, "1,too,many\n"]))


def every_other_row(batch):
    return batch.filter(pc.equal(pc.bit_wise_and(batch["id"], 1), 0))


SIZED = {"shard_size": "400kB"}
ONE_PASS = SIZED | {"one_pass": True}
DIRECT = {
    "small files": (lambda at: small_files(at, rows()), SIZED),
    "small files, split": (lambda at: small_files(at, rows()), SIZED | {"split": "a=.8,b=.1,c=.1"}),
    "a file larger than a shard": (lambda at: small_files(at, blobs([900, 10**6] * 3)), SIZED),
    "unindexed": (lambda at: unindexed(at / "a.tfrecord", rows()), SIZED),
    "tiny records": (lambda at: unindexed(at / "a.tfrecord", blobs([3, 9, 5] * 20_000)), SIZED),
    "compressed": (lambda at: unindexed(at / "a.tfrecord.gz", rows()), SIZED),
    "indexed": (lambda at: indexed(at, rows()), SIZED),
    "counted": (groups, {"num_shards": 7}),
    "counted, gzip": (groups, {"num_shards": 7, "compression": "gzip"}),
    "large records": (
        lambda at: parquet(at / "a.parquet", blobs([30_000] * 100), row_group_size=7),
        SIZED,
    ),
    "one pass": (groups, ONE_PASS),
    "one pass, gzip": (groups, ONE_PASS | {"compression": "gzip"}),
    "one pass, Parquet": (groups, ONE_PASS | {"to": "parquet"}),
    "one pass, split": (groups, ONE_PASS | {"split": "a=.5,b=.47,c=.03"}),
    "one pass, transform": (groups, ONE_PASS | {"transform": every_other_row}),
    "one pass, bad rows": (text_with_a_bad_row, ONE_PASS | {"max_bad_rows": 1}),
}


def written_by_this_process():
    return int(re.search(r"wchar: (\d+)", Path("/proc/self/io").read_text())[1])


@contextmanager
def counted_output(place, folder):
    """Yields the options for an output, and a function for the bytes written over its size."""

    def ratio(written, options):
        store = Store(options.get("storage_options"))
        return written / sum(file.size for file in store.walk(options["output"]))

    if place == "disk":
        options, before = {"output": str(folder / "out")}, written_by_this_process()
        yield options, lambda: ratio(written_by_this_process() - before, options)
        return
    from support.stores import bucket

    with bucket(place) as made:
        options = {"output": f"{made.url}/out", "storage_options": made.options}
        yield options, lambda: ratio(sum(each.size for each in made.proxy.requests), options)


@pytest.fixture(autouse=True)
def many_segments(monkeypatch):
    small_pieces(monkeypatch, 150_000)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)  # an import would count too


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("route", DIRECT)
def test_a_direct_route_writes_little_more_than_its_output(tmp_path, place, route):
    make_input, options = DIRECT[route]
    source = make_input(tmp_path / "in")
    # The transform's rows would go to its process through a pipe, which counts as writing.
    with pytest.MonkeyPatch.context() as patch, counted_output(place, tmp_path) as (output, ratio):
        patch.setattr("multiprocessing.process.BaseProcess.daemon", True)
        assert len(tfshard.convert(source, **output, **options).shards) > 2
        assert 1 <= ratio() <= 1.1


@pytest.mark.parametrize("place", PLACES)
def test_the_count_shows_staging(tmp_path, place):
    source = groups(tmp_path)
    with counted_output(place, tmp_path) as (output, ratio):
        tfshard.convert(source, **output, **SIZED)
        assert 1.9 < ratio() < 2.1


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize(
    "more", [{}, {"compression": "gzip"}, {"to": "parquet"}, {"split": "a=.9,b=.1"}], ids=str
)
def test_write_stages_once(tmp_path, place, more):
    with counted_output(place, tmp_path) as (output, ratio):
        tfshard.write(rows(), **output, **SIZED, **more)
        assert ratio() <= 2.1


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("as_records", [False, True])
def test_write_dataset_stages_once(tmp_path, place, as_records):
    def elements(_):
        return rows()["bytes"].to_pylist() if as_records else rows().to_batches(100)

    with counted_output(place, tmp_path) as (output, ratio):
        write = WriteDataset(**output, **SIZED, record="raw" if as_records else None)
        with beam.Pipeline("FnApiRunner") as pipeline:
            pipeline | beam.Create([0]) | beam.FlatMap(elements) | write
        assert ratio() <= 2.1
