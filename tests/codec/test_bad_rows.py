"""What the encoder refuses: Schemas by column, and rows by number."""

import mmap

import numpy as np
import pyarrow as pa
import pytest

from tfshard.codec import Block, Codec
from tfshard.codec.lists import nest
from tfshard.codec.sinks import DecodedSink
from tfshard.codec.values import value_type
from tfshard.errors import DataError, RowsError
from tfshard.schemas import Feature, Schema, Tensor
from tfshard.schemas.tensors import shaped_type, tensor_of
from tfshard.schemas.type_names import MAX_DEPTH

LIST = pa.list_(pa.int8())
SHAPED = shaped_type(pa.int8())


def faults(column, rows, record="example"):
    array = rows if isinstance(rows, pa.Array) else pa.array(rows, column.type)
    codec, batch = Codec(Schema((column,), record)), pa.record_batch({"x": array})
    with pytest.raises(RowsError) as caught:
        codec.encode(batch)
    with pytest.raises(RowsError) as sized:
        codec.record_offsets(batch)
    assert sized.value.faults == caught.value.faults
    assert {fault.column for fault in caught.value.faults} <= {"x", None}
    return {fault.row: fault.reason for fault in caught.value.faults}


def test_lists_that_are_no_tensor_are_bad_rows():
    type = pa.list_(LIST)
    rows = [[[1], [2]], [[1], [2, 3]], None, [[1], None], [[None]], []]
    assert faults(Feature("x", type, tensor_of(type)), rows) == {
        1: "expected a tensor with 1 items along axis 1, found 2",
        3: "expected a tensor, found a null inside it",
        4: "expected a tensor, found a null inside it",
    }


def test_a_list_of_another_length_than_its_shape_is_a_bad_row():
    assert faults(Feature("x", LIST, Tensor("int8", (2,))), [[1, 2], None, [], [1, 2, 3]]) == {
        2: "expected a tensor with 2 items along axis 0, found 0",
        3: "expected a tensor with 2 items along axis 0, found 3",
    }


def test_shapes_that_do_not_fit_are_bad_rows():
    pairs = [([1, 2], [1, 2]), ([1], [1, 2]), ([1, 2], [2, 1]), ([1], []), ([1, 2], [-1, -2])]
    pairs += [([], [2**62, 2**62, 0]), (None, [1, 2]), ([1], [1] * 255)]
    rows = [{"data": data, "shape": shape} for data, shape in pairs]
    assert faults(Feature("x", SHAPED, Tensor("int8", (None, 2))), [*rows, None]) == {
        1: "its tensor has 1 elements, but the shape [1, 2]",
        2: "expected a tensor of shape [None, 2], found [2, 1]",
        3: "expected a tensor of shape [None, 2], found []",
        4: "no tensor has a shape [-1, -2]",
        5: f"no tensor has a shape {[2**62, 2**62, 0]}",
        6: "expected a tensor, found a null inside it",
        7: "no tensor has a shape of 255 dimensions",
    }


@pytest.mark.parametrize(
    ("column", "rows", "record"),
    [
        (Feature("x", pa.int8(), required=True), [1, None, 2], "example"),
        (Feature("x", LIST, required=True), [[], None, [None]], "example"),
        (Feature("x", LIST, sequence=True, required=True), [[], None, [None]], "sequence"),
        (Feature("x", pa.binary()), [b"", None, b"a"], "raw"),
        (Feature("x", pa.list_(pa.field("i", pa.int8(), False))), [None, [1, None], []], "example"),
        (
            Feature("x", pa.list_(LIST), Tensor("int8", (None,)), sequence=True),
            [[[1], None], [[], [None], [None]], [[2]]],
            "sequence",
        ),
    ],
)
def test_a_null_where_none_may_be_is_a_bad_row(column, rows, record):
    found = faults(column, rows, record)
    assert list(found) == [1]
    assert "null" in found[1]


def test_text_that_is_not_utf8_is_listed_with_the_other_bad_rows():
    text = pa.array([b"\xc3", b"\xa9", None, "é".encode()]).view(pa.string())
    assert faults(Feature("x", pa.string(), required=True), text) == {
        0: r'expected UTF-8 text, found "\xc3"',
        1: r'expected UTF-8 text, found "\xa9"',
        2: "expected a value, found null",
    }
    lists = pa.ListArray.from_arrays([0, 0, 2, 4], text)
    assert list(faults(Feature("x", lists.type), lists)) == [1]
    assert list(faults(Feature("x", lists.type, sequence=True), lists, "sequence")) == [1]


def test_a_decimal_past_its_precision_is_a_bad_row():
    decimals = pa.array([99, 100, None], pa.int32()).view(pa.decimal32(2, 0))
    expected = "expected decimal32[2, 0], found more digits"
    assert faults(Feature("x", decimals.type), decimals) == {1: expected}
    lists = pa.ListArray.from_arrays([0, 3, 3], decimals)
    assert faults(Feature("x", lists.type), lists) == {0: expected}


def untouched_strings(*sizes):
    """Zeros that take no memory while nothing writes to them."""
    buffers = [None, np.cumsum([0, *sizes]), np.zeros(sum(sizes), np.uint8)]
    buffers[1:] = map(pa.py_buffer, buffers[1:])
    return pa.Array.from_buffers(pa.large_binary(), len(sizes), buffers)


