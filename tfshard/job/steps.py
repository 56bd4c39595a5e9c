"""The one guard of a job's steps against a twin: another run of the same job that commits first."""

from collections.abc import Callable, Iterable
from functools import partial, wraps
from typing import Concatenate, ParamSpec, Protocol, TypeVar

from tfshard.writer.commit import Attempt


class HasAttempt(Protocol):
    @property
    def attempt(self) -> Attempt | None: ...


Value = TypeVar("Value")
Result = TypeVar("Result")
Job = TypeVar("Job", bound=HasAttempt)
More = ParamSpec("More")


def reading_step(
    step: Callable[Concatenate[Value, Job, More], Iterable[Result]],
) -> Callable[Concatenate[Value, Job, More], list[Result]]:
    """Makes `step(value, job, ...)` give nothing if a twin's commit has removed its inputs."""
    return _guarded(step, writes=False)


def writing_step(
    step: Callable[Concatenate[Value, Job, More], Iterable[Result]],
) -> Callable[Concatenate[Value, Job, More], list[Result]]:
    """As `reading_step`, and keeps the step from leaving files behind after a twin's commit."""
    return _guarded(step, writes=True)


def _guarded(
    step: Callable[Concatenate[Value, Job, More], Iterable[Result]], writes: bool
) -> Callable[Concatenate[Value, Job, More], list[Result]]:
    @wraps(step)
    def guarded(value: Value, job: Job, /, *more: More.args, **named: More.kwargs) -> list[Result]:
        work = partial(step, value, job, *more, **named)
        return job.attempt.skip_if_committed(work, writes) if job.attempt else list(work())

    return guarded
