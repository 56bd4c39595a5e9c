"""Shares out the packing of staged documents, in tasks of whole records."""

import hashlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import groupby

import msgspec
import numpy as np

from tfshard.codec import Codec
from tfshard.codec.buffers import Offsets, offsets_from
from tfshard.job.packing.documents import Documents, widths_and_bounds
from tfshard.job.packing.records import Packing
from tfshard.schemas.statistics_sum import StatisticsSum
from tfshard.storage import Writer
from tfshard.writer.runs import Run, RunFolder, RunPart, RunWriter, in_record_order
from tfshard.writer.summary import SegmentSummary, pack_sums

TASK_VALUES = 1 << 23
_MOST_TASKS = 20_000  # of a split: beyond that the tasks grow, as one worker plans them all


@dataclass(frozen=True)
class PackTask:
    """A range of the values in some consecutive parts of one split."""

    number: int  # among the job's tasks, which are in the order of their records
    parts: tuple[RunPart, ...]
    start: int
    stop: int

    @property
    def name(self) -> str:
        work = msgspec.msgpack.encode((self.parts, self.start, self.stop))
        return f"packed-{self.number:08d}-{hashlib.sha256(work).hexdigest()[:16]}"


def value_bounds(part: RunPart, packing: Packing, runs: RunFolder) -> Offsets:
    """Returns how many of a part's values come before each of its documents, and then all."""
    return widths_and_bounds(runs.offsets(part), packing.dtype)[1]


def plan_tasks(values: Mapping[RunPart, int], packing: Packing) -> list[PackTask]:
    """Cuts each split's values into tasks. The cuts do not depend on how the parts were cut."""
    tasks: list[PackTask] = []
    filled = (part for part, count in values.items() if count)
    by_split = sorted(in_record_order(filled), key=lambda part: part.split)
    for _, same in groupby(by_split, lambda part: part.split):
        parts = tuple(same)
        firsts = offsets_from(np.array([values[part] for part in parts]))
        total = int(firsts[-1])
        step = max(1, max(TASK_VALUES, total // _MOST_TASKS) // packing.length) * packing.length
        for start in range(0, total, step):
            stop = min(start + step, total)
            first, last = firsts.searchsorted(start, "right") - 1, firsts.searchsorted(stop)
            before = int(firsts[first])
            tasks.append(PackTask(len(tasks), parts[first:last], start - before, stop - before))
    return tasks


def run_task(task: PackTask, packing: Packing, runs: RunFolder) -> Run:
    """Returns the Run of the task's packed records. One that is finished is reused."""

    def write(out: Writer) -> Run:
        codec, split = Codec(packing.packed), task.parts[0].split
        writer, total = RunWriter(out, task.name), StatisticsSum.of({})
        for batch in packing.batches(_documents(task, packing, runs)):
            block, statistics = codec.encode_measured(batch)
            writer.add(split, block)
            total += StatisticsSum.of(statistics)
        return writer.finish([SegmentSummary(0, pack_sums({split: total}))])

    return runs.make(task.name, write)


def _documents(task: PackTask, packing: Packing, runs: RunFolder) -> Iterator[Documents]:
    """Streams the task's range, and reads no document that lies outside it."""
    before = 0
    for part in task.parts:
        bounds = before + value_bounds(part, packing, runs)
        first = max(0, int(bounds.searchsorted(task.start, "right")) - 1)
        stop = min(part.records, int(bounds.searchsorted(task.stop)))
        at = int(bounds[first])
        for block in runs.blocks(part, first, stop):
            documents = Documents.of(block, packing.dtype)
            yield documents.between(max(0, task.start - at), task.stop - at)
            at += documents.values
        before = int(bounds[-1])
