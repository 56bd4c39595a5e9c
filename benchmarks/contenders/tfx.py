"""tfx-bsl's encoder: alone, and between pyarrow and TFRecordWriter."""

import time
from functools import lru_cache
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import tensorflow as tf
from tfx_bsl.coders.example_coder import RecordBatchToExamplesEncoder

from benchmarks.contenders.parts import row_groups, syncing


def _as_lists(batch: pa.RecordBatch) -> pa.RecordBatch:
    """Cast each column to lists of int64, float32 or bytes, as the encoder requires."""
    return pa.record_batch(list(map(_as_list, batch.columns)), batch.schema.names)


def _as_list(column: pa.Array) -> pa.Array:
    if pa.types.is_list(column.type):
        return column.cast(pa.large_list(_stored(column.type.value_type)))
    values, offsets = column.cast(_stored(column.type)), np.arange(len(column) + 1)
    nulls = column.is_null() if column.null_count else None
    return pa.LargeListArray.from_arrays(offsets, values, mask=nulls)


def _stored(type: pa.DataType) -> pa.DataType:
    if pa.types.is_integer(type):
        return pa.int64()
    return pa.float32() if pa.types.is_floating(type) else pa.large_binary()


@lru_cache(1)
def _loaded(source: Path, batch_rows: int) -> list[pa.RecordBatch]:
    return list(map(_as_lists, pq.ParquetFile(source).iter_batches(batch_rows)))


def encode(source: Path, batch_rows: int) -> int:
    encoder = RecordBatchToExamplesEncoder()
    return sum(len(encoder.encode(batch)) for batch in _loaded(source, batch_rows))


def encode_and_keep(source: Path, folder: Path, batch_rows: int) -> None:
    encoder = RecordBatchToExamplesEncoder()
    with tf.io.TFRecordWriter(str(folder / "all.tfrecord")) as writer:
        for batch in _loaded(source, batch_rows):
            for record in encoder.encode(batch):
                writer.write(record)


def convert(
    source: Path, folder: Path, batch_rows: int, part: int, parts: int, gzip_level: int = 0
) -> float:
    """Encode this part's row groups, and return the time to the last write.

    Each file goes to the disk while the next is encoded.
    """
    start, encoder = time.perf_counter(), RecordBatchToExamplesEncoder()
    options = tf.io.TFRecordOptions("GZIP", compression_level=gzip_level) if gzip_level else None
    with syncing() as sync:
        for path, batches in row_groups(source, folder, batch_rows, part, parts):
            with tf.io.TFRecordWriter(str(path), options) as writer:
                for batch in batches:
                    for record in encoder.encode(_as_lists(batch)):
                        writer.write(record)
            sync(path)
        return time.perf_counter() - start
