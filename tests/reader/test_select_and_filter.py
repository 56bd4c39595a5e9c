"""Dataset.select and Dataset.filter, on local files."""

import gzip
import io
import multiprocessing
import pickle
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pytest

import tfshard
from support.datasets import numbered, record_offsets, write_dataset
from support.foreign import example, flipped, write
from support.jobs import python
from tfshard.codec import Codec
from tfshard.reader.dataset import reader_of
from tfshard.reader.indexed import IndexedRecords
from tfshard.reader.shard_reader import ShardReader
from tfshard.reader.views import dense_reads
from tfshard.reader.views.bitmap import Bitmap
from tfshard.schemas import Feature, Schema

COUNT = 3000


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("numbered")
    write_dataset(folder, numbered(COUNT))
    return folder


@pytest.fixture
def ds(folder):
    return tfshard.open(folder)


@pytest.fixture
def reads(monkeypatch):
    """The length of each Block that is fetched from a shard."""
    lengths = []

    def counted(fetch):
        def run(*arguments, **options):
            if block := fetch(*arguments, **options):
                lengths.append(len(block))
            return block

        return run

    for owner, name in ((IndexedRecords, "_fetch"), (ShardReader, "read_range")):
        monkeypatch.setattr(owner, name, counted(getattr(owner, name)))
    return lengths


def ids(dataset):
    return [row["id"] for row in dataset]


def assert_holds(dataset, expected):
    assert ids(dataset) == expected
    assert len(dataset) == len(expected)
    assert dataset[:]["id"].tolist() == expected
    assert dataset[::-3]["id"].tolist() == expected[::-3]
    assert ids(pickle.loads(pickle.dumps(dataset))) == expected
    assert reader_of(dataset).records.extents().count == len(expected)


@pytest.mark.parametrize(
    "chosen",
    [
        *(np.s_[:], np.s_[5:2500], np.s_[-7:], np.s_[::2], np.s_[9::100], np.s_[::-1]),
        *(np.s_[2000:10:-7], np.s_[5:5], np.s_[9:3], np.s_[5000:], np.s_[: 10**30]),
        *(np.s_[3 :: 10**30], np.s_[10**30 :], np.s_[-(10**30) : 4], np.s_[:: -(10**30)]),
    ],
    ids=str,
)
def test_a_slice_selects_what_it_does_of_a_list(ds, chosen):
    assert_holds(ds.select(chosen), list(range(COUNT))[chosen])


@pytest.mark.parametrize(
    "indices",
    [[], [7], [5, 5, 6, 6], [-1, 0, 2999, -3000], range(0), range(-5, 5), range(-9, -2, 2)],
    ids=str,
)
def test_indices_may_repeat_be_negative_and_have_any_order(ds, indices):
    assert_holds(ds.select(indices), [index % COUNT for index in indices])


@pytest.mark.parametrize(
    ("condition", "expected"),
    [
        ("id >= 100 AND id <> 700", [i for i in range(100, COUNT) if i != 700]),
        ("id IN (3, 1500, 2999)", [3, 1500, 2999]),
        ("id < 0", []),
        ("TRUE", list(range(COUNT))),
        ("1 = 2", []),
    ],
)
def test_a_filter_keeps_the_records_that_meet_it(ds, condition, expected):
    assert_holds(ds.filter(condition), expected)
    assert ds.filter(condition)[1:3]["id"].tolist() == expected[1:3]
    assert len(ds.filter(condition)) == len(expected)


def test_indices_of_any_array_type_are_copied(ds):
    given = np.array([9, 2, 4])
    forms = [given, given.astype(np.uint8), pa.array(given), pa.chunked_array([[9], [2, 4]])]
    views = [ds.select(form) for form in [*forms, (9, 2, 4), iter([9, 2, 4])]]
    given[:] = 0
    assert [ids(view) for view in views] == [[9, 2, 4]] * 6
    assert len(set(map(repr, views))) == 1


