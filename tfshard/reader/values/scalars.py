"""Decodes columns of plain numbers and strings straight into NumPy, without Arrow.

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


class MixedBatch(NamedTuple):
    """A batch whose columns are either Arrow arrays or already in their final form."""

    columns: list[Any]
    num_rows: int


class _TargetSpec(NamedTuple):
    dtype: np.dtype[Any]
    flags: Any  # for its Target, unless it is masked
    filler: bytes  # empty unless it is masked


class ScalarDecoder:
    """Decodes a block's scalar columns into NumPy, and leaves the others as Arrow arrays."""

    def __init__(self, columns: Sequence[tuple[Feature, bool] | None]) -> None:
        """Takes, for each column, its feature and whether it is nullable; None if no scalar."""
        self._specs = [column and _target_spec(*column) for column in columns]
        self._masked = [
            (at, filler_of(spec.dtype))
            for at, spec in enumerate(self._specs)
            if spec and spec.filler
        ]

    def decode(self, codec: Codec, block: Block, names: list[str] | None) -> MixedBatch | None:
        """Decodes a block, or returns None to leave it to `Codec.decode`, which names any fault."""
        targets = self._targets(len(block))
        if (others := codec.decode_into(block, names, targets)) is None:
            return None
        columns = [target[0] if target else others[at] for at, target in enumerate(targets)]
        for at, filler in self._masked:
            columns[at] = masked_array(columns[at], targets[at][1], filler)
        return MixedBatch(columns, len(block))

    def decode_lists(
        self, codec: Codec, block: Block, names: list[str] | None
    ) -> MixedBatch | None:
        """Decodes as `decode` does, with lists of Python values in place of NumPy arrays."""
        targets = self._targets(len(block))
        if (others := codec.decode_into(block, names, targets)) is None:
            return None
        columns = [own[0].tolist() if own else others[at] for at, own in enumerate(targets)]
        for at, _ in self._masked:
            for row in targets[at][1].nonzero()[0].tolist():
                columns[at][row] = None
        return MixedBatch(columns, len(block))

    def _targets(self, rows: int) -> list[Any]:
        """Returns a new Target, or None, for each column."""
        empty, flag = np.empty, _ANY_FLAGS.dtype
        return [
            spec
            and (
                empty(rows, spec.dtype),
                empty(rows, flag) if spec.filler else spec.flags,
                spec.filler,
            )
            for spec in self._specs
        ]


def _target_spec(feature: Feature, nullable: bool) -> _TargetSpec | None:
    type, dtype = plain_value_type(feature), dtype_of(feature.type)
    if type is None:
        return None
    if is_bytes(feature.type):
        return _TargetSpec(dtype, None if feature.required else _ANY_FLAGS, b"")
    if dtype.kind == "O" or dtype.itemsize != type[1]:
        return None
    if not nullable:
        return _TargetSpec(dtype, None, b"")
    if feature.required or dtype.kind == "b":
        return None
    return _TargetSpec(dtype, None, filler_of(dtype).tobytes())
