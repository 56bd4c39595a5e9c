"""Ctrl-C in its worst form: the signal reaches a thread other than the one that waits."""

import signal
import threading
import time
from contextlib import contextmanager

import pytest


@contextmanager
def interrupted_through_a_thread(is_due):
    """Has another thread take SIGINT once `is_due()`. The block must end in KeyboardInterrupt."""
    over = threading.Event()

    def interrupt():
        while not (is_due() or over.is_set()):
            time.sleep(0.01)
        if not over.wait(0.1):  # by then the main thread sleeps
            signal.raise_signal(signal.SIGINT)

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
