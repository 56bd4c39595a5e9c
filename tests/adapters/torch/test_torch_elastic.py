"""StreamingDataset(global_batch_size=) under real loaders and workers."""

import copy
import gzip
import io
import pickle
import shutil
import warnings

import numpy as np
import pyarrow as pa
import pytest

import tfshard
from support import foreign
from support.datasets import numbered, write_dataset
from support.media import image_file, media_dataset

pytestmark = [
    pytest.mark.full,
    pytest.mark.filterwarnings("ignore:'set_vital'", "ignore:This DataLoader will create"),
]

COUNT, BATCH, STEPS = 3011, 100, 31


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("elastic")
    write_dataset(folder, numbered(COUNT), shards=3)
    return folder


@pytest.fixture
def stream(t, folder):
    def make(rank=0, ranks=1, source=folder, **options):
        options = {"global_batch_size": BATCH, "buffer_size": "100kB"} | options
        return t.StreamingDataset(source, rank=rank, world_size=ranks, **options)

    return make


def ids(batches):
    return [batch["id"].tolist() for batch in batches]


def joined(ranks):
    return [[i for batch in step for i in batch] for step in zip(*ranks, strict=True)]


def epoch_of(dataset, epoch, step=0):
    dataset.set_epoch(epoch, step)
    return ids(dataset)


def state_after(loader, steps):
    batches = iter(loader)
    seen = ids(next(batches) for _ in range(steps))
    return seen, copy.deepcopy(loader.state_dict())


@pytest.mark.parametrize(
    "options", [{}, {"shuffle": False}, {"remainder": "pad", "buffer_size": "64kB"}], ids=str
)
def test_ranks_with_any_workers_give_the_steps_of_one_rank(t, stream, options):
    whole, ranks = epoch_of(stream(**options), 2), []
    for rank, workers in enumerate([0, 2, 3]):
        dataset = stream(rank, 3, **options)
        dataset.set_epoch(2, step=7)
        ranks.append(ids(t.DataLoader(dataset, batch_size=None, num_workers=workers)))
        assert len(dataset) == STEPS
    assert joined(ranks) == whole[7:]
    assert {i for batch in whole for i in batch} == set(range(COUNT))


@pytest.mark.parametrize("workers", [0, 2])
def test_a_state_of_two_ranks_resumes_on_three_and_then_on_one(t, stream, workers):
    def loader(rank, ranks, state=None):
        made = t.StatefulDataLoader(stream(rank, ranks), batch_size=None, num_workers=workers)
        made.load_state_dict(state or {})
        return made

    first = loader(1, 2)
    first.dataset.set_epoch(4)
    whole, (_, state) = epoch_of(stream(), 4), state_after(first, 5)
    seen, states = zip(*(state_after(loader(r, 3, state), 12) for r in range(3)), strict=True)
    assert joined(seen) == whole[5:17]
    last = loader(0, 1, states[2])
    rest, at_the_end = state_after(last, STEPS - 17)
    assert rest == whole[17:]
    assert last.dataset.position_of(at_the_end) == (4, STEPS)

    ended = loader(0, 1, at_the_end)
    assert ids(ended) == []
    finished = copy.deepcopy(ended.state_dict())
    assert ended.dataset.position_of(finished) == (5, 0)
    following = loader(0, 1, finished)
    following.dataset.set_epoch(5)
    assert ids(following) == epoch_of(stream(), 5)


@pytest.mark.parametrize(("workers", "every"), [(0, 1), (3, 1), (2, 4)])
def test_position_of_resumes_with_other_workers(t, stream, workers, every):
    options = {"batch_size": None, "num_workers": workers, "snapshot_every_n_steps": every}
    loader = t.StatefulDataLoader(stream(1, 2), **options)
    loader.dataset.set_epoch(3, 2)
    _, state = state_after(loader, 11)
    assert stream(7, 8).position_of(state) == (3, 13)
    with pytest.raises(tfshard.UsageError, match='saved with seed "0", not "1"'):
        stream(seed=1).position_of(state)
    for wrong in ({"loader": state}, {}, None):
        with pytest.raises(tfshard.UsageError, match="expected what state_dict"):
            stream().position_of(wrong)
    if workers:
        with pytest.raises(tfshard.UsageError, match=r"set_epoch\(\*dataset.position_of"):
            iter(stream()).load_state_dict(iter(stream()).state_dict() | {"num_workers": workers})


def test_spawned_persistent_workers_follow_set_epoch(t, stream):
    dataset = pickle.loads(pickle.dumps(stream(1, 2)))
    options = {"num_workers": 2, "persistent_workers": True, "multiprocessing_context": "spawn"}
    loader = t.DataLoader(dataset, batch_size=None, **options)
    next(iter(loader))
    for position in [(0, 9), (1, 0)]:
        dataset.set_epoch(*position)
        assert ids(loader) == epoch_of(stream(1, 2), *position)


