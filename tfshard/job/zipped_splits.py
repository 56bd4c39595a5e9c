"""Checks that a --zip table has the main input's splits, since rows are paired by position."""

from collections.abc import Iterable

from tfshard.errors import DataError
from tfshard.format.file_splits import SplitRuns, joined_runs
from tfshard.job.table_survey import SegmentOutline
from tfshard.options import DEFAULT_SPLIT
from tfshard.storage.urls import display_url


def check_zipped_splits(
    main: Iterable[SegmentOutline], zipped: Iterable[SegmentOutline], url: str
) -> None:
    """Refuses a table whose splits come in another order, or have other numbers of rows."""
    ours, theirs = _rows_by_split(main), _rows_by_split(zipped)
    if len(ours) > 1 and ours != theirs:
        raise DataError(
            f"{display_url(url)}: --zip expected the rows of the main input's splits, in its order "
            f"({_described(ours)}), and found {_described(theirs)}. Give the main input's files in "
            "the order of these, and check that each has as many rows as its partner."
        )


def _rows_by_split(segments: Iterable[SegmentOutline]) -> SplitRuns:
    return joined_runs((each.split or DEFAULT_SPLIT, each.rows) for each in segments if each.rows)


def _described(runs: SplitRuns) -> str:
    return ", ".join(f"{rows:,} in {split}" for split, rows in runs[:6]) + ", ..." * (len(runs) > 6)
