"""Records as other writers make them: every legal form reads, and nothing else gives a value."""

import itertools
import random
import struct
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pyarrow as pa
import pytest
from google.protobuf.message import DecodeError

from support.reference import entry, feature, field, tensor_bytes, varint
from support.strategies import DECIMALS, odd_array, random_type, random_value
from tfshard.codec import Block, Codec, RecordError
from tfshard.codec.messages import Example, TensorProto
from tfshard.errors import DataError
from tfshard.schemas import Feature, Schema, Tensor
from tfshard.schemas.tensors import shaped_type

INTS, FLOATS, BYTES = pa.list_(pa.int64()), pa.list_(pa.float32()), pa.list_(pa.binary())
UNKNOWN = field(9, b"later") + b"\x50\x81\x01" + b"\x5d1234" + b"\x6112345678"


def ints(*values):
    return feature("int64", values)


def one(value, key="x"):
    return field(1, entry(key, value))


def decode(column, payloads, record="example"):
    column = column if isinstance(column, Feature) else Feature("x", column)
    return Codec(Schema((column,), record)).decode(Block.frame(payloads))["x"].to_pylist()


def by_protobuf(payload, key="x"):
    held = Example.FromString(payload).features.feature.get(key)
    kind = held and held.WhichOneof("kind")
    return list(getattr(held, kind).value) if kind else None


FORMS = {
    "unpacked": (INTS, one(field(3, b"\x08\x01\x08" + varint(-2))), [1, -2]),
    "unpacked floats": (FLOATS, one(field(2, b"\x0d" + struct.pack("<f", 0.5)) * 2), [0.5, 0.5]),
    "several runs": (INTS, one(field(3, field(1, b"\1\2") + b"\x08\3" + field(1, b""))), [1, 2, 3]),
    "padded varints": (INTS, one(field(3, field(1, b"\x81\x80\x00" * 30))), [1] * 30),
    "one kind twice": (INTS, one(ints(1) + ints(2)), [1, 2]),
    "the last kind": (INTS, one(ints(1) + feature("float", [2]) + ints(3)), [3]),
    "the last key": (
        INTS,
        field(1, entry("x", feature("bytes", [b"a"])) + entry("x", ints(2))),
        [2],
    ),
    "the last key is null": (INTS, one(ints(1)) + one(b""), None),
    "two maps": (INTS, one(ints(1)) + one(ints(2), "y"), [1]),
    "value before key": (INTS, field(1, field(1, field(2, ints(1)) + field(1, b"x"))), [1]),
    "no value": (INTS, field(1, field(1, field(1, b"x"))), None),
    "no kind": (BYTES, one(b""), None),
    "no features": (BYTES, b"", None),
    "a longer key": (INTS, one(ints(1), "x\0"), None),
    "empty": (BYTES, one(feature("bytes")), []),
    "empty, of another kind": (BYTES, one(ints()), []),
    "NULs": (BYTES, one(feature("bytes", [b"a\0\0", b""])), [b"a\0\0", b""]),
    "unknown fields": (
        INTS,
        UNKNOWN + field(1, UNKNOWN + entry("x", UNKNOWN + field(3, UNKNOWN + b"\x08\7") + UNKNOWN)),
        [7],
    ),
}


@pytest.mark.parametrize(("type", "payload", "expected"), FORMS.values(), ids=FORMS)
def test_every_legal_form_of_a_record_is_decoded(type, payload, expected):
    assert decode(type, [payload]) == [expected] == [by_protobuf(payload)]


@pytest.mark.parametrize(
    "type", [pa.int8(), pa.string(), pa.list_(pa.int8(), 2), pa.float64()], ids=str
)
def test_where_a_count_is_fixed_all_spellings_of_nothing_are_null(type):
    assert decode(type, [b"", one(b""), one(ints()), one(feature("bytes"))]) == [None] * 4


def test_columns_that_are_not_asked_for_are_not_parsed():
    schema = Schema((Feature("x", pa.int8()), Feature("y", pa.int8())))
    block = Block.frame([one(ints(1)) + one(b"\xff", "y")])
    assert Codec(schema).decode(block, ["x"]).to_pylist() == [{"x": 1}]


def tensor(shape, dtype=1, **fields):
    proto = TensorProto(dtype=dtype, tensor_shape={"dim": [{"size": n} for n in shape]}, **fields)
    return one(feature("bytes", [proto.SerializeToString()]))


