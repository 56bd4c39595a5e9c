"""An Iceberg table is read as pyiceberg itself reads it."""

import math
import shutil
from datetime import UTC, date, datetime, time
from decimal import Decimal
from uuid import UUID

import pyarrow as pa
import pytest
from pyiceberg import transforms, types
from pyiceberg.table import StaticTable

import tfshard
from support import steps
from support.iceberg_tables import (
    commit_files,
    data_files,
    deletion_vectors,
    edit_metadata,
    folder_of,
    listed_file,
    new_table,
    position_deletes,
    rows_of,
)
from support.jobs import columns, manifest_of, parquet, small_pieces
from tfshard.errors import DataError, NotFoundError
from tfshard.sources.lake.iceberg import open_iceberg
from tfshard.storage import Store
from tfshard.where.binding import bind
from tfshard.where.evaluation import matching_rows
from tfshard.where.parsing import parse_condition

pytestmark = pytest.mark.filterwarnings("ignore:Delete operation did not match")


def sales(start, stop):
    ids = range(start, stop)
    return pa.table({"id": ids, "shop": [["a/b", "é c", None][id % 3] for id in ids]})


def by_id(rows):
    return sorted(rows.to_pylist(), key=lambda row: row["id"])


def converted(table, tmp_path, **options):
    shutil.rmtree(tmp_path / "out", ignore_errors=True)
    steps.convert(folder_of(table), tmp_path / "out", **options)
    return tfshard.open(tmp_path / "out").to_arrow()


def assert_read_alike(table, tmp_path, count):
    expected = by_id(table.scan().to_arrow())
    assert by_id(converted(table, tmp_path)) == expected
    assert len(expected) == count


@pytest.mark.parametrize("version", ["1", "2"])
def test_appends_updates_and_deletes_are_followed(tmp_path, version):
    table = new_table(tmp_path, sales(0, 1).schema, "shop", **{"format-version": version})
    table.append(sales(0, 30))
    table.delete("id < 5")
    table.overwrite(pa.table({"id": [7], "shop": ["new"]}), "id = 7")
    table.append(sales(30, 40))
    assert_read_alike(table, tmp_path, 35)
    (snapshot,) = manifest_of(tmp_path / "out").inputs.snapshots
    assert snapshot.version == str(table.current_snapshot().snapshot_id)
    assert (snapshot.format, snapshot.id) == ("iceberg", str(table.metadata.table_uuid))
    assert b"field_id" not in (tmp_path / "out" / "_manifest.json").read_bytes()


@pytest.mark.parametrize(("version", "merges"), [("1", "false"), ("2", "false"), ("2", "true")])
def test_the_oldest_files_come_first(tmp_path, version, merges):
    merging = {"commit.manifest-merge.enabled": merges, "commit.manifest.min-count-to-merge": "2"}
    table = new_table(tmp_path, sales(0, 1).schema, **merging, **{"format-version": version})
    for start in range(0, 8, 2):
        table.append(sales(start, start + 2))
    assert converted(table, tmp_path)["id"].to_pylist() == list(range(8))


def test_a_table_without_a_snapshot_has_columns(tmp_path):
    found = converted(new_table(tmp_path, sales(0, 1).schema), tmp_path)
    assert found.to_pydict() == {"id": [], "shop": []}


