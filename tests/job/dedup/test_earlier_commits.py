from pathlib import Path

import pyarrow.parquet as pq
import pytest

import tfshard
from support import steps
from support.duplicates import firsts, keyed, small_search
from support.jobs import columns, files_in, manifest_of
from support.syncs import assert_sound
from tfshard import DataError, UsageError
from tfshard.checks.verify import verify

OLD, NEW = [at % 40 for at in range(60)], [at % 70 for at in range(20, 120)]
SAVED = {"dedup": "key", "columns": "id"}
BOTH_WAYS = pytest.mark.parametrize("options", [{"dedup": "key"}, SAVED], ids=["held", "saved"])


@pytest.fixture(autouse=True)
def old_and_new(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    small_search(monkeypatch)
    keyed("a.parquet", OLD)
    keyed("b.parquet", NEW, len(OLD))


def key_files():
    return {f"_keys/{path.name}" for path in Path("out").glob("_keys/*")}


@BOTH_WAYS
def test_appends_give_the_records_of_one_conversion(options):
    tfshard.convert("a.parquet", "out", num_shards=3, **options)
    tfshard.convert("b.parquet", "out", append=True, **options)
    tfshard.compact("out")
    steps.convert(keyed("c.parquet", [69, 70, 0], 160), "out", append=True, **options)
    assert columns("out")["id"] == firsts([*OLD, *NEW, 69, 70, 0])
    manifest = manifest_of("out")
    assert [commit.duplicates for commit in manifest.commits] == [20, 70, 0, 2]
    saved = manifest.keys.files if options is SAVED else ()
    assert {file.path for file in saved} == key_files()
    assert sum(file.count for file in saved) == 71 * len(options.keys() & {"columns"})
    assert manifest.format_version == (2 if saved else 1)
    assert_sound("out")


def test_saved_keys_do_not_depend_on_how_the_input_was_cut(monkeypatch):
    steps.convert("b.parquet", "out", **SAVED)
    small_search(monkeypatch, 1 << 20)
    monkeypatch.setattr("tfshard.job.dedup.chunks.CHUNK_KEYS", 1000)
    steps.convert("b.parquet", "whole", **SAVED)
    assert files_in("out/_keys") == files_in("whole/_keys") != {}


def test_parquet_shards_give_their_keys():
    steps.convert("a.parquet", "out", dedup="key", to="parquet")
    steps.convert("b.parquet", "out", dedup="key", to="parquet", append=True)
    tables = (pq.read_table(Path("out", shard.path)) for shard in manifest_of("out").shards)
    assert [id for table in tables for id in table["id"].to_pylist()] == firsts(OLD + NEW)


def test_a_dataset_that_has_duplicates_gains_none_and_a_rewrite_drops_them():
    steps.convert("a.parquet", "out")
    steps.convert("b.parquet", "out", dedup="key", append=True)
    assert columns("out")["id"] == sorted({*range(60), *firsts(OLD + NEW)})
    steps.convert("out", "out", dedup="key", overwrite=True)
    assert columns("out")["id"] == firsts(OLD + NEW)
    assert manifest_of("out").commits[-1].duplicates == 20
    assert_sound("out")


def test_a_deleted_record_frees_its_key_unless_that_is_saved():
    keyed("c.parquet", [3, 3, 99, 99], 200)
    for name, options, added in ("held", {"dedup": "key"}, [201, 203]), ("out", SAVED, [203]):
        steps.convert("a.parquet", name, **options)
        tfshard.delete(name, "id IN (3, 200, 202)")
        steps.convert("c.parquet", name, append=True, **options)
        assert columns(name)["id"][39:] == added


def test_an_append_with_another_key_is_warned_of_or_refused():
    steps.convert("a.parquet", "held", dedup="key")
    steps.convert("b.parquet", "held", append=True)
    assert "with --dedup key, and these without --dedup" in manifest_of("held").warnings[-1]
    steps.convert("a.parquet", "out", **SAVED)
    for other in (None, "id"):
        with pytest.raises(UsageError, match="was written with --dedup key, and this append"):
            steps.convert("b.parquet", "out", append=True, columns="id", dedup=other)


def test_an_append_is_refused_where_the_earlier_keys_are_unknown_or_unlike():
    steps.convert("a.parquet", "plain", columns="id")
    with pytest.raises(UsageError, match='records do not hold "key"'):
        steps.convert("b.parquet", "plain", append=True, **SAVED)
    steps.convert("a.parquet", "out", **SAVED)
    with pytest.raises(DataError, match="was number in the earlier inputs, and is text"):
        steps.convert(keyed("c.parquet", ["1"]), "out", append=True, **SAVED)
    steps.convert(keyed("d.parquet", [1.0, 1.5], 200), "out", append=True, **SAVED)
    assert columns("out")["id"][40:] == [201]


def test_a_rewrite_keeps_the_saved_keys_and_an_overwrite_removes_them():
    steps.convert("a.parquet", "out", **SAVED)
    steps.convert("out", "out", overwrite=True, shuffle=True)
    steps.convert("b.parquet", "out", append=True, **SAVED)
    assert sorted(columns("out")["id"]) == firsts(OLD + NEW)
    steps.convert("a.parquet", "out", overwrite=True)
    assert not Path("out/_keys").exists()


@pytest.mark.parametrize("damage", ["missing", "damaged"])
def test_lost_saved_keys_are_noticed(damage):
    steps.convert("a.parquet", "out", **SAVED)
    file = Path("out", min(key_files()))
    file.unlink() if damage == "missing" else file.write_bytes(file.read_bytes()[::-1])
    (problem,) = verify("out").problems
    assert file.name in problem and damage in problem
    with pytest.raises(tfshard.TfshardError, match=damage):
        steps.convert("b.parquet", "out", append=True, **SAVED)
    steps.convert("a.parquet", "out", overwrite=True, **SAVED)
    assert not verify("out").problems


def test_an_append_must_pack_as_the_dataset_does():
    options = {"dedup": "key", "pack": "tokens=4"}
    steps.convert("a.parquet", "out", **options)
    steps.convert("out", "out", overwrite=True, num_shards=2)
    for other in (None, "tokens=8"):
        with pytest.raises(UsageError, match="was written with --pack tokens=4, and this append"):
            steps.convert("b.parquet", "out", append=True, dedup="key", pack=other)
    steps.convert("b.parquet", "out", append=True, **options)
    tokens = {token for record in columns("out")["tokens"] for token in record}
    assert sorted(token - 1 for token in tokens - {0}) == firsts(OLD + NEW)


@pytest.mark.parametrize("mode", ["append", "sync"])
def test_a_preview_knows_of_the_saved_keys(mode):
    steps.convert("a.parquet", "out", **SAVED)
    assert tfshard.preview(["a.parquet", "b.parquet"], "out", **SAVED, **{mode: True}).inputs == 1


def synced(**options):
    """Syncs, and returns whether that converted all inputs again."""
    steps.convert("in", "out", sync=True, allow_shrink=True, **options)
    assert_sound("out")
    manifest = manifest_of("out")
    return any("converted again" in each for each in manifest.warnings[manifest.earlier_warnings :])


def values(folder):
    found = columns(folder)
    return found.get("id") or [token for record in found["tokens"] for token in record if token]


@pytest.mark.parametrize(
    "options",
    [{"dedup": "key"}, SAVED, {"pack": "tokens=5"}, {"dedup": "key", "pack": "tokens=5"}],
    ids=str,
)
def test_a_sync_holds_what_a_fresh_conversion_would(options):
    changes = [
        (lambda: keyed("in/a.parquet", OLD), options, False),
        (lambda: keyed("in/b.parquet", NEW, 60), options, False),
        (lambda: keyed("in/c.parquet", OLD, 200), options, False),
        (lambda: keyed("in/a.parquet", OLD[:30]), options, True),
        (Path("in/a.parquet").unlink, options, True),
        (lambda: None, options | {"where": "id > 70"}, True),
        (lambda: None, {"where": "id > 70"}, True),
    ]
    for change, given, is_redone in changes:
        change()
        assert synced(**given) == is_redone
        steps.convert("in", "fresh", overwrite=True, **given)
        assert values("out") == values("fresh")
        keys = manifest_of("out").keys
        assert key_files() == {file.path for file in (keys.files if keys else ())}
