"""Waits for other threads in such a way that Ctrl-C ends the wait.

A thread that is just starting can take the signal that was sent to the process. Python then acts on
it only when the main thread next wakes. So the main thread must never wait without a timeout for
work that can take long, as any request can while a store is down.
"""

from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, TypeVar

if TYPE_CHECKING:
    from concurrent.futures import Future, ThreadPoolExecutor
    from threading import Lock

Item = TypeVar("Item")
Result = TypeVar("Result")

_NAP_SECONDS = 0.2


def result_of(future: "Future[Result]", check: Callable[[], object] = lambda: None) -> Result:
    """Returns a future's result. Meanwhile it calls `check`, which ends the wait by raising."""
    while True:
        with suppress(TimeoutError):
            future.exception(_NAP_SECONDS)  # `result` would also raise the call's own TimeoutError
            break
        check()
    return future.result()


def results_of(futures: "Collection[Future[Result]]") -> list[Result]:
    """Returns the results in order. The first failure ends the wait, however long others retry."""
    from concurrent.futures import FIRST_EXCEPTION, wait

    pending = set(futures)
    while pending:
        done, pending = wait(pending, _NAP_SECONDS, FIRST_EXCEPTION)
        for future in done:
            future.result()
    return [future.result() for future in futures]


@contextmanager
def holding(lock: "Lock") -> Iterator[None]:
    """As `with lock`, for a lock that another thread may hold during long work."""
    while not lock.acquire(timeout=_NAP_SECONDS):
        pass
    try:
        yield
    finally:
        lock.release()


@contextmanager
def reading_pool(threads: int) -> Iterator["ThreadPoolExecutor"]:
    """Gives a pool for calls that write no file. Its end waits for them, but not after Ctrl-C."""
    from concurrent.futures import ThreadPoolExecutor

    pool, is_interrupted = ThreadPoolExecutor(threads, "tfshard-read"), False
    try:
        yield pool
    except KeyboardInterrupt:
        is_interrupted = True
        raise
    finally:
        pool.shutdown(wait=not is_interrupted, cancel_futures=True)


def map_reads(read: Callable[[Item], Result], items: Iterable[Item], threads: int) -> list[Result]:
    """Returns the results in order, from so many new threads.

    They are not the store's own threads, since a read on one of those cannot spread out further.
    """
    if threads == 1:
        return list(map(read, items))
    with reading_pool(threads) as pool:
        return [result_of(future) for future in [pool.submit(read, item) for item in items]]
