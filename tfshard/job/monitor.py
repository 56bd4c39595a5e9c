"""Lets the steps of a local run report progress, and notice that the run was stopped."""

import threading
from collections import Counter
from collections.abc import Callable

from tfshard.job.process_local import ProcessLocal

Listener = Callable[[str, int, int | None], None]  # stage, work done, work in all


class StoppedError(Exception):
    """Ends a step early because another one failed, or the user interrupted."""


class Monitor(ProcessLocal):
    """Adds up each stage's progress, and tells a listener. On a remote worker nobody listens."""

    def __init__(self, listener: Listener | None = None) -> None:
        super().__init__()
        self.error: BaseException | None = None  # the first that stopped the run
        self._listener = listener
        self._done: Counter[str] = Counter()
        self._totals: dict[str, int] = {}
        self._lock = threading.Lock()

    def expect(self, stage: str, amount: int) -> None:
        """Adds to the work that a stage has in all."""
        with self._lock:
            self._totals[stage] = self._totals.get(stage, 0) + amount

    def advance(self, stage: str, amount: int) -> None:
        """Reports work that is done. Raises StoppedError once the run has failed."""
        if self.error is not None:
            raise StoppedError
        with self._lock:
            self._done[stage] += amount
            if self._listener:
                self._listener(stage, self._done[stage], self._totals.get(stage))

    def fail(self, error: BaseException) -> None:
        """Stops every other step at its next report."""
        self.error = self.error or error
