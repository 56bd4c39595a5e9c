"""Writes and reads the digests that --dedup saves where the records do not hold their keys."""

import numpy as np

from tfshard.codec import crc32c
from tfshard.codec.digests import DIGEST_BYTES, Digests
from tfshard.errors import DataError, NotFoundError
from tfshard.format.manifest import KeyFile
from tfshard.storage import FileInfo, Store
from tfshard.storage.urls import display_url

_ADVICE = "Restore it, or convert all inputs again with --overwrite."


def write_key_file(store: Store, url: str, path: str, digests: Digests) -> KeyFile:
    """Writes distinct digests in rising order, which does not depend on how they were staged."""
    order = digests[:, 0].argsort()
    if not np.diff(digests[order, 0]).all():
        order = np.lexsort(digests.T[::-1])
    data = digests.take(order, axis=0).reshape(-1).view(np.uint8).data
    store.write_bytes(url, data)
    return KeyFile(path, len(digests), crc32c(data))


def find_key_file(store: Store, url: str, file: KeyFile) -> FileInfo:
    """Returns a file that has its size, or raises an error that names it."""
    found = store.stat(url)
    if found is None:
        raise NotFoundError(
            f"{display_url(url)}: the manifest names this file, but it is missing. {_ADVICE}"
        )
    if found.size != file.count * DIGEST_BYTES:
        raise _damaged(url)
    return found


def read_key_file(store: Store, url: str, file: KeyFile) -> Digests:
    """Returns a file's digests, once they have passed its checksum."""
    data = store.read_bytes(find_key_file(store, url, file))
    if crc32c(data) != file.crc32c:
        raise _damaged(url)
    return np.frombuffer(data, np.uint64).reshape(-1, 2)


def _damaged(url: str) -> DataError:
    return DataError(f"{display_url(url)}: this file of --dedup's keys is damaged. {_ADVICE}")
