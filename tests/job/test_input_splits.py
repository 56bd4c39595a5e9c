"""Jobs whose files have splits by name or by path, with the other options and over time."""

import os
import pickle
import sqlite3
from contextlib import closing
from pathlib import Path

import deltalake
import pytest

import tfshard
from support import steps
from support.jobs import by_split, columns, manifest_of, parquet, table, text_file
from support.steps import convert
from tfshard.errors import ConflictError, DataError, UsageError
from tfshard.job.named_splits import PathsInSplits, normalized
from tfshard.option_values import named_split, parse_inputs
from tfshard.pipelines.job_file import load_job


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def ids(path, start, count=2):
    return parquet(Path(path), table(count, start))


def sorted_ids(folder):
    return {split: sorted(values) for split, values in by_split(folder).items()}


@pytest.mark.parametrize(
    "options", [{}, {"num_shards": 2}, {"one_pass": True}, {"shuffle": True}, {"to": "parquet"}]
)
def test_each_route_keeps_the_splits_of_paths(options):
    for at, name in enumerate(["a_train", "b_test", "c_train"]):
        ids(f"in/{name}.parquet", 2 * at)
    convert("in", "out", split_from_path=True, **options)
    convert("out", "copy")
    assert sorted_ids("copy") == {"test": [2, 3], "train": [0, 1, 4, 5]}
    assert not manifest_of("out").warnings


def test_an_image_folder_gets_splits_and_labels():
    for name in ("train/fern/0", "train/moss/1", "test/fern/2", "test/train/3"):
        text_file(Path(f"photos/{name}.png"), name)
    options = {"label_from_folder": True, "split_from_path": True}
    assert set(tfshard.preview("photos", **options).splits) == {"train", "test"}
    convert("photos", "out", **options)
    assert by_split("out", "label") == {"test": ["fern", "train"], "train": ["fern", "moss"]}


def test_a_mapping_names_splits_and_is_part_of_the_job():
    a, b, c = ids("test.parquet", 0), ids("b/0.parquet", 2), ids("c.parquet", 4)
    inputs = {"fit": [a, "b"], "holdout": c}
    assert set(tfshard.preview(inputs).splits) == set(inputs)
    manifest = tfshard.convert(inputs, "out")
    assert by_split("out") == {"fit": [0, 1, 2, 3], "holdout": [4, 5]}
    assert not manifest.warnings
    assert convert(inputs, "out").unchanged
    with pytest.raises(ConflictError):
        convert({"fit": a, "holdout": [b, c]}, "out")


def test_a_job_file_names_splits():
    text = "inputs:\n  train: [a.csv, '${x}.csv']\n  2026: c.csv\noutput: out\n"
    job = load_job(str(text_file(Path("job.yaml"), text)), {"x": "b"}, {})
    found = [(path, named_split(path)) for path in job.inputs]
    assert found == [("a.csv", "train"), ("b.csv", "train"), ("c.csv", "2026")]


def test_paths_keep_their_splits_on_the_way_to_a_worker():
    paths = normalized(parse_inputs({"a": ["x", "y"], "b": "z"}))
    for sent in (paths, PathsInSplits.like(paths, list(map(str, paths)))):
        received = pickle.loads(pickle.dumps(sent))
        assert list(received) == paths
        assert list(map(named_split, received)) == ["a", "a", "b"]


@pytest.mark.parametrize(
    ("inputs", "options", "said"),
    [
        ({}, {}, "at least one split"),
        ({"../x": "in"}, {}, "split names of up to 64"),
        ({"a": "in", "A": "link.parquet"}, {}, "more than their case"),
        ({"a": []}, {}, "one or more paths"),
        ({"a": {"b": "in"}}, {}, "a path or a list of paths for each split"),
        ({"a": "in"}, {"split": "x=1"}, "so would --split"),
        ({"a": "in"}, {"split_from_path": True}, "so would --split-from-path"),
        ({"a": "in", "b": "in/0.parquet"}, {}, 'is an input of both "a" and "b"'),
        ({"a": "in", "b": "link.parquet"}, {"sync": True}, "there as .*link.parquet"),
        ({"a": "in", "b": "sqlite:///x.db"}, {}, "only input"),
    ],
)
def test_a_mapping_that_cannot_work_is_refused(inputs, options, said):
    os.symlink(ids("in/0.parquet", 0), "link.parquet")
    with pytest.raises(UsageError, match=said):
        convert(inputs, "out", **options)
    assert not os.path.exists("out")


