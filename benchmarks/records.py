"""Reads a contender's output back, for the correctness check. Every CRC is checked on the way."""

import subprocess
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import tfshard
from tfshard.codec import Block, Codec
from tfshard.storage import Store
from tfshard.tfrecord.stream import read_blocks

_BLOCK_BYTES = 16 << 20


def plain_codec(schema: pa.Schema) -> Codec:
    """Return a Codec for records that hold lists as lists, and no serialized tensors."""
    return Codec(tfshard.Schema(tuple(tfshard.Feature(field.name, field.type) for field in schema)))


def files_in(folder: Path) -> list[Path]:
    """Return the data files of an output, in record order."""
    return sorted(path for path in folder.iterdir() if not path.name.startswith("_"))


def sizes_of(folder: Path) -> list[int]:
    return [path.stat().st_size for path in files_in(folder)]


def size_of(folder: Path) -> int:
    return sum(sizes_of(folder))


def blocks(files: Iterable[Path]) -> Iterator[Block]:
    store = Store(None)
    for path in files:
        with store.open(store.stat(str(path))) as file:
            yield from read_blocks(file, block_bytes=_BLOCK_BYTES)


def batches(folder: Path, schema: pa.Schema) -> Iterator[pa.RecordBatch]:
    """Yield the rows of a dataset, of Parquet files, or of unindexed TFRecords with this schema."""
    files = files_in(folder)
    if files and files[0].suffix == ".parquet":
        for path in files:
            yield from pq.ParquetFile(path).iter_batches(4096)
    elif (folder / "_manifest.json").exists():
        with tfshard.open(folder) as dataset:
            yield from dataset.arrow_batches()
    else:
        yield from map(plain_codec(schema).decode, blocks(files))


def tar_members(archive: Path) -> pa.RecordBatch:
    """Return the `path` and `bytes` of each file in a tar archive. No path may hold a space."""
    # The tar program is many times quicker than Python's tarfile.
    listing = subprocess.check_output(["tar", "-tvf", archive], text=True)
    files = [line.split() for line in listing.splitlines() if line.startswith("-")]
    paths = [fields[-1].removeprefix("./") for fields in files]
    offsets = np.cumsum([0, *(int(fields[2]) for fields in files)])
    contents = subprocess.check_output(["tar", "-xOf", archive])
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(contents)]
    column = pa.Array.from_buffers(pa.large_binary(), len(files), buffers)
    return pa.record_batch({"path": pa.array(paths, pa.string()), "bytes": column})
