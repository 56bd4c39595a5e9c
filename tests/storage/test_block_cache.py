"""The cache's folder, without a store: its size, its locks, and what a kill or damage leaves."""

import errno
import itertools
import multiprocessing
import os
import random
import shutil
import signal
import stat
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.foreign import flipped
from tfshard.storage.cache import ledger
from tfshard.storage.cache.block_cache import CacheSettings, block_cache
from tfshard.storage.cache.block_files import (
    BLOCK_BYTES,
    FOLDERS_BYTES,
    KEY_BYTES,
    PAGE_BYTES,
    disk_bytes,
)

FORK = multiprocessing.get_context("fork")
SIZE = 20_000


def key(number):
    return number.to_bytes(KEY_BYTES)


def content(number, size=SIZE):
    return random.Random(number).randbytes(size)


def room_for(blocks):
    return FOLDERS_BYTES + blocks * disk_bytes(SIZE) + 4000


def add(folder, numbers, limit=10**9, user=1):
    for number in numbers:
        settings = CacheSettings(str(folder), limit, user)
        block_cache(str(folder)).add(key(number), memoryview(content(number)), settings)


def has(folder, number, user=1):
    parts = block_cache(str(folder)).read(key(number), [range(SIZE)], user)
    assert parts is None or parts[0] == content(number)
    return parts is not None


def epoch(folder, numbers, limit, user):
    """Reads the blocks, adds those that are missing, and returns the count of hits."""
    hits = 0
    for number in numbers:
        hits += (hit := has(folder, number, user))
        add(folder, [] if hit else [number], limit, user)
    return hits


def own(folder):
    return folder / f"_tfshard-cache-{os.geteuid()}"


def blocks(folder):
    return sorted(own(folder).glob("?/*"), key=lambda path: path.name)


def bytes_in(folder):
    return sum(path.lstat().st_size for path in folder.rglob("*") if path.is_file())


def in_child(function, *arguments):
    child = FORK.Process(target=function, args=arguments)
    child.start()
    child.join(60)
    return child.exitcode


def test_the_least_recently_used_blocks_make_room_for_an_epoch_that_fits(tmp_path):
    epoch(tmp_path, range(60), room_for(40), user=1)
    wanted = [*range(100, 110), *range(30), *range(100, 110)]
    epoch(tmp_path, wanted, room_for(40), user=2)
    assert epoch(tmp_path, wanted, room_for(40), user=2) == len(wanted)
    assert len(blocks(tmp_path)) == 40


def test_epochs_in_order_over_more_than_fits_still_get_hits(tmp_path):
    hits = [epoch(tmp_path, range(100), room_for(80), user=1) for _ in range(4)]
    assert sum(hits[1:]) > 60
    assert bytes_in(tmp_path) <= room_for(80)


def test_a_smaller_size_shrinks_the_cache_and_its_ledger(tmp_path):
    add(tmp_path, range(50))
    block_cache(str(tmp_path)).prepare(CacheSettings(str(tmp_path), room_for(5), 2))
    assert [number for number in range(50) if has(tmp_path, number)] == list(range(45, 50))
    add(tmp_path, [50], limit=FOLDERS_BYTES + disk_bytes(SIZE) + 200)
    assert has(tmp_path, 50) and (own(tmp_path) / "ledger").stat().st_size < 200


def test_a_small_range_reads_one_page(tmp_path, monkeypatch):
    cache, data = block_cache(str(tmp_path)), content(0, BLOCK_BYTES)
    cache.add(key(0), memoryview(data), CacheSettings(str(tmp_path), 10**9, 1))
    sizes, pread = [], os.pread
    monkeypatch.setattr(os, "pread", lambda *given: sizes.append(given[1]) or pread(*given))
    spans = [range(100_000, 100_100), range(100_200, 100_300)]
    assert cache.read(key(0), spans, 1) == [data[s.start : s.stop] for s in spans]
    assert PAGE_BYTES <= sum(sizes) < PAGE_BYTES + 200


