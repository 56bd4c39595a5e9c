"""The first steps of a sync: from its inputs to the groups of files that it reads."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any

import apache_beam as beam
from apache_beam.pvalue import AsList, AsSingleton

from tfshard.format.commits import read_current
from tfshard.job.context import JobContext
from tfshard.job.listing_merge import use_listing
from tfshard.job.listing_tasks import ListedPart
from tfshard.job.start import JobStart
from tfshard.job.steps import writing_step
from tfshard.job.sync.moved_where import run_where_check
from tfshard.job.sync.starting import (
    SyncListing,
    find_sync_inputs,
    splits_by_row_number,
    start_sync,
    where_checks,
)
from tfshard.transforms.for_each import for_each
from tfshard.transforms.listing import ListFolders, start_outputs
from tfshard.transforms.plain_steps import flat_map_step, map_step
from tfshard.writer.dropping import ShardRecords
from tfshard.writer.formats.shard_format import shard_format_of
from tfshard.writer.kept_splits import KeptSplits, save_hashes


class StartSync(beam.PTransform):
    """Takes the place of ListInputs in a sync. Inputs that `are_few` are listed in one step."""

    def __init__(self, output: str, context: JobContext, are_few: bool) -> None:
        super().__init__()
        self._output, self._context, self._are_few = output, context, are_few

    def expand(self, given: beam.PCollection) -> Any:  # Beam logs a warning about a tuple
        output, context = self._output, self._context
        if self._are_few:
            listed = given | "List" >> map_step(list_few_step, output, context)
        else:
            parts = given | ListFolders(output, context)
            listed = parts | "JoinListing" >> map_step(join_listing_step, output, context)
        differing = (
            listed
            | "PlanWhereChecks" >> flat_map_step(plan_where_checks_step, context)
            | "SpreadWhereChecks" >> beam.GroupByKey()
            | "CheckWhere" >> for_each(run_where_check, context)
        )
        start = flat_map_step(start_sync_step, AsList(differing), context)
        outputs = listed | "Start" >> start.with_outputs("started", main="groups")
        started = outputs.started
        if splits_by_row_number(context.options):
            hashes = (
                started
                | "PlanHashing" >> flat_map_step(plan_hashing_step)
                | "SpreadHashing" >> beam.GroupByKey()
                | "HashDropped" >> for_each(hash_step, context, AsSingleton(started))
            )
            started = started | "KeepSplits" >> map_step(keep_splits_step, AsList(hashes), context)
        return outputs.groups | "SpreadFiles" >> beam.GroupByKey(), started


def list_few_step(paths: Iterable[str], output: str, context: JobContext) -> SyncListing:
    return SyncListing.of(partial(find_sync_inputs, paths, output), output, context)


def join_listing_step(
    gathered: tuple[str, list[ListedPart]], output: str, context: JobContext
) -> SyncListing:
    """Puts the listing together from its parts."""
    use = partial(SyncListing.of, output=output, context=context)
    return use_listing(gathered[1], use, find_sync_inputs)


def plan_where_checks_step(listed: SyncListing, context: JobContext) -> list[tuple[str, Any]]:
    return [(str(number), check) for number, check in enumerate(where_checks(listed, context))]


def start_sync_step(
    listed: SyncListing, differing: Sequence[str], context: JobContext
) -> Iterator[Any]:
    """Yields the JobStart, and the groups of the files that are to be read."""
    return start_outputs(*start_sync(listed, differing, context))


@writing_step
def plan_hashing_step(started: JobStart) -> list[tuple[str, ShardRecords]]:
    """Returns the dropped records by shard, if the job reads files that may hold them again."""
    attempt, sync = started.attempt, started.sync
    if not (attempt and sync and started.inputs.count):
        return []
    parent = read_current(attempt.store, attempt.output)[0]
    if parent is None or attempt.reconcile():
        return []
    dropped = sync.dropped_records(parent, attempt, shard_format_of(parent))
    return [(records.shard.path, records) for records in dropped]


@writing_step
def hash_step(
    records: ShardRecords, started: JobStart, context: JobContext
) -> list[tuple[str, str]]:
    assert started.attempt
    context.advance("hash", 1)
    return [save_hashes(records, started.attempt)]


def keep_splits_step(
    started: JobStart, saved: Sequence[tuple[str, str]], context: JobContext
) -> JobStart:
    """Returns the JobStart with the splits of the dropped records."""
    return next(chain(_with_kept_splits(started, saved, context) if saved else (), [started]))


@writing_step
def _with_kept_splits(
    started: JobStart, saved: Sequence[tuple[str, str]], context: JobContext
) -> list[JobStart]:
    assert started.attempt and started.sync and context.options.split
    if started.attempt.reconcile():  # after a twin's commit some hashes are missing
        return []
    kept = KeptSplits.of(saved, sorted(context.options.split), started.attempt)
    return [replace(started, sync=replace(started.sync, kept_splits=kept))]
