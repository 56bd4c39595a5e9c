"""Looks at every record of a Block, for what schema inference needs to know."""

import numpy as np
from numpy.typing import NDArray

from tfshard.codec import _core
from tfshard.codec.block import Block, RecordError
from tfshard.codec.buffers import int64s
from tfshard.schemas.observation import FIGURES, FeatureKey, Observation, RecordTally

# The flags of RecordSort in core/observe.h.
_EXAMPLE, _STRAY, _EXTENDED = 1, 2, 4


def observe(block: Block) -> Observation:
    """Returns the keys and figures of a block's records. Raises RecordError for a damaged one."""
    sorts, keys, figures = _observe(block)
    return Observation(
        rows=len(block),
        records=len(block),
        examples=_tally(sorts, _EXAMPLE),
        strays=_tally(sorts, _STRAY),
        extended=_tally(sorts, _EXTENDED),
        keys=tuple(map(FeatureKey._make, keys or ())),
        figures=np.frombuffer(figures, FIGURES),
        overflowed=keys is None,
    )


def stray_rows(block: Block) -> list[int]:
    """Returns the rows that are no Example or SequenceExample, even if they parse as one."""
    rows: list[int] = np.flatnonzero(_observe(block)[0] & _STRAY).tolist()
    return rows


def _observe(block: Block) -> tuple[NDArray[np.uint8], list[tuple[str, bool]] | None, bytes]:
    sorts = np.empty(len(block), np.uint8)
    damage, keys, figures = _core.observe(block.data, int64s(block.offsets), sorts)
    if damage:
        raise RecordError(*damage)
    return sorts, keys, figures


def _tally(sorts: NDArray[np.uint8], flag: int) -> RecordTally:
    marked = sorts & flag
    count = int(np.count_nonzero(marked))
    return RecordTally(count, int(marked.argmax())) if count else RecordTally()
