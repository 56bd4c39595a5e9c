"""The decoder's requests and results: one Sink for each key, as core/sink.h describes it."""

import math
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tfshard.codec.buffers import Flags, Offsets, bits_of
from tfshard.codec.columns import dims_of
from tfshard.codec.lists import INT32_MAX, batch_too_large_error
from tfshard.codec.tensors import keeps_shapes
from tfshard.codec.values import ElementKind, ValueType, stored_type, value_type
from tfshard.schemas.layout import LayoutNode, Leaf
from tfshard.schemas.tensors import DTYPE_NUMBERS

_NOTHING = pa.py_buffer(b"")


# Where the core is to put a plain feature: an array with room for each row; flags to set for the
# nulls, or None if none is expected; and the bytes of the number that stands in for a null.
# Strings go to an array of None, where a null stays None, so any flags will do for them.
Target: TypeAlias = tuple[NDArray[Any], Flags | None, bytes]


class Sink(NamedTuple):
    """Tells the core how to decode one key."""

    key: str
    sequence: bool
    type: ValueType
    size: int  # values in each cell, or -1. If fixed, a null cell gets that many zeros.
    dtype: int = 0
    shape: Offsets | None = None
    keeps_shapes: bool = False


class DecodedSink(NamedTuple):
    """What a Sink holds after decoding. A buffer that it had no use for is None."""

    nulls: int
    values: int
    data_size: int
    record_bytes: int
    present: Any
    offsets: Any
    items: Any
    data: Any
    dims: Any
    dim_offsets: Any
    listed: Any
    steps: Any

    def valid(self, cells: int) -> Flags | None:
        return bits_of(self.present, 0, cells) if self.nulls else None

    def array(self, stored: pa.DataType, type: ValueType, validity: Any = None) -> pa.Array:
        """Returns the values as an array of a stored type. `validity` is a buffer of bits."""
        element, width = type
        items = self.items
        if element is ElementKind.BOOL:
            items = np.packbits(np.frombuffer(items or b"", np.uint8), bitorder="little")
        buffers = [
            None if validity is None else pa.py_buffer(validity),
            _NOTHING if items is None else pa.py_buffer(items),
        ]
        if element is ElementKind.BYTES or element is ElementKind.TEXT:
            if self.data_size > INT32_MAX and width == 4:
                raise batch_too_large_error(f"{self.data_size:,} bytes in one column")
            buffers.append(_NOTHING if self.data is None else pa.py_buffer(self.data))
        return pa.Array.from_buffers(stored, self.values, buffers)


def int64_view(buffer: Any) -> Offsets:
    return np.frombuffer(b"" if buffer is None else buffer, np.int64)


def sinks_of(node: LayoutNode) -> list[Sink]:
    """Returns a Sink for each of the node's leaves, in their order."""
    sinks = [sink for child in node.children for sink in sinks_of(child)]
    if node.values and node.tensor:
        sinks.append(_tensor_sink(node.values, node.type))
    elif node.values:
        sinks.append(_sink(node.values, -1 if node.values.sizes else 1, False))
    return sinks + [_sink(leaf, -1, False) for leaf in (node.row_lengths, node.nulls) if leaf]


def _sink(leaf: Leaf, size: int, in_tensor: bool) -> Sink:
    sink = Sink(leaf.key, leaf.sequence, value_type(stored_type(leaf.type, in_tensor)), size)
    if not leaf.tensor:
        return sink
    shape = None if leaf.tensor.shape is None else dims_of(leaf.tensor.shape)
    return sink._replace(dtype=DTYPE_NUMBERS[leaf.tensor.dtype], shape=shape)


def _tensor_sink(leaf: Leaf, type: pa.DataType) -> Sink:
    size = -1 if type.num_fields else 1
    if isinstance(type, pa.FixedShapeTensorType):
        size = math.prod(type.shape)
    return _sink(leaf, size, True)._replace(keeps_shapes=keeps_shapes(type))
