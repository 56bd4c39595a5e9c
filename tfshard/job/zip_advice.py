"""Notices inputs that look like the columns of one table, and not like more of its rows."""

from collections.abc import Sequence
from dataclasses import replace

from tfshard.errors import DataError
from tfshard.job.context import JobContext
from tfshard.job.survey import SurveyedPartitions, SurveyedSegment, surveyed_partitions
from tfshard.sources.registered import source_named
from tfshard.storage import FileInfo
from tfshard.storage.urls import display_url


def zip_advice(
    surveyed: Sequence[SurveyedSegment], context: JobContext, ignored: set[str]
) -> str | None:
    """Advice for a first and a last file that share no column but the `ignored` ones."""
    tables = [each for each in surveyed if each.segment.source.is_table_per_file]
    if not tables:
        return None
    first, last = tables[0].segment, tables[-1].segment
    one, other = (
        _surveys_of(first.partitions[0].file, tables),
        _surveys_of(last.partitions[-1].file, tables),
    )
    if one[0][0].file == other[0][0].file or not _rows(one) or not _rows(other):
        return None
    is_one_source = first.source is last.source
    alike = first.source.have_alike_values(one[0][0], other[0][0]) if is_one_source else None
    if alike is not None:
        if alike or _rows(one) != _rows(other):
            return None
        reason = "have equally many rows, of different kinds"
    else:
        names = _names(first.format, one, context), _names(last.format, other, context)
        if not all(own - ignored for own in names) or names[0] & names[1] - ignored:
            return None
        reason = "have no column in common"
    first_name, last_name = display_url(one[0][0].file.url), display_url(other[0][0].file.url)
    return (
        f"{first_name} and {last_name} {reason}, and the rows of inputs follow one another. To set "
        f"them side by side, convert {first_name} with --zip {last_name}."
    )


def _surveys_of(file: FileInfo, surveyed: Sequence[SurveyedSegment]) -> SurveyedPartitions:
    return [pair for pair in surveyed_partitions(surveyed) if pair[0].file == file]


def _rows(surveys: SurveyedPartitions) -> int:
    return sum(survey.rows for _, survey in surveys)


def _names(format: str, surveys: SurveyedPartitions, context: JobContext) -> set[str]:
    """One file's columns. There are none if it cannot be typed without the other files."""
    options = replace(context.read_options(format), wanted=None)
    try:
        return set(source_named(format).infer_columns(surveys, options).schema.names)
    except DataError:
        return set()
