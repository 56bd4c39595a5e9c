"""Gives each Arrow value 128 bits that equal only an equal value's. docs/format.md specifies them.

A number or a time stands for itself, beside a tag. Anything else is hashed with BLAKE2b, and a
nested value from the digests of its parts. A wider type for the same value changes nothing.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tfshard.codec import _core
from tfshard.codec.buffers import (
    Offsets,
    bools_of,
    byte_ranges,
    int64s,
    nulls_of,
    numbers_of,
    offsets_from,
    take,
)
from tfshard.codec.lists import unnest
from tfshard.schemas.tensors import is_list

Digests = NDArray[np.uint64]  # a row of two words for each value

DIGEST_BYTES = 16

# The second word of a value that stands for itself. That of a time also has its nanoseconds.
_NULL, _EMPTY_LIST, _NATURAL, _NEGATIVE, _FRACTION = range(1, 6)
_TIME = 1 << 32
# What is hashed, as BLAKE2b's personalization.
_BYTES, _PARTS, _WORDS = range(3)
_TICKS_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
_ITEMS_AT_ONCE = 1 << 16  # of lists, which are widened in the processor's cache


def digest_rows(columns: Sequence[pa.Array]) -> Digests:
    """Hashes each row of these columns."""
    parts = np.hstack([digest_values(column) for column in columns])
    return _hash_items(parts, np.arange(len(parts) + 1), _PARTS)


def digest_values(array: pa.Array) -> Digests:
    """Returns each value's digest. All nulls are equal, as are all NaNs, and 0.0 and -0.0."""
    array = _plain(array)
    if array.null_count == len(array):
        return _tagged(np.zeros(len(array), np.uint64), _NULL)
    digests = _digest_present(array)
    if (nulls := nulls_of(array)) is not None:
        digests[nulls] = 0, _NULL
    return digests


def digest_kind(type: pa.DataType) -> str:
    """Names the types whose equal values have equal digests. A "?" has had no value to tell."""
    type, types = getattr(type, "storage_type", type), pa.types
    if types.is_struct(type):
        fields = sorted(f"{field.name}: {digest_kind(field.type)}" for field in type)
        return f"struct<{', '.join(fields)}>"
    if is_list(type) or types.is_map(type):
        item = type.field(0).type
        return f"list<{_word_type(item) or digest_kind(item)}>"
    if types.is_temporal(type):
        return "time"
    if types.is_decimal(type):
        return "decimal"
    return "?" if types.is_null(type) else "number" if _word_type(type) else "text"


def _plain(array: pa.Array) -> pa.Array:
    if isinstance(array, pa.ExtensionArray):
        return array.storage
    return array.dictionary_decode() if isinstance(array, pa.DictionaryArray) else array


def _digest_present(array: pa.Array) -> Digests:
    type, types = array.type, pa.types
    if types.is_struct(type):
        fields = sorted(zip(type, array.flatten(), strict=True), key=lambda pair: pair[0].name)
        return digest_rows([values for _, values in fields] or [pa.nulls(len(array))])
    if is_list(type) or types.is_map(type):
        return _digest_lists(*unnest(array))
    if types.is_temporal(type):
        return _digest_times(array)
    if _word_type(type):
        return _digest_numbers(_words(array))
    return _hash(*byte_ranges(_decimal_text(array) if types.is_decimal(type) else array), _BYTES)


def _word_type(type: pa.DataType) -> str | None:
    """Returns the type of 64 bits that holds every number of this one."""
    if pa.types.is_floating(type):
        return "float64"
    if pa.types.is_integer(type) or pa.types.is_boolean(type):
        return "uint64" if type == pa.uint64() else "int64"
    return None


def _words(array: pa.Array) -> NDArray[Any]:
    """Returns numbers in their `_word_type`, with one zero and one NaN."""
    type, types = array.type, pa.types
    letter = "f" if types.is_floating(type) else "i" if types.is_signed_integer(type) else "u"
    is_bool = types.is_boolean(type)
    numbers = bools_of(array) if is_bool else numbers_of(array, f"{letter}{type.byte_width}")
    with np.errstate(invalid="ignore"):  # a signalling NaN
        words = numbers.astype(_word_type(array.type), copy=False)
        return np.where(np.isnan(words), np.nan, words + 0.0) if words.dtype.kind == "f" else words


