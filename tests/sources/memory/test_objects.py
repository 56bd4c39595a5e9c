import dataclasses
import datetime
import enum
import io
import itertools
from decimal import Decimal
from typing import NamedTuple

import ml_dtypes
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from support.tensor_columns import assert_same_arrays, tensor_of_field, tensors_in
from tfshard.errors import DataError, UsageError
from tfshard.schemas import Tensor
from tfshard.schemas.conform import align
from tfshard.schemas.widening import merge_columns
from tfshard.sources.memory.objects import to_batches

NOON = datetime.datetime(2026, 1, 1, 12)
COLUMNS = {"n": [1, 2, 3], "s": ["a", None, ""]}
ROWS = pa.table(COLUMNS).to_pylist()


class Named(NamedTuple):
    n: int
    s: str


@dataclasses.dataclass
class Data:
    n: int
    s: str


class Colour(enum.StrEnum):
    RED = "red"


def table_of(data, batch_bytes=1 << 20):
    batches = list(to_batches(data, batch_bytes))
    schema = merge_columns((("data", batch.schema) for batch in batches), missing_ok=True)
    aligned = []
    for batch in batches:
        batch.validate(full=True)
        batch, faults = align(batch, schema, 1)
        assert not faults
        aligned.append(batch)
    return pa.Table.from_batches(aligned, schema)


def rows_of(*values):
    return [{"x": value} for value in values]


sizes = pytest.mark.parametrize("size", [1, 1 << 20])

FORMS = {
    "table": lambda: pa.table(COLUMNS),
    "batch": lambda: pa.record_batch(COLUMNS),
    "reader": lambda: pa.table(COLUMNS).to_reader(2),
    "pandas": lambda: pd.DataFrame(COLUMNS),
    "pandas objects": lambda: pd.DataFrame(COLUMNS, dtype=object),
    "pandas categories": lambda: pd.DataFrame(COLUMNS, dtype="category"),
    "polars": lambda: pl.DataFrame(COLUMNS),
    "lists": lambda: COLUMNS,
    "arrays": lambda: {"n": np.array(COLUMNS["n"]), "s": np.array(COLUMNS["s"])},
    "series": lambda: {"n": pl.Series(COLUMNS["n"]), "s": pd.Series(COLUMNS["s"])},
    "arrow arrays": lambda: {"n": range(1, 4), "s": pa.array(COLUMNS["s"])},
    "dicts": lambda: iter(ROWS),
    "named tuples": lambda: (Named(**row) for row in ROWS),
    "dataclasses": lambda: [Data(**row) for row in ROWS],
    "a mixture": lambda: [ROWS[0], pd.DataFrame(ROWS[1:2]), pa.Table.from_pylist(ROWS[2:])],
}


@sizes
@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_rows(form, size):
    assert table_of(FORMS[form](), size).to_pylist() == ROWS


@pytest.mark.parametrize("form", ["table", "pandas", "pandas objects", "polars"])
def test_a_table_without_rows_keeps_its_columns(form):
    table = table_of(FORMS[form]()[:0])
    assert (table.column_names, table.num_rows) == (["n", "s"], 0)


def test_bytes_are_records():
    assert table_of([b"a", bytearray(b"\0")]).to_pydict() == {"record": [b"a", b"\0"]}


@sizes
@pytest.mark.parametrize(
    ("values", "type", "expected"),
    [
        ([None, 1, 2.5], pa.float64(), None),
        ([2**64 - 1, 1], pa.uint64(), None),
        ([np.uint64(2**63), 1], pa.uint64(), None),
        ([np.float32(0.1), None], pa.float32(), None),
        ([np.int8(1), np.int32(2**30)], pa.int32(), None),
        ([np.str_("a"), Colour.RED], pa.string(), ["a", "red"]),
        ([1, pd.NA, pd.NaT, np.ma.masked], pa.int64(), [1, None, None, None]),
        ([pd.Timestamp(1), NOON], pa.timestamp("ns"), None),
        ([pd.Timestamp(1, tz="Asia/Tokyo")], pa.timestamp("ns", "Asia/Tokyo"), None),
        ([pd.Timedelta(1)], pa.duration("ns"), None),
        ([np.datetime64("2026-01-01"), None], pa.date32(), [NOON.date(), None]),
        ([Decimal("1.25"), Decimal(100)], pa.decimal128(5, 2), None),
        ([[], None, (1, None), [0.5]], pa.list_(pa.float64()), [[], None, [1, None], [0.5]]),
        ([{}, None, {"a": 1}], pa.struct({"a": pa.int64()}), [{"a": None}, None, {"a": 1}]),
        ([[np.ones(2, "f4"), np.ones(0, "f4")]], pa.list_(pa.list_(pa.float32())), [[[1, 1], []]]),
        (
            [{"a": np.ones((1, 1), "u1")}],
            pa.struct({"a": pa.list_(pa.list_(pa.uint8()))}),
            [{"a": [[1]]}],
        ),
    ],
)
def test_values_keep_their_meaning(values, type, expected, size):
    column = table_of(rows_of(*values), size)["x"]
    assert (column.type, column.to_pylist()) == (type, expected or values)


