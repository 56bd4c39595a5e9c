"""JSON Lines, a JSON array of objects, and objects that simply follow each other.

Rows go through pyarrow in bulk. Where it declines, the rows are divided until the few that need
Python are found: those with a new key or kind, a very long number, or a mistake.
"""

from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar

import pyarrow as pa

from tfshard.errors import DataError, Fault, quoted
from tfshard.sources.detection import extension
from tfshard.sources.json import fast_path, rows_at, shapes, values
from tfshard.sources.json.cutting import Cut, Cutter
from tfshard.sources.json.evidence import MAX_KEYS, Node, Place, merge, observe
from tfshard.sources.json.fast_path import DeclinedError
from tfshard.sources.json.inference import (
    Plan,
    check_nesting,
    convert,
    plan_of,
    to_array,
    warnings_of,
)
from tfshard.sources.json.layout import HEAD_BYTES, Layout, layout_of, read_head
from tfshard.sources.json.values import BadRowError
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
from tfshard.sources.text import stream
from tfshard.sources.text.encoding import DetectedEncodings, EncodingEvidence
from tfshard.sources.text.messages import RowBoundaryError, bad_row_error, line_origin, line_place
from tfshard.storage import FileInfo
from tfshard.storage.urls import display_url

T = TypeVar("T")

_FEW_ROWS = 64
_MAX_CELLS = 4 << 20  # in one batch, nulls included: rows with few of many keys take little text
_CELLS_PER_PYTHON_VALUE = 64  # pyarrow fills in this many nulls while Python parses one value
_ARRAYS_ADVICE = (
    "For a record an array, put each in an object, as with jq -c '{items: .}'. If the items are "
    "objects, --rows-at . (a dot) gives a record for each."
)


@dataclass(frozen=True)
class _Form:
    coding: stream.Coding
    layout: Layout

    @property
    def splittable(self) -> bool:
        return self.layout == "lines" and self.coding.splittable


@dataclass(frozen=True)
class _Evidence:
    root: Node
    bad_rows: bool
    encoding: EncodingEvidence
    joins_arrays: bool


@dataclass(frozen=True)
class _Reading:
    plan: Plan
    keys: int
    cells_per_row: int
    skip_others: bool
    encodings: DetectedEncodings


class JsonSource(Source[_Form, _Evidence, _Reading]):
    """Reads each JSON object as one row."""

    text_options = ("encoding", "null", "rows_at")

    def partitions(self, file: FileInfo, options: ReadOptions) -> Iterator[Partition[_Form]]:
        coding = stream.detect(file, options)
        with closing(stream.byte_chunks(file, coding, 0, None, options, HEAD_BYTES)) as chunks:
            form = _Form(coding, "array" if options.text.rows_at else layout_of(read_head(chunks)))
        return stream.even_partitions(file, form.splittable, form, options)

    def survey(self, partition: Partition[_Form], options: ReadOptions) -> Survey[_Evidence]:
        start, stop = stream.line_range(partition, options)
        partition = replace(partition, start=start, stop=stop)
        cutter, surveyor, rows = Cutter(partition.detail.layout), _Surveyor(partition, options), 0
        for cut in _cuts(partition, cutter, options):
            _refuse_lines_of_arrays(partition, cutter, options)
            rows += len(cut)
            surveyor.add(cut)
        joins_arrays = len(cutter.array_lines) == 3 and not options.text.rows_at
        return Survey(start, stop, rows, surveyor.evidence(joins_arrays), cutter.line - 1)

    def infer_columns(
        self, surveys: Surveys[_Form, _Evidence], options: ReadOptions
    ) -> InferredColumns[_Reading]:
        def where(place: Place) -> str:
            return _where(surveys[place[0]][0], place[1])

        root, keys = _root(options), 0
        for number, (partition, found) in enumerate(surveys):
            keys += merge(root, found.evidence.root, number)
            if keys > MAX_KEYS:
                raise _too_many_keys(root, display_url(partition.file.url))
        warnings = list(warnings_of(root, "", where))
        warnings += shapes.sparse_object_warnings(root)
        encodings = DetectedEncodings.of((p.file, found.evidence.encoding) for p, found in surveys)
        warnings += encodings.warnings
        if joined := next(
            (partition for partition, found in surveys if found.evidence.joins_arrays), None
        ):
            warnings.append(
                f"{display_url(joined.file.url)} holds several arrays, and each of their items "
                f"gives a record. {_ARRAYS_ADVICE}"
            )
        if sum(found.rows for _, found in surveys) == 1 and not options.text.rows_at:
            warnings += filter(None, [shapes.one_object_warning(root)])
        plan = Plan("struct", {key: plan_of(node) for key, node in root.keys.items()})
        # A bad row can hide among what is skipped, since it added nothing to the evidence.
        skip = options.columns is not None and not any(
            found.evidence.bad_rows for _, found in surveys
        )
        reading = _Reading(plan, keys, root.keys_outside_lists(), skip, encodings)
        return InferredColumns(pa.schema(plan.type), reading, tuple(warnings))

    def read(
        self, partition: Partition[_Form], inferred: InferredColumns[_Reading], options: ReadOptions
    ) -> Iterator[Rows]:
        reading: _Reading = inferred.plan
        columns = reading.plan.children
        plan = Plan(
            "struct", {k: p for k, p in columns.items() if k in (options.columns or columns)}
        )
        parsed_type = fast_path.parsed_type(plan)
        nulls = frozenset(options.text.null)
        parse_row = _row_parser(options, partition.file.url in reading.encodings.windows_1252)

        def in_bulk(cut: Cut) -> tuple[pa.Array, dict[int, BadRowError]]:
            parsed = fast_path.parse(cut, parsed_type, reading.skip_others)
            return fast_path.finish(parsed, plan, cut, nulls), {}

        def one_by_one(cut: Cut) -> tuple[pa.Array, dict[int, BadRowError]]:
            rows, errors = [], {}
            for index in range(len(cut)):
                try:
                    rows.append(convert(parse_row(cut.row(index)), plan, nulls))
                except BadRowError as error:
                    errors[index] = error
                    rows.append({})
            return to_array(rows, plan), errors

        for whole in _cuts(partition, Cutter(partition.detail.layout), options):
            for cut in _dense_parts(whole, reading):
                arrays, faults, done = [], [], 0
                empty = _is_mostly_null(cut, reading.cells_per_row)
                for array, errors in (
                    [one_by_one(cut)] if empty else _divide(cut, in_bulk, one_by_one)
                ):
                    faults += [Fault(done + i, *error.args) for i, error in errors.items()]
                    arrays.append(array)
                    done += len(array)
                rows = arrays[0] if len(arrays) == 1 else pa.concat_arrays(arrays)
                batch = pa.RecordBatch.from_struct_array(rows)
                for key in inferred.schema.names[batch.num_columns :]:
                    batch = batch.append_column(key, pa.nulls(done))
                yield Rows(batch, partial(_origin, partition, cut), faults)


