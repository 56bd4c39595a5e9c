"""Tells which split each file of a list of inputs went into. docs/format.md specifies it."""

from collections.abc import Iterable, Sequence
from itertools import groupby

import numpy as np
from numpy.typing import NDArray

from tfshard.format.manifest import Origin
from tfshard.format.origins import parse_counts

SplitRuns = tuple[tuple[str, int], ...]  # each split, with how many neighbouring files it has
UNKNOWN = -1


def joined_runs(runs: Iterable[tuple[str, int]]) -> SplitRuns:
    """Joins the neighbouring runs of one split."""
    return tuple(
        (split, sum(files for _, files in same))
        for split, same in groupby(runs, lambda run: run[0])
    )


def recorded_runs(runs: Iterable[tuple[str, int]]) -> SplitRuns:
    """Returns the runs as an Origin keeps them: none for one split, which its records tell."""
    joined = joined_runs(runs)
    return joined if len(joined) > 1 else ()


def split_numbers(runs: SplitRuns, names: Sequence[str]) -> NDArray[np.int16]:
    """Returns for each file the place of its split among `names`, or one past them."""
    places = {name: at for at, name in enumerate(names)}
    numbers = np.array([places.get(split, len(names)) for split, _ in runs], np.int16)
    return numbers.repeat([files for _, files in runs])


def splits_of_files(origin: Origin, files: int, names: Sequence[str]) -> NDArray[np.int16]:
    """As `split_numbers`, for a list of so many files. Gives UNKNOWN where it does not tell."""
    counts = [count for _, count in origin.file_splits]
    if counts and min(counts) > 0 and sum(counts) == files:
        return split_numbers(origin.file_splits, names)
    filled = [split for split, text in origin.records.items() if parse_counts(text).any()]
    if len(filled) == 1:
        return split_numbers(((filled[0], files),), names)
    return np.full(files, UNKNOWN, np.int16)
