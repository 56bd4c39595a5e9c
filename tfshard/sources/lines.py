"""Plain text as a Format: a row for each line, in the column `text`."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from tfshard.errors import DataError, Fault, quoted
from tfshard.sources.source import Origin, Piece, ReadOptions, Rows, Survey, Typing, slice_rows
from tfshard.sources.text import stream
from tfshard.sources.text.encoding import (
    ENCODING_ADVICE,
    Tally,
    assumed_1252,
    files_in_1252,
    is_utf8,
    tally,
)
from tfshard.storage import FileInfo
from tfshard.storage.urls import shown

MAX_LINE_BYTES = 256 << 20

_SCHEMA = pa.schema({"text": pa.string()})
_BATCH_ROWS = 1 << 16  # a blank line is one byte here, and thirty as a record


@dataclass(frozen=True)
class _Evidence:
    tally: Tally
    has_inner_cr: bool  # in its only line


def split(file: FileInfo, options: ReadOptions) -> Iterator[Piece]:
    coding = stream.detect(file, options, allow_html=True)
    return stream.even_pieces(file, coding.splittable, coding, options)


def survey(piece: Piece, options: ReadOptions) -> Survey:
    start, stop = stream.line_range(piece, options)
    lines, counts, has_inner_cr = 0, Tally(), False
    for text, count in _whole_lines(replace(piece, start=start, stop=stop), options):
        lines += count
        has_inner_cr = lines == 1 and b"\r" in text.rstrip(b"\r")
        if piece.detail.encoding is None:
            counts += tally(text)
    return Survey(start, stop, lines, lines, _Evidence(counts, has_inner_cr))


def decide(surveys: Sequence[tuple[Piece, Survey]], options: ReadOptions) -> Typing:
    windows_files = files_in_1252((piece.file, found.evidence.tally) for piece, found in surveys)
    warnings = [*map(assumed_1252, windows_files)]
    warnings += [
        f"{shown(piece.file.url)} is one line, since CR alone ends none. "
        "If it should, replace each by LF, as with tr '\\r' '\\n'."
        for piece, found in surveys
        if found.evidence.has_inner_cr and (found.start, found.stop) == (0, piece.file.size)
    ][:1]
    return Typing(_SCHEMA, tuple(warnings), frozenset(file.url for file in windows_files))


def read(piece: Piece, typing: Typing, options: ReadOptions) -> Iterator[Rows]:
    coding: stream.Coding = piece.detail
    assumed = "cp1252" if piece.file.url in typing.detail else "utf-8"
    encoding = "utf-8" if coding.transcoded else coding.encoding or assumed
    line = piece.first_line + 1
    for text, _ in _whole_lines(piece, options):
        lines, faults = _decode(text, encoding)
        origin = partial(_origin, piece.file, line, lines)
        rows = Rows(pa.record_batch([lines], _SCHEMA), origin, faults)
        for start in range(0, len(lines), _BATCH_ROWS):
            yield slice_rows(rows, start, start + _BATCH_ROWS)
        line += len(lines)


def _whole_lines(piece: Piece, options: ReadOptions) -> Iterator[tuple[bytes, int]]:
    """Runs of lines, joined by LF and without the last one's end, each with their number."""
    held: list[bytes] = []
    held_bytes, line = 0, piece.first_line + 1
    chunks = stream.byte_chunks(piece.file, piece.detail, piece.start, piece.stop, options)
    with closing(chunks):
        for chunk in chunks:
            end = chunk.rfind(b"\n") + 1
            if held_bytes + (chunk.find(b"\n") if end else len(chunk)) > MAX_LINE_BYTES:
                raise DataError(
                    f"{shown(piece.file.url)}, line {line:,}: it is longer than the limit of "
                    f"{MAX_LINE_BYTES:,} bytes. Break it up, or keep the file whole with "
                    "--format files."
                )
            if end:
                text = b"".join([*held, chunk[:end]])
                text = text.replace(b"\r\n", b"\n") if b"\r" in text else text
                count = text.count(b"\n")
                yield text[:-1], count
                held, held_bytes, line = [], 0, line + count
            held.append(chunk[end:])
            held_bytes += len(chunk) - end
    if held_bytes:
        yield b"".join(held), 1


def _decode(text: bytes, encoding: str) -> tuple[pa.Array, list[Fault]]:
    """The lines as strings. In a bad one, the bytes that break the encoding are escaped."""
    faults = []
    if encoding != "utf-8" or not is_utf8(text):
        try:
            text = text.decode(encoding).encode()
        except UnicodeDecodeError:
            faults = list(_undecodable(text, encoding))
            text = text.decode(encoding, "backslashreplace").encode()
    whole = pa.array([text], pa.binary()).view(pa.string())
    return pc.split_pattern(whole, "\n").flatten(), faults


def _undecodable(text: bytes, encoding: str) -> Iterator[Fault]:
    for row, line in enumerate(text.split(b"\n")):
        try:
            line.decode(encoding)
        except UnicodeDecodeError as error:
            near = quoted(line[max(0, error.start - 10) : error.end + 10])
            yield Fault(row, None, f"the text is not valid {encoding}, in {near}", ENCODING_ADVICE)


def _origin(file: FileInfo, first_line: int, lines: pa.Array, row: int) -> Origin:
    return Origin(shown(file.url), f"line {first_line + row:,}", lines[row].as_py())
