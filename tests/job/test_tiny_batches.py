"""Tiny files are encoded together, and give the records and errors that they give one by one."""

import json

import pyarrow as pa
import pytest

import tfshard
from support.jobs import parquet, shard_bytes, text_file
from tfshard.errors import DataError
from tfshard.job import table_reader
from tfshard.job.tiny_batches import concat_rows, gather_tiny
from tfshard.sources.source import RowOrigin, Rows


def rows_of(name, values):
    return Rows(pa.record_batch({"x": values}), lambda row: RowOrigin(name, str(row)))


def outcome(source, output, **options):
    """Returns a job's shards, bad rows and statistics, or its error."""
    try:
        manifest = tfshard.convert(source, output, workers=1, **options)
    except DataError as error:
        return str(error)
    figures = json.loads((output / "_manifest.json").read_text())["statistics"]
    bad_rows = [(output / path).read_text() for path in manifest.bad_rows.files]
    return shard_bytes(output, manifest), bad_rows, list(figures.items()), manifest.warnings


@pytest.fixture
def same_as_apart(tmp_path, monkeypatch):
    """Converts `in` with and without joining, and returns the outcome that both must have."""

    def check(**options):
        joins = []
        monkeypatch.setattr(
            table_reader, "concat_rows", lambda batches: joins.append(1) or concat_rows(batches)
        )
        joined = outcome(tmp_path / "in", tmp_path / "joined", **options)
        assert joins
        monkeypatch.setattr(table_reader, "gather_tiny", lambda batches: ([b] for b in batches))
        assert joined == outcome(tmp_path / "in", tmp_path / "apart", **options)
        return joined

    return check


@pytest.mark.parametrize(
    "options", [{}, {"shuffle": True, "split": {"a": 0.5, "b": 0.5}}, {"columns": ["day", "id"]}]
)
def test_files_of_several_types_and_folders_give_the_same_records(tmp_path, same_as_apart, options):
    for n in range(30):
        count = n % 4
        data = {
            "id": pa.array(range(n, n + count), pa.int32() if n < 12 else pa.int64()),
            "tags": pa.array([[n, None], None, []][:count], pa.list_(pa.int64())),
            "score": pa.array([n / 7, None if n % 3 else float("nan"), 1 / (n + 1)][:count], "f8"),
            "ok": pa.array([True, None, n % 3 == 0][:count], pa.bool_()),
            "kind": pa.array([f"k{n}"] * count, pa.string()).dictionary_encode(),
        }
        parquet(tmp_path / f"in/day={n // 5}/{n}.parquet", data)
    assert all(same_as_apart(**options)[0])


@pytest.mark.parametrize("shares", [{"a": 0.1, "b": 0.1, "c": 0.8}, {"a": 0.8, "b": 0.1, "c": 0.1}])
def test_splits_and_warnings_come_in_the_order_of_their_files(tmp_path, same_as_apart, shares):
    for n in range(40):
        ids = {name: [2.0**24 + (n >= first)] for name, first in {"x": 9, "y": 3, "z": 3}.items()}
        parquet(tmp_path / f"in/{n}.parquet", ids)
    warnings = same_as_apart(split=shares)[3]
    assert [each.split('"')[1] for each in warnings if "are ids" in each] == ["y", "z", "x"]


@pytest.mark.parametrize("allowed", [0, 1, 5])
def test_bad_rows_keep_their_origin_and_order(tmp_path, same_as_apart, allowed):
    for n in range(20):
        # A number that overflows is found before bad text, but here it is in a later file.
        text = pa.array([b"a", b"\xff" if n == 9 else b"b"]).view(pa.string())
        parquet(tmp_path / f"in/{n}.parquet", {"x": [1e300 if n == 11 else 0.5, 1.0], "text": text})
    found = same_as_apart(max_bad_rows=allowed, shuffle=True)
    if allowed == 5:
        assert [json.loads(line)["place"] for line in found[1][0].splitlines()] == [
            "row 2",
            "row 1",
        ]
    else:
        assert ("11.parquet, row 1" if allowed else "9.parquet, row 2") in found


def test_a_value_that_the_widened_type_cannot_hold_is_found_in_its_file(tmp_path, same_as_apart):
    for n in range(20):
        values = pa.array([2**63 if n == 7 else n], pa.uint64()) if n < 15 else pa.array([-1])
        parquet(tmp_path / f"in/{n}.parquet", {"x": values})
    assert "7.parquet" in str(same_as_apart(max_bad_rows=2))


def test_text_files_with_a_bad_row_give_the_same_records(tmp_path, same_as_apart):
    for n in range(20):
        text_file(tmp_path / f"in/{n}.csv", f"id,name\n{n},a\n{n},b{',c' * (n == 9)}\n{n},\n")
    assert "9.csv" in same_as_apart(max_bad_rows=1, shuffle=True)[1][0]


def test_dictionaries_too_large_to_merge_are_encoded_apart(tmp_path, same_as_apart):
    (tmp_path / "in").mkdir()
    for n in range(20):
        names = pa.array([f"{n}-{i}" for i in range(20)])
        table = pa.table({"x": pa.DictionaryArray.from_arrays(pa.array(range(20), "int8"), names)})
        with pa.ipc.new_file(tmp_path / f"in/{n}.arrow", table.schema) as writer:
            writer.write_table(table)
    assert all(same_as_apart()[0])


def test_only_tiny_neighbours_of_one_schema_are_gathered():
    values = [[1], [2], range(10_000), [3], ["a"], ["b"]]
    batches = [rows_of("f", each) for each in values]
    assert [len(some) for some in gather_tiny(batches)] == [2, 1, 1, 2]
    assert max(map(len, gather_tiny([rows_of("f", range(500))] * 1000))) * 500 <= 1 << 16


def test_rows_that_were_read_come_before_a_later_error():
    def batches():
        yield rows_of("f", [1])
        raise DataError("damaged")

    gathered = gather_tiny(batches())
    assert len(next(gathered)) == 1
    with pytest.raises(DataError, match="damaged"):
        next(gathered)


def test_joined_rows_keep_their_origins():
    joined = concat_rows([rows_of("a", [1, 2]), rows_of("b", [3])])
    origins = [RowOrigin("a", "0"), RowOrigin("a", "1"), RowOrigin("b", "0")]
    assert [joined.origin(row) for row in range(3)] == origins
