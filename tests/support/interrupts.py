"""Ctrl-C in its worst form: the signal reaches a thread other than the one that waits."""

import signal
import sys
import threading
import time
from contextlib import contextmanager

import pytest


def _main_thread_waits():
    """Anywhere else, the interrupt could be lost in a finalizer, or leave a pool's lock held."""
    frame = sys._current_frames()[threading.main_thread().ident]
    if frame.f_code is not threading.Condition.wait.__code__:
        return False
    return frame.f_back.f_back.f_code is not threading.Thread.start.__code__


@contextmanager
def interrupted_through_a_thread(is_due):
    """Has another thread take SIGINT once `is_due()`. The block must end in KeyboardInterrupt."""
    over = threading.Event()

    def interrupt():
        while not (is_due() or over.is_set()):
            time.sleep(0.01)
        while not over.wait(0.07):
            if _main_thread_waits():
                signal.raise_signal(signal.SIGINT)
                return

    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    thread = threading.Thread(target=interrupt)
    thread.start()
    try:
        with pytest.raises(KeyboardInterrupt):
            yield
    finally:
        over.set()
        thread.join()
        signal.signal(signal.SIGINT, before)
