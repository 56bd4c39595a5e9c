"""MapDataset of every kind of Dataset, in a DataLoader's workers."""

import os

import pytest

import tfshard
from support import view_kinds
from support.datasets import numbered, write_dataset
from tfshard.reader.views.filtering import FilterView

pytestmark = [pytest.mark.full, pytest.mark.filterwarnings("ignore:.*without flush points")]


@pytest.fixture
def kinds(tmp_path):
    return view_kinds.write_kinds(tmp_path)()


def loaded_ids(dataset, **options):
    from torch.utils.data import DataLoader

    from tfshard.torch import MapDataset

    batches = DataLoader(MapDataset(dataset), batch_size=7, **options)
    return [i for batch in batches for i in batch["id"].tolist()]


def test_every_kind_of_dataset_is_loaded(kinds):
    for kind, (dataset, ids) in kinds.items():
        assert loaded_ids(dataset) == ids, kind


@pytest.mark.parametrize(("method", "workers"), [("fork", 2), ("spawn", 1)])
def test_workers_load_every_kind_of_dataset(kinds, method, workers):
    dataset, ids = view_kinds.all_in_one(kinds)
    assert loaded_ids(dataset, num_workers=workers, multiprocessing_context=method) == ids


def test_a_filter_is_scanned_before_the_workers_fork(tmp_path, monkeypatch):
    scan_on, main = FilterView._scan_on, os.getpid()

    def scan_here(view, keep):
        assert os.getpid() == main
        return scan_on(view, keep)

    monkeypatch.setattr(FilterView, "_scan_on", scan_here)
    write_dataset(tmp_path, numbered(30))
    dataset = tfshard.open(tmp_path).filter("id >= 10")
    assert loaded_ids(dataset, num_workers=1, multiprocessing_context="fork") == list(range(10, 30))
