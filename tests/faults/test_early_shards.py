"""In a bucket, a direct route's shards have their final names before the job lists its files."""

import itertools
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

import tfshard
from support import steps
from support.operations import Died, Script, die, intercepted
from support.routes import watched_routes
from support.scenes import MODES, NEW, RIVAL, Scene
from tfshard.errors import ConflictError, DataError, StorageError, TfshardError
from tfshard.format import names
from tfshard.format.commits import commit_after
from tfshard.job.routes import Foresight
from tfshard.writer.commit import Attempt, uncommitted

pytestmark = pytest.mark.full


def new_shards(scene):
    return [name for name in scene.files().keys() - scene.before.keys() if "/" not in name]


def before_listing(act):
    """Returns a `run` that calls `act` once all tasks are done, before the job lists its files."""

    def run(step):
        if step.func.__name__ == "plan_shards_step":
            act()
        return step()

    return run


def stop_before_listing(scene, error=Died):
    def stop():
        raise error

    with pytest.raises(error):
        scene.convert(run=before_listing(stop))


def fail_late(scene, number, act, counts=lambda operation: True):
    """Runs a job that fails for good, and has `act` at one operation of its withdrawal."""
    failed = []

    def fail():
        failed.append(True)
        raise DataError("only this run finds the input bad")

    script = Script(number, act, lambda operation: failed and counts(operation))
    with intercepted(script, remote=True), pytest.raises((DataError, Died)):
        scene.convert(run=before_listing(fail))
    return script.reached


def spoil_last_record(scene):
    """Damages a record in a way that only reading all of it shows."""
    last = max((scene.folder / str(NEW.start)).glob("*.tfrecord"))
    content = bytearray(last.read_bytes())
    content[-10] ^= 1
    last.write_bytes(content)


def assert_holds_only(scene, ids):
    assert scene.ids() == ids
    manifest = tfshard.open(scene.output, storage_options=scene.storage_options).manifest
    shards = [path for shard in manifest.shards for path in (shard.path, shard.index)]
    assert scene.files().keys() == {"_manifest.json", *shards, *manifest.inputs.lists}


@pytest.mark.parametrize(
    ("place", "mode"), [("disk", "overwrite"), *(("gs", mode) for mode in MODES), ("s3", "append")]
)
def test_bad_input_late_in_a_job_leaves_no_shard(tmp_path, monkeypatch, place, mode):
    scene = Scene(tmp_path, place, mode, "indexed")
    source, options = scene.arguments()
    spoil_last_record(scene)
    written, discard = [], Attempt.discard

    def watch(attempt, **named):
        written.append(
            sum(name.endswith(".tfrecord") for name in scene.files() - scene.before.keys())
        )
        discard(attempt, **named)

    monkeypatch.setattr(Attempt, "discard", watch)
    for workers in (1, 2):
        with watched_routes() as routes, pytest.raises(DataError, match="checksum"):
            tfshard.convert(source, scene.output, workers=workers, **options)
        assert routes == [Foresight.RECORD_SIZES]
        assert scene.files() == scene.before
    assert any(written)


def test_a_rival_that_commits_during_an_upload_leaves_none_of_it(tmp_path):
    scene = Scene(tmp_path, "gs", "append", "one pass")
    scene.outcome()
    rivals, _ = scene.outcome(RIVAL)

    def rival(script, operation, perform):
        scene.convert(RIVAL)
        return perform()

    with intercepted(script := Script(counts=lambda operation: operation.name == "POST"), True):
        stop_before_listing(scene)
    assert len(script.seen) >= 9  # a note, a shard and an index, three times
    for number in range(len(script.seen)):
        scene.reset()
        acting = Script(number, rival, lambda operation: operation.name == "POST")
        with intercepted(acting, remote=True), pytest.raises(ConflictError, match="another job"):
            scene.convert()
        assert scene.files() == rivals, number


@pytest.mark.parametrize("twin_has_begun", [False, True])
def test_a_twin_may_commit_at_any_moment_of_a_withdrawal(tmp_path, twin_has_begun):
    """The twin runs whole, or has written its shards already and goes on from there."""
    scene = Scene(tmp_path, "gs", "overwrite", "row counts")
    _, new_ids = scene.outcome()
    commits = []
    for number in itertools.count():
        scene.reset()
        has_paused, goes_on = threading.Event(), threading.Event()

        def pause(has_paused=has_paused, goes_on=goes_on):
            has_paused.set()
            assert goes_on.wait(60)

        def twin(pause=pause):
            if twin_has_begun:
                return scene.convert(run=before_listing(pause))
            pause()
            return scene.convert()

        with ThreadPoolExecutor(1) as pool:
            running = pool.submit(twin)

            def finish_twin(script, operation, perform, running=running, goes_on=goes_on):
                goes_on.set()
                running.exception()
                return perform()

            try:
                assert has_paused.wait(60)
                reached = fail_late(scene, number, finish_twin)
            finally:
                goes_on.set()
        if not reached:
            break
        commits.append(running.exception() is None)
        if not commits[-1]:
            assert isinstance(running.exception(), StorageError)
            assert scene.ids() == scene.old_ids, number
            scene.convert()
        assert_holds_only(scene, new_ids)
    assert sum(commits) > 2 and len(commits) > 10


