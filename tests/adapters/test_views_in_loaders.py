"""Selections and filters as the sources of PyTorch's and Grain's loaders."""

import os

import pytest

import tfshard
from support.datasets import numbered, write_dataset
from tfshard.reader.views.filtering import FilterView

pytestmark = pytest.mark.full


@pytest.fixture
def ds(tmp_path):
    write_dataset(tmp_path, numbered(600))
    return tfshard.open(tmp_path, columns=["id"])


def test_a_torch_tensor_of_indices_is_copied(ds):
    import torch

    indices = torch.tensor([5, -1, 5])
    view = ds.select(indices)
    indices.zero_()
    assert view[:]["id"].tolist() == [5, 599, 5]
    with pytest.raises(TypeError, match="For a mask"):
        ds.select(indices > 0)


@pytest.mark.parametrize("streams", [False, True])
def test_the_workers_of_a_data_loader_do_not_scan(ds, monkeypatch, streams):
    from torch.utils.data import DataLoader

    from tfshard.torch import MapDataset, StreamingDataset

    main, scan_on = os.getpid(), FilterView._scan_on

    def only_in_main(self, keep):
        assert os.getpid() == main
        return scan_on(self, keep)

    monkeypatch.setattr(FilterView, "_scan_on", only_in_main)
    view = ds.filter("id >= 100").select(slice(None, None, 2))
    source = StreamingDataset(view, batch_size=10) if streams else MapDataset(view)
    options = {"batch_size": None} if streams else {"batch_size": 10, "shuffle": True}
    loader = DataLoader(source, num_workers=2, multiprocessing_context="fork", **options)
    assert sorted(i for batch in loader for i in batch["id"].tolist()) == list(range(100, 600, 2))


def test_grain_restores_a_checkpoint_only_for_the_same_filter(ds):
    import grain.python as grain

    def start(condition):
        sampler = grain.IndexSampler(300, grain.NoSharding(), True, num_epochs=1, seed=1)
        return iter(grain.DataLoader(data_source=ds.filter(condition), sampler=sampler))

    first = start("id < 300")
    seen, state, rest = next(first), first.get_state(), list(first)
    assert sorted(row["id"] for row in [seen, *rest]) == list(range(300))
    restored = start("id < 300")
    restored.set_state(state)
    assert list(restored) == rest
    with pytest.raises(ValueError, match="DataSource in checkpoint does not match"):
        start("id >= 300").set_state(state)
