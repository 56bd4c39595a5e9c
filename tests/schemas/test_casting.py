import random

import pyarrow as pa
import pytest

from support import strategies
from tfshard.schemas.casting import cast
from tfshard.schemas.type_names import parse_type, type_name
from tfshard.schemas.widening import with_children


def loosened(type):
    """Another type for the same values: all lists are large, and of any length."""
    if isinstance(type, pa.FixedShapeTensorType):
        type = type.storage_type
    if pa.types.is_list(type) or pa.types.is_fixed_size_list(type):
        type = pa.large_list(type.value_field)
    return with_children(type, loosened)


@pytest.mark.parametrize("seed", range(10))
def test_nested_values_survive_a_cast_and_its_way_back(seed):
    rng = random.Random(seed)
    for _ in range(50):
        type = strategies.random_type(rng)
        values = [strategies.random_value(rng, type) for _ in range(6)]
        array = strategies.odd_array(rng, type, values)
        back = cast(cast(array, loosened(type)), type)
        assert back.equals(array), type
        assert parse_type(type_name(type)) == type


@pytest.mark.parametrize("zone", ["Z", " UTC", "UTC", " GMT", " +00:00", " +0000", " -00"])
def test_a_zone_may_be_spelt_as_bigquery_and_others_do(zone):
    texts = pa.array([[f"1970-01-01 00:00:01{zone}", f"1970-01-01T00:00:01.5{zone}", None]])
    times = cast(texts, pa.list_(pa.timestamp("ms", "UTC"))).flatten()
    assert times.cast(pa.int64()).to_pylist() == [1000, 1500, None]


@pytest.mark.parametrize(("text", "zone"), [("03:04:05 UTC", None), ("03:04:05 EST", "UTC")])
def test_a_zone_is_neither_dropped_nor_guessed(text, zone):
    with pytest.raises(pa.ArrowInvalid):
        cast(pa.array([f"2026-01-02 {text}"]), pa.timestamp("us", zone))
