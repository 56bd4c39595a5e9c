import datetime as dt
import pickle
import sys
from decimal import Decimal
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa
import pytest

import tfshard
from support.datasets import write_dataset
from tfshard import DataError, UsageError
from tfshard.schemas import Feature, Schema, Tensor
from tfshard.schemas.tensors import shaped_type


@pytest.fixture
def opened(tmp_path):
    def opened(array, tensor=None, sequence=False, **others):
        features = [Feature("x", array.type, tensor, sequence)]
        features += [Feature(name, other.type) for name, other in others.items()]
        schema = Schema(tuple(features), "sequence" if sequence else "example")
        write_dataset(tmp_path, pa.record_batch({"x": array, **others}), schema, shards=2)
        return tfshard.open(tmp_path)

    return opened


def plain(value):
    if isinstance(value, np.ndarray):
        value = value.tolist()
    if isinstance(value, list | tuple):
        return type(value)(map(plain, value))
    return {k: plain(v) for k, v in value.items()} if isinstance(value, dict) else value


def shaped(arrays, element):
    rows = [None if a is None else {"data": a.ravel().tolist(), "shape": a.shape} for a in arrays]
    return pa.array(rows, shaped_type(element))


SCALARS = [
    (pa.bool_(), True, "object"),
    (pa.int8(), -128, "int8"),
    (pa.uint64(), 2**64 - 1, "uint64"),
    (pa.float16(), 1.5, "float16"),
    (pa.float32(), 0.25, "float32"),
    (pa.float64(), 0.1, "float64"),
    (pa.string(), "é\0", "object"),
    (pa.large_binary(), b"\xff\0\0", "object"),
    (pa.binary(2), b"a\0", "object"),
    (pa.decimal128(9, 2), Decimal("1.10"), "object"),
    (pa.date32(), dt.date(1, 1, 1), "datetime64[D]"),
    (pa.time32("s"), dt.time(1, 2, 3), "timedelta64[s]"),
    (pa.duration("ms"), dt.timedelta(days=-1), "timedelta64[ms]"),
    (pa.timestamp("us"), dt.datetime(2026, 1, 2, 3, 4, 5, 6), "datetime64[us]"),
    (pa.null(), None, "object"),
]


@pytest.mark.parametrize(("kind", "value", "dtype"), SCALARS, ids=str)
def test_scalars_come_back_typed_and_nulls_stay_null(opened, kind, value, dtype):
    ds = opened(pa.array([value, None, value], kind))
    assert [(row["x"], type(row["x"])) for row in (ds[0], ds[2])] == [(value, type(value))] * 2
    assert ds[1] == {"x": None}
    column = ds[:]["x"]
    assert column.dtype == dtype
    assert column.flags.writeable
    expected = dt.timedelta(seconds=3723) if isinstance(value, dt.time) else value
    assert column.tolist() == [expected, None, expected]


def test_a_null_is_never_zero_even_without_its_mask(opened):
    ds = opened(
        pa.array([1, None], pa.int32()), u=pa.array([1, None], "u1"), f=pa.array([1.0, None])
    )
    raw = {name: np.asarray(column)[1] for name, column in ds[:].items()}
    assert (raw["x"], raw["u"]) == (-(2**31), 255)
    assert np.isnan(raw["f"])


def test_masked_batches_behave_as_numpys_own(opened):
    first, second = (batch["x"] for batch in opened(pa.array([1, None, None, 4])).batches(2))
    assert (first.mask.tolist(), second.sum()) == ([False, True], 4)
    assert (first.filled(7).tolist(), first.filled().tolist()) == ([1, 7], [1, -(2**63)])
    first[1], first.fill_value = 2, 9
    assert (first.tolist(), second.filled().tolist()) == ([1, 2], [-(2**63), 4])
    assert pickle.loads(pickle.dumps(second)).tolist() == [None, 4]


def test_a_columns_form_does_not_depend_on_the_batch(opened):
    ds = opened(
        pa.array([1, 2, None, 4]), y=pa.array([[1], [2], [3], [4, 5]]), z=pa.array(range(4))
    )
    for batch in [*ds.batches(2), ds[:1], ds.take([1, 0])]:
        assert type(batch["x"]) is np.ma.MaskedArray
        assert (batch["y"].dtype, batch["y"].ndim) == (object, 1)
        assert type(batch["z"]) is np.ndarray


