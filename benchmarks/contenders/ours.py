"""tfshard's own writers and readers."""

import tempfile
import time
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import tfshard
from benchmarks.contenders.passes import in_lists
from tfshard.codec import Codec
from tfshard.codec.encoder import Encoder
from tfshard.codec.measure import measure_columns

_BATCH_BYTES = 4 << 20  # as in a conversion


def warm_up(scratch: Path) -> None:
    """Run two tiny jobs. tfshard imports lazily, so only a job loads all that a job needs."""
    with tempfile.TemporaryDirectory(dir=scratch) as folder:
        Path(folder, "in.csv").write_text("id\n1\n")
        tfshard.convert(f"{folder}/in.csv", f"{folder}/a")
        tfshard.convert(f"{folder}/a", f"{folder}/b", to="parquet")


def convert(source: Path, output: Path | str, **options: Any) -> None:
    tfshard.convert(source, output, **options)


@lru_cache(1)
def _table(source: Path) -> pa.Table:
    return pq.read_table(source)


def write(source: Path, output: Path) -> None:
    """Write a table from memory. Only the first call for a source reads it from the disk."""
    tfshard.write(_table(source), output)


def index(source: Path, folder: Path, **options: Any) -> None:
    tfshard.index(source, folder, **options)


@lru_cache(1)
def _loaded(source: Path, dataset: Path) -> tuple[Codec, list[pa.RecordBatch]]:
    schema = tfshard.open(dataset).schema
    table = pq.read_table(source).cast(schema.to_arrow())
    return Codec(schema), table.to_batches(max(1, len(table) * _BATCH_BYTES // table.nbytes))


def encode(source: Path, dataset: Path) -> int:
    codec, batches = _loaded(source, dataset)
    return sum(len(codec.encode(batch)) for batch in batches)


def encoded_and_decoded(source: Path, dataset: Path) -> Iterator[pa.RecordBatch]:
    codec, batches = _loaded(source, dataset)
    return (codec.decode(codec.encode(batch)) for batch in batches)


def statistics_seconds(source: Path, dataset: Path) -> float:
    """Return the CPU time that Codec.encode_measured takes beyond Codec.encode."""
    codec, batches = _loaded(source, dataset)
    encoder, seconds = Encoder(codec.schema), 0.0
    for batch in batches:
        _, arrays, sizes, plain = encoder.run(batch)
        start = time.process_time()
        measure_columns(codec.schema.features, arrays, sizes, plain)
        seconds += time.process_time() - start
    return seconds


def arrow_batches(dataset: Path) -> Iterator[pa.RecordBatch]:
    with tfshard.open(dataset) as records:
        yield from records.arrow_batches()


def numpy_batches(dataset: Path | str, rows: int, storage_options: Any = None) -> Iterator[Any]:
    with tfshard.open(dataset, storage_options=storage_options) as records:
        yield from records.batches(rows)


def records(dataset: Path) -> Iterator[Any]:
    with tfshard.open(dataset) as opened:
        yield from in_lists(opened)


def random_batches(dataset: Path, picks: np.ndarray) -> Iterator[Any]:
    with tfshard.open(dataset) as records:
        yield from map(records.take, picks)
