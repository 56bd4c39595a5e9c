"""A job's first step: list the inputs, look at the output, and decide what there is to do."""

import hashlib
import json
import tempfile
import weakref
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import groupby, islice

import msgspec
import pyarrow as pa

from tfshard import storage
from tfshard._version import VERSION
from tfshard.checks.verify import verify
from tfshard.errors import (
    ChangedError,
    ConflictError,
    DataError,
    NotFoundError,
    UsageError,
    quoted,
)
from tfshard.format import ownership
from tfshard.format.commits import commit_after, digest_of, read_current
from tfshard.format.manifest import Inputs, Manifest, Shard
from tfshard.format.names import inputs_path
from tfshard.job.context import JobContext
from tfshard.job.history import seen
from tfshard.job.history.append_options import check_append
from tfshard.job.history.replacing import Replacement
from tfshard.job.history.rewriting import forgetting_warnings, history_of_rewrite, without_held
from tfshard.job.survey import FileGroup, group_inputs, partition_bytes_for
from tfshard.options import flag_name
from tfshard.registry import SOURCES
from tfshard.schemas import Schema
from tfshard.sources.input_file import InputFile
from tfshard.sources.listing.inputs import list_inputs, stat_all
from tfshard.sources.listing.own_output import OwnOutput
from tfshard.sources.read_options import TEXT_OPTIONS
from tfshard.sources.registered import source_named
from tfshard.storage import Store
from tfshard.storage.urls import display_url
from tfshard.tfrecord import discover
from tfshard.writer import commit
from tfshard.writer.commit import Attempt
from tfshard.writer.history import History

_CHUNK = 4096


@dataclass(frozen=True)
class JobStart:
    attempt: Attempt | None  # None where the job only reads
    inputs: Inputs
    bytes: int = 0
    warnings: tuple[str, ...] = ()
    previous_schema: Schema | None = None  # of the dataset that is appended to
    previous_rows: int = 0
    done: bool = False  # the output already holds this job's result
    history: History | None = None  # of the dataset that is appended to, or rewritten in place


class InputList:
    """Input files, kept on disk between two passes: there may be 90 million."""

    def __init__(self, inputs: Iterable[InputFile]) -> None:
        self._spool = tempfile.SpooledTemporaryFile(8 << 20)  # noqa: SIM115
        weakref.finalize(self, self._spool.close)
        self.count = self.bytes = 0
        self.formats: set[str] = set()
        digest = hashlib.sha256()
        remaining = iter(inputs)
        while chunk := list(islice(remaining, _CHUNK)):
            # The standard library's JSON, because a file's name need not be valid Unicode.
            rows = [_flat(each) for each in chunk]
            self._spool.write(json.dumps(rows).encode() + b"\n")
            described = [(*e.identity, e.format, e.name, e.split, e.table) for e in chunk]
            digest.update(json.dumps(described).encode())
            self.count += len(chunk)
            self.formats.update(each.format for each in chunk)
            self.bytes += sum(each.file.size for each in chunk)
        self.digest = digest.hexdigest()

    def __iter__(self) -> Iterator[InputFile]:
        position = 0  # its own, so that two passes can go side by side
        while self._spool.seek(position) >= 0 and (line := self._spool.readline()):
            position += len(line)
            for url, size, version, format, name, split, table, alias in json.loads(line):
                file = storage.FileInfo(url, size, version)
                yield InputFile(file, format, name, split, table, alias and tuple(alias))

    def write(self, store: Store, url: str) -> None:
        seen.write_identities(store, url, self)

    def groups(self) -> Iterator[FileGroup]:
        return group_inputs(self, partition_bytes_for(self.bytes))


def _flat(each: InputFile) -> tuple[object, ...]:
    file = each.file
    return file.url, file.size, file.version, *msgspec.structs.astuple(each)[1:]


def _own_output(output: str | None, context: JobContext) -> OwnOutput | None:
    if output is None:
        return None
    builds_on_it = context.options.overwrite or context.options.append
    manifest = read_current(context.store, output)[0] if builds_on_it else None
    return OwnOutput(context.store, output, manifest)


def find_inputs(
    paths: Iterable[str], output: str | None, context: JobContext, warnings: list[str]
) -> Iterator[InputFile]:
    options = context.options
    own, replacement = _own_output(output, context), None
    if own and own.manifest and options.overwrite:
        replacement = Replacement(context.store, own, paths, context.zipped)
    yield from list_inputs(context.store, paths, options.format, own, warnings, replacement)


