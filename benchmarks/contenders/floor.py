"""The least that a job must do: read with pyarrow, and write as many bytes to the disk."""

import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import chain, pairwise
from pathlib import Path

import pyarrow.csv
import pyarrow.parquet as pq

from benchmarks.contenders.parts import row_groups, syncing
from benchmarks.workers import cores

Outputs = Iterator[tuple[Path, Iterable[int]]]  # each file, with the rows of each of its batches

_FILLER = memoryview(os.urandom(1 << 20))
_FILES_PER_CORE = 4  # so that most of the wait for the disk overlaps other work


def _write_on_every_core(outputs_of: Callable[[int, int], Outputs], row_bytes: int) -> None:
    parts = len(cores())

    def one_part(part: int) -> None:
        for path, batches in outputs_of(part, parts):
            with path.open("wb") as file:
                for rows in batches:
                    for left in range(rows * row_bytes, 0, -len(_FILLER)):
                        file.write(_FILLER[:left])
            sync(path)

    with syncing(parts) as sync, ThreadPoolExecutor(parts) as pool:
        list(pool.map(one_part, range(parts)))


def parquet(source: Path, folder: Path, row_bytes: int, batch_rows: int) -> None:
    def outputs_of(part: int, parts: int) -> Outputs:
        for path, batches in row_groups(source, folder, batch_rows, part, parts):
            yield path, map(len, batches)

    _write_on_every_core(outputs_of, row_bytes)


def _rows_read(path: Path) -> int:
    with pq.ParquetFile(path, pre_buffer=False) as file:
        return len(file.read(use_threads=False))


def parquet_files(source: Path, folder: Path, row_bytes: int) -> None:
    files = list(source.iterdir())

    def outputs_of(part: int, parts: int) -> Outputs:
        count = parts * _FILES_PER_CORE
        for number in range(part, count, parts):
            yield folder / str(number), map(_rows_read, files[number::count])

    _write_on_every_core(outputs_of, row_bytes)


def _read_in_pieces(path: Path) -> Iterator[float]:
    """Read a file, and inflate it if it is a .tgz. Yield the share of it that has been read."""
    piece, size = bytearray(len(_FILLER)), path.stat().st_size
    with pyarrow.OSFile(str(path)) as file:
        content = pyarrow.CompressedInputStream(file, "gzip") if path.suffix == ".tgz" else file
        while content.readinto(piece):
            yield file.tell() / size
    yield 1


def tar_files(source: Path, folder: Path, row_bytes: int, rows: int) -> None:
    """Read archives that have equally many samples, without a look at their headers."""
    files = sorted(source.iterdir())

    def batches_of(path: Path) -> Iterator[int]:
        done = (int(share * (rows // len(files))) for share in _read_in_pieces(path))
        return (stop - start for start, stop in pairwise(chain([0], done)))

    def outputs_of(part: int, parts: int) -> Outputs:
        return ((folder / path.stem, batches_of(path)) for path in files[part::parts])

    _write_on_every_core(outputs_of, row_bytes)


def csv(source: Path, folder: Path, row_bytes: int) -> None:
    """Parse the whole file before writing, as a column's type depends on all of its rows."""
    writing_alone(source, folder, row_bytes, len(pyarrow.csv.read_csv(source)))


def writing_alone(_: Path, folder: Path, row_bytes: int, rows: int) -> None:
    def outputs_of(part: int, parts: int) -> Outputs:
        count = parts * _FILES_PER_CORE
        for number in range(part, count, parts):
            yield folder / str(number), [len(range(number, rows, count))]

    _write_on_every_core(outputs_of, row_bytes)
