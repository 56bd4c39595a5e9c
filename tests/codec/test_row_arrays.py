"""The core's arrays for rows are what NumPy's slices give."""

import gc
import math
import re
import sys
import weakref
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tfshard.codec import _core
from tfshard.codec.buffers import offsets_from
from tfshard.codec.objects import to_row_arrays

DTYPES = ["bool", "int8", "uint16", "float32", "int64", "complex128", "datetime64[ms]", "object"]


def row_arrays(values, shapes, as_views):
    """A shape of None stands for a null, which here still has two values."""
    sizes = [2 if shape is None else math.prod(shape) for shape in shapes]
    padded = np.array([[*(shape or ()), 9, 9, 9][:3] for shape in shapes], np.int64).reshape(-1, 3)
    ranks = np.array([-1 if shape is None else len(shape) for shape in shapes], np.int64)
    offsets = offsets_from(np.array(sizes, np.int64))
    return to_row_arrays(values, offsets, padded, ranks, as_views), offsets


@given(
    st.lists(st.none() | st.lists(st.integers(0, 3), max_size=3), max_size=8),
    st.sampled_from(DTYPES),
    st.booleans(),
)
def test_rows_equal_numpys_slices(shapes, dtype, as_views):
    values = np.arange(8 * 27).astype(dtype)
    rows, offsets = row_arrays(values, shapes, as_views)
    assert (rows.dtype, rows.shape) == (object, (len(shapes),))
    for at, (row, shape) in enumerate(zip(rows, shapes, strict=True)):
        if shape is None:
            assert row is None
            continue
        expected = values[offsets[at] : offsets[at + 1]].reshape(shape)
        assert (type(row), row.dtype, row.shape) == (np.ndarray, values.dtype, expected.shape)
        assert row.tolist() == expected.tolist()
        assert row.flags.writeable and row.flags.c_contiguous and row.flags.aligned
        assert row.flags.owndata == (not as_views or dtype == "object")
        assert not any(np.shares_memory(row, other) for other in rows[:at] if other is not None)


@pytest.mark.parametrize("as_views", [False, True])
def test_only_a_view_keeps_the_values_and_only_while_it_lives(as_views):
    values = np.arange(6.0)
    alive = weakref.ref(values)
    row = row_arrays(values, [[2], [4]], as_views)[0][1]
    del values
    gc.collect()
    assert (alive() is not None) == as_views
    assert row.tolist() == [2, 3, 4, 5]
    del row
    assert alive() is None


@pytest.mark.parametrize("as_views", [False, True])
def test_a_dtype_has_its_references_counted(as_views):
    values = np.zeros(100, "timedelta64[3s]")
    before = sys.getrefcount(values.dtype)
    row_arrays(values, [[1]] * 100, as_views)
    after = sys.getrefcount(values.dtype)
    assert after == before


def test_a_numpy_of_another_abi_gets_the_same_rows(monkeypatch):
    monkeypatch.setattr(_core, "fill_rows", lambda *_: False)
    rows, _ = row_arrays(np.arange(7), [[2, 2], None, [], [0]], True)
    assert [row if row is None else row.tolist() for row in rows] == [[[0, 1], [2, 3]], None, 6, []]


def test_the_core_calls_the_places_that_numpys_header_gives():
    header = Path(np.get_include(), "numpy", "__multiarray_api.h").read_text()
    source = Path(_core.__file__).with_name("core").joinpath("py_rows.c").read_text()
    for ours, theirs in {
        "ABI_VERSION": "GetNDArrayCVersion",
        "ARRAY_TYPE": "Type",
        "NEW_FROM_DESCR": "NewFromDescr",
        "SET_BASE": "SetBaseObject",
    }.items():
        place = re.search(rf"#define PyArray_{theirs} .*?PyArray_API\[(\d+)\]", header, re.S)[1]
        assert re.search(rf"API_{ours} = {place}\b", source)


@pytest.mark.parametrize(
    "wrong",
    [
        {"offsets": [0, 5], "shapes": [5]},
        {"offsets": [-1, 3]},
        {"offsets": [4, 0], "shapes": [-4]},
        {"offsets": [0]},
        {"shapes": [3]},
        {"shapes": [-2, -2], "ranks": [2]},
        {"shapes": [2**62 + 1, 4], "ranks": [2]},
        {"shapes": [4] + [1] * 64, "ranks": [65]},
        {"ranks": [2]},
        {"out": np.empty(2, object)},
        {"out": np.zeros(1, object)},
        {"out": np.zeros(1, np.int64)},
        {"values": bytearray(32)},
        {"values": np.arange(8)[::2]},
        {"values": np.frombuffer(bytes(32), np.int64)},
    ],
)
def test_the_core_trusts_no_argument(wrong):
    def fill(**changed):
        sound = {"out": np.empty(1, object), "values": np.arange(4)}
        given = sound | {"offsets": [0, 4], "shapes": [4], "ranks": [1]} | changed
        return _core.fill_rows(*(np.array(a) if type(a) is list else a for a in given.values()), 1)

    assert fill()
    with pytest.raises(ValueError):
        fill(**wrong)
