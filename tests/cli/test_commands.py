import json
import os
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
import yaml

import tfshard
from support.jobs import cli, cold_cli, columns, parquet, python, table, text_file
from support.terminal import on_terminal
from tfshard.options import Topic, flag_name
from tfshard.pipelines.job import Job

EXAMPLES = Path(__file__).parents[2] / "examples"
COMMAND = [sys.executable, "-P", "-m", "tfshard"]


@pytest.fixture(scope="module")
def plants(tmp_path_factory):
    out = tmp_path_factory.mktemp("plants") / "out"
    return out, cold_cli("convert", EXAMPLES / "plants.csv", "-o", out, "--shard-size", "20kB")


def test_convert_prints_a_summary_and_plain_progress(plants):
    out, done = plants
    assert done.returncode == 0
    assert re.fullmatch(rf"Wrote 500 records in 4 shards \(.*\) to {out} in .* s.\n", done.stdout)
    assert [line.split(":")[0] for line in done.stderr.splitlines()] == [
        "Encoding",
        "Writing",
        "warning",
    ]
    again = cold_cli("convert", EXAMPLES / "plants.csv", "-o", out, "--shard-size", "20kB")
    assert (again.returncode, again.stdout[:13], again.stderr) == (0, "Nothing to do", "")


def test_head_info_schema_and_verify_describe_what_was_written(plants):
    out, _ = plants
    rows = [
        json.loads(line) for line in cli("head", out, "-n", 9, "--start", 498).stdout.splitlines()
    ]
    assert [row["id"] for row in rows] == [499, 500]
    info = json.loads(cli("info", out, "--json").stdout)
    assert info["splits"]["train"]["records"] == info["statistics"]["train"]["id"]["max"] == 500
    assert re.search(
        r"\nsown +date32 +int64_list +0 +2026-03-01 +2026-04-29", cli("info", out).stdout
    )
    assert yaml.safe_load(cli("schema", out).stdout) == tfshard.open(out).schema.to_dict()
    assert cli("schema", EXAMPLES / "plants.csv").stdout == cli("schema", out).stdout
    assert cli("verify", out).stdout.startswith("OK: 500 records in 4 shards")


def test_head_gives_every_value_as_json(tmp_path):
    data = {
        "f": pa.array([0.1], pa.float32()),
        "d": [0.1 + 0.2],
        "odd": pa.array([[np.nan, -np.inf, None]], pa.list_(pa.float32())),
        "big": pa.array([2**64 - 1], pa.uint64()),
        "far": pa.array([10**12], pa.timestamp("s")),
        "bytes": [b"\xff\0"],
        "t": pa.FixedShapeTensorArray.from_numpy_ndarray(np.array([np.eye(2)], np.int8)),
    }
    tfshard.write(pa.table(data), tmp_path / "out", lossless=True)
    assert json.loads(cli("head", tmp_path / "out").stdout) == {
        "f": 0.1,
        "d": 0.30000000000000004,
        "odd": ["NaN", "-Infinity", None],
        "big": 2**64 - 1,
        "far": "33658-09-27T01:46:40",
        "bytes": {"base64": "/wA="},
        "t": [[1, 0], [0, 1]],
    }
    assert cli("info", tmp_path / "out").returncode == 0


def test_control_characters_in_data_do_not_reach_the_terminal(tmp_path):
    text = "é\x1b[2J\x9b\x7f\u202e\r"
    tfshard.write({text: [0.1], "s": [text], "n": [{text: 1}]}, tmp_path / "out")
    for command in (["head"], ["info"], ["info", "--json"], ["schema"], ["head", "--columns", "x"]):
        done = cli(*command, tmp_path / "out")
        assert "2J" in done.stdout + done.stderr
        assert (done.stdout + done.stderr).replace("\n", "").isprintable()
    assert json.loads(cli("head", tmp_path / "out").stdout)["s"] == text


