"""Tells whether an input is a database or a warehouse, and which QuerySource reads it."""

import os
from importlib import import_module

from tfshard import storage
from tfshard.errors import NotFoundError, UsageError
from tfshard.registry import QUERY_SOURCES, SQLITE, server_kind_of
from tfshard.sources.queries.query_source import QuerySource
from tfshard.storage.urls import display_url, scheme

_SQLITE_URL = "sqlite:///"
_SQLITE_MAGIC = b"SQLite format 3\0"


def server_kind(url: str) -> str | None:
    return server_kind_of(scheme(url))


def query_source_named(kind: str) -> QuerySource[object]:
    source: QuerySource[object] = import_module(QUERY_SOURCES[kind]).SOURCE
    return source


def is_sqlite_file(path: str) -> bool:
    if not os.path.isfile(path) or not os.access(path, os.R_OK):  # a pipe would lose its bytes
        return False
    with open(path, "rb") as file:
        return file.read(len(_SQLITE_MAGIC)) == _SQLITE_MAGIC


def server_address(url: str) -> str:
    """Returns what a QuerySource is given for a URL that has a `server_kind`."""
    if scheme(url) != SQLITE:  # not normalized: a password may end in a slash
        return scheme(url) + url[len(scheme(url)) :]
    path = url[len(_SQLITE_URL) :]
    if not url.lower().startswith(_SQLITE_URL) or not path:
        raise UsageError(f"{display_url(url)}: expected sqlite:///FILE. Or give the file's path.")
    if not os.path.exists(absolute := storage.normalize(path)) and os.path.isfile(f"/{path}"):
        raise NotFoundError(
            f"{display_url(absolute)}: no such file. After sqlite:/// an absolute path keeps its "
            f"own slash, as in sqlite:////{display_url(path)}."
        )
    return absolute
