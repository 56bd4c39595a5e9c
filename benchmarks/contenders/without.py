"""tfshard's readers, each time with one shortcut turned off. `reader` names a contender."""

from collections.abc import Iterator
from typing import Any
from unittest import mock

from benchmarks.workers import resolve
from tfshard.codec import _core
from tfshard.reader import local_take
from tfshard.reader.values import masks


def mapped_shards(reader: str, *arguments: Any) -> Iterator[Any]:
    """Read each record with a system call, as in a dataset that is too large to be mapped."""
    with mock.patch.object(local_take, "_MAPPED_BYTES", 0):
        yield from resolve(reader)(*arguments)


def string_cache(reader: str, *arguments: Any) -> Iterator[Any]:
    """Make a new Python object for every string."""
    _core.use_string_cache(False)
    try:
        yield from resolve(reader)(*arguments)
    finally:
        _core.use_string_cache(True)


def forged_masks(reader: str, *arguments: Any) -> Iterator[Any]:
    """Make masked arrays with NumPy's constructor."""
    with mock.patch.object(masks, "forging_template", lambda: None):
        yield from resolve(reader)(*arguments)
