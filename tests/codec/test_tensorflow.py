"""Real TensorFlow is the judge of what the core writes, and the source of what it reads."""

import random
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pytest

from support.reference import entry, feature, field
from support.strategies import odd_array, random_value
from tfshard.codec import Block, Codec
from tfshard.schemas import Feature, Schema, Tensor
from tfshard.schemas.layout import leaves
from tfshard.schemas.tensors import ELEMENT_TYPES, shaped_type, tensor_of

SHAPES = [(), (1,), (0,), (5,), (200,), (2, 3), (0, 3), (3, 0), (2, 1, 130), (1,) * 20]


def encode(features, columns, record="example"):
    schema = Schema(tuple(features), record)
    arrays = [pa.array(column, f.type) for f, column in zip(schema, columns, strict=True)]
    return Codec(schema).encode(pa.record_batch(arrays, schema.names)).payloads().to_pylist()


def random_tensor(tf, dtype, shape):
    rng = np.random.default_rng(0)
    if dtype == "string":
        strings = [rng.bytes(size) for size in rng.integers(0, 200, int(np.prod(shape)))]
        return np.array(strings, object).reshape(shape)
    numpy_dtype = np.dtype(tf.as_dtype(dtype).as_numpy_dtype)
    if numpy_dtype.kind in "iu":
        limits = np.iinfo(numpy_dtype)
        return rng.integers(limits.min, limits.max, shape, numpy_dtype, endpoint=True)
    numbers = np.asarray(rng.standard_normal(shape))
    if dtype.startswith("complex"):
        numbers = numbers * (1 + 2j)
    return np.asarray(numbers > 0 if dtype == "bool" else numbers).astype(numpy_dtype)


def shaped(dtype, tensor):
    flat = tensor.ravel()
    opaque = pa.types.is_fixed_size_binary(ELEMENT_TYPES[dtype])
    data = [number.tobytes() for number in flat] if opaque else flat.tolist()
    return {"data": data, "shape": list(tensor.shape)}


def decode_tensors(dtype, protos):
    column = Feature("t", shaped_type(ELEMENT_TYPES[dtype]), Tensor(dtype, None))
    block = Block.frame([field(1, entry("t", feature("bytes", [proto]))) for proto in protos])
    return Codec(Schema((column,))).decode(block)["t"].to_pylist()


@pytest.mark.parametrize("dtype", ELEMENT_TYPES)
def test_tensors_are_serialize_tensor_byte_for_byte(tf, dtype):
    tensors = [random_tensor(tf, dtype, shape) for shape in SHAPES]
    expected = [tf.io.serialize_tensor(tf.constant(t, tf.as_dtype(dtype))).numpy() for t in tensors]
    rows = [shaped(dtype, tensor) for tensor in tensors]
    payloads = encode(
        [Feature("t", shaped_type(ELEMENT_TYPES[dtype]), Tensor(dtype, None))], [rows]
    )
    parsed = tf.io.parse_example(payloads, {"t": tf.io.FixedLenFeature([], tf.string)})
    assert parsed["t"].numpy().tolist() == expected
    assert decode_tensors(dtype, expected) == rows


@pytest.mark.parametrize("dtype", ELEMENT_TYPES)
@pytest.mark.parametrize("given", [0, 1, 4, 6])
def test_typed_fields_read_as_parse_tensor_reads_them(tf, dtype, given):
    proto = tf.make_tensor_proto(random_tensor(tf, dtype, (1,)), tf.as_dtype(dtype), (2, 3))
    typed = [(f.name, values) for f, values in proto.ListFields() if f.name.endswith("_val")]
    if not typed:
        assert dtype in ("bfloat16", "float16")
        proto.ClearField("tensor_content")
        typed = [("half_val", proto.half_val)]
    name, values = typed[0]
    del values[:]
    for number in random_tensor(tf, dtype, (given,)):
        if name == "half_val":
            values.append(int(number.view(np.uint16)))
        elif "complex" in name:
            values.extend([number.real, number.imag])
        else:
            values.append(number if dtype == "string" else number.item())
    serialized = proto.SerializeToString()
    expected = tf.io.parse_tensor(serialized, tf.as_dtype(dtype)).numpy()
    assert decode_tensors(dtype, [serialized] * 2) == [shaped(dtype, expected)] * 2


