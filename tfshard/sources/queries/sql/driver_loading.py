"""Connects through the ADBC driver that a URL of the form adbc+DRIVER://URI names."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from tfshard.errors import (
    DataError,
    NotFoundError,
    TfshardError,
    UsageError,
    printable,
    quoted,
)
from tfshard.extras import require
from tfshard.sources.queries.sql import sql_text
from tfshard.sources.queries.sql.connection import Connection, DriverFailure
from tfshard.sources.queries.sql.credentials import without_secrets
from tfshard.storage.files import RefusedError, UnavailableError

# Their own sources mend what these drivers get wrong.
_OWN_URLS = {"postgresql": "postgresql://HOST/DATABASE", "sqlite": "sqlite:///FILE"}
# These take a name in double quotes for text.
_WITH_BACKTICKS = {"bigquery", "databricks", "mariadb", "mysql", "singlestore", "spark"}


class UnsupportedError(UsageError):
    """The driver lacks a part of ADBC."""


@dataclass(frozen=True)
class Database:
    driver: str
    shown: str
    uri: str = field(repr=False)

    def identifier(self, *parts: str) -> str:
        return sql_text.identifier(*parts, quote="`" if self.driver in _WITH_BACKTICKS else '"')


def parse_url(url: str) -> Database:
    found = re.fullmatch(r"adbc\+([a-z][a-z0-9_]*)://(.*)", url, re.IGNORECASE | re.DOTALL)
    if not found:
        raise UsageError(
            "expected a URL of the form adbc+DRIVER://URI, such as adbc+duckdb://FILE."
        )
    driver, uri = found[1].lower(), found[2]
    if driver in _OWN_URLS:
        raise UsageError(f"adbc+{driver}:// could change values. Write {_OWN_URLS[driver]}.")
    shown = uri
    if not uri.startswith("/"):
        # Drivers spell credentials in many ways. So show only what surely is a host and a path.
        before, _, after = uri.rpartition("@")
        shown = "" if "=" in before else re.split(r"[?;]", after)[0]
    return Database(driver, printable(f"adbc+{driver}://{'' if '=' in shown else shown}"), uri)


@contextmanager
def connect(database: Database) -> Iterator[Connection]:
    open_database, explain = partial(_open_database, database), partial(_explain, database)
    with Connection("adbc", open_database, explain) as connection:
        # Nothing is ever committed. A driver may know neither option.
        for option in ({"adbc.connection.readonly": True}, {"adbc.connection.autocommit": False}):
            with suppress(UsageError):
                connection.set_options(option)
        yield connection


def _open_database(database: Database) -> Any:
    manager = require("adbc_driver_manager", "adbc")
    package = f"adbc_driver_{database.driver}"
    if database.driver == "manager" or find_spec(package) is None:
        return manager.AdbcDatabase(driver=database.driver, uri=database.uri)
    if database.driver == "duckdb" and database.uri not in ("", ":memory:"):
        # By default it makes a missing file, and locks out other workers.
        return manager.AdbcDatabase(
            driver=import_module(package).driver_path(),
            entrypoint="duckdb_adbc_init",
            path=os.path.expanduser(database.uri),
            access_mode="READ_ONLY",
        )
    return import_module(package).connect(database.uri)


def _explain(database: Database, failure: DriverFailure) -> TfshardError:
    text = re.split(r"\n\s*LINE \d+:", re.sub(r"^[A-Z_]+: ", "", failure.text))[0]
    if failure.while_connecting and failure.status == "NOT_FOUND" and "[Driver Manager]" in text:
        return UsageError(
            f"no ADBC driver named {quoted(database.driver)} is installed. Install its Python "
            f"package, adbc_driver_{database.driver}, or its manifest for ADBC's driver manager."
        )
    message = f"{database.shown}: {without_secrets(text, database.uri)}."
    if failure.status in ("UNAUTHENTICATED", "UNAUTHORIZED"):
        return RefusedError(message)
    if failure.status == "NOT_IMPLEMENTED":
        return UnsupportedError(message)
    if failure.while_connecting and "does not exist" in text:
        return NotFoundError(message)
    if failure.while_connecting or failure.status in ("IO", "TIMEOUT"):
        return UnavailableError(message)
    return UsageError(message) if failure.status else DataError(message)
