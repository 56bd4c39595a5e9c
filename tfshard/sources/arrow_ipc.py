"""Arrow IPC: the file format (Feather), cut by record batch, and the stream format."""

from collections.abc import Iterator

import pyarrow as pa

from tfshard.sources.batch_parts import LEEWAY, cut_to_fit, numbered_parts
from tfshard.sources.columnar import batch_bytes, decide, explained
from tfshard.sources.formats import unreadable
from tfshard.sources.source import InferredColumns, Partition, ReadOptions, Rows, Survey
from tfshard.storage import File, FileInfo

__all__ = ["decide", "read", "split", "survey"]

_STREAM = "stream"


def split(file: FileInfo, options: ReadOptions) -> Iterator[Partition]:
    with options.store.open(file) as opened, explained(opened, "Arrow footer"):
        head = opened.read(0, 6)
        if head.startswith(b"\xff\xff\xff\xff"):
            yield Partition(file, 0, 1, file.size, detail=_STREAM)
            return
        if head != b"ARROW1":
            advice = "Feather version 1 has to be saved again as version 2."
            raise unreadable(options.store, file, "an Arrow IPC file", advice)
        count = pa.ipc.open_file(opened.arrow()).num_record_batches
    step = max(1, count * options.partition_bytes // file.size)
    for start in range(0, max(count, 1), step):
        stop = min(start + step, count)
        yield Partition(file, start, stop, file.size * (stop - start) // max(count, 1))


def _open(
    file: File, partition: Partition, fields: list[int] | None = None
) -> tuple[pa.Schema, Iterator[pa.RecordBatch]]:
    options = pa.ipc.IpcReadOptions(use_threads=False, included_fields=fields)
    if partition.detail == _STREAM:
        stream = pa.ipc.open_stream(file.arrow(), options=options)
        return stream.schema, iter(stream)
    reader = pa.ipc.open_file(file.arrow(), options=options)
    return reader.schema, map(reader.get_batch, range(partition.start, partition.stop))


def survey(partition: Partition, options: ReadOptions) -> Survey:
    with options.store.open(partition.file) as file, explained(file, "Arrow data"):
        schema, _ = _open(file, partition)
        # The footer has no row counts, so the column that is likely smallest is read for them.
        flat = [i for i, field in enumerate(schema) if pa.types.is_primitive(field.type)]
        rows = sum(map(len, _open(file, partition, flat[:1] or None)[1]))
    return Survey(
        partition.start, partition.stop, rows, evidence=(schema.serialize().to_pybytes(), ())
    )


def read(partition: Partition, inferred: InferredColumns, options: ReadOptions) -> Iterator[Rows]:
    return numbered_parts(partition, _batches(partition, set(inferred.schema.names), options))


def _batches(
    partition: Partition, names: set[str], options: ReadOptions
) -> Iterator[Iterator[pa.RecordBatch]]:
    """Each batch as its parts, of which there is one unless its rows are far above the mean."""
    target = batch_bytes(len(names), options)
    with options.store.open(partition.file) as file, explained(file, "Arrow data"):
        schema, _ = _open(file, partition)
        fields = [i for i, name in enumerate(schema.names) if name in names]
        for batch in _open(file, partition, fields or None)[1]:
            batch.validate(full=True)  # IPC maps a file's offsets straight into memory
            step = max(1, target * len(batch) // max(_plain_size(batch), 1))
            for start in range(0, len(batch), step):
                yield cut_to_fit(batch.slice(start, step), LEEWAY * target)
        file.check()


def _plain_size(batch: pa.RecordBatch) -> int:
    """About the batch's size once its dictionaries are spelt out."""
    dictionaries = [c.dictionary for c in batch.columns if pa.types.is_dictionary(c.type)]
    per_row = sum(d.get_total_buffer_size() // max(len(d), 1) for d in dictionaries)
    return int(batch.get_total_buffer_size() + per_row * len(batch))