@pytest.mark.parametrize(
    "spoil",
    [
        lambda data, other: b"",
        lambda data, other: data[:-1],
        lambda data, other: data[: 100 + PAGE_BYTES],
        lambda data, other: other,
        lambda data, other: data[:36] + other[36:],
        *(lambda data, other, at=at: flipped(data, at) for at in (0, 9, 32, 37, 100, SIZE)),
    ],
)
def test_a_damaged_block_is_missing_until_it_is_added_again(tmp_path, spoil):
    add(tmp_path, range(3))
    first, second, _ = blocks(tmp_path)
    first.write_bytes(spoil(first.read_bytes(), second.read_bytes()))
    assert not has(tmp_path, 0)
    add(tmp_path, [0])
    add(tmp_path, [3, 4], room_for(3), user=2)
    assert [number for number in range(5) if has(tmp_path, number)] == [0, 3, 4]
    assert len(blocks(tmp_path)) == 3


@pytest.mark.parametrize(
    "spoil", [None, lambda data: data[:60], lambda data: flipped(data, 13), lambda data: b"x" * 999]
)
def test_blocks_do_not_outlive_a_lost_ledger(tmp_path, spoil):
    add(tmp_path, range(10))
    path = own(tmp_path) / "ledger"
    path.write_bytes(spoil(path.read_bytes())) if spoil else path.unlink()
    add(tmp_path, range(10, 30), room_for(10))
    assert len(blocks(tmp_path)) == 10 and has(tmp_path, 29)


def test_a_restart_removes_the_blocks_whose_slots_were_lost(tmp_path, monkeypatch):
    add(tmp_path, range(3))
    flushed = (own(tmp_path) / "ledger").read_bytes()
    add(tmp_path, range(3, 6))
    (own(tmp_path) / "ledger").write_bytes(flushed)
    monkeypatch.setattr(ledger, "_this_boot", lambda: 7)
    add(tmp_path, [6])
    assert [int(path.name, 16) for path in blocks(tmp_path)] == [0, 1, 2, 6]


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGINT])
def test_the_count_is_right_after_a_signal_at_any_step(tmp_path, how):
    def work(folder, step):
        steps = itertools.count()

        def striking(function):
            def call(*arguments, **options):
                if next(steps) == step:
                    signal.raise_signal(how)
                return function(*arguments, **options)

            return call

        signal.signal(signal.SIGINT, signal.default_int_handler)
        for name in ("pwrite", "unlink", "mkdir", "ftruncate"):
            setattr(os, name, striking(getattr(os, name)))
        try:
            add(folder, [0, 1, 2, 2], room_for(2))
        except KeyboardInterrupt:
            add(folder, [3], room_for(2))  # no lock is left behind in this process either
            os._exit(3)

    for step in itertools.count():
        folder = tmp_path / str(step)
        if (code := in_child(work, folder, step)) == 0:
            break
        assert code == (3 if how == signal.SIGINT else -how)
        assert sum(has(folder, number) for number in range(4)) <= len(blocks(folder)) <= 2
        add(folder, [10, 11], room_for(2), user=2)
        assert [int(path.name, 16) for path in blocks(folder)] == [10, 11]
    assert step > 30


def test_processes_and_threads_together_keep_to_the_size(tmp_path):
    def read(seed):
        numbers = random.Random(seed).choices(range(60), k=60)
        epoch(tmp_path, numbers, room_for(12), user=seed)
        with block_cache(str(tmp_path))._current_ledger()._locked():
            assert bytes_in(tmp_path) <= room_for(12)

    def work(first):
        with ThreadPoolExecutor(3) as pool:
            list(pool.map(read, range(first, first + 3)))

    children = [FORK.Process(target=work, args=(first,)) for first in (0, 10, 20)]
    for child in children:
        child.start()
    for child in children:
        child.join(60)
    assert [child.exitcode for child in children] == [0, 0, 0]
    add(tmp_path, range(100, 112), room_for(12), user=99)
    assert [int(path.name, 16) for path in blocks(tmp_path)] == list(range(100, 112))


def claimable(folder, numbers):
    with block_cache(str(folder)).claiming(numbers) as taken:
        return taken


def test_a_claim_holds_against_threads_and_children(tmp_path):
    def check():
        assert claimable(tmp_path, [4, 5, 6, 7]) == [4, 7]

    with block_cache(str(tmp_path)).claiming([5, 6]), ThreadPoolExecutor(1) as pool:
        pool.submit(check).result()
        assert in_child(check) == 0
    assert claimable(tmp_path, [5, 6]) == [5, 6]


