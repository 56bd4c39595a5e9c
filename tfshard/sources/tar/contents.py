"""Gives the core the bytes of a tar archive, whether it is local, remote or compressed."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import closing, contextmanager

import numpy as np

from tfshard.codec.buffers import Bytes, Offsets, allocate, offsets_from
from tfshard.codec.ranges import gather_buffers, read_ranges
from tfshard.codec.tar_walk import NO_END, TarPlace, TarStatus, TarStep, TarWindow, walk_tar
from tfshard.sources.text.compression import decompress
from tfshard.storage import File
from tfshard.storage.files import changed_error
from tfshard.storage.local_files import storage_error

_INFLATED_BYTES = 1 << 20
_LEAST_REQUEST_BYTES, _MOST_REQUEST_BYTES = 64 << 10, 8 << 20
_LONG_SKIP_BYTES = 1 << 20  # after it, the next member is likely worth skipping too
_SMALL_MEMBER_BYTES = 4 << 10  # to copy these takes less time than a read for each


class TarContents(ABC):
    """An open archive, which one thread walks forwards."""

    def __init__(self, file: File) -> None:
        self.file = file

    @abstractmethod
    def step(self, place: TarPlace, limit: int, needs_data: bool) -> TarStep:
        """Does `walk_tar`. If the step NEEDS_BYTES, the next one has them."""

    @abstractmethod
    def take(self, starts: Offsets, sizes: Offsets, groups: list[Offsets]) -> list[Bytes]:
        """Joins the bytes of each group of members, and forgets those of all steps so far.

        The members are given in order, and a group is some of their places in that order.
        """


@contextmanager
def open_contents(file: File, compression: str | None, stop: int) -> Iterator[TarContents]:
    """Opens an archive that will be read to about `stop`. A compressed one is read whole."""
    if compression:
        with closing(decompress(file, compression, _INFLATED_BYTES)) as chunks:
            yield _CompressedTar(file, chunks)
    else:
        yield _RemoteTar(file, stop) if file.fileno is None else _LocalTar(file, file.fileno)


class _LocalTar(TarContents):
    """The core reads the headers by itself, and large members straight into their columns."""

    def __init__(self, file: File, fd: int) -> None:
        super().__init__(file)
        self._window = TarWindow(fd, b"", 0, file.size)

    def step(self, place: TarPlace, limit: int, needs_data: bool) -> TarStep:
        with self._explaining_errors():
            return walk_tar(self._window, place, limit, False)

    def take(self, starts: Offsets, sizes: Offsets, groups: list[Offsets]) -> list[Bytes]:
        first, stop = int(starts[0]), int(starts[-1] + sizes[-1])
        if stop - first < _SMALL_MEMBER_BYTES * sum(map(len, groups)):
            span = self._read(np.array([first]), np.array([stop - first]))
            owners = np.zeros_like(starts)
            return [_gather((span,), owners[g], starts[g] - first, sizes[g]) for g in groups]
        return [self._read(starts[group], sizes[group]) for group in groups]

    def _read(self, starts: Offsets, sizes: Offsets) -> Bytes:
        offsets = offsets_from(sizes)
        out = allocate(int(offsets[-1]))
        with self._explaining_errors():
            read_ranges(self._window.fd, starts, starts + sizes, out, offsets[:-1])
        return out

    @contextmanager
    def _explaining_errors(self) -> Iterator[None]:
        try:
            yield
        except EOFError:
            raise changed_error(self.file.url) from None
        except OSError as error:
            raise storage_error(error, "read", self.file.url) from error


class _StreamedTar(TarContents):
    """Moves a window along the archive, and keeps the windows that `take` will need."""

    def __init__(self, file: File, size: int) -> None:
        super().__init__(file)
        self._window = TarWindow(-1, b"", 0, size)
        self._kept: dict[int, bytes] = {}  # by their starts

    @abstractmethod
    def _moved(self, start: int, stop: int) -> TarWindow:
        """Returns a window from `start`, which reaches `stop` unless the archive ends before."""

    def step(self, place: TarPlace, limit: int, needs_data: bool) -> TarStep:
        step = walk_tar(self._window, place, limit, needs_data)
        if needs_data and len(step.members):
            self._kept[self._window.start] = self._window.data
        if step.status is TarStatus.NEEDS_BYTES:
            self._window = self._moved(step.place.position, step.wanted)
        return step

    def take(self, starts: Offsets, sizes: Offsets, groups: list[Offsets]) -> list[Bytes]:
        windows = tuple(np.frombuffer(data, np.uint8) for data in self._kept.values())
        firsts, self._kept = np.array(list(self._kept)), {}
        owners = firsts.searchsorted(starts, "right") - 1
        starts = starts - firsts[owners]
        return [_gather(windows, owners[g], starts[g], sizes[g]) for g in groups]


class _RemoteTar(_StreamedTar):
    def __init__(self, file: File, stop: int) -> None:
        super().__init__(file, file.size)
        self._stop = stop

    def _moved(self, start: int, stop: int) -> TarWindow:
        old = self._window
        held, end = old.data[start - old.start :], old.start + len(old.data)
        first = start + len(held)
        ahead = 0 if start - end >= _LONG_SKIP_BYTES else 8 * len(old.data)
        ahead = min(ahead, max(self._stop - first, 0), _MOST_REQUEST_BYTES - _LEAST_REQUEST_BYTES)
        data = self.file.read(first, max(stop, first + ahead) + _LEAST_REQUEST_BYTES)
        return old._replace(data=held + data, start=start)


class _CompressedTar(_StreamedTar):
    def __init__(self, file: File, chunks: Iterator[bytes]) -> None:
        super().__init__(file, NO_END)
        self._chunks, self._end = chunks, 0

    def _moved(self, start: int, stop: int) -> TarWindow:
        parts = [memoryview(self._window.data)[start - self._window.start :]]
        while self._end < stop and (chunk := next(self._chunks, b"")):
            if start < self._end + len(chunk):
                parts.append(memoryview(chunk)[max(start - self._end, 0) :])
            self._end += len(chunk)
        return TarWindow(-1, b"".join(parts), start, self._end if self._end < stop else NO_END)


def _gather(buffers: tuple[Bytes, ...], owners: Offsets, starts: Offsets, sizes: Offsets) -> Bytes:
    out = allocate(int(sizes.sum()))
    gather_buffers(buffers, owners, starts, sizes, out)
    return out
