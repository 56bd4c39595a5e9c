"""CSV and its relatives as a Source. A survey finds the rows and types; a second pass reads."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from functools import lru_cache, partial
from itertools import chain

import numpy as np
import pyarrow as pa

from tfshard.errors import DataError
from tfshard.sources.csv.arrays import Ints, without_nulls
from tfshard.sources.csv.cells import Cells, split_cells
from tfshard.sources.csv.columns import CsvHead, CsvPlan, fixed_types, infer_columns
from tfshard.sources.csv.evidence import CsvEvidence
from tfshard.sources.csv.layout import find_layout
from tfshard.sources.csv.quoting import count_quotes, spanned_lines
from tfshard.sources.csv.repeats import without_repeats
from tfshard.sources.csv.rows import CsvBuffer, guess_start, row_buffers, scan_rows, split_buffer
from tfshard.sources.csv.values import read_values
from tfshard.sources.read_options import ReadOptions
from tfshard.sources.source import (
    InferredColumns,
    Partition,
    RowOrigin,
    Rows,
    Source,
    Survey,
    Surveys,
)
from tfshard.sources.text.column_types import is_text
from tfshard.sources.text.encoding import EncodingEvidence
from tfshard.sources.text.messages import RowBoundaryError, bad_row_error, line_origin, line_place
from tfshard.sources.text.stream import byte_chunks, detect_coding, even_partitions, skip_bytes
from tfshard.storage import FileInfo
from tfshard.storage.urls import display_url

_HEAD_BYTES = 32 << 10
_MOST_GUESS_BYTES = 8 << 20
_EVIDENT_ROWS = 3


class CsvSource(Source[CsvHead, CsvEvidence, CsvPlan]):
    """Reads delimited text. A partition is a range of bytes, or the whole of a packed file."""

    text_options = (
        *("delimiter", "header", "skip_rows", "decimal", "date_order", "quote", "escape"),
        *("fill_short_rows", "encoding", "null"),
    )

    def partitions(self, file: FileInfo, options: ReadOptions) -> Iterator[Partition[CsvHead]]:
        head = _read_head(file, options)
        above_rows = head.coding.bom + head.layout.start
        return even_partitions(file, head.coding.splittable, head, options, above_rows)

    def header_names(self, file: FileInfo, options: ReadOptions) -> Sequence[str]:
        return _read_head(file, options).layout.names

    def survey(self, partition: Partition[CsvHead], options: ReadOptions) -> Survey[CsvEvidence]:
        head: CsvHead = partition.detail
        if not partition.exact:
            partition = replace(partition, start=_guess_start(partition, options))
        evidence, columns = CsvEvidence.empty(head.layout.width), _columns_to_examine(head, options)
        size = rows = lines = 0
        for buffer in _row_buffers(partition, options):
            cells = _examine(buffer, head, columns, evidence, options)
            if not options.lenient and (fault := next(cells.faults(), None)):
                line = _file_line(partition, buffer.lines_before(cells.starts[fault.row]) + 1)
                raise bad_row_error(line_place(partition.file, line), fault)
            _examine_quotes(buffer, head, cells, evidence)
            if head.coding.encoding is None and not buffer.is_ascii:
                count = EncodingEvidence.of_utf8 if buffer.is_utf8 else EncodingEvidence.of
                evidence.encoding += count(buffer.own_data)
            evidence.skipped_blanks += cells.skipped_blanks
            rows += len(cells.rows)
            size, lines = buffer.position + buffer.size, buffer.lines_before(buffer.size)
            del buffer, cells  # before the next is read, since rows may be huge
        stop = _first_byte(partition) + size if head.coding.splittable else partition.stop
        return Survey(partition.start, stop, rows, evidence, lines)

    def infer_columns(
        self, surveys: Surveys[CsvHead, CsvEvidence], options: ReadOptions
    ) -> InferredColumns[CsvPlan]:
        return infer_columns(surveys, options)

    def without_repeats(
        self, files: Sequence[Surveys[CsvHead, CsvEvidence]]
    ) -> list[Surveys[CsvHead, CsvEvidence]]:
        return without_repeats(files)

    def read(
        self,
        partition: Partition[CsvHead],
        inferred: InferredColumns[CsvPlan],
        options: ReadOptions,
    ) -> Iterator[Rows]:
        head: CsvHead = partition.detail
        plan: CsvPlan = inferred.plan
        encoding = head.coding.chunk_encoding or plan.encodings.for_file(partition.file)
        indices = {name: index for index, name in enumerate(head.layout.names)}
        all_names = inferred.schema.names
        names = [name for name in all_names if name in indices]
        formats = [plan.formats[head.layout.dialect.delimiter][name] for name in names]
        columns = [indices[name] for name in names]
        for buffer in _row_buffers(partition, options):
            cells = split_cells(buffer, head.layout, columns, encoding)
            if not (rows := len(cells.rows)):
                continue
            values, faults = read_values(cells.table, columns, names, formats, options.text.null)
            if len(names) < len(all_names):
                found = dict(zip(names, values, strict=True))
                values = [found.get(f.name) or pa.nulls(rows, f.type) for f in inferred.schema]
            if values:
                batch = pa.RecordBatch.from_arrays(values, schema=inferred.schema)
            else:
                batch = pa.record_batch([pa.nulls(rows)], ["rows"]).select([])
            yield Rows(
                batch,
                partial(_origin, partition, buffer, cells.starts, cells.stops, encoding),
                sorted([*cells.faults(), *faults], key=lambda fault: fault.row),
            )


SOURCE = CsvSource()


def _read_head(file: FileInfo, options: ReadOptions) -> CsvHead:
    """Finds a file's coding and layout. For a large file, also examine its first rows."""
    coding = detect_coding(file, options)
    with closing(byte_chunks(file, coding, 0, None, options, _HEAD_BYTES)) as chunks:
        layout, head_text, whole = find_layout(
            chunks, display_url(file.url), coding.chunk_encoding, options.text
        )
    layout = replace(layout, names=_shared_names(layout.names))
    nothing = _shared_ints(np.zeros(layout.width, np.int64).tobytes())
    above = EncodingEvidence.of(b"" if coding.encoding else head_text[: layout.start])
    head = CsvHead(coding, layout, above, nothing, nothing)
    if whole or (head.coding.splittable and file.size <= 4 * _HEAD_BYTES):
        return head
    # The first rows tell the survey which columns need no look, and the quick way for the others.
    evidence = CsvEvidence.empty(layout.width)
    buffer = scan_rows(head_text[layout.start :][: 64 * _HEAD_BYTES], layout.dialect, final=False)
    cells = _examine(buffer, head, _columns_to_examine(head, options), evidence, options)
    _examine_quotes(buffer, head, cells, evidence)
    multiline = evidence.quotes.spanning >= _EVIDENT_ROWS and not evidence.quotes.mostly_merged
    fixed = fixed_types(options)
    prose = frozenset(column for column in evidence.prose() if layout.names[column] not in fixed)
    return replace(
        head,
        expected=_shared_ints(evidence.kinds.tobytes()),
        null_words=_shared_ints(evidence.null_words.tobytes()),
        prose=prose,
        multiline=multiline,
    )


