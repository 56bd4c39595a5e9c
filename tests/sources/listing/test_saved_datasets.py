"""Folders and objects of Hugging Face's `datasets`, against what that library reads back."""

import json
import shutil
from pathlib import Path
from unittest import mock

import pytest

import tfshard
from support import steps
from support.jobs import by_split, manifest_of, parquet, text_file
from support.steps import convert
from tfshard.errors import DataError, NotFoundError, UsageError
from tfshard.sources.listing.saved_datasets import SavedDatasets

pytestmark = pytest.mark.full


@pytest.fixture(scope="module")
def datasets():
    import datasets

    return datasets


@pytest.fixture
def splits(datasets, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    ids = {"train": range(6), "unlabeled": range(6, 9), "a_few": range(9, 11)}
    return datasets.DatasetDict(
        {name: datasets.Dataset.from_dict({"id": list(own)}) for name, own in ids.items()}
    )


def read_back(splits, column="id"):
    return {str(name): list(own[column]) for name, own in splits.items()}


def test_a_saved_dataset_is_the_files_of_its_state_in_their_order(datasets, splits):
    splits["train"].save_to_disk("ds", num_shards=2)
    splits["train"].save_to_disk("ds", num_shards=3)  # which leaves the two files there
    datasets.load_from_disk("ds").map(lambda row: {"id": -1})
    assert list(Path("ds").glob("cache-*.arrow"))
    state = json.loads(Path("ds/state.json").read_text())
    state["_data_files"].reverse()
    Path("ds/state.json").write_text(json.dumps(state))
    convert("ds", "out")
    assert by_split("out") == {"train": list(datasets.load_from_disk("ds")["id"])}
    (warning,) = manifest_of("out").warnings
    assert "00000-of-00002.arrow and 1 more, which the saved dataset does not list" in warning


@pytest.mark.parametrize("options", [{}, {"split_from_path": True}, {"format": "arrow"}])
@pytest.mark.parametrize("path", ["saved/ds", "saved/ds/*", "saved"])
def test_a_saved_dict_declares_its_splits(datasets, splits, path, options):
    splits.save_to_disk("saved/ds", num_shards={"train": 2})
    convert(path, "out", **options)
    assert by_split("out") == read_back(datasets.load_from_disk("saved/ds"))
    assert not manifest_of("out").warnings


def test_a_split_option_prevails_over_declared_splits(splits):
    splits.save_to_disk("ds")
    convert("ds", "out", split={"all": 1.0})
    assert sorted(by_split("out")["all"]) == list(range(11))


def test_only_the_listed_splits_are_read_under_names_that_fit(datasets, splits):
    splits.save_to_disk("ds")
    empty = splits["train"].select([])
    datasets.DatasetDict({"test.clean": splits["a_few"], "none": empty}).save_to_disk("ds")
    convert("ds", "out")
    assert by_split("out") == {"test_clean": [9, 10]}
    assert 'its split "test.clean" is named "test_clean"' in manifest_of("out").warnings[0]


@pytest.mark.parametrize(
    ("name", "text", "said"),
    [
        ("train/data-00000-of-00001.arrow", None, "is missing, although state.json lists it"),
        ("train/state.json", None, "is missing, although dataset_dict.json lists it"),
        ("train/state.json", "{", "not what save_to_disk writes"),
        ("dataset_dict.json", '{"splits": 1}', "not what save_to_disk writes"),
        ("dataset_dict.json", '{"splits": ["../ds/train"]}', "expected a name inside its folder"),
        ("dataset_dict.json", '{"splits": ["train", "train"]}', "needs a name of its own"),
    ],
)
def test_a_damaged_folder_is_refused(splits, name, text, said):
    splits.save_to_disk("ds")
    Path("ds", name).unlink()
    if text:
        Path("ds", name).write_text(text)
    with pytest.raises((DataError, UsageError), match=said):
        convert("ds", "out")


def test_the_json_files_of_an_empty_dataset_are_no_tables(splits):
    splits["train"].select([]).save_to_disk("ds")
    with pytest.raises(NotFoundError, match="this saved dataset has no Arrow file"):
        convert("ds", "out")
    convert(text_file(Path("mine/state.json"), '[{"id": 1}]').parent, "out")
    assert by_split("out") == {"train": [1]}


def test_a_dataset_whose_splits_were_merged_still_reruns_and_appends(datasets, splits):
    splits.save_to_disk("ds")

    def as_in_0_1_0(store, files):
        return SavedDatasets(list(files))

    with mock.patch("tfshard.sources.listing.choosing.find_saved", as_in_0_1_0):
        convert("ds", "out")
    rerun = convert("ds", "out")
    assert rerun.unchanged and "add --overwrite" in rerun.notes[0]
    assert convert("ds", "out", append=True).unchanged
    convert("ds", "out", overwrite=True)
    assert by_split("out") == read_back(splits)


def test_write_keeps_the_splits_of_a_dataset_dict(datasets, splits):
    steps.write(datasets.DatasetDict(train=splits["train"]), "out", split={"train": 1.0})
    tfshard.write(splits, "out", append=True)
    assert by_split("out") == read_back(splits)
    steps.write({name: own.to_iterable_dataset() for name, own in splits.items()}, "streamed")
    assert by_split("streamed") == read_back(splits)


def test_a_cloned_repository_has_the_splits_that_datasets_finds(datasets, splits):
    for name in ("README.md", ".gitattributes", ".git/objects/ab/cd"):
        text_file(Path("repo", name), "text\n")
    for at, name in enumerate(["train-00000", "train-00001", "test_sft-00000", "test_sft-00001"]):
        parquet(Path(f"repo/data/{name}-of-00002.parquet"), {"id": [at]})
    parquet(Path("repo/data/unsupervised-00000-of-00001.parquet"), {"id": [9]})
    convert("repo", "out", split_from_path=True)
    assert by_split("out") == read_back(datasets.load_dataset("./repo", cache_dir="cache"))


def test_an_image_folder_has_the_splits_that_datasets_finds(datasets, splits):
    from PIL import Image

    Image.new("L", (1, 1)).save("one.png")
    for split in ("train", "validation", "test"):
        for name in ("fern/0", "fern/1", "moss/0"):
            Path(f"photos/{split}/{name}").parent.mkdir(parents=True, exist_ok=True)
            shutil.copy("one.png", f"photos/{split}/{name}.png")
    convert("photos", "out", split_from_path=True, label_from_folder=True)
    loaded = datasets.load_dataset("imagefolder", data_dir="photos", cache_dir="cache")
    images = read_back(loaded.cast_column("image", datasets.Image(decode=False)), "image")
    assert by_split("out", "path") == {
        split: [image["path"].rpartition("/photos/")[2] for image in own]
        for split, own in images.items()
    }
