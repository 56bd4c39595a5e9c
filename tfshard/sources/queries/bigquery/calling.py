"""Makes a request to BigQuery: retries it as one to a bucket is, and explains its failure."""

import functools
from collections.abc import Callable, Mapping
from typing import Any, TypeVar, cast

from tfshard.errors import NotFoundError, StorageError, TfshardError
from tfshard.sources.queries.bigquery.clients import Emulator, emulator
from tfshard.storage.files import RefusedError
from tfshard.storage.remote.client import (
    FORBIDDEN,
    INTERRUPTED,
    NOT_FOUND,
    UNREACHABLE,
    Client,
    RequestError,
)
from tfshard.storage.remote.retrying import Retrier

Result = TypeVar("Result")

# Each call gets these, since Google's own retries go on for ten minutes, or for a day.
ONE_ATTEMPT: Mapping[str, Any] = {"retry": None, "timeout": 300.0}
INVALID = 400
_UNAUTHENTICATED = 401
_TOO_MANY_REQUESTS = 429
_ERRORS: Mapping[int, type[TfshardError]] = {
    _UNAUTHENTICATED: RefusedError,
    FORBIDDEN: RefusedError,
    NOT_FOUND: NotFoundError,
}
_SIGN_IN = "Run gcloud auth application-default login, or check GOOGLE_APPLICATION_CREDENTIALS."


def call(
    url: str,
    action: str,
    request: Callable[[], Result],
    advice: Mapping[int, str],
    if_invalid: type[TfshardError] = StorageError,
) -> Result:
    """Returns the request's result. Raises UnavailableError if BigQuery stays out of reach.

    `advice` says what to do about each HTTP status that another attempt would not mend.
    """
    try:
        return _retrier(emulator()).call(action, url, request, handled=tuple(range(600)))
    except RequestError as error:
        status, reason = error.status, error.reason.rstrip(".")
    what_to_do = _SIGN_IN if status == _UNAUTHENTICATED else advice.get(status, "")
    kind = if_invalid if status == INVALID else _ERRORS.get(status, StorageError)
    raise kind(f"{url}: cannot {action}: {reason}. {what_to_do}".rstrip())


@functools.cache
def _retrier(service: Emulator | None) -> Retrier:
    """Returns this process's Retrier, which is more patient once the service has answered."""
    return Retrier(cast(Client, _Failures()), f"bigquery {service}", [])


class _Failures:
    """The part of a store's Client that a Retrier uses."""

    retry_seconds = Client.retry_seconds

    def classify(self, error: Exception) -> RequestError:
        from google.api_core.exceptions import GoogleAPICallError
        from google.auth.exceptions import GoogleAuthError, TransportError

        if isinstance(error, GoogleAPICallError):
            return _answered_failure(error)
        if isinstance(error, TransportError):
            return RequestError(UNREACHABLE, "no connection to Google's sign-in service")
        if isinstance(error, GoogleAuthError):
            return RequestError(_UNAUTHENTICATED, str(error.args[0]))
        if isinstance(error, OSError):  # as all those of `requests` are
            if "Max retries exceeded" in str(error):  # urllib3's words for a failure to connect
                return RequestError(UNREACHABLE, "no connection")
            return RequestError(INTERRUPTED, "the connection was lost")
        return RequestError(0, f"{type(error).__name__}: {error}")


def _answered_failure(error: Any) -> RequestError:
    """Classifies an error of either API. Google gives most of gRPC's codes an HTTP status."""
    detail = next((item for item in error.errors if isinstance(item, dict)), {})
    reason = detail.get("message") or error.message  # the latter starts with the request's URL
    if detail.get("reason") == "rateLimitExceeded":  # which has the status 403
        return RequestError(_TOO_MANY_REQUESTS, reason)
    # UNKNOWN is a stream that ended without any status.
    if error.grpc_status_code and error.grpc_status_code.name in ("UNAVAILABLE", "UNKNOWN"):
        if "failed to connect" in reason or "errors resolving" in reason:
            return RequestError(UNREACHABLE, "no connection")
        return RequestError(INTERRUPTED, reason)
    delays = [item.retry_delay for item in error.details if hasattr(item, "retry_delay")]
    wait = delays[0].ToTimedelta().total_seconds() if delays else 0
    return RequestError(int(error.code or 0), reason, wait)
