"""--one-pass keeps order and bounds, without knowing any size in advance."""

import fnmatch
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tfshard
from support import steps
from support.jobs import (
    cli,
    columns,
    files_in,
    manifest_of,
    parquet,
    small_pieces,
    table,
    text_file,
)
from support.routes import blobs, indexed
from tfshard.checks.verify import verify
from tfshard.errors import DataError, UsageError
from tfshard.sources.parquet.source import ParquetSource

FORMATS = [{}, {"compression": "gzip"}, {"compression": "zlib"}, {"to": "parquet"}]


def ids_by_split(folder):
    """Reads the shards that `SPLIT-*` matches, in the order of their names."""
    manifest, found = manifest_of(folder), {}
    for split in manifest.splits:
        paths = sorted(Path(folder).glob(f"{split}-*"))
        assert [path.name for path in paths] == [
            s.path for s in manifest.shards if s.split == split
        ]
        if manifest.format == "parquet":
            found[split] = [id for path in paths for id in pq.read_table(path)["id"].to_pylist()]
        else:
            found[split] = columns(folder, split)["id"] if paths else []
    return found


# Stretches of rows: how many, how large, and whether they are noise or zeros.
STRETCHES = st.lists(
    st.tuples(st.integers(1, 60), st.sampled_from([0, 40, 900, 9000]), st.booleans()),
    min_size=1,
    max_size=5,
)


@settings(max_examples=50)
@given(
    STRETCHES,
    st.integers(1, 70),
    st.integers(4000, 90_000),
    st.sampled_from(FORMATS),
    st.sampled_from([{}, {"split": "a=0.5,b=0.5"}, {"split": "a=0.96,b=0.04"}]),
)
def test_any_data_keeps_its_order_and_the_bound(stretches, group_rows, target, format, splits):
    random = np.random.default_rng(0)
    values = [
        random.bytes(size) if is_noise else bytes(size)
        for count, size, is_noise in stretches
        for _ in range(count)
    ]
    with tempfile.TemporaryDirectory() as name, pytest.MonkeyPatch.context() as patch:
        small_pieces(patch, 5000)
        data = {"id": np.arange(len(values)), "bytes": values}
        source = parquet(Path(name, "a.parquet"), data, row_group_size=group_rows)
        once, even = Path(name, "once"), Path(name, "even")
        steps.convert(source, once, one_pass=True, shard_size=target, **format, **splits)
        steps.convert(source, even, shard_size=target, **format, **splits)
        assert ids_by_split(once) == ids_by_split(even)
        assert manifest_of(once).statistics == manifest_of(even).statistics
        assert not verify(str(once)).problems
        largest_record = max(map(len, values)) + 60
        for shard in manifest_of(once).shards:
            assert shard.records == 1 or shard.bytes <= 1.5 * target + largest_record
            assert shard.records


@pytest.mark.parametrize("format", FORMATS, ids=str)
def test_a_small_split_that_packs_worse_than_its_samples_keeps_the_bound(tmp_path, format):
    random, rows = np.random.default_rng(0), np.arange(60_000)
    is_small = rows % 20 == 0
    values = [random.bytes(2000) if 100 < i < 1500 and is_small[i] else bytes(2000) for i in rows]
    data = {"id": rows, "bytes": values, "part": np.where(is_small, "small", "large")}
    source, output = parquet(tmp_path / "a.parquet", data), tmp_path / "out"
    steps.convert(source, output, one_pass=True, shard_size=50_000, split_column="part", **format)
    assert max(shard.bytes for shard in manifest_of(output).shards) <= 75_000 + 2100
    assert ids_by_split(output)["small"] == rows[is_small].tolist()


@pytest.mark.parametrize("format", FORMATS, ids=str)
@pytest.mark.parametrize("group_rows", [40, 330, 4000])
def test_steady_data_gives_shards_near_the_target(tmp_path, monkeypatch, format, group_rows):
    small_pieces(monkeypatch, 30_000)
    random = np.random.default_rng(0)
    data = {"id": np.arange(4000), "text": [random.bytes(400).hex() for _ in range(4000)]}
    source = parquet(tmp_path / "a.parquet", data, row_group_size=group_rows)
    manifest = tfshard.convert(
        source, tmp_path / "out", one_pass=True, shard_size=200_000, **format
    )
    assert manifest.bytes / len(manifest.shards) == pytest.approx(200_000, rel=0.15)


@pytest.mark.parametrize("format", FORMATS, ids=str)
def test_the_number_of_workers_changes_no_file(tmp_path, monkeypatch, format):
    small_pieces(monkeypatch)
    source = parquet(tmp_path / "a.parquet", table(5000), row_group_size=70)
    for workers in (1, 5):
        output = tmp_path / str(workers)
        tfshard.convert(source, output, one_pass=True, shard_size="30kB", workers=workers, **format)
    assert files_in(tmp_path / "1") == files_in(tmp_path / "5")