def test_renamed_dropped_moved_and_promoted_columns_are_followed(tmp_path):
    point = {"x": 1, "y": 2}
    old = pa.table(
        {
            "id": pa.array([1], pa.int32()),
            "a": ["first"],
            "b": ["second"],
            "gone": [5],
            "ratio": pa.array([0.1], pa.float32()),
            "price": [Decimal("1.25")],
            "at": [point],
            "path": [[point]],
            "named": pa.array([[("k", point)]], pa.map_(pa.string(), pa.array([point]).type)),
        }
    )
    table = new_table(tmp_path, old.schema, "a")
    table.append(old)
    with table.update_schema() as schema:
        schema.rename_column("a", "c").delete_column("gone")
        schema.update_column("id", types.LongType()).update_column("ratio", types.DoubleType())
        schema.update_column("price", types.DecimalType(20, 2))
        schema.rename_column("at.x", "east").delete_column("at.y")
        schema.rename_column("path.element.y", "north").rename_column("named.value.x", "z")
    with table.update_schema() as schema:
        schema.add_column("gone", types.LongType()).add_column(("at", "y"), types.StringType())
        schema.move_first("b")
    new = {"id": 2, "c": "x", "gone": 6, "at": {"east": 3, "y": "text"}, "ratio": 0.5}
    new |= {"path": [{"x": 4, "north": 5}], "named": []}
    table.append(pa.Table.from_pylist([new], table.schema().as_arrow()))
    assert_read_alike(table, tmp_path, 2)
    found = converted(table, tmp_path)
    assert found.column_names == table.scan().to_arrow().column_names
    assert (found["gone"][0].as_py(), found["at"][0].as_py()) == (None, {"east": 1, "y": None})


NOON = datetime(2026, 1, 2, 12, 0, 0, 123456)
VALUES = {
    "flag": pa.array([True, None]),
    "small": pa.array([-1, None], pa.int32()),
    "ratio": pa.array([0.1, None], pa.float32()),
    "price": pa.array([Decimal("-" + "9" * 30 + ".01"), None], pa.decimal128(38, 2)),
    "day": pa.array([date(1960, 1, 2), None]),
    "clock": pa.array([time(1, 2, 3, 4), None]),
    "local": pa.array([NOON, None]),
    "zoned": pa.array([NOON.replace(tzinfo=UTC), None]),
    "uuid": pa.array([UUID(int=2**127 + 5).bytes, None], pa.uuid()),
    "fixed": pa.array([b"\0\xff\1", None], pa.binary(3)),
    "bytes": pa.array([b"\xff", None]),
}


def test_every_type_arrives_as_from_parquet(tmp_path):
    nested = {"map": pa.array([[(1, None)], None], pa.map_(pa.int32(), pa.string()))}
    rows = pa.table({"id": [1, 2], **VALUES, **nested, "lists": [[[1.5], None], []]})
    table = new_table(tmp_path, rows.schema)
    table.append(rows)
    steps.convert(parquet(tmp_path / "plain.parquet", rows), tmp_path / "plain")
    found, plain = converted(table, tmp_path), tfshard.open(tmp_path / "plain").to_arrow()
    assert found.schema.equals(plain.schema) and found.to_pylist() == plain.to_pylist()


def test_partition_values_of_every_type_fill_in_for_columns_that_files_lack(tmp_path):
    rows = pa.table({"id": [1, 2], **VALUES})
    table = new_table(tmp_path, rows.schema, *VALUES)
    ids = pa.schema([table.schema().as_arrow().field("id")])
    for row in rows.to_batches(1):
        stored = [getattr(a, "storage", a) for a in row.columns[1:]]
        values = [a[0].value if pa.types.is_temporal(a.type) else a[0].as_py() for a in stored]
        entry = listed_file(table, pa.table([row["id"]], schema=ids))
        commit_files(table, entry | {"partition": type(entry["partition"])(*values)})
    steps.convert(parquet(tmp_path / "plain.parquet", rows), tmp_path / "plain")
    assert converted(table, tmp_path).to_pydict() == columns(tmp_path / "plain")


def test_added_files_are_read_by_the_name_mapping(tmp_path):
    rows = pa.table({"id": [1], "old": [{"x": 1}], "gone": [2]})
    table = new_table(tmp_path, rows.schema)
    table.add_files([f"file://{parquet(tmp_path / 'elsewhere' / 'f.parquet', rows)}"])
    with table.update_schema() as schema:
        schema.rename_column("old.x", "y").delete_column("gone")
    table.update_schema().rename_column("old", "new").commit()
    assert_read_alike(table, tmp_path, 1)
    assert columns(tmp_path / "out") == {"id": [1], "new": [{"y": 1}]}
    table.transaction().remove_properties("schema.name-mapping.default").commit_transaction()
    with pytest.raises(DataError, match="no field ids. Its Iceberg table has no name mapping"):
        converted(table, tmp_path)


