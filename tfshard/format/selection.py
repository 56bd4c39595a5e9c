"""Reads a manifest, and selects the shards of it that a path and a split name."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import msgspec

from tfshard.errors import ChangedError, DataError, NotFoundError
from tfshard.format.manifest import Manifest, Shard, decode_manifest
from tfshard.format.names import MANIFEST_NAME
from tfshard.storage import Store, join
from tfshard.storage.urls import display_url


def read_manifest(store: Store, folder: str) -> Manifest | None:
    """Returns a folder's manifest, or None if it has none. Raises DataError for a damaged one."""
    url = join(folder, MANIFEST_NAME)
    try:
        manifest = decode_manifest(store.read_bytes(url), display_url(url))
    except NotFoundError:
        return None
    splits = set(manifest.splits)
    for shard in manifest.shards:
        sized = 0 <= shard.records < 2**44 and 0 <= shard.bytes < 2**60
        if not (sized and 0 <= shard.crc32c < 2**32 and shard.split in splits):
            raise DataError(
                f"{display_url(url)}: the entry for {display_url(shard.path)} is impossible. "
                "Restore the manifest, or convert again into a new folder."
            )
    return manifest


def overwritten_error(folder: str) -> ChangedError:
    return ChangedError(
        f"{display_url(folder)}: the dataset was overwritten or removed after it was opened, or "
        "a job has replaced some of its shards. Open it again."
    )


@dataclass(frozen=True)
class LocatedDataset:
    """A manifest, and those of its shards that a path names."""

    folder: str
    manifest: Manifest
    paths: frozenset[str] | None = None  # None: all
    is_joined: bool = False  # the manifest is made from those of several datasets, and is no file
    notes: tuple[str, ...] = ()

    @property
    def shards(self) -> list[Shard]:
        return [shard for shard in self.manifest.shards if self.includes(shard)]

    def includes(self, shard: Shard) -> bool:
        return self.paths is None or shard.path in self.paths


@dataclass
class ShardSelection:
    """The shards of one split that a Dataset reads.

    It pickles without the manifest, which is read again and must still hold these shards.
    """

    store: Store
    folder: str
    split: str
    positions: Sequence[int]  # among the split's shards, so an append leaves them as they are
    _manifest: Manifest | None
    _digest: str | None = None

    @property
    def manifest(self) -> Manifest:
        if self._manifest is None:
            manifest = read_manifest(self.store, self.folder)
            if manifest is None or _digest(self._pick(manifest)) != self._digest:
                raise overwritten_error(self.folder)
            self._manifest = manifest
        return self._manifest

    @cached_property
    def shards(self) -> tuple[Shard, ...]:
        return self._pick(self.manifest)

    def __reduce__(self) -> tuple[Any, ...]:
        self._digest = self._digest or _digest(self.shards)
        return type(self), (self.store, self.folder, self.split, self.positions, None, self._digest)

    def _pick(self, manifest: Manifest) -> tuple[Shard, ...]:
        shards = [shard for shard in manifest.shards if shard.split == self.split]
        return tuple(shards[at] for at in self.positions if at < len(shards))


class JoinedShardSelection(ShardSelection):
    """Shards of several datasets. It pickles with their joint manifest, which is no file."""

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.store, self.folder, self.split, self.positions, self.manifest)


def _digest(shards: tuple[Shard, ...]) -> str:
    return hashlib.sha256(msgspec.json.encode(shards)).hexdigest()
