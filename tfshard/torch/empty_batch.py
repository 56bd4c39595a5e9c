"""Makes the batch of a rank that gets no record in a step.

Few collate functions take an empty list, and none could tell its columns. So one record is
collated, and is then cut out of the result.
"""

import copy
from collections.abc import Callable, MutableMapping
from typing import Any

import numpy as np
import torch


class _UncuttableError(Exception):
    """A batch holds something that is not one value for each record."""


def emptied(batch: Any, collate: Callable[[Any], Any] | None) -> Any:
    """Returns a batch of one record without it, or else what `collate` makes of no rows."""
    try:
        return _cut(batch)
    except _UncuttableError:
        assert collate is not None
        return collate([])


def _cut(value: Any) -> Any:
    if isinstance(value, torch.Tensor | np.ndarray) and 1 in value.shape:
        return value[(slice(None),) * value.shape.index(1) + (slice(0),)]
    if isinstance(value, MutableMapping):
        cut = copy.copy(value)
        cut.update({name: _cut(item) for name, item in value.items()})
        return cut
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return type(value)(*map(_cut, value))
    if type(value) in (list, tuple):  # the record's own value, or parts such as (inputs, labels)
        return value[:0] if len(value) == 1 else type(value)(map(_cut, value))
    if value is None:
        return None
    raise _UncuttableError
