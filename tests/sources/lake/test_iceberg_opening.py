"""Which table, metadata file and snapshot an Iceberg input stands for."""

import gzip
import json
import shutil
import sys
import traceback
from datetime import UTC, datetime, timedelta

import pyarrow as pa
import pytest
from pyiceberg.utils.config import Config

import tfshard
from support import steps
from support.iceberg_tables import (
    commit_files,
    data_files,
    edit_metadata,
    folder_of,
    new_table,
    position_deletes,
)
from support.jobs import columns, manifest_of, parquet
from support.stores import bucket, free_port
from tfshard.errors import DataError, NotFoundError, StorageError, TfshardError, UsageError
from tfshard.extras import MissingExtraError
from tfshard.sources.lake.iceberg import open_iceberg
from tfshard.storage import Store


def ids(*values):
    return pa.table({"id": list(values)})


@pytest.fixture
def table(tmp_path):
    table = new_table(tmp_path, ids(0).schema)
    table.append(ids(1, 2))
    table.append(ids(3))
    return table


@pytest.fixture
def read(tmp_path):
    def convert(url, **options):
        shutil.rmtree(tmp_path / "out", ignore_errors=True)
        steps.convert(url, tmp_path / "out", **options)
        return columns(tmp_path / "out")

    return convert


@pytest.fixture
def configure(monkeypatch, tmp_path):
    def set_catalog(**properties):
        for name, value in properties.items():
            monkeypatch.setenv(f"PYICEBERG_CATALOG__TEST__{name.upper()}", value)
        # pyiceberg reads its configuration once, as it is imported.
        monkeypatch.setattr("pyiceberg.catalog._ENV_CONFIG", Config())

    return set_catalog


def versions(table):
    return sorted((folder_of(table) / "metadata").glob("*.metadata.json"))


def test_a_metadata_file_gives_the_table_as_it_was_then(table, read):
    earlier = versions(table)[1]
    assert read(earlier) == {"id": [1, 2]}
    for name in ("v7.gz.metadata.json", "v8.metadata.json.gz"):
        earlier.with_name(name).write_bytes(gzip.compress(earlier.read_bytes()))
        assert read(earlier.with_name(name)) == {"id": [1, 2]}


def test_a_version_hint_is_followed_but_may_lag_behind_a_commit(table, read):
    paths, hint = versions(table), folder_of(table) / "metadata" / "version-hint.text"
    hint.write_text(paths[1].name.removesuffix(".metadata.json"))
    assert read(folder_of(table)) == {"id": [1, 2]}
    for number, path in enumerate(paths, 9):
        path.rename(path.with_name(f"v{number}.metadata.json"))
    hint.write_text("10\n")
    assert read(folder_of(table)) == {"id": [1, 2, 3]}
    hint.write_text("12")
    with pytest.raises(DataError, match='names the version "12", whose metadata file is not'):
        read(folder_of(table))


def test_two_last_versions_are_refused_and_an_old_failed_commit_is_not(table, read):
    other = f"-{'0' * 36}.metadata.json"
    shutil.copy(versions(table)[1], folder_of(table) / "metadata" / f"00001{other}")
    assert read(folder_of(table)) == {"id": [1, 2, 3]}
    shutil.copy(versions(table)[1], folder_of(table) / "metadata" / f"00002{other}")
    with pytest.raises(DataError, match="only its catalog can tell"):
        read(folder_of(table))


def test_a_dropped_table_is_not_taken_for_the_new_one_in_its_folder(table, read):
    table.catalog.drop_table("shop.sales")
    table.catalog.create_table("shop.sales", ids(0).schema).append(ids(9))
    with pytest.raises(DataError, match="only its catalog can tell"):
        read(folder_of(table))


def test_damaged_metadata_is_refused_without_quoting_it(table, read):
    versions(table)[-1].write_text(json.dumps({"format-version": 4, "token": "hunter2"}))
    with pytest.raises(DataError, match="of version 1, 2 or 3") as caught:
        read(folder_of(table))
    assert "hunter2" not in "".join(traceback.format_exception(caught.value))


