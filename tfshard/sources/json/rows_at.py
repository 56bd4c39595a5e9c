"""--rows-at: picks the list of rows out of a JSON object, as the object streams by."""

import json
import re
import shlex
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from tfshard.errors import printable, quoted
from tfshard.sources.json.scanning import BLANK, BracketScanner, Positions, ScannedChunk
from tfshard.sources.text.encoding import decode_provisionally
from tfshard.sources.text.messages import RowBoundaryError

TOP_LEVEL = "."  # as a key: the file's own arrays

_KEY_BYTES = 4096  # how far before its value a key may start
_KEY_BACKWARDS = re.compile(rb'\s*:\s*"((?:[^"]|"\\)*+)"')
_MOST_NAMED_LISTS = 10
_MOST_EXPLORED_OBJECTS = 10_000  # off the way to the key, in search of lists to name


def option_for(key: str) -> str:
    """Returns the option as it has to be typed in a shell."""
    return f"--rows-at {printable(shlex.quote(key))}"


def lists_at(key: str, chunks: Iterable[bytes]) -> Iterator[bytes]:
    """Yields the list at `key` of each top-level object, and of all else only the line breaks."""
    finder = _ListFinder(key)
    for chunk in filter(None, chunks):
        yield finder.pick(chunk)
    finder.finish()


@dataclass(frozen=True)
class _PassedValue:
    """A list or object that is open, and whose inner brackets need no look."""

    outer_depth: int
    holds_rows: bool = False


class _ListFinder:
    """Follows the keys of nested objects from chunk to chunk, and keeps the list at one key."""

    def __init__(self, key: str) -> None:
        self._key = key
        self._scanner = BracketScanner()
        self._tail = b""  # of the text before the chunk, where a key may have begun
        self._prefixes: list[str] = []  # of the keys in each open object: "", "payload."
        self._passed: _PassedValue | None = None
        self._top_line = 1  # where the top-level value starts
        self._found_line: int | None = None  # where its list starts
        self._other_lists: dict[str, None] = {}
        self._explored = 0

    def pick(self, chunk: bytes) -> bytes:
        """Returns what is kept of the next chunk."""
        scanned = self._scanner.scan(chunk)
        brackets = np.flatnonzero(scanned.steps)
        positions, depths = scanned.positions[brackets], scanned.depths[brackets]
        ends: dict[int, Positions] = {}  # by depth, the brackets that lead to it
        text, parts = self._tail + chunk, []
        index = done = 0
        while index < len(positions):
            if self._passed:
                depth = self._passed.outer_depth
                if depth not in ends:
                    ends[depth] = np.flatnonzero(depths == depth)
                if (at := ends[depth].searchsorted(index)) == len(ends[depth]):
                    break
                index = int(ends[depth][at])
            position = int(positions[index])
            parts.append(self._kept(chunk, done, position + bool(self._passed), scanned))
            done = position + bool(self._passed)
            if self._passed:
                self._passed = None
            elif chunk[position] in b"}]":
                self._close_object()
                done += 1
            else:
                stop = len(self._tail) + position
                before = text[max(0, stop - _KEY_BYTES) : stop]
                self._open(chunk[position] == ord("["), before, scanned.line_at(position))
            index += 1
        parts.append(self._kept(chunk, done, len(chunk), scanned))
        self._tail = text[-_KEY_BYTES:]
        return b"".join(parts)

    def finish(self) -> None:
        self._scanner.require_closed(self._top_line)

    def _kept(self, chunk: bytes, start: int, stop: int, scanned: ScannedChunk) -> bytes:
        """Returns what is kept of a range of the chunk, within which the state does not change."""
        if self._passed and self._passed.holds_rows:
            return chunk[start:stop]
        if not (self._passed or self._prefixes) and (
            rest := chunk[start:stop].lstrip(BLANK + b",")
        ):
            reason = f"expected a JSON object for --rows-at, found {quoted(rest.rstrip(), 30)}."
            raise RowBoundaryError(scanned.line_at(stop - len(rest)), reason)
        return b"\n" * chunk.count(b"\n", start, stop)

    def _open(self, is_list: bool, before: bytes, line: int) -> None:
        depth = len(self._prefixes)
        if not depth:
            self._open_top_level(is_list, line)
            return
        name = _key_ending(before)
        path = None if name is None else self._prefixes[-1] + name
        if path is None:
            self._passed = _PassedValue(depth)
        elif is_list:
            self._passed = _PassedValue(depth, holds_rows=path == self._key)
            self._note_list(path, line)
        elif self._key.startswith(f"{path}.") or self._explored < _MOST_EXPLORED_OBJECTS:
            self._prefixes.append(f"{path}.")
            self._explored += 1
        else:
            self._passed = _PassedValue(depth)

    def _open_top_level(self, is_list: bool, line: int) -> None:
        self._top_line, self._found_line, self._other_lists = line, None, {}
        if not is_list:
            self._prefixes.append("")
        elif self._key == TOP_LEVEL:
            self._passed = _PassedValue(0, holds_rows=True)
        else:
            reason = f"expected an object with the key {quoted(self._key)}, found an array."
            raise RowBoundaryError(
                line, f"{reason}\nLeave out --rows-at to read its items as rows."
            )

    def _note_list(self, path: str, line: int) -> None:
        if path != self._key:
            if len(self._other_lists) <= _MOST_NAMED_LISTS:
                self._other_lists[path] = None
        elif self._found_line is None:
            self._found_line = line
        else:
            reason = f"{quoted(path)} names two lists, here and on line {self._found_line:,}."
            raise RowBoundaryError(line, f"{reason} Rename one of them.")

    def _close_object(self) -> None:
        self._prefixes.pop()
        if self._prefixes or self._found_line is not None:
            return
        names = [quoted(path, 200) for path in self._other_lists]
        names[_MOST_NAMED_LISTS:] = ["..."] * (len(names) > _MOST_NAMED_LISTS)
        advice = (
            f"These keys hold lists: {', '.join(names)}. Give one of them to --rows-at."
            if names
            else "None of its keys holds a list. Without --rows-at, each object is a row."
        )
        reason = f"this object has no list at {quoted(self._key, 200)}."
        raise RowBoundaryError(self._top_line, f"{reason}\n{advice}")


def _key_ending(text: bytes) -> str | None:
    """Returns the key of the value that follows this text, or None if it is too long or no JSON."""
    if (backwards := _KEY_BACKWARDS.match(text[::-1])) is None:
        return None
    try:
        return str(json.loads(f'"{decode_provisionally(backwards[1][::-1])}"'))
    except ValueError:
        return None
