"""MapDataset and StreamingDataset, which feed a dataset to PyTorch's DataLoader."""

import hashlib
import os
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, Literal, Self, SupportsIndex, cast

import torch
from torch.utils import data

from tfshard import option_values
from tfshard.errors import UsageError, quoted
from tfshard.reader.dataset import Dataset, reader_of
from tfshard.reader.epochs import REMAINDERS, EpochPlan, EpochWindow
from tfshard.reader.media.forms import Decode, checked_decode
from tfshard.reader.opening import open as open_dataset
from tfshard.reader.values.columns import Columns
from tfshard.reader.values.scalars import MixedBatch
from tfshard.reader.windows import read_windows
from tfshard.torch.collate import to_batch
from tfshard.torch.rows import FilledDataset, LazyRows, Transform

Collate = Callable[[Sequence[Any]], Any]

_LEAST_BUFFER_BYTES = 64_000


def _source(
    source: Dataset | str | os.PathLike[str], fill: Any, decode: Decode | None
) -> FilledDataset:
    if isinstance(source, Dataset) and type(source).__getitem__ is not Dataset.__getitem__:
        warnings.warn(
            f"{type(source).__name__}.__getitem__ is not called, because records are read a batch "
            "at a time. To change them, subclass MapDataset instead, or pass a collate_fn.",
            stacklevel=3,
        )
    dataset = source if isinstance(source, Dataset) else open_dataset(source)
    if decode is not None:
        reader = reader_of(dataset)
        dataset = Dataset(reader.records, reader.columns, checked_decode(decode))
    return FilledDataset(dataset, fill)


def _checked_transform(transform: Any) -> Transform | None:
    if transform is None or callable(transform):
        return cast(Transform | None, transform)
    raise UsageError(f"transform: expected a function of one record, found {quoted(transform)}.")


def _collate_transformed(transform: Transform, collate: Collate | None, rows: LazyRows) -> Any:
    return (collate or data.default_collate)(rows.transformed(transform))


class MapDataset(data.Dataset):
    """Records by number, for data on a disk. A DataLoader's batch is read and decoded at once.

    `source` is a path, or what `tfshard.open` returned. `fill` is what a null becomes: one number,
    or a mapping from column to value. A subclass's own `__getitem__` is called for each record.

    `decode` is as for `tfshard.open`. `transform` gets each record as a dict, filled and decoded,
    and returns what goes into the batch.
    """

    def __init__(
        self,
        source: Dataset | str | os.PathLike[str],
        *,
        fill: Any = None,
        decode: bool | Mapping[str, str | bool] | None = None,
        transform: Callable[[dict[str, Any]], Any] | None = None,
    ) -> None:
        # Name-mangled, as a subclass may well have a `_transform` of its own.
        self.__transform = _checked_transform(transform)
        self._source = _source(source, fill, decode)
        self._reader = reader_of(self._source.dataset)

    def __len__(self) -> int:
        return len(self._source.dataset)

    def __getitem__(self, index: SupportsIndex) -> dict[str, Any]:
        number, block = self._reader.read_one(index)
        rows = LazyRows(self._source, self._reader.decode_mixed(block, [number]), [number])
        row: dict[str, Any] = self.__transformed(rows)[0]
        return row

    def __getitems__(self, indices: Sequence[int]) -> Sequence[dict[str, Any]]:
        if _has_own_getitem(type(self)):
            return [self[index] for index in indices]
        numbers = self._reader.record_numbers(indices)
        return self.__transformed(LazyRows(self._source, self._reader.take_mixed(numbers), numbers))

    def __transformed(self, rows: LazyRows) -> Sequence[Any]:
        return rows if self.__transform is None else rows.transformed(self.__transform)


def _has_own_getitem(kind: type[MapDataset]) -> bool:
    """Whether a subclass changes single records, and leaves batches to MapDataset.

    One that overrides both methods changes its batches itself, and would else do so twice.
    """
    changes_records = kind.__getitem__ is not MapDataset.__getitem__
    return changes_records and kind.__getitems__ is MapDataset.__getitems__


