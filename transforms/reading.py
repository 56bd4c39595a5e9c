"""Reading inputs into the user's own pipeline."""

import os
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import apache_beam as beam
import pyarrow as pa
from apache_beam.pvalue import AsSingleton

from tfshard import storage
from tfshard.errors import UsageError
from tfshard.options import Options, paths
from tfshard.sources import tfrecord
from tfshard.sources.bad_rows import BadRows, Kept
from tfshard.sources.base import TEXT_OPTION_FORMATS
from tfshard.sources.intake import find_inputs
from tfshard.sources.recipe import Recipe
from tfshard.sources.survey import Segment
from tfshard.sources.table import read_segment
from tfshard.storage.urls import shown
from tfshard.transforms.each import each
from tfshard.transforms.seeds import CreatePaths
from tfshard.transforms.surveying import Decided, SurveyInputs

Path = str | os.PathLike[str]

_READ_OPTIONS = (
    *("columns", "format", "zip", "embed", "label_from_folder", "storage_options"),
    *TEXT_OPTION_FORMATS,
)


class _Read(beam.PTransform):
    def __init__(self, inputs: Path | Iterable[Path], options: Mapping[str, Any]) -> None:
        super().__init__()
        try:
            self._paths = [storage.normalize(path) for path in paths(inputs)]
        except ValueError as error:
            raise UsageError(f"inputs: expected {error}.") from None
        self._recipe = Recipe.of(Options.of(options))

    def _segments(self, begin: beam.pvalue.PBegin) -> tuple[beam.PCollection, AsSingleton]:
        seed = begin | CreatePaths(self._paths)
        segments, decided = seed | SurveyInputs(find_inputs, None, self._recipe)
        return segments, AsSingleton(decided)


class ReadTables(_Read):
    """Reads whatever `tfshard convert` reads, as `pyarrow.RecordBatch`es with one schema.

    It takes the options that say what to read and how to parse text. A bad row fails the job.
    """

    def __init__(self, inputs: Path | Iterable[Path], **options: Any) -> None:
        if unknown := [name for name in options if name not in _READ_OPTIONS]:
            known = ", ".join(_READ_OPTIONS)
            raise UsageError(f"ReadTables has no option {unknown[0]}. It has: {known}.")
        super().__init__(inputs, options)

    def expand(self, begin: beam.pvalue.PBegin) -> beam.PCollection:
        segments, job = self._segments(begin)
        read = each(_batches, self._recipe.monitor, job, self._recipe)
        return segments | "Read" >> read.with_output_types(pa.RecordBatch)


class ReadTFRecords(_Read):
    """Reads each record's bytes, checked, from datasets or bare files. Large files are split."""

    def __init__(
        self, inputs: Path | Iterable[Path], storage_options: Mapping[str, Any] | None = None
    ) -> None:
        super().__init__(inputs, {"format": "tfrecord", "storage_options": storage_options})

    def expand(self, begin: beam.pvalue.PBegin) -> beam.PCollection:
        segments, job = self._segments(begin)
        return segments | "Read" >> each(_payloads, self._recipe.monitor, job, self._recipe)


def _batches(segment: Segment, job: Decided, recipe: Recipe) -> Iterator[Any]:
    assert job.layout
    for rows in read_segment(segment, job.layout, recipe) if segment.table == 0 else ():
        yield BadRows(0).drop(Kept.all(rows.batch, rows.origin), rows.faults).batch


def _payloads(segment: Segment, job: Decided, recipe: Recipe) -> Iterator[bytes]:
    assert job.layout
    for piece in job.layout.pieces_of(segment):
        if segment.format != "tfrecord":  # a manifest said so
            raise UsageError(
                f"ReadTFRecords: {shown(piece.file.url)} is {segment.format}. Use ReadTables."
            )
        for records in tfrecord.records(piece, recipe.read_options("tfrecord")):
            yield from records.block.payloads().to_pylist()