@pytest.mark.parametrize(
    ("indices", "error", "message"),
    [
        ([0, COUNT], IndexError, "no record 3,000: the dataset has 3,000"),
        ([-COUNT - 1], IndexError, "no record -3,001"),
        (range(10**30), IndexError, "the dataset has 3,000"),
        (np.array([2**64 - 1], np.uint64), IndexError, "no record 18,446"),
        (np.arange(COUNT) > 5, TypeError, r"pass numpy.flatnonzero\(mask\)"),
        (pa.array([True]), TypeError, "For a mask"),
        (pa.array([1, None]), TypeError, "found a null"),
        (np.ma.array([1, 2], mask=[False, True]), TypeError, "found a masked"),
        ([1.0], TypeError, "found float64 values"),
        ([[1]], TypeError, "expected a flat list"),
        (["id"], TypeError, "open with columns="),
        (10, TypeError, r"pass slice\(10\)"),
        ({1, 2}, TypeError, "sorted"),
        (slice(0.5), TypeError, "a slice of whole numbers"),
        (slice(0, 5, 0), tfshard.UsageError, "cannot be 0"),
    ],
)
def test_wrong_indices_are_refused_at_once(ds, indices, error, message):
    with pytest.raises(error, match=message):
        ds.select(indices)


def test_indices_into_a_filter_are_checked_when_it_is_scanned(ds, reads):
    view = ds.filter("id < 5").select([5])
    assert reads == []
    with pytest.raises(IndexError, match="no record 5: the dataset has 5"):
        list(view)
    assert "records:  unknown (there is no record 5" in str(view)


@pytest.mark.parametrize(
    ("condition", "message"),
    [
        ("idd > 1", 'filter names the column "idd", which the dataset lacks. Did you mean "id"'),
        ("id > 'x'", 'filter: the column "id" of the dataset holds numbers'),
        ("text > 5", r"less than '9'. To choose records in Python, pass their numbers to select"),
        ("length(text) > 5", "filter cannot use .* and NOT. To choose records in Python"),
        ("id >", 'filter "id >" is not a SQL condition'),
        ("", 'filter "" '),
    ],
)
def test_a_wrong_condition_is_refused_at_once_in_words_that_fit(ds, condition, message):
    with pytest.raises(tfshard.UsageError, match=message) as raised:
        ds.filter(condition)
    assert "--" not in str(raised.value)


def test_a_message_leaves_the_users_text_as_it_is(ds):
    with pytest.raises(tfshard.UsageError, match='filter names the column "--where"'):
        ds.filter('"--where" = 1')
    with pytest.raises(TypeError, match="expected a condition as text, .* found function"):
        ds.filter(lambda row: True)


def test_a_filter_decodes_only_the_columns_that_it_names(folder, monkeypatch):
    decoded, decode = [], Codec.decode
    monkeypatch.setattr(Codec, "decode", lambda *a: decoded.append(a[2]) or decode(*a))
    view = tfshard.open(folder, columns=["text"]).filter("id = 23")
    assert len(view) == 1
    assert decoded and all(columns == ["id"] for columns in decoded)
    assert list(view) == [{"text": "row 23 "}]


def test_labels_are_tested_by_name_and_a_view_keeps_its_parents_dtypes(tmp_path):
    batch = pa.record_batch({"kind": [0, 1, None, 1], "list": [[1], [2, 3], [], [4, 5]]})
    features = Feature("kind", pa.int64(), labels=("cat", "dog")), Feature("list", batch[1].type)
    write_dataset(tmp_path, batch, Schema(features))
    dogs = tfshard.open(tmp_path).filter("kind = 'dog'")
    assert dogs.to_pandas()["kind"].tolist() == [1, 1]
    assert isinstance(dogs[:]["kind"], np.ma.MaskedArray)
    assert dogs[:]["list"].dtype == object
    with pytest.raises(tfshard.UsageError, match="IS NULL. To choose records in Python"):
        dogs.filter("list > 1")


def test_a_view_of_a_subclass_is_of_that_subclass(ds):
    class Shifted(tfshard.Dataset):
        def __getitem__(self, key):
            return super().__getitem__(key)["id"] + self.shift

    ds.__class__, ds.shift = Shifted, 100
    assert ds.filter("id > 4").select([1])[0] == 106
    assert ds[0] == 100


def test_making_and_showing_views_reads_nothing(ds, folder, reads):
    chosen = [slice(5), slice(6), range(5), [1, 2], [2, 1], np.arange(99), np.arange(99)[::-1]]
    views = [*map(ds.select, chosen), ds.filter("id > 1"), ds.filter("id > 2").select(slice(-2))]
    texts, printed = list(map(repr, views)), str(views[-1])
    assert reads == []
    assert len(set(texts)) == len(views)
    expression = f"'{folder}' (train, 3,000 records).filter('id > 2')[:-2]"
    assert texts[-1] == f"<Dataset {expression}>"
    assert texts[5].endswith("[99 indices 06af2b323658babc]>")  # checkpoints hold it
    assert printed.startswith(f"Dataset of {expression}\nsplit:    train\nrecords:  not counted")
    assert printed.endswith("features: 2\n  id    int64\n  text  string")
    assert [repr(pickle.loads(pickle.dumps(view))) for view in views] == texts
    assert "records:  2,995, from 3 shards" in str(views[-1])


