from contextlib import ExitStack

import pytest

from support.jobs import python
from support.sql_sources import fetch, ids_sent_and_matching, read_streams, request
from tfshard.errors import ChangedError, NotFoundError, UsageError
from tfshard.sources.queries.sql.postgresql import SOURCE

pytestmark = pytest.mark.full

TABLES = """
CREATE SCHEMA "My.Shop";
CREATE TABLE "My.Shop"."Or""ders" AS SELECT 1 AS "a ""b"" c";
CREATE TABLE "Cased" AS SELECT 2 AS x;
CREATE TABLE cased AS SELECT 3 AS x;
CREATE VIEW seen AS SELECT 4 AS x;
CREATE TABLE numbers AS SELECT generate_series(1, 100) AS id;
CREATE SEQUENCE counter;
ANALYZE numbers;
CREATE TABLE tricky (
    id int, name text COLLATE "en-x-icu", loose text COLLATE no_case, ci citext, code char(3),
    feeling mood, f float4, n numeric(5, 2), free numeric, day date, at timestamptz,
    naive timestamp, u uuid, yes bool, thing item
);
INSERT INTO tricky VALUES
    (1, 'a', 'a', 'a', 'a', 'sad', 0.1, 1.5, 10, '2026-01-02', '2026-01-01 23:30Z',
     '2026-01-01 23:30', '00000000-0000-0000-0000-000000000001', true, '(1,,,)'),
    (2, 'B', 'A', 'A', 'b', 'happy', 'NaN', -2, 9, '2026-02-01', '2026-01-02 00:30Z',
     '2026-01-02 00:30', 'f0000000-0000-0000-0000-000000000001', false, NULL);
INSERT INTO tricky (id, name, f) VALUES (3, $$'); \\ "marker$$, 'Infinity');
"""


@pytest.fixture(scope="module")
def url(server):
    server.execute(TABLES)
    # No value may be read by the session's zone, or its order of day and month.
    return server.url() + "?options=-cTimeZone%3DAsia/Tokyo%20-cDateStyle%3DSQL,DMY"


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ('"My.Shop"."Or""ders"', 1),
        ("Cased", 2),
        ("public.cased", 3),
        ("PUBLIC.CASED", 3),
        ("postgres.public.seen", 4),
    ],
)
def test_a_table_is_found_as_written_or_in_lower_case(url, name, value):
    assert fetch(SOURCE, url, table=name)[1][0].to_pylist() == [value]


def test_the_result_is_described(server, url):
    opened, rows = fetch(SOURCE, url, table="numbers", sample_rows=3, partition_by="id")
    assert (rows["id"].to_pylist(), opened.rows, opened.all_columns) == ([1, 2, 3], 100, ["id"])
    assert opened.snapshot.table == f"postgresql://127.0.0.1:{server.port}/postgres"
    assert SOURCE.version(request(url, table="numbers")) is None
    assert fetch(SOURCE, url, table="numbers", columns=[])[1].shape == (100, 0)


@pytest.mark.parametrize(
    "query",
    [
        "SELECT id FROM numbers ORDER BY id DESC; /* ; */ -- ;",
        "WITH a AS (SELECT id, $x$;$x$, E'\\';' AS e FROM numbers) SELECT id FROM a ORDER BY -id;",
        "SELECT id FROM numbers ORDER BY id DESC -- newest first",
    ],
)
def test_a_query_keeps_its_order(url, query):
    rows = fetch(SOURCE, url, query=query, where="id IN (2, 50, 7)")[1]
    assert rows.to_pydict() == {"id": [50, 7, 2]}


def test_a_query_runs_exactly_once(server, url):
    server.execute(
        "CREATE FUNCTION logged() RETURNS numeric[] LANGUAGE plpgsql "
        "AS $$ BEGIN RAISE LOG 'it ran'; RETURN '{1}'; END $$"
    )
    with pytest.raises(UsageError, match="typo"):
        fetch(SOURCE, url, query="SELECT logged() AS x", where="typo = 1")
    assert fetch(SOURCE, url, query="SELECT logged() AS x", where="x IS NOT NULL")[1].num_rows == 1
    assert server.log.read_text().count("LOG:  it ran") == 1


