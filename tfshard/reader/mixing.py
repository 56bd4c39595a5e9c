"""tfshard.mix: checks its arguments, and returns the mix as a Dataset."""

import math
import os
from collections.abc import Iterable, Mapping, Sequence, Set
from decimal import Context
from fractions import Fraction
from numbers import Real
from typing import Any

from tfshard.amounts import counted
from tfshard.errors import UsageError, quoted
from tfshard.reader import opening
from tfshard.reader.arguments import whole_number
from tfshard.reader.combining import (
    Part,
    combined_dataset,
    joint_columns,
    joint_decode,
    listed_parts,
)
from tfshard.reader.dataset import Dataset, reader_of
from tfshard.reader.views.interleaving import MOST_PARTS
from tfshard.reader.views.mixed import MOST_RECORDS, MixedView

_ROUNDING = Fraction(1, 10**13)  # of a ratio: what some hundred operations on floats can add up to
_MOST_DENOMINATOR, _DIGITS = 10**12, 12


def mix(
    parts: Sequence[Part], weights: Iterable[float], length: int | None = None, seed: int = 0
) -> Dataset:
    """Interleaves Datasets, or the datasets at some paths, in the proportions of `weights`.

    Nothing is copied, and the shares hold in every stretch of records. The mix ends when the first
    part is used up. With `length` it has that many records, and a part that runs out starts again
    in a new order. `seed` fixes those orders and the interleaving. See docs/mixing.md.
    """
    items = listed_parts("parts", parts)
    if len(items) > MOST_PARTS:
        raise UsageError(
            f"parts: a mix has at most {MOST_PARTS:,}, found {len(items):,}. Join those that "
            "belong together with tfshard.open([...])."
        )
    whole = whole_weights(weights, len(items))
    seed = whole_number("seed", seed, None)
    if length is not None and (length := whole_number("length", length, 0)) > MOST_RECORDS:
        raise UsageError(f"length: expected at most 10**18, found {length:,}.")
    datasets = [item if isinstance(item, Dataset) else _opened(item) for item in items]
    columns, decode = joint_columns(datasets), joint_decode(datasets)
    records = [reader_of(dataset).records for dataset in datasets]
    return combined_dataset(MixedView(records, columns, whole, length, seed), columns, decode)


def _opened(path: str | os.PathLike[str]) -> Dataset:
    try:
        return opening.open(path)
    except UsageError as error:
        if "split=" not in str(error):  # which is advice that mix has no argument for
            raise
        raise UsageError(f"{error} Give mix what tfshard.open(path, split=...) returns.") from None


def whole_weights(weights: Any, count: int) -> list[int]:
    """Returns the smallest whole numbers in the proportions of a user's weights.

    The last digits of a float do not count, so 0.7 and 0.3 give 7 and 3, as do 0.7 and 1 - 0.7.
    """
    if isinstance(weights, str | bytes | Mapping | Set) or not isinstance(weights, Iterable):
        raise UsageError(f"weights: expected a number for each part, found {quoted(weights)}.")
    exact = [_exact(at, weight) for at, weight in enumerate(weights)]
    if len(exact) != count:
        raise UsageError(
            f"weights: expected {counted(count, 'number')}, one for each part, "
            f"found {len(exact):,}."
        )
    if not (largest := max(exact)):
        raise UsageError("weights: all are 0. Give at least one part a weight above 0.")
    ratios = [_simplest(weight / largest) for weight in exact]
    if _denominator(ratios) > _MOST_DENOMINATOR:  # they are no simple fractions
        ratios = [Fraction(Context(_DIGITS).divide(r.numerator, r.denominator)) for r in ratios]
    scale = _denominator(ratios)
    return [int(ratio * scale) for ratio in ratios]


def _denominator(ratios: list[Fraction]) -> int:
    return math.lcm(*(ratio.denominator for ratio in ratios))


def _exact(at: int, weight: Any) -> Fraction:
    if (
        isinstance(weight, bool)
        or not isinstance(weight, Real)
        or weight < 0
        or not weight < math.inf
    ):
        raise UsageError(
            f"weights[{at}]: expected a finite number of 0 or more, found {quoted(weight)}."
        )
    # Through its text, so that NumPy's float32 of 0.7 is 7/10 too.
    return Fraction(str(weight))


def _simplest(ratio: Fraction) -> Fraction:
    """Returns a fraction with few digits that differs from `ratio` by no more than rounding."""
    most = 10
    while abs((near := ratio.limit_denominator(most)) - ratio) > ratio * _ROUNDING:
        most *= 10
    return near