def test_a_first_pass_reads_each_record_once_and_on_no_other_thread(tmp_path, reads, monkeypatch):
    write_dataset(tmp_path, numbered(30_000))
    view, threads, block = tfshard.open(tmp_path).filter("id <> 9"), set(), IndexedRecords.block
    monkeypatch.setattr(
        IndexedRecords, "block", lambda *a: threads.add(threading.current_thread()) or block(*a)
    )
    sizes = [len(batch["id"]) for batch in view.batches(1000)]
    assert sizes == [1000] * 29 + [999]
    assert len(view) == 29_999
    assert sum(reads) == 30_000
    assert threads == {threading.current_thread()}


@pytest.mark.parametrize(
    "look",
    [
        lambda view: next(iter(view)),
        lambda view: view[3],
        lambda view: view[:10],
        lambda view: list(view.select(slice(10))),
        lambda view: view.select(range(10)).to_arrow(),
        lambda view: view.filter("id > 5")[0],
    ],
)
def test_a_look_at_the_first_matches_scans_no_further(ds, reads, look):
    assert len(look(ds.filter("id <> 300")))
    assert sum(reads) < COUNT / 5


def test_a_pass_after_a_first_look_takes_the_scan_over(ds, reads):
    view = ds.filter("id <> 300")
    assert view[:10]["id"].tolist() == list(range(10))
    assert ids(view) == [i for i in range(COUNT) if i != 300]
    assert sum(reads) < 1.1 * COUNT


def test_passes_on_several_threads_each_get_every_match(ds):
    view = ds.filter("text < 'row 25'")
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(ids, [view] * 4))
    assert found == [[i for i in range(COUNT) if f"{i} " < "25"]] * 4


def test_a_view_decodes_media_as_its_parent_does(tmp_path):
    from PIL import Image

    Image.new("L", (2, 1), 7).save(png := io.BytesIO(), "PNG")
    write_dataset(tmp_path, pa.record_batch({"id": [0, 1], "file": [b"broken", png.getvalue()]}))
    ds = tfshard.open(tmp_path, columns=["file"], decode={"file": "gray"})
    assert ds.filter("id = 1").select([-1])[0]["file"].tolist() == [[[7], [7]]]


def test_threads_share_one_scan_and_a_pickle_carries_it(ds, reads):
    view = ds.filter("id > 1")
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(len, [view] * 8)) == [COUNT - 2] * 8
    assert sum(reads) == COUNT
    copy = pickle.loads(pickle.dumps(ds.filter("id > 2")))
    assert sum(reads) == 2 * COUNT
    assert len(copy) == COUNT - 3
    assert sum(reads) == 2 * COUNT


def test_an_interrupted_scan_goes_on_where_it_was(ds, reads, monkeypatch):
    view, block = ds.filter("id <> 300"), IndexedRecords.block

    def interrupted(self, start, *arguments):
        if start:
            monkeypatch.setattr(IndexedRecords, "block", block)
            raise KeyboardInterrupt
        return block(self, start, *arguments)

    monkeypatch.setattr(IndexedRecords, "block", interrupted)
    with pytest.raises(KeyboardInterrupt):
        view[290]
    assert len(view) == COUNT - 1
    assert sum(reads) == COUNT
    assert ids(view) == [i for i in range(COUNT) if i != 300]


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_child_that_is_forked_during_a_scan_finishes_it(ds):
    view = ds.filter("id > 1")
    assert view[0]["id"] == 2
    check = f"assert view[:]['id'].tolist() == list(range(2, {COUNT}))"
    child = multiprocessing.get_context("fork").Process(target=exec, args=(check, {"view": view}))
    with reader_of(view).records._scanning():
        child.start()
    child.join(60)
    assert child.exitcode == 0


def test_damage_is_named_by_its_place_in_the_file(tmp_path):
    shard = write_dataset(tmp_path, numbered(30)).shards[1]
    path = tmp_path / shard.path
    path.write_bytes(flipped(path.read_bytes(), record_offsets(tmp_path, shard)[4] + 20))
    ds = tfshard.open(tmp_path)
    for view in (ds.select([3, 14]), ds.select(np.s_[::2]), ds.select(np.s_[9:]).filter("id < 0")):
        with pytest.raises(tfshard.DataError, match=f"{shard.path}, record 4, byte"):
            list(view)


