import datetime as dt
import random
from collections import Counter
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest

from support.strategies import odd_array, random_type, random_value
from tfshard.checks.distance import distance, noise

pytestmark = pytest.mark.filterwarnings("error")

NAN = float("nan")


def between(a, b, type=None):
    a, b = (own if isinstance(own, pa.Array) else pa.array(own, type) for own in (a, b))
    assert distance(a, b) == distance(b, a)
    return distance(a, b)


def largest_gap(a, b):
    """By brute force: the largest difference in the share of one of the documented sets."""
    cuts = [x for x in (*a, *b) if x is not None and x == x]
    sets = [lambda x: x is None, lambda x: x != x]
    sets += [lambda x, cut=cut: x is not None and x <= cut for cut in cuts]
    sets += [lambda x, cut=cut: x is not None and x >= cut for cut in cuts]
    return max(abs(sum(map(has, a)) / len(a) - sum(map(has, b)) / len(b)) for has in sets)


def total_variation(a, b):
    x, y = Counter(a), Counter(b)
    return sum(abs(x[value] / len(a) - y[value] / len(b)) for value in x | y) / 2


@pytest.mark.parametrize("seed", range(30))
def test_numbers_get_the_largest_gap_between_their_distributions(seed):
    rng = random.Random(seed)
    odd = [None, NAN, float("inf"), -float("inf"), -0.0][: seed % 6]
    pool = [rng.randrange(-9, 9) / 2 for _ in range(12)] + odd
    a, b = (rng.choices(pool, k=rng.randrange(1, 60)) for _ in "ab")
    assert between(a, b, pa.float32()) == pytest.approx(largest_gap(a, b), abs=1e-6)


@pytest.mark.parametrize(
    "pool", [["a", "bb", "", None], [True, False, None], [b"\xff", b"\0"]], ids=str
)
def test_a_few_categories_get_their_total_variation(pool):
    rng = random.Random(0)
    for _ in range(20):
        a, b = (rng.choices(pool, [1 + 3 * rng.random() for _ in pool], k=300) for _ in "ab")
        assert between(a, b) == pytest.approx(total_variation(a, b), abs=1e-6)


@pytest.mark.parametrize("kinds", [50, 500])
def test_many_categories_that_are_partly_replaced_are_found(kinds):
    a = [f"{at % kinds:05}" for at in range(10_000)]
    b = [f"{at % kinds + kinds * 3 // 10:05}" for at in range(10_000)]
    assert between(a, b) == pytest.approx(total_variation(a, b), abs=0.01)


def test_rare_values_count_for_most_of_their_distance():
    rng = np.random.default_rng(0)
    a, b = (texts(rng.integers(start, start + 2000, 10_000)) for start in (1000, 2000))
    assert 0.4 < between(a, b) < 0.5  # the distributions are 0.5 apart


def texts(numbers):
    return pa.array(numbers).cast(pa.string())


def lists(rng, count, items):
    offsets = np.cumsum([0, *rng.zipf(1.7, count).clip(1, 500)])
    owners = np.repeat(np.arange(count), np.diff(offsets))
    return pa.ListArray.from_arrays(offsets, items(rng.integers(1000, 9999, count)[owners]))


DRAWS = {
    "normal": lambda rng, n: pa.array(rng.normal(size=n), mask=rng.random(n) < 0.1),
    "unique text": lambda rng, n: texts(rng.integers(2**40, size=n)),
    "18 categories": lambda rng, n: texts(rng.integers(18, size=n)),
    "300 sorted categories": lambda rng, n: texts(np.sort(rng.integers(300, size=n))),
    "zipf": lambda rng, n: texts(rng.zipf(1.3, n)),
    "lists that repeat a number": lambda rng, n: lists(rng, n, pa.array),
    "lists that repeat a word": lambda rng, n: lists(rng, n, texts),
}


