"""NumPy's .npy and .npz files, with a row for each step along the first axis."""

import io
import math
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tokenize import TokenError
from typing import IO, Any

import numpy as np
import pyarrow as pa

from tfshard.codec import MAX_RECORD_BYTES
from tfshard.errors import DataError, StorageError, quoted
from tfshard.schemas.conform import batch_of
from tfshard.schemas.widening import merge_columns
from tfshard.sources import ndarrays
from tfshard.sources.file_errors import refuse_unread_kinds
from tfshard.sources.ndarrays import Array, UnusableError
from tfshard.sources.read_options import ReadOptions, new_gaps
from tfshard.sources.source import (
    SHARED_COLUMN_NAME,
    InferredColumns,
    Partition,
    Rows,
    Source,
    Survey,
    Surveys,
    row_origin,
)
from tfshard.storage import File, FileInfo, basename
from tfshard.storage.urls import display_url

_RowReader = Callable[[int, int], Array]

_MAGIC = b"\x93NUMPY"
_MAX_HEADER_BYTES = 1 << 20
_ROW_OVERHEAD = 32  # offsets and shape, which is all that a row of an empty tensor takes
# A stretch of rows in Fortran order takes one read for each value of a row, so it has to be long.
_STRIPE_BATCHES = 8


@dataclass(frozen=True)
class _Stored:
    """One array in a file."""

    member: str | None  # its name in a .npz
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    fortran: bool
    offset: int  # of its values

    @property
    def row_bytes(self) -> int:
        return math.prod(self.shape[1:]) * self.dtype.itemsize


_Arrays = tuple[_Stored, ...]


