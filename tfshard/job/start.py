"""A job's first step: choose among the inputs, look at the output, and decide what to do."""

import pickle
import tempfile
import weakref
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import chain, count
from typing import Self

import msgspec

from tfshard.errors import NotFoundError
from tfshard.format import ownership
from tfshard.format.commits import digest_of, read_current
from tfshard.format.file_splits import SplitRuns, joined_runs, recorded_runs
from tfshard.format.manifest import Inputs, Manifest, SavedKeys, Shard, Snapshot
from tfshard.format.names import inputs_path
from tfshard.job.context import JobContext
from tfshard.job.file_groups import FileGroup, group_inputs, partition_bytes_for
from tfshard.job.finding_inputs import refusing_idle_as_of, with_zipped
from tfshard.job.history.append_options import (
    changed_code_warnings,
    check_append,
    options_kept_by_append,
    unread_rows_warnings,
)
from tfshard.job.history.held_splits import refuse_other_splits
from tfshard.job.history.input_lists import list_member, write_members
from tfshard.job.history.kept_labels import deleted_by_number, require_kept_labels
from tfshard.job.history.merged_splits import MERGED_SPLITS, holds_splits_merged
from tfshard.job.history.new_inputs import select_new_inputs
from tfshard.job.history.rewriting import (
    history_of_rewrite,
    lost_history_warnings,
    skip_held_inputs,
)
from tfshard.job.input_chunks import MOST_FOLDERS, InputChunk, InputDigest, in_columns
from tfshard.job.input_warnings import repeated_file_warnings, unused_option_warnings
from tfshard.job.named_splits import refuse_file_in_two_splits
from tfshard.job.output import claim_output, holds_result, is_legacy_job
from tfshard.job.pruned_folders import FolderPruner, PrunedFolders
from tfshard.job.row_filter import check_header
from tfshard.job.sync.sync_plan import SyncPlan
from tfshard.options import DEFAULT_SPLIT
from tfshard.registry import TFRECORD
from tfshard.schemas import Feature, Schema
from tfshard.sources.input_file import InputFile
from tfshard.sources.listing.own_output import OwnOutput
from tfshard.sources.registered import source_named
from tfshard.storage import Store
from tfshard.storage.urls import display_url
from tfshard.tfrecord.tfds.folder import find_folders, side_file_digests
from tfshard.writer import commit
from tfshard.writer.commit import Attempt
from tfshard.writer.history import History


@dataclass(frozen=True)
class JobStart:
    """What a job knows once it has listed its inputs and looked at its output."""

    attempt: Attempt | None  # None where the job only reads
    inputs: Inputs
    warnings: tuple[str, ...] = ()
    previous_schema: Schema | None = None  # of the dataset that is appended to
    previous_rows: int = 0
    done: bool = False  # the output already holds this job's result
    history: History | None = None  # of the dataset that is appended to, or rewritten in place
    pruned: PrunedFolders | None = None  # the hive folders that --where rules out
    deleted: tuple[str, ...] = ()  # the remembered deletes, which its new records must not meet
    reads_only_itself: bool = False  # it rewrites its own shards, which have no such record
    sync: SyncPlan | None = None  # of a sync that finds a dataset
    folders: tuple[str, ...] = ()  # as in Origin
    file_splits: SplitRuns = ()  # likewise
    side_files: dict[str, str] = field(default_factory=dict)  # likewise
    deleted_by_number: tuple[Feature, ...] = ()  # the features whose labels `deleted` names so
    synced_labels: tuple[Feature, ...] = ()  # the labelled features of a dataset that is synced
    keeps_earlier_records: bool = False  # it adds to a dataset that is not empty
    saved_keys: SavedKeys | None = None  # those of the dataset that it adds to


