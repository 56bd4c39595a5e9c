"""A seeded shuffle of any length that is computed, never stored."""

import hashlib

import numpy as np
from numpy.typing import ArrayLike, NDArray

_ROUNDS = 8
_MIN_BITS = 6  # with fewer, some orders of a handful of records are likelier than others


class Permutation:
    """Maps the positions 0 to count - 1 onto the same numbers, in an order fixed by seed and epoch.

    It is a Feistel network over the next power of two; a result past the end goes through it again.
    It uses no random generator, so the order does not depend on NumPy's version.
    """

    def __init__(self, count: int, seed: int, epoch: int = 0) -> None:
        self.count = count
        self._bits = max(_MIN_BITS, int(count).bit_length())
        digest = hashlib.sha512(f"{count} {seed} {epoch}".encode()).digest()
        self._keys = np.frombuffer(digest, "<u8", _ROUNDS)

    def __call__(self, positions: ArrayLike) -> NDArray[np.int64]:
        numbers = np.array(positions, np.int64, ndmin=1).view(np.uint64)
        if (numbers >= self.count).any():
            raise IndexError(f"a position is out of range for {self.count:,} records")
        numbers = self._scramble(numbers)
        outside = np.flatnonzero(numbers >= self.count)
        while len(outside):
            numbers[outside] = again = self._scramble(numbers[outside])
            outside = outside[again >= self.count]
        return numbers.view(np.int64)

    def _scramble(self, numbers: NDArray[np.uint64]) -> NDArray[np.uint64]:
        right_bits = self._bits // 2
        left_bits = self._bits - right_bits
        left, right = numbers >> right_bits, numbers & ((1 << right_bits) - 1)
        for key in self._keys:
            mixed = (right ^ key) * np.uint64(0xBF58476D1CE4E5B9)
            mixed = (mixed ^ (mixed >> 29)) * np.uint64(0x94D049BB133111EB)
            left, right = right, left ^ (mixed >> (64 - left_bits))
            left_bits, right_bits = right_bits, left_bits
        return (left << right_bits | right).astype(np.uint64, copy=False)
