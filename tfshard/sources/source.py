"""What a source format is: how its files are cut, surveyed, typed and read."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Protocol

import pyarrow as pa

from tfshard.errors import Fault
from tfshard.schemas import Feature, Schema
from tfshard.storage import FileInfo, Store

if TYPE_CHECKING:
    from tfshard.codec import Block


@dataclass(frozen=True)
class TextOptions:
    """What settles a text file that is ambiguous. None means: tell from the file."""

    delimiter: str | None = None
    encoding: str | None = None
    header: bool | None = None
    skip_rows: int | None = None  # lines above the header
    decimal: str | None = None  # "." or ","
    date_order: str | None = None  # "dmy" or "mdy"
    null: tuple[str, ...] = ()  # further markers of a missing value, in every column
    quote: str | None = None  # a character, or "none"
    escape: str | None = None
    fill_short_rows: bool = False
    rows_at: str | None = None  # the key of a JSON object's list of rows


# Each of the TextOptions, and the formats that heed it.
TEXT_OPTION_FORMATS = {
    **dict.fromkeys(("delimiter", "header", "skip_rows", "decimal", "date_order"), ("csv",)),
    **dict.fromkeys(("quote", "escape", "fill_short_rows"), ("csv",)),
    "encoding": ("csv", "json", "lines"),
    "null": ("csv", "json"),
    "rows_at": ("json",),
}


@dataclass(frozen=True)
class ReadOptions:
    store: Store = field(default_factory=Store)
    text: TextOptions = TextOptions()
    columns: frozenset[str] | None = None  # the others need not be typed or read
    # Types fixed by a schema file or an earlier commit. Text is parsed straight into these, and
    # records are decoded as these; a format with types of its own may ignore them.
    wanted: Schema | None = None
    encoded_as: Schema | None = None  # records are known to have been encoded with this
    keeps_encoded_types: bool = False  # else the records' types are inferred, as for any others
    # By name, the columns whose type a schema file or the dataset fixes.
    targets: Mapping[str, Feature] = field(default_factory=dict)
    kept: frozenset[str] = frozenset()  # the columns whose type an append cannot change
    lenient: bool = False  # bad rows will be set aside, so read on past them
    missing_ok: bool = False  # a file may lack columns that another has
    appending: bool = False  # missing columns are allowed too, and noted in the InferredColumns
    folder_label: bool = False  # small files get their folder's name as a column
    partition_bytes: int = 32 << 20
    batch_bytes: int = 4 << 20


@dataclass(frozen=True)
class Partition:
    """A stretch of one file, in its format's own unit: bytes, row groups or rows."""

    file: FileInfo
    start: int
    stop: int
    size: int  # about how many bytes it holds
    exact: bool = True  # False: `start` is only near a row's start, which the survey guesses
    detail: Any = None  # the format's own, such as a CSV dialect
    first_row: int = 0  # rows and lines of the file before it, known once surveys are settled
    first_line: int = 0


@dataclass(frozen=True)
class Survey:
    """What one look at a Partition found. It has the rows that start before its stop."""

    start: int
    stop: int  # where the next Partition truly starts
    rows: int  # bad ones included
    lines: int = 0
    evidence: Any = None  # the format's own, about types: small and picklable


@dataclass(frozen=True)
class InferredColumns:
    """The columns of all files of one format, decided by all of their rows."""

    schema: pa.Schema
    warnings: tuple[str, ...] = ()
    detail: Any = None  # the format's own, such as how each column is parsed
    # In an append: the columns that some files lack, each with one such file.
    gaps: Mapping[str, str] | None = field(default=None, kw_only=True)


@dataclass(frozen=True)
class RowOrigin:
    """Where a row came from."""

    file: str
    place: str  # "line 48,211" or "row 17"
    text: str | None = None  # as the file has it, for text formats


@dataclass(frozen=True)
class Rows:
    """Consecutive rows. A bad row keeps its place, with a Fault, so that row numbers hold."""

    batch: pa.RecordBatch
    origin: Callable[[int], RowOrigin]  # called for bad rows only, so it may be slow
    faults: Sequence[Fault] = ()


@dataclass(frozen=True)
class RecordBlock:
    """Consecutive records that are passed on unchanged, and the damage that followed them."""

    block: Block
    damage: Sequence[tuple[RowOrigin, str]] = ()  # each counts as one row, with its reason


class Format(Protocol):
    """A module with these functions. Each is deterministic and safe to call from threads."""

    def split(self, file: FileInfo, options: ReadOptions) -> Iterator[Partition]:
        """Cuts a file into at least one Partition of about `partition_bytes`, reading little of it."""

    def survey(self, partition: Partition, options: ReadOptions) -> Survey:
        """Finds a Partition's true bounds, row count and evidence.

        A guess may be wrong. Where it does not meet the end of the Partition before, or raises a
        DataError, the Partition is surveyed again as an exact one, with its first row and line.
        """

    def decide(
        self, surveys: Sequence[tuple[Partition, Survey]], options: ReadOptions
    ) -> InferredColumns:
        """Decides the columns, from all settled Partitions in order."""

    def read(
        self, partition: Partition, inferred: InferredColumns, options: ReadOptions
    ) -> Iterator[Rows]:
        """Streams exactly the surveyed rows of a settled Partition, in about `batch_bytes`."""


def slice_rows(rows: Rows, start: int, stop: int) -> Rows:
    faults = [replace(f, row=f.row - start) for f in rows.faults if start <= f.row < stop]
    return Rows(rows.batch[start:stop], lambda row: rows.origin(start + row), faults)


def new_gaps(options: ReadOptions) -> dict[str, str] | None:
    """Where to note the columns that some files lack. None: they are refused."""
    return {} if options.appending else None


def wanted_types(options: ReadOptions) -> Mapping[str, pa.DataType]:
    return {feature.name: feature.type for feature in options.wanted or ()}
