"""Lists a job's inputs in tasks, each of which leaves to later ones what is too much for it.

The first task has all paths, and lists all of a small job. A task gives up if it meets an error, or
something that needs the whole list. One worker then lists the inputs again, and raises any error.
"""

import hashlib
import math
import pickle
import uuid
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import islice

from tfshard import storage
from tfshard.errors import NotFoundError, StorageError, TfshardError
from tfshard.format.commits import digest_of, read_current
from tfshard.format.manifest import Shard
from tfshard.job.context import JobContext
from tfshard.job.finding_inputs import own_output, reporting_progress, split_request, table_request
from tfshard.job.history.input_lists import list_member
from tfshard.job.input_chunks import InputChunk, in_columns
from tfshard.job.spool import Spool
from tfshard.sources.listing.choosing import NeedsWholeListError
from tfshard.sources.listing.inputs import InputLister, ListingPart
from tfshard.sources.packed_inputs import pack
from tfshard.storage import Store
from tfshard.storage.files import UnavailableError
from tfshard.storage.urls import display_url
from tfshard.writer import commit

# For each round: after how many files a task stops, and into how many tasks it cuts what is left
# of each folder. The tasks of the last round never stop.
ROUNDS = ((2_000, 32), (50_000, 128), (math.inf, 0))
MOST_GATHERED_BYTES = 256 << 20  # that one worker takes from Beam
_UNSPOOLED_BYTES = 256 << 10  # of all tasks together, where there is a Spool
_PARCEL_CHUNKS = 64


class ParcelGoneError(StorageError):
    """A commit, or another run of the step that starts the job, has cleared the Spool away."""


@dataclass(frozen=True)
class SavedParcel:
    """Chunks that wait in a file of the Spool."""

    url: str
    sha256: bytes

    @staticmethod
    def save(chunks: list[InputChunk], store: Store, url: str) -> "SavedParcel":
        store.write_bytes(url, data := pickle.dumps(chunks), durable=False)
        return SavedParcel(url, hashlib.sha256(data).digest())

    def load(self, store: Store) -> list[InputChunk]:
        try:
            data = store.read_bytes(self.url)
        except NotFoundError:
            raise ParcelGoneError(
                f"{display_url(self.url)} was removed while the job ran. Run it again."
            ) from None
        # Others may write to the output, so only the very bytes that the job made are unpickled.
        if hashlib.sha256(data).digest() != self.sha256:
            raise StorageError(
                f"{display_url(self.url)}: this staging file is damaged. Run the job again."
            )
        chunks: list[InputChunk] = pickle.loads(data)
        return chunks


Parcel = list[InputChunk] | SavedParcel


@dataclass(frozen=True)
class ListingSetup:
    """What all tasks of a listing share."""

    output: str | None
    token: str | None = None  # of the manifest that the job builds on, as the first task found it
    split_root: str | None = None
    spool: Spool | None = None


@dataclass(frozen=True)
class ListingTask:
    """A part of the inputs that is still to be listed."""

    position: tuple[int, ...]  # in input order. It starts with that of the task that left it.
    part: ListingPart
    setup: ListingSetup
    unspooled_bytes: int = 0  # its share of what may pass through Beam


@dataclass(frozen=True)
class ListedPart:
    """What one task has listed."""

    position: tuple[int, ...]
    setup: ListingSetup
    parcels: list[Parcel]
    packed_notes: bytes | None  # ListingNotes, or None if the task gave up
    reads_output: bool = False  # an input is a shard of the dataset that is overwritten
    paths: Iterable[str] = ()  # all that the user gave; only in the first part

    @property
    def nbytes(self) -> int:
        return len(self.packed_notes or b"") + sum(map(_parcel_bytes, self.parcels))

    def given_up(self) -> "ListedPart":
        return replace(self, parcels=[], packed_notes=None)


def list_first(
    paths: Iterable[str], output: str | None, context: JobContext
) -> list[ListedPart | ListingTask]:
    """Runs the first task."""
    first, *left = run_task(ListingTask((), paths, ListingSetup(output), _UNSPOOLED_BYTES), context)
    assert isinstance(first, ListedPart)
    return [replace(first, paths=paths), *left]


