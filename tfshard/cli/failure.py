"""Turns an exception into what the command line reports of it."""

import re

import click

from tfshard.errors import TfshardError, UsageError

_URL_AFTER_SCHEME = re.compile(r"(?<=://)\S*[@=][^\s)]*")  # click repeats a stray argument whole


def message_and_status(error: BaseException) -> tuple[str, int]:
    if isinstance(error, click.ClickException):
        return _URL_AFTER_SCHEME.sub("...", error.format_message()), 2
    if isinstance(error, click.Abort | KeyboardInterrupt):
        return "interrupted. Run the same command again to go on from here.", 1
    if isinstance(error, TfshardError):
        return str(error), 2 if isinstance(error, UsageError) else 1
    if isinstance(error, MemoryError):
        return "out of memory. Try fewer --workers.", 1
    return (
        f"{type(error).__name__}: {str(error)[-2000:]}\n"
        "tfshard did not expect this. Set TFSHARD_TRACEBACK=1 to see where it happened."
    ), 1
