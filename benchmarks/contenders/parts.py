"""Splits an input among the cores, and syncs files, for the contenders that do neither."""

import os
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq


def row_groups(
    source: Path, folder: Path, batch_rows: int, part: int, parts: int
) -> Iterator[tuple[Path, Iterator[pa.RecordBatch]]]:
    """Yield this part's row groups, each with an output file of its own."""
    file = pq.ParquetFile(source)
    for group in range(part, file.num_row_groups, parts):
        batches = file.iter_batches(batch_rows, [group], use_threads=False)
        yield folder / f"{group:05}.tfrecord", batches


def small_files(source: Path, part: int, parts: int) -> Iterator[tuple[str, bytes]]:
    """Yield the relative path and the bytes of each file in this part's subfolders."""
    for subfolder in sorted(os.listdir(source))[part::parts]:
        with os.scandir(source / subfolder) as entries:
            for entry in entries:
                with open(entry.path, "rb", buffering=0) as file:
                    yield f"{subfolder}/{entry.name}", file.read()


def fsync(path: Path | str) -> None:
    with open(path, "rb") as file:
        os.fsync(file.fileno())


@contextmanager
def syncing(threads: int = 1) -> Iterator[Callable[[Path | str], None]]:
    """Give a function that syncs a file in the background. Leaving waits for all the files."""
    synced: list[Future[None]] = []
    with ThreadPoolExecutor(threads) as disk:
        yield lambda path: synced.append(disk.submit(fsync, path))
    for done in synced:
        done.result()
