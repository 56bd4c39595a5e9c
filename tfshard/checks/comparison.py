"""Compares two datasets, for `tfshard diff` and `tfshard report --against`."""

from dataclasses import dataclass
from typing import Any

from tfshard import storage
from tfshard.checks.description import DatasetDescription, totals_of
from tfshard.checks.distance import noise
from tfshard.checks.drift import DriftSample, drift_of, sample_dataset
from tfshard.schemas import Feature
from tfshard.schemas.labels import labels_by_path
from tfshard.schemas.schema import describe_feature
from tfshard.storage import Store


@dataclass(frozen=True)
class ComparedDataset:
    """One of the two datasets, with its sample."""

    description: DatasetDescription
    sample: DriftSample

    @property
    def path(self) -> str:
        return storage.redact(self.description.url)

    @property
    def records(self) -> int:
        return totals_of(self.description.shards)["records"]

    @property
    def splits(self) -> dict[str, int]:
        """The records of each split."""
        return {name: totals_of(own)["records"] for name, own in self.description.splits().items()}

    @property
    def has_exact_nulls(self) -> bool:
        return self.sample.measured == self.records

    @property
    def warnings(self) -> list[str]:
        """What was doubtful in finding its files, or their types."""
        return [*self.description.notes, *filter(None, [self.description.conflict])]

    def nulls(self, name: str) -> int:
        """Returns in how many of the sample's `measured` records a feature is null or absent."""
        figures = self.sample.statistics.get(name)
        return figures.nulls if figures else self.sample.measured

    def to_dict(self) -> dict[str, Any]:
        manifest = self.description.manifest
        return {
            "path": self.path,
            "commit": manifest.commit if manifest else None,
            "format": self.description.format_text,
            "records": self.records,
            "splits": self.splits,
            "sampled": self.sample.count,
            "warnings": self.warnings,
        }


@dataclass(frozen=True)
class FeatureComparison:
    """A feature of either dataset. It is None on a side that lacks it."""

    name: str
    a: Feature | None
    b: Feature | None
    distance: float | None  # None if either dataset has no records

    @property
    def change(self) -> str | None:
        """How the schema differs, going from A to B: "added", "removed" or "changed"."""
        if self.a is None or self.b is None:
            return "added" if self.a is None else "removed"
        a, b = ((describe_feature(own), labels_by_path(own)) for own in (self.a, self.b))
        return None if a == b else "changed"


@dataclass(frozen=True)
class Comparison:
    """Two datasets, and all their features, the most distant first."""

    a: ComparedDataset
    b: ComparedDataset
    features: list[FeatureComparison]

    @property
    def noise(self) -> float | None:
        """The distance that chance may give, or None if there are no distances."""
        counts = self.a.sample.count, self.b.sample.count
        return noise(*counts) if all(counts) else None

    def split_rows(self) -> list[list[str]]:
        """Returns each split's name, its records in A and in B, and the difference, for a table."""
        a, b = self.a.splits, self.b.splits
        counts = [(name, a.get(name, 0), b.get(name, 0)) for name in a | b]
        if len(counts) > 1:
            counts.append(("(all)", self.a.records, self.b.records))
        return [
            [name, f"{x:,}", f"{y:,}", f"{y - x:+,}" if y - x else "0"] for name, x, y in counts
        ]

    def sampling_text(self) -> str:
        """Says which records the distances and the nulls are from."""
        if self.noise is None:
            return "There are no distances, because a dataset has no records."
        sides = {"A": self.a, "B": self.b}
        taken = " and ".join(
            f"{s.sample.count:,} of the {s.records:,} in {label}"
            if s.sample.count < s.records
            else f"all {s.records:,} in {label}"
            for label, s in sides.items()
        )
        estimated = " and ".join(label for label, s in sides.items() if not s.has_exact_nulls)
        return (
            f"Distances go from 0 to 1, and are from these records: {taken}. "
            f"Chance alone may give up to {self.noise:.2g}."
        ) + f" The nulls of {estimated} are from that sample too." * bool(estimated)

    def to_dict(self) -> dict[str, Any]:
        changes = ("added", "removed", "changed")
        return {
            "a": self.a.to_dict(),
            "b": self.b.to_dict(),
            "schema": {c: sorted(f.name for f in self.features if f.change == c) for c in changes},
            "features": {
                f.name: {
                    "distance": f.distance,
                    "a": _feature_figures(f.a, self.a),
                    "b": _feature_figures(f.b, self.b),
                }
                for f in self.features
            },
            "noise": self.noise,
        }


def _feature_figures(feature: Feature | None, side: ComparedDataset) -> dict[str, Any] | None:
    if feature is None:
        return None
    nulls, measured = side.nulls(feature.name), side.sample.measured
    return {
        "type": describe_feature(feature),
        **{key: own for key, own in feature.to_dict().items() if key.endswith("labels")},
        "nulls": nulls if side.has_exact_nulls else None,
        "null_share": nulls / measured if measured else None,
    }


def compare(store: Store, a: DatasetDescription, b: DatasetDescription) -> Comparison:
    """Samples both datasets, and measures each feature's distance."""
    one, other = (ComparedDataset(own, sample_dataset(store, own)) for own in (a, b))
    in_a, in_b = ({feature.name: feature for feature in own.schema} for own in (a, b))
    features = [
        FeatureComparison(
            name, in_a.get(name), in_b.get(name), drift_of(name, one.sample, other.sample)
        )
        for name in in_a | in_b
    ]
    return Comparison(one, other, sorted(features, key=lambda each: -(each.distance or 0)))