def test_a_row_group_is_read_once_however_many_shards_it_fills(tmp_path, monkeypatch):
    small_pieces(monkeypatch)
    source = parquet(tmp_path / "a.parquet", table(9000), row_group_size=3000)
    reads, real = Counter(), ParquetSource.read

    def read(self, partition, *more):
        reads[partition.start] += 1
        return real(self, partition, *more)

    monkeypatch.setattr(ParquetSource, "read", read)
    assert (
        len(tfshard.convert(source, tmp_path / "out", one_pass=True, shard_size="9kB").shards) > 50
    )
    assert reads == {0: 1, 1: 2, 2: 1}  # the middle one gives the sample


def keep_the_ends(batch):
    return batch.filter(pc.or_(pc.less(batch["id"], 300), pc.greater(batch["id"], 2700)))


def test_a_transform_may_leave_nothing_of_the_sample(tmp_path, monkeypatch):
    small_pieces(monkeypatch)
    source = parquet(tmp_path / "a.parquet", table(3000), row_group_size=500)
    tfshard.convert(source, tmp_path / "out", one_pass=True, transform=keep_the_ends)
    assert ids_by_split(tmp_path / "out") == {"train": [*range(300), *range(2701, 3000)]}


def test_the_first_bad_row_is_reported_and_not_a_sampled_one(tmp_path, monkeypatch):
    small_pieces(monkeypatch)
    source = parquet(tmp_path / "a.parquet", table(3000), row_group_size=500)
    schema = text_file(tmp_path / "s.yaml", "features: [{name: id, type: int8}]")
    with pytest.raises(DataError, match="row 129, "):
        tfshard.convert(source, tmp_path / "out", one_pass=True, schema=schema)


def test_the_splits_of_a_dataset_are_kept(tmp_path):
    source = indexed(tmp_path / "in", blobs([500] * 300), split="a=0.98,b=0.02", num_shards=3)
    tfshard.convert(source, tmp_path / "out", one_pass=True, shard_size="20kB")
    assert ids_by_split(tmp_path / "out") == ids_by_split(source)


def test_an_empty_input_gives_an_empty_dataset(tmp_path):
    source = parquet(tmp_path / "a.parquet", table(0))
    assert tfshard.convert(source, tmp_path / "out", one_pass=True).shards == ()


def test_appends_and_overwrites_mix_with_even_shards(tmp_path):
    output, options = tmp_path / "out", {"shard_size": "5kB"}
    for number in range(3):
        source = parquet(tmp_path / f"{number}.parquet", table(300, 300 * number))
        tfshard.convert(source, output, append=True, one_pass=number != 1, **options)
    assert ids_by_split(output) == {"train": list(range(900))}
    tfshard.convert(output, output, overwrite=True, one_pass=True, shard_size="20kB")
    assert ids_by_split(output) == {"train": list(range(900))}
    tfshard.convert(source, output, overwrite=True)
    assert len(fnmatch.filter(files_in(output), "*train-*")) == 2  # a shard and its index


def test_the_shards_open_without_their_manifest(tmp_path):
    source, output = parquet(tmp_path / "a.parquet", table(900)), tmp_path / "out"
    tfshard.convert(source, output, one_pass=True, shard_size="9kB", split="one=0.5,two=0.5")
    expected = columns(output, "two")["id"]
    (tmp_path / "copy").mkdir()
    for path in output.glob("*.tfrecord"):
        path.rename(tmp_path / "copy" / path.name)
    assert columns(tmp_path / "copy", "two")["id"] == expected


def test_parquet_shards_may_meet_a_null_of_fixed_size_late(tmp_path):
    points = pa.array([[1, 2]] * 999 + [None], pa.list_(pa.int64(), 2))
    tfshard.write(pa.table({"id": range(1000), "point": points}), tmp_path / "in")
    tfshard.convert(tmp_path / "in", tmp_path / "out", one_pass=True, to="parquet")
    assert pq.read_table(tmp_path / "out")["point"].to_pylist() == points.to_pylist()


@pytest.mark.parametrize("other", [{"shuffle": True}, {"num_shards": 2}])
def test_options_that_need_all_records_first_are_refused(tmp_path, other):
    with pytest.raises(UsageError, match="give --one-pass or --[a-z-]+, not both"):
        tfshard.convert("in.csv", tmp_path / "out", one_pass=True, **other)


def test_the_command_takes_the_flag(tmp_path):
    source = parquet(tmp_path / "a.parquet", table(9))
    assert cli("convert", source, "-o", tmp_path / "out", "--one-pass").returncode == 0
    assert manifest_of(tmp_path / "out").options == {"one_pass": True}


def test_splits_that_follow_each_other_are_not_staged(tmp_path, monkeypatch):
    small_pieces(monkeypatch)
    data = table(4000).append_column("part", pa.array(np.repeat(list("abcd"), 1000)))
    source = parquet(tmp_path / "a.parquet", data, row_group_size=1000)
    manifest = tfshard.convert(source, tmp_path / "out", one_pass=True, split_column="part")
    assert [shard.split for shard in manifest.shards if "-of-" not in shard.path] == list("abcd")
