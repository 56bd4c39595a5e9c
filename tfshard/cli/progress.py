"""A progress bar on a terminal, and a plain line now and then anywhere else."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

from tfshard.amounts import size_text
from tfshard.cli.output import say
from tfshard.job.monitor import Listener

_STAGES = {
    "list": ("Listing", "files"),
    "survey": ("Surveying", "segments"),
    "encode": ("Encoding", "rows"),
    "spread": ("Spreading", "buckets"),
    "shuffle": ("Shuffling", "records"),
    "write": ("Writing", "records"),
    "index": ("Indexing", "bytes"),
    "scan": ("Reading", "bytes"),
}
_SECONDS_BETWEEN_LINES = 10


def _amount(stage: str, done: int, total: int | None) -> str:
    unit = _STAGES[stage][1]
    if unit == "bytes":
        return size_text(done) + (f" of {size_text(total)}" if total else "")
    return f"{done:,}{f' of {total:,}' if total else ''} {unit}"


@contextmanager
def progress() -> Iterator[Listener]:
    if not sys.stderr.isatty():
        yield _Lines()
        return
    from rich import progress as rich
    from rich.console import Console

    columns: list[str | rich.ProgressColumn]
    columns = ["{task.description:<10}", rich.BarColumn(), "{task.fields[amount]}"]
    console = Console(stderr=True)
    with rich.Progress(
        *columns, rich.TimeRemainingColumn(), console=console, transient=True, redirect_stdout=False
    ) as bar:
        tasks: dict[str, rich.TaskID] = {}

        def update(stage: str, done: int, total: int | None) -> None:
            if stage not in _STAGES:
                return
            if stage not in tasks:
                for task in tasks.values():
                    bar.update(task, visible=False)
                tasks[stage] = bar.add_task(_STAGES[stage][0], total=total, amount="")
            bar.update(
                tasks[stage], completed=done, total=total, amount=_amount(stage, done, total)
            )

        yield update


class _Lines:
    def __init__(self) -> None:
        self._last = time.monotonic()

    def __call__(self, stage: str, done: int, total: int | None) -> None:
        finished = done == total and stage in ("encode", "write", "index")
        if stage in _STAGES and (
            finished or time.monotonic() > self._last + _SECONDS_BETWEEN_LINES
        ):
            self._last = time.monotonic()
            say(f"{_STAGES[stage][0]}: {_amount(stage, done, total)}")
