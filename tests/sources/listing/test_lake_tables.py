"""Which paths are read through a table's log, and which of its live files they select."""

import os
from pathlib import Path
from uuid import UUID

import deltalake
import pytest

import tfshard
from support import steps
from support.delta_tables import converted_ids, converted_rows, days, write
from support.jobs import manifest_of, parquet, text_file
from support.stores import bucket
from tfshard.errors import ChangedError, DataError, NotFoundError, UsageError
from tfshard.job import listing_tasks
from tfshard.sources.lake import finding
from tfshard.sources.listing import lake_tables
from tfshard.sources.listing.inputs import list_inputs
from tfshard.storage import Store

LIVE = [10, 12, 20, 21, 22]


@pytest.fixture(autouse=True)
def dead_file(tmp_path, monkeypatch):
    """Makes the table lake/t, which has replaced the file of day 1 and removed that of day 3."""
    monkeypatch.chdir(tmp_path)
    delta = days("lake/t", 1, 2, 3)
    (replaced,) = Path("lake/t/day=1").iterdir()
    delta.delete("id = 11 OR day = 3")
    delta.create_checkpoint()
    return replaced


def ids_of(inputs, **options):
    steps.convert(inputs, "out", overwrite=True, **options)
    return converted_ids("out")


def warnings():
    return " ".join(manifest_of("out").warnings)


@pytest.mark.parametrize(
    ("path", "ids"),
    [
        *((path, LIVE) for path in ["lake/t/", "link", "lake/t/*", "link/**/*.parquet"]),
        *((path, [10, 12]) for path in ["lake/t/day=1", "day", "day/*", "link/day=[13]/*"]),
    ],
)
def test_folders_globs_and_links_select_among_the_live_files(path, ids):
    os.symlink("lake/t", "link")
    os.symlink("lake/t/day=1", "day")
    assert ids_of(path) == ids and not warnings()
    assert converted_rows("out")[0] == {"id": 10, "day": 1}


def test_a_glob_that_the_shell_has_expanded_passes_over_dead_files():
    assert ids_of(sorted(Path("lake/t").glob("day=*/*"))) == LIVE
    assert "passed over 2 named files that version 1 of the Delta table" in warnings()


def test_a_path_without_a_live_file_is_an_error_whose_advice_works(dead_file):
    for path, ids in (dead_file, [10, 11, 12]), ("lake/t/day=3", [30, 31, 32]):
        with pytest.raises(NotFoundError, match=r"no live file of version 1 .* --format parquet"):
            ids_of(path)
        assert ids_of(path, as_of=0) == ids
        assert ids_of(path, format="parquet") == ids and "read without its log" in warnings()


def test_format_parquet_reads_all_data_files_and_no_checkpoint():
    assert ids_of("lake/t", format="parquet") == sorted([*LIVE, 10, 11, 12, 30, 31, 32])
    assert "read without its log" in warnings()
    with pytest.raises(UsageError, match="Leave out --format"):
        ids_of("lake/t", format="files")


@pytest.mark.parametrize("path", ["lake", "lake/*"])
def test_a_folder_that_holds_a_table_is_refused(path):
    with pytest.raises(DataError, match=r"lake/t: this is a Delta table.* input of its own"):
        ids_of(path)


def test_other_inputs_inside_a_table_never_open_it(monkeypatch):
    monkeypatch.setattr(lake_tables, "open_table", None)
    text_file(Path("lake/t/extra/a.csv"), "id\n1\n")
    text_file(Path("lake/t/b.csv"), "id\n1\n")
    parquet(Path("lake/t/_change_data/a.parquet"), {"id": [1]})
    steps.convert("lake/t/b.csv", "lake/t/shards", to="parquet")
    for path in "extra", "extra/a.csv", "*.csv", "**/a.csv", "shards", "shards/*.parquet":
        assert ids_of(f"lake/t/{path}") == [1]
    assert ids_of("lake/t/_change_data") == [1]
    assert ids_of(text_file(Path("a.metadata.json"), '{"id": 1}\n{"id": 2}\n')) == [1, 2]


def test_a_table_is_known_however_many_other_files_come_first(monkeypatch):
    monkeypatch.setattr("tfshard.sources.listing.choosing._SAMPLE_FILES", 1)
    text_file(Path("lake/t/0.csv"), "id\n1\n")
    assert ids_of("lake/t") == LIVE


def test_an_output_inside_the_table_can_be_overwritten():
    steps.convert("lake/t", "lake/t/_out", to="parquet")
    days("lake/t", 4).delete("day = 2")
    steps.convert("lake/t", "lake/t/_out", to="parquet", overwrite=True)
    assert manifest_of("lake/t/_out").records == 5


