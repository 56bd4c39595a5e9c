"""The threads and processes of a local run."""

import multiprocessing
import os
import signal
import sys
import threading
import time
from collections.abc import Iterator
from concurrent.futures import Executor
from contextlib import contextmanager

from tfshard.job.process_local import ProcessLocal
from tfshard.streams import lossy


class LocalWorkers(ProcessLocal):
    """The cores that a step may use. A remote worker has one, and runs a transform itself."""

    def __init__(self, count: int = 1) -> None:
        super().__init__()
        self.count = count
        self.transform_pool: Executor | None = None
        self._busy = self._borrowed = 0
        self._lock = threading.Lock()

    @contextmanager
    def busy(self) -> Iterator[None]:
        """Marks one core as taken by a task."""
        with self._lock:
            self._busy += 1
        try:
            yield
        finally:
            with self._lock:
                self._busy -= 1

    def borrow_idle(self) -> bool:
        """Returns whether a task may start another thread, for which it must `give_back` later."""
        with self._lock:
            # Two for each idle core: a task whose work has moved to threads mostly waits itself.
            may = self._borrowed < min(self.count, 2 * (self.count - self._busy))
            self._borrowed += may
            return may

    def give_back(self) -> None:
        with self._lock:
            self._borrowed -= 1

    @contextmanager
    def transform_processes(self) -> Iterator[None]:
        """Starts processes for the user's transform, even for one worker.

        Pure Python would use one core in threads, and a crash would leave nobody to report it.
        """
        # A daemon, such as a task queue's worker, may have no children.
        if multiprocessing.current_process().daemon:
            yield
            return
        import loky

        # Python has None for a stream that was closed at its start, and loky flushes both.
        sys.stdout, sys.stderr = sys.stdout or lossy(None, 1), sys.stderr or lossy(None, 2)
        pool = self.transform_pool = loky.ProcessPoolExecutor(
            self.count, initializer=_end_with_parent, initargs=(os.getpid(),)
        )
        try:
            yield
        finally:
            self.transform_pool = None
            pool.shutdown(kill_workers=True)


def _end_with_parent(parent: int) -> None:
    """Makes this process end when its parent does, even by SIGKILL, and leave Ctrl-C to it."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    # Line by line, as it ends by a kill, which loses what is buffered.
    sys.stdout, sys.stderr = lossy(sys.stdout, 1), lossy(sys.stderr, 2)
    threading.Thread(target=watch, daemon=True).start()