class NpySource(Source[_Arrays, None, str]):
    """Reads NumPy files. Its plan is the column name for an array that has none."""

    def recognises(self, head: bytes) -> bool:
        return head.startswith(_MAGIC)

    def partitions(self, file: FileInfo, options: ReadOptions) -> Iterator[Partition[_Arrays]]:
        try:
            arrays = _arrays(file, options)
        except DataError:
            refuse_unread_kinds(options.store, [file])
            raise
        rows = arrays[0].shape[0] if arrays else 0
        row_bytes = sum(array.row_bytes for array in arrays)
        # A .npz is read from end to end: only then can it be inflated, and its checksums compared.
        whole = not rows or not row_bytes or arrays[0].member is not None
        step = max(1, rows if whole else options.partition_bytes // row_bytes)
        for start in range(0, max(rows, 1), step):
            stop = min(start + step, rows)
            yield Partition(file, start, stop, (stop - start) * row_bytes, detail=arrays)

    def survey(self, partition: Partition[_Arrays], options: ReadOptions) -> Survey[None]:
        return Survey(partition.start, partition.stop, partition.stop - partition.start, None)

    def infer_columns(
        self, surveys: Surveys[_Arrays, None], options: ReadOptions
    ) -> InferredColumns[str]:
        files = {partition.file: partition for partition, _ in surveys}
        first, *others = files
        own_name = SHARED_COLUMN_NAME if others else basename(first.url).removesuffix(".npy")
        name = own_name if options.unnamed_column is None else options.unnamed_column
        schemas = []
        for file, partition in files.items():
            empty = [np.empty((0, *array.shape[1:]), array.dtype) for array in partition.detail]
            schemas.append(
                (display_url(file.url), _batch(partition, empty, name, 0, options).schema)
            )
        gaps = new_gaps(options)
        schema = merge_columns(schemas, None, options.missing_ok, gaps)
        invented = name if any(map(_has_unnamed_array, files.values())) else None
        return InferredColumns(schema, name, gaps=gaps, invented_name=invented)

    def read(
        self, partition: Partition[_Arrays], inferred: InferredColumns[str], options: ReadOptions
    ) -> Iterator[Rows]:
        arrays = partition.detail
        step = max(1, options.batch_bytes // (sum(a.row_bytes for a in arrays) + _ROW_OVERHEAD))
        stripe = step * (_STRIPE_BATCHES if any(array.fortran for array in arrays) else 1)
        with _explained(partition.file), ExitStack() as stack:
            file = stack.enter_context(options.store.open(partition.file))
            readers: list[_RowReader] = [partial(_read_rows, file, array) for array in arrays]
            if arrays and arrays[0].member is not None:
                archive = stack.enter_context(zipfile.ZipFile(stack.enter_context(file.stream())))
                readers = [_open_member(archive, array, stack, options) for array in arrays]
            for start in range(partition.start, partition.stop, stripe):
                stop = min(start + stripe, partition.stop)
                values = [reader(start, stop) for reader in readers]
                for first in range(start, stop, step):
                    parts = [rows[first - start : first - start + step] for rows in values]
                    batch = _batch(partition, parts, inferred.plan, first, options)
                    yield Rows(batch, partial(row_origin, partition.file, first))

    def have_alike_values(self, one: Partition[_Arrays], other: Partition[_Arrays]) -> bool | None:
        """Compares the arrays' ranks and kinds of value, whatever their sizes."""
        kinds = [
            [(len(array.shape), array.dtype.kind.replace("u", "i")) for array in partition.detail]
            for partition in (one, other)
        ]
        return kinds[0] == kinds[1] if _has_unnamed_array(one) else None


SOURCE = NpySource()


def _has_unnamed_array(partition: Partition[_Arrays]) -> bool:
    return any(array.member is None and not array.dtype.names for array in partition.detail)


def _batch(
    partition: Partition[_Arrays],
    values: list[Array],
    name: str,
    first_row: int,
    options: ReadOptions,
) -> pa.RecordBatch:
    named: list[tuple[str, Array]] = []
    for array, rows in zip(partition.detail, values, strict=True):
        own = name if array.member is None else array.member.removesuffix(".npy")
        # The chosen columns may leave one member of several, whose fields keep their names.
        chosen = any(f"{own}/{n}" in (options.columns or ()) for n in rows.dtype.names or ())
        prefix = f"{own}/" if len(values) > 1 or chosen else ""
        named += [(prefix + n, rows[n]) for n in rows.dtype.names or ()] or [(own, rows)]
    if options.columns is not None and options.columns <= {key for key, _ in named}:
        named = [(key, rows) for key, rows in named if key in options.columns]
    fields, columns = [], []
    for key, rows in named:
        try:
            field, column = ndarrays.column(key, rows)
        except UnusableError as error:
            place = f", from row {first_row + error.row + 1:,}" if len(rows) else ""
            where = f"{display_url(partition.file.url)}{place}, column {quoted(key)}"
            raise DataError(f"{where}: {error.reason}.") from None
        fields.append(field)
        columns.append(column)
    return batch_of(columns, pa.schema(fields), len(values[0]) if values else 0)


def _arrays(file: FileInfo, options: ReadOptions) -> _Arrays:
    where = display_url(file.url)
    with _explained(file), options.store.open(file) as opened, opened.stream() as stream:
        if opened.read(0, 2) != b"PK":
            return (_header(stream, file.size, None, where),)
        with zipfile.ZipFile(stream) as archive:
            arrays = []
            for member in _chosen(archive.infolist(), options.columns):
                with archive.open(member) as content:
                    place = f"{where}, array {quoted(member.filename.removesuffix('.npy'))}"
                    arrays.append(_header(content, member.file_size, member.filename, place))
    for array in arrays:
        if array.shape[0] != arrays[0].shape[0]:
            one, other = (quoted(str(a.member).removesuffix(".npy")) for a in (arrays[0], array))
            raise DataError(
                f"{where}: {one} has {arrays[0].shape[0]:,} rows, but {other} has "
                f"{array.shape[0]:,}. Choose arrays of one length with --columns."
            )
    return tuple(arrays)


def _chosen(
    members: list[zipfile.ZipInfo], columns: frozenset[str] | None
) -> list[zipfile.ZipInfo]:
    """The members that the columns name; all, if they name none, as they may name fields."""
    members = [member for member in members if not member.is_dir()]
    names = {*(columns or ()), *(name.partition("/")[0] for name in columns or ())}
    return [m for m in members if m.filename.removesuffix(".npy") in names] or members


def _header(stream: IO[bytes], size: int, member: str | None, where: str) -> _Stored:
    magic = stream.read(8)
    if magic[:6] != _MAGIC:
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
    array = _Stored(member, shape, dtype, fortran and len(shape) > 1, 8 + width + length)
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


def _read_rows(file: File, array: _Stored, start: int, stop: int) -> Array:
    shape = (stop - start, *array.shape[1:])
    if not array.fortran:
        data = file.read(*(array.offset + row * array.row_bytes for row in (start, stop)))
        return np.ndarray(shape, array.dtype, data)
    size = array.dtype.itemsize
    starts = array.offset + (np.arange(array.row_bytes // size) * array.shape[0] + start) * size
    stripes = bytearray()
    for first in range(0, len(starts), 4096):
        some = starts[first : first + 4096]
        stripes += b"".join(file.read_ranges(some.tolist(), (some + shape[0] * size).tolist()))
    return np.ndarray(shape, array.dtype, stripes, order="F")


def _open_member(
    archive: zipfile.ZipFile, array: _Stored, stack: ExitStack, options: ReadOptions
) -> _RowReader:
    """A reader of the member's rows, to be asked in order."""
    content = stack.enter_context(archive.open(str(array.member)))
    if array.fortran:
        # Each row is spread over the whole member, which can only be inflated from its start.
        path = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="tfshard-")), "array")
        try:
            with path.open("wb") as copy:
                shutil.copyfileobj(content, copy)
        except OSError as error:
            raise StorageError(
                f"could not unpack {quoted(array.member)} into {path.parent}: {error}. "
                "Set TMPDIR to a folder with room for it."
            ) from None
        return partial(_read_rows, stack.enter_context(options.store.open(str(path))), array)
    content.read(array.offset)

    def read_rows(start: int, stop: int) -> Array:
        size = (stop - start) * array.row_bytes
        if len(data := content.read(size)) < size:
            raise EOFError("an array ends early")
        return np.ndarray((stop - start, *array.shape[1:]), array.dtype, data)

    return read_rows


@contextmanager
def _explained(file: FileInfo) -> Iterator[None]:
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
