"""What every kind of store has to do alike."""

import multiprocessing
import pickle
import random
import threading
from concurrent.futures import ThreadPoolExecutor

import crc32c
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tfshard.errors import ChangedError, NotFoundError
from tfshard.storage import natural_key, normalize

DATA = random.Random(0).randbytes(3_000_000)


@pytest.fixture
def url(place):
    place.store.write_bytes(f"{place.root}/data", DATA, durable=False)
    return f"{place.root}/data"


def test_stat_tells_files_from_folders_and_from_nothing(place):
    store, root = place.store, place.root
    place.fill("a/file")
    assert store.stat(f"{root}/a/file").size == 6
    assert [store.stat(f"{root}/{name}") for name in ("a", "b", "a/fil")] == [None] * 3
    folders = [store.is_folder(f"{root}/{name}") for name in ("a", "b", "a/file")]
    assert folders == [True, False, False]


def test_a_listing_gives_the_version_that_stat_gives(place, url):
    (listed,) = place.store.list(place.root)[0]
    assert listed.version == place.store.stat(url).version
    assert place.store.read_bytes(listed) == DATA


def test_listings_are_in_natural_order(place):
    names = ["a", "p-2", "p-3/x-9", "p-3/x-10/z", "p-3.csv", "p-10", "p-11/y"]
    place.fill(*reversed(names))
    files, folders = place.store.list(place.root)
    assert place.below(file.url for file in files) == ["a", "p-2", "p-3.csv", "p-10"]
    assert place.below(folders) == ["p-3", "p-11"]
    assert place.files() == names == sorted(names, key=natural_key)


def test_a_missing_folder_or_a_file_lists_as_empty(place):
    place.fill("file")
    for name in ("nothing", "file"):
        assert place.store.list(f"{place.root}/{name}") == ([], [])
        assert list(place.store.walk(f"{place.root}/{name}")) == []


def test_a_walk_stays_out_of_refused_folders(place):
    place.fill("_index/a", "b/_index/c", "b/d")
    assert place.files(enter=lambda folder: not folder.endswith("_index")) == ["b/d"]


def test_a_listing_sees_what_another_store_wrote(place):
    place.fill("a")
    assert place.files() == ["a"]
    pickle.loads(pickle.dumps(place.store)).write_bytes(f"{place.root}/b", b"")
    assert place.files() == ["a", "b"]


def test_a_glob_gives_its_matches_in_natural_order(place):
    place.fill("p-10.csv", "p-2.csv", ".hidden.csv", "x.json", "d1/a.csv", "d1/e/b.csv", "d2/a.csv")
    cases = {
        "*.csv": ["p-2.csv", "p-10.csv"],
        "p-?.csv": ["p-2.csv"],
        "d*": ["d1", "d2"],
        "d[2-9]/a.csv": ["d2/a.csv"],
        "*/a.csv": ["d1/a.csv", "d2/a.csv"],
        "**/*.csv": ["d1/a.csv", "d1/e/b.csv", "d2/a.csv", "p-2.csv", "p-10.csv"],
        "**/e/*": ["d1/e/b.csv"],
        "d1/**": ["d1/a.csv", "d1/e", "d1/e/b.csv"],
        ".*": [".hidden.csv"],
        "x.json": ["x.json"],
        "*.parquet": [],
        "nothing/*": [],
    }
    assert {p: place.below(place.store.glob(f"{place.root}/{p}")) for p in cases} == cases


def test_a_name_that_exists_is_not_a_pattern(place):
    place.fill("run[1]/a.csv", "run1/b.csv", "x[1].csv", "x1.csv")
    assert place.below(place.store.glob(f"{place.root}/x[1].csv")) == ["x[1].csv"]
    assert place.below(place.store.glob(f"{place.root}/run[1]/*.csv")) == ["run[1]/a.csv"]


def test_awkward_names_stay_as_they_are(place):
    names = ["a b", "a+b", "a%20b", "a#1", "a?x=1", "a&b", "{a}", "é/日本", "day=1/[a]*"]
    place.fill(*names)
    assert sorted(place.files()) == sorted(names)
    urls = [normalize(f"{place.root}/{name}") for name in names]
    assert place.store.read_many(urls) == [name.encode() for name in names]
    place.store.delete(urls)
    assert place.files() == []


def test_reads_are_clipped_to_the_file(place, url):
    end = len(DATA)
    spans = [(0, 1), (5, 5), (9, 3), (end - 4, end + 9), (end, end + 1), (end + 5, end + 9)]
    spans += [(2_000_000, 2_000_100), (100, 300), (0, 200), (100, 300)]
    with place.store.open(url) as file:
        assert [file.read(*span) for span in spans] == [DATA[a:b] for a, b in spans]
        starts, stops = np.array(spans, np.uint64).T
        assert file.read_ranges(starts, stops) == [DATA[a:b] for a, b in spans]
        numbers = np.zeros(4, np.uint32)
        assert file.read_into(end - 10, memoryview(numbers)) == 10
        assert numbers.tobytes() == DATA[-10:] + bytes(6)


