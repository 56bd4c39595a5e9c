"""A sync with another --where, transform, schema file or option, and what it refuses."""

import sqlite3
from contextlib import closing
from pathlib import Path

import pyarrow as pa
import pytest

import tfshard
from support import steps
from support.jobs import cli, columns, files_in, manifest_of, parquet, text_file
from support.revising_steps import delete
from support.syncs import as_of_the_first_release, day, file_counts, split_of_ids, sync
from tfshard.sources.csv.source import SOURCE as CSV


def test_a_window_over_hive_folders_opens_only_the_new_day(monkeypatch):
    for number in range(6):
        day(number, folder=f"in/d={number}")
    sync(where="d BETWEEN 0 AND 3")
    surveyed, survey = set(), type(CSV).survey

    def noting(self, partition, options):
        surveyed.add(Path(partition.file.url).name)
        return survey(self, partition, options)

    monkeypatch.setattr(type(CSV), "survey", noting)
    steps.convert("in", "out", sync=True, where="d BETWEEN 1 AND 4")
    assert surveyed == {"day-4.csv"}
    assert file_counts(sync(where="d BETWEEN 1 AND 4")) == (1, 0, 1)


@pytest.mark.parametrize("kind", ["csv", "parquet"])
def test_a_window_over_a_column_replaces_only_the_files_at_its_edges(kind):
    for number in range(6):
        ids = list(range(100 * number, 100 * number + 10))
        if kind == "csv":
            day(number)
        else:
            parquet(Path(f"in/{number}.parquet"), {"id": ids, "value": ids}, row_group_size=4)
    options = {"columns": "value"}
    sync(where="id >= 0 AND id < 400", **options)
    assert file_counts(sync(where="id >= 5 AND id < 405 -- moved", **options)) == (0, 2, 0)
    assert steps.convert("in", "out", sync=True, where="id > 4 AND id < 405", **options).unchanged
    assert file_counts(sync(**options)) == (0, 3, 0)
    assert file_counts(sync(where="id <> 203", **options)) == (0, 1, 0)


@pytest.mark.parametrize("name", ["a.csv", "a.jsonl"])
def test_a_malformed_row_does_not_make_a_moving_window_read_its_file_again(name):
    text = "id,x\n1,a\n2,b\n3\n" if name == "a.csv" else '{"id": 1}\n{"id": 2}\n{"id\n'
    text_file(Path("in", name), text)
    sync(max_bad_rows=1)
    assert steps.convert("in", "out", sync=True, where="id < 9", max_bad_rows=1).unchanged
    assert file_counts(sync(where="id < 2", max_bad_rows=1)) == (0, 1, 0)


def test_a_null_meets_neither_condition_nor_its_opposite():
    text_file(Path("in/a.csv"), "id,x\n1,\n2,1\n")
    text_file(Path("in/b.csv"), "id,x\n3,1\n4,2\n")
    sync()
    assert file_counts(sync(where="x > 0")) == (0, 1, 0)
    assert steps.convert("in", "out", sync=True, where="NOT x <= 0").unchanged


def test_a_condition_on_small_files_may_move():
    for number in range(6):
        text_file(Path("in", f"{number}.bin"), "x")
    sync(format="files", where="path < '4'")
    assert sync(format="files", where="path > '1'").records == 5


def test_each_append_is_compared_by_its_own_condition():
    day(0)
    steps.convert("in", "out", append=True, where="id < 5")
    day(1)
    steps.convert("in", "out", append=True, where="id >= 0")
    assert file_counts(sync(where="id >= 0")) == (0, 1, 0)


@pytest.mark.parametrize("case", ["changed", "shuffle", "old", "where", "parquet", "records"])
def test_a_row_that_is_read_again_keeps_its_split(case):
    for number in range(4):
        day(number, 60)
    options = {"split": "a=0.5,b=0.3,c=0.2", "shuffle": case == "shuffle"}
    options |= {"to": "parquet"} if case == "parquet" else {}
    inputs = "in"
    if case == "records":
        steps.convert("in", inputs := "records", sync=True)
    sync(inputs, **options)
    if case == "old":
        steps.convert("in", "out", overwrite=True, num_shards=2, **options)
        as_of_the_first_release("out")
    before = split_of_ids("out")
    file = Path("in/day-1.csv")
    if case == "where":
        options["where"] = "value <> 3"
    else:
        file.write_text(file.read_text().replace("name\n", "name\n9000,1,new\n"))
    if case == "records":
        steps.convert("in", "records", sync=True)
    assert sync(inputs, **options).records_dropped >= 60
    after = split_of_ids("out")
    after.pop(9000, None)
    assert len(after) > 200 and after.items() <= before.items()


