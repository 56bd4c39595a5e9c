"""Bad rows: the first one stops the job, unless the user allows some to be set aside."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tfshard import storage
from tfshard.errors import DataError, RowFault, RowsError, printable, quoted
from tfshard.schemas.conform import display_value
from tfshard.sources.source import RowOrigin, Rows

T = TypeVar("T")


@dataclass(frozen=True)
class GoodRows:
    """The rows of a batch that have not been set aside."""

    batch: pa.RecordBatch
    rows: NDArray[np.int64]  # their numbers in the batch as it was read
    origin: Callable[[int], RowOrigin]  # of a row, by that number

    @staticmethod
    def all(batch: pa.RecordBatch, origin: Callable[[int], RowOrigin]) -> "GoodRows":
        return GoodRows(batch, np.arange(len(batch)), origin)

    def only(self, wanted: NDArray[np.bool_]) -> "GoodRows":
        """Returns the rows that are marked in `wanted`."""
        if wanted.all():
            return self
        rows = self.rows[wanted]
        # Arrow loses the length of a batch without columns.
        batch = self.batch.filter(wanted) if self.batch.num_columns else self.batch[: len(rows)]
        return GoodRows(batch, rows, self.origin)


class BadRowCollector:
    """Collects the bad rows of one segment as lines of JSON, up to the job's limit."""

    def __init__(self, allowed: int) -> None:
        self._allowed = allowed
        self.lines: list[bytes] = []

    def add(self, origin: RowOrigin, fault: RowFault) -> None:
        """Sets a row aside, or raises DataError if no more are allowed."""
        file = printable(storage.redact(origin.file))
        if len(self.lines) >= self._allowed:
            column = "" if fault.column is None else f", column {quoted(fault.column)}"
            if self._allowed:
                way = f"more rows are bad than --max-bad-rows {self._allowed} allows"
                advice = f"{fault.advice}: {way}" if fault.advice else way.capitalize()
            else:
                way = "--max-bad-rows 100 to set such rows aside"
                advice = f"{fault.advice}, or add {way}" if fault.advice else f"Add {way}"
            raise DataError(f"{file}, {origin.place}{column}: {fault.reason}.\n{advice}.")
        entry = {"file": file, "place": origin.place, "column": fault.column}
        entry |= {"reason": fault.reason, "text": origin.text}
        self.lines.append(json.dumps(entry).encode() + b"\n")

    def good_rows(self, rows: Rows) -> GoodRows:
        """Sets aside the rows in which the source found a fault, and returns the others.

        Those that do not meet --where are left out too.
        """
        good = self._drop(GoodRows.all(rows.batch, rows.origin), rows.faults)
        return good if rows.matches is None else good.only(rows.matches[good.rows])

    def _drop(self, good: GoodRows, faults: Sequence[RowFault]) -> GoodRows:
        """Sets each faulty row aside for its first fault, and returns the others."""
        if not faults:
            return good
        first_of_row = {fault.row: fault for fault in reversed(faults)}
        for row, fault in sorted(first_of_row.items()):
            origin = good.origin(int(good.rows[row]))
            if origin.text is None and self._allowed:
                origin = RowOrigin(origin.file, origin.place, _as_text(good.batch, row))
            self.add(origin, fault)
        left = np.delete(np.arange(len(good.rows)), list(first_of_row))
        return GoodRows(good.batch.take(left), good.rows[left], good.origin)

    def retry_without_bad(self, good: GoodRows, work: Callable[[GoodRows], T]) -> T:
        """Repeats `work` without the rows that it raises RowsError for, until it passes."""
        while True:
            try:
                return work(good)
            except RowsError as error:
                good = self._drop(good, error.faults)


def _as_text(batch: pa.RecordBatch, row: int) -> str:
    values = {name: display_value(batch[name][row]) for name in batch.schema.names}
    return json.dumps(values, default=str, ensure_ascii=False)
