"""Keeps a closed, full or abandoned standard stream from stopping a job."""

import io
import os
import sys
from typing import Any, TextIO


class _LossyFile(io.FileIO):
    """Drops what cannot be written."""

    def write(self, data: Any) -> int:
        try:
            return super().write(data) or len(data)  # None: a non-blocking pipe is full
        except OSError:
            return len(data)


def lossy(stream: TextIO | None, descriptor: int) -> TextIO:
    """Returns a stand-in for stdout or stderr that never fails, and holds no whole line back."""
    file = _LossyFile(os.devnull, "w") if stream is None else _LossyFile(descriptor, "w", False)
    encoding = getattr(stream, "encoding", None)
    return io.TextIOWrapper(
        io.BufferedWriter(file), encoding, "backslashreplace", line_buffering=True
    )


def reopen_closed_streams() -> None:
    """Opens the null device on each of the descriptors 0 to 2 that is closed.

    Else the next file to be opened would get one, and whatever a library prints would land in it.
    A closed stdout stays unwritable, so that a lost result is still noticed.
    """
    for descriptor, mode in enumerate((os.O_RDONLY, os.O_RDONLY, os.O_WRONLY)):
        try:
            os.fstat(descriptor)
        except OSError:
            os.set_inheritable(os.open(os.devnull, mode), True)  # gets the lowest free number
    if sys.stdout is None:
        sys.stdout = open(1, "w", closefd=False)  # noqa: SIM115


def discard_stdout() -> None:
    """Discards what stdout still holds, and all that is written to it later."""
    nowhere = os.open(os.devnull, os.O_WRONLY)
    os.dup2(nowhere, 1)
    os.close(nowhere)
    sys.stdout.flush()
