"""Which split --split-from-path reads in a path, and which paths it refuses."""

from pathlib import Path

import pytest

from support.foreign import example, write
from support.jobs import text_file
from tfshard.errors import UsageError
from tfshard.sources.listing.input_splits import SplitRequest
from tfshard.sources.listing.inputs import list_inputs
from tfshard.storage import Store, normalize


@pytest.fixture(autouse=True)
def below_a_folder_named_test(tmp_path, monkeypatch):
    (tmp_path / "home/test").mkdir(parents=True)
    monkeypatch.chdir(tmp_path / "home/test")


def splits_of(names, paths, labels=False):
    """The split of each file, in the order of `names`. Without `paths`, each file is named."""
    for name in names.split():
        if ".tfrecord" in name:
            write(Path(name), [example(id=1)])
        else:
            text_file(Path(name), "a\n1\n")
    urls, warnings = list(map(normalize, (paths or names).split())), []
    inputs = list_inputs(Store(), urls, None, None, warnings, splits=SplitRequest(True, labels))
    found = {each.file.url: each.split for each in inputs}
    assert not [warning for warning in warnings if "split" in warning.replace(str(Path.cwd()), "")]
    return " ".join(found[normalize(name)] for name in names.split())


@pytest.mark.parametrize(
    ("names", "paths", "splits"),
    [
        ("X_train.csv X_test.csv", "", "train test"),
        ("train.csv val.csv", ".", "train val"),
        ("train.csv val.csv", "*.csv", "train val"),
        ("d/train/a.csv d/Test/a.csv", "d", "train test"),
        ("d/train/a.csv d/test/a.csv", "d/train d/test", "train test"),
        ("d/train/a.csv d/test/a.csv", "d/*/", "train test"),
        ("d/train/x/a.csv d/test/x/a.csv", "", "train test"),
        ("d/1/train/a.csv d/2/test/a.csv", "d/*/train/*.csv d/*/test/*.csv", "train test"),
        ("d/val2017/a.csv", "d/val2017", "val"),
        ("d/val/a.csv", "d/val/*.csv", "val"),
        ("d/val/a.csv d/val/b.csv", "", "val val"),
        ("d/val/a.csv", "", "val"),
        ("training_data/train.csv training_data/test.csv", "training_data", "train test"),
        ("d/validation/val-0.csv d/train_test/train.csv", "d", "validation train"),
        ("d/split=holdout/env=dev/0.csv d/split=train/env=dev/0.csv", "d", "holdout train"),
        ("d/default/validation/0000.parquet d/partial-train/0.parquet", "d", "validation train"),
        ("d/test_sft-00000-of-00001.parquet d/x-00000-of-00001.parquet", "", "test_sft x"),
        ("d/train/a.tfrecord d/test/a.tfrecord", "d/train d/test", "train test"),
        ("d/x-other.tfrecord-00000-of-00001 d/Split-eval/a.tfrecord", "d", "other eval"),
        ("p/test/car/train.png p/train/car/test_1.png", "p", "test train"),
        ("p/test/train_1.png p/test/car_1.png", "p/test", "test test"),
        ("p/train_1.png p/test_1.png", "p", "train test"),
        ("d/train-000123.tar d/val-000000.tar", "", "train val"),
    ],
)  # fmt: skip
def test_a_path_names_its_split(names, paths, splits):
    assert splits_of(names, paths) == splits


@pytest.mark.parametrize("paths", ["p", "p/test p/train", "p/*/*", ""])
def test_a_class_folder_is_no_split(paths):
    names = "p/test/train/0.png p/test/car/0.png p/train/test/0.png"
    assert splits_of(names, paths, labels=True) == "test test train"


def test_a_class_folder_in_the_folder_of_one_split_is_no_split():
    assert splits_of("val/train/0.png val/car/0.png", "val", labels=True) == "val val"


@pytest.mark.parametrize(
    ("names", "paths", "said"),
    [
        ("d/a.csv", "", "a.csv: .* found none"),
        ("a/a.csv b/a.csv", "a b", "a.csv: .* found none"),
        ("d/a.csv", "d", "a.csv: .* found none"),
        ("d/train.csv d/latest.csv", "d", "latest.csv: .* found none"),
        ("d/train.tfrecord d/a.tfrecord", "d", "a.tfrecord: .* found none"),
        ("d/train_test.csv", "d", "train_test.csv: .* found none"),
        ("d/part-00000-of-00001.parquet", "d", "found none"),
        ("training_data/train.csv training_data/sample.csv", "training_data", "sample.csv: "),
        ("d/set=train/0.csv", "d", "use --split-column set"),
        ("d/train/test.csv", "d", 'found "train" and "test"'),
        ("p/test/train/0.png", "p", '"test" and "train".* add --label-from-folder'),
        ("p/train/0.png p/car/0.png", "p", "car/0.png: .* found none"),
        ("val/train/0.png val/car/0.png", "val", "only its folder puts .*car/0.png in"),
        ("train.csv extra.csv", ".", 'only its folder puts .*extra.csv in "test"'),
    ],
)  # fmt: skip
def test_a_path_with_no_split_or_two_is_refused(names, paths, said):
    with pytest.raises(UsageError, match=said):
        splits_of(names, paths)


def test_a_bucket_names_splits_as_a_disk_does(tmp_path):
    store, top = Store(), f"memory://{tmp_path.name}/test"
    for name in ("train/a.csv", "x/val.csv"):
        store.write_bytes(f"{top}/d/{name}", b"a\n1\n")
    paths = [f"{top}/d", normalize(text_file(Path("more/dev.csv"), "a\n1\n"))]
    inputs = list_inputs(store, paths[:1], None, None, [], splits=SplitRequest(True))
    assert [each.split for each in inputs] == ["train", "val"]
    inputs = list_inputs(store, paths, None, None, [], splits=SplitRequest(True))
    assert [each.split for each in inputs] == ["train", "val", "dev"]