def test_a_dry_run_shows_schema_narrowing_and_shards_and_writes_nothing(tmp_path):
    data = table(300_000).append_column("price", pa.array(np.arange(300_000) / 7))
    source = parquet(tmp_path / "a.parquet", data, row_group_size=20_000)
    done = cli("convert", source, "-o", tmp_path / "out", "--shard-size", "2MB", "--dry-run")
    assert re.search(r"price +float32 +float_list", done.stdout) and "sample" in done.stdout
    assert 'float32 in "price"' in done.stderr and not (tmp_path / "out").exists()
    real = len(tfshard.convert(source, tmp_path / "out", shard_size="2MB").shards)
    assert int(re.search(r"in (\d+) shards", done.stdout)[1]) == pytest.approx(real, abs=1)


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["convert", "short.csv", "-o", "out"], 1, "short.csv, line 3"),
        (["convert", "short.csv"], 2, "-o"),
        (["convert", "short.csv", "-o", "out", "--shard-sise", "1"], 2, "--shard-size"),
        (["convert", "short.csv", "-o", "out", "--", "--no-such"], 2, "Beam has no option"),
        (["head", "nowhere"], 1, "nowhere"),
    ],
)
def test_a_failure_is_a_short_message_and_a_status(tmp_path, arguments, status, message):
    text_file(tmp_path / "short.csv", "a,b\n1,2\n3\n4,5\n")
    done = cli(*arguments, cwd=tmp_path)
    assert (done.returncode, done.stdout) == (status, "")
    assert done.stderr.startswith("error: ") and message in done.stderr
    assert len(done.stderr.splitlines()) <= 2 and os.listdir(tmp_path) == ["short.csv"]


def test_verify_lists_the_damage_and_fails(tmp_path):
    manifest = tfshard.write(table(30), tmp_path / "out", num_shards=3)
    for shard in manifest.shards[1:]:
        (tmp_path / "out" / shard.path).unlink()
    done = cli("verify", tmp_path / "out")
    assert done.returncode == 1 and len(done.stdout.splitlines()) == 2


SLOW = """
import os, pathlib, time
def step(batch):
    if batch["id"][0].as_py() and not os.path.exists("hurry"):
        pathlib.Path(f"pid-{os.getpid()}").touch()
        time.sleep(0.2)
    return batch
"""


def eventually(condition):
    for _ in range(1200):
        if condition():
            return True
        time.sleep(0.05)
    return False


