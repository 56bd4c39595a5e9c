import math
import os
import sqlite3
import sys
from contextlib import ExitStack, closing

import numpy as np
import pyarrow as pa
import pytest

import tfshard
from support.jobs import columns, python
from support.sql_sources import fetch, ids_sent_and_matching, read_streams, request
from tfshard.errors import ChangedError, DataError, NotFoundError, UsageError
from tfshard.extras import MissingExtraError
from tfshard.sources.queries.sql.sqlite import SOURCE


def database(path, script, rows=()):
    with closing(sqlite3.connect(path)) as connection, connection:
        connection.executescript(script)
        if rows:
            connection.executemany(f"INSERT INTO t VALUES ({','.join('?' * len(rows[0]))})", rows)
    return path


def one_column(folder, values, declared=""):
    return database(folder / "a.db", f"CREATE TABLE t (x {declared})", [(v,) for v in values])


@pytest.fixture
def shop(tmp_path):
    script = """
        CREATE TABLE t (id INTEGER PRIMARY KEY, name TEXT, more TEXT);
        CREATE INDEX by_name ON t (name);
        CREATE VIEW v AS SELECT id FROM t ORDER BY id DESC;
        CREATE TABLE "Odd ""one"".x" AS SELECT 7 AS "a ""b"" c";
    """
    return database(tmp_path / "a ?#%41é.db", script, [(1, "c", ""), (2, "b", ""), (3, "a", "")])


def test_a_table_is_converted(shop, tmp_path):
    tfshard.convert(f"sqlite:///{shop.rename(tmp_path / 'a.db')}", tmp_path / "out", table="t")
    assert columns(tmp_path / "out") == {"id": [1, 2, 3], "name": list("cba"), "more": [""] * 3}


@pytest.mark.parametrize(
    ("first", "last", "kind", "expected"),
    [
        (None, "a", pa.string(), [None, "a"]),
        (None, b"", pa.binary(), [None, b""]),
        (None, -(2**63), pa.int64(), [None, -(2**63)]),
        (1, 1.5, pa.float64(), [1.0, 1.5]),
        (0.5, 2**60, pa.float64(), [0.5, 2.0**60]),
        (0.5, 2**53 + 1, pa.string(), ["0.5", "9007199254740993"]),
        (0.5, 2**63 - 1, pa.string(), ["0.5", "9223372036854775807"]),
        (123456789, "n/a", pa.string(), ["123456789", "n/a"]),
        (None, None, pa.null(), [None, None]),
    ],
)
@pytest.mark.parametrize("what", [{"table": "t"}, {"query": "SELECT * FROM t"}])
def test_the_last_row_counts_for_the_type(tmp_path, monkeypatch, what, first, last, kind, expected):
    monkeypatch.setattr("tfshard.sources.queries.sql.sqlite_types._ROWS_PER_BATCH", 10)
    opened, rows = fetch(SOURCE, one_column(tmp_path, [first] * 50 + [last]), **what)
    assert rows.schema.types == [kind]
    assert rows["x"].to_pylist() == [expected[0]] * 50 + [expected[1]]
    is_mixed = kind == pa.string() and first is not None
    assert ['"x" is read as text' in warning for warning in opened.warnings] == [True] * is_mixed


def test_floats_that_are_read_as_text_keep_every_bit(tmp_path):
    bits = np.random.default_rng(1).integers(0, 2**64, 20_000, np.uint64).view(np.float64)
    floats = [*bits[~np.isnan(bits)].tolist(), 0.1 + 0.2, 5e-324, math.inf, -math.inf]
    rows = fetch(SOURCE, one_column(tmp_path, ["a", *floats]), table="t")[1]
    assert [float(text) for text in rows["x"].to_pylist()[1:]] == floats


def test_blobs_among_other_values_are_refused(tmp_path):
    path = one_column(tmp_path, ["a", b"\xff"])
    with pytest.raises(DataError, match='column "x": .* found blob and text values'):
        fetch(SOURCE, path, table="t")
    cast = fetch(SOURCE, path, query='SELECT CAST("x" AS BLOB) AS x FROM t')[1]
    assert cast["x"].to_pylist() == [b"a", b"\xff"]


def test_an_empty_table_has_its_declared_types(tmp_path):
    path = database(tmp_path / "a.db", "CREATE TABLE t (a BIGINT, b varchar(3), c DOUBLE, d BLOB)")
    opened, rows = fetch(SOURCE, path, table="t", partition_by="a")
    assert (rows.num_rows, opened.rows) == (0, 0)
    assert rows.schema.types == [pa.int64(), pa.string(), pa.float64(), pa.binary()]


def test_a_table_of_two_thousand_columns_is_read(tmp_path):
    names = ", ".join(f"c{i}" for i in range(2000))
    path = database(tmp_path / "a.db", f"CREATE TABLE t ({names})", [tuple(range(2000))])
    assert list(fetch(SOURCE, path, table="t")[1].to_pylist()[0].values()) == list(range(2000))


