"""Checks the columns that a job's options name against those of its surveyed input."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

import pyarrow as pa

from tfshard.errors import DataError
from tfshard.job.context import JobContext
from tfshard.job.row_filter import bind_to_input, excused_columns
from tfshard.job.table_survey import SurveyedFile
from tfshard.schemas import Schema
from tfshard.schemas.schema import require_columns
from tfshard.sources.registered import source_named
from tfshard.sources.source import InferredColumns, RecordSource
from tfshard.storage.urls import display_url
from tfshard.where.binding import check_columns
from tfshard.where.conditions import NEVER, Condition


def refuse_missing(
    missing: list[str],
    found: list[str],
    first: SurveyedFile,
    context: JobContext,
    previous: Schema | None,
) -> None:
    """Refuses missing columns, except a schema file's that have a default or are stored."""
    declared = None if context.transform else context.declared
    excused = excused_columns(context, previous) if declared else []
    if missing := [name for name in missing if name not in excused]:
        owner = declared.name if declared else display_url(first.surveys[0][0].file.url)
        require_columns(missing, _all_names(found, first, context), owner)


def bind_where(
    columns: pa.Schema,
    inferred: Mapping[str, InferredColumns[object]],
    hive_keys: Collection[str],
    files: Sequence[SurveyedFile],
    context: JobContext,
    previous: Schema | None,
) -> Condition | None:
    """Binds any --where to the input's columns, and refuses one that is misspelt."""
    if (where := context.where) is None:
        return None
    for format, own in inferred.items():
        if isinstance(source := source_named(format), RecordSource):
            source.require_decodable(own)
    excused = excused_columns(context, previous)
    if absent := set(context.where_columns).difference(columns.names, excused):
        found = _all_names(columns.names, files[0], context) if files else []
        has_rows = any(survey.rows for file in files for _, survey in file.surveys)
        if not has_rows and set(found) <= set(hive_keys):
            return NEVER  # an empty file has no columns to check against
        check_columns(
            where, [name for name in (*found, *excused) if name not in absent], "the input"
        )
    return bind_to_input(where, columns, excused)


def _all_names(found: list[str], first: SurveyedFile, context: JobContext) -> list[str]:
    """Returns the names among which to look for the nearest, as only some columns were read."""
    source, partition = source_named(first.format), first.surveys[0][0]
    options = replace(context.read_options(first.format), columns=None, wanted=None)
    with suppress(DataError):
        surveys = [(partition, source.survey(partition, options))]
        others = source.infer_columns(surveys, options).schema.names
        return list(dict.fromkeys([*others, *found]))
    return found
