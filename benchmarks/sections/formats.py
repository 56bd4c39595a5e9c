"""The other ways in and out: CSV, gzip, indexing and Parquet."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq

import tfshard
from benchmarks.bench import Bench
from benchmarks.fingerprint import fingerprint_by_id, require, require_same
from benchmarks.inputs import Input
from benchmarks.records import blocks, files_in
from benchmarks.results import Figure, slowdown, speedup
from benchmarks.sections.conversion import OVER_FLOOR, WARM_BYTES, for_every_core, with_tfx
from benchmarks.workers import Call, Worker, cores
from benchmarks.workloads import TABULAR

_NAME = TABULAR.name


def csv(bench: Bench) -> Iterator[Figure]:
    table, peer = bench.inputs.csv(5, 100_000), bench.peer()
    for name in ("row_loops.with_pandas", "row_loops.with_beam"):  # warms them up
        bench.write(peer, name, bench.inputs.csv(1, 1000), schema=table.schema)
    calls: list[Call] = []
    ours, floor, pandas, beam = bench.race(
        {
            "tfshard": bench.writer(bench.ours(), "ours.convert", table, calls),
            "floor": bench.floor("floor.csv", table, calls),
            "pandas": bench.writer(peer, "row_loops.with_pandas", table, schema=table.schema),
            "Beam": bench.writer(peer, "row_loops.with_beam", table, schema=table.schema),
        },
        WARM_BYTES,
    )
    yield slowdown(OVER_FLOOR, _NAME, ours, floor, 2.5)
    yield speedup("Over pandas and the TensorFlow row loop", _NAME, ours, pandas, 50)
    yield speedup("Over Beam's WriteToTFRecord with a row encoder", _NAME, ours, beam)


def gzip(bench: Bench) -> Iterator[Figure]:
    table = bench.inputs.table(TABULAR, for_every_core(4))
    row_bytes: dict[str, float] = {}

    def run_ours() -> float:
        call = bench.write(bench.ours(), "ours.convert", table, compression="gzip")
        row_bytes["tfshard"] = sum(call.value) / table.rows
        return call.seconds

    def run_peer(level: int) -> float:
        run = with_tfx(bench, table, level)
        row_bytes[f"TFRecordWriter at level {level}"] = run.bytes / table.rows
        return run.seconds

    with_tfx(bench, bench.inputs.table(TABULAR, for_every_core(2), 1000), 1)  # warms it up
    peers = {f"level {level}": (table.rows, partial(run_peer, level)) for level in (1, 6)}
    ours, *theirs = bench.race({"tfshard": (table.rows, run_ours), **peers})
    for peer in theirs:
        yield speedup(f"Over pyarrow + tfx-bsl + TFRecordWriter at {peer.who}", _NAME, ours, peer)
    for who, size in row_bytes.items():
        yield Figure(f"A record's size, from {who}", _NAME, size, "bytes")


def check_index(folder: Path, source: Input) -> None:
    """Check an index by reading every record through it, backwards."""
    with tfshard.open(folder, columns=["id"]) as dataset:
        backwards = np.arange(source.rows)[::-1]
        parts = np.array_split(backwards, max(1, source.path.stat().st_size >> 25))
        right = all(np.array_equal(dataset.take(part)["id"], part) for part in parts)
        require(right and len(dataset) == source.rows, "tfshard's index is wrong")


def index(bench: Bench) -> Iterator[Figure]:
    source = bench.inputs.tfrecord(TABULAR, 5)
    sizes = np.concatenate([np.diff(block.offsets) for block in blocks([source.path])])

    def run_ours() -> float:
        with bench.output() as folder:
            call = bench.ours().call("ours.index", source.path, folder)
            check_index(folder, source)
        return call.seconds

    def run_peer() -> float:
        with bench.output() as folder:
            call = bench.peer(one_core=False).call(
                "tfrecord_package.index", source.path, folder / "index"
            )
            expected = np.column_stack([sizes.cumsum() - sizes, sizes])
            found = np.loadtxt(folder / "index", np.int64, ndmin=2)
            require(np.array_equal(found, expected), "the tfrecord package's index is wrong")
        return call.seconds

    ours, peer = bench.race(
        {"tfshard": (source.rows, run_ours), "tfrecord": (source.rows, run_peer)}
    )
    yield speedup("Over the tfrecord package's indexer", _NAME, ours, peer)


def export(bench: Bench) -> Iterator[Figure]:
    """Race Ray, which would take many minutes for all the rows, and measure its fixed cost."""
    source = bench.inputs.tfrecord(TABULAR, 5)
    part = bench.inputs.tfrecord(TABULAR, len(cores()), 5_000)
    # Not scaled: with fewer rows a column might be all nulls, and Ray would leave it out.
    few = replace(bench.inputs, scale=1).tfrecord(TABULAR, len(cores()), 10)
    with bench.offline_peer() as ray:
        ray.call("ray_data.start", len(cores()))
        exporter = partial(bench.writer, bench.ours(), "ours.convert", to="parquet")
        _with_ray(bench, ray, few)  # its workers import TensorFlow
        ours, ours_on_part, peer, fixed = bench.race(
            {
                "tfshard": exporter(source),
                "tfshard, on Ray's rows": exporter(part),
                "Ray": (part.rows, partial(_with_ray, bench, ray, part)),
                "Ray, on a few rows": (few.rows, partial(_with_ray, bench, ray, few)),
            }
        )
    yield speedup("Over Ray Data's read_tfrecords and write_parquet", _NAME, ours, peer)
    yield speedup("The same, with only Ray's rows on both sides", _NAME, ours_on_part, peer)
    share = 100 * fixed.median / peer.median
    measure = "Ray's fixed cost, as a share of its time"
    yield Figure(measure, _NAME, share, "%", most=10, runs=(fixed, peer))


def _with_ray(bench: Bench, ray: Worker, source: Input) -> float:
    with bench.output("shards") as shards:
        # Ray reads a file in one task, so it gets a file for each core.
        bench.ours().call("ours.convert", source.path, shards, num_shards=len(cores()))
        with bench.output() as folder:
            call = ray.call("ray_data.to_parquet", files_in(shards), folder)
            found = fingerprint_by_id(map(pq.read_table, files_in(folder)))
    require_same(found, source.fingerprint, "Ray's Parquet")
    return call.seconds
