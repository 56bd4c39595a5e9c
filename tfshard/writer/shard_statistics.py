"""The statistics of single shards, from which a dataset's are added up after records have gone.

A minimum cannot be subtracted. With these files, only the shards that changed are read again.
"""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

import msgspec

from tfshard import storage
from tfshard.codec import Block, Codec, RecordError
from tfshard.errors import DataError, NotFoundError
from tfshard.format import names
from tfshard.format.manifest import Shard
from tfshard.reader.shard_reader import locate_file
from tfshard.schemas.statistics import Statistics, add_statistics
from tfshard.schemas.statistics_sum import StatisticsSum
from tfshard.storage.urls import display_url
from tfshard.writer.commit import Attempt
from tfshard.writer.formats.shard_format import ShardFormat
from tfshard.writer.summary import StatisticsBySplit, SumsBySplit, merge_sums

_SAVED_PER_TASK = 64


class _Saved(msgspec.Struct, frozen=True):
    """The content of a statistics file."""

    shard_crc32c: int
    features: dict[str, Statistics]


@dataclass(frozen=True)
class MeasureTask:
    """Shards whose statistics one worker gets, each with the path of its file."""

    shards: tuple[tuple[Shard, str], ...]
    is_staged: bool = False  # the commit adds these shards


@dataclass(frozen=True)
class MeasurePlan:
    """How a commit gets the statistics of some shards. List `added` in its claim first."""

    tasks: tuple[MeasureTask, ...]
    paths: dict[str, str]  # for `Manifest.shard_statistics`
    added: tuple[str, ...]  # those of the files that the tasks write


def plan_measuring(
    kept: Sequence[Shard], new: Sequence[Shard], known: Mapping[str, str], commit: str
) -> MeasurePlan:
    """Plans for a dataset's `kept` and `new` shards. `known` has the files that exist."""
    saved = [(shard, known[shard.path]) for shard in kept if shard.path in known]
    tasks = [
        MeasureTask(tuple(saved[start : start + _SAVED_PER_TASK]))
        for start in range(0, len(saved), _SAVED_PER_TASK)
    ]
    unmeasured = [
        *((shard, True) for shard in sorted(new, key=lambda shard: shard.path)),
        *((shard, False) for shard in kept if shard.path not in known),
    ]
    added = tuple(names.statistics_path(commit, number) for number in range(len(unmeasured)))
    for (shard, is_staged), path in zip(unmeasured, added, strict=True):
        tasks.append(MeasureTask(((shard, path),), is_staged))
    paths = {shard.path: path for task in tasks for shard, path in task.shards}
    return MeasurePlan(tuple(tasks), dict(sorted(paths.items())), added)


def run_measuring(task: MeasureTask, attempt: Attempt, format: ShardFormat) -> SumsBySplit:
    """Returns the sum of the shards' statistics, and saves any that are new."""
    sums = []
    for shard, path in task.shards:
        is_new = path in attempt.added
        url = attempt.staged(path) if is_new else locate_file(attempt.output, path)
        if (figures := _load(attempt, url, shard)) is None:
            figures = _measure_anywhere(shard, task.is_staged, attempt, format)
            if is_new:  # a damaged file of an earlier commit stays, and is passed over each time
                attempt.store.write_bytes(url, msgspec.json.encode(_Saved(shard.crc32c, figures)))
        absent = Statistics(nulls=shard.records)  # of a feature that came after the shard
        whole = {name: figures.get(name, absent) for name in format.schema.names}
        sums.append({shard.split: StatisticsSum.of(whole)})
    return merge_sums(sums)


def total_statistics(sums: SumsBySplit) -> StatisticsBySplit:
    """Returns what a manifest keeps of the sum of all its shards' statistics."""
    return {split: sums[split].total() for split in sorted(sums)}


def _load(attempt: Attempt, url: str, shard: Shard) -> dict[str, Statistics] | None:
    with suppress(NotFoundError, msgspec.DecodeError):
        saved = msgspec.json.decode(attempt.store.read_bytes(url), type=_Saved)
        if saved.shard_crc32c == shard.crc32c:
            return saved.features
    return None


def _measure_anywhere(
    shard: Shard, is_staged: bool, attempt: Attempt, format: ShardFormat
) -> dict[str, Statistics]:
    if is_staged:
        # A twin, or a run that was killed in its commit, may have moved it into place.
        with suppress(NotFoundError):
            folder = storage.parent(attempt.staged(shard.path))
            return _measure(format.read(attempt.store, folder, shard), format, shard)
    return _measure(format.read(attempt.store, attempt.output, shard), format, shard)


def _measure(blocks: Iterable[Block], format: ShardFormat, shard: Shard) -> dict[str, Statistics]:
    codec, done = Codec(format.schema), 0
    figures: dict[str, Statistics] = {}
    for block in blocks:
        try:
            figures = add_statistics([figures, codec.measure(block)])
        except RecordError as error:
            place = f"{display_url(shard.path)}, record {done + error.row:,}"
            raise DataError(f"{place}: {error.reason}. Restore the shard.") from None
        done += len(block)
    return figures
