"""The workers, folders and checks that every section uses. A wrong output gives no time."""

import os
import shutil
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import records
from benchmarks.fingerprint import Fingerprint, fingerprint, require, require_same
from benchmarks.inputs import Input, Inputs
from benchmarks.results import Runs
from benchmarks.workers import Call, Worker, cores

Contender = tuple[int, Callable[[], float]]  # its rows, and one checked run that gives seconds


def check(folder: Path, source: Input) -> None:
    found = fingerprint(records.batches(folder, source.schema))
    require_same(found, source.fingerprint, f"the output made from {source.path.name}")


class Bench:
    def __init__(self, inputs: Inputs, outputs: Path, peer_python: Path, repeats: int) -> None:
        self.inputs, self.outputs, self.repeats = inputs, outputs, repeats
        self.peer_python = str(peer_python)
        self._workers: dict[tuple[str, int | None], Worker] = {}

    def ours(self, one_core: bool = False) -> Worker:
        if one_core:
            return self._worker(sys.executable, cores()[0])
        is_new = (sys.executable, None) not in self._workers
        worker = self._worker(sys.executable, None)
        if is_new:
            worker.call("ours.warm_up", self.outputs)
        return worker

    def peer(self, one_core: bool = True) -> Worker:
        return self._worker(self.peer_python, cores()[0] if one_core else None)

    def on_every_core(self, name: str, *arguments: Any, **options: Any) -> list[Call]:
        """Run a peer's process on each core, and tell each which part of how many is its own."""
        workers = [self._worker(self.peer_python, core) for core in cores()]
        for part, worker in enumerate(workers):
            worker.start(name, *arguments, part=part, parts=len(workers), **options)
        return [worker.finish() for worker in workers]

    @contextmanager
    def fresh(self) -> Iterator[Worker]:
        """Start a new process, whose peak memory is therefore one job's."""
        with closing(Worker([sys.executable])) as worker:
            worker.call("ours.warm_up", self.outputs)
            yield worker

    def close(self) -> None:
        while self._workers:
            self._workers.popitem()[1].close()

    @contextmanager
    def output(self, name: str = "output") -> Iterator[Path]:
        folder = self.outputs / name
        folder.mkdir()
        os.sync()  # or this contender would wait for the last one's writes
        try:
            yield folder
        finally:
            shutil.rmtree(folder)

    @contextmanager
    def dataset(self, source: Input) -> Iterator[Path]:
        """Convert an input into a dataset for tfshard's readers."""
        with self.output(f"{source.path.name}.dataset") as folder:
            self.ours().call("ours.convert", source.path, folder, tensor=source.workload.tensors)
            yield folder

    def write(self, worker: Worker, name: str, source: Input, **options: Any) -> Call:
        """Run and check a contender that takes an input and an output folder."""
        with self.output() as folder:
            call = worker.call(name, source.path, folder, **options)
            check(folder, source)
            return call._replace(value=records.size_of(folder))

    def writer(self, worker: Worker, name: str, source: Input, **options: Any) -> Contender:
        return source.rows, lambda: self.write(worker, name, source, **options).seconds

    def reader(
        self,
        worker: Worker,
        name: str,
        arguments: Sequence[Any],
        rows: int,
        expected: Fingerprint,
        any_order: bool = False,
        cpu_time: bool = False,
    ) -> Contender:
        """Warm a reader up and check its values. Return a contender whose passes count rows."""
        found = worker.call("passes.digest", name, arguments, any_order).value
        require_same(found, expected, name)

        def timed() -> float:
            call = worker.call("passes.count", name, arguments)
            require(call.value == rows, f"{name} gave {call.value:,} of {rows:,} rows")
            return call.cpu_seconds if cpu_time else call.seconds

        return rows, timed

    def race(self, contenders: Mapping[str, Contender], warm_bytes: int = 0) -> list[Runs]:
        """Time the contenders in turn, so that a slow spell of the machine falls on all of them.

        A virtual machine may give idle memory back to its host, and then pays to touch it again.
        So that the order decides nothing, `warm_bytes` are touched and freed before each run.
        """

        def warmed(run: Callable[[], float]) -> float:
            np.ones(self.inputs.scaled(warm_bytes), np.uint8)
            return run()

        rounds = [[warmed(run) for _, run in contenders.values()] for _ in range(self.repeats)]
        return [
            Runs(who, rows, tuple(times[place] for times in rounds))
            for place, (who, (rows, _)) in enumerate(contenders.items())
        ]

    def _worker(self, python: str, core: int | None) -> Worker:
        if (python, core) not in self._workers:
            self._workers[python, core] = Worker([python], core)
        return self._workers[python, core]