def test_keys_may_come_late():
    assert table_of([{}, {"a": 1}, {"b": "x"}]).to_pydict() == {
        "a": [None, 1, None],
        "b": [None, None, "x"],
    }


@sizes
@pytest.mark.parametrize(
    ("usual", "odd", "message"),
    [
        (1, True, "found bool, but earlier values are int64"),
        ("a", b"a", "found binary, but earlier values are string"),
        ("a", float("nan"), "None for a missing value"),
        (1, 2**64, "neither int64 nor uint64"),
        (NOON, NOON.replace(tzinfo=datetime.UTC), "UTC"),
        (NOON, NOON.date(), "found date"),
        (None, datetime.time(1, tzinfo=datetime.UTC), "zone"),
        (Decimal(1), Decimal("NaN"), "cannot be stored"),
        ("a", "\ud800", "cannot be stored"),
        (1, {1}, "a set cannot be stored"),
        ([1, 2], [1, "a"], "found string"),
        ({"a": 1}, {1: 1}, "not text"),
        (np.ones(2, "f4"), np.ones(2, "f8"), "float64 tensor, but earlier rows have.* float32"),
        (np.ones(2), [1.0], "array|no tensor"),
        (np.ones(2), np.ma.array([1.0], mask=True), "masked"),
        (np.array(["a"]), np.array([b"a"]), "bytes|binary"),
    ],
)
def test_an_error_names_row_and_key(usual, odd, message, size):
    with pytest.raises(DataError, match=f'^row 4, key "x": .*({message})'):
        list(to_batches(rows_of(usual, None, usual, odd, usual), size))


def test_an_integer_that_floats_would_round_is_an_error():
    rows = rows_of({"a": [0.5, 1]}, {"a": []}, {"a": [2**53 + 1]})
    with pytest.raises(DataError, match='row 3, key "x/a": "9007199254740993" would change'):
        list(to_batches(rows))


def test_a_value_that_holds_itself_is_refused():
    loop = []
    loop.append(loop)
    with pytest.raises(DataError, match="limit of 32 levels"):
        list(to_batches(rows_of(loop)))


@pytest.mark.parametrize("wrap", [lambda row: row, lambda row: {"by": row}])
def test_keys_that_are_data_are_refused(wrap):
    with pytest.raises(DataError, match="more than 10,000 different keys"):
        list(to_batches(wrap({f"k{n}": n}) for n in itertools.count()))


@sizes
def test_arrays_are_tensors(size):
    tensors = [np.ones((2, 3), "f4"), None, np.zeros((0, 3), "f4")]
    for data in (rows_of(*tensors), {"x": tensors}, pd.DataFrame({"x": tensors})):
        table = table_of(data, size)
        assert tensor_of_field(table.field("x")) == Tensor("float32", (None, 3))
        assert_same_arrays(tensors_in(table, "x"), tensors)


def test_tensorflow_tensors_keep_their_dtypes(tf):
    row = {"b": tf.ones(2, tf.bfloat16), "s": tf.constant([b"a\0"]), "n": tf.constant(3)}
    table = table_of([row])
    for key, tensor in row.items():
        assert_same_arrays(tensors_in(table, key), [tensor.numpy()])


@pytest.mark.full
def test_torch_tensors_keep_their_dtypes():
    import torch

    row = {"g": torch.ones(2, requires_grad=True), "b": torch.full([1], 1.5, dtype=torch.bfloat16)}
    for data in ([row], {key: tensor[None] for key, tensor in row.items()}):
        table = table_of(data)
        assert_same_arrays(tensors_in(table, "g"), [np.ones(2, "f4")])
        assert_same_arrays(tensors_in(table, "b"), [np.array([1.5], ml_dtypes.bfloat16)])


def test_a_generator_may_reuse_its_buffers():
    def rows():
        row = {"t": np.zeros(1, "i8"), "l": [[0]], "b": bytearray(1), "d": {"n": 0}}
        for n in range(3):
            row["t"][0] = row["l"][0][0] = row["b"][0] = row["d"]["n"] = n
            yield row

    table = table_of(rows())
    assert_same_arrays(tensors_in(table, "t"), np.arange(3, dtype="i8")[:, None])
    expected = [{"l": [[n]], "b": bytes([n]), "d": {"n": n}} for n in range(3)]
    assert table.drop_columns("t").to_pylist() == expected


