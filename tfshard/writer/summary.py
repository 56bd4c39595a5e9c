"""What encoding found out about each segment, and the totals that a manifest takes from those."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from fractions import Fraction

import msgspec

from tfshard import storage
from tfshard.errors import DataError, quoted
from tfshard.format import names
from tfshard.format.manifest import BadRows, Manifest
from tfshard.options import DEFAULT_SPLIT, Options
from tfshard.schemas import Schema
from tfshard.schemas.media_paths import lacking_bytes_warnings
from tfshard.schemas.statistics import Statistics, add_statistics
from tfshard.schemas.statistics_sum import StatisticsSum
from tfshard.writer.commit import Attempt
from tfshard.writer.splits import MOST_SPLITS, too_many_splits

StatisticsBySplit = dict[str, dict[str, Statistics]]
SumsBySplit = dict[str, StatisticsSum]
_Place = tuple[tuple[int, ...], int]  # a segment's key, and a number within it

_ENCODED_FILES = (
    "some files have a Content-Encoding such as gzip, and the records hold their bytes as they are "
    "stored, still compressed. Decompress the bytes when you use them, or upload the files "
    "uncompressed."
)


class SegmentSummary(msgspec.Struct, frozen=True):
    """One segment's counts, statistics and bad rows, wherever its records went."""

    rows: int  # read from the input
    packed_statistics: bytes  # from `pack_sums`, because a task may hold those of many segments
    changed_ids: tuple[str, ...] = ()  # the features whose whole numbers float32 has changed
    bad_rows: int = 0
    bad_rows_file: str = ""  # in the staging folder
    has_encoded_files: bool = False  # its worker has read a file with a Content-Encoding
    left_out: int = 0  # records that a remembered delete names
    packed_spans: bytes = b""  # from a SpanCounter
    lacking_bytes: tuple[str, ...] = ()  # the media features in which a row has a mere path


def pack_sums(sums: SumsBySplit) -> bytes:
    return msgspec.msgpack.encode(sums, enc_hook=str)


@dataclass(frozen=True)
class MergedSummary:
    """The summaries of any segments as one, whose size does not grow with their number."""

    rows: int
    statistics: SumsBySplit
    splits: dict[str, _Place]  # those that got a record, each with where it first did
    changed_ids: dict[str, _Place]
    bad_rows: int
    bad_rows_files: dict[str, _Place]
    has_encoded_files: bool
    lacking_bytes: frozenset[str]

    @staticmethod
    def of(segment: tuple[int, ...], summary: SegmentSummary) -> "MergedSummary":
        def placed(names: Iterable[str]) -> dict[str, _Place]:
            return {name: (segment, number) for number, name in enumerate(names)}

        sums = msgspec.msgpack.decode(
            summary.packed_statistics, type=SumsBySplit, dec_hook=lambda _, text: Fraction(text)
        )
        files = placed([summary.bad_rows_file] if summary.bad_rows else [])
        changed_ids = placed(summary.changed_ids)
        return MergedSummary(
            summary.rows,
            sums,
            placed(sums),
            changed_ids,
            summary.bad_rows,
            files,
            summary.has_encoded_files,
            frozenset(summary.lacking_bytes),
        )


def merge_sums(parts: Iterable[SumsBySplit]) -> SumsBySplit:
    """Adds up statistics by split. Their order makes no difference."""
    merged: SumsBySplit = {}
    for part in parts:
        for split, own in part.items():
            merged[split] = merged[split] + own if split in merged else own
    return merged


def merge_summaries(summaries: Sequence[MergedSummary]) -> MergedSummary:
    """Merges summaries. Their order makes no difference."""
    return MergedSummary(
        sum(each.rows for each in summaries),
        merge_sums(each.statistics for each in summaries),
        _firsts(each.splits for each in summaries),
        _firsts(each.changed_ids for each in summaries),
        sum(each.bad_rows for each in summaries),
        _firsts(each.bad_rows_files for each in summaries),
        any(each.has_encoded_files for each in summaries),
        frozenset(name for each in summaries for name in each.lacking_bytes),
    )


