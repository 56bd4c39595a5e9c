"""Merges all surveys into what every Segment needs in order to be read as part of one table."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import accumulate

import pyarrow as pa

from tfshard import storage
from tfshard.errors import DataError, quoted
from tfshard.job import hive
from tfshard.job.context import Recipe
from tfshard.job.npy_column import expected_name
from tfshard.job.survey import Segment, Surveyed, settle
from tfshard.job.zip_advice import zip_advice
from tfshard.schemas import Schema
from tfshard.schemas.padding import null_bytes, unpadded_type, without_large_sizes
from tfshard.schemas.schema import listed, require_columns
from tfshard.schemas.widening import UnlikeColumnsError, merge_columns
from tfshard.sources import npy
from tfshard.sources.formats import reader_of
from tfshard.sources.small_files import embedded_schema
from tfshard.sources.source import Piece, ReadOptions, Survey, Typing
from tfshard.storage.urls import shown

INDEX = "index"  # pandas' row labels, which each of several zipped tables may have
_STORED_INDEX = "__index_level_0__"  # their name in Parquet and Arrow files
# Up to here records are decoded with their fixed size, for which an empty list counts as a null.
_LARGEST_DECODED_NULL = 64 << 10


@dataclass(frozen=True)
class Table:
    """The main input, or one --zip table."""

    typings: dict[str, Typing]  # by format
    schema: pa.Schema  # of all its files, widened, with the hive keys
    keys: tuple[str, ...]


@dataclass(frozen=True)
class Side:
    """A --zip table, whole: any Segment of the main input may need any of its rows."""

    table: Table
    name: str
    pieces: tuple[tuple[str, Piece], ...]  # each with its format
    starts: tuple[int, ...]  # each one's first row
    renamed: tuple[str | None, ...]  # its columns' names beside the others; None: already there


@dataclass(frozen=True)
class Place:
    """Where a Segment turned out to be."""

    first_row: int  # in the whole input
    rows: int
    bounds: tuple[tuple[int, int, int, int], ...]  # of each Piece: start, stop, first row and line


@dataclass(frozen=True)
class Layout:
    table: Table
    sides: tuple[Side, ...]
    places: dict[tuple[int, int], Place]
    columns: pa.Schema  # of the rows that are read: zipped, embedded and selected
    rows: int
    warnings: tuple[str, ...]
    previous: Schema | None

    def pieces_of(self, segment: Segment) -> list[Piece]:
        bounds = self.places[segment.key].bounds
        return [
            replace(piece, start=start, stop=stop, first_row=row, first_line=line, exact=True)
            for piece, (start, stop, row, line) in zip(segment.pieces, bounds, strict=True)
        ]


def zipped_names(names: list[str]) -> list[str]:
    """A table's column names in a --zip, where row labels have one name in every format."""
    return [INDEX if name == _STORED_INDEX and INDEX not in names else name for name in names]


def settle_all(
    surveyed: Sequence[Surveyed], recipe: Recipe, previous: Schema | None
) -> list[Surveyed]:
    return settle(surveyed, lambda format: recipe.read_options(format, previous))


def lay_out(settled: Sequence[Surveyed], recipe: Recipe, previous: Schema | None) -> Layout:
    by_table = defaultdict(list)
    for each in settled:
        by_table[each.segment.table].append(each)
    warnings: list[str] = []
    table = _main_table(by_table[0], recipe, previous, warnings)
    places, rows = {}, 0
    for each in by_table[0]:
        count = sum(survey.rows for _, survey in _pairs([each]))
        bounds = tuple((p.start, p.stop, p.first_row, p.first_line) for p in each.segment.pieces)
        places[each.segment.key] = Place(rows, count, bounds)
        rows += count

    columns, sides = table.schema, []
    if recipe.zipped:
        fields = map(pa.Field.with_name, columns, zipped_names(columns.names))
        columns = pa.schema(fields, columns.metadata)
    for number, url in enumerate(recipe.zipped, 1):
        other = _table(by_table[number], recipe, previous, warnings)
        side = _side(other, by_table[number], url, columns.names, rows, warnings)
        for field, name in zip(other.schema, side.renamed, strict=True):
            columns = columns if name is None else columns.append(field.with_name(name))
        sides.append(side)
    if (needed := recipe.needed_columns) is not None:
        present = set(columns.names)
        if missing := [name for name in needed if name not in present]:
            _refuse_missing(missing, columns.names, by_table[0], recipe, previous)
        columns = pa.schema([columns.field(n) for n in needed if n in present], columns.metadata)
    columns = embedded_schema(columns, recipe.options.embed)
    return Layout(table, tuple(sides), places, columns, rows, tuple(warnings), previous)


def _refuse_missing(
    missing: list[str],
    found: list[str],
    surveyed: Sequence[Surveyed],
    recipe: Recipe,
    previous: Schema | None,
) -> None:
    """A schema file's column may be missing if it has a default, or the dataset has it."""
    declared = None if recipe.transform else recipe.declared
    earlier = previous.names if previous else []
    entries = declared.entries if declared else ()
    excused = {e.column for e in entries if e.default is not None or e.name in earlier}
    if missing := [name for name in missing if name not in excused]:
        # Only the columns that were asked for have been read, so look for the nearest name.
        format, piece = surveyed[0].segment.format, surveyed[0].segment.pieces[0]
        reader = reader_of(format)
        options = replace(recipe.read_options(format), columns=None, wanted=None)
        with suppress(DataError):
            others = reader.decide([(piece, reader.survey(piece, options))], options).schema.names
            found = list(dict.fromkeys([*others, *found]))
        require_columns(missing, found, declared.name if declared else shown(piece.file.url))


