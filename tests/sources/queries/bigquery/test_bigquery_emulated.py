"""Against an emulator that others wrote, which runs the SQL that we send."""

import math
from datetime import UTC, date, datetime, time
from decimal import Decimal

import pyarrow as pa
import pytest
from google.cloud.bigquery import SchemaField, Table

from support.bigquery_reading import fetch, opened
from tfshard.errors import NotFoundError, UsageError
from tfshard.where.binding import bind
from tfshard.where.evaluation import matching_rows
from tfshard.where.parsing import parse_condition

pytestmark = pytest.mark.full

TEXTS = ["it's", 'a"b', "back\\slash", "ends\\", "`tick`", "two\nlines", "' OR ''='", "é😀", ""]


def create(project, name, fields, rows):
    # Not with CREATE TABLE, after which the emulator reports DuckDB's idea of the types.
    table = Table(f"{project.client.project}.shop.{name}", fields)
    project.client.create_table(table)
    assert not rows or project.client.insert_rows(table, rows) == []
    return f"{project.url}.shop.{name}"


def test_types_arrive_whole(project):
    inner = [SchemaField("k", "STRING"), SchemaField("v", "INT64", "REPEATED")]
    kinds = {
        "n": ("NUMERIC", Decimal("12345678901234567890.123456789")),
        "d": ("DATE", date(2026, 1, 2)),
        "t": ("TIME", time(1, 2, 3, 4)),
        "dt": ("DATETIME", datetime(2026, 1, 2, 3, 4, 5, 6)),
        "ts": ("TIMESTAMP", datetime(2026, 1, 2, 3, 4, 5, 6, UTC)),
        "y": ("BYTES", b"\xff\0"),
        "doc": ("JSON", {"a": 1}),
    }
    fields = [SchemaField(name, kind) for name, (kind, _) in kinds.items()]
    fields.append(SchemaField("items", "RECORD", "REPEATED", fields=inner))
    row = {name: value for name, (_, value) in kinds.items()} | {"items": [{"k": "a", "v": [1]}]}
    table = fetch(create(project, "kinds", fields, [row, {"items": []}]))
    nulls = dict.fromkeys(kinds) | {"items": []}
    assert table.to_pylist() == [row | {"doc": '{"a": 1}'}, nulls]
    assert table.schema.field("doc").type == pa.json_()


def test_a_large_table_comes_in_several_streams(project, monkeypatch):
    monkeypatch.setattr("tfshard.sources.queries.bigquery.source.stream_count", lambda size: 4)
    project.run("CREATE TABLE shop.big AS SELECT n FROM UNNEST(GENERATE_ARRAY(0, 299999)) AS n")
    url = f"{project.url}.shop.big"
    assert len(opened(url).streams) == 4
    assert sorted(fetch(url)["n"].to_pylist()) == list(range(300_000))


def test_an_empty_table_has_columns_and_no_streams(project):
    result = opened(create(project, "empty", [SchemaField("id", "INT64")], []))
    assert (result.schema, result.streams) == (pa.schema({"id": pa.int64()}), [])


def test_the_server_keeps_just_the_rows_that_we_would(project):
    kinds = {"id": "INT64", "s": "STRING", "f": "FLOAT64", "n": "NUMERIC", "y": "BYTES"}
    kinds |= {"d": "DATE", "dt": "DATETIME", "ts": "TIMESTAMP"}
    rows = [
        {"id": i, "s": text, "f": [i / 2, math.nan][i == 1], "n": Decimal(i) / 4}
        | {"y": text.encode(), "d": date(2026, 1, i + 1), "dt": datetime(2026, 1, 1, i)}
        | {"ts": datetime(2026, 1, 1, i, tzinfo=UTC)}
        for i, text in enumerate(TEXTS)
    ]
    url = create(
        project, "rows", [SchemaField(*kind) for kind in kinds.items()], [*rows, {"id": 9}]
    )
    project.run("CREATE VIEW shop.seen AS SELECT * FROM shop.rows")
    [whole] = fetch(url).to_batches()
    literals = ["'" + text.replace("'", "''") + "'" for text in TEXTS]
    for where in [
        *(f"s = {literal}" for literal in literals),
        f"s IN ({', '.join(literals[:6])})",
        "f > 3 OR f IS NULL",
        "NOT (f >= 1)",
        "n BETWEEN 0.25 AND 1 AND id <> 2",
        "y = 'it''s'",
        "d >= '2026-01-08' OR dt < '2026-01-01 02:00'",
        "ts = '2026-01-01T05:00+02:00'",
    ]:
        bound = bind(parse_condition(where), whole.schema, url)
        expected = whole.filter(matching_rows(bound, whole))["id"].to_pylist()
        assert 0 < len(expected) < whole.num_rows
        for read in (url, f"{project.url}.shop.seen"):
            assert fetch(read, where=where, columns=["id"])["id"].to_pylist() == expected, where


def test_a_query_gives_its_rows_in_order(project):
    create(project, "sales", [SchemaField("id", "INT64")], [{"id": i} for i in (2, 3, 1)])
    sql = "SELECT id, [id, id * 2] AS pair FROM shop.sales ORDER BY id DESC"
    assert fetch(project.url, query=sql, where="id < 3").to_pydict() == {
        "id": [2, 1],
        "pair": [[2, 4], [1, 2]],
    }
    assert fetch(project.url, query="SELECT id FROM shop.sales WHERE id > 9").shape == (0, 1)


def test_wrong_queries_fail_and_change_nothing(project):
    url = create(project, "sales", [SchemaField("id", "INT64")], [{"id": 1}])
    for sql, error, message in [
        ("SELEC 1", UsageError, "Syntax error"),
        ("SELECT * FROM shop.missing", NotFoundError, "shop.missing was not found"),
        ("DELETE FROM shop.sales WHERE TRUE", UsageError, 'takes this for "DELETE"'),
    ]:
        with pytest.raises(error, match=message):
            opened(project.url, query=sql)
    assert fetch(url).to_pydict() == {"id": [1]}
