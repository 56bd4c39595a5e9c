"""`decode=` and `transform=` under a real DataLoader."""

import operator
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tfshard
from support.media import audio_file, image_file, media_dataset, noise, tone
from tfshard.errors import DataError, UsageError

pytestmark = pytest.mark.full

IMAGES = [noise(2 + at % 3, 4 + at % 2, 3) for at in range(12)]
CORNERS = np.stack([image[:2, 3:0:-1] for image in IMAGES])


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    columns = {
        "id": list(range(12)),
        "image": list(map(image_file, IMAGES)),
        "clip": [audio_file(tone(5 + at)) for at in range(12)],
    }
    return media_dataset(tmp_path_factory.mktemp("media"), columns, image="image", clip="audio")


@pytest.fixture(params=["map", "stream"])
def loader(request):
    """Makes a loader of batches of 4 over either kind of dataset."""
    from torch.utils.data import DataLoader

    from tfshard.torch import MapDataset, StreamingDataset, as_is

    def make(source, collate_fn=None, workers=0, **options):
        if request.param == "map":
            dataset = MapDataset(source, **options)
            return DataLoader(dataset, 4, True, collate_fn=collate_fn, num_workers=workers)
        dataset = StreamingDataset(source, 4, collate_fn=collate_fn, **options)
        return DataLoader(dataset, None, collate_fn=as_is, num_workers=workers)

    return make


def corner(row):
    return row | {"image": row["image"][:2, 3:0:-1], "draw": np.random.random()}


@pytest.mark.parametrize("transform", [None, dict])
def test_decoded_batches_are_padded(path, loader, transform):
    from tfshard.torch import pad_collate

    batches = list(loader(tfshard.open(path, decode=True), pad_collate, transform=transform))
    assert len(batches) == 3
    for batch in batches:
        assert batch["clip_sample_rate"].tolist() == [8000] * 4
        for at, id in enumerate(batch["id"].tolist()):
            height, width = batch["image_length"][at], batch["image_length_2"][at]
            assert_array_equal(batch["image"][at, :height, :width].numpy(), IMAGES[id], strict=True)
            assert_array_equal(batch["clip"][at, : batch["clip_length"][at]], tone(5 + id))
            assert not batch["clip"][at, 5 + id :].any()


def test_without_padding_sizes_that_differ_make_a_list(path, loader):
    for batch in loader(path, decode=True):
        assert [len(clip) for clip in batch["clip"]] == (batch["id"] + 5).tolist()


def test_a_transform_runs_before_batching_with_torchs_seeds(path, loader):
    import torch

    def draws():
        torch.manual_seed(3)
        batches = list(loader(path, workers=2, decode=True, transform=corner))
        for batch in batches:
            assert_array_equal(batch["image"].numpy(), CORNERS[batch["id"]], strict=True)
        return [draw for batch in batches for draw in batch["draw"].tolist()]

    first = draws()
    assert len(set(first)) == 12 and draws() == first


def test_a_transform_may_return_a_pair_but_not_nothing(path, loader):
    ids, again = next(iter(loader(path, transform=lambda row: (row["id"], -row["id"]))))
    assert len(ids) == 4 and (ids == -again).all()
    with pytest.raises(UsageError, match="expected it to return the record"):
        next(iter(loader(path, transform=lambda row: None)))
    with pytest.raises(UsageError, match="expected a function"):
        loader(path, transform="flip")


def test_a_subclass_sees_transformed_records(path):
    from tfshard.torch import MapDataset

    class Images(MapDataset):
        def __getitem__(self, index):
            return super().__getitem__(index)["image"]

    found = Images(path, decode=True, transform=corner).__getitems__([7, 1])
    assert_array_equal(found, CORNERS[[7, 1]])


@pytest.mark.parametrize("transform", [None, dict])
def test_a_bad_file_is_named(tmp_path, loader, transform):
    files = [b"junk" if at == 9 else image_file(IMAGES[0]) for at in range(12)]
    media_dataset(tmp_path, {"image": files}, image="image")
    with pytest.raises(DataError, match=r"00002-of-00003.tfrecord, record 1, .*junk"):
        list(loader(tmp_path, decode=True, transform=transform))


def test_a_null_may_be_filled_with_a_file(tmp_path, loader):
    media_dataset(tmp_path, {"image": [None, image_file(IMAGES[0])]}, image="image")
    (batch,) = loader(tmp_path, decode=True, fill={"image": image_file(IMAGES[0])})
    assert_array_equal(batch["image"], [IMAGES[0]] * 2)


@pytest.mark.filterwarnings("ignore:'set_vital'")
def test_a_spawned_worker_resumes(path):
    from torchdata.stateful_dataloader import StatefulDataLoader

    from tfshard.torch import StreamingDataset, as_is, pad_collate

    transform = partial(operator.or_, {"added": 1})
    stream = StreamingDataset(path, 4, collate_fn=pad_collate, decode=True, transform=transform)
    options = {"batch_size": None, "collate_fn": as_is, "num_workers": 1}
    first = StatefulDataLoader(stream, **options)
    batches = iter(first)
    next(batches)
    resumed = StatefulDataLoader(stream, multiprocessing_context="spawn", **options)
    resumed.load_state_dict(first.state_dict())
    pairs = list(zip(resumed, [next(batches), next(batches)], strict=True))
    for found, expected in pairs:
        assert found["image"].equal(expected["image"]) and found["added"].tolist() == [1] * 4
