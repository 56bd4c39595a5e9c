"""Small files as records: a folder of them, or those that a table's column names."""

from collections.abc import Iterator, Sequence
from functools import partial

import pyarrow as pa

from tfshard import storage
from tfshard.errors import Fault, StorageError, UsageError, quoted
from tfshard.schemas.schema import require_columns
from tfshard.schemas.type_names import type_name
from tfshard.sources.input_file import InputFile
from tfshard.sources.source import InferredColumns, Partition, ReadOptions, RowOrigin, Rows, Survey
from tfshard.storage import FileInfo
from tfshard.storage.urls import display_url

COLUMNS = pa.schema({"path": pa.string(), "bytes": pa.binary(), "label": pa.string()})

_READ_BYTES = 16 << 20  # read at once, overlapped
_MOST_BYTES = 2**31 - (1 << 20)


def piece_of(inputs: Sequence[InputFile]) -> Partition:
    """Many small files are one Partition, whose unit is the file."""
    size = sum(each.file.size for each in inputs)
    return Partition(inputs[0].file, 0, len(inputs), size, detail=tuple(inputs))


def split(file: FileInfo, options: ReadOptions) -> Iterator[Partition]:
    yield piece_of([InputFile(file, "files", storage.basename(file.url))])


def survey(partition: Partition, options: ReadOptions) -> Survey:
    return Survey(partition.start, partition.stop, partition.stop - partition.start)


def decide(surveys: Sequence[tuple[Partition, Survey]], options: ReadOptions) -> InferredColumns:
    fields = [field for field in COLUMNS if options.folder_label or field.name != "label"]
    return InferredColumns(
        pa.schema(f for f in fields if not options.columns or f.name in options.columns)
    )


def read(partition: Partition, inferred: InferredColumns, options: ReadOptions) -> Iterator[Rows]:
    inputs: list[InputFile] = []
    size = 0
    for each in partition.detail:
        if inputs and size + each.file.size > _READ_BYTES:
            yield _rows(inputs, inferred.schema, options)
            inputs, size = [], 0
        inputs.append(each)
        size += each.file.size
    yield _rows(inputs, inferred.schema, options)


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


def _origin(inputs: list[InputFile], row: int) -> RowOrigin:
    return RowOrigin(display_url(inputs[row].file.url), "the whole file")


def embedded_schema(schema: pa.Schema, columns: Sequence[str]) -> pa.Schema:
    require_columns(columns, schema.names, "--embed")
    for name in columns:
        if (type := schema.field(name).type) not in (pa.string(), pa.large_string(), pa.null()):
            raise UsageError(f"--embed: column {quoted(name)} holds {type_name(type)}, not paths.")
        schema = schema.set(schema.get_field_index(name), pa.field(name, pa.large_binary()))
    return schema