def test_a_killed_process_leaves_no_lock_though_its_child_lives(tmp_path):
    reading, writing = os.pipe()

    def hold():
        cache = block_cache(str(tmp_path))
        with cache.claiming([5]), cache._current_ledger()._locked():
            if os.fork() == 0:
                os.close(writing)
                os.read(reading, 1)
                os._exit(0)
            signal.raise_signal(signal.SIGKILL)

    if (pid := os.fork()) == 0:
        try:
            hold()
        finally:
            os._exit(1)
    try:
        assert os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) == -signal.SIGKILL
        assert claimable(tmp_path, [5]) == [5]
        add(tmp_path, [0])
        assert has(tmp_path, 0)
    finally:
        os.close(writing)
        os.close(reading)


def test_a_ledger_that_stays_locked_is_a_warning(tmp_path, monkeypatch):
    def give_up():
        with pytest.warns(UserWarning, match="another process keeps it locked"):
            add(tmp_path, [0])

    monkeypatch.setattr(ledger, "_LOCK_SECONDS", 0)
    with block_cache(str(tmp_path))._current_ledger()._locked():
        assert in_child(give_up) == 0


@pytest.mark.filterwarnings("error")
def test_a_folder_that_is_removed_is_made_again(tmp_path):
    folder = tmp_path / "a/b"
    add(folder, range(3))
    shutil.rmtree(tmp_path / "a")
    assert not has(folder, 0)
    add(folder, range(3, 9), room_for(4))
    assert len(blocks(folder)) == 4 and has(folder, 8)


def test_a_ledger_that_was_removed_leaves_no_block_that_its_successor_lacks(tmp_path):
    removed = block_cache(str(tmp_path))._current_ledger()
    add(tmp_path, [0])
    shutil.rmtree(own(tmp_path))
    add(tmp_path, [1])
    removed.add(key(2), memoryview(content(2)), 1, room_for(5))
    assert [int(path.name, 16) for path in blocks(tmp_path)] == [1]


def test_only_its_own_files_are_removed_and_no_link_is_followed(tmp_path):
    folder, precious = tmp_path / "cache", tmp_path / "precious"
    add(folder, range(3))
    theirs = [precious, folder / "ledger", own(folder) / "0/notes", own(folder) / "0" / ("a0" * 24)]
    for path in theirs:
        path.write_text("mine")
    (link := own(folder) / "1" / key(1).hex()).unlink()
    link.symlink_to(precious)
    add(folder, range(20), room_for(2))
    (own(folder) / "ledger").unlink()
    add(folder, [20], room_for(2))
    assert [path.read_text() for path in theirs] == ["mine"] * 4


@pytest.mark.parametrize("name", ["", "0", "ledger"])
def test_a_link_in_place_of_its_folders_or_ledger_is_not_followed(tmp_path, name):
    (theirs := tmp_path / "theirs" / key(0).hex()).parent.mkdir()
    theirs.write_text("mine")
    (link := own(tmp_path) / name).parent.mkdir(exist_ok=True)
    link.symlink_to(theirs if name == "ledger" else theirs.parent)
    with pytest.warns(UserWarning, match="cannot write to the cache"):
        add(tmp_path, [0])
    assert list(theirs.parent.iterdir()) == [theirs] and theirs.read_text() == "mine"


def test_only_its_user_may_read_it(tmp_path):
    add(tmp_path, range(3))
    modes = {stat.S_IMODE(path.stat().st_mode) for path in tmp_path.rglob("*")}
    assert modes == {0o700, 0o600}


@pytest.mark.parametrize("code", [errno.ENOSPC, errno.EROFS])
def test_a_disk_that_cannot_be_written_warns_once_and_serves_what_it_has(
    tmp_path, monkeypatch, code
):
    def refuse(*arguments):
        raise OSError(code, os.strerror(code))

    add(tmp_path, [0])
    monkeypatch.setattr(os, "pwrite", refuse)
    monkeypatch.setattr("tfshard.storage.cache.block_cache._PAUSE_SECONDS", 0)
    with pytest.warns(UserWarning, match=os.strerror(code)) as caught:
        add(tmp_path, [1, 2])
    assert len(caught) == 1 and has(tmp_path, 0) and not has(tmp_path, 1)
    monkeypatch.undo()
    add(tmp_path, [1])
    assert has(tmp_path, 1)


def test_a_claim_holds_in_its_own_folder_alone(tmp_path):
    one, other = (block_cache(str(tmp_path / name)) for name in "ab")
    with one.claiming([5, 6]), one.claiming([6, 7]) as same, other.claiming([6, 7]) as apart:
        assert (same, apart) == ([7], [6, 7])
