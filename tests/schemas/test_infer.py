import pickle
from functools import reduce
from operator import add

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.foreign import example, sequence
from support.tensorflow_view import as_parsed, parsed
from tfshard.codec import Block, Codec, RecordError
from tfshard.codec.observe import observe
from tfshard.schemas import Feature, Schema, Tensor
from tfshard.schemas.infer import RAW_SCHEMA, infer
from tfshard.schemas.observation import MAX_KEYS
from tfshard.schemas.type_names import type_name


def inferred(*payloads, **options):
    return infer([("file", observe(Block.frame(payloads)))], **options)


def decoded(*payloads):
    schema = inferred(*payloads).decodable_schema()
    return schema, Codec(schema).decode(Block.frame(payloads))


def field(number, body):
    assert len(body) < 128
    return bytes([number << 3 | 2, len(body)]) + body


def entry(key, feature):
    return field(1, field(1, key) + field(2, feature))


@pytest.mark.parametrize(
    ("values", "type", "required"),
    [
        ([1, -1], "int64", True),
        ([1.5, None], "float32", False),
        ([[1, 2**40], [3, 4]], "list<int64, 2>", True),
        ([[1, 2], None, [3, 4]], "list<int64, 2>", False),
        ([[1, 2], None, None], "list<int64>", False),
        ([1, [1, 2]], "list<int64>", True),
        ([1, int], "list<int64>", True),
        ([bytes, 1.5], "list<float32>", True),
        ([float, float], "list<float32>", True),
        ([None, None], "null", False),
        (["naïve\ttext\n".encode(), b""], "string", True),
        ([b"long text " * 20 + b"\x1b"], "string", True),
        ([b"text", b"\xff"], "binary", True),
        ([b"\1\0\0\0"], "binary", True),
        ([[b"a", b"b"], [b"c"]], "list<string>", True),
    ],
)
def test_all_records_decide_a_features_type(tf, values, type, required):
    payloads = [example(x=value, id=1) for value in values]
    schema, batch = decoded(*payloads)
    assert (type_name(schema["x"].type), schema["x"].required) == (type, required)
    assert [as_parsed(schema, row) for row in batch.to_pylist()] == [
        parsed(tf, payload) for payload in payloads
    ]


def test_a_feature_list_that_shares_a_name_gets_a_column_of_its_own():
    schema, batch = decoded(sequence({"x": 1, "x_steps": 2}, x=[1.5, 2.5], y=[[1, 2], [3]], z=[]))
    assert schema.record == "sequence"
    assert schema["x_steps_steps"].key == "x"
    assert batch.to_pylist() == [
        {"x": 1, "x_steps": 2, "x_steps_steps": [1.5, 2.5], "y": [[1, 2], [3]], "z": []}
    ]


def test_only_the_last_of_a_repeated_key_counts():
    as_int, as_text = field(3, field(1, b"\x07")), field(1, field(1, b"hi"))
    _, batch = decoded(field(1, entry(b"x", as_int) + entry(b"x", as_text)))
    assert batch.to_pylist() == [{"x": "hi"}]


def test_unpacked_numbers_and_several_runs_are_counted():
    schema, batch = decoded(field(1, entry(b"x", field(3, b"\x08\x01" + field(1, b"\x02\x03")))))
    assert type_name(schema["x"].type) == "list<int64, 3>"
    assert batch.to_pylist() == [{"x": [1, 2, 3]}]


def test_unknown_fields_beside_features_get_a_note():
    inference = inferred(example(x=1), example(x=2) + field(9, b"more"))
    assert inference.schema.names == ["x"]
    assert "file, record 1" in inference.notes[0]


DTYPES = "bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 float32 float64 complex64"


@pytest.mark.parametrize("dtype", DTYPES.split())
def test_serialized_tensors_have_their_dtype_in_either_form(tf, dtype):
    array = np.arange(6).reshape(2, 3).astype(dtype)
    typed = tf.make_tensor_proto(array[0, 1].item(), dtype, shape=[2, 3])
    assert not typed.tensor_content
    forms = [tf.io.serialize_tensor(array).numpy(), typed.SerializeToString()]
    schema, batch = decoded(*(example(x=form) for form in forms))
    assert schema["x"].tensor == Tensor(dtype, (2, 3))
    assert batch["x"].null_count == 0


@pytest.mark.parametrize(
    ("shapes", "shape"),
    [
        ([(), ()], ()),
        ([(2, 3), (5, 3)], (None, 3)),
        ([(0, 3), (0, 3)], (0, 3)),
        ([(2,), (2, 1)], None),
        ([(1,) * 10], (1,) * 8 + (None, None)),
    ],
)
def test_a_tensors_shape_keeps_what_all_records_share(tf, shapes, shape):
    tensors = [tf.io.serialize_tensor(np.ones(each, "f")).numpy() for each in shapes]
    schema, _ = decoded(*(example(x=tensor) for tensor in tensors))
    assert schema["x"].tensor == Tensor("float32", shape)


