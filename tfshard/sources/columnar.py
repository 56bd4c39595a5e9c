"""What sources share whose files declare their own types, such as Parquet and Arrow."""

import json
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Self

import pyarrow as pa

from tfshard.errors import DataError, TfshardError, printable, quoted
from tfshard.schemas.widening import merge_columns
from tfshard.sources.read_options import ReadOptions, new_gaps
from tfshard.sources.source import InferredColumns, RowOrigin, Surveys
from tfshard.storage import File, FileInfo
from tfshard.storage.urls import display_url


@dataclass(frozen=True)
class DeclaredColumns:
    """The evidence of a file that declares its types."""

    schema: bytes  # serialized, so that the many files with one schema are merged as one
    warnings: tuple[str, ...] = ()

    @classmethod
    def of(cls, schema: pa.Schema, warnings: tuple[str, ...] = ()) -> Self:
        return cls(schema.serialize().to_pybytes(), warnings)


def merge_declared_columns(
    surveys: Surveys[object, DeclaredColumns], options: ReadOptions
) -> InferredColumns[None]:
    """Merges the files' schemas into one, whose types hold the values of all."""
    firsts: dict[bytes, str] = {}
    warnings: dict[str, None] = {}
    # A file without rows has no say, unless all are so: writers give such files odd types.
    for partition, survey in [pair for pair in surveys if pair[1].rows] or surveys[:1]:
        firsts.setdefault(survey.evidence.schema, display_url(partition.file.url))
        warnings |= dict.fromkeys(survey.evidence.warnings)
    named = [(url, pa.ipc.read_schema(pa.py_buffer(schema))) for schema, url in firsts.items()]
    for _, schema in named:
        warnings |= dict.fromkeys(_unstored_index(schema))
    gaps = new_gaps(options)
    columns = merge_columns(named, options.columns, options.missing_ok, gaps)
    return InferredColumns(columns, None, tuple(warnings), gaps=gaps)


def _unstored_index(schema: pa.Schema) -> list[str]:
    """pandas keeps an index of evenly spaced integers in its own metadata, not as a column."""
    try:
        indexes = json.loads((schema.metadata or {})[b"pandas"])["index_columns"]
        names = [each["name"] for each in indexes if isinstance(each, dict) and each["name"]]
    except (KeyError, TypeError, ValueError, RecursionError):
        return []
    return [
        f"pandas did not save its index {quoted(name)} as a column, so the records lack it. "
        "To keep it, call reset_index() before saving."
        for name in names
        if name not in schema.names
    ]


@contextmanager
def explained(file: File, place: str) -> Iterator[None]:
    """Turns pyarrow's complaints about a file's content into errors that name it."""
    try:
        yield
    except TfshardError:
        raise
    except (pa.ArrowException, OSError, ValueError, TypeError) as error:
        if _is_from_extension_type(error):
            raise DataError(
                f"{display_url(file.url)}: a library that this program has imported cannot read "
                f"its own column type here ({quoted(error, 100)}). Convert the file with the "
                "tfshard command, which reads the plain values."
            ) from None
        if not isinstance(error, pa.ArrowException | OSError | UnicodeError):
            raise
        file.check()
        detail = printable(" ".join(str(error).split())[:200]).rstrip(".")
        raise DataError(
            f"{display_url(file.url)}, {place}: cannot be read ({detail}). Copy or write the file "
            "again."
        ) from None


def _is_from_extension_type(error: Exception) -> bool:
    """pyarrow cannot be kept from handing a file's type to the library that has registered it."""
    frames = traceback.walk_tb(error.__traceback__)
    return any(frame.f_code.co_name == "__arrow_ext_deserialize__" for frame, _ in frames)


def row_origin(file: FileInfo, first_row: int, row: int) -> RowOrigin:
    return RowOrigin(display_url(file.url), f"row {first_row + row + 1:,}")


def batch_bytes(columns: int, options: ReadOptions) -> int:
    """Wide tables get larger batches, as each column of a batch has a fixed cost."""
    return options.batch_bytes * min(2, 1 + columns // 256)
