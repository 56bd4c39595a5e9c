"""Codec: Arrow batches of one Schema to Blocks, and back."""

from collections.abc import Iterable
from functools import cached_property, lru_cache, partial

import pyarrow as pa

from tfshard.codec.block import Block, RecordError
from tfshard.codec.buffers import Offsets
from tfshard.codec.decoder import Decoder
from tfshard.codec.encoder import Encoder
from tfshard.codec.measure import measure_columns
from tfshard.codec.sinks import Target
from tfshard.schemas import Schema
from tfshard.schemas.encodings import rows_to_inflate
from tfshard.schemas.layout import check_schema
from tfshard.schemas.null_sizes import rows_at_once
from tfshard.schemas.statistics import Statistics, add_statistics


class Codec:
    """Encodes and decodes the records of one Schema.

    It is safe to share between threads, and to pickle. The core runs without the GIL.
    """

    def __init__(self, schema: Schema) -> None:
        check_schema(schema)
        self.schema = schema
        self._decoder = lru_cache(maxsize=16)(partial(_decoder_for, schema))

    def __reduce__(self) -> tuple[type["Codec"], tuple[Schema]]:
        return Codec, (self.schema,)

    @cached_property
    def _encoder(self) -> Encoder:
        return Encoder(self.schema)

    @cached_property
    def _rows_at_once(self) -> int:
        return min(rows_at_once(f.type for f in self.schema), rows_to_inflate(self.schema))

    def encode(self, batch: pa.RecordBatch) -> Block:
        """Encodes each row of a batch that has the Schema's names and types.

        A column may have the `unpadded_type` of its own, once its sizes have been checked.
        Raises RowsError, listing every row that no record can hold.
        """
        return self._encoder.run(batch).block

    def encode_measured(self, batch: pa.RecordBatch) -> tuple[Block, dict[str, Statistics]]:
        """Encodes as `encode` does, and also return each feature's Statistics."""
        block, arrays, sizes, plain = self._encoder.run(batch)
        return block, measure_columns(self.schema.features, arrays, sizes, plain)

    def record_offsets(self, batch: pa.RecordBatch) -> Offsets:
        """Returns `encode(batch).offsets` without writing a record. Raises as `encode` does.

        It reads the lengths of a binary column's values, but not their bytes.
        """
        return self._encoder.record_offsets(batch)

    def decode(self, block: Block, columns: Iterable[str] | None = None) -> pa.RecordBatch:
        """Checks every CRC, and decodes only these columns.

        Raises RecordError for the first record that is damaged or breaks the Schema.
        """
        return self._decoder(None if columns is None else tuple(columns)).run(block)[0]

    def decode_into(
        self, block: Block, columns: Iterable[str] | None, targets: list[Target | None]
    ) -> dict[int, pa.Array] | None:
        """Decodes as `decode` does, but puts each column that has a Target there, not in Arrow.

        Returns the other columns by position, or None to leave the block to `decode`.
        """
        return self._decoder(None if columns is None else tuple(columns)).run_into(block, targets)

    def measure(self, block: Block) -> dict[str, Statistics]:
        """Returns the Statistics of records that are already encoded. Raises as `decode` does."""
        step = self._rows_at_once
        if len(block) <= step:
            return self._measure(block)
        parts = []
        for start in range(0, len(block), step):
            try:
                parts.append(self._measure(block.slice(start, min(start + step, len(block)))))
            except RecordError as error:
                raise RecordError(start + error.row, error.reason) from None
        return add_statistics(parts)

    def _measure(self, block: Block) -> dict[str, Statistics]:
        batch, sizes = self._decoder(None).run(block)
        return measure_columns(self.schema.features, batch.columns, sizes, [None] * len(sizes))


def _decoder_for(schema: Schema, columns: tuple[str, ...] | None) -> Decoder:
    return Decoder(schema if columns is None else schema.select(columns))
