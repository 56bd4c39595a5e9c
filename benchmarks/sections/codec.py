"""Encoding and decoding alone."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from benchmarks.bench import Bench
from benchmarks.fingerprint import require, require_same
from benchmarks.results import Figure, speedup
from benchmarks.workers import Worker
from benchmarks.workloads import WORKLOADS

ENCODE = "Encode and frame, over tfx-bsl's encoder"
DECODE = "Read, check and decode, over tf.data"
BATCHES = "NumPy batches, over tf.data"

_ENCODE_TARGETS = {"tabular": 12, "sequences": 8, "tokens": 3.5, "blobs": 1.5}
_DECODE_TARGETS = {"tabular": 5, "sequences": 5, "tokens": 3.5, "blobs": 2}
_BATCHES_TARGETS = {"tabular": 5, "sequences": 3, "tokens": 6, "blobs": 1.5}


def _encoded(worker: Worker, name: str, rows: int, *arguments: Any) -> float:
    call = worker.call(name, *arguments)
    require(call.value == rows, f"{name} gave {call.value:,} of {rows:,} records")
    return call.seconds


def encode(bench: Bench) -> Iterator[Figure]:
    us, peer = bench.ours(one_core=True), bench.peer()
    for workload in WORKLOADS:
        sample, size = bench.inputs.sample(workload), workload.batch_rows
        rows, path = sample.rows, sample.path
        with bench.dataset(sample) as dataset:
            # These first passes load the rows, and their records are checked.
            call = us.call("passes.digest", "ours.encoded_and_decoded", (path, dataset), False)
            require_same(call.value, sample.fingerprint, "tfshard's encoder")
            bench.write(peer, "tfx.encode_and_keep", sample, batch_rows=size)
            ours, theirs = bench.race(
                {
                    "tfshard": (rows, partial(_encoded, us, "ours.encode", rows, path, dataset)),
                    "tfx-bsl": (rows, partial(_encoded, peer, "tfx.encode", rows, path, size)),
                }
            )
        yield speedup(ENCODE, workload.name, ours, theirs, _ENCODE_TARGETS[workload.name])


def decode(bench: Bench) -> Iterator[Figure]:
    us, peer = bench.ours(one_core=True), bench.peer()
    for workload in WORKLOADS:
        sample, size = bench.inputs.sample(workload), 4 * workload.batch_rows
        plain = bench.inputs.tfrecord(workload, workload.sample_groups)
        reader = partial(bench.reader, rows=sample.rows, expected=sample.fingerprint)
        with bench.dataset(sample) as dataset:
            arrow, numpy, theirs = bench.race(
                {
                    "tfshard": reader(us, "ours.arrow_batches", [dataset]),
                    "ds.batches": reader(us, "ours.numpy_batches", [dataset, size]),
                    "tf.data": reader(peer, "tf_data.batches", [plain.path, plain.schema, size]),
                }
            )
        yield speedup(DECODE, workload.name, arrow, theirs, _DECODE_TARGETS[workload.name])
        yield speedup(BATCHES, workload.name, numpy, theirs, _BATCHES_TARGETS[workload.name])