@lru_cache(maxsize=16)
def _shared_names(names: tuple[str, ...]) -> tuple[str, ...]:
    """Returns one object for equal headers, which a segment of many files then pickles once."""
    return names


@lru_cache(maxsize=16)
def _shared_ints(data: bytes) -> Ints:
    return np.frombuffer(data, np.int64)


def _columns_to_examine(head: CsvHead, options: ReadOptions) -> list[int]:
    texts = {name for name, type in fixed_types(options).items() if is_text(type)}
    texts -= head.layout.unnamed
    return [
        column
        for column, name in enumerate(head.layout.names)
        if (options.columns is None or name in options.columns)
        and name not in texts
        and column not in head.prose
    ]


def _examine(
    buffer: CsvBuffer,
    head: CsvHead,
    columns: list[int],
    evidence: CsvEvidence,
    options: ReadOptions,
) -> Cells:
    """Adds a buffer's cells to the evidence, and returns them."""
    # Prose is worth a look only in a file that writes missing values as words.
    prose = sorted(head.prose) if (head.null_words | evidence.null_words).any() else []
    cells = split_cells(buffer, head.layout, columns + prose, head.coding.chunk_encoding)
    for column, texts in zip(prose, cells.table.texts(prose), strict=True):
        words = without_nulls(texts, options.text.null)
        evidence.find_null_words(words, np.array([column]), np.array([len(words)]))
    evidence.examine(
        cells.table,
        columns,
        head.expected,
        options.text.null,
        lambda rows: buffer.lines_at(cells.starts[rows]),
    )
    return cells


