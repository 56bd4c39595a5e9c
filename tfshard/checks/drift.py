"""Samples records of all splits together, and measures how far apart two such samples are."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from tfshard.checks.description import DatasetDescription, totals_of
from tfshard.checks.distance import distance
from tfshard.checks.sampling import RecordGroup, record_groups, sample_records, sample_size
from tfshard.codec import Codec
from tfshard.codec.block import FRAME_BYTES
from tfshard.schemas import Schema
from tfshard.schemas.label_numbers import as_names
from tfshard.schemas.labels import LabelsByPath, is_name, labels_by_path, leaf_types
from tfshard.schemas.statistics import Statistics
from tfshard.storage import Store

MAX_RECORDS = 10_000
MAX_BYTES = 64 << 20


@dataclass(frozen=True)
class DriftSample:
    """Decoded records that stand for one side of a comparison."""

    count: int
    columns: Mapping[str, pa.Array]
    statistics: Mapping[str, Statistics]
    measured: int  # the records that the statistics describe: all, or else those of the sample
    labels: Mapping[str, LabelsByPath] = field(default_factory=dict)  # by feature

    def column(self, name: str) -> pa.Array:
        """Returns a feature's values. One that these records lack is null in all."""
        return self.columns[name] if name in self.columns else pa.nulls(self.count)

    def column_like(self, name: str, other: "DriftSample") -> pa.Array:
        """Returns a feature's values with labels by name, unless the other has only numbers."""
        named, types = other.labels.get(name, {}), leaf_types(other.column(name).type)
        own = self.labels.get(name, {}).items()
        labels = {path: names for path, names in own if path in named or is_name(types.get(path))}
        return as_names(self.column(name), labels)


def sample_groups(
    groups: Sequence[RecordGroup],
    schema: Schema,
    statistics: Mapping[str, Statistics],
    stored_bytes: int = 0,
) -> DriftSample:
    """Samples records. Their `stored_bytes` tell their size only if the statistics are missing."""
    if not (records := sum(group.count for group in groups)):
        return DriftSample(0, {}, {}, 0)
    size = sum(figures.bytes for figures in statistics.values()) + FRAME_BYTES * records
    fitting = sample_size(
        schema, statistics, records, size if statistics else stored_bytes, MAX_BYTES
    )
    block = sample_records(groups, min(fitting, MAX_RECORDS), MAX_BYTES)[1]
    # The same records then give the same distances, in whatever order they were written.
    block = block.take(np.argsort(block.payload_crcs(), kind="stable"))
    codec = Codec(schema)
    columns = dict(zip(schema.names, codec.decode(block).columns, strict=True))
    figures = (statistics, records) if statistics else (codec.measure(block), len(block))
    labels = {feature.name: labels_by_path(feature) for feature in schema}
    return DriftSample(len(block), columns, *figures, labels)


def sample_dataset(store: Store, description: DatasetDescription) -> DriftSample:
    splits = sorted(description.splits())
    groups = [group for split in splits for group in record_groups(store, description, split)]
    size = totals_of(description.shards)["bytes"]
    return sample_groups(groups, description.schema, description.whole_statistics(), size)


def drift_of(name: str, a: DriftSample, b: DriftSample) -> float | None:
    """Returns a feature's distance, or None if either side has no records."""
    return distance(a.column_like(name, b), b.column_like(name, a)) if a.count and b.count else None
