"""TFRecord files that have no manifest, read through indexes that one scan leaves in memory."""

import os
import threading
import warnings
from collections.abc import Collection, Iterator
from contextlib import closing
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise
from typing import Any

import numpy as np

from tfshard.codec import Block
from tfshard.codec.buffers import Offsets, allocate, offsets_from
from tfshard.codec.observe import observe
from tfshard.errors import UsageError, quoted
from tfshard.format.manifest import Compression
from tfshard.reader.extents import Extents
from tfshard.schemas import Schema
from tfshard.schemas.infer import Inference, infer
from tfshard.storage import FileInfo, Store
from tfshard.storage.files import changed
from tfshard.storage.urls import display_url
from tfshard.tfrecord.compressed import Cursor, UnreadableError
from tfshard.tfrecord.discover import Candidates, Found, find_shards
from tfshard.tfrecord.open_files import gather
from tfshard.tfrecord.scan import Progress, Scanned, report_slowly, scan_files
from tfshard.tfrecord.stream import BLOCK_BYTES, Place, read_placed

_OPEN_FILES = 32
_CURSORS = 16
_HEAD_READ_BYTES = 64 << 10
_QUIET_SCAN_BYTES = 64 << 20  # a smaller scan is over before advice would help


def open_unindexed(
    store: Store,
    url: str,
    split: str | None = None,
    columns: Collection[str] | None = None,
    progress: Progress | None = None,
    listed: Candidates | None = None,
) -> "UnindexedRecords":
    """Lists the files, and reads no record yet. A conflict outside `columns` does no harm."""
    found = find_shards(store, url, listed=listed)
    splits = list(dict.fromkeys(found.splits))
    names = ", ".join(map(quoted, splits))
    if split is None and len(splits) > 1:
        raise UsageError(
            f"{display_url(url)} has {len(splits)} splits, going by its files' names: {names}. "
            f"Name one, as in split={quoted(splits[0])} or --split."
        )
    if split is not None and split not in splits:
        raise UsageError(f"{display_url(url)} has no split {quoted(split)}. It has: {names}.")
    _warn(found.notes)
    return UnindexedRecords(store, url, found, split or splits[0], columns, progress)


def _warn(notes: Collection[str]) -> None:
    for note in notes:
        warnings.warn(note, stacklevel=1)


def _index_advice(url: str) -> str:
    return (
        f"{display_url(url)} has no index, so its count and schema take a scan of every record. "
        f"To scan only once, run: tfshard index {display_url(url)}"
    )


@dataclass(frozen=True)
class _Indexes:
    files: list[Scanned]  # of one split
    firsts: Offsets  # the number of each file's first record, and then the count
    inference: Inference


class _Process:
    """Open files and locks: what a fork or a pickle must not inherit."""

    def __init__(self, store: Store) -> None:
        self.id = os.getpid()
        self.open = lru_cache(_OPEN_FILES)(store.open)
        self.scanning, self.inflating = threading.Lock(), threading.Lock()
        self.cursors: dict[FileInfo, Cursor] = {}


