"""Every type that a record holds is exported with its values, or refused before the work."""

import io
import random
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import tfshard
from support import strategies
from support.jobs import columns
from tfshard.codec import Codec
from tfshard.options import Options
from tfshard.schemas.conform import Conformer
from tfshard.schemas.mapping import map_columns
from tfshard.schemas.widening import merge_columns
from tfshard.writer.formats.parquet import parquet_schema, write_parquet

LACKING_IN_PARQUET = [pa.decimal128(5, -2), pa.decimal64(3, 10), pa.binary(0)]


def encoded(batch):
    mapping = map_columns(merge_columns([("", batch.schema)]), Options(lossless=True), None, None)
    return mapping.schema, Codec(mapping.schema).encode(Conformer(mapping, 1)(batch).batch)


def test_random_types_give_the_same_records_back(monkeypatch):
    monkeypatch.setattr(strategies, "SCALARS", strategies.SCALARS + LACKING_IN_PARQUET * 3)
    for seed in range(200):
        rng = random.Random(seed)
        type = strategies.random_type(rng, 2)
        array = strategies.odd_array(
            rng, type, [strategies.random_value(rng, type) for _ in "abcd"]
        )
        schema, block = encoded(pa.record_batch({"x": array}))
        with_nulls = frozenset("x" * bool(array.null_count))
        if "struct<>" in str(type):
            with pytest.raises(tfshard.DataError, match="Parquet cannot hold"):
                parquet_schema(schema, with_nulls)
            continue
        file = io.BytesIO()
        write_parquet(file, [block], schema, parquet_schema(schema, with_nulls), "none")
        (batch,) = pq.read_table(pa.BufferReader(file.getvalue())).to_batches()
        schema_again, again = encoded(batch)
        assert (schema_again, bytes(again.data)) == (schema, bytes(block.data)), type


def test_a_decimal_of_negative_scale_has_its_values_in_the_file(tmp_path):
    values = [Decimal("12300"), None, Decimal("-9999900")]
    table = pa.table({"x": pa.array(values, pa.decimal128(5, -2))})
    manifest = tfshard.write(table, tmp_path / "parquet", to="parquet")
    assert pq.read_table(tmp_path / "parquet" / manifest.shards[0].path)["x"].to_pylist() == values
    back = tfshard.convert(tmp_path / "parquet", tmp_path / "back")
    assert (back.schema["x"].type, columns(tmp_path / "back")) == (table["x"].type, {"x": values})


@pytest.mark.parametrize(
    ("array", "message"),
    [
        (pa.nulls(1, pa.decimal256(76, -1)), r'"x": Parquet cannot hold decimal256\[76, -1\]'),
        (pa.nulls(1, pa.list_(pa.decimal128(5, 40))), '"x": .* scale is not from -38 to 38'),
        (pa.array([2**62], pa.timestamp("s")), "Parquet cannot hold a value .*timestamp"),
    ],
)
def test_what_cannot_be_exported_is_named(tmp_path, array, message):
    with pytest.raises(tfshard.DataError, match=message):
        tfshard.write({"x": array}, tmp_path / "out", to="parquet")


def test_null_structs_with_a_required_field_are_exported(tmp_path):
    type = pa.struct([pa.field("a", pa.int8(), False), ("b", pa.list_(pa.int8(), 2))])
    table = pa.table({"x": pa.array([None], type)})
    manifest = tfshard.write(table, tmp_path / "out", to="parquet")
    assert pq.read_table(tmp_path / "out" / manifest.shards[0].path).to_pydict() == {"x": [None]}
