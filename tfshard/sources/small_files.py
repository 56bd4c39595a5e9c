"""Small files as a Source: a record for each, with its path and its bytes."""

import re
from collections.abc import Callable, Container, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import compress

import pyarrow as pa

from tfshard import storage
from tfshard.codec.buffers import string_array
from tfshard.errors import RowFault
from tfshard.options import FOLDER_LABEL
from tfshard.registry import SMALL_FILES
from tfshard.schemas.media import media_of_names, only_kind
from tfshard.schemas.schema import Feature, MediaKind
from tfshard.sources.file_contents import blank_contents, read_contents
from tfshard.sources.input_columns import InputColumns
from tfshard.sources.input_file import Identity, InputFile
from tfshard.sources.packed_inputs import columns_of, pack, unpack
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
from tfshard.where.binding import bind_known
from tfshard.where.conditions import Condition
from tfshard.where.evaluation import matching_rows

_SCHEMA = pa.schema({"path": pa.string(), "bytes": pa.binary(), FOLDER_LABEL: pa.string()})

_READ_BYTES = 16 << 20  # of the files in one batch, which are read side by side
_MAX_FILE_BYTES = 2**31 - (1 << 20)
_SURROGATE = re.compile("[\ud800-\udfff]")  # stands for a byte that is not UTF-8

# Packed InputColumns. Beam copies and weighs a partition many times, object by object.
_PackedFiles = bytes
_Kinds = frozenset[MediaKind | None]  # of a partition's files


class SmallFilesSource(Source[_PackedFiles, _Kinds, None]):
    """Reads each file as one row. A partition is many files."""

    has_hive_keys = False
    is_record_per_file = True
    has_folder_labels = True

    def partitions(self, file: FileInfo, options: ReadOptions) -> Iterator[Partition[_PackedFiles]]:
        yield from self.partition_all(
            [InputFile(file, SMALL_FILES, storage.basename(file.url))], options
        )

    def partition_all(
        self, inputs: Sequence[InputFile], options: ReadOptions
    ) -> list[Partition[_PackedFiles]]:
        files = columns_of(inputs)
        first = files[0].file
        if options.where is not None:
            files = _that_may_match(files, options.where, options)
        return [Partition(first, 0, len(files), sum(files.sizes), pack(files))]

    def urls_of(self, partition: Partition[_PackedFiles]) -> Sequence[str]:
        files: InputColumns = unpack(partition.detail)
        return files.urls

    def outline(self, partition: Partition[_PackedFiles]) -> Partition[_PackedFiles]:
        return replace(partition, detail=b"")

    def identity(self, input: InputFile, real_url: Callable[[str], str]) -> Identity:
        # The path is part of the record, so a link by another name gives another record.
        target, size, version = super().identity(input, real_url)
        if not target.endswith(name := "/" + input.name):
            url = input.identity[0]
            target = real_url(url.removesuffix(name)) + name if url.endswith(name) else url
        return target, size, version

    def survey(self, partition: Partition[_PackedFiles], options: ReadOptions) -> Survey[_Kinds]:
        kinds = media_of_names(unpack(partition.detail).names)
        return Survey(partition.start, partition.stop, partition.stop - partition.start, kinds)

    def infer_columns(
        self, surveys: Surveys[_PackedFiles, _Kinds], options: ReadOptions
    ) -> InferredColumns[None]:
        contents = Feature("bytes", pa.binary(), media=only_kind(_kinds_of(surveys)))
        schema = _SCHEMA.set(_SCHEMA.get_field_index("bytes"), contents.to_arrow())
        fields = [field for field in schema if options.folder_label or field.name != FOLDER_LABEL]
        chosen = (field for field in fields if not options.columns or field.name in options.columns)
        return InferredColumns(pa.schema(chosen), None)

    def narrowed(
        self, inferred: InferredColumns[None], columns: Container[str]
    ) -> InferredColumns[None]:
        fields = [field for field in inferred.schema if field.name in columns]
        return replace(inferred, schema=pa.schema(fields or [("path", pa.string())]))

    def without_repeats(
        self, files: Sequence[Surveys[_PackedFiles, _Kinds]]
    ) -> Iterator[Surveys[_PackedFiles, _Kinds]]:
        seen: _Kinds = frozenset()
        for number, surveys in enumerate(files):
            kinds = _kinds_of(surveys)
            yield () if number and kinds <= seen else surveys
            seen |= kinds

    def read(
        self,
        partition: Partition[_PackedFiles],
        inferred: InferredColumns[None],
        options: ReadOptions,
    ) -> Iterator[Rows]:
        files: InputColumns = unpack(partition.detail)
        start = total = 0
        for at, size in enumerate(files.sizes):
            if total + size > _READ_BYTES and at > start:
                yield _read_files(files[start:at], inferred.schema, options)
                start, total = at, 0
            total += size
        if files:
            yield _read_files(files[start:], inferred.schema, options)


SOURCE = SmallFilesSource()


def _kinds_of(surveys: Surveys[_PackedFiles, _Kinds]) -> _Kinds:
    return frozenset(kind for _, survey in surveys for kind in survey.evidence)


def _that_may_match(files: InputColumns, where: Condition, options: ReadOptions) -> InputColumns:
    """Leaves out the files whose path or label fails the condition."""
    if _has_surrogate("".join(files.urls)):  # Arrow cannot hold such a name
        return files
    names = ["path", FOLDER_LABEL] if options.folder_label else ["path"]
    batch = pa.record_batch([_column(name, files, options) for name in names], names)
    matches = matching_rows(bind_known(where, batch.schema), batch).tolist()
    return InputColumns(*(list(compress(column, matches)) for column in vars(files).values()))


def _read_files(inputs: InputColumns, schema: pa.Schema, options: ReadOptions) -> Rows:
    """Reads each file into a row. One that cannot be a record is a null row with a RowFault."""
    faults = _faults(inputs)
    bad = {fault.row for fault in faults}
    good = inputs
    if bad:
        good = InputColumns.of([each for row, each in enumerate(inputs) if row not in bad])
    batch = pa.record_batch([_column(name, good, options) for name in schema.names], schema=schema)
    if bad:
        good_rows = iter(range(len(good)))
        rows = [None if row in bad else next(good_rows) for row in range(len(inputs))]
        batch = batch.take(pa.array(rows, pa.int64()))
    return Rows(batch, partial(_origin, inputs), faults)


def _faults(inputs: InputColumns) -> list[RowFault]:
    """Returns a fault for each file that cannot be a record."""
    if sum(inputs.sizes) <= _MAX_FILE_BYTES and not _has_surrogate("".join(inputs.names)):
        return []
    faults = []
    for row, each in enumerate(inputs):
        if each.file.size > _MAX_FILE_BYTES:
            faults.append(RowFault(row, "bytes", "the file is past a record's limit of 2 GiB"))
        elif _has_surrogate(each.name):
            faults.append(RowFault(row, "path", "the file's name is not UTF-8", "Rename it"))
    return faults


def _has_surrogate(text: str) -> bool:
    return not text.isascii() and _SURROGATE.search(text) is not None


def _column(name: str, inputs: InputColumns, options: ReadOptions) -> pa.Array:
    if name == "path":
        return string_array(inputs.names)
    if name == FOLDER_LABEL:
        return string_array(map(storage.basename, map(storage.parent, inputs.urls)))
    return blank_contents(inputs) if options.sizes_only else read_contents(inputs, options.store)


def _origin(inputs: InputColumns, row: int) -> RowOrigin:
    return RowOrigin(display_url(inputs.urls[row]), "the whole file")
