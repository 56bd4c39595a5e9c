"""tfshard.torch."""

from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path
from typing import Any

from torch.utils.data import DataLoader

import tfshard
from benchmarks.fingerprint import NO_NUMBER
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
