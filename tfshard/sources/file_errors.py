"""Builds the errors for an input file that is damaged, or is not of the expected format."""

import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import pyarrow as pa

from tfshard.errors import DataError, TfshardError, printable, quoted
from tfshard.sources.text.compression import compression_of
from tfshard.storage import File, FileInfo, Store
from tfshard.storage.urls import display_url
from tfshard.tfrecord import sniff


@contextmanager
def explain_arrow_errors(file: File, place: str) -> Iterator[None]:
    """Turns pyarrow's errors about a file's content into DataErrors that name the file.

    `place` is the part that is being read, such as "Parquet footer".
    """
    try:
        yield
    except TfshardError:
        raise
    except (pa.ArrowException, OSError, ValueError, TypeError) as error:
        if _is_from_extension_type(error):
            raise DataError(
                f"{display_url(file.url)}: a library that this program has imported cannot read "
                f"its own column type here ({quoted(error, 100)}). Convert the file with the "
                "tfshard command, which reads the plain values."
            ) from None
        if not isinstance(error, pa.ArrowException | OSError | UnicodeError):
            raise
        file.check()
        detail = printable(" ".join(str(error).split())[:200]).rstrip(".")
        raise DataError(
            f"{display_url(file.url)}, {place}: cannot be read ({detail}). Copy or write the file "
            "again."
        ) from None


def _is_from_extension_type(error: Exception) -> bool:
    """Whether an error came from a library that has registered one of the file's types.

    pyarrow cannot be kept from handing the type to that library.
    """
    frames = traceback.walk_tb(error.__traceback__)
    return any(frame.f_code.co_name == "__arrow_ext_deserialize__" for frame, _ in frames)


def wrong_format_error(store: Store, file: FileInfo, expected: str, advice: str) -> DataError:
    """Returns the error for a file that is not `expected`, with what its first bytes show."""
    with store.open(file) as opened:
        head = opened.read(0, sniff.HEAD_BYTES)
    kind = sniff.foreign_kind(head)
    if compression_of(head):
        advice = "Only text and TFRecords are read compressed. Unpack it, and convert that."
    found = "an empty file" if file.size == 0 else kind
    return DataError(
        f"{display_url(file.url)}: expected {expected}{f', found {found}' if found else ''}. "
        f"{sniff.advice_for(kind) or advice}"
    )


def refuse_unread_kinds(store: Store, files: Iterable[FileInfo]) -> None:
    """Raises for the first of these files that is of a known kind which tfshard does not read."""
    for file in files:
        with store.open(file) as opened:
            kind = sniff.foreign_kind(opened.read(0, sniff.HEAD_BYTES))
        if advice := sniff.advice_for(kind):
            raise wrong_format_error(store, file, "a table or TFRecord file", advice)
