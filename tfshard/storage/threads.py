"""The thread pool on which slow reads and writes run concurrently."""

import itertools
import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, TypeVar

from tfshard.storage.waiting import result_of

if TYPE_CHECKING:
    from concurrent.futures import Future, ThreadPoolExecutor

Item = TypeVar("Item")
Result = TypeVar("Result")

THREADS = 32
AHEAD = 2 * THREADS
_PREFIX = "tfshard-storage"  # of the threads' names
_pools: dict[int, "ThreadPoolExecutor"] = {}  # by process, as threads do not survive a fork
_giving_up: list[int] = []  # the process of each `giving_up` that is under way


def _pool() -> "ThreadPoolExecutor":
    from concurrent.futures import ThreadPoolExecutor

    process = os.getpid()
    return _pools.get(process) or _pools.setdefault(process, ThreadPoolExecutor(THREADS, _PREFIX))


def is_exiting() -> bool:
    """Returns whether the interpreter is only waiting for its threads, as it is after Ctrl-C."""
    try:
        _pool().submit(bool)
    except RuntimeError:
        return True
    return False


@contextmanager
def giving_up() -> Iterator[None]:
    """Keeps all threads from retrying meanwhile, so that Ctrl-C can wait for them in an outage."""
    _giving_up.append(process := os.getpid())
    try:
        yield
    finally:
        _giving_up.remove(process)


def should_give_up() -> bool:
    """Returns whether a request should neither wait for its store nor be tried again."""
    return os.getpid() in _giving_up or is_exiting()


def submit(function: Callable[..., Result], *arguments: object) -> "Future[Result]":
    """Starts a call on the pool, or makes it at once where the pool cannot be used."""
    from concurrent.futures import Future

    # A pool's thread that waited for the pool could wait for ever, so it does the work itself.
    if not threading.current_thread().name.startswith(_PREFIX):
        with suppress(RuntimeError):  # the interpreter is exiting
            return _pool().submit(function, *arguments)
    done: Future[Result] = Future()
    try:
        done.set_result(function(*arguments))
    except Exception as error:
        done.set_exception(error)
    return done


def map_concurrently(
    function: Callable[[Item], Result], items: Iterable[Item], ahead: int = AHEAD
) -> Iterator[Result]:
    """Yields the results in order, as `map` does, with up to `ahead` calls under way."""
    rest = iter(items)
    first = list(itertools.islice(rest, 2))
    if ahead == 1 or len(first) == 1 or threading.current_thread().name.startswith(_PREFIX):
        yield from map(function, itertools.chain(first, rest))
        return
    pending: deque[Future[Result]] = deque()
    try:
        for item in itertools.chain(first, rest):
            pending.append(submit(function, item))
            if len(pending) >= ahead:
                yield result_of(pending.popleft())
        while pending:
            yield result_of(pending.popleft())
    finally:
        for future in pending:
            future.cancel()
