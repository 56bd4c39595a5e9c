"""LitData, in a network namespace that has only loopback. It uses no checksums.

It has code that calls PyPI and its makers' service. Before Python 3.13, its loader may make
multiprocessing's resource tracker print a KeyError for a block of shared memory, which is harmless.
"""

import os
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path
from typing import Any
from unittest import mock

from benchmarks.contenders.offline import require_only_loopback
from benchmarks.contenders.parts import fsync, small_files, syncing

require_only_loopback("LitData")

import litdata  # noqa: E402
from litdata.streaming.writer import BinaryWriter  # noqa: E402


def pack(source: Path, folder: Path, as_dicts: bool, part: int, parts: int) -> None:
    """Write with what `litdata.optimize` runs in each process, less its start-up and queues.

    LitData writes tuples quicker than dicts, and reads dicts quicker than tuples.
    """
    writer = BinaryWriter(str(folder), chunk_bytes="64MB")
    # This is how `optimize` tells a writer its part. Left set, it would break LitData's readers.
    with mock.patch.dict(os.environ, DATA_OPTIMIZER_GLOBAL_RANK=str(part)), syncing() as sync:
        for number, (path, content) in enumerate(small_files(source, part, parts)):
            sample = {"path": path, "bytes": content} if as_dicts else (path, content)
            if chunk := writer.add_item(number, sample):
                sync(chunk)
        for chunk in writer.done():
            sync(chunk)


def merge_indexes(folder: Path) -> None:
    litdata.complete_dataset(str(folder))
    fsync(folder / "index.json")


def _collate(samples: list[Any]) -> dict[str, Any]:
    path, content = ("path", "bytes") if isinstance(samples[0], dict) else (0, 1)
    return {
        "path": [sample[path] for sample in samples],
        "bytes": [sample[content] for sample in samples],
    }


def in_order(folder: Path, rows: int) -> Iterator[Any]:
    samples = litdata.StreamingDataset(str(folder))
    return iter(litdata.StreamingDataLoader(samples, batch_size=rows, collate_fn=_collate))


@lru_cache(2)
def _loader(folder: Path, rows: int, backend: str) -> Any:
    samples = litdata.StreamingDataset(str(folder), shuffle=True, drop_last=False)
    options = {"num_workers": 2, "persistent_workers": True, "backend": backend}
    return litdata.StreamingDataLoader(samples, batch_size=rows, collate_fn=_collate, **options)


def epoch(folder: Path, rows: int, backend: str) -> Iterator[Any]:
    return iter(_loader(folder, rows, backend))
