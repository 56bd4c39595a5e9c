"""MapDataset and pad_collate under a real DataLoader."""

import pickle
from datetime import datetime
from functools import partial
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pytest

import tfshard
from support import foreign
from support.datasets import numbered, write_dataset
from tfshard.codec import _core

pytestmark = pytest.mark.full


@pytest.fixture
def t():
    import torch

    import tfshard.torch

    names = vars(torch.utils.data) | vars(tfshard.torch)
    return SimpleNamespace(**names, tensor=torch.tensor, float32=torch.float32)


def written(folder, **columns):
    write_dataset(folder, pa.record_batch(columns))
    return folder


def whole(t, dataset, **options):
    (batch,) = t.DataLoader(dataset, batch_size=len(dataset), **options)
    return batch


def plain(value):
    """Tensors as their dtype and values, so that == compares them."""
    if isinstance(value, dict):
        return {name: plain(item) for name, item in value.items()}
    if isinstance(value, list):
        return list(map(plain, value))
    return (str(value.dtype)[6:], value.tolist()) if hasattr(value, "dtype") else value


@pytest.fixture
def sequences(tmp_path):
    return written(tmp_path, id=[0, 1, 2], x=pa.array([[1, 2], [], [3]], pa.list_(pa.int32())))


def test_a_plain_loader_gives_each_record_once(t, tmp_path):
    write_dataset(tmp_path, numbered(1000))
    loader = t.DataLoader(t.MapDataset(tmp_path), batch_size=64, shuffle=True, num_workers=2)
    batches = list(loader)
    ids = [i for batch in batches for i in batch["id"].tolist()]
    assert len(batches) == len(loader) == 16
    assert ids != sorted(ids) == list(range(1000))
    assert [int(text.split()[1]) for batch in batches for text in batch["text"]] == ids


@pytest.mark.parametrize("padded", [False, True])
def test_a_batch_takes_one_decode_and_is_not_cut_into_rows(t, tmp_path, monkeypatch, padded):
    from tfshard.torch import rows

    write_dataset(tmp_path, numbered(500))
    calls, decode, item = [], _core.decode, rows._item
    monkeypatch.setattr(_core, "decode", lambda *a: calls.append("decode") or decode(*a))
    monkeypatch.setattr(rows, "_item", lambda value: calls.append("item") or item(value))
    batch = whole(t, t.MapDataset(tmp_path), collate_fn=t.pad_collate if padded else None)
    assert len(batch["id"]) == 500
    assert calls == (["decode"] if padded else ["decode", "item", "item"])


def test_types_are_the_same_by_every_route(t, tmp_path):
    image = np.arange(3 * 60_000, dtype="float32").reshape(3, 200, 300)  # too large to go inline
    dataset = t.MapDataset(
        written(
            tmp_path,
            small=pa.array([1, 2, 3], pa.uint8()),
            half=pa.array(np.array([0.5, 1, 2], "float16")),
            flag=[True, False, True],
            when=pa.array([datetime(1970, 1, 1, 0, 0, s) for s in (1, 2, 3)], pa.timestamp("ms")),
            blob=[b"a\0", None, b""],
            pair=[[1, 2], [3, 4], [5, 6]],
            ragged=[[1], None, []],
            words=[["a"], [], ["b", "c"]],
            point=[{"x": [1]}, {"x": [2, 3]}, None],
            image=pa.FixedShapeTensorArray.from_numpy_ndarray(image),
        )
    )
    expected = {
        "small": ("uint8", [1, 2, 3]),
        "half": ("float16", [0.5, 1, 2]),
        "flag": ("bool", [True, False, True]),
        "when": ("int64", [1000, 2000, 3000]),
        "blob": [b"a\0", None, b""],
        "pair": ("int64", [[1, 2], [3, 4], [5, 6]]),
        "ragged": [("int64", [1]), None, ("int64", [])],
        "words": [["a"], [], ["b", "c"]],
        "point": [{"x": ("int64", [1])}, {"x": ("int64", [2, 3])}, None],
        "image": ("float32", image.tolist()),
    }
    assert plain(whole(t, dataset)) == expected
    assert plain(whole(t, dataset, num_workers=1)) == expected
    assert plain(whole(t, t.ConcatDataset([dataset]))) == expected
    assert plain(whole(t, t.Subset(dataset, range(3)))) == expected
    stream = t.StreamingDataset(tmp_path, 3, shuffle=False)
    assert plain(list(t.DataLoader(stream, batch_size=None, num_workers=1))) == [expected]


