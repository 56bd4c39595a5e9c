"""Jobs that read no table from the disk: resharding TFRecords, and writing from memory."""

from collections.abc import Iterator
from dataclasses import replace

from benchmarks.bench import Bench
from benchmarks.results import Figure, slowdown
from benchmarks.sections.conversion import OVER_FLOOR, WARM_BYTES
from benchmarks.workers import Call
from benchmarks.workloads import BLOBS, TABULAR

_GROUPS = ((TABULAR, 5), (BLOBS, 8))  # a little over 400 MB of records each
_SHARD_BYTES = 50_000_000  # not the default, so that no shard of a dataset stays as it is


def reshard(bench: Bench) -> Iterator[Figure]:
    us, options = bench.ours(), {"shard_size": bench.inputs.scaled(_SHARD_BYTES)}
    for workload, groups in _GROUPS:
        file = bench.inputs.tfrecord(workload, groups)
        with bench.dataset(file) as folder:
            dataset = replace(file, path=folder)
            copy, *ours = bench.race(
                {
                    "copy": bench.writer(us, "plain_copies.copy", file),
                    "a dataset": bench.writer(us, "ours.convert", dataset, **options),
                    "a file with no index": bench.writer(us, "ours.convert", file, **options),
                },
                WARM_BYTES,
            )
        for runs in ours:
            measure = f"Time for {runs.who}, as a multiple of a plain copy's"
            yield slowdown(measure, workload.name, runs, copy)


def write(bench: Bench) -> Iterator[Figure]:
    for workload, groups in _GROUPS:
        table = bench.inputs.table(workload, groups)
        calls: list[Call] = []
        with bench.fresh() as worker:  # which takes the table with it when it ends
            bench.write(worker, "ours.write", table)
            ours, floor = bench.race(
                {
                    "tfshard": bench.writer(worker, "ours.write", table, calls),
                    "floor": bench.floor("floor.writing_alone", table, calls, rows=table.rows),
                },
                WARM_BYTES,
            )
        yield slowdown(OVER_FLOOR, workload.name, ours, floor)