def test_two_loaders_over_one_dataset_do_not_disturb_each_other(t, stream):
    dataset = stream()
    one, other = (t.DataLoader(dataset, batch_size=None, num_workers=n) for n in (2, 3))
    first, second = zip(*zip(one, other, strict=True), strict=True)
    assert ids(first) == ids(second) == ids(dataset)


def test_a_state_of_other_data_or_settings_is_refused(t, stream, folder, tmp_path):
    state = iter(stream()).state_dict()
    write_dataset(tmp_path, numbered(COUNT - 1), shards=3)
    for options, name in [
        ({"global_batch_size": 50}, "global_batch_size"),
        ({"shuffle": False}, "seed"),
        ({"buffer_size": "1MB"}, "buffer_size"),
        ({"source": tmp_path}, "shards"),
        ({"source": tfshard.open(folder).select(slice(None, None, -1))}, "view"),
        ({"global_batch_size": None, "batch_size": BATCH}, "global_batch_size, not batch_size"),
    ]:
        with pytest.raises(tfshard.UsageError, match=f"saved with {name}"):
            iter(stream(**options)).load_state_dict(state)
    fixed = {"global_batch_size": None, "batch_size": 10}
    with pytest.raises(tfshard.UsageError, match=r"saved with world_size.*global_batch_size"):
        iter(stream(0, 3, **fixed)).load_state_dict(iter(stream(0, 2, **fixed)).state_dict())


@pytest.mark.parametrize("size", [{}, {"global_batch_size": None, "batch_size": 10}], ids=str)
def test_a_state_knows_its_filter_but_not_its_folder(stream, folder, tmp_path, size):
    def batches(path, condition):
        return iter(stream(source=tfshard.open(path).filter(condition), **size))

    saved = batches(folder, "id < 1000")
    next(saved)
    moved = batches(shutil.copytree(folder, tmp_path / "moved"), "id < 1000")
    moved.load_state_dict(saved.state_dict())
    assert ids(moved) == ids(saved)
    with pytest.raises(tfshard.UsageError, match="saved with view"):
        batches(folder, "id >= 2011").load_state_dict(saved.state_dict())


def test_wrong_use_is_explained(stream):
    fixed = stream(global_batch_size=None, batch_size=10)
    for call, message in [
        (lambda: stream(batch_size=10), "found both"),
        (lambda: stream(global_batch_size=None), "found neither"),
        (lambda: stream(global_batch_size=0), "global_batch_size: expected a whole number"),
        (lambda: stream(0, BATCH + 1), "for each of 101 ranks"),
        (lambda: stream().set_epoch(0, STEPS + 1), "step: expected at most 31"),
        (lambda: stream().set_epoch(0, -1), "step: expected a whole number"),
        (lambda: fixed.set_epoch(0, 1), "step needs a dataset with global_batch_size"),
        (lambda: fixed.position_of({}), "position_of needs"),
    ]:
        with pytest.raises(tfshard.UsageError, match=message):
            call()


def test_a_rank_without_a_record_in_the_last_step_gets_an_empty_batch(t, stream, tmp_path):
    table = {"id": range(9), "text": ["a"] * 9, "tokens": [[1] * (2 + i) for i in range(9)]}
    write_dataset(tmp_path, pa.record_batch(table))

    def last(**options):
        with pytest.warns(UserWarning, match="only 1 of 4 ranks, so rank 0 gets an empty batch"):
            dataset = stream(0, 4, tmp_path, global_batch_size=4, **options)
        batches = list(dataset)
        assert len(batches) == len(dataset) == 3
        return batches[-1]

    plain, padded = last(), last(collate_fn=t.pad_collate)
    assert (plain["id"].shape, plain["text"], plain["tokens"]) == ((0,), [], [])
    assert (len(padded["tokens"]), padded["tokens"].ndim, len(padded["tokens_length"])) == (0, 2, 0)
    numbers, texts = last(transform=lambda row: (row["id"], row["text"]))
    assert (numbers.shape, texts) == ((0,), ())
    assert last(collate_fn=len) == last(collate_fn=len, transform=dict) == 0
    assert len(ids(stream(3, 4, tmp_path, global_batch_size=4))[-1]) == 1


def test_an_empty_selection_gives_no_batch(stream, folder):
    dataset = stream(source=tfshard.open(folder).select([]))
    assert (len(dataset), list(dataset)) == (0, [])


