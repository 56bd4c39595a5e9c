"""The first steps of a sync: list the inputs, check a moved --where, and claim the output."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from tfshard import storage
from tfshard.amounts import counted
from tfshard.errors import NoInputFilesError, NotFoundError, UsageError
from tfshard.format.commits import digest_of, read_current
from tfshard.format.manifest import Inputs, Manifest
from tfshard.format.origins import span_records
from tfshard.job.context import JobContext
from tfshard.job.file_groups import FileGroup
from tfshard.job.finding_inputs import find_inputs, refusing_idle_as_of
from tfshard.job.history.append_options import check_sync, check_synced_splits
from tfshard.job.history.kept_labels import deleted_by_number, require_kept_labels
from tfshard.job.input_chunks import InputChunk
from tfshard.job.input_warnings import repeated_file_warnings, unused_option_warnings
from tfshard.job.listing_merge import Finder
from tfshard.job.named_splits import refuse_file_in_two_splits
from tfshard.job.output import require_claimable
from tfshard.job.run_state import FileChanges
from tfshard.job.start import (
    InputList,
    JobDecision,
    JobStart,
    as_done,
    claim_job,
    decide_job,
    prune_folders,
)
from tfshard.job.sync.comparison import Comparison
from tfshard.job.sync.kept_history import stage_kept_history
from tfshard.job.sync.moved_where import WhereCheck, plan_where_checks
from tfshard.job.sync.recipes import (
    changed_side_files,
    known_origins,
    reason_to_redo_after_change,
    reason_to_redo_all,
)
from tfshard.job.sync.sync_plan import SyncPlan
from tfshard.options import Options
from tfshard.schemas.labels import labels_by_path
from tfshard.sources.listing.own_output import OwnOutput
from tfshard.storage.urls import display_url
from tfshard.writer import kept_splits
from tfshard.writer.commit import overtaken
from tfshard.writer.dropping import Edges


@dataclass(frozen=True)
class SyncListing:
    """All of a sync's inputs, and the version of the dataset that they were listed for."""

    chunks: list[InputChunk]
    warnings: tuple[str, ...]
    output: str
    token: str | None

    @staticmethod
    def of(find: Finder, output: str, context: JobContext) -> "SyncListing":
        warnings: list[str] = []
        token = read_current(context.store, output)[1]
        inputs = find(context, warnings)
        listing = inputs if isinstance(inputs, InputList) else InputList(inputs)
        return SyncListing(list(listing.chunks), tuple(warnings), output, token)


def find_sync_inputs(
    paths: Iterable[str], output: str, context: JobContext, warnings: list[str]
) -> InputList:
    """As `find_inputs`. With --allow-shrink, a folder or glob may have lost all its files."""
    remaining = list(paths)
    while True:
        try:
            return InputList(find_inputs(remaining, output, context, warnings))
        except NoInputFilesError as error:
            if read_current(context.store, output)[0] is None:
                raise
            if not context.options.allow_shrink:
                advice = "If its files are gone for good, add --allow-shrink to drop their records."
                raise NotFoundError(f"{error} {advice}") from None
            remaining.remove(error.path)
            warnings.append(f"{display_url(error.path)} has no input file.")


def splits_by_row_number(options: Options) -> bool:
    """Whether a row that is read again could get another split, but for KeptSplits."""
    return bool(options.split and not options.split_key)


def where_checks(listed: SyncListing, context: JobContext) -> list[WhereCheck]:
    """Returns the checks of the files that were read with another --where."""
    manifest, token = read_current(context.store, listed.output)
    if manifest is None or token != listed.token:
        return []
    if all(each.where == context.options.where for each in known_origins(manifest, context)):
        return []
    try:
        return list(_Sync(listed, manifest, context).where_checks())
    except NotFoundError:
        if not _has_moved_on(listed.output, token, context):
            raise
    return []  # `start_sync` tells a twin from a rival


def start_sync(
    listed: SyncListing, differing: Collection[str], context: JobContext, dry_run: bool = False
) -> tuple[JobStart, Iterable[FileGroup]]:
    """As `start_job`. `differing` are the URLs that the `where_checks` have found."""
    output = listed.output
    manifest, token = read_current(context.store, output)
    if manifest is None:
        return _start_first(listed, context, dry_run)
    try:
        return _start_later(listed, differing, manifest, token, context, dry_run)
    except NotFoundError:
        if not _has_moved_on(output, token, context):
            raise
    return start_sync(listed, differing, context, dry_run)  # it may have been a twin's commit


