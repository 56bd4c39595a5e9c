"""Cuts input files into Segments, looks at each, and settles where they truly start and end."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from tfshard.errors import DataError
from tfshard.sources.formats import reader_of
from tfshard.sources.input_file import InputFile
from tfshard.sources.small_files import piece_of
from tfshard.sources.source import Piece, ReadOptions, Survey

_MOST_FILES = {"files": 4096}
_MOST_TABLES = 256
_LISTS_KEPT = 16  # of small files, for a transform's first output
_ZIP_PIECE_BYTES = 2 << 20  # every Segment reads the Pieces of a --zip table that it touches


@dataclass(frozen=True)
class Group:
    """Neighbouring input files of one kind: one large file, or many small ones."""

    number: int
    inputs: tuple[InputFile, ...]
    piece_bytes: int


@dataclass(frozen=True)
class Segment:
    """A part of the input that can be read alone. It becomes one Run."""

    key: tuple[int, int]  # in input order
    format: str
    pieces: tuple[Piece, ...]
    split: str | None = None
    table: int = 0

    @property
    def size(self) -> int:
        return sum(piece.size for piece in self.pieces)


@dataclass(frozen=True)
class Surveyed:
    segment: Segment
    surveys: tuple[Survey | None, ...]  # None: it failed, maybe only for a wrong guess


def piece_bytes_for(total_bytes: int) -> int:
    """Small inputs still spread over all cores; terabytes do not make millions of Runs."""
    return max(4 << 20, min(total_bytes // 64, 16 << 20), min(total_bytes // 1024, 256 << 20))


def group_inputs(inputs: Iterable[InputFile], piece_bytes: int) -> Iterator[Group]:
    group: list[InputFile] = []
    number = size = 0
    for each in inputs:
        if group and (
            _kind(each) != _kind(group[0])
            or size + each.file.size > piece_bytes
            or len(group) >= _MOST_FILES.get(each.format, _MOST_TABLES)
        ):
            yield Group(number, tuple(group), piece_bytes)
            group, number, size = [], number + 1, 0
        group.append(each)
        size += each.file.size
    if group:
        yield Group(number, tuple(group), piece_bytes)


def _kind(each: InputFile) -> tuple[str, str | None, int]:
    return each.format, each.split, each.table


def cut(group: Group, options: ReadOptions) -> list[Segment]:
    format, split, table = _kind(group.inputs[0])
    limit = min(group.piece_bytes, _ZIP_PIECE_BYTES) if table else group.piece_bytes
    options = replace(options, piece_bytes=limit)
    if format == "files":
        pieces = [piece_of(group.inputs)]
    else:
        reader = reader_of(format)
        pieces = [piece for each in group.inputs for piece in reader.split(each.file, options)]
    packs: list[list[Piece]] = []
    size = 0
    for piece in pieces:
        if not packs or size + piece.size > limit:
            packs.append([])
            size = 0
        packs[-1].append(piece)
        size += piece.size
    return [Segment((group.number, i), format, tuple(p), split, table) for i, p in enumerate(packs)]


def survey_segment(segment: Segment, options: ReadOptions) -> Surveyed:
    reader = reader_of(segment.format)
    surveys: list[Survey | None] = []
    for piece in segment.pieces:
        try:
            surveys.append(reader.survey(piece, options))
        except DataError:
            if piece.exact and piece.start == 0:
                raise  # nothing before it could change the verdict or its line number
            surveys.append(None)
    if segment.format == "files" and segment.key[0] >= _LISTS_KEPT:
        # The lists of all Segments would not fit on the one worker that merges the surveys.
        segment = replace(segment, pieces=tuple(replace(p, detail=None) for p in segment.pieces))
    return Surveyed(segment, tuple(surveys))


def settle(
    surveyed: Sequence[Surveyed], options_for: Callable[[str], ReadOptions]
) -> list[Surveyed]:
    """Proves each guessed start by the end of the Piece before it, and numbers rows and lines."""
    settled = []
    last: tuple[Piece, Survey] | None = None
    last_start = 0
    for each in sorted(surveyed, key=lambda each: each.segment.key):
        reader = reader_of(each.segment.format)
        pairs = []
        for piece, survey in zip(each.segment.pieces, each.surveys, strict=True):
            # A file that is given twice starts again.
            follows = last and last[0].file == piece.file and piece.start > last_start
            last_start = piece.start
            piece = replace(piece, exact=True)
            if last and follows:
                before, seen = last
                row, line = before.first_row + seen.rows, before.first_line + seen.lines
                piece = replace(piece, start=seen.stop, first_row=row, first_line=line)
            if survey is None or (follows and survey.start != piece.start):
                survey = reader.survey(piece, options_for(each.segment.format))
            last = replace(piece, start=survey.start, stop=survey.stop), survey
            pairs.append(last)
        pieces, surveys = zip(*pairs, strict=True)
        settled.append(Surveyed(replace(each.segment, pieces=pieces), surveys))
    return settled
