"""Reads and checks the headers of .npy files, and of the arrays in a .npz archive."""

import io
import math
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from tokenize import TokenError
from typing import IO, Any

import numpy as np

from tfshard.codec import MAX_RECORD_BYTES
from tfshard.errors import DataError, quoted
from tfshard.sources.read_options import ReadOptions
from tfshard.storage import FileInfo
from tfshard.storage.urls import display_url

MAGIC = b"\x93NUMPY"
_MAX_HEADER_BYTES = 1 << 20


@dataclass(frozen=True)
class StoredArray:
    """The header of one array in a .npy or .npz file."""

    member: str | None  # its name in a .npz
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    fortran: bool
    offset: int  # of its values

    @property
    def row_bytes(self) -> int:
        return math.prod(self.shape[1:]) * self.dtype.itemsize


StoredArrays = tuple[StoredArray, ...]


def read_headers(file: FileInfo, options: ReadOptions) -> StoredArrays:
    """Returns the headers of a file's chosen arrays, which must have one number of rows."""
    where = display_url(file.url)
    with (
        explain_archive_errors(file),
        options.store.open(file) as opened,
        opened.stream() as stream,
    ):
        if opened.read(0, 2) != b"PK":
            return (_read_header(stream, file.size, None, where),)
        with zipfile.ZipFile(stream) as archive:
            arrays = []
            for member in _chosen_members(archive.infolist(), options.columns):
                with archive.open(member) as content:
                    place = f"{where}, array {quoted(member.filename.removesuffix('.npy'))}"
                    arrays.append(_read_header(content, member.file_size, member.filename, place))
    for array in arrays:
        if array.shape[0] != arrays[0].shape[0]:
            one, other = (quoted(str(a.member).removesuffix(".npy")) for a in (arrays[0], array))
            raise DataError(
                f"{where}: {one} has {arrays[0].shape[0]:,} rows, but {other} has "
                f"{array.shape[0]:,}. Choose arrays of one length with --columns."
            )
    return tuple(arrays)


def _chosen_members(
    members: list[zipfile.ZipInfo], columns: frozenset[str] | None
) -> list[zipfile.ZipInfo]:
    """Returns the members that the columns name, or else all: the names may be of fields."""
    members = [member for member in members if not member.is_dir()]
    names = {*(columns or ()), *(name.partition("/")[0] for name in columns or ())}
    return [m for m in members if m.filename.removesuffix(".npy") in names] or members


def _read_header(stream: IO[bytes], size: int, member: str | None, where: str) -> StoredArray:
    """Parses and checks the header of a .npy file of `size` bytes. Errors start with `where`."""
    magic = stream.read(8)
    if magic[:6] != MAGIC:
        raise DataError(
            f"{where}: expected what np.save or np.savez writes, found {quoted(magic)}."
        )
    if magic[6:7] not in (b"\1", b"\2", b"\3"):
        raise DataError(f"{where}: only versions 1 to 3 of the .npy format are known.")
    width = 2 if magic[6] == 1 else 4
    length = int.from_bytes(stream.read(width), "little")
    if length > _MAX_HEADER_BYTES:
        raise DataError(f"{where}: its header is past the limit of {_MAX_HEADER_BYTES:,} bytes.")
    text = stream.read(length)
    try:
        if magic[6] == 3:  # version 2 in UTF-8, for which NumPy has no public reader
            text = text.decode().encode("ascii", "backslashreplace")
        header = io.BytesIO(len(text).to_bytes(4, "little") + text)
        shape, fortran, dtype = np.lib.format.read_array_header_2_0(header, len(text))
    except (
        ValueError,
        TypeError,
        LookupError,
        SyntaxError,
        TokenError,
        RecursionError,
        MemoryError,
    ):
        raise DataError(f"{where}: its header is damaged. Save or copy the file again.") from None
    if dtype.hasobject:
        raise DataError(
            f"{where}: it holds pickled Python objects, which can run code when they are read. "
            "If you trust the file, load it yourself and pass its values to tfshard.write."
        )
    if not shape:
        advice = "Leave it out with --columns" if member else "Save it with a first axis"
        raise DataError(f"{where}: it is a single value, and has no rows. {advice}.")
    # NumPy also says Fortran of arrays whose two orders are the same.
    array = StoredArray(member, shape, dtype, fortran and len(shape) > 1, 8 + width + length)
    extent = math.prod(size or 1 for size in shape[1:]) * dtype.itemsize
    if min(shape) < 0 or dtype.subdtype or not dtype.itemsize:
        raise DataError(f"{where}: its header is damaged. Save or copy the file again.")
    if extent > MAX_RECORD_BYTES:
        raise DataError(f"{where}: one row is past a record's limit of {MAX_RECORD_BYTES:,} bytes.")
    if not array.row_bytes and shape[0] > 2**31:
        raise DataError(f"{where}: it claims {shape[0]:,} rows, with nothing in them.")
    if (expected := array.offset + shape[0] * array.row_bytes) != size:
        cause = "It was cut short" if size < expected else "Save several arrays with np.savez"
        raise DataError(
            f"{where}: its header says {expected:,} bytes, but it has {size:,}. {cause}."
        )
    return array


@contextmanager
def explain_archive_errors(file: FileInfo) -> Iterator[None]:
    """Turns zipfile's errors into DataErrors that name the file."""
    try:
        yield
    except (
        zipfile.BadZipFile,
        zlib.error,
        EOFError,
        OSError,
        RuntimeError,  # encryption, or an unknown compression
        ValueError,  # a seek before the start, or a name that is not text
    ) as error:
        raise DataError(
            f"{display_url(file.url)}: the archive cannot be read ({quoted(error)}). "
            "Save or copy the file again."
        ) from None
