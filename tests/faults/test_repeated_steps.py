"""A runner may run any step again: at once, at the same time, or long after the commit."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext, suppress
from unittest import mock

import pytest

import tfshard
from support import steps
from support.jobs import files_in, parquet, small_pieces, table
from support.scene_upkeep import UpkeepScene
from support.scenes import MODES, PLACES, DedupScene, PackScene, Scene, in_bucket, on_every_route
from tfshard.errors import GateError, StorageError
from tfshard.job.run_state import StoppedError
from tfshard.transforms import listing
from tfshard.writer.shuffle import run_task

BUSY = {"shuffle": True, "split": "train=0.7,test=0.3", "compression": "gzip", "num_shards": 3}


@pytest.fixture
def small_buckets(monkeypatch):
    """Makes a few records need a further round of the shuffle."""
    monkeypatch.setattr("tfshard.writer.shuffle.BUCKET_BYTES", 250)
    monkeypatch.setattr("tfshard.writer.shuffle._MOST_BITS", 1)


def twice(step):
    step()
    return step()


def together(step):
    with ThreadPoolExecutor(2) as pool:
        results = [future.result() for future in [pool.submit(step), pool.submit(step)]]
    return results[1]


def repeat_every_step(scene):
    files, _ = scene.outcome()
    for run in (twice, *[together] * (1 if scene.remote else 4)):
        scene.run_job(run=run)
        assert scene.files() == files
        scene.reset()

    done = []
    scene.run_job(run=lambda step: done.append(step) or step())
    for late in reversed(done):
        late()
        assert scene.files() == files


@pytest.mark.parametrize("options", [{"shard_size": "2KB"}, BUSY])
def test_the_tests_scheduler_writes_what_beam_does(tmp_path, monkeypatch, small_buckets, options):
    small_pieces(monkeypatch, 500)
    source = parquet(tmp_path / "in.parquet", table(80), row_group_size=20)
    tfshard.convert(source, tmp_path / "beam", **options)
    steps.convert(source, tmp_path / "steps", **options)
    assert files_in(tmp_path / "steps") == files_in(tmp_path / "beam")


@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("place", PLACES)
def test_a_repeated_step_changes_nothing(tmp_path, small_buckets, place, mode, shuffle):
    scene = Scene(tmp_path, place, mode)
    scene.options["shuffle"] = shuffle
    with mock.patch("tfshard.writer.shuffle.run_task", wraps=run_task) as ran:
        repeat_every_step(scene)
    assert any(call.args[0].depth is not None for call in ran.mock_calls) == shuffle  # it spread


@pytest.mark.parametrize(
    ("place", "mode", "route"), [*on_every_route("disk"), *on_every_route("gs", 1)]
)
def test_a_repeated_step_of_a_direct_route_changes_nothing(tmp_path, place, mode, route):
    repeat_every_step(Scene(tmp_path, place, mode, route))


@pytest.mark.parametrize("route", ["staged", "unindexed", "untidy one pass"])
@pytest.mark.parametrize("place", PLACES)
def test_a_late_step_does_not_undo_a_later_commit(tmp_path, place, route):
    scene, done = Scene(tmp_path, place, "overwrite", route), []
    scene.convert(run=lambda step: done.append(step) or step())
    scene.convert(range(300, 303), "append")
    files = scene.files()
    (start,) = [
        step for step in done if step.func in (listing.start_listed_step, listing.start_step)
    ]
    done.remove(start)  # which would start the job again
    for late in done:
        late()
        assert scene.files() == files


@pytest.mark.parametrize(
    "job", ["sync", "dropping sync", "first sync", "failed gate", "delete", "compact"]
)
def test_the_schedulers_of_upkeep_write_what_beam_does(tmp_path, job):
    scene = UpkeepScene(tmp_path, "disk", job)
    files, _ = scene.outcome()
    function, arguments, options = scene.call()
    with pytest.raises(GateError) if job == "failed gate" else nullcontext():
        getattr(tfshard, function)(*arguments, **options)
    assert scene.files() == files


@pytest.mark.parametrize(
    ("place", "job"),
    [
        *(("disk", job) for job in ("sync", "dropping sync", "first sync", "delete", "compact")),
        *(in_bucket(job) for job in ("one-pass sync", "delete", "compact")),
    ],
)
def test_a_repeated_step_of_a_sync_delete_or_compaction_changes_nothing(tmp_path, place, job):
    repeat_every_step(UpkeepScene(tmp_path, place, job))


@pytest.mark.parametrize("place", PLACES)
def test_a_repeated_step_of_a_job_that_fails_its_gate_commits_nothing(tmp_path, place):
    scene, done = UpkeepScene(tmp_path, place, "failed gate"), []
    for run in (twice, together, lambda step: done.append(step) or step()):
        scene.run_job(run=run)
        assert scene.files() == scene.before
    for late in reversed(done):
        with suppress(GateError, StorageError, StoppedError):
            late()
        assert scene.files().items() >= scene.before.items()
    scene.run_job()
    assert scene.files() == scene.before


@pytest.mark.parametrize(
    ("job", "later"), [("sync", "delete"), ("delete", "sync"), ("compact", "delete")]
)
@pytest.mark.parametrize("place", PLACES)
def test_a_late_step_of_upkeep_does_not_undo_a_later_commit(tmp_path, place, job, later):
    scene, done = UpkeepScene(tmp_path, place, job), []
    scene.run_job(run=lambda step: done.append(step) or step())
    scene.run_job(later)
    files = scene.files()
    for late in done:
        late()
        assert scene.files() == files


@pytest.mark.parametrize(
    ("place", "saves", "shuffle"),
    [("disk", True, False), ("disk", False, True), in_bucket(True, False)],
)
def test_a_repeated_step_of_dedup_changes_nothing(tmp_path, small_buckets, place, saves, shuffle):
    repeat_every_step(DedupScene(tmp_path, place, "append", saves, shuffle=shuffle))


def test_a_repeated_step_of_packing_changes_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr("tfshard.job.packing.tasks.TASK_VALUES", 40)
    repeat_every_step(PackScene(tmp_path, "disk", "append", dedup="tokens", shuffle=True))
