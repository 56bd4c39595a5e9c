"""A folder or glob that holds datasets is read by their manifests."""

import pickle
import shutil
from datetime import date
from pathlib import Path

import pytest

import tfshard
from support.foreign import example, write
from support.jobs import columns, manifest_of, text_file
from support.steps import convert, index
from tfshard.checks.verify import verify

DAYS = {"day": [date(2026, 1, 1), date(2026, 1, 2)], "ok": [True, None]}
PATHS = ["daily", "daily/*", "daily/*/train-*", "daily/**/*.tfrecord", "daily/**"]


@pytest.fixture(autouse=True)
def daily(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    convert(text_file(Path("1.csv"), "day,ok\n2026-01-01,true\n"), "daily/1")
    convert(text_file(Path("2.csv"), "day\n2026-01-02\n"), "daily/2")


def first_shard():
    return next(Path("daily/1").glob("train-*"))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("path", PATHS)
def test_nested_datasets_keep_their_types_also_in_a_worker(path):
    assert columns(path) == DAYS
    assert pickle.loads(pickle.dumps(tfshard.open(path))).to_arrow().to_pydict() == DAYS
    assert verify(path).problems == []


def test_a_glob_may_name_some_of_the_shards_of_nested_datasets():
    convert(text_file(Path("3.csv"), "day\n2026-01-03\n2026-01-04\n"), "daily/3", num_shards=2)
    assert [day.day for day in columns("daily/*/*-00000-of-*")["day"]] == [1, 2, 3]


def test_tensorflow_gets_the_same_types(tf):
    import tfshard.tensorflow

    batch = next(iter(tfshard.tensorflow.load("daily/*", batch_size=2, shuffle=False)))
    assert batch["ok"].dtype == tf.bool and len(batch["day"]) == 2


@pytest.mark.filterwarnings("ignore:Passed over")
@pytest.mark.parametrize("path", PATHS)
def test_staged_files_are_not_read(path):
    for folder in ("daily/1", "daily/3"):
        write(Path(folder, "_staging/000002cabcdef012/out", first_shard().name), [example(day=9)])
    assert columns(path) == DAYS
    convert(path, "all")
    assert columns("all") == DAYS


@pytest.mark.parametrize("path", PATHS)
@pytest.mark.parametrize(
    ("folder", "said"), [("daily/2", "not in its manifest"), ("daily/3", "has not finished")]
)
def test_shards_that_no_commit_has_listed_are_passed_over_with_a_warning(path, folder, said):
    text_file(Path(folder, "_staging", manifest_of("daily/1").commit, "claim"), "")
    shutil.copy(first_shard(), folder)
    with pytest.warns(UserWarning, match=said):
        assert columns(path) == DAYS
    convert(path, "all")
    assert columns("all") == DAYS and said in manifest_of("all").warnings[0]


def test_a_missing_shard_is_not_overlooked():
    first_shard().unlink()
    with pytest.raises(tfshard.StorageError, match="this shard is missing"):
        columns("daily/*")


@pytest.mark.filterwarnings("ignore:Passed over")
@pytest.mark.parametrize("other", ["loose", "of another type"])
def test_types_that_cannot_be_used_get_a_warning(other):
    if other == "loose":
        write(Path("daily/3.tfrecord"), [example(day=3)])
    else:
        convert(text_file(Path("3.csv"), "day\n3\n"), "daily/3")
    with pytest.warns(UserWarning, match="types in the manifest of .*daily/1 are not used"):
        assert columns("daily")["day"][2] == 3


def test_adopting_nested_datasets_warns_of_unused_types():
    index("daily", "adopted")
    assert "are not used" in manifest_of("adopted").warnings[0]


def test_a_folder_that_names_another_split_gets_a_warning():
    Path("daily/2").rename("daily/test")
    with pytest.warns(UserWarning, match='"train" also has "test/train-'):
        tfshard.open("daily")


def test_parquet_shards_that_no_commit_has_listed_are_passed_over_too():
    for day in "12":
        convert(f"{day}.csv", f"tables/{day}", to="parquet", columns=["day"])
    shutil.copy(next(Path("tables/1").glob("train-*")), "tables/2")
    convert("tables/*/*.parquet", "all")
    assert columns("all")["day"] == DAYS["day"]
    assert "not in its manifest" in manifest_of("all").warnings[0]


@pytest.mark.filterwarnings("ignore:Passed over what")
@pytest.mark.parametrize("kind", ["parquet", "adopted"])
def test_a_dataset_that_is_left_out_gets_a_warning(kind):
    if kind == "parquet":
        convert("2.csv", "daily/3", to="parquet")
    else:
        index(write(Path("elsewhere/a.tfrecord"), [example(day=3)]), "daily/3")
    with pytest.warns(UserWarning, match="Passed over the dataset .*daily/3"):
        assert columns("daily/*") == DAYS
    convert("daily/*", "all")
    assert "Passed over the dataset" in manifest_of("all").warnings[0]


def test_a_dataset_that_a_link_brings_twice_gets_a_warning():
    Path("daily/latest").symlink_to("2")
    with pytest.warns(UserWarning, match="are the same file, so its rows are read twice"):
        assert len(tfshard.open("daily/*")) == 3
    index("daily", "adopted")
    assert any("read twice" in warning for warning in manifest_of("adopted").warnings)
