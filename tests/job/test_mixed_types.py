"""Records of one type that join a dataset of another keep their values, or are refused."""

from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from itertools import permutations

import pyarrow as pa
import pytest

import tfshard
from support import foreign
from support.jobs import columns, manifest_of, text_file
from support.steps import convert

MOMENT = datetime(2026, 1, 2, 3, 4, 5)
FAMILIES = {
    "moments": [
        (MOMENT, pa.timestamp("s")),
        (MOMENT, pa.timestamp("ms")),
        (MOMENT.replace(tzinfo=UTC), pa.timestamp("ms", "UTC")),
        (date(2026, 1, 2), pa.date32()),
        (date(2026, 1, 2), pa.date64()),
    ],
    "times": [(time(1, 2), pa.time32("s")), (time(1, 2), pa.time64("us"))],
    "durations": [(timedelta(1), pa.duration("s")), (timedelta(1), pa.duration("us"))],
    "lists": [([MOMENT], pa.list_(pa.timestamp(unit))) for unit in ("s", "us")],
    "structs": [({"at": MOMENT}, pa.struct({"at": pa.timestamp(unit)})) for unit in ("s", "us")],
    "null items": [
        ([1, 2], pa.list_(pa.field("item", pa.int64(), False))),
        ([1, None], pa.list_(pa.int64())),
    ],
    "nested lists": [
        ([[1, 2], [3, 4]], pa.list_(pa.list_(pa.int64(), 2))),
        ([[1, 2, 3], [4, 5, 6]], pa.list_(pa.list_(pa.int64(), 3))),
        ([[1], [2, 3, 4]], pa.list_(pa.list_(pa.int64()))),
    ],
    "fixed lists": [([1, 2], pa.list_(pa.int64(), 2)), ([], pa.list_(pa.int64()))],
    "null structs": [
        ({"s": {"a": 1}}, pa.struct([pa.field("s", pa.struct({"a": pa.int64()}), False)])),
        ({"s": None}, pa.struct({"s": pa.struct({"a": pa.int64()})})),
    ],
    "numbers": [
        (True, pa.bool_()),
        (-3, pa.int8()),
        (-(2**40), pa.int64()),
        (2**64 - 1, pa.uint64()),
        (Decimal("1.5"), pa.decimal128(5, 1)),
        (Decimal("1.25"), pa.decimal128(5, 2)),
    ],
}
LAYOUTS = {"null items", "fixed lists", "null structs"}  # of two types, one holds less


def dataset(folder, value, type, **options):
    path = folder.with_suffix(".arrow")
    table = pa.table({"x": pa.array([value], type)})
    with pa.ipc.new_file(path, table.schema) as out:
        out.write(table)
    convert(path, folder, **options)
    return folder


@pytest.mark.parametrize("append", [False, True], ids=["merged", "appended"])
@pytest.mark.parametrize("family", FAMILIES)
def test_no_value_changes(tmp_path, family, append):
    changed, kept = [], 0
    for number, (first, second) in enumerate(permutations(FAMILIES[family], 2)):
        a, b = dataset(tmp_path / f"a{number}", *first), dataset(tmp_path / f"b{number}", *second)
        output = a if append else tmp_path / f"out{number}"
        try:
            convert(b if append else [a, b], output, append=append)
        except tfshard.DataError:
            continue
        if manifest_of(output).schema.record == "raw":
            assert "untyped" in manifest_of(output).warnings[0]
        elif (found := columns(output)["x"]) != [first[0], second[0]]:
            changed.append((str(first[1]), str(second[1]), found))
        else:
            kept += 1
    assert changed == []
    assert kept >= (1 if append and family in LAYOUTS else 2)


@pytest.mark.parametrize("swapped", [False, True])
@pytest.mark.parametrize(
    ("value", "type", "schema"),
    [
        ("abc", pa.string(), "features:\n- {name: x, tensor: true}"),
        ([1, 2], pa.list_(pa.int64()), "features:\n- {name: x, tensor: true}"),
        (2, pa.int64(), "features:\n- {name: x, key: k}"),
        ([1, 2], pa.list_(pa.int64()), "record: sequence\nfeatures:\n- {name: x, sequence: false}"),
    ],
)
def test_an_append_stores_a_value_in_the_datasets_way(tmp_path, value, type, schema, swapped):
    record = "sequence" if "record" in schema else "example"
    a = dataset(tmp_path / "a", value, type, record=record)
    b = dataset(tmp_path / "b", value, type, schema=text_file(tmp_path / "s.yaml", schema))
    a, b = (b, a) if swapped else (a, b)
    convert(b, a, append=True)
    assert columns(a)["x"] == [value, value]


def test_plain_files_beside_a_dataset_count_in_the_declared_unit(tmp_path):
    a = dataset(tmp_path / "a", timedelta(seconds=5), pa.duration("ms"))
    foreign.write(plain := tmp_path / "plain.tfrecord", [foreign.example(x=3000)])
    schema = text_file(tmp_path / "s.yaml", "features:\n- {name: x, type: 'duration[s]'}")
    convert([a, plain], tmp_path / "out", schema=schema)
    assert columns(tmp_path / "out")["x"] == [timedelta(seconds=5), timedelta(seconds=3000)]


@pytest.mark.parametrize("append", [False, True], ids=["declared", "appended"])
def test_inputs_need_only_fit_the_outputs_type(tmp_path, append):
    inputs = [dataset(tmp_path / "b", -3, pa.int64()), dataset(tmp_path / "c", 5, pa.uint64())]
    schema = text_file(tmp_path / "s.yaml", "features:\n- {name: x, type: int64}")
    if append:
        convert(inputs, dataset(tmp_path / "out", 1, pa.int64()), append=True)
    else:
        convert(inputs, tmp_path / "out", schema=schema)
    assert columns(tmp_path / "out")["x"][-2:] == [-3, 5]
