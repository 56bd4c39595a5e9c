"""Names commits, and reads which one a dataset is at."""

import hashlib

import msgspec

from tfshard import storage
from tfshard.format.manifest import Commit, Manifest, decode_manifest
from tfshard.format.names import MANIFEST_NAME
from tfshard.storage import Store
from tfshard.storage.urls import display_url


def digest_of(*texts: str) -> str:
    """Returns the SHA-256 of these texts, in hex."""
    return hashlib.sha256("\0".join(texts).encode(errors="surrogateescape")).hexdigest()


def generation_of(commit: str) -> int:
    """Returns a commit's number in its dataset's history, from 1; 0 for no commit."""
    return int(commit[:6]) if commit else 0


def commit_after(manifest: Manifest | None, *identity: str) -> str:
    """Names the next commit: the same for a rerun, another for a rival, sorted after its parent."""
    parent = manifest.commit if manifest else ""
    # The letter ends the generation's digits, for listings that sort numbers by value, as ours do.
    return f"{generation_of(parent) + 1:06}c{digest_of(parent, *identity)[:9]}"


def read_current(store: Store, output: str) -> tuple[Manifest | None, str | None]:
    """Returns the manifest, and the token with which to replace just that version."""
    url = storage.join(output, MANIFEST_NAME)
    found = store.read_versioned(url)
    return (decode_manifest(found[0], display_url(url)), found[1]) if found else (None, None)


def commits_of(manifest: Manifest) -> list[str]:
    """Returns the commits that made a dataset: the first, and each built on it."""
    logged = (commit.name for commit in manifest.commits)
    return sorted({*map(commit_of_list, manifest.inputs.lists), *logged})


def predates_log(manifest: Manifest) -> bool:
    """Whether version 0.1.0, which logged no commits, began a dataset."""
    return bool({*map(commit_of_list, manifest.inputs.lists)} - {c.name for c in manifest.commits})


def commit_of_list(path: str) -> str:
    """Returns the commit that wrote a list of inputs or of bad rows."""
    return storage.basename("/" + path).partition(".")[0]


def with_commit_logged(
    manifest: Manifest, parent: Manifest | None, action: str, **counts: int
) -> Manifest:
    """Adds a manifest's own commit to the log of the dataset that it builds on, if any.

    `counts` are those fields of Commit that the two manifests do not tell.
    """
    old = {shard.path for shard in parent.shards} if parent else set()
    new = [shard for shard in manifest.shards if shard.path not in old]
    commit = Commit(
        manifest.commit,
        action,
        manifest.records,
        shards_written=len(new),
        shards_removed=len(old) + len(new) - len(manifest.shards),
        bytes_written=sum(shard.bytes for shard in new),
        **counts,
    )
    return msgspec.structs.replace(manifest, commits=(*(parent.commits if parent else ()), commit))
