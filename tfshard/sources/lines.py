"""Plain text as a Source: a row for each line, in the column `text`."""

from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from tfshard.errors import DataError, Fault, quoted
from tfshard.sources.read_options import ReadOptions
from tfshard.sources.source import (
    InferredColumns,
    Partition,
    RowOrigin,
    Rows,
    Source,
    Survey,
    Surveys,
    slice_rows,
)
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
from tfshard.storage.urls import display_url

MAX_LINE_BYTES = 256 << 20

_SCHEMA = pa.schema({"text": pa.string()})
_BATCH_ROWS = 1 << 16  # a blank line is one byte here, and thirty as a record


@dataclass(frozen=True)
class _Evidence:
    tally: Tally
    has_inner_cr: bool  # in its only line


class LinesSource(Source[stream.Coding, _Evidence, frozenset[str]]):
    """Reads each line as one row."""

    text_options = ("encoding",)

    def partitions(
        self, file: FileInfo, options: ReadOptions
    ) -> Iterator[Partition[stream.Coding]]:
        coding = stream.detect(file, options, allow_html=True)
        return stream.even_partitions(file, coding.splittable, coding, options)

    def survey(
        self, partition: Partition[stream.Coding], options: ReadOptions
    ) -> Survey[_Evidence]:
        start, stop = stream.line_range(partition, options)
        lines, counts, has_inner_cr = 0, Tally(), False
        for text, count in _whole_lines(replace(partition, start=start, stop=stop), options):
            lines += count
            has_inner_cr = lines == 1 and b"\r" in text.rstrip(b"\r")
            if partition.detail.encoding is None:
                counts += tally(text)
        return Survey(start, stop, lines, _Evidence(counts, has_inner_cr), lines)

    def infer_columns(
        self, surveys: Surveys[stream.Coding, _Evidence], options: ReadOptions
    ) -> InferredColumns[frozenset[str]]:
        windows_files = files_in_1252(
            (partition.file, found.evidence.tally) for partition, found in surveys
        )
        warnings = [*map(assumed_1252, windows_files)]
        warnings += [
            f"{display_url(partition.file.url)} is one line, since CR alone ends none. "
            "If it should, replace each by LF, as with tr '\\r' '\\n'."
            for partition, found in surveys
            if found.evidence.has_inner_cr and (found.start, found.stop) == (0, partition.file.size)
        ][:1]
        return InferredColumns(
            _SCHEMA, frozenset(file.url for file in windows_files), tuple(warnings)
        )

    def read(
        self,
        partition: Partition[stream.Coding],
        inferred: InferredColumns[frozenset[str]],
        options: ReadOptions,
    ) -> Iterator[Rows]:
        coding: stream.Coding = partition.detail
        assumed = "cp1252" if partition.file.url in inferred.plan else "utf-8"
        encoding = "utf-8" if coding.transcoded else coding.encoding or assumed
        line = partition.first_line + 1
        for text, _ in _whole_lines(partition, options):
            lines, faults = _decode(text, encoding)
            origin = partial(_origin, partition.file, line, lines)
            rows = Rows(pa.record_batch([lines], _SCHEMA), origin, faults)
            for start in range(0, len(lines), _BATCH_ROWS):
                yield slice_rows(rows, start, start + _BATCH_ROWS)
            line += len(lines)


SOURCE = LinesSource()


def _whole_lines(
    partition: Partition[stream.Coding], options: ReadOptions
) -> Iterator[tuple[bytes, int]]:
    """Runs of lines, joined by LF and without the last one's end, each with their number."""
    held: list[bytes] = []
    held_bytes, line = 0, partition.first_line + 1
    chunks = stream.byte_chunks(
        partition.file, partition.detail, partition.start, partition.stop, options
    )
    with closing(chunks):
        for chunk in chunks:
            end = chunk.rfind(b"\n") + 1
            if held_bytes + (chunk.find(b"\n") if end else len(chunk)) > MAX_LINE_BYTES:
                raise DataError(
                    f"{display_url(partition.file.url)}, line {line:,}: it is longer than the "
                    f"limit of {MAX_LINE_BYTES:,} bytes. Break it up, or keep the file whole with "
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


def _origin(file: FileInfo, first_line: int, lines: pa.Array, row: int) -> RowOrigin:
    return RowOrigin(display_url(file.url), f"line {first_line + row:,}", lines[row].as_py())
