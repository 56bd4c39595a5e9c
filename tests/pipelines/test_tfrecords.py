"""TFRecords as input: resharding, exporting and adopting."""

import datetime
import json
import random

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import tfshard
from support import strategies
from support.jobs import cli, columns, files_in, shard_bytes, small_pieces, table, text_file
from tfshard.checks.verify import verify


@pytest.fixture
def foreign(tmp_path, tf):
    """One file that TensorFlow wrote, and its records."""
    path, records = tmp_path / "in/data.tfrecord", []
    path.parent.mkdir()
    with tf.io.TFRecordWriter(str(path)) as writer:
        for i in range(400):
            example = tf.train.Example()
            example.features.feature["n"].int64_list.value.append(i)
            example.features.feature["v"].float_list.value.extend([0.5] * (i % 3))
            records.append(example.SerializeToString())
            writer.write(records[-1])
    return path, records


def records_of(folder):
    dataset = tfshard.open(folder)
    return list(map(dataset.record, range(len(dataset))))


def test_resharding_and_compressing_change_no_record(tmp_path, foreign, monkeypatch):
    small_pieces(monkeypatch, 1000)
    path, records = foreign
    tfshard.convert(path, tmp_path / "packed", num_shards=3, compression="gzip", workers=3)
    assert records_of(tmp_path / "packed") == records
    merged = tfshard.convert(tmp_path / "packed", tmp_path / "merged", num_shards=1)
    assert shard_bytes(tmp_path / "merged", merged) == [path.read_bytes()]


def test_features_can_be_selected_and_encoded_anew(tmp_path, foreign):
    tfshard.convert(foreign[0], tmp_path / "some", columns="n")
    assert columns(tmp_path / "some") == {"n": list(range(400))}
    schema = text_file(tmp_path / "s.yaml", "features: [{name: id, source: n, type: string}]")
    tfshard.convert(foreign[0], tmp_path / "cast", schema=schema)
    assert columns(tmp_path / "cast") == {"id": list(map(str, range(400)))}


def test_every_intact_record_of_a_damaged_file_can_be_saved(tmp_path, foreign, monkeypatch):
    small_pieces(monkeypatch, 1000)
    path, records = foreign
    path.write_bytes(path.read_bytes().replace(records[200], bytes(len(records[200])))[:-3])
    with pytest.raises(tfshard.DataError, match=r"data.tfrecord, record 200, byte"):
        tfshard.convert(path, tmp_path / "out")
    manifest = tfshard.convert(path, tmp_path / "out", max_bad_rows=2)
    assert records_of(tmp_path / "out") == records[:200] + records[201:399]
    lines = (tmp_path / "out" / manifest.bad_rows.files[0]).read_text().splitlines()
    assert [json.loads(line)["place"][:10] for line in lines] == ["record 200", "record 399"]


def test_a_datasets_splits_survive(tmp_path):
    tfshard.write(table(100), tmp_path / "a", split="train=0.5,test=0.5")
    tfshard.convert(tmp_path / "a", tmp_path / "b", to="parquet")
    tfshard.convert(tmp_path / "b", tmp_path / "c")
    for split in ("train", "test"):
        assert columns(tmp_path / "c", split) == columns(tmp_path / "a", split)


def test_parquet_has_the_original_types_and_other_tools_read_it(tmp_path):
    data = pa.table(
        {
            "n": pa.array([1, None, 3], pa.uint8()),
            "day": [datetime.date(2026, 1, day) for day in (1, 2, 3)],
            "x": [0.1, 0.2, 0.3],
            "t": pa.FixedShapeTensorArray.from_numpy_ndarray(np.ones((3, 2, 2), np.float32)),
        }
    )
    tfshard.write(data, tmp_path / "records", lossless=True)
    out = tmp_path / "out"
    tfshard.convert(tmp_path / "records", out, to="parquet", num_shards=2)
    assert pq.read_table(out).equals(data) and verify(out).problems == []
    assert pd.read_parquet(out)["x"].tolist() == [0.1, 0.2, 0.3]
    assert duckdb.sql(f"select n from '{out}/*.parquet'").fetchall() == [(1,), (None,), (3,)]


def there_and_back(tmp_path, first):
    tfshard.convert(tmp_path / "first", tmp_path / "parquet", to="parquet")
    # By glob, so that only the files' own metadata can bring the records back.
    back = tfshard.convert(tmp_path / "parquet/*.parquet", tmp_path / "back")
    assert back.schema == first.schema
    assert shard_bytes(tmp_path / "back", back) == shard_bytes(tmp_path / "first", first)


