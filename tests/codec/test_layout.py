import json
import re
from pathlib import Path

import pyarrow as pa
import pytest

from tfshard.codec import Codec
from tfshard.codec.messages import Example
from tfshard.schemas import Feature, Schema, Tensor
from tfshard.schemas.layout import leaves
from tfshard.schemas.type_names import parse_type

PAGE = (Path(__file__).parents[2] / "docs" / "types.md").read_text(encoding="utf-8")
EXAMPLES = PAGE.split("| Type of `x` | Value | Record |")[1].split("\n\n")[0].splitlines()[2:]


def records(columns):
    batch = pa.record_batch(columns)
    codec = Codec(Schema(tuple(Feature(field.name, field.type) for field in batch.schema)))
    return codec.encode(batch).payloads().to_pylist()


@pytest.mark.parametrize("line", EXAMPLES)
def test_records_have_the_documented_layout(line):
    type, value, *keys = re.findall("`(.*?)`", line)
    type, value = parse_type(type), json.loads(value)
    if pa.types.is_map(type):
        value = list(map(tuple, value))
    (record,) = records({"x": pa.array([value], type)})
    found = Example.FromString(record).features.feature
    assert {f"{key}: {list(found[key].int64_list.value)}" for key in found} == set(keys)


def test_the_documented_parser_reads_the_records(tf):
    exec(re.search("```python\n(.*?)```", PAGE, re.DOTALL)[1], names := {})
    rows = {"x": [[[1, 2], []]], "boxes": [[[1.0, 2.0, 3.0, 4.0]]]}
    boxes = pa.array(rows["boxes"], parse_type("list<list<float32, 4>>"))
    parsed = tf.io.parse_example(records(rows | {"boxes": boxes}), names["features"])
    assert {key: ragged.to_list() for key, ragged in parsed.items()} == rows


def test_leaves_say_how_to_parse_each_key():
    type = parse_type("struct<id: uint8, rows: list<list<list<float64 not null, 2> not null>>>")
    described = [
        (leaf.key, leaf.role, leaf.kind, leaf.count, leaf.partitions, leaf.tensor, leaf.optional)
        for leaf in leaves(Feature("x", type, key="k"))
    ]
    lengths = "k/rows$row_lengths_1"
    assert described == [
        ("k/id", "values", "int64", 1, (), None, False),
        ("k/rows", "values", "bytes", None, (lengths, 2), Tensor("float64", (None,)), False),
        (lengths, "row_lengths", "int64", None, (), None, False),
        ("k/rows$nulls_1", "nulls", "int64", None, (), None, True),
        ("k$nulls_0", "nulls", "int64", None, (), None, True),
    ]
