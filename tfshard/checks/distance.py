"""The distance, from 0 to 1, between two samples of a feature. docs/checking.md defines it.

Each part of a feature is compared alone, and the largest distance counts. Every record weighs the
same, so that a long list does not outvote the others, and the noise follows from their number.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tfshard.codec import crc32c
from tfshard.codec.buffers import (
    Flags,
    Offsets,
    fixed_width_array,
    int64s,
    numbers_of,
    offsets_from,
    offsets_of,
    take,
    validity_of,
)
from tfshard.codec.lists import unnest
from tfshard.reader.permutation import Permutation
from tfshard.reader.values.arrays import Array, to_numpy
from tfshard.schemas.layout import is_bytes
from tfshard.schemas.tensors import is_list, is_shaped

_MAX_ITEMS = 200_000  # of one side, at one level of its lists
_COMMON_SHARE = 0.05  # a value that is this common has its shares compared as they are
_NOISE_FACTOR = 3
_SHAPE = "$shape"  # in the path of a tensor's dimensions
_DIGITS = 6  # so that the order in which shares were added up makes no difference

Shares = NDArray[np.float64]


class _Part(NamedTuple):
    """What is compared: the same in two features, if their types are alike."""

    path: tuple[str, ...]  # the fields that lead to it
    kind: str  # "present", "lengths", "bytes", or the family of a type of numbers
    depth: int = 0  # of the list whose lengths they are

    @property
    def is_data(self) -> bool:
        """Whether a feature that lacks it has no such values. Lengths may be left to the type."""
        return self.kind != "lengths" and _SHAPE not in self.path


@dataclass(frozen=True)
class _Values:
    """Values, each with the share of all records that it stands for, and its own record."""

    array: pa.Array
    shares: Shares
    records: Offsets
    record_count: int  # of the whole sample

    @staticmethod
    def of(column: pa.Array) -> "_Values":
        count = len(column)
        return _Values(column, np.full(count, 1 / count), np.arange(count), count)

    def with_array(self, array: pa.Array) -> "_Values":
        return replace(self, array=array)

    def with_numbers(self, numbers: Array) -> "_Values":
        return self.with_array(fixed_width_array(int64s(numbers), pa.int64()))


def distance(a: pa.Array, b: pa.Array) -> float:
    """Returns the distance between two columns, which may differ in type but may not be empty."""
    parts_a, parts_b = (dict(_parts(_Values.of(own), (), 0)) for own in (a, b))
    found = [0.0]
    for part in parts_a.keys() | parts_b.keys():
        if part in parts_a and part in parts_b:
            compare = _bytes_distance if part.kind == "bytes" else _number_distance
            found.append(compare(parts_a[part], parts_b[part]))
        elif part.is_data:
            found.append((parts_a.get(part) or parts_b[part]).shares.sum())
    return round(min(1.0, float(max(found))), _DIGITS)


def noise(records_a: int, records_b: int) -> float:
    """Returns the distance that chance seldom passes, in samples of one distribution."""
    return round(min(1.0, _NOISE_FACTOR * math.sqrt(1 / records_a + 1 / records_b)), _DIGITS)


def _parts(values: _Values, path: tuple[str, ...], depth: int) -> Iterator[tuple[_Part, _Values]]:
    """Yields the parts that have values, without their nulls. What their shares lack is null."""
    array = getattr(values.array, "storage", values.array)
    if array.null_count == len(array):
        return
    values = values.with_array(array)
    if (valid := validity_of(array)) is not None:
        array = take(array, np.flatnonzero(valid))
        values = _Values(array, values.shares[valid], values.records[valid], values.record_count)
    type = array.type
    if not depth:
        yield _Part(path, "present"), values.with_numbers(np.zeros(len(array)))
    if is_shaped(type):
        data, shapes = array.flatten()
        yield from _parts(values.with_array(data), path, depth)
        yield from _parts(values.with_array(shapes), (*path, _SHAPE), depth + 1)
    elif pa.types.is_struct(type):
        for field, child in zip(type, array.flatten(), strict=True):
            yield from _parts(values.with_array(child), (*path, field.name), depth)
    elif is_list(type) or pa.types.is_map(type):
        offsets, items = unnest(array)
        yield _Part(path, "lengths", depth), values.with_numbers(np.diff(offsets))
        yield from _parts(_items(values, offsets, items), path, depth + 1)
    elif is_bytes(type) or (pa.types.is_fixed_size_binary(type) and not pa.types.is_decimal(type)):
        yield _Part(path, "bytes"), values.with_array(array.cast(pa.large_binary()))
    else:
        yield _Part(path, _family(type)), values


def _family(type: pa.DataType) -> str:
    if pa.types.is_date(type) or pa.types.is_timestamp(type):
        return "moments"
    return "spans" if pa.types.is_temporal(type) else "numbers"


def _items(lists: _Values, offsets: Offsets, items: pa.Array) -> _Values:
    """Returns the items of lists, or some of each, among which the list's share is divided."""
    lengths = np.diff(offsets)
    is_thinned = len(items) > _MAX_ITEMS
    kept = np.minimum(lengths, max(1, _MAX_ITEMS // len(lengths))) if is_thinned else lengths
    owners = np.repeat(np.arange(len(lengths)), kept)
    if is_thinned:
        # One from each equal stretch, at random: a fixed stride could meet only one channel.
        numbers = np.arange(len(owners))
        stretches = numbers - offsets_from(kept)[owners] + _random_fractions(len(owners), 0)
        items = take(items, offsets[owners] + int64s(stretches * (lengths[owners] / kept[owners])))
    shares = lists.shares[owners] / kept[owners]
    return _Values(items, shares, lists.records[owners], lists.record_count)


def _random_fractions(count: int, seed: int) -> Shares:
    """Returns evenly spaced numbers from 0 to 1, shuffled alike in every version of NumPy."""
    return (Permutation(count, seed)(np.arange(count)) + 0.5) / count


def _comparable_numbers(a: pa.Array, b: pa.Array) -> tuple[Array, Array]:
    """Returns two arrays of numbers, or of times, in one dtype."""
    if a.type == b.type and not pa.types.is_decimal(a.type):
        x, y = to_numpy(a), to_numpy(b)
        return (x.view(np.int64), y.view(np.int64)) if x.dtype.kind in "mM" else (x, y)
    # Both are rounded to the narrower float, or a float32's 0.1 would differ from a float64's.
    bits = min(own.type.bit_width if pa.types.is_floating(own.type) else 64 for own in (a, b))
    with np.errstate(over="ignore", invalid="ignore"):
        x, y = (_as_floats(own).astype(f"float{bits}") for own in (a, b))
    return x, y


def _as_floats(array: pa.Array) -> Array:
    """Returns numbers as float64, and times as seconds."""
    if pa.types.is_decimal(array.type):  # Arrow's direct cast can miss the nearest float
        return to_numpy(array.cast(pa.string()).cast(pa.float64()))
    values = to_numpy(array)
    if values.dtype.kind not in "mM":
        return values.astype(np.float64)
    unit = np.datetime_data(values.dtype)[0]
    ticks = values.view(np.int64) * (86_400 if unit == "D" else 1)
    seconds, rest = np.divmod(ticks, {"ms": 10**3, "us": 10**6, "ns": 10**9}.get(unit, 1))
    return np.asarray(seconds + rest / {"ms": 1e3, "us": 1e6, "ns": 1e9}.get(unit, 1))


def _number_distance(a: _Values, b: _Values) -> float:
    """Returns Kolmogorov and Smirnov's distance, with nulls and NaNs as groups of their own."""
    numbers = np.concatenate(_comparable_numbers(a.array, b.array))
    excess, is_nan = np.concatenate([a.shares, -b.shares]), numbers != numbers
    places = np.unique(numbers[~is_nan], return_inverse=True)[1]
    up_to = np.bincount(places, excess[~is_nan], minlength=1).cumsum()
    gaps = [up_to, up_to[-1] - up_to, [excess[is_nan].sum(), excess.sum()]]
    return float(np.abs(np.concatenate(gaps)).max())


def _bytes_distance(a: _Values, b: _Values) -> float:
    lengths = (own.with_numbers(np.diff(offsets_of(own.array))) for own in (a, b))
    return max(_total_variation(a, b), _number_distance(*lengths))


def _total_variation(a: _Values, b: _Values) -> float:
    """Estimates the total variation distance, with null as one more value.

    Rare values differ between any two samples, and unique ones wholly. So unless a value is common,
    or differs beyond chance, half of the records tell on which side it is commoner, and the other
    half by how much. Chance then cancels out.
    """
    encoded = pa.concat_arrays([a.array, b.array]).dictionary_encode()
    codes, count = numbers_of(encoded.indices, np.int32), len(encoded.dictionary)
    halves_a, halves_b = (
        np.bincount(own + count * _halves(side), side.shares, 2 * count).reshape(2, count)
        for side, own in zip((a, b), np.split(int64s(codes), [len(a.array)]), strict=True)
    )
    first, second = np.round(halves_a - halves_b, 12)
    excess, mean_shares = first + second, (halves_a + halves_b).sum(axis=0) / 2
    least = max(_COMMON_SHARE, 1 / a.record_count, 1 / b.record_count)  # one record is no pattern
    is_common = mean_shares.round(12) >= round(least, 12)
    variances = mean_shares * (1 / a.record_count + 1 / b.record_count)
    is_clear = is_common | (np.abs(excess) > (_NOISE_FACTOR * np.sqrt(variances)).round(12))
    held_out = (np.sign(first) * second + np.sign(second) * first)[~is_clear].sum()
    rare = max(held_out, abs(excess[~is_clear].sum()))
    return float(np.abs(excess[is_clear]).sum() + rare + abs(excess.sum())) / 2


def _halves(values: _Values) -> Flags:
    """Puts each value's record into one of two halves: the same ones only for equal samples."""
    offsets = offsets_of(values.array)
    seed = crc32c(memoryview(values.array.buffers()[2] or b"")[offsets[0] : offsets[-1]])
    return (_random_fractions(values.record_count, seed) < 0.5)[values.records]