def lists_of(type, *sizes):
    return pa.list_(lists_of(type, *sizes[1:]), sizes[0]) if sizes else type


@pytest.mark.parametrize(
    ("type", "rows", "shapes"),
    [
        (pa.float32(), [1.5, None], [()]),
        (pa.string(), ["é", None, ""], [(), ()]),
        (pa.list_(pa.bool_()), [[True, False], None, []], [(2,), (0,)]),
        (pa.large_list(pa.float16()), [[0.5], []], [(1,), (0,)]),
        (lists_of(pa.uint8(), 2), [None, [1, 2]], [(2,)]),
        (lists_of(pa.int32(), -1, -1), [[[1], [2]], None, [], [[]]], [(2, 1), (0, 0), (1, 0)]),
        (lists_of(pa.float64(), -1, 2), [[], [[1, 2]], None], [(0, 2), (1, 2)]),
        (lists_of(pa.int64(), 2, -1, 1), [[[[1]], [[2]]], None, [[], []]], [(2, 1, 1), (2, 0, 1)]),
        (lists_of(pa.string(), -1, -1), [[["a", ""]], None], [(1, 2)]),
        (pa.fixed_shape_tensor(pa.int16(), [2, 2]), [[1, 2, 3, 4], None], [(2, 2)]),
    ],
    ids=str,
)
def test_tensorflow_parses_each_kind_of_tensor_column(tf, type, rows, shapes):
    column = Feature("t", type, tensor_of(type))
    codec = Codec(Schema((column,)))
    batch = pa.record_batch({"t": odd_array(random.Random(0), type, rows)})
    block = codec.encode(batch)
    assert codec.decode(block).equals(batch)
    spec = {"t": tf.io.FixedLenFeature([], tf.string, "")}
    found = tf.io.parse_example(block.payloads().to_pylist(), spec)["t"].numpy().tolist()
    dtype, shapes = tf.as_dtype(column.tensor.dtype), iter(shapes)
    for row, serialized in zip(rows, found, strict=True):
        tensor = None if row is None else tf.constant(row, dtype, next(shapes))
        assert serialized == (b"" if row is None else tf.io.serialize_tensor(tensor).numpy())


def test_scalars_take_their_defaults_where_they_are_null(tf):
    features = [
        Feature("i", pa.uint64()),
        Feature("f", pa.float16()),
        Feature("s", pa.string(), key="k"),
    ]
    payloads = encode(features, [[2**64 - 1, None, 0], [None, 0.5, 0], ["é", "", None]])
    fixed = tf.io.FixedLenFeature
    spec = {
        "i": fixed([], tf.int64, 7),
        "f": fixed([], tf.float32, 7),
        "k": fixed([], tf.string, "?"),
    }
    parsed = {key: v.numpy().tolist() for key, v in tf.io.parse_example(payloads, spec).items()}
    assert parsed == {"i": [-1, 7, 0], "f": [7, 0.5, 0], "k": ["é".encode(), b"", b"?"]}


def ragged_spec(tf, column):
    ragged = tf.io.RaggedFeature
    dtypes = {"int64": tf.int64, "float": tf.float32, "bytes": tf.string}
    return {
        leaf.key: ragged(
            dtypes[leaf.kind],
            partitions=[
                ragged.RowLengths(part) if isinstance(part, str) else ragged.UniformRowLength(part)
                for part in leaf.partitions
            ],
        )
        for leaf in leaves(column)
        if leaf.role == "values"
    }


def seen_by_tensorflow(type, value, path):
    """One leaf of a value, with zeros and empty lists in the place of nulls."""
    if pa.types.is_struct(type):
        number = type.get_field_index(path[0])
        value = value and (value[number] if isinstance(value, tuple) else value[path[0]])
        return seen_by_tensorflow(type.field(number).type, value, path[1:])
    if type.num_fields:
        items = [None] * getattr(type, "list_size", 0) if value is None else value
        return [seen_by_tensorflow(type.field(0).type, item, path) for item in items]
    return value or (b"" if type == pa.binary() else 0)


