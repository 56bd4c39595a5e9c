"""Opens a SQLite file for reading, and tells whether it has changed."""

import os
import re
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from urllib.parse import quote

from tfshard.errors import DataError, StorageError, TfshardError, UsageError, printable
from tfshard.extras import require
from tfshard.sources.queries.sql.connection import Connection, DriverFailure
from tfshard.storage.files import RefusedError, UnavailableError, not_found_error
from tfshard.storage.urls import display_url, is_local

_SECONDS_FOR_A_LOCK = 30


def file_state(path: str) -> str:
    """Returns text that changes with each commit to the file, or to its write-ahead log.

    It opens neither: closing a file drops every lock that the process holds on it, SQLite's too.
    """
    if not is_local(path):
        raise UsageError(f"{display_url(path)}: SQLite reads only local files. Copy it first.")
    try:
        found = [os.stat(path)]
    except (FileNotFoundError, NotADirectoryError):
        raise not_found_error(path) from None
    except OSError as error:
        raise RefusedError(f"{display_url(path)} cannot be read: {error.strerror}.") from None
    if not stat.S_ISREG(found[0].st_mode):
        raise UsageError(f"{display_url(path)}: expected a SQLite file, found a folder or a pipe.")
    if not os.access(path, os.R_OK):  # the driver would say that memory ran out
        raise RefusedError(f"{display_url(path)} cannot be read. Check its permissions.")
    with suppress(FileNotFoundError):
        found.append(os.stat(f"{os.path.realpath(path)}-wal"))
    # Merely reading the database makes an empty log.
    return " ".join(f"{file.st_size}@{file.st_mtime_ns}" for file in found if file.st_size)


def is_read_without_locks(path: str) -> bool:
    """Returns whether the file's locks would be in a file beside it, which cannot be made."""
    real = os.path.realpath(path)
    if os.path.exists(f"{real}-wal") or os.access(os.path.dirname(real), os.W_OK):
        return False
    with open(real, "rb") as file:
        return file.read(19)[18:] == b"\x02"  # the header's mark of a write-ahead log


def file_uri(path: str) -> str:
    return f"file://{quote(os.fsencode(os.path.abspath(path)))}"


@contextmanager
def connect(path: str, place: str) -> Iterator[Connection]:
    driver = require("adbc_driver_sqlite", "sqlite")
    file_state(path)
    uri = f"{file_uri(path)}?mode=ro{'&immutable=1' if is_read_without_locks(path) else ''}"
    with Connection("sqlite", lambda: driver.connect(uri), partial(_explain, place)) as connection:
        connection.execute(f"PRAGMA busy_timeout = {_SECONDS_FOR_A_LOCK * 1000}")
        yield connection


def _explain(place: str, failure: DriverFailure) -> TfshardError:
    # The driver puts its own words before SQLite's, and the statement after them.
    text = re.split(r"\s*[Qq]uery(?: was)?: ?(?=SELECT|INSERT|PRAGMA)", failure.text)[0]
    text = re.sub(r"^(?:[A-Z_]+: )?(?:\[\w+\] )?(?:[Ff]ailed to [^:]*: )?", "", text)
    said = printable(text.strip().rstrip(".")[:300])
    if "is locked" in said:
        return UnavailableError(f"{place}: {said}. Run again when its writer has committed.")
    if "not a database" in said or "malformed" in said.replace("malformed JSON", ""):
        return DataError(f"{place}: {said}. It is damaged, encrypted, or of another format.")
    if "is full" in said:
        return StorageError(
            f"{place}: no room for the query's result. Set TMPDIR to a larger disk."
        )
    if failure.while_connecting or re.search("unable to open|readonly database|disk I/O", said):
        return RefusedError(f"{place} cannot be read: {said}. Check its permissions.")
    if said == "integer overflow":
        return DataError(
            f"{place}: an integer overflowed in the query, or a column's values changed their "
            "type while it was read. If the file was being written to, run again."
        )
    advice = " --query takes one SELECT statement." if "syntax error" in said else ""
    return UsageError(f"{place}: {said}.{advice}")
