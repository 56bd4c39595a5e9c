"""MapDataset and StreamingDataset, which feed a dataset to PyTorch's DataLoader."""

import os
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, Literal, SupportsIndex, cast

import torch
from torch.utils import data

from tfshard import option_values
from tfshard.errors import UsageError, quoted
from tfshard.reader.dataset import Dataset, reader_of
from tfshard.reader.elastic import ElasticPlan
from tfshard.reader.epochs import REMAINDERS, EpochPlan
from tfshard.reader.exchange import BlockExchange
from tfshard.reader.media.forms import Decode, checked_decode
from tfshard.reader.opening import open as open_dataset
from tfshard.torch.iterators import ElasticIterator, EpochIterator
from tfshard.torch.rows import FilledDataset, LazyRows, Transform
from tfshard.torch.states import elastic_settings, saved_position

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
    # An empty batch may ask the collate function for what it makes of a plain, empty list.
    return (collate or data.default_collate)(rows.transformed(transform) if rows else [])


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
        # This scans for a filter. A loader without a shuffle forks before it asks for the length.
        self._reader.records.count()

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

    Give `batch_size`, the records of one rank's batch, or `global_batch_size`, those of all ranks'
    batches together. With the latter, a step holds the same records for any number of ranks and
    workers, so that a run can resume on another number.

    `collate_fn` makes a batch from its rows. `buffer_size` is about how many bytes of records each
    worker holds; with `global_batch_size`, all ranks and workers together. `rank` and `world_size`
    are those of `torch.distributed` unless given. `decode` and `transform` are as for MapDataset.
    """

    def __init__(
        self,
        source: Dataset | str | os.PathLike[str],
        batch_size: int | None = None,
        *,
        global_batch_size: int | None = None,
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
        if (batch_size is None) == (global_batch_size is None):
            raise UsageError(
                "expected either batch_size, the records of one rank's batch, or "
                "global_batch_size, those of all ranks' batches together, found "
                f"{'neither' if batch_size is None else 'both'}."
            )
        self._is_elastic = batch_size is None
        name = "global_batch_size" if self._is_elastic else "batch_size"
        size = global_batch_size if self._is_elastic else batch_size
        self._batch_size = _parsed(name, option_values.integer_parser(1), size)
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
        # This also scans for a filter, here and once rather than in every worker.
        self._extents = reader_of(self._source.dataset).records.extents()
        # Persistent workers keep their copy of the dataset, so they learn the epoch this way.
        self._epoch_and_step = torch.zeros(2, dtype=torch.int64, device="cpu").share_memory_()
        self._exchange = BlockExchange() if self._is_elastic else None
        if self._is_elastic:
            self._warn_of_empty_batches(self._elastic_plan())

    def set_epoch(self, epoch: int, step: int = 0) -> None:
        """Chooses the order of the next iterations. Give all ranks the same numbers.

        With `global_batch_size`, they begin at `step`, the number of batches that are done.
        """
        epoch = _parsed("epoch", option_values.integer_parser(0), epoch)
        if step := _parsed("step", option_values.integer_parser(0), step):
            self._require_elastic("step")
            if step > (steps := self._elastic_plan().steps):
                raise UsageError(
                    f"step: expected at most {steps:,}, the steps of one epoch, found "
                    f"{step:,}. For a count over all epochs, pass *divmod(step, len(dataset))."
                )
        self._epoch_and_step.copy_(torch.tensor([epoch, step], device="cpu"))

    def position_of(self, state: Mapping[str, Any]) -> tuple[int, int]:
        """Returns the epoch and step that come next after a StatefulDataLoader's saved state.

        Give them to `set_epoch` to resume with another number of workers, which torchdata refuses.
        It needs `global_batch_size`, and refuses a state of other data or settings.
        """
        self._require_elastic("position_of")
        plan = self._elastic_plan()
        return saved_position(state, elastic_settings(self._source, plan), plan.steps)

    def __len__(self) -> int:
        """How many batches this rank gets in a whole epoch, with any number of workers."""
        return self._elastic_plan().steps if self._is_elastic else self._plan()[0].steps

    def __iter__(self) -> Iterator[Any]:
        epoch, step = self._epoch_and_step.tolist()
        if self._exchange is None:
            return EpochIterator(self._source, self._collate, *self._plan(), epoch)
        plan = self._elastic_plan()
        if self._warned_ranks != plan.ranks:  # the process group was made after the dataset
            self._warn_of_empty_batches(plan)
        return ElasticIterator(self._source, self._collate, plan, self._exchange, epoch, step)

    def __getstate__(self) -> dict[str, Any]:
        # A spawned worker has no process group to ask.
        return self.__dict__ | {"_rank_and_size": self._rank_and_size or _distributed_rank()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        # A copy that was not made for a worker is no longer shared.
        self._epoch_and_step.share_memory_()

    def _require_elastic(self, name: str) -> None:
        if not self._is_elastic:
            raise UsageError(
                f"{name} needs a dataset with global_batch_size. With batch_size, resume through "
                "the load_state_dict of torchdata's StatefulDataLoader."
            )

    def _warn_of_empty_batches(self, plan: ElasticPlan) -> None:
        self._warned_ranks = plan.ranks
        if not plan.steps and plan.extents.count:
            warnings.warn(
                f"the data has {plan.extents.count:,} records, too few for one step of "
                f'{plan.global_batch_size:,}, so remainder="drop" leaves every epoch empty.',
                stacklevel=3,
            )
        if plan.steps and plan.is_empty(plan.steps - 1):
            warnings.warn(
                f"an epoch's last step has records for only {plan.last_step_records:,} of "
                f"{plan.ranks:,} ranks, so rank {plan.rank} gets an empty batch there. If your "
                'model cannot take one, pass remainder="drop" or remainder="pad".',
                stacklevel=3,
            )

    def _current_rank_and_size(self) -> tuple[int, int]:
        # Asked for late, as the dataset may have been made before the process group.
        return self._rank_and_size or _distributed_rank() or (0, 1)

    def _elastic_plan(self) -> ElasticPlan:
        rank, ranks = self._current_rank_and_size()
        window = self._buffer_bytes // 2
        return ElasticPlan(
            self._extents, self._batch_size, self._remainder, self._seed, window, rank, ranks
        )

    def _plan(self) -> tuple[EpochPlan, int]:
        rank, ranks = self._current_rank_and_size()
        window = self._buffer_bytes // 2
        plan = EpochPlan(
            self._extents, self._batch_size, ranks, self._remainder, self._seed, window
        )
        return plan, rank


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
