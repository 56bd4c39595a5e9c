"""The Source interface: how one input format is partitioned, surveyed, typed and read.

A job calls `partitions` for each file, `survey` for each partition, `without_repeats` as it merges
the surveys, `infer_columns` once for those that are left, and `read` for each partition. Each call
may run on another worker. A format that declares its own types needs less than this: see
`tfshard.sources.table_source`.

A source has three types of its own, which the engine carries and never looks into: the detail of
a partition, the evidence of a survey, and the plan by which rows are read. All must pickle.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import ClassVar, Generic, TypeVar

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tfshard import storage
from tfshard.codec import Block
from tfshard.errors import RowFault
from tfshard.schemas import Schema
from tfshard.schemas.null_sizes import without_large_sizes
from tfshard.sources.input_file import Identity, InputFile
from tfshard.sources.read_options import ReadOptions
from tfshard.storage import FileInfo
from tfshard.storage.urls import display_url

Detail = TypeVar("Detail")
Evidence = TypeVar("Evidence")
Plan = TypeVar("Plan")
T_co = TypeVar("T_co", covariant=True)

SHARED_COLUMN_NAME = "data"  # for the column of several files that do not name it


@dataclass(frozen=True)
class Partition(Generic[T_co]):
    """A range of one input that can be read alone, in its source's unit, such as bytes or rows."""

    file: FileInfo
    start: int
    stop: int
    size: int  # about how many bytes it holds
    detail: T_co  # what the source needs to read it, such as a CSV dialect
    exact: bool = True  # False: `start` is only near a row's start, which the survey guesses
    first_row: int = 0  # rows and lines of the file before it, known once surveys are settled
    first_line: int = 0


@dataclass(frozen=True)
class Survey(Generic[T_co]):
    """What a first pass over a partition found: its true bounds, row count and types.

    A partition has the rows that start before its stop.
    """

    start: int
    stop: int  # where the next partition truly starts
    rows: int  # bad ones included
    evidence: T_co  # about the columns' types; keep it small
    lines: int = 0
    record_sizes: tuple[bytes, ...] = ()  # packed, if ReadOptions asks a RecordSource for them


Surveys = Sequence[tuple[Partition[Detail], Survey[Evidence]]]


@dataclass(frozen=True)
class InferredColumns(Generic[T_co]):
    """The columns of all inputs of one source, decided by all of their rows."""

    schema: pa.Schema
    plan: T_co  # how the source reads them, such as a parser for each column
    warnings: tuple[str, ...] = ()
    # In an append: the columns that some files lack, each with one such file.
    gaps: Mapping[str, str] | None = field(default=None, kw_only=True)
    # A column's name, if the files state none. `ReadOptions.unnamed_column` sets another.
    invented_name: str | None = field(default=None, kw_only=True)


@dataclass(frozen=True)
class RowOrigin:
    """Where a row came from, for an error or the list of bad rows."""

    file: str
    place: str  # "line 48,211" or "row 17"
    text: str | None = None  # as the file has it, for text formats


def row_origin(file: FileInfo, first_row: int, row: int) -> RowOrigin:
    """Returns the origin of a row in a batch that starts at `first_row`. Users count from 1."""
    return RowOrigin(display_url(file.url), f"row {first_row + row + 1:,}")


def record_origin(file: FileInfo, first_record: int, row: int) -> RowOrigin:
    """Returns the origin of a row in a block that starts at `first_record`, counted from 0."""
    return RowOrigin(display_url(file.url), f"record {first_record + row:,}")


@dataclass(frozen=True)
class Rows:
    """Consecutive rows. A bad row keeps its place, with a RowFault, so that row numbers hold."""

    batch: pa.RecordBatch
    origin: Callable[[int], RowOrigin]  # called for bad rows only, so it may be slow
    faults: Sequence[RowFault] = ()
    matches: NDArray[np.bool_] | None = None  # the job sets it: which rows meet its --where


def slice_rows(rows: Rows, start: int, stop: int) -> Rows:
    """Returns some of the rows, with their origins and faults."""
    faults = [replace(f, row=f.row - start) for f in rows.faults if start <= f.row < stop]
    matches = None if rows.matches is None else rows.matches[start:stop]
    return Rows(rows.batch[start:stop], lambda row: rows.origin(start + row), faults, matches)


