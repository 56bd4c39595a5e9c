"""Two jobs and one output. The second runs whole between two operations of the first."""

import itertools
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial

import pytest

import tfshard
from support.operations import Script, intercepted
from support.scene_upkeep import ERASED, UpkeepScene
from support.scenes import (
    MODES,
    NEW,
    OLD,
    PLACES,
    RIVAL,
    Scene,
    in_bucket,
    on_every_route,
    staged_in_every_mode,
)
from support.sweeps import stride
from tfshard.errors import ConflictError, DataError, StorageError

PAIRS = [*((mode, mode) for mode in MODES), ("overwrite", "append"), ("append", "overwrite")]


def interleavings(scene, second, every):
    """Runs the scene's job with `second` before one in `every` operations. Gives its errors."""

    def act(script, operation, perform):
        second()
        return perform()

    def counts(operation):
        on_output = scene.remote or str(operation.target).startswith(scene.output)
        return on_output and not operation.locked

    for number in itertools.count(0, stride(every)):
        scene.reset()
        script, error = Script(number, act, counts), None
        try:
            with intercepted(script, scene.remote):
                scene.run_job()
        except ConflictError as conflict:
            error = conflict
        if not script.reached:
            assert number > 20
            return
        yield error, script.seen[-1]


def commit_at_once(scene, jobs):
    """Holds two jobs until both are about to swap the manifest. Gives the winner's number."""
    both_ready, swap = threading.Barrier(2, timeout=60), type(scene.store).swap

    def swap_together(*arguments, **named):
        both_ready.wait()
        return swap(*arguments, **named)

    with pytest.MonkeyPatch.context() as patch, ThreadPoolExecutor(2) as pool:
        patch.setattr(type(scene.store), "swap", swap_together)
        errors = [future.exception() for future in list(map(pool.submit, jobs))]
    winner = errors.index(None)
    assert isinstance(errors[1 - winner], ConflictError)
    return winner


@pytest.mark.parametrize(
    ("place", "mode", "route"),
    [
        *staged_in_every_mode(),
        *on_every_route("disk"),
        in_bucket("create", "unindexed"),
        in_bucket("overwrite", "untidy one pass"),
    ],
)
def test_identical_jobs_both_succeed(tmp_path, place, mode, route):
    scene = Scene(tmp_path, place, mode, route)
    files, _ = scene.outcome()
    every = 7 if scene.remote else 2 if route == "staged" else 5
    for error, where in interleavings(scene, scene.convert, every):
        assert error is None, where
        assert scene.files() == files, where


@pytest.mark.parametrize(
    ("place", "mode", "rivals_mode", "route"),
    [
        *(("disk", *pair, "staged") for pair in PAIRS),
        *(in_bucket(*pair, "staged") for pair in PAIRS),
        *(("disk", mode, mode, route) for _, mode, route in on_every_route("disk", 2)),
        in_bucket("create", "create", "small files"),
        in_bucket("append", "overwrite", "untidy one pass"),
    ],
)
def test_of_two_different_jobs_one_wins(tmp_path, place, mode, rivals_mode, route):
    scene = Scene(tmp_path, place, mode, route)
    own, rivals = scene.outcome()[0], scene.outcome(RIVAL, rivals_mode)[0]
    refusals, one_after_the_other = [], []
    if mode != "create":
        for jobs in itertools.permutations([(NEW, mode), (RIVAL, rivals_mode)]):
            for job in jobs:
                scene.convert(*job)
            one_after_the_other.append(scene.files())
            scene.reset()

    def rival():
        try:
            scene.convert(RIVAL, rivals_mode)
        except ConflictError as error:
            refusals.append(error)

    losses = 0
    for error, where in interleavings(scene, rival, every=11 if scene.remote else 5):
        assert not (error and refusals), where
        expected = [rivals] if error else [own] if refusals else one_after_the_other
        assert scene.files() in expected, where
        losses += error is not None
        refusals.clear()
    assert losses > 2


@pytest.mark.parametrize(
    ("mode", "rivals_mode", "route"),
    [*((*pair, "staged") for pair in PAIRS), ("append", "overwrite", "one pass")],
)
@pytest.mark.parametrize("place", PLACES)
def test_two_jobs_that_commit_at_once_leave_one_winner(tmp_path, place, mode, rivals_mode, route):
    scene = Scene(tmp_path, place, mode, route)
    jobs = [(NEW, mode), (RIVAL, rivals_mode)]
    outcomes = [scene.outcome(*job) for job in jobs]
    winner = commit_at_once(scene, [partial(scene.convert, *job) for job in jobs])
    assert (scene.files(), scene.ids()) == outcomes[winner]


