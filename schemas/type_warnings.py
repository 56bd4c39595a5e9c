"""Warns of the columns whose values come back in another type than they went in."""

from collections import defaultdict
from collections.abc import Sequence

import pyarrow as pa

from tfshard.errors import quoted
from tfshard.schemas.extensions import ENUM, TENSOR_TYPES, UUID, extension_names
from tfshard.schemas.schema import Feature, listed
from tfshard.schemas.tensors import contains_type

_KEPT_ADVICE = "convert all inputs again with --overwrite"


def type_warnings(
    pairs: Sequence[tuple[pa.Field, Feature]], kept: frozenset[str], declared: set[str]
) -> list[str]:
    """Returns the warnings for these pairs of an input column and its feature.

    The features in `kept` have their types from the dataset that is appended to, and those
    in `declared` from a schema file.
    """
    return [*_narrowing_warnings(pairs, kept, declared), *_extension_warnings(pairs, kept)]


def _narrowing_warnings(
    pairs: Sequence[tuple[pa.Field, Feature]], kept: frozenset[str], declared: set[str]
) -> list[str]:
    def narrowed(wide: pa.DataType, narrow: pa.DataType) -> list[str]:
        return [
            f.name
            for field, f in pairs
            if contains_type(field.type, wide.equals) and contains_type(f.type, narrow.equals)
        ]

    warnings = []
    if names := narrowed(pa.float64(), pa.float32()):
        advice = "Add --lossless to keep it exact"
        if kept.intersection(names):
            advice = f"To keep it exact, {_KEPT_ADVICE} --lossless"
        elif declared.intersection(names):
            advice = "To keep it exact, say float64 in the schema file, and add --lossless"
        warnings.append(f"float64 is stored as float32 in {listed(names)}. {advice}.")
    halves = {field.name for field, _ in pairs if contains_type(field.type, pa.types.is_float16)}
    wider = narrowed(pa.float32(), pa.float16()) + narrowed(pa.float64(), pa.float16())
    if names := [name for name in dict.fromkeys(wider) if name in kept - halves]:
        warnings.append(
            f"wider floats are rounded to the dataset's float16 in {listed(names)}. To keep them, "
            f"{_KEPT_ADVICE}."
        )
    return warnings


def _extension_warnings(
    pairs: Sequence[tuple[pa.Field, Feature]], kept: frozenset[str]
) -> list[str]:
    columns = defaultdict(list)
    for field, feature in pairs:
        has_shape = feature.tensor is not None and feature.tensor.shape != (None,)
        for name in extension_names(field):
            if name not in TENSOR_TYPES:
                columns[name].append(feature.name)
            elif not has_shape:  # one warning serves for all of them
                columns[TENSOR_TYPES[0]].append(feature.name)
    return [_extension_warning(e, list(dict.fromkeys(names)), kept) for e, names in columns.items()]


def _extension_warning(extension: str, names: list[str], kept: frozenset[str]) -> str:
    if extension == UUID:
        return f"UUIDs in {listed(names)} come back as 16 bytes, which uuid.UUID(bytes=...) takes."
    if extension == ENUM:
        return f"enum members in {listed(names)} come back as their values."
    if extension not in TENSOR_TYPES:
        return (
            f"the type {quoted(extension)} is not kept in {listed(names)}: the plain values that "
            "store it come back."
        )
    advice = "If each row is one tensor, give `tensor: {shape: [...]}` in a schema file"
    if kept.intersection(names):
        advice = f"An append keeps the dataset's types: for tensors, {_KEPT_ADVICE}"
    return f"the tensors in {listed(names)} come back as lists, without their shape. {advice}."
