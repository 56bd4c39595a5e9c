"""Records of one type that join a dataset of another keep their values, or are refused."""

from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from itertools import permutations

import pyarrow as pa
import pytest

import tfshard
from support.jobs import columns, manifest_of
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
    "numbers": [
        (True, pa.bool_()),
        (-3, pa.int8()),
        (-(2**40), pa.int64()),
        (2**64 - 1, pa.uint64()),
        (Decimal("1.5"), pa.decimal128(5, 1)),
        (Decimal("1.25"), pa.decimal128(5, 2)),
    ],
}


def dataset(folder, value, type):
    path = folder.with_suffix(".arrow")
    table = pa.table({"x": pa.array([value], type)})
    with pa.ipc.new_file(path, table.schema) as out:
        out.write(table)
    convert(path, folder)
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
    assert changed == [] and kept >= 2