def _with_zipped(
    inputs: Iterable[InputFile], own: OwnOutput | None, context: JobContext, warnings: list[str]
) -> Iterator[InputFile]:
    for each in inputs:
        context.advance("list", 1)
        yield each
    for table, path in enumerate(context.zipped, 1):
        splits = set()
        for each in list_inputs(context.store, [path], None, own, warnings):
            splits.add(each.split)
            yield msgspec.structs.replace(each, table=table)
        if len(splits) > 1:
            warnings.append(
                f"{display_url(path)} has {len(splits)} splits, and --zip reads them as one table, "
                "one after the other. To zip only one, name its shards with a glob."
            )


def _list(
    inputs: Iterable[InputFile], own: OwnOutput | None, context: JobContext, warnings: list[str]
) -> tuple[InputList, History | None]:
    """The files that the job reads, and what the output goes on remembering of its past."""
    store, options = context.store, context.options
    if own is None or (manifest := own.manifest) is None:
        return InputList(inputs), None
    if options.append or options.overwrite:
        inputs = own.refusing_side_files(inputs, options.overwrite)
    if options.append:
        warnings += check_append(manifest, own.url, options)
        inputs = own.refusing_shards(inputs)
        if not options.allow_duplicates:
            inputs = seen.unseen(inputs, store, own.url, manifest, warnings)
        return InputList(inputs), History.of(manifest)
    read: list[Shard] = []
    listing = InputList(own.noting_shards(inputs, read))
    if not options.overwrite:
        return listing, None
    if not read:
        warnings += forgetting_warnings(listing, store, own.url, manifest)
        return listing, None
    history = history_of_rewrite(store, own.url, manifest, read, options, warnings)
    if listing.count > len(read):
        is_whole = set(read) == set(manifest.shards)
        listing = InputList(without_held(listing, store, own, is_whole, warnings))
    return listing, history


def start_job(
    inputs: Iterable[InputFile],
    output: str | None,
    context: JobContext,
    warnings: list[str],
    dry_run: bool = False,
) -> tuple[JobStart, Iterable[FileGroup]]:
    """`warnings` grows while `inputs` is read. A dry run, or one with no output, writes nothing."""
    store, options = context.store, context.options
    manifest, token = read_current(store, output) if output else (None, None)
    own = OwnOutput(store, output, manifest) if output else None
    previous = manifest if options.append else None
    try:
        listing, history = _list(
            _with_zipped(inputs, own, context, warnings), own, context, warnings
        )
    except NotFoundError:  # an overwrite removes the lists that an append reads
        if output and read_current(store, output)[1] != token:
            raise commit.overtaken(output) from None
        raise
    warnings += _repeat_warnings(listing)
    warnings += _idle_options(listing.formats, previous, context) if listing.count else []
    if output and manifest and options.overwrite:
        warnings += ownership.link_warnings(output, ownership.written(manifest))
    described = Inputs(listing.count, listing.digest, 0, ())
    started = JobStart(None, described, listing.bytes, tuple(warnings), history=history)
    if previous:
        started = replace(
            started, previous_schema=previous.schema, previous_rows=previous.inputs.rows
        )
    if output is None or dry_run:
        return started, listing.groups()

    # Appending some files is another job than overwriting with the same ones.
    job = digest_of(context.digest, listing.digest, previous.commit if previous else "")
    # An empty dataset that is rewritten in place has no inputs, and would lose its types and past.
    adds_nothing = manifest and not listing.count and (previous or not manifest.shards)
    if manifest and (
        adds_nothing or (not previous and _is_finished(manifest, job, output, context))
    ):
        commit.clean_up(store, output, manifest)
        context.state.unchanged = True
        if previous:
            context.state.notes = [w for w in warnings if w not in previous.warnings]
        return replace(started, done=True), ()
    attempt = claim_output(output, job, manifest, token, context)
    path = inputs_path(attempt.commit)
    with attempt.unless_won():
        listing.write(store, attempt.staged(path))
    started = replace(
        started, attempt=attempt, inputs=msgspec.structs.replace(described, lists=(path,))
    )
    return started, listing.groups()


