"""CSV and its relatives as a Source. A survey finds the rows and types; a second pass reads."""

from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from functools import partial
from itertools import chain

import numpy as np
import pyarrow as pa

from tfshard.errors import DataError
from tfshard.sources.csv.arrays import Ints
from tfshard.sources.csv.cells import Cells, split_cells
from tfshard.sources.csv.columns import Form, Plan, fixed_types, infer_columns
from tfshard.sources.csv.evidence import Evidence, without_nulls
from tfshard.sources.csv.layout import find_layout
from tfshard.sources.csv.quoting import count_quotes, spanned_lines
from tfshard.sources.csv.rows import (
    Stretch,
    guess_start,
    in_parts,
    scan,
    stretches,
)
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
from tfshard.sources.text.stream import byte_chunks, detect, even_partitions, skip_bytes
from tfshard.storage import FileInfo
from tfshard.storage.urls import display_url

_GLANCE_BYTES = 32 << 10
_MOST_GUESS_BYTES = 8 << 20
_EVIDENT_ROWS = 3


class CsvSource(Source[Form, Evidence, Plan]):
    """Reads delimited text. A partition is a range of bytes, or the whole of a packed file."""

    text_options = (
        *("delimiter", "header", "skip_rows", "decimal", "date_order", "quote", "escape"),
        *("fill_short_rows", "encoding", "null"),
    )

    def partitions(self, file: FileInfo, options: ReadOptions) -> Iterator[Partition[Form]]:
        form = _glance(file, options)
        above_rows = form.coding.bom + form.layout.start
        return even_partitions(file, form.coding.splittable, form, options, above_rows)

    def survey(self, partition: Partition[Form], options: ReadOptions) -> Survey[Evidence]:
        form: Form = partition.detail
        if not partition.exact:
            partition = replace(partition, start=_guess_start(partition, options))
        evidence, columns = Evidence.empty(form.layout.width), _columns_to_examine(form, options)
        size = rows = lines = 0
        for stretch in _stretches(partition, options):
            cells = _examine(stretch, form, columns, evidence, options)
            if not options.lenient and (fault := next(cells.faults(), None)):
                line = _file_line(partition, stretch.lines_before(cells.starts[fault.row]) + 1)
                raise bad_row_error(line_place(partition.file, line), fault)
            _examine_quotes(stretch, form, cells, evidence)
            if form.coding.encoding is None and not stretch.data.isascii():
                evidence.encoding += EncodingEvidence.of(stretch.data[: stretch.size])
            evidence.emptied += cells.emptied
            rows += len(cells.rows)
            size, lines = stretch.position + stretch.size, stretch.lines_before(stretch.size)
            del stretch, cells  # before the next is read, since rows may be huge
        stop = _first_byte(partition) + size if form.coding.splittable else partition.stop
        return Survey(partition.start, stop, rows, evidence, lines)

    def infer_columns(
        self, surveys: Surveys[Form, Evidence], options: ReadOptions
    ) -> InferredColumns[Plan]:
        return infer_columns(surveys, options)

    def read(
        self, partition: Partition[Form], inferred: InferredColumns[Plan], options: ReadOptions
    ) -> Iterator[Rows]:
        form: Form = partition.detail
        plan: Plan = inferred.plan
        encoding = form.coding.chunk_encoding or plan.encodings.for_file(partition.file)
        places = {name: index for index, name in enumerate(form.layout.names)}
        all_names = inferred.schema.names
        names = [name for name in all_names if name in places]
        readings = [plan.readings[form.layout.dialect.delimiter][name] for name in names]
        for stretch in _stretches(partition, options):
            cells = split_cells(stretch, form.layout, [places[name] for name in names], encoding)
            if not (rows := len(cells.rows)):
                continue
            values, faults = read_values(cells.columns, names, readings, options.text.null)
            if len(names) < len(all_names):
                found = dict(zip(names, values, strict=True))
                values = [found.get(f.name) or pa.nulls(rows, f.type) for f in inferred.schema]
            if values:
                batch = pa.RecordBatch.from_arrays(values, schema=inferred.schema)
            else:
                batch = pa.record_batch([pa.nulls(rows)], ["rows"]).select([])
            yield Rows(
                batch,
                partial(_origin, partition, stretch, cells.starts, cells.stops, encoding),
                sorted([*cells.faults(), *faults], key=lambda fault: fault.row),
            )


SOURCE = CsvSource()


