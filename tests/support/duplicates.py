"""Inputs with repeated keys, for the tests of --dedup."""

from pathlib import Path

import pyarrow as pa

from support.jobs import parquet, small_pieces


def keyed(path, keys, start=0):
    """Writes a row for each key. Its `id` tells which of the equal ones was kept."""
    ids = range(start, start + len(keys))
    data = {"id": ids, "key": keys, "tokens": [[at + 1] * (at % 3 + 1) for at in ids]}
    return parquet(Path(path), pa.table(data), row_group_size=25)


def firsts(keys):
    """The position of each value's first."""
    return sorted({repr(key): at for at, key in reversed(list(enumerate(keys)))}.values())


def small_search(monkeypatch, piece=1500):
    """Gives a few rows several segments, chunks, parts, reads and buckets."""
    small_pieces(monkeypatch, piece)
    monkeypatch.setattr("tfshard.job.dedup.chunks.CHUNK_KEYS", 20)
    monkeypatch.setattr("tfshard.job.dedup.chunks._LEAST_BUCKET_KEYS", 12)
    monkeypatch.setattr("tfshard.job.dedup.search.MOST_BUCKET_KEYS", 30)
    monkeypatch.setattr("tfshard.writer.runs._PART_BYTES", 700)
    monkeypatch.setattr("tfshard.writer.runs.CHUNK_BYTES", 300)
