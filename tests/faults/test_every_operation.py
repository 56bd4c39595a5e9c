"""The job is stopped, or fails, at each of its storage operations in turn."""

import itertools
import os
import re

import pytest

from support import steps
from support.operations import (
    Died,
    Script,
    die,
    fail,
    intercepted,
    lose_answer,
    write_directly_from,
)
from support.scene_upkeep import UpkeepScene
from support.scenes import (
    PLACES,
    DedupScene,
    PackScene,
    Scene,
    in_bucket,
    on_every_route,
    staged_in_every_mode,
)
from support.sweeps import stride
from tfshard.errors import StorageError
from tfshard.transforms import revising, writing

# In the name of a temporary file, or of a Spool's.
RANDOM = re.compile(r"\w+\.tmp$|\w+/[0-9a-f]{32}$")


def changes(operation):
    return operation.changes


# To die at a read leaves what dying at the next change does.
FAULTS = {
    "die": (die, changes),
    "fail": (fail, lambda operation: True),
    "fail_write": (fail, lambda operation: operation.name == "pwritev"),
    "lose_answer": (lose_answer, changes),
}


def sweep(scene, **steps_by_fault):
    """Strikes with each named fault at one in so many of the operations that it counts."""
    files, new_ids = scene.outcome()
    judged, read = set(), []
    for fault, every in steps_by_fault.items():
        act, counts = FAULTS[fault]
        for number in itertools.count(0, stride(every)):
            scene.reset()
            script, failed = Script(number, act, counts), True
            try:
                with intercepted(script, scene.remote):
                    scene.run_job()
                failed = False
            except Died:
                pass
            except StorageError as error:
                assert "\n" not in str(error) and len(str(error)) < 400
            if not script.reached:
                break
            where = f"{act.__name__} at {script.seen[-1]}"
            left = scene.files()
            assert failed or left["_manifest.json"] == files["_manifest.json"], where
            # Many faults leave the same files, but for the random part of a temporary name.
            state = frozenset((RANDOM.sub("", name), left[name]) for name in left)
            if state not in judged:
                judged.add(state)
                read.append(scene.ids())
                assert read[-1] in (scene.old_ids, new_ids), where
                scene.run_job()
                assert scene.files() == files, where
    assert scene.old_ids in read and new_ids in read
    assert len(judged) > 12


@pytest.mark.parametrize(
    ("place", "mode", "route"),
    [
        *staged_in_every_mode(),
        *on_every_route("disk", 2),
        # The other routes differ from these only in how they read their input.
        in_bucket("append", "unindexed"),
        in_bucket("create", "untidy one pass"),
    ],
)
def test_a_reader_sees_one_whole_dataset_and_a_rerun_ends_the_same(tmp_path, place, mode, route):
    scene = Scene(tmp_path, place, mode, route)
    # Every route and mode ends with the same commit, so one job on each store gets every fault.
    if (mode, route) == ("overwrite", "staged"):
        sweep(scene, die=1, fail=1, **({"lose_answer": 1} if scene.remote else {}))
    elif scene.remote:
        sweep(scene, die=2, fail=5, lose_answer=3)
    else:
        sweep(scene, die=1, fail=7)


@pytest.mark.parametrize(
    ("place", "job", "fault", "every"),
    [
        *(("disk", job, "die", 1) for job in ("dropping sync", "delete", "compact")),
        ("disk", "sync", "die", 2),
        ("disk", "first sync", "die", 2),
        ("disk", "failed gate", "die", 2),
        ("disk", "sync", "fail", 11),
        ("disk", "failed gate", "fail", 11),
        ("disk", "delete", "fail", 2),
        ("disk", "compact", "fail", 3),
        in_bucket("one-pass sync", "die", 5),
        in_bucket("first sync", "die", 1),
        in_bucket("failed gate", "die", 2),
        in_bucket("delete", "die", 1),
        in_bucket("compact", "fail", 2),
        in_bucket("dropping sync", "lose_answer", 1),
        in_bucket("delete", "lose_answer", 1),
    ],
)
def test_a_sync_delete_or_compaction_is_all_or_nothing(tmp_path, place, job, fault, every):
    sweep(UpkeepScene(tmp_path, place, job), **{fault: every})


@pytest.mark.parametrize("place", PLACES)
def test_the_next_commit_removes_all_that_a_sync_and_its_rerun_have_left(tmp_path, place):
    """The rerun dies before it has listed the files of statistics, which the first run wrote."""
    scene = UpkeepScene(tmp_path, place, "sync")
    files, _ = scene.outcome("delete")
    for last in (writing.commit_step, writing.write_step):
        with pytest.raises(Died):
            scene.run_job(run=dying_at(last))
    scene.run_job("delete")
    assert scene.files() == files