def test_a_stream_acts_as_a_file_of_its_range(place, url):
    chance, expected = random.Random(1), DATA[1000:2_900_000]
    with place.store.open(url) as file, file.stream(1000, 2_900_000) as stream:
        assert b"".join(iter(lambda: stream.read(70_001), b"")) == expected
        for _ in range(12):
            at, count = chance.randrange(len(expected) + 99), chance.choice([1, 999, 1_500_000])
            assert stream.seek(at) == at
            assert stream.read(count) == expected[at : at + count]
        stream.seek(-5, 2)
        assert (stream.read(), stream.tell()) == (expected[-5:], len(expected))


def test_pyarrow_writes_and_reads_through_the_store(place):
    table, url = pa.table({"n": range(1000)}), f"{place.root}/t.parquet"
    with place.store.create(url) as writer:
        pq.write_table(table, pa.PythonFile(writer, mode="w"))
    with place.store.open(url) as file:
        assert pq.ParquetFile(file.arrow()).read() == table


def test_an_empty_file_is_a_file(place):
    url = f"{place.root}/empty"
    place.store.write_bytes(url, b"")
    assert place.store.read_many([url, place.store.stat(url)]) == [b"", b""]
    assert place.store.open(url).stream().read() == b""


def test_a_missing_file_is_named(place, url):
    gone = f"{place.root}/gone"
    for read in (place.store.open, place.store.read_bytes):
        with pytest.raises(NotFoundError, match="gone: no such file"):
            read(gone)
    error, data = place.store.read_many([gone, url])
    assert isinstance(error, NotFoundError) and data == DATA


def test_a_replaced_file_is_never_read_as_the_old_one(place, url):
    info = place.store.stat(url)
    with place.store.open(info) as file:
        file.check()
        place.store.write_bytes(url, DATA[::-1])
        with pytest.raises(ChangedError, match="data: the file changed"):
            file.check()
    with pytest.raises(ChangedError):
        place.store.open(info).read(0, 10)
    assert isinstance(place.store.read_many([info])[0], ChangedError)


def test_a_deleted_file_fails_its_check(place, url):
    with place.store.open(url) as file:
        place.store.delete([url])
        with pytest.raises(ChangedError):
            file.check()


@pytest.mark.parametrize("size", [10, 5 << 20, 10 << 20])
def test_a_file_appears_only_when_it_is_whole(place, size, small_parts):
    url, data = f"{place.root}/new/file", (DATA * 4)[:size]
    with place.store.create(url, checksum=True) as writer:
        buffer = bytearray(data[:7])
        writer.write(buffer)
        buffer[:] = bytes(7)
        writer.write(np.frombuffer(data[7:], np.uint8))
        assert place.store.stat(url) is None
    assert (writer.size, writer.crc32c) == (size, crc32c.crc32c(data))
    assert place.store.read_bytes(place.store.stat(url)) == data
    assert place.files() == ["new/file"]


@pytest.mark.parametrize("size", [10, 6 << 20])
def test_a_failed_write_leaves_the_earlier_file(place, size, small_parts):
    place.fill("file")
    with pytest.raises(KeyboardInterrupt), place.store.create(f"{place.root}/file") as writer:
        writer.write(bytes(size))
        raise KeyboardInterrupt
    assert place.files() == ["file"]
    assert place.store.read_bytes(f"{place.root}/file") == b"file"


def test_a_swap_needs_the_version_that_it_expects(place):
    store, url = place.store, f"{place.root}/new/manifest"
    assert store.can_swap(url) and store.read_versioned(url) is None
    assert store.swap(url, b"1", None)
    assert not store.swap(url, b"x", None)
    first = store.read_versioned(url)[1]
    assert store.swap(url, b"2", first)
    assert store.swap(url, b"2", first) and store.swap(url, b"2", None)  # repeats
    assert not store.swap(url, b"x", first)
    data, second = store.read_versioned(url)
    assert (data, place.files()) == (b"2", ["new/manifest"])
    store.delete([url])
    assert not store.swap(url, b"x", second)
    assert place.files() == []


def test_of_racing_swaps_one_wins(place):
    url, token, barrier = f"{place.root}/manifest", None, threading.Barrier(6)

    def race(data):
        barrier.wait()
        return place.store.swap(url, data, token)

    with ThreadPoolExecutor(6) as pool:
        for turn in range(4):
            offers = [f"{turn} {racer}".encode() for racer in range(6)]
            won = [data for data, ok in zip(offers, pool.map(race, offers), strict=True) if ok]
            held, token = place.store.read_versioned(url)
            assert won == [held]


def test_delete_and_prune_take_only_what_they_are_given(place):
    store, root = place.store, place.root
    place.fill("work/a/b/1", "work/c/2", "work/c/22")
    store.delete([f"{root}/work/a/b/1", f"{root}/work/c/2", f"{root}/never"])
    store.prune(f"{root}/work")
    store.prune(f"{root}/never")
    assert place.files() == ["work/c/22"]
    assert not store.is_folder(f"{root}/work/a")


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_store_and_its_open_files_survive_a_fork(place, url):
    file = place.store.open(url)

    def read():
        assert file.read_ranges([0, 2_000_000], [3, 2_000_003]) == [DATA[:3], DATA[2_000_000:][:3]]
        assert place.store.read_many([url, url]) == [DATA, DATA]

    read()
    child = multiprocessing.get_context("fork").Process(target=read, daemon=True)
    child.start()
    child.join(60)
    assert child.exitcode == 0
    read()
