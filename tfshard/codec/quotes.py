"""Finds bytes in CSV text and follows its well-formed quotes, without the GIL."""

import numpy as np

from tfshard.codec import _core
from tfshard.codec.buffers import Bytes, Flags, Offsets, int64s

_CLOSED, _IRREGULAR = -1, -2


def find_bytes(view: Bytes, wanted: bytes) -> Offsets:
    """Returns the positions of any of these few bytes."""
    return np.frombuffer(_core.csv_find(view, wanted) or b"", np.int64)


def follow_quotes(
    text: bytes, delimiter: bytes, places: Offsets
) -> tuple[Flags, int | None] | None:
    """Returns which of these ascending places lie outside quotes, and where a quote is left open.

    Returns None unless the quotes open and close whole cells by turns.
    """
    outside = np.zeros(len(places), np.bool_)
    left_open = _core.follow_quotes(text, delimiter, int64s(places), outside)
    if left_open == _IRREGULAR:
        return None
    return outside, None if left_open == _CLOSED else left_open
