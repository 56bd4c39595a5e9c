"""What a table format tells of one snapshot: its columns, its live files and their deleted rows."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tfshard import storage
from tfshard.errors import DataError, quoted
from tfshard.format.manifest import Snapshot
from tfshard.storage import Store
from tfshard.storage.urls import display_url, may_refer_to
from tfshard.where.conditions import Condition

# In the metadata of a table's field, at any depth, these say where files keep it. The id decides
# if the field and the file both have ids. Otherwise the stored names do, or else its own name.
FIELD_ID = b"PARQUET:field_id"
STORED_NAMES = b"tfshard.stored_names"  # a JSON list
CHECK_TABLE = "Check the table with its own tools."


class Deletes(ABC):
    """The rows that a table has deleted from one of its files. It must pickle small."""

    @property
    @abstractmethod
    def fingerprint(self) -> str:
        """Text that changes whenever those rows do."""

    @abstractmethod
    def positions(self, store: Store) -> NDArray[np.int64]:
        """Returns their numbers in the file, counted from 0, in rising order and each once."""


@dataclass(frozen=True)
class LiveFile:
    """A Parquet file that holds rows of a snapshot."""

    url: str  # as the Store takes it
    size: int
    # By the table's column names: the value of every row, such as a partition's.
    constants: Mapping[str, pa.Scalar] = field(default_factory=dict)
    deletes: Deletes | None = None


@dataclass(frozen=True)
class LoggedFile:
    """The `detail` of a table's InputFile. All files of a table share one `schema` object."""

    schema: pa.Schema
    file: LiveFile | None  # None stands for a table without live files, which still has columns
    opened_as: str = ""  # the URL under which the table can be opened again
    folder: str = ""  # the table's


class LakeTable(ABC):
    """One snapshot of a table. Later commits change nothing that it gives."""

    snapshot: Snapshot
    schema: pa.Schema  # in the types that its rows are read as

    @property
    def folder(self) -> str:
        """The table's folder, spelt as in the URLs of the live files that lie below it."""
        return self.snapshot.table

    @abstractmethod
    def live_files(self, where: Condition | None) -> Iterator[LiveFile]:
        """Streams the files in a fixed order. It may leave out those that fail a bound `where`."""


def checked_url(url: str, table: str) -> str:
    """Returns the URL of a file that a table's log lists, or raises if the log may not list it."""
    is_allowed = may_refer_to(table, url)
    if not is_allowed or "\0" in url:
        problem = "is no path" if is_allowed else "is in no bucket, although the table is"
        raise DataError(
            f"{display_url(table)}: its log lists {quoted(storage.redact(url), 200)}, which "
            f"{problem}. {CHECK_TABLE}"
        )
    return url
