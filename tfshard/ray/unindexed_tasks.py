"""Scans unindexed files in Ray tasks, and cuts them where the scan saw records begin."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

import pyarrow as pa
import ray

from tfshard.codec import Block, Codec
from tfshard.format.manifest import Compression
from tfshard.ray.tasks import Task, bounded_ranges
from tfshard.reader.unindexed_records import warn_each
from tfshard.schemas import Schema
from tfshard.schemas.observation import Observation
from tfshard.storage import FileInfo, Store
from tfshard.storage.urls import display_url
from tfshard.tfrecord.discover import find_shards
from tfshard.tfrecord.scan import FileScan
from tfshard.tfrecord.stream import read_blocks
from tfshard.tfrecord.tfds.declared_types import infer_declared
from tfshard.tfrecord.tfds.folder import check_count


@dataclass(frozen=True)
class MarkedFile:
    """A scanned file, or a range of it, with the places at which a task may start."""

    file: FileInfo
    compression: Compression
    marks: list[tuple[int, int]]  # a record's number and offset, for some records and for the end


class RemoteScan:
    """Starts a Ray task for each file of a path. All splits decide the schema, as for `open`."""

    def __init__(self, store: Store, url: str, part_bytes: int) -> None:
        self._found, scan = find_shards(store, url), ray.remote(_scan)
        self._pending = [scan.remote(store, file, part_bytes) for file in self._found.files]

    def result(self, split: str, columns: list[str] | None) -> tuple[list[MarkedFile], Schema]:
        """Waits for the tasks. Returns the files of `split`, and the schema that they store."""
        found, scans = self._found, ray.get(self._pending)
        for one, seen in scans:
            check_count(found.tfds, one.file.url, seen.records)
        parts = [(display_url(one.file.url), seen) for one, seen in scans]
        inference = infer_declared(found.described_by, parts, columns=columns)
        schema = inference.decodable_schema()
        warn_each(inference.notes)
        return [f for (f, _), of in zip(scans, found.splits, strict=True) if of == split], schema


def _scan(store: Store, info: FileInfo, size: int) -> tuple[MarkedFile, Observation]:
    marks = [(0, 0)]

    def mark(block: Block) -> None:
        marks.append((marks[-1][0] + len(block), marks[-1][1] + block.nbytes))

    with store.open(info) as file:
        scan = FileScan(file, block_bytes=size)
        observation = scan.observe(mark)
    return MarkedFile(info, scan.compression, marks), observation


class UnindexedTasks:
    """Plans tasks that each read a range of one file's bytes, or all of a compressed file."""

    def __init__(
        self, store: Store, files: list[MarkedFile], schema: Schema, part_bytes: int
    ) -> None:
        self._files = files
        self._read = partial(_read_bytes, store, schema, part_bytes)
        self.bytes = sum(file.marks[-1][1] for file in files)

    def tasks(self, size: int) -> Iterator[Task]:
        for file in self._files:
            first, *marks = file.marks
            for at, mark in enumerate(marks, 1):
                is_full = at < len(marks) and marks[at][1] - first[1] > size
                if at == len(marks) or (is_full and file.compression == "none"):
                    part = replace(file, marks=[first, mark])
                    yield Task(mark[0] - first[0], mark[1] - first[1], partial(self._read, part))
                    first = mark


def _read_bytes(
    store: Store, schema: Schema, size: int, part: MarkedFile
) -> Iterator[pa.RecordBatch]:
    (record, start), (_, end) = part.marks
    codec, stop = Codec(schema), end if part.compression == "none" else None
    with store.open(part.file) as file:
        for block in read_blocks(
            file, part.compression, start=start, stop=stop, first_record=record, block_bytes=size
        ):
            yield from (
                codec.decode(block.slice(*part)) for part in bounded_ranges(block, schema, size)
            )
