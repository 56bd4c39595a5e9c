"""A short cut for columns of plain numbers and strings: from the core to NumPy, without Arrow.

Going through an Arrow array costs each column more than decoding a few hundred of its values.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tfshard.codec import Block, Codec
from tfshard.codec.values import plain_value_type
from tfshard.reader.values.arrays import dtype_of
from tfshard.reader.values.masks import filler_of, masked_array
from tfshard.schemas import Feature
from tfshard.schemas.layout import is_bytes

_ANY_FLAGS = np.zeros(0, np.bool_)


class Parts(NamedTuple):
    """Stands in for a batch. A column that is not an Arrow array is in its final form."""

    columns: list[Any]
    num_rows: int


class _Plan(NamedTuple):
    dtype: np.dtype[Any]
    flags: Any  # for its Target, unless it is masked
    filler: bytes  # empty unless it is masked


class Scalars:
    def __init__(self, columns: Sequence[tuple[Feature, bool] | None]) -> None:
        """For each column that is a scalar, its feature and whether it is nullable."""
        self._plans = [column and _plan(*column) for column in columns]
        self._masked = [
            (at, filler_of(plan.dtype))
            for at, plan in enumerate(self._plans)
            if plan and plan.filler
        ]

    def decode(self, codec: Codec, block: Block, names: list[str] | None) -> Parts | None:
        """None leaves the block to the general way, which also says what is wrong with it."""
        targets = self._targets(len(block))
        if (others := codec.decode_into(block, names, targets)) is None:
            return None
        columns = [target[0] if target else others[at] for at, target in enumerate(targets)]
        for at, filler in self._masked:
            columns[at] = masked_array(columns[at], targets[at][1], filler)
        return Parts(columns, len(block))

    def decode_lists(self, codec: Codec, block: Block, names: list[str] | None) -> Parts | None:
        """As `decode`, with lists of Python values in place of NumPy arrays."""
        targets = self._targets(len(block))
        if (others := codec.decode_into(block, names, targets)) is None:
            return None
        columns = [own[0].tolist() if own else others[at] for at, own in enumerate(targets)]
        for at, _ in self._masked:
            for row in targets[at][1].nonzero()[0].tolist():
                columns[at][row] = None
        return Parts(columns, len(block))

    def _targets(self, rows: int) -> list[Any]:
        """A Target, or None, for each column."""
        empty, flag = np.empty, _ANY_FLAGS.dtype
        return [
            plan
            and (
                empty(rows, plan.dtype),
                empty(rows, flag) if plan.filler else plan.flags,
                plan.filler,
            )
            for plan in self._plans
        ]


def _plan(feature: Feature, nullable: bool) -> _Plan | None:
    type, dtype = plain_value_type(feature), dtype_of(feature.type)
    if type is None:
        return None
    if is_bytes(feature.type):
        return _Plan(dtype, None if feature.required else _ANY_FLAGS, b"")
    if dtype.kind == "O" or dtype.itemsize != type[1]:
        return None
    if not nullable:
        return _Plan(dtype, None, b"")
    if feature.required or dtype.kind == "b":
        return None
    return _Plan(dtype, None, filler_of(dtype).tobytes())
