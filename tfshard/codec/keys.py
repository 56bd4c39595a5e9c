"""The 64-bit keys by which records are shuffled and given a split. They must never change."""

import numpy as np
from numpy.typing import NDArray

Keys = NDArray[np.uint64]


def mix(values: Keys) -> Keys:
    """Applies the splitmix64 finalizer: a bijection that spreads every bit over all."""
    values = (values ^ (values >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    values = (values ^ (values >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return values ^ (values >> np.uint64(31))
