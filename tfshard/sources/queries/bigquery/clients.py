"""Makes Google's clients, for the real service or for an emulator."""

import functools
import os
from collections.abc import Iterator
from contextlib import closing, contextmanager
from types import ModuleType
from typing import Any, NamedTuple

from tfshard.errors import UsageError
from tfshard.extras import require
from tfshard.storage.files import RefusedError
from tfshard.storage.remote.retrying import scrub

_API_VARIABLE = "BIGQUERY_EMULATOR_HOST"
_STORAGE_VARIABLE = "BIGQUERY_STORAGE_EMULATOR_HOST"
_SCOPE = "https://www.googleapis.com/auth/cloud-platform"


class Emulator(NamedTuple):
    api_url: str
    storage_host: str


def bigquery_library() -> ModuleType:
    return require("google.cloud.bigquery", "bigquery")


def storage_library() -> ModuleType:
    return require("google.cloud.bigquery_storage_v1", "bigquery")


def emulator() -> Emulator | None:
    """Returns the emulator that the environment names, if any."""
    api, storage = os.environ.get(_API_VARIABLE), os.environ.get(_STORAGE_VARIABLE)
    if not api and not storage:
        return None
    if not api or not storage:  # half of the requests would go to the real service
        raise UsageError(
            f"only one of {_API_VARIABLE} and {_STORAGE_VARIABLE} is set. Set both to HOST:PORT "
            "to use an emulator, or neither to use BigQuery."
        )
    api_url = api if "://" in api else f"http://{api}"
    return Emulator(api_url.rstrip("/"), storage.removeprefix("http://").rstrip("/"))


def paying_project(table_project: str) -> str:
    """Returns the project that is billed for reading a table or a view."""
    return os.environ.get("GOOGLE_CLOUD_PROJECT") or table_project


@contextmanager
def api_client(project: str, url: str) -> Iterator[Any]:
    """Gives a client for tables' metadata, and for queries that `project` runs."""
    bigquery = bigquery_library()
    storage_library()  # its absence must not come to light after a query has been paid for
    if local := emulator():
        from google.auth.credentials import AnonymousCredentials

        endpoint = {"api_endpoint": local.api_url}
        client = bigquery.Client(project, AnonymousCredentials(), client_options=endpoint)
    else:
        client = bigquery.Client(project, _credentials(url))
    with closing(client):
        yield client


@contextmanager
def storage_client(url: str) -> Iterator[Any]:
    """Gives a client of the Storage Read API, with a connection of its own."""
    client_class = storage_library().BigQueryReadClient
    if local := emulator():
        unlimited = [("grpc.max_receive_message_length", -1)]  # as Google's own channel is
        channel = require("grpc", "bigquery").insecure_channel(local.storage_host, unlimited)
        # A transport that is given a channel looks for no credentials.
        client = client_class(transport=client_class.get_transport_class("grpc")(channel=channel))
    else:
        client = client_class(credentials=_credentials(url))
    with client:
        yield client


def _credentials(url: str) -> Any:
    from google.auth.exceptions import GoogleAuthError

    try:
        return _default_credentials()
    except GoogleAuthError as error:
        # The first argument's first sentence says what is wrong. A later one may quote the file.
        reason = scrub(str(error.args[0]), []).split(". ")[0].rstrip(".")
    raise RefusedError(
        f"{url}: no credentials for Google Cloud: {reason}. Run gcloud auth application-default "
        "login, or set GOOGLE_APPLICATION_CREDENTIALS to a key file."
    )


@functools.cache
def _default_credentials() -> Any:
    """Returns this process's credentials. Finding them may take seconds."""
    from google.auth import default

    return default(scopes=[_SCOPE])[0]
