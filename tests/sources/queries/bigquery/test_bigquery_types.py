"""The arrays here have the types that Google documents for the Storage Read API."""

from datetime import UTC, date, datetime, time
from decimal import Decimal

import pyarrow as pa
import pytest

from support.bigquery_reading import fetch, opened
from support.bigquery_stand_in import DATASET_URL, column
from tfshard.errors import DataError

URL = f"{DATASET_URL}.kinds"
INTERVAL = pa.month_day_nano_interval()
PARTS = pa.struct({"months": pa.int32(), "days": pa.int32(), "nanoseconds": pa.int64()})
SPAN = pa.struct({"start": pa.date32(), "end": pa.date32()})
LAST = datetime(9999, 12, 31, 23, 59, 59, 999999)
UNCHANGED = [
    (column("i", "INTEGER"), pa.int64(), -(2**63)),
    (column("f", "FLOAT"), pa.float64(), 0.1),
    (column("b", "BOOLEAN"), pa.bool_(), False),
    (column("s", "STRING"), pa.string(), "é\0"),
    (column("y", "BYTES"), pa.binary(), b"\xff\0"),
    (column("n", "NUMERIC"), pa.decimal128(38, 9), Decimal("9" * 29 + "." + "9" * 9)),
    (column("bn", "BIGNUMERIC"), pa.decimal256(76, 38), Decimal("9" * 38 + "." + "9" * 38)),
    (column("d", "DATE"), pa.date32(), date(1, 1, 1)),
    (column("t", "TIME"), pa.time64("us"), time(23, 59, 59, 999999)),
    (column("dt", "DATETIME"), pa.timestamp("us"), LAST),
    (column("ts", "TIMESTAMP"), pa.timestamp("us", "UTC"), LAST.replace(tzinfo=UTC)),
    (column("g", "GEOGRAPHY"), pa.string(), "POINT(1 2)"),
    (column("r", "RANGE", rangeElementType={"type": "DATE"}), SPAN, {"start": date(2026, 1, 2)}),
    (column("l", "STRING", "REPEATED"), pa.list_(pa.string()), ["a", ""]),
]


def put(server, declared, array):
    # BigQuery marks several types as extensions of its own.
    mark = {"ARROW:extension:name": f"google:sqlType:{declared['type'].lower()}"}
    schema = pa.schema([pa.field(declared["name"], array.type, metadata=mark)])
    server.put("kinds", [declared], pa.Table.from_arrays([array], schema=schema))


def test_plain_types_arrive_as_they_are(server):
    table = pa.table({c["name"]: pa.array([v, None, v], kind) for c, kind, v in UNCHANGED})
    server.put("kinds", [declared for declared, _, _ in UNCHANGED], table)
    assert fetch(URL) == table


def test_a_required_column_is_not_nullable(server):
    put(server, column("x", "INTEGER", "REQUIRED"), pa.array([1]))
    assert fetch(URL).schema == pa.schema([pa.field("x", pa.int64(), nullable=False)])


def test_json_keeps_its_text(server):
    texts = ['{"a":1.0}', None, "null"]
    put(server, column("x", "JSON"), pa.array(texts))
    assert fetch(URL) == pa.table({"x": pa.array(texts, pa.json_())})


@pytest.mark.parametrize("sent", [pa.decimal128(38, 9), pa.decimal128(10, 2)])
def test_a_decimal_has_its_declared_digits(server, sent):
    put(server, column("x", "NUMERIC", precision="10", scale="2"), pa.array([Decimal("1.5")], sent))
    assert fetch(URL) == pa.table({"x": pa.array([Decimal("1.50")], pa.decimal128(10, 2))})


def test_an_interval_is_its_three_parts_at_any_depth(server):
    fields = [column("wait", "INTERVAL"), column("notes", "JSON", "REPEATED")]
    sent = pa.list_(pa.struct({"wait": INTERVAL, "notes": pa.list_(pa.string())}))
    wanted = pa.list_(pa.struct({"wait": PARTS, "notes": pa.list_(pa.json_())}))
    items = [{"wait": (-14, 3, 2**62), "notes": ["1"]}, {"wait": None, "notes": []}]
    values = pa.array([items, [], [None], items[::-1]], sent)
    put(server, column("x", "RECORD", "REPEATED", fields=fields), values)
    items[0]["wait"] = {"months": -14, "days": 3, "nanoseconds": 2**62}
    table = fetch(URL)
    assert table.schema.types == [wanted]
    assert table["x"].to_pylist() == [items, [], [None], items[::-1]]


@pytest.mark.parametrize(
    ("field", "shown"),
    [
        (column("at", "TIMESTAMP", timestampPrecision="12"), r"TIMESTAMP\(12\)"),
        (column("at", "FOREIGN"), "FOREIGN"),
    ],
)
def test_a_type_that_would_not_arrive_whole_is_refused_by_name(server, field, shown):
    columns = [column("id", "INTEGER"), column("x", "RECORD", fields=[field])]
    server.put("kinds", columns, pa.table({"id": [1], "x": [{"at": 1}]}))
    with pytest.raises(DataError, match=f'column "x.at": its type, "{shown}", cannot be read'):
        opened(URL)
    assert server.sessions == []
    assert fetch(URL, columns=["id"]) == pa.table({"id": [1]})


@pytest.mark.parametrize(
    ("declared", "array"),
    [
        (column("x", "INTEGER"), pa.array(["1"])),
        (column("x", "DATETIME"), pa.array([1], pa.timestamp("us", "UTC"))),
        (column("x", "NUMERIC", precision="5"), pa.array([Decimal("1.5")])),
        (column("x", "RECORD", fields=[column("a", "INTEGER")]), pa.array([{"a": 1, "b": 2}])),
    ],
)
def test_values_of_another_type_than_declared_are_not_converted(server, declared, array):
    put(server, declared, array)
    with pytest.raises(DataError, match='column "x": expected .*, but BigQuery sends'):
        fetch(URL)
