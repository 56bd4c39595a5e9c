"""Joins, selections, filters and mixes, nested at random, against plain lists of ids."""

import gzip
import pickle
import random
from itertools import chain, islice, pairwise

import numpy as np
import pyarrow as pa
import pytest

import tfshard
from support.datasets import write_dataset
from support.foreign import example, write
from tfshard.codec.messages import Example
from tfshard.reader import record_ranges
from tfshard.reader.dataset import reader_of
from tfshard.reader.indexed import IndexedRecords
from tfshard.reader.permutation import Permutation
from tfshard.reader.views import dense_reads, filtering

pytestmark = pytest.mark.filterwarnings("ignore:.*(is listed|without flush points)")

DEPTH = 3
IDS = {"plain": range(300), "gzip": range(1000, 1090), "bare": range(2000, 2060), "empty": range(0)}
MOST_RECORDS = 3**DEPTH * 400


def text_of(id):
    return "x" * (3000 if id % 41 == 0 else 1 + id % 7)


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("parts")
    schema = pa.schema({"id": pa.int64(), "lot": pa.int64(), "text": pa.string()})
    for name, compression in [("plain", "none"), ("gzip", "gzip"), ("empty", "none")]:
        rows = [{"id": i, "lot": i * 7 % 10, "text": text_of(i)} for i in IDS[name]]
        write_dataset(root / name, pa.RecordBatch.from_pylist(rows, schema), None, 3, compression)
    records = [example(id=i, lot=i * 7 % 10, text=text_of(i).encode()) for i in IDS["bare"]]
    write(root / "bare/train-0.tfrecord.gz", records[:25], gzip.compress)
    write(root / "bare/train-1.tfrecord.gz", records[25:], gzip.compress)
    write_dataset(root / "counting", pa.record_batch({"n": range(MOST_RECORDS)}))
    return root


def selected(rng, make, model):
    count = len(model)
    if not count or rng.random() < 0.5:
        ends = (rng.choice([None, rng.randint(-count - 5, count + 5)]) for _ in range(2))
        chosen = slice(*ends, rng.choice([None, 1, 2, 7, -1, -3]))
        return lambda: make().select(chosen), model[chosen]
    scattered = [rng.randrange(-count, count) for _ in range(rng.choice([1, 5, count]))]
    ends = sorted(rng.randint(-count, count) for _ in range(2))
    ascending = sorted(index % count for index in scattered)
    indices = rng.choice([scattered, ascending, range(*ends, rng.choice([1, 3]))])
    return lambda: make().select(indices), [model[index] for index in indices]


def filtered(rng, make, model):
    lot, least = rng.randrange(10), rng.choice([0, *model])
    condition, meets = rng.choice(
        [
            (f"lot <> {lot}", lambda i: i * 7 % 10 != lot),
            (f"lot = {lot}", lambda i: i * 7 % 10 == lot),
            (f"id >= {least} OR lot < 2", lambda i: i >= least or i * 7 % 10 < 2),
        ]
    )
    return lambda: make().filter(condition), list(filter(meets, model))


def mixed(rng, root, makers, models):
    """The model follows a mix of plain numbers, whose order the tests of mixing check."""
    weights = [rng.randint(1, 5) for _ in models]
    options = {"length": rng.choice([None, rng.randrange(400)]), "seed": rng.randrange(9)}
    counting, ids = tfshard.open(root / "counting"), [id for model in models for id in model]
    firsts = np.cumsum([0, *map(len, models)])
    stand_ins = [counting.select(slice(*ends)) for ends in pairwise(firsts)]
    model = [ids[n] for n in tfshard.mix(stand_ins, weights, **options)[:]["n"]]
    return lambda: tfshard.mix([make() for make in makers], weights, **options), model


