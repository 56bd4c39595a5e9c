"""Whether records that were written with one Schema can be read with another."""

import pyarrow as pa

from tfshard.schemas.layout import Leaf, leaves
from tfshard.schemas.schema import Feature, Schema


def stored_keys(feature: Feature) -> set[tuple[str, str, bool]]:
    """The keys that hold a Feature, each with its kind of list and whether it is a feature list."""
    return {(leaf.key, leaf.kind, leaf.sequence) for leaf in _held(feature)}


def is_misread(written: Schema, read: Schema) -> bool:
    """Whether an integer that `written` stored would stand for another value in `read`.

    A record does not say that 3000 counts milliseconds, so no decoder would notice.
    """
    types = {leaf.key: leaf.type for feature in read for leaf in _held(feature)}
    return any(
        _count_differently(leaf.type, types[leaf.key])
        for feature in written
        for leaf in _held(feature)
        if leaf.key in types
    )


def _held(feature: Feature) -> list[Leaf]:
    return [leaf for leaf in leaves(feature) if not pa.types.is_null(leaf.type)]


def _count_differently(a: pa.DataType, b: pa.DataType) -> bool:
    if pa.types.is_temporal(a) and pa.types.is_temporal(b):
        return (a.id, getattr(a, "unit", None)) != (b.id, getattr(b, "unit", None))
    # The upper half of uint64 is stored as negative numbers.
    return pa.uint64() in (a, b) and any(map(pa.types.is_signed_integer, (a, b)))