@pytest.mark.parametrize(
    ("mode", "route"), [("overwrite", "staged"), ("create", "untidy one pass")]
)
@pytest.mark.parametrize("place", PLACES)
def test_a_twin_that_fails_for_good_cannot_spoil_the_commit(tmp_path, place, mode, route):
    scene = Scene(tmp_path, place, mode, route)
    files, new_ids = scene.outcome()

    def bad_input(step):
        step()
        raise DataError("only this twin finds the input bad")

    def twin(script, operation, perform):
        with pytest.raises(DataError):
            scene.convert(run=bad_input)
        return perform()

    for number in itertools.count(0, stride(1 if route == "staged" else 3)):
        scene.reset()
        script = Script(number, twin, lambda operation: operation.changes and not operation.locked)
        try:
            with intercepted(script, scene.remote):
                scene.convert()
            assert scene.ids() == new_ids
        except StorageError:
            assert scene.ids() == scene.old_ids
            scene.convert()
        assert scene.files() == files
        if not script.reached:
            break


@pytest.mark.parametrize("place", PLACES)
def test_bad_input_leaves_nothing_behind(tmp_path, place):
    scene = Scene(tmp_path, place, "append")
    with open(scene.arguments()[0], "a") as source:
        source.write("one,x\n")
    with pytest.raises(DataError):
        scene.convert()
    assert scene.files() == scene.before


def test_an_overwrite_is_not_taken_for_the_append_of_the_same_file(tmp_path):
    scene = Scene(tmp_path, "disk", "append")
    scene.convert()
    scene.convert(NEW, "overwrite")
    assert scene.ids() == list(NEW)


@pytest.mark.parametrize("place", PLACES)
def test_other_peoples_files_outlive_every_clean_up(tmp_path, place):
    scene = Scene(tmp_path, place, "overwrite")
    shard = next(name for name in scene.before if name.endswith(".tfrecord"))
    alike = "train-000001aaaaaaaaaa-00000-of-00001.tfrecord"
    names = ["notes.txt", f"{shard}.bak", f"kept/{shard}", alike, f"_index/{alike}.idx"]
    theirs = dict.fromkeys([*names, "_staging/notes.txt", "_staging/mine/claim"], b"theirs")
    files, _ = scene.outcome()
    scene.before |= theirs
    scene.reset()
    scene.convert()
    assert scene.files() == files | theirs


@pytest.mark.parametrize("mode", ["append", "overwrite"])
@pytest.mark.parametrize("place", PLACES)
def test_an_open_reader_never_gets_mixed_data(tmp_path, place, mode):
    scene = Scene(tmp_path, place, mode)
    dataset = tfshard.open(scene.output, storage_options=scene.storage_options)
    assert dataset[0]["id"] == OLD[0]
    scene.convert()
    if mode == "append":
        assert dataset.to_arrow()["id"].to_pylist() == list(OLD)
    else:
        with pytest.raises(StorageError, match="overwritten, open it again"):
            dataset[len(OLD) - 1]


@pytest.mark.parametrize("other_ids", [NEW, RIVAL])
def test_a_commit_while_data_from_memory_is_staged(tmp_path, other_ids):
    output = tmp_path / "out"

    def write(ids):
        tfshard.write([{"id": i} for i in ids], output, overwrite=True)

    def other(script, operation, perform):
        write(other_ids)
        return perform()

    with intercepted(Script(0, other, lambda operation: operation.name == "replace")):
        if other_ids == NEW:
            write(NEW)
        else:
            with pytest.raises(ConflictError, match="another job"):
                write(NEW)
    assert tfshard.open(output).to_arrow()["id"].to_pylist() == list(other_ids)
    assert not (output / "_staging").exists()


@pytest.mark.parametrize(
    ("place", "job", "every"),
    [
        ("disk", "sync", 11),
        ("disk", "dropping sync", 3),
        ("disk", "first sync", 7),
        ("disk", "delete", 3),
        ("disk", "compact", 3),
        in_bucket("dropping sync", 7),
        in_bucket("delete", 5),
        in_bucket("compact", 7),
    ],
)
def test_identical_syncs_deletes_or_compactions_both_succeed(tmp_path, place, job, every):
    scene = UpkeepScene(tmp_path, place, job)
    files, _ = scene.outcome()
    for error, where in interleavings(scene, scene.run_job, every):
        assert error is None, where
        assert scene.files() == files, where


