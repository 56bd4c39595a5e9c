"""The exceptions of tfshard. A message says where, what was expected, and what to do."""

from collections.abc import Sequence
from dataclasses import dataclass


class TfshardError(Exception):
    """The root of every error that tfshard raises on purpose."""


class UsageError(TfshardError, ValueError):
    """An option or argument is wrong, whatever the data holds."""


class DataError(TfshardError):
    """An input, a value or a dataset is not what it has to be."""


class StorageError(TfshardError):
    """A file could not be listed, read or written."""


class NotFoundError(StorageError):
    """A file or folder does not exist."""


class NoInputFilesError(NotFoundError):
    """A folder that exists, or a glob, has no file at all."""

    def __init__(self, message: str, path: str = "") -> None:
        super().__init__(message)
        self.path = path


class ChangedError(StorageError):
    """A file is no longer the one that was listed or indexed."""


class ConflictError(TfshardError):
    """The output holds another job's work."""


class TransformError(TfshardError):
    """The user's transform failed."""


@dataclass(frozen=True)
class RowFault:
    """Why one row of a batch is a bad row."""

    row: int  # within the batch
    column: str | None
    reason: str  # 'expected a number, found "n/a"'
    advice: str = ""  # 'Add --null n/a to read it as missing'


class RowsError(DataError):
    """Some rows of a batch cannot be used. The caller knows which file they came from."""

    def __init__(self, faults: list[RowFault]) -> None:
        super().__init__(faults)
        self.faults = faults

    def __str__(self) -> str:
        first = self.faults[0]
        column = "" if first.column is None else f", column {quoted(first.column)}"
        return f"row {first.row:,} of the batch{column}: {first.reason}."


@dataclass(frozen=True)
class BrokenExpectation:
    """One limit of `--expect` that a job's new records do not keep."""

    expectation: str  # its key, such as "max_null_share"
    feature: str | None
    limit: int | float | str | None
    found: int | float | str | None
    reason: str  # 'expected at most 100, found 250'

    def __str__(self) -> str:
        feature = "" if self.feature is None else f", feature {quoted(self.feature)}"
        return f"{self.expectation}{feature}: {self.reason}."


class GateError(DataError):
    """A job's new records break its expectations. From a remote runner, only the text arrives."""

    def __init__(self, message: str, broken: Sequence[BrokenExpectation] = ()) -> None:
        super().__init__(message)
        self.broken = tuple(broken)


def printable(text: str) -> str:
    """Escapes whatever a terminal would act on or hide."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def quoted(value: object, limit: int = 80) -> str:
    """Returns a name or value from the data as a message shows it: escaped, and cut short."""
    text = value.decode(errors="backslashreplace") if isinstance(value, bytes) else str(value)
    return f'"{printable(text[:limit])}{"..." if len(text) > limit else ""}"'
