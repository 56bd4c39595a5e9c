"""Prints for the commands. Nothing from the data reaches a terminal as a control character."""

import json
import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from typing import Any

import click

from tfshard.errors import StorageError, printable
from tfshard.streams import discard_stdout

_SUMMARY_ONLY = "tfshard.summary_only"


def _printable_lines(text: str) -> str:
    return "\n".join(map(printable, text.split("\n")))


def say(text: str) -> None:
    """Prints a message on stderr."""
    print(_printable_lines(text), file=sys.stderr, flush=True)


def warn(text: str) -> None:
    say(f"warning: {text}")


def show(text: str = "") -> None:
    """Prints a result on stdout."""
    show_verbatim(_printable_lines(text))


def stdout_is_summary() -> None:
    """Declares that this command's stdout only tells of its work, so losing it is no failure."""
    click.get_current_context().meta[_SUMMARY_ONLY] = True


def show_verbatim(text: str) -> None:
    """Prints text that its own format has already escaped, such as JSON."""
    try:
        sys.stdout.flush()
        # Always UTF-8, as JSON, YAML and Python files are.
        sys.stdout.buffer.write(text.encode(errors="backslashreplace") + b"\n")
        sys.stdout.buffer.flush()
    except OSError as error:
        discard_stdout()  # else Python would try again as it exits, and change the status
        problem = f"stdout cannot be written ({error.strerror})"
        if click.get_current_context().meta.get(_SUMMARY_ONLY):
            warn(f"{problem}, so the summary is lost. The exit status still tells the outcome.")
        elif isinstance(error, BrokenPipeError):
            raise  # the reader has seen enough, as with `| head`: click ends without a word
        else:
            raise StorageError(f"{problem}, so the output is incomplete.") from None


@contextmanager
def stdout_to_stderr() -> Iterator[None]:
    """Keeps stdout for the result. The descriptor moves too, for child processes and C code."""
    sys.stdout.flush()
    stdout = os.dup(1)
    try:
        os.dup2(2, 1)
        with redirect_stdout(sys.stderr):
            yield
    finally:
        try:
            sys.stdout.flush()
        except OSError:  # of stderr, where it points
            discard_stdout()
        os.dup2(stdout, 1)
        os.close(stdout)


def show_json(value: Any, indent: int | None = None) -> None:
    def escaped(match: re.Match[str]) -> str:
        return "".join(c if c.isprintable() else json.dumps(c)[1:-1] for c in match[0])

    text = json.dumps(value, ensure_ascii=False, indent=indent)
    show_verbatim(re.sub(r"[^\n -~]+", escaped, text).replace("\x7f", "\\u007f"))