def test_new_columns_have_their_initial_defaults_in_old_files(tmp_path):
    table = new_table(tmp_path, sales(0, 1).schema)
    table.append(sales(0, 2))
    defaults = {"string": "7", "long": 0, "boolean": False, "date": "2026-01-02", "double": 1}
    defaults |= {"decimal(5, 2)": "1.50", "timestamptz": "2026-01-02T03:00:00+01:00"}

    def add_columns(metadata):
        metadata |= {"format-version": 3, "last-column-id": 20}
        metadata["schemas"][0]["fields"] += [
            {"id": id, "name": f"c{id}", "type": type, "required": True, "initial-default": value}
            for id, (type, value) in enumerate(defaults.items(), 10)
        ]

    edit_metadata(table, add_columns)
    expected = ["7", 0, False, date(2026, 1, 2), 1.0, Decimal("1.5")]
    found = list(converted(table, tmp_path).to_pylist()[1].values())
    assert found[2:] == [*expected, datetime(2026, 1, 2, 2, tzinfo=UTC)]


@pytest.mark.parametrize("with_bounds", [True, False])
def test_position_deletes_are_applied(tmp_path, monkeypatch, with_bounds):
    small_pieces(monkeypatch)
    groups = {"write.parquet.row-group-limit": "100"}
    table = new_table(tmp_path, sales(0, 1).schema, "shop", **groups)
    table.append(sales(0, 900))
    table.append(sales(900, 1800))
    one, two = (file for file in data_files(table) if file.partition[0] is None)
    other = next(file for file in data_files(table) if file.partition[0])
    shared = position_deletes(table, {one: range(50, 250), two: range(0, 300, 2)}, with_bounds)
    commit_files(table, shared, position_deletes(table, {other: range(300)}, with_bounds))
    commit_files(table, position_deletes(table, {one: [0, 50, 299]}, with_bounds))
    assert_read_alike(table, tmp_path, 1800 - 200 - 150 - 300 - 2)


def test_deletes_reach_the_partition_of_nan(tmp_path):
    rows = pa.table({"id": [1, 2], "ratio": [math.nan] * 2})
    table = new_table(tmp_path, rows.schema, "ratio")
    entry = listed_file(table, rows.cast(table.schema().as_arrow()))
    commit_files(table, entry | {"partition": type(entry["partition"])(math.nan)})
    commit_files(table, position_deletes(table, {data_files(table)[0]: [0]}, with_bounds=False))
    assert converted(table, tmp_path)["id"].to_pylist() == [2]


def test_deletion_vectors_are_applied_and_checked(tmp_path):
    table = new_table(tmp_path, sales(0, 1).schema)
    for start in (0, 70_000, 140_000):
        table.append(sales(start, start + 70_000 if start < 140_000 else start + 5))
    small, two, one = data_files(table)
    commit_files(table, position_deletes(table, {one: [3], small: [1]}))
    vectors = deletion_vectors(table, {one: [3, 69_999], two: range(10, 69_990)})
    commit_files(table, *vectors)
    path = edit_metadata(table, lambda metadata: metadata.update({"format-version": 3}))
    expected = StaticTable.from_metadata(str(path)).scan().to_arrow().sort_by("id")
    assert converted(table, tmp_path).to_pydict() == expected.to_pydict()
    assert len(expected) == 69_998 + 20 + 4

    puffin = folder_of(table) / "data" / vectors[0]["file_path"].rpartition("/")[2]
    puffin.write_bytes(puffin.read_bytes()[:40] + b"\xff" + puffin.read_bytes()[41:])
    with pytest.raises(DataError, match="expected a whole deletion vector at byte 4"):
        converted(table, tmp_path)
    puffin.unlink()
    with pytest.raises(NotFoundError, match="file of deleted rows, but it is gone"):
        converted(table, tmp_path)


