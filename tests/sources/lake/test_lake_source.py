"""The data files of a table are read as its log describes them, whatever the table's format."""

import json
import pickle
from dataclasses import dataclass
from datetime import UTC, date, datetime
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest

from support.jobs import parquet
from tfshard.errors import ChangedError, DataError, NotFoundError
from tfshard.job.file_groups import FileGroup
from tfshard.job.survey import cut_segments, settle_boundaries, survey_segment, surveyed_partitions
from tfshard.sources.input_columns import InputColumns
from tfshard.sources.input_file import InputFile
from tfshard.sources.lake.source import SOURCE
from tfshard.sources.lake.stored_fields import INITIAL_DEFAULT, NEEDS_FIELD_IDS, packed_default
from tfshard.sources.lake.table import FIELD_ID, STORED_NAMES, Deletes, LiveFile, LoggedFile
from tfshard.sources.read_options import ReadOptions
from tfshard.storage import FileInfo
from tfshard.where.parsing import parse_condition


@dataclass(frozen=True)
class Listed(Deletes):
    rows: range | tuple

    @property
    def fingerprint(self):
        return str(self.rows)

    def positions(self, store):
        return np.array(self.rows, np.int64)


def field(name, type, id=None, names=None, nullable=True):
    metadata = {FIELD_ID: str(id)} if id else {}
    metadata |= {} if names is None else {STORED_NAMES: json.dumps(names)}
    return pa.field(name, type, nullable, metadata)


def live(path, data, constants=None, deletes=None, **options):
    parquet(path, data, **options)
    return LiveFile(str(path), path.stat().st_size, constants or {}, deletes)


def inputs_of(schema, files):
    infos = [FileInfo(f.url, f.size, "") if f else FileInfo("/no/table", 0, "") for f in files]
    pairs = zip(infos, files, strict=True)
    return [InputFile(info, "lake", detail=LoggedFile(schema, file)) for info, file in pairs]


def surveyed(schema, files, options):
    group = FileGroup(0, InputColumns.of(inputs_of(schema, files)), options.partition_bytes)
    segments = pickle.loads(pickle.dumps(cut_segments(group, options)))
    found = [survey_segment(segment, options) for segment in segments]
    return surveyed_partitions(settle_boundaries(found, lambda format: options))


def read_rows(schema, *files, change=lambda partition: partition, **given):
    options = ReadOptions(**given)
    surveys = surveyed(pa.schema(schema), files, options)
    inferred, found = SOURCE.infer_columns(surveys, options), []
    for partition, survey in surveys:
        own = list(SOURCE.read(change(partition), inferred, options))
        assert sum(len(rows.batch) for rows in own) == survey.rows
        found += own
    for rows in found:
        rows.batch.validate(full=True)
        assert rows.batch.schema.types == inferred.schema.types
    return inferred.schema, found


def read(schema, *files, **given):
    return [row for rows in read_rows(schema, *files, **given)[1] for row in rows.batch.to_pylist()]


def test_ids_decide_over_names(tmp_path):
    stored = pa.schema([field(name, pa.int64(), id) for id, name in enumerate("abc", 1)])
    file = live(tmp_path / "f", pa.table([[1], [2], [3]], stored))
    table = [field("a", pa.int64(), 2), field("b", pa.int64(), 1), field("c", pa.int64(), 4)]
    assert read(table, file) == [{"a": 2, "b": 1, "c": None}]


def test_without_ids_the_stored_names_decide_and_then_the_own_name_in_any_case(tmp_path):
    file = live(tmp_path / "f", {"col-1": [1], "b": [2], "C": [3]})
    table = [field("a", pa.int64(), 1, ["x", "col-1"]), field("b", pa.int64(), 2, [])]
    assert read([*table, field("c", pa.int64())], file) == [{"a": 1, "b": None, "c": 3}]


def test_a_file_without_ids_is_refused_where_the_table_needs_them(tmp_path):
    table = pa.schema([field("a", pa.int64(), 1)], {NEEDS_FIELD_IDS: "Add a mapping."})
    with pytest.raises(DataError, match=r"f: its columns have no field ids\. Add a mapping\."):
        read(table, live(tmp_path / "f", {"a": [1]}))


def nested(item):
    columns = [
        field("s", item, 1),
        field("l", pa.list_(field("element", item, 20)), 2),
        field("m", pa.map_(field("key", pa.string(), 30, nullable=False), field("v", item, 31)), 3),
    ]
    return pa.schema(columns)


