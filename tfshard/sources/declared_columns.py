"""Merges the schemas of files that declare their own types, such as Parquet and Arrow."""

import json
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Self

import pyarrow as pa

from tfshard.errors import quoted
from tfshard.schemas.schema import RECORD_METADATA
from tfshard.schemas.widening import merge_columns
from tfshard.sources.hugging_face.features import with_declared_features
from tfshard.sources.read_options import ReadOptions, new_gaps
from tfshard.sources.repeats import SeenFacts
from tfshard.sources.source import Detail, InferredColumns, Survey, Surveys
from tfshard.storage.urls import display_url


@dataclass(frozen=True)
class DeclaredColumns:
    """The evidence of a file that declares its types."""

    schema: bytes  # serialized, so that the many files with one schema are merged as one
    warnings: tuple[str, ...] = ()
    has_pruned_rows: bool = False  # --where ruled the rows out unread, but their types still count

    @classmethod
    def of(cls, schema: pa.Schema, warnings: tuple[str, ...] = ()) -> Self:
        schema, unkept = with_declared_features(schema)
        # Other metadata may differ in every file, as pandas' row count does.
        kept = {k: v for k, v in (schema.metadata or {}).items() if k == RECORD_METADATA}
        serialized = schema.with_metadata(kept).serialize().to_pybytes()
        return cls(_shared_schema(serialized), (*warnings, *unkept, *_lost_index_warnings(schema)))


@lru_cache(maxsize=8)
def _shared_schema(serialized: bytes) -> bytes:
    """Returns one object for equal schemas, which a segment of many files then pickles once."""
    return serialized


class SeenColumns:
    """The columns that the files so far have declared. Only files with rows may be added."""

    def __init__(self) -> None:
        self._facts = SeenFacts()
        self._by_names: dict[Hashable, DeclaredColumns] = {}

    def earlier_like(self, columns: DeclaredColumns) -> DeclaredColumns | None:
        """Notes a file's columns. If they add nothing, returns earlier ones of the same names."""
        names, fields = _names_and_fields(columns.schema)
        earlier = self._by_names.setdefault(names, columns)
        return None if self._facts.add((names, *fields, *columns.warnings)) else earlier


@lru_cache(maxsize=8)
def _names_and_fields(serialized: bytes) -> tuple[tuple[str, ...], tuple[bytes, ...]]:
    schema = pa.ipc.read_schema(pa.py_buffer(serialized))
    # Serialized, since fields that compare equal may differ in their metadata.
    return tuple(schema.names), tuple(pa.schema([f]).serialize().to_pybytes() for f in schema)


def without_repeated_columns(
    files: Sequence[Surveys[Detail, DeclaredColumns]],
) -> Iterator[Surveys[Detail, DeclaredColumns]]:
    """Does a source's `without_repeats`. It keeps the first file, and any with a new column."""
    seen = SeenColumns()
    for number, surveys in enumerate(files):
        telling = [
            (partition, survey)
            for partition, survey in surveys
            if _has_rows(survey) and seen.earlier_like(survey.evidence) is None
        ]
        yield telling or surveys[: 0 if number else 1]


def merge_declared_columns(
    surveys: Surveys[object, DeclaredColumns], options: ReadOptions
) -> InferredColumns[None]:
    """Merges the files' schemas into one, whose types hold the values of all."""
    first_urls: dict[bytes, str] = {}
    warnings: dict[str, None] = {}
    # Writers give a file without rows odd types, so it counts only if all files are empty.
    for partition, survey in [pair for pair in surveys if _has_rows(pair[1])] or surveys[:1]:
        first_urls.setdefault(survey.evidence.schema, display_url(partition.file.url))
        warnings |= dict.fromkeys(survey.evidence.warnings)
    named = [(url, pa.ipc.read_schema(pa.py_buffer(schema))) for schema, url in first_urls.items()]
    gaps = new_gaps(options)
    columns = merge_columns(named, options.columns, options.missing_ok, gaps)
    return InferredColumns(columns, None, tuple(warnings), gaps=gaps)


def _has_rows(survey: Survey[DeclaredColumns]) -> bool:
    return survey.rows > 0 or survey.evidence.has_pruned_rows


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