def _pairs(surveyed: Sequence[Surveyed]) -> list[tuple[Piece, Survey]]:
    return [
        (piece, survey)
        for each in surveyed
        for piece, survey in zip(each.segment.pieces, each.surveys, strict=True)
        if survey is not None
    ]


def _main_table(
    surveyed: Sequence[Surveyed], recipe: Recipe, previous: Schema | None, warnings: list[str]
) -> Table:
    advice = zip_advice(surveyed, recipe, ignored={INDEX, _STORED_INDEX})
    try:
        table = _table(surveyed, recipe, previous, warnings)
    except UnlikeColumnsError as error:
        if advice is None:
            raise
        raise DataError(f"{advice} Otherwise: {error}") from None
    warnings += [advice] if advice else []
    return table


def _table(
    surveyed: Sequence[Surveyed], recipe: Recipe, previous: Schema | None, warnings: list[str]
) -> Table:
    by_format = defaultdict(list)
    for each in surveyed:
        by_format[each.segment.format].append(each)
    typings, named, urls = {}, [], []
    gaps: dict[str, str] = {}
    for format, own in by_format.items():
        pairs = _pairs(own)
        if format == "npy":
            typings[format] = _npy_typing(pairs, recipe, previous, warnings)
        else:
            options = _with_small_nulls(recipe.read_options(format, previous), format)
            typings[format] = reader_of(format).decide(pairs, options)
        warnings += typings[format].warnings
        gaps.update(typings[format].gaps or {})
        named.append((shown(pairs[0][0].file.url), typings[format].schema))
        if format not in ("files", "data", "tfrecord"):
            urls += [piece.file.url for piece, _ in pairs]
    missing_ok = recipe.declared is not None
    schema = merge_columns(named, None, missing_ok, gaps if recipe.options.append else None)
    warnings += _gap_warnings(gaps, recipe)
    keys = [field for field in hive.key_fields(urls) if field.name not in schema.names]
    for field in keys:
        if previous and field.name in previous.names:
            field = field.with_type(previous[field.name].type)
        schema = schema.append(field)
    return Table(typings, schema, tuple(field.name for field in keys))


def _with_small_nulls(options: ReadOptions, format: str) -> ReadOptions:
    """Lets a reader leave out large fixed sizes, which are checked when the rows are encoded."""
    if options.wanted is None:
        return options

    def read_as(type: pa.DataType) -> pa.DataType:
        if format != "tfrecord":
            return without_large_sizes(type)
        return unpadded_type(type) if null_bytes(type) > _LARGEST_DECODED_NULL else type

    features = tuple(replace(feature, type=read_as(feature.type)) for feature in options.wanted)
    return replace(options, wanted=replace(options.wanted, features=features))


def _npy_typing(
    pairs: list[tuple[Piece, Survey]], recipe: Recipe, previous: Schema | None, warnings: list[str]
) -> Typing:
    options = recipe.read_options("npy", previous)
    typing = npy.decide(pairs, options)
    if not any(npy.has_unnamed_array(piece) for piece, _ in pairs):
        return typing
    filled = [field.name for field in hive.key_fields(piece.file.url for piece, _ in pairs)]
    name = expected_name(typing.detail, filled, recipe, previous, warnings)
    return typing if name == typing.detail else npy.typing_named(name, pairs, options)


def _gap_warnings(gaps: dict[str, str], recipe: Recipe) -> list[str]:
    by_file = defaultdict(list)
    for name, file in gaps.items():
        if name in recipe.split_columns:  # as nulls, all its rows would fall into one split
            raise DataError(
                f"{file} has no column {quoted(name)}, which decides each row's split. "
                "Add the column, or leave the file out."
            )
        by_file[file].append(name)
    return [
        f"{file} lacks {listed(names)}: those values are null, as in any other such file."
        for file, names in by_file.items()
    ]


def _side(
    table: Table,
    surveyed: Sequence[Surveyed],
    url: str,
    taken: list[str],
    rows: int,
    warnings: list[str],
) -> Side:
    if any(each.segment.format == "files" for each in surveyed):
        raise DataError(f"{shown(url)}: --zip takes a table. Give the folder as the main input.")
    *starts, count = accumulate((survey.rows for _, survey in _pairs(surveyed)), initial=0)
    if count != rows:
        raise DataError(
            f"{shown(url)} has {count:,} row{'s' * (count != 1)}, and the main input has {rows:,}. "
            "--zip sets tables side by side, so they need equally many. Check whether both have a "
            "header."
        )
    stem = storage.basename(storage.redact(url)).partition(".")[0]
    renamed: list[str | None] = []
    own = zipped_names(table.schema.names)
    for name in own:
        new = name
        while new in taken or (new != name and new in own):
            new = f"{stem}_{new}"
        renamed.append(None if name == INDEX and new != name else new)
        if renamed[-1] not in (None, name):
            warnings.append(f"{shown(url)}: its column {quoted(name)} is named {quoted(new)}.")
    pieces = [(each.segment.format, piece) for each in surveyed for piece in each.segment.pieces]
    return Side(table, shown(url), tuple(pieces), tuple(starts), tuple(renamed))
