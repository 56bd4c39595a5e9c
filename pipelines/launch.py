"""Runs whole jobs, and leaves the output tidy however they end."""

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict, dataclass, replace
from typing import TYPE_CHECKING, Any

import msgspec

from tfshard import storage
from tfshard.cores import core_count
from tfshard.errors import (
    ChangedError,
    ConflictError,
    DataError,
    NotFoundError,
    StorageError,
    TfshardError,
    UsageError,
)
from tfshard.format.commits import read_current
from tfshard.format.manifest import Commit, Manifest
from tfshard.job.context import JobContext
from tfshard.job.few_inputs import are_few, find_few_inputs
from tfshard.job.finding_inputs import find_inputs
from tfshard.job.monitor import ProgressListener
from tfshard.job.named_splits import PathsInSplits, normalized
from tfshard.job.queries.query import Query, query_of
from tfshard.job.run_state import FileChanges
from tfshard.pipelines.job import Job
from tfshard.pipelines.runner import import_beam, run_graph
from tfshard.sources.queries.addresses import server_address, server_kind
from tfshard.storage.urls import display_url
from tfshard.writer.commit import overtaken

if TYPE_CHECKING:
    from tfshard.job.revising.revision import Reviser
    from tfshard.job.spool import Spool

_MAX_PATHS_IN_GRAPH = 200  # a remote job's longer list is staged
_COUNTERS = ("rows", "bad_rows", "records", "shards", "bytes", "reused_rows", "reused_shards")


@dataclass(frozen=True)
class JobOutcome:
    """What a job that did not fail has done."""

    output: str
    manifest: Manifest | None  # None: the job was only submitted
    unchanged: bool  # the output already held this job's result
    counters: dict[str, int]
    seconds: float
    extends: bool = False  # it is an append or a sync
    notes: tuple[str, ...] = ()  # warnings of a run that made no commit to keep them in
    file_changes: FileChanges | None = None  # of a local sync

    @property
    def warnings(self) -> list[str]:
        """This job's own warnings. The manifest also has those of the commits before an append."""
        if (manifest := self.manifest) is None or (self.extends and self.unchanged):
            return list(self.notes)
        warnings, bad = list(manifest.warnings[manifest.earlier_warnings :]), manifest.bad_rows
        if count := self.counters.get("bad_rows", 0):
            rows = "1 bad row was" if count == 1 else f"{count:,} bad rows were"
            warnings.append(
                f"{rows} set aside in {display_url(storage.join(self.output, bad.files[-1]))}."
            )
        return [*warnings, *self.notes]

    @property
    def new_warnings(self) -> list[str]:
        """The warnings to show: a run that made no commit does not repeat the manifest's."""
        return list(self.notes) if self.unchanged else self.warnings

    @property
    def commit(self) -> Commit | None:
        """The log's entry for the commit that this job has made."""
        log = self.manifest.commits if self.manifest and not self.unchanged else ()
        return log[-1] if log and not self.counters.get("rebuilt_indexes") else None

    def _changes(self) -> dict[str, Any]:
        counts = msgspec.structs.asdict(self.commit or Commit("", "", 0))
        changes = {k: v for k, v in counts.items() if k not in ("name", "action", "records")}
        return changes | (asdict(self.file_changes) if self.file_changes else {})

    def summary(self) -> dict[str, Any]:
        """Returns what --json prints. The counters are this run's; the totals are the dataset's."""
        summary = {"status": "submitted", "output": storage.redact(self.output)}
        if (manifest := self.manifest) is None:
            return summary
        status = "unchanged" if self.unchanged else "committed"
        return summary | {
            "status": "repaired" if self.counters.get("rebuilt_indexes") else status,
            "commit": manifest.commit,
            "records": manifest.records,
            "shards": len(manifest.shards),
            "bytes": manifest.bytes,
            "counters": {name: self.counters.get(name, 0) for name in _COUNTERS},
            "changes": self._changes(),
            "seconds": round(self.seconds, 3),
            "warnings": self.warnings,
        }


def _prepare(job: Job, listener: ProgressListener | None) -> JobContext:
    """Returns the job's context, after refusing what its runner cannot do."""
    if server_kind(job.output):  # not shown, since it may hold a password
        raise UsageError("a dataset cannot be written to a database. Give a folder or a bucket.")
    if job.workers and not job.is_local:
        raise UsageError("--workers is for a local run. Give the runner its own option after `--`.")
    if not job.is_local:
        import_beam()
        from tfshard.pipelines.remote import check_remote

        inputs = (server_address(url) if server_kind(url) else url for url in job.inputs)
        check_remote((*inputs, *job.zip, job.output), job.beam)
    workers = (job.workers or core_count()) if job.is_local else 1
    return JobContext.of(job, workers, listener, job.output)


def run_convert(job: Job, listener: ProgressListener | None = None) -> JobOutcome:
    context, output = _prepare(job, listener), storage.normalize(job.output)
    if query := query_of(job.inputs, context):
        return _convert_query(query, job, output, replace(context, is_spooled=True))
    paths = normalized(job.inputs)
    if job.is_local and are_few(paths):
        return _convert(paths, find_few_inputs, None, job, output, context)
    if job.is_local or len(paths) <= _MAX_PATHS_IN_GRAPH:
        return _convert(paths, find_inputs, None, job, output, context)
    with _spool(job, output, context) as spool:
        return _convert(paths, find_inputs, spool, job, output, context)


