"""Saves a server's rows as Arrow files, since a job reads its input more than once."""

import uuid
from collections.abc import Iterable, Iterator
from itertools import chain

import pyarrow as pa

from tfshard import storage
from tfshard.registry import FETCHED
from tfshard.sources.batch_parts import cut_to_fit
from tfshard.sources.input_file import InputFile
from tfshard.storage import Store
from tfshard.storage.files import not_found_error

# A file is read by one worker. They grow with their stream, so a small one still has several.
_LEAST_FILE_BYTES, _MOST_FILE_BYTES = 16 << 20, 128 << 20
_FILES_BEFORE_GROWING = 16
_MOST_BATCH_BYTES = 8 << 20


def save_rows(
    batches: Iterable[pa.RecordBatch], schema: pa.Schema, store: Store, folder: str
) -> Iterator[InputFile]:
    """Yields each file once it is written. Its name is new, so a retry replaces no file."""
    remaining = (part for b in batches if len(b) for part in cut_to_fit(b, _MOST_BATCH_BYTES))
    saved = 0
    for first in remaining:
        size = min(max(saved // _FILES_BEFORE_GROWING, _LEAST_FILE_BYTES), _MOST_FILE_BYTES)
        input = _save(chain([first], remaining), schema, size, store, folder)
        saved += input.file.size
        yield input


def save_columns(schema: pa.Schema, store: Store, folder: str) -> InputFile:
    """Saves a file without rows."""
    return _save((), schema, 0, store, folder)


def _save(
    batches: Iterable[pa.RecordBatch], schema: pa.Schema, size: int, store: Store, folder: str
) -> InputFile:
    """Saves batches until the file has `size` bytes."""
    url, rows = storage.join(folder, uuid.uuid4().hex), 0
    with store.create(url, durable=False) as out, pa.ipc.new_stream(out, schema) as writer:
        for batch in batches:
            writer.write_batch(batch)
            rows += len(batch)
            if out.size >= size:
                break
    if (file := store.stat(url)) is None:
        raise not_found_error(url)
    return InputFile(file, FETCHED, detail=rows)
