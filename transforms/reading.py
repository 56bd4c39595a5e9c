"""Reading inputs into the user's own pipeline."""

import logging
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import apache_beam as beam
import msgspec
import pyarrow as pa
from apache_beam.pvalue import AsSingleton

from tfshard.errors import UsageError, quoted
from tfshard.job.bad_rows import BadRowCollector
from tfshard.job.context import JobContext
from tfshard.job.named_splits import normalized
from tfshard.job.queries.query import query_of
from tfshard.job.spool import SPLIT_METADATA
from tfshard.job.start import InputList
from tfshard.job.survey import Segment
from tfshard.job.table_reader import read_segment
from tfshard.option_values import Paths, parse_inputs
from tfshard.options import DEFAULT_SPLIT, Options
from tfshard.registry import TFRECORD
from tfshard.sources.input_file import InputFile
from tfshard.sources.read_options import TEXT_OPTIONS
from tfshard.sources.source import RecordSource
from tfshard.storage.urls import display_url
from tfshard.transforms.for_each import for_each
from tfshard.transforms.job_inputs import CreatePaths
from tfshard.transforms.listing import ListInputs, PickedInputs
from tfshard.transforms.query_reading import ReadQuery
from tfshard.transforms.surveying import JobPlan, SurveyInputs

_READ_OPTIONS = (
    *("columns", "format", "zip", "embed", "label_from_folder", "split_from_path"),
    "storage_options",
    *("where", "as_of", "table", "query", "partition_by"),
    *TEXT_OPTIONS,
)


class _Read(beam.PTransform):
    """The listing and surveying that both reading transforms start with."""

    def __init__(
        self, inputs: Paths | Mapping[str, Paths], split: str | None, options: Mapping[str, Any]
    ) -> None:
        super().__init__()
        self._split = split
        try:
            self._inputs = parse_inputs(inputs)
        except ValueError as error:
            raise UsageError(f"inputs: expected {error}.") from None
        self._paths = normalized(self._inputs)
        names_splits = isinstance(inputs, Mapping)
        self._context = replace(JobContext.of(Options.of(options)), names_splits=names_splits)
        if names_splits and self._context.options.split_from_path:
            raise UsageError("the inputs name their splits, so leave out split_from_path.")

    def _segments(self, begin: beam.pvalue.PBegin) -> tuple[beam.PCollection, AsSingleton]:
        find = PickedInputs(partial(_inputs_of_split, self._split))
        survey = SurveyInputs(ListInputs(find, None, self._context), self._context)
        segments, job = begin | CreatePaths(self._paths) | survey
        job | "Warn" >> beam.Map(_log_warnings)
        return segments, AsSingleton(job)


class ReadTables(_Read):
    """Reads whatever `tfshard convert` reads, as `pyarrow.RecordBatch`es with one schema.

    It takes the options that say what to read and how to parse text. A bad row fails the job.
    `split` picks one split. Then, or if there are several, WriteDataset keeps the splits.
    """

    def __init__(
        self, inputs: Paths | Mapping[str, Paths], *, split: str | None = None, **options: Any
    ) -> None:
        if unknown := [name for name in options if name not in _READ_OPTIONS]:
            known = ", ".join(("split", *_READ_OPTIONS))
            raise UsageError(f"ReadTables has no option {unknown[0]}. It has: {known}.")
        super().__init__(inputs, split, options)
        query = query_of(self._inputs, self._context)
        self._read_query = query and ReadQuery(query, split, self._context)

    def expand(self, begin: beam.pvalue.PBegin) -> beam.PCollection:
        if self._read_query:
            return begin | self._read_query
        segments, job = self._segments(begin)
        read = for_each(_read_batches, self._context, job)
        return segments | "Read" >> read.with_output_types(pa.RecordBatch)


class ReadTFRecords(_Read):
    """Reads each record's bytes, checked, from datasets or unindexed files. Large files are cut."""

    def __init__(
        self,
        inputs: Paths | Mapping[str, Paths],
        storage_options: Mapping[str, Any] | None = None,
        *,
        split: str | None = None,
    ) -> None:
        super().__init__(inputs, split, {"format": TFRECORD, "storage_options": storage_options})

    def expand(self, begin: beam.pvalue.PBegin) -> beam.PCollection:
        segments, job = self._segments(begin)
        return segments | "Read" >> for_each(_read_payloads, self._context, job)


def _inputs_of_split(
    split: str | None, inputs: InputList, warnings: list[str]
) -> Iterable[InputFile]:
    """Returns the files of one split, or of all. A split is kept if named, or one of several."""
    splits = list(dict.fromkeys(name or DEFAULT_SPLIT for name in inputs.splits))
    listed = ", ".join(map(quoted, splits))
    if split is not None and split not in splits:
        raise UsageError(
            f"the inputs have no records in a split {quoted(split)}. They have: {listed}."
        )
    if split is None and len(splits) > 1:
        warnings.append(
            f"the splits {listed} are read into one PCollection. WriteDataset keeps them apart "
            "only as batches that still have their schema's metadata. Pass split= to read one."
        )
        return inputs
    if split is None and splits not in ([], [DEFAULT_SPLIT]):
        warnings.append(
            f"the inputs are the split {listed}, and WriteDataset would put their rows into "
            f'"{DEFAULT_SPLIT}". To keep that name, pass split={listed} to ReadTables.'
        )
    if not any(inputs.splits):
        return inputs
    if split is None:
        return (msgspec.structs.replace(file, split=None) for file in inputs)
    return (file for file in inputs if split == (file.split or DEFAULT_SPLIT))


def _log_warnings(job: JobPlan) -> None:
    """Logs a job's warnings, since one that only reads has no manifest to keep them in."""
    assert job.layout
    for warning in (*job.started.warnings, *job.layout.warnings):
        logging.getLogger("tfshard").warning("%s", warning)


def _read_batches(segment: Segment, job: JobPlan, context: JobContext) -> Iterator[pa.RecordBatch]:
    assert job.layout
    for rows in read_segment(segment, job.layout, context) if segment.table == 0 else ():
        if not len(batch := BadRowCollector(allowed=0).good_rows(rows).batch):
            continue
        if segment.split:
            metadata = (batch.schema.metadata or {}) | {SPLIT_METADATA: segment.split}
            batch = batch.replace_schema_metadata(metadata)
        yield batch


def _read_payloads(segment: Segment, job: JobPlan, context: JobContext) -> Iterator[bytes]:
    assert job.layout
    for partition in job.layout.partitions_of(segment):
        if not isinstance(source := segment.source, RecordSource):  # a manifest said so
            raise UsageError(
                f"ReadTFRecords: {display_url(partition.file.url)} is {segment.format}. Use "
                "ReadTables."
            )
        for records in source.records(partition, context.read_options(segment.format)):
            yield from records.block.payloads().to_pylist()
