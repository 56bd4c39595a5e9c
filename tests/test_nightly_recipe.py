"""What docs/nightly.md says of its recipe, and its schedulers' commands."""

import ast
import fcntl
import json
import os
import re
import shlex
import subprocess
import sys
from collections import Counter
from datetime import UTC, date, datetime, timedelta
from pathlib import Path
from string import Template

import pytest
import yaml

import tfshard
from support.jobs import columns, files_in, manifest_of, text_file

ROOT = Path(__file__).parents[1]
PAGE = (ROOT / "docs/nightly.md").read_text()
BIN = Path(sys.executable).parent


def blocks(language):
    return re.findall(rf"^```{language}\n(.*?)^```", PAGE, re.M | re.S)


(JOB,) = blocks("yaml")


def shell(command, folder, path=f"{BIN}{os.pathsep}{os.environ['PATH']}"):
    environment = os.environ | {"PATH": path}
    return subprocess.run(
        ["sh", "-ec", command], cwd=folder, env=environment, capture_output=True, text=True
    )


def rows_in(dataset):
    """Returns how many records have each day, user and price."""
    found = [columns(dataset, split) for split in ("train", "test")]
    return Counter(row for c in found for row in zip(c["day"], c["user"], c["price"], strict=True))


def window(last, corrected=False, erased=False):
    return Counter(
        (date(2026, 1, day), user, 1250 if corrected and day == 5 else 950)
        for day in range(last - 6, last + 1)
        for user in range(1, 101)
        if not (erased and user == 3)
    )


def test_each_step_of_the_recipe_leaves_what_the_page_says(tmp_path):
    dataset = tmp_path / "out/nightly/dataset"
    setup, nights, correction, erasure, bad_export, repair, compaction = blocks("sh")

    def follow(block):
        done = shell(block, tmp_path)
        assert done.returncode == 0, done.stderr
        return done.stdout + done.stderr

    follow(setup)
    text_file(tmp_path / "out/nightly/job.yaml", JOB)
    follow(nights)
    assert rows_in(dataset) == window(8)
    in_test = set(columns(dataset, "test")["user"])
    shards = {shard.path for shard in manifest_of(dataset).shards}

    follow(correction)
    assert rows_in(dataset) == window(9, corrected=True)
    assert set(columns(dataset, "test")["user"]) == in_test
    assert shards & {shard.path for shard in manifest_of(dataset).shards}

    printed = follow(erasure)
    assert "Deleted 7 records" in printed and "left out 1 record" in printed
    assert rows_in(dataset) == window(10, corrected=True, erased=True)

    before, printed = files_in(dataset), follow(bad_export)
    assert blocks("text")[0] in printed and files_in(dataset) == before

    follow(repair)
    assert rows_in(dataset) == window(11, corrected=True, erased=True)

    shard_count, printed = len(manifest_of(dataset).shards), follow(compaction)
    assert rows_in(dataset) == window(11, corrected=True, erased=True)
    assert len(manifest_of(dataset).shards) < shard_count
    actions = ["sync"] * 2 + ["delete"] + ["sync"] * 2 + ["compact"]
    assert re.findall(r"^[0-9a-f]{16} +(\w+)", printed, re.M) == ["convert", *actions]


def export(events, day, rows):
    lines = "".join(f"{user},950\n" for user in range(rows))
    text_file(events / f"day={day}/events.csv", f"user,price\n{lines}")


