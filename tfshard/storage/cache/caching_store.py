"""The Store of a Dataset that has a cache."""

import warnings
from collections.abc import Mapping
from functools import partial
from typing import Any

from tfshard.storage.cache.block_cache import CacheSettings, block_cache
from tfshard.storage.cache.cached_file import CachedFile
from tfshard.storage.files import File, FileInfo
from tfshard.storage.remote.backend import RemoteBackend
from tfshard.storage.store import Store
from tfshard.storage.urls import display_url


class CachingStore(Store):
    """Caches the remote files that `open` gives. Manifests and listings do not come that way."""

    def __init__(
        self, storage_options: Mapping[str, Any] | None, settings: CacheSettings, bypass: bool
    ) -> None:
        super().__init__(storage_options)
        self._settings, self._bypass = settings, bypass
        self._has_warned = bypass

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._options, self._settings, self._bypass)

    def bypassing_cache(self) -> Store | None:
        return None if self._bypass else CachingStore(self._options, self._settings, bypass=True)

    def open(self, file: FileInfo | str) -> File:
        backend = self._backend_of(file)
        opened = backend.open(file)
        if not isinstance(backend, RemoteBackend) or not opened.size:
            return opened
        if (origin := backend.origin(opened.info)) is None:
            self._warn_of_version(opened.url)
            return opened
        block_cache(self._settings.folder).prepare(self._settings)
        cached = partial(CachedFile, origin=origin, settings=self._settings, bypass=self._bypass)
        return backend.open_as(cached, opened.info)

    def _warn_of_version(self, url: str) -> None:
        if not self._has_warned:
            self._has_warned = True
            warnings.warn(
                f"{display_url(url)} is not cached, nor are others like it: its store gives no "
                "version that is sure to change with a file's bytes. To read it from the local "
                "disk, copy it there.",
                stacklevel=1,
            )
