"""--dedup and --pack, against a plain conversion of the same table, and at ten times the data."""

import zlib
from collections.abc import Callable, Iterable, Iterator
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

import tfshard
from benchmarks.bench import Bench
from benchmarks.fingerprint import require
from benchmarks.inputs import Input
from benchmarks.results import Figure, slowdown
from benchmarks.sections.memory import peak
from benchmarks.workers import Call, Worker
from benchmarks.workloads import DOCUMENTS, EVENTS, TABULAR, TEXTS, Workload

_LENGTH = 2048
_WARM_BYTES = 3 << 30

Check = Callable[[Path, Path], None]  # of an output, given its input


@cache
def _first_ids(source: Path, keys: tuple[str, ...]) -> np.ndarray:
    firsts = pq.read_table(source, columns=["id", *keys]).group_by(keys).aggregate([("id", "min")])
    return np.sort(firsts["id_min"].to_numpy())


def check_deduplicated(folder: Path, source: Path, keys: tuple[str, ...]) -> None:
    with tfshard.open(folder, columns=["id"]) as dataset:
        ids = dataset.to_arrow()["id"].to_numpy()
    require(np.array_equal(ids, _first_ids(source, keys)), "--dedup kept other records")


def _crc(arrays: Iterable[pa.Array], crc: int = 0) -> int:
    for lists in arrays:
        crc = zlib.crc32(lists.flatten().cast(pa.int32()).to_numpy(), crc)
    return crc


def check_packed(folder: Path, source: Path) -> None:
    def documents() -> Iterator[pa.Array]:
        return (batch[0] for batch in pq.ParquetFile(source).iter_batches(4096, columns=["tokens"]))

    ends = np.concatenate([pc.list_value_length(each) for each in documents()]).cumsum()
    padding = bytes(4 * (-int(ends[-1]) % _LENGTH))
    with tfshard.open(folder, columns=["tokens"]) as dataset:
        found = _crc(batch[0] for batch in dataset.arrow_batches())
    require(found == zlib.crc32(padding, _crc(documents())), "--pack changed the tokens")
    with tfshard.open(folder, columns=["tokens_lengths"]) as dataset:
        cuts = pc.list_flatten(dataset.to_arrow()[0]).to_numpy().cumsum()
    expected = np.union1d(ends, np.arange(_LENGTH, ends[-1], _LENGTH))
    require(np.array_equal(cuts, expected), "--pack gave other lengths")


def _figures(
    bench: Bench, workload: Workload, check: Check, most: float, **options: Any
) -> Iterator[Figure]:
    def convert(worker: Worker, source: Input) -> Call:
        with bench.output() as folder:
            call = worker.call("ours.convert", source.path, folder, workers=2, **options)
            check(folder, source.path)
        return call

    source, us = bench.inputs.table(workload), bench.ours()
    ((name, value),) = options.items()
    plain, ours = bench.race(
        {
            "plain": bench.writer(us, "ours.convert", source, workers=2),
            f"--{name}": (source.rows, lambda: convert(us, source).seconds),
        },
        _WARM_BYTES,
    )
    table = f"{workload.name}, `--{name} {value}`"
    yield slowdown("Time, as a multiple of a plain conversion's", table, ours, plain, most)
    large = bench.inputs.table(workload, 10 * workload.groups)
    with bench.fresh() as worker:
        yield peak("Peak memory at ten times the data", table, large.rows, convert(worker, large))


def dedup(bench: Bench) -> Iterator[Figure]:
    for workload, columns, keys in (
        (TEXTS, "text", ("key",)),
        (TABULAR, "c0,c1,i0", ("c0", "c1", "i0")),
        (EVENTS, "key", ("key",)),
    ):
        check = partial(check_deduplicated, keys=keys)
        yield from _figures(bench, workload, check, 2, dedup=columns)
        _first_ids.cache_clear()


def pack(bench: Bench) -> Iterator[Figure]:
    yield from _figures(bench, DOCUMENTS, check_packed, 1.5, pack=f"tokens={_LENGTH}")
