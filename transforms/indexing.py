"""`tfshard index`: adopts TFRecord files, or repairs a dataset's indexes. No data file changes."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import apache_beam as beam
import msgspec
from apache_beam.metrics import Metrics
from apache_beam.pvalue import AsList, AsSingleton, TaggedOutput

from tfshard import storage
from tfshard._version import VERSION
from tfshard.errors import UsageError, quoted
from tfshard.format.commits import digest_of, read_current
from tfshard.format.manifest import Inputs, Manifest, Shard
from tfshard.format.names import adopted_index_path, inputs_path
from tfshard.format.ownership import is_adopted
from tfshard.job.context import JobContext
from tfshard.job.history import reindexing
from tfshard.job.output import claim_output, is_legacy_job
from tfshard.job.start import InputList
from tfshard.job.steps import writing_step
from tfshard.reader.shard_reader import locate_file
from tfshard.registry import TFRECORD
from tfshard.sources.input_file import InputFile
from tfshard.sources.listing.own_output import OwnOutput
from tfshard.storage import FileInfo
from tfshard.tfrecord.discover import FoundShards, find_shards
from tfshard.tfrecord.tfds.folder import (
    TfdsFolder,
    declared_shard,
    require_count,
    side_file_digests,
)
from tfshard.transforms.for_each import COUNTERS, for_each
from tfshard.writer import commit, dali, repair
from tfshard.writer.adopt import AdoptedFile, adopt_file, build_adoption, check_first_records
from tfshard.writer.commit import Attempt
from tfshard.writer.history import History, with_history


@dataclass(frozen=True)
class _AdoptionStart:
    attempt: Attempt
    inputs: Inputs
    splits: list[str]
    warnings: list[str]
    history: History | None
    dali: Mapping[str, int]  # the DALI indexes that earlier commits wrote
    described_by: TfdsFolder | None


@dataclass(frozen=True)
class _AdoptionTask:
    number: int
    file: FileInfo
    dali_path: str | None
    records: int | None  # as its TFDS folder declares them


@dataclass(frozen=True)
class _IndexedFile:
    number: int
    adopted: AdoptedFile
    dali: dict[str, int]  # the CRC32C of the DALI index that was written, by its path


@dataclass(frozen=True)
class _RepairTask:
    folder: str
    shard: Shard
    adopted: bool
    dali_path: str | None


class Index(beam.PTransform):
    """Indexes the file, folder or glob in its one element. Gives the output's URL if it commits."""

    def __init__(self, output: str, dali: bool, context: JobContext) -> None:
        super().__init__()
        for entry in context.declared.entries if context.declared else ():
            if entry.source is not None or entry.default is not None:
                raise UsageError(
                    f"feature {quoted(entry.name)}: an index changes no record, so it cannot have "
                    "a source or a default. Use tfshard convert --schema."
                )
        self._output, self._dali, self._context = output, dali, context

    def expand(self, path: beam.PCollection) -> beam.PCollection:
        context = self._context
        listed = path | "List" >> beam.FlatMap(
            list_step, self._output, self._dali, context
        ).with_outputs("started", "repairs", main="files")
        (
            listed.repairs
            | "SpreadRepairs" >> beam.GroupByKey()
            | "Repair" >> for_each(repair_step, context, count=_count_written)
        )
        indexed = (
            listed.files
            | "SpreadFiles" >> beam.GroupByKey()
            | "Adopt" >> for_each(adopt_step, context, AsSingleton(listed.started, None))
        )
        return listed.started | "Commit" >> beam.Map(commit_step, AsList(indexed), context)


