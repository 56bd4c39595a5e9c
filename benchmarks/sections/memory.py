"""Peak memory, for the four tables, for inputs of awkward shapes, and for skewed ones."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import closing
from typing import Any

from benchmarks.bench import Bench, check
from benchmarks.fingerprint import require, require_same
from benchmarks.inputs import PHOTO_PATHS, Input
from benchmarks.results import Figure, Runs
from benchmarks.workers import Call, Worker
from benchmarks.workloads import BLOBS, TABULAR, WIDE, WORKLOADS

LEADING_NULLS = 20_000

_SMALL_AND_LARGE_ROWS = TABULAR, BLOBS
_ROUTES = (
    ("--one-pass", {"one_pass": True}, WORKLOADS),
    ("--one-pass --compression gzip", {"one_pass": True, "compression": "gzip"}, [TABULAR]),
    ("--one-pass --to parquet", {"one_pass": True, "to": "parquet"}, _SMALL_AND_LARGE_ROWS),
    ("--num-shards 3", {"num_shards": 3}, _SMALL_AND_LARGE_ROWS),
)


def peak(measure: str, table: str, rows: int, call: Call, most: float = 1000) -> Figure:
    runs = Runs("tfshard", rows, (call.seconds,))
    return Figure(measure, table, call.peak_bytes / 1e6, "MB", most=most, runs=(runs,))


def memory(bench: Bench) -> Iterator[Figure]:
    inputs = bench.inputs
    for measure, source in [
        *(("The whole table", inputs.table(workload)) for workload in WORKLOADS),
        ("One huge row group", inputs.one_row_group()),
        ("2,000 columns", inputs.table(WIDE)),
        ("Records of 50 MB", inputs.videos()),
        ("Parquet files of 20 rows", inputs.small_tables()),
        ("A file of 2 to 6 kB for each record", inputs.clips()),
    ]:
        yield _conversion_peak(bench, measure, source)
    for flags, options, workloads in _ROUTES:
        for workload in workloads:
            yield _conversion_peak(bench, f"With `{flags}`", inputs.table(workload), **options)
    yield from skewed(bench)


def _conversion_peak(bench: Bench, measure: str, source: Input, **options: Any) -> Figure:
    options |= {"workers": 2, "tensor": source.workload.tensors}
    with bench.fresh() as worker:
        call = bench.write(worker, "ours.convert", source, **options)
    return peak(measure, source.workload.name, source.rows, call)


def skewed(bench: Bench) -> Iterator[Figure]:
    """Measure large rows after many nulls, each beside the same rows without the nulls."""
    images = [bench.inputs.images(nulls) for nulls in (LEADING_NULLS, 0)]
    photos = [bench.inputs.photos(nulls) for nulls in (LEADING_NULLS, 0)]
    conversions = []
    for source in images:
        with bench.fresh() as worker:
            conversions.append(bench.write(worker, "ours.convert", source, workers=2))
    yield from _beside_twin("Parquet", images, conversions)
    embeddings, passes = zip(*(_embed_and_read(bench, source) for source in photos), strict=True)
    yield from _beside_twin("`--embed`", photos, embeddings)
    yield from _beside_twin("`ds.batches(8)`", photos, passes)


def _embed_and_read(bench: Bench, source: Input) -> tuple[Call, Call]:
    with bench.output() as folder:
        with bench.fresh() as worker:
            table = source.path / PHOTO_PATHS
            embedding = worker.call("ours.convert", table, folder, workers=2, embed="blob")
        check(folder, source)
        reader = "ours.numpy_batches", [folder, 8]
        # Not warmed up by a conversion, whose imports would hide a part of the difference.
        with closing(Worker([sys.executable])) as worker:
            reading = worker.call("passes.count", *reader)
            digest = worker.call("passes.digest", *reader, False).value
    require(reading.value == source.rows, f"ds.batches gave {reading.value:,} rows")
    require_same(digest, source.fingerprint, "ds.batches")
    return embedding, reading


def _beside_twin(job: str, sources: Sequence[Input], calls: Sequence[Call]) -> Iterator[Figure]:
    table = sources[0].workload.name
    for kind, source, call in zip(("nulls first", "no nulls"), sources, calls, strict=True):
        yield peak(f"{job}, {kind}", table, source.rows, call)
    ratio = calls[0].peak_bytes / calls[1].peak_bytes
    yield Figure(f"{job}, nulls first, as a multiple of no nulls", table, ratio, "x", most=2)
