"""Holds a feature's values to the `min` and `max` that are expected of it."""

import re
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from tfshard.amounts import counted
from tfshard.checks.description import number_text
from tfshard.codec import Codec
from tfshard.codec.measure import innermost_items
from tfshard.errors import BrokenExpectation
from tfshard.job.expectations import FeatureExpectations
from tfshard.job.new_records import NewRecords
from tfshard.schemas import Feature
from tfshard.schemas.statistics import Statistics
from tfshard.schemas.tensors import is_list
from tfshard.schemas.type_names import type_name
from tfshard.where.column_values import UnfitValueError, neighbours
from tfshard.where.comparable import ValueKind, kind_of, tick_of

_ORDERED = (ValueKind.NUMBER, ValueKind.MOMENT, ValueKind.TIME)


def nans_as_nulls(feature: Feature, figures: Statistics) -> int:
    """Returns the records that count as null because their one number is NaN."""
    return 0 if _item_type(feature)[1] else figures.nans


def broken_bounds(
    feature: Feature, limits: FeatureExpectations, new: NewRecords
) -> Iterator[BrokenExpectation]:
    """Yields the bounds that some value breaks, or that the feature's type cannot be held to."""
    type, figures = _item_type(feature)[0], new.statistics[feature.name]
    if (limits.min is None and limits.max is None) or pa.types.is_null(type):
        return
    others = _not_finite(feature, new) if pa.types.is_floating(type) else []
    for key, bound, extreme in (("min", limits.min, figures.min), ("max", limits.max, figures.max)):
        if bound is None:
            continue
        try:
            edge = _edge(key, bound, type)
        except UnfitValueError as error:
            yield BrokenExpectation(key, feature.name, bound, None, f"it {error}".rstrip("."))
            continue
        found = others
        if extreme is not None and (
            edge is None or (extreme < edge if key == "min" else extreme > edge)
        ):
            found = [_exact_text(extreme, type), *others]
        if found:
            text = " and ".join(found)
            reason = f"expected at {'least' if key == 'min' else 'most'} {bound}, found {text}"
            yield BrokenExpectation(key, feature.name, bound, text, reason)


def _item_type(feature: Feature) -> tuple[pa.DataType, int]:
    """Returns the type of the values that Statistics describe, and their depth in lists."""
    type, depth = feature.type, 0
    while True:
        type = getattr(type, "storage_type", type)
        if feature.tensor and pa.types.is_struct(type):
            type = type.field(0).type
        if not is_list(type):
            return type, depth
        type, depth = type.value_type, depth + 1


def _edge(key: str, bound: str, type: pa.DataType) -> int | float | None:
    """Returns the last value within a bound, as Statistics give it. None: the type has none."""
    if kind_of(type) not in _ORDERED:
        raise UnfitValueError(f"holds {type_name(type)}, and {key} is for numbers, dates and times")
    below, above = neighbours(bound, pa.field("", type))
    if (edge := above if key == "min" else below) is None:
        return None
    if pa.types.is_decimal(type):
        edge = edge.cast(pa.float64(), safe=False)
    number: int | float = edge.value if pa.types.is_temporal(type) else edge.as_py()
    return number


def _not_finite(feature: Feature, new: NewRecords) -> list[str]:
    """Names the floats that no bound admits, and that a feature's `min` and `max` leave out."""
    figures = new.statistics[feature.name]
    infinite = _count_values(feature, new) - figures.count - figures.nans
    counts = {"infinite value": infinite, "NaN": figures.nans - nans_as_nulls(feature, figures)}
    return [counted(count, noun) for noun, count in counts.items() if count]


def _count_values(feature: Feature, new: NewRecords) -> int:
    """Returns how many values are not null. Only those in lists of lists must be read again."""
    figures, depth = new.statistics[feature.name], _item_type(feature)[1]
    if not depth:
        return new.count - figures.nulls
    if depth == 1 or (feature.tensor and not feature.sequence):
        return figures.total_length - sum((figures.null_items or {}).values())
    codec = Codec(new.format.schema)
    columns = (codec.decode(block, [feature.name]).column(0) for block in new.blocks())
    items = (innermost_items(feature, column)[0] for column in columns)
    return sum(len(own) - own.null_count for own in items)


def _exact_text(value: int | float, type: pa.DataType) -> str:
    """Formats a value with all its digits, so that it never looks as if it met the bound."""
    if pa.types.is_floating(type):
        return str(np.dtype(f"float{type.bit_width}").type(value))
    if not pa.types.is_temporal(type):
        return f"{value:.15g}" if isinstance(value, float) else str(value)
    fraction = f"{float(int(value) * tick_of(type) % 1):.9f}"[1:].rstrip(".0")
    return re.sub(r"(?<=\d\d:\d\d:\d\d)", fraction, number_text(value, type), count=1)
