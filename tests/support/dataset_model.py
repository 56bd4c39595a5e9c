"""What a dataset should hold after some jobs, told by fresh conversions of the files they read."""

import shutil
import tempfile
from collections import Counter
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import NamedTuple

import pytest

from support import steps
from support.jobs import manifest_of, text_file
from support.syncs import rows_by_split

HEADER = "id,user,score\n"


class Version(NamedTuple):
    """One state of an input file."""

    name: str
    modified: int
    text: str


class Row(NamedTuple):
    id: int
    user: str
    score: int | None


def rows_in(folder):
    """Each row of a dataset with its split, in record order."""
    by_split = rows_by_split(folder)
    return [(Row(**row), split) for split in sorted(by_split) for row in by_split[split]]


@cache
def _convert_afresh(texts, where, split_options):
    folder = Path(tempfile.mkdtemp())
    try:
        for number, text in enumerate(texts):
            text_file(folder / "in" / f"{number}.csv", text)
        out = folder / "out"
        steps.convert(folder / "in", out, where=where, max_bad_rows=999, **dict(split_options))
        return rows_in(out), manifest_of(out).bad_rows.count
    finally:
        shutil.rmtree(folder)


@dataclass(frozen=True)
class Model:
    """A dataset's rows, and what it remembers. Only `split_options` with a key tell a split."""

    split_options: tuple = ()
    rows: tuple[tuple[Row, str], ...] = ()
    bad_rows: int = 0
    seen: frozenset[Version] = frozenset()
    deleted: frozenset[tuple[str, object]] = frozenset()  # a feature's name and value

    def made_from(self, files, where=None):
        """The result of a sync or an overwrite."""
        return Model(self.split_options, deleted=self.deleted).appended(files, where)

    def appended(self, files, where=None):
        if not (new := [file for file in files if file not in self.seen]):
            return self
        rows, bad_rows = _convert_afresh(tuple(f.text for f in new), where, self.split_options)
        return replace(
            self,
            rows=(*self.rows, *rows),
            bad_rows=self.bad_rows + bad_rows,
            seen=self.seen.union(new),
        )._less_deleted()

    def after_delete(self, feature, value):
        return replace(self, deleted=self.deleted | {(feature, value)})._less_deleted()

    def _less_deleted(self):
        return self.keeping(lambda row: self.deleted.isdisjoint(row._asdict().items()))

    def keeping(self, wanted):
        return replace(self, rows=tuple(each for each in self.rows if wanted(each[0])))

    def has_other_version_of(self, files):
        names = {file.name for file in self.seen}
        return any(file.name in names and file not in self.seen for file in files)

    def check(self, found):
        """Compares what `rows_in` has found."""
        if "split_key" in dict(self.split_options):
            assert Counter(found) == Counter(self.rows)
        assert Counter(row for row, _ in found) == Counter(row for row, _ in self.rows)


def assert_splits_kept(before, after):
    """Asserts that no row has moved. A further copy of a row is new, and may go anywhere."""
    gained = Counter(row for row, _ in after) - Counter(row for row, _ in before)
    assert {each for each in after if each[0] not in gained} <= set(before)


def assert_recounted(statistics, found):
    """Asserts that a manifest's statistics are those of the rows that were found."""
    for split in {*statistics, *(split for _, split in found)}:
        rows = [row for row, own in found if own == split]
        for name in Row._fields:
            values = [value for row in rows if (value := getattr(row, name)) is not None]
            figures = statistics[split][name]
            assert figures.nulls == len(rows) - len(values)
            if name == "user":
                values = list(map(len, values))
                assert figures.total_length == sum(values)
                bounds = figures.min_length, figures.max_length
            else:
                assert figures.count == len(values)
                assert (figures.mean or 0) * len(values) == pytest.approx(sum(values))
                bounds = figures.min, figures.max
            assert bounds == (min(values, default=None), max(values, default=None))
