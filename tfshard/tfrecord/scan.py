"""Passes over every record of files that have no manifest: to count and type, or to verify."""

import os
import sys
import threading
import time
from collections.abc import Callable, Collection, Container, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from tfshard.codec.buffers import Offsets
from tfshard.codec.observe import observe
from tfshard.format.manifest import Compression
from tfshard.schemas.infer import Inference, infer
from tfshard.schemas.observation import Observation
from tfshard.storage import File, FileInfo, Store, is_local
from tfshard.storage.urls import display_url
from tfshard.tfrecord.stream import compression_of, read_blocks
from tfshard.tfrecord.watched_file import watched

Progress = Callable[[int, int], None]  # the bytes done, and their total
Result = TypeVar("Result")

_REPORT_SECONDS = 10


@dataclass(frozen=True)
class Scanned:
    info: FileInfo
    compression: Compression
    records: int
    offsets: Offsets  # one more than there are records, if they were asked for


def scan_files(
    store: Store,
    files: Sequence[FileInfo],
    indexed: Container[FileInfo],
    columns: Collection[str] | None,
    progress: Progress | None,
) -> tuple[list[Scanned], Inference]:
    """Counts and types the records of all files, and keeps the offsets of those in `indexed`."""

    def scan(file: File, info: FileInfo) -> tuple[Scanned, Observation]:
        compression, observation = compression_of(file), Observation()
        ends = [np.zeros(1, np.int64)]
        for block in read_blocks(file, compression):
            observation += observe(block)
            if info in indexed:
                ends.append(block.offsets[1:] + ends[-1][-1])
        return Scanned(info, compression, observation.records, np.concatenate(ends)), observation

    scanned = []

    def observations() -> Iterator[tuple[str, Observation]]:
        for file, observation in each_file(store, files, scan, progress):
            scanned.append(file)
            yield display_url(file.info.url), observation

    return scanned, infer(observations(), columns=columns)


def each_file(
    store: Store,
    files: Sequence[FileInfo],
    work: Callable[[File, FileInfo], Result],
    progress: Progress | None,
) -> Iterator[Result]:
    """The results in the files' order, worked out on several threads."""
    total, done = sum(file.size for file in files), 0
    lock, stopping = threading.Lock(), threading.Event()

    def advance(size: int) -> None:
        nonlocal done
        if stopping.is_set():
            raise InterruptedError  # so that an error or Ctrl-C does not wait for a large file
        with lock:
            done += size
            if progress:
                progress(done, total)

    def one(info: FileInfo) -> Result:
        left = info.size

        def passed(data: memoryview) -> None:
            nonlocal left
            left -= len(data)
            advance(len(data))

        with store.open(info) as file:
            result = work(watched(file, passed), info)
        advance(left)
        return result

    local = all(is_local(file.url) for file in files[:1])
    with ThreadPoolExecutor(min(8, os.cpu_count() or 1) if local else 8) as pool:
        try:
            yield from pool.map(one, files)
        finally:
            stopping.set()
            pool.shutdown(cancel_futures=True)


def report_slowly(url: str) -> Progress:
    """Progress for a caller who gave none: a line now and then, so a short scan says nothing."""
    last = time.monotonic()

    def report(done: int, total: int) -> None:
        nonlocal last
        if time.monotonic() - last >= _REPORT_SECONDS and done < total:
            last = time.monotonic()
            print(f"Scanning {display_url(url)}: {done / total:.0%}", file=sys.stderr)

    return report
