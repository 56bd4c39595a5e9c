"""Seeded random batches: the bytes are the reference's, and the values come back."""

import io
import pickle
import random
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from support import reference
from support.strategies import (
    INTEGERS,
    SCALARS,
    odd_array,
    random_integer,
    random_type,
    random_value,
)
from tfshard.codec import Block, Codec
from tfshard.errors import DataError
from tfshard.schemas import Feature, Schema
from tfshard.schemas.tensors import tensor_of


def check(rng, schema, count):
    rows = [
        {f.name: random_value(rng, f.type, not f.required) for f in schema} for _ in range(count)
    ]
    return check_rows(rng, schema, rows)


def check_rows(rng, schema, rows):
    arrays = [odd_array(rng, f.type, [row[f.name] for row in rows]) for f in schema]
    batch = pa.RecordBatch.from_arrays(arrays, schema=schema.to_arrow())
    codec = Codec(schema)
    block, statistics = codec.encode_measured(batch)
    expected = [reference.framed(reference.record(schema, row)) for row in rows]
    assert block.data.tobytes() == b"".join(expected)
    assert np.diff(block.offsets).tolist() == list(map(len, expected))
    assert np.array_equal(codec.record_offsets(batch), block.offsets)
    decoded = codec.decode(block)
    decoded.validate(full=True)
    assert decoded.schema.equals(schema.to_arrow(), check_metadata=True)
    assert decoded.equals(batch)
    assert codec.encode(decoded).data.tobytes() == block.data.tobytes()
    assert codec.measure(block) == statistics
    return decoded


@pytest.mark.parametrize("type", SCALARS, ids=str)
def test_each_scalar_round_trips_alone_and_in_lists(type):
    types = {
        "one": type,
        "list": pa.list_(type),
        "large": pa.large_list(type),
        "3": pa.list_(type, 3),
    }
    schema = Schema(tuple(Feature(*pair) for pair in types.items()))
    for count in (0, 1, 150):
        check(random.Random(count), schema, count)


@pytest.mark.parametrize("seed", range(10))
def test_random_nested_schemas_round_trip(seed):
    rng = random.Random(seed)
    for _ in range(30):
        types = [random_type(rng) for _ in range(rng.randint(1, 3))]
        features = [
            Feature(f"c{i}", type, required=type != pa.null() and rng.random() < 0.2)
            for i, type in enumerate(types)
        ]
        check(rng, Schema(tuple(features)), rng.choice([0, 1, 7, 20]))


@pytest.mark.parametrize("seed", range(5))
def test_random_sequence_schemas_round_trip(seed):
    rng = random.Random(seed)
    for _ in range(30):
        steps = rng.choice([pa.list_, pa.large_list, lambda t: pa.list_(t, 2)])(random_type(rng, 2))
        other = random_type(rng, 2)
        features = (
            Feature("steps", steps, sequence=True),
            Feature("context", other, key="steps"),  # the two maps may share a key
        )
        try:
            check(rng, Schema(features, "sequence"), rng.choice([0, 1, 7, 20]))
        except DataError as error:
            assert "structs without fields" in str(error)
            assert "struct<>" in str(steps)


@pytest.mark.parametrize("type", INTEGERS, ids=str)
def test_integer_lists_of_every_length_round_trip_with_each_set_of_kernels(cpu_level, type):
    rng = random.Random(1)
    pool = [random_integer(rng, type) for _ in range(2000)]
    short = [number for number in pool if 0 <= number < 2**56]
    small = [number for number in short if number < 2**28]
    rows = [
        {"x": rng.choices(rng.choice([pool, short, small, small + pool[:10]]), k=length)}
        for length in [*range(80), 300, 1000, 5000]
    ]
    check_rows(rng, Schema((Feature("x", pa.list_(type)),)), rows)


def test_lengths_on_both_sides_of_each_varint_size_round_trip():
    keys = ["", "k", "k" * 13, "k" * 14, "k" * 15, "é" * 55, "k" * 127, "k" * 128, "k" * 20_000]
    sizes = [*range(140), *range(16_360, 16_390), *range(2**21 - 2, 2**21 + 1)]
    for key in keys:
        schema = Schema((Feature(key, pa.binary()), Feature(key + "+", pa.int64())))
        rows = [
            {key: b"x" * size, key + "+": -size} for size in sizes[: None if key == "k" else 140]
        ]
        check_rows(random.Random(0), schema, rows)


def test_names_of_every_length_round_trip():
    for type in (pa.int64(), pa.float32(), pa.string()):
        schema = Schema(tuple(Feature("n" * size, type) for size in range(1, 135)))
        check(random.Random(0), schema, 20)


