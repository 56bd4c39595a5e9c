"""A Dataset as a pandas DataFrame, and as an Arrow stream for pyarrow, Polars and DuckDB."""

import datetime as dt
import math
import sys
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import tfshard
from support.datasets import numbered, record_offsets, write_dataset
from support.foreign import flipped
from support.frameworks import tensor_batch
from support.jobs import python
from tfshard.reader.indexed import IndexedRecords

BIG = 2**53 + 1


def opened(folder, data, schema=None, **options):
    write_dataset(folder, pa.record_batch(data) if isinstance(data, dict) else data, schema)
    return tfshard.open(folder, **options)


def test_numbers_keep_their_values_beside_nulls(tmp_path):
    columns = {
        "id": pa.array([1, 2, 3], pa.int16()),
        "big": [BIG, None, -(2**63)],
        "unsigned": pa.array([2**64 - 1, None, 0], pa.uint64()),
        "float": [math.nan, None, 0.5],
        "half": pa.array([0.1, None, 1], pa.float32()).cast(pa.float16()),
        "bool": [True, None, False],
    }
    ds = opened(tmp_path, columns)
    frame = ds.to_pandas()
    dtypes = ["int16", "Int64", "UInt64", "Float64", "Float32", "boolean"]
    assert list(map(str, frame.dtypes)) == dtypes
    assert frame["big"].tolist() == [BIG, pd.NA, -(2**63)]
    assert frame["unsigned"][0] == 2**64 - 1
    assert math.isnan(frame["float"][0]) and frame["float"][1] is pd.NA
    assert frame["half"][0] == np.float16(0.1)
    assert frame["bool"].tolist() == [True, pd.NA, False]
    for chosen in ([0], []):
        assert list(map(str, ds.select(chosen).to_pandas().dtypes)) == dtypes
    frame.loc[0, ["id", "big"]] = 9  # it is writable
    assert frame["id"].tolist() == [9, 2, 3]


def test_times_keep_their_unit_and_zone(tmp_path):
    columns = {
        "nano": pa.array([1_700_000_000_000_000_001, None], pa.timestamp("ns", "Europe/Paris")),
        "far": pa.array([dt.datetime(9999, 12, 31), None], pa.timestamp("us")),
        "least": pa.array([-(2**63), None], pa.timestamp("ns")),
        "nowhere": pa.array([5, None], pa.timestamp("s", "Mars/Olympus")),
        "span": pa.array([1, None], pa.duration("ns")),
        "day": [dt.date(1, 1, 1), None],
        "clock": pa.array([1, None], pa.time64("ns")),
    }
    frame = opened(tmp_path, columns).to_pandas()
    assert str(frame["nano"].dtype) == "datetime64[ns, Europe/Paris]"
    for name in ("nano", "far", "least", "nowhere", "span"):
        assert pa.array(frame[name]) == columns[name]
    assert frame["day"].tolist() == [dt.date(1, 1, 1), None]
    assert frame["clock"].tolist() == [np.timedelta64(1, "ns"), None]


def test_nested_values_are_those_of_rows(tmp_path):
    columns = {
        "text": ["a", None],
        "bytes": [b"\xff\0", None],
        "price": [Decimal("1.10"), None],
        "list": [[BIG, None], None],
        "struct": [{"n": BIG}, {"n": None}],
    }
    frame = opened(tmp_path, columns).to_pandas()
    assert frame["text"][0] == "a" and pd.isna(frame["text"][1])
    for name in ("bytes", "price", "struct"):
        assert frame[name].tolist() == columns[name]
    assert frame["list"][0].tolist() == [BIG, None] and frame["list"][1] is None


def test_tensors_keep_their_dtype_and_shape(tmp_path):
    fixed, varying = np.arange(6, dtype="int8").reshape(2, 3), np.ones((1, 2), "complex64")
    tensors = {"fixed": ("int8", (2, 3), [fixed, None]), "any": ("complex64", None, [varying] * 2)}
    ds = opened(tmp_path, *tensor_batch(tensors))
    frame = ds.to_pandas()
    np.testing.assert_array_equal(frame["fixed"][0], fixed, strict=True)
    np.testing.assert_array_equal(frame["any"][1], varying, strict=True)
    assert frame["fixed"][1] is None
    assert pa.table(ds).equals(ds.to_arrow(), check_metadata=True)