def _start_later(
    listed: SyncListing,
    differing: Collection[str],
    manifest: Manifest,
    token: str | None,
    context: JobContext,
    dry_run: bool,
) -> tuple[JobStart, Iterable[FileGroup]]:
    """Starts a sync that has found this version of a dataset."""
    output = listed.output
    sync = _Sync(listed, manifest, context)
    if token == listed.token:
        sync.drop_spans_of(set(differing))
    decision = sync.decide(token)
    started = decision.started
    assert started.sync
    # Only a twin's commit leaves nothing to do. After any other, the listing may be stale.
    plan = started.sync
    changes = decision.listing.count or plan.files_dropped or plan.records_dropped
    if token != listed.token and (changes or any(sync.where_checks())):
        raise overtaken(output)
    if dry_run:
        return started, decision.listing.groups()
    if not changes:
        return as_done(decision, output, context).started, ()
    _refuse_early(decision, output, context)
    return sync.claim(decision), decision.listing.groups()


def _start_first(
    listed: SyncListing, context: JobContext, dry_run: bool
) -> tuple[JobStart, Iterable[FileGroup]]:
    """Starts a sync that has found no dataset, as any conversion."""
    inputs, output = InputList.of_chunks(listed.chunks), listed.output
    decision = decide_job(inputs, output, context, list(listed.warnings), dry_run)
    if decision.started.done:
        return decision.started, ()
    if decision.manifest:  # it was made a moment ago, and would be overwritten
        raise overtaken(output)
    started = decision.started if dry_run else claim_job(decision, output, context)
    return started, decision.listing.groups()


def _has_moved_on(output: str, token: str | None, context: JobContext) -> bool:
    """Whether another job has committed, which explains a list of inputs that is gone."""
    return read_current(context.store, output)[1] != token


def _refuse_early(decision: JobDecision, output: str, context: JobContext) -> None:
    options, plan = context.options, decision.started.sync
    assert plan
    require_claimable(output, decision.manifest, context)
    if not (decision.listing.count or options.allow_shrink):
        plan.refuse_shrinking(0, output)
    if not (plan.records_dropped and decision.listing.count and splits_by_row_number(options)):
        return
    if options.pack or (decision.manifest and decision.manifest.options.get("pack")):
        raise UsageError(
            "this sync reads documents again, and packed records cannot tell which split each was "
            "in, so test documents could move to train. Convert all inputs again with --overwrite, "
            "and add --split-key so that later syncs keep the splits."
        )
    if plan.records_dropped > kept_splits.MOST_RECORDS:
        raise UsageError(
            f"this sync drops {plan.records_dropped:,} records, and without --split-key it can "
            f"keep at most {kept_splits.MOST_RECORDS:,} in their splits. Convert all inputs into a "
            "new folder with --split-key, and sync that."
        )


def _emptied_file_warnings(read: InputList, changes: FileChanges) -> list[str]:
    """Warns of a table's file that now has no bytes, as an exporter that dies may leave it."""
    empty = (each.file.url for each in read.without_small_files() if not each.file.size)
    emptied = sorted(set(map(storage.redact, empty)).intersection(changes.replaced))
    more = f", and so are {len(emptied) - 1:,} more" * (len(emptied) > 1)
    return [
        f"{display_url(url)} is now empty{more}: the old records are dropped."
        for url in emptied[:1]
    ]


