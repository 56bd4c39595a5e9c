"""Ctrl-C ends a wait for other threads, even if one of those takes the signal."""

import threading
import time
from concurrent.futures import Future

import pytest

from support.interrupts import interrupted_through_a_thread
from tfshard.storage import threads
from tfshard.storage.waiting import map_reads, result_of, results_of
from tfshard.tfrecord.parallel import map_with_progress

WAITS = {
    "result_of": lambda work: result_of(threads.submit(work, 0)),
    "results_of": lambda work: results_of([threads.submit(work, n) for n in range(3)]),
    "map_concurrently": lambda work: list(threads.map_concurrently(work, range(3))),
    "map_reads": lambda work: map_reads(work, range(3), 2),
    "map_with_progress": lambda work: list(map_with_progress(work, range(3), [1] * 3, 2, None)),
}


@pytest.mark.parametrize("wait", WAITS.values(), ids=WAITS)
def test_ctrl_c_does_not_wait_for_the_work(wait):
    began, released, ended = threading.Event(), threading.Event(), threading.Event()

    def work(*_):
        began.set()
        released.wait(20)
        ended.set()

    with interrupted_through_a_thread(began.is_set):
        wait(work)
    assert not ended.is_set()
    released.set()


def test_a_calls_own_timeout_is_raised():
    failed = Future()
    failed.set_exception(TimeoutError("its own"))
    with pytest.raises(TimeoutError, match="its own"):
        result_of(failed)


def test_the_first_failure_ends_the_wait_for_many():
    never, failed = Future(), Future()
    failed.set_exception(ValueError())
    with pytest.raises(ValueError):
        results_of([never, failed])


def test_an_error_of_a_read_waits_for_those_under_way():
    both, ended = threading.Barrier(2), []

    def read(number):
        both.wait(20)
        if number == 0:
            raise ValueError
        time.sleep(0.05)
        ended.append(number)

    with pytest.raises(ValueError):
        map_reads(read, range(2), 2)
    assert ended == [1]
