"""Streams the rows of a database cursor, or of a pyarrow Dataset."""

import sys
from collections import Counter
from collections.abc import Callable, Iterator, Sized
from contextlib import suppress
from itertools import chain, islice
from typing import Any
from weakref import WeakSet

import pyarrow as pa

from tfshard.errors import UsageError, quoted
from tfshard.sources.memory.snapshots import members_of
from tfshard.sources.queries.sql.postgresql_cursors import is_from_postgresql, with_exact_types

_ARROW_METHODS = ("to_arrow_reader", "fetch_record_batch")  # DuckDB's, and ADBC's
_READ_CURSORS: WeakSet[Any] = WeakSet()
_USED_UP = (
    "this cursor has no rows left, and an earlier call has read it. Execute its query again, on a "
    "new cursor."
)
_ROWS_AT_ONCE = 256
_SCANNED_ROWS = 8192


def as_stream(data: Any) -> Any:
    """Returns a cursor or a Dataset as Arrow batches or as named rows, and other data as it is."""
    datasets = sys.modules.get("pyarrow.dataset")
    if datasets and isinstance(data, datasets.Dataset):
        # By default it reads 16 long batches ahead, in each of 4 files.
        data = data.scanner(batch_size=_SCANNED_ROWS, batch_readahead=1, fragment_readahead=1)
    if datasets and isinstance(data, datasets.Scanner):
        return data.to_reader()
    if hasattr(data, "__arrow_c_stream__") or not hasattr(type(data), "fetchmany"):
        return data
    for method in _ARROW_METHODS:
        if hasattr(type(data), method):
            return _arrow_batches(data, getattr(data, method))
    return _named_rows(data) if hasattr(data, "description") else data


def _arrow_batches(cursor: Any, open_reader: Callable[[], Any]) -> pa.RecordBatchReader:
    _column_names(cursor)
    if (reader := open_reader()) is None:
        raise UsageError(_USED_UP)
    reader = with_exact_types(reader) if is_from_postgresql(reader.schema) else reader
    first = list(islice(filter(len, reader), 1))
    _refuse_if_used_up(cursor, first)
    return pa.RecordBatchReader.from_batches(reader.schema, chain(first, reader))


def _named_rows(cursor: Any) -> Iterator[Any]:
    rows = cursor.fetchmany(_ROWS_AT_ONCE)  # first: only then has a server-side cursor its columns
    names = _column_names(cursor)
    _refuse_if_used_up(cursor, rows)
    if not rows:
        yield pa.table({name: pa.nulls(0) for name in names})
    while rows:
        for row in rows:
            yield dict(zip(names, row, strict=True)) if members_of(row) is None else row
        rows = cursor.fetchmany(_ROWS_AT_ONCE)


def _refuse_if_used_up(cursor: Any, first_rows: Sized) -> None:
    """Keeps a call that is repeated after an error from writing an empty dataset."""
    if not first_rows and cursor in _READ_CURSORS:
        raise UsageError(_USED_UP)
    if first_rows:
        with suppress(TypeError):  # it takes no weak reference
            _READ_CURSORS.add(cursor)


def _column_names(cursor: Any) -> list[str]:
    if not cursor.description:
        raise UsageError("this cursor has no rows to give. Execute a SELECT on it first.")
    names = [column[0] for column in cursor.description]
    name, count = Counter(names).most_common(1)[0]
    if count > 1:
        raise UsageError(
            f"the cursor has {count} columns named {quoted(name)}. Rename them with AS."
        )
    return names
