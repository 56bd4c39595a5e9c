"""The places, errors and warnings that the text sources word alike."""

from collections.abc import Sequence

from tfshard.errors import DataError, RowFault, quoted
from tfshard.sources.source import RowOrigin
from tfshard.storage import FileInfo
from tfshard.storage.urls import display_url

# A schema file keeps only what it lists, so one that names a single column would lose the others.
IN_SCHEMA = "in a --schema file (tfshard schema prints one to edit)."


class RowBoundaryError(Exception):
    """Rows cannot be told apart from some line on. The source adds the file to the message."""

    def __init__(self, line: int, reason: str) -> None:
        super().__init__(line, reason)
        self.line, self.reason = line, reason  # the line counts from the partition's start


def line_place(file: FileInfo, line: int) -> str:
    return f"{display_url(file.url)}, line {line:,}"


def line_origin(file: FileInfo, line: int, text: bytes, encoding: str = "utf-8") -> RowOrigin:
    """Returns the origin of a row, with any bytes that break the encoding escaped."""
    decoded = text.decode(encoding, "backslashreplace")
    return RowOrigin(display_url(file.url), f"line {line:,}", decoded)


def bad_row_error(place: str, fault: RowFault) -> DataError:
    """Returns the error with which a survey stops at its first bad row."""
    column = "" if fault.column is None else f", column {quoted(fault.column)}"
    add = f"{fault.advice}, or add" if fault.advice else "Add"
    return DataError(
        f"{place}{column}: {fault.reason}.\n{add} --max-bad-rows 100 to set such rows aside."
    )


def files_warning(urls: Sequence[str], note: str) -> str:
    """Returns one warning for all these files, which names the first."""
    others = f" The like holds for {len(urls) - 1:,} more of the files." if len(urls) > 1 else ""
    return f"{display_url(urls[0])}: {note}{others}"
