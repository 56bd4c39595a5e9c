"""tfshard.open as a source for Grain."""

from functools import partial

import pytest

import tfshard
from support import view_kinds
from support.datasets import numbered, write_dataset

pytestmark = [pytest.mark.full, pytest.mark.filterwarnings("ignore:.*without flush points")]


@pytest.fixture
def grain():
    import grain.python
    from absl import flags

    flags.FLAGS.mark_as_parsed()  # Grain's workers read its flags
    return grain.python


def ids(batches):
    return [batch["id"].tolist() for batch in batches]


@pytest.mark.parametrize("workers", [0, 1])
def test_a_data_loader_restores_its_checkpoint(grain, tmp_path, workers):
    def start(folder):
        source = tfshard.open(folder)
        sampler = grain.IndexSampler(len(source), grain.NoSharding(), True, num_epochs=1, seed=1)
        operations = [grain.Batch(10)]
        options = {"sampler": sampler, "operations": operations, "worker_count": workers}
        return iter(grain.DataLoader(data_source=source, **options))

    for name in ("data", "other"):
        write_dataset(tmp_path / name, numbered(100))
    first = start(tmp_path / "data")
    seen = ids(next(first) for _ in range(3))
    state, rest = first.get_state(), ids(first)
    assert sorted(i for batch in seen + rest for i in batch) == list(range(100))

    restored = start(tmp_path / "data")
    restored.set_state(state)
    assert ids(restored) == rest
    with pytest.raises(ValueError, match="DataSource in checkpoint does not match"):
        start(tmp_path / "other").set_state(state)


def test_a_map_dataset_restores_its_checkpoint(grain, tmp_path):
    def start():
        source = grain.MapDataset.source(tfshard.open(tmp_path))
        return iter(source.shuffle(seed=1).to_iter_dataset().batch(10))

    write_dataset(tmp_path, numbered(100))
    first, restored = start(), start()
    next(first)
    restored.set_state(first.get_state())
    rest = ids(restored)
    assert len(rest) == 9 and rest == ids(first)


def loader(grain, source, workers=0):
    sampler = grain.IndexSampler(len(source), grain.NoSharding(), num_epochs=1)
    reads = grain.ReadOptions(num_threads=4, prefetch_buffer_size=4)
    options = {"operations": [grain.Batch(2)], "worker_count": workers, "read_options": reads}
    return iter(grain.DataLoader(data_source=source, sampler=sampler, **options))


def flat(batches):
    return [i for batch in ids(batches) for i in batch]


@pytest.mark.parametrize("route", ["MapDataset", "DataLoader"])
def test_every_kind_of_dataset_is_read_and_resumed(grain, tmp_path, route):
    def start(source):
        if route == "DataLoader":
            return loader(grain, source)
        return iter(grain.MapDataset.source(source).to_iter_dataset().batch(2))

    open_kinds = view_kinds.write_kinds(tmp_path)
    kinds, opened_again = open_kinds(), open_kinds()
    for kind, (dataset, expected) in kinds.items():
        first, restored = start(dataset), start(opened_again[kind][0])
        seen = flat([next(first)])
        restored.set_state(first.get_state())
        assert seen + flat(first) == seen + flat(restored) == expected, kind


def test_a_worker_reads_every_kind_of_dataset(grain, tmp_path):
    dataset, expected = view_kinds.all_in_one(view_kinds.write_kinds(tmp_path)())
    assert flat(loader(grain, dataset, workers=1)) == expected


def test_a_checkpoint_of_another_view_of_as_many_records_is_refused(grain, tmp_path):
    view_kinds.write_parts(tmp_path)
    a, b, c = (tfshard.open(tmp_path / name) for name in "abc")
    mix = partial(tfshard.mix, [a, b], length=50)
    rivals = [
        (tfshard.open([a, b]), tfshard.open([b, a])),
        (a.select(slice(10)), a.select(slice(10, 20))),
        (a.select([*range(30), 31, 32]), a.select([*range(30), 32, 31])),
        (a.filter("id < 20"), a.filter("id >= 20")),
        (a.filter("id < 20"), c),
        (mix([1, 1]), mix([2, 1])),
        (mix([1, 1]), mix([1, 1], seed=1)),
        (a.filter("id < 20").select(slice(5)), a.filter("id < 30").select(slice(5))),
    ]
    for one, other in rivals:
        assert len(one) == len(other)
        started = loader(grain, one)
        next(started)
        with pytest.raises(ValueError, match="DataSource in checkpoint does not match"):
            loader(grain, other).set_state(started.get_state())
