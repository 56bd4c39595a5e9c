"""Chooses the client for a URL, and shares it within a process."""

import math
import os
import re
import time
from collections.abc import Mapping
from typing import Any

from fsspec.registry import available_protocols, registry
from fsspec.utils import tokenize

from tfshard.errors import StorageError, UsageError
from tfshard.registry import server_kind_of
from tfshard.storage.remote.backend import RemoteBackend
from tfshard.storage.remote.client import Client, bucket_and_key
from tfshard.storage.remote.retrying import Retrier, find_secrets, scrub
from tfshard.storage.urls import display_url, scheme, split_root

_FAMILIES = {"gcs": "gs", "s3a": "s3", "https": "http"}
_BUCKET = re.compile(r"[\w.-]+")
_ENV_PREFIXES = ("AWS_", "GOOGLE_", "STORAGE_EMULATOR_HOST")

# Finding credentials and connecting are slow, and every unpickled Store would do both again.
# A forked child keeps its parent's entries, unused: finalizing them would close shared sockets.
_clients: dict[tuple[int, str, str], Client] = {}
_searched_again: dict[tuple[int, str, str], float] = {}  # when, for each client's credentials
_SEARCH_INTERVAL_SECONDS = 60.0


def connect(url: str, storage_options: Mapping[str, Any]) -> RemoteBackend:
    protocol = scheme(url)
    if server_kind_of(protocol):  # drivers spell passwords in too many ways to show the rest
        raise UsageError(
            f"{protocol}://... is a database, and files are needed here. Give it to `tfshard "
            "convert` or `tfshard schema`."
        )
    family = "" if "::" in url.partition("://")[0] else _FAMILIES.get(protocol, protocol)
    if family in ("gs", "s3") and not _BUCKET.fullmatch(bucket_and_key(url)[0]):
        raise StorageError(
            f"{family}://...: expected the name of one bucket after the slashes. "
            "Credentials belong in the environment or the storage options, and globs in the path."
        )
    options = _options_for(family, storage_options)
    environment = sorted(item for item in os.environ.items() if item[0].startswith(_ENV_PREFIXES))
    settings = tokenize(options, environment)

    def client() -> Client:
        key = os.getpid(), family, settings
        known = _clients.get(key) or _clients.setdefault(key, _new_client(url, family, options))
        # Credentials may have been missed only because their server was down for a moment.
        if known.lacks_credentials:
            now = time.monotonic()
            if now - _searched_again.get(key, -math.inf) > _SEARCH_INTERVAL_SECONDS:
                _searched_again[key] = now
                known = _clients[key] = _new_client(url, family, options)
        return known

    store = tokenize(family, split_root(url)[0].partition("://")[2], settings)
    return RemoteBackend(client, Retrier(client(), store, find_secrets(url, storage_options)))


def _options_for(family: str, options: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the options for one kind of store.

    Options under a protocol's name are for that protocol alone, so that one job can use two stores.
    """
    if not family:
        return dict(options)  # fsspec itself shares them out among chained protocols
    protocols = {*available_protocols(), *registry}
    shared: dict[str, Any] = {}
    own: dict[str, Any] = {}
    for name, value in options.items():
        if name not in protocols or not isinstance(value, Mapping):
            shared[name] = value
        elif _FAMILIES.get(name, name) == family:
            own.update(value)
    return shared | own


def _new_client(url: str, family: str, options: dict[str, Any]) -> Client:
    try:
        match family:
            case "gs":
                from tfshard.storage.remote.gcs import GcsClient

                return GcsClient(options)
            case "s3":
                from tfshard.storage.remote.s3 import S3Client

                return S3Client(options)
            case "http":
                from tfshard.storage.remote.web import WebClient

                return WebClient(options)
            case "hf":
                from tfshard.storage.remote.hub import HubClient

                return HubClient(url, options)
            case _:
                from tfshard.storage.remote.generic import GenericClient, MemoryClient

                return (MemoryClient if family == "memory" else GenericClient)(url, options)
    except Exception as error:
        reason = scrub(str(error) or type(error).__name__, find_secrets(url, options)).rstrip(".")
        if not isinstance(error, ImportError):
            problem = f"cannot connect: {reason}. Check the URL and the storage options"
        elif family == "s3":
            problem = "S3 needs the s3 extra. Run: pip install 'tfshard[s3]'"
        elif family == "hf":
            problem = "the Hub needs the huggingface extra. Run: pip install 'tfshard[huggingface]'"
        else:
            problem = f"a package is missing: {reason}"
    raise StorageError(f"{display_url(url)}: {problem}.")