class _ChunkFile:
    """Chunks that are kept on disk between passes: there may be 90 million files."""

    def __init__(self, chunks: Iterable[InputChunk]) -> None:
        self._file = tempfile.SpooledTemporaryFile(8 << 20)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        for chunk in chunks:
            pickle.dump(chunk, self._file)
        self._size = self._file.tell()

    def __iter__(self) -> Iterator[InputChunk]:
        position = 0  # its own, so that two passes can go side by side
        while position < self._size:
            self._file.seek(position)
            chunk = pickle.load(self._file)
            position = self._file.tell()
            yield chunk


class InputList:
    """Input files with their totals and digest. It can be read any number of times."""

    def __init__(self, inputs: Iterable[InputFile]) -> None:
        self._take(_ChunkFile(map(InputChunk.of, in_columns(inputs))))

    @classmethod
    def of_chunks(cls, chunks: Iterable[InputChunk]) -> Self:
        """Returns a list that reads `chunks` again for each pass."""
        listing = cls(())
        listing._take(chunks)
        return listing

    def _take(self, chunks: Iterable[InputChunk]) -> None:
        self.chunks = chunks
        self.count = self.bytes = 0
        self.formats: set[str] = set()
        self.splits: dict[str | None, None] = {}  # in order
        snapshots: dict[Snapshot, None] = {}
        folders: set[str] = set()
        runs: list[tuple[str, int]] = []
        digest = InputDigest()
        for chunk in chunks:
            digest.add(chunk)
            snapshots |= dict.fromkeys(chunk.snapshots)
            if len(folders) <= MOST_FOLDERS:
                folders |= chunk.folders
            self.count += chunk.count
            self.bytes += chunk.total_bytes
            for run in chunk.kinds:
                self.formats.add(run.format)
                self.splits[run.split] = None
            runs += joined_runs((run.split or DEFAULT_SPLIT, run.files) for run in chunk.kinds)
        self.split_runs = joined_runs(runs)
        self.snapshots = tuple(snapshots)
        are_few = len(folders) <= MOST_FOLDERS
        self.folders = tuple(sorted(map(display_url, folders))) if are_few else ()
        self.digest = digest.hexdigest()
        # A table's columns may change while its files do not.
        if versions := [f"{s.id} {s.version} {s.schema_id}" for s in snapshots if s.id]:
            self.digest = digest_of(self.digest, *versions)

    def __iter__(self) -> Iterator[InputFile]:
        return chain.from_iterable(chunk.columns() for chunk in self.chunks)

    def file_splits(self, context: JobContext) -> SplitRuns:
        """Returns what the Origin of these files says of their splits."""
        return () if context.options.mixes_splits else recorded_runs(self.split_runs)

    def side_files(self, store: Store) -> dict[str, str]:
        """Returns what the Origin of these files says of their TFDS folders."""
        files = self.without_small_files() if TFRECORD in self.formats else ()
        urls = (each.file.url for each in files if each.format == TFRECORD)
        return side_file_digests(find_folders(store, urls))

    def without_small_files(self) -> Iterator[InputFile]:
        """Streams the other files, and spends no time on chunks that have none."""
        formats = {name for name in self.formats if not source_named(name).is_record_per_file}
        for chunk in self.chunks if formats else ():
            if any(run.format in formats for run in chunk.kinds):
                yield from (each for each in chunk.columns() if each.format in formats)

    def write(self, store: Store, url: str) -> None:
        """Writes the list by which a later append knows these files."""
        members = (chunk.list_member or list_member(chunk.columns()) for chunk in self.chunks)
        write_members(store, url, members)

    def groups(self) -> Iterator[FileGroup]:
        """Streams the files in groups, each of which one step cuts into segments."""
        return group_inputs(self.chunks, partition_bytes_for(self.bytes))


@dataclass(frozen=True)
class JobDecision:
    """What a job is to read, and what it found at its output, which it has not claimed yet."""

    started: JobStart
    listing: InputList
    job: str  # its digest
    manifest: Manifest | None
    token: str | None


