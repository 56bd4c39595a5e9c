"""Parquet columns of fixed-size lists with nulls, which pyarrow alone cannot read."""

import base64

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import tfshard
from support.jobs import columns, parquet
from tfshard.sources.parquet import source as parquet_source
from tfshard.sources.read_options import ReadOptions

PAIR = pl.Array(pl.Int32, 2)


@pytest.mark.parametrize(
    ("values", "dtype"),
    [
        ([[0.5, 1.0], None, [2.0, 3.0]], pl.Array(pl.Float32, 2)),
        ([None, None], PAIR),
        ([["a", "b"], None], pl.Array(pl.String, 2)),
        ([[[1, 2], None], None, []], pl.List(PAIR)),
        ([[[1, 2], [3, 4]], None], pl.Array(PAIR, 2)),
        ([{"pair": [1, 2]}, None, {"pair": None}], pl.Struct({"pair": PAIR})),
    ],
)
def test_null_arrays_are_read_as_polars_reads_them(values, dtype, tmp_path):
    frame = pl.DataFrame({"x": pl.Series(values, dtype=dtype)}).with_row_index()
    frame.write_parquet(tmp_path / "a.parquet")
    tfshard.convert(tmp_path / "a.parquet", tmp_path / "out")
    assert columns(tmp_path / "out") == pl.read_parquet(tmp_path / "a.parquet").to_dict(
        as_series=False
    )


def test_a_null_tensor_keeps_its_shape_beside_other_columns(tmp_path):
    type = pa.fixed_shape_tensor(pa.float32(), [1, 2])
    tensors = pa.ExtensionArray.from_storage(type, pa.array([[1, 2], None], type.storage_type))
    times = pa.array([1, 2], pa.timestamp("ms", "Europe/Paris"))
    source = parquet(tmp_path / "a.parquet", {"skipped": [1, 2], "x": tensors, "at": times})
    tfshard.convert(source, tmp_path / "out", columns=["x", "at"])
    dataset = tfshard.open(tmp_path / "out")
    assert (dataset[0]["x"].tolist(), dataset[1]["x"]) == ([[1, 2]], None)
    assert dataset.to_arrow()["at"].chunk(0) == times


def test_the_room_that_null_lists_take_bounds_a_read(tmp_path):
    pl.DataFrame({"x": pl.Series([None] * 300, dtype=pl.Array(pl.Int32, 10_000))}).write_parquet(
        tmp_path / "a"
    )
    options = ReadOptions(batch_bytes=100_000)
    (partition,) = parquet_source.SOURCE.partitions(
        options.store.stat(str(tmp_path / "a")), options
    )
    inferred = parquet_source.SOURCE.infer_columns(
        [(partition, parquet_source.SOURCE.survey(partition, options))], options
    )
    counts = [len(rows.batch) for rows in parquet_source.SOURCE.read(partition, inferred, options)]
    assert (sum(counts), max(counts)) == (300, 10)


def test_a_null_that_is_too_large_to_hold_is_refused_by_name(tmp_path):
    table = pa.table({"id": [1], "x": pa.nulls(1, pa.list_(pa.float32()))})
    stated = table.schema.set(1, pa.field("x", pa.list_(pa.float32(), 500_000_000)))
    with pq.ParquetWriter(tmp_path / "a.parquet", table.schema, store_schema=False) as writer:
        writer.write_table(table)
        writer.add_key_value_metadata({"ARROW:schema": base64.b64encode(stated.serialize())})
    with pytest.raises(tfshard.DataError, match=r'a\.parquet, column "x": a null of .*--columns'):
        tfshard.convert(tmp_path / "a.parquet", tmp_path / "out")
    assert tfshard.convert(tmp_path / "a.parquet", tmp_path / "out", columns=["id"]).records == 1
