"""Replaces the paths in a table's columns by the bytes of the files that they name."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import pairwise, starmap

import numpy as np
import pyarrow as pa

from tfshard import storage
from tfshard.codec.local_paths import stat_paths
from tfshard.errors import ChangedError, NotFoundError, RowFault, StorageError, UsageError, quoted
from tfshard.schemas.schema import require_columns
from tfshard.schemas.type_names import type_name
from tfshard.sources.batch_parts import LaterPart, as_part, slice_part
from tfshard.sources.file_contents import read_unlisted
from tfshard.sources.source import Rows
from tfshard.storage import Store
from tfshard.storage.urls import display_url, may_refer_to

_OTHER_SERVERS = ("ftp", "hf", "http", "https", "memory", "sftp", "smb", "ssh", "webhdfs")
_BATCH_BYTES = 16 << 20
_PART_BYTES = 24 << 20
_FIRST_ROWS, _GROWTH, _MOST_ROWS = 8, 4, 1024
# To ask a remote file's size would double the requests, so a read takes a fixed number of them.
_REMOTE_FILES = 64
_NAME_BYTES = 255  # of a local file


def embedded_schema(schema: pa.Schema, columns: Sequence[str]) -> pa.Schema:
    """Returns the schema once these columns of paths hold bytes."""
    require_columns(columns, schema.names, "--embed")
    for name in columns:
        if (type := schema.field(name).type) not in (pa.string(), pa.large_string(), pa.null()):
            raise UsageError(f"--embed: column {quoted(name)} holds {type_name(type)}, not paths.")
        schema = schema.set(schema.get_field_index(name), pa.field(name, pa.large_binary()))
    return schema


def embed(
    batches: Iterable[Rows], columns: Sequence[str], folder: str, store: Store
) -> Iterator[Rows]:
    """Replaces paths by their files' bytes. Relative paths start at `folder`."""
    count = _FIRST_ROWS  # of a batch; each one's bytes set the rows of the next
    done = size = 0  # its rows and bytes so far
    for rows in batches:
        if not isinstance(rows, LaterPart):
            count, done, size = _FIRST_ROWS, 0, 0
        start = 0
        while start < len(rows.batch):
            sliced = slice_part(rows, start, start + count - done)
            for part in _embed_rows(sliced, columns, folder, store):
                yield as_part(part, done > 0)
                done += len(part.batch)
                size += sum(part.batch[name].nbytes for name in columns)
            start += len(sliced.batch)
            if done == count:
                fitting = count * _BATCH_BYTES // max(size, 1)
                count, done, size = max(1, min(fitting, count * _GROWTH, _MOST_ROWS)), 0, 0


def _embed_rows(rows: Rows, columns: Sequence[str], folder: str, store: Store) -> Iterator[Rows]:
    """Yields the rows with their files' bytes, in parts that end once they hold `_PART_BYTES`."""
    paths = [rows.batch[name] for name in columns]
    if rows.matches is not None:  # the files of rows that fail --where are never fetched
        paths = [own.take(pa.array(np.arange(len(own)), mask=~rows.matches)) for own in paths]
    files = [
        _read_paths(own.to_pylist(), name, folder, store)
        for name, own in zip(columns, paths, strict=True)
    ]
    start = 0
    while start < len(rows.batch):
        contents: list[list[bytes | None]] = [[] for _ in columns]
        faults, size = [], 0
        for row, cells in enumerate(zip(*files, strict=True)):
            for column_contents, cell in zip(contents, cells, strict=True):
                if isinstance(cell, RowFault):
                    faults.append(replace(cell, row=row))
                    column_contents.append(None)
                else:
                    column_contents.append(cell)
                    size += len(cell or b"")
            if size >= _PART_BYTES:
                break
        part = slice_part(rows, start, start + len(contents[0]))
        batch, start = part.batch, start + len(part.batch)
        for name in columns:
            position = batch.schema.get_field_index(name)
            batch = batch.set_column(position, name, pa.array(contents.pop(0), pa.large_binary()))
        yield replace(part, batch=batch, faults=[*part.faults, *faults])


def _read_paths(
    paths: list[str | None], column: str, folder: str, store: Store
) -> Iterator[bytes | RowFault | None]:
    """Yields each path's bytes, or what is wrong with it. Files are read only as needed."""
    urls = {}
    for row, path in enumerate(paths):
        if not path:
            continue
        absolute = path.startswith("/") or "://" in path
        url = storage.normalize(path if absolute else storage.join(folder, path))
        if "\0" not in path and may_refer_to(folder, url, _OTHER_SERVERS):
            urls[row] = url
    contents = _read_files(list(urls.values()), store)
    for row, path in enumerate(paths):
        if not path:
            yield None
        elif row not in urls:
            yield RowFault(row, column, f"{quoted(path)} is no path in the table's store")
        elif isinstance(content := next(contents), StorageError):
            yield RowFault(row, column, *_blame_path(content, path, urls[row], store))
        else:
            yield content


def _blame_path(error: StorageError, path: str, url: str, store: Store) -> tuple[str, ...]:
    """Returns a bad row's reason and any advice. Raises the error if the path is not to blame."""
    if isinstance(error, NotFoundError | ChangedError):
        advice = "A relative path starts at the table's folder. Correct the path"
        return f"there is no file {display_url(url)}", advice
    if storage.is_local(url) and max(map(len, os.fsencode(url).split(b"/"))) > _NAME_BYTES:
        return (f"{quoted(path)} is too long for a path",)
    if store.is_folder(url):
        return (f"{display_url(url)} is a folder, not a file",)
    raise error


def _read_files(urls: list[str], store: Store) -> Iterator[bytes | StorageError]:
    """Yields each file's bytes or error, reading about `_BATCH_BYTES` at once."""
    # Python's own calls for each file would keep a job's threads waiting for the GIL.
    found = stat_paths([url if url[0] == "/" else "" for url in urls])
    sizes = [size if size <= _BATCH_BYTES else -1 for size in found.sizes]  # the core copies twice
    edges, total = [0], 0
    for at, (url, known) in enumerate(zip(urls, sizes, strict=True)):
        size = known if known >= 0 else _likely_size(url)
        if at > edges[-1] and total + size > _BATCH_BYTES:
            edges.append(at)
            total = 0
        total += size
    for own in starmap(slice, pairwise([*edges, len(urls)])):
        yield from read_unlisted(urls[own], sizes[own], found.times[own], store)


def _likely_size(url: str) -> int:
    if not storage.is_local(url):
        return _BATCH_BYTES // _REMOTE_FILES
    try:
        return os.path.getsize(url)
    except (OSError, ValueError):
        return 0  # reading it says what is wrong