def run_write(data: Any, job: Job, listener: ProgressListener | None = None) -> JobOutcome:
    from tfshard.job.data_splits import has_splits
    from tfshard.job.spool import SAME_DATA, refuse_table_options, spooled_inputs

    refuse_table_options(job)
    names_splits = has_splits(data) and not job.mixes_splits
    context = replace(_prepare(job, listener), is_spooled=True, names_splits=names_splits)
    output = storage.normalize(job.output)
    with _spool(job, output, context) as spool:
        notes: list[str] = []
        files = spool.add_splits(data, context, notes)
        outcome = _convert(files, spooled_inputs, spool, job, output, context)
    notes = [SAME_DATA] if job.append and outcome.unchanged else [*outcome.notes, *notes]
    return replace(outcome, notes=tuple(notes))


@contextmanager
def _spool(job: Job, output: str, context: JobContext) -> Iterator["Spool"]:
    """Opens a staging folder for a job's input, and discards it if the job fails."""
    from tfshard.job.spool import Spool

    with _tidy(output, context):
        spool = Spool.at(context.store, output)
        try:
            yield spool
        except BaseException as error:
            # A remote job outlives an interrupted launcher, and still needs its inputs.
            if isinstance(error, Exception) or job.is_local:
                with suppress(StorageError):
                    spool.attempt.discard()
            if isinstance(error, NotFoundError) and spool.attempt.commit in str(error):
                raise overtaken(output) from None  # its commit cleared the Spool away
            raise


def _convert(
    inputs: list[Any], find: Any, spool: "Spool | None", job: Job, output: str, context: JobContext
) -> JobOutcome:
    def build(pipeline: Any) -> None:
        from tfshard.transforms.job_inputs import CreatePaths, DiscardSpool
        from tfshard.transforms.listing import ListInputs
        from tfshard.transforms.writing import Convert

        start: Any = ListInputs(find, output, context)
        if job.sync:
            from tfshard.transforms.sync_start import StartSync

            start = StartSync(output, context, are_few=find is find_few_inputs)
        done = pipeline | CreatePaths(seed) | Convert(start, output, context)
        if spool:
            done | DiscardSpool(spool)

    seed: Iterable[Any] = inputs
    if spool and not job.is_local:
        from tfshard.transforms.job_inputs import stage_list

        if job.names_splits:
            seed = PathsInSplits.like(inputs, stage_list(list(map(str, inputs)), spool))
        else:
            seed = stage_list(inputs, spool)
    return _run(build, job, output, context)


def _convert_query(query: Query, job: Job, output: str, context: JobContext) -> JobOutcome:
    def build(pipeline: Any) -> None:
        from tfshard.transforms.fetching import FetchQuery
        from tfshard.transforms.job_inputs import CreatePaths
        from tfshard.transforms.writing import Convert

        pipeline | CreatePaths([query]) | Convert(FetchQuery(output, context), output, context)

    with ExitStack() as context.state.held:
        return _run(build, job, output, context)


def run_index(job: Job, dali: bool, listener: ProgressListener | None = None) -> JobOutcome:
    context, output = _prepare(job, listener), storage.normalize(job.output)
    path = storage.normalize(job.inputs[0])

    def build(pipeline: Any) -> None:
        import apache_beam as beam

        from tfshard.transforms.indexing import Index

        pipeline | beam.Create([path]) | Index(output, dali, context)

    # Its staging folder holds nothing for a rerun, and would hide the files from `open`.
    return _run(build, job, output, context, resumable=False)


def run_revision(
    reviser: "Reviser[Any]", job: Job, listener: ProgressListener | None = None
) -> JobOutcome:
    context, output = _prepare(job, listener), storage.normalize(job.output)

    def build(pipeline: Any) -> None:
        import apache_beam as beam

        from tfshard.transforms.revising import Revise

        pipeline | beam.Create([output]) | Revise(reviser, job.dry_run, context)

    return _run(build, job, output, context)


def index_folder(path: str, store: storage.Store) -> str:
    """Returns the folder that holds the files, where `index` writes by default."""
    url = storage.normalize(path)
    if store.is_folder(url):
        return url
    folder = storage.parent(url)
    while storage.has_magic(folder) and not store.is_folder(folder):
        folder = storage.parent(folder)
    return folder


def _run(
    build: Callable[[Any], None], job: Job, output: str, context: JobContext, resumable: bool = True
) -> JobOutcome:
    started, state = time.monotonic(), context.state
    before = None if job.is_local else read_current(context.store, output)[1]
    with _tidy(output, context, resumable), ExitStack() as stack:
        if context.transform and job.is_local:
            stack.enter_context(context.workers.transform_processes())
        counters = run_graph(build, job.beam, state)
    manifest, token = (None, None) if counters is None else read_current(context.store, output)
    if counters is not None and manifest is None:
        raise StorageError(
            f"{display_url(output)}: the job ended, but there is no manifest here. Its workers "
            "must share this storage: use a bucket or a shared disk."
        )
    unchanged = (token is not None and token == before) or state.unchanged
    counters = (counters or {}) | {"reused_shards": len(state.reused_shards)}
    seconds, notes = time.monotonic() - started, tuple(state.notes)
    return JobOutcome(
        output, manifest, unchanged, counters, seconds, job.extends, notes, state.file_changes
    )


@contextmanager
def _tidy(output: str, context: JobContext, resumable: bool = True) -> Iterator[None]:
    """After a failure, keeps finished work only if the same command could succeed with it."""
    is_new = storage.is_local(output) and not context.store.is_folder(output)
    try:
        yield
    except BaseException as error:
        attempt = context.state.attempt
        final = isinstance(error, DataError | UsageError | ChangedError | ConflictError)
        with suppress(TfshardError):
            if context.state.spool:
                context.state.spool.discard()
            if attempt and (final or not resumable or not context.state.can_resume):
                attempt.discard(only_indexes=not resumable)
            if is_new:
                context.store.prune(output)
        raise
