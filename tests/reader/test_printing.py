"""What `print(ds)` and a notebook show."""

from types import SimpleNamespace

import pytest

import tfshard
from support.datasets import numbered, write_dataset
from support.foreign import example, write
from tfshard.amounts import size_text
from tfshard.storage import Store


@pytest.fixture
def forbid_reads(monkeypatch):
    def forbid():
        for name in ("open", "stat", "read_bytes", "list", "walk", "glob"):
            monkeypatch.setattr(Store, name, lambda *call: pytest.fail(f"it read {call[1:]}"))

    return forbid


def test_a_dataset_prints_its_place_splits_size_and_features_without_a_read(tmp_path, forbid_reads):
    manifest = write_dataset(tmp_path, {"train": numbered(1500), "test": numbered(9)})
    ds = tfshard.open(tmp_path, "train")
    forbid_reads()
    size = size_text(sum(shard.bytes for shard in manifest.shards if shard.split == "train"))
    assert str(ds).splitlines() == [
        f"Dataset at {tmp_path}",
        "split:    train (others: test)",
        f"records:  1,500 in 3 shards ({size})",
        "features: 2",
        "  id    int64",
        "  text  string",
    ]


def test_only_the_chosen_columns_are_printed(tmp_path):
    write_dataset(tmp_path, numbered(5))
    assert str(tfshard.open(tmp_path, columns="text")).endswith("features: 1 of 2\n  text  string")


def test_a_long_list_of_splits_is_cut_short(tmp_path):
    write_dataset(tmp_path, {f"s{at}": numbered(1) for at in range(12)})
    assert "s0 (others: s1, s2, s3, s4, s5, s6, s7, s8 and 3 more)\n" in str(
        tfshard.open(tmp_path, "s0")
    )


def test_ipython_is_given_the_same_text_and_repr_stays_one_line(tmp_path):
    write_dataset(tmp_path, numbered(5))
    ds, printed = tfshard.open(tmp_path), []
    ds._repr_pretty_(SimpleNamespace(text=printed.append), False)
    assert printed == [str(ds)]
    assert repr(ds) == f"<Dataset '{tmp_path}', split='train', 5 records>"


def test_printing_unindexed_files_starts_no_scan(tmp_path, forbid_reads):
    write(tmp_path / "train-0", [example(x=1), example(x=2)])
    write(tmp_path / "test-0", [example(x=3)])
    ds = tfshard.open(tmp_path, "train")
    forbid_reads()
    assert str(ds).splitlines()[1:] == [
        "split:    train (others: test)",
        "records:  not counted yet, in 1 unindexed file (60 B)",
        "features: not known yet; len() or .schema scans the files",
    ]


def test_unindexed_files_print_their_count_and_features_once_scanned(tmp_path):
    ds = tfshard.open(write(tmp_path / "a", [example(x=1), example(x=2)]))
    assert len(ds) == 2
    assert str(ds).splitlines()[1:] == [
        "split:    train",
        "records:  2 in 1 unindexed file (60 B)",
        "features: 1",
        "  x  int64, required",
    ]


def test_records_that_cannot_be_typed_print_the_reason(tmp_path):
    ds = tfshard.open(write(tmp_path / "a", [example(x=1), example(x=1.5)]))
    assert len(ds) == 2
    assert 'feature "x": found float_list' in str(ds).partition("features: ")[2]
