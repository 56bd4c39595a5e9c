"""Small files as a Source: a record for each, with its path and its bytes."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial

import pyarrow as pa

from tfshard import storage
from tfshard.errors import RowFault, StorageError
from tfshard.registry import SMALL_FILES
from tfshard.sources.input_file import Identity, InputFile
from tfshard.sources.read_options import ReadOptions
from tfshard.sources.source import (
    InferredColumns,
    Partition,
    RowOrigin,
    Rows,
    Source,
    Survey,
    Surveys,
)
from tfshard.storage import FileInfo
from tfshard.storage.urls import display_url

_SCHEMA = pa.schema({"path": pa.string(), "bytes": pa.binary(), "label": pa.string()})

_READ_BYTES = 16 << 20  # of the files in one batch, which are read side by side
_MAX_FILE_BYTES = 2**31 - (1 << 20)


_Files = tuple[InputFile, ...]


class SmallFilesSource(Source[_Files, None, None]):
    """Reads each file as one row. A partition is many files."""

    has_hive_keys = False
    is_record_per_file = True

    def partitions(self, file: FileInfo, options: ReadOptions) -> Iterator[Partition[_Files]]:
        yield from self.partition_all(
            [InputFile(file, SMALL_FILES, storage.basename(file.url))], options
        )

    def partition_all(
        self, inputs: Sequence[InputFile], options: ReadOptions
    ) -> list[Partition[_Files]]:
        size = sum(each.file.size for each in inputs)
        return [Partition(inputs[0].file, 0, len(inputs), size, tuple(inputs))]

    def outline(self, partition: Partition[_Files]) -> Partition[_Files]:
        return replace(partition, detail=())

    def identity(self, input: InputFile, real_url: Callable[[str], str]) -> Identity:
        # The path is part of the record, so a link by another name gives another record.
        target, size, version = super().identity(input, real_url)
        if not target.endswith(name := "/" + input.name):
            url = input.identity[0]
            target = real_url(url.removesuffix(name)) + name if url.endswith(name) else url
        return target, size, version

    def survey(self, partition: Partition[_Files], options: ReadOptions) -> Survey[None]:
        return Survey(partition.start, partition.stop, partition.stop - partition.start, None)

    def infer_columns(
        self, surveys: Surveys[_Files, None], options: ReadOptions
    ) -> InferredColumns[None]:
        fields = [field for field in _SCHEMA if options.folder_label or field.name != "label"]
        chosen = (field for field in fields if not options.columns or field.name in options.columns)
        return InferredColumns(pa.schema(chosen), None)

    def read(
        self, partition: Partition[_Files], inferred: InferredColumns[None], options: ReadOptions
    ) -> Iterator[Rows]:
        inputs: list[InputFile] = []
        size = 0
        for each in partition.detail:
            if inputs and size + each.file.size > _READ_BYTES:
                yield _read_files(inputs, inferred.schema, options)
                inputs, size = [], 0
            inputs.append(each)
            size += each.file.size
        yield _read_files(inputs, inferred.schema, options)


SOURCE = SmallFilesSource()


def _read_files(inputs: list[InputFile], schema: pa.Schema, options: ReadOptions) -> Rows:
    """Reads each file into a row. One that cannot be a record is a null row with a RowFault."""
    faults = []
    for row, each in enumerate(inputs):
        if each.file.size > _MAX_FILE_BYTES:
            faults.append(RowFault(row, "bytes", "the file is past a record's limit of 2 GiB"))
        elif not each.name.isascii() and any("\ud800" <= c <= "\udfff" for c in each.name):
            faults.append(RowFault(row, "path", "the file's name is not UTF-8", "Rename it"))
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
        good_rows = iter(range(len(good)))
        rows = [None if row in bad else next(good_rows) for row in range(len(inputs))]
        batch = batch.take(pa.array(rows, pa.int64()))
    return Rows(batch, partial(_origin, inputs), faults)


def _origin(inputs: list[InputFile], row: int) -> RowOrigin:
    return RowOrigin(display_url(inputs[row].file.url), "the whole file")
