"""The other ways in and out: CSV, gzip, indexing and Parquet."""

import os
from collections.abc import Iterator
from contextlib import closing
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import tfshard
from benchmarks.bench import Bench
from benchmarks.fingerprint import fingerprint, require, require_same
from benchmarks.inputs import Input
from benchmarks.records import blocks, files_in
from benchmarks.results import Figure, speedup
from benchmarks.sections.conversion import for_every_core, with_tfx
from benchmarks.workers import Worker, cores
from benchmarks.workloads import TABULAR

_NAME = TABULAR.name


def csv(bench: Bench) -> Iterator[Figure]:
    table, part, peer = bench.inputs.csv(5, 100_000), bench.inputs.csv(1, 50_000), bench.peer()
    for name in ("row_loops.with_pandas", "row_loops.with_beam"):  # warms them up
        bench.write(peer, name, bench.inputs.csv(1, 1000), schema=part.schema)
    ours, pandas, beam = bench.race(
        {
            "tfshard": bench.writer(bench.ours(), "ours.convert", table),
            "pandas": bench.writer(peer, "row_loops.with_pandas", part, schema=part.schema),
            "Beam": bench.writer(peer, "row_loops.with_beam", part, schema=part.schema),
        }
    )
    yield speedup("Over pandas and the TensorFlow row loop", _NAME, ours, pandas, 50)
    yield speedup("Over Beam's WriteToTFRecord with a row encoder", _NAME, ours, beam)


def gzip(bench: Bench) -> Iterator[Figure]:
    table = bench.inputs.table(TABULAR, 4)
    part = bench.inputs.table(TABULAR, for_every_core(8), 5_000)
    row_bytes: dict[str, float] = {}

    def run_ours() -> float:
        call = bench.write(bench.ours(), "ours.convert", table, compression="gzip")
        row_bytes["tfshard"] = call.value / table.rows
        return call.seconds

    def run_peer(level: int) -> float:
        run = with_tfx(bench, part, level)
        row_bytes[f"TFRecordWriter at level {level}"] = run.bytes / part.rows
        return run.seconds

    peers = {f"level {level}": (part.rows, partial(run_peer, level)) for level in (1, 6)}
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
    source = bench.inputs.tfrecord(TABULAR, 5)
    part = bench.inputs.table(TABULAR, 2, 2500)
    unshare = ["unshare", "--net", *(["--map-root-user"] if os.getuid() else [])]
    with closing(Worker([*unshare, bench.peer_python])) as ray, bench.output("shards") as shards:
        # Ray reads a file in one task, so it gets a file for each core.
        bench.ours().call("ours.convert", part.path, shards, num_shards=len(cores()))
        ray.call("ray_data.start", len(cores()))

        def run_peer() -> float:
            with bench.output() as folder:
                call = ray.call("ray_data.to_parquet", files_in(shards), folder)
                tables = map(pq.read_table, files_in(folder))
                found = pa.concat_tables(tables, promote_options="default").sort_by("id")
                require_same(fingerprint([found]), part.fingerprint, "Ray's Parquet")
            return call.seconds

        run_peer()  # its workers import TensorFlow
        ours, peer = bench.race(
            {
                "tfshard": bench.writer(bench.ours(), "ours.convert", source, to="parquet"),
                "Ray": (part.rows, run_peer),
            }
        )
    yield speedup("Over Ray Data's read_tfrecords and write_parquet", _NAME, ours, peer)
