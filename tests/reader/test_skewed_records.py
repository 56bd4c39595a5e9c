"""Small records before large ones must not make a large read, nor change an order."""

import json
import shutil
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa
import pytest
from click.testing import CliRunner

import tfshard
from support.datasets import write_dataset
from tfshard.checks.description import describe
from tfshard.checks.verify import verify
from tfshard.cli.inspecting import head
from tfshard.codec import Block
from tfshard.reader import record_ranges, windows
from tfshard.reader.dataset import reader_of
from tfshard.reader.dataset_reader import DatasetReader
from tfshard.reader.epochs import EpochPlan
from tfshard.reader.indexed import IndexedRecords
from tfshard.reader.permutation import Permutation
from tfshard.reader.unindexed_records import UnindexedRecords
from tfshard.report import sampling
from tfshard.schemas import Feature, Schema
from tfshard.schemas.tensors import Tensor
from tfshard.storage import Store
from tfshard.writer.formats.parquet import ROW_GROUP_BYTES

TARGET = 50_000
COUNT = 5300
LARGE = b"\xff" * 5000


def skewed(large_rows=range(5000, COUNT)):
    blobs = [LARGE if row in large_rows else None for row in range(COUNT)]
    return pa.record_batch({"id": range(COUNT), "blob": blobs})


@pytest.fixture
def reads(monkeypatch):
    """The bytes of each Block that a reader gives."""
    monkeypatch.setattr(record_ranges, "_LOCAL_BYTES", TARGET)
    sizes = []

    def noting(read):
        def noted(*arguments):
            block = read(*arguments)
            sizes.append(block.nbytes)
            return block

        return noted

    for records in (IndexedRecords, UnindexedRecords):
        for name in ("block", "take"):
            monkeypatch.setattr(records, name, noting(getattr(records, name)))
    return sizes


def opened(folder, kind, batch, shards=2):
    write_dataset(folder, batch, shards=shards, compression="gzip" if kind == "gzip" else "none")
    if kind == "unindexed":
        (folder / "_manifest.json").unlink()
        shutil.rmtree(folder / "_index")
    return tfshard.open(folder)


PASSES = {
    "rows": lambda ds: [[row["id"]] for row in ds],
    "batches": lambda ds: [batch["id"] for batch in ds.batches(8)],
    "arrow_batches": lambda ds: [batch["id"].to_numpy() for batch in ds.arrow_batches()],
}


@pytest.mark.parametrize("kind", ["plain", "gzip", "unindexed"])
@pytest.mark.parametrize("way", PASSES)
def test_a_pass_in_order_reads_by_the_index(kind, way, tmp_path, reads):
    batches = PASSES[way](opened(tmp_path, kind, skewed()))
    assert np.concatenate(batches).tolist() == list(range(COUNT))
    assert TARGET / 2 < max(reads) <= 2 * TARGET
    assert way != "batches" or set(map(len, batches[:-1])) == {8}


@pytest.mark.parametrize("kind", ["plain", "gzip", "unindexed"])
def test_a_shuffle_that_meets_the_large_records_last_reads_by_the_index(kind, tmp_path, reads):
    order = Permutation(COUNT, 7)(np.arange(COUNT))
    dataset = opened(tmp_path, kind, skewed(set(order[5000:].tolist())))
    batches = [batch["id"] for batch in dataset.batches(8, start=3, shuffle=True, seed=7)]
    assert np.concatenate(batches).tolist() == order[3:].tolist()
    assert set(map(len, batches[:-1])) == {8}
    assert TARGET / 2 < max(reads) <= 2 * TARGET


def test_a_batch_that_is_larger_than_a_read_comes_whole(tmp_path, reads):
    batches = list(opened(tmp_path, "plain", skewed()).batches(200))
    assert [len(batch["id"]) for batch in batches] == [200] * 26 + [100]


@pytest.fixture
def decoded_rows(monkeypatch):
    counts, decode = [], DatasetReader.decode_mixed
    monkeypatch.setattr(
        DatasetReader,
        "decode_mixed",
        lambda ds, block, *rest: counts.append(len(block)) or decode(ds, block, *rest),
    )
    return counts


@pytest.mark.parametrize(
    "feature",
    [
        Feature("x", pa.list_(pa.float32(), 2500)),
        Feature("x", pa.list_(pa.float32()), Tensor("float32", (2500,))),
    ],
)
def test_nulls_of_a_fixed_shape_count_with_the_room_they_take(
    feature, tmp_path, reads, decoded_rows
):
    values = pa.array([None] * 300 + [[1.0] * 2500], feature.type)
    write_dataset(tmp_path, pa.record_batch({"x": values}), Schema((feature,)))
    assert sum(len(batch["x"]) for batch in tfshard.open(tmp_path).batches(2)) == 301
    assert max(decoded_rows) == 2 * TARGET // 10_000


