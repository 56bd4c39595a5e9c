"""What encoding found out about each segment, and the totals that a manifest takes from those."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import msgspec

from tfshard import storage
from tfshard.errors import DataError, quoted
from tfshard.format import names
from tfshard.format.manifest import BadRows, Manifest
from tfshard.options import DEFAULT_SPLIT, Options
from tfshard.schemas import Schema
from tfshard.schemas.statistics import Statistics, add_statistics
from tfshard.writer.commit import Attempt
from tfshard.writer.splits import MOST_SPLITS, too_many_splits

StatisticsBySplit = dict[str, dict[str, Statistics]]


class SegmentSummary(msgspec.Struct, frozen=True):
    """One segment's counts, statistics and bad rows, wherever its records went."""

    rows: int  # read from the input
    splits: tuple[str, ...]  # those that got a record
    packed_statistics: bytes  # because one worker holds those of all segments
    changed_ids: tuple[str, ...] = ()  # the features whose whole numbers float32 has changed
    bad_rows: int = 0
    bad_rows_file: str = ""  # in the staging folder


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
    summaries: Sequence[SegmentSummary],
    attempt: Attempt,
    options: Options,
    schema: Schema,
    previous: Manifest | None,
) -> Totals:
    """Adds up the summaries in input order, and gathers their bad rows into one staged file.

    `previous` is the dataset that is appended to. Too many bad rows or splits are refused.
    """
    bad_rows = _gather_bad_rows(attempt, options, summaries)
    statistics = _with_new_features(previous, schema) if previous else {}
    for summary in summaries:
        unpacked = msgspec.msgpack.decode(summary.packed_statistics, type=StatisticsBySplit)
        for split, by_feature in unpacked.items():
            statistics[split] = add_statistics([statistics.get(split, {}), by_feature])
    found = sorted({split for summary in summaries for split in summary.splits})
    splits = [*(previous.splits if previous else ()), *(options.split or ()), *found]
    splits = list(dict.fromkeys(splits)) or [DEFAULT_SPLIT]
    _check_splits(splits, options)
    warnings = id_warnings(name for summary in summaries for name in summary.changed_ids)
    rows = sum(summary.rows for summary in summaries)
    return Totals(rows, tuple(splits), statistics, bad_rows, tuple(warnings))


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
    attempt: Attempt, options: Options, summaries: Sequence[SegmentSummary]
) -> BadRows:
    """Joins the segments' bad rows into one staged file, or refuses the job for having too many."""
    count = sum(summary.bad_rows for summary in summaries)
    if not count:
        return BadRows()
    store = attempt.store
    urls = [storage.join(attempt.staging, s.bad_rows_file) for s in summaries if s.bad_rows]
    has_records = any(summary.splits for summary in summaries)
    all_are_bad = count >= sum(summary.rows for summary in summaries) and not has_records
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
