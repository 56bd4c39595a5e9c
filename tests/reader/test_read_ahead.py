"""A pass decodes one block ahead on a thread, and behaves as if it did not."""

import multiprocessing
import os
import subprocess
import sys
import threading
from itertools import islice

import numpy as np
import pyarrow as pa
import pytest

import tfshard
from support.datasets import record_offsets, write_dataset
from support.foreign import flipped
from tfshard.errors import DataError
from tfshard.reader import read_ahead, record_ranges, windows
from tfshard.reader.dataset import reader_of
from tfshard.reader.dataset_reader import DatasetReader
from tfshard.reader.epochs import EpochPlan

COUNT = 3000
PASSES = {
    "rows": lambda ds: ([row["id"]] for row in ds),
    "batches": lambda ds: (batch["id"].tolist() for batch in ds.batches(50)),
    "shuffled": lambda ds: (batch["id"].tolist() for batch in ds.batches(50, shuffle=True)),
    "arrow_batches": lambda ds: (batch["id"].to_pylist() for batch in ds.arrow_batches()),
}


@pytest.fixture(autouse=True)
def two_cores(monkeypatch):
    monkeypatch.setattr(record_ranges, "_LOCAL_BYTES", 200_000)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0, 1}, raising=False)


@pytest.fixture
def manifest(tmp_path):
    return write_dataset(tmp_path, pa.record_batch({"id": range(COUNT), "x": [bytes(999)] * COUNT}))


@pytest.fixture
def ds(tmp_path, manifest):
    with tfshard.open(tmp_path) as dataset:
        yield dataset


def running():
    return [thread for thread in threading.enumerate() if thread.name == "tfshard-decode"]


def pin_to_one_core(monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0})


@pytest.fixture
def decodes(monkeypatch):
    """The thread and the number of records of each decoded block."""
    noted, decode = [], tfshard.codec._core.decode

    def noting(data, offsets, *rest):
        noted.append((threading.current_thread().name, len(offsets) - 1))
        return decode(data, offsets, *rest)

    monkeypatch.setattr(tfshard.codec._core, "decode", noting)
    return noted


@pytest.fixture
def held_pass(ds, monkeypatch):
    """A pass after 100 records, whose thread is in a block until shortly after the test goes on."""
    entered, may_go_on, decode = threading.Event(), threading.Event(), DatasetReader.decode_mixed

    def held(*arguments):
        if threading.current_thread() in running():
            entered.set()
            assert may_go_on.wait(60)
        return decode(*arguments)

    monkeypatch.setattr(DatasetReader, "decode_mixed", held)
    batches = PASSES["batches"](ds)
    assert next(batches) + next(batches) == list(range(100))
    assert entered.wait(60)
    threading.Timer(0.2, may_go_on.set).start()
    return batches


@pytest.mark.parametrize("way", PASSES)
def test_one_core_gives_the_same_with_no_thread(ds, way, decodes, monkeypatch):
    found = list(PASSES[way](ds))
    assert sorted(np.concatenate(found)) == list(range(COUNT))
    assert sum(count for name, count in decodes if name == "tfshard-decode") > COUNT / 2
    assert not running()
    decodes.clear()
    pin_to_one_core(monkeypatch)
    assert list(PASSES[way](ds)) == found
    assert {name for name, _ in decodes} == {threading.current_thread().name}


def test_a_pass_is_one_block_ahead_at_most(ds, decodes):
    aheads = []
    for done, _ in enumerate(ds.arrow_batches(), 1):
        read_ahead.wait_for_threads()
        aheads.append(len(decodes) - done)
    assert (aheads[0], max(aheads)) == (0, 1)


@pytest.mark.parametrize("way", PASSES)
def test_an_error_comes_after_the_same_records(tmp_path, manifest, way, monkeypatch):
    shard = manifest.shards[-1]
    path = tmp_path / shard.path
    path.write_bytes(flipped(path.read_bytes(), record_offsets(tmp_path, shard)[500] + 100))

    def outcome():
        seen = []
        with pytest.raises(DataError, match="record 500") as caught:
            seen.extend(PASSES[way](tfshard.open(tmp_path)))
        return seen, str(caught.value)

    found = outcome()
    assert found[0] and not running()
    pin_to_one_core(monkeypatch)
    assert outcome() == found


def test_a_dropped_pass_leaves_no_thread(held_pass, decodes):
    (thread,) = running()
    held_pass.close()
    thread.join(60)
    assert len(decodes) == 1 and not running()


