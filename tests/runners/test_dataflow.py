"""Beam's real Dataflow launcher, against stand-ins for the service and its workers."""

import json
import shutil
import sys
from pathlib import Path

import pytest

import support
import tfshard
from support.go_programs import install_fake_gcs
from support.network import finish, wait_for
from support.remote_jobs import (
    FLAGS,
    OPTIONS,
    ROWS,
    TFSHARD,
    bare_python,
    contents,
    pip_install,
    write_tables,
)
from support.routes import watched_routes
from support.stores import Bucket
from tfshard.job.routes import Foresight

pytestmark = pytest.mark.full

SUPPORT, ROOT = Path(support.__file__).parent, Path(__file__).parents[2]
PARTS = 250  # more than go into a graph
JOB = """
inputs: gs://data/tables/part-${part}.csv
output: gs://data/${name}
"""
DOWNLOAD = """
import json, pathlib, sys, urllib.parse, urllib.request
objects, prefix, folder = sys.argv[1:]
for item in json.load(urllib.request.urlopen(f"{objects}?prefix={prefix}/")).get("items", ()):
    path = pathlib.Path(folder, item["name"])
    path.parent.mkdir(parents=True, exist_ok=True)
    name = urllib.parse.quote(item["name"], safe="")
    path.write_bytes(urllib.request.urlopen(f"{objects}/{name}?alt=media").read())
"""


class Cloud:
    def __init__(self, network):
        self.network, self.folder = network, network.folder
        data = self.folder / "buckets" / "data"
        self.tables = write_tables(data / "tables", PARTS)
        (data / "bad.csv").write_text("id,price\n1,2\n2,3,4\n")
        (data / "job.yaml").write_text(JOB)
        gcs, self.port = next(network.ports), next(network.ports)
        flags = "-scheme http -host 127.0.0.1 -backend memory -log-level error"
        network.serve(gcs, install_fake_gcs(), *flags.split(), "-port", gcs, "-data", data.parent)
        self.bucket = Bucket("gs://data", f"http://127.0.0.1:{gcs}")
        network.environment |= self.bucket.environment
        service = SUPPORT / "dataflow_service.py"
        network.serve(self.port, sys.executable, "-P", service, self.folder, self.port)
        self.python, self.installed = bare_python(self.folder / "worker"), None

    def beam(self, name):
        (job := self.folder / name).mkdir()
        return [
            *("--runner=DataflowRunner", "--project=test", "--region=europe-west1", "--no_auth"),
            *(f"--dataflow_endpoint=http://localhost:{self.port}", f"--job_name={name}"),
            *(f"--staging_location={job}", f"--temp_location={job}"),
        ]

    def work(self, name, launcher=None):
        """Runs a job with nothing of ours but what was staged for it."""
        job = self.folder / name
        if launcher:
            wait_for((job / "request.json").exists, launcher)
        if not self.installed:
            (self.installed,) = (job / "extra_packages.txt").read_text().split()
            pip_install(self.python, job / self.installed)
        assert (job / self.installed).exists()
        self.network.run(self.python, "-P", SUPPORT / "dataflow_workers.py", job)
        return json.loads((job / "outcome.json").read_text())

    def download(self, name):
        copies = self.folder / "copies"
        shutil.rmtree(copies / name, ignore_errors=True)
        objects = f"{self.bucket.endpoint}/storage/v1/b/data/o"
        self.network.run(sys.executable, "-c", DOWNLOAD, objects, name, copies)
        return copies / name

    def submitted_bytes(self, name):
        return sum((self.folder / name / n).stat().st_size for n in ("request.json", "pipeline.pb"))


@pytest.fixture(scope="module")
def cloud(network):
    return Cloud(network)


def test_a_job_commits_the_bytes_of_a_local_run_after_its_launcher_has_gone(cloud, tmp_path):
    paths = [f"gs://data/tables/part-{part}.csv" for part in range(PARTS)]
    command = [*TFSHARD, "convert", *paths, "-o", "gs://data/alone", *FLAGS, "--json", "--"]
    done = cloud.network.run(*command, *cloud.beam("alone"), "--no_wait_until_finish")
    assert json.loads(done.stdout)["status"] == "submitted"
    assert [path.name for path in cloud.download("alone").iterdir()] == ["_staging"]

    assert cloud.work("alone")["state"] == "DONE"
    assert cloud.installed.endswith(".whl")
    tfshard.convert(cloud.tables, tmp_path / "here", **OPTIONS)
    assert contents(cloud.download("alone")) == contents(tmp_path / "here")

    # With nothing to do there is no commit, and still the staged list must go.
    again = cloud.network.start(*command, *cloud.beam("again"))
    cloud.work("again", again)
    assert json.loads(finish(again).stdout)["status"] == "unchanged"
    assert contents(cloud.download("alone")) == contents(tmp_path / "here")


def test_one_pass_into_a_bucket_gives_the_bytes_of_a_local_run(cloud, tmp_path):
    command = [*TFSHARD, "convert", "gs://data/tables", "-o", "gs://data/once", "--one-pass"]
    flags = ["--shard-size=32KB", "--json", "--", *cloud.beam("once")]
    launcher = cloud.network.start(*command, *flags)
    assert cloud.work("once", launcher)["state"] == "DONE"
    counters = json.loads(finish(launcher).stdout)["counters"]
    with watched_routes() as chosen:
        local = tfshard.convert(cloud.tables, tmp_path / "here", one_pass=True, shard_size="32KB")
    assert chosen == [Foresight.SAMPLE]
    assert contents(cloud.download("once")) == contents(tmp_path / "here")
    expected = {"rows": ROWS, "records": ROWS, "shards": len(local.shards), "bytes": local.bytes}
    assert counters.items() >= expected.items()


