"""Computes each feature's Statistics from its Arrow column."""

from collections.abc import Iterator, Sequence

import pyarrow as pa

from tfshard.codec import _core
from tfshard.codec.buffers import Offsets, validity_of
from tfshard.codec.lists import unnest
from tfshard.codec.values import Bitmap, ElementKind, ValueBuffers, bitmap_of, to_values, value_type
from tfshard.schemas import Feature
from tfshard.schemas.layout import is_bytes
from tfshard.schemas.statistics import Statistics
from tfshard.schemas.tensors import is_list

# Numbers; or strings, or offsets that pass for them, whose lengths count.
_Request = tuple[ValueBuffers, Bitmap]

_STRINGS = (ElementKind.BYTES, ElementKind.TEXT)


def measure_columns(
    features: Sequence[Feature],
    arrays: Sequence[pa.Array],
    sizes: Sequence[int],
    plain: Sequence[_Request | None],
) -> dict[str, Statistics]:
    """Returns each feature's Statistics.

    `sizes` are the features' bytes in the records. `plain` has the buffers that are already at
    hand.
    """
    pairs: list[tuple[_Request | None, _Request | None]] = []
    for feature, array, known in zip(features, arrays, plain, strict=True):
        if known is None:
            pairs.append(summary_requests(feature, array))
        else:
            pairs.append((None, known) if known[0].type[0] in _STRINGS else (known, None))
    # One call, so that the GIL changes hands once.
    summaries = iter(_core.summarize(tuple(one for pair in pairs for one in pair if one)))
    measured = {}
    for feature, array, size, (numbers, lengths) in zip(
        features, arrays, sizes, pairs, strict=True
    ):
        nans, count, least, most, _, mean = next(summaries) if numbers else _NO_SUMMARY
        _, rows, shortest, longest, total, _ = next(summaries) if lengths else _NO_SUMMARY
        measured[feature.name] = Statistics(
            nulls=array.null_count,
            bytes=size,
            nans=nans,
            count=count,
            min=least if count else None,
            max=most if count else None,
            mean=float(min(max(mean, least), most)) if count else None,  # rounding may stray
            min_length=int(shortest) if rows else None,
            max_length=int(longest) if rows else None,
            total_length=int(total),
            null_items=count_null_items(feature, array),
        )
    return measured


def count_null_items(feature: Feature, array: pa.Array) -> dict[str, int] | None:
    """Counts the nulls inside a feature's lists, by key. Returns None if it has no list."""
    key = feature.record_key
    if feature.tensor:
        counts = {key: unnest(array)[1].null_count} if feature.sequence else {}
    elif feature.type.num_fields:
        counts = dict(_null_items(array, key, None))
    else:
        return None
    return {key: count for key, count in sorted(counts.items()) if count} if counts else None


def _null_items(array: pa.Array, key: str, hidden: int | None) -> Iterator[tuple[str, int]]:
    """Yields each key inside a list with its number of nulls.

    `hidden` counts the items of null lists of fixed size, and is None outside any list.
    """
    if isinstance(array, pa.ExtensionArray):
        array = array.storage
    type = array.type
    if pa.types.is_struct(type):
        for field, values in zip(type, array.flatten(), strict=True):  # null where the struct is
            yield from _null_items(values, f"{key}/{field.name}", hidden)
    elif pa.types.is_map(type):
        for name, values in zip(("key", "value"), unnest(array)[1].flatten(), strict=True):
            yield from _null_items(values, f"{key}/{name}", 0)
    elif is_list(type):
        null_lists = 0 if hidden is None else hidden + array.null_count
        yield from _null_items(unnest(array)[1], key, null_lists * getattr(type, "list_size", 0))
    elif hidden is not None:
        yield key, hidden + array.null_count


_NO_SUMMARY = (0, 0, 0, 0, 0.0, 0.0)


def summary_requests(feature: Feature, array: pa.Array) -> tuple[_Request | None, _Request | None]:
    """Returns what to summarize of a feature: its numbers and its lengths, where it has them."""
    if is_bytes(feature.type):
        return None, to_values(array, value_type(array.type))
    items, offsets = innermost_items(feature, array)
    return _numbers(items), None if offsets is None else _lengths(offsets, array)


def innermost_items(feature: Feature, array: pa.Array) -> tuple[pa.Array, Offsets | None]:
    """Returns the values inside a feature's lists, and the offsets that give its rows' lengths."""
    items, offsets = array, None
    while True:
        if isinstance(items, pa.ExtensionArray):
            items = items.storage
        if feature.tensor and pa.types.is_struct(items.type):
            items = items.flatten()[0]
        if not (is_list(items.type) or pa.types.is_map(items.type)):
            break
        inner, items = unnest(items)
        if offsets is None:
            offsets = inner
        elif feature.tensor and not feature.sequence:  # its length counts elements, not rows
            offsets = inner[offsets]
    return items, offsets


def _numbers(array: pa.Array) -> _Request | None:
    type = array.type
    if pa.types.is_decimal(type) or type == pa.float16():
        array = array.cast(pa.float64(), safe=False)
    elif pa.types.is_null(type) or not pa.types.is_primitive(type):
        return None
    return to_values(array, value_type(array.type))


def _lengths(offsets: Offsets, array: pa.Array) -> _Request:
    return ValueBuffers((ElementKind.BYTES, 8), 0, len(array), offsets), bitmap_of(
        validity_of(array)
    )