@pytest.fixture
def slow_job(tmp_path, request):
    workers = getattr(request, "param", "2")
    parquet(tmp_path / "a.parquet", {"id": np.arange(2_000_000)})
    text_file(tmp_path / "slow.py", SLOW)
    arguments = ["convert", "a.parquet", "-o", "out", "--transform", "slow:step"]
    arguments += ["--workers", workers]
    with subprocess.Popen(
        [*COMMAND, *arguments, "--json"],
        cwd=tmp_path,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as job:
        assert eventually(lambda: list(tmp_path.glob("pid-*")))
        yield job, arguments
        job.kill()


def test_ctrl_c_is_a_short_message_and_leaves_no_dataset(tmp_path, slow_job):
    job, arguments = slow_job
    job.send_signal(signal.SIGINT)
    errors = job.communicate(timeout=60)[1]
    assert job.returncode == 1 and "error: interrupted" in errors and "Traceback" not in errors
    assert os.listdir(tmp_path / "out") == ["_staging"]
    assert "not finished" in cli("head", tmp_path / "out").stderr
    (tmp_path / "hurry").touch()
    assert cli(*arguments, cwd=tmp_path).stdout.startswith("Wrote 2,000,000 records")


@pytest.mark.parametrize("slow_job", ["1", "2"], indirect=True)
def test_sigterm_is_an_interruption_with_a_summary_on_any_number_of_workers(tmp_path, slow_job):
    job, _ = slow_job
    job.terminate()
    summary, errors = job.communicate(timeout=60)
    message = "interrupted. Run the same command again to go on from here."
    assert (job.returncode, errors.splitlines()[-1]) == (1, f"error: {message}")
    output = str(tmp_path / "out")
    assert json.loads(summary) == {"status": "failed", "output": output, "error": message}


def test_a_killed_job_takes_its_transforms_processes_along(tmp_path, slow_job):
    slow_job[0].kill()

    def running():
        pids = ",".join(path.name[4:] for path in tmp_path.glob("pid-*"))
        states = subprocess.run(["ps", "-o", "stat=", "-p", pids], capture_output=True, text=True)
        return [state for state in states.stdout.split() if not state.startswith("Z")]

    assert eventually(lambda: not running())


def test_a_terminal_gets_a_bar(tmp_path):
    shown = on_terminal(*COMMAND, "convert", EXAMPLES / "plants.csv", "-o", tmp_path / "out")
    assert "━" in shown and "500 of 500" in shown


def test_help_loads_no_heavy_library():
    code = """
import sys
from tfshard.cli import tfshard
tfshard.main(["convert", "--help"], standalone_mode=False)
print([name for name in ("pyarrow", "numpy", "apache_beam") if name in sys.modules])
"""
    shown = python(code)
    assert "--shard-size SIZE" in shown and shown.endswith("[]\n")


@pytest.mark.parametrize("command", ["convert", "run"])
def test_help_groups_every_flag_by_topic(command):
    sections = re.findall(r"^(\w.*):\n((?:  .*\n)+)", cli(command, "--help").stdout, re.MULTILINE)
    flags = {title: re.findall(r"^  (--[\w-]+)", text, re.MULTILINE) for title, text in sections}
    assert list(flags) == ["Options", *Topic]
    assert flags["An existing dataset"] == [
        "--overwrite",
        "--forget-deletes",
        "--append",
        "--allow-duplicates",
        "--sync",
        "--allow-shrink",
    ]
    by_topic = [flag for topic in Topic for flag in flags[topic]]
    assert by_topic == [
        flag_name(n) for n in Job.declared() if n not in ("inputs", "output", "beam")
    ]


def test_the_tokenising_example_turns_texts_into_tokens(tmp_path):
    rows = [{"text": "hi"}, {"text": None}, {"text": "a" * 128}]
    source = text_file(tmp_path / "texts.jsonl", "\n".join(map(json.dumps, rows)))
    transform = f"{EXAMPLES}/tokenize_text.py:tokenize"
    assert cli("convert", source, "-o", tmp_path / "out", "--transform", transform).returncode == 0
    assert columns(tmp_path / "out") == {"tokens": [[104, 105, 256], [97] * 128, [256]]}


JOB = """
parameters:
  root: data
inputs: ["${root}/${day}.csv"]
output: out
append: true
num-shards: 2
null: ["?"]
split: {train: 1}
beam: {runner: DirectRunner}
"""


class TestJobFiles:
    def test_parameters_are_filled_in_and_the_summary_is_json(self, tmp_path):
        text_file(tmp_path / "job.yaml", JOB)
        day = "a, b: ${root}"  # stays text
        text_file(tmp_path / f"data/{day}.csv", "x,y\n1,?\n2,3\n")
        arguments = ["run", "job.yaml", "--set", f"day={day}", "--json"]
        first, second = (json.loads(cli(*arguments, cwd=tmp_path).stdout) for _ in range(2))
        assert (first["status"], second["status"]) == ("committed", "unchanged")
        counters = first["counters"]
        assert (counters["rows"], counters["shards"], counters["bytes"]) == (2, 2, first["bytes"])
        assert columns(tmp_path / "out") == {"x": [1, 2], "y": [None, 3]}
        failed = cli("run", "job.yaml", "--set", "day=none", "--json", cwd=tmp_path)
        assert (failed.returncode, json.loads(failed.stdout)["status"]) == (1, "failed")

    @pytest.mark.parametrize(
        ("text", "settings", "message"),
        [
            (JOB + "shufle: true", {"day": "1"}, "job.yaml: .*Did you mean shuffle"),
            (JOB + "output: other", {"day": "1"}, "line 11.*given twice"),
            (JOB, {}, "--set day=VALUE"),
            (JOB, {"day": "1", "dya": "1"}, 'no parameter "dya"'),
            ("output: out", {}, "`inputs` is missing"),
            ("- a", {}, "expected options"),
        ],
    )
    def test_a_mistake_is_explained(self, tmp_path, text, settings, message):
        from tfshard.pipelines.job_file import load_job

        with pytest.raises(tfshard.UsageError, match=message):
            load_job(str(text_file(tmp_path / "job.yaml", text)), settings, {})
