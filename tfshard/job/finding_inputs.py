"""Lists the files that a job's paths name, as its options and its own output demand."""

from collections.abc import Iterable, Iterator

import msgspec

from tfshard.errors import UsageError
from tfshard.format.commits import read_current
from tfshard.job.context import JobContext
from tfshard.job.history.replacing import OverwriteCheck
from tfshard.option_values import version_or_time
from tfshard.registry import FETCHED
from tfshard.sources.input_file import InputFile
from tfshard.sources.listing.input_splits import SplitRequest
from tfshard.sources.listing.inputs import list_inputs
from tfshard.sources.listing.lake_tables import TableRequest
from tfshard.sources.listing.own_output import OwnOutput
from tfshard.storage.urls import display_url

_SMALL_FILES_PER_REPORT = 100  # of progress


def find_inputs(
    paths: Iterable[str], output: str | None, context: JobContext, warnings: list[str]
) -> Iterator[InputFile]:
    """Streams the files that the paths name, without the job's own output."""
    own, _ = own_output(output, context)
    check = overwrite_check(paths, own, context)
    format, tables, splits = context.options.format, table_request(context), split_request(context)
    inputs = list_inputs(context.store, paths, format, own, warnings, check, tables, splits)
    yield from reporting_progress(inputs, context)


def table_request(context: JobContext) -> TableRequest:
    """Returns what a listing must know to read this job's Delta and Iceberg tables."""
    options = context.options
    as_of = version_or_time(options.as_of) if options.as_of else None
    may_lack_columns = bool(context.declared or options.extends)
    return TableRequest(as_of, context.pushed_where, may_lack_columns)


def split_request(context: JobContext) -> SplitRequest:
    return SplitRequest(context.options.split_from_path, context.options.label_from_folder)


def refusing_idle_as_of(inputs: Iterable[InputFile]) -> Iterator[InputFile]:
    """Passes on the inputs of a job with --as-of, one of which must have a past."""
    has_snapshot = False
    for input in inputs:
        has_snapshot |= input.snapshot is not None or input.format == FETCHED  # that one decides
        yield input
    if not has_snapshot:
        raise UsageError(
            "--as-of needs a Delta, Iceberg or BigQuery table, and no input is read as one. Leave "
            "it out, or give a table without --format."
        )


def own_output(output: str | None, context: JobContext) -> tuple[OwnOutput | None, str | None]:
    """Returns the output as a listing must know it, and the token of any manifest that it has."""
    if output is None:
        return None, None
    builds_on = context.options.overwrite or context.options.extends
    manifest, token = read_current(context.store, output) if builds_on else (None, None)
    return OwnOutput(context.store, output, manifest), token


def overwrite_check(
    paths: Iterable[str], own: OwnOutput | None, context: JobContext
) -> OverwriteCheck | None:
    """Returns the check for a job that replaces a dataset."""
    if own and own.manifest and context.options.overwrite:
        return OverwriteCheck(context.store, own, paths, context.zipped)
    return None


def reporting_progress(inputs: Iterable[InputFile], context: JobContext) -> Iterator[InputFile]:
    """Passes on the inputs as they are listed."""
    untold = 0
    for input in inputs:
        untold += 1
        if not input.name or untold == _SMALL_FILES_PER_REPORT:
            context.advance("list", untold)
            untold = 0
        yield input
    if untold:
        context.advance("list", untold)


def with_zipped(
    inputs: Iterable[InputFile], own: OwnOutput | None, context: JobContext, warnings: list[str]
) -> Iterator[InputFile]:
    """Streams the inputs, and then the files of each --zip table.

    If the user has asked for several splits, a --zip table's come from its paths. They are later
    compared with the inputs', since the rows are paired by their position.
    """
    own_splits = set()
    for input in inputs:
        own_splits.add(input.split)
        yield input
    tables = table_request(context)
    by_path = SplitRequest(from_path=context.has_asked_for_splits and len(own_splits) > 1)
    for table, path in enumerate(context.zipped, 1):
        splits = set()
        for input in list_inputs(context.store, [path], None, own, warnings, None, tables, by_path):
            splits.add(input.split)
            yield msgspec.structs.replace(input, table=table)
        if len(splits) > 1 and not by_path.from_path:
            warnings.append(
                f"{display_url(path)} has {len(splits)} splits, and --zip reads them as one table, "
                "one after the other. To zip only one, name its shards with a glob."
            )