def test_equality_deletes_are_refused_while_they_concern_a_file(tmp_path):
    table = new_table(tmp_path, sales(0, 1).schema)
    equality = {"kind": 2, "equality_ids": [1]}
    commit_files(table, listed_file(table, pa.table({"id": [1]}), **equality))
    commit_files(table, listed_file(table, sales(0, 3).cast(table.schema().as_arrow())))
    assert len(converted(table, tmp_path)) == 3
    commit_files(table, listed_file(table, pa.table({"id": [1]}), **equality))
    with pytest.raises(DataError, match="has equality deletes, which are not read"):
        converted(table, tmp_path)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"format": "ORC"}, "keeps it as ORC, and only Parquet is read"),
        ({"format": "AVRO", "kind": 1}, "keeps it as AVRO"),
        ({"key_metadata": b"key"}, "is encrypted"),
    ],
)
def test_files_that_cannot_be_read_are_refused_by_name(tmp_path, fields, message):
    table = new_table(tmp_path, sales(0, 1).schema)
    commit_files(table, listed_file(table, b"rows", **fields))
    with pytest.raises(DataError, match=message):
        converted(table, tmp_path)


@pytest.mark.parametrize(
    "type", ["variant", {"type": "list", "element-id": 9, "element": "variant"}]
)
def test_a_type_that_pyiceberg_lacks_is_refused_by_name(tmp_path, type):
    table = new_table(tmp_path, sales(0, 1).schema)
    edit_metadata(table, lambda metadata: metadata["schemas"][0]["fields"][1].update(type=type))
    with pytest.raises(DataError, match='has the type "variant"'):
        converted(table, tmp_path)


def test_a_manifest_that_is_cut_short_is_refused(tmp_path):
    table = new_table(tmp_path, sales(0, 1).schema, "shop")
    table.append(sales(0, 3))
    opened = open_iceberg(str(folder_of(table)), None, Store())
    for path in (folder_of(table) / "metadata").glob("*.avro"):
        whole = path.read_bytes()
        blocks = [at + 16 for at in range(len(whole) - 16) if whole[at : at + 16] == whole[-16:]]
        for size in (0, 3, 30, 900, *blocks, blocks[0] - 5, len(whole) - 40, len(whole) - 1):
            path.write_bytes(whole[:size])
            with pytest.raises(DataError, match=f"{path.name}: this Iceberg manifest cannot be"):
                list(opened.live_files(None))
        path.write_bytes(whole)


@pytest.fixture(scope="module")
def partitioned(tmp_path_factory):
    """A table that has been through several partition specs. It has one row in each file."""
    values = {
        "n": [-7, 0, 15, 2**63 - 1, None],
        "text": ["", "abc", "abd" + "z" * 30, "é", None],
        "at": [datetime(y, m, 1, tzinfo=UTC) for y, m in [(1969, 12), (2026, 1), (2026, 2)]],
        "day": [date(2025, 12, 31), date(2026, 1, 1), None],
        "ratio": [math.nan, -0.0, 1.5, None],
        "price": [Decimal("1.50"), Decimal("-2.00"), None],
    }
    rows = pa.table({name: (own * 3)[:7] for name, own in values.items()})
    table = new_table(tmp_path_factory.mktemp("partitioned"), rows.schema)
    specs = [
        [],
        [("n", transforms.BucketTransform(4)), ("text", transforms.TruncateTransform(2))],
        [("at", transforms.MonthTransform()), ("day", transforms.YearTransform())],
        [(name, transforms.IdentityTransform()) for name in values],
    ]
    for number, fields in enumerate(specs):
        if fields:
            with table.update_spec() as spec:
                for field in table.spec().fields:
                    spec.remove_field(field.name)
                for name, transform in fields:
                    spec.add_field(name, transform, f"{name}_{number}")
        if not number:
            for row in rows.to_batches(1):
                table.append(pa.table(row))
            continue
        entries, schema = [], table.schema()
        for row in rows.cast(schema.as_arrow()).to_batches(1):
            partition = [
                transform.transform(schema.find_type(name))(
                    row[name][0].value if name in ("at", "day") else row[name][0].as_py()
                )
                for name, transform in fields
            ]
            entry = listed_file(table, pa.table(row))  # without bounds
            entries.append(entry | {"partition": type(entry["partition"])(*partition)})
        commit_files(table, *entries)
    return table


