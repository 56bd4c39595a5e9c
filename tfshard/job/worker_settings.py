"""Takes the launcher's storage settings, which are environment variables, to a job's workers."""

import os
import re
import threading
import uuid
from collections.abc import Mapping
from typing import Any

from tfshard.storage import Store

# Only these are sent, so that no credential is. The variables of one row set the same thing: a
# worker that has any of them takes none, as a sent one might outrank its own.
_SETTINGS = (
    ("TFSHARD_RETRY_SECONDS",),
    ("STORAGE_EMULATOR_HOST", "GOOGLE_CLOUD_UNIVERSE_DOMAIN"),
    ("AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3", "AWS_IGNORE_CONFIGURED_ENDPOINT_URLS"),
    ("AWS_REGION", "AWS_DEFAULT_REGION"),
    ("AWS_USE_FIPS_ENDPOINT",),
    ("AWS_USE_DUALSTACK_ENDPOINT",),
    ("AWS_REQUEST_CHECKSUM_CALCULATION",),
    ("AWS_RESPONSE_CHECKSUM_VALIDATION",),
    ("AZURE_STORAGE_ACCOUNT_NAME",),
    ("HF_ENDPOINT",),
    ("BIGQUERY_EMULATOR_HOST", "BIGQUERY_STORAGE_EMULATOR_HOST"),
    ("GOOGLE_CLOUD_PROJECT",),  # pays for what is read from BigQuery
)
# The name under which each variable is sent. fsspec reads its own only when it is imported, which
# on a worker may be long past. So they go as the clients' variables, which they replace.
_SENT_AS = {name: name for row in _SETTINGS for name in row} | {
    "FSSPEC_GS_ENDPOINT_URL": "STORAGE_EMULATOR_HOST",
    "FSSPEC_GCS_ENDPOINT_URL": "STORAGE_EMULATOR_HOST",
    "FSSPEC_S3_ENDPOINT_URL": "AWS_ENDPOINT_URL_S3",
}
# An endpoint need not have a scheme. With an "@" further on, the password's end is unknown.
_ADDRESS = re.compile(r"(?P<scheme>\w+://)?(?:[^/?#]*@)?(?P<place>[^@?#]*)(?:[?#][^@]*)?")

_THIS_PROCESS = uuid.uuid4().hex
_adopted: dict[str, str] = {}  # what a job has put into this process's environment
_adopting = threading.Lock()


class StoreWithSettings(Store):
    """A Store that brings the launcher's settings into any other process that unpickles it.

    Each step that touches storage is given the job's Store, whoever has built the pipeline.
    """

    def __init__(self, storage_options: Mapping[str, Any] | None = None) -> None:
        super().__init__(storage_options)
        self._launcher, self._settings = _THIS_PROCESS, _sendable_settings()

    def __reduce__(self) -> Any:
        return *super().__reduce__(), (self._launcher, self._settings)

    def __setstate__(self, state: tuple[str, dict[str, str]]) -> None:
        # Kept, so that a worker which passes this Store on does not pass on its own settings.
        self._launcher, self._settings = state
        if self._launcher != _THIS_PROCESS:
            _adopt(self._settings)


def _sendable_settings() -> dict[str, str]:
    """Returns this process's settings, without the user, password and query of any address."""
    settings = {}
    for name, sent_name in _SENT_AS.items():
        if (value := os.environ.get(name)) and (address := _ADDRESS.fullmatch(value)):
            settings[sent_name] = (address["scheme"] or "") + address["place"]
    return settings


def _adopt(settings: Mapping[str, str]) -> None:
    """Sets those of the settings for which this process has no value of its own."""
    with _adopting:
        own = {
            sent_name
            for name, sent_name in _SENT_AS.items()
            if os.environ.get(name) not in (None, "", _adopted.get(name))
        }
        open_names = [name for row in _SETTINGS if own.isdisjoint(row) for name in row]
        wanted = {name: settings[name] for name in open_names if name in settings}
        # A worker that outlives a job must not keep that job's endpoint for the next.
        for name in _adopted.keys() - wanted.keys():
            if os.environ.get(name) == _adopted.pop(name):
                del os.environ[name]
        os.environ.update(wanted)
        _adopted.update(wanted)
