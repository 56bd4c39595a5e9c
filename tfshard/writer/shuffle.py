"""A uniform shuffle of any size: records are ordered by a key, one bucket of keys at a time.

The order follows from the keys alone, so the number of buckets changes the cost and not the result.
"""

import hashlib
import math
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import pairwise

import msgspec
import numpy as np

from tfshard.codec.keys import Keys, mix
from tfshard.storage import Writer
from tfshard.writer.runs import (
    CHUNK_BYTES,
    Run,
    RunFolder,
    RunPart,
    RunWriter,
    in_record_order,
    record_chunks,
)

BUCKET_BYTES = 128 << 20  # the most that one worker sorts in memory
_MOST_BITS = 8  # a round makes up to 256 buckets, so that their parts stay large
_BYTES_PER_RECORD = 48  # of keys, offsets and order, while it is sorted
ROUNDS = 2  # after the one that encoding does; together they reach 2**24 buckets


def shuffle_keys(row_ids: Keys, seed: int) -> Keys:
    """Returns the keys by which these rows are ordered."""
    salt = mix(np.array([seed], np.uint64) + np.uint64(0x9E3779B97F4A7C15))
    return mix(mix(row_ids ^ salt) + salt)


def bits_for(size: int) -> int:
    """Returns how many key bits cut `size` bytes into buckets with room to spare."""
    return min(_MOST_BITS, math.ceil(math.log2(max(1.0, 1.5 * size / BUCKET_BYTES))))


def staged_copies(size: int, records: int) -> int:
    """Returns about how many times a shuffle stages its records: encoded, spread and sorted."""
    buckets = (size + _BYTES_PER_RECORD * records) / BUCKET_BYTES
    return 2 + sum(buckets > 2 ** (_MOST_BITS * rounds) for rounds in range(1, ROUNDS + 1))


@dataclass(frozen=True)
class BucketTask:
    """The parts of one bucket, to spread over buckets of `depth` bits, or to sort if None."""

    parts: tuple[RunPart, ...]
    depth: int | None

    @property
    def name(self) -> str:
        first = self.parts[0]
        digest = hashlib.sha256(msgspec.msgpack.encode(self.parts)).hexdigest()[:16]
        start = first.bucket << (64 - (first.depth or 0))
        # Sorted Runs are in record order when sorted by name.
        return f"{'sorted' if self.depth is None else 'spread'}-{start:016x}-{digest}"


def by_bucket(parts: Iterable[RunPart]) -> list[tuple[str, list[RunPart]]]:
    """Groups parts under the names of their buckets."""
    buckets: dict[str, list[RunPart]] = {}
    for part in parts:
        buckets.setdefault(f"{part.split}/{part.depth}/{part.bucket}", []).append(part)
    return list(buckets.items())


def _sorting_bytes(parts: Iterable[RunPart]) -> int:
    return sum(part.size + _BYTES_PER_RECORD * part.records for part in parts)


def plan_round(bucket: Iterable[RunPart]) -> list[BucketTask]:
    """Returns the tasks that spread a bucket over smaller ones.

    A bucket that is small enough to sort gets one task of its own depth, which needs no work.
    """
    parts = in_record_order(bucket)
    if _sorting_bytes(parts) <= BUCKET_BYTES or sum(part.records for part in parts) < 2:
        return [BucketTask(tuple(parts), parts[0].depth)]
    depth = (parts[0].depth or 0) + bits_for(_sorting_bytes(parts))
    edges, size = [0], 0
    for number, part in enumerate(parts):
        if size and size + _sorting_bytes([part]) > BUCKET_BYTES // 2:
            edges.append(number)
            size = 0
        size += _sorting_bytes([part])
    return [BucketTask(tuple(parts[a:b]), depth) for a, b in pairwise([*edges, len(parts)])]


def plan_sort(bucket: Iterable[RunPart]) -> BucketTask:
    return BucketTask(tuple(in_record_order(bucket)), None)


def run_task(task: BucketTask, runs: RunFolder) -> Run:
    """Spreads or sorts the task's records into a new Run."""

    def write(out: Writer) -> Run:
        block, keys = runs.load(task.parts)
        writer = RunWriter(out, task.name, task.depth)
        split = task.parts[0].split
        if task.depth is not None:
            writer.add(split, block, keys)
            return writer.finish()
        order = np.argsort(keys, kind="stable")
        offsets = np.concatenate([[0], np.cumsum(np.diff(block.offsets)[order])])
        for rows in record_chunks(offsets, 0, len(order), CHUNK_BYTES):
            writer.add(split, block.take(order[rows]))
        return writer.finish()

    return runs.make(task.name, write)
