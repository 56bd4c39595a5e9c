"""Class labels: the names that a feature's integers stand for."""

from dataclasses import replace

from tfshard.schemas.schema import Feature
from tfshard.schemas.schema_file import Entry


def with_declared_labels(feature: Feature, entry: Entry) -> Feature:
    """Returns the feature with the names that a schema file's entry lists."""
    if entry.field_labels is not None:
        feature = replace(feature, field_labels=entry.field_labels)
    if entry.labels in (None, True):
        return feature
    return replace(feature, labels=entry.labels if isinstance(entry.labels, tuple) else None)


def with_later_labels(old: Feature, new: Feature) -> Feature:
    """Returns a dataset's feature with the names that an append adds at the end."""
    if old.labels is None or new.labels is None:
        return old
    return replace(old, labels=tuple(dict.fromkeys([*old.labels, *new.labels])))
