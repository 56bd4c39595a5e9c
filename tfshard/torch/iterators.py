"""The iterators of a StreamingDataset. torchdata's StatefulDataLoader saves and restores them."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any, Self

from torch.utils import data

from tfshard.errors import UsageError, quoted
from tfshard.reader.dataset import reader_of
from tfshard.reader.elastic import ElasticPlan
from tfshard.reader.epochs import EpochPlan
from tfshard.reader.exchange import BlockExchange
from tfshard.reader.values.columns import Columns
from tfshard.reader.values.scalars import MixedBatch
from tfshard.reader.windows import Window, read_windows
from tfshard.reader.worker_windows import WorkerWindow
from tfshard.torch.collate import to_batch
from tfshard.torch.empty_batch import emptied
from tfshard.torch.rows import FilledDataset, LazyRows
from tfshard.torch.states import check_settings, elastic_settings, epoch_settings

CollateRows = Callable[[Any], Any]


class _WorkerIterator(ABC):
    """Yields one worker's batches: those of `_steps`, which shrinks as they are given out."""

    _steps: range

    def __init__(
        self, source: FilledDataset, collate: CollateRows | None, seekable: bool, epoch: int
    ) -> None:
        self._source, self._collate, self._seekable, self._epoch = source, collate, seekable, epoch
        info = data.get_worker_info()
        self._worker: int = info.id if info else 0
        self._workers: int = info.num_workers if info else 1
        self._batches: Iterator[Columns | LazyRows] | None = None

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        if not self._steps:
            self._batches = None
            raise StopIteration
        if self._batches is None and not self._seekable:
            self._source.dataset.close()  # drops the places that the last epoch had inflated to
        # A generator that has raised seems to be at its end. So it is taken away while in use,
        # and a call after a failed read tries the same batch again.
        batches, self._batches = self._batches or self._read(), None
        batch: Any = next(batches)
        self._batches, self._steps = batches, self._steps[1:]
        return self._collate(batch) if self._collate else to_batch(batch)

    @abstractmethod
    def _read(self) -> Iterator[Columns | LazyRows]:
        """Yields the batches of the steps that are left."""

    def _batches_of(
        self, windows: Iterator[Window], **options: Any
    ) -> Iterator[Columns | LazyRows]:
        return _batches(self._source, windows, self._collate is not None, **options)


class EpochIterator(_WorkerIterator):
    """The iterator for `batch_size`. Each worker has a part of the data to itself."""

    def __init__(
        self,
        source: FilledDataset,
        collate: CollateRows | None,
        plan: EpochPlan,
        rank: int,
        epoch: int,
    ) -> None:
        super().__init__(source, collate, plan.extents.seekable, epoch)
        self._plan, self._rank = plan, rank
        self._steps = self._share = plan.worker_steps(self._worker, self._workers)
        self._settings = epoch_settings(source, plan, self._workers)

    def state_dict(self) -> dict[str, Any]:
        # Without the rank: all ranks are at the same place, so one's state serves them all.
        return {"epoch": self._epoch, "done": self._done, **self._settings}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        check_settings(state, self._settings)
        self._epoch, self._steps, self._batches = state["epoch"], self._share[state["done"] :], None

    @property
    def _done(self) -> int:
        return len(self._share) - len(self._steps)

    def _read(self) -> Iterator[Columns | LazyRows]:
        windows = self._plan.windows(self._epoch, self._rank, self._share, self._done)
        return self._batches_of(windows)


class ElasticIterator(_WorkerIterator):
    """The iterator for `global_batch_size`. The workers make the rank's batches in turn."""

    def __init__(
        self,
        source: FilledDataset,
        collate: CollateRows | None,
        plan: ElasticPlan,
        exchange: BlockExchange,
        epoch: int,
        step: int,
    ) -> None:
        super().__init__(source, collate, plan.extents.seekable, epoch)
        self._plan, self._exchange = plan, exchange
        self._steps = range(step + self._worker, plan.steps, self._workers)
        self._settings = elastic_settings(source, plan)

    def __next__(self) -> Any:
        is_empty = self._plan.is_empty(self._steps.start)
        batch = super().__next__()
        return emptied(batch, self._collate) if is_empty else batch

    def state_dict(self) -> dict[str, Any]:
        place = {"epoch": self._epoch, "step": self._steps.start, "num_workers": self._workers}
        return place | self._settings

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        check_settings(state, self._settings)
        if state["num_workers"] != self._workers:
            raise UsageError(
                f"this state was saved with num_workers {quoted(state['num_workers'])}, not "
                f"{quoted(self._workers)}, which a loader cannot change. In place of "
                "load_state_dict, call dataset.set_epoch(*dataset.position_of(state))."
            )
        self._steps = range(state["step"], self._plan.steps, self._workers)
        self._epoch, self._batches = state["epoch"], None

    def _read(self) -> Iterator[Columns | LazyRows]:
        plan, steps, exchange = self._plan, self._steps, self._exchange
        windows = plan.windows(self._epoch, steps.start, self._workers)
        if self._workers == 1:
            return self._batches_of(
                replace(one, cuts=one.cuts[max(0, steps.start - one.steps.start) :])
                for one in windows
            )
        name = f"{self._epoch} {plan.rank} {plan.ranks}"
        own = (WorkerWindow(one, steps, exchange, plan.rank, name) for one in windows)
        return self._batches_of(own, start_reading=WorkerWindow.start_reading)


def _batches(
    source: FilledDataset, windows: Iterator[Window], as_rows: bool, **options: Any
) -> Iterator[Columns | LazyRows]:
    reader = reader_of(source.dataset)
    ahead = data.get_worker_info() is None  # a DataLoader's worker is ahead of its caller already
    for records, size, numbers in read_windows(reader, windows, not as_rows, ahead, **options):
        if as_rows:
            assert not isinstance(records, MixedBatch)
            for start in range(0, records.num_rows, size):
                yield LazyRows(source, records.slice(start, size), numbers[start : start + size])
        else:
            yield from source.split(records, numbers, size)
