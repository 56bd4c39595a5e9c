"""Reads and hashes many byte ranges in one call, without the GIL."""

from mmap import mmap
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike, NDArray

from tfshard.codec import _core
from tfshard.codec.buffers import Bytes, byte_ranges, int64s


def read_ranges(
    fd: int, starts: ArrayLike, stops: ArrayLike, out: NDArray[Any], out_starts: ArrayLike
) -> None:
    """Reads each range of a file to its place in `out`. Raises OSError, or EOFError if short."""
    _core.read_ranges(fd, int64s(starts), int64s(stops), out, int64s(out_starts))


def read_files(
    fds: ArrayLike, starts: ArrayLike, stops: ArrayLike, out: NDArray[Any], out_starts: ArrayLike
) -> None:
    """Reads as `read_ranges` does, with a file descriptor for each range."""
    _core.read_files(int64s(fds), int64s(starts), int64s(stops), out, int64s(out_starts))


def gather_mapped(
    maps: tuple[mmap, ...], owners: ArrayLike, starts: ArrayLike, sizes: ArrayLike, out: Bytes
) -> None:
    """Joins ranges of these maps in `out`. Raises OSError where touching one would give SIGBUS."""
    _core.gather_mapped(maps, int64s(owners), int64s(starts), int64s(sizes), out)


def gather_buffers(
    buffers: tuple[Bytes, ...], owners: ArrayLike, starts: ArrayLike, sizes: ArrayLike, out: Bytes
) -> None:
    """Joins ranges of these buffers in `out`. `owners` gives the buffer of each."""
    _core.gather_buffers(buffers, int64s(owners), int64s(starts), int64s(sizes), out)


def hash_bytes(values: pa.Array, seeds: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """Hashes each value: FNV-1a 64 from the offset basis XOR its seed, then splitmix64's finalizer.

    A null hashes as an empty value does.
    """
    hashes = np.array(seeds, np.uint64)
    _core.hash_ranges(*byte_ranges(values), hashes)
    return hashes