@pytest.mark.parametrize(
    ("options", "kind", "message"),
    [
        ({}, UsageError, "add --table NAME or --query SQL. Its tables are Cased, cased, "),
        ({"table": "numbers; DROP TABLE numbers"}, NotFoundError, "has no table .* Its tables"),
        ({"table": "numbers", "as_of": 3}, UsageError, "Leave out --as-of"),
        ({"table": "tricky", "partition_by": "name"}, UsageError, 'column "name": .*found string'),
        ({"query": "SELECT 1::money AS m", "partition_by": "m"}, UsageError, 'column "m"'),
        ({"query": "SELECT 1 AS a, 2 AS a"}, UsageError, '2 columns named "a"'),
        ({"query": "SELEC 1"}, UsageError, r'/postgres: syntax error at or near "\w+"\. --query'),
        ({"query": "SELECT * FROM nope"}, NotFoundError, 'relation "nope" does not exist'),
        ({"query": "SELECT nope FROM numbers"}, UsageError, r'column "nope" does not exist\.$'),
        ({"query": "SELECT nextval('counter')"}, UsageError, "read-only transaction"),
        ({"query": "DELETE FROM numbers RETURNING id"}, UsageError, "one SELECT"),
        ({"query": "WITH d AS (DELETE FROM numbers RETURNING id) TABLE d"}, UsageError, "write"),
        ({"query": "SELECT 1; COMMIT; DELETE FROM numbers"}, UsageError, "several statements"),
    ],
)
def test_a_wrong_request_is_explained_and_changes_nothing(server, url, options, kind, message):
    with pytest.raises(kind, match=message):
        fetch(SOURCE, url, **options)
    assert server.execute("SELECT count(*), bool_or(is_called) FROM numbers, counter") == [
        ["100", "f"]
    ]


def test_a_pushed_condition_loses_no_row(url):
    everything = fetch(SOURCE, url, table="tricky")[1]
    exact = [
        *["name < 'a'", "name IN ('a', '''); \\ \"marker')", "loose <> 'a'", "loose NOT IN ('a')"],
        *[
            "ci = 'A'",
            "ci < 'a'",
            "feeling < 'ok'",
            "feeling IN ('sad', 'bored')",
            "name < loose OR yes",
        ],
        *["f > 1", "f = 0.1", "f = 'NaN'", "f < 'NaN'", "n >= -1.995", "id < 99999999999"],
        *["day = '2026-01-02'", "at < '2026-01-02'", "naive >= '2026-01-02'", "n IS NULL"],
        "u > '80000000-0000-0000-0000-000000000000'",
    ]
    loose = ["loose = 'a'", "code = 'a  '", "code <> 'a'", "thing IS NOT NULL"]
    for where in [*exact, *loose, "id = 1 OR code > 'b'", "name <> 'a\0'"]:
        sent, matching = ids_sent_and_matching(SOURCE, url, everything, where, table="tricky")
        assert matching and set(matching) <= set(sent), where
        assert sent == matching or where not in exact, where


def test_a_numeric_that_is_read_as_text_is_not_compared_by_its_spelling(url):
    with pytest.raises(UsageError, match='"free": --where cannot compare a NUMERIC'):
        fetch(SOURCE, url, table="tricky", where="free < '9'")
    assert len(fetch(SOURCE, url, table="tricky", where="free IS NOT NULL")[1])


def test_values_are_not_pasted_and_rows_still_come_by_copy(url):
    query = "SELECT current_query() AS sql, 'x' AS name"
    [sql] = fetch(SOURCE, url, query=query, where="name <> 'marker'")[1]["sql"].to_pylist()
    assert sql.startswith("COPY (") and "WHERE" in sql and "marker" not in sql


