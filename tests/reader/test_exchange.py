"""BlockExchange spares workers a read, and gives the right records whatever goes wrong."""

import errno
import multiprocessing
import os
import pickle
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import Mock

import pytest

from tfshard.codec import Block
from tfshard.reader import exchange as exchange_module
from tfshard.reader.exchange import BlockExchange

pytestmark = pytest.mark.filterwarnings("ignore:.*use of fork")

WORKERS = 3


def payloads(name, worker):
    return [f"{name} {worker} {at}".encode() * 999 for at in range(worker + 1)]


def is_read(exchange, worker, name="a", slot=5, on_read=lambda: None):
    """Gets a worker's Block, checks it, and returns whether the worker had to read it."""
    reads = []

    def read():
        reads.append(on_read())
        return [Block.frame(payloads(name, one)) for one in range(WORKERS)]

    block = exchange.get(slot, name, worker, WORKERS, read)
    assert block.payloads().to_pylist() == payloads(name, worker)
    return bool(reads)


def forked(function, *arguments):
    process = multiprocessing.get_context("fork").Process(target=function, args=arguments)
    process.start()
    return process


@pytest.mark.parametrize("system", ["this one", "without memfd or holes"])
def test_the_first_worker_reads_and_the_last_clears_the_slot(monkeypatch, system):
    if system != "this one":
        monkeypatch.setattr(exchange_module, "memory_file", Mock(side_effect=OSError))
        monkeypatch.setattr(exchange_module, "_fallocate", lambda: None)
    exchange = BlockExchange()
    assert [is_read(exchange, worker) for worker in (1, 2, 0, 2)] == [True, False, False, True]


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has files in memory")
def test_a_python_without_memfd_create_has_slots_beyond_the_largest_file_of_a_disk(monkeypatch):
    monkeypatch.delattr(os, "memfd_create", raising=False)
    exchange = BlockExchange()
    assert [is_read(exchange, worker, slot=12_000_000) for worker in (0, 1)] == [True, False]


def test_another_read_or_a_pickled_copy_never_gets_what_a_slot_holds():
    exchange = BlockExchange()
    assert is_read(exchange, 0)
    assert is_read(pickle.loads(pickle.dumps(exchange)), 1)
    assert is_read(exchange, 1, name="b") and is_read(exchange, 2)


@pytest.mark.parametrize("writes", [0, 2, 5])
def test_a_full_disk_only_costs_reads(monkeypatch, writes):
    exchange, left, write = BlockExchange(), iter(range(writes)), os.pwrite

    def write_until_full(*arguments):
        if next(left, None) is None:
            raise OSError(errno.ENOSPC, "full")
        return write(*arguments)

    monkeypatch.setattr(os, "pwrite", write_until_full)
    assert all(is_read(exchange, worker) for worker in range(WORKERS))


def test_a_worker_that_is_killed_while_it_reads_blocks_no_other():
    exchange = BlockExchange()
    process = forked(is_read, exchange, 0, "a", 5, lambda: os.kill(os.getpid(), signal.SIGKILL))
    process.join()
    assert process.exitcode == -signal.SIGKILL
    assert [is_read(exchange, worker) for worker in (1, 2)] == [True, False]


def test_processes_with_many_threads_make_each_read_once():
    exchange, reads = BlockExchange(), multiprocessing.get_context("fork").Value("i", 0)

    def work(worker):
        slots = range(200)[:: -1 if worker else 1]
        with ThreadPoolExecutor(8) as pool:
            own = sum(pool.map(lambda at: is_read(exchange, worker, str(at), at), slots))
        with reads.get_lock():
            reads.value += own

    processes = [forked(work, worker) for worker in range(WORKERS)]
    assert [process.join() or process.exitcode for process in processes] == [0] * WORKERS
    assert reads.value == 200