@pytest.mark.parametrize("deleted", [(), (0, 2)])
def test_fields_are_projected_inside_structs_lists_and_maps(tmp_path, deleted):
    old = pa.struct([field("x", pa.int32(), 10), field("y", pa.string(), 11)])
    new = pa.struct([field("x", pa.string(), 11), field("z", pa.int64(), 10), field("y", "f8", 12)])

    def rows(item):
        values = [{"s": item(n), "l": [item(n), None], "m": [("k", item(n))]} for n in range(4)]
        return [*values, {"s": None, "l": None, "m": None}, {"s": None, "l": [], "m": []}]

    data = pa.Table.from_pylist(rows(lambda n: {"x": n, "y": str(n)}), nested(old))
    file = live(tmp_path / "f", data, deletes=Listed(deleted))
    expected = rows(lambda n: {"x": str(n), "z": n, "y": None})
    assert read(nested(new), file) == [r for n, r in enumerate(expected) if n not in deleted]
    schema, _ = read_rows(nested(new), file)
    assert FIELD_ID not in schema.serialize().to_pybytes()


def test_nested_fields_that_only_swap_their_names_are_swapped(tmp_path):
    old = pa.struct([field("x", pa.int64(), 10), field("y", pa.int64(), 11)])
    new = pa.struct([field("x", pa.int64(), 11), field("y", pa.int64(), 10)])
    item, swapped = {"x": 1, "y": 2}, {"x": 2, "y": 1}
    data = pa.Table.from_pylist([{"s": item, "l": [item], "m": [("k", item)]}], nested(old))
    found = read(nested(new), live(tmp_path / "f", data))
    assert found == [{"s": swapped, "l": [swapped], "m": [("k", swapped)]}]


NOON = datetime(2026, 1, 2, 12)


@pytest.mark.parametrize(
    ("stored", "type", "value"),
    [
        (pa.array([7], pa.int32()), pa.int64(), 7),
        (pa.array([7], pa.int32()), pa.float64(), 7.0),
        (pa.array([7], pa.int32()), pa.decimal128(12, 2), Decimal(7)),
        (pa.array([0.1], pa.float32()), pa.float64(), float(np.float32(0.1))),
        (pa.array([Decimal("1.5")]), pa.decimal128(20, 3), Decimal("1.5")),
        (pa.array([date(2026, 1, 2)]), pa.timestamp("us"), datetime(2026, 1, 2)),
        (pa.array([NOON], pa.timestamp("ms")), pa.timestamp("us", "UTC"), NOON.replace(tzinfo=UTC)),
        (pa.array(["é"], pa.large_string()), pa.string(), "é"),
        (pa.array(["é"]).dictionary_encode(), pa.string(), "é"),
        (pa.array([[1]], pa.large_list(pa.int32())), pa.list_(pa.int64()), [1]),
        (pa.array([[1, 2]], pa.list_(pa.int32(), 2)), pa.list_(pa.int64()), [1, 2]),
        (pa.nulls(1), pa.list_(pa.int64()), None),
    ],
)
def test_types_are_widened(tmp_path, stored, type, value):
    assert read([("a", type)], live(tmp_path / "f", {"a": stored})) == [{"a": value}]


def test_int96_is_read_in_utc(tmp_path):
    far = datetime(9999, 1, 1, 1)
    file = live(tmp_path / "f", {"a": [far]}, use_deprecated_int96_timestamps=True)
    assert read([("a", pa.timestamp("us", "UTC"))], file) == [{"a": far.replace(tzinfo=UTC)}]


@pytest.mark.parametrize(
    ("stored", "type", "message"),
    [
        (pa.array(["1"]), pa.int64(), "expected int64 as its table says, found string"),
        (pa.array([0.1]), pa.float32(), "expected float32"),
        (pa.array([2**60]), pa.float64(), "expected float64"),
        (pa.array([2**40]), pa.int32(), "cannot hold"),
        (pa.array([1], pa.timestamp("ns")), pa.timestamp("us"), "cannot hold"),
        (pa.array([[None, 1]]), pa.list_(pa.field("e", pa.int64(), False)), "allows none"),
    ],
)
def test_a_value_that_would_change_is_refused(tmp_path, stored, type, message):
    file = live(tmp_path / "f", {"a": stored, "b": [1]})
    with pytest.raises(DataError, match=f'f, column "a": .*{message}'):
        read([("a", type), ("b", pa.int64())], file)
    assert read([("a", type), ("b", pa.int64())], file, columns=frozenset("b")) == [{"b": 1}]


def test_a_missing_field_gets_its_default_unless_it_is_required(tmp_path):
    file, required = live(tmp_path / "f", {"a": [1, 2]}), pa.field("b", pa.string(), False)
    default = required.with_metadata({INITIAL_DEFAULT: packed_default(pa.scalar("old"))})
    assert read([default], file) == [{"b": "old"}] * 2
    with pytest.raises(DataError, match='it lacks "b", which its table requires'):
        read([required], file)


