"""Retries transient failures, and reports the others without showing a credential."""

import logging
import math
import os
import random
import re
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeVar

from tfshard.errors import NotFoundError, StorageError, UsageError, printable, quoted
from tfshard.storage import threads
from tfshard.storage.files import RefusedError, UnavailableError, not_found_error
from tfshard.storage.remote.client import (
    FORBIDDEN,
    NOT_FOUND,
    THROTTLED,
    TRANSIENT,
    UNREACHABLE,
    UNSUPPORTED,
    Client,
    RequestError,
)
from tfshard.storage.remote.throttling import throttle_of
from tfshard.storage.urls import display_url, redact

Result = TypeVar("Result")

_RETRY_VARIABLE = "TFSHARD_RETRY_SECONDS"
_FIRST_CONTACT_SECONDS = 3.0  # an address that has never answered is most likely wrong
_FIRST_PAUSE_SECONDS = 0.1
_LONGEST_PAUSE_SECONDS = 8.0
_WARN_AFTER_SECONDS = 10.0
_SECRET_NAME = re.compile(r"key|secret|token|pass|credential|auth|sas|connection", re.IGNORECASE)
_URL = re.compile(r"\w+://[^\s'\"]+")
_log = logging.getLogger("tfshard")
_jitter = random.SystemRandom()  # leaves the user's seeded generator alone


class Retrier:
    """Makes the requests to one bucket or host, with exponential backoff.

    The Retriers of a process that have the same `store` key slow down together.
    """

    def __init__(self, client: Client, store: str, secrets: list[str]) -> None:
        self._classify = client.classify
        self._default_seconds = client.retry_seconds
        self._store = store
        self._secrets = secrets
        self._has_answered = False
        self._warned = -math.inf

    def call(
        self, action: str, url: str, request: Callable[[], Result], handled: tuple[int, ...] = ()
    ) -> Result:
        """Returns the request's result, or raises StorageError.

        A status in `handled` is raised as a RequestError instead, for the caller to deal with.
        """
        throttle, began, failing_since = throttle_of(self._store), time.monotonic(), math.inf
        failures = 0
        while True:
            with throttle.turn() as round_number:
                try:
                    result = request()
                except Exception as error:
                    failure = self._scrubbed_failure(error)
                else:
                    self._has_answered = True
                    throttle.speed_up(round_number)
                    return result
                self._has_answered |= failure.status != UNREACHABLE
                if failure.status not in TRANSIENT:
                    throttle.speed_up(round_number)
                    if failure.status in handled:
                        raise failure
                    raise _permanent_error(failure, action, url)
                # Time spent waiting for a turn counts too, while the store has answered nobody.
                now = time.monotonic()
                failing_since = min(failing_since, now, max(began, throttle.refusing_since))
                left = self._seconds_left(failure, action, url, now - failing_since)
                if failure.status in THROTTLED or failure.retry_after:
                    pause = min(left, _pause_after(throttle.refused_rounds))
                    throttle.slow_down(round_number, pause, failure.retry_after)
            self._warn_if_slow(failure, url, now - failing_since)
            time.sleep(min(left, _pause_after(failures)))
            failures += 1

    def _scrubbed_failure(self, error: Exception) -> RequestError:
        # The library's exception is not chained, as its text may hold a signed URL.
        cause = error if isinstance(error, RequestError) else self._classify(error)
        return RequestError(cause.status, scrub(cause.reason, self._secrets), cause.retry_after)

    def _seconds_left(self, failure: RequestError, action: str, url: str, waited: float) -> float:
        """Returns how much longer a request may be tried. Raises if it cannot be tried again."""
        limit = math.inf if self._has_answered else _FIRST_CONTACT_SECONDS
        left = min(_retry_seconds(self._default_seconds), limit) - waited
        start = f"{display_url(url)}: cannot {action}: {_describe(failure)}"
        if failure.retry_after > max(left, 0):
            raise UnavailableError(
                f"{start}, and the store asks to wait {failure.retry_after:,.0f} s. Run the same "
                f"command again later, or raise {_RETRY_VARIABLE} so that it waits."
            )
        if left <= 0 or threads.should_give_up():
            raise UnavailableError(
                f"{start}, for {waited:.0f} s. Check the address and the network, then run the "
                "same command again."
            )
        return left

    def _warn_if_slow(self, failure: RequestError, url: str, waited: float) -> None:
        is_slow = waited + failure.retry_after > _WARN_AFTER_SECONDS
        if is_slow and time.monotonic() - self._warned > 60:
            self._warned = time.monotonic()
            _log.warning("%s: %s. Still trying.", display_url(url), _describe(failure))

    def call_if_found(self, action: str, url: str, request: Callable[[], Result]) -> Result | None:
        """Like `call`, but return None where the store answers "not found"."""
        try:
            return self.call(action, url, request, handled=(NOT_FOUND,))
        except RequestError:
            return None


def _pause_after(failures: int) -> float:
    """Returns the seconds to pause after a failure that so many others came before."""
    pause = min(_FIRST_PAUSE_SECONDS * (1 << min(failures, 20)), _LONGEST_PAUSE_SECONDS)
    return pause * _jitter.uniform(0.5, 1)


def _retry_seconds(default: float) -> float:
    text = os.environ.get(_RETRY_VARIABLE) or str(default)
    if not re.fullmatch(r"[0-9]+(\.[0-9]*)?", text):
        raise UsageError(f"{_RETRY_VARIABLE}: expected seconds, found {quoted(text)}.")
    return float(text)


def _describe(failure: RequestError) -> str:
    reason = failure.reason.rstrip(".")
    return f"{reason} ({failure.status})" if failure.status > 0 else reason


def _permanent_error(failure: RequestError, action: str, url: str) -> StorageError:
    start = f"{display_url(url)}: cannot {action}: {_describe(failure)}."
    if failure.status == NOT_FOUND:
        if action == "read":
            return not_found_error(url)
        return NotFoundError(f"{start} Check that the bucket exists.")
    if failure.status in (401, FORBIDDEN):
        return RefusedError(f"{start} Check your credentials, and what they are allowed to do.")
    if action == "delete":  # stores have many statuses for a file that is under a hold
        return RefusedError(start)
    if failure.status == UNSUPPORTED and action == "write":
        return StorageError(f"{start} This store cannot hold a dataset. Give another output.")
    return StorageError(start)


def find_secrets(url: str, options: Mapping[str, Any]) -> list[str]:
    """Returns the strings that no message may repeat, longest first."""
    found = [*_secret_values(options, False), *re.findall(r"://[^/:]*:([^/]+)@", url)]
    return sorted((text for text in found if len(text) > 4), key=len, reverse=True)


def _secret_values(value: object, secret: bool) -> Iterator[str]:
    if isinstance(value, Mapping):
        for name, inner in value.items():
            yield from _secret_values(inner, secret or bool(_SECRET_NAME.search(str(name))))
    elif isinstance(value, list | tuple):
        for inner in value:
            yield from _secret_values(inner, secret)
    elif secret and isinstance(value, str):
        yield from {value, *value.split()[-1:]}  # "Bearer TOKEN" may come back as TOKEN


def scrub(text: str, hidden: list[str]) -> str:
    """Returns a library's or a server's message as one short line, without secrets."""
    for secret in hidden:
        text = text.replace(secret, "***")
    text = _URL.sub(lambda found: redact(found[0]), text)
    text = re.sub(r"\?\S*=\S*", "", text)
    return printable(" ".join(text.split())[:300])
