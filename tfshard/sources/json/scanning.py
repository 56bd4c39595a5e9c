"""Follows the strings and brackets of a stream of JSON, a chunk at a time and without parsing."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from tfshard.sources.text.messages import RowBoundaryError

Positions = NDArray[np.intp]

BLANK = b" \t\r\n"

_IS_MARK = bytes(byte in b'"\\{}[],\n' for byte in range(256))
_NEWLINE, _QUOTE, _BACKSLASH = b'\n"\\'
_STEP = np.zeros(256, np.int8)
_STEP[list(b"{[")], _STEP[list(b"}]")] = 1, -1


@dataclass(frozen=True)
class ScannedChunk:
    """The quotes, backslashes, brackets, commas and line breaks of one chunk."""

    positions: Positions
    marks: NDArray[np.uint8]  # the byte at each position
    in_string: NDArray[np.bool_]
    steps: NDArray[np.int8]  # 1 for a bracket that opens, -1 for one that closes, else 0
    depths: NDArray[np.signedinteger]  # after each mark
    breaks: Positions
    first_line: int

    def line_at(self, position: int) -> int:
        return self.first_line + int(self.breaks.searchsorted(position))


class BracketScanner:
    """Scans the chunks of one stream, in order."""

    def __init__(self) -> None:
        self._line = 1
        self._depth = 0
        self._in_string = False
        self._escaped = False

    def require_closed(self, line: int) -> None:
        """Raises if the stream ends within the value that starts on this line."""
        if self._depth or self._in_string:
            reason = "the file ends before every bracket is closed, so it may have been cut short."
            raise RowBoundaryError(line, reason)

    def scan(self, chunk: bytes) -> ScannedChunk:
        view = np.frombuffer(chunk, np.uint8)
        positions = np.flatnonzero(np.frombuffer(chunk.translate(_IS_MARK), np.bool_))
        marks = view[positions]
        quotes = marks == _QUOTE
        if self._escaped or b"\\" in chunk:
            escaped = self._escaped_positions(positions[marks == _BACKSLASH], len(chunk))
            quotes[np.searchsorted(positions, escaped[view[escaped] == _QUOTE])] = False
        inside = np.bitwise_xor.accumulate(quotes) ^ self._in_string
        steps = _STEP[marks] * ~inside
        depths = self._depth + np.cumsum(steps)
        breaks = positions[marks == _NEWLINE]
        scanned = ScannedChunk(positions, marks, inside, steps, depths, breaks, self._line)

        unclosed = inside & (marks == _NEWLINE)
        if (broken := unclosed | (depths < 0)).any():
            first = int(broken.argmax())
            what = "a quote is never closed" if unclosed[first] else "a bracket closes nothing"
            reason = f"{what}, so the rows after it cannot be told apart."
            raise RowBoundaryError(scanned.line_at(positions[first]), reason)
        if len(positions):
            self._in_string, self._depth = bool(inside[-1]), int(depths[-1])
        self._line += len(breaks)
        return scanned

    def _escaped_positions(self, slashes: Positions, size: int) -> Positions:
        """Returns the positions that follow an odd run of backslashes."""
        if self._escaped:
            slashes = np.concatenate([[-1], slashes])
        order = np.arange(len(slashes))
        run_starts = np.maximum.accumulate(np.where(np.diff(slashes, prepend=-3) > 1, order, 0))
        escaped: Positions = slashes[(order - run_starts) % 2 == 0] + 1
        self._escaped = bool(escaped[-1] == size)
        return escaped[:-1] if self._escaped else escaped