ANY_TENSOR = Feature("x", shaped_type(pa.float32()), Tensor("float32", None))
MATRIX = Feature("x", pa.list_(FLOATS), Tensor("float32", (None, None)))
NESTED = pa.list_(INTS)
BROKEN = [
    (pa.int64(), one(feature("float", [1])), "expected an int64_list, found a float_list"),
    (pa.null(), one(feature("bytes", [b""])), "expected no value, found a bytes_list"),
    (pa.int64(), one(ints(1, 2)), "expected 1 value, found 2"),
    (pa.list_(pa.int64(), 3), one(ints(1, 2)), "expected 3 values, found 2"),
    (pa.int8(), one(ints(128)), "expected an integer from -128 to 127, found 128"),
    (pa.uint32(), one(ints(-1)), "expected an integer from 0 to 4294967295, found -1"),
    (pa.bool_(), one(ints(2)), "expected an integer from 0 to 1, found 2"),
    (pa.float16(), one(feature("float", [1e6])), "expected float16, found 1000000.0"),
    (pa.string(), one(feature("bytes", [b"\xff"])), "not UTF-8"),
    (pa.binary(2), one(feature("bytes", [b"abc"])), 'expected binary[2], found "abc"'),
    (pa.list_(pa.decimal128(3, 1)), one(feature("bytes", [b"1", b"1.25"])), 'found "1.25"'),
    (pa.decimal32(3, 1), one(feature("bytes", [b"100"])), 'found "100"'),
    (FLOATS, one(field(2, field(1, b"12345"))), "malformed"),
    (INTS, one(field(3, field(1, b"\x01\x80"))), "malformed"),
    (INTS, one(ints(1))[:-1], "it is not a tf.train.Example"),
    (INTS, b"plain text", "it is not a tf.train.Example"),
    (INTS, one(ints(1)) + one(ints(1), "x$nulls_1"), "marks a null where it has no value"),
    (INTS, one(ints(1)) + one(ints(-1), "x$nulls_1"), "marks a null where it has no value"),
    (NESTED, one(ints(1)), "its keys disagree"),
    (NESTED, one(ints(1)) + one(ints(2, -1), "x$row_lengths_1"), "its keys disagree"),
    (NESTED, one(ints()) + one(ints(*[2**62] * 4), "x$row_lengths_1"), "its keys disagree"),
    (pa.list_(pa.list_(pa.int8(), 2)), one(ints(1, 2, 3)), "expected a multiple of 2 values"),
    (pa.map_(pa.int8(), pa.int8()), one(ints(1), "x/key"), "its keys disagree"),
    (pa.float64(), tensor([], float_val=[1]), "expected a tensor of float64, found one of float32"),
    (MATRIX, tensor([4]), "expected a tensor of shape [None, None], found [4]"),
    (MATRIX, tensor([2**40, 0]), "empty lists"),
    (ANY_TENSOR, one(feature("bytes", [b"\xff\xd8\xff"])), "expected a serialized tensor"),
    (ANY_TENSOR, one(feature("bytes", [b"", b""])), "found several values"),
    (ANY_TENSOR, tensor([-1]), "expected a serialized tensor"),
    (ANY_TENSOR, tensor([2**32, 2**32]), "expected a serialized tensor"),
    (ANY_TENSOR, tensor([1] * 255), "expected a serialized tensor"),
    (ANY_TENSOR, tensor([2**62], tensor_content=b"1234"), "4 bytes do not match"),
    (ANY_TENSOR, tensor([1], float_val=[1, 2]), "1 elements, but 2 values"),
    (ANY_TENSOR, tensor([10**6, 10**6], float_val=[1]), "past the limit of 64 MiB"),
    (Feature("x", pa.bool_(), Tensor("bool", ())), tensor([], 10, tensor_content=b"\2"), "found 2"),
    (
        Feature("x", BYTES, Tensor("string", (None,))),
        tensor([10**5], 7, string_val=[bytes(10**4)]),
        "past the limit of 64 MiB",
    ),
]


@pytest.mark.parametrize(("column", "payload", "reason"), BROKEN, ids=[case[2] for case in BROKEN])
def test_a_record_that_breaks_the_schema_is_named(column, payload, reason):
    with pytest.raises(RecordError) as caught:
        decode(column, [b""] * 70 + [payload, b"", payload])
    assert caught.value.row == 70
    assert reason in caught.value.reason
    assert caught.value.reason.startswith(('feature "x": ', "it is not"))


def test_the_first_bad_record_is_named_whichever_column_it_is_in():
    features = (Feature("x", pa.int8()), Feature("y", pa.int8(), required=True))
    good = one(ints(1), "y")
    block = Block.frame([good, b"", good + one(ints(999)), b"\xff"])
    with pytest.raises(RecordError, match='record 1 of the block: feature "y": expected a value'):
        Codec(Schema(features)).decode(block)


def test_feature_lists_must_agree_on_their_steps():
    column = Feature("x", pa.list_(pa.struct({"a": pa.int8(), "b": pa.int8()})), sequence=True)
    step = field(1, ints(1))
    good, bad = (field(2, entry("x/a", step * 2) + entry("x/b", step * n)) for n in (2, 1))
    assert decode(column, [good], "sequence") == [[{"a": 1, "b": 1}] * 2]
    with pytest.raises(RecordError, match=r"record 1 .* disagree"):
        decode(column, [good, bad], "sequence")


