"""Lists a dataset's commits and what each changed, for `tfshard info`."""

from collections import defaultdict
from typing import Any

import msgspec

from tfshard.format.commits import commits_of
from tfshard.format.manifest import Commit, Manifest, Shard
from tfshard.format.names import commit_in_name
from tfshard.format.ownership import is_adopted


def commit_log(manifest: Manifest) -> list[dict[str, Any]]:
    """Returns every field of a Commit for each commit, in order. What is not known is None."""
    logged = {commit.name: msgspec.structs.asdict(commit) for commit in manifest.commits}
    names = sorted({*commits_of(manifest), manifest.commit} - logged.keys())
    return [*_unlogged(manifest, names), *logged.values()]


def _unlogged(manifest: Manifest, names: list[str]) -> list[dict[str, Any]]:
    """Tells of commits that left no entry, as those of version 0.1.0 did, from their shards."""
    shards: dict[str | None, list[Shard]] = defaultdict(list)
    adopted = is_adopted(manifest)
    for shard in manifest.shards:
        shards[manifest.commit if adopted else commit_in_name(shard.path)].append(shard)
    are_whole = not any(commit.shards_removed for commit in manifest.commits)
    entries: list[dict[str, Any]] = []
    records = 0
    for name in names:
        entry: dict[str, Any] = dict.fromkeys(Commit.__struct_fields__) | {"name": name}
        if not entries:
            entry["action"] = "index" if adopted else "convert"
        elif records:  # with no earlier shard left, it may as well have rewritten them
            entry["action"] = "append"
        if are_whole and (own := shards[name]):
            added = sum(shard.records for shard in own)
            entry["records"] = records = records + added
            entry["records_added"] = added if entry["action"] else None
            entry["shards_written"] = 0 if adopted else len(own)
            entry["bytes_written"] = 0 if adopted else sum(shard.bytes for shard in own)
        if len(manifest.inputs.lists) <= 1 and not manifest.commits:
            entry["files_added"] = manifest.inputs.count
        entries.append(entry)
    return entries
