"""Finds the unchanged files of which a sync's --where takes other rows than an earlier one did.

It looks for rows that meet just one of the two. That is a condition like any other, so folders and
footers rule most files out unread.
"""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from tfshard.errors import DataError, UsageError
from tfshard.job.context import JobContext
from tfshard.job.file_groups import FileGroup
from tfshard.job.input_table import build_input_layout
from tfshard.job.pruned_folders import FolderPruner
from tfshard.job.spans import input_rows
from tfshard.job.start import InputList
from tfshard.job.survey import cut_segments, survey_segment
from tfshard.job.table_reader import read_numbered
from tfshard.job.table_survey import survey_of_group
from tfshard.schemas import Schema
from tfshard.sources.input_file import InputFile
from tfshard.sources.source import Rows
from tfshard.where.parsing import parse_condition


@dataclass(frozen=True)
class WhereCheck:
    """Files that one worker looks into."""

    group: FileGroup
    earlier_where: str | None
    schema: Schema  # the dataset's


def plan_where_checks(
    inputs: Iterable[InputFile], earlier_where: str | None, schema: Schema, context: JobContext
) -> Iterator[WhereCheck]:
    """Shares out those files of an earlier condition that their folders do not rule out."""
    listing = InputList(inputs)
    with suppress(DataError, UsageError):  # the check meets that too
        checking = _checking_context(earlier_where, context)
        if pruner := FolderPruner.of(listing.without_small_files(), checking, schema):
            listing = InputList(pruner.keep(listing))
    context.monitor.expect("compare", listing.count)
    return (WhereCheck(group, earlier_where, schema) for group in listing.groups())


def run_where_check(check: WhereCheck, context: JobContext) -> list[str]:
    """Returns the URLs of the files that may give other rows than they did."""
    inputs = check.group.inputs
    try:
        found = set(_inputs_that_differ(check, _checking_context(check.earlier_where, context)))
    except (DataError, UsageError):
        # The old condition may no longer fit. Any other fault shows again when they are read.
        found = set(range(len(inputs)))
    context.advance("compare", len(inputs))
    return [inputs[at].file.url for at in sorted(found)]


def _checking_context(earlier_where: str | None, context: JobContext) -> JobContext:
    # Each ends in a line break, as it may have a comment.
    old, new = (f"({text}\n)" if text else None for text in (earlier_where, context.options.where))
    text = f"{old or new} IS NOT TRUE"
    if old and new:
        text = f"({old} AND {new} IS NOT TRUE) OR ({new} AND {old} IS NOT TRUE)"
    options = replace(context.options, embed=())
    return replace(context, options=options, where=parse_condition(text), only_columns=())


def _inputs_that_differ(check: WhereCheck, context: JobContext) -> Iterator[int]:
    """Yields the position in the group of each file with a row that may meet the condition."""
    options = context.read_options(check.group.inputs[0].format, check.schema)
    segments = cut_segments(check.group, options)
    surveyed = [survey_segment(segment, options) for segment in segments]
    survey = survey_of_group(surveyed, context, check.schema)
    layout = build_input_layout(survey, context, check.schema)
    for segment in segments:
        starts, inputs = input_rows(segment, layout), np.array(segment.inputs, np.int64)
        for first, rows in read_numbered(segment, layout, context):
            context.advance("compare", 0)
            found = _rows_that_differ(rows)
            yield from np.unique(inputs[starts.searchsorted(first + found, "right") - 1]).tolist()
            if len(found) and len(check.group.inputs) == 1:
                return


def _rows_that_differ(rows: Rows) -> NDArray[np.intp]:
    """Returns the rows that meet the condition, or may do so but have a value that is unread."""
    assert rows.matches is not None
    differs = np.array(rows.matches)
    differs[[each.row for each in rows.faults]] = True
    # A row that cannot be taken apart into columns is a bad row under any condition.
    differs[[each.row for each in rows.faults if each.column is None]] = False
    return np.flatnonzero(differs)