@pytest.mark.parametrize("name", DRAWS)
@pytest.mark.parametrize("sizes", [(30, 30), (100, 3000), (3000, 3000)], ids=str)
def test_samples_of_one_distribution_stay_within_the_noise(name, sizes):
    rng = np.random.default_rng(0)
    found = [distance(*(DRAWS[name](rng, size) for size in sizes)) for _ in range(15)]
    assert max(found) < noise(*sizes)


def test_text_that_never_repeats_is_compared_by_its_lengths_and_nulls():
    a, b = [f"a{at:04}" for at in range(1000)], [f"b{at:04}" for at in range(1000)]
    assert between(a, b) == 0
    assert between(a, b[:600] + [text + "!" for text in b[600:]]) == 0.4
    assert between(a, b[:750] + [None] * 250) == 0.25
    assert between(a, b[:500] + ["ERROR"] * 500) == 0.5


def test_each_record_weighs_the_same_however_long_its_list():
    assert between([[1], [1], [1], [1] * 1000], [[1], [1], [1], [2] * 1000]) == 0.25


def test_nested_values_differ_by_their_most_distant_part():
    assert between([[1, 1], [1, 1]], [[1, 1], [1]]) == 0.5
    assert between([[1, 1]], [[1, None]]) == 0.5
    assert between([[], []], [[], None], pa.list_(pa.int8())) == 0.5
    assert between([[[1], [1, 1]]], [[[1], [1]]]) == 0.5
    assert between([{"a": 1, "b": "x"}] * 4, [{"a": 1, "b": "x"}] * 3 + [{"a": 1}]) == 0.25
    assert between([{"a": None}] * 2, [{"a": None}, None]) == 0.5
    scores = pa.map_(pa.string(), pa.int8())
    assert between([{"a": 1, "b": 1}] * 4, [{"a": 1, "c": 1}] * 4, scores) == 0.5


def test_large_tensors_are_thinned_without_missing_a_channel():
    pixels = np.random.default_rng(0).integers(100, size=(100, 40, 100, 3), dtype="u1")
    brighter = pixels + np.array([0, 0, 100], "u1")
    a, b = map(pa.FixedShapeTensorArray.from_numpy_ndarray, (pixels, brighter))
    assert between(a, b) == pytest.approx(1 / 3, abs=0.01) and between(a, a) == 0


def test_equal_values_of_other_types_are_near():
    day = dt.datetime(2026, 1, 31)
    grid = pa.FixedShapeTensorArray.from_numpy_ndarray(np.array([[[1, 2]]]))
    alike = [
        (pa.array([0.1, 2], pa.float32()), pa.array([0.1, 2])),
        (pa.array([Decimal("0.3")]), pa.array([0.3])),
        (pa.array([1, 2], pa.uint8()), pa.array([1.0, 2.0])),
        (pa.array([day.date()]), pa.array([day], pa.timestamp("ns", "UTC"))),
        (pa.array(["ab", "ab"]), pa.array([b"ab", b"ab"], pa.binary(2))),
        (pa.array([[1]]), pa.array([1])),
        (grid, pa.array([{"data": [1, 2], "shape": [1, 2]}])),
        (pa.nulls(3), pa.array([None], pa.list_(pa.string()))),
    ]
    assert [between(a, b) for a, b in alike] == [0] * len(alike)
    assert between([1, None], ["1", None]) == 0.5
    assert between([2**62], [2**62 + 1]) == 1


@pytest.mark.parametrize("seed", range(150))
def test_any_columns_are_at_0_from_themselves_and_within_1_of_others(seed):
    rng = random.Random(seed)
    type = random_type(rng)
    a, b, c = (
        odd_array(rng, own, [random_value(rng, own) for _ in range(rng.randrange(1, 20))])
        for own in (type, type, random_type(rng))
    )
    assert between(a, a) == 0
    for other in (b, c):
        assert (
            abs(a.null_count / len(a) - other.null_count / len(other)) <= between(a, other) + 1e-6
        )
        assert between(a, other) <= 1
