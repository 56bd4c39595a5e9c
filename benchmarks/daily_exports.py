"""A hundred days of `tabular`, a Parquet file each, and the check of a dataset made from them."""

from collections.abc import Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import accumulate, groupby, pairwise
from operator import itemgetter
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

import tfshard
from benchmarks import records
from benchmarks.fingerprint import Fingerprint, fingerprint, require, require_same
from benchmarks.table_inputs import DAYS
from benchmarks.workers import cores
from benchmarks.workloads import TABULAR
from tfshard.codec import Codec

_IDS_A_DAY = 10**9
_ROWS_A_USER = 10
_Key = TypeVar("_Key")


class _Expected(NamedTuple):
    rows: int
    fingerprint: Fingerprint


class DailyExports:
    """Days of a half to one and a half times `mean_rows`, so that they do not end with shards."""

    def __init__(self, folder: Path, mean_rows: int, days: int = DAYS) -> None:
        self.folder = folder
        sizes = np.random.default_rng(0).permutation(np.linspace(0.5, 1.5, days) * mean_rows)
        self.day_rows: list[int] = sizes.round().astype(int).tolist()
        self.rows = sum(self.day_rows)
        self._versions = [0] * days
        with ThreadPoolExecutor(len(cores())) as pool:  # the keys are in the dataset's order
            self._expected = dict(enumerate(pool.map(self._export, range(days))))

    def correct(self, day: int) -> None:
        """Give a day's rows other values. A sync then puts them last."""
        self._versions[day] += 1
        del self._expected[day]
        self._expected[day] = self._export(day)

    def expect_fresh_dataset(self) -> None:
        """Expect the days in their files' order again."""
        self._expected = dict(sorted(self._expected.items()))

    def expect_user_deleted(self, day: int) -> int:
        """Return a user whose rows are all in this day, and expect them to be gone from now on."""
        table = self._table(day)
        user = int(table["user"][len(table) // 2].as_py())
        kept = table.filter(pc.field("user") != user)
        self._expected[day] = _Expected(len(kept), fingerprint([kept]))
        return user

    def check(self, dataset: Path, unchanged: Collection[Path] = ()) -> None:
        """Check the count of records, and each day that is not wholly in `unchanged` shards."""
        with tfshard.open(dataset) as opened:
            assert opened.manifest
            shards = _laid_out({dataset / s.path: s.records for s in opened.manifest.shards})
            count, schema = len(opened), opened.schema
        days = _laid_out({day: expected.rows for day, expected in self._expected.items()})
        expected_count = sum(map(len, days.values()))
        require(count == expected_count, f"the dataset has {count:,} of {expected_count:,} rows")
        shards_of = {
            day: [path for path, held in shards.items() if _overlap(held, rows)]
            for day, rows in days.items()
        }
        due = [day for day, paths in shards_of.items() if not set(paths) <= set(unchanged)]

        def check_days(part: Sequence[int]) -> None:
            paths = sorted({path for day in part for path in shards_of[day]})
            found = _fingerprints_by_day(paths, schema)
            require([d for d in found if d in part] == list(part), "days are missing or misplaced")
            for day in part:
                require_same(found[day], self._expected[day].fingerprint, f"day {day}")

        with ThreadPoolExecutor(len(cores())) as pool:
            list(pool.map(check_days, [p.tolist() for p in np.array_split(due, len(cores()))]))

    def _export(self, day: int) -> _Expected:
        table = self._table(day)
        pq.write_table(table, self.folder / f"day-{day:03}.parquet")
        return _Expected(len(table), fingerprint([table]))

    def _table(self, day: int) -> pa.Table:
        rows = self.day_rows[day]
        ids = day * _IDS_A_DAY + np.arange(rows)
        keys = {"id": ids, "day": np.full(rows, day), "user": ids // _ROWS_A_USER}
        random = np.random.default_rng([day, self._versions[day]])
        return pa.table(keys | TABULAR.columns(random, rows))


def _laid_out(counts: dict[_Key, int]) -> dict[_Key, range]:
    """Return the record numbers of each key, given how many records each has."""
    bounds = pairwise(accumulate(counts.values(), initial=0))
    return {key: range(*own) for key, own in zip(counts, bounds, strict=True)}


def _overlap(one: range, other: range) -> bool:
    return one.start < other.stop and other.start < one.stop


def _fingerprints_by_day(shards: list[Path], schema: tfshard.Schema) -> dict[int, Fingerprint]:
    batches = map(Codec(schema).decode, records.blocks(shards))
    parts = (part for batch in batches for part in _cut_at_days(batch))
    return {day: fingerprint(map(itemgetter(1), own)) for day, own in groupby(parts, itemgetter(0))}


def _cut_at_days(batch: pa.RecordBatch) -> Iterator[tuple[int, pa.RecordBatch]]:
    days = batch["day"].to_numpy()
    starts = np.flatnonzero(np.diff(days, prepend=-1)).tolist()
    for start, stop in pairwise([*starts, len(days)]):
        yield int(days[start]), batch[start:stop]
