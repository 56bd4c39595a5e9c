"""Small files as records: a folder of them, or those that a table's column names."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import pyarrow as pa

from tfshard import storage
from tfshard.errors import ChangedError, Fault, NotFoundError, StorageError, UsageError, quoted
from tfshard.schemas.schema import require_columns
from tfshard.schemas.type_names import type_name
from tfshard.sources.base import Origin, Piece, ReadOptions, Rows, Survey, Typing, slice_rows
from tfshard.sources.input_file import InputFile
from tfshard.storage import FileInfo
from tfshard.storage.urls import shown

COLUMNS = pa.schema({"path": pa.string(), "bytes": pa.binary(), "label": pa.string()})

_READ_BYTES = 16 << 20  # read at once, overlapped
_MOST_BYTES = 2**31 - (1 << 20)
_NAME_BYTES = 255  # of a local file


def piece_of(inputs: Sequence[InputFile]) -> Piece:
    """Many small files are one Piece, whose unit is the file."""
    size = sum(each.file.size for each in inputs)
    return Piece(inputs[0].file, 0, len(inputs), size, detail=tuple(inputs))


def split(file: FileInfo, options: ReadOptions) -> Iterator[Piece]:
    yield piece_of([InputFile(file, "files", storage.basename(file.url))])


def survey(piece: Piece, options: ReadOptions) -> Survey:
    return Survey(piece.start, piece.stop, piece.stop - piece.start)


def decide(surveys: Sequence[tuple[Piece, Survey]], options: ReadOptions) -> Typing:
    fields = [field for field in COLUMNS if options.folder_label or field.name != "label"]
    return Typing(pa.schema(f for f in fields if not options.columns or f.name in options.columns))


def read(piece: Piece, typing: Typing, options: ReadOptions) -> Iterator[Rows]:
    inputs: list[InputFile] = []
    size = 0
    for each in piece.detail:
        if inputs and size + each.file.size > _READ_BYTES:
            yield _rows(inputs, typing.schema, options)
            inputs, size = [], 0
        inputs.append(each)
        size += each.file.size
    yield _rows(inputs, typing.schema, options)


def _rows(inputs: list[InputFile], schema: pa.Schema, options: ReadOptions) -> Rows:
    faults = []
    for row, each in enumerate(inputs):
        if each.file.size > _MOST_BYTES:
            faults.append(Fault(row, "bytes", "the file is past a record's limit of 2 GiB"))
        elif not each.name.isascii() and any("\ud800" <= c <= "\udfff" for c in each.name):
            faults.append(Fault(row, "path", "the file's name is not UTF-8", "Rename it"))
    bad = {fault.row for fault in faults}
    good = [each for row, each in enumerate(inputs) if row not in bad]
    columns: dict[str, list[str] | list[bytes]] = {
        "path": [each.name for each in good],
        "label": [storage.basename(storage.parent(each.file.url)) for each in good],
    }
    if "bytes" in schema.names:
        contents = options.store.read_many([each.file for each in good])
        for content in contents:
            if isinstance(content, StorageError):
                raise content
        columns["bytes"] = [content for content in contents if isinstance(content, bytes)]
    batch = pa.RecordBatch.from_pydict({name: columns[name] for name in schema.names}, schema)
    if bad:
        places = iter(range(len(good)))
        rows = [None if row in bad else next(places) for row in range(len(inputs))]
        batch = batch.take(pa.array(rows, pa.int64()))
    return Rows(batch, partial(_origin, inputs), faults)


def _origin(inputs: list[InputFile], row: int) -> Origin:
    return Origin(shown(inputs[row].file.url), "the whole file")


def embedded_schema(schema: pa.Schema, columns: Sequence[str]) -> pa.Schema:
    require_columns(columns, schema.names, "--embed")
    for name in columns:
        if (type := schema.field(name).type) not in (pa.string(), pa.large_string(), pa.null()):
            raise UsageError(f"--embed: column {quoted(name)} holds {type_name(type)}, not paths.")
        schema = schema.set(schema.get_field_index(name), pa.field(name, pa.large_binary()))
    return schema


def embed(rows: Rows, columns: Sequence[str], table: str, options: ReadOptions) -> Iterator[Rows]:
    """Replaces paths, which are relative to the `table` file's folder, by the files' bytes."""
    folder = storage.parent(storage.normalize(table))
    start, count = 0, 8
    while start < len(rows.batch):
        some = slice_rows(rows, start, start + count)
        batch, faults = some.batch, list(some.faults)
        for name in columns:
            contents = _read_paths(batch[name].to_pylist(), name, folder, faults, options)
            position = batch.schema.get_field_index(name)
            batch = batch.set_column(position, name, pa.array(contents, pa.large_binary()))
        yield replace(some, batch=batch, faults=faults)
        start += count
        # Sizes are not known beforehand, so each read sets how many files the next one takes.
        size = sum(batch[name].nbytes for name in columns)
        count = max(1, min(count * _READ_BYTES // max(size, 1), count * 4, 1024))


def _read_paths(
    paths: list[str | None], column: str, folder: str, faults: list[Fault], options: ReadOptions
) -> list[bytes | None]:
    urls = {}
    for row, path in enumerate(paths):
        if not path:
            continue
        absolute = path.startswith("/") or "://" in path
        url = storage.normalize(path if absolute else storage.join(folder, path))
        # A table from elsewhere must not be able to copy this machine's files into a dataset.
        if "\0" in path or (storage.is_local(url) and not storage.is_local(folder)):
            faults.append(Fault(row, column, f"{quoted(path)} is no path in the table's store"))
        else:
            urls[row] = url
    contents: list[bytes | None] = [None] * len(paths)
    found = options.store.read_many(list(urls.values()))
    for (row, url), content in zip(urls.items(), found, strict=True):
        if isinstance(content, NotFoundError | ChangedError):
            advice = "A relative path starts at the table's folder"
            faults.append(Fault(row, column, f"there is no file {shown(url)}", advice))
        elif isinstance(content, StorageError):
            if storage.is_local(url) and max(map(len, os.fsencode(url).split(b"/"))) > _NAME_BYTES:
                faults.append(Fault(row, column, f"{quoted(paths[row])} is too long for a path"))
            elif options.store.is_folder(url):
                faults.append(Fault(row, column, f"{shown(url)} is a folder, not a file"))
            else:
                raise content
        else:
            contents[row] = content
    return contents