def test_a_shard_that_arrives_during_a_withdrawal_is_removed_or_noted(tmp_path):
    scene = Scene(tmp_path, "gs", "create")
    attempt = Attempt(scene.store, scene.output, commit_after(None, "job"), "job")
    shard = names.shard_name("train", attempt.commit, 0, 1, ".tfrecord")
    for number in itertools.count():
        scene.reset()
        attempt.claim()
        with ExitStack() as uploading:
            uploading.enter_context(attempt.adding_early(shard))

            def arrive(script=None, operation=None, perform=lambda: None, uploading=uploading):
                scene.store.write_bytes(attempt.staged(shard), b"records")
                uploading.close()
                return perform()

            with intercepted(script := Script(number, arrive), remote=True):
                attempt.discard()
            if not script.reached:
                arrive()
        assert set(new_shards(scene)) <= uncommitted(scene.store, scene.output), number
        attempt.discard()
        assert not scene.files(), number
        if not script.reached:
            break
    assert number > 10


@pytest.mark.parametrize("rerun_fails", [False, True])
def test_a_run_may_be_killed_while_it_withdraws(tmp_path, rerun_fails):
    scene = Scene(tmp_path, "gs", "create", "row counts")
    _, new_ids = scene.outcome()
    for number in itertools.count():
        scene.reset()
        if not fail_late(scene, number, die, lambda operation: operation.changes):
            break
        assert scene.ids() is None
        if rerun_fails:
            stop_before_listing(scene, DataError)
            assert all(name.startswith("_staging/") for name in scene.files()), number
        scene.convert()
        assert_holds_only(scene, new_ids)
    assert number > 8 and not scene.files()


@pytest.mark.parametrize(("place", "mode"), [*(("gs", mode) for mode in MODES), ("s3", "create")])
def test_a_rerun_with_other_options_removes_a_killed_runs_shards(tmp_path, place, mode):
    scene = Scene(tmp_path, place, mode, "row counts")
    scene.options["num_shards"], first = 3, dict(scene.options)
    scene.convert()
    files, other = scene.files(), scene.options
    scene.options = first
    scene.outcome()
    stop_before_listing(scene)
    assert len(new_shards(scene)) == 2
    scene.options = other
    scene.convert()
    assert scene.files() == files


@pytest.mark.parametrize("place", ["gs", "s3"])
def test_a_rerun_keeps_a_killed_runs_shards_and_writes_a_lost_one_again(tmp_path, place):
    scene = Scene(tmp_path, place, "create", "row counts")
    files, _ = scene.outcome()
    stop_before_listing(scene)
    lost, kept = sorted(new_shards(scene))
    scene.store.delete([f"{scene.output}/{lost}"])
    assert scene.convert().reused_shards == [kept]
    assert scene.files() == files


def test_a_shard_that_is_lost_before_the_listing_is_not_committed(tmp_path):
    scene = Scene(tmp_path, "gs", "append", "one pass")
    files, _ = scene.outcome()

    def lose():
        scene.store.delete([f"{scene.output}/{min(new_shards(scene))}"])

    with pytest.raises(StorageError, match="shards were removed"):
        scene.convert(run=before_listing(lose))
    assert scene.ids() == scene.old_ids
    scene.convert()
    assert scene.files() == files


@pytest.mark.filterwarnings("ignore:Passed over what is not in its manifest")
@pytest.mark.parametrize("route", ["row counts", "one pass"])
@pytest.mark.parametrize("mode", ["create", "append"])
@pytest.mark.parametrize("ending", ["", "/train-*", "/*.tfrecord"])
def test_nobody_reads_a_killed_runs_shards(tmp_path, route, mode, ending):
    scene = Scene(tmp_path, "gs", mode, route)
    scene.outcome()
    stop_before_listing(scene)
    assert new_shards(scene)
    path, options = scene.output + ending, {"storage_options": scene.storage_options}

    def opened():
        return tfshard.open(path, **options)

    def converted():
        steps.convert(path, tmp_path / "copy", **options)
        return tfshard.open(tmp_path / "copy")

    for read in (opened, converted):
        if mode == "create":
            with pytest.raises(TfshardError, match="has not finished"):
                read()
        else:
            assert read().to_arrow()["id"].to_pylist() == scene.old_ids