class _Sync:
    """One comparison of a listing with the dataset that is there."""

    def __init__(self, listed: SyncListing, manifest: Manifest, context: JobContext) -> None:
        store, options, output = context.store, context.options, listed.output
        self._manifest, self._output, self._context = manifest, output, context
        self._warnings = list(listed.warnings)
        check_sync(manifest, output, options)
        require_kept_labels(manifest, output, options, context.declared)
        self._whole = listing = InputList.of_chunks(listed.chunks)
        check_synced_splits(listing.splits, manifest, output, options)
        if context.names_splits:
            refuse_file_in_two_splits(listing.chunks)
        own = OwnOutput(store, output, manifest)
        checked = own.refusing_shards(own.refusing_side_files(listing.without_small_files(), True))
        for _ in refusing_idle_as_of(checked) if options.as_of else checked:
            pass
        self._origins = known_origins(manifest, context)
        self._side_files = listing.side_files(store)
        reason = reason_to_redo_all(manifest, self._origins, listing, context)
        self._compare(reason or changed_side_files(self._origins, self._side_files))

    def _compare(self, reason_to_redo: str | None) -> None:
        """Finds the spans to keep. Given a reason to keep none, it says so."""
        manifest, context = self._manifest, self._context
        if reason_to_redo:
            self._origins = ()
            if manifest.records:
                self._warnings.append(f"all inputs are converted again, because {reason_to_redo}.")
        self._schema = None if reason_to_redo else manifest.schema
        inputs, self._pruner = prune_folders(self._whole, context, self._schema)
        self._listing = inputs if isinstance(inputs, InputList) else InputList(inputs)
        self.comparison = Comparison(
            self._listing, context.store, self._output, manifest, self._origins
        )
        if not context.options.mixes_splits:
            self.comparison.drop_spans_in_other_splits()
        self.drop_spans_of(())

    def drop_spans_of(self, urls: Collection[str]) -> None:
        """Takes these inputs as changed. Where records depend on other files, all spans go."""
        self.comparison.drop_spans_of(urls)
        has_dropped = self._origins and not self.comparison.kept_spans.all()
        if has_dropped and (reason := reason_to_redo_after_change(self._context.options)):
            self._compare(reason)

    def where_checks(self) -> Iterator[WhereCheck]:
        for where in dict.fromkeys(origin.where for origin in self._origins):
            if where != self._context.options.where:
                inputs = self.comparison.kept_inputs(where)
                yield from plan_where_checks(inputs, where, self._manifest.schema, self._context)

    def decide(self, token: str | None) -> JobDecision:
        manifest, context, listing = self._manifest, self._context, self._listing
        read, changes = InputList(self.comparison.inputs_to_read()), self.comparison.file_changes()
        context.state.file_changes = changes
        warnings = self._warnings + _emptied_file_warnings(read, changes)
        warnings += repeated_file_warnings(
            listing.without_small_files(), listing.formats, "give each once, and sync again"
        )
        warnings += unused_option_warnings(read.formats, manifest, context) if read.count else []
        if context.expectations and (again := self.comparison.count_read_with_others()):
            warnings.append(
                f"the expectations also cover the records of {counted(again, 'unchanged file')} "
                "that this sync reads again, which may hide a bad export."
            )
        counts = len(changes.added), len(changes.replaced), len(changes.dropped)
        keeps_old_types = self._schema is None and not read.count
        started = JobStart(
            None,
            Inputs(read.count, read.digest, 0, (), self._whole.snapshots),
            tuple(warnings),
            manifest.schema if keeps_old_types else self._schema,
            manifest.inputs.rows,
            pruned=self._pruner.pruned(needs_columns=False) if self._pruner else None,
            deleted=manifest.deleted,
            sync=SyncPlan(self._dropped(), manifest.records, *counts, keeps_old_types),
            folders=listing.folders,
            side_files=self._side_files,
            file_splits=read.file_splits(context),
            deleted_by_number=deleted_by_number(manifest),
            synced_labels=tuple(filter(labels_by_path, manifest.schema)),
            keeps_earlier_records=bool(self._origins and (manifest.records or manifest.keys)),
            saved_keys=manifest.keys or None,
        )
        job = digest_of(context.digest, self._whole.digest, manifest.commit, "sync")
        return JobDecision(started, read, job, manifest, token)

    def _dropped(self) -> dict[str, Edges]:
        """Returns the ranges of each split's records that belong to no kept span."""
        if not self._origins:
            sizes = dict.fromkeys(self._manifest.splits, 0)
            for shard in self._manifest.shards:
                sizes[shard.split] += shard.records
            return {split: np.array([0, size]) for split, size in sizes.items()}
        turns = np.diff(self.comparison.kept_spans, prepend=True, append=True)
        return {
            split: np.append(0, span_records(self._origins, split).cumsum())[turns]
            for split in self._manifest.splits
        }

    def claim(self, decision: JobDecision) -> JobStart:
        started, manifest = claim_job(decision, self._output, self._context), self._manifest
        assert started.attempt
        with started.attempt.suppress_if_committed():
            history = stage_kept_history(
                self.comparison, manifest, self._origins, started, self._context
            )
            return replace(started, history=history)
        return started