def _firsts(placed: Iterable[dict[str, _Place]]) -> dict[str, _Place]:
    """Returns each name with its first place, in the order of those."""
    firsts: dict[str, _Place] = {}
    for place, name in sorted((place, name) for own in placed for name, place in own.items()):
        firsts.setdefault(name, place)
    return firsts


@dataclass(frozen=True)
class Totals:
    """The summaries of a job's segments, added up."""

    rows: int
    splits: tuple[str, ...]  # of the whole dataset, as the statistics are
    statistics: StatisticsBySplit
    bad_rows: BadRows
    warnings: tuple[str, ...]

    @property
    def features_with_nulls(self) -> frozenset[str]:
        features = (pair for split in self.statistics.values() for pair in split.items())
        return frozenset(name for name, statistics in features if statistics.nulls)


def add_up(
    summary: MergedSummary,
    attempt: Attempt,
    options: Options,
    schema: Schema,
    previous: Manifest | None,
) -> Totals:
    """Returns the totals of all segments, and gathers their bad rows into one staged file.

    `previous` is the dataset that is appended to. Too many bad rows or splits are refused.
    """
    # A sync reads only some of its inputs, so theirs are not all rows.
    bad_rows = _gather_bad_rows(attempt, options, summary, not (options.sync and previous))
    statistics = _with_new_features(previous, schema) if previous else {}
    for split in summary.splits:
        own = summary.statistics[split].total()
        statistics[split] = add_statistics([statistics.get(split, {}), own])
    found = sorted(summary.splits)
    splits = [*(previous.splits if previous else ()), *(options.split or ()), *found]
    splits = list(dict.fromkeys(splits)) or [DEFAULT_SPLIT]
    _check_splits(splits, options)
    warnings = (*id_warnings(summary.changed_ids), *[_ENCODED_FILES] * summary.has_encoded_files)
    warnings += tuple(lacking_bytes_warnings(summary.lacking_bytes))
    return Totals(summary.rows, tuple(splits), statistics, bad_rows, warnings)


def id_warnings(features: Iterable[str]) -> list[str]:
    """Returns a warning for each feature in which float32 has changed a whole number."""
    return [
        f"column {quoted(name)}: float32 changes some of its whole numbers. If they are ids, add "
        "--lossless, or give it the type int64 in a schema file."
        for name in dict.fromkeys(features)
    ]


def _with_new_features(previous: Manifest, schema: Schema) -> StatisticsBySplit:
    """Returns the earlier statistics, with each new feature counted as null in the old records."""
    statistics = {}
    for split, known in previous.statistics.items():
        absent = Statistics(nulls=sum(s.records for s in previous.shards if s.split == split))
        statistics[split] = {name: known.get(name, absent) for name in schema.names}
    return statistics


def _check_splits(splits: list[str], options: Options) -> None:
    if len(splits) > MOST_SPLITS:
        raise too_many_splits(options.split_column)
    seen: dict[str, str] = {}
    for split in splits:
        if (other := seen.setdefault(split.lower(), split)) != split:
            raise DataError(
                f"the splits {quoted(other)} and {quoted(split)} differ only in case, which some "
                "file systems ignore. Spell them one way."
            )


def _gather_bad_rows(
    attempt: Attempt, options: Options, summary: MergedSummary, needs_good_row: bool
) -> BadRows:
    """Joins the segments' bad rows into one staged file, or refuses the job for having too many."""
    count = summary.bad_rows
    if not count:
        return BadRows()
    store = attempt.store
    urls = [storage.join(attempt.staging, name) for name in summary.bad_rows_files]
    all_are_bad = needs_good_row and count >= summary.rows and not summary.splits
    if count > options.max_bad_rows or all_are_bad:
        first = msgspec.json.decode(store.read_bytes(urls[0]).partition(b"\n")[0])
        where = f"The first is {first['file']}, {first['place']}: {first['reason']}."
        if all_are_bad:
            raise DataError(
                f"every row is bad, so nothing was written. {where}\n"
                "Run it without --max-bad-rows for advice on that row."
            )
        raise DataError(
            f"{count:,} rows are bad, more than --max-bad-rows {options.max_bad_rows} allows. "
            + where
        )
    path = names.bad_rows_path(attempt.commit)
    with store.create(attempt.staged(path)) as out:
        for url in urls:
            out.write(store.read_bytes(url))
    return BadRows(count, (path,))