@pytest.mark.parametrize("by_row", [False, True])
def test_padding_gives_lengths(t, sequences, by_row):
    dataset = t.MapDataset(sequences)
    dataset = t.ConcatDataset([dataset]) if by_row else dataset
    assert plain(whole(t, dataset, collate_fn=partial(t.pad_collate, pad={"x": -1}))) == {
        "id": ("int64", [0, 1, 2]),
        "x": ("int32", [[1, 2], [-1, -1], [3, -1]]),
        "x_length": ("int64", [2, 0, 1]),
    }
    with pytest.raises(tfshard.UsageError, match=r'column "x" holds .*int32, which "0.5" is not'):
        whole(t, dataset, collate_fn=partial(t.pad_collate, pad=0.5))
    with pytest.raises(tfshard.UsageError, match='no column "y"'):
        whole(t, dataset, collate_fn=partial(t.pad_collate, pad={"y": 0}))


def test_padding_takes_a_users_own_rows(t):
    rows = [{"wave": t.tensor([[1.0, 2.0]]), "n": 1}, {"wave": None, "n": 2}]
    rows.append({"wave": np.array([[3], [4]], "float32"), "n": 3})
    assert plain(t.pad_collate(rows)) == {
        "wave": ("float32", [[[1, 2], [0, 0]], [[0, 0], [0, 0]], [[3, 0], [4, 0]]]),
        "wave_length": ("int64", [1, -1, 2]),
        "wave_length_2": ("int64", [2, -1, 1]),
        "n": ("int64", [1, 2, 3]),
    }
    with pytest.raises(tfshard.DataError, match="cannot be padded into one tensor"):
        t.pad_collate([{"x": np.zeros(1, "int32")}, {"x": np.ones(2) / 2}])


@pytest.mark.parametrize("by_row", [False, True])
@pytest.mark.parametrize("padded", [False, True])
@pytest.mark.parametrize(
    "values",
    [[1, None, 1], [True, None, True], [[1], [1, None], []], [[True], [None], [True]]],
    ids=str,
)
def test_a_null_that_a_tensor_cannot_hold_is_refused_until_filled(
    t, tmp_path, values, padded, by_row
):
    def batch(**options):
        dataset = t.MapDataset(written(tmp_path, x=values), **options)
        dataset = t.ConcatDataset([dataset]) if by_row else dataset
        collate = partial(t.pad_collate, pad=1) if padded else None
        return whole(t, dataset, collate_fn=collate)["x"]

    with pytest.raises(tfshard.DataError, match=r'column "x" has a null.*fill=\{"x": '):
        batch()
    assert [bool(row.all()) for row in batch(fill=1)] == [True, True, True]
    assert [bool(row.all()) for row in batch(fill={"x": 0})] == [True, False, True]


@pytest.mark.parametrize("by_row", [False, True])
def test_null_floats_are_nan_and_null_text_is_none(t, tmp_path, by_row):
    written(tmp_path, x=pa.array([None, 1, 2], pa.float32()), s=["a", None, "c"])

    def batch(**options):
        dataset = t.MapDataset(tmp_path, **options)
        return whole(t, t.ConcatDataset([dataset]) if by_row else dataset)

    assert str(plain(batch())) == "{'x': ('float32', [nan, 1.0, 2.0]), 's': ['a', None, 'c']}"
    assert plain(batch(fill=-1)) == {"x": ("float32", [-1, 1, 2]), "s": ["a", None, "c"]}
    assert batch(fill={"s": "?"})["s"] == ["a", "?", "c"]


def test_bfloat16_and_null_times_keep_their_meaning(t, tmp_path):
    import ml_dtypes

    from support.frameworks import tensor_batch

    values = [np.array([1.5, 2], ml_dtypes.bfloat16), None]
    write_dataset(tmp_path / "a", *tensor_batch({"x": ("bfloat16", (2,), values)}))
    batch = whole(t, t.MapDataset(tmp_path / "a"), num_workers=1)
    assert str(plain(batch["x"])) == "('bfloat16', [[1.5, 2.0], [nan, nan]])"

    written(tmp_path / "b", day=pa.array([3, None], pa.date32()))
    with pytest.raises(tfshard.DataError, match='column "day" has a null'):
        whole(t, t.MapDataset(tmp_path / "b"))
    assert plain(whole(t, t.MapDataset(tmp_path / "b", fill=-1))) == {"day": ("int64", [3, -1])}


