"""Tells which files of an output tfshard wrote, and so may remove.

A file is ours only if a manifest or a claim lists it as written by us. Those lists are data, so a
path in one must also have a name and a place that we give.
"""

from collections.abc import Collection, Iterable

from tfshard import storage
from tfshard.format.manifest import Manifest
from tfshard.format.names import SIDE_FOLDERS, may_be_ours
from tfshard.storage import Store
from tfshard.storage.urls import display_url


def is_adopted(manifest: Manifest) -> bool:
    """Whether `tfshard index` made this manifest, for files that are not ours."""
    return bool(manifest.options.get("adopted"))


def referenced(manifest: Manifest) -> set[str]:
    """Returns the paths of all files that a dataset needs."""
    shards = (path for shard in manifest.shards for path in (shard.path, shard.index) if path)
    sides = *manifest.inputs.lists, *manifest.bad_rows.files, *manifest.shard_statistics.values()
    keys = manifest.keys.files if manifest.keys else ()
    return {*shards, *sides, *(file.path for file in keys)}


def written(manifest: Manifest) -> set[str]:
    """Returns the paths of the files that tfshard wrote for a dataset."""
    adopted = {shard.path for shard in manifest.shards} if is_adopted(manifest) else set()
    return referenced(manifest) - adopted


def existing(store: Store, output: str, paths: Collection[str]) -> list[str]:
    """Returns the URLs of those of our files that lie in the output itself, not beyond a link."""
    wanted = set(filter(may_be_ours, paths))
    found = []
    for name in {path.rpartition("/")[0] for path in wanted}:
        folder = storage.join(output, name)
        if not (name and storage.is_link(folder)):
            present = (f"{name}/{file}".lstrip("/") for file in store.names(folder)[0])
            found += [storage.join(output, path) for path in present if path in wanted]
    return sorted(found)


def link_warnings(output: str, paths: Iterable[str]) -> list[str]:
    """Returns a warning for each linked folder in which some of these files will be left."""
    names = {path.partition("/")[0] for path in paths}.intersection(SIDE_FOLDERS)
    return [
        f"{display_url(folder)} is a link, and may be another dataset's, so the old files in it "
        "were not removed."
        for folder in (storage.join(output, name) for name in sorted(names))
        if storage.is_link(folder)
    ]
