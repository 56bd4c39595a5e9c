"""Finds an input dataset that was rewritten or replaced after an earlier job had read it."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Literal

from tfshard import storage
from tfshard.format.commits import commits_of
from tfshard.format.names import commit_in_name
from tfshard.format.nested_datasets import read_neighbouring_manifest
from tfshard.sources.input_file import Identity
from tfshard.storage import Store


def changed_datasets(
    store: Store, new_commits: Mapping[str, set[str]], seen: Iterable[Identity]
) -> Iterator[tuple[str, Literal["rewritten", "replaced"]]]:
    """Yields the input datasets whose new shards hold the rows of seen ones, or may hold them.

    `new_commits` are those of the new shards, by real folder. A dataset that was rewritten in place
    remembers its commits, and one that was replaced has forgotten them.
    """
    pasts: dict[str, tuple[set[str], set[str]]] = {}
    for folder, given in new_commits.items():
        if manifest := read_neighbouring_manifest(store, folder):
            shards = {shard.path for shard in manifest.shards}
            # Only the oldest shards came from the overwrite. Any others were appended since.
            if min(filter(None, map(commit_in_name, shards)), default=None) in given:
                pasts[folder] = set(commits_of(manifest)), shards
    replaced: dict[str, None] = {}
    for url, _, _ in seen if pasts else ():
        commit = commit_in_name(url)
        if commit and (folder := storage.real_url(storage.parent(url))) in pasts:
            commits, shards = pasts[folder]
            if storage.basename(url) in shards:
                continue
            if commit in commits:
                del pasts[folder]
                yield folder, "rewritten"
            else:
                replaced[folder] = None
    yield from ((folder, "replaced") for folder in replaced if folder in pasts)
