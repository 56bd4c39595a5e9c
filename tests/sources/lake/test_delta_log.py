"""Which version of a Delta table is read, which of its files, and what is refused."""

import sys
from datetime import UTC, datetime
from decimal import Decimal

import pyarrow as pa
import pytest

from support import steps
from support.delta_tables import HandWritten, converted_ids, days, field, write
from tfshard.errors import DataError, NotFoundError, TfshardError, UsageError
from tfshard.sources.lake.delta import open_delta
from tfshard.storage import Store
from tfshard.where.binding import bind
from tfshard.where.parsing import parse_condition


@pytest.fixture
def hand(tmp_path):
    """Version N was committed on day N + 1 of 2026, and adds the id N."""
    hand = HandWritten.create(tmp_path / "t", [field("id", "long")], ["deletionVectors"])
    for id in 1, 2, 3:
        hand.commit(hand.add(f"{id}.parquet", {"id": [id]}))
    return hand


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


def files_kept(folder, where):
    table = open_delta(str(folder), None, Store())
    bound = bind(parse_condition(where), table.schema, "t")
    return [file.url.removeprefix(f"{folder}/") for file in table.live_files(bound)]


@pytest.mark.parametrize(
    ("as_of", "ids"),
    [
        (0, []),
        (2, [1, 2]),
        ("2026-01-03", [1, 2]),
        ("2026-01-03T00:59+01:00", [1]),
        ("2999-01-01", [1, 2, 3]),
    ],
)
def test_as_of_takes_a_version_or_a_time(hand, out, as_of, ids):
    steps.convert(hand.folder, out, as_of=as_of)
    assert converted_ids(out) == ids


@pytest.mark.parametrize(
    ("as_of", "said"),
    [
        (4, "no version 4 .* from 0 to 3"),
        (-1, "no version -1"),
        ("2025-12-31", "oldest version .* 2026-01-01T00:00:00"),
    ],
)
def test_a_version_that_the_log_lacks_is_refused(hand, out, as_of, said):
    with pytest.raises(UsageError, match=said):
        steps.convert(hand.folder, out, as_of=as_of)
    assert not out.exists()


@pytest.mark.parametrize("as_of", [None, "2026-01-04"])
def test_a_gap_in_the_log_is_not_read_past(hand, out, as_of):
    (hand.log / f"{2:020}.json").unlink()
    with pytest.raises(DataError, match="lacks version 2"):
        steps.convert(hand.folder, out, as_of=as_of)


@pytest.mark.parametrize("version", [1, 3])
@pytest.mark.parametrize("text", ["{", '{"add": {"path": 3}}', "[]"])
def test_a_damaged_commit_gives_a_short_error_that_names_the_table(hand, out, version, text):
    (hand.log / f"{version:020}.json").write_text(text)
    with pytest.raises(DataError, match=f"^{hand.folder}") as caught:
        steps.convert(hand.folder, out)
    assert "tfshard-delta" not in str(caught.value) and "unknown>" not in str(caught.value)


@pytest.mark.parametrize(
    ("type", "features", "named"),
    [
        ("variant", ["variantType"], 'column "x": the Delta type "variant"'),
        ("long", ["fromTheFuture"], "fromTheFuture"),
        ("long", ["catalogManaged"], "catalogManaged"),
    ],
)
def test_what_cannot_be_read_is_refused_by_name(tmp_path, out, type, features, named):
    HandWritten.create(tmp_path / "t", [field("x", type)], features)
    with pytest.raises(DataError, match=named):
        steps.convert(tmp_path / "t", out)


def test_a_missing_extra_is_named(hand, out, monkeypatch):
    monkeypatch.setitem(sys.modules, "deltalake", None)
    with pytest.raises(TfshardError, match=r"\[delta\]"):
        steps.convert(hand.folder, out)


def test_a_vacuumed_file_is_named(tmp_path, out):
    delta = days(tmp_path / "t", 1, 2)
    delta.delete("day = 1")
    delta.vacuum(0, dry_run=False, enforce_retention_duration=False)
    with pytest.raises(NotFoundError, match=r"day=1/.*vacuum"):
        steps.convert(tmp_path / "t", out, as_of=0)


@pytest.mark.parametrize("harm", ["gone", "cut", "flipped"])
def test_a_harmed_deletion_vector_never_brings_rows_back(hand, out, harm):
    hand.commit(added := hand.add("a.parquet", {"id": [4, 5, 6]}))
    hand.delete_rows(added, [0])
    (file,) = hand.folder.rglob("*.bin")
    data = file.read_bytes()
    file.write_bytes(data[:-9] if harm == "cut" else data[:-6] + b"\1" + data[-5:])
    if harm == "gone":
        file.unlink()
    with pytest.raises(TfshardError, match="deletion vector"):
        steps.convert(hand.folder, out)


