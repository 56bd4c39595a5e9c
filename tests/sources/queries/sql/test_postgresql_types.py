from datetime import UTC, date, datetime, time
from decimal import Decimal
from uuid import UUID

import pyarrow as pa
import pytest

import tfshard
from support.sql_sources import fetch
from tfshard.errors import DataError
from tfshard.sources.queries.intervals import INTERVAL
from tfshard.sources.queries.sql.postgresql import SOURCE

pytestmark = pytest.mark.full

ID = UUID("a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11")
ITEM = pa.struct(
    {
        "count": pa.int32(),
        "cost": pa.decimal128(5, 1),
        "day": pa.date32(),
        "tags": pa.list_(pa.int32()),
    }
)
AN_ITEM = {"count": 1, "cost": Decimal("2.5"), "day": date(2026, 1, 2), "tags": [3, None]}
ITS_TEXT = '(1,2.5,2026-01-02,"{3,NULL}")'
# PostgreSQL's type, a value's text, and the type and the value that are read.
CASES = [
    ("int2", "-32768", pa.int16(), -32768),
    ("int8", str(2**63 - 1), pa.int64(), 2**63 - 1),
    ("oid", "4000000000", pa.uint32(), 4_000_000_000),
    ("bool", "t", pa.bool_(), True),
    ("float4", "-Infinity", pa.float32(), float("-inf")),
    ("float8", "0.1", pa.float64(), 0.1),
    ("numeric(38, 9)", "9" * 29 + ".5", pa.decimal128(38, 9), Decimal("9" * 29 + ".5")),
    ("numeric(60, 0)", "-" + "9" * 60, pa.decimal256(60, 0), Decimal("-" + "9" * 60)),
    ("numeric(2, -3)", "99000", pa.decimal128(5, 0), Decimal(99000)),
    ("numeric(2, 4)", "0.0099", pa.decimal128(4, 4), Decimal("0.0099")),
    ("numeric(90, 1)", "1.5", pa.string(), "1.5"),
    ("numeric", "0." + "3" * 100, pa.string(), "0." + "3" * 100),
    ("numeric", "NaN", pa.string(), "NaN"),
    ("price", "12.5", pa.decimal128(7, 2), Decimal("12.50")),
    ("money", "-12.34", pa.decimal128(19, 2), Decimal("-12.34")),
    ("text", "é😀", pa.string(), "é😀"),
    ("char(3)", "a", pa.string(), "a  "),
    ("citext", "Ab", pa.string(), "Ab"),
    ("mood", "ok", pa.string(), "ok"),
    ("inet", "10.0.0.0/8", pa.string(), "10.0.0.0/8"),
    ("varbit", "101", pa.string(), "101"),
    ("timetz", "01:02:03+02", pa.string(), "01:02:03+02"),
    ("bytea", r"\x00ff", pa.binary(), b"\0\xff"),
    ("date", "0001-01-01", pa.date32(), date(1, 1, 1)),
    ("time", "23:59:59.999999", pa.time64("us"), time.max),
    ("timestamp", "9999-12-31 23:59:59.999999", pa.timestamp("us"), datetime.max),
    (
        "timestamptz",
        "2026-01-01 02:00+02",
        pa.timestamp("us", "UTC"),
        datetime(2026, 1, 1, tzinfo=UTC),
    ),
    ("interval", "1 year -2 days 1.5 s", INTERVAL, {"months": 12, "days": -2, "nanoseconds": 15e8}),
    ("uuid", str(ID), pa.uuid(), ID),
    ("json", '{"b":1,  "a":2}', pa.json_(), '{"b":1,  "a":2}'),
    ("jsonb", '{"a":1e-2}', pa.json_(), '{"a": 0.01}'),
]


@pytest.fixture(scope="module")
def every_type(server):
    """A table with each type, and an array of it. Its first and last row are null."""
    names = ", ".join(f"c{i} {case[0]}, a{i} {case[0]}[]" for i, case in enumerate(CASES))
    values = [f"$${text}$$::{name}" for name, text, *_ in CASES]
    row = ", ".join(f"{value}, ARRAY[NULL, {value}]" for value in values)
    nulls = "INSERT INTO every_type DEFAULT VALUES;"
    server.execute(
        f"CREATE TABLE every_type ({names}); {nulls} INSERT INTO every_type VALUES ({row}); {nulls}"
    )


@pytest.mark.parametrize("what", [{"table": "every_type"}, {"query": "TABLE every_type"}])
def test_types_arrive_whole(server, every_type, what):
    opened, rows = fetch(SOURCE, server.url(), **what)
    rows.validate(full=True)
    for i, (name, _, kind, value) in enumerate(CASES):
        assert (rows[f"c{i}"].type, rows[f"a{i}"].type) == (kind, pa.list_(kind)), name
        assert rows[f"c{i}"].to_pylist() == [None, value, None], name
        assert rows[f"a{i}"].to_pylist() == [None, [None, value], None], name
    assert [w.split('"')[1] for w in opened.warnings] == ["c10", "a10", "c11", "a11", "c12", "a12"]