def test_small_tensors_leave_a_worker_without_shared_memory(t, tmp_path):
    """Each piece of it would hold a file descriptor, and take longer than the decoding."""
    dataset = t.MapDataset(written(tmp_path, id=[0, 1], point=[{"x": [1]}, {"x": [2, 3]}]))
    batch = whole(t, dataset, num_workers=1)
    assert type(batch) is dict
    assert not batch["id"].is_shared() and not batch["point"][0]["x"].is_shared()


def test_a_fill_that_does_not_fit_is_refused(t, tmp_path):
    written(tmp_path, count=pa.array([1, None], pa.uint8()))
    with pytest.raises(tfshard.UsageError, match='Did you mean "count"'):
        t.MapDataset(tmp_path, fill={"cont": 0})
    for value in (-1, 0.5, float("nan"), "1"):
        with pytest.raises(tfshard.UsageError, match='fill: column "count" holds uint8'):
            whole(t, t.MapDataset(tmp_path, fill={"count": value}))


@pytest.mark.parametrize("name", ["default_collate", "pad_collate"])
def test_a_collate_function_may_change_and_sort_its_rows(t, sequences, name):
    def changed(rows):
        for row in rows:
            row["id"] += 10
        return getattr(t, name)(rows)

    def longest_first(rows):
        rows.sort(key=lambda row: len(row["x"]), reverse=True)
        return getattr(t, name)(rows)

    dataset = t.MapDataset(sequences)
    assert whole(t, dataset, collate_fn=changed)["id"].tolist() == [10, 11, 12]
    assert whole(t, dataset, collate_fn=longest_first)["id"].tolist() == [0, 2, 1]
    rows = pickle.loads(pickle.dumps(whole(t, dataset, collate_fn=lambda rows: rows)))
    assert [row["x"].tolist() for row in rows] == [[1, 2], [], [3]]


def test_unindexed_tfrecords_load_too(t, tmp_path):
    payloads = [foreign.example(id=[i], x=[0.5] * (1 + i % 3)) for i in range(30)]
    foreign.write(tmp_path / "a.tfrecord", payloads)
    batch = whole(t, t.MapDataset(tmp_path / "a.tfrecord"), collate_fn=t.pad_collate, num_workers=1)
    assert batch["id"].tolist() == list(range(30))
    assert batch["x"][:2].tolist() == [[0.5, 0, 0], [0.5, 0.5, 0]]


@pytest.mark.filterwarnings("ignore:'set_vital'")
def test_a_stateful_loader_resumes_a_shuffle(t, tmp_path):
    from torchdata.stateful_dataloader import StatefulDataLoader

    write_dataset(tmp_path, numbered(200))
    first, second = (
        StatefulDataLoader(t.MapDataset(tmp_path), 16, shuffle=True, num_workers=2) for _ in "ab"
    )
    batches = iter(first)
    for _ in range(3):
        next(batches)
    second.load_state_dict(first.state_dict())
    rest = plain(list(second))
    assert len(rest) == 10 and rest == plain(list(batches))


@pytest.mark.parametrize("wrapped", [False, True])
def test_a_subclass_changes_every_record(t, sequences, wrapped):
    class Shifted(t.MapDataset):
        def __getitem__(self, index):
            row = super().__getitem__(index)
            row["id"] += 10
            return row

    class Pairs(Shifted):
        def __getitem__(self, index):
            return super().__getitem__(index)["id"], index

    def batch(kind, **options):
        dataset = t.Subset(kind(sequences), [0, 1, 2]) if wrapped else kind(sequences)
        return plain(whole(t, dataset, **options))

    assert batch(Shifted)["id"] == ("int64", [10, 11, 12])
    assert batch(Shifted, collate_fn=t.pad_collate)["x"] == ("int32", [[1, 2], [0, 0], [3, 0]])
    assert batch(Pairs) == [("int64", [10, 11, 12]), ("int64", [0, 1, 2])]
    with pytest.raises(tfshard.UsageError, match="expected rows that are dicts, found tuple"):
        batch(Pairs, collate_fn=t.pad_collate)


