"""A closed, full or abandoned stream stops no job, and the exit status stays true."""

import json
import os
import subprocess
import sys

import pytest

from support.datasets import numbered, write_dataset
from support.jobs import columns, text_file

LOUD = "import sys\ndef step(b):\n    print('out')\n    print('err', file=sys.stderr)\n    return b"


@pytest.fixture
def run(tmp_path):
    """Runs a command with a shell's redirections, in which 0 is a pipe that has no reader."""
    text_file(tmp_path / "a.csv", "x\n0.1\n")
    text_file(tmp_path / "loud.py", LOUD)
    write_dataset(tmp_path / "ds", numbered(3))
    reader, abandoned = os.pipe()
    os.close(reader)
    yield lambda command: subprocess.run(
        ["sh", "-c", f'exec "$0" -P -m tfshard {command}', sys.executable],
        stdin=abandoned,
        capture_output=True,
        text=True,
        cwd=tmp_path,
        timeout=300,
    )
    os.close(abandoned)


@pytest.mark.parametrize("lost", ["2>&-", "2>&0", "2>/dev/full"])
def test_a_conversion_finishes_without_stderr(run, tmp_path, lost):
    done = run(f"convert a.csv -o out --json --transform loud:step --workers 2 {lost}")
    assert (done.returncode, json.loads(done.stdout)["status"]) == (0, "committed")
    assert columns(tmp_path / "out") == {"x": [pytest.approx(0.1)]}


@pytest.mark.parametrize(
    ("command", "status"), [("head nope 2>&-", 1), ("head --nope 2>/dev/full", 2), ("2>&0", 2)]
)
def test_a_failure_keeps_its_status_and_stays_off_stdout(run, command, status):
    done = run(command)
    assert (done.returncode, done.stdout) == (status, "")


@pytest.mark.parametrize("command", ["head ds >&-", "schema ds >/dev/full"])
def test_a_command_whose_result_is_lost_fails(run, command):
    done = run(command)
    assert done.returncode == 1
    assert done.stderr.startswith("error: stdout cannot be written (")
    assert done.stderr.count("\n") == 1


def test_a_reader_that_has_seen_enough_causes_no_message(run):
    done = run("head ds >&0")
    assert (done.returncode, done.stderr) == (1, "")


@pytest.mark.parametrize("command", ["convert a.csv -o out >&0", "verify ds >/dev/full"])
def test_work_that_is_done_stays_done_when_its_summary_is_lost(run, command):
    done = run(command)
    assert done.returncode == 0
    assert done.stderr.count("the summary is lost") == 1


def test_a_conversion_needs_no_stream_at_all(run, tmp_path):
    assert run("convert a.csv -o out --json <&- >&- 2>&-").returncode == 0
    assert len(columns(tmp_path / "out")["x"]) == 1