@pytest.mark.parametrize("record", ["example", "raw"])
def test_a_record_past_the_limit_is_refused_before_it_is_written(record):
    found = faults(Feature("x", pa.large_binary()), untouched_strings(1, 2**31, 1), record)
    assert list(found) == [1]
    assert "past the limit of 2 GiB" in found[1]
    with pytest.raises(RowsError, match="past the limit"):
        Block.frame(untouched_strings(2**31))


def test_sizing_records_reads_no_bytes_of_a_binary_column():
    unreadable = pa.py_buffer(mmap.mmap(-1, 30, prot=0))  # a read would end the process
    offsets = pa.py_buffer(np.array([0, 10, 11, 30], np.int32))
    stand_in = pa.Array.from_buffers(pa.binary(), 3, [None, offsets, unreadable])
    codec = Codec(Schema((Feature("n", pa.int64(), required=True), Feature("x", pa.binary()))))
    real = pa.record_batch({"n": [1, 2, 300], "x": [bytes(10), bytes(1), bytes(19)]})
    found = codec.record_offsets(real.set_column(1, "x", stand_in))
    assert found.tolist() == codec.encode(real).offsets.tolist()
    with pytest.raises(RowsError) as caught:
        codec.record_offsets(pa.record_batch({"n": [1, None, 3], "x": stand_in}))
    assert [fault.row for fault in caught.value.faults] == [1]


def test_a_column_too_long_for_its_offsets_is_an_error():
    with pytest.raises(DataError, match="2,147,483,648 list items in one column"):
        nest(pa.list_(pa.null()), np.array([0, 2**31]), pa.nulls(0), None)
    decoded = DecodedSink(0, 0, 2**31, *[None] * 9)
    with pytest.raises(DataError, match="2,147,483,648 bytes in one column"):
        decoded.array(pa.binary(), value_type(pa.binary()))


@pytest.mark.parametrize("offsets", [[0, 9, 3], [0, -5, 3], [0, 2**31 - 1, 3]])
@pytest.mark.parametrize("type", [pa.string(), LIST], ids=str)
def test_damaged_arrow_offsets_are_not_followed(type, offsets):
    buffers = [None, pa.py_buffer(np.array(offsets, np.int32))]
    if type == LIST:
        array = pa.Array.from_buffers(type, 2, buffers, children=[pa.array([1, 2, 3], pa.int8())])
    else:
        array = pa.Array.from_buffers(type, 2, [*buffers, pa.py_buffer(b"abc")])
    with pytest.raises(DataError, match="damaged"):
        Codec(Schema((Feature("x", type),))).encode(pa.record_batch({"x": array}))


def test_a_batch_must_have_the_schemas_names_and_types():
    codec = Codec(Schema((Feature("x", pa.int32()),)))
    with pytest.raises(DataError, match='column "x": expected int32, found int64'):
        codec.encode(pa.record_batch({"x": [1]}))
    with pytest.raises(DataError, match='columns "x", found "y"'):
        codec.encode(pa.record_batch({"y": pa.array([1], pa.int32())}))


def nested(depth, value=1):
    if not depth:
        return pa.int8(), value
    type, value = nested(depth - 1, value)
    return pa.list_(type), [value]


def test_nesting_up_to_the_limit_works():
    type, value = nested(MAX_DEPTH)
    codec, batch = (
        Codec(Schema((Feature("x", type),))),
        pa.record_batch({"x": pa.array([value], type)}),
    )
    assert codec.decode(codec.encode(batch)).equals(batch)


STRUCT = pa.struct({"b": pa.int8()})
REFUSED = [
    ([Feature("x", pa.null(), required=True)], "cannot be required"),
    ([Feature("x", pa.month_day_nano_interval())], 'column "x": a record cannot hold month_day'),
    ([Feature("x", pa.list_(pa.dense_union([])))], 'column "x": a record cannot hold dense_union'),
    ([Feature("x", nested(MAX_DEPTH + 1)[0])], 'column "x": it nests deeper than the limit of 32'),
    ([Feature("a", STRUCT), Feature("a/b", LIST)], 'columns "a" and "a/b" would both be stored as'),
    ([Feature("a", LIST), Feature("b", LIST, key="a$nulls_1")], 'stored as "a$nulls_1"'),
    ([Feature("x", pa.struct([*STRUCT, *STRUCT]))], 'two fields of "x" would both be stored'),
    ([Feature("x", LIST), Feature("x", LIST, key="y")], 'two columns are named "x"'),
    ([Feature("x", LIST, sequence=True)], "needs --record sequence"),
    ([Feature("x", STRUCT, Tensor("int8", ()))], "cannot be a tensor"),
    ([Feature("x", LIST, Tensor("int16", (None,)))], 'cannot be a tensor of "int16"'),
    ([Feature("x", LIST, Tensor("int8", (1, 2)))], "cannot be a tensor of shape [1, 2]"),
    ([Feature("x", pa.list_(pa.int8(), 3), Tensor("int8", (2,)))], "a tensor of shape [2]"),
    ([Feature("x", pa.fixed_shape_tensor(pa.int8(), [2, 3], permutation=[1, 0]))], "permuted"),
]


@pytest.mark.parametrize(("features", "message"), REFUSED, ids=[case[1] for case in REFUSED])
def test_a_schema_that_no_record_can_hold_is_refused_by_name(features, message):
    with pytest.raises(DataError) as caught:
        Codec(Schema(tuple(features)))
    assert message in str(caught.value)


def test_raw_records_take_one_column_of_bytes():
    with pytest.raises(DataError, match=r'found "x" \(int8\)'):
        Codec(Schema((Feature("x", pa.int8()),), "raw"))
