"""Reruns and appends of a table: new files are added, and no row is ever added twice."""

import os
from pathlib import Path
from shutil import copytree, rmtree

import pyarrow as pa
import pytest
from pyiceberg.utils.config import Config

from support import iceberg_tables, steps
from support.delta_tables import HandWritten, converted_ids, days, field, write
from support.jobs import files_in, manifest_of
from tfshard.errors import ChangedError, ConflictError

ONE, TWO, THREE = ([10 * day + row for row in range(3)] for day in (1, 2, 3))


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def append(inputs="t", **options):
    steps.convert(inputs, "out", append=True, **options)
    return converted_ids("out")


def assert_refused(error, said, inputs="t", **options):
    before = files_in("out")
    with pytest.raises(error, match=said):
        append(inputs, **options)
    assert files_in("out") == before


def test_a_rerun_does_nothing_until_the_table_changes():
    days("t", 1)
    steps.convert("t", "out")
    copytree("t", "copy", copy_function=lambda a, b: Path(b).write_bytes(Path(a).read_bytes()))
    for options in {}, {"overwrite": True}, {"append": True}:
        assert steps.convert("t", "out", **options).unchanged
        assert steps.convert("copy", "out", **options).unchanged
    days("t", 2)
    with pytest.raises(ConflictError, match="other inputs"):
        steps.convert("t", "out")
    steps.convert("t", "out", overwrite=True)
    assert converted_ids("out") == ONE + TWO and not manifest_of("out").warnings


def test_appends_add_the_new_files_of_a_table_that_moves():
    days("t", 9).delete()
    assert append() == []
    days("t", 1)
    assert append() == ONE
    os.rename("t", "moved")
    days("moved", 2)
    assert append("moved") == ONE + TWO
    os.symlink("moved", "link")
    days("moved", 3)
    assert append("link/*/*.parquet") == ONE + TWO + THREE
    manifest = manifest_of("out")
    assert [each.version for each in manifest.inputs.snapshots] == ["1", "2", "3", "4"]
    assert not manifest.warnings


def test_files_that_are_pruned_or_not_selected_do_not_count_as_removed():
    days("t", 1, 2, 3)
    assert append("t/day=1") == ONE
    assert append(where="day = 2") == ONE + TWO
    assert steps.convert("t", "out", append=True, where="day = 9").unchanged
    assert append("t/day=3/*") == ONE + TWO + THREE


@pytest.mark.parametrize("inputs", ["t", "t/day=2"])
@pytest.mark.parametrize(
    "change",
    [
        lambda delta: delta.delete("id = 11"),
        lambda delta: delta.delete("day = 1"),
        lambda delta: delta.update({"id": "id + 5"}, predicate="id = 11"),
        lambda delta: delta.optimize.compact(),
    ],
)
def test_an_append_is_refused_once_a_held_file_is_replaced(change, inputs):
    days("t", 1)
    append()
    change(days("t", 1, 2))
    assert_refused(ChangedError, r'version 2: the dataset holds the rows of "day=1/part', inputs)
    assert append(where="day = 2", allow_duplicates=True) == ONE + TWO


def test_a_change_to_files_that_the_dataset_lacks_is_no_obstacle():
    days("t", 1, 2)
    append(where="day = 1")
    days("t", 3).delete("id = 21")
    assert append() == [*ONE, 20, 22, *THREE]


@pytest.mark.parametrize("inputs", ["t", "t/b.parquet"])
def test_an_append_is_refused_once_rows_of_a_held_file_are_deleted(inputs):
    hand = HandWritten.create("t", [field("id", "long")], ["deletionVectors"])
    hand.commit(added := hand.add("a.parquet", {"id": [1, 2, 3]}))
    added = hand.delete_rows(added, [0])
    append()
    hand.commit(hand.add("b.parquet", {"id": [4]}))
    assert append(inputs) == [2, 3, 4]
    hand.delete_rows(added, [0, 1])
    assert_refused(ChangedError, 'deletes from "a.parquet" have changed', inputs)


def test_a_table_that_was_made_anew_is_refused():
    days("t", 1)
    append()
    rmtree("t")
    days("t", 1)
    assert_refused(ChangedError, "made anew")
    days("other", 2)
    assert append("other") == ONE + TWO


def test_a_column_that_the_table_gains_is_appended():
    write("t", {"id": [1]})
    append()
    write("t", {"id": [2], "x": [5]}, schema_mode="merge")
    assert append() == [1, 2] and "x" in manifest_of("out").schema.names


class TestFilesThatWereReadWithoutTheLog:
    @pytest.fixture(autouse=True)
    def converted(self, in_a_folder):
        days("t", 1)
        os.symlink("t", "link")
        append("link/*/*.parquet", format="parquet")

    def test_are_not_added_again(self):
        days("t", 2)
        assert append() == ONE + TWO
        days("t", 3)
        assert append() == ONE + TWO + THREE

    def test_are_missed_after_a_compaction(self):
        days("t", 1).optimize.compact()
        assert_refused(ChangedError, "which this version does not have")

    def test_are_known_after_a_move(self):
        os.rename("t", "moved")
        assert_refused(ConflictError, "this seems to be", "moved")


def test_a_table_that_was_read_with_its_log_is_not_appended_without_it():
    days("t", 1)
    append()
    assert_refused(ConflictError, "read through its log", "t/day=1", format="parquet")


def test_a_rewrite_in_place_passes_over_held_files_and_remembers_the_table():
    days("t", 1)
    append()
    days("t", 2)
    steps.convert(["out", "t"], "out", overwrite=True)
    assert converted_ids("out") == ONE + TWO
    days("t", 3)
    assert append() == ONE + TWO + THREE


class TestIceberg:
    @pytest.fixture
    def table(self, tmp_path):
        table = iceberg_tables.new_table(tmp_path, self.rows(1).schema, "day")
        table.append(self.rows(1))
        return table

    @staticmethod
    def rows(day):
        return pa.table({"id": range(10 * day, 10 * day + 3), "day": [day] * 3})

    def test_a_table_is_known_by_its_catalog_its_folder_and_in_a_copy(self, table, monkeypatch):
        monkeypatch.setenv("PYICEBERG_CATALOG__TEST__URI", table.catalog.properties["uri"])
        monkeypatch.setattr("pyiceberg.catalog._ENV_CONFIG", Config())
        folder = iceberg_tables.folder_of(table)
        assert append(folder / "data", format="parquet") == ONE
        table.append(self.rows(2))
        assert append("iceberg://test/shop.sales") == ONE + TWO
        table.append(self.rows(3))
        assert append(folder / "data/day=3") == ONE + TWO + THREE
        assert steps.convert(table.metadata_location, "out", append=True).unchanged
        steps.convert(folder, "other")
        assert steps.convert(copytree(folder, "copy"), "other", append=True).unchanged

    @pytest.mark.parametrize("where", [None, "day = 2"])
    def test_an_append_is_refused_once_rows_of_a_held_file_are_deleted(self, table, where):
        folder, (file,) = iceberg_tables.folder_of(table), iceberg_tables.data_files(table)

        def delete(row):
            deletes = iceberg_tables.position_deletes(table, {file: [row]})
            iceberg_tables.commit_files(table, deletes)

        delete(0)
        append(folder, where=where and "day = 1")
        table.append(self.rows(2))
        assert append(folder, where=where) == [11, 12, *TWO]
        delete(1)
        assert_refused(ChangedError, 'deletes from "data/day=1/', folder, where=where)