def test_constants_are_added_and_may_be_all_that_is_read(tmp_path):
    constants = {"day": pa.scalar(date(2026, 1, 2)), "none": pa.scalar(None, pa.string())}
    table = [("day", pa.date32()), ("a", pa.int64()), ("none", pa.string())]
    file = live(tmp_path / "day=x" / "f", {"a": [1, 2, 3]}, constants, Listed((1,)))
    assert read(table, file) == [{"day": date(2026, 1, 2), "a": a, "none": None} for a in (1, 3)]
    assert read(table, file, columns=frozenset({"day"})) == [{"day": date(2026, 1, 2)}] * 2


@pytest.mark.parametrize("change", [lambda partition: partition, SOURCE.outline])
def test_deleted_rows_are_dropped_and_the_others_keep_their_numbers(tmp_path, change):
    deleted = (0, 7, *range(990, 2400), 4999)
    file = live(tmp_path / "f", {"a": range(5000)}, None, Listed(deleted), row_group_size=500)
    _, found = read_rows([("a", pa.int64())], file, file, change=change, partition_bytes=6000)
    values = [a for rows in found for a in rows.batch["a"].to_pylist()]
    assert values == sorted(set(range(5000)) - set(deleted)) * 2
    places = [rows.origin(at).place for rows in found for at in range(len(rows.batch))]
    assert places == [f"row {a + 1:,}" for a in values]


@pytest.mark.parametrize("deleted", [(), (5, 21, 75, 99)])
def test_row_groups_are_pruned_under_each_files_own_names(tmp_path, deleted):
    def file(name, id):
        stored = pa.schema([field("a", pa.int32(), id), field("b", pa.int32(), 3 - id)])
        values = [range(100), [-1] * 100][:: 1 if id == 1 else -1]
        deletes = Listed(deleted) if deleted else None
        return live(tmp_path / name, pa.table(values, stored), None, deletes, row_group_size=10)

    table = [field("b", pa.int64(), 1), field("a", pa.int64(), 2)]
    files = file("one", 1), file("two", 2), file("three", 2)
    _, found = read_rows(table, *files, where=parse_condition("b IN (25, 75)"))
    values = [b for rows in found for b in rows.batch["b"].to_pylist()]
    assert values == [b for b in (*range(20, 30), *range(70, 80)) if b not in deleted] * 3
    places = [rows.origin(at).place for rows in found for at in range(len(rows.batch))]
    assert places == [f"row {b + 1}" for b in values]


def test_stored_values_that_the_table_reads_otherwise_prune_nothing(tmp_path):
    stored = {"ratio": pa.array([0.1], pa.float32()), "day": [1]}
    file = live(tmp_path / "f", stored, {"day": pa.scalar(2)})
    table = [("ratio", pa.float64()), ("day", pa.int64())]
    for where in ("ratio <> 0.1 AND ratio < 0.1000000016 AND ratio > 0.1", "day = 2"):
        assert len(read(table, file, where=parse_condition(where))) == 1


def test_deletes_past_the_end_of_a_file_are_refused(tmp_path):
    with pytest.raises(DataError, match="deletes rows that it does not have"):
        read([("a", pa.int64())], live(tmp_path / "f", {"a": [1]}, deletes=Listed((1,))))


def test_a_missing_or_resized_file_is_refused(tmp_path):
    file = live(tmp_path / "f", {"a": [1]})
    parquet(tmp_path / "f", {"a": range(100)})
    with pytest.raises(ChangedError, match=f"lists it with {file.size} bytes"):
        read([("a", pa.int64())], file)
    (tmp_path / "f").unlink()
    with pytest.raises(NotFoundError, match="vacuum or an expiry"):
        read([("a", pa.int64())], file)


def test_a_table_without_files_has_columns_and_is_never_opened_beside_rows(tmp_path):
    table = pa.schema([field("a", pa.int64(), 1)])
    assert read_rows(table, None) == (pa.schema([("a", pa.int64())]), [])
    file = live(tmp_path / "f", {"a": [1]})
    assert [p.file.url for p, _ in surveyed(table, [None, file, None], ReadOptions())] == [file.url]


def test_the_partitions_of_many_files_hold_the_columns_once(tmp_path):
    table = pa.schema([field(f"column_{i}", pa.int64(), i + 1) for i in range(200)])
    files = [live(tmp_path / str(n), pa.table([[n]] * 200, table)) for n in range(20)]
    few, many = (len(pickle.dumps(surveyed(table, f, ReadOptions()))) for f in (files[:1], files))
    assert many < 1.2 * few
