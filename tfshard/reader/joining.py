"""Presents the datasets below one folder or glob as one, with the types that they declare."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

import msgspec
import pyarrow as pa

from tfshard import storage
from tfshard.format.commits import digest_of
from tfshard.format.manifest import BadRows, Inputs, Manifest, Shard, holds_records
from tfshard.format.names import MANIFEST_NAME
from tfshard.format.nested_datasets import NestedDatasets
from tfshard.format.ownership import is_adopted
from tfshard.format.selection import LocatedDataset
from tfshard.schemas import Feature, Schema
from tfshard.schemas.labels import with_joint_labels
from tfshard.schemas.statistics import Statistics, add_statistics
from tfshard.storage import FileInfo, Store
from tfshard.tfrecord import discover


def join_datasets(store: Store, url: str, nested: NestedDatasets) -> LocatedDataset | None:
    """Returns them as one, or None unless tfshard wrote every shard and their types agree."""
    manifests = {
        folder: manifest
        for folder, manifest in nested.manifests.items()
        if holds_records(manifest) and not is_adopted(manifest)
    }
    if not manifests or (schema := _joint_schema(manifests.values())) is None:
        return None
    root = url if store.is_folder(url) else discover.glob_root(url)
    manifest = _joint_manifest(root, manifests, schema)
    matched = {storage.relative(file.url, root) or "" for file in nested.files}
    known = {shard.path for shard in manifest.shards}
    others = [file for file in nested.files if storage.relative(file.url, root) not in known]
    if discover.pick_shards(store, others)[0]:
        return None
    # A dataset whose manifest is matched is meant whole, so a missing shard is not overlooked.
    named = {path for path in known if path in matched or _beside(path, MANIFEST_NAME) in matched}
    paths = None if named == known else frozenset(named)
    files = [FileInfo(storage.join(root, shard.path), 0, "") for shard in manifest.shards]
    notes = (
        *nested.warnings,
        *nested.unread_warnings("tfrecord"),
        *discover.split_warnings(files),
        *discover.repeat_warnings(storage.join(root, path) for path in sorted(named)),
    )
    return LocatedDataset(root, manifest, paths, is_joined=True, notes=notes)


def _beside(path: str, name: str) -> str:
    folder, slash, _ = path.rpartition("/")
    return folder + slash + name


def _joint_schema(manifests: Iterable[Manifest]) -> Schema | None:
    """Returns the features of all, or None if two of one name differ in more than nullability."""
    schemas = [manifest.schema for manifest in manifests if manifest.shards]
    if len({schema.record for schema in schemas}) != 1:
        return None
    by_name: dict[str, list[Feature]] = {}
    for feature in (feature for schema in schemas for feature in schema):
        by_name.setdefault(feature.name, []).append(feature)
    features = []
    for same in by_name.values():
        typed = [replace(f, required=False) for f in same if not pa.types.is_null(f.type)] or same
        typed = with_joint_labels(typed)
        if any(feature != typed[0] for feature in typed):
            return None
        required = len(same) == len(schemas) and all(feature.required for feature in same)
        features.append(replace(typed[0], required=required))
    return Schema(tuple(features), schemas[0].record)


def _joint_manifest(root: str, manifests: Mapping[str, Manifest], schema: Schema) -> Manifest:
    shards: list[Shard] = []
    lists: list[str] = []
    bad_files: list[str] = []
    statistics: dict[str, list[dict[str, Statistics]]] = {}
    for folder, manifest in manifests.items():
        prefix = f"{below}/" if (below := storage.relative(folder, root)) else ""
        shards += [
            msgspec.structs.replace(shard, path=prefix + shard.path, index=f"{prefix}{shard.index}")
            for shard in manifest.shards
        ]
        lists += [prefix + path for path in manifest.inputs.lists]
        bad_files += [prefix + path for path in manifest.bad_rows.files]
        for split, known in manifest.statistics.items():
            absent = Statistics(nulls=sum(s.records for s in manifest.shards if s.split == split))
            statistics.setdefault(split, []).append({n: known.get(n, absent) for n in schema.names})
    parts = list(manifests.values())
    digest = digest_of(*(part.commit + part.job for part in parts))
    count, rows = (sum(getattr(part.inputs, key) for part in parts) for key in ("count", "rows"))
    return Manifest(
        written_by=parts[-1].written_by,
        commit=parts[-1].commit,
        job=digest,
        plain_schema=schema.to_dict(),
        splits=tuple(dict.fromkeys(shard.split for shard in shards)),
        shards=tuple(shards),
        inputs=Inputs(count, digest, rows, tuple(lists)),
        statistics={split: add_statistics(figures) for split, figures in statistics.items()},
        bad_rows=BadRows(sum(part.bad_rows.count for part in parts), tuple(bad_files)),
        warnings=tuple(dict.fromkeys(warning for part in parts for warning in part.warnings)),
    )
