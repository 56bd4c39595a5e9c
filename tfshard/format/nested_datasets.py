"""Finds the datasets among the files of a folder or glob, whose manifests say what counts."""

from collections.abc import Sequence
from dataclasses import dataclass

from tfshard import storage
from tfshard.errors import DataError, StorageError, quoted
from tfshard.format.manifest import Manifest
from tfshard.format.names import MANIFEST_NAME, STAGING, commit_in_name, is_named_as_our_shard
from tfshard.format.ownership import is_adopted
from tfshard.format.selection import read_manifest
from tfshard.storage import FileInfo, Store
from tfshard.storage.urls import display_url


@dataclass(frozen=True)
class NestedDatasets:
    """Listed files, and the manifests of the datasets that they lie in."""

    files: list[FileInfo]  # without the shards that no commit has made part of their dataset
    manifests: dict[str, Manifest]  # by folder
    warnings: list[str]

    def type_warnings(self, read: Sequence[FileInfo], output: str | None) -> list[str]:
        """Returns a warning if any of these files has declared types, which will go unused."""
        urls = {file.url for file in read}
        typed = [
            folder
            for folder, manifest in self.manifests.items()
            if (not is_adopted(manifest) or "schema" in manifest.options)
            and not (output and storage.real_url(output) == storage.real_url(folder))
            and any(storage.resolve(folder, shard.path) in urls for shard in manifest.shards)
        ]
        return [
            f"The types in the manifest of {display_url(folder)} are not used, so a date or a bool "
            "comes back as an integer. Read that dataset by itself, or merge it by tfshard convert."
            for folder in typed[:1]
        ]

    def unread_warnings(self, format: str, output: str | None = None) -> list[str]:
        """Returns a warning if a listed dataset's shards are of another format, or elsewhere."""
        real_url = storage.real_url_finder()
        named = {storage.parent(f.url) for f in self.files if f.url.endswith("/" + MANIFEST_NAME)}
        targets = {real_url(file.url) for file in self.files} if named else set()

        def is_unread(folder: str, manifest: Manifest) -> bool:
            urls = (real_url(storage.resolve(folder, shard.path)) for shard in manifest.shards)
            return manifest.format != format or (is_adopted(manifest) and targets.isdisjoint(urls))

        unread = [
            folder
            for folder, manifest in self.manifests.items()
            if folder in named and manifest.shards and is_unread(folder, manifest)
            if not (output and storage.real_url(output) == storage.real_url(folder))
        ]
        more = f" and {len(unread) - 1:,} more" if len(unread) > 1 else ""
        return [
            f"Passed over the dataset {display_url(folder)}{more}, whose shards are of another "
            "format or lie elsewhere. To merge such a dataset, name its folder to tfshard convert."
            for folder in unread[:1]
        ]


def find_nested(store: Store, files: Sequence[FileInfo]) -> NestedDatasets:
    """Reads the manifests that are among these files, or beside any that is named as ours."""
    by_folder: dict[str, list[str]] = {}
    for file in files:
        if (name := storage.basename(file.url)) == MANIFEST_NAME or is_named_as_our_shard(name):
            by_folder.setdefault(storage.parent(file.url), []).append(name)
    manifests, warnings = {}, []
    strays: set[str] = set()
    for folder, names in by_folder.items():
        if manifest := read_neighbouring_manifest(store, folder):
            manifests[folder] = manifest
            known = {MANIFEST_NAME, *(shard.path for shard in manifest.shards)}
            # Where nothing else of the dataset is matched, these very files are meant.
            if is_adopted(manifest) or known.isdisjoint(names):
                continue
            left, why = [name for name in names if name not in known], "is not in its manifest"
        else:
            claimed = set(store.names(storage.join(folder, STAGING))[1])
            left = [name for name in names if commit_in_name(name) in claimed]
            why = "belongs to a job that has not finished"
        strays.update(storage.join(folder, name) for name in left)
        if left:
            more = f" and {len(left) - 1:,} more" if len(left) > 1 else ""
            warnings.append(
                f"Passed over what {why} in {display_url(folder)}: {quoted(left[0], 200)}{more}."
            )
    return NestedDatasets([file for file in files if file.url not in strays], manifests, warnings)


def read_neighbouring_manifest(store: Store, folder: str) -> Manifest | None:
    """Returns a folder's manifest, or None if it is unreadable: the user did not name it."""
    try:
        return read_manifest(store, folder)
    except (DataError, StorageError):
        return None
