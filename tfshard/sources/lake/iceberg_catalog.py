"""Looks an Iceberg table up in one of the catalogs of pyiceberg's configuration."""

from pyiceberg.catalog import list_catalogs, load_catalog
from pyiceberg.exceptions import NoSuchNamespaceError, NoSuchTableError, NotInstalledError

from tfshard import storage
from tfshard.errors import NotFoundError, StorageError, TfshardError, UsageError, quoted
from tfshard.sources.lake.iceberg_metadata import LoadedTable, logged_folder, unsupported_error
from tfshard.storage.urls import display_url


def load_from_catalog(url: str) -> LoadedTable:
    """Loads the table at iceberg://CATALOG/NAMESPACE.TABLE."""
    name, _, table = url.partition("://")[2].partition("/")
    if storage.redact(url) != url or "/" in table or not all([name, *table.rpartition(".")]):
        raise UsageError(
            f"{display_url(url)}: expected iceberg://CATALOG/NAMESPACE.TABLE. The catalog's "
            "address and credentials belong in ~/.pyiceberg.yaml."
        )
    if name.lower() not in (known := list_catalogs()):
        others = f" It knows {', '.join(map(quoted, known))}." if known else ""
        raise UsageError(
            f"{display_url(url)}: pyiceberg knows no catalog {quoted(name)}.{others} Add it to "
            "~/.pyiceberg.yaml, or give the table's folder."
        )
    try:
        # Otherwise a SQL catalog creates its own tables in a database that lacks them.
        with load_catalog(name, init_catalog_tables="false") as catalog:
            metadata = catalog.load_table(table).metadata
    except Exception as error:  # each kind of catalog raises its own client's errors
        failure = _catalog_error(url, error)
    else:
        return LoadedTable(metadata, url, logged_folder(metadata.location))
    raise failure  # outside the handler, so that the client's error is not chained to it


def _catalog_error(url: str, error: Exception) -> TfshardError:
    """Words a client's error without its text, which may quote a password or a token."""
    place = display_url(url)
    if isinstance(error, NoSuchTableError | NoSuchNamespaceError):
        return NotFoundError(f"{place}: the catalog has no such table. Check its name.")
    if isinstance(error, NotInstalledError | ModuleNotFoundError):
        return UsageError(f"{place}: this catalog needs another package ({error}).")
    return unsupported_error(url, error) or StorageError(
        f"{place}: the catalog did not give the table ({type(error).__name__}). Check its address "
        "and credentials in pyiceberg's configuration. `pyiceberg --catalog CATALOG describe "
        "NAMESPACE.TABLE` prints the whole error."
    )
