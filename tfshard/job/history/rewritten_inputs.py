"""Finds an input dataset whose shards were written again after an earlier job had read it."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Literal

from tfshard import storage
from tfshard.format.commits import commits_of, generation_of
from tfshard.format.manifest import Manifest
from tfshard.format.names import commit_in_name, is_revised
from tfshard.format.nested_datasets import read_neighbouring_manifest
from tfshard.sources.input_file import Identity
from tfshard.storage import Store


def changed_datasets(
    store: Store, new_commits: Mapping[str, set[str]], seen: Iterable[Identity]
) -> Iterator[tuple[str, Literal["rewritten", "replaced"]]]:
    """Yields the input datasets whose new shards hold the rows of seen ones, or may hold them.

    `new_commits` are those of the new shards, by real folder. A dataset that was rewritten, whole
    or in part, remembers its commits, and one that was replaced has forgotten them.
    """
    pasts: dict[str, tuple[Manifest, set[str]]] = {}
    for folder, given in new_commits.items():
        manifest = read_neighbouring_manifest(store, folder)
        if manifest and given & _commits_that_replaced_shards(manifest):
            pasts[folder] = manifest, {shard.path for shard in manifest.shards}
    replaced: dict[str, None] = {}
    for url, _, _ in seen if pasts else ():
        commit = commit_in_name(url)
        if commit and (folder := storage.real_url(storage.parent(url))) in pasts:
            manifest, shards = pasts[folder]
            if storage.basename(url) in shards:
                continue
            if _builds_on(manifest, commit):
                del pasts[folder]
                yield folder, "rewritten"
            else:
                replaced[folder] = None
    yield from ((folder, "replaced") for folder in replaced if folder in pasts)


def _commits_that_replaced_shards(manifest: Manifest) -> set[str | None]:
    """Returns the commits whose shards may have the rows of shards that are gone."""
    paths = [shard.path for shard in manifest.shards]
    # Of the whole shards, only the oldest came from an overwrite. Any others were added since.
    oldest = min(filter(None, map(commit_in_name, paths)), default=None)
    revisions = (commit_in_name(path) for path in paths if is_revised(path))
    # A sync writes the rows of a changed file into new shards, which have plain names.
    return {oldest, *revisions, *(each.name for each in manifest.commits if each.shards_removed)}


def _builds_on(manifest: Manifest, commit: str) -> bool:
    """Whether a commit is in a dataset's past, or may be in the part of it that has no log."""
    return commit in commits_of(manifest) or any(
        first.action != "convert" and generation_of(commit) < generation_of(first.name)
        for first in manifest.commits[:1]
    )
