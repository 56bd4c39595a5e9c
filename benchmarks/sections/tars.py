"""WebDataset archives to a dataset."""

import io
import tarfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import pyarrow as pa
from numpy.random import Generator

from benchmarks import records
from benchmarks.bench import Bench, Contender
from benchmarks.fingerprint import fingerprint, require_same
from benchmarks.inputs import Input, Inputs, Tables
from benchmarks.results import Figure, slowdown, speedup
from benchmarks.sections.conversion import OVER_FLOOR, WARM_BYTES, for_every_core
from benchmarks.workers import Call
from benchmarks.workloads import Columns, Workload, noise

_SCHEMA = pa.schema(
    {"__key__": pa.string(), "cls": pa.int64(), "jpg": pa.binary(), "json": pa.string()}
)


def _samples(least: int, most: int, random: Generator, rows: int) -> Columns:
    sides = random.integers(200, 800, (rows, 2)).tolist()
    return {
        "cls": random.integers(1000, size=rows),
        "jpg": noise(random, rows, least, most),
        "json": [f'{{"width": {width}, "height": {height}}}' for width, height in sides],
    }


# A group is one archive.
LARGE = Workload("100 kB samples", partial(_samples, 20_000, 180_000), 1_250, 8)
SMALL = Workload("2 kB samples", partial(_samples, 1_000, 3_000), 12_500, 8)
# In a job of two seconds, a quarter of the time is spent before the first byte is written.
LONG = Workload("4 GB of 100 kB samples", LARGE.columns, 5_000, 8)
# Each with its target.
CASES = ((LONG, "tar", 2), (LARGE, "tar", 2), (SMALL, "tar", None), (LARGE, "tgz", None))


def _archive_each(extension: str, folder: Path, tables: Tables) -> Tables:
    """Write what WebDataset's TarWriter does, which has a pax header for each member's time."""
    folder.mkdir()
    options = {"mode": "w:gz", "compresslevel": 1} if extension == "tgz" else {"mode": "w"}
    for number, table in enumerate(tables):
        keys = [f"{id:08}" for id in table["id"].to_pylist()]
        table = table.drop_columns("id")
        with tarfile.open(folder / f"shard-{number:05}.{extension}", **options) as archive:
            for key, sample in zip(keys, table.to_pylist(), strict=True):
                for field, value in sample.items():
                    content = value if isinstance(value, bytes) else str(value).encode()
                    member = tarfile.TarInfo(f"{key}.{field}")
                    member.size, member.mtime = len(content), 1_700_000_000.5
                    archive.addfile(member, io.BytesIO(content))
        yield table.append_column("__key__", pa.array(keys))


def archives(inputs: Inputs, workload: Workload, extension: str) -> Input:
    groups, rows = for_every_core(workload.groups), inputs.scaled(workload.group_rows)
    write = partial(_archive_each, extension)
    return inputs.kept(workload, groups, rows, f"{extension}-files", write)


def with_floor(bench: Bench, source: Input) -> dict[str, Contender]:
    for path in source.path.iterdir():
        path.read_bytes()  # or the first run alone might have to go to the disk
    calls: list[Call] = []
    return {
        "tfshard": bench.writer(bench.ours(), "ours.convert", source, calls),
        "floor": bench.floor("floor.tar_files", source, calls, rows=source.rows),
    }


def _with_webdataset(bench: Bench, source: Input) -> float:
    with bench.output() as folder:
        calls = bench.on_every_core("tar_to_tfrecord.convert", source.path, folder)
        found = fingerprint(records.batches(folder, _SCHEMA))
    require_same(found, source.fingerprint, f"the output made from {source.path.name}")
    return max(call.seconds for call in calls)


def webdataset(bench: Bench) -> Iterator[Figure]:
    for workload, extension, target in CASES:
        source, name = archives(bench.inputs, workload, extension), f"{workload.name}, .{extension}"
        library = {"webdataset": (source.rows, partial(_with_webdataset, bench, source))}
        ours, floor, peer = bench.race(with_floor(bench, source) | library, WARM_BYTES)
        yield slowdown(OVER_FLOOR, name, ours, floor, target)
        yield speedup("Convert, over webdataset + TFRecordWriter", name, ours, peer)
