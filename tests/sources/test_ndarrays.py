import datetime

import ml_dtypes
import numpy as np
import pyarrow as pa
import pytest

from support.tensor_columns import assert_same_arrays, tensor_of_field, tensors_in
from tfshard.schemas import Tensor
from tfshard.schemas.tensors import ELEMENT_TYPES
from tfshard.sources import ndarrays

NUMBERS = [getattr(ml_dtypes, name, name) for name in ELEMENT_TYPES if name != "string"]
ARRANGED = {
    "plain": lambda a: a,
    "fortran": np.asfortranarray,
    "strided": lambda a: a[::-1, :, ::2],
    "broadcast": lambda a: np.broadcast_to(a[:1, :1], a.shape),
    "big-endian": lambda a: a.astype(a.dtype.newbyteorder(">")) if a.dtype.kind in "iufcU" else a,
}


def table_of(field, array):
    array.validate(full=True)
    return pa.table([array], pa.schema([field]))


@pytest.mark.parametrize("arranged", ARRANGED)
@pytest.mark.parametrize("dtype", [*NUMBERS, "U2", "S2", "T"])
def test_tensors_keep_dtype_shape_and_values(dtype, arranged):
    rows = ARRANGED[arranged](np.arange(24).reshape(2, 3, 4).astype(dtype))
    for column in (ndarrays.array_column("x", rows), ndarrays.tensor_column("x", list(rows))):
        table = table_of(*column)
        assert tensor_of_field(table.field("x")).shape == rows.shape[1:]
        assert_same_arrays(tensors_in(table, "x"), rows)


@pytest.mark.parametrize(
    ("shapes", "shape"),
    [([(2, 3), (0, 3)], (None, 3)), ([(), ()], ()), ([(1,), (1, 1)], None), ([(0,), (0,)], (0,))],
)
def test_the_shape_says_what_varies(shapes, shape):
    tensors = [None, *(np.ones(each, np.int8) for each in shapes)]
    table = table_of(*ndarrays.tensor_column("x", tensors))
    assert tensor_of_field(table.field("x")) == Tensor("int8", shape)
    assert_same_arrays(tensors_in(table, "x"), tensors)


@pytest.mark.parametrize(
    ("rows", "values"),
    [
        (np.array(["a\0b", ""]), ["a\0b", ""]),
        (np.array([b"\0\xff"]), [b"\0\xff"]),
        (np.array([b"a\0"], "V2"), [b"a\0"]),
        (np.array([2**64 - 1], ">u8"), [2**64 - 1]),
        (np.ma.array([1, 2], mask=[True, False]), [None, 2]),
        (np.array(["2026-03", "NaT"], "M8[M]"), [datetime.date(2026, 3, 1), None]),
        (np.array([5], ">M8[h]"), [datetime.datetime(1970, 1, 1, 5)]),
        (np.array([2], "m8[D]"), [datetime.timedelta(2)]),
        (np.array([2], "m8[10ms]"), [datetime.timedelta(milliseconds=20)]),
    ],
)
def test_one_axis_gives_scalars(rows, values):
    assert ndarrays.array_column("x", rows)[1].to_pylist() == values


@pytest.mark.parametrize(
    "rows",
    [
        np.array([1], "M8[ps]"),
        np.array([1], "m8[M]"),
        np.array([2**40], "M8[D]"),
        np.array(["\ud800"]),
        np.array([2**31], np.uint32).view("U1"),
        np.array([["a", b"b"]], object),
        np.array([["a", None]], object),
        np.ma.array([[1, 2]], mask=[[True, False]]),
        np.ones(2, ml_dtypes.float8_e5m2),
    ],
    ids=range(9),
)
def test_what_would_change_is_refused(rows):
    with pytest.raises(ndarrays.UnstorableError):
        ndarrays.array_column("x", rows)