def test_tables_and_datasets_get_splits():
    deltalake.write_deltalake("d/train", table(2))
    convert(ids("b.parquet", 2), "d/test")
    convert(["d/train", "d/test"], "by_path", split_from_path=True)
    assert by_split("by_path") == {"test": [2, 3], "train": [0, 1]}
    convert({"a": "d/train", "b": "d/test"}, "named")
    assert by_split("named") == {"a": [0, 1], "b": [2, 3]}
    convert("named", "named", split_from_path=True, overwrite=True)
    assert by_split("named") == {"a": [0, 1], "b": [2, 3]}
    convert({"all": "named"}, "merged")
    assert 'has the splits "a", "b", and all are now in "all"' in manifest_of("merged").warnings[0]
    convert({"x": "named/a-*", "y": "named/b-*"}, "named", overwrite=True)
    assert by_split("named") == {"x": [0, 1], "y": [2, 3]}


def test_a_database_is_one_named_split():
    with closing(sqlite3.connect("x.db")) as database:
        database.executescript("create table t (id integer); insert into t values (0), (1)")
    convert({"fit": "x.db"}, "out", table="t", where="id = 0")
    convert({"test": "x.db"}, "out", table="t", where="id = 1", append=True)
    assert by_split("out") == {"fit": [0], "test": [1]}
    with pytest.raises(UsageError, match="rows have no path"):
        convert("x.db", "other", table="t", split_from_path=True)


def test_data_in_memory_has_no_path_and_a_dict_stays_columns():
    with pytest.raises(UsageError, match="has no path"):
        tfshard.write(table(1), "out", split_from_path=True)
    steps.write({"train": [1], "test": [2]}, "out")
    assert columns("out", "train") == {"train": [1], "test": [2]}


def test_zip_pairs_the_rows_of_each_split():
    for split, values in {"train": [0, 1], "test": [2, 3]}.items():
        parquet(Path(f"X_{split}.parquet"), {"id": values})
        parquet(Path(f"y_{split}.parquet"), {"y": values})
    convert("X_*", "out", zip="y_*", split_from_path=True)
    assert by_split("out", "y") == by_split("out") == {"test": [2, 3], "train": [0, 1]}
    assert not manifest_of("out").warnings
    with pytest.raises(DataError, match=r"\(2 in train, 2 in test\), and found 2 in test, 2 in"):
        convert({"train": "X_train.parquet", "test": "X_test.parquet"}, "other", zip="y_*")


@pytest.mark.parametrize("first", [{}, {"split": {"train": 1.0}}])
def test_an_append_adds_a_split(first):
    convert(ids("a.parquet", 0), "out", **first)
    convert({"holdout": ids("b.parquet", 2)}, "out", append=True)
    ids("test/c.parquet", 4)
    convert("test", "out", append=True, split_from_path=True)
    assert convert("test", "out", append=True, split_from_path=True).unchanged
    convert(ids("d.parquet", 6), "out", append=True, **first)
    assert by_split("out") == {"train": [0, 1, 6, 7], "holdout": [2, 3], "test": [4, 5]}


def test_an_append_cannot_move_a_file_to_another_split():
    ids("in/train.parquet", 0), ids("in/test.parquet", 2)
    convert("in", "out")
    with pytest.raises(ConflictError, match=r'test.parquet in "train", .* move it to "test"'):
        convert("in", "out", append=True, split_from_path=True)
    assert convert("in", "out", sync=True, split_from_path=True).file_changes.replaced
    assert by_split("out") == {"train": [0, 1], "test": [2, 3]}


@pytest.mark.parametrize("mode", ["append", "sync"])
def test_a_forgotten_option_puts_nothing_into_train(mode):
    ids("in/train.parquet", 0), ids("in/test.parquet", 2)
    convert("in", "out", split_from_path=True)
    ids("in/test2.parquet", 4)
    with pytest.raises(UsageError, match="--split-from-path"):
        convert("in", "out", **{mode: True})


@pytest.mark.parametrize("is_link", [False, True])
def test_a_sync_follows_a_file_to_another_folder(is_link):
    ids("in/train/a.parquet", 0), ids("in/test/c.parquet", 4)
    (os.symlink if is_link else os.rename)(ids("b.parquet", 2).resolve(), "in/train/b.parquet")
    convert("in", "out", sync=True, split_from_path=True)
    os.rename("in/train/b.parquet", "in/test/b.parquet")
    convert("in", "out", sync=True, split_from_path=True)
    assert by_split("out") == {"test": [4, 5, 2, 3], "train": [0, 1]}
    assert convert("in", "out", sync=True, split_from_path=True).unchanged


@pytest.mark.parametrize("shuffle", [False, True])
def test_a_sync_follows_a_file_to_another_name(shuffle):
    a, b, c, d = (ids(f"{at}.parquet", at, 1) for at in range(4))
    for splits in (
        {"train": [a, b], "test": [c, d]},
        {"train": [a, c], "test": [b, d]},
        {"test": [d, a], "train": [c], "val": [b]},
        {"train": [a, b, c, d]},
    ):
        convert(splits, "out", sync=True, shuffle=shuffle)
        expected = {name: sorted(int(path.stem) for path in own) for name, own in splits.items()}
        assert sorted_ids("out") == expected
        assert convert(splits, "out", sync=True, shuffle=shuffle).unchanged