class StreamingDataset(data.IterableDataset):
    """Whole batches from large sequential reads, for data in a bucket.

    Use it as `DataLoader(dataset, batch_size=None, collate_fn=as_is, num_workers=...)`, and call
    `set_epoch` before each epoch. Each record comes once in an epoch over all ranks and workers,
    and each rank gets `len(dataset)` batches. Where the records do not fill the last step,
    `remainder` says what happens: "keep" makes its batches smaller, "drop" leaves it out, "pad"
    repeats records.

    `collate_fn` makes a batch from its rows. `buffer_size` is about how many bytes of records each
    worker holds. `rank` and `world_size` are those of `torch.distributed` unless given.
    `decode` and `transform` are as for MapDataset.
    """

    def __init__(
        self,
        source: Dataset | str | os.PathLike[str],
        batch_size: int,
        *,
        shuffle: bool = True,
        seed: int = 0,
        remainder: Literal["keep", "drop", "pad"] = "keep",
        collate_fn: Collate | None = None,
        fill: Any = None,
        buffer_size: int | str = "256MB",
        rank: int | None = None,
        world_size: int | None = None,
        decode: bool | Mapping[str, str | bool] | None = None,
        transform: Callable[[dict[str, Any]], Any] | None = None,
    ) -> None:
        self._batch_size = _parsed("batch_size", option_values.integer_parser(1), batch_size)
        self._seed = _parsed("seed", option_values.integer_parser(0), seed) if shuffle else None
        self._remainder = _parsed("remainder", option_values.choice_parser(*REMAINDERS), remainder)
        self._buffer_bytes = _parsed("buffer_size", option_values.parse_size, buffer_size)
        if self._buffer_bytes < _LEAST_BUFFER_BYTES:
            raise UsageError(
                f'buffer_size counts bytes, not records: expected "64kB" or more, such as "256MB", '
                f"found {quoted(buffer_size)}."
            )
        self._rank_and_size = _given_rank(rank, world_size)
        self._collate: Callable[[Any], Any] | None = collate_fn
        if (checked := _checked_transform(transform)) is not None:
            self._collate = partial(_collate_transformed, checked, collate_fn)
        self._source = _source(source, fill, decode)
        self._extents = reader_of(self._source.dataset).records.extents()
        # Persistent workers keep their copy of the dataset, so they learn the epoch this way.
        self._epoch = torch.zeros((), dtype=torch.int64, device="cpu").share_memory_()

    def set_epoch(self, epoch: int) -> None:
        """Chooses the order of the next iteration. Give all ranks the same number."""
        self._epoch.fill_(_parsed("epoch", option_values.integer_parser(0), epoch))

    def __len__(self) -> int:
        """How many batches this rank gets, with any number of workers."""
        return self._plan()[0].steps

    def __iter__(self) -> Iterator[Any]:
        return _EpochIterator(self._source, self._collate, *self._plan(), int(self._epoch))

    def __getstate__(self) -> dict[str, Any]:
        # A spawned worker has no process group to ask.
        return self.__dict__ | {"_rank_and_size": self._rank_and_size or _distributed_rank()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        self._epoch.share_memory_()  # a copy that was not made for a worker has lost that

    def _plan(self) -> tuple[EpochPlan, int]:
        # Asked for late, as the dataset may have been made before the process group.
        rank, ranks = self._rank_and_size or _distributed_rank() or (0, 1)
        window = self._buffer_bytes // 2
        plan = EpochPlan(
            self._extents, self._batch_size, ranks, self._remainder, self._seed, window
        )
        return plan, rank


class _EpochIterator:
    """Yields one worker's batches. torchdata's StatefulDataLoader saves and restores its state."""

    def __init__(
        self, source: FilledDataset, collate: Collate | None, plan: EpochPlan, rank: int, epoch: int
    ) -> None:
        self._source, self._collate, self._plan, self._rank = source, collate, plan, rank
        info = data.get_worker_info()
        worker, workers = (info.id, info.num_workers) if info else (0, 1)
        self._steps = plan.worker_steps(worker, workers)
        self._epoch, self._done = epoch, 0
        self._batches: Iterator[Any] | None = None
        layout = plan.extents.records.tobytes() + plan.extents.bytes.tobytes()
        self._settings = {
            "shards": f"{plan.extents.count} records, {hashlib.sha256(layout).hexdigest()[:16]}",
            "batch_size": plan.batch_size,
            "seed": plan.seed,
            "remainder": plan.remainder,
            "buffer_size": 2 * plan.window_bytes,
            "world_size": plan.ranks,
            "num_workers": workers,
        }

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        if self._done == len(self._steps):
            self._batches = None
            raise StopIteration
        # A generator that has raised seems to be at its end. So it is taken away while in use,
        # and a call after a failed read tries the same batch again.
        batches, self._batches = self._batches or self._read(), None
        batch = next(batches)
        self._batches, self._done = batches, self._done + 1
        return self._collate(batch) if self._collate else to_batch(batch)

    def state_dict(self) -> dict[str, Any]:
        # Without the rank: all ranks are at the same place, so one's state serves them all.
        return {"epoch": self._epoch, "done": self._done, **self._settings}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        for name, value in self._settings.items():
            if state.get(name) != value:
                raise UsageError(
                    f"this state was saved with {name} {quoted(state.get(name))}, not "
                    f"{quoted(value)}, so the order is another. Resume as before, or start the "
                    "next epoch without the loader's state."
                )
        self._epoch, self._done, self._batches = state["epoch"], state["done"], None

    def _read(self) -> Iterator[Any]:
        if not self._plan.extents.seekable:
            self._source.dataset.close()  # drops the places that the last epoch had inflated to
        windows = self._plan.windows(self._epoch, self._rank, self._steps, self._done)
        return _batches(self._source, windows, as_rows=self._collate is not None)


def _batches(
    source: FilledDataset, windows: Iterator[EpochWindow], as_rows: bool
) -> Iterator[Columns | LazyRows]:
    reader = reader_of(source.dataset)
    ahead = data.get_worker_info() is None  # a DataLoader's worker is ahead of its caller already
    for records, size, numbers in read_windows(reader, windows, mixed=not as_rows, ahead=ahead):
        if as_rows:
            assert not isinstance(records, MixedBatch)
            for start in range(0, records.num_rows, size):
                yield LazyRows(source, records.slice(start, size), numbers[start : start + size])
        else:
            yield from source.split(records, numbers, size)


def _parsed(name: str, parse: option_values.Parser, value: Any) -> Any:
    try:
        return parse(value)
    except ValueError as error:
        raise UsageError(f"{name}: expected {error}, found {quoted(value)}.") from None


def _given_rank(rank: int | None, world_size: int | None) -> tuple[int, int] | None:
    """Returns the checked rank and world size, or None if neither was given."""
    if rank is None and world_size is None:
        return None
    if rank is None or world_size is None:
        raise UsageError("rank and world_size go together: pass both, or neither.")
    rank = _parsed("rank", option_values.integer_parser(0), rank)
    return rank, _parsed("world_size", option_values.integer_parser(rank + 1), world_size)


def _distributed_rank() -> tuple[int, int] | None:
    """Returns the rank and world size of the process group, or None if there is none."""
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        return torch.distributed.get_rank(), torch.distributed.get_world_size()
    return None
