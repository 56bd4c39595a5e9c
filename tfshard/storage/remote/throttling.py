"""Makes all threads of a process slow down together when a store throttles one of them."""

import math
import os
import threading
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from tfshard.storage import threads

_FEWEST_AT_ONCE = 2  # so that one slow upload does not hold up everything else
# Even a healthy bucket refuses a request now and then, which is no reason to hold up the others.
_MOST_STRAY_SHARE, _RECENT_REQUESTS = 1 / 8, 32
_NAP_SECONDS = 1.0  # between two looks at whether to give up

# By process: a forked child must not wait for requests that only its parent has under way.
_throttles: dict[tuple[int, str], "Throttle"] = {}


def throttle_of(store: str) -> "Throttle":
    """Returns this process's Throttle for the bucket or host with that key."""
    key = os.getpid(), store
    return _throttles.get(key) or _throttles.setdefault(key, Throttle())


class Throttle:
    """Limits the requests to one store, from when it refuses many until it has recovered.

    Each refusal then pauses all requests, and halves the number that may be under way. That number
    grows by one for each time that so many are answered, until it is no limit any more.

    Requests that were sent together are refused together, and must count once. So each belongs to
    a round, which the first refusal ends.

    Turns are given in the order of asking. Otherwise busy threads would keep them, and a request
    that was refused once would use up its time for retries in waiting.
    """

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._queue: deque[object] = deque()  # a ticket for each request that waits
        self._round = 0
        self._under_way = 0
        self._most_at_once = math.inf
        self._resume_at = -math.inf
        self._refused_share = _MOST_STRAY_SHARE  # a moving average; only answers bring it below
        self.refused_rounds = 0  # since the last answer
        self.refusing_since = math.inf

    @contextmanager
    def turn(self) -> Iterator[int]:
        """Waits until a request may be sent, and gives its round."""
        ticket = object()
        try:
            while (round_number := self._take_turn(ticket)) is None:
                time.sleep(max(0, min(self._resume_at - time.monotonic(), _NAP_SECONDS)))
        except BaseException:  # such as Ctrl-C
            with self._changed, suppress(ValueError):
                self._leave_queue(ticket)
            raise
        try:
            yield round_number
        finally:
            with self._changed:
                self._under_way -= 1
                self._changed.notify_all()

    def _take_turn(self, ticket: object) -> int | None:
        """Waits in line for room among the requests under way. Returns None during a pause."""
        with self._changed:
            if ticket not in self._queue:
                self._queue.append(ticket)
            self._changed.wait_for(
                lambda: self._queue[0] is ticket and self._under_way + 1 <= self._most_at_once
            )
            if time.monotonic() < self._resume_at and not threads.should_give_up():
                return None
            self._leave_queue(ticket)
            self._under_way += 1
            return self._round

    def _leave_queue(self, ticket: object) -> None:
        self._queue.remove(ticket)
        self._changed.notify_all()

    def slow_down(self, round_number: int, pause: float, retry_after: float) -> None:
        """Notes a refusal. The store's `retry_after` holds even if its round is over."""
        with self._changed:
            now = time.monotonic()
            self._resume_at = max(self._resume_at, now + retry_after)
            self._refused_share += (1 - self._refused_share) / _RECENT_REQUESTS
            is_stray = self._refused_share <= _MOST_STRAY_SHARE and not retry_after
            if round_number == self._round and not is_stray:
                self._round += 1
                self._resume_at = max(self._resume_at, now + pause)
                halved = min(self._most_at_once, threads.THREADS) / 2
                self._most_at_once = max(halved, _FEWEST_AT_ONCE)
                self.refused_rounds += 1
                self.refusing_since = min(self.refusing_since, now)

    def speed_up(self, round_number: int) -> None:
        """Notes an answer."""
        with self._changed:
            self._refused_share -= self._refused_share / _RECENT_REQUESTS
            if round_number == self._round:
                self.refused_rounds, self.refusing_since = 0, math.inf
                self._most_at_once += 1 / self._most_at_once
                if self._most_at_once > threads.THREADS:
                    self._most_at_once = math.inf
