"""Tells which of an Iceberg snapshot's delete files concern each data file."""

from collections import defaultdict
from collections.abc import Hashable, Iterable
from typing import NamedTuple

from pyiceberg.manifest import DataFileContent

from tfshard.errors import DataError, printable
from tfshard.sources.lake.iceberg_deletes import DeleteFile, IcebergDeletes
from tfshard.sources.lake.iceberg_manifests import FileEntry, encrypted_error
from tfshard.sources.lake.iceberg_metadata import LoadedTable
from tfshard.storage.urls import display_url

_PATH_ID = 2147483546  # of the column file_path, in a delete file's statistics
_WHOLE_TABLE = ()  # in place of a partition


class _PositionDeletes(NamedTuple):
    sequence_number: int
    least_path: bytes
    greatest_path: bytes | None
    file: DeleteFile

    def may_name(self, path: bytes) -> bool:
        return self.least_path <= path <= (self.greatest_path or path)


class DeleteIndex:
    """A snapshot's delete files, by the data file or the partition that they are for."""

    def __init__(self, entries: Iterable[FileEntry], table: LoadedTable) -> None:
        self._table = table
        self._by_path: dict[bytes, list[_PositionDeletes]] = defaultdict(list)
        self._by_partition: dict[Hashable, list[_PositionDeletes]] = defaultdict(list)
        self._last_equality: dict[Hashable, int] = {}  # the highest sequence number
        specs = table.metadata.specs()
        for entry in entries:
            if entry.content == DataFileContent.EQUALITY_DELETES:
                is_global = specs[entry.spec_id].is_unpartitioned()
                key = _WHOLE_TABLE if is_global else partition_key(entry)
                last = self._last_equality.get(key, 0)
                self._last_equality[key] = max(last, entry.sequence_number)
            else:
                self._add_positions(entry)

    def _add_positions(self, entry: FileEntry) -> None:
        vector = None
        if entry.content_offset is not None and entry.content_size_in_bytes is not None:
            vector = range(entry.content_offset, entry.content_offset + entry.content_size_in_bytes)
        require_readable(entry, self._table, "PUFFIN" if vector else "PARQUET")
        least = (entry.lower_bounds or {}).get(_PATH_ID) or b""
        greatest = (entry.upper_bounds or {}).get(_PATH_ID)
        if entry.referenced_data_file:
            least = greatest = entry.referenced_data_file.encode()
        file = DeleteFile(self._table.url_of(entry.file_path), vector)
        deletes = _PositionDeletes(entry.sequence_number, least, greatest, file)
        if least == greatest:
            self._by_path[least].append(deletes)
        else:
            self._by_partition[partition_key(entry)].append(deletes)

    def deletes_of(self, data: FileEntry, partition: Hashable) -> IcebergDeletes | None:
        """Returns what is deleted from a data file, whose `partition_key` is given."""
        for key in (partition, _WHOLE_TABLE):
            if self._last_equality.get(key, 0) > data.sequence_number:
                raise DataError(
                    f"{display_url(self._table.name)}: this Iceberg table has equality deletes, "
                    "which are not read. Compact it first, as Spark's rewrite_data_files does with "
                    "the option rewrite-all."
                )
        path = data.file_path.encode()
        files = [
            each.file
            for each in (*self._by_path.get(path, ()), *self._by_partition.get(partition, ()))
            if each.sequence_number >= data.sequence_number and each.may_name(path)
        ]
        # A vector holds all that earlier delete files do.
        files = [file for file in files if file.vector] or files
        return IcebergDeletes(data.file_path, tuple(files)) if files else None


def partition_key(entry: FileEntry) -> Hashable:
    # As text, since NaN is a partition too and does not equal itself.
    return entry.spec_id, *(repr(entry.partition[at]) for at in range(len(entry.partition)))


def require_readable(entry: FileEntry, table: LoadedTable, format: str = "PARQUET") -> None:
    if entry.key_metadata:
        raise encrypted_error(table.name)
    if entry.file_format.upper() != format:
        raise DataError(
            f"{display_url(table.url_of(entry.file_path))}: its Iceberg table keeps it as "
            f"{printable(entry.file_format.upper())}, and only Parquet is read. Set the table's "
            "write.format.default to parquet, and rewrite its files."
        )
