"""A sync follows Delta and Iceberg tables through deletes, updates and compactions."""

import os

import pyarrow as pa
import pytest

from support import iceberg_tables, steps
from support.delta_tables import (
    HandWritten,
    converted_ids,
    converted_rows,
    days,
    field,
    library_rows,
    write,
)
from support.jobs import columns, manifest_of
from support.syncs import file_counts, split_of_ids, sync
from tfshard.errors import DataError


def test_a_delta_table_that_is_updated_and_deleted_from():
    table = days("t", 1, 2, 3, 4)
    sync("t")
    table.delete("id = 21")
    assert file_counts(sync("t")) == (1, 0, 1)
    table.update(updates={"id": "id + 5"}, predicate="day = 3")
    days("t", 5)
    assert file_counts(sync("t")) == (2, 0, 1)
    assert converted_rows("out") == library_rows("t")
    assert len(manifest_of("out").inputs.snapshots) == 1
    assert file_counts(sync("t", where="day >= 2")) == (0, 0, 1)
    assert file_counts(sync("t", as_of=0)) == (3, 0, 3)


def test_a_compaction_moves_no_row_to_another_split():
    for start in range(0, 200, 50):
        table = write("t", pa.table({"id": range(start, start + 50)}))
    sync("t", split="a=0.5,b=0.5")
    before = split_of_ids("out")
    table.optimize.compact()
    assert file_counts(sync("t", split="a=0.5,b=0.5")) == (1, 0, 4)
    assert split_of_ids("out") == before


def test_a_table_that_is_emptied_needs_allow_shrink():
    table = days("t", 1, 2)
    sync("t")
    table.delete()
    with pytest.raises(DataError, match="--allow-shrink"):
        sync("t")
    sync("t", allow_shrink=True)
    days("t", 3)
    sync("t")
    assert converted_ids("out") == [30, 31, 32]


def test_an_iceberg_table_with_position_deletes_and_changed_columns(tmp_path):
    table = iceberg_tables.new_table(tmp_path, pa.schema({"id": pa.int64(), "a": pa.int64()}))
    for start in (0, 10, 20):
        table.append(pa.table({"id": range(start, start + 4), "a": [start] * 4}))
    folder = iceberg_tables.folder_of(table)
    sync(folder)
    file = iceberg_tables.data_files(table)[0]
    iceberg_tables.commit_files(table, iceberg_tables.position_deletes(table, {file: [1]}))
    assert file_counts(sync(folder)) == (0, 1, 0)
    with table.update_schema() as update:
        update.add_column("b", table.schema().find_type("a"))
    assert steps.convert(folder, "out", sync=True).unchanged
    with table.update_schema() as update:
        update.rename_column("a", "c")
    assert file_counts(sync(folder)) == (0, 3, 0)
    assert list(columns("out")) == ["id", "c", "b"]


def test_deletion_vectors_and_a_column_that_is_dropped_and_added_again():
    id = field("id", "long", "c1", 1)
    features = ["deletionVectors", "columnMapping"]
    table = HandWritten.create("t", [id, field("a", "long", "c2", 2)], features, mapping="name")
    adds = [table.add(f"{n}.parquet", {"c1": [n, n + 10], "c2": [n, n]}) for n in range(3)]
    table.commit(*adds)
    sync("t")
    table.delete_rows(adds[1], [1])
    assert file_counts(sync("t")) == (0, 1, 0)
    table.commit(table.metadata([id, field("a", "long", "c3", 3)], mapping="name"))
    assert file_counts(sync("t")) == (0, 3, 0)


def test_a_table_that_has_moved_keeps_its_bad_rows():
    table = HandWritten.create("t", [field("id", "long"), field("part", "string")])
    rows = {"id": [1, 2], "part": ["a", "no split!"]}
    table.commit(*(table.add(f"{n}.parquet", rows) for n in (1, 11, 21)))
    sync("t", split_column="part", max_bad_rows=9)
    table.commit({"remove": {"path": "11.parquet", "dataChange": True}})
    os.rename("t", "moved")
    assert file_counts(sync("moved", split_column="part", max_bad_rows=9)) == (0, 0, 1)
    assert manifest_of("out").bad_rows.count == 2
