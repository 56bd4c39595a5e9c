"""`pad=` gives a struct's fields padded columns of their own."""

import numpy as np
import pyarrow as pa
import pytest

import tfshard
from support.datasets import write_dataset
from support.frameworks import plain, random_batch

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

ITEM = pa.struct({"n": pa.int32(), "ids": pa.list_(pa.int16()), "word": pa.string()})


def padded(folder, pad, size=99):
    return next(tfshard.open(folder).batches(size, pad=pad))


def test_lists_in_structs_and_structs_in_lists_are_padded(tmp_path):
    encoded = [{"ids": [1, 2], "n": 5, "deep": {"x": [0.5]}}, None]
    turns = [[{"role": "a", "ids": [7]}], [{"role": "b", "ids": []}, {"role": "c", "ids": [8, 9]}]]
    write_dataset(tmp_path, pa.record_batch({"text": encoded, "turns": turns}))
    batch = padded(tmp_path, -2)
    assert (batch.pop("text")[0]["n"], batch.pop("turns")[1][1]["role"]) == (5, "c")
    assert {name: column.tolist() for name, column in batch.items()} == {
        "text/ids": [[1, 2], [-2, -2]],
        "text/ids_length": [2, -1],
        "text/deep/x": [[0.5], [-2]],
        "text/deep/x_length": [1, -1],
        "turns/role": [["a", ""], ["b", "c"]],
        "turns/role_length": [1, 2],
        "turns/ids": [[[7, -2], [-2, -2]], [[-2, -2], [8, 9]]],
        "turns/ids_length": [1, 2],
        "turns/ids_length_2": [[1, 0], [0, 2]],
    }


@pytest.mark.parametrize(
    "type",
    [ITEM, pa.list_(ITEM), pa.list_(ITEM, 2), pa.struct({"a": pa.list_(pa.list_(ITEM, 1))})],
    ids=str,
)
@pytest.mark.parametrize("field", ["ids", "word"])
def test_a_field_is_padded_as_the_same_lists_are_outside_a_struct(tmp_path, type, field):
    def without_structs(value, type):
        if pa.types.is_struct(type):
            key = field if type == ITEM else "a"
            return without_structs(value and value[key], type.field(key).type)
        if not type.num_fields:
            return value, type
        item = without_structs(None, type.value_type)[1]
        items = value and [without_structs(one, type.value_type)[0] for one in value]
        return items, pa.list_(item, getattr(type, "list_size", -1))

    nested = random_batch({"x": type}, rows=30)["x"]
    rows = [without_structs(row, type)[0] for row in nested.to_pylist()]
    flat = pa.array(rows, without_structs(None, type)[1])
    write_dataset(tmp_path, pa.record_batch({"x": nested, "flat": flat}))
    name = f"x/a/{field}" if type.num_fields == 1 and pa.types.is_struct(type) else f"x/{field}"
    for batch in tfshard.open(tmp_path).batches(7, pad=3):
        suffixes = [key.removeprefix("flat") for key in batch if key.startswith("flat")]
        assert (name in batch) == ("flat_length" in batch)
        for suffix in suffixes if name in batch else ():
            assert plain(batch[name + suffix]) == plain(batch["flat" + suffix])


def test_a_mapping_names_a_field_or_its_whole_struct(tmp_path):
    structs = [{"a": [1], "b": ["x"], "n": 1}, {"a": [], "b": [], "n": 2}]
    write_dataset(tmp_path, pa.record_batch({"s": structs, "s/a_length": [8, 9]}))
    batch = padded(tmp_path, {"s/a": 7})
    assert list(batch) == ["s", "s/a", "s/a_length_", "s/a_length"]
    assert batch["s/a"].tolist() == [[1], [7]]
    batch = padded(tmp_path, {"s": 5, "s/b": "?"})
    assert (batch["s/a"].tolist(), batch["s/b"].tolist()) == ([[1], [5]], [["x"], ["?"]])
    for pad, message in (({"s/n": 0}, "is no list"), ({"s/c": 0}, 'no column "s/c"')):
        with pytest.raises(tfshard.UsageError, match=message):
            padded(tmp_path, pad)


def test_a_value_that_a_field_cannot_hold_is_an_error_only_if_it_was_named(tmp_path):
    rows = pa.array([{"a": np.ones(1, "uint8")}, {"a": []}], pa.struct({"a": pa.list_(pa.uint8())}))
    write_dataset(tmp_path, pa.record_batch({"s": rows}))
    with pytest.warns(UserWarning, match='no padded "s/a".*holds uint8'):
        assert list(padded(tmp_path, -1)) == ["s"]
    with pytest.raises(tfshard.UsageError, match='"s/a" holds uint8'):
        padded(tmp_path, {"s": -1})
