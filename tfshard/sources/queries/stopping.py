"""Lets a job stop a source that waits for a server, on a thread which Ctrl-C does not reach."""

from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

from tfshard.storage.waiting import result_of

T = TypeVar("T")
_check: ContextVar[Callable[[], object]] = ContextVar("check", default=lambda: None)


@contextmanager
def stopped_by(check: Callable[[], object]) -> Iterator[None]:
    """Has a source on this thread call `check` now and then while it waits. It stops by raising."""
    token = _check.set(check)
    try:
        yield
    finally:
        _check.reset(token)


def result_unless_stopped(future: Future[T]) -> T:
    return result_of(future, _check.get())
