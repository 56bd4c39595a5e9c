"""Turns `tfshard.open`'s cache arguments into a Store."""

import os
import warnings
from collections.abc import Mapping
from typing import Any

from tfshard.errors import UsageError, quoted
from tfshard.storage import Store, is_local, normalize
from tfshard.storage.urls import display_url

_SMALLEST_SIZE = 350_000  # one block and the folders


def reading_store(
    storage_options: Mapping[str, Any] | None,
    cache: str | os.PathLike[str] | None,
    cache_size: int | str | None,
) -> Store:
    """Returns the Store through which a Dataset reads."""
    if cache is None and cache_size is None:
        return Store(storage_options)
    if cache is None:
        raise UsageError(
            'cache_size needs a folder to apply to. Add one, as in cache="/scratch/x".'
        )
    folder = _checked_folder(cache)
    if cache_size is None:
        raise UsageError(
            'cache needs a limit, or it could fill the disk. Add one, as in cache_size="200GB".'
        )
    size = _checked_size(cache_size)
    if size < _SMALLEST_SIZE:
        warnings.warn(
            f"cache_size is {size:,} bytes, and a cache needs {_SMALLEST_SIZE:,} or more, so "
            'nothing is cached. Give a size with its unit, such as "200GB".',
            stacklevel=3,
        )
        return Store(storage_options)

    from tfshard.storage.cache.block_cache import CacheSettings
    from tfshard.storage.cache.caching_store import CachingStore

    settings = CacheSettings(folder, size, user=int.from_bytes(os.urandom(8)))
    return CachingStore(storage_options, settings, bypass=False)


def _checked_folder(cache: str | os.PathLike[str]) -> str:
    """Returns the folder's one absolute name, which no later change of directory affects."""
    try:
        folder = normalize(cache)
    except UsageError as error:
        raise UsageError(f"cache: {error}") from None
    if not is_local(folder):
        raise UsageError(f"cache: expected a folder on a local disk, found {display_url(folder)}.")
    if os.path.exists(folder) and not os.path.isdir(folder):
        raise UsageError(f"cache: expected a folder, found the file {display_url(folder)}.")
    return os.path.realpath(folder)


def _checked_size(cache_size: int | str) -> int:
    from tfshard.option_values import parse_size

    try:
        return parse_size(cache_size)
    except ValueError as error:
        raise UsageError(f"cache_size: expected {error}, found {quoted(cache_size)}.") from None
