"""The benchmark's section `sync`: its check of a dataset, its count of bytes, and its figures."""

import sys
from contextlib import closing
from pathlib import Path

import pytest

sys.path.append(str(Path(__file__).parents[1]))

import tfshard
from benchmarks import records
from benchmarks.bench import Bench
from benchmarks.contenders.tables import bytes_written
from benchmarks.daily_exports import DailyExports
from benchmarks.fingerprint import WrongOutputError
from benchmarks.inputs import Inputs
from benchmarks.sections import sync


@pytest.fixture
def exports(tmp_path):
    (tmp_path / "exports").mkdir()
    return DailyExports(tmp_path / "exports", 100, days=5)


@pytest.mark.parametrize(
    ("day", "complaint"), [(1, "misplaced|differs"), (4, "day 4 differs")], ids=["middle", "last"]
)
def test_a_correction_that_was_not_synced_fails_the_check(exports, tmp_path, day, complaint):
    dataset = tmp_path / "dataset"
    tfshard.convert(exports.folder, dataset, num_shards=4)
    exports.check(dataset)
    old_shards = records.files_in(dataset)
    exports.correct(day)
    with pytest.raises(WrongOutputError, match=complaint):
        exports.check(dataset)

    tfshard.convert(exports.folder, dataset, sync=True)
    exports.check(dataset, old_shards)
    exports.correct(day)
    with pytest.raises(WrongOutputError, match=f"day {day} differs"):
        exports.check(dataset, old_shards)


def test_a_user_who_was_not_deleted_fails_the_check(exports, tmp_path):
    dataset = tmp_path / "dataset"
    tfshard.convert(exports.folder, dataset)
    user = exports.expect_user_deleted(2)
    with pytest.raises(WrongOutputError, match="has 500 of 490 rows"):
        exports.check(dataset)
    tfshard.delete(dataset, f"user = {user - 1}")
    with pytest.raises(WrongOutputError, match="day 2 differs"):
        exports.check(dataset)


def test_the_bytes_written_include_what_was_staged(exports, tmp_path):
    written = bytes_written("convert", exports.folder, tmp_path / "dataset", shuffle=True)
    assert written > 2 * records.size_of(tmp_path / "dataset") > 0


def test_each_job_is_held_against_the_full_conversion(tmp_path):
    with closing(Bench(Inputs(tmp_path, 0.001), tmp_path, Path(sys.executable), 1)) as bench:
        figures = {(figure.measure, figure.table): figure for figure in sync.sync(bench)}
    assert not list(tmp_path.iterdir())
    assert {key: figure.most for key, figure in figures.items() if figure.most} == {
        (sync.WRITTEN, sync.CORRECTION): 3,
        (sync.TIME, sync.CORRECTION): 10,
    }
    timed = [figure for figure in figures.values() if figure.measure == sync.TIME]
    assert len(timed) == 7
    for figure in timed:
        ours, full = figure.runs
        assert (ours.who, full.who, full.rows) == (figure.table, sync.FULL, 10_000)
        assert figure.value == pytest.approx(100 * ours.median / full.median)

    written = {job: f.value for (measure, job), f in figures.items() if measure == sync.WRITTEN}
    assert written[sync.NO_CHANGE] < 0.1 < written[sync.CORRECTION] < 10
    assert written[sync.LARGE_CORRECTION] > 30  # at this scale, the one shard is written again
