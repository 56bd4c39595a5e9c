import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tfshard.codec.measure import measure_columns
from tfshard.codec.part_means import measure_part_means
from tfshard.schemas import Feature

VALUES = {
    pa.float32(): st.floats(width=32),
    pa.float64(): st.floats(),
    pa.int8(): st.integers(-128, 127),
    pa.uint64(): st.integers(0, 2**64 - 1),
    pa.bool_(): st.booleans(),
    pa.list_(pa.float64()): st.lists(st.floats() | st.none(), max_size=3),
}


@pytest.mark.parametrize("type", VALUES, ids=str)
@given(data=st.data())
def test_each_part_has_the_mean_that_it_has_alone(type, data):
    parts = data.draw(st.lists(st.lists(VALUES[type] | st.none(), max_size=20), max_size=5))
    feature = Feature("x", type)
    alone = [measure_columns([feature], [pa.array(p, type)], [0], [None])["x"] for p in parts]
    joined = pa.array([None, *(value for part in parts for value in part)], type)[1:]
    bounds = np.cumsum([0, *map(len, parts)]).tolist()
    expected = [(each.count, each.mean) for each in alone if each.count]
    assert measure_part_means(feature, joined, bounds) == expected


@pytest.mark.parametrize("bounds", [[], [0, 3], [-1, 1], [2, 1]])
def test_bounds_outside_the_values_are_refused(bounds):
    with pytest.raises(ValueError, match="the core expected"):
        measure_part_means(Feature("x", pa.int64()), pa.array([1, 2]), bounds)