def test_times_keep_their_zone_their_nanoseconds_and_far_years(opened):
    far, zone = 300_000 * 365 * 86_400, ZoneInfo("Asia/Tokyo")
    ds = opened(
        pa.array([0, far, None], pa.timestamp("s", "Asia/Tokyo")),
        fine=pa.array([1, 2, None], pa.timestamp("ns")),
        days=pa.array([0, 2**31 - 1, None], pa.date32()),
    )
    first, second, third = ds
    assert first["x"] == dt.datetime(1970, 1, 1, 9, tzinfo=zone)
    assert first["x"].utcoffset() == dt.timedelta(hours=9)
    assert (second["x"], second["fine"]) == (np.datetime64(far, "s"), np.datetime64(2, "ns"))
    assert second["days"] == np.datetime64(2**31 - 1, "D")
    assert third == {"x": None, "fine": None, "days": None}
    assert ds[:2]["x"].astype(np.int64).tolist() == [0, far]


@pytest.mark.parametrize(("zone", "minutes"), [("+05:30", 330), ("-08", -480), ("No/Where", 0)])
def test_a_zone_may_be_an_offset_or_unknown(opened, zone, minutes):
    value = opened(pa.array([0], pa.timestamp("ms", zone)))[0]["x"]
    assert (value.timestamp(), value.utcoffset()) == (0, dt.timedelta(minutes=minutes))


@pytest.mark.parametrize("length", [127, 128, 129, 32_767, 32_768])
def test_padding_holds_at_the_limits_of_small_integers(opened, length):
    batch = next(opened(pa.array([[1] * length, [1]])).batches(2, pad=0))
    assert batch["x"].sum(axis=1).tolist() == batch["x_length"].tolist() == [length, 1]


NESTED = [
    pa.array([[1, 2], [], None, [3, None]], pa.list_(pa.int16())),
    pa.array([[True], [False, None], None, []]),
    pa.array([["a", None], [], None, ["b\0"]], pa.large_list(pa.string())),
    pa.array([[[1], []], [None, [2, 3]], None, []]),
    pa.array([[[1, 2]], [], [[3, 4], [5, 6]], None], pa.list_(pa.list_(pa.int8(), 2))),
    pa.array([{"a": 1, "b": {"c": [1]}}, None, {"a": None, "b": None}, {"a": 2, "b": {"c": []}}]),
    pa.array([[{"a": 1}], [], None, [None, {"a": None}]]),
    pa.array([[("k", 1), ("k", 2)], [], None, [("j", None)]], pa.map_(pa.string(), pa.int8())),
]


@pytest.mark.parametrize("array", NESTED, ids=lambda array: str(array.type))
def test_nested_values_come_back_in_rows_and_in_batches(opened, array):
    ds, expected = opened(array), array.to_pylist()
    assert [plain(row["x"]) for row in ds] == expected
    assert [plain(ds[i]["x"]) for i in range(4)] == expected
    assert [plain(value) for batch in ds.batches(3) for value in batch["x"]] == expected


@pytest.mark.parametrize("kind", [pa.list_(pa.int32()), pa.list_(pa.int32(), 2)], ids=str)
def test_lists_of_one_length_are_stacked(opened, kind):
    ds = opened(pa.array([[i, -i] for i in range(9)], kind))
    assert (type(ds[3]["x"]), ds[3]["x"].dtype) == (np.ndarray, "int32")
    last = list(ds.batches(2))[3]["x"]
    assert (last.dtype, last.tolist(), last.flags.writeable) == ("int32", [[6, -6], [7, -7]], True)


def test_a_null_row_of_fixed_shape_is_masked(opened):
    lists = pa.array([[1, 2], None, [3, 4]], pa.list_(pa.int32(), 2))
    tensors = pa.ExtensionArray.from_storage(pa.fixed_shape_tensor(pa.int32(), [2, 1]), lists)
    ds = opened(tensors, Tensor("int32", (2, 1)), y=lists)
    assert ds[1] == {"x": None, "y": None}
    assert ds[:]["y"].tolist() == [[1, 2], [None, None], [3, 4]]
    assert ds[:]["x"].tolist() == [[[1], [2]], [[None], [None]], [[3], [4]]]
    assert ds[1:2]["x"].shape == (1, 2, 1)


