"""Finds where the rows of a JSON text begin and end, without parsing them."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from tfshard.sources.json.layout import JsonLayout
from tfshard.sources.json.scanning import BLANK, BracketScanner, Positions
from tfshard.sources.text.messages import RowBoundaryError

MAX_ROW_BYTES = 1 << 30

_IS_BLANK = np.isin(np.arange(256), list(BLANK))
_NEWLINE, _COMMA = b"\n,"
_TOO_LONG_ADVICE = (
    "If the rows are a list inside it, add --rows-at KEY. Else, is a bracket missing?"
)


@dataclass(frozen=True)
class JsonBuffer:
    """Text that holds consecutive rows with only white space between them, and their offsets."""

    data: bytes
    starts: Positions
    stops: Positions
    lines: Positions  # on which each row starts, from 1

    def __len__(self) -> int:
        return len(self.starts)

    def row(self, index: int) -> bytes:
        return self.data[self.starts[index] : self.stops[index]]

    def text(self) -> bytes:
        return self.data[self.starts[0] : self.stops[-1]]

    def parts(self, rows: int) -> Iterator["JsonBuffer"]:
        for first in range(0, len(self), rows):
            part = slice(first, first + rows)
            yield JsonBuffer(self.data, self.starts[part], self.stops[part], self.lines[part])

    def all_in_braces(self) -> bool:
        view = np.frombuffer(self.data, np.uint8)
        return bool(((view[self.starts] == ord("{")) & (view[self.stops - 1] == ord("}"))).all())


class RowSplitter:
    """Splits one stream of UTF-8 into rows. Afterwards, `line` is the line on which it ended."""

    def __init__(self, layout: JsonLayout) -> None:
        self.line = 1  # of the first byte that is held back
        # Where the first array of rows starts and ends, and where a second one starts.
        self.array_lines: list[int] = []
        self._layout = layout
        self._scanner = BracketScanner()
        self._held: list[bytes] = []  # the start of a row whose end has not come yet

    def buffers(self, chunks: Iterable[bytes]) -> Iterator[JsonBuffer]:
        held_bytes = 0
        for chunk in filter(None, chunks):
            if self._layout == "lines":
                bounds = np.flatnonzero(np.frombuffer(chunk, np.uint8) == _NEWLINE)
            else:
                chunk, bounds = self._scan(chunk)
            if held_bytes + (bounds[0] if len(bounds) else len(chunk)) > MAX_ROW_BYTES:
                reason = f"this row is longer than the limit of {MAX_ROW_BYTES:,} bytes"
                raise RowBoundaryError(self._held_line(), f"{reason}.\n{_TOO_LONG_ADVICE}")
            if not len(bounds):
                self._held.append(chunk)
                held_bytes += len(chunk)
                # --rows-at leaves the line breaks of all that it passes over, however many.
                if not any(part.strip(BLANK) for part in self._held):
                    self.line += sum(part.count(b"\n") for part in self._held)
                    self._held, held_bytes = [], 0
                continue
            end = int(bounds[-1])
            buffer = self._buffer(
                b"".join([*self._held, memoryview(chunk)[:end]]), bounds + held_bytes
            )
            self._held, held_bytes = [chunk[end:]], len(chunk) - end
            if len(buffer):
                yield buffer
        self._scanner.require_closed(self._held_line())
        if len(buffer := self._buffer(b"".join(self._held), np.array([held_bytes]))):
            yield buffer

    def _held_line(self) -> int:
        """Returns the line on which the unfinished row starts."""
        held = next((i for i, part in enumerate(self._held) if part.strip(BLANK)), -1)
        before = self._held[:held] if held >= 0 else []
        if held >= 0:
            part = self._held[held]
            before.append(part[: len(part) - len(part.lstrip(BLANK))])
        return self.line + sum(part.count(b"\n") for part in before)

    def _buffer(self, data: bytes, bounds: Positions) -> JsonBuffer:
        view = np.frombuffer(data, np.uint8)
        starts, stops = _trimmed(data, np.concatenate([[0], bounds[:-1]]), bounds)
        breaks = np.flatnonzero(view == _NEWLINE)
        lines = self.line + np.searchsorted(breaks, starts)
        self.line += len(breaks)
        return JsonBuffer(data, starts, stops, lines)

    def _scan(self, chunk: bytes) -> tuple[bytes, Positions]:
        """Returns the chunk with its separators blanked, and the positions between its rows."""
        scanned = self._scanner.scan(chunk)
        level = 1 if self._layout == "array" else 0
        # The depth around a bracket, whether it opens or closes.
        outer = scanned.depths - (scanned.steps > 0)
        near = np.flatnonzero((outer <= level) & ~scanned.in_string)
        positions, marks, steps = scanned.positions[near], scanned.marks[near], scanned.steps[near]
        encloses_rows = (steps != 0) & (outer[near] < level)
        if (stray := encloses_rows & (marks == ord("{"))).any():
            line = scanned.line_at(positions[stray][0])
            raise RowBoundaryError(line, "an object follows the end of the file's array.")
        first_brackets = positions[encloses_rows][: 3 - len(self.array_lines)]
        self.array_lines += map(scanned.line_at, first_brackets)
        separates = (marks == _COMMA) | encloses_rows
        blanked = np.frombuffer(chunk, np.uint8).copy()
        blanked[positions[separates]] = ord(" ")
        return blanked.tobytes(), (positions + (steps < 0))[separates | (steps != 0)]


def _trimmed(data: bytes, starts: Positions, stops: Positions) -> tuple[Positions, Positions]:
    """Returns the same ranges without their outer white space, and without the blank ones."""
    view = np.frombuffer(data, np.uint8)
    for _ in range(12):
        filled = starts < stops
        starts, stops = starts[filled], stops[filled]
        leading, trailing = _IS_BLANK[view[starts]], _IS_BLANK[view[stops - 1]]
        if not (padded := leading | trailing).any():
            return starts, stops
        starts, stops = starts + leading, stops - trailing
    for index in np.flatnonzero(padded):
        text = data[starts[index] : stops[index]]
        starts[index] += len(text) - len(text.lstrip(BLANK))
        stops[index] -= len(text) - len(text.rstrip(BLANK))
    return starts[starts < stops], stops[starts < stops]
