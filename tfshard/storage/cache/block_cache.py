"""A cache folder as one process sees it. No trouble with its disk ever fails a read."""

import math
import os
import threading
import time
import warnings
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import NamedTuple

from tfshard.storage.cache.block_files import BlockFiles, private_folder
from tfshard.storage.cache.ledger import Ledger
from tfshard.storage.cache.locks import runs_of, try_locks
from tfshard.storage.urls import display_url

_PAUSE_SECONDS = 60.0  # after a failure, before anything is stored again


class CacheSettings(NamedTuple):
    """What a Dataset takes along to other processes."""

    folder: str  # the user's, as an absolute path without links
    size: int
    user: int  # a random number that stands for the Dataset, wherever it is read


class BlockCache:
    """Reads and stores blocks by their keys. Any number of threads may use it."""

    def __init__(self, folder: str) -> None:
        self._above = folder
        self._folder = os.path.join(folder, f"_tfshard-cache-{os.geteuid()}")
        self._files = BlockFiles(self._folder)
        self._ledger: Ledger | None = None
        self._opening = threading.Lock()
        self._warning = threading.Lock()  # taken for good by the thread that gives it
        self._paused_until = -math.inf
        self._shrunk_to: float = math.inf

    @property
    def is_storing(self) -> bool:
        return time.monotonic() >= self._paused_until

    def prepare(self, settings: CacheSettings) -> None:
        """Makes the folder, and brings it within a size that this process has not given before."""
        if settings.size < self._shrunk_to and self.is_storing:
            with self._pausing_on_failure():
                self._current_ledger().shrink(settings.size, settings.user)
                self._shrunk_to = settings.size

    def read(self, key: bytes, spans: Sequence[range], user: int) -> list[memoryview] | None:
        """Returns ranges of a block, or None if it has to be fetched."""
        if (found := self._files.read(key, spans)) is None:
            return None
        with suppress(OSError):  # a disk that cannot be written still serves what it has
            if (ledger := self._ledger) and not ledger.note_use(key, found.slot, user):
                return None
        return found.parts

    def add(self, key: bytes, data: memoryview, settings: CacheSettings) -> None:
        if self.is_storing:
            with self._pausing_on_failure():
                self._current_ledger().add(key, data, settings.user, settings.size)

    def remove(self, keys: list[bytes]) -> None:
        with self._pausing_on_failure():
            self._current_ledger().remove(keys)

    @contextmanager
    def claiming(self, numbers: list[int]) -> Iterator[list[int]]:
        """Holds and gives those of the ascending lock numbers that nobody else is fetching."""
        with ExitStack() as held:
            with self._pausing_on_failure():
                ledger = self._current_ledger()  # this name keeps its descriptor open
                numbers = held.enter_context(try_locks(ledger.descriptor, runs_of(numbers)))
            yield numbers

    def _current_ledger(self) -> Ledger:
        """Returns the ledger, which is a new one if the folder has been removed."""
        with self._opening:
            with suppress(FileNotFoundError):
                found = os.lstat(f"{self._folder}/ledger")
                if self._ledger and os.path.samestat(found, os.fstat(self._ledger.descriptor)):
                    return self._ledger
            self._ledger = None
            os.makedirs(self._above, exist_ok=True)
            with private_folder(self._folder) as above:
                flags = os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW
                self._ledger = Ledger(os.open("ledger", flags, 0o600, dir_fd=above), self._files)
            return self._ledger

    @contextmanager
    def _pausing_on_failure(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            if isinstance(error, FileNotFoundError) and self._shrunk_to < math.inf:
                return  # the folder, which did work, is being removed. The next call makes it anew.
            self._paused_until = time.monotonic() + _PAUSE_SECONDS
            if self._warning.acquire(blocking=False):
                warnings.warn(
                    f"{display_url(self._above)}: cannot write to the cache: {error.strerror}. "
                    "Reading goes on, and what is not cached comes from the bucket. Free some "
                    "space, or choose another folder or a smaller cache_size.",
                    stacklevel=1,
                )


# By process: a forked child must not use its parent's, whose locks other threads may have held.
# It keeps them all the same, as closing a ledger would end the child's own locks on that file.
_caches: dict[tuple[int, str], BlockCache] = {}


def block_cache(folder: str) -> BlockCache:
    """Returns this process's one BlockCache for a folder."""
    key = os.getpid(), folder
    return _caches.get(key) or _caches.setdefault(key, BlockCache(folder))
