import datetime as dt
from decimal import Decimal

import pyarrow as pa
import pytest

from support import steps
from support.jobs import manifest_of
from tfshard.job.record_condition import RecordCondition
from tfshard.storage import Store
from tfshard.where import evaluation
from tfshard.writer.formats.shard_format import shard_format_of

DAYS = [dt.date(2026, 1, day) for day in (1, 2, 3)]
EQUAL_TO_THE_FIRST_TWO = {
    "integers": (pa.array([1, 2**62 + 1, 2**62, None]), ["1", str(2**62 + 1), "2.5"]),
    "floats": (pa.array([-0.0, 0.1, float("nan"), None]), ["0", "0.1"]),
    "decimals": (pa.array([*map(Decimal, ("1.50", "2", "3")), None]), ["1.5", "2"]),
    "text": (pa.array(["a", "", "A", None]), ["'a'", "''"]),
    "dates": (pa.array([*DAYS, None]), ["'2026-01-01'", "'2026-01-02'"]),
    "bools": (pa.array([True, True, False, None]), ["TRUE"]),
}


def matches(folder, column, conditions):
    steps.write(pa.table({"x": column}), folder)
    manifest = manifest_of(folder)
    (block,) = shard_format_of(manifest).read(Store(), str(folder), manifest.shards[0])
    return RecordCondition(conditions, manifest.schema).matches(block).tolist()


@pytest.mark.parametrize("case", EQUAL_TO_THE_FIRST_TWO)
def test_a_record_may_meet_any_condition(tmp_path, case):
    column, values = EQUAL_TO_THE_FIRST_TWO[case]
    found = matches(tmp_path / "ds", column, [f"x = {value}" for value in values])
    assert found == [True, True, False, False]


def test_many_erasures_are_one_test(tmp_path, monkeypatch):
    tests, passing = [], evaluation._passing
    monkeypatch.setattr(evaluation, "_passing", lambda *a: tests.append(a[0]) or passing(*a))
    conditions = [*(f"x = {id}" for id in range(500)), "x IN (600, 601) OR x > 900"]
    found = matches(tmp_path / "ds", [499, 500, 601, 901], conditions)
    assert found == [True, False, True, True] and len(tests) == 2
