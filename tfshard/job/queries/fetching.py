"""The first steps of a job that reads a server: open its query, fetch each stream, and start.

The output is claimed only once all rows are staged, under a name that follows from those very
files. So no shard or Run of an earlier try, which may have got other rows, is ever reused.
"""

import json
import re
import uuid
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from typing import NamedTuple

import msgspec
import pyarrow as pa

from tfshard.errors import ChangedError, ConflictError, StorageError
from tfshard.format.commits import digest_of
from tfshard.format.manifest import Snapshot
from tfshard.job.context import JobContext
from tfshard.job.encoding_plan import plan_encoding
from tfshard.job.file_groups import FileGroup
from tfshard.job.history.input_lists import QUERY_SCHEME
from tfshard.job.input_table import build_input_layout
from tfshard.job.output import require_claimable
from tfshard.job.queries.query import Query, stoppable
from tfshard.job.queries.staging import save_columns, save_rows
from tfshard.job.spool import Spool
from tfshard.job.start import InputList, JobDecision, JobStart, claim_job, decide_job
from tfshard.job.survey import cut_segments, survey_segment
from tfshard.job.table_survey import survey_of_group
from tfshard.registry import FETCHED
from tfshard.schemas import Schema
from tfshard.sources.input_file import InputFile
from tfshard.storage import FileInfo
from tfshard.storage.urls import display_url
from tfshard.writer.commit import overtaken

_SQL_TOKEN = re.compile(r"""'[^']*'|"[^"]*"|\w+|\S""")  # so that spacing makes no other query
_PASSED_OVER = (
    "the dataset already holds the rows that this --where gave earlier, so they were not read "
    "again, and may have changed since."
)


@dataclass(frozen=True)
class Fetch:
    """A query whose rows are being staged."""

    query: Query
    listed_as: InputFile
    spool: Spool
    schema: pa.Schema
    snapshot: Snapshot
    warnings: tuple[str, ...]
    no_rows: InputFile  # the columns alone


class FetchedStream(NamedTuple):
    number: int
    files: list[InputFile]


def open_query(
    query: Query, output: str, context: JobContext
) -> tuple[Fetch | JobStart, Sequence[object]]:
    """Returns a Fetch and its streams, or else the start of a job that has nothing to do."""
    context.advance("fetch", 0)
    version = query.source.version(query.request)
    listed_as = listed_input(query, version, context)
    decision = decide_query(listed_as, output, context)
    if decision.started.done:
        return decision.started, ()
    options = context.options
    if version is None and decision.manifest and not (options.overwrite or options.append):
        raise ConflictError(
            f"{display_url(output)} holds a dataset, and nothing tells whether these rows have "
            "changed since. Add --overwrite to read them again, or give another output."
        )
    require_claimable(output, decision.manifest, context)
    opened = query.open(context)
    spool = context.state.spool = Spool.at(context.store, output)
    context.state.can_resume = False
    no_rows = save_columns(opened.schema, context.store, spool.attempt.staging)
    if not (context.zipped or context.transform):
        _try_columns(no_rows, decision.started.previous_schema, context)
    fetch = Fetch(query, listed_as, spool, opened.schema, opened.snapshot, opened.warnings, no_rows)
    return fetch, opened.streams


def listed_input(query: Query, version: str | None, context: JobContext) -> InputFile:
    """Returns the one input by which a dataset remembers a query. Without a version it is new."""
    address, options = query.source.address(query.request), context.options
    texts = (options.table, options.query, options.where)
    asked = json.dumps([address, *(_SQL_TOKEN.findall(text or "") for text in texts)])
    url = QUERY_SCHEME + digest_of(asked)[:32]  # another driver's address may hold anything
    version = version or uuid.uuid4().hex
    return InputFile(FileInfo(url, 0, version), FETCHED, split=query.split, alias=(url, version))


def decide_query(
    listed_as: InputFile, output: str | None, context: JobContext, dry_run: bool = False
) -> JobDecision:
    """As `decide_job`, for an append too, whose query may have given other rows before."""
    try:
        return decide_job([listed_as], output, context, [], dry_run)
    except ChangedError:
        if not (output and context.options.append):
            raise
        if context.where:  # a scheduler's retry of one night's job
            return decide_job([], output, context, [_PASSED_OVER], dry_run)
        raise ConflictError(
            f"{display_url(output)} already holds the rows that this table or query gave earlier, "
            "and they may have changed since. Pick the new rows with --where, or read all again "
            "with --overwrite in place of --append. To add all anyway, add --allow-duplicates."
        ) from None


def _try_columns(no_rows: InputFile, previous: Schema | None, context: JobContext) -> None:
    """Raises any error that the columns alone would cause, before the rows are fetched."""
    options = context.read_options(FETCHED, previous)
    segments = cut_segments(FileGroup(0, [no_rows], options.partition_bytes), options)
    survey = survey_of_group([survey_segment(segments[0], options)], context, previous)
    plan_encoding(build_input_layout(survey, context, previous), survey[0].segments, context)


def fetch_stream(stream: object, fetch: Fetch, context: JobContext) -> list[InputFile]:
    """Stages one stream's rows. A retry writes new files, and only one try's are passed on."""

    def reported() -> Generator[pa.RecordBatch]:
        for batch in fetch.query.read_matching(stream, fetch.schema):
            context.advance("fetch", len(batch))
            yield batch

    spool = fetch.spool
    try:
        with stoppable(context), closing(reported()) as batches:
            return list(save_rows(batches, fetch.schema, context.store, spool.attempt.staging))
    except StorageError:
        if spool.is_cleared():
            return []  # which `start_fetched` explains
        raise


def start_fetched(
    fetch: Fetch, streams: Iterable[FetchedStream], context: JobContext
) -> tuple[JobStart, Iterable[FileGroup]]:
    """Claims the output, and returns the job's start with the groups of staged files."""
    if context.state.held:
        context.state.held.close()
    spool, output = fetch.spool, fetch.spool.attempt.output
    files = [file for stream in sorted(streams) for file in stream.files]
    listed_as = fetch.listed_as
    if context.options.append and not files:  # its rows may be yet to come, so it stays unseen
        listed_as = msgspec.structs.replace(listed_as, alias=(QUERY_SCHEME, ""))
    decision = decide_query(listed_as, output, context)
    if decision.started.done or decision.token != spool.attempt.parent_token:
        spool.discard()
        if not decision.started.done:
            raise overtaken(output)
        return decision.started, ()
    files = files or [fetch.no_rows]
    started = claim_job(decision, output, context, digest_of(*(each.file.url for each in files)))
    inputs = msgspec.structs.replace(started.inputs, snapshots=(fetch.snapshot,))
    started = replace(started, inputs=inputs, warnings=(*started.warnings, *fetch.warnings))
    return started, fetched_groups(files, decision)


def fetched_groups(files: Sequence[InputFile], decision: JobDecision) -> Iterator[FileGroup]:
    """Groups the staged files, and those of any --zip tables."""
    split = next(iter(decision.listing.splits), None)  # the query's
    own = (msgspec.structs.replace(each, split=split) for each in files)
    return InputList([*own, *(each for each in decision.listing if each.table)]).groups()
