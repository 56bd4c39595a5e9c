"""What each of the reader's shortcuts gains over the plain way, in CPU time."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pyarrow.parquet as pq

from benchmarks.bench import Bench
from benchmarks.fingerprint import fingerprint
from benchmarks.results import Figure, Runs, speedup
from benchmarks.workloads import TABULAR, UNIQUE_TEXT, Workload

_BATCH_ROWS = 256
_MAPPED_SHARDS = "Mapped shards", "without.mapped_shards"
_STRING_CACHE = "The string cache", "without.string_cache"
_FORGED_MASKS = "Masked arrays made directly", "without.forged_masks"


def shortcuts(bench: Bench) -> Iterator[Figure]:
    yield from _gains(bench, TABULAR, "ds.take", [_MAPPED_SHARDS, _STRING_CACHE, _FORGED_MASKS])
    yield from _gains(bench, TABULAR, "ds.batches", [_STRING_CACHE, _FORGED_MASKS])
    yield from _gains(bench, UNIQUE_TEXT, "ds.batches", [_STRING_CACHE])  # its worst case


def _gains(
    bench: Bench, workload: Workload, method: str, shortcuts: list[tuple[str, str]]
) -> Iterator[Figure]:
    sample = bench.inputs.sample(workload)
    name, argument = "ours.numpy_batches", _BATCH_ROWS
    rows, expected = sample.rows, sample.fingerprint
    if method == "ds.take":
        picks = np.random.default_rng(0).integers(
            rows, size=(bench.inputs.scaled(500), _BATCH_ROWS)
        )
        name, argument = "ours.random_batches", picks
        rows, expected = picks.size, fingerprint([pq.read_table(sample.path).take(picks.ravel())])
    worker = bench.ours(one_core=True)
    reader = partial(bench.reader, worker, rows=rows, expected=expected, cpu_time=True)
    with bench.dataset(sample) as dataset:
        plain_ways = {title: reader(off, [name, dataset, argument]) for title, off in shortcuts}
        ours, *others = bench.race({"with": reader(name, [dataset, argument]), **plain_ways})
    for plain in others:
        without = Runs("without", plain.rows, plain.seconds)
        yield speedup(f"{plain.who}, in `{method}`", workload.name, ours, without)
