"""Whole conversions of the four tables."""

from collections.abc import Iterator
from statistics import median
from typing import NamedTuple

from benchmarks.bench import Bench, check
from benchmarks.fingerprint import require
from benchmarks.inputs import Input, Inputs
from benchmarks.records import size_of
from benchmarks.results import Figure, Runs, slowdown, speedup
from benchmarks.workers import Call, cores
from benchmarks.workloads import TABULAR, WORKLOADS, Workload

CONVERT = "Convert, over pyarrow + tfx-bsl + TFRecordWriter"

_TARGETS = {"tabular": 6, "sequences": 4, "tokens": 1.7, "blobs": 1.2}
_WARM_BYTES = 3 << 30  # more than any of these conversions puts in the page cache
# Row groups, and their rows. Each process needs several, or no fsync overlaps its encoding.
_PEERS_PARTS = {
    "tabular": (10, 25_000),
    "sequences": (10, 100_000),
    "tokens": (20, 5_000),
    "blobs": (20, 1_000),
}


class PeerRun(NamedTuple):
    seconds: float
    seconds_without_fsync: float
    bytes: int


def with_tfx(bench: Bench, source: Input, gzip_level: int = 0) -> PeerRun:
    size = source.workload.batch_rows
    with bench.output() as folder:
        calls = bench.on_every_core("tfx.convert", source.path, folder, size, gzip_level=gzip_level)
        check(folder, source)
        return PeerRun(max(c.seconds for c in calls), max(c.value for c in calls), size_of(folder))


def for_every_core(groups: int) -> int:
    """Round up to a multiple of the cores, so that none of the peer's processes stands idle."""
    return groups + -groups % len(cores())


def peers_part(inputs: Inputs, workload: Workload) -> Input:
    groups, rows = _PEERS_PARTS[workload.name]
    return inputs.table(workload, for_every_core(groups), rows)


def convert(bench: Bench) -> Iterator[Figure]:
    for workload in WORKLOADS:
        yield from _convert(bench, workload)


def _convert(bench: Bench, workload: Workload) -> Iterator[Figure]:
    name, table = workload.name, bench.inputs.table(workload)
    part = peers_part(bench.inputs, workload)
    few = bench.inputs.table(workload, for_every_core(2), 1000)
    our_runs: list[Call] = []
    peer_runs: list[PeerRun] = []

    def run_ours() -> float:
        our_runs.append(bench.write(bench.ours(), "ours.convert", table, tensor=workload.tensors))
        return our_runs[-1].seconds

    def run_peer() -> float:
        peer_runs.append(with_tfx(bench, part))
        return peer_runs[-1].seconds

    def run_floor() -> float:
        row_bytes = round(our_runs[-1].value / table.rows)
        with bench.output() as folder:
            size = 4 * workload.batch_rows
            call = bench.ours().call("floor.copy", table.path, folder, size, row_bytes)
            require(size_of(folder) == row_bytes * table.rows, "the floor wrote too few bytes")
        return call.seconds

    with_tfx(bench, few)  # warms its processes up
    ours, peer, floor, loop = bench.race(
        {
            "tfshard": (table.rows, run_ours),
            "tfx-bsl": (part.rows, run_peer),
            "floor": (table.rows, run_floor),
            "row loop": bench.writer(bench.peer(), "row_loops.from_parquet", few),
        },
        _WARM_BYTES,
    )
    hasty = Runs("tfx-bsl", part.rows, tuple(run.seconds_without_fsync for run in peer_runs))
    yield speedup(CONVERT, name, ours, peer, _TARGETS[name])
    yield speedup("The same, leaving out the peer's wait for fsync", name, ours, hasty)
    yield speedup("Over the TensorFlow row loop, which has one core", name, ours, loop)
    yield slowdown("Time, as a multiple of the floor's", name, ours, floor, 2)
    cpu_seconds = median(run.cpu_seconds for run in our_runs) / table.rows
    share = 100 * _statistics_seconds(bench, workload) / cpu_seconds
    yield Figure("The statistics' share of the CPU time", name, share, "%", most=5)


def _statistics_seconds(bench: Bench, workload: Workload) -> float:
    """Return the CPU time that the statistics take for one row."""
    sample, worker = bench.inputs.sample(workload), bench.ours(one_core=True)
    with bench.dataset(sample) as dataset:
        calls = [
            worker.call("ours.statistics_seconds", sample.path, dataset)
            for _ in range(bench.repeats)
        ]
    return median(float(call.value) for call in calls) / sample.rows


def workers(bench: Bench) -> Iterator[Figure]:
    table = bench.inputs.table(TABULAR)
    two, one = bench.race(
        {
            "two": bench.writer(bench.ours(), "ours.convert", table, workers=2),
            "one": bench.writer(bench.ours(), "ours.convert", table, workers=1),
        },
        _WARM_BYTES,
    )
    yield speedup("Two workers, over one", TABULAR.name, two, one, 1.7)
