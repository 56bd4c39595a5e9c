from datetime import UTC, datetime, timedelta

import pyarrow as pa
import pytest

from support.bigquery_reading import batches_of, fetch, opened, version_of
from support.bigquery_stand_in import DATASET_URL, LONG_AGO, column
from tfshard.errors import ChangedError, StorageError, UsageError
from tfshard.format.manifest import Snapshot

URL = f"{DATASET_URL}.sales"
COLUMNS = [column("id", "INTEGER"), column("city", "STRING"), column("price", "FLOAT")]
DAY = timedelta(days=1)


def rows(count):
    ids = range(count)
    arrays = {"id": ids, "city": [f"c{i}" for i in ids], "price": [i / 2 for i in ids]}
    return pa.table(arrays, pa.schema({"id": "int64", "city": "string", "price": "double"}))


def test_a_table_is_read_in_streams_of_one_session(server):
    server.put("sales", COLUMNS, rows(11), numBytes=str(300 << 20))
    result = opened(URL)
    assert pa.Table.from_batches(batches_of(result)) == rows(11)
    assert (len(result.streams), result.rows, result.all_columns) == (3, 11, rows(0).column_names)
    [asked] = server.sessions
    assert asked.parent == "projects/acme"
    assert asked.read_session.table == "projects/acme/datasets/shop/tables/sales"
    assert asked.read_session.data_format.name == "ARROW"
    time = asked.read_session.table_modifiers.snapshot_time.isoformat()
    assert result.snapshot == Snapshot(URL, "bigquery", "", time, time)
    assert server.dry_runs == server.queries == []


@pytest.mark.parametrize(
    ("metadata", "streams"),
    [
        ({"numBytes": "0"}, 1),
        ({"numBytes": str(10 << 30)}, 80),
        ({"numBytes": str(1 << 50)}, 1000),
        ({"numBytes": "0", "streamingBuffer": {"estimatedBytes": str(1 << 30)}}, 8),
    ],
)
def test_the_number_of_streams_follows_the_size(server, metadata, streams):
    server.put("sales", COLUMNS, rows(1), **metadata)
    opened(URL)
    assert server.sessions[0].max_stream_count == streams


def test_an_empty_table_has_columns_and_no_streams(server):
    server.put("sales", COLUMNS, rows(0))
    result = opened(URL)
    assert (result.schema, result.streams) == (rows(0).schema, [])


def test_columns_and_where_are_sent(server):
    server.put("sales", COLUMNS, rows(3))
    table = fetch(URL, columns=["price", "misspelt"], where="id > 0.5")
    assert table == rows(3).select(["id", "price"])
    asked = server.sessions[0].read_session.read_options
    assert (asked.selected_fields, asked.row_restriction) == (["id", "price"], "`id` >= 1")


def test_rows_are_counted_though_no_column_is_wanted(server):
    server.put("sales", COLUMNS, rows(3))
    assert fetch(URL, columns=["misspelt"]).shape == (3, 0)
    assert server.sessions[0].read_session.read_options.selected_fields == ["id"]


def test_a_column_with_the_name_of_its_table_is_not_tested_by_the_server(server):
    server.put("City", COLUMNS, rows(3))
    opened(f"{DATASET_URL}.City", where="city = 'c1' AND id = 1")
    assert server.sessions[0].read_session.read_options.row_restriction == "`id` = 1"


def test_a_misspelt_where_column_opens_no_session(server):
    server.put("sales", COLUMNS, rows(3))
    with pytest.raises(UsageError, match='Did you mean "city"'):
        opened(URL, columns=["id"], where="citty = 'a'")
    assert server.sessions == []


def test_another_project_can_pay(server, monkeypatch):
    server.put("sales", COLUMNS, rows(1))
    monkeypatch.setenv("GOOGLE_CLOUD_PROJECT", "payer")
    opened(URL)
    [asked] = server.sessions
    assert asked.parent == "projects/payer"
    assert asked.read_session.table.startswith("projects/acme/")


def test_a_sample_stops_early_in_one_stream(server):
    server.put("sales", COLUMNS, rows(100), numBytes=str(1 << 40))
    assert fetch(URL, sample_rows=3) == rows(4)
    assert server.sessions[0].max_stream_count == 1


def test_a_large_message_is_given_in_parts(server):
    table = pa.table({"data": [bytes([i]) * (1 << 20) for i in range(40)]})
    server.put("sales", [column("data", "BYTES")], table)
    server.rows_per_message = 40
    batches = list(batches_of(opened(URL)))
    assert [batch.num_rows for batch in batches] == [14, 14, 12]
    assert pa.Table.from_batches(batches) == table


def test_the_version_changes_with_the_table_and_opens_no_session(server):
    server.put("sales", COLUMNS, rows(2))
    first = version_of(URL)
    assert first is not None and version_of(URL) == first
    server.put("sales", COLUMNS, rows(2), modified=LONG_AGO + timedelta(milliseconds=1))
    assert version_of(URL) not in (first, None)
    assert server.sessions == []


@pytest.mark.parametrize(
    "metadata",
    [
        {"streamingBuffer": {"estimatedRows": "1"}},
        {"timePartitioning": {"type": "DAY", "expirationMs": "86400000"}},
        {"type": "VIEW"},
        {"type": "MATERIALIZED_VIEW"},
        {"type": "EXTERNAL"},
    ],
)
def test_rows_that_can_change_unseen_have_no_version(server, metadata):
    server.put("sales", COLUMNS, rows(2), **metadata)
    assert version_of(URL) is None


def test_a_slow_clock_does_not_read_older_rows_than_the_version_stands_for(server):
    server.put("sales", COLUMNS, rows(1))
    server.put("sales", COLUMNS, rows(2), modified=datetime.now(UTC) + DAY)
    assert fetch(URL) == rows(2)


def test_the_recorded_version_reads_the_same_rows_again(server):
    server.put("sales", COLUMNS, rows(1))
    time = datetime.fromisoformat(opened(URL).snapshot.version)
    server.put("sales", COLUMNS, rows(5), modified=time + timedelta(milliseconds=1))
    assert fetch(URL, as_of=time) == rows(1)
    assert version_of(URL, as_of=time) == opened(URL, as_of=time).snapshot.version


def test_a_time_before_the_table_is_explained(server):
    server.put("sales", COLUMNS, rows(1))
    with pytest.raises(StorageError, match="Invalid snapshot time. --as-of must be after"):
        opened(URL, as_of=LONG_AGO - DAY)


def test_a_column_that_the_snapshot_lacks_is_named_and_can_be_left_out(server):
    server.put("sales", COLUMNS[:2], rows(1).drop(["price"]))
    server.put("sales", COLUMNS, rows(2), modified=LONG_AGO + DAY)
    with pytest.raises(ChangedError, match='column "price" was added or dropped'):
        opened(URL, as_of=LONG_AGO)
    assert fetch(URL, as_of=LONG_AGO, columns=["id"]) == rows(1).select(["id"])


def test_a_table_snapshot_is_read_without_time_travel(server):
    server.put("sales", COLUMNS, rows(2), type="SNAPSHOT")
    assert fetch(URL) == rows(2) and version_of(URL) is not None
    assert server.sessions[0].read_session.table_modifiers.snapshot_time is None
