"""With --json, stdout is one object on exit 0 or 1, and empty on exit 2."""

import json
import os

import pytest

from support.jobs import cli, python, text_file

LOUD = """
import os
print("imported")
def step(batch):
    print("called")
    os.write(1, b"below Python\\n")
    return batch
"""
CONVERT = ["convert", "a.csv", "-o", "out", "--json"]


@pytest.fixture
def folder(tmp_path):
    text_file(tmp_path / "a.csv", "x,y\n1,2\n")
    text_file(tmp_path / "loud.py", LOUD)
    text_file(tmp_path / "script.py", "raise SystemExit(0)")
    return tmp_path


@pytest.mark.parametrize(
    ("command", "output", "cause"),
    [
        ("run nope.yaml", None, "nope.yaml"),
        ("convert nope.csv -o p --dry-run", "p", "nope.csv"),
        ("convert nope.csv -o ./p/", "p", "nope.csv"),
        ("index nope -o p", "p", "nope"),
        ("convert a.csv -o p --transform script:step", "p", "exits when it is imported"),
    ],
)
def test_a_failure_has_one_summary(folder, command, output, cause):
    done = cli(*command.split(), "--json", cwd=folder)
    summary = json.loads(done.stdout)
    assert (done.returncode, summary["status"]) == (1, "failed")
    assert summary["output"] == (output and str(folder / output))
    assert cause in summary["error"] and done.stderr == f"error: {summary['error']}\n"


@pytest.mark.parametrize(
    ("raised", "message"), [("KeyError('k')", "KeyError: "), ("MemoryError", "out of memory")]
)
def test_an_error_that_is_not_ours_has_a_summary(folder, raised, message):
    code = f"""
from tfshard.cli import main
from tfshard.job.monitor import Monitor
def fail(*_):
    raise {raised}
Monitor.advance = fail
try:
    main()
except SystemExit as exit:
    assert exit.code == 1
"""
    summary = json.loads(python(code, *CONVERT, "--workers=1", cwd=folder))
    assert summary["status"] == "failed" and summary["error"].startswith(message)


@pytest.mark.parametrize("flag", ["--workers=1", "--workers=2", "--dry-run"])
def test_what_a_transform_prints_goes_to_stderr(folder, flag):
    buffered = os.environ | {"PYTHONUNBUFFERED": ""}
    done = cli(*CONVERT, "--transform", "loud:step", flag, cwd=folder, env=buffered)
    assert json.loads(done.stdout)["status"] == ("dry_run" if "dry" in flag else "committed")
    assert {"imported", "called", "below Python"} <= set(done.stderr.splitlines())


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--max_num_worker=3", "has no option --max_num_worker. Did you mean --max_num_workers?"),
        ("--max_num_workers=many", "--max_num_workers: invalid int value: 'many'."),
    ],
)
def test_a_wrong_beam_option_on_a_local_run_has_no_summary(folder, flag, message):
    done = cli(*CONVERT, "--", flag, cwd=folder)
    assert (done.returncode, done.stdout) == (2, "")
    assert done.stderr.endswith(f"{message}\n") and done.stderr.count("\n") == 1
