"""Connects to PostgreSQL in a read-only transaction, and explains what goes wrong."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from urllib.parse import quote, unquote_to_bytes

from tfshard.errors import (
    DataError,
    NotFoundError,
    StorageError,
    TfshardError,
    UsageError,
    printable,
)
from tfshard.extras import require
from tfshard.sources.queries.sql.connection import Connection, DriverFailure
from tfshard.sources.queries.sql.credentials import without_secrets
from tfshard.sources.queries.sql.postgresql_values import NULL_IN_ARRAY
from tfshard.storage.files import RefusedError, UnavailableError

SECONDS_TO_CONNECT = 15
# A server that vanishes is noticed after two minutes, and not after the system's two hours.
_DEFAULTS = "keepalives_idle=60&keepalives_interval=10&keepalives_count=6"
# A ? before the last @ is part of the password, unless one of libpq's options follows it.
_OPTIONS = re.compile(
    r"\?(?:(?=(?:user|password|passfile|host\w*|port|dbname|options|service|\w*application_name"
    r"|ssl\w+|connect_timeout|target_session_attrs|channel_binding)=)|(?![^@]*@))"
)
_HOST = r"(?:\[[\w:.%]+\]|[\w.%-]*)(?::\d*)?"
_BAD_URL = (
    "expected a URL such as postgresql://USER:PASSWORD@HOST:PORT/DATABASE?sslmode=require, with "
    "only libpq's options. Percent-encode a password's special characters, or set PGPASSWORD."
)
# With these, a scan starts at the table's first row; a snapshot outlasts its idle transaction; and
# the server ends the query of a client that was killed, which it can do only on Linux.
_SETTINGS = """
SELECT set_config(name, wanted, true) FROM pg_catalog.pg_settings JOIN (VALUES
    ('synchronize_seqscans', 'off'),
    ('idle_in_transaction_session_timeout', '0'),
    ('client_connection_check_interval', CASE WHEN version() ~ 'linux' THEN '1000' ELSE '0' END)
) AS ours (name, wanted) USING (name)
"""


@dataclass(frozen=True)
class Address:
    shown: str  # without the user, the password and the options
    uri: str = field(repr=False)


def parse_address(url: str) -> Address:
    """Rewrites a URL so that libpq cannot misread it.

    libpq ends a password at its first @ or /. It would look the rest up as a host, and show it.
    """
    address, *options = _OPTIONS.split(url.partition("://")[2], maxsplit=1)
    userinfo, at, location = address.rpartition("@")
    hosts, _, database = location.partition("/")
    pairs = [option.partition("=") for option in "".join(options).split("&") if option]
    if not re.fullmatch(rf"{_HOST}(?:,{_HOST})*", hosts) or re.search("[=?]", database):
        raise UsageError(_BAD_URL)
    if not all(equals and re.fullmatch(r"\w+", key) for key, equals, _ in pairs):
        raise UsageError(_BAD_URL)
    # Of an option that is given twice, libpq takes the last.
    all_options = [_DEFAULTS, "fallback_application_name=tfshard"]
    if "PGCONNECT_TIMEOUT" not in os.environ:
        all_options.append(f"connect_timeout={SECONDS_TO_CONNECT}")
    all_options += [f"{key}={_encoded(value)}" for key, _, value in pairs]
    all_options.append("client_encoding=UTF8")
    login = ":".join(map(_encoded, userinfo.split(":", 1))) + at
    uri = f"postgresql://{login}{hosts}/{_encoded(database)}?{'&'.join(all_options)}"
    return Address(printable(f"postgresql://{location}"), uri)


@contextmanager
def read_only_transaction(address: Address, snapshot: str | None = None) -> Iterator[Connection]:
    """Yields a connection that sees one state of the database: its own, or an exported one."""
    driver = require("adbc_driver_postgresql", "postgresql")
    explain = partial(_explain, address)
    with Connection("postgresql", lambda: driver.connect(address.uri), explain) as connection:
        connection.execute("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY")
        if snapshot is not None:
            # This takes no parameter. The name is the server's own.
            if not re.fullmatch(r"[0-9A-Fa-f-]+", snapshot):
                raise DataError(f"{address.shown} gave a snapshot's name of an unknown form.")
            connection.execute(f"SET TRANSACTION SNAPSHOT '{snapshot}'")
            # An ALTER TABLE would wait for the snapshot's holder, and we for it, for ever.
            connection.execute("SET LOCAL lock_timeout = '60s'")
        connection.execute(_SETTINGS)
        yield connection


def _encoded(text: str) -> str:
    return quote(unquote_to_bytes(os.fsencode(text)), safe="")


def _explain(address: Address, failure: DriverFailure) -> TfshardError:
    place, state = address.shown, failure.sqlstate
    # The driver's words come first, and the statement last. In mid-read it gives no SQLSTATE.
    text = re.split(r"\nLINE \d+:|\s*Query was:|\. SQLSTATE:", failure.text)[0]
    severity = re.search(r"(\w+):  (.*)", text)
    text = severity[2] if severity else re.sub(r"^.*?\[libpq\] [^:]*: ", "", text).split("\n")[0]
    said = without_secrets(text.removeprefix("[libpq] "), address.uri)
    if failure.while_connecting:
        return _connection_error(place, text, said)
    if "Expected struct array buffer" in text:
        return DataError(f"{place}: {NULL_IN_ARRAY}")
    if "ReadRecord" in failure.text or not (state or "[libpq]" in failure.text):
        return DataError(
            f"{place}: the driver cannot read a value: {said}. Cast its column to text in --query."
        )
    is_lost = severity is None and not state and failure.status in ("", "IO", "UNKNOWN")
    if is_lost or (severity and severity[1] in ("FATAL", "PANIC")) or state.startswith("08"):
        return UnavailableError(f"{place}: the connection was lost: {said}. Run again.")
    if re.search("snapshot.*does not exist|invalid snapshot|import the requested snapshot", text):
        return UnavailableError(
            f"{place}: the connection that held the snapshot was lost. Run again."
        )
    if text.startswith("canceling statement") or state[:2] in ("40", "53", "55", "57", "58"):
        return StorageError(f"{place}: the server ended the query: {said}.")
    if state == "42501" or text.startswith("permission denied"):
        return RefusedError(f"{place}: {said}. Ask its owner for the right to SELECT from it.")
    if state == "42P01":
        return NotFoundError(f"{place}: {said}. Run without --query to see some of the tables.")
    if text.startswith("cross-database"):
        return UsageError(f"{place}: {said}. Name the other database in the URL.")
    if state in ("42601", "0A000", "25006") or "read-only transaction" in text:
        return UsageError(
            f"{place}: {said}. --query takes one SELECT statement, which cannot write."
        )
    return (UsageError if state.startswith("42") else DataError)(f"{place}: {said}.")


def _connection_error(place: str, text: str, said: str) -> TfshardError:
    if re.search(r"URI|percent-encoded|connection option|^invalid \w+ value", text):
        return UsageError(f"{place}: {_BAD_URL}")  # libpq's message quotes the URL
    if re.search("authentication|password|pg_hba|permission denied|not permitted|^role ", text):
        return RefusedError(
            f"{place}: {said}. Check the user and the password, in the URL or in PGPASSWORD."
        )
    if re.search("^database .* does not exist", text):
        return NotFoundError(f"{place}: {said}. Check the name after the URL's last slash.")
    return UnavailableError(
        f"{place} cannot be reached: {said}. Check the host and the port, and that it is up."
    )