def test_closing_waits_for_the_thread_and_the_pass_can_go_on(ds, held_pass):
    ds.close()
    assert not running()
    assert np.concatenate(list(held_pass)).tolist() == list(range(100, COUNT))


def test_a_pass_goes_on_in_both_processes_after_a_fork(held_pass):
    def finish():
        assert np.concatenate(list(held_pass)).tolist() == list(range(100, COUNT))

    child = multiprocessing.get_context("fork").Process(target=finish, daemon=True)
    child.start()
    finish()
    child.join(60)
    assert child.exitcode == 0


def test_a_fork_lets_the_thread_that_it_waits_for_use_a_pool():
    code = """
import faulthandler, os, threading, types
from tfshard.reader import read_ahead
from concurrent.futures import ThreadPoolExecutor

faulthandler.dump_traceback_later(20, exit=True)
read_ahead.has_second_core = lambda: True
is_forking, wait = threading.Event(), read_ahead.wait_for_threads
read_ahead.wait_for_threads = lambda: (is_forking.set(), wait())

def decode(block, number):
    if number == 2:
        is_forking.wait()
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(int, number).result()

blocks = ((types.SimpleNamespace(nbytes=1 << 20), number) for number in range(4))
decoded = read_ahead.decode_ahead(decode, blocks, None)
next(decoded), next(decoded)
if not os.fork():
    os._exit(0)
print(*decoded)
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, timeout=120)
    assert done.stdout == b"2 3\n", done.stderr


def test_a_pass_goes_on_where_no_thread_can_start(ds, monkeypatch):
    def refuse(_):
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr(threading.Thread, "start", refuse)
    assert [row["id"] for row in ds] == list(range(COUNT))


def test_a_program_may_end_within_a_pass_and_finish_it_at_exit(tmp_path, manifest):
    code = (
        "import atexit, sys, tfshard; batches = tfshard.open(sys.argv[1]).batches(50)\n"
        "next(batches), next(batches)\n"
        "atexit.register(lambda: print(len(list(batches))))"
    )
    done = subprocess.run([sys.executable, "-c", code, tmp_path], capture_output=True, timeout=120)
    assert (done.stdout, done.stderr) == (b"58\n", b"")


def test_an_epochs_windows_are_the_same_when_decoded_ahead(ds, decodes, monkeypatch):
    monkeypatch.setattr(windows, "_DECODED_BYTES", 200_000)
    plan = EpochPlan(reader_of(ds).records.extents(), 32, 1, "keep", 5, 1 << 20)

    def epoch(**options):
        return windows.read_windows(reader_of(ds), plan.windows(0, 0, range(plan.steps)), **options)

    expected = [(batch["id"].to_pylist(), size) for batch, size, _ in epoch()]
    assert "tfshard-decode" not in dict(decodes)
    found = [(batch.columns[0].tolist(), size) for batch, size, _ in epoch(mixed=True, ahead=True)]
    assert found == expected
    assert "tfshard-decode" in dict(decodes) and not running()


@pytest.mark.parametrize("kind", PASSES)
def test_a_view_is_read_ahead_of_its_decoding_and_closed_whole(ds, kind):
    view = tfshard.open([ds.select(slice(0, 1000)), ds.select(slice(1000, None))])
    expected = list(PASSES[kind](ds))
    found = PASSES[kind](view)
    begun = list(islice(found, len(expected) // 2))
    view.close()
    assert running() == []
    assert [*begun, *found] == expected


def test_a_fork_lets_the_thread_that_it_waits_for_read_ahead():
    code = """
import faulthandler, os, threading, types
from tfshard.reader import read_ahead

faulthandler.dump_traceback_later(20, exit=True)
read_ahead.has_second_core = lambda: True
is_forking, wait = threading.Event(), read_ahead.wait_for_threads
read_ahead.wait_for_threads = lambda: (is_forking.set(), wait())

def blocks():
    for number in range(5):
        if number == 2:
            is_forking.wait()
        yield types.SimpleNamespace(nbytes=1 << 20), number

decoded = read_ahead.decode_ahead(lambda _, n: n, read_ahead.read_ahead(blocks(), None), None)
next(decoded), next(decoded)
if not os.fork():
    os._exit(0)
print(*decoded)
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, timeout=120)
    assert done.stdout == b"2 3 4\n", done.stderr
