"""What a Dataset needs of the place that its records come from."""

from collections.abc import Callable
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from tfshard.codec import Block
from tfshard.schemas import Schema

# Given the sizes of the records that were asked for, says how many of the first are to be read.
Limit = Callable[[NDArray[np.int64]], int]


class Records(Protocol):
    """Numbered records. Thread-safe, fit for fork, and picklable without caches or open files.

    A Block that comes from here holds the records that were asked for, but their CRCs may be
    unchecked: the Dataset checks them as it decodes, and calls `locate` where one fails.
    """

    @property
    def url(self) -> str:
        """What was opened."""

    @property
    def split(self) -> str | None: ...

    @property
    def schema(self) -> Schema:
        """Of all the records."""

    def count(self) -> int: ...

    def block(self, start: int, stop: int) -> Block:
        """Consecutive records; fewer, or none, where the dataset ends before `stop`."""

    def take(self, numbers: NDArray[np.int64]) -> Block:
        """These records, in this order. All exist; some may repeat."""

    def head(self, start: int, count: int) -> tuple[Block, Schema]:
        """Like `block`, with a schema that fits those records, and reading no others for it."""

    def spans(self, max_bytes: int) -> list[tuple[int, int]]:
        """Ranges of about that many bytes each. They cover all records in order; none is empty."""

    def locate(self, number: int) -> str:
        """Where a record lies, as an error begins: `URL, record 12, byte 3,456`."""

    def close(self) -> None:
        """Lets go of open files. A later read opens them again."""


class LimitedRecords(Protocol):
    """The reads of `Records`, cut short by a Limit before any record is fetched."""

    def block(self, start: int, stop: int, limit: Limit) -> Block: ...

    def take(self, numbers: NDArray[np.int64], limit: Limit) -> Block: ...
