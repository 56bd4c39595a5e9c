"""Warnings that an input's path gives: a merged split, or a table's log that is not read."""

import os
from pathlib import Path

import pytest

import tfshard
from support.foreign import example, write
from support.jobs import manifest_of, text_file
from support.steps import convert, index
from tfshard.sources.listing.inputs import list_inputs
from tfshard.storage import Store, normalize


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def warnings_of(names, *paths, format=None):
    for name in names:
        if name.endswith(".tfrecord"):
            write(Path(name), [example(id=1)])
        else:
            text_file(Path(name), "a\n1\n")
    warnings = []
    assert list(list_inputs(Store(), list(map(normalize, paths or names)), format, None, warnings))
    return " ".join(warnings)


@pytest.mark.parametrize(
    "path", ["t/*.parquet", "t/data", "t/data/day=1", "t/*/*/*.parquet", "link", "t/a.parquet"]
)
@pytest.mark.parametrize(("log", "kind"), [("_delta_log/0.json", "Delta"), (".hoodie/x", "Hudi")])
def test_reading_part_of_a_table_with_a_log_warns(path, log, kind):
    os.symlink("t/data", "link")
    names = ["t/a.parquet", "t/data/day=1/a.parquet", f"t/{log}"]
    warnings = warnings_of(names, path, format="parquet" if kind == "Delta" else None)
    assert f"/t is a {kind} table, and its files are read without" in warnings


def test_reading_an_iceberg_tables_data_folder_warns():
    names = ["t/data/a.parquet", "t/metadata/v1.metadata.json", "u/data/a.parquet", "u/metadata/x"]
    assert "/t is an Iceberg table" in warnings_of(names, "t/data", format="parquet")
    assert warnings_of(names, "u/data") == ""


@pytest.mark.parametrize(
    ("names", "paths", "said"),
    [
        (["p/train/fern/0.png", "p/test/fern/0.png"], ["p"], "files named test and train"),
        (["p/fern/0.png", "p/test/fern/0.png"], ["p"], "the folder named test"),
        (["p/train/0.png", "p/val/0.png"], ["p/train", "p/val"], "files named train and val"),
        (["train.csv", "test.csv"], [], "files named test and train"),
        (["train.tfrecord", "test.tfrecord"], [], "files named test and train"),
        (["d/train/a.tfrecord", "d/test/a.tfrecord"], ["d/train", "d/test"], "test and train"),
        (["d/trainAb.tfrecord", "d/testAb.tfrecord"], ["d"], '"train" also has "testAb.tfrecord"'),
        (["d/a.tfrecord", "d/test.tfrecord"], ["d"], '"train" also has "a.tfrecord"'),
    ],
)
def test_files_named_like_other_splits_warn_when_they_land_in_train(names, paths, said):
    warnings = warnings_of(names, *paths)
    assert said in warnings
    assert "--split-from-path" in warnings


@pytest.mark.parametrize(
    ("names", "paths"),
    [
        (["p/test/fern/0.png", "p/test/moss/0.png"], ["p/test"]),
        (["p/train/0.png", "p/car/test_1.png"], ["p"]),
        (["d/train.tfrecord", "d/test.tfrecord"], ["d"]),
        (["d/a.tfrecord", "d/latest.tfrecord"], ["d"]),
        (["test.csv"], []),
    ],
)
def test_paths_that_name_no_other_split_get_no_warning(names, paths):
    assert warnings_of(names, *paths) == ""


@pytest.mark.parametrize("word", ["validate", "testing", "evaluation"])
def test_further_words_name_a_split(word):
    write(Path("d/train0000.tfrecord"), [example(id=1)])
    write(Path(f"d/{word}0000.tfrecord"), [example(id=2)])
    assert tfshard.open("d", word)[0] == {"id": 2}
    convert("d", "converted")
    index("d")
    assert {*manifest_of("converted").splits} == {*manifest_of("d").splits} == {"train", word}
