"""Starts a job from the parts that its listing tasks have made."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

from tfshard.errors import StorageError
from tfshard.job.context import JobContext
from tfshard.job.file_groups import FileGroup
from tfshard.job.finding_inputs import find_inputs, overwrite_check, own_output
from tfshard.job.input_chunks import InputChunk
from tfshard.job.listing_tasks import ListedPart, Parcel, ParcelGoneError, SavedParcel
from tfshard.job.start import InputList, JobStart, start_job
from tfshard.sources.input_file import InputFile
from tfshard.sources.listing.choosing import NeedsWholeListError
from tfshard.sources.listing.notes import ListingNotes
from tfshard.sources.packed_inputs import unpack
from tfshard.storage import Store
from tfshard.storage.files import UnavailableError
from tfshard.storage.threads import map_concurrently

# Picks among the listed files of a job that only reads, and adds to the warnings.
InputPicker = Callable[[InputList, list[str]], Iterable[InputFile]]
# Streams a job's inputs, and adds to the warnings.
Finder = Callable[[JobContext, list[str]], Iterable[InputFile]]
T = TypeVar("T")

_PARCELS_AHEAD = 8


@dataclass(frozen=True)
class ParcelChunks:
    """The chunks of some parcels, which are read again for each pass."""

    store: Store
    parcels: list[Parcel]

    def __iter__(self) -> Iterator[InputChunk]:
        saved = (parcel for parcel in self.parcels if isinstance(parcel, SavedParcel))
        loaded = map_concurrently(lambda parcel: parcel.load(self.store), saved, _PARCELS_AHEAD)
        for parcel in self.parcels:
            yield from next(loaded) if isinstance(parcel, SavedParcel) else parcel


def start_listed_job(
    parts: Sequence[ListedPart],
    context: JobContext,
    pick: InputPicker | None = None,
) -> tuple[JobStart, Iterable[FileGroup]]:
    """Does what `start_job` does with the inputs in these parts, which may be in any order."""

    def start(find: Finder) -> tuple[JobStart, Iterable[FileGroup]]:
        warnings: list[str] = []
        inputs = find(context, warnings)
        if pick:
            inputs = pick(inputs if isinstance(inputs, InputList) else InputList(inputs), warnings)
        return start_job(inputs, parts[0].setup.output, context, warnings)

    # The groups are read from the Spool later, and the commit clears it away.
    started, groups = use_listing(
        parts, start, find_inputs, keeps_spool=lambda got: got[0].attempt is not None
    )
    return started, _unless_committed(groups, started)


def use_listing(
    parts: Sequence[ListedPart],
    use: Callable[[Finder], T],
    find_again: Callable[..., Iterable[InputFile]],
    keeps_spool: Callable[[T], bool] = lambda _: False,
) -> T:
    """Gives `use` the inputs in these parts, or if that fails, those of one worker's listing."""
    parts = sorted(parts, key=lambda part: part.position)
    output, spool = parts[0].setup.output, parts[0].setup.spool
    is_needed = False
    try:
        try:
            result = use(partial(_merged_inputs, parts))
        except (NeedsWholeListError, ParcelGoneError):
            result = use(partial(find_again, parts[0].paths, output))
        is_needed = keeps_spool(result)
    except UnavailableError:
        is_needed = True  # for the runner's retry of this step
        raise
    finally:
        if spool and not is_needed:
            with suppress(StorageError):
                spool.discard()
    return result


def _merged_inputs(
    parts: Sequence[ListedPart], context: JobContext, warnings: list[str]
) -> Iterable[InputFile]:
    """Returns what `find_inputs` would, and as an InputList if the job takes just those files."""
    store, options, setup = context.store, context.options, parts[0].setup
    packed = [part.packed_notes for part in parts if part.packed_notes is not None]
    if len(packed) < len(parts):
        raise NeedsWholeListError
    own, token = own_output(setup.output, context)
    if token != setup.token:
        raise NeedsWholeListError
    notes: ListingNotes = unpack(packed[0])
    for later in packed[1:]:
        notes.merge(unpack(later))
    listing = InputList.of_chunks(ParcelChunks(store, [p for x in parts for p in x.parcels]))
    found = notes.warnings(store, options.format)
    if check := overwrite_check(parts[0].paths, own, context):
        for each in listing.without_small_files():
            check.add(each)
        found += check.check(notes.skipped())
    if any(part.reads_output for part in parts):
        return _unless_stale(_then_warning(listing, warnings, found), parts[0], context)
    if options.append and own and own.manifest:
        return _then_warning(listing, warnings, found)
    warnings += found
    return listing


def _then_warning(listing: InputList, warnings: list[str], found: list[str]) -> Iterator[InputFile]:
    """Streams the inputs, and then adds their warnings, as a listing does."""
    yield from listing
    warnings += found


def _unless_stale(
    inputs: Iterable[InputFile], part: ListedPart, context: JobContext
) -> Iterator[InputFile]:
    """Streams the inputs of a rewrite in place, unless another job has committed since.

    This runs after the job has read the manifest that it will replace. An older list of the
    dataset's shards would lose the other job's records.
    """
    if own_output(part.setup.output, context)[1] != part.setup.token:
        raise NeedsWholeListError
    yield from inputs


def _unless_committed(groups: Iterable[FileGroup], started: JobStart) -> Iterator[FileGroup]:
    """Streams the groups, but only until a twin's commit takes the Spool away."""
    with started.attempt.suppress_if_committed() if started.attempt else nullcontext():
        yield from groups