def test_string_tensors_and_tensors_in_steps_are_recognised(tf):
    words = tf.io.serialize_tensor([b"a", b"bc"]).numpy()
    schema, batch = decoded(sequence({"words": words}, steps=[words, words]))
    assert schema["words"].tensor == schema["steps"].tensor == Tensor("string", (2,))
    assert batch.to_pylist() == [{"words": [b"a", b"bc"], "steps": [[b"a", b"bc"]] * 2}]


def test_what_is_not_always_one_sound_tensor_stays_bytes(tf):
    floats, ints = (tf.io.serialize_tensor(np.ones(2, dtype)).numpy() for dtype in "fi")
    huge = tf.make_tensor_proto(1.0, shape=[1 << 20, 1 << 20]).SerializeToString()
    for other in (ints, b"\xff", floats + b"\x78\x01", floats[:-6] + b"\x22\x01\0", huge):
        schema, batch = decoded(example(x=floats), example(x=other))
        assert schema["x"].tensor is None
        assert batch["x"].to_pylist() == [floats, other]
    assert "stay bytes" in inferred(example(x=floats), example(x=ints)).notes[0]


@pytest.mark.parametrize(
    "payloads",
    [
        [b"plain text"],
        [b"\x09" + bytes(8) + b"\x10\x05"],  # an event: only unknown fields
        [field(1, example(x=1))],  # Examples in another message: garbage names
        [field(1, entry(b"\xff", field(3, b"")))],
        [b"", b""],
        [b"plain text", example(x=1), b"more text"],
    ],
)
def test_records_that_are_no_examples_are_raw_with_a_note(payloads):
    inference = inferred(*payloads)
    assert (inference.schema, inference.conflict) == (RAW_SCHEMA, None)
    assert "kept whole" in inference.notes[0]


def test_a_stray_among_examples_is_a_conflict():
    conflict = inferred(example(x=1), b"", b"plain text", example(x=2)).conflict
    assert conflict.startswith("file, record 2: expected a tf.train.Example")


def test_two_kinds_name_the_feature_both_kinds_files_and_records():
    parts = [
        ("a", observe(Block.frame([example(y=1), example(x=1)]))),
        ("b", observe(Block.frame([example(x=1)] * 2))),
        ("b", observe(Block.frame([example(x=1), example(x=1.5)]))),
    ]
    assert infer(parts).conflict.startswith(
        'b, record 3, feature "x": found float_list, but a, record 1 has int64_list.'
    )
    assert infer(parts, columns=["y"]).schema.names == ["y"]
    settled = infer(parts, Schema((Feature("x", pa.int32()),)))
    assert [(f.name, f.type) for f in settled.schema] == [("x", pa.int32()), ("y", pa.int64())]


def test_a_wanted_type_that_no_record_has_is_left_to_a_cast():
    wanted = Schema((Feature("x", pa.float64()), Feature("absent", pa.int8())))
    schema = inferred(example(x=1.5), wanted=wanted).schema
    assert (schema["x"].type, schema["absent"].type) == (pa.float32(), pa.int8())


@pytest.mark.parametrize("blocks", [1, 3])
def test_the_number_of_keys_is_bounded(blocks):
    block = Block.frame(
        [field(1, entry(b"%d" % i, field(3, b"\x08\x01"))) for i in range(MAX_KEYS + 1)]
    )
    step = -(-len(block) // blocks)
    parts = [("file", observe(block.slice(at, at + step))) for at in range(0, len(block), step)]
    assert "too many feature names" in infer(parts).conflict
    wanted = Schema((Feature("7", pa.int64()),))
    assert infer(parts, wanted).schema == wanted
    assert len(observe(block.slice(0, MAX_KEYS)).keys) == MAX_KEYS


def test_a_damaged_record_is_not_observed():
    block = Block.frame([example(x=1), example(x=2)])
    block.data[-5] ^= 1
    with pytest.raises(RecordError, match="record 1"):
        observe(block)


def lists_of(values, kind):
    return st.none() | st.just(kind) | st.lists(values, min_size=1, max_size=3)


INTS = lists_of(st.integers(-(2**63), 2**63 - 1), int)
FLOATS = lists_of(st.floats(width=32, allow_nan=False), float)
BYTES = lists_of(st.binary(max_size=4) | st.text(max_size=4).map(str.encode), bytes)
RECORDS = st.builds(
    lambda context, lists: sequence(context | {"id": 1}, **lists),
    st.fixed_dictionaries({}, optional={"a": INTS, "b": FLOATS, "c": BYTES}),
    st.fixed_dictionaries(
        {}, optional={"a": st.lists(BYTES, max_size=3), "d": st.lists(INTS, max_size=3)}
    ),
)


@given(st.lists(RECORDS, min_size=1, max_size=6))
def test_an_inferred_schema_gives_back_every_value_however_records_are_grouped(tf, payloads):
    schema, batch = decoded(*payloads)
    assert [as_parsed(schema, row) for row in batch.to_pylist()] == [
        parsed(tf, payload) for payload in payloads
    ]
    singles = [
        pickle.loads(pickle.dumps(observe(Block.frame([p])).pack())).unpack() for p in payloads
    ]
    assert infer([("file", reduce(add, singles))]).schema == schema
