"""Splits a Parquet file among the cores, for the contenders that do not do so themselves."""

import os
from collections.abc import Iterator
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


def fsync(path: Path) -> None:
    with path.open("rb") as file:
        os.fsync(file.fileno())
