"""Records and shard formats, for tests that write shards without a job."""

import pyarrow as pa

from tfshard.codec import Codec
from tfshard.options import Options
from tfshard.schemas.conform import Conformer
from tfshard.schemas.mapping import map_columns
from tfshard.schemas.widening import merge_columns
from tfshard.writer.formats.shard_format import shard_format_named

EVERY_FORMAT = ["tfrecord-none", "tfrecord-gzip", "tfrecord-zlib", "parquet-none", "parquet-gzip"]


def encoded(columns):
    """Returns the schema and the records of some columns."""
    batch = pa.record_batch(columns)
    mapping = map_columns(merge_columns([("", batch.schema)]), Options(lossless=True), None, None)
    return mapping.schema, Codec(mapping.schema).encode(Conformer(mapping, 1)(batch).batch)


def format_for(kind, schema, with_nulls=frozenset()):
    name, compression = kind.split("-")
    return shard_format_named(name)(schema, compression, with_nulls)


def files_in(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}