def test_without_pandas_the_error_says_what_to_install(tmp_path, monkeypatch):
    ds = opened(tmp_path, numbered(3))
    monkeypatch.setitem(sys.modules, "pandas", None)
    with pytest.raises(ImportError, match="Run pip install pandas"):
        ds.to_pandas()


def test_pyarrow_and_polars_take_a_dataset_again_and_again(tmp_path):
    ds = opened(tmp_path, numbered(500), columns=["id"]).filter("text < 'row 2'")
    expected = [i for i in range(500) if str(i) < "2"]
    for _ in range(2):
        assert pa.table(ds).to_pydict() == {"id": expected}
        assert pl.DataFrame(ds).to_dict(as_series=False) == {"id": expected}
    assert pa.table(ds.select([])).schema == ds.schema.to_arrow()
    assert pl.DataFrame(ds.select([])).columns == ["id"]


def test_a_requested_schema_is_a_cast_that_changes_no_integer(tmp_path):
    ds = opened(tmp_path, numbered(500), columns=["id"])
    wide, narrow = pa.schema({"id": pa.int16()}), pa.schema({"id": pa.int8()})
    assert pa.RecordBatchReader.from_stream(ds, wide).read_all().schema == wide
    with pytest.raises(pa.ArrowInvalid, match="128 not in range"):
        pa.RecordBatchReader.from_stream(ds, narrow).read_all()


def test_the_stream_reads_only_what_is_asked_of_it(tmp_path, monkeypatch):
    ds, stops, block = opened(tmp_path, numbered(500)), [], IndexedRecords.block
    monkeypatch.setattr(IndexedRecords, "block", lambda *a: stops.append(a[2]) or block(*a))
    stream = pa.RecordBatchReader.from_stream(ds)
    assert stops == []
    assert stream.read_next_batch()["id"][0].as_py() == 0
    assert max(stops) < 500


def damaged(folder):
    shard = write_dataset(folder, numbered(30)).shards[1]
    path = folder / shard.path
    path.write_bytes(flipped(path.read_bytes(), record_offsets(folder, shard)[4] + 20))
    return tfshard.open(folder), f"{shard.path}, record 4, byte"


@pytest.mark.parametrize("consume", [pa.table, pl.DataFrame])
def test_an_error_keeps_its_message_through_the_stream(tmp_path, consume):
    ds, place = damaged(tmp_path)
    with pytest.raises(Exception, match=place):
        consume(ds)


def test_duckdb_queries_a_dataset(tmp_path):
    import duckdb

    ds = opened(tmp_path / "sound", numbered(5000)).filter("id >= 10")
    broken, place = damaged(tmp_path / "broken")
    with duckdb.connect() as database:
        joined = "select count(*), min(a.id) from ds a join ds b using (text)"
        assert database.sql(joined).fetchall() == [(len(ds), 10)]
        assert database.sql("select id from ds where id > 20 limit 2").fetchall() == [(21,), (22,)]
        database.register("broken", broken)
        with pytest.raises(duckdb.Error, match=place):
            database.sql("select sum(id) from broken").fetchall()


def test_a_process_ends_though_its_streams_are_half_read(tmp_path):
    write_dataset(tmp_path, numbered(40_000))
    code = """
import sys, duckdb, pyarrow, tfshard
ds = tfshard.open(sys.argv[1])
stream, unread = pyarrow.RecordBatchReader.from_stream(ds), ds.__arrow_c_stream__()
batches = [stream.read_next_batch() for _ in range(6)]
print(duckdb.sql("select id from ds where id > 9000 limit 1").fetchall())
"""
    assert python(code, tmp_path).strip() == "[(9001,)]"


def test_write_still_takes_a_dataset_as_its_rows(tmp_path):
    class Doubled(tfshard.Dataset):
        def __iter__(self):
            return ({"id": 2 * row["id"]} for row in super().__iter__())

    ds = opened(tmp_path / "in", numbered(3))
    ds.__class__ = Doubled
    tfshard.write(ds, tmp_path / "rows")
    tfshard.write({"row": ds}, tmp_path / "column")
    assert list(tfshard.open(tmp_path / "rows")) == [{"id": 0}, {"id": 2}, {"id": 4}]
    assert [row["row"] for row in tfshard.open(tmp_path / "column")] == list(ds)
