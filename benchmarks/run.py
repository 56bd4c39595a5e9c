"""Runs sections, and saves each as it ends."""

import sys
import time
import traceback
from collections.abc import Callable, Iterator
from pathlib import Path

from benchmarks import report, results
from benchmarks.bench import Bench
from benchmarks.results import Figure, Section, Setting
from benchmarks.sections import SECTIONS, need_peers

_OURS = ("tfshard", "pyarrow", "apache-beam", "numpy")
_PEERS = ("tensorflow", "tfx-bsl", "pyarrow", "apache-beam", "pandas", "protobuf", "ray")
_PEERS_FOR_READING = (
    "array-record",
    "tfrecord",
    "torch",
    "webdataset",
    "litdata",
    "tensorflow-datasets",
)


def measure(
    bench: Bench, title: str, section: Callable[[Bench], Iterator[Figure]], setting: Setting
) -> Section:
    """Run one section. If it fails, keep the figures that came before."""
    figures, failure, start = [], None, time.perf_counter()
    try:
        for figure in section(bench):
            figures.append(figure)
    except Exception as error:
        traceback.print_exc()
        failure = type(error).__name__
        bench.close()  # a worker may be dead, or owe an answer
    return Section(title, setting, tuple(figures), time.perf_counter() - start, failure)


def run(bench: Bench, names: list[str], path: Path) -> list[str]:
    """Run and save these sections, and return the names of those that failed."""
    peers = ""
    if need_peers(names):
        peers = bench.peer().call("versions.of", *_PEERS, *_PEERS_FOR_READING).value
    setting = Setting(
        results.hardware(),
        bench.ours(one_core=True).call("versions.of", *_OURS).value,
        peers,
        bench.inputs.scale,
        bench.repeats,
    )
    failed = []
    for name in names:
        print(f"Running {name}...", file=sys.stderr, flush=True)
        section = measure(bench, *SECTIONS[name], setting)
        results.save(path, name, section)
        print(f"\n{section.title} ({section.seconds:.0f} s)\n{report.table(section)}\n", flush=True)
        if section.failure:
            failed.append(name)
    return failed