def prune_folders(
    inputs: Iterable[InputFile], context: JobContext, schema: Schema | None
) -> tuple[Iterable[InputFile], FolderPruner | None]:
    """Checks --where against the inputs, and leaves out the files whose folders fail it.

    `schema` is that of the dataset that the job builds on.
    """
    if context.pushed_where is None:
        return inputs, None
    listing = inputs if isinstance(inputs, InputList) else InputList(inputs)
    pruner = FolderPruner.of(listing.without_small_files(), context, schema)
    kept = InputList(pruner.keep(listing)) if pruner else listing
    check_header(kept, listing, context, schema)
    return kept if kept is inputs else iter(kept), pruner  # an overwrite trusts an InputList


def _select_inputs(
    inputs: Iterable[InputFile], own: OwnOutput | None, context: JobContext, warnings: list[str]
) -> tuple[InputList, History | None]:
    """Returns the files that the job reads, and the history that its output keeps."""
    store, options = context.store, context.options
    if isinstance(inputs, InputList) and not (options.append and own and own.manifest):
        return inputs, None
    if own is None or (manifest := own.manifest) is None:
        return InputList(inputs), None
    if options.append or options.overwrite:
        inputs = own.refusing_side_files(inputs, options.overwrite)
    if options.append:
        warnings += check_append(manifest, own.url, options, context.has_asked_for_splits)
        require_kept_labels(manifest, own.url, options, context.declared)
        warnings += changed_code_warnings(manifest, options, context.recipe)
        if context.has_asked_for_splits and not options.allow_duplicates:
            inputs = InputList(inputs)
            refuse_other_splits(inputs, inputs.split_runs, store, own.url, manifest)
        given = count()
        inputs = own.refusing_shards(each for each, _ in zip(inputs, given, strict=False))
        if not options.allow_duplicates:
            inputs = select_new_inputs(inputs, store, own.url, manifest, warnings)
        listing = InputList(inputs)
        if next(given) > listing.count:
            warnings += unread_rows_warnings(manifest, options)
        kept = options_kept_by_append(manifest.options, context.has_asked_for_splits)
        return listing, replace(History.of(manifest), options=kept)
    read: list[Shard] = []
    listing = InputList(own.noting_shards(inputs, read))
    if not options.overwrite:
        return listing, None
    if not read:
        warnings += lost_history_warnings(listing, store, own.url, manifest)
        return listing, None
    history = history_of_rewrite(store, own.url, manifest, read, options, warnings)
    if listing.count > len(read):
        is_whole = set(read) == set(manifest.shards)
        listing = InputList(skip_held_inputs(listing, store, own, is_whole, warnings))
    if listing.count <= len(read) and not options.dedup:  # no record is new to the saved keys
        history = replace(history, keys=manifest.keys or None)
    return listing, history


def start_job(
    inputs: Iterable[InputFile],
    output: str | None,
    context: JobContext,
    warnings: list[str],
    dry_run: bool = False,
) -> tuple[JobStart, Iterable[FileGroup]]:
    """Chooses the files to read, and claims the output unless it already holds the result.

    `warnings` grows while `inputs` is read. A dry run, or a job with no output, writes nothing.
    An overwrite takes an InputList unchecked, so that must hold no file of the output.
    """
    decision = decide_job(inputs, output, context, warnings, dry_run)
    if decision.started.done:
        return decision.started, ()
    if output is None or dry_run:
        return decision.started, decision.listing.groups()
    return claim_job(decision, output, context), decision.listing.groups()


