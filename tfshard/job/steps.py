"""The one guard of a job's steps against a twin: another run of the same job that commits first.

A twin's commit clears the staging folder. A guarded step then gives no results, instead of failing.
One of its arguments must have an `attempt`, which is None where the job has nothing to commit.
"""

from collections.abc import Callable, Iterable
from functools import partial, wraps
from typing import ParamSpec, TypeVar

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


def reading_step(step: Callable[Arguments, Iterable[Result]]) -> Callable[Arguments, list[Result]]:
    """Guards a step that may read staged files."""
    return _guarded(step, writes=False)


def writing_step(step: Callable[Arguments, Iterable[Result]]) -> Callable[Arguments, list[Result]]:
    """Guards a step that writes, so that it also leaves no file behind after a twin's commit."""
    return _guarded(step, writes=True)


def _guarded(
    step: Callable[Arguments, Iterable[Result]], writes: bool
) -> Callable[Arguments, list[Result]]:
    @wraps(step)
    def guarded(*args: Arguments.args, **kwargs: Arguments.kwargs) -> list[Result]:
        attempt = next(arg.attempt for arg in args if hasattr(arg, "attempt"))
        work = partial(step, *args, **kwargs)
        return attempt.skip_if_committed(work, writes) if attempt else list(work())

    return guarded