def test_a_waiting_launcher_reports_the_counters_and_none_of_beams_log(cloud):
    command = [*TFSHARD, "convert", "gs://data/tables/part-1.csv", "-o", "gs://data/waited"]
    launcher = cloud.network.start(*command, "--json", "--", *cloud.beam("waited"))
    cloud.work("waited", launcher)
    done = finish(launcher)
    summary = json.loads(done.stdout)
    assert summary["status"] == "committed"
    assert summary["counters"]["rows"] == summary["records"] == ROWS // PARTS
    assert summary["counters"]["bytes"] == summary["bytes"]
    link, *others = done.stderr.splitlines()
    assert others == [f"warning: {warning}" for warning in summary["warnings"]]
    assert link.endswith("/dataflow/jobs/europe-west1/waited?project=test")


def test_a_bad_row_on_a_worker_gives_the_error_of_a_local_run(cloud):
    command = [*TFSHARD, "convert", "gs://data/bad.csv", "-o", "gs://data/failed"]
    launcher = cloud.network.start(*command, "--", *cloud.beam("failed"))
    assert cloud.work("failed", launcher)["state"] == "FAILED"
    error = finish(launcher, 1).stderr.split("\n", 1)[1]  # after the job's link
    assert error.startswith("error: gs://data/bad.csv, line 3")
    assert error == cloud.network.run(*command, status=1).stderr


def test_spooled_data_outlives_an_interrupted_launcher(cloud, tmp_path):
    script = f"""
import sys, tfshard
rows = ({{"id": i}} for i in range({ROWS}))
tfshard.write(rows, sys.argv[1], num_shards=2, beam=sys.argv[2:])
"""
    launcher = cloud.network.start(
        sys.executable, "-c", script, "gs://data/spooled", *cloud.beam("spooled")
    )
    wait_for((cloud.folder / "spooled" / "polled").exists, launcher)
    launcher.send_signal(2)
    assert "may go on and commit by itself" in finish(launcher, -2).stderr

    assert cloud.work("spooled")["state"] == "DONE"
    tfshard.write(({"id": i} for i in range(ROWS)), tmp_path / "here", num_shards=2)
    assert contents(cloud.download("spooled")) == contents(tmp_path / "here")


def test_the_request_for_a_million_paths_is_as_small_as_for_a_folder(cloud):
    script = """
import sys
from tfshard.pipelines.job import Job
from tfshard.pipelines.launch import run_convert
paths = [f"gs://data/clips/{number * 2654435761:x}.flac" for number in range(1_000_000)]
half = len(sys.argv) // 2 + 1
for inputs, beam in (paths, sys.argv[1:half]), ("gs://data/clips", sys.argv[half:]):
    beam.append("--no_wait_until_finish")
    run_convert(Job.of({"inputs": inputs, "output": "gs://data/million", "beam": beam}))
"""
    cloud.network.run(sys.executable, "-c", script, *cloud.beam("million"), *cloud.beam("folder"))
    assert cloud.submitted_bytes("million") < 1.2 * cloud.submitted_bytes("folder") < 1_000_000


def test_a_refused_job_is_a_short_error_and_leaves_no_list(cloud):
    paths = [f"gs://data/tables/part-{part}.csv" for part in range(PARTS)]
    command = [*TFSHARD, "convert", *paths, "-o", "gs://data/forbidden", "--"]
    failed = cloud.network.run(*command, *cloud.beam("forbidden"), status=1)
    assert failed.stderr.startswith("error: the job could not be submitted to Dataflow: 403")
    assert len(failed.stderr.splitlines()) == 2
    assert not cloud.download("forbidden").exists()


def test_a_local_output_is_refused_before_anything_is_staged(cloud, tmp_path):
    command = [*TFSHARD, "convert", "gs://data/tables", "-o", tmp_path / "out", "--"]
    failed = cloud.network.run(*command, *cloud.beam("local"), status=2)
    assert failed.stderr.startswith(f"error: {tmp_path}/out is on this machine")
    assert not any((cloud.folder / "local").iterdir())


def test_the_flex_template_launcher_writes_a_job_and_exits(cloud):
    metadata = json.loads((ROOT / "deploy/dataflow/metadata.json").read_text())
    values = {"job_file": "gs://data/job.yaml", "settings": "part=3 'name=flex run'"}
    flags = [f"--{each['name']}={values.pop(each['name'])}" for each in metadata["parameters"]]
    template = cloud.folder / "flex" / "template.json"
    beam = [*cloud.beam("flex"), f"--template_location={template}"]
    cloud.network.run(sys.executable, ROOT / "deploy/dataflow/launch.py", *flags, *beam)
    assert json.loads(template.read_text())["name"] == "flex"
    assert not (cloud.folder / "flex" / "request.json").exists()

    assert cloud.work("flex")["state"] == "DONE"
    shown = cloud.network.run(*TFSHARD, "head", "gs://data/flex run", "-n", "1").stdout
    assert json.loads(shown)["id"] == 3 * ROWS // PARTS
