"""Reads the rows that an Iceberg table has deleted from a file. Workers need no pyiceberg here."""

import hashlib
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from numpy.typing import NDArray

from tfshard.errors import DataError, NotFoundError
from tfshard.extras import require
from tfshard.sources.file_errors import explain_arrow_errors
from tfshard.sources.lake.table import Deletes
from tfshard.sources.parquet.opening import leaves_of, open_parquet
from tfshard.storage import File, Store
from tfshard.storage.urls import display_url

_VECTOR_MAGIC = b"\xd1\xd3\x39\x64"
_BUFFER_BYTES = 1 << 20
_BATCH_ROWS = 1 << 16


class DeleteFile(NamedTuple):
    """A Parquet file of paths and positions, or a deletion vector in a Puffin file."""

    url: str
    vector: range | None = None  # its bytes in the file


@dataclass(frozen=True)
class IcebergDeletes(Deletes):
    """The delete files that may concern one data file."""

    logged_path: str  # of the data file, as the delete files spell it
    files: tuple[DeleteFile, ...]

    @property
    def fingerprint(self) -> str:
        # Such files never change. Their folders do, when the table is moved.
        names = sorted(f"{each.url.rpartition('/')[2]} {each.vector}" for each in self.files)
        return hashlib.sha256("\n".join(names).encode()).hexdigest()[:32]

    def positions(self, store: Store) -> NDArray[np.int64]:
        parts = [np.empty(0, np.int64)]
        for each in self.files:
            with _open(each.url, store) as file:
                if each.vector is None:
                    parts += _listed_positions(file, self.logged_path)
                else:
                    parts.append(_vector_positions(file, each.vector))
        positions = np.concatenate(parts)
        positions.sort(kind="stable")  # which is quick on sorted runs
        is_new = np.ones(len(positions), bool)
        is_new[1:] = positions[1:] != positions[:-1]
        return positions[is_new]


def _open(url: str, store: Store) -> File:
    try:
        return store.open(url)
    except NotFoundError:
        raise NotFoundError(
            f"{display_url(url)}: its Iceberg table lists this file of deleted rows, but it is "
            "gone. An expiry of snapshots removes the files of old ones, so read a newer one. If "
            "the table is a copy, copy all of it."
        ) from None


def _listed_positions(file: File, path: str) -> Iterator[NDArray[np.int64]]:
    """Streams the positions that a delete file has for one data file. It may serve many."""
    with explain_arrow_errors(file, "deleted rows"):
        parquet = open_parquet(file.arrow(), _BUFFER_BYTES)
        if parquet.schema_arrow.names[:2] != ["file_path", "pos"]:
            raise _damaged_error(file, "the columns file_path and pos")
        # As a dictionary, each long path is decoded and compared once.
        settings = {"metadata": parquet.metadata, "read_dictionary": [0]}
        parquet = open_parquet(file.arrow(), _BUFFER_BYTES, **settings)
        groups = [g for g in range(parquet.num_row_groups) if _may_name(parquet, g, path.encode())]
        leaves = leaves_of(parquet, {"file_path", "pos"})
        for batch in parquet.reader.iter_batches(_BATCH_ROWS, groups, leaves, use_threads=False):
            paths, positions = batch.columns
            if paths.null_count or positions.null_count:
                raise _damaged_error(file, "a path and a position in each row")
            own = pc.equal(paths.dictionary, path).take(paths.indices)
            yield positions.filter(own).cast(pa.int64()).to_numpy()


def _may_name(parquet: pq.ParquetFile, group: int, path: bytes) -> bool:
    # pyarrow aborts on a chunk's damaged metadata. A read of no rows checks it, and raises.
    next(parquet.reader.iter_batches(0, [group], [0], use_threads=False), None)
    known = parquet.metadata.row_group(group).column(0).statistics
    return not (known and known.has_min_max) or bool(known.min_raw <= path <= known.max_raw)


def _vector_positions(file: File, place: range) -> NDArray[np.int64]:
    """Reads a deletion vector: its length, a magic number, a Roaring bitmap and a checksum."""
    blob = bytes(file.read(place.start, place.stop)) if 0 <= place.start < place.stop else b""
    length, checked, checksum = blob[:4], blob[4:-4], blob[-4:]
    if (
        not checked.startswith(_VECTOR_MAGIC)
        or int.from_bytes(length, "big") != len(checked)
        or int.from_bytes(checksum, "big") != zlib.crc32(checked)
    ):
        raise _damaged_error(file, f"a whole deletion vector at byte {place.start:,}")
    bitmap_type = require("pyroaring", "iceberg").BitMap64
    try:
        bitmap = bitmap_type.deserialize(checked[len(_VECTOR_MAGIC) :])
    except ValueError:
        raise _damaged_error(file, f"a Roaring bitmap at byte {place.start:,}") from None
    return np.frombuffer(bitmap.to_array(), np.int64)


def _damaged_error(file: File, expected: str) -> DataError:
    return DataError(
        f"{display_url(file.url)}: expected {expected}, as its Iceberg table keeps deleted rows "
        "here. Copy the file again."
    )