def test_extents_follow_the_parents_files(ds):
    def extents(view):
        return reader_of(view).records.extents()

    assert extents(ds.select(slice(None))).bytes.tolist() == extents(ds).bytes.tolist()
    for view in (ds.select(np.s_[900:2000]), ds.select(range(-2100, -1000))):
        assert extents(view).records.tolist() == [100, 1000]
    assert extents(ds.select(np.s_[999::500])).records.tolist() == [1, 2, 2]
    assert extents(ds.select([0, 0, -1])).records.tolist() == [2, 1]
    assert extents(ds.select([-1, 0, 0])).records.tolist() == [3]
    large = ds.filter("id IN (22, 2023)")
    assert extents(large).records.tolist() == [1, 1]
    assert extents(large).bytes.sum() == pytest.approx(
        reader_of(large).records.block(0, 2).nbytes, abs=2
    )


@pytest.mark.filterwarnings("error::UserWarning")
def test_gzip_files_without_an_index_are_read_in_order_and_stay_whole(tmp_path):
    for at in range(2):
        records = [example(id=i, odd=i % 2) for i in range(500 * at, 500 * at + 500)]
        write(tmp_path / f"train-{at}.tfrecord.gz", records, gzip.compress)
    ds = tfshard.open(tmp_path, columns=["id"])
    wrong, view = ds.filter("even = 1"), ds.filter("odd = 1 AND id > 100")
    assert "features: not known yet" in str(view)
    assert list(view) == [{"id": i} for i in range(101, 1000, 2)]
    extents = reader_of(view).records.extents()
    assert list(extents.ranges(100)) == [(0, 200), (200, 450)]
    assert ids(ds.select(np.s_[::90])) == list(range(0, 1000, 90))
    with pytest.raises(tfshard.UsageError, match='filter names the column "even"'):
        len(wrong)


@pytest.mark.parametrize("sizes_at_once", [50, 1 << 19])
@pytest.mark.parametrize("allowed", [0, 1, 700, 2000])
def test_a_limit_is_asked_once_and_only_about_the_chosen(ds, monkeypatch, sizes_at_once, allowed):
    monkeypatch.setattr(dense_reads, "_SIZES_AT_ONCE", sizes_at_once)
    chosen, asked = np.flatnonzero(np.arange(COUNT) % 3), []
    records, whole = reader_of(ds.select(chosen)).records, reader_of(ds).records.take(chosen)
    block = records.block(0, COUNT, lambda sizes: asked.append(sizes.tolist()) or allowed)
    assert asked == [np.diff(whole.offsets).tolist()]
    assert block.data.tobytes() == whole.slice(0, allowed).data.tobytes()


def test_slices_and_ranges_of_a_billion_records_take_no_memory(ds, monkeypatch):
    monkeypatch.setattr(reader_of(ds).records, "_count", 10**9)
    tracemalloc.start()
    try:
        views = ds.select(np.s_[::-2]), ds.select(range(-(10**9), 10**9, 4))
        assert list(map(len, views)) == [10**9 // 2] * 2
        assert tracemalloc.get_traced_memory()[1] < 10**7
    finally:
        tracemalloc.stop()
    assert (views[0][-1]["id"], views[1][1]["id"]) == (1, 4)


@pytest.mark.parametrize("share", [0, 0.001, 0.3, 1])
def test_a_bitmap_ranks_and_selects_as_numpy_does(share):
    bits, bitmap = np.random.default_rng(1).random(100_352) < share, Bitmap()
    for part in np.split(bits, [0, 1, 511, 512, 1024, 1500, 70_000]):
        bitmap = bitmap.extended(part)
    pickled = pickle.dumps(bitmap)
    assert len(pickled) < len(bits) / 6
    bitmap, places = pickle.loads(pickled), np.flatnonzero(bits)
    assert (bitmap.size, bitmap.ones) == (len(bits), len(places))
    assert np.array_equal(bitmap.rank(np.arange(len(bits) + 1)), np.r_[0, bits.cumsum()])
    assert np.array_equal(bitmap.select(np.arange(len(places))), places)
    for start, stop in [(0, len(places)), (7, 8), (20, 90)] if share else ():
        assert np.array_equal(bitmap.select_range(start, stop), places[start:stop])


def test_a_selection_imports_no_heavy_library(folder):
    code = """
import sys, tfshard
list(tfshard.open(sys.argv[1]).select([3, 1]))
print({"pandas", "pyarrow.compute", "sqlglot", "apache_beam"} & set(sys.modules))
"""
    assert python(code, folder).strip() == "set()"
