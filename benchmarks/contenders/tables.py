"""Reading a database, and counting the bytes that a job reads or writes."""

import re
from pathlib import Path
from typing import Any

import tfshard
from benchmarks.fingerprint import Fingerprint, fingerprint_by_id
from tfshard.storage import Store


def adbc_fetch(url: str, table: str) -> int:
    """Fetch all rows as Arrow, and keep none."""
    from adbc_driver_postgresql import dbapi

    with dbapi.connect(url) as connection, connection.cursor() as cursor:
        cursor.execute(f"SELECT * FROM {table}")
        return sum(map(len, cursor.fetch_record_batch()))


def bytes_read(source: Path, **options: Any) -> tuple[int, Fingerprint]:
    """Return how much a conversion reads, and its rows. It writes to memory, to read only input."""
    output, store, before = "memory://benchmark", Store(), _so_far("rchar")
    tfshard.convert(source, output, **options)
    count = _so_far("rchar") - before
    with tfshard.open(output) as dataset:
        found = fingerprint_by_id(dataset.arrow_batches())
    store.delete([file.url for file in store.walk(output)])
    return count, found


def bytes_written(function: str, *arguments: Any, **options: Any) -> int:
    """Run one of tfshard's functions, and return how much all threads wrote meanwhile."""
    before = _so_far("wchar")
    getattr(tfshard, function)(*arguments, **options)
    return _so_far("wchar") - before


def _so_far(counter: str) -> int:
    return int(re.findall(rf"{counter}: (\d+)", Path("/proc/self/io").read_text())[0])