SOURCE = JsonSource()


class _Surveyor:
    """Gathers the evidence of one Partition."""

    def __init__(self, partition: Partition[_Form], options: ReadOptions) -> None:
        self._piece, self._options = partition, options
        self._nulls = frozenset(options.text.null)
        self._open_encoding = partition.detail.coding.encoding is None
        self._parse_row = _row_parser(options, self._open_encoding)
        self._parse_whole_row = _row_parser(ReadOptions(), self._open_encoding)
        self._encoding = EncodingEvidence()
        self._root, self._keys, self._keys_before = _root(options), 0, 0
        # pyarrow can skip unknown keys only at every depth at once, and would then miss a new key
        # inside a chosen column. So it may need types for the columns that were not chosen.
        self._others, self._other_keys = Node(), 0
        self._bad_rows = False
        self._cells_per_row = 0
        self._guess: tuple[pa.DataType, bool] | None = None

    def evidence(self, joins_arrays: bool) -> _Evidence:
        return _Evidence(self._root, self._bad_rows, self._encoding, joins_arrays)

    def add(self, cut: Cut) -> None:
        if self._open_encoding:
            self._encoding += EncodingEvidence.of(cut.data)
        for _ in _divide(cut, self._in_bulk, self._one_by_one):
            pass

    def _in_bulk(self, cut: Cut) -> None:
        # While new keys keep coming, a try would fail, at a cost that grows with their number.
        growing = self._keys > max(self._keys_before, 256)
        if not self._root.latest or growing or _is_sparse(cut, self._keys + self._other_keys):
            raise DeclinedError
        if _is_mostly_null(cut, self._cells_per_row):
            raise DeclinedError
        self._guess = self._guess or self._guessed()
        parsed = fast_path.parse(cut, *self._guess)
        for node, trait, row in list(fast_path.new_traits(self._root, parsed, cut)):
            node.seen[trait] = (0, int(cut.lines[row]))
        fast_path.count_values(self._root, parsed)

    def _one_by_one(self, cut: Cut) -> None:
        self._guess, self._keys_before, columns = None, self._keys, self._options.columns
        for index, line in enumerate(cut.lines.tolist()):
            try:
                row = self._parse_row(cut.row(index))
            except BadRowError as error:
                if not self._options.lenient:
                    fault = Fault(index, *error.args)
                    raise bad_row_error(_where(self._piece, line), fault) from None
                self._bad_rows = True
                continue
            self._keys += observe(self._root, row, (0, line), self._nulls)
            if self._keys > MAX_KEYS:
                raise _too_many_keys(self._root, _where(self._piece, line))
            if columns is not None and self._other_keys < MAX_KEYS // 10:
                with suppress(BadRowError):
                    row = self._parse_whole_row(cut.row(index))
                    row = {key: value for key, value in row.items() if key not in columns}
                    self._other_keys += observe(self._others, row, (0, line), frozenset())
        if self._keys > self._keys_before:
            self._cells_per_row = self._root.keys_outside_lists()

    def _guessed(self) -> tuple[pa.DataType, bool]:
        chosen = fast_path.guessed_type(self._root)
        nested = any(
            node.latest == "objects" for path, node in self._root.walk() if node is not self._root
        )
        if self._options.columns == self._root.keys.keys() and not nested:
            return chosen, True
        others = fast_path.guessed_type(self._others) if self._others.keys else []
        return pa.struct([*chosen, *others]), False


