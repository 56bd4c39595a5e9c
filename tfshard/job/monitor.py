"""Lets the steps of a local run report progress, and notice that the run was stopped."""

import threading
import uuid
from collections import Counter
from collections.abc import Callable
from concurrent.futures import Executor
from typing import Any
from weakref import WeakValueDictionary

Listener = Callable[[str, int, int | None], None]  # stage, work done, work in all


class StoppedError(Exception):
    """Ends a step early because another one failed, or the user interrupted."""


class Monitor:
    """Pickles as a reference: in its own process it is itself again, elsewhere a silent one."""

    def __init__(self, threads: int = 1, listener: Listener | None = None) -> None:
        self.threads = threads
        self.error: BaseException | None = None
        self.facts: dict[str, Any] = {}  # for the run's summary and clean-up
        self.counts: Counter[str] = Counter()
        self.processes: Executor | None = None  # for the user's transform
        self._listener = listener
        self._totals: dict[str, int] = {}
        self._lock = threading.Lock()
        self._token = uuid.uuid4().hex
        _MONITORS[self._token] = self

    def __reduce__(self) -> tuple[Any, ...]:
        return _find, (self._token,)

    def expect(self, stage: str, amount: int) -> None:
        with self._lock:
            self._totals[stage] = self._totals.get(stage, 0) + amount

    def advance(self, stage: str, amount: int) -> None:
        if self.error is not None:
            raise StoppedError
        with self._lock:
            self.counts[stage] += amount
            if self._listener:
                self._listener(stage, self.counts[stage], self._totals.get(stage))

    def count(self, name: str, amount: int = 1) -> None:
        with self._lock:
            self.counts[name] += amount

    def fail(self, error: BaseException) -> None:
        self.error = self.error or error


_MONITORS: WeakValueDictionary[str, Monitor] = WeakValueDictionary()


def _find(token: str) -> Monitor:
    return _MONITORS.get(token) or Monitor()
