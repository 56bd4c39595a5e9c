"""Delta's deletion vectors: compressed bitmaps of the rows that are deleted from a data file.

deltalake gives those of all files at once, as a bool for each row, which a large table's listing
could not hold. So only the log's description travels, and the worker that has the file reads it.
"""

import base64
import hashlib
import struct
import uuid
import zlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from tfshard.errors import DataError, NotFoundError
from tfshard.extras import require
from tfshard.sources.lake.table import CHECK_TABLE, Deletes
from tfshard.storage import Store
from tfshard.storage.urls import display_url

_MAGIC = struct.pack("<I", 1681511377)  # before a 64-bit Roaring bitmap in its portable form
_UUID_CHARACTERS = 20
# Z85 differs from base 85 only in its alphabet.
_FROM_Z85 = str.maketrans(
    "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ.-:+=^!/*?&<>()[]{}@%$#",
    "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz!#$%&()*+-;<=>?@^_`{|}~",
)


@dataclass(frozen=True)
class DeletionVector(Deletes):
    """Where one data file's bitmap is: in a file of bitmaps, or in the log itself."""

    data_url: str
    stored: str | bytes  # that file's URL, or the bitmap
    offset: int
    size: int
    rows: int
    digest: str  # of the log's description, which stays the same when the table is moved

    @classmethod
    def of(cls, described: Mapping[str, Any], data_url: str, url_of: Callable[[str], str]) -> Self:
        """Takes an add action's description. `url_of` resolves a path as the log spells it."""
        kind, text = described["storageType"], described["pathOrInlineDv"]
        offset, size = described["offset"], described["sizeInBytes"]
        stored: str | bytes
        try:
            if kind == "u":
                folder, name = text[:-_UUID_CHARACTERS], _decoded(text[-_UUID_CHARACTERS:])
                stored = url_of(f"{folder}/deletion_vector_{uuid.UUID(bytes=name)}.bin".lstrip("/"))
            else:
                stored = url_of(text) if kind == "p" else _decoded(text)[:size]
        except ValueError:
            raise _damage_error(data_url) from None
        if min(offset or 0, size) < 0:
            raise _damage_error(data_url)
        digest = hashlib.sha256(f"{kind}{text}@{offset}".encode()).hexdigest()[:24]
        # A file of bitmaps starts with one byte, for its format's version.
        return cls(data_url, stored, offset or 1, size, described["cardinality"], digest)

    @property
    def fingerprint(self) -> str:
        return f"{self.rows}-{self.digest}"

    def positions(self, store: Store) -> NDArray[np.int64]:
        roaring = require("pyroaring", "delta")
        data = self.stored if isinstance(self.stored, bytes) else self._read(self.stored, store)
        if not data.startswith(_MAGIC):
            raise _damage_error(self.data_url)
        try:
            bitmap = roaring.BitMap64.deserialize(data[len(_MAGIC) :])
        except (ValueError, IndexError):
            raise _damage_error(self.data_url) from None
        if len(bitmap) != self.rows:
            raise _damage_error(self.data_url)
        return np.frombuffer(bitmap.to_array(), np.int64) if self.rows else np.empty(0, np.int64)

    def _read(self, url: str, store: Store) -> bytes:
        """Returns the bitmap, which its file keeps between a length and a checksum."""
        try:
            with store.open(url) as file:
                framed = bytes(file.read(self.offset, self.offset + self.size + 8))
        except NotFoundError:
            raise NotFoundError(
                f"{display_url(url)}: its table lists this deletion vector, but it is gone. A "
                "vacuum removes the files of old versions, so read a newer one. If the table is a "
                "copy, copy all of it."
            ) from None
        data = framed[4:-4]
        if framed[:4] + framed[-4:] != struct.pack(">iI", self.size, zlib.crc32(data)):
            raise _damage_error(self.data_url)
        return data


def _decoded(z85: str) -> bytes:
    return base64.b85decode(z85.translate(_FROM_Z85))


def _damage_error(data_url: str) -> DataError:
    return DataError(f"{display_url(data_url)}: its deletion vector is damaged. {CHECK_TABLE}")