@pytest.mark.parametrize(
    ("where", "most"),
    [
        ("n = 15", 12),
        ("n IN (0, -7)", 21),
        ("n NOT IN (0, -7)", 25),
        ("n > 9223372036854775806", 16),
        ("NOT n <> 15", 12),
        ("n IS NULL", 10),
        ("text >= 'abd'", 17),
        ("text = 'abdzzzzzzzzzzzzzzzzzzzzzzzzzzzzzz'", 12),
        ("text IS NOT NULL AND text < 'a'", 14),
        ("at >= '2026-02-01'", 13),
        ("at < '2026-02-01'", 24),
        ("at < '1970-01-01'", 20),
        ("day > '9999-12-31' OR day IS NULL", 13),
        ("NOT day >= '2026-01-01'", 20),
        ("ratio > 2", 23),
        ("ratio <> 1.5", 25),
        ("ratio = 0", 22),
        ("price < 0 OR n = 15", 22),
        ("n < price", 24),
    ],
)
def test_pruning_keeps_every_file_with_a_matching_row(partitioned, where, most):
    opened = open_iceberg(str(folder_of(partitioned)), None, Store())
    bound = bind(parse_condition(where), opened.schema, "the table")
    kept = {f"file://{file.url}" for file in opened.live_files(bound)}
    matching = {
        file.file_path
        for file in data_files(partitioned)
        if matching_rows(bound, rows_of(partitioned, file).to_batches()[0]).any()
    }
    assert matching and matching <= kept
    assert len(kept) <= most


def test_the_manifests_of_other_partitions_are_not_opened(tmp_path):
    table = new_table(tmp_path, sales(0, 1).schema, "shop")
    table.append(sales(0, 1))
    (first,) = table.current_snapshot().manifests(table.io)
    table.append(sales(1, 2))
    table.io.delete(first.manifest_path)
    assert converted(table, tmp_path, where="shop = 'é c'")["id"].to_pylist() == [1]
    with pytest.raises(NotFoundError, match="but it is gone"):
        converted(table, tmp_path)


def test_the_types_of_version_3_are_read(tmp_path):
    table = new_table(tmp_path, sales(0, 1).schema)
    stored = {
        "timestamp_ns": pa.array([1], pa.timestamp("ns")),
        "timestamptz_ns": pa.array([1], pa.timestamp("ns", "UTC")),
        "geometry": pa.array([b"\1\1\0\0\0" + bytes(16)]),
        "unknown": pa.nulls(1),
    }
    rows, ids = pa.table(stored), dict(zip(stored, range(1, 5), strict=True))
    schema = pa.schema(f.with_metadata({"PARQUET:field_id": str(ids[f.name])}) for f in rows.schema)
    commit_files(table, listed_file(table, rows.cast(schema).drop_columns("unknown")))

    def retype(metadata):
        fields = [{"id": id, "name": t, "type": t, "required": False} for t, id in ids.items()]
        metadata["schemas"][0]["fields"] = fields
        metadata |= {"format-version": 3, "last-column-id": 4}

    edit_metadata(table, retype)
    steps.convert(parquet(tmp_path / "plain.parquet", rows), tmp_path / "plain")
    assert converted(table, tmp_path).equals(tfshard.open(tmp_path / "plain").to_arrow())