def list_step(path: str, output: str, with_dali: bool, context: JobContext) -> Iterator[Any]:
    """Decides between adopting the files and repairing the dataset, and yields the tasks."""
    store = context.store
    manifest, token = read_current(store, output)
    own = OwnOutput(store, output, manifest)
    if manifest and not context.declared and reindexing.names_only_the_dataset(own, path):
        context.state.notes = reindexing.notes_on_other_files(store, own)
        yield from _plan_repairs(output, manifest, manifest.shards, with_dali, context)
        return
    found = find_shards(store, path, output)
    listing = InputList(InputFile(file, TFRECORD) for file in found.files)
    job = _job_digest(with_dali, context, listing.digest, *side_file_digests(found.tfds).values())
    if manifest and is_legacy_job(
        manifest, _job_digest(with_dali, context, listing.digest), context
    ):
        job = manifest.job
    if manifest and is_adopted(manifest):
        # Adopting again, just to record the DALI indexes, would lose the declared types.
        records_dali = with_dali and "schema" not in manifest.options
        has_new_types = _has_other_side_files(manifest, found, listing, context)
        asks_for_more = (context.declared or records_dali or has_new_types) and job != manifest.job
        if not asks_for_more and reindexing.keeps_adoption(own, path, found, context):
            context.state.notes = reindexing.notes_on_kept_adoption(own, found)
            commit.clean_up(store, output, manifest)
            yield from _plan_repairs(output, manifest, manifest.shards, with_dali, context)
            return
        # No data is lost by adopting again.
        context = replace(context, options=replace(context.options, overwrite=True))
    elif manifest and not context.declared:
        shards = [shard for file in found.files if (shard := own.shard_at(file))]
        if len(shards) == len(found.files):
            yield from _plan_repairs(output, manifest, shards, with_dali, context)
            return
    attempt = claim_output(output, job, manifest, token, context, adopting=True)
    yield from _start_adoption(attempt, own, found, listing, with_dali, context)


def _job_digest(with_dali: bool, context: JobContext, *inputs_digests: str) -> str:
    return digest_of("index", str(with_dali), context.digest, *inputs_digests)


def _has_other_side_files(
    manifest: Manifest, found: FoundShards, listing: InputList, context: JobContext
) -> bool:
    """Whether these very files were indexed, and their TFDS folder now declares other types."""
    if not found.tfds or "schema" in manifest.options or manifest.inputs.digest != listing.digest:
        return False
    digests = listing.digest, *side_file_digests(found.tfds).values()
    return not any(
        manifest.job == _job_digest(with_dali, context, *digests)
        or is_legacy_job(manifest, _job_digest(with_dali, context, listing.digest), context)
        for with_dali in (False, True)
    )


def _plan_repairs(
    output: str, manifest: Manifest, shards: Sequence[Shard], with_dali: bool, context: JobContext
) -> Iterator[TaggedOutput]:
    context.state.unchanged = True
    context.monitor.expect("index", sum(shard.bytes for shard in shards))
    paths = dali.dali_paths([locate_file(output, shard.path) for shard in shards])
    for shard, path in zip(shards, paths, strict=True):
        task = _RepairTask(output, shard, is_adopted(manifest), path if with_dali else None)
        yield TaggedOutput("repairs", (shard.path, task))


def repair_step(task: _RepairTask, context: JobContext) -> list[str]:
    """Writes a shard's missing or damaged indexes, and returns their URLs."""
    store, shard, written = context.store, task.shard, []
    index_url = locate_file(task.folder, shard.index or "")
    repair.require_shard(store, task.folder, shard)
    if not repair.has_sound_index(store, task.folder, shard):
        repair.rebuild_index(store, task.folder, shard, task.adopted)
        written.append(index_url)
    if task.dali_path:
        dali.require_uncompressed(store, locate_file(task.folder, shard.path))
        url = storage.join(task.folder, task.dali_path)
        written += [] if store.stat(url) else [url]
        dali.write_dali_index(store, index_url, url, None)
    context.advance("index", shard.bytes)
    return written


def _count_written(_: str) -> None:
    Metrics.counter(COUNTERS, "rebuilt_indexes").inc()