@pytest.mark.parametrize("make", [pa.record_batch, lambda d: pd.DataFrame(d, copy=False)])
def test_a_generator_of_tables_may_reuse_its_buffer(make):
    def tables():
        buffer = np.zeros(1, "i8")
        for buffer[0] in range(3):
            yield make({"x": buffer})

    assert table_of(tables())["x"].to_pylist() == [0, 1, 2]


@pytest.mark.parametrize(
    "value", [b"x" * 50_000, np.ones(50_000, "u1"), [["x" * 50_000]]], ids="bal"
)
def test_batches_are_bounded_by_bytes(value):
    endless = itertools.chain([{"x": None}] * 10, itertools.repeat({"x": value}))
    for data in (endless, {"x": [value] * 99}, pd.DataFrame({"x": [value] * 99})):
        batches = list(itertools.islice(to_batches(data, 200_000), 5))
        assert all(100_000 < batch.nbytes < 260_000 for batch in batches)


def test_a_slice_of_a_polars_frame_leaves_the_other_rows_text_behind():
    texts = [f"{n:0100}" for n in range(5000)]
    frame = pl.DataFrame({"s": texts, "l": [[text] for text in texts]})
    for data in (frame, frame.to_dict()):
        assert max(len(batch.serialize()) for batch in to_batches(data, 50_000)) < 70_000
        assert table_of(data, 50_000).to_pydict() == frame.to_dict(as_series=False)


def test_pandas_nan_is_a_number_among_floats_and_missing_among_objects():
    frame = pd.DataFrame(
        {
            "f": [np.nan],
            "o": pd.Series([np.nan], dtype=object),
            "i": pd.array([pd.NA], "Int64"),
            "t": pd.Series([pd.NaT], dtype="M8[ns]"),
        }
    )
    assert repr(table_of(frame).to_pylist()) == "[{'f': nan, 'o': None, 'i': None, 't': None}]"


FRAME = pd.DataFrame({"a": [5, 6], "b": [7, 8]})


@pytest.mark.parametrize(
    ("frame", "columns"),
    [
        (FRAME[FRAME.a > 0], {"a": [5, 6], "b": [7, 8]}),
        (FRAME[1:], {"index": [1], "a": [6], "b": [8]}),
        (FRAME.set_index("b"), {"b": [7, 8], "a": [5, 6]}),
        (FRAME.set_index("b", drop=False), {"a": [5, 6], "b": [7, 8]}),
        (FRAME.set_index("b", append=True), {"level_0": [0, 1], "b": [7, 8], "a": [5, 6]}),
        (FRAME.set_axis([0, "index"], axis=1)[1:], {"level_0": [1], "0": [6], "index": [8]}),
        (FRAME.groupby("a").agg(["max"]), {"a": [5, 6], "b/max": [7, 8]}),
    ],
)
def test_a_meaningful_index_is_kept(frame, columns):
    assert list(table_of(frame).to_pydict().items()) == list(columns.items())


def test_the_index_of_a_file_read_in_chunks_only_counts_rows():
    chunks = pd.read_csv(io.StringIO("a\n1\n2\n3\n"), chunksize=2)
    assert table_of(chunks).to_pydict() == {"a": [1, 2, 3]}


@pytest.mark.parametrize(
    ("data", "error", "message"),
    [
        ("data.csv", UsageError, "tfshard.convert"),
        (3, UsageError, "found a"),
        (np.ones((2, 2)), UsageError, "needs a name"),
        (pd.Series([1]), UsageError, "needs a name"),
        (pl.Series([1]), UsageError, "no table"),
        ({"a": 1}, UsageError, r"pass \[row\]"),
        ({"a": [1], "b": np.ones(2)}, DataError, '"a" has 1 rows, but "b" has 2'),
        ([{"a": 1}, (1, 2)], DataError, "row 2: .*found a tuple"),
        (FRAME.set_axis(["a", "a"], axis=1), DataError, 'two columns are named "a"'),
    ],
    ids=range(9),
)
def test_what_is_no_table_is_explained(data, error, message):
    with pytest.raises(error, match=message):
        list(to_batches(data))


@pytest.mark.parametrize(
    ("value", "view", "plain"),
    [
        ("a", pa.string_view(), pa.string()),
        (b"a", pa.binary_view(), pa.binary()),
        ([1], pa.list_view(pa.int8()), pa.list_(pa.int8())),
        ([1], pa.large_list_view(pa.int8()), pa.large_list(pa.int8())),
    ],
)
def test_views_are_found_by_the_text_of_their_type_and_cast_away(value, view, plain):
    (batch,) = to_batches(pa.table({"x": pa.array([{"y": value}], pa.struct({"y": view}))}))
    assert batch.schema.types == [pa.struct({"y": plain})]
