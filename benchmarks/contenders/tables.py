"""Reading a database, and counting the bytes that a conversion reads."""

import re
from pathlib import Path
from typing import Any

import tfshard


def adbc_fetch(url: str, table: str) -> int:
    """Fetch all rows as Arrow, and keep none."""
    from adbc_driver_postgresql import dbapi

    with dbapi.connect(url) as connection, connection.cursor() as cursor:
        cursor.execute(f"SELECT * FROM {table}")
        return sum(map(len, cursor.fetch_record_batch()))


def bytes_read(source: Path, output: Path, **options: Any) -> int:
    """Convert in one pass, so that no record is read back. Return what the process has read."""
    before = _read_so_far()
    tfshard.convert(source, output, one_pass=True, **options)
    return _read_so_far() - before


def _read_so_far() -> int:
    return int(re.findall(r"rchar: (\d+)", Path("/proc/self/io").read_text())[0])