def decide_job(
    inputs: Iterable[InputFile],
    output: str | None,
    context: JobContext,
    warnings: list[str],
    dry_run: bool = False,
) -> JobDecision:
    """Does what `start_job` does before its claim. It tidies an output that holds the result."""
    store, options = context.store, context.options
    manifest, token = read_current(store, output) if output else (None, None)
    own = OwnOutput(store, output, manifest) if output else None
    previous = manifest if options.append else None
    if context.names_splits:
        checked = inputs if isinstance(inputs, InputList) else InputList(inputs)
        refuse_file_in_two_splits(checked.chunks)
        inputs = checked if checked is inputs else iter(checked)  # an overwrite trusts an InputList
    if context.zipped:
        inputs = with_zipped(inputs, own, context, warnings)
    if options.as_of and not (isinstance(inputs, InputList) and inputs.snapshots):
        inputs = refusing_idle_as_of(inputs)
    try:
        inputs, pruner = prune_folders(inputs, context, previous.schema if previous else None)
        listing, history = _select_inputs(inputs, own, context, warnings)
    except NotFoundError:  # an overwrite removes the lists that an append reads
        if output and read_current(store, output)[1] != token:
            raise commit.overtaken(output) from None
        raise
    warnings += repeated_file_warnings(listing.without_small_files(), listing.formats)
    warnings += unused_option_warnings(listing.formats, previous, context) if listing.count else []
    if output and manifest and options.overwrite:
        warnings += ownership.link_warnings(output, ownership.written(manifest))
    described = Inputs(listing.count, listing.digest, 0, (), listing.snapshots)
    pruned = pruner.pruned(needs_columns=not (listing.count or previous)) if pruner else None
    started = JobStart(
        None, described, tuple(warnings), history=history, pruned=pruned, folders=listing.folders
    )
    started = replace(started, file_splits=listing.file_splits(context))
    if manifest and not options.forget_deletes:
        # A rewrite's history counts the dataset's inputs, less its shards that are read.
        adds_inputs = not history or history.inputs.count + listing.count > manifest.inputs.count
        started = replace(started, deleted=manifest.deleted, reads_only_itself=not adds_inputs)
        started = replace(started, deleted_by_number=deleted_by_number(manifest))
    if previous:
        started = replace(
            started,
            previous_schema=previous.schema,
            previous_rows=previous.inputs.rows,
            keeps_earlier_records=bool(previous.records or previous.keys),
            saved_keys=previous.keys or None,
        )
    # Appending some files is another job than overwriting with the same ones.
    job = digest_of(
        context.digest, listing.digest, previous.commit if previous else "", *started.deleted
    )
    is_legacy = manifest and is_legacy_job(manifest, job, context)
    if not is_legacy and (side_files := listing.side_files(store)):
        started, job = replace(started, side_files=side_files), digest_of(job, *side_files.values())
    decision = JobDecision(started, listing, job, manifest, token)
    if output is None or dry_run or manifest is None:
        return decision
    if any(listing.splits) and holds_splits_merged(manifest, listing, listing.formats, context):
        job = manifest.job
        context.state.notes = [] if options.mixes_splits else [MERGED_SPLITS]
    # An empty dataset that is rewritten in place has no inputs, and would lose its types and past.
    adds_nothing = not listing.count and (previous or not manifest.shards)
    if not (adds_nothing or (not previous and holds_result(manifest, job, output, context))):
        return decision
    return as_done(decision, output, context)


def as_done(decision: JobDecision, output: str, context: JobContext) -> JobDecision:
    """Tidies an output that needs no commit, and returns the decision to make none."""
    manifest, started = decision.manifest, decision.started
    assert manifest
    commit.clean_up(context.store, output, manifest)
    context.state.unchanged = True
    if context.options.extends:
        context.state.notes = [w for w in started.warnings if w not in manifest.warnings]
    return replace(decision, started=replace(started, done=True))


def claim_job(
    decision: JobDecision, output: str, context: JobContext, fetched: str | None = None
) -> JobStart:
    """Claims the output as `claim_output` does, and stages the list of the job's inputs."""
    manifest, token = decision.manifest, decision.token
    attempt = claim_output(output, decision.job, manifest, token, context, fetched=fetched)
    path = inputs_path(attempt.commit)
    with attempt.suppress_if_committed():
        decision.listing.write(context.store, attempt.staged(path))
    inputs = msgspec.structs.replace(decision.started.inputs, lists=(path,))
    return replace(decision.started, attempt=attempt, inputs=inputs)