class UnindexedRecords:
    """The `Records` of one split. Its schema is that of all splits, as `tfshard index` gives."""

    def __init__(
        self,
        store: Store,
        url: str,
        found: Found,
        split: str,
        columns: Collection[str] | None,
        progress: Progress | None,
    ) -> None:
        self.url, self.split = url, split
        self.progress = progress
        self._store, self._found, self._columns = store, found, columns
        self._indexes: _Indexes | None = None
        self._state: _Process | None = _Process(store)
        self._warned = False

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_state": None, "progress": None}

    @property
    def is_scanned(self) -> bool:
        """Until it is, the schema that `head` gives is from its own records alone."""
        return self._indexes is not None

    @property
    def schema(self) -> Schema:
        return self._scanned().inference.decodable_schema()

    def count(self) -> int:
        return int(self._scanned().firsts[-1])

    def block(self, start: int, stop: int) -> Block:
        blocks = []
        while start < min(stop, self.count()):
            file, record = self._find(start)
            offsets = file.offsets[record : record + stop - start + 1]
            data = allocate(int(offsets[-1] - offsets[0]))
            blocks.append(Block(data, offsets - offsets[0]))
            self._read(file, offsets[:1], offsets[-1:], data, blocks[-1].offsets[:1])
            start += len(offsets) - 1
        return Block.concat(blocks)

    def take(self, numbers: Offsets) -> Block:
        indexes, blocks = self._scanned(), []
        wanted, order = np.unique(numbers, return_inverse=True)
        cuts = np.searchsorted(wanted, indexes.firsts)
        for at in np.flatnonzero(np.diff(cuts)).tolist():
            file = indexes.files[at]
            records = wanted[cuts[at] : cuts[at + 1]] - indexes.firsts[at]
            starts, stops = file.offsets[records], file.offsets[records + 1]
            offsets = offsets_from(stops - starts)
            blocks.append(Block(allocate(int(offsets[-1])), offsets))
            if file.compression != "none" and records[-1] - records[0] >= len(records):
                self._warn_of_streaming(file)
            self._read(file, starts, stops, blocks[-1].data, offsets[:-1])
        return Block.concat(blocks).take(order)

    def head(self, start: int, count: int) -> tuple[Block, Schema]:
        if self.is_scanned:
            return self.block(start, start + count), self.schema
        parts = list(self._leading(start, count))
        observations = [(display_url(place.url), observe(block)) for place, block in parts]
        first_row = parts[0][0].record if parts else 0
        inference = infer(observations, columns=self._columns, first_row=first_row)
        schema = inference.decodable_schema()
        _warn(inference.notes)
        if not set(self._columns or ()) <= set(schema.names):
            schema = self.schema  # only later records can have that column
        return Block.concat(block for _, block in parts), schema

    def spans(self, max_bytes: int) -> list[tuple[int, int]]:
        indexes = self._scanned()
        spans: list[tuple[int, int]] = []
        for file, first in zip(indexes.files, indexes.firsts.tolist(), strict=False):
            size = int(file.offsets[-1])
            marks = np.linspace(0, size, -(-size // max_bytes) + 1)
            spans += pairwise((first + np.unique(np.searchsorted(file.offsets, marks))).tolist())
        return spans

    def extents(self) -> Extents:
        files = self._scanned().files
        plain = all(file.compression == "none" for file in files)
        return Extents.of(((file.records, int(file.offsets[-1])) for file in files), plain)

    def locate(self, number: int) -> str:
        file, record = self._find(number)
        return str(Place(file.info.url, record, int(file.offsets[record]), file.compression))

    def close(self) -> None:
        self._state = None

    def _process(self) -> _Process:
        process = self._state
        if process is None or process.id != os.getpid():
            process = self._state = _Process(self._store)
        return process

    def _scanned(self) -> _Indexes:
        if self._indexes is None:
            with self._process().scanning:
                self._indexes = self._indexes or self._scan()
        return self._indexes

    def _scan(self) -> _Indexes:
        found = self._found
        if sum(file.size for file in found.files) > _QUIET_SCAN_BYTES:
            _warn([_index_advice(self.url)])
        own = {f for f, split in zip(found.files, found.splits, strict=True) if split == self.split}
        progress = self.progress or report_slowly(self.url)
        scanned, inference = scan_files(self._store, found.files, own, self._columns, progress)
        _warn(inference.notes)
        files = [file for file in scanned if file.info in own]
        firsts = offsets_from(np.array([file.records for file in files], np.int64))
        return _Indexes(files, firsts, inference)

    def _find(self, number: int) -> tuple[Scanned, int]:
        indexes = self._scanned()
        at = int(np.searchsorted(indexes.firsts, number, "right")) - 1
        return indexes.files[at], number - int(indexes.firsts[at])

    def _leading(self, skip: int, count: int) -> Iterator[tuple[Place, Block]]:
        """`count` records after the first `skip`, reading little beyond them."""
        size = BLOCK_BYTES if skip + count > 1000 else _HEAD_READ_BYTES
        for info, split in zip(self._found.files, self._found.splits, strict=True):
            if split != self.split or count <= 0:
                continue
            with self._store.open(info) as file, closing(read_placed(file, size=size)) as items:
                for place, block in items:
                    assert isinstance(block, Block)
                    if len(part := block.slice(skip, skip + count)):
                        offset = place.offset + int(block.offsets[skip])
                        yield Place(info.url, place.record + skip, offset), part
                    skip, count = max(0, skip - len(block)), count - len(part)
                    if count <= 0:
                        break

    def _read(
        self, file: Scanned, starts: Offsets, stops: Offsets, out: Any, targets: Offsets
    ) -> None:
        process = self._process()
        opened = process.open(file.info)
        if file.compression == "none":
            gather(opened, starts, stops, out, targets)
            if opened.fileno is not None:  # other reads check the version themselves
                opened.check()
            return
        with process.inflating:
            # Taken away while in use, so that one that fails is never used again.
            cursor = process.cursors.pop(file.info, None)
            if cursor is None or cursor.position > starts[0]:
                if cursor and starts[0]:
                    self._warn_of_streaming(file)
                cursor = Cursor(opened, file.compression)
            try:
                cursor.read(starts, stops, out, targets)
            except UnreadableError:
                raise changed(file.info.url) from None  # it was whole when it was scanned
            process.cursors[file.info] = cursor
            if len(process.cursors) > _CURSORS:
                del process.cursors[next(iter(process.cursors))]

    def _warn_of_streaming(self, file: Scanned) -> None:
        if not self._warned:
            self._warned = True
            warnings.warn(
                f"{display_url(file.info.url)} is compressed without flush points, so reading out "
                "of order inflates it from its start. To make that fast, rewrite the dataset with: "
                f"tfshard convert {display_url(self.url)} -o FOLDER --compression gzip",
                stacklevel=1,
            )


@dataclass(frozen=True)
class DescribedFile:
    url: str
    split: str
    records: int
    bytes: int  # on disk
    compression: Compression


@dataclass(frozen=True)
class Description:
    files: list[DescribedFile]
    schema: Schema  # raw, where there is a conflict
    conflict: str | None  # why the records cannot be decoded without a schema file
    notes: list[str]


def describe(store: Store, url: str, progress: Progress | None = None) -> Description:
    """What a scan of all splits finds."""
    found = find_shards(store, url)
    scanned, inference = scan_files(store, found.files, (), None, progress)
    files = [
        DescribedFile(file.info.url, split, file.records, file.info.size, file.compression)
        for file, split in zip(scanned, found.splits, strict=True)
    ]
    notes = [*found.notes, *inference.notes, _index_advice(url)]
    return Description(files, inference.schema, inference.conflict, notes)