def test_too_many_records_to_keep_in_their_splits_are_refused(monkeypatch):
    monkeypatch.setattr("tfshard.writer.kept_splits.MOST_RECORDS", 9)
    day(0)
    sync(split="a=0.5,b=0.5")
    day(0, 11)
    with pytest.raises(tfshard.UsageError, match="at most 9 in their splits"):
        sync(split="a=0.5,b=0.5")


def keeping(count):
    def first_rows(batch):
        return batch[:count]

    return first_rows


def test_a_changed_transform_redoes_a_sync_and_warns_an_append():
    day(0), day(1)
    sync(transform=keeping(8))
    assert steps.convert("in", "out", sync=True, transform=keeping(8)).unchanged
    assert sync(transform=keeping(7)).records == 14
    assert manifest_of("out").warnings[-1].endswith("because the transform has changed.")
    day(2)
    steps.convert("in", "out", append=True, transform=keeping(6))
    assert "first_rows has changed since the records before" in manifest_of("out").warnings[-1]
    assert sync(transform=keeping(6)).records == 18


def test_a_changed_schema_file_gives_a_sync_new_types_and_warns_an_append():
    day(0)
    schema = text_file(Path("s.yaml"), "features:\n- {name: id, type: int32}\n")
    sync(schema=schema)
    schema.write_text("# the same\nfeatures:\n  - name: id\n    type: int32\n")
    assert steps.convert("in", "out", sync=True, schema=schema).unchanged
    schema.write_text("features:\n- {name: id, type: int32}\n- name: value\n")
    day(1)
    steps.convert("in", "out", append=True, schema=schema)
    assert "the schema file s.yaml has changed" in manifest_of("out").warnings[-1]
    schema.write_text("features:\n- {name: id, type: string}\n")
    sync(schema=schema)
    assert columns("out")["id"][0] == "0" and manifest_of("out").schema.names == ["id"]


def test_a_dataset_of_the_first_release_knows_its_transform_only_by_its_job():
    day(0), day(1)
    steps.convert("in", "out", transform=keeping(8))
    as_of_the_first_release("out")
    assert steps.convert("in", "out", sync=True, transform=keeping(8)).unchanged
    assert sync(transform=keeping(7)).records == 14
    assert "does not tell whether its transform" in manifest_of("out").warnings[-1]


def test_an_option_that_changes_values_redoes_all_and_one_that_arranges_them_does_not():
    day(0), day(1)
    sync(null="3")
    assert steps.convert("in", "out", sync=True, null="3", shard_size=99, shuffle=True).unchanged
    assert file_counts(sync()) == (0, 2, 0)
    assert "written with --null 3, and this sync is without" in manifest_of("out").warnings[-1]


@pytest.mark.parametrize("first", [{"split": "a=0.5,b=0.5"}, {"compression": "gzip"}])
def test_a_forgotten_split_or_compression_is_refused(first):
    day(0)
    sync(**first)
    before = files_in("out")
    with pytest.raises(tfshard.UsageError, match="and this sync is without --"):
        sync()
    assert files_in("out") == before


def test_queries_and_data_in_memory_are_refused_and_each_query_is_appended_once():
    with closing(sqlite3.connect("a.db")) as database, database:
        database.executescript("CREATE TABLE t (id INTEGER); INSERT INTO t VALUES (1), (2);")
    with pytest.raises(tfshard.UsageError, match="a database's rows have none"):
        steps.convert("a.db", "out", table="t", sync=True)
    with pytest.raises(tfshard.UsageError, match="data in memory has none"):
        tfshard.write([{"id": 1}], "out", sync=True)
    for id in (1, 2):
        steps.convert("a.db", "out", query=f"SELECT id FROM t WHERE id = {id}", append=True)
    assert columns("out") == {"id": [1, 2]}


@pytest.mark.parametrize("mode", ["append", "sync"])
@pytest.mark.parametrize("options", [{"num_shards": 2}, {"one_pass": True}, {"shuffle": True}])
def test_later_jobs_leave_out_what_a_delete_has_named(mode, options):
    day(0)
    sync()
    delete("out", "id = 103")
    delete("out", "name = 'name 109'")
    day(1)
    steps.convert("in", "out", **{mode: True}, **options)
    manifest = manifest_of("out")
    assert set(columns("out")["id"]) == {*range(10), *range(100, 109)} - {103}
    assert manifest.commits[-1].records_left_out == 2 and manifest.format_version == 2
    assert manifest.warnings[-1].startswith("left out 2 records")
    assert manifest.statistics["train"]["id"].max == 108


