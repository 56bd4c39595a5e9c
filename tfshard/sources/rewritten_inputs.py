"""Finds an input dataset that was rewritten in place after an earlier job had read it."""

from collections.abc import Collection, Iterable, Iterator

from tfshard import storage
from tfshard.dataset.commit import commits_of
from tfshard.dataset.nested import read_neighbouring_manifest
from tfshard.dataset.ownership import commit_in_name
from tfshard.sources.input_file import Identity
from tfshard.storage import Store


def rewritten_datasets(
    store: Store, folders: Collection[str], seen: Iterable[Identity]
) -> Iterator[str]:
    """Those of these datasets whose new shards hold the rows of seen ones.

    A dataset that was replaced has forgotten its commits, and is none.
    """
    pasts: dict[str, tuple[set[str], set[str]]] = {}
    for folder in map(storage.real_url, folders):
        if manifest := read_neighbouring_manifest(store, folder):
            pasts[folder] = set(commits_of(manifest)), {shard.path for shard in manifest.shards}
    for url, _, _ in seen if pasts else ():
        commit = commit_in_name(url)
        if commit and (folder := storage.real_url(storage.parent(url))) in pasts:
            commits, shards = pasts[folder]
            if commit in commits and storage.basename(url) not in shards:
                del pasts[folder]
                yield folder
