from datetime import UTC, date, datetime
from decimal import Decimal

import pytest

from support.jobs import python
from tfshard.errors import UsageError
from tfshard.job.context import JobContext
from tfshard.options import Options
from tfshard.where.conditions import (
    ALWAYS,
    AllOf,
    AnyOf,
    ColumnComparison,
    Comparison,
    IsIn,
    IsNull,
    columns_in,
)
from tfshard.where.parsing import parse_condition

LONG = "1.000000000000000000000000000000000001"


@pytest.mark.parametrize(
    ("text", "wanted"),
    [
        ("5 < Age", Comparison("Age", ">", 5)),
        (f"x >= -{LONG}", Comparison("x", ">=", Decimal(f"-{LONG}"))),
        ('`a b` <> "A.b"', ColumnComparison("a b", "<>", "A.b")),
        ("s = 'it''s \\n -- ;'", Comparison("s", "=", "it's \\n -- ;")),
        ("date = DATE '2026-01-31';", Comparison("date", "=", date(2026, 1, 31))),
        (
            "t < TIMESTAMP '2026-01-31 10:00:00.5 UTC'",
            Comparison("t", "<", datetime(2026, 1, 31, 10, 0, 0, 500_000, UTC)),
        ),
        ("NOT (a IN (1, 2) OR b IS NULL)", AllOf((IsIn("a", (1, 2), True), IsNull("b", True)))),
        ("ok IS NOT TRUE", AnyOf((Comparison("ok", "<>", True), IsNull("ok")))),
        ("1 = 1 AND ok", Comparison("ok", "=", True)),
        ("TRUE", ALWAYS),
    ],
)
def test_a_condition_keeps_its_names_and_values(text, wanted):
    assert parse_condition(text) == wanted


def test_a_comparison_with_null_still_names_its_column():
    assert columns_in(parse_condition("a = NULL OR b NOT IN (1, NULL)")) == ["a", "b"]


def test_long_lists_and_chains_are_taken():
    assert len(parse_condition(f"id IN {tuple(range(5000))}").values) == 5000
    assert len(parse_condition(" OR ".join(f"id = {n}" for n in range(2000))).parts) == 2000


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("lower(a) = 'x'", r'cannot use "LOWER\(a\)".*--transform'),
        ("a LIKE 'x%'", "cannot use"),
        ("a NOT LIKE 'x%'", "cannot use"),
        ("a + 1 > 2", 'cannot use "a \\+ 1"'),
        ("a IN (SELECT b FROM t)", "cannot use"),
        ("a IN ()", "cannot use"),
        ("a = :x", "cannot use"),
        ("a = CAST('1' AS INT)", "cannot use"),
        ("a = 1e999999999", "cannot use"),
        ("a BETWEEN SYMMETRIC 2 AND 1", "cannot use"),
        ("* = 1", "cannot use|not a SQL condition"),
        ("a = 1; b = 2", "must be one condition"),
        ("a = 1; DROP TABLE t", "not a SQL condition"),
        ("WHERE a = 1", "not a SQL condition"),
        ("unit price < 5", "not a SQL condition"),
        ("a = 0x10", "not a SQL condition"),
        ("-- nothing", "condition"),
        ("a = 'x", "not closed"),
        ("a = '\udcff'", "not valid UTF-8"),
        ("day = 2026-01-01", "a date in single quotes"),
        ("day = DATE '2026-02-30'", "expected a DATE such as"),
        ('country IN ("DE")', "text in single quotes"),
        ("'country' = 'DE'", "not in single quotes"),
        ("user.id = 1", "field inside a column"),
        pytest.param("(" * 5000 + "a" + ")" * 5000, "nested too deeply", id="brackets"),
        pytest.param("NOT " * 5000 + "a", "nested too deeply", id="nots"),
    ],
)
def test_anything_else_is_refused_briefly(text, message, caplog):
    with pytest.raises(UsageError, match=message) as raised:
        JobContext.of(Options(where=text))
    assert len(str(raised.value)) < 300 and not caplog.records


def test_a_job_without_a_condition_does_not_import_the_parser():
    python("import sys, tfshard.job.start; assert 'sqlglot' not in sys.modules")
