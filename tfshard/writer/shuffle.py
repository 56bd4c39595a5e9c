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

from tfshard.storage import Writer
from tfshard.writer.keys import Keys, mix
from tfshard.writer.runs import CHUNK_BYTES, Part, Run, RunFolder, RunWriter, chunks

BUCKET_BYTES = 128 << 20  # the most that one worker sorts in memory
_MOST_BITS = 8  # a round makes up to 256 buckets, so that their pieces stay large
_PER_RECORD = 48  # bytes of keys, offsets and order that a record costs while it is sorted
ROUNDS = 2  # after the one that encoding does; together they reach 2**24 buckets


def shuffle_keys(places: Keys, seed: int) -> Keys:
    salt = mix(np.array([seed], np.uint64) + np.uint64(0x9E3779B97F4A7C15))
    return mix(mix(places ^ salt) + salt)


def bits_for(size: int) -> int:
    """Key bits that cut `size` bytes into buckets with room to spare."""
    return min(_MOST_BITS, math.ceil(math.log2(max(1.0, 1.5 * size / BUCKET_BYTES))))


@dataclass(frozen=True)
class Task:
    """Parts of one bucket, to be cut into buckets of `depth` bits, or sorted."""

    parts: tuple[Part, ...]
    depth: int | None

    @property
    def name(self) -> str:
        first = self.parts[0]
        digest = hashlib.sha256(msgspec.msgpack.encode(self.parts)).hexdigest()[:16]
        start = first.bucket << (64 - (first.depth or 0))
        # Sorted Runs are in record order when sorted by name.
        return f"{'sorted' if self.depth is None else 'spread'}-{start:016x}-{digest}"


def bucket_of(part: Part) -> str:
    return f"{part.split}/{part.depth}/{part.bucket}"


def _cost(parts: Iterable[Part]) -> int:
    return sum(part.size + _PER_RECORD * part.records for part in parts)


def _in_order(parts: Iterable[Part]) -> list[Part]:
    return sorted(parts, key=lambda part: (part.run, part.start))


def plan_round(bucket: Iterable[Part]) -> list[Task]:
    """Tasks that spread a bucket which is too large. Any other keeps its depth, and is left."""
    parts = _in_order(bucket)
    if _cost(parts) <= BUCKET_BYTES or sum(part.records for part in parts) < 2:
        return [Task(tuple(parts), parts[0].depth)]
    depth = (parts[0].depth or 0) + bits_for(_cost(parts))
    edges, size = [0], 0
    for number, part in enumerate(parts):
        if size and size + _cost([part]) > BUCKET_BYTES // 2:
            edges.append(number)
            size = 0
        size += _cost([part])
    return [Task(tuple(parts[a:b]), depth) for a, b in pairwise([*edges, len(parts)])]


def plan_sort(bucket: Iterable[Part]) -> Task:
    return Task(tuple(_in_order(bucket)), None)


def run_task(task: Task, runs: RunFolder) -> Run:
    def write(out: Writer) -> Run:
        block, keys = runs.load(task.parts)
        writer = RunWriter(out, task.name, task.depth)
        split = task.parts[0].split
        if task.depth is not None:
            writer.add(split, block, keys)
            return writer.finish()
        order = np.argsort(keys, kind="stable")
        offsets = np.concatenate([[0], np.cumsum(np.diff(block.offsets)[order])])
        for rows in chunks(offsets, 0, len(order), CHUNK_BYTES):
            writer.add(split, block.take(order[rows]))
        return writer.finish()

    return runs.make(task.name, write)
