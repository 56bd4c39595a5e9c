"""Decodes several files at once. Pillow and libsndfile release the GIL while they work."""

import multiprocessing
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from tfshard.cores import core_count

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")

_MOST_THREADS = 8
_LEAST_MEAN_BYTES = 16 << 10  # smaller files spend most of their time in Python


def thread_count() -> int:
    """Returns how many threads may decode."""
    # A DataLoader's workers are daemons, and there are enough of them to fill the cores.
    if multiprocessing.current_process().daemon:
        return 1
    return min(core_count(), _MOST_THREADS)


def map_in_order(
    function: Callable[[_Item], _Result], items: Sequence[_Item], total_bytes: int
) -> Iterator[_Result]:
    """Returns the results, with an error in its turn. No thread is left when this returns."""
    threads = min(thread_count(), len(items))
    if threads < 2 or total_bytes < _LEAST_MEAN_BYTES * len(items):
        return map(function, items)
    with ThreadPoolExecutor(threads, "tfshard-media") as pool:
        return pool.map(function, items)
