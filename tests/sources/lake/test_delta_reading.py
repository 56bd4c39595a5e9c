"""A Delta table is converted to the rows that deltalake itself reads."""

import json
import shutil
from datetime import UTC, date, datetime
from decimal import Decimal

import deltalake
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import tfshard
from support import steps
from support.delta_tables import (
    HandWritten,
    converted_ids,
    converted_rows,
    days,
    field,
    library_rows,
    list_of,
    map_of,
    struct_of,
    write,
)
from support.jobs import columns, manifest_of, small_pieces
from support.stores import bucket
from tfshard.storage import Store


@pytest.fixture
def table(tmp_path):
    return tmp_path / "a table #1 100%"


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


def assert_read_as_by_the_library(table, out, count, version=None):
    steps.convert(table, out, overwrite=True, as_of=version)
    # deltalake itself cannot open a path with such marks.
    plain = shutil.copytree(table, table.with_name("plain"), dirs_exist_ok=True)
    assert converted_rows(out) == library_rows(plain, version)
    assert len(converted_rows(out)) == count


def test_every_version_of_a_changing_table(tmp_path, out):
    delta = days(table := tmp_path / "t", 1, 2, 3)
    delta.delete("id = 11")
    delta.update({"id": "id + 100"}, predicate="day = 2")
    changes = pa.table({"id": [30, 40], "day": [5, 4]})
    merge = delta.merge(changes, "s.id = t.id", source_alias="s", target_alias="t")
    merge.when_matched_update_all().when_not_matched_insert_all().execute()
    delta.create_checkpoint()
    delta = write(table, {"id": [41], "day": [4], "note": ["new"]}, schema_mode="merge")
    delta.optimize.compact()
    write(table, {"id": [1], "day": ["text"]}, mode="overwrite", schema_mode="overwrite")
    for version, count in enumerate([9, 8, 8, 9, 10, 10, 1]):
        assert_read_as_by_the_library(table, out, count, version)


def test_beam_converts_a_table_and_records_its_version(tmp_path, out):
    days(tmp_path / "t", 10, 2)
    delta = days(tmp_path / "t", 2)
    tfshard.convert(tmp_path / "t", out)
    assert columns(out)["id"] == [20, 21, 22, 20, 21, 22, 100, 101, 102]
    (snapshot,) = (manifest := manifest_of(out)).inputs.snapshots
    assert (snapshot.table, snapshot.format) == (str(tmp_path / "t"), "delta")
    assert (snapshot.id, snapshot.version) == (delta.metadata().id, "1")
    millis = round(datetime.fromisoformat(snapshot.time).timestamp() * 1000)
    assert millis == next(delta.history())["timestamp"] and not manifest.warnings


def test_all_types_arrive_as_values_and_as_partitions(tmp_path, out):
    time = datetime(2026, 1, 2, 3, 4, 5, 678901)
    values = {
        "text": ["a b/%20=é?#+", "007"],
        "day": [date(1, 1, 1), date(2026, 1, 2)],
        "zoned": [time.replace(tzinfo=UTC)] * 2,
        "local": [time, datetime(1960, 1, 1)],
        "price": [Decimal("1.50"), Decimal("0.05")],
        "flag": [True, False],
        "real": [0.5, -1024.25],
    }
    data = {name: [*some, None] for name, some in values.items()}
    data |= {"id": [1, 2, 3], "small": pa.array([1, -2, None], pa.int8())}
    data |= {"raw": [b"\xff", b"", None], "nested": [{"a": [1, None]}, {"a": None}, None]}
    for name, keys in ("values", None), ("partitions", [*values, "small"]):
        write(tmp_path / name, data, partition_by=keys)
        steps.convert(tmp_path / name, out, overwrite=True)
        assert converted_rows(out) == library_rows(tmp_path / name) == pa.table(data).to_pylist()
        assert tfshard.open(out).to_arrow().schema.field("small").type == pa.int8()


def test_an_empty_partition_value_is_null_as_the_protocol_says(table, out):
    fields = [field("id", "long"), field("key", "string")]
    hand = HandWritten.create(table, fields, partition_by=["key"])
    hand.commit(hand.add("key=other/a.parquet", {"id": [1]}, {"key": ""}))
    steps.convert(table, out)
    assert converted_rows(out) == [{"id": 1, "key": None}]


@pytest.mark.parametrize("kept", ["u", "i", "p"])
def test_deletion_vectors_drop_their_rows(tmp_path, out, kept, monkeypatch):
    small_pieces(monkeypatch, 100_000)
    hand = HandWritten.create(table := tmp_path / "t", [field("id", "long")], ["deletionVectors"])
    large = hand.add("a.parquet", {"id": range(70_000)}, row_group_size=9_000)
    hand.commit(large, small := hand.add("b.parquet", {"id": [-1, -2]}))
    large = hand.delete_rows(large, [0], kept)
    hand.delete_rows(large, [0, *range(5, 69_000), 69_999], kept)
    hand.delete_rows(small, [0, 1], kept)
    assert_read_as_by_the_library(table, out, 1003)
    deltalake.DeltaTable(table).create_checkpoint()
    assert_read_as_by_the_library(table, out, 1003, version=4)


