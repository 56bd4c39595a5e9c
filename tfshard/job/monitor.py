"""Lets the steps of a local run report their progress."""

import threading
from collections import Counter
from collections.abc import Callable

from tfshard.job.process_local import ProcessLocal

ProgressListener = Callable[[str, int, int | None], None]  # stage, work done, work in all


class Monitor(ProcessLocal):
    """Adds up each stage's progress, and tells a listener. On a remote worker nobody listens."""

    def __init__(self, listener: ProgressListener | None = None) -> None:
        super().__init__()
        self._listener = listener
        self._done: Counter[str] = Counter()
        self._totals: dict[str, int] = {}
        self._lock = threading.Lock()

    def expect(self, stage: str, amount: int) -> None:
        """Adds to the work that a stage has in all."""
        with self._lock:
            self._totals[stage] = self._totals.get(stage, 0) + amount

    def advance(self, stage: str, amount: int) -> None:
        """Reports work that is done."""
        with self._lock:
            self._done[stage] += amount
            if self._listener:
                self._listener(stage, self._done[stage], self._totals.get(stage))
