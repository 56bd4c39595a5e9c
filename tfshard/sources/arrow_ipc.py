"""Arrow IPC as a Source: the file format (Feather), cut by record batch, and the stream format."""

from collections.abc import Collection, Iterator

import pyarrow as pa

from tfshard.sources.file_errors import explain_arrow_errors, wrong_format_error
from tfshard.sources.hugging_face.features import with_own_features
from tfshard.sources.read_options import ReadOptions
from tfshard.sources.source import Partition
from tfshard.sources.table_source import TableSource, partition_evenly
from tfshard.storage import File, FileInfo

_FILE_MAGIC, _STREAM_MAGIC = b"ARROW1", b"\xff\xff\xff\xff"
_PLACE = "Arrow data"


class ArrowIpcSource(TableSource[bool]):
    """Reads Arrow files. A partition's detail says whether its file is a stream."""

    def recognises(self, head: bytes) -> bool:
        return head.startswith((_FILE_MAGIC, _STREAM_MAGIC))

    def decodes_quickly(self, columns: pa.Schema) -> bool:
        return True

    def partitions(self, file: FileInfo, options: ReadOptions) -> Iterator[Partition[bool]]:
        with options.store.open(file) as opened, explain_arrow_errors(opened, "Arrow footer"):
            head = opened.read(0, len(_FILE_MAGIC))
            if head.startswith(_STREAM_MAGIC):
                yield Partition(file, 0, 1, file.size, detail=True)
                return
            if head != _FILE_MAGIC:
                advice = "Feather version 1 has to be saved again as version 2."
                raise wrong_format_error(options.store, file, "an Arrow IPC file", advice)
            count = pa.ipc.open_file(opened.arrow()).num_record_batches
        yield from partition_evenly(file, count, detail=False, options=options)

    def describe(
        self, partition: Partition[bool], options: ReadOptions
    ) -> tuple[pa.Schema, int | None]:
        with options.store.open(partition.file) as file, explain_arrow_errors(file, _PLACE):
            return _open(file, partition)[0], None  # the footer has no row counts

    def batches(
        self, partition: Partition[bool], columns: Collection[str], options: ReadOptions
    ) -> Iterator[pa.RecordBatch]:
        with options.store.open(partition.file) as file, explain_arrow_errors(file, _PLACE):
            schema, _ = _open(file, partition)
            fields = [i for i, name in enumerate(schema.names) if name in columns]
            for batch in _open(file, partition, fields or None)[1]:
                batch.validate(full=True)  # IPC maps a file's offsets straight into memory
                yield with_own_features(batch)
            file.check()


SOURCE = ArrowIpcSource()


def _open(
    file: File, partition: Partition[bool], fields: list[int] | None = None
) -> tuple[pa.Schema, Iterator[pa.RecordBatch]]:
    """Returns the schema and the partition's batches, with only these `fields` if given."""
    options = pa.ipc.IpcReadOptions(use_threads=False, included_fields=fields)
    if partition.detail:
        stream = pa.ipc.open_stream(file.arrow(), options=options)
        return stream.schema, iter(stream)
    reader = pa.ipc.open_file(file.arrow(), options=options)
    return reader.schema, map(reader.get_batch, range(partition.start, partition.stop))
