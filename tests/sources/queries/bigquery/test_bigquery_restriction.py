import pyarrow as pa
import pytest
import sqlglot
from hypothesis import given
from hypothesis import strategies as st

from support.bigquery_stand_in import column
from tfshard.sources.queries.bigquery.column_types import arrow_schema
from tfshard.sources.queries.bigquery.restriction import identifier, restriction
from tfshard.where.binding import bind
from tfshard.where.conditions import AllOf, Comparison, IsIn
from tfshard.where.parsing import parse_condition

COLUMNS = [
    *(column(name, "INTEGER") for name in "ij"),
    *(column(name, "FLOAT") for name in "fg"),
    column("s", "STRING"),
    column("ci", "STRING", collation="und:ci"),
    column("b", "BOOLEAN"),
    column("y", "BYTES"),
    column("n", "NUMERIC"),
    column("bn", "BIGNUMERIC"),
    column("d", "DATE"),
    column("t", "TIME"),
    column("dt", "DATETIME"),
    column("ts", "TIMESTAMP"),
    column("doc", "JSON"),
    column("geo", "GEOGRAPHY"),
    column("tags", "STRING", "REPEATED"),
]
SCHEMA = arrow_schema(COLUMNS, "")


def sent(where):
    return restriction(bind(parse_condition(where), SCHEMA, "the table"), COLUMNS)


@pytest.mark.parametrize(
    ("where", "expected"),
    [
        ("NOT (i = 1 OR i < j) OR b", "((`i` <> 1 AND `i` >= `j`) OR `b` = TRUE)"),
        ("i = 1.5", "FALSE"),
        ("i NOT IN (1, -2) AND s IS NOT NULL", "(`i` NOT IN (1, -2) AND `s` IS NOT NULL)"),
        ("f < 1e-7", "`f` < 1e-07"),
        ("f > 1", "NOT (`f` <= 1.0)"),
        ("f >= 1", "NOT (`f` < 1.0)"),
        ("n = 0.000000001", "`n` = NUMERIC '0.000000001'"),
        ("bn < 1e30", f"`bn` < BIGNUMERIC '1{'0' * 30}.{'0' * 38}'"),
        ("y = 'a'", "`y` = FROM_HEX('61')"),
        ("d >= '0001-01-02'", "`d` >= DATE '0001-01-02'"),
        ("t < '01:02:03.5'", "`t` < TIME '01:02:03.500000'"),
        ("dt = '2026-01-02'", "`dt` = DATETIME '2026-01-02 00:00:00'"),
        ("ts < '2026-01-02 03:00'", "`ts` < TIMESTAMP '2026-01-02 03:00:00+00:00'"),
        ("ts < '2026-01-02T03:00+02:00'", "`ts` < TIMESTAMP '2026-01-02 01:00:00+00:00'"),
        ("s >= 'it''s \\ `a`\n\u2028é'", r"`s` >= 'it\'s \\ `a`\n\U00002028é'"),
        ("ci = 'a' OR ci IN ('b', 'c')", "(`ci` = 'a' OR `ci` IN ('b', 'c'))"),
    ],
)
def test_a_condition_is_written_with_typed_literals(where, expected):
    assert sent(where) == expected


@pytest.mark.parametrize(
    "where",
    [
        "ci <> 'a'",
        "ci < 'a'",
        "ci NOT IN ('a', 'b')",
        "s <> ci",
        "f = 'NaN'",
        "f = g",
        "i < n",
        "doc = '1'",
        "doc IS NULL",
        "geo = 'POINT(1 2)'",
        "tags IS NOT NULL",
        "dt < ts",
        "ts > '0001-01-01T00:00+02:00'",
    ],
)
def test_what_bigquery_means_otherwise_is_left_to_the_job(where):
    assert sent(f"i = 1 AND {where}") == "`i` = 1"
    assert sent(f"i = 1 OR {where}") == ""


def test_a_list_that_is_too_long_is_left_out_alone():
    def listed(length):
        return IsIn("s", tuple(pa.scalar(letter * length) for letter in "ab"))

    test = Comparison("i", "=", pa.scalar(1))
    assert restriction(AllOf((test, listed(150_000))), COLUMNS) == "`i` = 1"
    assert restriction(AllOf((listed(90_000),) * 6), COLUMNS) == ""


def test_a_name_is_escaped():
    assert identifier("a`b\\c\n'") == r"`a\`b\\c\n'`"


@given(st.text("'\"`\\\n\r\t-/*;#? anxuU0é😀"))
def test_any_text_stays_one_literal_with_its_value(text):
    sql = restriction(Comparison("s", "=", pa.scalar(text)), COLUMNS)
    assert [token.text for token in sqlglot.tokenize(sql, "bigquery")] == ["s", "=", text]
