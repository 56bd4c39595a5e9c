"""Drives the core's encoder, and says which rows it cannot take."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tfshard.codec import _core
from tfshard.codec.block import RECORD_KINDS, Block, oversized
from tfshard.codec.buffers import Bytes, Offsets, allocate, bits_of, take
from tfshard.codec.columns import FlatColumn
from tfshard.codec.encoded_arrays import ArrayCodec
from tfshard.codec.flatten import ColumnFlattener
from tfshard.codec.lists import damaged_offsets_error, owner
from tfshard.codec.values import Bitmap, ValueBuffers, plain_value_type, to_values
from tfshard.errors import DataError, RowFault, RowsError, quoted
from tfshard.schemas import Schema
from tfshard.schemas.layout import layout_of
from tfshard.schemas.null_sizes import unpadded_type
from tfshard.schemas.type_names import type_name


class EncodedBatch(NamedTuple):
    block: Block
    # For each feature:
    arrays: list[pa.Array]
    sizes: list[int]  # its bytes in the records
    plain: list[tuple[ValueBuffers, Bitmap] | None]  # its buffers, if it needed no flattening


class _FlatBatch(NamedTuple):
    columns: tuple[FlatColumn, ...]
    features: list[int]  # which one each FlatColumn belongs to
    plain: list[tuple[ValueBuffers, Bitmap] | None]  # as in EncodedBatch


class Encoder:
    def __init__(self, schema: Schema) -> None:
        self.schema = schema
        self.record = RECORD_KINDS[schema.record]
        self.names = schema.names
        self.types = [feature.type for feature in schema]
        if schema.record == "raw":
            schema = Schema(tuple(replace(feature, required=True) for feature in schema))
        self.features = schema.features
        self.roots = [layout_of(feature) for feature in schema]
        self.plain_types = [plain_value_type(feature) for feature in schema]
        self.array_codecs = [f.encoding and ArrayCodec(f) for f in schema]

    def run(self, batch: pa.RecordBatch) -> EncodedBatch:
        self._require_schema(batch.schema)
        try:
            return self._encode(batch.columns, batch.num_rows)
        except RowsError as error:
            faults = list(error.faults)
        # Sizes and text are checked only once the rest is in order.
        rest = _other_rows(batch, faults)
        faults += self._sizing_faults([take(array, rest) for array in batch.columns], rest)
        raise _first_of_each_row(faults)

    def record_offsets(self, batch: pa.RecordBatch) -> Offsets:
        self._require_schema(batch.schema)
        try:
            return self._size(batch.columns, batch.num_rows)
        except RowsError as error:
            faults = list(error.faults)
        rest = _other_rows(batch, faults)
        for rows in np.split(rest, np.flatnonzero(np.diff(rest) > 1) + 1):
            if len(rows):  # a slice reads no value, where `take` would
                faults += self._sizing_faults(batch.slice(rows[0], len(rows)).columns, rows)
        raise _first_of_each_row(faults)

    def _sizing_faults(self, arrays: list[pa.Array], rows: Offsets) -> list[RowFault]:
        """Returns the faults of these columns, whose rows have the numbers `rows`."""
        try:
            self._size(arrays, len(rows))
        except RowsError as error:
            return [replace(fault, row=int(rows[fault.row])) for fault in error.faults]
        return []

    def _require_schema(self, found: pa.Schema) -> None:
        if found.names != self.names:
            expected, names = (", ".join(map(quoted, n[:20])) for n in (self.names, found.names))
            raise DataError(f"expected a batch with the columns {expected}, found {names}.")
        for name, expected, type in zip(self.names, self.types, found.types, strict=True):
            if type != expected and type != unpadded_type(expected):
                raise DataError(
                    f"column {quoted(name)}: expected {type_name(expected)}, "
                    f"found {type_name(type)}."
                )

    def _flatten(self, arrays: list[pa.Array], rows: int) -> _FlatBatch:
        faults: list[RowFault] = []
        columns: list[FlatColumn] = []
        features: list[int] = []
        plain: list[tuple[ValueBuffers, Bitmap] | None] = [None] * len(arrays)
        for number, (root, type, array) in enumerate(
            zip(self.roots, self.plain_types, arrays, strict=True)
        ):
            if type and root.values and (root.nullable or not array.null_count):
                values, present = plain[number] = to_values(array, type)
                columns.append(FlatColumn(root.values.key, rows, values, present))
                features.append(number)
            else:
                columns += self._flat_columns(number, array, faults)
                features += [number] * (len(columns) - len(features))
        if faults:
            raise RowsError(faults)
        return _FlatBatch(tuple(columns), features, plain)

    def _flat_columns(self, at: int, array: pa.Array, faults: list[RowFault]) -> list[FlatColumn]:
        flattener, root = ColumnFlattener(self.features[at], faults), self.roots[at]
        if not (codec := self.array_codecs[at]):
            return flattener.run(root, array)
        if (stored := codec.encode(array, flattener.reject)) is None:
            return []
        return [
            column
            for part, node, values in zip(codec.parts, root.children, stored, strict=True)
            for column in ColumnFlattener(part, faults).run(node, values)
        ]

    def _require_usable(
        self, flat: _FlatBatch, offsets: Offsets, described: list[tuple[int, bool]]
    ) -> None:
        """Raises RowsError for the rows that have bad text or are too large."""
        faults: list[RowFault] = []
        for column, number, (_, is_bad) in zip(flat.columns, flat.features, described, strict=True):
            if is_bad:
                faults.extend(_bad_text(column, self.names[number]))
        if found := faults + oversized(offsets):
            raise RowsError(found)

    def _size(self, arrays: list[pa.Array], rows: int) -> Offsets:
        flat, offsets = self._flatten(arrays, rows), np.empty(rows + 1, np.int64)
        result = _core.encode(flat.columns, self.record, offsets, None)
        if result is None:
            raise damaged_offsets_error()
        self._require_usable(flat, offsets, result[1])
        return offsets

    def _encode(self, arrays: list[pa.Array], rows: int) -> EncodedBatch:
        flat, offsets = self._flatten(arrays, rows), np.empty(rows + 1, np.int64)

        def allocate_if_usable(size: int, described: list[tuple[int, bool]]) -> Bytes:
            self._require_usable(flat, offsets, described)
            return allocate(size)

        result = _core.encode(flat.columns, self.record, offsets, allocate_if_usable)
        if result is None:
            raise damaged_offsets_error()
        data, described = result
        sizes = [0] * len(arrays)
        for number, (size, _) in zip(flat.features, described, strict=True):
            sizes[number] += size
        return EncodedBatch(Block(data[: offsets[-1]], offsets), arrays, sizes, flat.plain)


def _other_rows(batch: pa.RecordBatch, faults: list[RowFault]) -> Offsets:
    return np.setdiff1d(np.arange(batch.num_rows), [fault.row for fault in faults])


def _first_of_each_row(faults: list[RowFault]) -> RowsError:
    first = {fault.row: fault for fault in reversed(faults)}
    return RowsError([first[row] for row in sorted(first)])


def _bad_text(column: FlatColumn, name: str) -> Iterator[RowFault]:
    """Yields a RowFault for each text that is not UTF-8. Parquet can hold such text."""
    values, present = column.values, column.present
    width = values.type[1]
    bounds = np.frombuffer(values.items, f"i{width}", values.size + 1, values.start * width)
    data = memoryview(values.data)
    shown = None if present is None else bits_of(*present, column.cells)
    for index, (start, stop) in enumerate(pairwise(bounds.tolist())):
        try:
            str(data[start:stop], "utf-8")
        except UnicodeDecodeError:
            cell = index if column.offsets is None else owner(column.offsets, index)
            if shown is None or shown[cell]:
                row = cell if column.steps is None else owner(column.steps, cell)
                found = quoted(bytes(data[start:stop][:400]))
                advice = "Give the column the type binary in a schema file to keep its bytes"
                yield RowFault(row, name, f"expected UTF-8 text, found {found}", advice)
