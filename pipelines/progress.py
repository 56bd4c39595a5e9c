"""Shows a job's progress: as a bar in a terminal or a notebook, or as a plain line now and then."""

import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from functools import partial
from typing import Any

from tfshard.amounts import counted, size_text
from tfshard.errors import UsageError, quoted
from tfshard.job.monitor import ProgressListener

# Each stage's title and unit. Other stages report only to learn whether the run was stopped.
_STAGES = {
    "spool": ("Reading", "byte"),
    "fetch": ("Fetching", "row"),
    "list": ("Listing", "file"),
    "survey": ("Surveying", "segment"),
    "label": ("Finding labels", "row"),
    "size": ("Sizing", "row"),
    "encode": ("Encoding", "row"),
    "keys": ("Reading keys", "key"),
    "dedup": ("Finding duplicates", "bucket"),
    "drop": ("Dropping duplicates", "record"),
    "spread": ("Spreading", "bucket"),
    "shuffle": ("Shuffling", "record"),
    "pack": ("Packing", "value"),
    "write": ("Writing", "record"),
    "compare": ("Comparing", "file"),
    "hash": ("Noting splits", "shard"),
    "measure": ("Measuring", "shard"),
    "search": ("Searching", "record"),
    "index": ("Indexing", "byte"),
    "scan": ("Reading", "byte"),
}
_SECONDS_BETWEEN_LINES = 10
_SECONDS_BETWEEN_NOTEBOOK_UPDATES = 0.2
# A bar stands in for sys.stderr while it is drawn, so jobs in several threads get one in all.
_TERMINAL = threading.Lock()


def python_progress(wanted: bool | None) -> AbstractContextManager[ProgressListener | None]:
    """Returns the display for `progress=`. By default there is one only where a person watches."""
    if wanted not in (None, True, False):
        raise UsageError(f"progress: expected True, False or None, found {quoted(wanted)}.")
    if wanted is None:
        wanted = _in_notebook() or _is_terminal(sys.stderr)
    return show_progress() if wanted else nullcontext()


def show_progress() -> AbstractContextManager[ProgressListener]:
    """Returns the best display that this process has. A bar vanishes when the context ends."""
    if _in_notebook():
        return _notebook_bar()
    return _terminal_bar() if _is_terminal(sys.stderr) else nullcontext(_plain_lines())


@contextmanager
def show_scan_progress() -> Iterator[Callable[[int, int], None]]:
    """Shows how many bytes a scan has read, of how many."""
    with show_progress() as listener:
        yield partial(listener, "scan")


def _in_notebook() -> bool:
    ipython = sys.modules.get("IPython")
    return ipython is not None and hasattr(ipython.get_ipython(), "kernel")


def _is_terminal(stream: Any) -> bool:
    try:
        return bool(stream.isatty())
    except (AttributeError, ValueError):  # it is None, a logger's stand-in, or closed
        return False


def _amount_text(stage: str, done: int, total: int | None) -> str:
    unit = _STAGES[stage][1]
    if unit == "byte":
        return size_text(done) + (f" of {size_text(total)}" if total else "")
    return f"{done:,} of {counted(total, unit)}" if total else counted(done, unit)


def _progress_line(stage: str, done: int, total: int | None) -> str:
    return f"{_STAGES[stage][0]}: {_amount_text(stage, done, total)}"


def _plain_lines() -> ProgressListener:
    last_time = time.monotonic()

    def report(stage: str, done: int, total: int | None) -> None:
        nonlocal last_time
        finished = done == total and stage in ("encode", "write", "index")
        due = time.monotonic() > last_time + _SECONDS_BETWEEN_LINES
        if stage in _STAGES and (finished or due) and sys.stderr:
            last_time = time.monotonic()
            with suppress(OSError, ValueError):  # a lost stream must not stop the job
                print(_progress_line(stage, done, total), file=sys.stderr, flush=True)

    return report


@contextmanager
def _terminal_bar() -> Iterator[ProgressListener]:
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskID, TimeRemainingColumn

    bar = Progress(
        "{task.description:<10}",
        BarColumn(),
        "{task.fields[amount]}",
        TimeRemainingColumn(),
        # What the user's code prints meanwhile passes through this console, above the bar.
        console=Console(stderr=True, markup=False, emoji=False, highlight=False, soft_wrap=True),
        redirect_stdout=_is_terminal(sys.stdout),
        transient=True,
    )
    tasks: dict[str, TaskID] = {}

    def report(stage: str, done: int, total: int | None) -> None:
        if stage not in _STAGES:
            return
        if stage not in tasks:
            for task in tasks.values():
                bar.update(task, visible=False)
            tasks[stage] = bar.add_task(_STAGES[stage][0], total=total, amount="")
        amount = _amount_text(stage, done, total)
        bar.update(tasks[stage], completed=done, total=total, amount=amount)

    if not _TERMINAL.acquire(blocking=False):
        yield lambda *_: None
        return
    try:
        with bar:
            yield report
    finally:
        _TERMINAL.release()


@contextmanager
def _notebook_bar() -> Iterator[ProgressListener]:
    """Updates one output of the cell in place. rich's bar would need ipywidgets there."""
    empty = {"text/plain": "", "text/html": ""}
    output = sys.modules["IPython"].display.display(empty, raw=True, display_id=True)
    next_times: dict[str, float] = {}

    def report(stage: str, done: int, total: int | None) -> None:
        now = time.monotonic()
        if stage in _STAGES and (done == total or now > next_times.get(stage, 0)):
            next_times[stage] = now + _SECONDS_BETWEEN_NOTEBOOK_UPDATES
            line = _progress_line(stage, done, total)
            filled = f' value="{done}" max="{total}"' if total else ""
            html = f"<progress{filled}></progress> {line}"
            output.update({"text/plain": line, "text/html": html}, raw=True)

    try:
        yield report
    finally:
        output.update(empty, raw=True)