@pytest.mark.parametrize("mode", ["name", "id"])
def test_mapped_columns_are_renamed_dropped_and_added_at_any_depth(table, out, mode):
    def fields(name, inner, *more):
        item = struct_of(field(inner, "long", "c4", 4))
        pairs = map_of("string", struct_of(field(inner, "long", "c6", 6)))
        return [
            *(field("id", "long", "c1", 1), field(name, "string", "c2", 2)),
            *(field("items", list_of(item), "c3", 3), field("pairs", pairs, "c5", 5), *more),
        ]

    def stored(name, type):
        return pa.field(name, type, metadata={"PARQUET:field_id": name[1:]})

    schema = [
        stored("c1", pa.int64()),
        stored("c3", pa.list_(pa.struct([stored("c4", pa.int64())]))),
        stored("c5", pa.map_(pa.string(), pa.struct([stored("c6", pa.int64())]))),
        stored("c7", pa.int64()),
    ]
    row = {"c1": 1, "c3": [{"c4": 4}], "c5": [("k", {"c6": 6})], "c7": 7}
    before = fields("key", "old", field("again", "long", "c7", 7))
    hand = HandWritten.create(table, before, ["columnMapping"], partition_by=["key"], mapping=mode)
    data = pa.Table.from_pylist([row], pa.schema(schema))
    hand.commit(hand.add("xy/a.parquet", data, {"c2": "here"}))
    after = fields("place", "new", field("again", "long", "c8", 8))
    hand.commit(hand.metadata(after, ["place"], mode))
    assert_read_as_by_the_library(table, out, 1, version=1)
    assert_read_as_by_the_library(table, out, 1)
    (found,) = converted_rows(out)
    assert (found["place"], found["items"], found["again"]) == ("here", [{"new": 4}], None)


def test_mapping_by_id_ignores_the_names_in_a_file(table, out):
    fields = [field("id", "long", "c1", 1), field("x", "long", "c2", 2)]
    hand = HandWritten.create(table, fields, ["columnMapping"], mapping="id")
    swapped = [pa.field(n, pa.int64(), metadata={"PARQUET:field_id": i}) for n, i in ("a2", "b1")]
    hand.commit(hand.add("a.parquet", pa.table([[20], [10]], schema=pa.schema(swapped))))
    steps.convert(table, out)
    assert converted_rows(out) == [{"id": 10, "x": 20}]


def test_a_table_that_the_library_writes_with_mapped_columns(tmp_path, out):
    settings = {"delta.columnMapping.mode": "name"}
    data = {"id": [1, 2, 3], "a key": ["x", "y", "x"], "s": [{"in ner": 1.5}] * 3}
    write(tmp_path / "t", data, partition_by=["a key"], configuration=settings).delete("id = 1")
    assert_read_as_by_the_library(tmp_path / "t", out, 2)


def test_widened_types_hold_the_values_of_older_files(table, out):
    # deltalake's engine refuses this feature, so it cannot be the judge.
    names, old = ["id", "real", "price", "at"], ["integer", "float", "decimal(3,1)", "date"]
    hand = HandWritten.create(table, list(map(field, names, old)), ["typeWidening", "timestampNtz"])
    narrow = [pa.array([1], pa.int32()), pa.array([0.1], pa.float32())]
    narrow += [pa.array([Decimal("12.5")]), pa.array([date(2026, 1, 2)])]
    bounds = {"minValues": {"real": 0.1}, "maxValues": {"real": 0.1}}
    hand.commit(hand.add("a.parquet", pa.table(narrow, names), stats=bounds))
    new = ["long", "double", "decimal(6,2)", "timestamp_ntz"]
    changes = [{"delta.typeChanges": [{"fromType": a, "toType": b}]} for a, b in zip(old, new)]  # noqa: B905
    hand.commit(hand.metadata([field(n, t, **c) for n, t, c in zip(names, new, changes)]))  # noqa: B905
    steps.convert(table, out, where="real = 0.10000000149011612")
    row = [1, 0.10000000149011612, Decimal("12.50"), datetime(2026, 1, 2)]
    assert converted_rows(out) == [dict(zip(names, row, strict=True))]


