"""Drives the core's decoder of Parquet pages, which takes the commonest columns of a local file.

Those are numbers, times, strings and lists of them, stored plain or with a dictionary. It gives the
batches that pyarrow would, down to the sizes of their buffers, or else it gives up.
"""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
from isal import isal_zlib
from numpy.typing import NDArray

from tfshard.codec import _core
from tfshard.codec.buffers import has_large_offsets
from tfshard.storage import File

# As in core/parquet_metadata.h.
_CHUNK_FIELDS = "start size rows values physical_type codec is_decodable repetitions definitions"
_CHUNK = np.dtype([(name, np.int64) for name in _CHUNK_FIELDS.split()])
_NO_ROWS = b"\x16\x00\x19\x0c"  # in Thrift: a count of 0, and an empty list of row groups
# The numbers of parquet.thrift.
_NO_CODEC, _SNAPPY, _GZIP, _ZSTD = 0, 1, 2, 6
_PHYSICAL_TYPES = {"INT32": 1, "INT64": 2, "FLOAT": 4, "DOUBLE": 5, "BYTE_ARRAY": 6}

# The Arrow types whose values are those of a physical type, or their low bytes.
_ARROW_TYPES = {
    "INT32": {
        *(pa.int8().id, pa.int16().id, pa.int32().id),
        *(pa.uint8().id, pa.uint16().id, pa.uint32().id),
        *(pa.date32().id, pa.time32("ms").id),
    },
    "INT64": {
        *(pa.int64().id, pa.uint64().id),
        *(pa.timestamp("us").id, pa.time64("us").id, pa.duration("us").id),
    },
    "FLOAT": {pa.float32().id},
    "DOUBLE": {pa.float64().id},
    "BYTE_ARRAY": {pa.string().id, pa.binary().id, pa.large_string().id, pa.large_binary().id},
}
# pyarrow reads these with a validity bitmap even if none is null, and a batch's bytes decide where
# the next one ends.
_KEEP_VALIDITY = {
    type.id for type in (pa.int32(), pa.int64(), pa.float32(), pa.float64(), pa.timestamp("us"))
}


class LeafLayout(NamedTuple):
    """How a column is stored, and what Arrow has for it. See core/parquet_column.h."""

    leaf: int
    physical_type: int
    stored_width: int
    width: int
    list_width: int
    has_nullable_lists: bool
    has_nullable_values: bool
    keeps_validity: bool


def leaf_layout(
    field: pa.Field, leaf: int, physical_type: str, levels: tuple[int, int]
) -> LeafLayout | None:
    """Returns the layout of a column, or None if the core cannot decode it.

    `levels` are the highest repetition and definition level of the column's first leaf.
    """
    is_list = pa.types.is_list(field.type) or pa.types.is_large_list(field.type)
    values = field.type.value_field if is_list else field
    if any(b"ARROW:extension:name" in (each.metadata or ()) for each in (field, values)):
        return None  # its type depends on what has been imported
    if "\0" in field.name + values.name:
        return None  # Arrow's C interface would end the name there
    nullable_lists = is_list and field.nullable
    expected = (is_list, is_list + nullable_lists + values.nullable)
    if values.type.id not in _ARROW_TYPES.get(physical_type, ()) or levels != expected:
        return None
    is_string = physical_type == "BYTE_ARRAY"
    return LeafLayout(
        leaf,
        _PHYSICAL_TYPES[physical_type],
        0 if is_string else max(values.type.byte_width, 4),
        _offset_width(values.type) if is_string else values.type.byte_width,
        _offset_width(field.type) if is_list else 0,
        nullable_lists,
        values.nullable,
        values.nullable and values.type.id in _KEEP_VALIDITY,
    )


def _offset_width(type: pa.DataType) -> int:
    return 8 if has_large_offsets(type) else 4


@dataclass(frozen=True)
class ParsedFooter:
    """What the core has read of a file's footer."""

    without_rows: bytes  # the footer that the file would have without rows; many files share it
    groups: list[list[int]]  # each row group's rows, and its bytes uncompressed
    leaves: int
    chunks: NDArray[np.void]  # each leaf of each row group that was asked for and has rows

    @classmethod
    def of(cls, footer: bytes, wanted_groups: range) -> Self | None:
        """Returns None if the footer is malformed or encrypted."""
        parsed = _core.parse_footer(footer, wanted_groups.start, wanted_groups.stop)
        if parsed is None:
            return None
        before, after, leaves, groups, chunks = parsed
        pairs = np.frombuffer(groups, np.int64).reshape(-1, 2).tolist()
        return cls(before + _NO_ROWS + after, pairs, leaves, np.frombuffer(chunks, _CHUNK))


def has_whole_bounds(footer: bytes, leaf: int, width: int) -> bool:
    """Whether each least and greatest value in a leaf's statistics has at least `width` bytes."""
    return _core.shortest_bound(footer, leaf) >= width


class PageDecoder:
    """Reads some columns of a footer's wanted row groups. The file must stay open meanwhile."""

    def __init__(
        self, file: File, footer: ParsedFooter, layouts: NDArray[np.int64], schema: pa.Schema
    ) -> None:
        """`layouts` has a LeafLayout for each field of `schema`."""
        assert file.fileno is not None
        self._schema, unpack = schema, partial(unpack_page, file)
        self._decoder = _core.open_parquet(
            file.fileno,
            file.size,
            layouts,
            footer.chunks,
            footer.leaves,
            pa.allocate_buffer,
            unpack,
        )

    def read(self, rows: int) -> pa.RecordBatch | None:
        """Returns exactly that many rows, or None from the first thing that is amiss or unusual."""
        array = self._decoder and _core.read_parquet(self._decoder, rows)
        return None if array is None else pa.record_batch(_LentBatch(self._schema, array))


@dataclass(frozen=True)
class _LentBatch:
    """A batch in the form in which pyarrow takes one from another library."""

    schema: pa.Schema
    array: object

    def __arrow_c_array__(self, requested_schema: object = None) -> tuple[object, object]:
        return self.schema.__arrow_c_schema__(), self.array


def unpack_page(
    file: File, codec: int, start: int, stored_size: int, levels_size: int, size: int, crc: int
) -> pa.Buffer | bytes | None:
    """Returns the `size` bytes after a page's levels, or None if they cannot be had.

    `crc` is -1 for a page without one.
    """
    stored = pa.allocate_buffer(stored_size)
    file.read_into(start, memoryview(stored))
    if crc >= 0 and isal_zlib.crc32(stored) != crc:
        return None
    try:
        return _decompress(stored[levels_size:], codec, size)
    except (OSError, pa.ArrowException, isal_zlib.error):  # type: ignore[misc]  # its stub is wrong
        return None


def _decompress(data: pa.Buffer, codec: int, size: int) -> pa.Buffer | bytes | None:
    # pyarrow gives `size` bytes even if the data held fewer, which only its zstd refuses.
    if codec == _ZSTD:
        return pa.decompress(data, size, "zstd")
    if codec == _SNAPPY:
        head = varint(size)
        return pa.decompress(data, size, "snappy") if data[: len(head)] == head else None
    if codec == _GZIP:
        stream = isal_zlib.decompressobj(16 + isal_zlib.MAX_WBITS)
        page = stream.decompress(data, size + 1)
        return page if len(page) == size and stream.eof and not stream.unused_data else None
    return data if codec == _NO_CODEC else None


def varint(number: int) -> bytes:
    """Encodes a length as Snappy and Thrift do."""
    encoded = bytearray()
    while number > 0x7F:
        encoded.append(number & 0x7F | 0x80)
        number >>= 7
    return bytes([*encoded, number])
