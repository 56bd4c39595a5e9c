"""Reads many files on several threads, and reports their bytes as one progress."""

import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

from tfshard.cores import core_count
from tfshard.storage import File, FileInfo, Store, is_local
from tfshard.storage.urls import display_url
from tfshard.storage.waiting import reading_pool, result_of
from tfshard.tfrecord.watched_file import WatchedFile

Progress = Callable[[int, int], None]  # is given the bytes done, and their total
Advance = Callable[[int], None]  # is given how many more bytes are done
Item = TypeVar("Item")
Result = TypeVar("Result")

LOCAL_THREADS = min(8, core_count())
_REMOTE_THREADS = 8
_REPORT_SECONDS = 10


def map_with_progress(
    work: Callable[[Item, Advance], Result],
    items: Sequence[Item],
    sizes: Sequence[int],
    threads: int,
    progress: Progress | None,
) -> Iterator[Result]:
    """Yields the results in order. Each item counts for exactly its size, whatever it reports."""
    total, done = sum(sizes), 0
    lock, stopping = threading.Lock(), threading.Event()

    def run(item: Item, left: int) -> Result:
        def advance(size: int) -> None:
            nonlocal done, left
            if stopping.is_set():
                raise InterruptedError  # so that an error or Ctrl-C does not wait for a large file
            size = min(size, left)
            with lock:
                done, left = done + size, left - size
                if progress:
                    progress(done, total)

        result = work(item, advance)
        advance(left)
        return result

    with reading_pool(threads) as pool:
        try:
            pending = deque(pool.submit(run, *pair) for pair in zip(items, sizes, strict=True))
            while pending:
                yield result_of(pending.popleft())
        finally:
            stopping.set()


def map_files(
    work: Callable[[File], Result],
    store: Store,
    files: Sequence[FileInfo],
    progress: Progress | None,
) -> Iterator[Result]:
    """Opens each file for `work`, and yields the results in order. What it reads is progress."""

    def run(info: FileInfo, advance: Advance) -> Result:
        with store.open(info) as file:
            return work(WatchedFile(file, lambda data: advance(len(data))))

    threads = LOCAL_THREADS if all(is_local(f.url) for f in files[:1]) else _REMOTE_THREADS
    return map_with_progress(run, files, [file.size for file in files], threads, progress)


def occasional_progress(url: str) -> Progress:
    """Returns a Progress that prints a line now and then, so that a short scan prints nothing."""
    last = time.monotonic()

    def report(done: int, total: int) -> None:
        nonlocal last
        if time.monotonic() - last >= _REPORT_SECONDS and done < total:
            last = time.monotonic()
            print(f"Scanning {display_url(url)}: {done / total:.0%}", file=sys.stderr)

    return report