def test_damage_is_named_and_is_gone_once_the_shard_is_restored(t, stream, tmp_path):
    shard = tmp_path / write_dataset(tmp_path, numbered(1000), shards=1).shards[0].path
    sound = shard.read_bytes()
    shard.write_bytes(foreign.flipped(sound, 20))
    loader = t.DataLoader(stream(source=tmp_path), batch_size=None, num_workers=2)
    with pytest.raises(tfshard.DataError, match=f"{shard.name}, record 0, byte 0"):
        list(loader)
    shard.write_bytes(sound)
    assert ids(loader) == ids(stream(source=tmp_path))


def test_a_window_that_is_too_large_to_hold_gives_the_same_batches(t, stream, tmp_path):
    blobs = [bytes(300_000 if i == 70 else 10) for i in range(2000)]
    write_dataset(tmp_path, pa.record_batch({"id": range(2000), "blob": blobs}))
    dataset = stream(source=tmp_path, global_batch_size=20)
    whole = ids(dataset)
    assert ids(t.DataLoader(dataset, batch_size=None, num_workers=2)) == whole
    assert sorted(i for batch in whole for i in batch) == list(range(2000))


@pytest.mark.parametrize("shuffle", [True, False])
def test_gzip_files_that_cannot_seek_are_only_read_forwards(t, stream, tmp_path, shuffle):
    for at in range(10):
        payloads = [foreign.example(id=[i], x=[1] * 99) for i in range(at, 2000, 10)]
        foreign.write(tmp_path / f"{at}.tfrecord", payloads, gzip.compress)
    ranks = [stream(rank, 3, tmp_path, shuffle=shuffle) for rank in range(3)]
    with warnings.catch_warnings():
        warnings.filterwarnings("error", ".*out of order")
        whole = ids(stream(source=tmp_path, shuffle=shuffle))
        assert joined(map(ids, ranks)) == whole
    assert ids(t.DataLoader(ranks[1], batch_size=None, num_workers=2)) == ids(ranks[1])
    assert sorted(i for batch in whole for i in batch) == list(range(2000))


def test_a_resumed_loader_with_persistent_workers_goes_on_to_later_epochs(t, stream):
    import torch

    options = {"batch_size": None, "num_workers": 2, "persistent_workers": True}
    _, state = state_after(t.StatefulDataLoader(stream(0, 2), **options), 5)
    torch.save(state, file := io.BytesIO())
    loader = t.StatefulDataLoader(copy.deepcopy(stream(1, 3)), **options)
    loader.load_state_dict(torch.load(io.BytesIO(file.getvalue()), weights_only=True))
    for epoch, step in [(0, 5), (1, 0)]:
        loader.dataset.set_epoch(epoch)
        assert ids(loader) == epoch_of(stream(1, 3), epoch, step)


def test_decoded_and_filled_columns_stay_with_their_records(t, stream, tmp_path):
    images = [image_file(np.full((4, 5, 3), i, "uint8")) for i in range(17)]
    odd = [i if i % 2 else None for i in range(17)]
    media_dataset(tmp_path, {"id": list(range(17)), "odd": odd, "image": images}, image="image")
    with pytest.warns(UserWarning, match="empty batch"):
        dataset = stream(0, 2, tmp_path, global_batch_size=8, decode=True, fill=-1)
    batches = list(t.DataLoader(dataset, batch_size=None, collate_fn=t.as_is, num_workers=2))
    assert [len(batch["id"]) for batch in batches] == [4, 4, 0]
    for batch, own in zip(batches, ids(batches), strict=True):
        assert [int(image[0, 0, 0]) for image in batch["image"]] == own
        assert batch["odd"].tolist() == [odd[i] or -1 for i in own]


@pytest.mark.parametrize("size", ["batch_size", "global_batch_size"])
def test_a_subclass_may_keep_its_rank_and_epoch_under_the_usual_names(t, stream, folder, size):
    class Own(t.StreamingDataset):
        def set_epoch(self, epoch):
            self._rank, self._world_size, self._epoch, self._step = 0, 1, epoch, 0
            super().set_epoch(epoch)

    options = {"global_batch_size": None, size: BATCH, "buffer_size": "100kB"}
    dataset = Own(folder, **options)
    dataset.set_epoch(3)
    assert ids(dataset) == epoch_of(stream(**options), 3)


def test_an_epoch_that_dropping_leaves_empty_is_warned_of(stream, tmp_path):
    write_dataset(tmp_path, pa.record_batch({"id": range(9)}))
    with pytest.warns(UserWarning, match="9 records, too few for one step of 10"):
        assert list(stream(0, 1, tmp_path, global_batch_size=10, remainder="drop")) == []
