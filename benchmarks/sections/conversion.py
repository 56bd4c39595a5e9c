"""Whole conversions of the four tables."""

from collections.abc import Iterator
from functools import partial
from statistics import mean, median
from typing import NamedTuple

from msgspec.structs import replace

from benchmarks.bench import Bench, check
from benchmarks.inputs import Input
from benchmarks.records import size_of
from benchmarks.results import Figure, slowdown, speedup
from benchmarks.workers import Call, cores
from benchmarks.workloads import TABULAR, WORKLOADS, Workload
from tfshard.options import DEFAULT_SHARD_SIZE

CONVERT = "Convert, over pyarrow + tfx-bsl + TFRecordWriter"
ONE_PASS = "Convert with --one-pass, over the same"
OVER_FLOOR = "Time, as a multiple of the floor's"

WARM_BYTES = 3 << 30  # more than any of these conversions puts in the page cache

_TARGETS = {"tabular": 6, "sequences": 2.5, "tokens": 1.7, "blobs": 1.2}
_ONE_PASS_TARGETS = {"tabular": 8, "sequences": 4, "tokens": 2.2, "blobs": 1.6}
_ONE_PASS_FLOOR_TARGETS = {"tabular": 1.4, "sequences": 1.4, "tokens": 1.4, "blobs": 1.3}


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


def convert(bench: Bench) -> Iterator[Figure]:
    for workload in WORKLOADS:
        yield from _convert(bench, workload)


def _convert(bench: Bench, workload: Workload) -> Iterator[Figure]:
    name, table = workload.name, bench.inputs.table(workload, for_every_core(workload.groups))
    # The row loop would take minutes for the whole of `tabular`.
    loop_table = bench.inputs.sample(workload) if workload is TABULAR else table
    default_calls: list[Call] = []
    one_pass_calls: list[Call] = []
    peer_runs: list[PeerRun] = []

    def run_peer() -> float:
        peer_runs.append(with_tfx(bench, table))
        return peer_runs[-1].seconds

    with_tfx(bench, bench.inputs.table(workload, for_every_core(2), 1000))  # warms it up
    converter = partial(bench.writer, bench.ours(), "ours.convert", table, tensor=workload.tensors)
    batch_rows = 4 * workload.batch_rows
    ours, one_pass, peer, floor, loop = bench.race(
        {
            "tfshard": converter(default_calls),
            "one pass": converter(one_pass_calls, one_pass=True),
            "tfx-bsl": (table.rows, run_peer),
            "floor": bench.floor("floor.parquet", table, default_calls, batch_rows=batch_rows),
            "row loop": bench.writer(bench.peer(), "row_loops.from_parquet", loop_table),
        },
        WARM_BYTES,
    )
    hasty = replace(peer, seconds=tuple(run.seconds_without_fsync for run in peer_runs))
    yield speedup(CONVERT, name, ours, peer, _TARGETS[name])
    yield speedup(ONE_PASS, name, one_pass, peer, _ONE_PASS_TARGETS[name])
    yield speedup("Convert, leaving out the peer's wait for fsync", name, ours, hasty)
    yield speedup("Over the TensorFlow row loop, which has one core", name, ours, loop)
    yield slowdown(OVER_FLOOR, name, ours, floor, 2)
    measure = "Time with `--one-pass`, as a multiple of the floor's"
    yield slowdown(measure, name, one_pass, floor, _ONE_PASS_FLOOR_TARGETS[name])
    yield from shard_shares(name, one_pass_calls[-1].value)
    cpu_seconds = median(call.cpu_seconds for call in default_calls) / table.rows
    share = 100 * _statistics_seconds(bench, workload) / cpu_seconds
    yield Figure("The statistics' share of the CPU time", name, share, "%", most=5)


def shard_shares(table: str, shard_sizes: list[int]) -> Iterator[Figure]:
    """Yield the sizes of the mean and the largest shard, in percent of the default target."""
    shares = [100 * size / DEFAULT_SHARD_SIZE for size in shard_sizes]
    measure = "The {} shard with `--one-pass`, as a share of the target"
    yield Figure(measure.format("mean"), table, mean(shares), "%", least=85, most=115)
    # Rounded, because a shard may pass the bound by a record.
    yield Figure(measure.format("largest"), table, round(max(shares)), "%", most=150)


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
        WARM_BYTES,
    )
    yield speedup("Two workers, over one", TABULAR.name, two, one, 1.7)
