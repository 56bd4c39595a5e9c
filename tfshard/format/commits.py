"""Names commits, and reads which one a dataset is at."""

import hashlib

from tfshard import storage
from tfshard.format.manifest import Manifest, decode_manifest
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
    """Returns the commits whose files make up a dataset: the first, and each built on it."""
    return [storage.basename("/" + path).partition(".")[0] for path in manifest.inputs.lists]