def _examine_quotes(buffer: CsvBuffer, head: CsvHead, cells: Cells, evidence: CsvEvidence) -> None:
    lines = None if head.multiline and not cells.bad else spanned_lines(buffer, head.layout)
    counts, merged = count_quotes(buffer, lines, list(cells.bad))
    evidence.quotes += counts
    if len(merged) and evidence.first_merged is None:
        evidence.first_merged = buffer.lines_before(buffer.offsets[merged[0]]) + 1


def _guess_start(partition: Partition[CsvHead], options: ReadOptions) -> int:
    """Returns where the first row of a partition seems to start."""
    layout = partition.detail.layout
    before, size = partition.start - 1, _HEAD_BYTES  # a row may start at the very first byte
    with options.store.open(partition.file) as file:
        while True:
            window = file.read(before, before + size)
            final = before + size >= file.size
            start = guess_start(window, layout.dialect, layout.widths, final)
            if start is not None:
                return before + start
            if final or before + size >= partition.stop or size >= _MOST_GUESS_BYTES:
                return partition.stop  # no rows for now; the partition before tells its true start
            size *= 4


def _first_byte(partition: Partition[CsvHead]) -> int:
    head: CsvHead = partition.detail
    return max(partition.start, head.coding.bom + head.layout.start)


def _row_buffers(partition: Partition[CsvHead], options: ReadOptions) -> Iterator[CsvBuffer]:
    """Yields the rows that start within a partition."""
    head: CsvHead = partition.detail
    file, start = partition.file, _first_byte(partition)
    size = max(options.batch_bytes, min(head.layout.width * 4096, 4 * options.batch_bytes))
    if head.coding.splittable:
        own = byte_chunks(file, head.coding, start, partition.stop, options, size)
        # The last row runs on past the stop, usually by little.
        beyond = byte_chunks(file, head.coding, partition.stop, None, options, 8 * _HEAD_BYTES)
        rows = row_buffers(chain(own, beyond), head.layout.dialect, partition.stop - start)
        sources = [own, beyond]
    else:
        sources = [byte_chunks(file, head.coding, 0, None, options, size)]
        rows = row_buffers(skip_bytes(sources[0], head.layout.start), head.layout.dialect, None)
    try:
        for buffer in rows if head.layout.names else ():
            # Short rows have far more cells than bytes, once they are as wide as the header.
            yield from split_buffer(buffer, head.layout.dialect, 1 + 2 * size // head.layout.width)
            del buffer  # before the next is read, since rows may be huge
    except RowBoundaryError as error:
        place = line_place(file, _file_line(partition, error.line))
        raise DataError(f"{place}: {error.reason}.") from None
    finally:
        for source in sources:
            source.close()


def _file_line(partition: Partition[CsvHead], line: int) -> int:
    """Turns a line's number within a partition into its number within the file."""
    return partition.detail.layout.lines + partition.first_line + line


def _origin(
    partition: Partition[CsvHead],
    buffer: CsvBuffer,
    starts: Ints,
    stops: Ints,
    encoding: str,
    row: int,
) -> RowOrigin:
    line = _file_line(partition, buffer.lines_before(starts[row]) + 1)
    return line_origin(partition.file, line, buffer.data[starts[row] : stops[row]], encoding)
