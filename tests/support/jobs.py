"""Running conversions in tests, and looking at what they leave."""

import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import tfshard
from support.warm_command import warm_command
from tfshard.format.manifest import decode_manifest


def table(count, start=0):
    """Rows of differing sizes, numbered in `id`."""
    ids = np.arange(start, start + count)
    return pa.table({"id": ids, "text": pa.array(["x" * (i * 7 % 50) for i in ids], pa.string())})


def parquet(path, data, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(data if isinstance(data, pa.Table) else pa.table(data), path, **options)
    return path


def text_file(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content)
    return path


def columns(folder, split=None):
    return tfshard.open(folder, split).to_arrow().to_pydict()


def by_split(folder, column="id"):
    """One column's values in each split."""
    return {split: columns(folder, split)[column] for split in manifest_of(folder).splits}


def shard_bytes(folder, manifest):
    return [(Path(folder) / shard.path).read_bytes() for shard in manifest.shards]


def files_in(folder):
    found = (path for path in Path(folder).rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in found}


def manifest_of(folder):
    return decode_manifest(Path(folder, "_manifest.json").read_bytes(), str(folder))


def small_pieces(monkeypatch, size=2000):
    """Makes even a small input into many Segments."""
    monkeypatch.setattr("tfshard.job.start.partition_bytes_for", lambda total: size)


def cli(*arguments, **options):
    """Runs the command in a process of its own, which may have Beam imported already."""
    if options.keys() - {"cwd", "input"}:
        return cold_cli(*arguments, **options)
    return _completed([*warm_command(), *map(str, arguments)], options)


def cold_cli(*arguments, **options):
    """Runs the command in a new interpreter."""
    return _completed([sys.executable, "-P", "-m", "tfshard", *map(str, arguments)], options)


def _completed(command, options):
    return subprocess.run(command, capture_output=True, text=True, timeout=300, **options)


def python(code, *arguments, **options):
    """Returns what the code prints. Code that hangs fails, with the stack of each thread."""
    command = [sys.executable, "-P", "-X", "faulthandler", "-c", code, *map(str, arguments)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, **pipes, **options) as process:
        try:
            printed, errors = process.communicate(timeout=240)
        except subprocess.TimeoutExpired:
            process.send_signal(signal.SIGABRT)
            printed, errors = process.communicate(timeout=30)
        finally:
            process.kill()
    assert process.returncode == 0, errors
    return printed
