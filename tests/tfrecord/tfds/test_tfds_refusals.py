"""A TFDS folder that is damaged, incomplete or of another format gets an error or a warning."""

import shutil

import numpy as np
import pytest

import tfshard
from support import steps
from support.tfds_folders import library, prepare
from support.tfds_toy import declared, edit, rows, shard
from tfshard.checks.verify import verify
from tfshard.errors import DataError
from tfshard.reader import declared_counts
from tfshard.reader.dataset import reader_of
from tfshard.tfrecord.stream import read_blocks

pytestmark = [pytest.mark.full, pytest.mark.filterwarnings("ignore::DeprecationWarning")]


def one_by_one(file, **_):
    """Reads a file as if each record were large enough to fill a block."""
    for block in read_blocks(file):
        yield from (block.slice(at, at + 1) for at in range(len(block)))


def test_a_shard_that_is_cut_between_records_is_caught(copy, tmp_path):
    size = 16 + len(tfshard.open(shard(copy, 1)).record(0))
    shard(copy, 1).write_bytes(shard(copy, 1).read_bytes()[:size])
    for attempt in (
        lambda: rows(copy),
        lambda: tfshard.open(copy, "train")[6],
        lambda: steps.index(copy, tmp_path / "index"),
        lambda: steps.convert(copy, tmp_path / "out"),
    ):
        with pytest.raises(DataError, match=r"00001-of-00002: dataset_info.json gives it 3 "):
            attempt()
    assert len(verify(copy).problems) == 1
    steps.convert(copy, tmp_path / "rest", max_bad_rows=1)
    (copy / "dataset_info.json").rename(tmp_path / "aside")
    assert len(rows(tmp_path / "rest")) == 5
    assert rows(copy) == rows(tmp_path / "rest")


def test_a_pass_that_stops_at_a_shards_declared_end_notices_more_records(copy, monkeypatch):
    shard(copy).write_bytes(shard(copy).read_bytes() * 2)
    monkeypatch.setattr(declared_counts, "read_blocks", one_by_one)
    with pytest.raises(DataError, match="gives it 4 records, and 8 were found"):
        reader_of(tfshard.open(copy, "train")).records.block(0, 4, len)


def test_missing_shards_and_several_versions_are_warned_of(copy, tmp_path):
    for version in ("1.0.0", "2.0.0"):
        shutil.copytree(copy, tmp_path / "toy" / version)
    with pytest.warns(UserWarning, match="has 2 versions"):
        assert len(rows(tmp_path / "toy")) == 14
    for path in copy.glob("*hard_test*"):
        path.unlink()
    with pytest.warns(UserWarning, match="lacks 2 files that its dataset_info.json lists"):
        assert len(rows(copy)) == 7


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ({"encoding": "none"}, r'features.json, feature "pixels": expected int64_list.*rename it'),
        ({"dtype": "int16"}, r'00000-of-00002, record 0.*"pixels": expected 8 bytes.*found 4'),
        ({"encoding": "zlib"}, r'record 0.*"pixels": expected zlib data'),
    ],
)
def test_features_that_do_not_fit_the_records_are_refused(copy, tmp_path, setting, message):
    edit(copy / "features.json", lambda c: declared(c, "pixels")["tensor"].update(setting))
    for attempt in (rows, steps.index, lambda path: steps.convert(path, tmp_path / "out")):
        with pytest.raises(DataError, match=message):
            attempt(copy / "*train*")
    assert rows(copy, columns=["id"]) == [{"id": n} for n in range(7)]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("features.json", '{"pythonClassName": '),
        ("features.json", '{"pythonClassName": 3}'),
        ("dataset_info.json", '{"name": "toy", "splits": [{"name": "a", "shardLengths": ["x"]}]}'),
        ("label.labels.txt", "cat\ndog\n"),
    ],
)
def test_a_damaged_side_file_is_named_and_can_be_done_without(copy, name, content):
    (copy / name).write_text(content)
    with pytest.raises(DataError, match=f"{name}: .*rename it"):
        rows(copy)
    (copy / name).unlink()
    assert [row["id"] for row in rows(copy / "*train*")] == list(range(7))


def test_an_unknown_kind_keeps_its_inferred_type(copy, expected):
    edit(copy / "features.json", lambda c: declared(c, "matrix").update(pythonClassName="my.Own"))
    with pytest.warns(UserWarning, match='declares "matrix" in a way.*"my.Own"'):
        assert rows(copy)[1] == expected["train"][1] | {"matrix": [1, 1, 2, 3]}


@pytest.mark.parametrize("file_format", ["parquet", "array_record"])
def test_other_file_formats_are_refused_with_advice(tmp_path, file_format):
    features = library().features.FeaturesDict({"id": np.int64})
    folder = prepare(tmp_path, features, {"train": [{"id": 1}]}, file_format=file_format)
    for attempt in (tfshard.open, lambda path: steps.convert(path, tmp_path / "out")):
        with pytest.raises(DataError, match=f'stored as "{file_format}".*file_format=.tfrecord'):
            attempt(folder)
