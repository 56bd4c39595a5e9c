"""The views that `Dataset.select` makes: of a slice, of a range and of an array of indices."""

import hashlib
import operator
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from tfshard.codec import Block
from tfshard.codec.buffers import Offsets
from tfshard.errors import UsageError
from tfshard.reader.loose_block import AnyBlock, gathered
from tfshard.reader.records import ReadLimit, Records
from tfshard.reader.views.subset import Subset, count_up_to
from tfshard.reader.views.view import loose_block_of

_MOST_INDEX = 2**63 - 1
_MOST_SHOWN_INDICES = 6


def selection_of(parent: Records, indices: Any) -> Subset:
    """Returns the view of a user's indices. They are checked now, unless that takes a scan."""
    if isinstance(indices, slice):
        return SliceView(parent, _plain_slice(indices))
    view = IndexView(parent, indices if isinstance(indices, range) else _copied_indices(indices))
    if parent.overview().is_counted:
        view.count()
    return view


class SliceView(Subset):
    """The records of a slice, which is clipped to the parent as it is to a list."""

    def __init__(self, parent: Records, chosen: slice) -> None:
        super().__init__(parent)
        self._slice = chosen

    def expression(self, parts: Sequence[str]) -> str:
        start, stop, step = self._slice.start, self._slice.stop, self._slice.step
        ends = ":".join("" if end is None else str(end) for end in (start, stop))
        return f"{parts[0]}[{ends}{'' if step == 1 else f':{step}'}]"

    def count(self) -> int:
        return self.count_up_to(_MOST_INDEX)

    def count_up_to(self, most: int) -> int:
        numbers = self._unclipped
        if numbers.step < 0 or not numbers[:most]:
            return len(numbers[:most])
        stop = count_up_to(self.parent, numbers[:most][-1] + 1)
        return len(range(numbers.start, stop, numbers.step))

    def block(self, start: int, stop: int, limit: ReadLimit | None = None) -> Block:
        return gathered(self.loose_block(start, stop, limit))

    def loose_block(self, start: int, stop: int, limit: ReadLimit | None = None) -> AnyBlock:
        if self._slice.step != 1:
            return super().block(start, stop, limit)
        if not (numbers := self._unclipped[start:stop]):
            return Block.empty()
        return loose_block_of(self.parent, numbers.start, numbers.stop, limit)

    def parent_numbers(self, numbers: Offsets) -> Offsets:
        return _values_at(self._unclipped, numbers)

    def counts_before(self, bounds: Offsets) -> Offsets | None:
        return _counts_below(self._unclipped, bounds)

    @cached_property
    def _unclipped(self) -> range:
        """The parent's numbers. They may pass its end, so that a filter need not be counted."""
        chosen = self._slice
        needs_count = min(chosen.start or 0, chosen.stop or 0, chosen.step) < 0
        return range(self.parent.count() if needs_count else _MOST_INDEX)[chosen]


class IndexView(Subset):
    """The records at some indices, which must all exist. Negative ones count from the end."""

    def __init__(self, parent: Records, indices: Offsets | range) -> None:
        super().__init__(parent)
        self._indices = indices
        if isinstance(indices, range):
            ends, self._text = [*indices[:1], *indices[-1:]], repr(indices)
        else:
            ends = [int(indices.min()), int(indices.max())] if len(indices) else []
            self._text = _indices_text(indices)
        self._least, self._greatest = min(ends, default=0), max(ends, default=-1)

    def expression(self, parts: Sequence[str]) -> str:
        return f"{parts[0]}[{self._text}]"

    def count(self) -> int:
        _ = self._wrap
        return len(self._indices)

    def count_up_to(self, most: int) -> int:
        return min(most, self.count())

    def parent_numbers(self, numbers: Offsets) -> Offsets:
        indices = self._indices
        found = _values_at(indices, numbers) if isinstance(indices, range) else indices[numbers]
        return found % self._wrap if self._wrap else found

    def counts_before(self, bounds: Offsets) -> Offsets | None:
        indices, wrap = self._indices, self._wrap
        if not isinstance(indices, range):
            numbers = indices % wrap if wrap else indices
            return numbers.searchsorted(bounds) if (numbers[1:] >= numbers[:-1]).all() else None
        return None if self._least < 0 <= self._greatest else _counts_below(indices, bounds - wrap)

    @cached_property
    def _wrap(self) -> int:
        """What negative indices count back from, or 0 if there are none. Checks all indices."""
        for index in (self._least, self._greatest) if len(self._indices[:1]) else ():
            needed = -index if index < 0 else index + 1
            if (count := count_up_to(self.parent, min(needed, _MOST_INDEX))) < needed:
                raise IndexError(f"there is no record {index:,}: the dataset has {count:,}.")
        return self.parent.count() if self._least < 0 else 0


def _values_at(values: range, positions: Offsets) -> Offsets:
    step = values.step if len(values) > 1 else 0  # the step of a single value may fit no int64
    return positions * step + (values.start if values else 0)


def _counts_below(values: range, bounds: Offsets) -> Offsets | None:
    """Returns how many of the values are below each bound, or None if they descend."""
    if len(values) < 2:
        return (bounds > values.start) * np.int64(1) if values else np.zeros_like(bounds)
    if values.step < 0:
        return None
    return np.clip(-((values.start - bounds) // values.step), 0, len(values))


def _plain_slice(given: slice) -> slice:
    """Returns the slice with Python's own ints, so that equal slices have one text."""
    try:
        start, stop, step = (
            None if value is None else operator.index(value)
            for value in (given.start, given.stop, given.step)
        )
    except TypeError:
        raise TypeError(f"expected a slice of whole numbers, found {given!r}.") from None
    if step == 0:
        raise UsageError("the step of a slice cannot be 0.")
    return slice(start, stop, step or 1)


def _copied_indices(indices: Any) -> Offsets:
    if isinstance(indices, Iterator):
        indices = list(indices)
    if isinstance(indices, pa.Array | pa.ChunkedArray) and indices.null_count:
        raise TypeError("expected a flat list of record numbers, found a null among them.")
    if hasattr(indices, "detach"):  # NumPy cannot read a torch tensor that is on a GPU
        indices = indices.detach().cpu()
    given = np.asarray(indices)
    if given.ndim != 1 or (len(given) and given.dtype.kind not in "iu"):
        found = f"{given.dtype} values" if given.ndim == 1 else type(indices).__name__
        raise TypeError(
            f"expected a flat list of record numbers, found {found}.{_advice(indices, given)}"
        )
    if np.ma.is_masked(indices):
        raise TypeError("expected a flat list of record numbers, found a masked one among them.")
    if len(given) and int(given.max()) > _MOST_INDEX:
        raise IndexError(f"there is no record {int(given.max()):,}.")
    return given.astype("<i8")


def _advice(indices: Any, given: np.ndarray[Any, Any]) -> str:
    if given.dtype.kind == "b":
        return " For a mask, pass numpy.flatnonzero(mask)."
    if given.dtype.kind == "U":
        return " To choose columns, open with columns=. To test values, use filter()."
    if isinstance(indices, set | frozenset):
        return " Give them an order with sorted()."
    if given.dtype.kind in "iu" and not isinstance(indices, Iterable):
        return f" For the first records, pass slice({indices}); for that one, [{indices}]."
    return ""


def _indices_text(indices: Offsets) -> str:
    if len(indices) <= _MOST_SHOWN_INDICES:
        return str(indices.tolist())
    return f"{len(indices):,} indices {hashlib.sha256(indices.data).hexdigest()[:16]}"
