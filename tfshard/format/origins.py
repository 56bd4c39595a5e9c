"""Tells which of a dataset's records came from which of its inputs. docs/format.md specifies it.

A span is some neighbouring files of a list of inputs, with the records that they gave. In each
split the spans follow each other, wherever the shards end. Most spans are one file.
"""

import json
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from tfshard.format.commits import commit_of_list, digest_of
from tfshard.format.manifest import Manifest, Origin, Recipe
from tfshard.format.names import commit_in_name, is_revised
from tfshard.format.ownership import is_adopted

Counts = NDArray[np.int64]  # one for each span

# The options whose content has a digest of its own in a Recipe, with what a message calls each.
DIGESTED_OPTIONS = {"transform": "transform", "schema": "schema file"}
# These choose or arrange records, or have a field of their own in a Recipe.
NOT_IN_RECIPE = frozenset(
    ("shard_size", "num_shards", "one_pass", "shuffle", "seed", "max_bad_rows", "as_of", "where")
).union(DIGESTED_OPTIONS, ["split_from_path"])
UNKNOWN_RECIPE = Recipe("")  # which equals that of no job
_OTHER_OPTIONS = "the records before these were written "  # how an append has warned of them
# Past this a list's spans are joined, since every reader parses the manifest.
_LEAST_SPAN_LIMIT, _SPANS_PER_SHARD = 4096, 16


def recipe_of(options: Mapping[str, Any], transform: str = "", schema: str = "") -> Recipe:
    """Returns the Recipe of a job's recorded options. The digests count if those name such."""
    shaping = {name: value for name, value in options.items() if name not in NOT_IN_RECIPE}
    return Recipe(
        digest_of(json.dumps(shaping, sort_keys=True))[:16],
        transform[:16] if "transform" in options else None,
        schema[:16] if "schema" in options else None,
    )


def origins_of(manifest: Manifest) -> tuple[Origin, ...]:
    """Returns an Origin for each list of inputs, or none if the dataset cannot tell them."""
    origins = manifest.origins or _origins_by_commit(manifest)
    try:
        return origins if _agree(origins, manifest) else ()
    except (ValueError, OverflowError):  # a count is no number
        return ()


def _origins_by_commit(manifest: Manifest) -> tuple[Origin, ...]:
    """Makes a span of each commit, for a dataset that an earlier release wrote."""
    options, commits = manifest.options, list(map(commit_of_list, manifest.inputs.lists))
    records: dict[str | None, Counter[str]] = defaultdict(Counter)
    for shard in manifest.shards:
        commit = None if is_revised(shard.path) else commit_in_name(shard.path)
        records[commit][shard.split] += shard.records
    # A rewrite in place leaves earlier commits without shards, and has mixed all their records.
    if is_adopted(manifest) or records.keys() != set(commits):
        return ()
    recipe = recipe_of(options)
    if any(warning.startswith(_OTHER_OPTIONS) for warning in manifest.warnings):
        recipe = msgspec.structs.replace(recipe, options="")  # those are only the last commit's
    return tuple(
        Origin(
            recipe,
            None,
            {split: str(count) for split, count in records[commit].items()},
            options.get("where"),
        )
        for commit in commits
    )


def _agree(origins: Sequence[Origin], manifest: Manifest) -> bool:
    if len(origins) != len(manifest.inputs.lists):
        return False
    left: Counter[str] = Counter()
    for shard in manifest.shards:
        left[shard.split] += shard.records
    for origin in origins:
        if origin.files is not None and not (parse_counts(origin.files) > 0).all():
            return False
        for split, text in origin.records.items():
            counts = parse_counts(text)
            if len(counts) != span_count(origin) or (counts < 0).any():
                return False
            left[split] -= int(counts.sum())
    return not any(left.values())


def parse_counts(text: str) -> Counts:
    return np.array(text.split(), np.int64)


def _as_text(counts: Counts) -> str:
    return " ".join(map(str, counts.tolist()))


def span_count(origin: Origin) -> int:
    return 1 if origin.files is None else len(origin.files.split())


def span_records(origins: Sequence[Origin], split: str) -> Counts:
    """Returns how many records each span of these lists has in a split."""
    parts = (
        parse_counts(each.records[split]) if split in each.records else [0] * span_count(each)
        for each in origins
    )
    return np.concatenate([[], *parts]).astype(np.int64)


def with_span_records(
    origins: Sequence[Origin], records: Mapping[str, Counts]
) -> tuple[Origin, ...]:
    """Returns the origins with new `span_records`, which are given for every split."""
    changed, start = [], 0
    for origin in origins:
        stop = start + span_count(origin)
        own = {split: counts[start:stop] for split, counts in records.items()}
        texts = {split: _as_text(counts) for split, counts in own.items() if counts.any()}
        changed.append(msgspec.structs.replace(origin, records=texts))
        start = stop
    return tuple(changed)


def new_origin(
    recipe: Recipe, where: str | None, files: Counts, records: Mapping[str, Counts], shards: int
) -> Origin:
    """Returns the Origin of these spans. If they are many for their shards, it joins small ones."""
    most = max(_LEAST_SPAN_LIMIT, _SPANS_PER_SHARD * shards)
    if len(files) > most:
        sizes = sum(records.values(), np.ones(len(files), np.int64))
        firsts = np.unique((sizes.cumsum() - sizes) // -(-sizes.sum() // most), True)[1]
        files = np.add.reduceat(files, firsts)
        records = {split: np.add.reduceat(counts, firsts) for split, counts in records.items()}
    texts = {split: _as_text(counts) for split, counts in sorted(records.items()) if counts.any()}
    return Origin(recipe, _as_text(files), texts, where)