def test_a_subclass_that_changes_its_batches_too_does_so_once(t, sequences):
    class Both(t.MapDataset):
        def __getitem__(self, index):
            return super().__getitem__(index)["id"] + 10

        def __getitems__(self, indices):
            return [row["id"] + 10 for row in super().__getitems__(indices)]

    assert whole(t, Both(sequences)).tolist() == [10, 11, 12]


def test_a_getitem_that_cannot_be_called_is_warned_of(t, sequences):
    class Changed(tfshard.Dataset):
        def __getitem__(self, key):
            return {}

    dataset = tfshard.open(sequences)
    dataset.__class__ = Changed
    for make in (t.MapDataset, partial(t.StreamingDataset, batch_size=1)):
        with pytest.warns(UserWarning, match="Changed.__getitem__ is not called"):
            make(dataset)


@pytest.mark.filterwarnings("error::UserWarning")
def test_nesting_is_padded_alike_by_every_route(t, tmp_path):
    ids = pa.list_(pa.uint16())
    turns = [
        [{"role": "a", "ids": [7]}],
        [],
        [{"role": "b", "ids": None}, {"role": "c", "ids": [8]}],
    ]
    dataset = t.MapDataset(
        written(
            tmp_path,
            text=[{"ids": [1, 2], "n": 1, "deep": {"w": ["a"]}}, None, {"ids": [], "n": 2}],
            turns=pa.array(turns, pa.list_(pa.struct({"role": pa.string(), "ids": ids}))),
            boxes=[[{"label": 4, "hard": True}], None, []],
            grid=[[[1], [2, 3]], [], [[]]],
            words=[["a"], [], ["b", "c"]],
        )
    )
    batch = plain(whole(t, dataset, collate_fn=t.pad_collate))
    assert batch["text"][0]["ids"] == ("int64", [1, 2])
    assert batch["text/ids"] == ("int64", [[1, 2], [0, 0], [0, 0]])
    assert batch["text/ids_length"] == ("int64", [2, -1, 0])
    assert batch["turns/role"] == [["a", ""], ["", ""], ["b", "c"]]
    assert batch["turns/ids"] == ("uint16", [[[7], [0]], [[0], [0]], [[0], [8]]])
    assert batch["boxes/hard"] == ("bool", [[True], [False], [False]])
    assert plain(whole(t, t.ConcatDataset([dataset]), collate_fn=t.pad_collate)) == batch
    stream = t.StreamingDataset(tmp_path, 3, shuffle=False, collate_fn=t.pad_collate)
    assert plain(list(stream)) == [batch]


def test_a_users_own_dicts_are_padded_and_plain_lists_only_by_name(t):
    rows = [{"s": {"x": np.arange(n)}, "ids": [5] * n, "none": []} for n in (1, 2)]
    batch = plain(t.pad_collate(rows, -1))
    assert (batch["s/x"], batch["ids"]) == (("int64", [[0, -1], [0, 1]]), [[5], [5, 5]])
    batch = plain(t.pad_collate(rows, {"ids": 0, "none/x": 0}))
    assert batch["ids"] == ("int64", [[5, 0], [5, 5]]) and "s/x" not in batch


@pytest.mark.parametrize("by_row", [False, True])
@pytest.mark.parametrize("value", [2, True])
def test_a_null_in_a_padded_field_needs_a_fill(t, tmp_path, value, by_row):
    written(tmp_path, s=[[{"n": value}, {"n": None}], []])

    def batch(pad, **options):
        dataset = t.MapDataset(tmp_path, **options)
        dataset = t.ConcatDataset([dataset]) if by_row else dataset
        return whole(t, dataset, collate_fn=partial(t.pad_collate, pad=pad))

    with pytest.warns(UserWarning, match=r'no padded "s/n".*fill=\{"s/n": '):
        assert "s/n" not in batch(0)
    with pytest.raises(tfshard.DataError, match='column "s/n" has a null'):
        batch({"s": 0})
    assert batch(0, fill={"s/n": 1})["s/n"].tolist() == [[value, 1], [0, 0]]
