"""Running a program whose stderr is a terminal."""

import contextlib
import os
import pty
import subprocess


def on_terminal(*command, **options):
    """Return all that the command sends to the terminal. It must succeed."""
    ours, theirs = pty.openpty()
    environment = os.environ | {"TERM": "xterm", "COLUMNS": "100"}
    shown = b""
    with subprocess.Popen(command, stderr=theirs, env=environment, **options) as process:
        os.close(theirs)
        with contextlib.suppress(OSError):  # how Linux ends a terminal's output
            while more := os.read(ours, 4096):
                shown += more
    os.close(ours)
    assert process.returncode == 0, shown
    return shown.decode()
