"""Tells a Delta or Iceberg table's folder by the log in it."""

import re
from contextlib import suppress

from tfshard import storage
from tfshard.errors import StorageError
from tfshard.storage import Store

DELTA, ICEBERG = "delta", "iceberg"  # as in Snapshot.format
DELTA_LOG = "_delta_log"
ICEBERG_LOG = "metadata"
ICEBERG_ENDINGS = (".metadata.json", ".metadata.json.gz")

_ICEBERG_VERSION = re.compile(r"(v\d+|\d+-[\da-f-]{36})(\.gz)?\.metadata\.json(\.gz)?")


def is_named_as_iceberg_version(url: str) -> bool:
    return _ICEBERG_VERSION.fullmatch(storage.basename(url)) is not None


def format_of_table(store: Store, folder: str) -> str | None:
    """Returns the format of the table that a folder is, if any. One with both logs is Delta."""
    with suppress(StorageError):  # a folder above the inputs need not be readable
        if store.is_folder(storage.join(folder, DELTA_LOG)):
            return DELTA
        log = storage.join(folder, ICEBERG_LOG)
        if store.is_folder(log) and any(map(is_named_as_iceberg_version, store.names(log)[0])):
            return ICEBERG
    return None
