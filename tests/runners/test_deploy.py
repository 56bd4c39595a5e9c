"""deploy/ and the workflows, as far as they can be checked without Docker, Kubernetes or GitHub."""

import math
import os
import re
import shlex
import shutil
import subprocess
import sys
import tomllib
import zipfile
from importlib.metadata import version
from pathlib import Path

import pytest
import yaml
from apache_beam.options.pipeline_options import FlinkRunnerOptions
from packaging.requirements import Requirement

import tfshard
from support.remote_jobs import bare_python, pip_install
from tfshard.pipelines.job_file import load_job
from tfshard.pipelines.remote import check_remote
from tfshard.transforms.worker_package import write_package

ROOT = Path(__file__).parents[2]
DOCKERFILE = (ROOT / "deploy/Dockerfile").read_text()
MANUAL = (ROOT / "docs/runners.md").read_text()
FETCH = ROOT / "deploy/flink/fetch-job-server.sh"
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
COPIES = [line.split() for line in re.findall(r"^COPY (?!--from)(.*)", DOCKERFILE, re.MULTILINE)]


def shell(command, folder, **environment):
    environment.setdefault("PATH", f"{Path(sys.executable).parent}:{os.environ['PATH']}")
    return subprocess.run(
        command, cwd=folder, env=os.environ | environment, capture_output=True, text=True
    )


def test_the_image_has_a_python_a_beam_and_extras_that_the_project_accepts():
    python, beam = re.search(r"beam_python([\d.]+)_sdk", DOCKERFILE)[1], "BEAM_VERSION=(.*)"
    assert python in Requirement(f"python{PROJECT['requires-python']}").specifier
    assert f"/python{python.replace('.', '')}-template-launcher-base" in DOCKERFILE
    (wanted,) = (r for r in map(Requirement, PROJECT["dependencies"]) if r.name == "apache-beam")
    assert re.search(beam, DOCKERFILE)[1] in wanted.specifier
    extras = re.search(r'ARG EXTRAS=(\S+)\n[^$]*"/src\[\$\{EXTRAS}]"', DOCKERFILE)[1].split(",")
    assert set(extras) <= set(PROJECT["optional-dependencies"])
    entry = re.search("FLEX_TEMPLATE_PYTHON_PY_FILE=(.*)", DOCKERFILE)[1]
    assert [source for source, *_, target in COPIES if target == entry and (ROOT / source).exists()]


@pytest.mark.full
def test_what_the_image_copies_installs_and_ships_what_a_checkout_ships(tmp_path):
    for *sources, target in COPIES:
        place = tmp_path / target.lstrip("/")
        for source in (ROOT / name for name in sources):
            if source.is_dir():
                shutil.copytree(source, place, ignore=shutil.ignore_patterns("*.so", "*.pyc"))
            elif target.endswith("/"):
                place.mkdir(exist_ok=True)
                shutil.copy(source, place)
    from_checkout = write_package(tmp_path, None, pinned=False)
    python = bare_python(tmp_path / "image")
    pip_install(python, tmp_path / "src")
    script = """
from pathlib import Path
from tfshard.transforms.worker_package import write_package
print(write_package(Path("image"), None, pinned=False))
"""
    done = shell([python, "-c", script], tmp_path)
    assert done.returncode == 0, done.stderr
    from_wheel = zipfile.ZipFile(tmp_path / done.stdout.strip())
    assert from_wheel.namelist() == zipfile.ZipFile(from_checkout).namelist()


def test_the_cron_job_retries_an_eviction_for_free_and_wrong_usage_never():
    _, cron = yaml.safe_load_all((ROOT / "deploy/cronjob.yaml").read_text())
    assert cron["spec"]["jobTemplate"]["spec"]["podFailurePolicy"]["rules"] == [
        {"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget", "status": "True"}]},
        {"action": "FailJob", "onExitCodes": {"operator": "In", "values": [2]}},
    ]


def manual_flags(runner):
    """Beam's options in each of the manual's commands for that runner."""
    blocks = re.findall(r"```sh\n(.*?)```", MANUAL, re.DOTALL)
    lines = [line for block in blocks for line in block.replace("\\\n", " ").splitlines()]
    commands = [shlex.split(line) for line in lines if f"--runner={runner}" in line]
    assert commands
    return [words[words.index("--") + 1 :] for words in commands]


def test_the_flink_cluster_the_script_and_the_manual_agree(caplog):
    cluster = yaml.safe_load((ROOT / "deploy/flink/cluster.yaml").read_text())
    flink = re.search(r"FLINK_VERSION:-([\d.]+)", FETCH.read_text())[1]
    assert flink in FlinkRunnerOptions.PUBLISHED_FLINK_VERSIONS
    assert cluster["spec"]["image"].startswith(f"flink:{flink}-")
    assert cluster["spec"]["flinkVersion"] == "v" + flink.replace(".", "_")
    (pool,) = cluster["spec"]["taskManager"]["podTemplate"]["spec"]["containers"]
    embedded, on_cluster = manual_flags("FlinkRunner")
    assert {
        f"--flink_master={cluster['metadata']['name']}-rest:8081",
        f"--flink_version={flink}",
        f"--environment_config=localhost:{pool['ports'][0]['containerPort']}",
    } <= set(on_cluster)
    for flags in embedded, on_cluster:
        check_remote(["gs://BUCKET/out"], flags)
    assert not caplog.messages