@pytest.mark.parametrize(
    ("good", "bad"),
    [('"offset": ', '"offset": -'), ("a.parquet", "a%00.parquet"), ("{", "[" * 10_000)],
    ids=["offset", "path", "nesting"],
)
def test_an_impossible_value_in_the_log_is_an_error_of_the_table(hand, out, good, bad):
    hand.commit(added := hand.add("a.parquet", {"id": [4, 5, 6]}))
    hand.delete_rows(added, [0])
    last = max(hand.log.iterdir())
    last.write_text(last.read_text().replace(good, bad))
    with pytest.raises(DataError, match="Check the table"):
        steps.convert(hand.folder, out)


@pytest.mark.parametrize("protocol", ["", "file://", "simplecache::file://"])
def test_a_remote_table_may_not_list_a_local_file(hand, tmp_path, out, protocol):
    added = hand.add(tmp_path / "private.parquet", {"id": [9]})
    hand.commit({"add": added["add"] | {"path": f"{protocol}{tmp_path}/private.parquet"}})
    store, url = Store(), f"memory://{tmp_path.name}/t"
    for path in hand.log.iterdir():
        store.write_bytes(f"{url}/_delta_log/{path.name}", path.read_bytes())
    with pytest.raises(DataError, match=r"private.parquet.*is in no bucket"):
        steps.convert(url, out)
    store.delete([file.url for file in store.walk(url)])


@pytest.mark.parametrize(
    ("where", "kept"),
    [
        ("day = 2", [2]),
        ("day <> 2 AND id < 30", [1]),
        ("id = 31 OR day IN (1, 7)", [1, 3]),
        ("id IS NULL OR day IS NULL", []),
    ],
)
def test_partitions_and_statistics_rule_files_out(tmp_path, where, kept):
    days(tmp_path / "t", 1, 2, 3)
    assert [path[:5] for path in files_kept(tmp_path / "t", where)] == [f"day={n}" for n in kept]


def test_statistics_are_found_under_a_columns_stored_name(tmp_path):
    fields = [field("a", "long", "b", 1), field("b", "long", "a", 2)]
    hand = HandWritten.create(tmp_path, fields, ["columnMapping"], mapping="name")
    stats = {"minValues": {"b": 1, "a": 2}, "maxValues": {"b": 1, "a": 2}}
    hand.commit(hand.add("f.parquet", {"b": [1], "a": [2]}, stats=stats))
    assert (files_kept(tmp_path, "a = 1"), files_kept(tmp_path, "a = 2")) == (["f.parquet"], [])


@pytest.mark.parametrize("greatest", ["x" * 32, "x" * 32 + "\ufffd", "x" * 32 + "\x7f"])
def test_text_whose_maximum_was_cut_short_is_still_found(tmp_path, greatest):
    hand = HandWritten.create(tmp_path, [field("s", "string")])
    text, stats = "x" * 32 + "😀", {"minValues": {"s": "x" * 32}, "maxValues": {"s": greatest}}
    hand.commit(hand.add("f.parquet", {"s": [text]}, stats=stats))
    assert files_kept(tmp_path, f"s = '{text}'") and not files_kept(tmp_path, "s >= 'y'")


@pytest.mark.parametrize(
    ("values", "where"),
    [
        ([datetime(2026, 1, 1, 0, 0, 0, 999, UTC)], "x > '2026-01-01 00:00:00.0005'"),
        ([datetime(1969, 1, 1, 0, 0, 0, 1)], "x = '1969-01-01 00:00:00.000001'"),
        ([Decimal("12345678901234567.891")], "x = 12345678901234567.891"),
        ([Decimal("1234567890123.07")], "x = 1234567890123.07"),
        ([2**62 + 1], f"x = {2**62 + 1}"),
        (pa.array([0.1], pa.float32()), "x = 0.1"),
        ([1.0, float("nan")], "x > 5"),
        ([1.0, float("-inf")], "x < 0"),
        ([[1], None], "x IS NULL"),
        ([b"a", None], "x IS NULL"),
        ([True, False], "x = false"),
    ],
)
def test_inexact_statistics_lose_no_row(tmp_path, values, where):
    write(tmp_path, {"x": values})
    assert len(files_kept(tmp_path, where)) == 1


def test_older_files_are_null_in_a_column_that_was_added(tmp_path, out):
    write(tmp_path / "t", {"id": [1]})
    write(tmp_path / "t", {"id": [2], "x": [5]}, schema_mode="merge")
    steps.convert(tmp_path / "t", out, where="x IS NULL")
    assert converted_ids(out) == [1]
