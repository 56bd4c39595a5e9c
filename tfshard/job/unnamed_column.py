"""Finds the column that a job expects the rows of its .npy files in.

A .npy file states no column name: it gets the file's, or "data" among several files. That name
changes with the files of a job, so by itself it would send an append's rows to a new column.
"""

from collections.abc import Collection

from tfshard.errors import DataError, quoted
from tfshard.job.context import JobContext
from tfshard.schemas import Schema
from tfshard.schemas.schema import listed
from tfshard.sources.source import SHARED_COLUMN_NAME


def expected_name(
    name: str,
    filled: Collection[str],
    context: JobContext,
    previous: Schema | None,
    warnings: list[str],
) -> str:
    """Returns the column for the files' rows: `name`, their own, unless the job expects another.

    `filled` are the columns that the files' folders give.
    """
    earlier = [] if context.transform or previous is None else previous.names
    if context.declared:
        earlier = [entry.column for entry in context.declared.entries if entry.name in earlier]
    expected = context.needed_columns or earlier
    if name in expected or context.zipped:  # an expected column may be another table's
        return name
    if SHARED_COLUMN_NAME in expected and SHARED_COLUMN_NAME not in filled:
        return SHARED_COLUMN_NAME
    unfilled = [column for column in expected if column in earlier and column not in filled]
    if len(unfilled) > 1:
        raise DataError(
            f"a .npy file states no column name, and the dataset has {listed(unfilled)}. Say which "
            "it fills in a file for --schema, with an entry such as "
            f"{{name: {quoted(unfilled[0])}, source: {quoted(name)}}}."
        )
    if not unfilled:
        return name
    # It names no file, so that nightly appends leave one warning in the manifest.
    warnings.append(
        f"a .npy file states no column name, so its rows were appended to {quoted(unfilled[0])}. "
        "To choose the column yourself, give a `source` in a file for --schema."
    )
    return unfilled[0]
