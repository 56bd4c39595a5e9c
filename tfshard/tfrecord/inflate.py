"""Inflates a gzip or zlib file, however many members or streams it has."""

import zlib
from collections.abc import Generator, Iterator
from typing import Any, NamedTuple

from tfshard.codec.compression import InflateError
from tfshard.format.manifest import Compression
from tfshard.storage import File
from tfshard.tfrecord.sniff import WINDOW_BITS

_STEP_BYTES = 64 << 10  # of input for one call
_OUTPUT_BYTES = 1 << 20  # of output from one call, whatever the ratio


class _Rejection(NamedTuple):
    """Where the library refused its input.

    It is not an exception: at exit, an open generator may no longer find the class to catch.
    """

    position: int  # in the file
    inflated: int  # bytes before that


def inflate(file: File, compression: Compression, read_bytes: int = 4 << 20) -> Iterator[bytes]:
    """Yields chunks of bounded size. Raises InflateError, after all that precedes the damage."""
    from isal import isal_zlib

    steps = _steps(file, read_bytes, file.size)
    rejection = yield from _inflate(isal_zlib, file, compression, steps, skip=0)
    if rejection:
        # The call that failed took its output with it. Going over that step again, a byte at a
        # time, recovers the last intact records and finds the place.
        steps = _steps(file, read_bytes, rejection.position)
        rejection = yield from _inflate(zlib, file, compression, steps, skip=rejection.inflated)
    if rejection:
        raise InflateError(
            f"the {compression} data is damaged at or before byte {rejection.position:,} of the "
            "file"
        )


def _steps(file: File, read_bytes: int, suspect: int) -> Iterator[tuple[int, bytes]]:
    """Yields the file's bytes with their positions; singly for a step's length from `suspect`."""
    for start in range(0, file.size, read_bytes):
        data, at = file.read(start, start + read_bytes), 0
        while at < len(data):
            ahead = suspect - (start + at)
            size = 1 if -_STEP_BYTES < ahead <= 0 else _STEP_BYTES
            size = min(size, ahead) if ahead > 0 else size
            yield start + at, data[at : at + size]
            at += size


def _inflate(
    library: Any,
    file: File,
    compression: Compression,
    steps: Iterator[tuple[int, bytes]],
    skip: int,
) -> Generator[bytes, None, _Rejection | None]:
    """Yields what the steps inflate to, without the first `skip` bytes."""
    inflater = None  # between members
    inflated = 0
    for position, data in steps:
        end, full = position + len(data), False
        while data or full:
            if inflater is None:
                data = data.lstrip(b"\0")  # tapes and archives pad a file with zeros
                if not data:
                    break
                inflater = library.decompressobj(WINDOW_BITS[compression])
            try:
                chunk = inflater.decompress(data, _OUTPUT_BYTES)
            except library.error:
                return _Rejection(max(position, end - len(data)), inflated)
            if wanted := chunk[max(0, skip - inflated) :]:
                yield wanted
            inflated += len(chunk)
            if inflater.eof:
                data, full, inflater = inflater.unused_data, False, None
            else:
                data, full = inflater.unconsumed_tail, len(chunk) == _OUTPUT_BYTES
    if inflater is not None:
        raise InflateError(
            f"the file is cut short: its {compression} data stops after {file.size:,} bytes, "
            "without an end marker"
        )
    return None
