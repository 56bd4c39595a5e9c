import gzip
import multiprocessing
import pickle
import zlib
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest

import tfshard
from support.foreign import HTML_PAGE, LFS_POINTER, example, flipped, framed, write
from tfshard.checks.verify import verify
from tfshard.errors import ChangedError, DataError, UsageError
from tfshard.reader import unindexed, unindexed_records
from tfshard.reader.dataset import reader_of
from tfshard.storage import Store

pytestmark = pytest.mark.filterwarnings("ignore:.*without flush points")


def numbered(start, stop):
    return [example(id=i, text=b"x" * (i % 7)) for i in range(start, stop)]


def head_ids(ds, start, count):
    batches = reader_of(ds).head_batches(start, count)
    return [row["id"] for batch in batches for row in batch.to_pylist()]


@pytest.fixture
def folder(tmp_path):
    write(tmp_path / "part-1", numbered(0, 30))
    write(tmp_path / "part-2", [])
    write(tmp_path / "part-3", numbered(30, 60), gzip.compress)
    write(tmp_path / "part-10", numbered(60, 100), zlib.compress)
    return tmp_path


def test_a_folder_of_any_compressions_reads_as_one_dataset(folder):
    before = {path: path.stat().st_mtime_ns for path in [folder, *folder.iterdir()]}
    ds = tfshard.open(folder)
    assert (len(ds), ds.manifest, ds.schema.names) == (100, None, ["id", "text"])
    assert ds[-1] == {"id": 99, "text": "x"}
    assert ds[25:65]["id"].tolist() == list(range(25, 65))
    assert [row["id"] for row in ds] == list(range(100))
    wanted = np.random.default_rng(0).integers(0, 100, 300)
    assert ds.take(wanted)["id"].tolist() == wanted.tolist()
    assert ds.take([])["id"].tolist() == []
    assert {path: path.stat().st_mtime_ns for path in [folder, *folder.iterdir()]} == before


def test_random_reads_in_a_compressed_file_come_with_a_note(folder):
    ds = tfshard.open(folder)
    with pytest.warns(UserWarning, match="tfshard convert .* --compression gzip"):
        ds.take([31, 50])


def test_open_and_head_read_no_further_than_they_must(tmp_path):
    data = framed([example(id=i, pad=bytes(1000)) for i in range(2000)])
    (tmp_path / "a.tfrecord").write_bytes(flipped(data, 100_000))
    (tmp_path / "b.tfrecord").write_bytes(LFS_POINTER)
    ds = tfshard.open(tmp_path)
    assert head_ids(ds, 2, 3) == [2, 3, 4]
    with pytest.raises(DataError, match=r"a.tfrecord, record 9\d, byte 99,"):
        len(ds)


def test_head_goes_on_through_files_and_stops_at_the_end(folder):
    ds = tfshard.open(folder)
    assert head_ids(ds, 28, 34) == list(range(28, 62))
    assert head_ids(ds, 98, 5) == [98, 99]
    assert head_ids(ds, 100, 5) == []
    assert not reader_of(ds).records.is_scanned


def test_a_long_head_reads_its_file_once(tmp_path, monkeypatch):
    ds = tfshard.open(write(tmp_path / "a.tfrecord", numbered(0, 5000)))
    opened, real_open = [], Store.open
    monkeypatch.setattr(Store, "open", lambda *call: opened.append(call) or real_open(*call))
    assert head_ids(ds, 10, 4000) == list(range(10, 4010))
    assert len(opened) == 1


def test_one_scan_serves_threads_and_pickles(folder, monkeypatch):
    calls = []
    monkeypatch.setattr(
        unindexed_records, "occasional_progress", lambda _: lambda *at: calls.append(at)
    )
    records = unindexed.open_unindexed(Store(), str(folder))
    with ThreadPoolExecutor(4) as pool:
        blocks = list(pool.map(lambda i: records.block(i, i + 1), range(100)))
    assert [block.record(0) for block in blocks] == numbered(0, 100)
    total = sum(path.stat().st_size for path in folder.iterdir())
    assert calls == sorted(calls)
    assert calls[-1] == (total, total)
    copy = pickle.loads(pickle.dumps(records))
    (folder / "part-10").unlink()  # another scan would fail
    assert (copy.count(), copy.block(31, 32).record(0)) == (100, numbered(31, 32)[0])


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_process_reads_on_its_own(folder):
    ds = tfshard.open(folder)
    assert ds[40]["id"] == 40
    context = multiprocessing.get_context("fork")
    answers = context.SimpleQueue()
    child = context.Process(target=lambda: answers.put(ds[41]["id"]))
    child.start()
    child.join()
    assert (child.exitcode, answers.get(), ds[42]["id"]) == (0, 41, 42)