@pytest.mark.parametrize(
    ("exported", "last", "outcome"),
    [
        pytest.param({}, 7, "unchanged", id="retry"),
        pytest.param({}, 8, "found 0 new records", id="missing"),
        pytest.param({5: 90}, 7, "committed", id="correction"),
        pytest.param({5: 10}, 7, "found 10 new records", id="small-correction"),
        pytest.param({5: 10, 8: 100}, 8, "committed", id="small-correction-at-night"),
        pytest.param({5: 90}, 8, "committed", id="missing-beside-a-correction"),
        pytest.param({8: 50, 9: 100}, 9, "committed", id="short-and-not-repaired"),
    ],
)
def test_the_gate_counts_a_runs_records_together(tmp_path, monkeypatch, exported, last, outcome):
    monkeypatch.chdir(tmp_path)
    options = yaml.safe_load(JOB)
    events, output, where = Path(options.pop("inputs")), options.pop("output"), options.pop("where")

    def night(last):
        days = {"first": date(2026, 1, last - 6), "last": date(2026, 1, last)}
        return tfshard.convert(events, output, where=Template(where).substitute(days), **options)

    for day in range(1, 8):
        export(events, date(2026, 1, day), 100)
    first = night(7)
    for day, rows in exported.items():
        export(events, date(2026, 1, day), rows)
    if outcome.startswith("found"):
        with pytest.raises(tfshard.TfshardError, match=outcome):
            night(last)
    else:
        night(last)
    assert (manifest_of(output).commit != first.commit) == (outcome == "committed")


@pytest.fixture
def home(tmp_path):
    """Stands for /srv/tfshard, with exports of the last nine days, today and tomorrow."""
    (tmp_path / "venv").symlink_to(BIN.parent)
    (tmp_path / "job.yaml").write_text(JOB.replace("out/nightly/", ""))
    for back in range(-1, 10):
        export(tmp_path / "events", today() - timedelta(back), 100)
    return tmp_path


def today():
    return datetime.now(UTC).date()


def check_week(dataset):
    days = sorted({day for day, _, _ in rows_in(dataset)})
    ends = {today(), (datetime.now(UTC) - timedelta(minutes=5)).date()}  # midnight may have passed
    assert days in [[end - timedelta(back) for back in range(7, 0, -1)] for end in ends]


def test_the_cron_line_syncs_the_last_week_and_prints_only_a_failure(home):
    path, _, entry = blocks("text")[1].replace("/srv/tfshard", str(home)).splitlines()
    command, path = entry.split(maxsplit=5)[5], path.removeprefix("PATH=")
    assert not re.search(r"(?<!\\)%", command)
    command = command.replace("\\%", "%")  # as cron does

    with (home / "job.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        assert "still running" in shell(command, "/", path).stdout
    assert not (home / "dataset").exists()

    done = shell(command, "/", path)
    assert done.stdout + done.stderr == ""
    check_week(home / "dataset")


def test_the_airflow_tasks_command_syncs_the_last_week(home):
    (dag,) = blocks("py")
    given = {
        node.arg: node.value.value
        for node in ast.walk(ast.parse(dag.replace("/srv/tfshard", str(home))))
        if isinstance(node, ast.keyword) and isinstance(node.value, ast.Constant)
    }
    done = shell(given["bash_command"], given["cwd"], "/usr/bin:/bin")
    assert done.returncode == 0, done.stderr
    check_week(home / "dataset")


def test_the_cron_job_syncs_the_last_week_and_may_be_retried(home):
    config, cron = yaml.safe_load_all((ROOT / "deploy/cronjob.yaml").read_text())
    pod = cron["spec"]["jobTemplate"]["spec"]["template"]["spec"]
    (container,), (volume,) = pod["containers"], pod["volumes"]
    (mount,) = container["volumeMounts"]
    assert mount["name"] == volume["name"]
    assert volume["configMap"]["name"] == config["metadata"]["name"]
    assert f"--from=cronjob/{cron['metadata']['name']} " in PAGE
    job = config["data"]["job.yaml"].replace("gs://BUCKET", str(home))
    assert yaml.safe_load(job)["expect"] == yaml.safe_load(JOB)["expect"]
    (home / "job.yaml").write_text(job)
    command = shlex.join(w.replace(mount["mountPath"], str(home)) for w in container["command"])

    started = today()
    first, retry = (json.loads(shell(command, "/").stdout) for _ in range(2))
    assert (first["status"], first["records"]) == ("committed", 700)
    assert retry["status"] == "unchanged" or today() != started
    check_week(home / "dataset")
