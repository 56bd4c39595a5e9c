"""A transform that takes its process with it is named, with the cause."""

import multiprocessing
import os
import signal
import sys

import cloudpickle
import loky
import pyarrow as pa
import pytest

import tfshard
from support.jobs import cli, columns, text_file
from tfshard.job.user_transform import UserTransform, apply, apply_once, call
from tfshard.job.workers import LocalWorkers

ROW = pa.record_batch({"id": [1]})


def named(function):
    return UserTransform("steps:fragile", "", cloudpickle.dumps(function))


@pytest.mark.parametrize(
    ("end", "cause"),
    [
        (lambda: os._exit(0), "exited with status 0"),
        (lambda: signal.raise_signal(signal.SIGSEGV), "was ended by SIGSEGV"),
        (lambda: signal.raise_signal(signal.SIGKILL), "was killed by SIGKILL"),
    ],
)
def test_the_cause_and_the_batch_are_named(end, cause):
    def fragile(batch):
        return end() if batch["id"][0].as_py() == 1 else batch

    workers = LocalWorkers()
    batches = [(pa.record_batch({"id": [row]}), f"row {row}", None) for row in range(5)]
    message = f":fragile {cause}.* starts at row 1\\."
    with workers.transform_processes(), pytest.raises(tfshard.TransformError, match=message):
        list(apply(named(fragile), batches, workers))


def test_an_exit_or_a_panic_is_the_transforms_failure():
    def panic(batch):
        raise BaseException("panicked")

    for function, shown in ((lambda batch: sys.exit(0), "SystemExit: 0"), (panic, "panicked")):
        with pytest.raises(tfshard.TransformError, match=f"(?s)failed on the batch.*{shown}"):
            call(named(function), ROW, "row 1")


def test_a_program_without_stderr_can_start_the_processes(monkeypatch):
    monkeypatch.setattr(sys, "stderr", None)
    workers = LocalWorkers()
    with workers.transform_processes():
        assert apply_once(named(lambda batch: batch), ROW, "row 1", workers) == [ROW]


def test_a_process_that_may_have_no_children_runs_the_transform_itself(monkeypatch):
    monkeypatch.setattr(multiprocessing.current_process(), "daemon", True)
    workers = LocalWorkers(2)
    with workers.transform_processes():
        [output] = apply_once(named(lambda batch: {"pid": [os.getpid()]}), ROW, "row 1", workers)
    assert output.to_pydict() == {"pid": [os.getpid()]}


@pytest.mark.parametrize("flag", ["--workers=1", "--workers=2", "--dry-run"])
def test_a_death_on_the_first_batch_fails_the_job_with_a_message(tmp_path, flag):
    text_file(tmp_path / "a.csv", "id\n1\n")
    text_file(tmp_path / "steps.py", "import os\ndef leave(batch):\n    os._exit(0)")
    done = cli("convert", "a.csv", "-o", "out", "--transform", "steps:leave", flag, cwd=tmp_path)
    assert done.returncode == 1
    assert "transform steps:leave exited with status 0" in done.stderr
    assert "a.csv, line 2" in done.stderr


UNSEEN = """
seen = set()

def unseen(batch):
    return batch.filter([id not in seen and not seen.add(id) for id in batch["id"].to_pylist()])
"""


def test_the_trial_on_the_first_batch_leaves_no_state_in_a_worker(tmp_path, monkeypatch):
    # One process takes every batch, as the first of several does while the others are starting.
    pool = loky.ProcessPoolExecutor
    monkeypatch.setattr(loky, "ProcessPoolExecutor", lambda _, **options: pool(1, **options))
    source = text_file(tmp_path / "a.csv", "id\n1\n2\n2\n3\n")
    code = text_file(tmp_path / "stateful.py", UNSEEN)
    tfshard.convert(source, tmp_path / "out", transform=f"{code}:unseen", workers=2)
    assert columns(tmp_path / "out") == {"id": [1, 2, 3]}