@pytest.mark.parametrize("max_bytes", [1, 300, 1 << 30])
def test_ranges_cover_all_records_in_about_the_size_asked(folder, max_bytes):
    records = reader_of(tfshard.open(folder)).records
    spans = list(replace(records.extents(), seekable=True).ranges(max_bytes))
    assert [i for start, stop in spans for i in range(start, stop)] == list(range(100))
    assert all(0 < records.block(*span).nbytes <= max_bytes + 60 for span in spans)


def test_compressed_files_are_not_cut_into_ranges(folder):
    extents = reader_of(tfshard.open(folder)).records.extents()
    assert list(extents.ranges(1)) == [(0, 30), (30, 60), (60, 100)]


def test_a_file_that_changes_after_the_scan_is_an_error(folder):
    ds = tfshard.open(folder)
    assert ds[0]["id"] == 0
    write(folder / "part-1", numbered(7, 37))
    with pytest.raises(ChangedError, match="part-1"):
        ds[0]


def test_splits_are_not_mixed_but_share_a_schema(tmp_path):
    write(tmp_path / "train-0", [example(x=[1, 2]), example(x=1)])
    write(tmp_path / "test-0", [example(x=3)])
    with pytest.raises(UsageError, match=r'2 splits.*"test", "train"'):
        tfshard.open(tmp_path)
    with pytest.raises(UsageError, match='no split "dev"'):
        tfshard.open(tmp_path, split="dev")
    assert tfshard.open(tmp_path, split="test").to_arrow().to_pylist() == [{"x": [3]}]


def test_two_kinds_stop_decoding_but_not_counting(tmp_path):
    path = write(tmp_path / "a", [example(x=1, y=1), example(x=1.5, y=2)])
    ds = tfshard.open(path)
    assert (len(ds), ds.record(1)) == (2, example(x=1.5, y=2))
    with pytest.raises(DataError, match='record 1, feature "x": found float_list'):
        ds[0]
    assert tfshard.open(path, columns=["y"])[1] == {"y": 2}


def test_notes_reach_the_user(tmp_path):
    write(tmp_path / "a-00000-of-00002", [b"plain text"])
    (tmp_path / "_SUCCESS").touch()
    with pytest.warns(UserWarning) as caught:
        assert tfshard.open(tmp_path)[0] == {"record": b"plain text"}
    told = " ".join(str(warning.message) for warning in caught)
    assert all(part in told for part in ("_SUCCESS", "Missing: 00001", "not tf.train.Examples"))


def test_describe_gives_each_file_and_suggests_an_index(folder):
    described = unindexed.describe(Store(), str(folder))
    assert [(file.records, file.compression) for file in described.files] == [
        (30, "none"),
        (0, "none"),
        (30, "gzip"),
        (40, "zlib"),
    ]
    assert described.schema.names == ["id", "text"]
    assert f"tfshard index {folder}" in described.notes[-1]


def test_verify_lists_all_the_damage(folder):
    assert (verify(folder).records, verify(folder).problems) == (100, [])
    data = framed([b"%024d" % i for i in range(10)])
    (folder / "part-1").write_bytes(flipped(flipped(data, 41), 220)[:-1])
    (folder / "part-2").write_bytes(HTML_PAGE)
    (folder / "part-3").write_bytes((folder / "part-3").read_bytes()[:-8])
    verdict = verify(folder)
    assert [problem.split(": ")[0].removeprefix(f"{folder}/") for problem in verdict.problems] == [
        "part-1, record 1, byte 40",
        "part-1, record 5, byte 200",
        "part-1, record 9, byte 360",
        "part-2, record 0, byte 0",
        f"part-3, record 30, byte {len(framed(numbered(30, 60))):,} once decompressed",
    ]
    assert verdict.records == 7 + 30 + 40
    assert "an HTML page" in verify(folder, quick=True).problems[0]


def test_a_folder_that_lacks_a_member_of_its_set_does_not_verify(tmp_path):
    write(tmp_path / "a-00000-of-00002", [b"a"])
    assert "Missing: 00001" in verify(tmp_path).problems[0]
    assert verify(tmp_path / "a-00000-*").problems == []


def test_files_on_another_store_read_the_same(folder):
    store, url = Store(), f"memory://{folder.name}"
    for path in folder.iterdir():
        store.write_bytes(f"{url}/{path.name}", path.read_bytes())
    assert tfshard.open(url).take([99, 3, 31, 7])["id"].tolist() == [99, 3, 31, 7]
    assert verify(f"{url}/part-*").records == 100
