"""Decodes Avro records with polars-avro, which does so in Rust and without the GIL.

The library is given small uncompressed files in memory, made to avoid three faults of its own:

- It loops for ever if a block has more bytes than its row count needs. So it is asked for one
  batch of exactly the block's rows, which it gives before it looks at what is left.
- It then does not say that bytes are left. So a known record follows the real ones, and has to
  come out as the last row.
- Polars panics at a union of several types, even in a column that is not selected. But it sees
  only the schema of the first file. So that file has only the selected columns, and its one row is
  the known record.
"""

import io
import json
from collections.abc import Mapping, Sequence
from types import ModuleType

import pyarrow as pa

from tfshard.extras import require
from tfshard.sources.avro.container import MAGIC, MARKER_BYTES, DamageError, encode_long
from tfshard.sources.avro.wire import WireSchema, field_name, unlikely_value, wire_record

_MARKER = bytes(MARKER_BYTES)
_MISMATCH = "its bytes do not fit its schema and row count"


def library() -> ModuleType:
    return require("polars_avro", "avro")


class _MemoryFile:
    """Makes Avro files of one schema, each with one block that ends with the known record."""

    def __init__(self, fields: Mapping[int, WireSchema]) -> None:
        schema = wire_record(fields, "row")
        entry = (b"avro.schema", json.dumps(schema).encode())
        entries = b"".join(encode_long(len(part)) + part for part in entry)
        self._header = MAGIC + encode_long(1) + entries + encode_long(0) + _MARKER
        if (known := unlikely_value(schema)) is None:
            raise DamageError("its schema has a record that cannot end")
        self._known = known

    def holding(self, parts: Sequence[bytes], rows: int) -> io.BytesIO:
        counts = encode_long(rows + 1) + encode_long(sum(map(len, parts)) + len(self._known))
        return io.BytesIO(b"".join([self._header, counts, *parts, self._known, _MARKER]))


class RecordDecoder:
    """Decodes some fields of encoded records, and skips the others. Fields go by their numbers."""

    def __init__(self, fields: Mapping[int, WireSchema], chosen: Sequence[int]) -> None:
        self._chosen = chosen
        shown = {number: fields[number] for number in chosen}
        if len(shown) < len(fields):
            # Unless something is left out of the first file too, Polars asks for all fields.
            shown[max(fields) + 1] = "int"
        self._first, self._whole = _MemoryFile(shown), _MemoryFile(fields)

    def decode(self, parts: Sequence[bytes], rows: int) -> dict[int, pa.Array]:
        """Returns the chosen fields of `rows` records, which must be all that the parts hold."""
        polars_avro, polars = library(), require("polars", "avro")
        files = [self._first.holding((), 0), self._whole.holding(parts, rows)]
        query = polars_avro.scan_avro(files, batch_size=rows + 1)
        query = query.select(map(field_name, self._chosen)).head(rows + 2)
        try:
            # The streaming engine would put a batch size of its own in the place of ours.
            frame = query.collect(engine="in-memory")
        except (polars_avro.AvroError, polars.exceptions.ComputeError):
            raise DamageError(_MISMATCH) from None
        table = frame.to_arrow()
        if len(table) != rows + 2 or not table[rows + 1 :].equals(table[:1]):
            raise DamageError(_MISMATCH)
        columns = zip(self._chosen, table[1 : rows + 1].columns, strict=True)
        return {number: _one_array(column) for number, column in columns}


def _one_array(column: pa.ChunkedArray) -> pa.Array:
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()  # which copies
