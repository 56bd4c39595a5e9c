"""`tfshard index` on an output that holds a dataset: it repairs, and never removes data."""

import gzip
import os
import random
import shutil
from datetime import date
from pathlib import Path

import msgspec
import pyarrow as pa
import pytest

import tfshard
from support.foreign import example, flipped, write
from support.jobs import cli, columns, files_in, manifest_of, parquet, text_file
from support.steps import convert, index
from tfshard.checks.verify import verify
from tfshard.format.manifest import encode_manifest

ROWS = "id,day,part\n1,2026-01-01,train\n2,2026-01-02,test\n3,bad\n"


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def dataset():
    convert(text_file(Path("a.csv"), ROWS), "ds", split_column="part", max_bad_rows=1)
    os.symlink("ds", "latest")
    return files_in("ds")


@pytest.mark.parametrize("overwrite", [False, True])
@pytest.mark.parametrize(
    ("path", "output"), [("ds", None), ("ds/train-*", None), ("latest", "ds"), ("ds/*", "latest")]
)
def test_a_sound_dataset_stays_as_it_is(dataset, path, output, overwrite):
    assert index(path, output, overwrite=overwrite) == []
    assert files_in("ds") == dataset


@pytest.mark.parametrize(
    "damage",
    [os.remove, lambda p: p.write_bytes(b""), lambda p: p.write_bytes(flipped(p.read_bytes(), 55))],
)
def test_a_damaged_index_is_made_again_and_the_rest_is_kept(dataset, damage):
    damage(next(Path("ds/_index").glob("test-*")))
    assert len(index("ds", overwrite=True)) == 1
    assert files_in("ds") == dataset
    assert tfshard.open("ds", "test")[0]["day"] == date(2026, 1, 2)


def test_the_advice_for_a_damaged_index_works(dataset):
    next(Path("ds/_index").glob("test-*")).write_bytes(b"x")
    with pytest.raises(tfshard.DataError, match="with tfshard index"):
        tfshard.open("ds", "test")[0]
    write(Path("ds/mine.tfrecord"), [example(id=9)])
    done = cli("index", "ds", "--overwrite")
    assert done.stdout.startswith("Wrote 1 index file for "), done.stderr
    assert '"mine.tfrecord" is no part of the dataset' in done.stderr
    assert files_in("ds").items() > dataset.items()


@pytest.mark.parametrize("compression", ["gzip", "zlib"])
@pytest.mark.parametrize("size", [1, 65_536 - 16, 65_540 - 16, 131_080 - 16, 300_000])
def test_a_compressed_shard_gets_its_flush_points_back(compression, size):
    # Random bytes are stored as they are, with these marks of a flush among them.
    noise = random.Random(size).randbytes(size)
    payload = b"\0\0\xff\xff".join(noise[at : at + 9000] for at in range(0, size, 9000))[:size]
    convert(write(Path("a.tfrecord"), [payload]), "ds", compression=compression)
    before = files_in("ds")
    next(Path("ds/_index").iterdir()).unlink()
    index("ds")
    assert files_in("ds") == before


def test_a_changed_shard_is_not_given_an_index(dataset):
    [shard] = Path("ds").glob("test-*")
    write(shard, [example(id=9)])
    Path("ds/_index", f"{shard.name}.idx").unlink()
    with pytest.raises(tfshard.DataError, match="not the file that the manifest describes"):
        index("ds")


def test_other_files_replace_the_dataset_but_not_its_data(dataset):
    write(Path("other/a.tfrecord"), [example(id=9)])
    index("other", "ds", overwrite=True)
    data = {name: content for name, content in dataset.items() if name[:3] in ("tra", "tes", "_ba")}
    assert len(data) == 3 and files_in("ds").items() > data.items()
    assert "2 shards of it stay in the folder" in manifest_of("ds").warnings[0]


def test_a_parquet_dataset_loses_no_file_either():
    convert(parquet(Path("a.parquet"), {"id": [1]}), "ds", to="parquet")
    write(Path("ds/a.tfrecord"), [example(id=9)])
    index("ds", overwrite=True)
    assert len(list(Path("ds").glob("*.parquet"))) == 1


def test_new_types_leave_the_shards_and_the_bad_rows(dataset):
    schema = text_file(Path("s.yaml"), "features: [{name: id, type: int16}]")
    index("latest", "ds", overwrite=True, schema=schema)
    manifest = manifest_of("ds")
    assert manifest.schema["id"].type == pa.int16() and manifest.bad_rows.count == 1
    assert all(shard.path in dataset for shard in manifest.shards)
    assert verify("ds").problems == []


