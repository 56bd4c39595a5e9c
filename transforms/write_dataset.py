"""Writing the user's own PCollection as a dataset."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from typing import Any

import apache_beam as beam
import pyarrow as pa
from apache_beam.pvalue import AsList, AsSingleton
from apache_beam.transforms.window import GlobalWindows
from apache_beam.utils.timestamp import Timestamp

from tfshard import storage
from tfshard.errors import UsageError
from tfshard.format.commits import read_current
from tfshard.job.context import JobContext
from tfshard.job.spool import (
    SAME_DATA,
    Spool,
    as_inputs,
    refuse_table_options,
    rough_size,
    spooled_inputs,
)
from tfshard.option_values import StrPath
from tfshard.options import Options
from tfshard.sources.input_file import InputFile
from tfshard.transforms.listing import ListInputs
from tfshard.transforms.records import encoded_as
from tfshard.transforms.shipping import ship_package
from tfshard.transforms.writing import Convert

_WAITING_BYTES = 32 << 20


class WriteDataset(beam.PTransform):
    """Writes a bounded PCollection as even shards with their indexes, and commits the manifest.

    Elements are Arrow batches or tables, dicts, Beam rows, protobuf messages such as
    `tf.train.Example`, or serialized records. It takes the options of `tfshard.convert`, and
    gives one element, the `tfshard.Manifest`. A PCollection has no order, so the records have none.
    """

    def __init__(self, output: StrPath, **options: Any) -> None:
        super().__init__()
        self._output = storage.normalize(output)
        context = JobContext.of(Options.of(options), output=self._output)
        self._context = replace(context, is_spooled=True)
        refuse_table_options(self._context.options)

    def expand(self, elements: beam.PCollection) -> beam.PCollection:
        if not elements.is_bounded:
            raise UsageError(
                "WriteDataset takes a bounded PCollection: it commits once, at the end."
            )
        ship_package(elements.pipeline)
        context = self._context
        if context.options.record != "raw":
            context = replace(context, encoded_as=encoded_as(elements))
        start = elements.pipeline | "Output" >> beam.Create([self._output])
        spool = start | "Begin" >> beam.Map(_begin, context)
        spooled = (
            elements
            | beam.WindowInto(GlobalWindows())
            | "Spool" >> beam.ParDo(_SpoolElements(), AsSingleton(spool))
        )
        return (
            spool
            | "Gather" >> beam.Map(_gather, AsList(spooled))
            | Convert(ListInputs(spooled_inputs, self._output, context), self._output, context)
            | "Finish" >> beam.Map(_finish, AsSingleton(spool), context.options.append)
        )


def _begin(output: str, context: JobContext) -> Spool:
    return Spool.at(context.store, output)


def _gather(spool: Spool, spooled: Sequence[InputFile]) -> list[InputFile]:
    files = sorted(spooled, key=lambda file: file.identity)
    return as_inputs(files or spool.add([]))


def _finish(output: str, spool: Spool, append: bool) -> Any:
    """Removes the Spool, and returns the output's manifest."""
    if append and not spool.is_cleared():
        logging.getLogger("tfshard").warning("%s", SAME_DATA)
    spool.attempt.discard()
    return read_current(spool.attempt.store, output)[0]


def _as_plain_element(element: Any) -> Any:
    """Turns a protobuf message into bytes, and a Beam row into a dict."""
    if hasattr(element, "SerializeToString"):
        return element.SerializeToString(deterministic=True)
    if isinstance(element, bytearray | memoryview):
        return bytes(element)
    if isinstance(element, beam.Row):
        element = element.as_dict()
    elif isinstance(element, tuple) and hasattr(element, "_asdict"):  # a row with a schema
        element = element._asdict()
    if isinstance(element, dict) and Timestamp in map(type, element.values()):
        return {
            name: value.to_utc_datetime(has_tz=True) if isinstance(value, Timestamp) else value
            for name, value in element.items()
        }
    return element


def _element_kind(element: Any) -> str:
    if isinstance(element, bytes):
        return "records"
    return "batches" if isinstance(element, pa.RecordBatch | pa.Table) else "rows"


class _SpoolElements(beam.DoFn):
    """Saves elements as files. A retry writes new ones, and only one try's are passed on."""

    def start_bundle(self) -> None:
        self._waiting: list[Any] = []
        self._size = 0

    def process(self, element: Any, spool: Spool) -> Iterator[InputFile]:
        self._spool = spool
        self._waiting.append(element := _as_plain_element(element))
        self._size += rough_size(element)
        if self._size >= _WAITING_BYTES:
            yield from self._flush()

    def finish_bundle(self) -> Iterator[Any]:
        yield from map(GlobalWindows.windowed_value, self._flush())

    def _flush(self) -> Iterator[InputFile]:
        waiting = sorted(self._waiting, key=_element_kind)
        self.start_bundle()
        for kind, same in groupby(waiting, _element_kind):
            if kind == "records":
                yield self._spool.add_records(list(same))
            else:
                yield from self._spool.add(same)
