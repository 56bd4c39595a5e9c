"""Applies `--where` to the rows that a job reads. A row that fails it keeps its place."""

from collections.abc import Iterable
from dataclasses import replace
from itertools import islice

import pyarrow as pa

from tfshard.job import hive
from tfshard.job.context import JobContext
from tfshard.schemas import Schema
from tfshard.sources.input_file import InputFile
from tfshard.sources.registered import source_named
from tfshard.sources.source import Rows
from tfshard.storage.urls import display_url
from tfshard.where.binding import bind, check_columns
from tfshard.where.conditions import Condition, columns_in
from tfshard.where.evaluation import matching_rows


def excused_columns(context: JobContext, previous: Schema | None) -> list[str]:
    """Returns the columns that inputs may lack: those with a default, or in the dataset."""
    if context.transform:
        return []
    earlier = previous.names if previous else []
    if context.declared is None:
        return earlier
    entries = context.declared.entries
    return [entry.column for entry in entries if entry.default is not None or entry.name in earlier]


def check_header(
    kept: Iterable[InputFile],
    listing: Iterable[InputFile],
    context: JobContext,
    previous: Schema | None,
) -> None:
    """Refuses a misspelt column by the first file's header, so that no long survey comes first.

    The job reads the `kept` files. The folders of the whole `listing` give it columns too.
    """
    first_two = list(islice(kept, 2))
    may_differ = context.declared is not None or context.options.extends
    if context.pushed_where is None or not first_two or (may_differ and len(first_two) > 1):
        return
    format, file = first_two[0].format, first_two[0].file
    if not (header := source_named(format).header_names(file, context.read_options(format))):
        return
    names = [*header, *excused_columns(context, previous)]
    if not set(context.where_columns) <= set(names):
        names += [field.name for field in hive.key_fields(each.file.url for each in listing)]
        check_columns(context.pushed_where, list(dict.fromkeys(names)), display_url(file.url))


def bind_to_input(where: Condition, columns: pa.Schema, excused: Iterable[str]) -> Condition:
    """Binds the condition to the input's columns. An `excused` one that is missing is all null."""
    absent = set(excused).difference(columns.names)
    nulls = [pa.field(name, pa.null()) for name in columns_in(where) if name in absent]
    return bind(where, pa.schema([*columns, *nulls]), "the input")


def mark_matches(rows: Rows, bound: Condition) -> Rows:
    """Returns the rows with their `matches`, and without the faults of rows that surely fail."""
    tested = rows.batch
    for name in set(columns_in(bound)).difference(tested.schema.names):
        tested = tested.append_column(name, pa.nulls(len(tested)))
    matches = matching_rows(bound, tested)
    if not rows.faults:
        return replace(rows, matches=matches)
    # A source gives null for what it could not read, and names only a row's first fault.
    may_match = matching_rows(bound, tested, null_is_unread=True)
    faults = [fault for fault in rows.faults if may_match[fault.row] or fault.column is None]
    return replace(rows, faults=faults, matches=matches)
