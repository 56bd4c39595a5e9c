"""Keeps a dataset's files open, and reads many ranges of one at once."""

import resource
from functools import lru_cache

from tfshard.codec import read_ranges
from tfshard.codec.buffers import Bytes, Offsets
from tfshard.errors import StorageError
from tfshard.storage import File, Store, is_local
from tfshard.storage.files import changed_error
from tfshard.storage.urls import display_url

MAX_LOCAL_FILES = 512
_MAX_REMOTE_FILES = 1 << 16  # each is only a name and a version


class OpenFiles:
    """Keeps the most recently used files open. A file closes when its last user lets go of it."""

    def __init__(self, store: Store) -> None:
        allowed = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        share = MAX_LOCAL_FILES if allowed < 0 else min(MAX_LOCAL_FILES, allowed // 8)
        self.most_local = share
        self._local = lru_cache(share)(store.open)
        self._remote = lru_cache(_MAX_REMOTE_FILES)(store.open)

    def get(self, url: str) -> File:
        return self._local(url) if is_local(url) else self._remote(url)


def gather(file: File, starts: Offsets, stops: Offsets, out: Bytes, targets: Offsets) -> None:
    """Reads each range, which lies within the file, to its target in `out`."""
    if file.fileno is None:
        parts = file.read_ranges(starts.tolist(), stops.tolist())
        view = out.data
        for target, part in zip(targets.tolist(), parts, strict=True):
            view[target : target + len(part)] = part
        return
    try:
        read_ranges(file.fileno, starts, stops, out, targets)
    except EOFError:
        raise changed_error(file.url) from None
    except OSError as error:
        raise StorageError(f"{display_url(file.url)}: cannot read: {error.strerror}.") from error