def _glance(file: FileInfo, options: ReadOptions) -> Form:
    coding = detect(file, options)
    with closing(byte_chunks(file, coding, 0, None, options, _GLANCE_BYTES)) as chunks:
        layout, head, whole = find_layout(
            chunks, display_url(file.url), coding.chunk_encoding, options.text
        )
    nothing = np.zeros(layout.width, np.int64)
    above = EncodingEvidence.of(b"" if coding.encoding else head[: layout.start])
    form = Form(coding, layout, above, nothing, nothing)
    if whole or (form.coding.splittable and file.size <= 4 * _GLANCE_BYTES):
        return form
    # The first rows tell the survey which columns need no look, and the quick way for the others.
    evidence = Evidence.empty(layout.width)
    stretch = scan(head[layout.start :][: 64 * _GLANCE_BYTES], layout.dialect, final=False)
    cells = _examine(stretch, form, _columns_to_examine(form, options), evidence, options)
    _examine_quotes(stretch, form, cells, evidence)
    multiline = evidence.quotes.spanning >= _EVIDENT_ROWS and not evidence.quotes.mostly_merged
    fixed = fixed_types(options)
    prose = frozenset(column for column in evidence.prose() if layout.names[column] not in fixed)
    return replace(
        form,
        expected=evidence.kinds,
        null_words=evidence.null_words,
        prose=prose,
        multiline=multiline,
    )


def _columns_to_examine(form: Form, options: ReadOptions) -> list[int]:
    texts = {name for name, type in fixed_types(options).items() if is_text(type)}
    texts -= form.layout.unnamed
    return [
        column
        for column, name in enumerate(form.layout.names)
        if (options.columns is None or name in options.columns)
        and name not in texts
        and column not in form.prose
    ]


def _examine(
    stretch: Stretch, form: Form, columns: list[int], evidence: Evidence, options: ReadOptions
) -> Cells:
    # Prose is worth a look only in a file that writes missing values as words.
    prose = sorted(form.prose) if (form.null_words | evidence.null_words).any() else []
    cells = split_cells(stretch, form.layout, columns + prose, form.coding.chunk_encoding)
    for column, texts in zip(prose, cells.columns[len(columns) :], strict=True):
        if len(texts):
            evidence.find_null_words(without_nulls(texts, options.text.null), np.array([column]))
    evidence.examine(
        cells.columns[: len(columns)],
        columns,
        form.expected,
        options.text.null,
        lambda rows: stretch.lines_at(cells.starts[rows]),
    )
    return cells


def _examine_quotes(stretch: Stretch, form: Form, cells: Cells, evidence: Evidence) -> None:
    lines = None if form.multiline and not cells.bad else spanned_lines(stretch, form.layout)
    counts, merged = count_quotes(stretch, lines, list(cells.bad))
    evidence.quotes += counts
    if len(merged) and evidence.first_merged is None:
        evidence.first_merged = stretch.lines_before(stretch.offsets[merged[0]]) + 1


def _guess_start(partition: Partition[Form], options: ReadOptions) -> int:
    layout = partition.detail.layout
    before, size = partition.start - 1, _GLANCE_BYTES  # a row may start at the very first byte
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


def _first_byte(partition: Partition[Form]) -> int:
    form: Form = partition.detail
    return max(partition.start, form.coding.bom + form.layout.start)


def _stretches(partition: Partition[Form], options: ReadOptions) -> Iterator[Stretch]:
    """The rows that start within a Partition."""
    form: Form = partition.detail
    file, start = partition.file, _first_byte(partition)
    size = max(options.batch_bytes, min(form.layout.width * 4096, 4 * options.batch_bytes))
    if form.coding.splittable:
        own = byte_chunks(file, form.coding, start, partition.stop, options, size)
        # The last row runs on past the stop, usually by little.
        beyond = byte_chunks(file, form.coding, partition.stop, None, options, 8 * _GLANCE_BYTES)
        rows = stretches(chain(own, beyond), form.layout.dialect, partition.stop - start)
        sources = [own, beyond]
    else:
        sources = [byte_chunks(file, form.coding, 0, None, options, size)]
        rows = stretches(skip_bytes(sources[0], form.layout.start), form.layout.dialect, None)
    try:
        for stretch in rows if form.layout.names else ():
            # Short rows have far more cells than bytes, once they are as wide as the header.
            yield from in_parts(stretch, form.layout.dialect, 1 + 2 * size // form.layout.width)
            del stretch  # before the next is read, since rows may be huge
    except RowBoundaryError as error:
        place = line_place(file, _file_line(partition, error.line))
        raise DataError(f"{place}: {error.reason}.") from None
    finally:
        for source in sources:
            source.close()


def _file_line(partition: Partition[Form], line: int) -> int:
    """Turn a line's number within a partition into its number within the file."""
    return partition.detail.layout.lines + partition.first_line + line


def _origin(
    partition: Partition[Form], stretch: Stretch, starts: Ints, stops: Ints, encoding: str, row: int
) -> RowOrigin:
    line = _file_line(partition, stretch.lines_before(starts[row]) + 1)
    return line_origin(partition.file, line, stretch.data[starts[row] : stops[row]], encoding)