def _start_adoption(
    attempt: Attempt,
    own: OwnOutput,
    found: FoundShards,
    listing: InputList,
    with_dali: bool,
    context: JobContext,
) -> Iterator[Any]:
    """Lists the commit's new files. Yields the _AdoptionStart, and a task for each file."""
    inputs = Inputs(listing.count, listing.digest, 0, (inputs_path(attempt.commit),))
    indexes = [adopted_index_path(attempt.commit, number) for number in range(listing.count)]
    with attempt.suppress_if_committed():
        attempt = context.state.attempt = attempt.adding([*inputs.lists, *indexes])
        listing.write(attempt.store, attempt.staged(inputs.lists[0]))
    warnings = [*found.warnings, *found.doubts]
    history = reindexing.history_of_adoption(own, found.files, bool(context.declared), warnings)
    context.monitor.expect("index", listing.bytes)
    started = _AdoptionStart(
        attempt,
        inputs,
        found.splits,
        warnings,
        history,
        _own_dali_indexes(own, context),
        found.described_by,
    )
    yield TaggedOutput("started", started)
    paths = dali.dali_paths([file.url for file in found.files])
    for number, (file, path) in enumerate(zip(found.files, paths, strict=True)):
        shard = declared_shard(found.tfds, file.url)
        records = shard.records if shard else None
        yield str(number), _AdoptionTask(number, file, path if with_dali else None, records)


def _own_dali_indexes(own: OwnOutput, context: JobContext) -> dict[str, int]:
    """Returns the DALI indexes that tfshard wrote in the output, each with its CRC32C."""
    if (manifest := own.manifest) is None:
        return {}
    # Version 0.1.0 listed none, but its job's digest tells whether it wrote them.
    if not manifest.dali and manifest.job == _job_digest(True, context, manifest.inputs.digest):
        paths = dali.dali_paths([locate_file(own.url, shard.path) for shard in manifest.shards])
        found = {
            path: dali.checksum_of(context.store, storage.join(own.url, path)) for path in paths
        }
        return {path: crc for path, crc in found.items() if crc is not None}
    return manifest.dali or {}


@writing_step
def adopt_step(
    task: _AdoptionTask, started: _AdoptionStart, context: JobContext
) -> list[_IndexedFile]:
    """Reads one file, and writes its indexes."""
    attempt = started.attempt
    store, index = attempt.store, adopted_index_path(attempt.commit, task.number)
    if task.dali_path:
        dali.require_uncompressed(store, task.file)
    done = adopt_file(
        store, task.file, attempt.staged(index), context.workers.count, context.declared
    )
    require_count(task.file.url, task.records, done.observation.records)
    written = {}
    if path := task.dali_path:
        url, earlier = attempt.final(path), started.dali.get(path)
        written[path] = dali.write_dali_index(store, attempt.staged(index), url, earlier)
    context.advance("index", task.file.size)
    return [_IndexedFile(task.number, replace(done, index_url=attempt.final(index)), written)]


def commit_step(
    started: _AdoptionStart, indexed: Sequence[_IndexedFile], context: JobContext
) -> str:
    """Publishes the manifest of the adopted files, unless a twin has."""
    attempt = started.attempt
    if attempt.reconcile():
        return attempt.output
    in_order = sorted(indexed, key=lambda file: file.number)
    wanted = context.read_options(TFRECORD).wanted
    files = [file.adopted for file in in_order]
    adoption = build_adoption(
        files, started.splits, attempt.output, wanted, context.declared, started.described_by
    )
    names = [f.name for f in adoption.schema if f.encoding or started.described_by]
    if names and (first := next((f.file for f in files if f.observation.records), None)):
        check_first_records(attempt.store, first, adoption.schema, names)
    dali_indexes = {**started.dali, **{p: crc for file in in_order for p, crc in file.dali.items()}}
    manifest = Manifest(
        written_by=f"tfshard {VERSION}",
        commit=attempt.commit,
        job=attempt.job,
        plain_schema=adoption.schema.to_dict(),
        splits=adoption.splits,
        shards=adoption.shards,
        inputs=started.inputs,
        options=context.options.recorded() | {"adopted": True},
        warnings=(*started.warnings, *adoption.warnings),
        dali=dali_indexes or msgspec.UNSET,
    )
    manifest = with_history(manifest, started.history) if started.history else manifest
    inputs = msgspec.structs.replace(started.inputs, rows=manifest.records)
    attempt.publish(lambda _: msgspec.structs.replace(manifest, inputs=inputs))
    return attempt.output
