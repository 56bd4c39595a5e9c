"""How a dataset's records lie in its files, as far as planning their reads needs to know."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Self

import numpy as np

from tfshard.codec.buffers import Offsets


@dataclass(frozen=True, eq=False)
class FileExtents:
    """The records and bytes of each file that has records, in order."""

    records: Offsets
    bytes: Offsets  # in memory, so more than on disk if compressed; may be an estimate
    seekable: bool  # False where reaching a record means inflating all before it in its file

    @classmethod
    def of(cls, files: Iterable[tuple[int, int]], seekable: bool = True) -> Self:
        """Builds them from pairs of a file's records and bytes."""
        records, sizes = np.array([file for file in files if file[0]], np.int64).reshape(-1, 2).T
        return cls(records, sizes, seekable)

    @property
    def count(self) -> int:
        return int(self.records.sum())

    def ranges(self, max_bytes: int) -> Iterator[tuple[int, int]]:
        """Cuts all records into ranges of about `max_bytes`; files that cannot seek stay whole."""
        first = 0
        for records, size in zip(self.records.tolist(), self.bytes.tolist(), strict=True):
            count = min(records, max(1, -(-size // max_bytes))) if self.seekable else 1
            yield from pairwise(first + records * at // count for at in range(count + 1))
            first += records