@pytest.mark.parametrize("record", ["example", "sequence"])
def test_tensors_and_sequences_come_back_from_parquet_as_the_same_records(tmp_path, record):
    rows = [
        {
            "fixed": None if n == 2 else np.ones((2, 2), np.float16),
            "ragged": np.ones((n, 2), np.complex64),
            "vector": np.arange(n),
            "steps": [0.5] * n,
        }
        for n in range(4)
    ]
    there_and_back(tmp_path, tfshard.write(rows, tmp_path / "first", record=record))


@pytest.mark.parametrize("seed", range(12))
def test_random_nested_tables_come_back_as_they_went_in(tmp_path, seed):
    rng = random.Random(seed)
    types = [strategies.random_type(rng) for _ in range(12)]

    def chunk(type, count):
        values = [strategies.random_value(rng, type) for _ in range(count)]
        return strategies.odd_array(rng, type, values)

    data = pa.table(
        {f"c{i}": pa.chunked_array([chunk(t, 5), chunk(t, 9)]) for i, t in enumerate(types)}
    )
    tfshard.write(data, tmp_path / "all", lossless=True, num_shards=3)
    assert tfshard.open(tmp_path / "all").to_arrow().equals(data)
    # Parquet has no struct without fields.
    storable = [field.name for field in data.schema if "struct<>" not in str(field.type)]
    there_and_back(
        tmp_path, tfshard.convert(tmp_path / "all", tmp_path / "first", columns=storable)
    )


class TestIndex:
    def test_files_are_adopted_where_they_lie(self, foreign):
        path, records = foreign
        before = path.read_bytes(), path.stat().st_mtime_ns
        done = cli("index", path.parent, "--dali")
        assert done.stdout.startswith("Indexed 400 records in 1 shard"), done.stderr
        assert (path.read_bytes(), path.stat().st_mtime_ns) == before
        assert tfshard.open(path.parent).manifest and records_of(path.parent) == records
        lines = (path.parent / "_dali/data.tfrecord.idx").read_text().splitlines()
        assert (len(lines), lines[0]) == (400, f"0 {len(records[0]) + 16}")
        assert cli("index", path.parent, "--dali").stdout.startswith("Nothing to do")

    def test_read_only_data_gets_its_manifest_elsewhere(self, tmp_path, foreign):
        path, records = foreign
        tfshard.index(path, tmp_path / "elsewhere")
        assert list(files_in(path.parent)) == ["data.tfrecord"]
        assert records_of(tmp_path / "elsewhere") == records

    def test_a_changed_shard_is_an_error_until_it_is_indexed_again(self, foreign, tf):
        path, records = foreign
        tfshard.index(path.parent)
        records[1], records[4] = records[4], records[1]  # of one size, so all offsets still fit
        with tf.io.TFRecordWriter(str(path)) as writer:
            for record in records:
                writer.write(record)
        with pytest.raises(tfshard.TfshardError, match=r"data\.tfrecord"):
            tfshard.open(path.parent)[1]
        tfshard.index(path.parent)
        assert records_of(path.parent) == records and len(files_in(path.parent)) == 4

    def test_a_schema_that_would_change_records_is_refused(self, tmp_path, foreign):
        schema = text_file(tmp_path / "s.yaml", "features: [{name: id, source: n}]")
        with pytest.raises(tfshard.UsageError, match="an index changes no record"):
            tfshard.index(foreign[0], schema=schema)

    def test_overwriting_an_adopted_dataset_removes_none_of_its_files(self, foreign):
        path, _ = foreign
        tfshard.index(path.parent)
        tfshard.write(table(3), path.parent, overwrite=True)
        assert path.exists()

    def test_a_damaged_file_leaves_the_folder_as_it_was(self, foreign):
        path, _ = foreign
        path.write_bytes(path.read_bytes()[:-1])
        with pytest.raises(tfshard.DataError, match="record 399"):
            tfshard.index(path.parent)
        assert list(path.parent.iterdir()) == [path]


def test_a_schema_file_that_leaves_out_a_feature_of_two_kinds_lets_files_be_indexed(tmp_path):
    (tmp_path / "in").mkdir()
    for i, x in enumerate([1, "one"]):
        [shard] = tfshard.write([{"i": i, "x": x}], tmp_path / f"{i}").shards
        (tmp_path / f"{i}" / shard.path).rename(tmp_path / f"in/part-{i}")
    with pytest.raises(tfshard.DataError, match='feature "x"'):
        tfshard.index(tmp_path / "in")
    schema = text_file(tmp_path / "s.yaml", "features:\n  - {name: i, type: int64}\n")
    [warning] = tfshard.index(tmp_path / "in", schema=schema).warnings
    assert 'part-1, record 0, feature "x"' in warning and "left out" in warning
    assert columns(tmp_path / "in") == {"i": [0, 1]}