def test_deletes_outlast_a_redo_a_rewrite_and_an_overwrite_until_they_are_forgotten():
    day(0)
    sync()
    delete("out", "id = 3")
    steps.convert("in", "out", sync=True, null="x")
    assert 3 not in columns("out")["id"]
    for mode in ("sync", "overwrite"):
        with pytest.raises(tfshard.UsageError, match=r'named by "id", .* --forget-deletes'):
            steps.convert("in", "out", columns="name", **{mode: True})
    steps.convert("out", "out", overwrite=True, columns="name")
    steps.convert("in", "out", overwrite=True)
    assert manifest_of("out").deleted == ("id = 3",) and 3 not in columns("out")["id"]
    assert steps.convert("in", "out", overwrite=True).unchanged
    steps.convert("in", "out", overwrite=True, forget_deletes=True)
    assert 3 in columns("out")["id"] and manifest_of("out").format_version == 1


def test_only_the_latest_count_of_rows_that_were_left_out_is_a_warning():
    day(0, 20)
    sync()
    delete("out", "value = 1")
    for number in (1, 2):
        day(number, 7 * number)
        steps.convert("in", "out", sync=True)
    assert [each[:18] for each in manifest_of("out").warnings] == ["left out 2 records"]


def test_an_export_without_the_split_key_is_blamed_and_not_the_option():
    day(0)
    sync(split="a=0.5,b=0.5", split_key="id")
    text_file(Path("in/new.csv"), "user_id\n1\n")
    with pytest.raises(tfshard.DataError, match=r'no column "id", .* They have "user_id"'):
        sync(split="a=0.5,b=0.5", split_key="id")


def test_new_bad_rows_may_be_those_of_a_deleted_person():
    file = day(0)
    sync()
    delete("out", "id = 3")
    file.write_text(file.read_text() + "3,1,name 3,too long\n")
    steps.convert("in", "out", sync=True, max_bad_rows=1)
    manifest = manifest_of("out")
    assert manifest.warnings[-2].startswith(f"{manifest.bad_rows.files[0]} may hold rows")


def test_a_synced_dataset_is_not_appended_to_another_twice():
    day(0), day(1), day(2)
    sync(num_shards=2)
    steps.convert("out", "other", append=True)
    day(1, 5)
    sync()
    with pytest.raises(tfshard.StorageError, match="Give all inputs with --sync"):
        steps.convert("out", "other", append=True)
    steps.convert("out", "other", sync=True)
    assert sorted(columns("other")["id"]) == sorted(columns("out")["id"])


@pytest.mark.parametrize("was_empty", [False, True])
def test_options_that_change_while_no_file_is_left_still_decide_the_features(was_empty):
    day(1, folder="in/day=1")
    sync()
    if was_empty:
        sync(where="day > 1", allow_shrink=True)
    steps.convert("in", "out", sync=True, where="day > 1", columns="id", allow_shrink=True)
    sync(columns="id")
    assert manifest_of("out").schema.names == ["id"]


def test_a_dataset_of_the_first_release_is_redone_if_an_append_had_other_options():
    day(1)
    steps.convert("in", "out", columns="id")
    day(2)
    steps.convert("in", "out", append=True)
    as_of_the_first_release("out")
    assert file_counts(sync()) == (0, 2, 0)
    assert steps.convert("in", "out", sync=True).unchanged


def test_overwrite_takes_the_place_of_a_job_files_sync():
    day(1)
    sync()
    text_file(Path("job.yaml"), "inputs: [in]\noutput: out\nsync: true\nallow_shrink: true\n")
    result = cli("run", "job.yaml", "--compression", "gzip", "--overwrite")
    assert result.returncode == 0, result.stderr
    assert manifest_of("out").options["compression"] == "gzip"


def test_a_dataset_of_mixed_history_comes_to_equal_its_inputs():
    row = {"id": [9], "value": [1], "name": ["a"]}
    steps.write(pa.table(row), "out")
    with closing(sqlite3.connect("rows.db")) as database:
        database.executescript("CREATE TABLE t AS SELECT 8 AS id, 1 AS value, 'b' AS name")
    steps.convert("sqlite:///rows.db", "out", append=True, query="SELECT * FROM t")
    day(1)
    day(2)
    steps.convert("in", "out", append=True)
    day(2, value=3)
    steps.convert("in", "out", append=True, allow_duplicates=True)
    assert sync(allow_shrink=True).records == 20

    text_file(Path("labels.csv"), "label\n" + "1\n" * 20)
    steps.convert("in", "out", overwrite=True, zip="labels.csv")
    assert sync().records_added == 20