def test_composites_arrive_whole_among_nulls(server, tmp_path):
    server.execute(
        f"""
        CREATE TYPE crate AS (one item, many item[], host cidr);
        CREATE TABLE boxes (a item, b crate);
        INSERT INTO boxes VALUES
            (NULL, ROW('{ITS_TEXT}', ARRAY['{ITS_TEXT}'::item, '(,,,)'], '10/8')::crate),
            ('(,,,)', NULL),
            ('{ITS_TEXT}', '(,{{}},)');
        """
    )
    blank = dict.fromkeys(AN_ITEM)
    boxes = [{"one": AN_ITEM, "many": [AN_ITEM, blank], "host": "10.0.0.0/8"}, None]
    boxes.append({"one": None, "many": [], "host": None})
    expected = {"a": [None, blank, AN_ITEM] * 99, "b": boxes * 99}
    query = " UNION ALL ".join(["TABLE boxes"] * 99)
    rows = fetch(SOURCE, server.url(), query=query)[1]
    rows.validate(full=True)
    assert (rows["a"].type, rows.to_pydict()) == (ITEM, expected)
    tfshard.convert(server.url(), tmp_path, query=query)
    assert tfshard.open(tmp_path).to_arrow().to_pydict() == expected


def test_a_dataset_holds_every_type(server, every_type, tmp_path):
    tfshard.convert(server.url(), tmp_path, table="every_type", lossless=True)
    stored = tfshard.open(tmp_path).to_arrow().to_pydict()
    for i, (name, _, _, value) in enumerate(CASES):
        value = value.bytes if name == "uuid" else value
        assert stored[f"c{i}"] == [None, value, None], name
        assert stored[f"a{i}"] == [None, [None, value], None], name


@pytest.mark.parametrize(
    ("value", "message", "advised"),
    [
        ("'NaN'::numeric(5, 2)", "found NaN", "NULLIF(x, 'NaN')"),
        ("'(1,NaN,,)'::item", "found NaN", "x::text"),
        ("'infinity'::date", "found infinity", "CASE WHEN isfinite(x) THEN x END"),
        ("'-infinity'::date", "found infinity", None),
        ("'infinity'::timestamptz", "found infinity", None),
        ("ARRAY['-infinity'::timestamp]", "found infinity", None),
        ("'294276-01-01'::timestamp", "too far off", None),
        ("'24:00'::time", "found 24:00:00", None),
        ("ARRAY[[1, 2], [3, 4]]", "several dimensions", "to_jsonb(x)"),
        ("ARRAY[ROW(1, 1, NULL, ARRAY[[1], [2]])::item]", "several dimensions", None),
        ("ARRAY[NULL, '(1,,,)'::item]", "null composite inside an array", "to_jsonb(x)"),
        ("ROW(1)", 'cannot read its type "record"', "to_jsonb(x)"),
        ("int4range(1, 2)", r"cannot read its type\.", "x::text"),
        ("ARRAY[point(1, 2)]", "cannot read its type", None),
    ],
)
def test_what_the_driver_would_change_is_refused_by_name(server, value, message, advised):
    query = f"SELECT 1 AS id, {value} AS x"
    with pytest.raises(DataError, match=f'column "x": .*{message}'):
        fetch(SOURCE, server.url(), query=query)
    if advised:
        assert len(fetch(SOURCE, server.url(), query=f"SELECT {advised} FROM ({query}) q")[1]) == 1


def test_a_null_before_many_composites_in_an_array_is_refused(server):
    query = "SELECT NULL::item || array_fill('(1,,,)'::item, ARRAY[99]) AS x"
    with pytest.raises(DataError, match="null composite inside an array"):
        fetch(SOURCE, server.url(), query=query)


def test_a_column_that_cannot_be_read_can_be_left_out(server):
    query = "SELECT 1 AS id, point(1, 2) AS x"
    assert fetch(SOURCE, server.url(), query=query, columns=["id"])[1].to_pydict() == {"id": [1]}


def test_another_encoding_is_read_as_unicode(server):
    server.execute("CREATE DATABASE western ENCODING 'WIN1252' TEMPLATE template0")
    server.execute("CREATE TABLE t AS SELECT '€' AS é", "western")
    rows = fetch(SOURCE, server.url("western"), table="t", where="é > 'ÿ' AND é <> '😀'")[1]
    assert rows.to_pydict() == {"é": ["€"]}
