import math
import random
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest

from support.strategies import FLOATS, INTEGERS, odd_array, random_value
from tfshard.codec import Codec, _core
from tfshard.schemas import Feature, Schema, Tensor
from tfshard.schemas.statistics import Statistics
from tfshard.schemas.tensors import shaped_type


def measure(array, **options):
    record = "sequence" if options.get("sequence") else "example"
    codec = Codec(Schema((Feature("x", array.type, **options),), record))
    block, measured = codec.encode_measured(pa.record_batch({"x": array}))
    assert codec.measure(block) == measured
    return measured["x"]


@pytest.mark.parametrize("type", [*INTEGERS, *FLOATS, pa.bool_(), pa.timestamp("ns")], ids=str)
def test_numbers_match_plain_python(cpu_level, type):
    rng = random.Random(0)
    rows = [random_value(rng, type) for _ in range(1100)]
    finite = [row for row in rows if row is not None and math.isfinite(row)]
    found = measure(odd_array(rng, type, rows))
    assert (found.nulls, found.count) == (rows.count(None), len(finite))
    assert (found.min, found.max) == (min(finite), max(finite))
    assert found.mean == pytest.approx(math.fsum(finite) / len(finite), rel=1e-12)


def test_the_mean_has_the_same_bits_on_every_processor(cpu_level):
    array = pa.array(np.random.default_rng(0).standard_normal(5000) * 1e9)
    found = measure(array)
    _core.limit_cpu_level(0)
    assert measure(array) == found


def numbers(count, least, most, mean):
    return {"count": count, "min": least, "max": most, "mean": mean}


def lengths(least, most, total):
    return {"min_length": least, "max_length": most, "total_length": total}


MATRICES = pa.array([[[1, 2], [3, 6]], None, []])
CASES = [
    (pa.array([np.nan, -np.inf, -1.0, None]), {}, {"nulls": 1, "nans": 1} | numbers(1, -1, -1, -1)),
    (pa.array([np.nan]), {}, {"nans": 1}),
    (pa.array([1.5e308] * 3), {}, numbers(3, 1.5e308, 1.5e308, 1.5e308)),
    (pa.array([2**64 - 1], pa.uint64()), {}, numbers(1, 2**64 - 1, 2**64 - 1, 2.0**64)),
    (pa.array([Decimal("1.5"), Decimal("2.5")]), {}, numbers(2, 1.5, 2.5, 2)),
    (pa.array(["é", None, "abc"]), {}, {"nulls": 1} | lengths(2, 3, 5)),
    (pa.array([["abc"], []]), {}, lengths(0, 1, 1)),
    (pa.array([[5, None, 7], None]), {}, {"nulls": 1} | numbers(2, 5, 7, 6) | lengths(3, 3, 3)),
    (MATRICES, {}, {"nulls": 1} | numbers(4, 1, 6, 3) | lengths(0, 2, 2)),
    (MATRICES, {"sequence": True}, {"nulls": 1} | numbers(4, 1, 6, 3) | lengths(0, 2, 2)),
    (
        MATRICES,
        {"tensor": Tensor("int64", (None, 2))},
        {"nulls": 1} | numbers(4, 1, 6, 3) | lengths(0, 4, 4),
    ),
    (
        pa.array([{"data": [1, 3], "shape": [1, 2]}, None], shaped_type(pa.int8())),
        {"tensor": Tensor("int8", None)},
        {"nulls": 1} | numbers(2, 1, 3, 2) | lengths(2, 2, 2),
    ),
    (pa.array([{"a": 1}, None]), {}, {"nulls": 1}),
    (pa.nulls(2), {}, {"nulls": 2}),
    (pa.array([], pa.string()), {}, {}),
]


@pytest.mark.parametrize(("array", "options", "expected"), CASES)
def test_each_kind_of_feature_has_its_statistics(array, options, expected):
    found = measure(array, **options)
    assert found == Statistics(bytes=found.bytes, null_items=found.null_items, **expected)


PAIRS = pa.list_(pa.string(), 2)


@pytest.mark.parametrize(
    ("array", "options", "expected"),
    [
        (pa.array(["a", None]), {}, None),
        (pa.array([{"a": None}, None], pa.struct({"a": pa.int8()})), {}, None),
        (MATRICES, {"tensor": Tensor("int64", (None, 2))}, None),
        (pa.array([["a"], None]), {}, {}),
        (pa.array([[None], [1, None, None]]).slice(1), {}, {"x": 2}),
        (pa.array([["a", "b"], None], PAIRS), {}, {}),
        (pa.array([[["a", None], None]], pa.list_(PAIRS)), {}, {"x": 3}),
        (pa.array([[["a"], None]]), {}, {}),
        (pa.array([[{"a": "b", "c": None}, None, {"a": "", "c": 1}]]), {}, {"x/a": 1, "x/c": 2}),
        (pa.array([[("a", None)]], pa.map_(pa.string(), pa.bool_())), {}, {"x/value": 1}),
        (pa.array([["a", None], None]), {"sequence": True, "key": "y"}, {"y": 1}),
        (pa.array([[[1], None]]), {"sequence": True, "tensor": Tensor("int64", (1,))}, {"x": 1}),
    ],
)
def test_nulls_inside_lists_are_counted_by_key(array, options, expected):
    assert measure(array, **options).null_items == expected


def test_a_sum_knows_its_null_items_only_if_every_part_with_values_does():
    counted = Statistics(bytes=9, null_items={"x": 1})
    assert (counted + counted).null_items == {"x": 2}
    for other, expected in ((Statistics(nulls=5), {"x": 1}), (Statistics(bytes=9), None)):
        assert (counted + other).null_items == (other + counted).null_items == expected


def test_the_features_bytes_add_up_to_the_records():
    batch = pa.record_batch({"a": [1, None], "b": [[None, "x"], []], "c": [{"d": 0.5}, None]})
    codec = Codec(Schema(tuple(Feature(f.name, f.type) for f in batch.schema)))
    block, measured = codec.encode_measured(batch)
    frame, features_head = 16, 2
    assert measured["a"].bytes == len(b"\n\n\n\x01a\x12\x05\x1a\x03\n\x01\x01")
    assert sum(one.bytes for one in measured.values()) == block.nbytes - 2 * (frame + features_head)