def test_tensors_keep_dtype_and_shape(opened):
    arrays = [np.arange(6).reshape(2, 3), np.array(7), None, np.zeros((0, 4), int)]
    ds = opened(shaped(arrays, pa.uint8()), Tensor("uint8", None))
    for found, expected in zip(
        [row["x"] for row in ds] + list(ds[:]["x"]), arrays * 2, strict=True
    ):
        if expected is None:
            assert found is None
        else:
            np.testing.assert_array_equal(found, expected.astype("uint8"), strict=True)
    with pytest.raises(DataError, match="rank 0 and 2"):
        next(ds.batches(4, pad=0))


def test_tensors_of_one_size_stack_only_where_their_shapes_agree(opened):
    arrays = [np.ones(shape, int) for shape in [(2, 3), (2, 3), (2, 3), (3, 2)]]
    ds = opened(shaped(arrays, pa.int64()), Tensor("int64", (None, None)))
    assert [batch["x"].shape for batch in ds.batches(2)] == [(2, 2, 3), (2,)]


def test_complex_and_bfloat16_tensors_are_numbers(opened, monkeypatch):
    rows = pa.array([[np.complex64(1 + 2j).tobytes()]], pa.list_(pa.binary(8)))
    assert opened(rows, Tensor("complex64", (None,)))[0]["x"].tolist() == [1 + 2j]
    ds = opened(pa.array([[b"\xc0\x3f"]], pa.list_(pa.binary(2))), Tensor("bfloat16", (None,)))
    assert (ds[0]["x"].dtype.name, float(ds[0]["x"][0])) == ("bfloat16", 1.5)
    monkeypatch.setitem(sys.modules, "ml_dtypes", None)
    assert (ds[0]["x"].dtype.name, float(ds[0]["x"][0])) == ("float32", 1.5)


def test_padding_gives_lengths_and_tells_null_from_empty(opened):
    ds = opened(
        pa.array([[1, 2], [], None, [3]], pa.list_(pa.int32())),
        words=pa.array([["a"], ["b", "c"], [], []]),
        x_length=pa.array([9, 9, 9, 9]),
    )
    batch = next(ds.batches(4, pad=-5))
    assert batch["x"].dtype == "int32"
    assert plain(batch) == {
        "x": [[1, 2], [-5, -5], [-5, -5], [3, -5]],
        "x_length_": [2, 0, -1, 1],
        "words": [["a", ""], ["b", "c"], ["", ""], ["", ""]],
        "words_length": [1, 2, 0, 0],
        "x_length": [9, 9, 9, 9],
    }
    _, second = ds.batches(2, pad={"words": "<pad>"})
    assert (second["words"].shape, plain(second["x"])) == ((2, 0), [None, [3]])


def test_a_null_item_is_not_mistaken_for_padding(opened):
    batch = next(opened(pa.array([[None, 1], [2]])).batches(2, pad=0))
    assert batch["x"].tolist() == [[None, 1], [2, 0]]


def test_each_ragged_level_of_a_feature_list_has_its_lengths(opened):
    ds = opened(pa.array([[[1], [2, 3]], [], [[4]]]), sequence=True)
    assert plain(next(ds.batches(3, pad=0))) == {
        "x": [[[1, 0], [2, 3]], [[0, 0], [0, 0]], [[4, 0], [0, 0]]],
        "x_length": [2, 0, 1],
        "x_length_2": [[1, 2], [0, 0], [1, 0]],
    }


@pytest.mark.parametrize("form", ["shaped", "lists"])
def test_tensors_are_padded_along_the_axis_that_varies(opened, form):
    arrays = [np.array([[1, 2]]), None, np.array([[3, 4], [5, 6]]), np.zeros((0, 2), int)]
    lists = pa.array(plain(arrays), pa.list_(pa.list_(pa.int64())))
    ds = opened(
        shaped(arrays, pa.int64()) if form == "shaped" else lists, Tensor("int64", (None, 2))
    )
    assert ds[3]["x"].shape == (0, 2)
    assert plain(next(ds.batches(4, pad=9))) == {
        "x": [[[1, 2], [9, 9]], [[9, 9], [9, 9]], [[3, 4], [5, 6]], [[9, 9], [9, 9]]],
        "x_length": [1, -1, 2, 0],
    }


@pytest.mark.parametrize("pad", [-1, 0.5, 256, "a", np.nan, [0], {"x": None}, {"y": 0}, {"z": 0}])
def test_a_pad_that_does_not_fit_is_refused(opened, pad):
    ds = opened(pa.array([[1], []], pa.list_(pa.uint8())), y=pa.array([1, 2]))
    with pytest.raises(UsageError, match="pad: "):
        ds.batches(2, pad=pad)
