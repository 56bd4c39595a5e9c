"""Plans how the chosen columns of an Avro schema are read, and reads them from blocks' bytes."""

from collections.abc import Sequence
from functools import lru_cache
from itertools import count

import pyarrow as pa

from tfshard.sources.avro.arrow_types import (
    UnreadableTypeError,
    arrow_field,
    item_growth,
    slot_bytes,
)
from tfshard.sources.avro.container import DamageError
from tfshard.sources.avro.decoding import RecordDecoder
from tfshard.sources.avro.schema import AvroType, parse_columns
from tfshard.sources.avro.values import UnreadableValueError, constant_values, restore
from tfshard.sources.avro.wire import MOST_LEVELS, wire_schema, written_size

_MOST_TYPES = 200_000  # in a schema that is written out in full
_MOST_SKIPPED_TYPES = 2_000  # to which a column that cannot be read is written out
_MOST_SKIPPED_LEVELS = 24  # fewer than MOST_LEVELS, as the end of a cut type takes some too


class UnreadableColumnError(Exception):
    """A chosen column has a type or a value that cannot be read."""

    def __init__(self, column: str, reason: str) -> None:
        super().__init__(column, reason)
        self.column, self.reason = column, reason


class ColumnReader:
    """Reads those columns of a schema that are in `wanted`, or all if that is None."""

    def __init__(self, schema: bytes, wanted: frozenset[str] | None) -> None:
        columns = parse_columns(schema)
        self._names, self._types = list(columns), list(columns.values())
        fields, levels = _fields_and_levels(columns, wanted)
        self._fields = {n: f for n, f in fields.items() if wanted is None or f.name in wanted}
        self.schema = pa.schema(self._fields.values())
        self.cut_columns = [self._names[number] for number in levels]

        # Even if no column is wanted, one is decoded: that is what checks the row counts.
        stored = [number for number in fields if not self._types[number].takes_no_bytes]
        chosen = [number for number in stored if number in self._fields]
        chosen = chosen or sorted(stored, key=lambda number: slot_bytes(self._types[number]))[:1]
        names = (f"t{number}" for number in count())
        wire = {
            number: wire_schema(type, levels.get(number, MOST_LEVELS), names)
            for number, type in enumerate(self._types)
            if not type.takes_no_bytes
        }
        self._decoder = RecordDecoder(wire, chosen) if chosen else None
        self.row_bytes = max(1, sum(slot_bytes(self._types[number]) for number in chosen))
        self._growth = max((item_growth(self._types[number]) for number in chosen), default=1.0)

    def decoded_bytes(self, size: int, rows: int) -> float:
        """Returns about the most memory that so many encoded bytes and rows take as Arrow."""
        return size * self._growth + rows * self.row_bytes

    def read(self, parts: Sequence[bytes], rows: int) -> pa.RecordBatch:
        """Decodes whole blocks, which have `rows` rows in all."""
        plain = self._decoder.decode(parts, rows) if self._decoder else {}
        if not self._fields:  # any column serves to count the rows
            return pa.record_batch({"": pa.nulls(rows)})
        arrays = []
        for number, field in self._fields.items():
            try:
                arrays.append(
                    restore(plain[number], self._types[number], field.type)
                    if number in plain
                    else constant_values(field.type, rows)
                )
            except UnreadableValueError as error:
                raise UnreadableColumnError(field.name, str(error)) from None
        return pa.RecordBatch.from_arrays(arrays, schema=self.schema)


@lru_cache(maxsize=8)
def column_reader(schema: bytes, wanted: frozenset[str] | None) -> ColumnReader:
    """Returns a reader, which many files of one schema share."""
    return ColumnReader(schema, wanted)


def _fields_and_levels(
    columns: dict[str, AvroType], wanted: frozenset[str] | None
) -> tuple[dict[int, pa.Field], dict[int, int]]:
    """Returns, by number, the columns that can be read, and the depth of those that are cut off.

    The library cannot skip a recursive type, so that is written out as deep as is cheap.
    """
    fields, levels, sizes, total = {}, {}, dict[tuple[AvroType, int], int](), 0
    for number, (name, type) in enumerate(columns.items()):
        size = written_size(type, MOST_LEVELS, sizes)
        try:
            if size > _MOST_TYPES:
                raise UnreadableTypeError("a type that contains itself, or is too large to hold")
            fields[number] = arrow_field(name, type)
        except UnreadableTypeError as error:
            if wanted is None or name in wanted:
                raise UnreadableColumnError(name, f"a record cannot hold {error}") from None
            if size > min(_MOST_TYPES, written_size(type, _MOST_SKIPPED_LEVELS - 1, sizes)):
                depths = range(_MOST_SKIPPED_LEVELS + 1)
                fitting = (d for d in depths if written_size(type, d, sizes) <= _MOST_SKIPPED_TYPES)
                levels[number] = max(fitting, default=0)
                size = written_size(type, levels[number], sizes)
        total += size
        if total > _MOST_TYPES:
            raise DamageError("its schema is too large")
    return fields, levels