def _digest_numbers(words: NDArray[Any]) -> Digests:
    if words.dtype.kind != "f":
        return _tagged(words, np.uint8(_NATURAL) + (words < 0))
    digests = _tagged(words, _FRACTION)
    is_integer = (np.floor(words) == words) & (words >= -(2.0**63)) & (words < 2.0**64)
    for rows, type in (is_integer & (words >= 0), np.uint64), (is_integer & (words < 0), np.int64):
        digests[rows] = _digest_numbers(words[rows].astype(type))
    return digests


def _digest_times(array: pa.Array) -> Digests:
    ticks = int64s(numbers_of(array, f"i{array.type.byte_width}"))
    if pa.types.is_date32(array.type):
        return _tagged(ticks * 86_400, _TIME)
    per_second = _TICKS_PER_SECOND[getattr(array.type, "unit", "ms")]
    seconds, rest = np.divmod(ticks, per_second)
    return _tagged(seconds, _TIME + rest * (10**9 // per_second))


def _decimal_text(array: pa.Array) -> pa.Array:
    """Spells decimals as digits without zeros at the end, then "e" and the power of ten."""
    import pyarrow.compute as pc

    scale = array.type.scale
    digits = array.cast(pa.decimal256(76, scale)).view(pa.decimal256(76, 0)).cast(pa.string())
    short = pc.utf8_rtrim(digits, "0")
    power = pc.subtract(pc.subtract(pc.binary_length(digits), pc.binary_length(short)), scale)
    text = pc.binary_join_element_wise(short, power.cast(pa.string()), "e")
    return pc.if_else(pc.equal(short, ""), "0", text)


def _digest_lists(offsets: Offsets, items: pa.Array) -> Digests:
    digests = np.empty((len(offsets) - 1, 2), np.uint64)
    first = 0
    while first < len(digests):
        fitting = int(offsets.searchsorted(offsets[first] + _ITEMS_AT_ONCE, "right")) - 1
        own = offsets[first : max(fitting, first + 1) + 1]
        some = _digest_some_lists(own - own[0], _plain(items[int(own[0]) : int(own[-1])]))
        digests[first : first + len(some)] = some
        first += len(some)
    digests[offsets[1:] == offsets[:-1]] = 0, _EMPTY_LIST
    return digests


def _digest_some_lists(offsets: Offsets, items: pa.Array) -> Digests:
    if not (_word_type(items.type) and len(items)):
        return _hash_items(digest_values(items), offsets, _PARTS)
    digests = _hash_items(_words(items), offsets, _WORDS)
    if (nulls := nulls_of(items)) is not None:  # no word is left to stand for a null
        lengths, has_null = np.diff(offsets), np.diff(offsets_from(nulls)[offsets]) > 0
        parts = digest_values(take(items, np.flatnonzero(has_null.repeat(lengths))))
        digests[has_null] = _hash_items(parts, offsets_from(lengths[has_null]), _PARTS)
    return digests


def _tagged(words: NDArray[Any], tags: Any) -> Digests:
    digests = np.empty((len(words), 2), np.uint64)
    digests[:, 0], digests[:, 1] = words.view(np.uint64), tags
    return digests


def _hash_items(items: NDArray[Any], offsets: Offsets, person: int) -> Digests:
    """Hashes the items between neighbouring offsets."""
    edges = offsets * (items.itemsize * int(np.prod(items.shape[1:])))
    return _hash(np.ascontiguousarray(items), edges[:-1], edges[1:], person)


def _hash(source: Any, starts: Offsets, stops: Offsets, person: int) -> Digests:
    digests = np.empty((len(starts), 2), np.uint64)
    _core.digest_ranges(source, int64s(starts), int64s(stops), person, digests)
    return digests
