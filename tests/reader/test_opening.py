import shutil

import msgspec
import pytest

import tfshard
from support.datasets import edit_manifest, numbered, write_dataset
from tfshard import DataError, StorageError, UsageError
from tfshard.reader.dataset import reader_of


@pytest.fixture
def folder(tmp_path):
    splits = {"train": numbered(30), "test": numbered(6, 30), "spare": numbered(1).slice(0, 0)}
    write_dataset(tmp_path, splits)
    return tmp_path


def test_several_splits_are_listed_not_mixed(folder):
    with pytest.raises(UsageError, match=r'"train" \(30 records\), "test" \(6 records\), "spare"'):
        tfshard.open(folder)
    with pytest.raises(UsageError, match=r'no split "dev". It has: "train"'):
        tfshard.open(folder, "dev")
    assert tfshard.open(folder, "test")[:]["id"].tolist() == list(range(30, 36))


def test_an_empty_split_reads_as_empty(folder):
    ds = tfshard.open(folder, "spare")
    assert (len(ds), list(ds), list(ds.batches(4, shuffle=True))) == (0, [], [])
    assert list(reader_of(ds).records.extents().ranges(1)) == []
    assert ds.to_arrow().column_names == ["id", "text"]
    assert ds[:]["id"].dtype == "int64"
    with pytest.raises(IndexError):
        ds[0]


def test_columns_are_chosen_and_ordered(folder):
    assert list(tfshard.open(folder, "test", ["text", "id"])[0]) == ["text", "id"]
    assert tfshard.open(folder, "test", "id")[0] == {"id": 30}
    with pytest.raises(UsageError, match='Did you mean "text"'):
        tfshard.open(folder, "test", ["txt"])
    with pytest.raises(UsageError, match="list of names"):
        tfshard.open(folder, "test", [])


def test_the_manifest_a_shard_or_a_glob_of_shards_can_be_named(folder):
    assert len(tfshard.open(folder / "_manifest.json", "train")) == 30
    shard = tfshard.open(next(folder.glob("train-*-00001-of-*")))
    assert (shard.split, shard[:]["id"].tolist()) == ("train", list(range(10, 20)))
    globbed = tfshard.open(folder / "test-*")
    assert (len(globbed), globbed.manifest) == (6, shard.manifest)
    with pytest.raises(UsageError, match="has 2 splits"):
        tfshard.open(folder / "*")


def test_without_a_manifest_shards_are_unindexed_files(tmp_path):
    write_dataset(tmp_path, numbered(30))
    (tmp_path / "_manifest.json").unlink()
    shutil.rmtree(tmp_path / "_index")
    ds = tfshard.open(tmp_path, columns=["id"])
    assert ds.manifest is None
    assert [row["id"] for row in ds] == list(range(30))
    assert sorted(next(ds.batches(30, shuffle=True))["id"]) == list(range(30))


def test_an_unfinished_job_is_no_dataset(folder):
    (folder / "_staging").mkdir()
    assert len(tfshard.open(folder, "test")) == 6
    (folder / "_manifest.json").unlink()
    with pytest.raises(DataError, match="has not finished"):
        tfshard.open(folder)


def test_a_missing_path_is_named(tmp_path):
    for name in ("nothing", "_manifest.json"):
        with pytest.raises(StorageError, match=name):
            tfshard.open(tmp_path / name)


def test_a_parquet_dataset_says_how_to_read_it(folder):
    edit_manifest(folder, format="parquet")
    with pytest.raises(UsageError, match="read_parquet"):
        tfshard.open(folder)


@pytest.mark.parametrize("change", [{"records": -1}, {"crc32c": 2**32}, {"split": "other"}])
def test_an_impossible_manifest_is_refused(tmp_path, change):
    shard = write_dataset(tmp_path, numbered(3)).shards[0]
    edit_manifest(tmp_path, shards=(msgspec.structs.replace(shard, **change),))
    with pytest.raises(DataError, match="impossible"):
        tfshard.open(tmp_path)


@pytest.mark.parametrize("prefix", ["", "file://", "simplecache::file://", "memory://a::file://"])
def test_a_remote_manifest_cannot_name_a_local_file(tmp_path, prefix):
    from tfshard.checks.verify import verify

    (shard,) = write_dataset(tmp_path, numbered(3), shards=1).shards
    remote = f"memory://{tmp_path.name}"
    write_dataset(remote, numbered(3), shards=1)
    local = msgspec.structs.replace(shard, path=f"{prefix}{tmp_path / shard.path}")
    edit_manifest(remote, shards=(local,))
    with pytest.raises(DataError, match="not on the same store"):
        tfshard.open(remote)[0]
    assert "not on the same store" in verify(remote).problems[0]
