"""Checks a query with a dry run, which is free, and runs it into a result table."""

import uuid
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise
from threading import Timer
from typing import Any

from tfshard.errors import StorageError, TfshardError, UsageError, quoted
from tfshard.sources.queries.bigquery.addresses import TableName
from tfshard.sources.queries.bigquery.calling import INVALID, ONE_ATTEMPT, call
from tfshard.sources.queries.bigquery.clients import bigquery_library
from tfshard.sources.queries.bigquery.column_types import Column
from tfshard.sources.queries.stopping import result_unless_stopped
from tfshard.storage import threads
from tfshard.storage.files import RefusedError, UnavailableError
from tfshard.storage.remote.client import FORBIDDEN, NOT_FOUND
from tfshard.storage.remote.retrying import scrub

_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.1, 2.0
_ADVICE = {
    INVALID: "A query must be one SELECT in GoogleSQL.",
    FORBIDDEN: (
        "This takes the role BigQuery Job User in the project that pays, and BigQuery Data Viewer "
        "on what is read. For a view, GOOGLE_CLOUD_PROJECT names the project that pays."
    ),
    NOT_FOUND: "Check the names. In a query, write a table's as `PROJECT.DATASET.TABLE`.",
}
_TRY_AGAIN = UnavailableError, "Run the same command again."
# By the reason that a failed job gives.
_JOB_FAILURES: dict[str, tuple[type[TfshardError], str]] = {
    "accessDenied": (RefusedError, _ADVICE[FORBIDDEN]),
    "invalidQuery": (UsageError, "Correct the query."),
    "responseTooLarge": (
        UsageError,
        "Save the result in BigQuery with CREATE TABLE ... AS SELECT, and convert that table.",
    ),
    "backendError": _TRY_AGAIN,
    "internalError": _TRY_AGAIN,
    "jobBackendError": _TRY_AGAIN,
    "jobInternalError": _TRY_AGAIN,
    "jobRateLimitExceeded": _TRY_AGAIN,
    "rateLimitExceeded": _TRY_AGAIN,
}


@dataclass(frozen=True)
class CheckedQuery:
    """A query that BigQuery has found to be one valid SELECT."""

    sql: str
    columns: list[Column]
    location: str | None
    scanned_bytes: int | None  # were it to run


def check_query(client: Any, sql: str, url: str) -> CheckedQuery:
    config = bigquery_library().QueryJobConfig(dry_run=True)
    job = call(
        url,
        "run the query",
        lambda: client.query(sql, config, job_retry=None, **ONE_ATTEMPT),
        _ADVICE,
        if_invalid=UsageError,
    )
    _raise_if_failed(job, url)
    if job.statement_type != "SELECT":
        raise UsageError(
            f"{url}: --query must be one SELECT, and BigQuery takes this for "
            f"{quoted(job.statement_type)}. Nothing was run. Run other statements in BigQuery "
            "first, and then convert their table."
        )
    columns = [field.to_api_repr() for field in job.schema]
    return CheckedQuery(sql, columns, job.location, job.total_bytes_processed)


def run_query(client: Any, query: CheckedQuery, url: str) -> TableName:
    """Returns the table in which BigQuery keeps the query's result, for about a day."""
    from google.api_core.exceptions import Conflict

    # With one id for all attempts, an answer that is lost does not start a second job.
    job_id = f"tfshard_{uuid.uuid4().hex}"
    options = {"job_id": job_id, "location": query.location, **ONE_ATTEMPT}

    def start() -> Any:
        try:
            return client.query(query.sql, job_retry=None, **options)
        except Conflict:
            return client.get_job(**options)

    job = call(url, "run the query", start, _ADVICE, if_invalid=UsageError)
    try:
        _wait_for(job, url)
    except BaseException:
        with suppress(Exception):  # nobody would read the result
            job.cancel(retry=None, timeout=5)
        raise
    _raise_if_failed(job, url)
    result = job.destination
    return TableName(result.project, result.dataset_id, result.table_id)


def _wait_for(job: Any, url: str) -> None:
    # Not `job.result()`: it takes some failed jobs for failed requests, and asks for ten minutes.
    pause = _FIRST_PAUSE_SECONDS
    while job.state != "DONE":
        if threads.is_exiting():
            raise StorageError(f"{url}: the query was cancelled.")
        paused: Future[None] = Future()
        Timer(pause, paused.set_result, [None]).start()
        result_unless_stopped(paused)
        pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)
        call(url, "wait for the query", lambda: job.reload(**ONE_ATTEMPT), _ADVICE)


def _raise_if_failed(job: Any, url: str) -> None:
    if failure := job.error_result:
        error, advice = _JOB_FAILURES.get(failure.get("reason"), (StorageError, ""))
        reason = scrub(failure.get("message", ""), []).rstrip(".")
        raise error(f"{url}: the query failed: {reason}. {advice}".rstrip())


def is_ordered(sql: str) -> bool:
    """Returns whether a query has an ORDER BY, other than a window's or an aggregate's."""
    from sqlglot import TokenError, TokenType, tokenize

    try:
        tokens = tokenize(sql, "bigquery")
    except TokenError:  # BigQuery knows better, and one stream is never wrong
        return True
    query_starts = (TokenType.SELECT, TokenType.WITH, TokenType.FROM, TokenType.L_PAREN)
    in_query = [True]  # for each open parenthesis
    for token, following in pairwise(tokens):
        # With a comment between them, the two words are two tokens.
        is_parted = (token.text.upper(), following.text.upper()) == ("ORDER", "BY")
        if in_query[-1] and (token.token_type is TokenType.ORDER_BY or is_parted):
            return True
        if token.token_type is TokenType.L_PAREN:
            in_query.append(following.token_type in query_starts)
        elif token.token_type is TokenType.R_PAREN and len(in_query) > 1:
            in_query.pop()
    return False
