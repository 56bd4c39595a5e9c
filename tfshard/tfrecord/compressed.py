"""Reads ranges of a compressed shard's records: from flush points, or else from its start.

Ranges are in ascending order and do not overlap.
"""

import threading
import warnings
from collections.abc import Callable, Iterator

import numpy as np

from tfshard.codec.buffers import Bytes, Offsets, allocate, offsets_from
from tfshard.codec.compression import InflateError, inflate
from tfshard.format.index import POINT, BadIndexError, IndexHeader
from tfshard.format.manifest import Compression
from tfshard.storage import File
from tfshard.storage.urls import display_url
from tfshard.tfrecord import inflate as whole_file
from tfshard.tfrecord.open_files import gather

_INTERVALS_AT_ONCE = 512
_MAX_CURSORS = 16


class UnreadableError(Exception):
    """The inflated stream is damaged at `offset`, or somewhat before it."""

    def __init__(self, offset: int, reason: str) -> None:
        super().__init__(offset, reason)
        self.offset = offset
        self.reason = reason


def read_flushed(
    shard: File,
    index: File,
    header: IndexHeader,
    starts: Offsets,
    stops: Offsets,
    out: Bytes,
    targets: Offsets,
) -> None:
    """Inflates only the intervals between flush points that the ranges touch, each one once."""
    width = header.flush_bytes
    # Cut the ranges into parts that each lie within one interval.
    counts = (stops - 1) // width - starts // width + 1
    owners = np.repeat(np.arange(len(starts)), counts)
    intervals = (starts // width - offsets_from(counts)[:-1])[owners] + np.arange(len(owners))
    firsts = np.maximum(starts[owners] - intervals * width, 0)
    lasts = np.minimum(stops[owners] - intervals * width, width)
    places = (targets - starts)[owners] + intervals * width + firsts
    parts = list(zip(firsts.tolist(), lasts.tolist(), places.tolist(), strict=True))

    wanted, cuts = np.unique(intervals, return_index=True)
    bounds, view = [*cuts.tolist(), len(parts)], out.data
    for at, compressed in enumerate(_compressed_intervals(shard, index, header, wanted)):
        within = parts[bounds[at] : bounds[at + 1]]
        try:
            data = memoryview(inflate(compressed, within[-1][1]))
        except InflateError as error:
            raise UnreadableError(int(wanted[at]) * width + within[-1][0], str(error)) from None
        for first, last, place in within:
            view[place : place + last - first] = data[first:last]


def _compressed_intervals(
    shard: File, index: File, header: IndexHeader, wanted: Offsets
) -> Iterator[memoryview]:
    for at in range(0, len(wanted), _INTERVALS_AT_ONCE):
        places = header.points_start + wanted[at : at + _INTERVALS_AT_ONCE] * POINT.itemsize
        pair = 2 * POINT.itemsize
        raw = np.empty(len(places) * pair, np.uint8)
        gather(index, places, places + pair, raw, np.arange(0, len(raw), pair))
        starts, stops = raw.view("<i8").reshape(-1, 2).T
        sound = (starts > 0) & (starts < stops) & (stops <= shard.size)
        if not (sound & (stops - starts <= 2 * header.flush_bytes + 1024)).all():
            raise BadIndexError(f"{display_url(index.url)}: the index's flush points are damaged")
        offsets = offsets_from(stops - starts)
        data = allocate(int(offsets[-1]))
        gather(shard, starts, stops, data, offsets[:-1])
        for start, stop in zip(offsets[:-1].tolist(), offsets[1:].tolist(), strict=True):
            yield data.data[start:stop]


class InflateCursor:
    """Reads ranges of a file without flush points. It only moves forward, and serves one thread."""

    def __init__(self, shard: File, compression: Compression) -> None:
        self._chunks = whole_file.inflate(shard, compression)
        # The last two chunks are kept, for threads that read in nearly the right order.
        self._held, self._newest = memoryview(b""), b""
        self.position = 0  # of the first byte that is held

    def read(self, starts: Offsets, stops: Offsets, out: Bytes, targets: Offsets) -> None:
        view = out.data
        for start, stop, target in np.column_stack([starts, stops, targets]).tolist():
            while start < stop:
                part = self._held[start - self.position : stop - self.position]
                view[target : target + len(part)] = part
                start, target = start + len(part), target + len(part)
                if start < stop:
                    self._advance(start)

    def _advance(self, wanted: int) -> None:
        try:
            chunk = next(self._chunks)
        except StopIteration:
            raise UnreadableError(wanted, "the compressed data ends too early") from None
        except InflateError as error:
            raise UnreadableError(wanted, str(error)) from None
        self.position += len(self._held) - len(self._newest)
        self._held, self._newest = memoryview(self._newest + chunk), chunk


class InflateCursors:
    """Keeps a cursor in each of the most recently read files. Any number of threads may read.

    `on_rewind` is given a file's URL when a read out of order inflates it from its start again.
    """

    def __init__(self, on_rewind: Callable[[str], None] | None = None) -> None:
        self._on_rewind = on_rewind
        self._cursors: dict[str, InflateCursor] = {}
        self._locks: dict[str, threading.Lock] = {}

    def read(
        self,
        file: File,
        compression: Compression,
        starts: Offsets,
        stops: Offsets,
        out: Bytes,
        targets: Offsets,
    ) -> None:
        with self._locks.setdefault(file.url, threading.Lock()):
            # Taken away while in use, so that one that fails is never used again.
            cursor = self._cursors.pop(file.url, None)
            if cursor is None or cursor.position > starts[0]:
                if cursor and starts[0] and self._on_rewind:
                    self._on_rewind(file.url)
                cursor = InflateCursor(file, compression)
            cursor.read(starts, stops, out, targets)
            self._cursors[file.url] = cursor
        for url in list(self._cursors)[:-_MAX_CURSORS]:
            self._cursors.pop(url, None)


class SlowSeekWarning:
    """Warns, once for each dataset, that reading out of order inflates a file from its start."""

    def __init__(self, dataset_url: str) -> None:
        self._dataset_url, self._warned = dataset_url, False

    def warn(self, file_url: str) -> None:
        if not self._warned:
            self._warned = True
            warnings.warn(
                f"{display_url(file_url)} is compressed without flush points, so reading out of "
                "order inflates it from its start. To make that fast, rewrite the dataset with: "
                f"tfshard convert {display_url(self._dataset_url)} -o FOLDER --compression gzip",
                stacklevel=1,
            )
