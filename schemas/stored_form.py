"""Tells whether records that were written with one Schema can be read with another."""

from collections.abc import Iterable

import pyarrow as pa

from tfshard.schemas.encodings import encoded_form
from tfshard.schemas.labels import are_numbered_alike
from tfshard.schemas.layout import Leaf, leaves
from tfshard.schemas.schema import Feature, Schema
from tfshard.schemas.tensors import Tensor, shape_covers


def stored_keys(feature: Feature) -> set[tuple[str, str, bool]]:
    """Returns a Feature's keys, each with its kind of list and whether it is a feature list."""
    return {(leaf.key, leaf.kind, leaf.sequence) for leaf in _stored_leaves(feature)}


def needed_keys(feature: Feature) -> dict[str, str]:
    """Returns the keys that each value of a Feature has, with their kinds of list."""
    return {leaf.key: leaf.kind for leaf in _stored_leaves(feature) if not leaf.optional}


def is_misread(written: Schema, read: Schema) -> bool:
    """Returns whether `read` could give other values than `written` stored, or miss them."""
    readers = {feature.name: feature for feature in read}
    return counts_differently(written, read) or not all(
        _is_laid_out_alike(feature, readers[feature.name])
        and are_numbered_alike(feature, readers[feature.name])
        for feature in written
        if feature != readers.get(feature.name, feature)
    )


def counts_differently(written: Iterable[Feature], read: Iterable[Feature]) -> bool:
    """Returns whether an integer that `written` stored would mean another value in `read`.

    A record does not say that 3000 counts milliseconds, so no decoder would notice.
    """
    types = {leaf.key: leaf.type for feature in read for leaf in _stored_leaves(feature)}
    return any(
        _has_other_unit(leaf.type, types[leaf.key])
        for feature in written
        for leaf in _stored_leaves(feature)
        if leaf.key in types
    )


def _stored_leaves(feature: Feature) -> list[Leaf]:
    return [leaf for leaf in leaves(feature) if not pa.types.is_null(leaf.type)]


def _has_other_unit(a: pa.DataType, b: pa.DataType) -> bool:
    if pa.types.is_temporal(a) and pa.types.is_temporal(b):
        return (a.id, getattr(a, "unit", None)) != (b.id, getattr(b, "unit", None))
    # The upper half of uint64 is stored as negative numbers.
    return pa.uint64() in (a, b) and any(map(pa.types.is_signed_integer, (a, b)))


def _is_laid_out_alike(written: Feature, read: Feature) -> bool:
    stored, expected = _stored_leaves(written), {leaf.key: leaf for leaf in _stored_leaves(read)}
    if not stored or pa.types.is_null(read.type):
        return True
    if written.encoding or read.encoding:
        return _is_encoded_alike(written, read)
    if not all(leaf.key in expected and _fits(leaf, expected[leaf.key]) for leaf in stored):
        return False
    lacking = [expected[key] for key in expected.keys() - {leaf.key for leaf in stored}]
    # Outside a list, a key that the records lack is a null.
    return all(leaf.optional or not (leaf.sizes or leaf.sequence) for leaf in lacking)


def _is_encoded_alike(written: Feature, read: Feature) -> bool:
    if written.encoding != read.encoding or stored_keys(written) != stored_keys(read):
        return False
    stored, expected = encoded_form(written), encoded_form(read)
    return stored.dtype == expected.dtype and shape_covers(expected.shape, stored.shape)


def _fits(stored: Leaf, expected: Leaf) -> bool:
    return (
        (stored.kind, stored.sequence) == (expected.kind, expected.sequence)
        and stored.partitions == expected.partitions
        and shape_covers(expected.sizes, stored.sizes)
        and _fits_tensor(stored.tensor, expected.tensor)
    )


def _fits_tensor(stored: Tensor | None, expected: Tensor | None) -> bool:
    if stored is None or expected is None:
        return stored is expected
    return expected.covers(stored)
