"""tfshard.mix: what it holds, how it is read, and what it refuses."""

import gzip
import hashlib
import pickle
from collections import Counter

import numpy as np
import pyarrow as pa
import pytest

import tfshard
from support.datasets import numbered, record_offsets, write_dataset
from support.foreign import example, flipped, write
from support.stores import bucket
from tfshard import DataError, Feature, Schema, UsageError
from tfshard.reader import loose_block
from tfshard.reader.dataset import reader_of
from tfshard.reader.epochs import EpochPlan
from tfshard.reader.indexed import IndexedRecords
from tfshard.reader.views import mixed_part, part_reads
from tfshard.reader.windows import read_windows
from tfshard.storage import Store
from tfshard.tfrecord import compressed

APART = 100_000  # between the first ids of two parts


def parts(folder, *counts):
    for at, count in enumerate(counts):
        write_dataset(folder / str(at), numbered(count, at * APART))
    return [tfshard.open(folder / str(at)) for at in range(len(counts))]


def ids(dataset):
    return dataset[:]["id"].tolist()


def streamed(dataset):
    """The ids of one shuffled epoch, as StreamingDataset reads it."""
    reader = reader_of(dataset)
    plan = EpochPlan(reader.records.extents(), 50, 1, "keep", 0, 1 << 20)
    batches = read_windows(reader, plan.windows(0, 0, range(plan.steps)))
    return [i for batch in batches for i in batch.records["id"].to_pylist()]