@pytest.mark.parametrize("name", ["x", "a name that takes more than two stores to copy"])
def test_lists_of_repeated_lengths_give_the_records_that_they_give_alone(name):
    floats, shorts = pa.list_(pa.float32()), pa.list_(pa.int16())
    schema = Schema((Feature(name, floats), Feature("t", shorts, tensor_of(shorts))))
    rng = random.Random(0)
    sizes = rng.choices([None, 0, 1, 2, 31, 32, 63, 64, 255, 256, 257], k=300)
    lists = [None if size is None else rng.choices(range(1000), k=size) for size in sizes]
    batch, codec = pa.record_batch([lists, lists], schema.to_arrow()), Codec(schema)
    alone = [codec.encode(batch.slice(row, 1)).data.tobytes() for row in range(len(batch))]
    assert codec.encode(batch).data.tobytes() == b"".join(alone)


def test_two_thousand_columns_with_similar_names_round_trip():
    names = [f"sensor_reading_{i:04}_value" for i in range(2000)]
    check(random.Random(0), Schema(tuple(Feature(name, pa.int16()) for name in names)), 3)


@pytest.mark.parametrize("bits", [16, 32, 64])
def test_floats_keep_their_bits(bits):
    patterns = np.random.default_rng(0).integers(0, 2**bits, 5000, dtype=f"uint{bits}")
    numbers = np.append(patterns.view(f"float{bits}"), np.array([np.nan, -0.0], f"float{bits}"))
    if bits == 16:  # on its way through float32, a signalling NaN becomes a quiet one
        numbers[np.isnan(numbers)] = np.nan
    batch = pa.record_batch({"x": numbers})
    codec = Codec(Schema((Feature("x", batch["x"].type),)))
    assert codec.decode(codec.encode(batch))["x"].to_numpy().tobytes() == numbers.tobytes()


def test_required_fields_of_a_null_struct_come_back_as_parquet_wants_them():
    inner = pa.struct([pa.field("deep", pa.decimal128(5, 1), False)])
    fields = {"a": pa.int8(), "b": pa.list_(pa.string()), "c": inner}
    type = pa.struct([pa.field(name, type, False) for name, type in fields.items()])
    schema = Schema((Feature("s", type), Feature("l", pa.list_(type))))
    table = pa.Table.from_batches([check(random.Random(0), schema, 40)])
    assert table["s"].null_count
    pq.write_table(table, file := io.BytesIO())
    assert pq.read_table(file).to_pylist() == table.to_pylist()


def test_a_200_mb_record_round_trips():
    blob = np.random.default_rng(0).bytes(1_000_003) * 150
    numbers = np.arange(15_000_000, dtype=np.int32)
    lists = pa.ListArray.from_arrays([0, 0, len(numbers)], numbers)
    batch = pa.record_batch({"blob": [b"small", blob], "numbers": lists})
    codec = Codec(Schema((Feature("blob", pa.binary()), Feature("numbers", lists.type))))
    block = codec.encode(batch)
    assert block.nbytes > 200_000_000
    assert block.payload_crcs()[1] == reference.masked_crc(block.record(1))
    assert codec.decode(block).equals(batch)


@pytest.mark.parametrize("type", [pa.binary(), pa.large_string()], ids=str)
def test_raw_records_are_the_values_themselves(type):
    batch = pa.record_batch({"record": pa.array(["skipped", "é", "", "\0" * 300], type)}).slice(1)
    codec = Codec(Schema((Feature("record", type),), "raw"))
    block = codec.encode(batch)
    assert block.data.tobytes() == b"".join(map(reference.framed, ["é".encode(), b"", bytes(300)]))
    assert codec.decode(block).equals(batch)
    assert codec.decode(block, []).num_rows == 3


def test_chosen_columns_come_in_the_order_asked_for():
    batch = pa.record_batch({"a": [1, 2], "b": ["x", None], "c": [[True], []]})
    codec = Codec(Schema(tuple(Feature(f.name, f.type) for f in batch.schema)))
    block = codec.encode(batch)
    assert codec.decode(block, ["c", "a"]).equals(batch.select(["c", "a"]))
    assert codec.decode(block, []).shape == (2, 0)
    assert codec.decode(Block.empty()).equals(batch.slice(0, 0))


def test_a_codec_is_picklable_and_safe_in_threads():
    rng = random.Random(0)
    schema = Schema((Feature("x", pa.list_(pa.struct({"a": pa.string(), "b": pa.int32()}))),))
    batches = [check(rng, schema, 200) for _ in range(4)] * 10
    codec = pickle.loads(pickle.dumps(Codec(schema)))
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda batch: codec.decode(codec.encode(batch)), batches)) == batches