@pytest.mark.parametrize("seed", [None, 3])
@pytest.mark.parametrize("kind", ["plain", "unindexed"])
def test_a_window_far_above_its_plan_gives_the_same_batches_in_parts(kind, seed, tmp_path, reads):
    rows = skewed(range(5280, COUNT)).set_column(1, "blob", [None] * 5280 + [LARGE * 8] * 20)
    dataset = opened(tmp_path, kind, rows, shards=1)
    plan = EpochPlan(reader_of(dataset).records.extents(), 2, 1, "keep", seed, TARGET)
    planned = list(plan.windows(0, 0, range(plan.steps), done=1))
    found = list(windows.read_windows(reader_of(dataset), iter(planned)))
    expected = [w.numbers()[w.order()][w.cuts[0] :] for w in planned]
    assert (
        np.concatenate([b.records["id"] for b in found]).tolist()
        == np.concatenate(expected).tolist()
    )
    assert {(b.size, len(b.records) % 2) for b in found} == {(2, 0)}
    assert max(b.records.nbytes for b in found) <= max(reads) * 2 <= 5 * TARGET

    reads.clear()
    list(windows.read_windows(reader_of(dataset), (replace(w, most_bytes=np.inf) for w in planned)))
    assert max(reads) > 3 * TARGET


def test_a_window_is_decoded_by_its_records_own_sizes(tmp_path, monkeypatch):
    monkeypatch.setattr(windows, "_DECODED_BYTES", TARGET)
    dataset = opened(tmp_path, "plain", skewed())
    plan = EpochPlan(reader_of(dataset).records.extents(), 4, 1, "keep", None, 1 << 30)
    found = list(windows.read_windows(reader_of(dataset), plan.windows(0, 0, range(plan.steps))))
    assert np.concatenate([batch.records["id"] for batch in found]).tolist() == list(range(COUNT))
    assert max(batch.records.nbytes for batch in found) <= 2 * TARGET


def test_the_reports_sample_is_read_by_the_index(tmp_path, reads, monkeypatch):
    monkeypatch.setattr("tfshard.checks.sampling._READ_BYTES", TARGET)
    write_dataset(tmp_path, skewed())
    (split,) = sampling.sample_splits(Store(), describe(Store(), str(tmp_path)))
    assert split.sample["id"].to_pylist() == split.numbers.tolist()
    assert len(split.numbers) == COUNT
    assert max(reads) <= 2 * TARGET


@pytest.mark.parametrize(("start", "count"), [(3000, 2290), (4990, 9000), (COUNT, 5)])
@pytest.mark.parametrize("kind", ["plain", "gzip"])
def test_head_reads_by_the_index(kind, start, count, tmp_path, reads):
    opened(tmp_path, kind, skewed())
    done = CliRunner().invoke(head, [str(tmp_path), f"-n{count}", f"--start={start}"])
    ids = [json.loads(line)["id"] for line in done.stdout.splitlines()]
    assert (done.exit_code, ids) == (0, list(range(COUNT))[start : start + count])
    assert max(reads) <= 2 * TARGET


def test_head_gives_unindexed_records_past_its_first_read(tmp_path):
    dataset = opened(tmp_path, "unindexed", skewed(()))
    batches = list(reader_of(dataset).head_batches(3000, 9000))
    assert [len(batch) for batch in batches] == [1024, 1024, 252]
    assert np.concatenate([batch["id"] for batch in batches]).tolist() == list(range(3000, COUNT))


@pytest.fixture(scope="module")
def heavy(tmp_path_factory):
    """One shard in which 100 MB of large records follow the small ones."""
    folder = tmp_path_factory.mktemp("heavy")
    blobs = [None] * 20_000 + [bytes(100_000)] * 1000
    write_dataset(folder, pa.record_batch({"id": range(21_000), "blob": blobs}), shards=1)
    yield folder
    shutil.rmtree(folder)


JOBS = {
    "verify": lambda path, _: verify(str(path), None, False, lambda done, of: None),
    "export": partial(tfshard.convert, to="parquet", num_shards=1),
    "convert": partial(tfshard.convert, compression="gzip"),
    "convert a column": partial(tfshard.convert, compression="gzip", columns=["blob"]),
}


@pytest.mark.parametrize("job", JOBS)
def test_a_job_holds_no_more_than_a_row_group_at_once(job, heavy, tmp_path, monkeypatch):
    sizes, make = [], Block.__init__

    def noted(block, *arguments):
        make(block, *arguments)
        sizes.append(block.nbytes)

    monkeypatch.setattr(Block, "__init__", noted)
    JOBS[job](heavy, tmp_path / "out")
    assert sum(sizes) > 100e6
    assert max(sizes) < 1.1 * ROW_GROUP_BYTES
