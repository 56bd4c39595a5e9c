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
from tfshard.storage.files import UnavailableError, not_found_error
from tfshard.storage.remote.client import NOT_FOUND, TRANSIENT, UNREACHABLE, RequestError
from tfshard.storage.urls import display_url, redact

Result = TypeVar("Result")

_RETRY_VARIABLE = "TFSHARD_RETRY_SECONDS"
_DEFAULT_RETRY_SECONDS = 120.0
_FIRST_CONTACT_SECONDS = 3.0  # an address that has never answered is most likely wrong
_FIRST_PAUSE_SECONDS = 0.1
_LONGEST_PAUSE_SECONDS = 8.0
_WARN_AFTER_SECONDS = 10.0
_SECRET_NAME = re.compile(r"key|secret|token|pass|credential|auth|sas|connection", re.IGNORECASE)
_URL = re.compile(r"\w+://[^\s'\"]+")
_log = logging.getLogger("tfshard")
_jitter = random.SystemRandom()  # leaves the user's seeded generator alone


class Retrier:
    """Makes the requests to one bucket or host, with exponential backoff."""

    def __init__(
        self, classify: Callable[[Exception], RequestError], url: str, options: Mapping[str, Any]
    ) -> None:
        self._classify = classify
        self._secrets = find_secrets(url, options)
        self._has_answered = False
        self._warned = -math.inf

    def call(
        self, action: str, url: str, request: Callable[[], Result], handled: tuple[int, ...] = ()
    ) -> Result:
        """Returns the request's result, or raises StorageError.

        A status in `handled` is raised as a RequestError instead, for the caller to deal with.
        """
        first_failure, pause = None, _FIRST_PAUSE_SECONDS
        while True:
            try:
                result = request()
            except Exception as error:
                # The library's exception is not chained, as its text may hold a signed URL.
                cause = error if isinstance(error, RequestError) else self._classify(error)
                failure = RequestError(cause.status, scrub(cause.reason, self._secrets))
            else:
                self._has_answered = True
                return result
            self._has_answered |= failure.status != UNREACHABLE
            if failure.status in handled:
                raise failure
            if failure.status not in TRANSIENT:
                raise _permanent_error(failure, action, url)
            first_failure = first_failure or time.monotonic()
            waited = time.monotonic() - first_failure
            limit = math.inf if self._has_answered else _FIRST_CONTACT_SECONDS
            left = min(_retry_seconds(), limit) - waited
            if left <= 0 or threads.is_exiting():
                raise UnavailableError(
                    f"{display_url(url)}: cannot {action}: {_describe(failure)}, for {waited:.0f} "
                    "s. Check the address and the network, then run the same command again."
                )
            if waited > _WARN_AFTER_SECONDS and time.monotonic() - self._warned > 60:
                self._warned = time.monotonic()
                _log.warning("%s: %s. Still trying.", display_url(url), _describe(failure))
            time.sleep(min(left, pause * _jitter.uniform(0.5, 1)))
            pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)

    def call_if_found(self, action: str, url: str, request: Callable[[], Result]) -> Result | None:
        """Like `call`, but return None where the store answers "not found"."""
        try:
            return self.call(action, url, request, handled=(NOT_FOUND,))
        except RequestError:
            return None


def _retry_seconds() -> float:
    text = os.environ.get(_RETRY_VARIABLE) or str(_DEFAULT_RETRY_SECONDS)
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
    if failure.status in (401, 403):
        return StorageError(f"{start} Check your credentials, and what they are allowed to do.")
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