@pytest.mark.parametrize(
    ("counts", "weights", "length", "used"),
    [
        ((700, 300), [0.7, 0.3], 1000, [700, 300]),
        ((700, 900), [7, 3], 1000, [700, 300]),
        ((900, 30), [7, 3], 100, [70, 30]),
        ((2000, 1), [0.999, 0.001], 1000, [999, 1]),
        ((5, 9), [0, 1], 9, [0, 9]),
    ],
)
def test_a_mix_ends_when_the_first_part_is_used_up(tmp_path, counts, weights, length, used):
    found = ids(tfshard.mix(parts(tmp_path, *counts), weights))
    assert len(found) == length
    for at, count in enumerate(used):
        assert [i % APART for i in found if i // APART == at] == list(range(count))


def test_without_a_length_one_part_is_used_up_and_nothing_repeats(tmp_path):
    sources, random = parts(tmp_path, 200, 200, 200), np.random.RandomState(0)
    for weights in ([7, 3, 1], [1, 1, 1], [2**0.5, 3**0.5, 0.05]):
        for counts in random.randint(1, 200, (10, 3)).tolist():
            chosen = [part.select(slice(n)) for part, n in zip(sources, counts, strict=True)]
            found = ids(tfshard.mix(chosen, weights))
            used = np.bincount(np.array(found) // APART, minlength=3)
            assert len(set(found)) == len(found) and (used - counts).max() == 0


@pytest.mark.parametrize("seed", range(4))
def test_nested_mixes_read_as_their_list_of_records(tmp_path, monkeypatch, seed):
    monkeypatch.setattr(part_reads, "_UNASKED_BYTES", seed % 2 * (8 << 20))
    monkeypatch.setattr(mixed_part, "_BRIDGED_BYTES", seed // 2 * 1000)
    random = np.random.RandomState(seed)
    a, b, c, d = parts(tmp_path, *random.randint(1, [5, 90, 700, 300]) + np.array([0, 0, 0, 9]))
    inner = tfshard.mix([a, tfshard.open([b, d.filter("id > 300002")])], [7, 3], 150)
    sources = [inner, c.select(slice(None, None, -1))]
    mixed = pickle.loads(pickle.dumps(tfshard.mix(sources, [7, 3], 2500)))
    model = [row["id"] for row in map(mixed.__getitem__, range(0, 2500, 25))]
    whole = mixed.take(range(2500))["id"].tolist()
    assert whole[::25] == model
    for at, source in enumerate(map(ids, sources)):
        own, size = [i for i in whole if (i // APART == 2) == at], len(source)
        assert own[:size] == source[: len(own)]
        for lap in range(len(own) // size):
            assert sorted(own[lap * size : (lap + 1) * size]) == sorted(source)

    assert [row["id"] for row in mixed] == whole
    assert sorted(streamed(mixed.select(slice(0, 100)))) == sorted(whole[:100])
    records = reader_of(mixed).records
    payloads = records.block(0, 2500).payloads().to_pylist()
    for start, count, most in random.randint([0, 2, 0], [2490, 400, 300], (15, 3)).tolist():
        assert mixed[start : start + count]["id"].tolist() == whole[start : start + count]
        asked, wanted = [], payloads[start : start + count]

        def limit(sizes, asked=asked, most=most):
            asked.append(sizes.tolist())
            return min(len(sizes), most)

        assert records.block(start, start + count, limit).payloads().to_pylist() == wanted[:most]
        assert asked == [[len(payload) + 16 for payload in wanted]]


def test_a_huge_mix_is_small_and_its_order_and_repr_never_change(tmp_path):
    sources = parts(tmp_path, 3000, 7)
    mixed = tfshard.mix(sources, [0.7, 0.3], 10**12, seed=5)
    last = mixed[-2000:]["id"]
    assert hashlib.sha256(last.astype("<i8").tobytes()).hexdigest()[:12] == "20d09687ca52"
    assert len(mixed) == 10**12 and mixed[-1]["id"] == last[-1]
    assert len(pickle.dumps(mixed)) < len(pickle.dumps(sources)) + 1500
    assert reader_of(mixed).records.extents().records.tolist() == [10**12]
    assert repr(mixed) == (
        f"<Dataset mix(['{tmp_path}/0' (train, 3,000 records), '{tmp_path}/1' (train, 7 records)], "
        "weights=7:3, length=1000000000000, seed=5)>"
    )
    assert (tfshard.mix(sources, [0.7, 0.3], 10**12)[-2000:]["id"] != last).any()
    assert ids(tfshard.mix(sources, [0.7, 0.3], 0)) == []


def test_a_range_of_any_lap_takes_few_reads_and_few_extra_records(tmp_path, monkeypatch):
    mixed, reads = tfshard.mix(parts(tmp_path, 20_000, 3), [7, 3], 10**6), []
    block = IndexedRecords.block

    def counted(self, start, stop, limit=None):
        reads.append(stop - start)
        return block(self, start, stop, limit)

    monkeypatch.setattr(IndexedRecords, "block", counted)
    monkeypatch.delattr(IndexedRecords, "take")
    for start in range(0, 900_000, 28_000):
        reads.clear()
        assert len(mixed[start : start + 3000]["id"]) == 3000
        assert len(reads) <= 6 and sum(reads) < 3000


@pytest.mark.filterwarnings("ignore:.*without flush points")
def test_files_that_cannot_seek_are_inflated_a_few_times_for_each_lap(tmp_path, monkeypatch):
    random, opened = np.random.RandomState(0), Counter()
    for at in range(3):
        rows = [example(id=[APART + 500 * at + i], blob=[random.bytes(300)]) for i in range(500)]
        write(tmp_path / f"{at}.tfrecord.gz", rows, gzip.compress)
    mixed = tfshard.mix([*parts(tmp_path, 50), f"{tmp_path}/*.gz"], [1, 1], 9000)

    class Cursor(compressed.InflateCursor):
        def __init__(self, file, compression):
            opened[file.url] += 1
            super().__init__(file, compression)

    monkeypatch.setattr(compressed, "InflateCursor", Cursor)
    found = [i for start in range(0, 9000, 90) for i in mixed[start : start + 90]["id"].tolist()]
    laps = np.array([i - APART for i in found if i >= APART]).reshape(3, 1500)
    assert (np.sort(laps) == np.arange(1500)).all() and (laps[1] != laps[2]).any()
    assert max(opened.values()) <= 7
    extents = reader_of(mixed).records.extents()
    assert not extents.seekable and abs(extents.records - [1000, 1000, 1000, 6000]).max() <= 1
    assert sorted(streamed(mixed)) == sorted(found)


@pytest.mark.filterwarnings("error")
def test_a_small_file_that_cannot_seek_is_shuffled_like_any_other(tmp_path):
    write(tmp_path / "a.tfrecord.gz", [example(id=[i]) for i in range(40)], gzip.compress)
    mixed = tfshard.mix([tmp_path / "a.tfrecord.gz"], [1], 200)
    assert "not counted yet" in str(mixed)
    assert ids(mixed) == ids(tfshard.mix(parts(tmp_path, 40), [1], 200))
    assert reader_of(mixed).records.extents().seekable


def test_parts_bring_their_columns_and_decode(tmp_path):
    a, b = parts(tmp_path, 7, 3)
    narrow = [tfshard.open(tmp_path / name, columns=["id"]) for name in "01"]
    assert tfshard.mix(narrow, [7, 3]).schema.names == ["id"]
    with pytest.raises(UsageError, match="Open both with the same columns="):
        tfshard.mix([narrow[0], b], [7, 3])

    schema = Schema((Feature("photo", pa.binary(), media="image"),))
    write_dataset(tmp_path / "photos", pa.record_batch({"photo": [b""]}), schema)
    photos = tfshard.open(tmp_path / "photos", decode=True)
    assert repr(tfshard.mix([a, photos], [7, 3])).endswith("decode={'photo': 'image'}>")
    with pytest.raises(UsageError, match="Open both with the same decode="):
        tfshard.mix([photos, tmp_path / "photos"], [7, 3])


def test_bad_arguments_and_empty_parts_are_refused(tmp_path):
    (a,) = parts(tmp_path, 7)
    for arguments, message in [
        ((a, [1]), "parts: expected a list of paths or Datasets, found Dataset"),
        (([], []), "the list is empty"),
        (([a], [1], -1), "length: expected a whole number of 0 or more"),
        (([a], [1], 1e6), "length: expected a whole number"),
        (([a], [1], 10**19), "length: expected at most"),
        (([a], [1], None, "x"), "seed: expected a whole number"),
        (([a, a.select([])], [1, 1]), "has no records, so it cannot fill its share"),
    ]:
        with pytest.raises(UsageError, match=message):
            tfshard.mix(*arguments)
    assert len(tfshard.mix([a, a.select([])], [1, 0])) == 7
    unscanned = tfshard.mix([a, a.filter("id < 0")], [1, 1], 5)
    with pytest.raises(UsageError, match="has no records"):
        len(unscanned)


def test_an_error_names_the_file_and_its_own_record(tmp_path):
    sources = parts(tmp_path, 10, 9)
    shard = sources[1].manifest.shards[1]
    file = tmp_path / "1" / shard.path
    file.write_bytes(flipped(file.read_bytes(), record_offsets(tmp_path / "1", shard)[2] + 15))
    with pytest.raises(DataError, match=f"{file}, record 2,"):
        tfshard.mix(sources, [7, 3], 1000)[500:]


@pytest.mark.full
def test_parts_in_a_bucket_are_read_in_large_ranges(tmp_path):
    with bucket("gs") as remote:
        urls, store = [f"{remote.url}/{name}" for name in "ab"], Store(remote.options)
        sizes = [
            write_dataset(url, numbered(count, at * APART), None, 2, store=store).bytes
            for at, (url, count) in enumerate(zip(urls, (21_000, 3000), strict=True))
        ]
        joined = tfshard.open(urls, storage_options=remote.options)
        assert len({id(part.selection.store) for part in reader_of(joined).records.parts}) == 1
        assert joined[20_999:21_001]["id"].tolist() == [20_999, APART]
        sources = [tfshard.open(url, storage_options=remote.options) for url in urls]
        remote.proxy.reset()
        mixed = tfshard.mix(sources, [7, 3], 30_000)
        found = Counter(i for batch in mixed.batches(1000) for i in batch["id"].tolist())
        assert found == Counter([*range(21_000), *[*range(APART, APART + 3000)] * 3])
        assert len(remote.proxy.requests) < 40
        assert remote.proxy.bytes_served < 1.3 * (sizes[0] + 3 * sizes[1])


@pytest.mark.parametrize("length", [None, 5000])
def test_a_stream_copies_each_record_of_a_mix_once(tmp_path, monkeypatch, length):
    monkeypatch.setattr(mixed_part, "_BRIDGED_BYTES", 0)  # or so small a part is read whole
    mixed = tfshard.mix(parts(tmp_path, 700, 300), [7, 3], length).select(slice(5, None))
    expected, copied, gather = sorted(ids(mixed)), [], loose_block.gather_buffers

    def counting(buffers, owners, *rest):
        copied.append(len(owners))
        gather(buffers, owners, *rest)

    monkeypatch.setattr(loose_block, "gather_buffers", counting)
    assert sorted(streamed(mixed)) == expected
    assert sum(copied) == len(expected)


def test_a_read_does_not_keep_the_records_that_it_only_passed(tmp_path):
    records = reader_of(tfshard.mix(parts(tmp_path, 700, 300), [7, 3], 5000)).records
    for start in range(1000, 2000, 50):
        held = loose_block.LooseBlock.concat([records.loose_block(start, start + 50)])
        assert held.held_bytes <= 1.125 * held.nbytes


def test_a_mix_of_a_filter_keeps_its_shares_in_any_order_and_names_damage(tmp_path):
    a, b = parts(tmp_path, 900, 300)
    mixed = tfshard.mix([a.filter("id >= 200"), b.select(slice(None, None, -1))], [7, 3])
    whole = ids(mixed)
    assert [i for i in whole if i < APART] == list(range(200, 900)) and len(whole) == 1000

    def shuffled(start=0):
        batches = mixed.batches(64, start, shuffle=True, seed=3)
        return np.concatenate([batch["id"] for batch in batches]).tolist()

    assert sorted(shuffled()) == sorted(whole) and shuffled() != whole
    assert shuffled(640) == shuffled()[640:]

    mixed.close()
    shard = tmp_path / "1" / b.manifest.shards[-1].path
    shard.write_bytes(shard.read_bytes()[:-1] + bytes([shard.read_bytes()[-1] ^ 1]))
    with pytest.raises(DataError) as alone:
        b[-1]
    for read in (shuffled, mixed.to_arrow, lambda: streamed(mixed)):
        with pytest.raises(DataError) as caught:
            read()
        assert str(caught.value) == str(alone.value)


def test_a_refused_part_is_named_with_advice_that_fits_a_mix(tmp_path):
    tfshard.write([{"id": 1, "part": "a"}, {"id": 2, "part": "b"}], tmp_path, split_column="part")
    with pytest.raises(UsageError, match=r"Give mix what tfshard.open\(path, split=...\) returns"):
        tfshard.mix([tmp_path], [1])
    part = tfshard.open(tmp_path, split="a")
    with pytest.raises(UsageError, match=r"filter\('id < 0'\) has no records"):
        len(tfshard.mix([part, part.filter("id < 0")], [1, 1]))