def run_task(task: ListingTask, context: JobContext) -> list[ListedPart | ListingTask]:
    """Returns what a task lists, and the tasks of the next round for what it leaves."""
    try:
        return _run(task, context)
    except UnavailableError:
        raise
    except (TfshardError, NeedsWholeListError):
        return [ListedPart(task.position, task.setup, [], None)]


def _run(task: ListingTask, context: JobContext) -> list[ListedPart | ListingTask]:
    options, setup = context.options, task.setup
    own, token = own_output(setup.output, context)
    if task.position and token != setup.token:
        raise NeedsWholeListError
    work_limit, most_tasks = ROUNDS[len(task.position)]
    asked = table_request(context), split_request(context)
    lister = InputLister(context.store, options.format, own, work_limit, setup.split_root, *asked)
    inputs = reporting_progress(lister.inputs_of(task.part), context)
    shards: list[Shard] = []
    if own and own.manifest and options.overwrite:
        inputs = own.noting_shards(own.refusing_side_files(inputs, is_overwrite=True), shards)
    # Such jobs put their list together anew, from the files that they select or add.
    keeps_list = own and not (context.zipped or (options.extends and own.manifest))
    chunks = (
        InputChunk.of(some, list_member(some, lister.may_have_links) if keeps_list else b"")
        for some in in_columns(inputs)
    )
    parcels = list(_in_parcels(chunks, task))

    left = lister.parts_left(most_tasks) if most_tasks else []
    if not task.position:
        split_root = lister.notes.split_names.root if lister.notes.split_names else None
        spool = _spool_for(setup.output, context) if left and setup.output else None
        setup = ListingSetup(setup.output, token, split_root, spool)
    listed = ListedPart(task.position, setup, parcels, pack(lister.notes), bool(shards))
    share = (task.unspooled_bytes - listed.nbytes) // max(len(left), 1)
    return [
        listed,
        *(ListingTask((*task.position, at), p, setup, share) for at, p in enumerate(left)),
    ]


def _spool_for(output: str, context: JobContext) -> Spool | None:
    """Returns a Spool if the job is sure to write. Any other must leave its output untouched."""
    store, options = context.store, context.options
    manifest, _ = read_current(store, output)
    if manifest:
        job = digest_of(context.digest, manifest.inputs.digest, "", *manifest.deleted)
        may_be_done = manifest.job == job
        writes = options.overwrite and store.can_swap(output) and not may_be_done
    else:
        writes = not store.stat(output) and (
            options.overwrite or not commit.foreign_files(store, output)
        )
    if not writes:
        return None
    spool = Spool.at(store, output)
    context.state.spool = spool
    return spool


def _in_parcels(chunks: Iterator[InputChunk], task: ListingTask) -> Iterator[Parcel]:
    """Yields the chunks in parcels. Those beyond the task's share go into the Spool, if any."""
    spool, size = task.setup.spool, 0
    while parcel := list(islice(chunks, _PARCEL_CHUNKS)):
        size += _parcel_bytes(parcel)
        if spool and size > task.unspooled_bytes:
            yield _save(parcel, spool)
        elif size > MOST_GATHERED_BYTES:
            raise NeedsWholeListError
        else:
            yield parcel


def _save(parcel: list[InputChunk], spool: Spool) -> SavedParcel:
    url = storage.join(spool.attempt.staging, uuid.uuid4().hex)
    saved = SavedParcel.save(parcel, spool.attempt.store, url)
    if spool.is_cleared():  # so nothing else would remove this file
        spool.attempt.discard()
        raise NeedsWholeListError
    return saved


def _parcel_bytes(parcel: Parcel) -> int:
    return len(parcel.url) if isinstance(parcel, SavedParcel) else sum(c.nbytes for c in parcel)


def within_limit(lists: Iterable[list[ListedPart]]) -> list[ListedPart]:
    """Joins lists of parts. Gives up if one of them did, or if they are too much for one worker."""
    parts = [part for some in lists for part in some]
    is_lost = any(part.packed_notes is None for part in parts)
    if is_lost or sum(part.nbytes for part in parts) > MOST_GATHERED_BYTES:
        return [min(parts, key=lambda part: part.position).given_up()]
    return parts