NESTED = [
    lists_of(pa.int32(), -1, -1),
    lists_of(pa.float32(), -1, 4),
    lists_of(pa.binary(), -1, -1, 2, -1),
    pa.list_(pa.struct({"id": pa.int64(), "box": lists_of(pa.float32(), 4)})),
    pa.list_(
        pa.struct({"parts": pa.list_(pa.struct({"a": pa.int8(), "b": pa.list_(pa.binary())}))})
    ),
    pa.map_(pa.int32(), pa.list_(pa.int16())),
]


@pytest.mark.parametrize("type", NESTED, ids=str)
def test_nested_values_are_ragged_features(tf, type):
    rng, column = random.Random(0), Feature("x", type)
    rows = [random_value(rng, type) for _ in range(40)]
    parsed = tf.io.parse_example(encode([column], [rows]), ragged_spec(tf, column))
    assert parsed
    for key, ragged in parsed.items():
        assert ragged.to_list() == [
            seen_by_tensorflow(type, row, key.split("/")[1:]) for row in rows
        ]


def test_tensorflow_finds_the_nulls_inside_a_list(tf):
    payloads = encode([Feature("x", pa.list_(pa.int8()))], [[[1, None, 0, None], [2], None]])
    spec = dict.fromkeys(["x", "x$nulls_1"], tf.io.RaggedFeature(tf.int64))
    parsed = {key: v.to_list() for key, v in tf.io.parse_example(payloads, spec).items()}
    assert parsed == {"x": [[1, 0, 0, 0], [2], []], "x$nulls_1": [[1, 3], [], []]}


def test_tensorflow_parses_sequence_examples(tf):
    features = [
        Feature("id", pa.int32()),
        Feature("word", pa.list_(pa.string()), sequence=True),
        Feature("frame", lists_of(pa.float32(), -1, 2), sequence=True),
        Feature("tags", lists_of(pa.int8(), -1, -1), sequence=True, key="id"),
        Feature("image", lists_of(pa.uint8(), -1, -1), Tensor("uint8", (None,)), sequence=True),
    ]
    columns = [
        [1, None],
        [["a", "b"], None],
        [[[1, 2]], []],
        [[[1, 2], None, []], [[3]]],
        [[[7, 8]], [[]]],
    ]
    context, lists, lengths = tf.io.parse_sequence_example(
        encode(features, columns, "sequence"),
        {"id": tf.io.FixedLenFeature([], tf.int64, -1)},
        {
            "word": tf.io.FixedLenSequenceFeature([], tf.string, allow_missing=True),
            "frame": tf.io.FixedLenSequenceFeature([2], tf.float32),
            "id": tf.io.RaggedFeature(tf.int64),
            "image": tf.io.FixedLenSequenceFeature([], tf.string),
        },
    )
    assert context["id"].numpy().tolist() == [1, -1]
    assert lists["word"].numpy().tolist() == [[b"a", b"b"], [b"", b""]]
    assert lists["frame"].numpy().tolist() == [[[1, 2]], [[0, 0]]]
    assert lengths["frame"].numpy().tolist() == [1, 0]
    assert lists["id"].to_list() == [[[1, 2], [], []], [[3]]]
    images = [tf.io.parse_tensor(row[0], tf.uint8).numpy().tolist() for row in lists["image"]]
    assert images == [[7, 8], []]


@pytest.mark.parametrize("first", ["tensorflow", "tfshard.codec.messages"])
def test_the_messages_and_tensorflow_import_in_either_order(first):
    code = f"""
import {first}, tensorflow as tf
from tfshard.codec.messages import SequenceExample
ours = SequenceExample()
ours.feature_lists.feature_list["a"].feature.add().float_list.value.append(0.5)
assert str(tf.train.SequenceExample.FromString(ours.SerializeToString())) == str(ours)
"""
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
