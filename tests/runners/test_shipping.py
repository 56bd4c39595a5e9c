import base64
import csv
import hashlib
import pickle
import platform
import zipfile
from importlib.metadata import version
from pathlib import Path

import apache_beam as beam
import pyarrow as pa
import pytest
from apache_beam.options.pipeline_options import PipelineOptions, SetupOptions

from tfshard._version import VERSION
from tfshard.errors import NotFoundError, TfshardError, UsageError
from tfshard.job.spool import Spool, as_inputs
from tfshard.storage import Store
from tfshard.transforms import DecodeRecords, EncodeRecords, ReadTables, WriteDataset
from tfshard.transforms.job_inputs import stage_list
from tfshard.transforms.worker_package import write_package

# Graphs are only built here. Beam looks for no credentials where the endpoint is localhost.
DATAFLOW = [
    "--runner=DataflowRunner",
    "--no_auth",
    "--region=test",
    "--dataflow_endpoint=http://localhost:1",
]
CLUSTER = ["--runner=FlinkRunner", "--flink_master=flink:8081"]
SCHEMA = pa.schema({"id": pa.int64()})


def shipped(flags, transform=None):
    pipeline = beam.Pipeline(options=PipelineOptions(flags))
    if transform:
        pipeline | beam.Create([]) | transform
    else:
        pipeline | "One" >> ReadTables("gs://data/one")
        pipeline | "Two" >> ReadTables("gs://data/two")
    return [Path(path) for path in pipeline.options.view_as(SetupOptions).extra_packages or ()]


def setup_of(package):
    return zipfile.ZipFile(package).read(f"{package.stem}/setup.py").decode()


def test_a_cluster_gets_the_source_once_and_before_the_users_packages():
    ours, theirs = shipped([*CLUSTER, "--extra_package=steps-1.0.tar.gz"])
    assert theirs.name == "steps-1.0.tar.gz"
    names = zipfile.ZipFile(ours).namelist()
    assert f"{ours.stem}/tfshard/codec/core/encode.c" in names
    assert not [name for name in names if name.endswith((".so", ".pyc"))]


@pytest.mark.parametrize(
    "transform", [WriteDataset("gs://data/out"), EncodeRecords(SCHEMA), DecodeRecords(SCHEMA)]
)
def test_each_public_transform_brings_the_package(transform):
    (ours,) = shipped(CLUSTER, transform)
    assert ours.is_file()


def test_workers_get_our_versions_of_libraries_unless_the_image_is_the_users():
    pin = f"pyarrow=={version('pyarrow')}"
    assert pin in setup_of(*shipped(CLUSTER))
    assert "'pyarrow>=" in setup_of(*shipped([*CLUSTER, "--environment_config=their/image"]))
    assert "torch" not in setup_of(*shipped(CLUSTER))


@pytest.mark.parametrize(
    ("flags", "names"),
    [
        (["--runner=FlinkRunner", "--flink_master=[local]"], []),
        ([*CLUSTER, "--environment_type=LOOPBACK"], []),
        ([*CLUSTER, "--sdk_location=container"], []),
        ([*CLUSTER, "--extra_package=dist/tfshard-9.whl"], ["tfshard-9.whl"]),
    ],
)
def test_workers_that_have_the_package_are_sent_none(flags, names):
    assert [path.name for path in shipped(flags)] == names


@pytest.mark.full
@pytest.mark.parametrize(
    ("launcher", "machine_type", "ending"),
    [
        (("x86_64", "glibc"), "n2-standard-4", "linux_x86_64.whl"),
        (("x86_64", "glibc"), "t2a-standard-4", ".zip"),
        (("aarch64", "glibc"), "t2a-standard-4", "linux_aarch64.whl"),
        (("aarch64", "glibc"), "n2-standard-4", ".zip"),
        (("x86_64", ""), "n2-standard-4", ".zip"),  # macOS, or Alpine
    ],
)
def test_dataflow_gets_a_binary_only_where_it_would_run(
    launcher, machine_type, ending, monkeypatch
):
    monkeypatch.setattr(platform, "machine", lambda: launcher[0])
    monkeypatch.setattr(platform, "libc_ver", lambda: (launcher[1], ""))
    monkeypatch.setattr("tfshard.transforms.worker_package._WORKER_GLIBC", 99)
    (ours,) = shipped([*DATAFLOW, f"--machine_type={machine_type}"])
    assert ours.name.endswith(ending)


@pytest.fixture
def core_runs_on_workers(monkeypatch):
    monkeypatch.setattr("tfshard.transforms.worker_package._runs_on", lambda core, machine: True)


def test_the_wheel_lists_its_files_and_holds_no_time(tmp_path, core_runs_on_workers):
    with zipfile.ZipFile(write_package(tmp_path, "x86_64", pinned=True)) as wheel:
        assert {entry.date_time for entry in wheel.infolist()} == {(1980, 1, 1, 0, 0, 0)}
        files = {name: wheel.read(name) for name in wheel.namelist()}
    info = f"tfshard-{VERSION}.dist-info"
    *listed, _ = csv.reader(files.pop(f"{info}/RECORD").decode().splitlines())
    digests = {name: base64.urlsafe_b64decode(digest[7:] + "=") for name, digest, _ in listed}
    assert digests == {name: hashlib.sha256(data).digest() for name, data in files.items()}
    assert "tfshard/codec/_core.abi3.so" in files
    assert b"Requires-Dist: pyarrow==" in files[f"{info}/METADATA"]
    assert b"Requires-Dist: deltalake==" in files[f"{info}/METADATA"]
    assert b"Requires-Dist: duckdb" not in files[f"{info}/METADATA"]
    assert b"Requires-Dist: wheel" not in files[f"{info}/METADATA"]


def test_a_wheel_that_cannot_be_written_is_a_short_error(tmp_path, core_runs_on_workers):
    with pytest.raises(TfshardError, match="could not be packed for the workers: .*No such file"):
        write_package(tmp_path / "missing", "x86_64", pinned=True)


def test_a_core_that_needs_a_newer_glibc_than_the_workers_goes_as_source(tmp_path, monkeypatch):
    monkeypatch.setattr("tfshard.transforms.worker_package._WORKER_GLIBC", 1)
    assert write_package(tmp_path, platform.machine(), pinned=True).suffix == ".zip"


@pytest.mark.full
def test_a_reading_transform_refuses_more_paths_than_dataflow_takes():
    pipeline = beam.Pipeline(options=PipelineOptions(DATAFLOW))
    with pytest.raises(UsageError, match="Give a folder or a glob"):
        pipeline | ReadTables([f"gs://data/{'deep/' * 40}{n}.csv" for n in range(20_000)])


def test_a_staged_list_is_small_and_gives_back_every_item(tmp_path):
    spool = Spool.at(Store(), str(tmp_path))
    paths = ["/in/a\nb.csv", "/in/caf\udce9.csv", *(f"/in/{n}.csv" for n in range(10_000))]
    for items in paths, as_inputs(spool.add([{"id": 1}])):
        sent = pickle.dumps(stage_list(items, spool))
        assert len(sent) < 1000
        assert list(pickle.loads(sent)) == items
    spool.attempt.discard()
    assert not any(tmp_path.iterdir())
    with pytest.raises(NotFoundError, match="Submit the job again"):
        list(pickle.loads(sent))
