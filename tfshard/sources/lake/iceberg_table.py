"""One snapshot of an Iceberg table: which one it is, its columns and its live files."""

import struct
from collections.abc import Hashable, Iterator, Mapping
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from itertools import chain, compress, islice
from operator import itemgetter

import pyarrow as pa
from pyiceberg.manifest import ManifestContent
from pyiceberg.table import snapshots
from pyiceberg.table.metadata import TableMetadata
from pyiceberg.table.name_mapping import NameMapping
from pyiceberg.transforms import IdentityTransform

from tfshard import storage
from tfshard.errors import DataError, UsageError
from tfshard.format.manifest import Snapshot
from tfshard.sources.lake.iceberg_delete_index import DeleteIndex, partition_key, require_readable
from tfshard.sources.lake.iceberg_manifests import (
    FileEntry,
    encrypted_error,
    entries_of,
    manifests_of,
)
from tfshard.sources.lake.iceberg_metadata import LoadedTable
from tfshard.sources.lake.iceberg_pruning import Pruner
from tfshard.sources.lake.iceberg_types import arrow_schema, arrow_values
from tfshard.sources.lake.table import CHECK_TABLE, LakeTable, LiveFile
from tfshard.storage import Store
from tfshard.storage.urls import display_url
from tfshard.where.conditions import Condition

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_ENTRIES_AT_ONCE = 512  # that are held with their statistics


class IcebergTable(LakeTable):
    """A snapshot. Without `as_of` it has the table's current schema, and otherwise its own."""

    def __init__(self, table: LoadedTable, as_of: int | datetime | None, store: Store) -> None:
        metadata, name = table.metadata, display_url(table.name)
        if "encryption.key-id" in metadata.properties:
            raise encrypted_error(table.name)
        self._table, self._store, self._specs = table, store, metadata.specs()
        chosen = self._chosen = _choose_snapshot(metadata, as_of, name)
        own_id = chosen.schema_id if chosen and as_of is not None else None
        own_schema = None if own_id is None else metadata.schema_by_id(own_id)
        self._schema = own_schema or metadata.schema()
        self.schema = arrow_schema(self._schema, _name_mapping(metadata, name), name)
        self.snapshot = Snapshot(
            storage.redact(table.name),
            "iceberg",
            # pyiceberg makes up a new one each time for a table of version 1 that has none.
            str(metadata.table_uuid) if "table_uuid" in metadata.model_fields_set else "",
            str(chosen.snapshot_id) if chosen else None,
            _iso_time(chosen.timestamp_ms) if chosen else None,
            self._schema.schema_id,
        )
        self._constants: dict[Hashable, Mapping[str, pa.Scalar]] = {}  # by partition

    @property
    def folder(self) -> str:
        return self._table.folder

    def live_files(self, where: Condition | None) -> Iterator[LiveFile]:
        if self._chosen:
            with explaining_contradictions(self._table.name):
                yield from self._files_of(self._chosen, where)

    def _files_of(
        self, snapshot: snapshots.Snapshot, where: Condition | None
    ) -> Iterator[LiveFile]:
        table, store, pruner = self._table, self._store, None
        manifests = manifests_of(snapshot, table, store)
        if where is not None:
            pruner = Pruner(where, self._schema, self.schema, self._specs)
            manifests = list(filter(pruner.may_be_in_manifest, manifests))
        of_data = [each for each in manifests if each.content == ManifestContent.DATA]
        of_deletes = [each for each in manifests if each.content != ManifestContent.DATA]
        deletes = DeleteIndex(chain.from_iterable(entries_of(of_deletes, table, store)), table)
        for entries in entries_of(of_data, table, store):
            kept = self._unpruned(entries, pruner) if pruner else entries
            files = [(entry.sequence_number, self._live_file(entry, deletes)) for entry in kept]
            yield from (file for _, file in sorted(files, key=itemgetter(0)))

    def _unpruned(self, entries: Iterator[FileEntry], pruner: Pruner) -> Iterator[FileEntry]:
        entries = filter(pruner.may_be_in_partition, entries)
        while some := list(islice(entries, _ENTRIES_AT_ONCE)):
            constants = [self._constants_of(entry, partition_key(entry)) for entry in some]
            yield from compress(some, pruner.may_be_in_files(some, constants))

    def _live_file(self, entry: FileEntry, deletes: DeleteIndex) -> LiveFile:
        require_readable(entry, self._table)
        url, partition = self._table.url_of(entry.file_path), partition_key(entry)
        constants = self._constants_of(entry, partition)
        size = entry.file_size_in_bytes
        return LiveFile(url, size, constants, deletes.deletes_of(entry, partition))

    def _constants_of(self, entry: FileEntry, partition: Hashable) -> Mapping[str, pa.Scalar]:
        """Returns the columns that a file is partitioned by. One that came from Hive lacks them."""
        if partition not in self._constants:
            names = {field.field_id: field.name for field in self._schema.fields}
            self._constants[partition] = {
                name: arrow_values([entry.partition[at]], self.schema.field(name).type)[0]
                for at, field in enumerate(self._specs[entry.spec_id].fields)
                if isinstance(field.transform, IdentityTransform)
                and (name := names.get(field.source_id)) is not None
            }
        return self._constants[partition]


