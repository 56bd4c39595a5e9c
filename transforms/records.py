"""Arrow batches to serialized records and back, in the user's own pipeline."""

from collections.abc import Iterator
from typing import Any

import apache_beam as beam
import pyarrow as pa

from tfshard.codec import Block, Codec
from tfshard.errors import UsageError
from tfshard.options import Options
from tfshard.schemas import Schema
from tfshard.schemas.conform import Conformer
from tfshard.schemas.layout import check_schema
from tfshard.schemas.mapping import ColumnMapping, map_columns
from tfshard.schemas.schema import require_columns
from tfshard.schemas.widening import merge_columns
from tfshard.transforms.shipping import ship_package

_BATCH_BYTES = 4 << 20


def _as_schema(given: Schema | pa.Schema) -> Schema:
    if isinstance(given, pa.Schema):
        columns = merge_columns([("the schema", given)])
        return map_columns(columns, Options(lossless=True), None, None).schema
    if not isinstance(given, Schema):
        raise UsageError("schema: expected a tfshard.Schema or a pyarrow.Schema.")
    check_schema(given)
    return given


class EncodeRecords(beam.PTransform):
    """Encodes each row of `pyarrow.RecordBatch`es or tables as one serialized record.

    Columns are cast to the schema's types, and a value that does not fit fails the job.
    A float64 in the schema is stored exactly; declare float32 to get a `float_list`.
    """

    def __init__(self, schema: Schema | pa.Schema) -> None:
        super().__init__()
        self._schema = _as_schema(schema)

    def expand(self, batches: beam.PCollection) -> beam.PCollection:
        ship_package(batches.pipeline)
        conform = Conformer(ColumnMapping(self._schema, tuple(self._schema.names), {}), 1)
        records = batches | beam.FlatMap(_encode, conform, Codec(self._schema), self._schema.names)
        records.tfshard_schema = self._schema  # bytes cannot carry it to WriteDataset
        return records


class DecodeRecords(beam.PTransform):
    """Decodes serialized records into `pyarrow.RecordBatch`es of the schema's features."""

    def __init__(self, schema: Schema | pa.Schema) -> None:
        super().__init__()
        self._schema = _as_schema(schema)

    def expand(self, records: beam.PCollection) -> beam.PCollection:
        ship_package(records.pipeline)
        gather = beam.BatchElements(_BATCH_BYTES, _BATCH_BYTES, element_size_fn=_framed_size)
        decode = beam.Map(_decode, Codec(self._schema)).with_output_types(pa.RecordBatch)
        return records | gather | decode


def encoded_as(elements: beam.PCollection) -> Schema | None:
    """Returns the Schema of records that come straight from EncodeRecords, else None."""
    return getattr(elements, "tfshard_schema", None)


def _framed_size(record: bytes) -> int:
    return len(record) + 16


def _encode(data: Any, conform: Conformer, codec: Codec, names: list[str]) -> Iterator[bytes]:
    if not isinstance(data, pa.RecordBatch | pa.Table):
        raise UsageError(
            f"EncodeRecords takes Arrow batches or tables, and got a {type(data).__name__}. "
            "Gather rows with beam.BatchElements and pyarrow.RecordBatch.from_pylist."
        )
    require_columns(names, data.schema.names, "EncodeRecords")
    for batch in data.to_batches() if isinstance(data, pa.Table) else [data]:
        yield from codec.encode(conform(batch).batch).payloads().to_pylist()


def _decode(records: list[bytes], codec: Codec) -> Any:
    return codec.decode(Block.frame(records))
