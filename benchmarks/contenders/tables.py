"""Reading a database, and counting the bytes that a conversion reads."""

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
    output, store, before = "memory://benchmark", Store(), _read_so_far()
    tfshard.convert(source, output, **options)
    count = _read_so_far() - before
    with tfshard.open(output) as dataset:
        found = fingerprint_by_id(dataset.arrow_batches())
    store.delete([file.url for file in store.walk(output)])
    return count, found


def _read_so_far() -> int:
    return int(re.findall(r"rchar: (\d+)", Path("/proc/self/io").read_text())[0])
