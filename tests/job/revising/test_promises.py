"""A delete and a compaction are all or nothing, resume, and lose a race cleanly."""

import itertools
import pickle
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

import tfshard
from support import revising_steps, steps
from support.jobs import columns, files_in, table
from support.operations import Died

JOBS = {"delete": {"where": "id IN (3, 25) OR id >= 30"}, "compact": {"shard_size": "2kB"}}


@pytest.fixture(params=JOBS)
def job(request):
    """Runs the job on "ds". "expected" has what Beam makes of it, and "before" is a copy."""
    name, options = request.param, JOBS[request.param]
    steps.write(table(40), "before", num_shards=4)
    revising_steps.delete("before", "id = 0")
    getattr(tfshard, name)(shutil.copytree("before", "expected"), **options)
    reset()
    return lambda run=steps.once: getattr(revising_steps, name)("ds", run=run, **options)


def reset():
    shutil.rmtree("ds", ignore_errors=True)
    shutil.copytree("before", "ds")


def count_steps(job):
    done = []
    job(lambda step: done.append(step) or step())
    return len(done)


def before_step(number, act):
    """Returns a `run` that calls `act` before the step of this number, on a fresh dataset."""
    reset()
    counter = itertools.count()

    def run(step):
        if next(counter) == number:
            act()
        return step()

    return run


def test_a_repeated_step_changes_nothing(job):
    def together(step):
        with ThreadPoolExecutor(2) as pool:
            return [future.result() for future in [pool.submit(step), pool.submit(step)]][1]

    done = []
    for run in (together, lambda step: (step(), done.append(step), step())[2]):
        reset()
        job(run)
        assert files_in("ds") == files_in("expected")
    for late in reversed(done):
        late()
        assert files_in("ds") == files_in("expected")


def test_a_stopped_job_changes_nothing_and_is_resumed(job):
    def die():
        raise Died

    for number in range(count_steps(job)):
        with pytest.raises(Died):
            job(before_step(number, die))
        assert files_in("ds").items() >= files_in("before").items()
        state = job()
        assert files_in("ds") == files_in("expected")
    assert len(state.reused_shards) == 2


def test_a_twin_may_commit_at_any_step(job):
    for number in range(count_steps(job)):
        job(before_step(number, job))
        assert files_in("ds") == files_in("expected")


def test_a_rival_that_commits_first_wins(job):
    def rival(folder="ds"):
        revising_steps.delete(folder, "id IN (1, 11, 21, 31)")

    rival(shutil.copytree("before", "rival"))
    for number in range(1, count_steps(job)):
        with pytest.raises(tfshard.ConflictError, match="another job changed this dataset"):
            job(before_step(number, rival))
        assert files_in("ds") == files_in("rival")


def test_an_open_reader_gets_old_records_or_is_told_to_open_it_again(job):
    reading, idle = tfshard.open("ds"), tfshard.open("ds")
    first, sent = reading[2], pickle.dumps(idle)
    job()
    assert reading[2] == first and columns("before")["id"][2] == first["id"]
    for dataset in (idle, pickle.loads(sent)):
        with pytest.raises(tfshard.StorageError, match=r"[Oo]pen it again"):
            dataset[2]
