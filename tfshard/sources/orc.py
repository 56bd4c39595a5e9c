"""ORC as a Source, cut by stripe. A stripe is the least that pyarrow reads, so it is held whole."""

from collections.abc import Collection, Iterator

import pyarrow as pa
from pyarrow import orc

from tfshard.errors import DataError
from tfshard.sources.file_errors import explain_arrow_errors, wrong_format_error
from tfshard.sources.read_options import ReadOptions
from tfshard.sources.source import Partition
from tfshard.sources.table_source import TableSource, partition_evenly
from tfshard.storage import File, FileInfo
from tfshard.storage.urls import display_url

_MAGIC = b"ORC"
_FOOTER = "ORC footer"


class OrcSource(TableSource[None]):
    """Reads ORC files. A partition is a range of stripes."""

    may_have_table_log = True

    def recognises(self, head: bytes) -> bool:
        # Text can start with these letters too, but it has no zero bytes.
        return head.startswith(_MAGIC) and b"\0" in head

    def partitions(self, file: FileInfo, options: ReadOptions) -> Iterator[Partition[None]]:
        with options.store.open(file) as opened, explain_arrow_errors(opened, _FOOTER):
            if opened.read(0, len(_MAGIC)) != _MAGIC:
                advice = "Copy the file again, or name the format that it really has with --format."
                raise wrong_format_error(options.store, file, "an ORC file", advice)
            stripes = orc.ORCFile(opened.arrow()).nstripes
        return partition_evenly(file, stripes, None, options)

    def describe(self, partition: Partition[None], options: ReadOptions) -> tuple[pa.Schema, int]:
        with options.store.open(partition.file) as file, explain_arrow_errors(file, _FOOTER):
            reader = orc.ORCFile(file.arrow())
            if partition.stop - partition.start == reader.nstripes:
                return reader.schema, reader.nrows
            # pyarrow does not give a stripe's row count.
            return reader.schema, sum(map(len, _read_stripes(file, reader, partition, ())))

    def batches(
        self, partition: Partition[None], columns: Collection[str], options: ReadOptions
    ) -> Iterator[pa.RecordBatch]:
        with options.store.open(partition.file) as file, explain_arrow_errors(file, _FOOTER):
            yield from _read_stripes(file, orc.ORCFile(file.arrow()), partition, columns)
            file.check()


SOURCE = OrcSource()


def _read_stripes(
    file: File, reader: orc.ORCFile, partition: Partition[None], columns: Collection[str]
) -> Iterator[pa.RecordBatch]:
    """Yields a batch for each stripe, with those of `columns` that the file has, or any one."""
    schema = reader.schema
    names = [name for name in schema.names if name in columns] or _column_to_count(schema)
    # ORC may take the name "a.b" for a field inside a column "a". Only reading all avoids that.
    parents = tuple(f"{field.name}." for field in schema if pa.types.is_nested(field.type))
    chosen = None if any(name.startswith(parents) for name in names) else names
    for stripe in range(partition.start, partition.stop):
        with explain_arrow_errors(file, f"ORC stripe {stripe + 1} of {reader.nstripes}"):
            try:
                batch = reader.read_stripe(stripe, chosen)
            except pa.ArrowInvalid as error:
                if "out of range for nanosecond" not in str(error):
                    raise
                raise DataError(
                    f"{display_url(file.url)}: a timestamp lies outside the years 1677 to 2262, "
                    "which is all that pyarrow reads from ORC. Leave its column out with "
                    "--columns, or write it as a date or as text."
                ) from None
            batch.validate(full=True)  # ORC has no checksums, and its text is not checked
        yield batch


def _column_to_count(schema: pa.Schema) -> list[str]:
    """Returns one column that is cheap to read, since pyarrow gives no rows for no columns.

    Timestamps and nested types, which may hold them, come last: their values can be out of range.
    """

    def cost(field: pa.Field) -> tuple[bool, bool]:
        may_fail = pa.types.is_timestamp(field.type) or pa.types.is_nested(field.type)
        return may_fail, not pa.types.is_primitive(field.type)

    return [field.name for field in sorted(schema, key=cost)[:1]]
