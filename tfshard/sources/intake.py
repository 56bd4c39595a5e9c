"""A job's first step: list the inputs, look at the output, and decide what there is to do."""

import gzip
import hashlib
import json
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any, TypeVar

import msgspec
import numpy as np
import pyarrow as pa

from tfshard import storage
from tfshard._version import VERSION
from tfshard.dataset import commit
from tfshard.dataset.assemble import inputs_path
from tfshard.dataset.commit import Attempt
from tfshard.dataset.manifest import Inputs, Manifest
from tfshard.dataset.shard_reader import locate_file
from tfshard.dataset.verify import verify
from tfshard.errors import (
    ChangedError,
    ConflictError,
    DataError,
    NotFoundError,
    StorageError,
    UsageError,
    quoted,
)
from tfshard.options import Options, flag_name
from tfshard.schemas import Schema
from tfshard.sources.base import TEXT_OPTION_FORMATS
from tfshard.sources.listing import InputFile, list_inputs, stat_all
from tfshard.sources.moved import Identity, can_revisit, likeness, refuse_moved
from tfshard.sources.recipe import Recipe
from tfshard.sources.survey import Group, group_inputs, piece_bytes_for
from tfshard.storage import Store
from tfshard.storage.urls import shown

T = TypeVar("T")

_CHUNK = 4096
_MOST_RECHECKED = 100_000
_KEPT_ON_APPEND = ("to", "compression", "split", "split_key", "split_column", "transform")
# These may rightly differ from file to file, but a forgotten one changes values unnoticed.
_WATCHED_ON_APPEND = (
    *("schema", "columns", "null", "decimal", "date_order", "encoding"),
    *("quote", "escape", "rows_at"),
)


@dataclass(frozen=True)
class Intake:
    attempt: Attempt | None  # None where the job only reads
    inputs: Inputs
    bytes: int = 0
    warnings: tuple[str, ...] = ()
    previous_schema: Schema | None = None  # of the dataset that is appended to
    previous_rows: int = 0
    done: bool = False  # the output already holds this job's result

    def unless_over(self, work: Callable[[], list[T]]) -> list[T]:
        """For steps that only read: spooled inputs vanish when a twin commits."""
        try:
            return work()
        except StorageError:
            if self.attempt and self.attempt.has_won():
                return []
            raise


class Listing:
    """Input files, kept on disk between two passes: there may be 90 million."""

    def __init__(self, inputs: Iterable[InputFile]) -> None:
        self._spool = tempfile.SpooledTemporaryFile(8 << 20)  # noqa: SIM115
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
        self._spool.seek(0)
        for line in self._spool:
            for url, size, version, format, name, split, table, alias in json.loads(line):
                file = storage.FileInfo(url, size, version)
                yield InputFile(file, format, name, split, table, alias and tuple(alias))

    def write(self, store: Store, url: str) -> None:
        with store.create(url) as out, gzip.GzipFile("", "wb", 1, out, mtime=0) as packed:
            remaining = iter(self)
            while chunk := list(islice(remaining, _CHUNK)):
                packed.write("".join(json.dumps(each.identity) + "\n" for each in chunk).encode())

    def groups(self) -> Iterator[Group]:
        return group_inputs(self, piece_bytes_for(self.bytes))


def _flat(each: InputFile) -> tuple[object, ...]:
    file = each.file
    return file.url, file.size, file.version, *msgspec.structs.astuple(each)[1:]


def _identities(store: Store, url: str) -> Iterator[Identity]:
    with store.open(url) as file:
        try:
            for line in gzip.GzipFile(fileobj=file.stream()):
                name, size, version = json.loads(line)
                yield name, size, version
        except (OSError, EOFError, ValueError, TypeError):
            raise DataError(f"{shown(url)}: this list of inputs is damaged. Restore it.") from None


def _hashes(texts: Iterable[str]) -> np.ndarray:
    digests = (hashlib.blake2b(t.encode(errors="surrogateescape"), digest_size=12) for t in texts)
    return np.frombuffer(b"".join(digest.digest() for digest in digests), "S12")


