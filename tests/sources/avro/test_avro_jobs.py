"""Avro files in whole jobs: folders, options, other formats beside them, and buckets."""

import sys
import zipfile

import pytest

import tfshard
from tests.support import steps, stores
from tests.support.avro_files import avro_file, record, saved
from tests.support.jobs import (
    cli,
    columns,
    manifest_of,
    parquet,
    shard_bytes,
    small_pieces,
    table,
    text_file,
)

SCHEMA = record({"id": "long", "text": ["null", "string"]})


def numbered(path, count, start=0, **options):
    return avro_file(path, SCHEMA, table(count, start).to_pylist(), sync_interval=500, **options)


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


def converted(inputs, out, **options):
    steps.convert(inputs, out, **options)
    return columns(out)


def test_partitions_give_the_shards_of_the_same_table_as_parquet(tmp_path, out, monkeypatch):
    expected = tfshard.convert(parquet(tmp_path / "a.parquet", table(1000)), tmp_path / "other")
    small_pieces(monkeypatch, 700)
    found = tfshard.convert(numbered(tmp_path / "a.avro", 1000, codec="deflate"), out, workers=3)
    assert shard_bytes(out, found) == shard_bytes(tmp_path / "other", expected)


def test_the_command_reads_a_file_without_an_extension(tmp_path, out):
    done = cli("convert", numbered(tmp_path / "part-00000-of-00001", 5), "-o", out)
    assert done.returncode == 0, done.stderr
    assert columns(out) == table(5).to_pydict()


def test_a_missing_extra_is_named(tmp_path, out, monkeypatch):
    monkeypatch.setitem(sys.modules, "polars_avro", None)
    with pytest.raises(tfshard.TfshardError, match=r"pip install .*\[avro\]"):
        steps.convert(numbered(tmp_path / "a.avro", 1), out)


def test_a_file_without_rows_keeps_its_columns(tmp_path, out):
    assert converted(numbered(tmp_path / "a.avro", 0), out) == {"id": [], "text": []}


@pytest.mark.parametrize(("content", "found"), [(b"", "an empty file"), (b"id\n1\n", "text")])
def test_another_kind_of_file_is_refused(tmp_path, out, content, found):
    with pytest.raises(tfshard.DataError, match=f"a.avro: expected an Avro file, found {found}"):
        steps.convert(saved(tmp_path / "a.avro", content), out)


def test_a_folder_is_read_in_order_with_its_hive_keys(tmp_path, out):
    numbered(tmp_path / "in/day=1/part-0.snappy.avro", 2)
    numbered(tmp_path / "in/day=1/part-1.avro", 0)
    numbered(tmp_path / "in/day=2/000000_0", 1, 2)
    text_file(tmp_path / "in/_SUCCESS", "")
    assert converted(tmp_path / "in", out, columns="id,day") == {"id": [0, 1, 2], "day": [1, 1, 2]}
    assert converted(tmp_path / "in", tmp_path / "keys", columns="day") == {"day": [1, 1, 2]}


def test_each_file_is_read_by_its_own_schema(tmp_path, out):
    avro_file(tmp_path / "in/a.avro", record({"id": "int", "x": "string"}), [{"id": 1, "x": "a"}])
    later = record({"new": "int", "x": ["string", "null"], "id": "long"})
    avro_file(tmp_path / "in/b.avro", later, [{"new": 7, "x": None, "id": 2**40}])
    with pytest.raises(tfshard.DataError, match='a.avro has no column "new"'):
        steps.convert(tmp_path / "in", out)
    assert converted(tmp_path / "in", out, columns="id,x") == {"id": [1, 2**40], "x": ["a", None]}
    schema = text_file(tmp_path / "schema.yaml", "features: [{name: new, type: int64}]")
    assert converted(tmp_path / "in", tmp_path / "new", schema=schema) == {"new": [None, 7]}


def test_a_condition_is_checked_before_the_survey_and_may_use_any_column(tmp_path, out):
    path = numbered(tmp_path / "a.avro", 100)
    assert converted(path, out, columns="id", where="text = ''") == {"id": [0, 50]}
    saved(path, path.read_bytes()[:-5])
    with pytest.raises(tfshard.TfshardError, match='"txet"'):
        steps.convert(path, tmp_path / "misspelt", where="txet = ''")


def test_an_append_adds_only_the_new_files(tmp_path, out):
    numbered(tmp_path / "in/a.avro", 3)
    steps.convert(tmp_path / "in", out)
    numbered(tmp_path / "in/b.avro", 2, 3)
    assert converted(tmp_path / "in", out, append=True) == table(5).to_pydict()


def test_it_is_zipped_with_another_table(tmp_path, out, monkeypatch):
    small_pieces(monkeypatch, 300)
    labels = avro_file(tmp_path / "y.avro", "int", range(200), sync_interval=30)
    found = converted(numbered(tmp_path / "x.avro", 200), out, zip=labels)
    assert found["id"] == found["value"] == list(range(200))


def test_a_damaged_file_commits_nothing(tmp_path, out):
    path = numbered(tmp_path / "a.avro", 100)
    saved(path, path.read_bytes()[:-5])
    done = cli("convert", path, "-o", out, "--max-bad-rows", 1000)
    assert done.returncode and "the file ends before the block does" in done.stderr
    assert "Traceback" not in done.stderr and not (out / "_manifest.json").exists()


def zipped_csv(path):
    with zipfile.ZipFile(path.with_suffix(".zip"), "w") as archive:
        archive.writestr("b.csv", "id\n2\n")


@pytest.mark.parametrize("name", ["a.avro", "part-0"])
@pytest.mark.parametrize(
    "write_other",
    [
        lambda path: text_file(path.with_suffix(".csv"), "id\n2\n"),
        lambda path: text_file(path.with_suffix(".txt"), "id\n2\n"),
        lambda path: text_file(path.with_suffix(".json"), '{"id": 2}\n'),
        lambda path: parquet(path, {"id": [2]}),
        zipped_csv,
    ],
    ids=["csv", "txt", "json", "unnamed parquet", "zip"],
)
def test_beside_an_older_format_it_adds_no_rows(tmp_path, out, name, write_other):
    numbered(tmp_path / "in" / name, 100)
    write_other(tmp_path / "in/b")
    assert converted(tmp_path / "in", out) == {"id": [2]}
    assert f'passed over "{name}"' in manifest_of(out).warnings[0]


def test_beside_an_older_format_it_is_read_when_named(tmp_path, out):
    numbered(tmp_path / "in/a.avro", 2)
    text_file(tmp_path / "in/b.csv", "id\n7\n")
    assert converted(tmp_path / "in", out, format="avro") == table(2).to_pydict()
    both = [tmp_path / "in", tmp_path / "in/*.avro"]
    assert converted(both, tmp_path / "both", columns="id") == {"id": [7, 0, 1]}


@pytest.mark.full
def test_a_file_in_a_bucket_is_read(tmp_path, out, monkeypatch):
    small_pieces(monkeypatch, 10_000)
    with stores.bucket("s3") as bucket:
        content = numbered(tmp_path / "a.avro", 1000).read_bytes()
        stores.ask(bucket.endpoint, "PUT", f"/{bucket.url[5:]}/a.avro", content)
        stores.take_counts(bucket)
        found = converted(f"{bucket.url}/a.avro", out, storage_options=bucket.options)
        assert found == table(1000).to_pydict()
        assert stores.take_counts(bucket)["requests"] < 25  # for about 55 blocks
