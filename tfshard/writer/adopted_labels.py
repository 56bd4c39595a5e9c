"""Checks that adopted records hold only numbers for which a schema file lists a name."""

import pyarrow as pa

from tfshard.codec import Block, Codec, RecordError
from tfshard.errors import DataError, quoted
from tfshard.schemas import Feature, Schema
from tfshard.schemas.label_numbers import LabelLookup, Numbering
from tfshard.schemas.schema_file import Entry, SchemaFile
from tfshard.storage.urls import display_url


class LabelCheck:
    """Is shown one file's records in order, and raises DataError for a number without a name."""

    def __init__(self, declared: SchemaFile | None, url: str) -> None:
        self._url, self._records = url, 0
        self._checks = [
            (entry.name, _codec_of(entry), Numbering({"": LabelLookup(entry.labels)}))
            for entry in (declared.entries if declared else ())
            if isinstance(entry.labels, tuple)
        ]

    def __call__(self, block: Block) -> None:
        for name, codec, numbering in self._checks:
            try:
                numbers = codec.decode(block).column(0)
            except RecordError:  # they are no integers, which is reported with the types
                continue
            for fault in numbering(numbers, name, 1)[1]:
                raise DataError(
                    f"{display_url(self._url)}, record {self._records + fault.row:,}, feature "
                    f"{quoted(name)}: {fault.reason}. List a name for each number from 0 on."
                )
        self._records += len(block)


def _codec_of(entry: Entry) -> Codec:
    """Returns a codec that reads any number of integers under an entry's key."""
    type, is_sequence = pa.list_(pa.int64()), bool(entry.sequence)
    type = pa.list_(type) if is_sequence else type
    feature = Feature(entry.name, type, sequence=is_sequence, key=entry.key)
    return Codec(Schema((feature,), "sequence" if is_sequence else "example"))
