"""Writes data from memory to staging files, so that it can be converted as any file is."""

import hashlib
import uuid
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, groupby
from typing import Any

import msgspec
import pyarrow as pa

from tfshard import storage
from tfshard.codec import Block
from tfshard.errors import StorageError, UsageError
from tfshard.format.commits import commit_after, digest_of, predates_log, read_current
from tfshard.job.context import JobContext
from tfshard.job.data_splits import splits_of_data
from tfshard.job.finding_inputs import reporting_progress
from tfshard.job.history.input_lists import SPOOLED_SCHEME
from tfshard.option_values import SPLIT_NAME
from tfshard.options import DEFAULT_SPLIT, Options, Topic
from tfshard.registry import TFRECORD
from tfshard.sources.hugging_face.in_memory import is_hugging_face
from tfshard.sources.input_file import InputFile
from tfshard.sources.memory.objects import to_batches
from tfshard.sources.registered import source_named
from tfshard.sources.source import RecordSource
from tfshard.storage import Store
from tfshard.writer.commit import Attempt

BATCH_BYTES = 4 << 20
_FILE_BYTES = 16 << 20
# Nothing reads this mark, but it is in the bytes by which released jobs know their data again.
_SPOOLED = b"tfshard.spooled"

# In a batch's schema: the split that ReadTables read it from.
SPLIT_METADATA = b"tfshard.split"
SAME_DATA = (
    "the dataset already holds data equal to this, so nothing was appended. If it is new all the "
    "same, pass allow_duplicates=True."
)
_UNTYPED_RECORDS = (
    "the elements are serialized records, so their types were inferred, and a date or a bool among "
    "them is now an integer. To declare the types, pass schema= or write Arrow batches."
)


@dataclass(frozen=True)
class Spool:
    """A staging folder for data from memory, which the next commit to the output clears away."""

    attempt: Attempt

    @staticmethod
    def at(store: Store, output: str) -> "Spool":
        """Returns a new Spool in the output's staging folder."""
        manifest, token = read_current(store, output)
        name = commit_after(manifest, uuid.uuid4().hex)
        return Spool(Attempt(store, output, name, parent_token=token))

    def is_cleared(self) -> bool:
        """Whether a commit has come since this Spool began, and with it a clean-up."""
        attempt = self.attempt
        return read_current(attempt.store, attempt.output)[1] != attempt.parent_token

    def discard(self) -> None:
        """Removes what was saved. If nothing was, a store that refuses deletes is not asked."""
        if self.attempt.store.is_folder(self.attempt.staging):
            self.attempt.discard()

    def add(self, data: Any) -> Iterator[InputFile]:
        """Saves anything that `tfshard.write` takes, and yields each file once it is written."""
        batches = _marked_batches(data)
        first = next(batches, None)
        if first is None:  # no rows and no columns is still a dataset
            first = pa.RecordBatch.from_pydict({})
        batches = chain([first], batches)
        for _, same in groupby(batches, lambda batch: batch.schema.serialize().to_pybytes()):
            for first in same:
                saved = self._save(_ipc_stream(first, same), "data")  # noqa: B031
                yield msgspec.structs.replace(saved, split=_split_of(first))

    def add_splits(self, data: Any, context: JobContext, warnings: list[str]) -> list[InputFile]:
        """Saves the data of `tfshard.write`, and returns it as inputs, each with any split."""
        context.monitor.advance("spool", 0)  # the data may be slow to come
        inputs = []
        splits = splits_of_data(data, warnings)
        as_rows = all(map(is_hugging_face, splits.values())) and self._continues_rows(context)
        for split, own in splits.items():
            files = []
            for spooled in self.add(iter(own) if as_rows else own):
                files.append(spooled)
                context.monitor.advance("spool", spooled.file.size)
            inputs += as_inputs(files, split)
        return inputs

    def _continues_rows(self, context: JobContext) -> bool:
        """Whether a Hugging Face dataset goes to an output that version 0.1.0 filled from rows.

        Only its rows are known again there, and only they fit a column of pixels.
        """
        if context.options.overwrite:
            return False
        manifest, _ = read_current(self.attempt.store, self.attempt.output)
        return manifest is not None and predates_log(manifest)

    def add_records(self, payloads: list[bytes]) -> InputFile:
        """Saves serialized records as one TFRecord file."""
        return self._save(Block.frame(payloads).data.data, TFRECORD)

    def _save(self, data: pa.Buffer | memoryview, format: str) -> InputFile:
        store = self.attempt.store
        url = storage.join(self.attempt.staging, uuid.uuid4().hex)
        try:
            store.write_bytes(url, data, durable=False)
        except StorageError:
            if not self.is_cleared():
                raise
        # Only a commit removes it. If that was a twin's, this job will not need to read it.
        file = store.stat(url) or storage.FileInfo(url, memoryview(data).nbytes, "")
        return InputFile(file, format, alias=("", hashlib.sha256(data).hexdigest()))