def test_a_value_of_a_new_type_is_not_changed_to_fit(tmp_path):
    asked = request(path := one_column(tmp_path, [0.5]), table="t")
    opened = SOURCE.open_streams(asked, None)
    database(path, f"INSERT INTO t VALUES ({2**53 + 1})")
    with pytest.raises(DataError, match="changed their type"):
        read_streams(SOURCE, opened, asked)


@pytest.mark.parametrize("name", ['"Odd ""one"".x"', 'Odd "one".x', 'main."odd ""one"".x"'])
def test_odd_names_are_quoted(shop, name):
    assert fetch(SOURCE, shop, table=name)[1].to_pylist() == [{'a "b" c': 7}]


def test_chosen_columns_keep_the_tables_order_of_rows(shop):
    opened, rows = fetch(SOURCE, shop, table="t", columns=["name", "typo"])
    assert rows.to_pydict() == {"name": ["c", "b", "a"]}
    assert (opened.all_columns, opened.rows) == (["id", "name", "more"], 3)
    assert fetch(SOURCE, shop, table="t", columns=[])[1].shape == (3, 0)


@pytest.mark.parametrize("is_local", [True, False])
@pytest.mark.parametrize(
    "what",
    [
        {"table": "v"},
        {"query": "SELECT id FROM t ORDER BY name; -- why; not\n;"},
        {"query": "WITH a AS (SELECT * FROM t WHERE name <> ';') SELECT id FROM a ORDER BY -id --"},
    ],
)
def test_an_order_is_kept(shop, what, is_local):
    assert fetch(SOURCE, shop, is_local, **what)[1].to_pydict() == {"id": [3, 2, 1]}


def test_a_query_runs_once_for_its_types_and_all_ranges(tmp_path):
    path = one_column(tmp_path, range(1000))
    asked = request(path, query="SELECT x, random() AS r FROM t", partition_by="r")
    with ExitStack() as held:
        opened = SOURCE.open_streams(asked, held)
        path.unlink()
        assert sorted(read_streams(SOURCE, opened, asked)["x"].to_pylist()) == list(range(1000))
    assert len(opened.streams) == 8 and not os.path.exists(opened.streams[0].path)


def test_a_sample_ends_an_endless_query(shop):
    endless = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT i FROM n"
    assert fetch(SOURCE, shop, query=endless, sample_rows=2)[1].to_pydict() == {"i": [1, 2]}
    assert fetch(SOURCE, shop, table="t", sample_rows=2, partition_by="id")[1].num_rows == 2


@pytest.mark.parametrize(
    ("options", "kind", "message"),
    [
        ({}, UsageError, r'add --table NAME or --query SQL. Its tables are "Odd .*, t, v\.'),
        ({"table": "t; DROP TABLE t"}, NotFoundError, 'no table "t; DROP TABLE t". Its tables'),
        ({"table": "t", "as_of": 1}, UsageError, "Leave out --as-of"),
        ({"table": "t", "where": "nme = 1"}, UsageError, 'Did you mean "name"'),
        ({"table": "t", "partition_by": "ID"}, UsageError, 'Did you mean "id"'),
        ({"table": "t", "partition_by": "name"}, UsageError, 'column "name": .* found string'),
        ({"query": "SELECT id, name AS ID FROM t"}, UsageError, '2 columns named "id"'),
        ({"query": "SELECT * FROM u"}, UsageError, r"\.db: no such table: u\.$"),
        ({"query": "DELETE FROM t RETURNING id"}, UsageError, "takes one SELECT"),
        ({"query": "SELECT 1; DELETE FROM t"}, UsageError, "several statements"),
    ],
)
def test_a_wrong_request_is_explained_and_changes_nothing(shop, options, kind, message):
    before = shop.read_bytes()
    with pytest.raises(kind, match=message):
        fetch(SOURCE, shop, **options)
    assert shop.read_bytes() == before


