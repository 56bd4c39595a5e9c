"""A batch of tensors, and how it travels from a worker to the training process.

torch gives each tensor a block of shared memory and passes its descriptor over a socket. For a
table's many small columns that takes far longer than decoding them, so these go as plain bytes.
"""

from multiprocessing.reduction import ForkingPickler
from typing import Any

import numpy as np
import torch

from tfshard.reader.values.arrays import Array
from tfshard.torch.large_bytes import packed_bytes

_SMALL_BYTES = 128 << 10
_HOLDERS = {torch.Tensor, list, tuple, dict}


class TensorBatch(dict[str, Any]):
    """A dict of columns whose small tensors are pickled inline. It arrives as a plain dict."""


def from_numpy(array: Array) -> torch.Tensor:
    if not array.flags.writeable or min(array.strides, default=0) < 0:
        array = array.copy()
    if array.dtype.type.__name__ == "bfloat16":
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)


class _InlineTensor:
    """Pickles a NumPy array as bytes, and unpickles as a tensor."""

    def __init__(self, array: Array) -> None:
        self._array = array

    def __reduce__(self) -> tuple[Any, ...]:
        array = self._array
        return _from_bytes, (array.tobytes(), array.dtype.str, array.shape)


def _from_bytes(data: bytes, dtype: str, shape: tuple[int, ...]) -> torch.Tensor:
    return torch.from_numpy(np.ndarray(shape, dtype, bytearray(data)))


def _packed(value: Any) -> Any:
    """Wraps each small tensor, at any depth, so that it is pickled inline."""
    if type(value) is dict:
        return {name: _packed(item) for name, item in value.items()}
    if type(value) in (list, tuple):
        types = set(map(type, value))
        if type(value) is list and types == {bytes}:
            return packed_bytes(value)
        return value if _HOLDERS.isdisjoint(types) else type(value)(map(_packed, value))
    if (
        type(value) is torch.Tensor
        and value.layout is torch.strided
        and value.nbytes <= _SMALL_BYTES
    ):
        try:
            return _InlineTensor(value.numpy())
        except (TypeError, RuntimeError):  # on a GPU, in a graph, or of a dtype that NumPy lacks
            pass
    return value


def _reduce(batch: TensorBatch) -> tuple[Any, ...]:
    return dict, (_packed(dict(batch)),)


ForkingPickler.register(TensorBatch, _reduce)
