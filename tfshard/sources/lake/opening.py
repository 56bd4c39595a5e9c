"""Opens a table of either format, and loads only that format's code."""

from datetime import datetime

from tfshard.format.lake_logs import DELTA
from tfshard.sources.lake.finding import TableAddress
from tfshard.sources.lake.table import LakeTable
from tfshard.storage import Store


def open_table(address: TableAddress, as_of: int | datetime | None, store: Store) -> LakeTable:
    """Reads a table's log, and returns one snapshot: without `as_of`, the latest."""
    if address.format == DELTA:
        from tfshard.sources.lake.delta import open_delta

        return open_delta(address.url, as_of, store)
    from tfshard.sources.lake.iceberg import open_iceberg

    return open_iceberg(address.url, as_of, store)
