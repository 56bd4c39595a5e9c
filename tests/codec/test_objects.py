import sys

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tfshard.codec import _core
from tfshard.codec.objects import to_objects


@given(st.lists(st.none() | st.text(max_size=80) | st.text("a\0", max_size=3)), st.integers(0, 9))
def test_values_equal_pyarrows(values, start):
    for kind in (pa.string(), pa.large_string(), pa.binary(), pa.large_binary()):
        array = pa.array(values, kind).slice(start)
        assert to_objects(array).tolist() == array.to_pylist()


def test_more_values_than_are_kept_stay_apart():
    values = [f"{i:x}".ljust(i % 19, "\0") for i in range(200_000)]
    for kind in (pa.string(), pa.binary(), pa.string()):
        array = pa.array(values, kind)
        assert to_objects(array).tolist() == array.to_pylist()


def test_a_shared_value_has_its_references_counted():
    array = pa.array(["shared"] * 10 + ["the end of the data"])
    shared = to_objects(array)[0]
    before = sys.getrefcount(shared)
    found = to_objects(array)
    assert sys.getrefcount(shared) == before + 10
    del found
    assert sys.getrefcount(shared) == before


def test_without_the_cache_equal_values_are_separate_objects():
    array = pa.array(["shared", "shared", "the end of the data"])
    _core.use_string_cache(False)
    try:
        first, second, _ = to_objects(array)
    finally:
        _core.use_string_cache(True)
    assert first == second and first is not second


@pytest.mark.parametrize(
    ("out", "offsets"),
    [
        (np.empty(1, object), [0, 3]),
        (np.empty(1, object), [-1, 1]),
        (np.empty(1, object), [2, 1]),
        (np.empty(2, object), [0, 1]),
        (np.zeros(1, np.int64), [0, 1]),
        (np.zeros(1, object), [0, 1]),
    ],
)
def test_the_core_trusts_neither_offsets_nor_output(out, offsets):
    with pytest.raises(ValueError):
        _core.fill_objects(out, b"ab", np.array(offsets), b"", True)


def test_distinct_values_mostly_stay_out_of_the_cache():
    found = to_objects(pa.array([f"once {i}" for i in range(20_000)]))
    counts = [sys.getrefcount(value) for value in found]
    assert 0 < sum(count > min(counts) for count in counts) < 2000


def test_values_that_repeat_after_distinct_ones_are_shared_again():
    values = [f"first {i}" for i in range(5000)] + ["again"] * 5000 + ["the end of the data"]
    found = to_objects(pa.array(values))
    assert found.tolist() == values
    assert len(set(map(id, found[7500:-1]))) == 1


def test_many_categories_come_to_be_shared():
    picks = np.random.default_rng(0).integers(10_000, size=(40, 8192))
    for batch in picks.tolist():
        found = to_objects(pa.array([f"kind {i}" for i in batch]))
    assert len(set(map(id, found))) < 1.05 * len(set(batch))