@pytest.mark.parametrize("job", ["sync", "dropping sync", "delete", "compact"])
@pytest.mark.parametrize("place", PLACES)
def test_a_rerun_writes_no_finished_shard_again(tmp_path, place, job):
    scene = UpkeepScene(tmp_path, place, job)
    files, _ = scene.outcome()
    with pytest.raises(Died):
        scene.run_job(run=dying_at(writing.commit_step, revising.commit_step))
    new = [name for name in files.keys() - scene.before.keys() if name.endswith(".tfrecord")]
    assert new and sorted(scene.run_job().reused_shards) == sorted(new)
    assert scene.files() == files


def test_a_glob_takes_no_shard_that_a_killed_delete_has_yet_to_remove(tmp_path):
    scene = UpkeepScene(tmp_path, "disk", "delete")
    _, ids = scene.outcome()

    def removes_a_shard(operation):
        return operation.name == "unlink" and os.path.dirname(operation.target) == scene.output

    with intercepted(Script(0, die, removes_a_shard)), pytest.raises(Died):
        scene.run_job()
    assert scene.ids() == ids
    assert all(name in scene.files() for name in scene.before if name.endswith(".tfrecord"))
    steps.convert(f"{scene.output}/*.tfrecord", scene.output, overwrite=True)
    assert scene.ids() == ids


def dying_at(*functions):
    """Returns a `run` that dies before the first step that calls one of these."""

    def run(step):
        if step.func in functions:
            raise Died
        return step()

    return run


@pytest.mark.full
def test_data_from_memory_can_be_stopped_anywhere_on_its_way_to_a_bucket(tmp_path):
    sweep(Scene(tmp_path, "gs", "create", "write"), die=1)


def test_a_shuffled_and_compressed_job_with_a_bad_row_can_be_stopped_anywhere(tmp_path):
    scene = Scene(tmp_path, "disk", "overwrite", max_bad_rows=1)
    scene.options |= {"shuffle": True, "compression": "gzip", "shard_size": None, "num_shards": 2}
    with open(scene.arguments()[0], "a") as source:
        source.write("1,too,many\n")
    assert any(name.startswith("_bad_rows/") for name in scene.outcome()[0])
    sweep(scene, die=1)


def test_a_rerun_that_dies_too_still_lists_what_the_first_run_put_into_place(tmp_path):
    """The names of a staged split's shards are known only late, and so are listed late."""
    scene = Scene(tmp_path, "disk", "create", "untidy one pass")
    files, _ = scene.outcome()

    def publishes(start):
        def counts(operation):
            name = os.path.basename(str(operation.target)).lstrip(".")
            return operation.name in ("link", "replace") and name.startswith(start)

        return counts

    for moment in ("_manifest.json", "test-"):
        with intercepted(Script(0, die, publishes(moment))), pytest.raises(Died):
            scene.convert()
        assert any(name.startswith("test-") for name in scene.files())
    scene.convert()
    assert scene.files() == files


@pytest.mark.parametrize("options", [{}, {"one_pass": False}], ids=["one pass", "staged"])
def test_a_task_whose_bad_rows_are_lost_is_done_again(tmp_path, options):
    scene = Scene(tmp_path, "disk", "create", "untidy one pass", **options)
    scene.convert()
    files = scene.files()
    scene.reset()

    def gathers_bad_rows(operation):
        return operation.name == "replace" and "/_bad_rows/" in str(operation.target)

    with intercepted(Script(0, die, gathers_bad_rows)), pytest.raises(Died):
        scene.convert()
    min((tmp_path / "out").glob("_staging/*/*.bad")).unlink()
    scene.convert()
    assert scene.files() == files


@pytest.mark.skipif(not hasattr(os, "O_DIRECT"), reason="this system has no O_DIRECT")
@pytest.mark.parametrize(("route", "size"), [("staged", 64), ("one pass", 256)])
def test_a_job_that_writes_past_the_page_cache_can_fail_at_any_write(
    tmp_path, monkeypatch, route, size
):
    write_directly_from(size, monkeypatch)
    scene = Scene(tmp_path, "disk", "overwrite", route)
    _, writes = FAULTS["fail_write"]
    with intercepted(script := Script(counts=writes)):
        scene.convert()
    assert len(script.seen) >= 6
    sweep(scene, die=3, fail_write=1)


@pytest.mark.parametrize(("place", "every"), [("disk", 2), in_bucket(1)])
def test_a_deduplicating_append_ends_the_same_after_any_death(tmp_path, place, every):
    sweep(DedupScene(tmp_path, place, "append", saves=True), die=every)


def test_a_packing_append_ends_the_same_after_any_death(tmp_path, monkeypatch):
    monkeypatch.setattr("tfshard.job.packing.tasks.TASK_VALUES", 40)
    sweep(PackScene(tmp_path, "disk", "append"), die=3)
