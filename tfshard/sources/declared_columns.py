"""Merges the schemas of files that declare their own types, such as Parquet and Arrow."""

import json
from dataclasses import dataclass
from typing import Self

import pyarrow as pa

from tfshard.errors import quoted
from tfshard.schemas.widening import merge_columns
from tfshard.sources.read_options import ReadOptions, new_gaps
from tfshard.sources.source import InferredColumns, Surveys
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
    first_urls: dict[bytes, str] = {}
    warnings: dict[str, None] = {}
    # Writers give a file without rows odd types, so it counts only if all files are empty.
    for partition, survey in [pair for pair in surveys if pair[1].rows] or surveys[:1]:
        first_urls.setdefault(survey.evidence.schema, display_url(partition.file.url))
        warnings |= dict.fromkeys(survey.evidence.warnings)
    named = [(url, pa.ipc.read_schema(pa.py_buffer(schema))) for schema, url in first_urls.items()]
    for _, schema in named:
        warnings |= dict.fromkeys(_lost_index_warnings(schema))
    gaps = new_gaps(options)
    columns = merge_columns(named, options.columns, options.missing_ok, gaps)
    return InferredColumns(columns, None, tuple(warnings), gaps=gaps)


def _lost_index_warnings(schema: pa.Schema) -> list[str]:
    """Warns of a named index of evenly spaced integers, which pandas keeps only as metadata."""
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
