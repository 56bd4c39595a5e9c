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
from benchmarks.workers import Call, Worker, call_in_parts, cores

Contender = tuple[int, Callable[[], float]]  # its rows, and one checked run that gives seconds

_SECONDS_PER_REPEAT = 6  # a contender that takes longer may be run fewer times
_WITHOUT_NETWORK = ("unshare", "--net", *(["--map-root-user"] if os.getuid() else []))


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
        """Run a contender in parts, with a peer's process on each core."""
        workers = [self._worker(self.peer_python, core) for core in cores()]
        return call_in_parts(workers, name, *arguments, **options)

    def offline_peer(self, core: int | None = None) -> closing[Worker]:
        """Start a peer's process in a new network namespace, which has only loopback."""
        return closing(Worker([*_WITHOUT_NETWORK, self.peer_python], core))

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
        """Run and check a contender that takes an input and an output folder.

        The value of the call is the size of each data file that it wrote.
        """
        with self.output() as folder:
            call = worker.call(name, source.path, folder, **options)
            check(folder, source)
            return call._replace(value=records.sizes_of(folder))

    def writer(
        self,
        worker: Worker,
        name: str,
        source: Input,
        calls: list[Call] | None = None,
        **options: Any,
    ) -> Contender:
        """Return a contender that runs `write`, and adds each of its calls to `calls`."""

        def timed() -> float:
            call = self.write(worker, name, source, **options)
            if calls is not None:
                calls.append(call)
            return call.seconds

        return source.rows, timed

    def floor(self, name: str, source: Input, calls: list[Call], **options: Any) -> Contender:
        """Return a contender that writes as many bytes as the last of a writer's `calls` did."""

        def timed() -> float:
            row_bytes = round(sum(calls[-1].value) / source.rows)
            with self.output() as folder:
                call = self.ours().call(name, source.path, folder, row_bytes, **options)
                size, expected = records.size_of(folder), row_bytes * source.rows
            require(size == expected, f"{name} wrote {size:,} of {expected:,} bytes")
            return call.seconds

        return source.rows, timed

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

    def warm(self, size: int) -> None:
        """Touch and free memory: a virtual machine may have given idle memory back to its host."""
        np.ones(self.inputs.scaled(size), np.uint8)

    def race(self, contenders: Mapping[str, Contender], warm_bytes: int = 0) -> list[Runs]:
        """Time the contenders in turn, so that a slow spell of the machine falls on all of them.

        A contender whose first run is slow takes part in fewer rounds. So that the order decides
        nothing, `warm_bytes` of memory are warmed before each run.
        """

        def warmed(run: Callable[[], float]) -> float:
            self.warm(warm_bytes)
            return run()

        times = {who: [warmed(run)] for who, (_, run) in contenders.items()}
        budget = _SECONDS_PER_REPEAT * self.repeats
        for round_number in range(1, self.repeats):
            for who, (_, run) in contenders.items():
                if round_number * times[who][0] < budget:
                    times[who].append(warmed(run))
        return [
            Runs(who, rows, tuple(times[who]), len(times[who]) < self.repeats)
            for who, (rows, _) in contenders.items()
        ]

    def _worker(self, python: str, core: int | None) -> Worker:
        if (python, core) not in self._workers:
            self._workers[python, core] = Worker([python], core)
        return self._workers[python, core]
