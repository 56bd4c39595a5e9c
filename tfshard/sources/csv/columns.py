"""Merges the surveys of all CSV files into their columns, encodings and warnings."""

from collections import defaultdict
from collections.abc import Container, Sequence
from dataclasses import dataclass, replace
from itertools import chain, groupby, starmap

import numpy as np
import pyarrow as pa

from tfshard.errors import DataError
from tfshard.schemas.labels import is_number
from tfshard.schemas.tensors import is_list
from tfshard.schemas.widening import missing_column
from tfshard.sources.csv.arrays import Ints
from tfshard.sources.csv.evidence import CsvEvidence
from tfshard.sources.csv.header import quoted_list
from tfshard.sources.csv.inference import ColumnEvidence, TypeInference
from tfshard.sources.csv.layout import CsvLayout
from tfshard.sources.csv.quoting import QuoteCounts, quote_notes
from tfshard.sources.csv.values import CellFormat, is_readable
from tfshard.sources.read_options import ReadOptions, new_gaps, wanted_types
from tfshard.sources.source import InferredColumns, Surveys
from tfshard.sources.text.encoding import ENCODING_ADVICE, DetectedEncodings, EncodingEvidence
from tfshard.sources.text.messages import files_warning, line_place
from tfshard.sources.text.stream import TextCoding
from tfshard.storage.urls import display_url

_Surveys = Surveys["CsvHead", CsvEvidence]


@dataclass(frozen=True)
class CsvHead:
    """What the first rows of a file show. It is the detail of each of the file's partitions."""

    coding: TextCoding
    layout: CsvLayout
    encoding: EncodingEvidence  # of the text above the data, if no encoding is declared
    expected: Ints  # the CellKinds in each column's first rows, if the file is large
    null_words: Ints  # and the words for a missing value in them, as in CsvEvidence
    prose: frozenset[int] = frozenset()  # columns that those rows show to be text
    multiline: bool = False  # those rows show that cells truly span lines


@dataclass(frozen=True)
class CsvPlan:
    """How the rows of all CSV files are read."""

    formats: dict[bytes, dict[str, CellFormat]]  # by delimiter and column
    encodings: DetectedEncodings


def fixed_types(options: ReadOptions) -> dict[str, pa.DataType]:
    """Returns the types that cells are parsed straight into. Floats are narrowed later."""
    return {name: pa.string() for name, is_text in options.label_columns.items() if is_text} | {
        name: pa.float64()
        if pa.types.is_floating(type)
        else type
        if is_readable(type)
        else pa.string()
        for name, type in wanted_types(options).items()
        if type != pa.null()
    }


def infer_columns(surveys: _Surveys, options: ReadOptions) -> InferredColumns[CsvPlan]:
    """Decides the name, type and cell format of every column, and gather the warnings."""
    files = [list(partitions) for _, partitions in groupby(surveys, lambda pair: pair[0].file.url)]
    gaps = new_gaps(options)
    names = _column_names(files, options, gaps)
    encodings = _detect_encodings(files)
    notes: dict[str, tuple[list[str], str]] = {}  # by kind, the files and the first one's note
    for partitions in files:
        for kind, note in file_notes(partitions, names).items():
            notes.setdefault(kind, ([], note))[0].append(partitions[0][0].file.url)

    inference, fixed = TypeInference(_merge_evidence(surveys), options.text), fixed_types(options)
    fixed |= _label_types(inference, options, fixed)
    formats: dict[bytes, dict[str, CellFormat]] = defaultdict(dict)
    shared: dict[CellFormat, CellFormat] = {}  # columns with one CellFormat are converted together
    types = wanted_types(options).items()
    lists = {name for name, type in types if is_list(getattr(type, "storage_type", type))}
    fields = []
    for name in names:
        for delimiter, format in inference.formats(name, fixed.get(name)).items():
            own = format
            if name in options.kept or name in lists:
                own = replace(format, kept=name in options.kept, lists=name in lists)
            formats[delimiter][name] = shared.setdefault(own, own)
        fields.append(pa.field(name, format.type))
    warnings = (*starmap(files_warning, notes.values()), *encodings.warnings, *inference.warnings)
    plan = CsvPlan(dict(formats), encodings)
    return InferredColumns(pa.schema(fields), plan, warnings, gaps=gaps)


def _label_types(
    found: TypeInference, options: ReadOptions, fixed: Container[str]
) -> dict[str, pa.DataType]:
    """Returns text as the type of each column of labels that has more than whole numbers."""
    trial = TypeInference(found.columns, found.options)  # whose warnings are not shown
    return {
        name: pa.string()
        for name in options.label_columns
        if name not in fixed and any(name in columns for columns in found.columns.values())
        if not all(_may_number(format.type) for format in trial.formats(name, None).values())
    }


def _may_number(type: pa.DataType) -> bool:
    return is_number(type) or pa.types.is_floating(type)  # pandas writes 1.0 beside a null


