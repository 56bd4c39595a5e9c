"""Walks the samples of a tar archive, from a start that is known or guessed."""

from collections.abc import Iterator

import numpy as np

from tfshard.codec.tar_walk import (
    BLOCK_BYTES,
    MOST_FIELDS,
    TarPlace,
    TarStatus,
    TarStep,
    find_tar_header,
)
from tfshard.errors import DataError, quoted
from tfshard.sources.tar.contents import TarContents, open_contents
from tfshard.storage import File
from tfshard.storage.urls import display_url

UNPACK_ADVICE = "unpack it with tar -xf, and convert the folder"

_FIRST_LOOK_BACK_BYTES = 256 << 10
_MOST_LOOK_BACK_BYTES = 16 << 20


def walk_samples(
    contents: TarContents, start: int, limit: int, needs_data: bool = False
) -> Iterator[TarStep]:
    """Yields the steps over the samples that start before `limit`. Raises DataError for damage.

    The last step stands at the next sample, or at the archive's end.
    """
    place = TarPlace(start)
    while True:
        step = contents.step(place, limit, needs_data)
        if step.status > TarStatus.NEEDS_BYTES:
            contents.file.check()  # a file that was replaced meanwhile looks damaged too
            raise _error(contents.file, step)
        yield step
        if step.status in (TarStatus.AT_LIMIT, TarStatus.END):
            return
        place = step.place


def guess_sample_start(file: File, position: int, partition_bytes: int) -> int:
    """Returns where the first sample from `position` on starts, or raises DataError.

    It walks from a header somewhat before. The guess is wrong if that is one of an archive inside
    a member, or if the sample that spans `position` is very large.
    """
    back, most = _FIRST_LOOK_BACK_BYTES, min(partition_bytes // 4, _MOST_LOOK_BACK_BYTES)
    while True:
        first = max(position - back, 0) // BLOCK_BYTES * BLOCK_BYTES
        is_last_try = back >= most or not first
        if (offset := find_tar_header(file.read(first, position + BLOCK_BYTES))) is not None:
            samples = 0
            with open_contents(file, None, position) as contents:
                for step in walk_samples(contents, first + offset, position):
                    samples += int(np.count_nonzero(step.members["key_size"]))
            # The first member's true name may be in a header that lies further back.
            if samples > 1 or is_last_try:
                return step.place.position
        elif is_last_try:
            raise DataError(f"{display_url(file.url)}: no tar header is near byte {position:,}.")
        back *= 4


def too_many_fields(url: str, name: str | bytes) -> DataError:
    """Returns the error for an input past MOST_FIELDS. `name` is a member or a field of it."""
    return DataError(
        f"{display_url(url)}: with {quoted(name)}, the samples have more than {MOST_FIELDS:,} "
        "different fields. WebDataset takes all that follows the first dot of a file's name as "
        f"its field. Rename the files, or if this is no WebDataset, {UNPACK_ADVICE}."
    )


def _error(file: File, step: TarStep) -> DataError:
    url, place = display_url(file.url), step.place
    if step.status is TarStatus.MANY_FIELDS:
        return too_many_fields(file.url, step.last_name)
    if step.status is TarStatus.LARGE_SAMPLE:
        return DataError(
            f"{url}, member {quoted(step.last_name)}: its sample is too large for a record, whose "
            f"limit is 2 GiB. Leave it out, or if this is no WebDataset, {UNPACK_ADVICE}."
        )
    after = f", after sample {quoted(place.key)}" if place.key else ""
    if step.status is TarStatus.CUT:
        problem = "the archive is cut short. Copy or write it again, and close its writer"
    elif not place.position:
        problem = "expected a tar header. If this is no tar archive, name its --format"
    elif place.is_ended:
        problem = "the archive has ended, but other data follows. Copy or write it again"
    else:
        problem = "expected a tar header, found damage. Copy or write the archive again"
    if step.status is TarStatus.CUT and step.last_name:
        return DataError(f"{url}, member {quoted(step.last_name)}: {problem}.")
    return DataError(f"{url}, byte {place.position:,}{after}: {problem}.")
