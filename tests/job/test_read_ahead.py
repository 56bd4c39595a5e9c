"""Idle cores work ahead for a task, and change neither its results nor its errors."""

import threading
from itertools import chain

import pytest

from tfshard.job import read_ahead
from tfshard.job.read_ahead import chain_ahead
from tfshard.job.workers import LocalWorkers


def numbers(start, stop, error=None):
    yield from range(start, stop)
    if error:
        raise error


def run(streams, cores, busy=1):
    workers = LocalWorkers(cores)
    workers._busy = busy
    return workers, chain_ahead(streams, lambda item: 1, workers)


def threads():
    return [thread for thread in threading.enumerate() if thread.name == "tfshard-ahead"]


@pytest.mark.parametrize("cores", [1, 2, 30])
def test_results_come_in_order(cores, monkeypatch):
    monkeypatch.setattr(read_ahead, "_WAITING_BYTES", 3)
    bounds = [(0, 0), (0, 50), (50, 50), *((i, i + 7) for i in range(50, 400, 7))]
    workers, results = run([numbers(*each) for each in bounds], cores)
    assert list(results) == list(chain.from_iterable(range(*each) for each in bounds))
    assert not threads() and not workers._borrowed


def test_a_lone_task_gets_the_idle_cores():
    meeting = threading.Barrier(4, timeout=60)

    def needs_the_others():
        yield 0
        meeting.wait()

    assert list(run([needs_the_others() for _ in range(4)], cores=4)[1]) == [0] * 4


def test_no_thread_starts_while_all_cores_have_a_task():
    def where():
        yield from (threading.current_thread() for _ in range(3))

    assert set(run([where(), where()], cores=2, busy=2)[1]) == {threading.current_thread()}


def test_the_first_error_in_the_input_comes_after_all_before_it():
    found = []
    workers, results = run(
        [numbers(0, 90), numbers(90, 99, KeyError()), numbers(0, 0, OSError())], 4
    )
    with pytest.raises(KeyError):
        found.extend(results)
    assert found == list(range(99)) and not threads() and not workers._borrowed


def test_threads_hold_a_bounded_amount_and_end_with_their_task(monkeypatch):
    monkeypatch.setattr(read_ahead, "_WAITING_BYTES", 5)
    made, closed = [], []

    def endless(name):
        try:
            while True:
                made.append(name)
                yield name
        finally:
            closed.append(name)

    _, results = run([endless("a"), endless("b")], cores=2)
    assert [next(results) for _ in range(500)] == ["a"] * 500
    results.close()
    assert made.count("a") <= 506 and 1 <= made.count("b") <= 5
    assert sorted(closed) == ["a", "b"] and not threads()
