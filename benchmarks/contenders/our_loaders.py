"""tfshard.torch."""

from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path
from typing import Any

from torch.utils.data import DataLoader

import tfshard
from benchmarks.fingerprint import NO_NUMBER, require
from tfshard.reader.elastic import ElasticPlan
from tfshard.reader.extents import FileExtents
from tfshard.torch import MapDataset, StreamingDataset, as_is


@lru_cache(2)
def _loader(dataset: Path, rows: int, streaming: bool, workers: int) -> Any:
    options = {"num_workers": workers, "persistent_workers": workers > 0}
    if streaming:
        batches = StreamingDataset(dataset, rows, fill=NO_NUMBER)
        return DataLoader(batches, None, collate_fn=as_is, **options)
    return DataLoader(MapDataset(dataset, fill=NO_NUMBER), rows, shuffle=True, **options)


def epoch(dataset: Path, rows: int, streaming: bool, workers: int = 2) -> Iterator[Any]:
    return iter(_loader(dataset, rows, streaming, workers))


def stream(url: str, rows: int, storage_options: Any) -> Iterator[Any]:
    with tfshard.open(url, storage_options=storage_options) as records:
        yield from StreamingDataset(records, rows, fill=NO_NUMBER)


def _mixed(parts: list[Path], length: int | None = None) -> tfshard.Dataset:
    """Return the one dataset, or a 70/30 mix of the two."""
    return tfshard.open(parts[0]) if len(parts) == 1 else tfshard.mix(parts, [0.7, 0.3], length)


def mixed_stream(parts: list[Path], options: dict[str, int]) -> Iterator[Any]:
    return iter(StreamingDataset(_mixed(parts), fill=NO_NUMBER, **options))


def mixed_batches(parts: list[Path], options: dict[str, int]) -> Iterator[Any]:
    return _mixed(parts).batches(**options)


def resume_mix(parts: list[Path], length: int, rows: int) -> None:
    """Read the batch of one of eight ranks, ten steps before the end of the epoch."""
    batches = StreamingDataset(_mixed(parts, length), global_batch_size=rows, rank=5, world_size=8)
    batches.set_epoch(3, len(batches) - 10)
    require(len(next(iter(batches))["id"]) == rows // 8, "the batch has another size")


def plan_resume(records: int, rows: int) -> None:
    """Plan the same for shards of 128 MB with records of 8 kB, which exist only as figures."""
    extents = FileExtents.of([(16_000, 128_000_000)] * (records // 16_000))
    plan = ElasticPlan(extents, rows, "keep", 0, 128_000_000, rank=5, ranks=8)
    window = next(plan.windows(3, plan.steps - 10))
    require(plan.steps - 10 in window.steps, "the plan starts at another step")
