"""Opens an Iceberg table. This module imports without pyiceberg, so that it can name the extra."""

from datetime import datetime

from tfshard.extras import require
from tfshard.sources.lake.table import LakeTable
from tfshard.storage import Store
from tfshard.storage.urls import scheme


def open_iceberg(url: str, as_of: int | datetime | None, store: Store) -> LakeTable:
    """Returns one snapshot of a table: without `as_of`, the current one.

    `url` is the table's folder, one of its metadata files, or iceberg://CATALOG/NAMESPACE.TABLE.
    """
    require("pyiceberg", "iceberg")
    from tfshard.sources.lake.iceberg_metadata import load_from_store
    from tfshard.sources.lake.iceberg_table import IcebergTable, explaining_contradictions

    if scheme(url) == "iceberg":
        from tfshard.sources.lake.iceberg_catalog import load_from_catalog

        table = load_from_catalog(url)
    else:
        table = load_from_store(url, store)
    with explaining_contradictions(url):
        return IcebergTable(table, as_of, store)