class Source(ABC, Generic[Detail, Evidence, Plan]):
    """Reads one input format. It keeps no state: each method is deterministic and thread-safe."""

    text_options: ClassVar[tuple[str, ...]] = ()  # the fields of TextOptions that it uses
    has_hive_keys: ClassVar[bool] = True  # folders named key=value become columns
    may_have_table_log: ClassVar[bool] = False  # Delta, Iceberg and Hudi keep rows in such files
    has_quick_survey: ClassVar[bool] = False  # it reads no rows
    is_record_per_file: ClassVar[bool] = False  # each file is one record, which holds its path
    has_folder_labels: ClassVar[bool] = False  # it heeds `ReadOptions.folder_label`
    is_spooled: ClassVar[bool] = False  # its files are ours, and hold data from memory

    @abstractmethod
    def partitions(self, file: FileInfo, options: ReadOptions) -> Iterator[Partition[Detail]]:
        """Cuts a file into at least one partition of about `partition_bytes`, reading little."""

    @abstractmethod
    def survey(self, partition: Partition[Detail], options: ReadOptions) -> Survey[Evidence]:
        """Finds a partition's true bounds, row count and evidence about types.

        A guessed start may be wrong. Where it does not meet the end of the partition before, or
        raises a DataError, the partition is surveyed again with its exact start, row and line.
        """

    @abstractmethod
    def infer_columns(
        self, surveys: Surveys[Detail, Evidence], options: ReadOptions
    ) -> InferredColumns[Plan]:
        """Decides the columns, from the settled partitions of all files in order."""

    @abstractmethod
    def without_repeats(
        self, files: Sequence[Surveys[Detail, Evidence]]
    ) -> Iterable[Surveys[Detail, Evidence]]:
        """Gives each file's surveys again, or none for a file that shows nothing new.

        `infer_columns` must decide the same from the result, so a dropped file's counts go to an
        earlier one. The files are in input order, but others may lie between them, and may come
        with this result to a later call. The arguments must not be changed.
        """

    @abstractmethod
    def read(
        self, partition: Partition[Detail], inferred: InferredColumns[Plan], options: ReadOptions
    ) -> Iterator[Rows]:
        """Streams exactly the surveyed rows of a settled partition, in about `batch_bytes`."""

    @property
    def is_table_per_file(self) -> bool:
        """Whether each of its files is a table that the user knows by its path."""
        return not (self.is_record_per_file or self.is_spooled)

    def recognises(self, head: bytes) -> bool:
        """Whether a file with no known extension is of this kind, going by its first bytes."""
        return False

    def header_names(self, file: FileInfo, options: ReadOptions) -> Sequence[str]:
        """Returns all of a file's column names, if its head tells them long before its survey."""
        return ()

    def folder_of(self, partition: Partition[Detail]) -> str:
        """Returns the folder at which the relative paths in a partition's rows start."""
        return storage.parent(
            storage.normalize("./data" if self.is_spooled else partition.file.url)
        )

    def identity(self, input: InputFile, real_url: Callable[[str], str]) -> Identity:
        """Returns the identity by which an append recognises an input. `real_url` follows links."""
        url, size, version = input.identity
        return url if input.alias else real_url(url), size, version

    def partition_all(
        self, inputs: Sequence[InputFile], options: ReadOptions
    ) -> list[Partition[Detail]]:
        """Cuts neighbouring files into partitions. Override it to put many files in one."""
        return [partition for each in inputs for partition in self.partitions(each.file, options)]

    def urls_of(self, partition: Partition[Detail]) -> Sequence[str]:
        """Returns the files that a partition reads."""
        return [partition.file.url]

    def outline(self, partition: Partition[Detail]) -> Partition[Detail]:
        """Returns the partition without such detail as is large, and only needed to read it."""
        return partition

    def narrowed(
        self, inferred: InferredColumns[Plan], columns: Container[str]
    ) -> InferredColumns[Plan]:
        """Returns what `read` needs to give at least these columns, which may be none."""
        fields = (field for field in inferred.schema if field.name in columns)
        return replace(inferred, schema=pa.schema(fields, inferred.schema.metadata))

    def decodes_quickly(self, columns: pa.Schema) -> bool:
        """Whether reading large rows of these columns costs little more than copying them."""
        return False

    def skips_contents(self, inferred: InferredColumns[Plan]) -> bool:
        """Whether `ReadOptions.sizes_only` spares it reading the values of its binary columns."""
        return False

    def type_to_read(self, wanted: pa.DataType) -> pa.DataType:
        """Returns the type to read a column as, when the job has fixed it as `wanted`.

        Large fixed sizes are left out, since they are checked when rows are encoded.
        """
        return without_large_sizes(wanted)

    def have_alike_values(self, one: Partition[Detail], other: Partition[Detail]) -> bool | None:
        """Whether two files without column names hold the same kinds of value.

        It decides whether to suggest --zip. None: the files have names, so compare those.
        """
        return None


@dataclass(frozen=True)
class RecordBlock:
    """Consecutive records that are passed on unchanged, and the damage that followed them."""

    block: Block
    damage: Sequence[tuple[RowOrigin, str]] = ()  # each counts as one row, with its reason


class RecordSource(Source[Detail, Evidence, Plan]):
    """A source whose rows are encoded records already, so a job may keep their bytes."""

    @abstractmethod
    def records(self, partition: Partition[Detail], options: ReadOptions) -> Iterator[RecordBlock]:
        """Streams the records of a settled partition, checked and unchanged."""

    def record_sizes(
        self, partition: Partition[Detail], options: ReadOptions
    ) -> Iterator[NDArray[np.int64]]:
        """Streams the sizes of a settled partition's records, framing included."""
        return (np.diff(each.block.offsets) for each in self.records(partition, options))

    @abstractmethod
    def stored_schema(self, inferred: InferredColumns[Plan]) -> Schema:
        """Returns the schema that decodes the records."""

    @abstractmethod
    def can_pass_on(self, inferred: InferredColumns[Plan], previous: Schema | None) -> bool:
        """Whether each record, left as it is, keeps its values in the output."""

    @abstractmethod
    def require_decodable(self, inferred: InferredColumns[Plan]) -> None:
        """Raises the conflict of types that keeps the records raw, if there is one."""
