"""Reading for training: at random, through a DataLoader, and from a bucket."""

import importlib
import sys
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import pyarrow.parquet as pq

import tfshard
from benchmarks.bench import Bench, Contender
from benchmarks.fingerprint import fingerprint
from benchmarks.results import Figure, speedup
from benchmarks.workers import ROOT, Worker
from benchmarks.workloads import BLOBS, TABULAR, TOKENS

_BATCH_ROWS = 256
_DELAY = 0.03


def random(bench: Bench) -> Iterator[Figure]:
    sample, plain = bench.inputs.sample(TABULAR), bench.inputs.tfrecord(TABULAR, 1)
    shape = bench.inputs.scaled(1000), _BATCH_ROWS
    picks = np.random.default_rng(0).integers(sample.rows, size=shape)
    expected = fingerprint([pq.read_table(sample.path).take(picks.ravel())])

    def reader(worker: Worker, name: str, *arguments: Any) -> Contender:
        return bench.reader(worker, name, [*arguments, picks], picks.size, expected)

    with bench.dataset(sample) as dataset, bench.output() as folder:
        us, peer, packed = bench.ours(one_core=True), bench.peer(), folder / "all.array_record"
        peer.call("array_records.repack", plain.path, packed)
        file = packed, plain.schema
        unmapped, ours, protobuf, tensorflow = bench.race(
            {
                "unmapped": reader(us, "without.mapped_shards", "ours.random_batches", dataset),
                "tfshard": reader(us, "ours.random_batches", dataset),
                "protobuf": reader(peer, "array_records.with_protobuf", *file),
                "parse_example": reader(peer, "array_records.with_parse_example", *file),
            }
        )
    for theirs, target in ((protobuf, 20), (tensorflow, None)):
        measure = f"Batches of 256, over ArrayRecord and {theirs.who}"
        yield speedup(measure, TABULAR.name, ours, theirs, target)
    yield speedup("Unmapped, as past 4 GiB, over the first", TABULAR.name, unmapped, protobuf)


def loader(bench: Bench) -> Iterator[Figure]:
    us, peer = bench.ours(), bench.peer(one_core=False)
    for workload in (TABULAR, TOKENS):
        sample = bench.inputs.sample(workload)
        plain = bench.inputs.tfrecord(workload, workload.sample_groups)
        with bench.dataset(sample) as dataset, bench.output() as folder:
            peer.call("tfrecord_package.index", plain.path, folder / "index")
            epoch = partial(bench.reader, us, "our_loaders.epoch", any_order=True)
            known = sample.rows, sample.fingerprint
            arguments = plain.path, folder / "index", plain.schema, _BATCH_ROWS
            streaming, mapped, theirs = bench.race(
                {
                    "StreamingDataset": epoch([dataset, _BATCH_ROWS, True], *known),
                    "MapDataset": epoch([dataset, _BATCH_ROWS, False], *known),
                    "tfrecord": bench.reader(
                        peer, "tfrecord_package.epoch", arguments, *known, True
                    ),
                }
            )
        for ours in (streaming, mapped):
            yield speedup(f"{ours.who}, over the tfrecord package", workload.name, ours, theirs)


def stream(bench: Bench) -> Iterator[Figure]:
    sys.path.append(str(ROOT / "tests"))  # the tests' GCS emulator, and their proxy that delays
    stores = importlib.import_module("support.stores")
    for workload, groups in ((TABULAR, 2), (BLOBS, 4)):
        source, bucket = bench.inputs.table(workload, groups), stores.direct_bucket("gs")
        url, us = f"{bucket.url}/dataset", bench.ours()
        us.call("ours.convert", source.path, url, storage_options=bucket.options)
        with tfshard.open(url, storage_options=bucket.options) as dataset:
            assert dataset.manifest
            size = sum(shard.bytes for shard in dataset.manifest.shards)
        with stores.behind_proxy_process(bucket, _DELAY) as slow:
            arguments = url, _BATCH_ROWS, slow.options
            for who, name, shuffles in (
                ("ds.batches", "ours.numpy_batches", False),
                ("StreamingDataset", "our_loaders.stream", True),
            ):
                reader = bench.reader(
                    us, name, arguments, source.rows, source.fingerprint, shuffles
                )
                stores.take_counts(slow)
                (runs,) = bench.race({who: reader})
                requests = stores.take_counts(slow)["requests"] / len(runs.seconds)
                speed = size / 1e6 / runs.median
                yield Figure(f"{who}: throughput", workload.name, speed, "MB/s", runs=(runs,))
                yield Figure(f"{who}: one pass", workload.name, requests, "requests")
