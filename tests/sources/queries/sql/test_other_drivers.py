import os
import sys
from datetime import date
from decimal import Decimal

import adbc_driver_duckdb
import duckdb
import pytest

import tfshard
from support.jobs import columns
from support.sql_sources import all_text_of, fetch, ids_sent_and_matching, request
from tfshard.errors import DataError, NotFoundError, TfshardError, UsageError
from tfshard.extras import MissingExtraError
from tfshard.sources.queries.sql.credentials import without_secrets
from tfshard.sources.queries.sql.other_drivers import SOURCE

TABLES = """
CREATE TABLE t AS SELECT
    i AS id, (i / 4)::DECIMAL(9, 2) AS price, DATE '2026-01-01' + i::INT AS day, [i, NULL] AS list,
    CASE i WHEN 0 THEN 'NaN' WHEN 1 THEN NULL WHEN 2 THEN 'inf' ELSE i::DOUBLE END::DOUBLE AS f,
    TIMESTAMPTZ '2026-01-01 00:00:00+00' + INTERVAL (i) HOUR AS moment,
    (CASE WHEN i < 5 THEN 'a' ELSE 'A' END) COLLATE NOCASE AS name,
    (CASE WHEN i < 5 THEN 'x' ELSE 'y' END)::ENUM ('y', 'x') AS kind
FROM range(40) AS r (i);
CREATE SCHEMA "My Shop";
CREATE VIEW "My Shop"."Or""ders" AS SELECT 7 AS "a b";
"""


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    path = tmp_path_factory.mktemp("duckdb") / "shop.duckdb"
    with duckdb.connect(path) as connection:
        connection.execute(TABLES)
    return path


@pytest.fixture
def url(path):
    return f"adbc+duckdb://{path}"


def test_a_table_of_a_third_driver_is_converted(url, tmp_path):
    chosen = ["price", "day", "list", "kind"]
    tfshard.convert(url, tmp_path, table="t", columns=chosen, where="id = 5", partition_by="id")
    expected = [[Decimal("1.25")], [date(2026, 1, 6)], [[5, None]], ["y"]]
    assert columns(tmp_path) == dict(zip(chosen, expected, strict=True))


def test_a_driver_is_found_by_its_manifest(tmp_path, monkeypatch):
    (tmp_path / "pond.toml").write_text(
        "manifest_version = 1\n[Driver]\nentrypoint = 'duckdb_adbc_init'\n"
        f"shared = '{adbc_driver_duckdb.driver_path()}'\n"
    )
    monkeypatch.setenv("ADBC_DRIVER_PATH", str(tmp_path))
    with duckdb.connect(tmp_path / "a.db") as connection:
        connection.execute("CREATE TABLE t AS SELECT 1 AS x")
    rows = fetch(SOURCE, f"adbc+pond://{tmp_path}/a.db", table="t")[1]
    assert rows.to_pydict() == {"x": [1]}


def test_names_are_quoted_and_an_order_is_kept(url):
    assert fetch(SOURCE, url, table='My Shop."Or""ders"')[1].to_pydict() == {"a b": [7]}
    query = "SELECT day, id FROM t WHERE id < 3 ORDER BY id DESC; -- end"
    assert fetch(SOURCE, url, query=query, columns=["id"])[1].to_pydict() == {"id": [2, 1, 0]}
    assert fetch(SOURCE, url, table="t", sample_rows=3, columns=[])[1].shape == (3, 0)


@pytest.mark.parametrize("column", ["id", "price", "day", "f", "moment"])
def test_ranges_hold_each_row_once(url, column):
    opened, rows = fetch(SOURCE, url, table="t", partition_by=column)
    assert (len(opened.streams), sorted(rows["id"].to_pylist())) == (8, list(range(40)))
    assert "read twice or not at all" in opened.warnings[0]


def test_a_pushed_condition_loses_no_row(url):
    everything = fetch(SOURCE, url, table="t")[1]
    exact = ["id IN (1, 2)", "price > 9.3", "day <= '2026-01-03'", "f > 38 OR f IS NULL"]
    for where in [*exact, "name <> 'a'", "kind < 'y'", "moment < '2026-01-01 03:00'"]:
        sent, matching = ids_sent_and_matching(SOURCE, url, everything, where, table="t")
        assert matching and set(matching) <= set(sent), where
        assert sent == matching or where not in exact, where


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, r'add --table NAME or --query SQL. Its tables are My Shop."Or""ders", main.t\.'),
        ({"table": "nope"}, "nope does not exist"),
        ({"table": "t", "as_of": 1}, "Leave out --as-of"),
        ({"query": "SELECT 1 AS a, 2 AS a"}, '2 columns named "a"'),
        ({"query": "DELETE FROM t"}, "syntax error"),
        ({"query": "SELECT 1; DELETE FROM t"}, "several statements"),
    ],
)
def test_a_wrong_request_is_explained(url, options, message):
    with pytest.raises(UsageError, match=message):
        fetch(SOURCE, url, **options)


def test_an_error_in_a_late_row_is_not_the_end_of_the_rows(url):
    query = "SELECT CASE WHEN i = 999999 THEN error('late') ELSE i END FROM range(1000000) r (i)"
    with pytest.raises(TfshardError, match="late"):
        fetch(SOURCE, url, query=query)


@pytest.mark.parametrize("value", ["1::UHUGEINT", "['1'::BIT]", "{'a': '12:00:00+02'::TIMETZ}"])
def test_what_the_driver_would_change_is_refused_by_name(url, value):
    with pytest.raises(DataError, match='column "x": the driver would change its'):
        fetch(SOURCE, url, query=f"SELECT {value} AS x")


def test_a_missing_file_is_not_made(tmp_path):
    with pytest.raises(NotFoundError):
        fetch(SOURCE, f"adbc+duckdb://{tmp_path}/a.duckdb", table="t")
    assert os.listdir(tmp_path) == []


@pytest.mark.parametrize(
    ("url", "message"),
    [
        ("adbc+absent://me:hunter2@127.0.0.1/db", 'no ADBC driver named "absent"'),
        ("adbc+postgresql://me:hunter2@127.0.0.1/db", "Write postgresql://HOST"),
        ("adbc+a.b://me:hunter2@127.0.0.1/db", "expected a URL of the form"),
        # DuckDB takes these for paths, and repeats them.
        ("adbc+duckdb://folder/me:hunter2/hunter3@place/db", r"^adbc\+duckdb://place/db: "),
        ("adbc+duckdb://Server=place;Pwd=hunter2@hunter3", r"^adbc\+duckdb://: "),
    ],
)
def test_a_wrong_url_is_explained_without_its_password(url, message):
    with pytest.raises(TfshardError, match=message) as caught:
        fetch(SOURCE, url, table="t")
    assert "hunter" not in all_text_of(caught.value)


def test_a_password_is_hidden_however_a_driver_spells_it():
    said = without_secrets("bad p w0rd,\n p%20w0rd or t0ken.", "x://me:p%20w0rd@h/?token=t0ken")
    assert said == "bad ***, *** or ***"


def test_a_missing_extra_is_named(url, monkeypatch):
    monkeypatch.setitem(sys.modules, "adbc_driver_manager", None)
    with pytest.raises(MissingExtraError, match=r"\[adbc\]"):
        fetch(SOURCE, url, table="t")


def test_a_new_password_does_not_make_it_another_database():
    def address(server, password):
        return SOURCE.address(request(f"adbc+none://Server={server};Pwd={password};Uid=me"))

    assert address("a", "hunter2") == address("a", "new@one") != address("b", "hunter2")
    assert "hunter2" not in address("a", "hunter2")
