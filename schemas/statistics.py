"""The statistics of a feature's values, gathered while they are written."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from typing import TypeVar

import msgspec

Number = TypeVar("Number", int, int | float)
PartMeans = list[tuple[int, float]]  # the count and mean of each part that has finite numbers


class Statistics(msgspec.Struct, frozen=True, omit_defaults=True):
    """One feature's figures. Numbers are taken over all the values of a list or tensor."""

    nulls: int = 0  # rows
    bytes: int = 0  # in the records, keys included
    nans: int = 0
    count: int = 0  # finite numbers, which `min`, `max` and `mean` describe
    min: int | float | None = None
    max: int | float | None = None
    mean: float | None = None
    # Items of a list, elements of a tensor or bytes of a string, over the rows that are not null.
    min_length: int | None = None
    max_length: int | None = None
    total_length: int = 0
    # Nulls among the values inside its lists, by key; a key that has none is left out. None where
    # they were not counted: the feature has no list, or the writer did not count them.
    null_items: dict[str, int] | None = None

    @property
    def counts_null_items(self) -> bool:
        """Whether `null_items` is known. Records that all lack the feature have none."""
        return self.null_items is not None or not self.bytes

    def __add__(self, other: "Statistics") -> "Statistics":
        count = self.count + other.count
        mean = other.mean if self.mean is None else self.mean
        if self.mean is not None and other.mean is not None:
            mean = _joint_mean(self.count, self.mean, other.count, other.mean)
        return Statistics(
            nulls=self.nulls + other.nulls,
            bytes=self.bytes + other.bytes,
            nans=self.nans + other.nans,
            count=count,
            min=_pick(min, self.min, other.min),
            max=_pick(max, self.max, other.max),
            mean=mean,
            min_length=_pick(min, self.min_length, other.min_length),
            max_length=_pick(max, self.max_length, other.max_length),
            total_length=self.total_length + other.total_length,
            null_items=_add_null_items(self, other),
        )


def _joint_mean(count: int, mean: float, other_count: int, other_mean: float) -> float:
    total = count + other_count
    return mean * (count / total) + other_mean * (other_count / total)


def mean_after(before: Statistics, parts: PartMeans) -> float | None:
    """Returns the mean that adding the parts to `before` gives, one after the other."""
    count, mean = before.count, before.mean
    for part_count, part_mean in parts:
        mean = part_mean if mean is None else _joint_mean(count, mean, part_count, part_mean)
        count += part_count
    return mean


def _add_null_items(a: Statistics, b: Statistics) -> dict[str, int] | None:
    if a.null_items is b.null_items is None or not (a.counts_null_items and b.counts_null_items):
        return None
    return dict(sorted((Counter(a.null_items) + Counter(b.null_items)).items()))


def _pick(
    choose: Callable[[Number, Number], Number], a: Number | None, b: Number | None
) -> Number | None:
    return b if a is None else a if b is None else choose(a, b)


def add_statistics(parts: Iterable[Mapping[str, Statistics]]) -> dict[str, Statistics]:
    """Adds up statistics feature by feature. The order of `parts` fixes the mean's last bits."""
    total: dict[str, Statistics] = {}
    for part in parts:
        for name, figures in part.items():
            total[name] = total[name] + figures if name in total else figures
    return total
