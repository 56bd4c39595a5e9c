"""Looks at or reads many local files in one call, without the GIL.

These report no error. The caller takes a file that they give up on to a Store, which says why.
"""

import os
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tfshard.codec import _core
from tfshard.codec.buffers import Bytes, Offsets

_LINK = -2  # FILES_LINK in files.h


class PathStats(NamedTuple):
    sizes: list[int]  # negative for anything but a regular file
    times: list[int]  # of the last modification, in nanoseconds
    are_links: list[bool]


def stat_paths(paths: Sequence[str]) -> PathStats:
    """Returns what lies at each path. A link is not followed."""
    sizes, times = np.empty((2, len(paths)), np.int64)
    _core.stat_paths(_packed(paths), sizes, times)
    return PathStats(sizes.tolist(), times.tolist(), (sizes == _LINK).tolist())


def read_paths(paths: Sequence[str], versions: Sequence[str], offsets: Offsets, out: Bytes) -> int:
    """Reads each file to its place in `out`, and returns how many it read before the first problem.

    A file must have its FileInfo's version, and the size between its offset and the next.
    """
    try:
        times = np.fromiter(map(int, versions), np.int64, len(versions))
    except (ValueError, OverflowError):  # a time past the year 2262
        return 0
    return _core.read_paths(_packed(paths), offsets, times, out)


def _packed(paths: Sequence[str]) -> bytes:
    return os.fsencode("\0".join([*paths, ""]))
