"""Describes a dataset or unindexed files, for `tfshard info` and `tfshard report`."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import msgspec
import pyarrow as pa

from tfshard import storage
from tfshard.amounts import counted
from tfshard.checks.commit_log import commit_log
from tfshard.errors import quoted
from tfshard.format.manifest import Manifest, holds_records
from tfshard.format.selection import LocatedDataset
from tfshard.reader.opening import locate
from tfshard.registry import SHARD_FORMATS
from tfshard.schemas import Feature, Schema
from tfshard.schemas.labels import field_path, labels_by_path
from tfshard.schemas.layout import leaves
from tfshard.schemas.schema import ENCODING_NAMES, RECORD_NAMES
from tfshard.schemas.statistics import Statistics, add_statistics
from tfshard.schemas.type_names import type_name
from tfshard.storage import Store

_MAX_LABELS = 20


@dataclass(frozen=True)
class DatasetDescription:
    """The schema, shards, statistics and warnings of all splits that a path names."""

    url: str
    schema: Schema
    shards: list[dict[str, Any]]  # each with path, split, records, bytes and compression
    manifest: Manifest | None = None
    notes: list[str] = field(default_factory=list)
    conflict: str | None = None
    statistics: dict[str, dict[str, Statistics]] = field(default_factory=dict)
    unindexed_urls: list[str] = field(default_factory=list)  # one for each shard, not redacted
    folder: str = ""  # of the manifest
    is_joined: bool = False  # the manifest is made from those of several datasets

    def splits(self) -> dict[str, list[dict[str, Any]]]:
        """Returns the shards by split. A whole dataset's splits include those without records."""
        whole = self.manifest and len(self.shards) == len(self.manifest.shards)
        found: dict[str, list[dict[str, Any]]] = {}
        for name in self.manifest.splits if self.manifest and whole else ():
            found[name] = []
        for shard in self.shards:
            found.setdefault(shard["split"], []).append(shard)
        return found

    def whole_statistics(self) -> dict[str, Statistics]:
        """Returns the statistics of all splits together, or none unless every split has them."""
        filled = sorted({shard["split"] for shard in self.shards if shard["records"]})
        if not all(self.statistics.get(split) for split in filled):
            return {}
        return add_statistics(self.statistics[split] for split in filled)

    @property
    def format_text(self) -> str:
        """The kind of record or file, and the shards' compression: `Example, gzip`."""
        compressions = sorted({shard["compression"] for shard in self.shards} - {"none"})
        format = SHARD_FORMATS[self.manifest.format if self.manifest else "tfrecord"]
        kind = RECORD_NAMES[self.schema.record] if format.holds_records else format.title
        return ", ".join([kind, *compressions])

    @property
    def holds_records(self) -> bool:
        return self.manifest is None or holds_records(self.manifest)

    @property
    def warnings(self) -> list[str]:
        kept = self.manifest.warnings if self.manifest else ()
        return [*kept, *self.notes, *filter(None, [self.conflict])]

    @property
    def commits(self) -> list[dict[str, Any]]:
        """What each commit changed. Bare files, and several datasets together, have no commits."""
        return commit_log(self.manifest) if self.manifest and not self.is_joined else []

    def to_dict(self) -> dict[str, Any]:
        plain = msgspec.to_builtins(self.manifest) if self.manifest else {"format": "tfrecord"}
        return dict(plain) | {
            **totals_of(self.shards),
            "schema": self.schema.to_dict(),
            "splits": {
                name: totals_of(own) | {"shards": len(own)} for name, own in self.splits().items()
            },
            "shards": self.shards,
            "statistics": msgspec.to_builtins(self.statistics),
            "warnings": self.warnings,
            "commits": self.commits,
        }


def totals_of(shards: list[dict[str, Any]]) -> dict[str, int]:
    """Returns the records and bytes of these shards in all."""
    return {key: sum(shard[key] for shard in shards) for key in ("records", "bytes")}