def test_a_missing_file_is_not_made_and_a_damaged_one_is_named(tmp_path):
    with pytest.raises(NotFoundError):
        fetch(SOURCE, tmp_path / "a.db", table="t")
    assert os.listdir(tmp_path) == []
    whole = one_column(tmp_path, range(9000)).read_bytes()
    for content in (whole[: len(whole) // 2], b"x" * 5000):
        (tmp_path / "a.db").write_bytes(content)
        with pytest.raises(DataError, match="It is damaged"):
            fetch(SOURCE, tmp_path / "a.db", table="t")


@pytest.mark.parametrize("encoding", ["UTF-8", "UTF-16le"])
def test_a_pushed_condition_loses_no_row(tmp_path, encoding):
    script = f"""PRAGMA encoding = '{encoding}';
        CREATE TABLE t (id INTEGER, name TEXT COLLATE NOCASE, day DATE, f, mixed)"""
    rows = [(1, "a", "2025-12-31", 1, 5), (2, "A", "2026-01-01", 1.5, "5"), (3, "Ā", None, 2, "x")]
    path = database(tmp_path / "a.db", script, [*rows, (4, "'; --", "2026-02-01", None, None)])
    everything = fetch(SOURCE, path, table="t")[1]
    exact = ["name = 'a'", "name IN ('''; --', 'A')", "id > 1.5 AND f <= 1.5", "f > 1 OR f IS NULL"]
    ordered = ["name <> 'a'", "name > 'B'", "day < '2026'", "name NOT IN ('a')", "name < day"]
    for where in [*exact, *ordered, "mixed = '5'", "id = 1 OR mixed > '5'", "f < 'NaN'"]:
        sent, matching = ids_sent_and_matching(SOURCE, path, everything, where, table="t")
        assert matching and set(matching) <= set(sent), where
        assert sent == matching or where not in exact + ordered * (encoding == "UTF-8"), where


@pytest.mark.parametrize(
    ("values", "ranges"),
    [
        ([*range(100), None, None], 8),
        ([5] * 9, 1),
        ([None], 1),
        ([0, 1], 2),
        ([-(2**63), 0, 1, 2**63 - 1], 8),
        ([-math.inf, -sys.float_info.max, 0, 0.5, sys.float_info.max, math.inf, None], 8),
        ([-math.inf, math.inf], 1),
    ],
)
def test_ranges_hold_each_row_once(tmp_path, values, ranges):
    path = database(tmp_path / "a.db", "CREATE TABLE t (id, x)", list(enumerate(values)))
    opened, rows = fetch(SOURCE, path, table="t", partition_by="x", columns=["id"])
    assert (len(opened.streams), rows.to_pydict()) == (ranges, {"id": list(range(len(values)))})


def test_the_version_follows_the_write_ahead_log_also_through_a_link(tmp_path):
    path = database(tmp_path / "a.db", "PRAGMA journal_mode = WAL; CREATE TABLE t AS SELECT 1 x")
    (link := tmp_path / "link").symlink_to(path)
    asked = request(link, table="t")
    first = SOURCE.version(asked)
    assert fetch(SOURCE, link, table="t")[1].num_rows == 1
    assert first is not None and SOURCE.version(asked) == first
    with closing(sqlite3.connect(path, isolation_level=None)) as writer:
        writer.execute("INSERT INTO t VALUES (2)")
        assert SOURCE.version(asked) != first
        assert fetch(SOURCE, link, table="t")[1].to_pydict() == {"x": [1, 2]}


def test_a_file_in_wal_mode_is_read_where_nothing_can_be_written(tmp_path, monkeypatch):
    path = database(tmp_path / "a.db", "PRAGMA journal_mode = WAL; CREATE TABLE t AS SELECT 1 x")
    monkeypatch.setattr("os.access", lambda path, mode: mode != os.W_OK)  # root may always write
    assert fetch(SOURCE, path, table="t")[1].to_pydict() == {"x": [1]}
    assert os.listdir(tmp_path) == ["a.db"]


def test_a_view_and_a_query_have_no_version(shop):
    assert SOURCE.version(request(shop, table="v")) is None
    assert SOURCE.version(request(shop, query="SELECT 1")) is None


def test_a_change_between_ranges_is_noticed(shop):
    asked = request(shop, table="v", partition_by="id")
    opened = SOURCE.open_streams(asked, None)
    read_streams(SOURCE, opened, asked, opened.streams[:1])
    database(shop, "UPDATE t SET id = 9, more = hex(zeroblob(9000)) WHERE id = 1")
    with pytest.raises(ChangedError, match="was written to while it was read"):
        read_streams(SOURCE, opened, asked, opened.streams[1:])


def test_wide_rows_come_in_small_batches_but_one_wide_row_does_not_make_all_tiny(tmp_path):
    def batch_rows(values):
        (tmp_path / "a.db").unlink(missing_ok=True)
        [stream] = fetch(SOURCE, one_column(tmp_path, values), table="t")[0].streams
        return stream.batch_rows

    assert batch_rows([b""] + [bytes(1 << 20)] * 70) == 15
    assert batch_rows([b""] * 70 + [bytes(1 << 20)]) == 1024


def test_ctrl_c_ends_a_query_that_the_driver_cannot_cancel(shop):
    code = """
import os, signal, sys, threading
from tfshard.sources.queries.query_source import QueryRequest
from tfshard.sources.queries.sql.sqlite import SOURCE
endless = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT max(i) FROM n"
signal.signal(signal.SIGINT, signal.default_int_handler)
try:
    threading.Timer(0.5, os.kill, [os.getpid(), signal.SIGINT]).start()
    SOURCE.open_streams(QueryRequest(sys.argv[1], query=endless), None)
except KeyboardInterrupt:
    print("interrupted")
"""
    assert python(code, shop) == "interrupted\n"


def test_a_missing_extra_is_named(shop, monkeypatch):
    monkeypatch.setitem(sys.modules, "adbc_driver_sqlite", None)
    with pytest.raises(MissingExtraError, match=r"\[sqlite\]"):
        fetch(SOURCE, shop, table="t")