@pytest.mark.parametrize(
    ("kind", "values", "ranges"),
    [
        ("int8", f"{-(2**63)},0,0,0,1,{2**63 - 1},NULL", 8),
        ("int2", "1,2,NULL", 2),
        ("int", "", 1),
        ("int", "NULL,NULL", 1),
        ("float8", "-Infinity,-1.7e308,0,1.7e308,Infinity,NaN,NULL", 8),
        ("float4", "0.1,0.2,0.3,NaN", 8),
        ("numeric(38, 2)", f"-{'9' * 36},0.01,{'9' * 36}.99,NaN", 8),
        ("numeric", "-Infinity,1e-30,0.5,7,1e100,NaN,NULL", 8),
        ("date", "-infinity,0044-03-15 BC,2026-01-01,2026-03-01,infinity,NULL", 8),
        ("timestamptz", "-infinity,2026-01-01 00:00Z,2026-01-01 01:00Z,200000-01-01,NULL", 8),
    ],
)
def test_ranges_hold_each_row_once(url, kind, values, ranges):
    query = f"SELECT * FROM unnest('{{{values}}}'::{kind}[]) WITH ORDINALITY AS u (x, id)"
    opened, rows = fetch(SOURCE, url, query=query, partition_by="x", columns=["id"])
    count = len(values.split(",")) if values else 0
    assert (len(opened.streams), rows.to_pydict()) == (ranges, {"id": list(range(1, count + 1))})


def test_ranges_share_a_snapshot_while_rows_move_between_them(server, url):
    server.execute("CREATE TABLE moving AS SELECT id, id AS place FROM numbers")
    asked = request(url, table="moving", partition_by="place", where="id > 4")
    with ExitStack() as held:
        opened = SOURCE.open_streams(asked, held)
        first = read_streams(SOURCE, opened, asked, opened.streams[:4])["id"].to_pylist()
        server.execute("UPDATE moving SET place = 101 - place")
        rest = read_streams(SOURCE, opened, asked, opened.streams[4:])["id"].to_pylist()
    assert (len(first), first + rest, opened.warnings) == (47, list(range(5, 101)), ())


def test_the_server_scans_each_range_in_one_process(url):
    query = "SELECT id, current_setting('max_parallel_workers_per_gather') AS most FROM numbers"
    assert set(fetch(SOURCE, url, query=query, partition_by="id")[1]["most"].to_pylist()) == {"0"}
    assert set(fetch(SOURCE, url, query=query)[1]["most"].to_pylist()) == {"2"}


def test_what_ranges_cannot_promise_is_said(url):
    asked = request(url, query="SELECT id FROM numbers ORDER BY id LIMIT 50", partition_by="id")
    order, limit, moment = SOURCE.open_streams(asked, None).warnings
    assert "only within each range" in order and "its LIMIT" in limit and "read twice" in moment


def test_a_column_that_changes_its_type_is_noticed(server, url):
    server.execute("CREATE TABLE altered AS SELECT 1 AS x")
    opened = SOURCE.open_streams(asked := request(url, table="altered"), None)
    server.execute("ALTER TABLE altered ALTER x TYPE float8")
    with pytest.raises(ChangedError):
        read_streams(SOURCE, opened, asked)


def test_memory_stays_bounded_with_wide_rows_and_parameters(url):
    code = """
import re, sys
from tfshard.sources.queries.query_source import QueryRequest
from tfshard.sources.queries.sql.postgresql import SOURCE
from tfshard.where.parsing import parse_condition
def peak():
    return int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) >> 10
query = "SELECT id, repeat('x', 1 << 20) FROM generate_series(1, 300) id"
asked = QueryRequest(sys.argv[1], query=query, where=parse_condition("id > 0"))
opened = SOURCE.open_streams(asked, None)
before = peak()
sizes = [batch.nbytes >> 20 for batch in SOURCE.read(opened.streams[0], opened.schema, asked)]
print(sum(sizes), max(sizes), peak() - before)
"""
    total, largest, growth = map(int, python(code, url).split())
    assert total == 300 and largest <= 16 and growth < 150
