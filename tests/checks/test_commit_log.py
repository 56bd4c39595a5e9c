import json
import shutil
from pathlib import Path

import pytest

from support import steps
from support.datasets import edit_manifest
from support.jobs import cli, manifest_of, table
from tfshard.checks.description import describe
from tfshard.format.manifest import Commit
from tfshard.storage import Store

RELEASED = Path(__file__).parents[1] / "datasets"


def log(path, *keys):
    return [tuple(c[key] for key in keys) for c in describe(Store(), str(path)).commits]


@pytest.fixture
def appended(tmp_path):
    """Two commits without a log, as version 0.1.0 leaves them."""
    steps.write(table(5), tmp_path / "d", num_shards=2)
    steps.write(table(3, 5), tmp_path / "d", append=True)
    edit_manifest(tmp_path / "d", commits=())
    return tmp_path / "d"


def test_commits_without_a_log_are_told_from_their_shards(appended):
    keys = "action", "records_added", "records", "shards_written", "records_dropped"
    assert log(appended, *keys) == [("convert", 5, 5, 2, None), ("append", 3, 8, 1, None)]
    assert sum(size for (size,) in log(appended, "bytes_written")) == manifest_of(appended).bytes
    assert log(RELEASED / "v1-plain", "action", "records", "files_added") == [("convert", 3, 1)]


def test_what_later_commits_have_hidden_is_unknown(appended):
    assert cli("delete", appended, "--where", "id = 1").returncode == 0
    assert log(appended, "action", "records", "records_dropped") == [
        ("convert", None, None),
        (None, None, None),
        ("delete", 7, 1),
    ]
    text = cli("info", appended).stdout
    assert f"{manifest_of(appended).commit} delete 1 7 1 1" in " ".join(text.split())
    assert text.endswith("later appends and syncs:\n  id = 1\n")


def test_adopted_files_have_one_commit_and_bare_or_joined_ones_have_none(tmp_path, appended):
    (tmp_path / "bare").mkdir()
    shutil.copy(appended / manifest_of(appended).shards[-1].path, tmp_path / "bare/a.tfrecord")
    assert log(tmp_path / "bare") == []
    steps.index(tmp_path / "bare")
    assert log(tmp_path / "bare", "action", "records", "shards_written") == [("index", 3, 0)]
    for name in "ab":
        steps.write(table(2), tmp_path / "days" / name)
    assert log(tmp_path / "days") == []


def test_a_long_history_is_cut_short_on_screen_but_not_in_json(tmp_path):
    steps.write(table(5), tmp_path / "d")
    first = Commit(manifest_of(tmp_path / "d").commit, "convert", 5)
    syncs = [Commit(f"{n:06}c{n:09}", "sync", 5, 2, 2, files_replaced=1) for n in range(2, 41)]
    edit_manifest(tmp_path / "d", commits=(first, *syncs))
    header, *lines, last = cli("info", tmp_path / "d").stdout.splitlines()[-12:]
    assert header.split() == ["commit", "action", "added", "dropped", "records", "changed", "files"]
    assert [line.split() for line in lines] == [[c.name, "sync", *"2251"] for c in syncs[-10:]]
    assert last == "These are the last 10 of 40 commits. --json lists all."
    listed = json.loads(cli("info", tmp_path / "d", "--json").stdout)["commits"]
    assert [Commit(**each) for each in listed] == [first, *syncs]
