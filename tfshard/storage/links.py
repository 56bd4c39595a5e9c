"""Resolves links and aliases, so that two spellings of one file or folder compare equal."""

import os
from collections.abc import Callable
from functools import lru_cache

from tfshard.storage.urls import redact, scheme

_SCHEME_ALIASES = {"gcs": "gs", "s3a": "s3"}


def real_url(url: str) -> str:
    """Returns a path with its links resolved, or a URL in its usual scheme without credentials."""
    if url.startswith("/"):
        return os.path.realpath(url)
    protocol = scheme(url)
    return _SCHEME_ALIASES.get(protocol, protocol) + redact(url)[len(protocol) :]


def real_url_finder() -> Callable[[str], str]:
    """Returns a quicker `real_url` for one listing: it resolves each folder only once."""
    real_folder = lru_cache(1024)(os.path.realpath)

    def find(url: str) -> str:
        if not url.startswith("/") or os.path.islink(url):
            return real_url(url)
        folder, _, name = url.rpartition("/")
        return f"{real_folder(folder + '/').rstrip('/')}/{name}"

    return find


def is_link(url: str) -> bool:
    """Returns whether the last part of a path is a symbolic link."""
    return url.startswith("/") and os.path.islink(url)


def is_same_file(one: str, other: str) -> bool:
    """Returns whether two existing paths name one local file, as hard links do."""
    return one.startswith("/") and other.startswith("/") and os.path.samefile(one, other)


def is_within(url: str, folder: str) -> bool:
    """Returns whether `url` leads to `folder` or to something below it."""
    return (real_url(url).rstrip("/") + "/").startswith(real_url(folder).rstrip("/") + "/")