def random_view(rng, root, depth):
    """Returns a function that makes a view afresh, and the ids that it should have."""
    if not depth:
        (name,) = rng.choices(list(IDS), [6, 3, 3, 1])
        return lambda: tfshard.open(root / name, columns=["id", "text"]), list(IDS[name])
    kind = rng.choice(["select", "select", "filter", "filter", "join", "mix"])
    if kind in ("select", "filter"):
        narrowed = selected if kind == "select" else filtered
        make, model = narrowed(rng, *random_view(rng, root, depth - 1))
    else:
        parts = [random_view(rng, root, rng.randrange(depth)) for _ in range(rng.randint(2, 3))]
        makers, models = zip(*parts, strict=True)
        if kind == "mix" and all(models):
            make, model = mixed(rng, root, makers, models)
        else:
            make, model = lambda: tfshard.open([each() for each in makers]), list(chain(*models))
    if rng.random() < 0.15:
        return lambda: pickle.loads(pickle.dumps(make())), model
    return make, model


def check_rows(ds, model, rng):
    assert list(islice(ds, 3)) == [{"id": i, "text": text_of(i)} for i in model[:3]]
    assert [row["id"] for row in ds] == model


def check_batches(ds, model, rng):
    size, start = rng.choice([1, 7, 64]), rng.choice([0, rng.randint(0, len(model) + 1)])
    expected = [model[at : at + size] for at in range(start, len(model), size)]
    assert [batch["id"].tolist() for batch in ds.batches(size, start)] == expected


def check_shuffled(ds, model, rng):
    order = Permutation(len(model), 5)(np.arange(len(model)))
    found = [i for batch in ds.batches(16, shuffle=True, seed=5) for i in batch["id"].tolist()]
    assert found == [model[at] for at in order]


def check_look_ups(ds, model, rng):
    indices = [rng.randrange(-len(model), len(model)) for _ in model[:4]]
    for index in indices:
        assert ds[index]["id"] == model[index]
        stored = Example.FromString(ds.record(index)).features.feature["id"]
        assert stored.int64_list.value == [model[index]]
    assert ds.take(indices)["id"].tolist() == [model[index] for index in indices]
    with pytest.raises(IndexError):
        ds[len(model)]


def check_slices(ds, model, rng):
    start, stop = (rng.randint(-3, len(model) + 3) for _ in range(2))
    for chosen in (np.s_[start:stop], np.s_[:stop:3], np.s_[start::-2]):
        assert ds[chosen]["id"].tolist() == model[chosen]


def check_tables(ds, model, rng):
    assert pa.table(ds)["id"].to_pylist() == ds.to_pandas()["id"].tolist() == model


def check_head(ds, model, rng):
    batches = reader_of(ds).head_batches(2, 30)
    assert [i for batch in batches for i in batch["id"].to_pylist()] == model[2:32]


def check_extents(ds, model, rng):
    reader = reader_of(ds)
    ranges = list(reader.records.extents().ranges(4000))
    assert sum(stop - start for start, stop in ranges) == len(ds) == len(model)
    for start, stop in rng.sample(ranges, min(3, len(ranges))):
        batch = reader.decode(reader.records.block(start, stop), range(start, stop))
        assert batch["id"].to_pylist() == model[start:stop]


CHECKS = [check for name, check in list(globals().items()) if name.startswith("check_")]


@pytest.mark.parametrize("seed", range(48))
def test_nested_views_read_as_their_lists_do(root, seed, monkeypatch):
    rng = random.Random(seed)
    if seed % 2:  # so that limits cut reads short, and a scan takes many steps
        for name in ("_LOCAL_BYTES", "_REMOTE_BYTES"):
            monkeypatch.setattr(record_ranges, name, 4000)
        monkeypatch.setattr(filtering, "_FIRST_RECORDS", 3)
        monkeypatch.setattr(dense_reads, "_SIZES_AT_ONCE", 100)
    monkeypatch.setattr(IndexedRecords, "is_remote", seed % 3 == 0)  # which chooses how to read
    make, model = random_view(rng, root, rng.randint(2, DEPTH))
    ds = make()
    text = repr(ds)
    for check in rng.sample(CHECKS, len(CHECKS)):
        check(make() if rng.random() < 0.3 else ds, model, rng)
    assert repr(ds) == repr(make()) == text
    assert f"records:  {len(model):,}" in str(ds) or "not counted yet" in str(ds)