def _divide(cut: Cut, in_bulk: Callable[[Cut], T], one_by_one: Callable[[Cut], T]) -> Iterator[T]:
    with suppress(DeclinedError):
        yield in_bulk(cut)
        return
    if len(cut) <= _FEW_ROWS:
        yield one_by_one(cut)
        return
    for part in cut.parts(max(_FEW_ROWS, -(-len(cut) // 8))):
        yield from _divide(part, in_bulk, one_by_one)


def _is_sparse(cut: Cut, keys: int) -> bool:
    if len(cut) == 1 or keys <= 64:
        return False
    return cut.data.count(b"{", cut.starts[0], cut.stops[-1]) * keys > _MAX_CELLS


def _most_values(cut: Cut) -> int:
    return len(cut) + cut.data.count(b",", cut.starts[0], cut.stops[-1])


def _is_mostly_null(cut: Cut, cells_per_row: int) -> bool:
    """Whether the rows have so few of the known keys that Python reads them sooner than pyarrow."""
    if cells_per_row <= _CELLS_PER_PYTHON_VALUE:
        return False
    return len(cut) * cells_per_row > _most_values(cut) * _CELLS_PER_PYTHON_VALUE


def _dense_parts(cut: Cut, reading: _Reading) -> Iterator[Cut]:
    keys = reading.keys
    # Columns that are all null share their memory, and each batch has a cost for every column.
    if keys == reading.cells_per_row and _is_mostly_null(cut, keys):
        keys = max(min(keys, _most_values(cut)), keys // 4)
    if _is_sparse(cut, keys):
        for half in cut.parts(-(-len(cut) // 2)):
            yield from _dense_parts(half, reading)
    else:
        yield cut


def _cuts(partition: Partition[_Form], cutter: Cutter, options: ReadOptions) -> Iterator[Cut]:
    form: _Form = partition.detail
    # UTF-8 is checked row by row, so that a broken character spoils only its own.
    source = stream.byte_chunks if form.coding.encoding in (None, "utf-8") else stream.utf8_chunks
    try:
        with closing(
            source(partition.file, form.coding, partition.start, partition.stop, options)
        ) as chunks:
            key = options.text.rows_at
            yield from cutter.cuts(rows_at.lists_at(key, chunks) if key else chunks)
    except RowBoundaryError as error:
        raise DataError(f"{_where(partition, error.line)}: {error.reason}") from None


def _refuse_lines_of_arrays(
    partition: Partition[_Form], cutter: Cutter, options: ReadOptions
) -> None:
    """A name such as .jsonl declares that each line is one row, which joined arrays would undo."""
    if options.text.rows_at or len(cutter.array_lines) < 3:
        return
    first, first_end, second = cutter.array_lines
    if extension(partition.file.url) in ("jsonl", "ndjson") and first == first_end < second:
        reason = "expected a JSON object on each line, found arrays"
        raise DataError(f"{_where(partition, first)}: {reason}.\n{_ARRAYS_ADVICE}")


def _root(options: ReadOptions) -> Node:
    features = [feature for feature in options.wanted or () if not feature.tensor]
    return Node(wanted=pa.struct({feature.name: feature.type for feature in features}))


def _row_parser(options: ReadOptions, may_be_1252: bool) -> Callable[[bytes], dict[str, Any]]:
    nulls = frozenset(options.text.null)
    nested = [f for f in options.wanted or () if f.type.num_fields and not f.tensor]

    def parse(data: bytes) -> dict[str, Any]:
        row = values.parse_row(values.decode(data, may_be_1252), options.columns)
        for feature in nested:
            check_nesting(row.get(feature.name), feature.type, feature.name, nulls)
        return row

    return parse


def _where(partition: Partition[_Form], line: int) -> str:
    return line_place(partition.file, partition.first_line + line)


def _origin(partition: Partition[_Form], cut: Cut, row: int) -> RowOrigin:
    return line_origin(partition.file, partition.first_line + int(cut.lines[row]), cut.row(row))


def _too_many_keys(root: Node, where: str) -> DataError:
    path, node = max(root.walk(), key=lambda found: len(found[1].keys))
    examples = ", ".join(quoted(key, 30) for key in list(node.keys)[-3:])
    advice = (
        "Choose some with --columns, or save each key as a value in a row of its own."
        if node is root
        else f"If the keys of {quoted(path)} are data, give it the type map<string, ...> or string "
        "in a --schema file, or leave it out with --columns."
    )
    reason = f"the rows have more than {MAX_KEYS:,} different keys, which is the limit"
    return DataError(f"{where}: {reason}. Among them are {examples}.\n{advice}")
