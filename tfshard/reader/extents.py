"""How a dataset's records lie in its files, as far as planning their reads needs to know."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np

from tfshard.codec.buffers import Offsets


@dataclass(frozen=True, eq=False)
class Extents:
    """One item for each file that has records, in order."""

    records: Offsets
    bytes: Offsets  # in memory, so more than on disk if compressed; may be an estimate
    seekable: bool  # False where reaching a record means inflating all before it in its file

    @classmethod
    def of(cls, files: Iterable[tuple[int, int]], seekable: bool = True) -> Self:
        """From each file's records and bytes."""
        records, sizes = np.array([file for file in files if file[0]], np.int64).reshape(-1, 2).T
        return cls(records, sizes, seekable)

    @property
    def count(self) -> int:
        return int(self.records.sum())
