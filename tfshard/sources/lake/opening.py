"""Opens a table of either format, and loads only that format's code."""

from datetime import datetime

import msgspec

from tfshard.format.lake_logs import DELTA
from tfshard.sources.lake.finding import TableAddress
from tfshard.sources.lake.identities import columns_digest
from tfshard.sources.lake.table import LakeTable
from tfshard.storage import Store


def open_table(address: TableAddress, as_of: int | datetime | None, store: Store) -> LakeTable:
    """Reads a table's log, and returns one snapshot: without `as_of`, the latest."""
    table = _open(address, as_of, store)
    table.snapshot = msgspec.structs.replace(table.snapshot, columns=columns_digest(table.schema))
    return table


def _open(address: TableAddress, as_of: int | datetime | None, store: Store) -> LakeTable:
    if address.format == DELTA:
        from tfshard.sources.lake.delta import open_delta

        return open_delta(address.url, as_of, store)
    from tfshard.sources.lake.iceberg import open_iceberg

    return open_iceberg(address.url, as_of, store)