@pytest.mark.parametrize("prefix", ["", "file:", "file://"])
def test_a_shallow_clone_reads_files_by_their_whole_paths(table, tmp_path, out, prefix):
    hand = HandWritten.create(table, [field("id", "long")])
    added = hand.add(tmp_path / "other place/a%b.parquet", {"id": [1, 2]})
    added["add"]["path"] = prefix + added["add"]["path"]
    hand.commit(added)
    steps.convert(table, out)
    assert converted_ids(out) == [1, 2]


@pytest.mark.parametrize("form", ["single", "parts", "sidecar"])
def test_a_checkpoint_stands_in_for_commits_that_were_cleaned_up(tmp_path, out, form):
    features = ["v2Checkpoint"] * (form == "sidecar")
    hand = HandWritten.create(table := tmp_path / "t", [field("id", "long")], features)
    for id in range(3):
        hand.commit(hand.add(f"{id}.parquet", {"id": [id]}))
    deltalake.DeltaTable(table).create_checkpoint()
    hand.commit(hand.add("3.parquet", {"id": [3]}))
    (whole,) = hand.log.glob("*.checkpoint*")
    actions, stem = pq.read_table(whole), f"{3:020}.checkpoint"
    if form == "parts":
        for part, rows in enumerate([actions[:2], actions[2:]], 1):
            pq.write_table(rows, hand.log / f"{stem}.{part:010}.{2:010}.parquet")
        # A later one was never finished.
        pq.write_table(actions[:1], hand.log / f"{4:020}.checkpoint.{1:010}.{2:010}.parquet")
    elif form == "sidecar":
        (sidecar := hand.log / "_sidecars/s.parquet").parent.mkdir()
        pq.write_table(actions.select(["add"]).drop_null(), sidecar)
        size = sidecar.stat().st_size
        lines = (hand.log / f"{0:020}.json").read_text().splitlines()[1:]
        lines += [json.dumps({"checkpointMetadata": {"version": 3}})]
        entry = {"path": "s.parquet", "sizeInBytes": size, "modificationTime": 1}
        lines += [json.dumps({"sidecar": entry})]
        (hand.log / f"{stem}.{hand.id}.json").write_text("\n".join(lines))
    for path in [*[whole] * (form != "single"), hand.log / "_last_checkpoint"]:
        path.unlink()
    for version in range(3):
        (hand.log / f"{version:020}.json").unlink()
    assert_read_as_by_the_library(table, out, 4)
    with pytest.raises(tfshard.TfshardError, match=r"no version 2 .* from 3 to 4"):
        steps.convert(table, out, as_of=2, overwrite=True)


def test_a_table_without_rows_still_has_its_columns(tmp_path, out):
    days(tmp_path / "t", 1).delete()
    steps.convert(tmp_path / "t", out)
    manifest = manifest_of(out)
    assert (manifest.records, list(manifest.schema.names)) == (0, ["id", "day"])


def test_commits_during_a_job_change_nothing_that_it_reads(tmp_path, out):
    days(table := tmp_path / "t", 1, 2)
    later_days = iter(range(3, 100))

    def then_commit(step):
        result = step()
        days(table, next(later_days)).delete("id % 10 = 1")
        return result

    steps.convert([table / "day=1", table / "day=2"], out, then_commit)
    assert converted_ids(out) == [10, 11, 12, 20, 21, 22]
    assert [each.version for each in manifest_of(out).inputs.snapshots] == ["0"]


@pytest.mark.full
@pytest.mark.parametrize("kind", ["gs", "s3"])
def test_a_table_in_a_bucket(tmp_path, out, kind):
    fields = [field("id", "long"), field("key", "string")]
    hand = HandWritten.create(tmp_path / "t", fields, ["deletionVectors"], partition_by=["key"])
    first = hand.add("key=a b%3A/0.parquet", {"id": [1, 2, 3]}, {"key": "a b:"})
    hand.commit(first, hand.add("key=c/0.parquet", {"id": [4]}, {"key": "c"}))
    deltalake.DeltaTable(hand.folder).create_checkpoint()
    hand.delete_rows(first, [1])
    with bucket(kind) as b:
        store, options = Store(b.options), {"storage_options": b.options, "overwrite": True}
        for path in filter(lambda path: path.is_file(), hand.folder.rglob("*")):
            store.write_bytes(f"{b.url}/{path.relative_to(tmp_path)}", path.read_bytes())
        steps.convert(f"{b.url}/t", out, **options)
        assert converted_rows(out) == library_rows(hand.folder)
        for part in "key=a*/*", "key=a b%3A", "key=a b%3A/0.parquet":
            steps.convert(f"{b.url}/t/{part}", out, **options)
            assert converted_ids(out) == [1, 3]
        b.proxy.reset()
        steps.convert(f"{b.url}/t", out, where="key = 'c'", **options)
        assert converted_ids(out) == [4]
        assert not any("deletion_vector" in each.target for each in b.proxy.requests)