def description_of(url: str, located: LocatedDataset) -> DatasetDescription:
    """Describes the shards of a manifest that `url` names."""
    manifest = located.manifest
    statistics = manifest.statistics if located.paths is None else {}
    shards = msgspec.to_builtins(located.shards)
    notes, folder, is_joined = list(located.notes), located.folder, located.is_joined
    return DatasetDescription(
        url, manifest.schema, shards, manifest, notes, None, statistics, [], folder, is_joined
    )


def describe(
    store: Store, url: str, progress: Callable[[int, int], None] | None = None
) -> DatasetDescription:
    """Describes a path from its manifest, or else from a scan, whose bytes `progress` follows."""
    if located := locate(store, url):
        return description_of(url, located)
    from tfshard.reader import unindexed

    found = unindexed.describe(store, url, progress)
    shards = [
        {"path": storage.redact(file.url)}
        | {key: getattr(file, key) for key in ("split", "records", "bytes", "compression")}
        for file in found.files
    ]
    urls = [file.url for file in found.files]
    return DatasetDescription(
        url, found.schema, shards, None, found.notes, found.conflict, {}, urls
    )


def feature_cells(feature: Feature) -> list[str]:
    """Returns a feature's name, its type, and how records hold it, for a table."""
    parts = [leaf for leaf in leaves(feature) if leaf.role != "nulls"]
    if feature.tensor:
        shape = feature.tensor.shape
        sizes = "..." if shape is None else ", ".join("?" if s is None else str(s) for s in shape)
        stored = f"tensor [{sizes}]"
    elif pa.types.is_null(feature.type):
        stored = "absent"
    elif len(parts) == 1:
        stored = "tensor" if parts[0].tensor else f"{parts[0].kind}_list"
    else:
        stored = f"{len(parts)} keys"
    if feature.encoding:
        how = ENCODING_NAMES[feature.encoding.values]
        stored = stored.replace("tensor", how) if feature.tensor else how
    type = feature.tensor.dtype if feature.tensor else type_name(feature.type)
    type = type if len(type) <= 40 else type[:37] + "..."
    marks = [feature.media, feature.labels is not None and counted(len(feature.labels), "label")]
    type = ", ".join([type, *(mark for mark in marks if mark)])
    return [feature.name, type, stored + (" per step" if feature.sequence else "")]


def label_lines(schema: Schema) -> list[str]:
    """Returns an empty line, and one for each list of labels with its first numbers and names."""
    lines = []
    for feature in schema:
        for path, names in labels_by_path(feature).items():
            shown = [f"{at} {quoted(name)}" for at, name in enumerate(names[:_MAX_LABELS])]
            if hidden := len(names) - len(shown):
                shown.append(f"and {hidden:,} more, which --json lists")
            title = quoted(field_path(feature.name, path) if path else feature.name)
            lines.append(f"Labels of {title}: {', '.join(shown) or 'none'}")
    return ["", *lines] if lines else []


def number_text(value: float | None, type: pa.DataType) -> str:
    """Formats a figure from the Statistics of a feature of that type."""
    if value is None:
        return ""
    while pa.types.is_nested(type) and type.num_fields == 1:
        type = type.field(0).type
    if pa.types.is_temporal(type):
        return _time_text(round(value), type)
    if isinstance(value, int) or 1e6 <= abs(value) < 1e15:
        return str(round(value))
    return f"{value:.6g}"


def _time_text(ticks: int, type: pa.DataType) -> str:
    """Formats a duration to the microsecond, and any other time to the second."""
    scaled, kind = ticks, type
    if getattr(type, "unit", None) == "ns":  # Python's types cannot hold these
        scaled = ticks // 1000
        if pa.types.is_timestamp(type):
            kind = pa.timestamp("us", type.tz)
        else:
            kind = pa.duration("us") if pa.types.is_duration(type) else pa.time64("us")
    try:
        whole = pa.scalar(scaled, pa.int32() if type.bit_width == 32 else pa.int64())
        text = str(whole.cast(kind).as_py())
    except (OverflowError, ValueError):
        return str(ticks)
    if pa.types.is_duration(type):
        return text.rstrip("0") if "." in text else text
    return re.sub(r"\.\d+", "", text)
