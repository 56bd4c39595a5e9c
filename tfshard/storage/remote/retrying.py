"""Trying again while a failure may pass, and saying what went wrong once it has not."""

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
from tfshard.storage.files import UnavailableError, missing
from tfshard.storage.remote.client import MISSING, PASSING, UNREACHABLE, Refusal
from tfshard.storage.urls import display_url, redact

Result = TypeVar("Result")

_PATIENCE_VARIABLE = "TFSHARD_RETRY_SECONDS"
_PATIENCE_SECONDS = 120.0
_FIRST_CONTACT_SECONDS = 3.0  # an address that has never answered is most likely wrong
_FIRST_PAUSE_SECONDS = 0.1
_LONGEST_PAUSE_SECONDS = 8.0
_WARN_AFTER_SECONDS = 10.0
_SECRET_NAME = re.compile(r"key|secret|token|pass|credential|auth|sas|connection", re.IGNORECASE)
_URL = re.compile(r"\w+://[^\s'\"]+")
_log = logging.getLogger("tfshard")
_jitter = random.SystemRandom()  # leaves the user's seeded generator alone


class Retrier:
    """Makes the requests to one bucket or host."""

    def __init__(
        self, explain: Callable[[Exception], Refusal], url: str, options: Mapping[str, Any]
    ) -> None:
        self._explain = explain
        self._secrets = secrets(url, options)
        self._reached = False
        self._warned = -math.inf

    def call(
        self, action: str, url: str, request: Callable[[], Result], let: tuple[int, ...] = ()
    ) -> Result:
        """The request's result or a StorageError, but a Refusal for a status in `let`."""
        first_failure, pause = None, _FIRST_PAUSE_SECONDS
        while True:
            try:
                result = request()
            except Exception as error:
                # The library's exception is not chained, as its text may hold a signed URL.
                cause = error if isinstance(error, Refusal) else self._explain(error)
                refusal = Refusal(cause.status, scrub(cause.reason, self._secrets))
            else:
                self._reached = True
                return result
            self._reached |= refusal.status != UNREACHABLE
            if refusal.status in let:
                raise refusal
            if refusal.status not in PASSING:
                raise _final(refusal, action, url)
            first_failure = first_failure or time.monotonic()
            waited = time.monotonic() - first_failure
            left = min(_patience(), math.inf if self._reached else _FIRST_CONTACT_SECONDS) - waited
            if left <= 0 or threads.exiting():
                raise UnavailableError(
                    f"{display_url(url)}: cannot {action}: {_describe(refusal)}, for {waited:.0f} "
                    "s. Check the address and the network, then run the same command again."
                )
            if waited > _WARN_AFTER_SECONDS and time.monotonic() - self._warned > 60:
                self._warned = time.monotonic()
                _log.warning("%s: %s. Still trying.", display_url(url), _describe(refusal))
            time.sleep(min(left, pause * _jitter.uniform(0.5, 1)))
            pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)


def _patience() -> float:
    text = os.environ.get(_PATIENCE_VARIABLE) or str(_PATIENCE_SECONDS)
    if not re.fullmatch(r"[0-9]+(\.[0-9]*)?", text):
        raise UsageError(f"{_PATIENCE_VARIABLE}: expected seconds, found {quoted(text)}.")
    return float(text)


def _describe(refusal: Refusal) -> str:
    reason = refusal.reason.rstrip(".")
    return f"{reason} ({refusal.status})" if refusal.status > 0 else reason


def _final(refusal: Refusal, action: str, url: str) -> StorageError:
    start = f"{display_url(url)}: cannot {action}: {_describe(refusal)}."
    if refusal.status == MISSING:
        if action == "read":
            return missing(url)
        return NotFoundError(f"{start} Check that the bucket exists.")
    if refusal.status in (401, 403):
        return StorageError(f"{start} Check your credentials, and what they are allowed to do.")
    return StorageError(start)


def secrets(url: str, options: Mapping[str, Any]) -> list[str]:
    """The strings that no message may repeat, longest first."""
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
    """A library's or a server's words, fit for one line of a message."""
    for secret in hidden:
        text = text.replace(secret, "***")
    text = _URL.sub(lambda found: redact(found[0]), text)
    text = re.sub(r"\?\S*=\S*", "", text)
    return printable(" ".join(text.split())[:300])