def test_the_flink_cluster_has_attempts_left_when_it_notices_a_lost_task_manager():
    cluster = yaml.safe_load((ROOT / "deploy/flink/cluster.yaml").read_text())
    settings = cluster["spec"]["flinkConfiguration"]
    assert settings["restart-strategy.type"] == "fixed-delay"
    delay = int(settings.get("restart-strategy.fixed-delay.delay", "1 s").removesuffix(" s"))
    heartbeat_timeout = 50  # Flink's default, in seconds
    spent_on_one = 1 + math.ceil(heartbeat_timeout / delay)
    assert int(settings["restart-strategy.fixed-delay.attempts"]) >= 3 * spent_on_one


@pytest.mark.full
def test_the_manuals_dataflow_options_exist(tmp_path, caplog):
    (tmp_path / "job.yaml").write_text(re.search(r"```yaml\n(.*?)```", MANUAL, re.DOTALL)[1])
    job = load_job(str(tmp_path / "job.yaml"), {"day": "2026-01-31"}, {})
    for flags in job.beam, *manual_flags("DataflowRunner"):
        check_remote([*job.inputs, job.output], flags)
    assert not caplog.messages


def test_the_job_server_is_fetched_once_and_never_in_part(tmp_path):
    name = "beam-runners-flink-1.20-job-server"
    jar = tmp_path / ".cache/tfshard" / f"{name}-{version('apache-beam')}.jar"

    def fetch(maven):
        (tmp_path / "mvn").write_text(f"#!/bin/sh\n{maven}\n")
        (tmp_path / "mvn").chmod(0o755)
        path = f"{tmp_path}:{os.environ['PATH']}"
        return shell([FETCH], tmp_path, PATH=path, HOME=str(tmp_path), PYTHON=sys.executable)

    download = f'for last; do :; done; echo "$@" > "${{last#*=}}/{jar.name}"'
    broken = fetch(f"{download}; exit 1")
    assert broken.returncode == 1 and "could not fetch" in broken.stderr
    assert not any(jar.parent.iterdir())
    assert fetch(download).stdout == fetch("exit 1").stdout == f"{jar}\n"
    assert f"-Dartifact=org.apache.beam:{name}:{version('apache-beam')} " in jar.read_text()


def test_the_wheel_workflow_builds_for_the_oldest_python_and_its_check_passes(tmp_path):
    workflow = yaml.safe_load((ROOT / ".github/workflows/wheels.yml").read_text())
    (settings,) = (step["env"] for step in workflow["jobs"]["wheel"]["steps"] if "env" in step)
    oldest = "cp" + PROJECT["requires-python"].removeprefix(">=").replace(".", "")
    assert {target.partition("-")[0] for target in settings["CIBW_BUILD"].split()} == {oldest}
    assert f'"py_limited_api": "{oldest}"' in (ROOT / "setup.py").read_text()
    done = shell(["sh", "-c", settings["CIBW_TEST_COMMAND"]], tmp_path)
    assert done.returncode == 0, done.stderr
    assert tfshard.open(tmp_path / "rows")[0] == {"id": 1, "name": "one"}


def workflow_job(name):
    (job,) = yaml.safe_load((ROOT / f".github/workflows/{name}.yml").read_text())["jobs"].values()
    return job


def test_the_workflows_run_what_ci_runs_and_flink():
    tests, flink = workflow_job("tests"), workflow_job("flink")
    in_ci = re.findall(r"^make ([\w-]+)$", (ROOT / ".ci/run").read_text(), re.MULTILINE)
    assert tests["strategy"]["matrix"]["target"] == in_ci
    assert tests["steps"][-1]["run"] == "make ${{ matrix.target }}"
    assert flink["steps"][-1]["run"] == "make flink"


def test_the_wheels_are_built_on_no_retired_macos():
    machines = workflow_job("wheels")["strategy"]["matrix"]["os"]
    assert min(int(name.split("-")[1]) for name in machines if name.startswith("macos-")) >= 15


def test_without_the_corpus_ci_fails_and_the_workflow_leaves_its_tests_out(tmp_path):
    tests = tmp_path / "clone" / "tests"
    (tests / "support").mkdir(parents=True)
    shutil.copy(ROOT / "tests/support/fixed_costs.py", tests / "support")
    shutil.copy(ROOT / "tests/conftest.py", tests)
    (tests / "test_two.py").write_text("def test_a(corpus): pass\ndef test_b(): pass\n")
    command = [sys.executable, "-m", "pytest", "-q"]
    assert "1 passed, 1 error" in shell(command, tests, CI="true", PYTEST_ADDOPTS="").stdout
    on_github = shell(command, tests, CI="true", **workflow_job("tests")["env"])
    assert "1 passed, 1 deselected" in on_github.stdout