def test_a_spread_listing_reads_one_version(monkeypatch):
    monkeypatch.setattr(listing_tasks, "ROUNDS", ((1, 4), (1, 4), (float("inf"), 0)))
    later_days = iter(range(4, 100))

    def then_commit(step):
        result = step()
        days("lake/t", next(later_days))
        return result

    first = parquet(Path("a.parquet"), {"id": [1], "day": [0]})
    steps.convert([first, "lake/t/day=1", "lake/t/day=2"], "out", then_commit)
    assert converted_ids("out") == [1, *LIVE] and len(manifest_of("out").inputs.snapshots) == 1


def test_where_prunes_files_but_not_those_of_zipped_tables():
    assert ids_of("lake/t", where="day = 2") == [20, 21, 22]
    assert manifest_of("out").inputs.count == 1
    assert ids_of("lake/t/*/*", where="day = 9") == []
    other = parquet(Path("a.parquet"), {"place": range(5)})
    for inputs, zipped in ("lake/t", other), (other, "lake/t"):
        assert ids_of(inputs, zip=str(zipped), where="day = 2 AND place > 2") == [21, 22]


def test_a_misspelt_column_is_refused_before_the_output_is_touched():
    with pytest.raises(UsageError, match='Did you mean "day"'):
        ids_of("lake/t", where="dya = 2")
    assert not Path("out").exists()


def test_as_of_needs_a_table():
    for path, format in (parquet(Path("a.parquet"), {"id": [1]}), None), ("lake/t", "parquet"):
        with pytest.raises(UsageError, match="--as-of needs a Delta"):
            ids_of(path, as_of=0, format=format)


def test_files_that_are_given_twice_get_a_warning():
    os.symlink("lake/t", "link")
    assert ids_of(["lake/t", "link/day=1"]) == sorted([*LIVE, 10, 12])
    assert "its rows are read twice" in warnings()


def test_a_dataset_that_was_made_into_a_table_is_read_through_its_log():
    steps.convert("lake/t", "shards", to="parquet")
    ids_of("shards")
    deltalake.convert_to_deltalake("shards")
    steps.convert("shards", "out", append=True)
    assert converted_ids("out") == LIVE
    deltalake.DeltaTable("shards").delete("id = 10")
    with pytest.raises(ChangedError, match="this version does not have"):
        steps.convert("shards", "out", append=True)
    assert ids_of("shards") == LIVE[1:]
    assert ids_of("shards", format="parquet") == LIVE


def test_embedded_paths_start_at_the_tables_folder_and_a_schema_file_applies():
    write("lake/u", {"id": [1, 2], "day": [1, 2], "file": ["../x"] * 2}, partition_by=["day"])
    Path("lake/x").write_bytes(b"bytes")
    features = "- {name: id}\n- {name: n, source: day, type: int32}\n- {name: file}\n"
    schema = text_file(Path("s.yaml"), f"features:\n{features}")
    steps.convert("lake/u", "out", embed=["file"], schema=schema, where="day = 2")
    assert converted_rows("out") == [{"id": 2, "n": 2, "file": b"bytes"}]


def test_opening_a_table_as_a_dataset_points_to_convert():
    text_file(Path("ice/metadata/v1.metadata.json"), "{}")
    for path, kind in ("lake/t", "Delta"), ("ice", "Iceberg"):
        with pytest.raises(NotFoundError, match=rf"this {kind} table .* tfshard convert"):
            tfshard.open(path)


@pytest.mark.parametrize(
    ("folder", "name", "warns"),
    [("", UUID(int=1), True), ("", "plain", False), ("day=", UUID(int=1), False)],
)
def test_files_past_the_search_in_a_bucket_get_a_warning_if_they_may_be_a_tables(
    tmp_path, monkeypatch, folder, name, warns
):
    monkeypatch.setattr(finding, "MOST_REMOTE_FOLDERS", 3)
    store, found = Store(), []
    urls = [f"memory://{tmp_path.name}/{folder}{n}/{name}.parquet" for n in range(6)]
    for url in urls:
        store.write_bytes(url, b"x")
    assert len(list(list_inputs(store, urls, None, None, found))) == 6
    store.delete(urls)
    assert ["ended after 3 folders" in each for each in found] == [True] * warns


@pytest.mark.full
def test_the_search_above_named_files_in_a_bucket_does_not_grow_with_them():
    with bucket("gs") as b:
        store, extra = Store(b.options), []
        urls = [f"{b.url}/a/day={n}/0.parquet" for n in range(30)]
        for url in urls:
            store.write_bytes(url, b"x")
        for some in urls[:2], urls:
            b.proxy.reset()
            assert len(list(list_inputs(store, some, None, None, []))) == len(some)
            extra.append(len(b.proxy.requests) - len(some))
    assert extra[0] == extra[1] <= 15