def _unseen(
    inputs: Iterable[InputFile], store: Store, output: str, manifest: Manifest
) -> Iterator[InputFile]:
    """The inputs that the dataset does not hold yet. They are compared by hash, to save memory."""

    def read_seen() -> Iterator[Identity]:
        for path in manifest.inputs.lists:
            yield from _identities(store, locate_file(output, path))

    seen = read_seen()
    url_bytes, whole_bytes, like_bytes = bytearray(), bytearray(), bytearray()
    while known := list(islice(seen, _CHUNK)):
        url_bytes += _hashes(identity[0] for identity in known).tobytes()
        whole_bytes += _hashes(map(repr, known)).tobytes()
        like_bytes += _hashes(map(likeness, known)).tobytes()
    urls, wholes, likes = (np.frombuffer(b, "S12") for b in (url_bytes, whole_bytes, like_bytes))
    for hashes in (urls, wholes, likes):
        hashes.sort()
    listed = np.zeros(len(urls), bool)  # the seen files that are among the inputs
    suspects: list[storage.FileInfo] = []

    def among(sorted_hashes: np.ndarray, texts: Iterable[str]) -> list[bool]:
        hashes = _hashes(texts)
        found = sorted_hashes.searchsorted(hashes, "right") > sorted_hashes.searchsorted(hashes)
        return list(found)

    remaining = iter(inputs)
    while chunk := list(islice(remaining, _CHUNK)):
        named = among(urls, (each.identity[0] for each in chunk))
        same = among(wholes, (repr(each.identity) for each in chunk))
        alike = among(likes, (likeness(each.identity) for each in chunk))
        listed[urls.searchsorted(_hashes(each.identity[0] for each in chunk))[named]] = True
        for each, is_named, is_same, is_alike in zip(chunk, named, same, alike, strict=True):
            if not is_named:
                # A folder that has moved shows in its first files, so the rest need not be held.
                if is_alike and not each.alias and len(suspects) < _MOST_RECHECKED:
                    suspects.append(each.file)
                yield each
            elif not is_same:
                raise ChangedError(
                    f"{shown(each.file.url)}: this file has changed since it was converted, and an "
                    "append keeps the old records. Convert all inputs again with --overwrite."
                )
    if suspects:
        refuse_moved(
            suspects, read_seen(), lambda url: listed[urls.searchsorted(_hashes([url]))[0]], store
        )


def find_inputs(
    paths: Sequence[str], output: str | None, recipe: Recipe, warnings: list[str]
) -> Iterator[InputFile]:
    return list_inputs(recipe.store, paths, recipe.options.format, output, warnings)


def _with_zipped(
    inputs: Iterable[InputFile], output: str | None, recipe: Recipe, warnings: list[str]
) -> Iterator[InputFile]:
    for each in inputs:
        recipe.monitor.advance("list", 1)
        yield each
    for table, path in enumerate(recipe.zipped, 1):
        for each in list_inputs(recipe.store, [path], None, output, warnings):
            yield msgspec.structs.replace(each, table=table)


def take_in(
    inputs: Iterable[InputFile],
    output: str | None,
    recipe: Recipe,
    warnings: list[str],
    dry_run: bool = False,
) -> tuple[Intake, Iterable[Group]]:
    """`warnings` grows while `inputs` is read. A dry run, or one with no output, writes nothing."""
    store, options = recipe.store, recipe.options
    manifest, token = commit.read_current(store, output) if output else (None, None)
    inputs = _with_zipped(inputs, output, recipe, warnings)
    previous = manifest if options.append else None
    if output and previous:
        _check_appendable(previous, output, recipe)
        warnings += _changed_options(previous, recipe)
        inputs = _unseen(inputs, store, output, previous)
    try:
        listing = Listing(inputs)
    except NotFoundError:  # an overwrite removes the lists that an append reads
        if output and commit.read_current(store, output)[1] != token:
            raise commit.overtaken(output) from None
        raise
    warnings += _idle_options(listing.formats, previous, recipe)
    described = Inputs(listing.count, listing.digest, 0, ())
    intake = Intake(None, described, listing.bytes, tuple(warnings))
    if previous:
        intake = replace(
            intake, previous_schema=previous.schema, previous_rows=previous.inputs.rows
        )
    if output is None or dry_run:
        return intake, listing.groups()

    # Appending some files is another job than overwriting with the same ones.
    job = commit.digest_of(recipe.digest, listing.digest, previous.commit if previous else "")
    if manifest and (not listing.count if previous else is_finished(manifest, job, output, recipe)):
        commit.clean_up(store, output, manifest)
        recipe.monitor.facts["unchanged"] = True
        return replace(intake, done=True), ()
    attempt = begin(output, job, manifest, token, recipe)
    path = inputs_path(attempt.commit)
    with attempt.unless_won():
        listing.write(store, attempt.staged(path))
    intake = replace(
        intake, attempt=attempt, inputs=msgspec.structs.replace(described, lists=(path,))
    )
    return intake, listing.groups()


def _check_appendable(manifest: Manifest, output: str, recipe: Recipe) -> None:
    if manifest.options.get("adopted"):
        raise UsageError(f"{shown(output)} holds adopted files. Add yours, and run tfshard index.")
    before, now = manifest.options, recipe.options.recorded()
    differing = [name for name in _KEPT_ON_APPEND if before.get(name) != now.get(name)]
    # A path would pass for a file's bytes. Only a column that is new may be newly embedded.
    embedded, embeds = set(before.get("embed", ())), set(recipe.options.embed)
    if embedded - embeds or (embeds - embedded) & set(manifest.schema.names):
        differing.append("embed")
    if differing:
        name = differing[0]
        raise UsageError(
            f"{shown(output)} was written {_spelt(name, before)}, and this append is "
            f"{_spelt(name, now)}. Append to it in the same way, or convert all inputs again "
            "with --overwrite."
        )