@pytest.mark.parametrize("columns", [None, []])
def test_decoding_checks_every_crc(columns):
    block = Block.frame([one(ints(1))] * 3)
    block.data[-5] ^= 1
    with pytest.raises(RecordError, match=r"record 2 .* checksum"):
        Codec(Schema((Feature("x", pa.int8()),))).decode(block, columns)


def test_a_value_out_of_range_is_found_anywhere_in_a_list(cpu_level):
    for place in range(0, 200, 7):
        for bad in (2**15, -(2**15) - 1, 2**40):
            numbers = [300] * 200
            numbers[place] = bad
            with pytest.raises(RecordError, match=f"found {bad}"):
                decode(pa.list_(pa.int16()), [one(ints(*numbers))])


def test_random_runs_of_varints_read_as_protobuf_reads_them(cpu_level):
    rng, outcomes = random.Random(0), set()
    for _ in range(600):
        continued = rng.choice([0.1, 0.5, 0.75])
        run = bytes(
            rng.randrange(128) + 128 * (rng.random() < continued) for _ in range(rng.randrange(200))
        )
        payload = one(field(3, field(1, run)))
        try:
            expected = by_protobuf(payload)
        except DecodeError:
            with pytest.raises(RecordError, match="malformed"):
                decode(INTS, [payload])
            outcomes.add("refused")
        else:
            assert decode(INTS, [payload]) == [expected]
            outcomes.add("read")
    assert outcomes == {"read", "refused"}


def test_text_is_valid_exactly_where_python_says_so():
    rng = random.Random(0)
    edges = b"a\x7f\x80\x8f\x90\x9f\xa0\xbf\xc0\xc1\xc2\xdf\xe0\xed\xef\xf0\xf4\xf5\xff"
    codec = Codec(Schema((Feature("x", pa.string()),), "raw"))
    for _ in range(3000):
        text = b"a" * rng.randrange(10) + bytes(
            [rng.choice(edges), *rng.choices(edges[:8], k=rng.randrange(4))]
        )
        try:
            found = codec.decode(Block.frame([text]))["x"][0].as_py()
        except RecordError:
            found = None
        assert found == (None if "\ufffd" in text.decode(errors="replace") else text.decode())


@pytest.mark.parametrize("seed", range(4))
def test_mutated_records_give_valid_arrays_or_an_error(seed):
    rng, outcomes = random.Random(seed), set()
    for _ in range(25):
        features = (
            Feature("a", random_type(rng)),
            Feature(
                "b", pa.list_(pa.struct({"n": pa.int8(), "v": random_type(rng, 1)})), sequence=True
            ),
            Feature("t", pa.list_(pa.list_(pa.int16(), 2)), Tensor("int16", (None, 2))),
        )
        values = [[random_value(rng, f.type) for _ in range(3)] for f in features[:2]]
        arrays = [
            odd_array(rng, f.type, v)
            for f, v in zip(features, [*values, [[[1, 2]]] * 3], strict=True)
        ]
        codec = Codec(Schema(features, "sequence"))
        payloads = codec.encode(pa.record_batch(arrays, ["a", "b", "t"])).payloads().to_pylist()
        for _ in range(20):
            mutant = bytearray(rng.choice(payloads))
            for _ in range(rng.randint(1, 2)):
                mutant[rng.randrange(len(mutant))] = rng.choice([0, 1, 2, 0x80, rng.randrange(256)])
            try:
                batch = codec.decode(Block.frame([payloads[0], bytes(mutant)]))
            except RecordError as error:
                assert error.row == 1
                outcomes.add("refused")
            else:
                batch.validate(
                    full=not any(
                        word in str(features[0].type) + str(features[1].type)
                        for word in ("time", "date64")
                    )
                )
                outcomes.add("read")
    assert outcomes == {"read", "refused"}


def test_small_records_cannot_fill_memory_together():
    zeros = tensor([2**24])
    assert len(Codec(Schema((ANY_TENSOR,))).decode(Block.frame([zeros]))["x"][0]["data"]) == 2**24
    with pytest.raises(DataError, match="Read fewer at a time") as caught:
        decode(ANY_TENSOR, [zeros] * 1000)
    assert not isinstance(caught.value, RecordError)


def test_exact_floats_read_from_any_writers_tensor():
    payload = one(feature("bytes", [tensor_bytes(pa.float64(), [2], [0.1, np.pi])]))
    assert decode(pa.list_(pa.float64()), [payload]) == [[0.1, np.pi]]