def _marked_batches(data: Any) -> Iterator[pa.RecordBatch]:
    for batch in to_batches(data, BATCH_BYTES):
        yield batch.replace_schema_metadata((batch.schema.metadata or {}) | {_SPOOLED: b""})


def _split_of(batch: pa.RecordBatch) -> str | None:
    split = (batch.schema.metadata or {}).get(SPLIT_METADATA, b"").decode(errors="replace")
    return split if SPLIT_NAME.fullmatch(split) else None


def _ipc_stream(first: pa.RecordBatch, more: Iterator[pa.RecordBatch]) -> pa.Buffer:
    """Returns an Arrow stream of `first` and of as many more batches as fit into one file."""
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, first.schema) as writer:
        for batch in chain([first], more):
            writer.write_batch(batch)
            if sink.tell() >= _FILE_BYTES:
                break
    return sink.getvalue()


def refuse_table_options(options: Options) -> None:
    """Refuses the options of databases and table formats, which data from memory has no use for."""
    if options.sync:
        raise UsageError(
            "sync=True compares files with those that a dataset was made from, and data in memory "
            "has none. Pass append=True or overwrite=True."
        )
    if options.split_from_path:
        raise UsageError(
            "split_from_path=True is for files, and data in memory has no path. Pass "
            "split_column=, or a Hugging Face DatasetDict."
        )
    for name, option in Options.declared().items():
        if option.topic is Topic.TABLES and getattr(options, name):
            raise UsageError(
                f"{name}= is not for data in memory. To read a database or a table with it, call "
                "tfshard.convert."
            )


def as_inputs(spooled: Iterable[InputFile], split: str | None = None) -> list[InputFile]:
    """Names the files after all of the data, so that the same data is known again as a whole."""
    files = [msgspec.structs.replace(each, split=split or each.split) for each in spooled]
    digests = [input.identity[2] for input in files]
    # Equal data in another split is other data.
    whole = digest_of(*digests, *[split] if split and split != DEFAULT_SPLIT else ())[:32]
    return [
        msgspec.structs.replace(input, alias=(f"{SPOOLED_SCHEME}{whole}/{number}", digest))
        for number, (input, digest) in enumerate(zip(files, digests, strict=True))
    ]


def spooled_inputs(
    inputs: Iterable[InputFile], output: str | None, context: JobContext, warnings: list[str]
) -> Iterator[InputFile]:
    """Passes spooled files on as a job's inputs, and warns of records that have no types."""
    is_untyped = not (context.declared or context.encoded_as or context.options.record == "raw")
    for input in reporting_progress(inputs, context):
        holds_records = isinstance(source_named(input.format), RecordSource)
        if is_untyped and holds_records and _UNTYPED_RECORDS not in warnings:
            warnings.append(_UNTYPED_RECORDS)
        yield input


def rough_size(value: Any) -> int:
    """Returns about how much memory a row, batch or record takes."""
    if isinstance(value, str | bytes):
        return 50 + len(value)
    if isinstance(value, dict | tuple):
        items = value.values() if isinstance(value, dict) else value
        return 100 + sum(map(rough_size, items))
    if isinstance(value, list):
        return 60 + len(value) * (rough_size(value[0]) if value else 0)
    return 32 + int(getattr(value, "nbytes", 0))
