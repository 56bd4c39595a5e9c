"""What it costs to keep a dataset of a hundred days current, beside converting them all."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

from benchmarks import records
from benchmarks.bench import Bench
from benchmarks.daily_exports import DailyExports
from benchmarks.fingerprint import require
from benchmarks.results import Figure, Runs
from benchmarks.sections.conversion import WARM_BYTES

TIME = "Time, as a share of the full conversion's"
WRITTEN = "Bytes written, as a share of the full conversion's"
WRITTEN_OF_SIZE = "Bytes written, as a share of the dataset's size"

FULL = "full conversion"
FIRST_SYNC = "first sync"
CORRECTION = "one day corrected"
FIRST_CORRECTION = "one day corrected, after a plain conversion"
LARGE_CORRECTION = "one day corrected, in shards of 128 MB"
NO_CHANGE = "nothing changed"
DELETE = "one user deleted"
COMPACTION = "all compacted to 128 MB"

_MEAN_DAY_ROWS = 40_000
_RECORD_BYTES = 870
# A round each. A day that was corrected has shards of its own, and would be cheaper a second time.
_CORRECTED_DAYS = (50, 40, 60)
_TARGETS = {(TIME, CORRECTION): 10, (WRITTEN, CORRECTION): 3}


class _Cost(NamedTuple):
    rows: int
    seconds: float
    written_bytes: int


class _Jobs:
    """Runs jobs on the exports, checks the dataset after each, and keeps their costs by name."""

    def __init__(self, bench: Bench, exports: DailyExports) -> None:
        self.bench, self.exports = bench, exports
        self.costs: dict[str, list[_Cost]] = {}

    @contextmanager
    def dataset(self, name: str, **options: Any) -> Iterator[Path]:
        """Convert all days into a new folder."""
        self.exports.expect_fresh_dataset()
        with self.bench.output() as folder:
            self.run(name, self.exports.rows, folder, "convert", self.exports.folder, **options)
            yield folder

    def correct(self, name: str, folder: Path, day: int, **options: Any) -> None:
        self.exports.correct(day)
        rows = self.exports.day_rows[day]
        self.run(name, rows, folder, "convert", self.exports.folder, sync=True, **options)

    def run(
        self, name: str, rows: int, folder: Path, function: str, *inputs: Path, **options: Any
    ) -> None:
        before = _versions(folder)
        _drop_from_page_cache(folder)
        self.bench.warm(WARM_BYTES)
        call = self.bench.ours().call("tables.bytes_written", function, *inputs, folder, **options)
        after = _versions(folder)
        new = {path for path in after if after[path] != before.get(path)}
        require(bool(new) != (name == NO_CHANGE), f"{name}: {len(new)} new shards")
        # The count would miss a write that is no system call, as through a mapped file.
        require(call.value >= sum(path.stat().st_size for path in new), "writes went uncounted")
        self.exports.check(folder, unchanged=after.keys() - new)
        self.costs.setdefault(name, []).append(_Cost(rows, call.seconds, call.value))


def _versions(folder: Path) -> dict[Path, int]:
    return {path: path.stat().st_mtime_ns for path in records.files_in(folder)}


def _drop_from_page_cache(folder: Path) -> None:
    """The checks have read the shards, which a nightly job would not find in memory."""
    os.sync()
    for path in records.files_in(folder):
        with path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def _import_all_jobs(bench: Bench) -> None:
    """Run each kind of job on a few rows, since tfshard imports lazily."""
    with bench.output("tiny") as folder:
        jobs = _Jobs(bench, DailyExports(folder, 40, days=3))
        with jobs.dataset(FULL, num_shards=2) as dataset:
            jobs.correct(CORRECTION, dataset, 1)
            _delete_and_compact(jobs, dataset, 0)


def _delete_and_compact(jobs: _Jobs, folder: Path, day: int) -> None:
    user = jobs.exports.expect_user_deleted(day)
    jobs.run(DELETE, jobs.exports.rows, folder, "delete", where=f"user = {user}")
    jobs.run(COMPACTION, jobs.exports.rows, folder, "compact", shard_size="128MB")


def sync(bench: Bench) -> Iterator[Figure]:
    mean_rows = max(bench.inputs.scaled(_MEAN_DAY_ROWS), 100)
    day_sized = {"shard_size": mean_rows * _RECORD_BYTES}
    _import_all_jobs(bench)
    with bench.output("exports") as exports:
        jobs = _Jobs(bench, DailyExports(exports, mean_rows))
        for day in _CORRECTED_DAYS[: bench.repeats]:
            with jobs.dataset(FULL, **day_sized) as folder:
                dataset_bytes = records.size_of(folder)
                jobs.correct(FIRST_CORRECTION, folder, day + 5, **day_sized)
                jobs.correct(CORRECTION, folder, day, **day_sized)
                jobs.run(NO_CHANGE, 0, folder, "convert", exports, sync=True, **day_sized)
        with jobs.dataset("first sync, into shards of 128 MB", sync=True) as folder:
            jobs.correct(LARGE_CORRECTION, folder, _CORRECTED_DAYS[0])
        with jobs.dataset(FIRST_SYNC, sync=True, **day_sized) as folder:
            _delete_and_compact(jobs, folder, _CORRECTED_DAYS[0])
    yield from _figures(jobs.costs, dataset_bytes, bench.repeats)


def _figures(costs: dict[str, list[_Cost]], dataset_bytes: int, repeats: int) -> Iterator[Figure]:
    def runs(name: str) -> Runs:
        rows = round(median(cost.rows for cost in costs[name]))
        seconds = tuple(cost.seconds for cost in costs[name])
        return Runs(name, rows, seconds, len(seconds) < repeats)

    def share(measure: str, name: str, ratio: float, *sides: Runs) -> Figure:
        most = _TARGETS.get((measure, name))
        return Figure(measure, name, 100 * ratio, "%", most=most, runs=sides)

    full, full_bytes = runs(FULL), min(cost.written_bytes for cost in costs[FULL])
    yield Figure("The dataset's size", FULL, dataset_bytes / 1e6, "MB")
    yield share(WRITTEN_OF_SIZE, FULL, full_bytes / dataset_bytes)
    corrections = (CORRECTION, FIRST_CORRECTION, LARGE_CORRECTION)
    for name in (*corrections, NO_CHANGE, FIRST_SYNC, DELETE, COMPACTION):
        written = max(cost.written_bytes for cost in costs[name])
        yield share(WRITTEN, name, written / full_bytes)
        yield share(TIME, name, runs(name).median / full.median, runs(name), full)
        if name in corrections:
            yield share(WRITTEN_OF_SIZE, name, written / dataset_bytes)