def _detect_encodings(files: Sequence[_Surveys]) -> DetectedEncodings:
    """Detects each file's encoding, and refuses a header that cannot be decoded with it."""
    firsts = [partitions[0][0] for partitions in files]
    heads = [(first.file, first.detail.encoding) for first in firsts]
    rows = [(partition.file, survey.evidence.encoding) for partition, survey in chain(*files)]
    encodings = DetectedEncodings.of(heads + rows)
    for file, head in heads:
        if head.invalid and encodings.for_file(file) == "utf-8":
            raise DataError(
                f"{display_url(file.url)}: the header is not valid UTF-8. {ENCODING_ADVICE}."
            )
    return encodings


def _column_names(
    files: Sequence[_Surveys], options: ReadOptions, gaps: dict[str, str] | None
) -> dict[str, str]:
    """Returns the column names in order, each with the first file that has it."""
    names: dict[str, str] = {}
    first = None
    for partitions in files:
        url, layout = partitions[0][0].file.url, partitions[0][0].detail.layout
        if not layout.names:
            continue
        own = [name for name in layout.names if options.columns is None or name in options.columns]
        vacant = vacant_columns(partitions)
        first = first or url
        if not options.missing_ok and url != first and (odd := (names.keys() ^ own) - vacant):
            for name in filter(odd.__contains__, (*names, *own)):
                has, lacks = (names[name], url) if name in names else (url, first)
                if gaps is None:
                    raise missing_column(name, display_url(lacks), display_url(has))
                gaps.setdefault(name, display_url(lacks))
        names |= {name: url for name in own if name not in names and name not in vacant}
    return names


def vacant_columns(partitions: _Surveys) -> set[str]:
    """Returns the columns with neither a name nor a value, as a trailing delimiter makes."""
    head: CsvHead = partitions[0][0].detail
    if not head.layout.unnamed:
        return set()
    kinds = np.bitwise_or.reduce(
        [head.expected, *(survey.evidence.kinds for _, survey in partitions)]
    )
    empty = {name for name, seen in zip(head.layout.names, kinds, strict=True) if not seen}
    if not any(survey.rows for _, survey in partitions):
        empty.discard(head.layout.names[0])  # pandas' index, in a table with no rows
    return empty & head.layout.unnamed


def file_notes(partitions: _Surveys, names: Container[str]) -> dict[str, str]:
    """Returns the warnings about one file, by their kind. `names` are the table's columns."""
    head = partitions[0][0].detail
    notes = dict(head.layout.notes)
    if blanks := sum(survey.evidence.skipped_blanks for _, survey in partitions):
        rows = "1 row with no value was" if blanks == 1 else f"{blanks:,} rows with no value were"
        empty = 2 * head.layout.dialect.quote.decode() or "NA"
        notes["blank"] = f"{rows} skipped. Write {empty} in a cell to keep such a row."
    merged = (
        head.layout.lines + partition.first_line + survey.evidence.first_merged
        for partition, survey in partitions
        if survey.evidence.first_merged
    )
    quotes = sum((survey.evidence.quotes for _, survey in partitions), QuoteCounts())
    notes |= quote_notes(quotes, next(merged, None), head.layout)
    if head.layout.unnamed:
        unnamed = [name for name in head.layout.names[1:] if name in head.layout.unnamed]
        if kept := [name for name in unnamed if name in names]:
            notes["unnamed"] = f"columns with no name were called {quoted_list(kept)}."
    return notes


def _merge_evidence(surveys: _Surveys) -> dict[bytes, dict[str, ColumnEvidence]]:
    """Adds up the evidence by delimiter and column.

    It is added as arrays first, since thousands of files may share a header.
    """
    totals: dict[tuple[bytes, tuple[str, ...]], CsvEvidence] = {}
    columns: dict[bytes, dict[str, ColumnEvidence]] = defaultdict(
        lambda: defaultdict(ColumnEvidence)
    )
    for partition, survey in surveys:
        head: CsvHead = partition.detail
        names, found = head.layout.names, columns[head.layout.dialect.delimiter]
        key = head.layout.dialect.delimiter, names
        total = totals[key] = totals.get(key) or CsvEvidence.empty(len(names))
        for firsts in survey.evidence.firsts:
            for at in np.flatnonzero(total.kinds[firsts.columns] & firsts.kind == 0).tolist():
                line = head.layout.lines + partition.first_line + firsts.lines[at]
                first = line_place(partition.file, line), firsts.texts[at].as_py()
                found[names[firsts.columns[at]]].firsts.setdefault(firsts.kind, first)
        total.kinds |= survey.evidence.kinds
        total.counts += survey.evidence.counts
        total.null_words |= survey.evidence.null_words | head.null_words
        for index in head.prose:
            found[names[index]].prose = True
            found[names[index]].kinds |= int(head.expected[index])
    for (delimiter, names), total in totals.items():
        by_column = (array.tolist() for array in (total.kinds, total.null_words, total.counts.T))
        for name, kinds, words, (numbers, timestamps, *others) in zip(
            names, *by_column, strict=True
        ):
            column = columns[delimiter][name]
            column.kinds |= kinds
            column.null_words |= words
            column.numbers += numbers
            column.timestamps += timestamps
            column.others += sum(others)
    return columns