def _changed_options(manifest: Manifest, recipe: Recipe) -> list[str]:
    before, now = manifest.options, recipe.options.recorded()
    return [
        f"the records before these were written {_spelt(name, before)}, and these "
        f"{_spelt(name, now)}. If that is a mistake, convert all inputs again with --overwrite."
        for name in _WATCHED_ON_APPEND
        if name in before and before[name] != now.get(name)
    ]


def _idle_options(formats: set[str], previous: Manifest | None, recipe: Recipe) -> list[str]:
    """Or the -999 of `--null -999` would stay in a Parquet column unnoticed."""
    before, now = previous.options if previous else {}, recipe.options.recorded()
    return [
        f"{flag_name(name)} had no effect: it is for {' or '.join(map(str.upper, heeding))} only."
        for name, heeding in TEXT_OPTION_FORMATS.items()
        # An append is told to repeat the dataset's options.
        if now.get(name) not in (None, before.get(name)) and formats.isdisjoint(heeding)
    ]


def _spelt(name: str, options: dict[str, Any]) -> str:
    flag, value = flag_name(name), options.get(name)
    if value is None:
        return f"without {flag}"
    if isinstance(value, dict):
        value = [f"{split}={share}" for split, share in value.items()]
    if isinstance(value, list):
        value = (f" {flag} " if Options.declared()[name].repeats else ",").join(value)
    return f"with {flag} {value}"


def is_finished(
    manifest: Manifest, job: str, output: str, recipe: Recipe, quick: bool = False
) -> bool:
    """Whether the output is this job's result, and still whole."""
    if manifest.job != job:
        return False
    # Someone who asks to overwrite a dataset with itself may have found it damaged.
    thorough = recipe.options.overwrite and storage.is_local(output) and not quick
    problems = verify(output, recipe.storage_options, quick=not thorough).problems
    if problems and not recipe.options.overwrite:
        raise DataError(f"{problems[0]}\nAdd --overwrite to write the dataset again.")
    return not problems


def begin(
    output: str,
    job: str,
    manifest: Manifest | None,
    token: str | None,
    recipe: Recipe,
    adopting: bool = False,
) -> Attempt:
    """Refuses an output that may not be written, and claims one that may.

    `adopting` is for `index`, which writes beside other files and has no --append.
    """
    store, options = recipe.store, recipe.options
    if manifest and not (options.overwrite or options.append):
        or_append = "" if adopting else " or --append to add new inputs to it"
        raise ConflictError(
            f"{shown(output)} holds a dataset made from other inputs or options. Add --overwrite "
            f"to replace it{or_append}, or give another output."
        )
    if manifest and not store.can_swap(output):
        raise UsageError(
            f"{shown(output)}: this store cannot replace a manifest safely, so --overwrite and "
            "--append are refused. Give another output."
        )
    if manifest is None:
        if store.stat(output):
            raise ConflictError(f"{shown(output)} is a file. The output must be a folder.")
        others = [] if adopting else commit.foreign_files(store, output)
        # A twin may have committed since the manifest was read; then its files are no obstacle.
        if others and not options.overwrite and commit.read_current(store, output)[0] is None:
            raise ConflictError(
                f"{shown(output)} holds other files, such as {quoted(others[0])}. Give an empty "
                "folder, or add --overwrite to write beside them; they are not removed."
            )
    else:
        commit.clean_up(store, output, manifest)
    # Runs are reused only by the same code, since another version may encode other bytes.
    name = commit.commit_after(manifest, job, VERSION, pa.__version__)
    replaced = commit.commits_of(manifest) if manifest and options.overwrite else ()
    attempt = Attempt(store, output, name, job, token, tuple(replaced))
    recipe.monitor.facts["attempt"] = attempt
    attempt.claim()
    return attempt


def check_unchanged(intake: Intake) -> None:
    """An input is pinned while it is read. This finds one that changed afterwards."""
    attempt = intake.attempt
    if attempt is None or intake.inputs.count > _MOST_RECHECKED:
        return
    path = intake.inputs.lists[0]
    try:
        listed = list(_identities(attempt.store, attempt.staged(path)))
    except NotFoundError:  # a twin's commit has moved it
        listed = list(_identities(attempt.store, attempt.final(path)))
    # Spooled data has no URL, and one that lost its credentials here cannot be opened.
    known = {url: (size, version) for url, size, version in listed if can_revisit(url)}
    for url, file in stat_all(attempt.store, known):
        if file is None or (file.size, file.version) != known[url]:
            raise ChangedError(f"{shown(url)}: it changed while the job ran. Run the job again.")
