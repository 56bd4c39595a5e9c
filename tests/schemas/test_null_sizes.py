"""Nulls of a large fixed size cost little, or are refused before they are made."""

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import tfshard
from support.jobs import columns, parquet, text_file
from tfshard.codec import Block, Codec, RecordError
from tfshard.schemas import Feature, Schema, Tensor
from tfshard.schemas.conform import Conformer, align
from tfshard.schemas.mapping import ColumnMapping

HUGE = "list<float32, 500000000>"


def schema_file(tmp_path, type, more=""):
    return text_file(tmp_path / "s.yaml", f"features: [id, {{name: x, type: '{type}', {more}}}]")


def nulls(tmp_path, format, rows=2000):
    if format == "csv":
        return text_file(tmp_path / "a.csv", "id,x\n" + "1,\n" * rows)
    if format == "json":
        return text_file(tmp_path / "a.jsonl", '{"id": 1, "x": null}\n' * rows)
    table = pa.table({"id": [1] * rows, "x": pa.nulls(rows)})
    if format == "parquet":
        return parquet(tmp_path / "a.parquet", table)
    tfshard.write(table, tmp_path / "records")
    return tmp_path / "records"


@pytest.mark.parametrize(
    ("format", "type"),
    [
        ("json", HUGE),
        ("csv", "binary[2000000000]"),
        ("parquet", "tensor<float32, 20000, 25000>"),
        ("tfrecord", "tensor<float32, 20000, 25000>"),
    ],
)
def test_a_null_too_large_to_read_is_refused(tmp_path, format, type):
    source = nulls(tmp_path, format)
    with pytest.raises(tfshard.DataError, match='"x".*one null would take 2,000,000,000 bytes'):
        tfshard.convert(source, tmp_path / "out", schema=schema_file(tmp_path, type))


@pytest.mark.parametrize(
    ("type", "value"),
    [
        (f"struct<a: {HUGE}>", "null"),
        (f"struct<a: {HUGE}, b: int8>", '{"b": 1}'),
        (f"list<{HUGE}>", "[null]"),
        ("list<list<float32, 20000>, 25000>", "null"),
        ("struct<a: list<float32, 1000000>>", "null"),
    ],
)
def test_nested_nulls_are_refused_and_the_advice_works(tmp_path, type, value):
    source = text_file(tmp_path / "a.jsonl", f'{{"id": 1, "x": {value}}}\n' * 2000)
    with pytest.raises(tfshard.DataError, match="would take .* without a fixed size"):
        tfshard.convert(source, tmp_path / "out", schema=schema_file(tmp_path, type))
    for size in (500000000, 20000, 25000, 1000000):
        type = type.replace(f", {size}>", ">")
    manifest = tfshard.convert(source, tmp_path / "out", schema=schema_file(tmp_path, type))
    assert manifest.records == 2000


@pytest.mark.parametrize("format", ["csv", "json", "parquet", "tfrecord"])
def test_many_large_nulls_take_no_room(tmp_path, format):
    """With their fixed size, these would take 4 TB."""
    schema = schema_file(tmp_path, "list<float32, 50000000>")
    manifest = tfshard.convert(nulls(tmp_path, format, 20_000), tmp_path / "out", schema=schema)
    assert manifest.statistics["train"]["x"].nulls == 20_000
    assert manifest.schema["x"].type == pa.list_(pa.float32(), 50_000_000)


def test_a_required_feature_has_bad_rows_instead(tmp_path):
    schema = schema_file(tmp_path, HUGE, "required: true")
    with pytest.raises(tfshard.DataError, match="expected a value, found none"):
        tfshard.convert(nulls(tmp_path, "parquet"), tmp_path / "out", schema=schema)


def test_a_large_default_for_many_nulls_is_refused(tmp_path):
    schema = schema_file(tmp_path, "string", f"default: {'x' * 500_000}")
    with pytest.raises(tfshard.DataError, match="its default takes"):
        tfshard.convert(nulls(tmp_path, "json", 20_000), tmp_path / "out", schema=schema)


@pytest.mark.parametrize(
    ("feature", "value"),
    [
        (Feature("x", pa.list_(pa.int32(), 300)), list(range(300))),
        (Feature("x", pa.list_(pa.int32(), 300), sequence=True), [None, *range(299)]),
        (Feature("x", pa.list_(pa.int32(), 300), Tensor("int32", (300,))), list(range(300))),
        (Feature("x", pa.list_(pa.list_(pa.int32(), 150), 2)), [list(range(150)), None]),
        (
            Feature("x", pa.fixed_shape_tensor(pa.int32(), [3, 100]), Tensor("int32", (3, 100))),
            list(range(300)),
        ),
        (Feature("x", pa.binary(2000)), b"x" * 2000),
    ],
)
def test_small_nulls_give_the_records_and_statistics_of_large_ones(feature, value):
    schema, values = Schema((feature,), "sequence"), [None, value, None, value]
    conform = Conformer(ColumnMapping(schema, ("x",), {}), 5)
    small = conform(pa.record_batch({"x": values})).batch
    large = pa.record_batch({"x": pa.array(values, feature.type)})
    assert small.nbytes < large.nbytes
    (block, statistics), expected = map(Codec(schema).encode_measured, (small, large))
    assert (bytes(block.data), statistics) == (bytes(expected[0].data), expected[1])
    with pytest.raises(tfshard.DataError, match="row 2 of the batch"):
        conform(pa.record_batch({"x": [None, value, value[1:]]}))


def test_a_file_that_lacks_a_large_column_is_refused():
    schema = pa.schema({"id": pa.int64(), "x": pa.list_(pa.float32(), 10_000_000)})
    with pytest.raises(tfshard.DataError, match="the nulls of 20,000 rows would take"):
        align(pa.record_batch({"id": range(20_000)}), schema, 1)


def test_a_reader_refuses_a_null_too_large():
    codec = Codec(Schema((Feature("x", pa.list_(pa.float32(), 500_000_000)),)))
    with pytest.raises(tfshard.DataError, match="one null would take"):
        codec.decode(Block.frame([b""] * 2000))


def test_large_nulls_are_measured_and_exported_a_few_at_a_time(tmp_path, monkeypatch):
    monkeypatch.setattr("tfshard.schemas.null_sizes._DECODED_PADDING", 4 * 1200)
    values = [None] * 9 + [list(range(300))]
    table = pa.table({"x": pa.array(values, pa.list_(pa.int32(), 300))})
    manifest = tfshard.write(table, tmp_path / "records")
    exported = tfshard.convert(tmp_path / "records", tmp_path / "out", to="parquet")
    assert exported.statistics == manifest.statistics
    file = pq.ParquetFile(tmp_path / "out" / exported.shards[0].path)
    assert (file.num_row_groups, file.read().to_pydict()) == (3, columns(tmp_path / "records"))
    short = Codec(Schema((Feature("x", pa.list_(pa.int64())),)))
    with pytest.raises(RecordError, match="record 9 of"):
        Codec(manifest.schema).measure(short.encode(pa.record_batch({"x": [None] * 9 + [[1]]})))
