"""WebDataset: its ShardWriter, and its pipeline under its WebLoader. Neither uses checksums."""

from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path
from typing import Any

import webdataset as wds

from benchmarks.contenders.parts import small_files, syncing

_SHARD_BYTES = 64_000_000


def pack(source: Path, folder: Path, part: int, parts: int) -> None:
    # With the part last, the shards that a loader deals out in turn give its workers equal shares.
    pattern = str(folder / f"%05d-{part}.tar")
    options = {"maxsize": _SHARD_BYTES, "verbose": 0, "encoder": False, "mtime": 0}
    with syncing() as sync, wds.ShardWriter(pattern, post=sync, **options) as writer:
        for path, content in small_files(source, part, parts):
            key, _, extension = path.partition(".")
            writer.write({"__key__": key, extension: content})


def _collate(samples: list[dict[str, Any]]) -> dict[str, Any]:
    return {
        "path": [f"{sample['__key__']}.flac" for sample in samples],
        "bytes": [sample["flac"] for sample in samples],
    }


def _as_is(batch: Any) -> Any:
    return batch


@lru_cache(1)
def _loader(folder: Path, rows: int) -> Any:
    shards = sorted(map(str, folder.iterdir()))
    batches = wds.WebDataset(shards, shardshuffle=100).shuffle(1000).batched(rows, _collate)
    options = {"num_workers": 2, "persistent_workers": True}
    return wds.WebLoader(batches, batch_size=None, collate_fn=_as_is, **options)


def epoch(folder: Path, rows: int) -> Iterator[Any]:
    return iter(_loader(folder, rows))