def test_as_of_an_id_gives_that_snapshot_with_its_own_columns(table, read):
    first = table.snapshots()[0].snapshot_id
    table.update_schema().rename_column("id", "key").commit()
    assert read(folder_of(table), as_of=str(first)) == {"id": [1, 2]}
    assert read(folder_of(table)) == {"key": [1, 2, 3]}
    with pytest.raises(UsageError, match=f"has no snapshot 1. .* the oldest is {first} of 20"):
        read(folder_of(table), as_of="1")


def test_as_of_a_time_gives_the_snapshot_that_was_current_then(table):
    first, second = (each.snapshot_id for each in table.snapshots())
    table.manage_snapshots().rollback_to_snapshot(first).commit()
    start = datetime(2026, 1, 1, tzinfo=UTC)

    def one_day_apart(metadata):
        for day, entry in enumerate(metadata["snapshot-log"]):
            entry["timestamp-ms"] = int((start + timedelta(day)).timestamp() * 1000)

    def version_after(days):
        opened = open_iceberg(str(folder_of(table)), start + timedelta(days), Store())
        return int(opened.snapshot.version)

    edit_metadata(table, one_day_apart)
    found = [version_after(days) for days in (0, 0.9, 1, 1.9, 2)]
    assert found == [first, first, second, second, first]
    with pytest.raises(UsageError, match="no snapshot that is known to have been current"):
        version_after(-1)


def test_the_time_of_an_expired_snapshot_is_refused(table):
    table.append(ids(4))
    middle = table.snapshots()[1]
    table.maintenance.expire_snapshots().by_id(middle.snapshot_id).commit()
    time = datetime.fromtimestamp(middle.timestamp_ms / 1000, UTC)
    with pytest.raises(UsageError, match="no snapshot that is known to have been current"):
        open_iceberg(str(folder_of(table)), time, Store())


def test_a_rerun_does_nothing_and_an_append_adds_the_new_files(table, tmp_path):
    steps.convert(folder_of(table), tmp_path / "out")
    before = manifest_of(tmp_path / "out")
    steps.convert(folder_of(table), tmp_path / "out")
    assert manifest_of(tmp_path / "out") == before
    table.append(ids(4))
    steps.convert(table.metadata_location, tmp_path / "out", append=True)
    assert columns(tmp_path / "out") == {"id": [1, 2, 3, 4]}
    commit_files(table, position_deletes(table, {data_files(table)[-1]: [0]}))
    with pytest.raises(TfshardError, match="--overwrite"):
        steps.convert(folder_of(table), tmp_path / "out", append=True)


def test_a_change_of_columns_alone_is_converted_again(table, tmp_path):
    steps.convert(folder_of(table), tmp_path / "out")
    table.update_schema().rename_column("id", "key").commit()
    steps.convert(folder_of(table), tmp_path / "out", overwrite=True)
    assert columns(tmp_path / "out") == {"key": [1, 2, 3]}


def test_a_moved_table_is_read_where_it_is_with_its_deletes(table, read, tmp_path):
    commit_files(table, position_deletes(table, {data_files(table)[1]: [0]}))
    copy = shutil.copytree(folder_of(table), tmp_path / "copy")
    next((copy / "data").glob("00000*")).rename(tmp_path / "aside")
    with pytest.raises(NotFoundError, match="copy/data.*copy all of it"):
        read(copy)  # though the first place has the file
    moved = folder_of(table).rename(tmp_path / "moved")
    assert read(moved) == {"id": [2, 3]}
    alone = shutil.copy(sorted(moved.glob("metadata/*.json"))[-1], tmp_path)
    with pytest.raises(DataError, match="is not in a table's metadata folder"):
        read(alone)


def test_hadoop_spells_paths_its_own_way(table, read):
    def respell(metadata):
        metadata["location"] = metadata["location"].replace("file://", "file:") + "/"

    edit_metadata(table, respell)
    assert read(folder_of(table).rename(folder_of(table).with_name("moved"))) == {"id": [1, 2, 3]}


