"""Reads the Avro files in which an Iceberg snapshot lists its data files and delete files.

pyiceberg decodes them. Its own scan is not used: it holds every file's statistics at once, drops
the places of deletion vectors, and takes a file that is cut short for a whole one.
"""

import io
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from pyiceberg.avro.file import AvroFile
from pyiceberg.io import InputFile
from pyiceberg.manifest import (
    MANIFEST_ENTRY_SCHEMAS,
    MANIFEST_LIST_FILE_SCHEMAS,
    ManifestEntryStatus,
    ManifestFile,
    PartitionFieldSummary,
)
from pyiceberg.schema import Schema
from pyiceberg.table.snapshots import Snapshot
from pyiceberg.typedef import Record
from pyiceberg.types import NestedField, StructType

from tfshard import storage
from tfshard.errors import DataError, NotFoundError, TfshardError, quoted
from tfshard.sources.lake.iceberg_metadata import LoadedTable
from tfshard.storage import Store
from tfshard.storage.threads import map_concurrently
from tfshard.storage.urls import display_url

_MANIFESTS_AHEAD = 8  # in a bucket; each has up to about 8 MB
_SYNC_BYTES = 16


class FileEntry(NamedTuple):
    """A live file, as a manifest lists it. The names are those of Iceberg's specification."""

    sequence_number: int
    spec_id: int
    content: int | None
    file_path: str
    file_format: str
    partition: Record
    record_count: int
    file_size_in_bytes: int
    key_metadata: bytes | None
    referenced_data_file: str | None
    content_offset: int | None
    content_size_in_bytes: int | None
    # By field id:
    value_counts: Mapping[int, int] | None
    null_value_counts: Mapping[int, int] | None
    nan_value_counts: Mapping[int, int] | None
    lower_bounds: Mapping[int, bytes] | None
    upper_bounds: Mapping[int, bytes] | None


_ENTRY_IDS = [
    MANIFEST_ENTRY_SCHEMAS[3].find_field(name).field_id
    for name in ("status", "sequence_number", "data_file")
]
_FILE_IDS = [
    MANIFEST_ENTRY_SCHEMAS[3].find_field(f"data_file.{name}").field_id
    for name in FileEntry._fields[2:]
]


def manifests_of(snapshot: Snapshot, table: LoadedTable, store: Store) -> list[ManifestFile]:
    """Returns a snapshot's manifests, with those of the oldest files first."""
    url = table.url_of(snapshot.manifest_list)
    data, read_types = _read(url, store), {-1: ManifestFile, 508: PartitionFieldSummary}
    with _explaining(url), _opened(data, MANIFEST_LIST_FILE_SCHEMAS[2], read_types) as file:
        manifests: list[ManifestFile] = list(file)
        if not manifests and snapshot.summary and int(snapshot.summary["total-data-files"] or 0):
            raise EOFError
    if any(manifest.key_metadata for manifest in manifests):
        raise encrypted_error(table.name)
    # Writers put the newest first. Version 1 has no sequence numbers, so there that is all we know.
    unnumbered = [each for each in reversed(manifests) if not each.min_sequence_number]
    numbered = [each for each in manifests if each.min_sequence_number]
    return unnumbered + sorted(numbered, key=lambda each: each.min_sequence_number)


def entries_of(
    manifests: Sequence[ManifestFile], table: LoadedTable, store: Store
) -> Iterator[Iterator[FileEntry]]:
    """Streams the live entries of each manifest."""
    urls = [table.url_of(manifest.manifest_path) for manifest in manifests]
    ahead = 1 if all(map(storage.is_local, urls)) else _MANIFESTS_AHEAD
    contents = map_concurrently(lambda url: _read(url, store), urls, ahead)
    for manifest, url, data in zip(manifests, urls, contents, strict=True):
        yield _live_entries(manifest, url, data)


def encrypted_error(table: str) -> DataError:
    return DataError(
        f"{display_url(table)}: this Iceberg table is encrypted, which is not read. Export it with "
        "an engine that has its keys."
    )


def _live_entries(manifest: ManifestFile, url: str, data: bytes) -> Iterator[FileEntry]:
    count, spec_id, inherited = 0, manifest.partition_spec_id, manifest.sequence_number
    # Read as it was written: pyiceberg cannot skip a map that the wanted schema lacks.
    with _explaining(url), _opened(data, None, {}) as file:
        of_entry = _picker(file.schema.fields, _ENTRY_IDS)
        file_type = file.schema.find_type(_ENTRY_IDS[-1])
        assert isinstance(file_type, StructType)
        of_file = _picker(file_type.fields, _FILE_IDS)
        for status, number, listed in map(of_entry, file):
            if status != ManifestEntryStatus.DELETED:
                count += 1
                yield FileEntry(inherited if number is None else number, spec_id, *of_file(listed))
        if count < (manifest.added_files_count or 0) + (manifest.existing_files_count or 0):
            raise EOFError


def _picker(fields: Sequence[NestedField], ids: Sequence[int]) -> Callable[[Record], list[Any]]:
    """Returns what takes some fields from a record. Those of a later version are None."""
    by_id = {field.field_id: at for at, field in enumerate(fields)}
    positions = [by_id.get(id) for id in ids]
    return lambda record: [None if at is None else record[at] for at in positions]


class _Bytes(InputFile):
    """A file that has been read through our Store, in the form that pyiceberg takes."""

    def __init__(self, data: bytes) -> None:
        super().__init__("")
        self._data = data

    def __len__(self) -> int:
        return len(self._data)

    def exists(self) -> bool:
        return True

    def open(self, seekable: bool = True) -> Any:
        return io.BytesIO(self._data)


@contextmanager
def _opened(data: bytes, schema: Schema | None, types: dict[int, Any]) -> Iterator[AvroFile[Any]]:
    with AvroFile[Any](_Bytes(data), schema, types) as file:
        if file.header.sync != data[-_SYNC_BYTES:]:  # which ends the header and every block
            raise EOFError
        yield file


def _read(url: str, store: Store) -> bytes:
    try:
        return store.read_bytes(url)
    except NotFoundError:
        raise NotFoundError(
            f"{display_url(url)}: its Iceberg table lists this file, but it is gone. An expiry of "
            "snapshots removes the files of old ones, so read a newer one. If the table is a copy, "
            "copy all of it."
        ) from None


@contextmanager
def _explaining(url: str) -> Iterator[None]:
    try:
        yield
    except TfshardError:
        raise
    except Exception as error:  # damage shows as almost any error of the decoder or a codec
        reason = "it is cut short" if isinstance(error, EOFError) else quoted(error, 100)
        raise DataError(
            f"{display_url(url)}: this Iceberg manifest cannot be read ({reason}). Copy the file "
            "again, or read another snapshot with --as-of."
        ) from None
