"""Drives the core's decoder, and makes a batch of what it found."""

from itertools import accumulate, pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from tfshard.codec import _core
from tfshard.codec.block import RECORD_KINDS, Block, RecordError
from tfshard.codec.buffers import int64s, parent_array
from tfshard.codec.encoded_arrays import ArrayCodec
from tfshard.codec.lists import batch_too_large_error
from tfshard.codec.rebuild import ColumnRebuilder
from tfshard.codec.sinks import DecodedSink, Target, sinks_of
from tfshard.codec.values import BadValueError, plain_value_type
from tfshard.errors import DataError, quoted
from tfshard.schemas import Schema
from tfshard.schemas.layout import layout_of
from tfshard.schemas.null_sizes import MAX_NULL_BYTES, check_null, null_bytes

_RECORD_BYTES = DecodedSink._fields.index("record_bytes")
_MAX_GROWTH = 8  # from a varint of one byte to an int64


class Decoder:
    def __init__(self, schema: Schema) -> None:
        self.features = schema.features
        self.record = RECORD_KINDS[schema.record]
        self.arrow_schema = schema.to_arrow()
        self.roots = [layout_of(feature) for feature in schema]
        self.plain_types = [plain_value_type(feature) for feature in schema]
        self.array_codecs = [f.encoding and ArrayCodec(f) for f in schema]
        each = [sinks_of(root) for root in self.roots]
        self.keys = [[sink.key for sink in sinks] for sinks in each]
        self.sinks = tuple(sink for sinks in each for sink in sinks)
        self.huge = [feature for feature in schema if null_bytes(feature.type) > MAX_NULL_BYTES]
        self.one_sink_each = all(len(sinks) == 1 for sinks in each)
        self.places = [slice(*own) for own in pairwise(accumulate(map(len, each), initial=0))]
        self.sink_names = [f.name for f, sinks in zip(schema, each, strict=True) for _ in sinks]

    def run(self, block: Block) -> tuple[pa.RecordBatch, list[int]]:
        """Returns the batch, and the bytes that each feature takes in the records."""
        first = None
        # Columns are checked one by one, so another may be at fault in an earlier record.
        while True:
            try:
                result = self._decode(block if first is None else block.slice(0, first.row))
            except RecordError as error:
                first = error
                continue
            if first is None:
                return result
            raise first

    def _decode(self, block: Block) -> tuple[pa.RecordBatch, list[int]]:
        self._check_nulls(block)
        found = _core.decode(block.data, int64s(block.offsets), self.record, self.sinks)
        if found is None:
            raise batch_too_large_error("tensors that leave out over 1 GiB of repeated elements")
        if isinstance(found, tuple):
            row, sink, reason = found
            place = "" if sink < 0 else f"feature {quoted(self.sink_names[sink])}: "
            raise RecordError(row, place + reason)
        rows = len(block)
        arrays = [self._array(at, found, rows) for at in range(len(self.features))]
        sizes = [sum(fields[_RECORD_BYTES] for fields in found[own]) for own in self.places]
        if not arrays:  # a batch of no columns still has rows
            batch = pa.RecordBatch.from_struct_array(parent_array(pa.struct([]), rows, []))
            return batch.replace_schema_metadata(self.arrow_schema.metadata), sizes
        return pa.RecordBatch.from_arrays(arrays, schema=self.arrow_schema), sizes

    def run_into(self, block: Block, targets: list[Target | None]) -> dict[int, pa.Array] | None:
        """Fills the Target of each feature that has one, and returns the others by position.

        Returns None on any fault, or where a Target cannot hold its values: `run` then decides.
        """
        self._check_nulls(block)
        by_sink = targets
        if not self.one_sink_each:
            by_sink = [own for own, keys in zip(targets, self.keys, strict=True) for _ in keys]
        found = _core.decode(block.data, int64s(block.offsets), self.record, self.sinks, by_sink)
        if not isinstance(found, list) or found.count(None) != len(targets) - targets.count(None):
            return None
        others = [at for at, target in enumerate(targets) if target is None]
        try:
            return {at: self._array(at, found, len(block)) for at in others}
        except DataError:
            return None

    def _check_nulls(self, block: Block) -> None:
        """Refuses a block that would need a huge null.

        A record that is too short for a feature's value either has a null there or is at fault.
        """
        for feature in self.huge:
            if len(block) and _MAX_GROWTH * np.diff(block.offsets).min() < null_bytes(feature.type):
                check_null(feature.type, feature.name)

    def _array(self, at: int, found: list[Any], rows: int) -> pa.Array:
        feature, place = self.features[at], self.places[at]
        if type := self.plain_types[at]:
            leaf = DecodedSink._make(found[place.start])
            if not (leaf.nulls and feature.required):
                return leaf.array(feature.type, type, leaf.present if leaf.nulls else None)
        leaves = dict(zip(self.keys[at], map(DecodedSink._make, found[place]), strict=True))
        if not (codec := self.array_codecs[at]):
            return ColumnRebuilder(feature, leaves, rows).run(self.roots[at])
        parts = zip(codec.parts, self.roots[at].children, strict=True)
        try:
            return codec.decode([ColumnRebuilder(f, leaves, rows).run(root) for f, root in parts])
        except BadValueError as error:
            reason = f"feature {quoted(feature.name)}: {error.reason}"
            raise RecordError(error.index, reason) from None
