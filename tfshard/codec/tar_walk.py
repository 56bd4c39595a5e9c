"""Walks a tar archive's headers in the core, and groups its members into WebDataset's samples."""

from enum import IntEnum
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tfshard.codec import _core

# These and the two enumerations are as in core/tar_*.h.
BLOCK_BYTES = 512
MOST_FIELDS = 1000
NO_END = 1 << 60

# `field` is a place in TarStep.fields. `key_size` is 0, but for the first member of a sample.
MEMBER = np.dtype([(name, np.int64) for name in ("data", "size", "field", "kind", "key_size")])
Members = NDArray[np.void]


class MemberKind(IntEnum):
    FILE = 0
    HARD_LINK = 1
    SPARSE_FILE = 2


class TarStatus(IntEnum):
    """Why a step has ended."""

    GOES_ON = 0
    AT_LIMIT = 1
    END = 2
    NEEDS_BYTES = 3
    CUT = 4
    BAD_HEADER = 5
    LARGE_SAMPLE = 6
    MANY_FIELDS = 7


class TarWindow(NamedTuple):
    """The bytes that a step can see: all of an open local file, or else `data`."""

    fd: int  # or -1
    data: bytes
    start: int  # of `data` in the archive
    archive_size: int  # NO_END, until it is known


class TarPlace(NamedTuple):
    """Where a walk stands. At a sample's start, the position is all that it needs."""

    position: int
    sample_bytes: int = 0
    is_ended: int = 0  # the last block was one of the zeros that end an archive
    key: bytes = b""  # of the sample that may go on


class TarStep(NamedTuple):
    """Some consecutive members. Its first and last sample may have others in other steps."""

    status: TarStatus
    place: TarPlace
    wanted: int  # how far the window has to reach, if it NEEDS_BYTES
    members: Members
    keys: bytes  # of the samples that start in it, one after another
    fields: list[bytes]
    fieldless: bytes  # the first file that it passed over for its name, if any
    symbolic_link: bytes  # likewise
    last_name: bytes  # of the member that it read last


def walk_tar(window: TarWindow, place: TarPlace, limit: int, needs_data: bool) -> TarStep:
    """Takes one step, at most to the first sample that starts at or after `limit`.

    With `needs_data`, the window holds the bytes of each member that it gives. Raises OSError.
    """
    status, after, wanted, members, keys, fields, fieldless, link, last = _core.walk_tar(
        window, place, limit, needs_data
    )
    table = np.frombuffer(members, MEMBER)
    return TarStep(
        TarStatus(status), TarPlace(*after), wanted, table, keys, fields, fieldless, link, last
    )


def find_tar_header(blocks: bytes) -> int | None:
    """Returns the offset of the first block that has a tar header's checksum."""
    offset = _core.find_tar_header(blocks)
    return None if offset < 0 else offset
