"""A training run reads in the release's order, and resumes from the release's checkpoints."""

import os
import pickle

import pytest

import tfshard
from pins import orders, recorded

pytestmark = pytest.mark.filterwarnings("ignore:'set_vital'", "ignore:This DataLoader will create")


@pytest.mark.parametrize("name", orders.BATCHES)
def test_shuffled_batches(name):
    assert orders.batches(name) == recorded.load("batches")[name]


@pytest.mark.full
@pytest.mark.parametrize("name", orders.STREAMS)
def test_streaming(name):
    assert orders.stream(name) == recorded.load("streams")[name]


@pytest.mark.full
@pytest.mark.parametrize("name", orders.RESUMED)
def test_the_state_that_is_saved(name):
    assert recorded.plain(orders.state(name)) == recorded.load("states")[name]


@pytest.mark.full
@pytest.mark.parametrize("name", orders.RESUMED)
def test_a_state_of_the_release_resumes(name):
    pinned = recorded.load("states")[name]
    state, _ = orders.interrupted(name)
    assert pinned["saved"]
    for part, saved in zip(orders.our_parts(state), pinned["saved"], strict=True):
        part.clear()
        part.update(saved)
    loader = orders.loader(name, stateful=True)
    loader.load_state_dict(state)
    assert orders.ids(loader) == pinned["remaining"]


@pytest.mark.parametrize(("columns", "shown"), [(None, ""), (["id"], ", columns=['id']")])
def test_a_dataset_keeps_the_repr_that_grain_saves_also_when_pickled(columns, shown):
    path = os.path.abspath(orders.dataset("five"))
    ds = tfshard.open(path, columns=columns)
    copy = pickle.loads(pickle.dumps(ds))
    assert repr(ds) == repr(copy) == f"<Dataset {path!r}, split='train'{shown}, 203 records>"
    assert copy[77] == ds[77]