def _repeat_warnings(listing: InputList) -> list[str]:
    # A small file's path is part of its record, so two paths to one file give two records.
    formats = {format for format in listing.formats if source_named(format).is_table_per_file}
    inputs = (each for each in (listing if formats else ()) if each.format in formats)
    return [
        f"{warning} If that is a mistake, convert the original inputs, each once, with --overwrite."
        for _, of_table in groupby(inputs, lambda each: each.table)
        for warning in discover.repeat_warnings(each.file.url for each in of_table)
    ]


def _idle_options(formats: set[str], previous: Manifest | None, context: JobContext) -> list[str]:
    """Warns of text options that no input heeds, such as `--null -999` for Parquet."""
    before, now = previous.options if previous else {}, context.options.recorded()
    heeded = {name for format in formats for name in source_named(format).text_options}
    warnings = []
    for name in TEXT_OPTIONS:
        # An append is told to repeat the dataset's options.
        if now.get(name) not in (None, before.get(name)) and name not in heeded:
            heeding = (each.upper() for each in SOURCES if name in source_named(each).text_options)
            warnings.append(
                f"{flag_name(name)} had no effect: it is for {' or '.join(heeding)} only."
            )
    return warnings


def _is_finished(manifest: Manifest, job: str, output: str, context: JobContext) -> bool:
    """Whether the output is this job's result, and still whole."""
    if manifest.job != job:
        return False
    if context.options.overwrite and manifest.written_by != f"tfshard {VERSION}":
        return False  # this version may read the inputs better
    # Someone who asks to overwrite a dataset with itself may have found it damaged.
    thorough = context.options.overwrite and storage.is_local(output)
    problems = verify(output, context.storage_options, quick=not thorough).problems
    if problems and not context.options.overwrite:
        raise DataError(f"{problems[0]}\nAdd --overwrite to write the dataset again.")
    return not problems


def claim_output(
    output: str,
    job: str,
    manifest: Manifest | None,
    token: str | None,
    context: JobContext,
    adopting: bool = False,
) -> Attempt:
    """Refuses an output that may not be written, and claims one that may.

    `adopting` is for `index`, which writes beside other files and has no --append.
    """
    store, options = context.store, context.options
    if manifest and not (options.overwrite or options.append):
        or_append = "" if adopting else " or --append to add new inputs to it"
        raise ConflictError(
            f"{display_url(output)} holds a dataset made from other inputs or options. Add "
            f"--overwrite to replace it{or_append}, or give another output."
        )
    if manifest and not store.can_swap(output):
        raise UsageError(
            f"{display_url(output)}: this store cannot replace a manifest safely, so --overwrite "
            "and --append are refused. Give another output."
        )
    if manifest is None:
        if store.stat(output):
            raise ConflictError(f"{display_url(output)} is a file. The output must be a folder.")
        others = [] if adopting else commit.foreign_files(store, output)
        # A twin may have committed since the manifest was read; then its files are no obstacle.
        if others and not options.overwrite and read_current(store, output)[0] is None:
            raise ConflictError(
                f"{display_url(output)} holds other files, such as {quoted(others[0])}. Give an "
                "empty folder, or add --overwrite to write beside them; they are not removed."
            )
    elif not adopting:
        commit.clean_up(store, output, manifest)
    # Runs are reused only by the same code, since another version may encode other bytes.
    name = commit_after(manifest, job, VERSION, pa.__version__)
    attempt = Attempt(store, output, name, job, token)
    context.state.attempt = attempt
    attempt.claim()
    return attempt


def check_unchanged(started: JobStart) -> None:
    """An input is pinned while it is read. This finds one that changed afterwards."""
    attempt = started.attempt
    if attempt is None or started.inputs.count > seen.MOST_RECHECKED:
        return
    path = started.inputs.lists[0]
    try:
        listed = list(seen.read_identities(attempt.store, attempt.staged(path)))
    except NotFoundError:  # a twin's commit has moved it
        listed = list(seen.read_identities(attempt.store, attempt.final(path)))
    # Spooled data has no URL, and one that lost its credentials here cannot be opened.
    known = {url: (size, version) for url, size, version in listed if seen.can_revisit(url)}
    for url, file in stat_all(attempt.store, known):
        if file is None or (file.size, file.version) != known[url]:
            raise ChangedError(
                f"{display_url(url)}: it changed while the job ran. Run the job again."
            )