@pytest.mark.parametrize("type", [*DECIMALS, pa.decimal128(5, -2), pa.decimal256(76, 0)], ids=str)
def test_decimal_text_is_read_exactly_or_refused(type):
    texts = ["0", "-0.0", "0e999", "+1200", "-1.2E+3", ".5", "5.", "00999.990", "1000", "0.001"]
    texts += ["4294967297", "1e-30", "1e75", "-" + "9" * 76, "9" * 77, "0" * 999 + "1e2"]
    for text in texts:
        units = Fraction(text) * Fraction(10) ** type.scale
        payloads = [b"", one(feature("bytes", [text.encode()]))]
        if units.denominator == 1 and abs(units) < 10**type.precision:
            assert decode(type, payloads) == [None, Decimal(text)]
        else:
            with pytest.raises(RecordError, match=r"record 1 .* expected decimal"):
                decode(type, payloads)
    for text in ["", "-", ".", "1e", "1..2", " 1", "nan", "1e-999999999", "1e" + "9" * 30]:
        with pytest.raises(RecordError, match="expected decimal"):
            decode(type, [one(feature("bytes", [text.encode()]))])


@pytest.mark.parametrize(
    ("type", "values"),
    [
        (pa.int64(), [ints(0), ints(300), ints(2**55), ints(-1)]),
        (pa.float32(), [feature("float", [1.5])]),
        (pa.binary(), [feature("bytes", [b"a" * size]) for size in (0, 3, 20)]),
    ],
    ids=["int64", "float32", "binary"],
)
def test_a_mutated_scalar_reads_as_protobuf_reads_it_or_not_at_all(type, values):
    codec, read = Codec(Schema((Feature("x", type),))), 0
    for value in values:
        for place, byte in itertools.product(range(min(len(value), 14)), [0, 1, 3, 8, 10, 26, 129]):
            payload = one(value[:place] + bytes([byte]) + value[place + 1 :])
            try:  # followed by another record, as the fastest path wants
                found = codec.decode(Block.frame([payload, b""]))["x"][0].as_py()
            except RecordError:
                continue
            assert [found] == (by_protobuf(payload) or [None])
            read += 1
    assert read > 20


@pytest.mark.parametrize("column", [ANY_TENSOR, MATRIX])
@pytest.mark.parametrize("shape", [(), (3,), (2, 1), (0, 2), (1, 200)])
def test_a_mutated_tensor_reads_alike_in_its_usual_form_and_in_another(column, shape):
    dims = b"".join(field(2, b"\x08" + varint(size) if size else b"") for size in shape)
    content = np.arange(np.prod(shape), dtype="<f4").tobytes()
    proto, codec = b"\x08\x01" + field(2, dims) + field(4, content), Codec(Schema((column,)))

    def outcome(value):
        try:
            return codec.decode(Block.frame([one(value), b"", one(value)])).to_pylist()
        except RecordError as error:
            return error.row, error.reason

    assert isinstance(outcome(feature("bytes", [proto])), list) == (
        column is ANY_TENSOR or len(shape) == 2
    )
    for place, byte in itertools.product(range(len(proto) - len(content)), [0, 1, 2, 8, 18, 129]):
        value = feature("bytes", [proto[:place] + bytes([byte]) + proto[place + 1 :]])
        assert outcome(value) == outcome(value + UNKNOWN)


@pytest.mark.parametrize("size", [1, 8, 9, 16, 17, 30, 118, 119, 120, 127, 128])
def test_keys_that_differ_in_any_one_byte_are_told_apart(size):
    key = "k" * size
    others = [one(ints(2), f"{key[:at]}j{key[at + 1 :]}") for at in range(size)]
    found = Codec(Schema((Feature(key, pa.int64()),))).decode(
        Block.frame([one(ints(1), key), *others])
    )
    assert found[key].to_pylist() == [1] + [None] * size


@pytest.mark.parametrize("key", ["x", "eight_ch", "nine_char"])
def test_a_mutated_entry_reads_alike_after_a_short_key_and_after_a_long_one(key):
    """Only the entries after a short key take the quickest way."""
    codec = Codec(Schema((Feature(key, INTS), Feature("last", INTS))))
    middle, last = entry(key, ints(1, 2)), entry("last", ints(*range(9)))

    def outcome(first, middle):
        try:
            return codec.decode(Block.frame([field(1, entry(first, ints()) + middle + last)]))
        except RecordError as error:
            return error.reason

    assert outcome("a", middle).to_pylist() == [{key: [1, 2], "last": list(range(9))}]
    for place, byte in itertools.product(range(len(middle)), [0, 1, 7, 8, 10, 18, 127, 129]):
        changed = middle[:place] + bytes([byte]) + middle[place + 1 :]
        assert str(outcome("a", changed)) == str(outcome("a long key", changed))
