from datetime import date, datetime
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest

from support.conditions import rows_meeting
from tfshard.errors import UsageError
from tfshard.where.binding import bind
from tfshard.where.conditions import NEVER, Comparison, IsNull
from tfshard.where.parsing import parse_condition


def bound(text, type):
    return bind(parse_condition(text), pa.schema({"x": type, "s": pa.string()}), "t.csv")


@pytest.mark.parametrize(
    ("text", "type", "operator", "value"),
    [
        ("x > 1.5", pa.int8(), ">=", 2),
        ("x < 1000", pa.int8(), "<=", 127),
        ("x > -5", pa.uint64(), ">=", 0),
        ("x < '1.239'", pa.decimal128(5, 2), "<=", Decimal("1.23")),
        ("x > '2026-01-01 10:00'", pa.date32(), ">=", date(2026, 1, 2)),
        ("x < '9999-01-01'", pa.timestamp("ns"), "<=", 2**63 - 1),
        ("x = TIMESTAMP '1970-01-01 00:00:00.000000007'", pa.timestamp("ns"), "=", 7),
        ("x = '1970-01-01 02:00+02'", pa.timestamp("s", "Asia/Tokyo"), "=", 0),
        ("x > 1e300", pa.float32(), ">=", float("inf")),
    ],
)
def test_a_value_is_fitted_to_its_column_without_changing_the_meaning(text, type, operator, value):
    assert bound(text, type) == Comparison("x", operator, pa.scalar(value, type))


def test_a_value_that_no_row_can_have_is_folded_away():
    assert bound("x = 1.5", pa.int64()) == bound("x > 300", pa.uint8()) == NEVER
    assert bound("x NOT IN (1.5, -1)", pa.uint8()) == IsNull("x", negated=True)


@pytest.mark.parametrize(
    ("text", "values", "wanted"),
    [
        ("x = 0.1", pa.array(np.array([0.1, 0.2], np.float16)), [0]),
        ("x > 1", pa.array([Decimal("1.0"), Decimal("1.1")], pa.decimal32(3, 1)), [1]),
        ("x IN (1e50)", pa.array([10**50, 10**50 + 1], pa.decimal256(60, 0)), [0]),
        ("x = '2026-01-02'", pa.array([date(2026, 1, 1), date(2026, 1, 2)], pa.date64()), [1]),
        ("x >= '00:00:00.000000002'", pa.array([1, 2], pa.time64("ns")), [1]),
        ("x = '{}'", pa.array(["[]", "{}"], pa.json_()), [1]),
        ("x = 'ab' OR x = 'abc'", pa.array([b"ab", b"cd"], pa.binary(2)), [0]),
        ("x > 'a'", pa.array([b"a", b"b"], pa.binary_view()), [1]),
        ("x IS NULL", pa.DictionaryArray.from_arrays([0, 1, None], ["a", None]), [1, 2]),
        ("x = 2", pc.run_end_encode(pa.array([1, 2, 2])), [1, 2]),
        ("x = 1 OR x <> 'a' OR x NOT IN (1)", pa.nulls(2), []),
        ("x IS NULL", pa.nulls(2), [0, 1]),
        ("x IS NULL", pa.array([[], None, [None]]), [1]),
        ("x IS NOT NULL", pa.array([{"a": None}, None]), [0]),
        ("x = 1", pa.array([True, False]), [0]),
    ],
)
def test_rarer_types(text, values, wanted):
    assert rows_meeting(text, pa.table({"x": values})) == wanted


def test_columns_of_different_types_are_compared_exactly():
    far = pa.array([datetime(9999, 1, 1)], pa.timestamp("s"))
    data = {"far": far, "ns": pa.array([1], pa.timestamp("ns")), "f": [0.3], "d": [Decimal("0.3")]}
    assert rows_meeting("far > ns AND f = d", pa.table(data)) == [0]


@pytest.mark.parametrize(
    ("text", "type", "message"),
    [
        ("X = 1", pa.int8(), 'column "X", which t.csv lacks. Did you mean "x"'),
        ("price = NULL", pa.int8(), 'Its columns are "x", "s".$'),
        ("s = DE", pa.int8(), "write it in single quotes: 'DE'"),
        ("x = 5", pa.string(), "holds text, and cannot be compared with 5. .*single quotes"),
        ("x IN (1, 'one')", pa.int8(), 'holds numbers, and cannot be compared with "one"'),
        ("x", pa.int8(), "cannot be compared with TRUE. Compare it with a number"),
        ("x = 'yes'", pa.bool_(), "Write TRUE or FALSE"),
        ("x > 20260101", pa.date32(), "like '2026-01-31'"),
        ("x > '01/02/2026'", pa.timestamp("s"), "like '2026-01-31' or"),
        ("x > '2026-01-01 00:00Z'", pa.timestamp("s"), "without a zone.*Leave the zone out"),
        ("x = '25:00'", pa.time32("s"), "like '23:59:00'"),
        ("x = 'abc'", pa.uuid(), "holds UUIDs"),
        ("x = 1", pa.list_(pa.int8()), "Test it with IS NULL"),
        ("x > 1", pa.duration("s"), "holds durations"),
        ("x = s", pa.int8(), r'\(int8\) cannot be compared with "s" \(string\)'),
    ],
)
def test_what_does_not_fit_is_refused_with_advice(text, type, message):
    with pytest.raises(UsageError, match=message):
        bound(text, type)
