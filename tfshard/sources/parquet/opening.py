"""Opens a Parquet file with pyarrow, or reads its footer with the core, which is much quicker."""

from collections.abc import Collection
from functools import lru_cache
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from tfshard.codec.parquet_pages import ParsedFooter
from tfshard.sources.declared_columns import DeclaredColumns
from tfshard.storage import File

MAGIC = b"PAR1"
_END_BYTES = 8  # after the footer: its length, and MAGIC
_INTERVAL_NOTE = (
    "Parquet intervals come back as 12 bytes: months, days and milliseconds, each a little-endian "
    "uint32."
)
_INT96_NOTE = "Parquet int96 timestamps are read to the microsecond, up to the year 262,000."


def open_parquet(file: pa.NativeFile, buffer_bytes: int = 0, **settings: Any) -> pq.ParquetFile:
    return pq.ParquetFile(
        file,
        # pyarrow's defaults hold a whole row group in memory, and wrap int96 past the year 2262.
        pre_buffer=False,
        buffer_size=buffer_bytes,
        coerce_int96_timestamp_unit="us",
        page_checksum_verification=True,
        **settings,
    )


def as_file(footer: bytes) -> pa.NativeFile:
    """Returns a file that has this footer and nothing else."""
    return pa.BufferReader(MAGIC + footer + len(footer).to_bytes(4, "little") + MAGIC)


def stored_columns(metadata: pq.FileMetaData) -> pq.ParquetSchema:
    """Returns `metadata.schema`, which as a property would tie the whole footer into a cycle.

    The garbage collector counts objects and not their bytes, so thousands of footers would wait.
    """
    return pq.ParquetSchema(metadata)


def declared_columns(parquet: pq.ParquetFile) -> DeclaredColumns:
    schema, leaves = parquet.schema_arrow, list(stored_columns(parquet.metadata))
    int96 = any(leaf.physical_type == "INT96" for leaf in leaves)
    interval = any(leaf.converted_type == "INTERVAL" for leaf in leaves)
    return DeclaredColumns.of(schema, (_INT96_NOTE,) * int96 + (_INTERVAL_NOTE,) * interval)


def leaves_of(parquet: pq.ParquetFile, names: Collection[str]) -> list[int]:
    """Returns the numbers of these columns' leaves.

    Given the name "a.b", pyarrow would take it for a field inside a column "a".
    """
    return [i for i, path in enumerate(parquet.reader.column_paths) if path[0] in names]


def parse_footer(file: File, wanted_groups: range) -> ParsedFooter | None:
    """Returns a local file's footer, or None to leave the file to pyarrow."""
    if file.fileno is None:
        return None
    stop = max(file.size - _END_BYTES, 0)
    end = file.read(stop, file.size)
    start = stop - int.from_bytes(end[:4], "little")
    if end[4:] != MAGIC or start < len(MAGIC):
        return None
    return ParsedFooter.of(file.read(start, stop), wanted_groups)


class SharedSchema(NamedTuple):
    """The columns of all files whose footers differ only in their rows."""

    schema: pa.Schema
    columns: DeclaredColumns


@lru_cache(maxsize=8)
def shared_schema(footer_without_rows: bytes) -> SharedSchema | None:
    """Returns None if each file has to be opened: for its error, or for its extension types.

    Those depend on what has been imported by then.
    """
    try:
        parquet = open_parquet(as_file(footer_without_rows))
        shared = SharedSchema(parquet.schema_arrow, declared_columns(parquet))
    except (pa.ArrowException, OSError, ValueError, TypeError):
        return None
    return None if b"ARROW:extension:name" in shared.columns.schema else shared
