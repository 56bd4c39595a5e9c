"""Lets gRPC end its calls to a job server before Python exits, which could otherwise hang.

Beam returns as soon as it hears that a job has ended, and never closes its channel. gRPC ends the
open calls on a daemon thread. If Python stops that thread while it holds the channel's lock, the
finalizer of a call or of the channel waits for the lock for ever.
"""

import atexit
import sys
import time
import traceback
from contextlib import suppress
from functools import cache

_CLIENT_MODULE = "grpc._channel"
# Some calls never end, such as those of a job that goes on after Ctrl-C.
_MOST_POLLS, _POLL_SECONDS = 20, 0.05


@cache
def wait_for_grpc_at_exit() -> None:
    """Must precede a submission, so that the wait follows Beam's own exit handlers."""
    atexit.register(_wait_for_calls)


def _wait_for_calls() -> None:
    with suppress(KeyboardInterrupt):  # a second Ctrl-C ends the wait, without a traceback
        for _ in range(_MOST_POLLS):
            if not _is_in_a_call():
                return
            time.sleep(_POLL_SECONDS)


def _is_in_a_call() -> bool:
    """Returns whether any thread is inside gRPC's client. Its threads have no names to go by."""
    return any(
        frame.f_globals.get("__name__") == _CLIENT_MODULE
        for top in sys._current_frames().values()
        for frame, _ in traceback.walk_stack(top)
    )