def test_metadata_may_have_a_folder_of_its_own(tmp_path, read):
    table = new_table(tmp_path, ids(0).schema, **{"write.metadata.path": f"file://{tmp_path}/log"})
    table.append(ids(1))
    assert read(table.metadata_location) == {"id": [1]}


def test_a_table_in_a_catalog_is_converted(table, tmp_path, configure):
    configure(uri=f"sqlite:///{tmp_path}/catalog.db")
    manifest = tfshard.convert("iceberg://test/shop.sales", tmp_path / "out", workers=1)
    assert columns(tmp_path / "out") == {"id": [1, 2, 3]}
    assert manifest.inputs.snapshots[0].table == "iceberg://test/shop.sales"


@pytest.mark.parametrize(
    ("url", "error", "message"),
    [
        ("iceberg://prod/shop.sales", UsageError, 'no catalog "prod". It knows "test"'),
        ("iceberg://test/shop.sale", NotFoundError, "the catalog has no such table"),
        ("iceberg://test/sales", UsageError, "expected iceberg://CATALOG/NAMESPACE.TABLE"),
        ("iceberg://me:hunter2@test/shop.sales", UsageError, "credentials belong in"),
    ],
)
def test_a_wrong_name_gets_a_short_error(table, tmp_path, configure, read, url, error, message):
    configure(uri=f"sqlite:///{tmp_path}/catalog.db")
    with pytest.raises(error, match=message) as caught:
        read(url)
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize("scheme", ["http", "unknown"])
def test_a_catalogs_error_shows_no_secret(configure, scheme):
    secret = "hunter2"
    configure(uri=f"{scheme}://me:{secret}@127.0.0.1:{free_port()}/{secret}", token=secret)
    with pytest.raises(StorageError, match="the catalog did not give the table") as caught:
        open_iceberg("iceberg://test/shop.sales", None, Store())
    assert caught.value.__context__ is None
    assert secret not in "".join(traceback.format_exception(caught.value))


def test_the_missing_extra_is_named(table, monkeypatch):
    monkeypatch.setitem(sys.modules, "pyiceberg", None)
    with pytest.raises(MissingExtraError, match=r"\[iceberg\]"):
        open_iceberg(str(folder_of(table)), None, Store())


@pytest.mark.full
@pytest.mark.parametrize("kind", ["gs", "s3"])
def test_a_table_in_a_bucket_is_read_with_the_storage_options(table, read, kind):
    commit_files(table, position_deletes(table, {data_files(table)[1]: [0]}))
    with bucket(kind) as remote:
        store, folder = Store(remote.options), folder_of(table)
        for path in filter(lambda path: path.is_file(), folder.rglob("*")):
            store.write_bytes(f"{remote.url}/sales/{path.relative_to(folder)}", path.read_bytes())
        shutil.rmtree(folder)
        assert read(f"{remote.url}/sales", storage_options=remote.options) == {"id": [2, 3]}


def test_a_remote_table_may_not_list_a_local_file(table, read, tmp_path):
    table.add_files([str(parquet(tmp_path / "private.parquet", {"id": [9]}))])
    store, folder, url = Store(), folder_of(table), f"memory://{tmp_path.name}/t"
    assert read(folder) == {"id": [1, 2, 3, 9]}
    for path in filter(lambda path: path.is_file(), folder.rglob("*")):
        store.write_bytes(f"{url}/{path.relative_to(folder)}", path.read_bytes())
    with pytest.raises(DataError, match=r"private.parquet.*is in no bucket"):
        read(url)
    store.delete([file.url for file in store.walk(url)])


@pytest.mark.parametrize(
    "harm",
    [
        lambda metadata: metadata["snapshots"][-1].update({"timestamp-ms": 10**17}),
        lambda metadata: metadata["partition-specs"][0]["fields"].append(
            {"source-id": 1, "field-id": 1000, "name": "id", "transform": "identity"}
        ),
    ],
    ids=["time", "spec"],
)
def test_metadata_that_cannot_be_true_is_an_error_of_the_table(table, read, harm):
    edit_metadata(table, harm)
    with pytest.raises(DataError, match="Check the table"):
        read(folder_of(table))