@pytest.mark.parametrize(
    ("place", "job", "rivals_job", "every"),
    [
        ("disk", "sync", "delete", 13),
        ("disk", "delete", "sync", 7),
        ("disk", "compact", "dropping sync", 7),
        ("disk", "dropping sync", "compact", 7),
        ("disk", "append", "compact", 7),
        ("disk", "compact", "append", 7),
        ("disk", "append", "delete", 7),
        ("disk", "delete", "compact", 7),
        in_bucket("sync", "delete", 23),
        in_bucket("delete", "dropping sync", 9),
        in_bucket("compact", "append", 9),
    ],
)
def test_a_job_loses_to_one_of_another_kind_or_follows_it(tmp_path, place, job, rivals_job, every):
    scene = UpkeepScene(tmp_path, place, job)
    rivals, _ = scene.outcome(rivals_job)
    one_after_the_other = []
    for jobs in itertools.permutations([job, rivals_job]):
        scene.reset()
        for each in jobs:
            scene.run_job(each)
        one_after_the_other.append(scene.files())
        assert "delete" not in jobs or ERASED.isdisjoint(scene.ids())

    losses = 0
    for error, where in interleavings(scene, lambda: scene.run_job(rivals_job), every):
        assert scene.files() in ([rivals] if error else one_after_the_other), where
        losses += error is not None
    assert losses > 2


@pytest.mark.parametrize("rivals_job", ["append", "delete"])
def test_a_rewrite_in_place_undoes_no_commit_that_comes_while_it_starts(tmp_path, rivals_job):
    scene = UpkeepScene(tmp_path, "disk", "rewrite")
    _, ids = scene.outcome(rivals_job)

    def rival(script, operation, perform):
        scene.run_job(rivals_job)
        return perform()

    def reads_manifest(operation):
        return operation.name == "open" and str(operation.target).endswith("/_manifest.json")

    for number in itertools.count():
        scene.reset()
        try:
            with intercepted(script := Script(number, rival, reads_manifest)):
                scene.run_job()
        except ConflictError:
            assert number > 1
            break
        finally:
            assert script.reached and sorted(scene.ids()) == sorted(ids)


@pytest.mark.parametrize(
    "jobs", [("sync", "delete"), ("compact", "sync"), ("append", "compact")], ids="-".join
)
@pytest.mark.parametrize("place", PLACES)
def test_jobs_of_two_kinds_that_commit_at_once_leave_one_winner(tmp_path, place, jobs):
    scene = UpkeepScene(tmp_path, place, jobs[0])
    outcomes = list(map(scene.outcome, jobs))
    winner = commit_at_once(scene, [partial(scene.run_job, job) for job in jobs])
    assert (scene.files(), scene.ids()) == outcomes[winner]


@pytest.mark.parametrize("job", ["sync", "dropping sync", "delete", "compact"])
@pytest.mark.parametrize("place", PLACES)
def test_a_reader_of_a_revised_dataset_gets_old_records_or_is_told(tmp_path, place, job):
    scene = UpkeepScene(tmp_path, place, job)
    opened = partial(tfshard.open, scene.output, "train", storage_options=scene.storage_options)
    old = opened().to_arrow()["id"].to_pylist()
    idle, begun, warm = opened(), opened(), opened()
    stream = iter(begun)
    streamed = [next(stream)["id"]]
    assert [warm[at]["id"] for at in range(len(old))] == old
    sent = [pickle.dumps(dataset) for dataset in (idle, warm)]
    scene.run_job()
    refusals = []

    @contextmanager
    def may_be_told():
        try:
            yield
        except StorageError as error:
            assert "open it again" in str(error).lower()
            refusals.append(error)

    with may_be_told():
        streamed.extend(row["id"] for row in stream)
    assert streamed == old[: len(streamed) if refusals else None]
    for dataset in (idle, warm, *map(pickle.loads, sent)):
        assert len(dataset) == len(old)
        for at, id in enumerate(old):
            with may_be_told():
                assert dataset[at]["id"] == id
        with may_be_told():
            assert dataset.to_arrow()["id"].to_pylist() == old
    assert refusals