@contextmanager
def explaining_contradictions(url: str) -> Iterator[None]:
    """Reports a log whose files each parse, but do not fit together, as when a spec is missing."""
    try:
        yield
    except (LookupError, OverflowError, struct.error, pa.ArrowInvalid, pa.ArrowTypeError) as error:
        raise DataError(
            f"{display_url(url)}: this Iceberg table's metadata does not fit its manifests or has "
            f"an impossible value ({type(error).__name__}). {CHECK_TABLE}"
        ) from None


def _name_mapping(metadata: TableMetadata, name: str) -> NameMapping | None:
    try:
        return metadata.name_mapping()
    except ValueError:
        raise DataError(
            f"{name}: this Iceberg table's property schema.name-mapping.default is not a name "
            "mapping. Correct it."
        ) from None


def _choose_snapshot(
    metadata: TableMetadata, as_of: int | datetime | None, name: str
) -> snapshots.Snapshot | None:
    """Returns the snapshot to read, or None for a table to which nothing was ever written."""
    if isinstance(as_of, datetime):
        return _snapshot_at(metadata, as_of, name)
    id = metadata.current_snapshot_id if as_of is None else as_of
    if id is None:
        return None
    if chosen := metadata.snapshot_by_id(id):
        return chosen
    if as_of is None:
        raise DataError(
            f"{name}: this Iceberg table's metadata lacks its current snapshot, {id}. Give an "
            "earlier *.metadata.json file."
        )
    raise UsageError(
        f"--as-of: {name} has no snapshot {id}. It may have expired. {_choices(metadata)}"
    )


def _snapshot_at(metadata: TableMetadata, time: datetime, name: str) -> snapshots.Snapshot:
    """Returns the snapshot that was current at a time. After a rollback that is not the newest."""
    log, milliseconds = metadata.snapshot_log, (time - _EPOCH) // timedelta(milliseconds=1)
    at = max((at for at, each in enumerate(log) if each.timestamp_ms <= milliseconds), default=None)
    chosen = None if at is None else metadata.snapshot_by_id(log[at].snapshot_id)
    if at is not None and at + 1 < len(log) and log[at].timestamp_ms < milliseconds:
        # An expiry may have left a gap in the log, in which another snapshot was current.
        later = metadata.snapshot_by_id(log[at + 1].snapshot_id)
        is_rollback = later and chosen and later.timestamp_ms <= chosen.timestamp_ms
        parent = later and later.parent_snapshot_id
        if not (is_rollback or (parent and metadata.snapshot_by_id(parent))):
            chosen = None
    if chosen is None:
        raise UsageError(
            f"--as-of: {name} has no snapshot that is known to have been current at "
            f"{time.isoformat()}. {_choices(metadata)}"
        )
    return chosen


def _choices(metadata: TableMetadata) -> str:
    if not metadata.snapshots:
        return "The table has none at all, so leave the option out."
    ordered = sorted(metadata.snapshots, key=lambda each: each.timestamp_ms)
    oldest, newest = (
        f"{each.snapshot_id} of {_iso_time(each.timestamp_ms)}"
        for each in (ordered[0], ordered[-1])
    )
    return f"Give a snapshot's id or a time: the oldest is {oldest}, and the newest is {newest}."


def _iso_time(milliseconds: int) -> str:
    return (_EPOCH + timedelta(milliseconds=milliseconds)).isoformat(timespec="milliseconds")