class TestAdoptedFiles:
    @pytest.fixture(autouse=True)
    def files(self):
        write(Path("data/a.tfrecord"), [example(day=1), example(day=2)], gzip.compress)
        text_file(Path("s.yaml"), "features: [{name: day, type: date32}]")

    @pytest.mark.parametrize("output", ["data", "elsewhere"])
    def test_keep_their_types_through_a_repair(self, output):
        index("data", output, schema="s.yaml")
        before = files_in(output)
        [path] = Path(output, "_index").iterdir()
        path.write_bytes(flipped(path.read_bytes(), 60))
        index(output)
        assert files_in(output) == before

    def test_are_only_repaired_where_other_files_lie_beside_them(self):
        write(Path("data/b.tfrecord"), [example(day=3)])
        index("data/a*", schema="s.yaml")
        shutil.copytree("data", "copy", copy_function=shutil.copy)
        before = files_in("copy")
        next(Path("copy/_index").iterdir()).unlink()
        done = cli("index", "copy", "--overwrite")
        assert "b.tfrecord is no part of the dataset" in done.stderr
        assert files_in("copy") == before
        index("copy")
        assert columns("copy") == {"day": [1, 2, 3]}

    def test_keep_their_types_when_they_get_dali_indexes(self):
        write(Path("data/a.tfrecord"), [example(day=1)])
        index("data", schema="s.yaml")
        assert len(index("data", dali=True)) == 1
        assert columns("data") == {"day": [date(1970, 1, 2)]}

    def test_tell_of_a_file_that_has_left(self):
        write(Path("data/b.tfrecord"), [example(day=3)])
        index("data")
        index("data/b*")
        assert "no longer has 1 file that it had adopted" in manifest_of("data").warnings[0]

    def test_leave_a_wrong_split_only_with_overwrite(self):
        write(Path("data/validate0.tfrecord"), [example(day=3)])
        index("data")
        old = manifest_of("data")
        shards = tuple(msgspec.structs.replace(shard, split="train") for shard in old.shards)
        old = msgspec.structs.replace(old, shards=shards, splits=("train",))
        Path("data/_manifest.json").write_bytes(encode_manifest(old))
        assert "tells of another split" in cli("index", "data").stderr
        assert manifest_of("data") == old
        index("data", overwrite=True)
        assert manifest_of("data").splits == ("train", "validate")

    def test_with_our_names_are_adopted_after_a_killed_index(self, dataset):
        shutil.copy(next(Path("ds").glob("train-*")), "data")
        Path("data/a.tfrecord").unlink()
        text_file(Path("data/_staging/000001cabcdef012/claim"), "")
        index("data")
        assert columns("data")["id"] == [1]

    def test_tell_of_a_forgotten_schema(self):
        index("data", schema="s.yaml")
        write(Path("data/b.tfrecord"), [example(day=3)])
        index("data")
        assert "with --schema s.yaml, and now without" in manifest_of("data").warnings[0]
        assert columns("data") == {"day": [1, 2, 3]}

    def test_tell_a_conversion_that_misses_their_types(self):
        index("data", "elsewhere", schema="s.yaml")
        convert("elsewhere", "ds")
        assert "was indexed with --schema s.yaml" in manifest_of("ds").warnings[0]


class TestDali:
    LINES = Path("data/_dali/a.tfrecord.idx")

    @pytest.fixture(autouse=True)
    def files(self):
        write(Path("data/a.tfrecord"), [b"a"])

    @pytest.mark.parametrize("indexed_before", [None, False, True])
    def test_the_users_own_is_not_replaced(self, indexed_before):
        if indexed_before is not None:
            index("data", dali=indexed_before)
        text_file(self.LINES, "theirs")
        write(Path("data/a.tfrecord"), [b"a", b"b"])
        before = files_in("data")
        with pytest.raises(tfshard.ConflictError, match="as written by tfshard. Move it away"):
            index("data", dali=True, overwrite=True)
        assert files_in("data") == before

    @pytest.mark.parametrize("is_listed", [True, False], ids=["listed", "by-0.1.0"])
    def test_ours_follows_its_file(self, is_listed):
        index("data", dali=True)
        if not is_listed:
            manifest = msgspec.structs.replace(manifest_of("data"), dali=msgspec.UNSET)
            Path("data/_manifest.json").write_bytes(encode_manifest(manifest))
        write(Path("data/a.tfrecord"), [b"a", b"bc"])
        index("data", dali=True)
        assert self.LINES.read_text() == "0 17\n17 18\n"

    def test_a_written_dataset_gets_them_and_keeps_its_manifest(self, dataset):
        assert len(index("ds", dali=True, overwrite=True)) == 2
        assert files_in("ds").items() > dataset.items()
        [shard] = Path("ds").glob("test-*")
        assert Path(f"ds/_dali/{shard.name}.idx").read_text() == f"0 {shard.stat().st_size}\n"


@pytest.mark.parametrize("damage", [Path.unlink, lambda path: path.write_bytes(b"")])
def test_a_dataset_with_a_lost_shard_is_not_called_sound(dataset, damage):
    damage(next(Path("ds").glob("train-*")))
    with pytest.raises(tfshard.TfshardError, match="Restore it"):
        index("ds")


def test_a_changed_file_without_its_index_is_adopted_by_following_the_advice():
    Path("data").mkdir()
    write(Path("data/x.tfrecord"), [example(id=1)])
    index("data")
    write(Path("data/x.tfrecord"), [example(id=2)])
    shutil.rmtree("data/_index")
    with pytest.raises(tfshard.DataError, match=r"remove the dataset's _manifest\.json"):
        index("data")
    Path("data/_manifest.json").unlink()
    index("data")
    assert columns("data") == {"id": [2]}


def test_rewriting_adopted_files_in_place_tells_that_they_stay():
    Path("data").mkdir()
    write(Path("data/x.tfrecord"), [example(id=1)])
    index("data")
    convert("data", "data", overwrite=True, shuffle=True)
    assert "x.tfrecord, stay beside the new shards" in " ".join(manifest_of("data").warnings)
