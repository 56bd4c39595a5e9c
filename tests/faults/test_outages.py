"""A full disk, and a store that is down for a while."""

import errno
import itertools
import json
import os
import resource
import shutil
import subprocess
import sys
import time

import pytest

import tfshard
from support import steps
from support.interrupts import interrupted_through_a_thread
from support.jobs import files_in, parquet, table
from support.operations import Script, intercepted
from support.routes import watched_routes
from support.scene_upkeep import UpkeepScene
from support.scenes import MODES, Scene
from support.stores import bucket
from tfshard.errors import StorageError, TfshardError
from tfshard.job.routes import Foresight
from tfshard.storage import Store

# Gives the job more room each time, and prints what a reader finds after each try.
_ON_A_SMALL_DISK = """
import json, os, shutil, sys, tfshard
from tfshard.errors import TfshardError
old, new, disk, copy, job = sys.argv[1:]
options, too_little = json.loads(job)
out, ballast = disk + "/out", disk + "/ballast"
tfshard.convert(old, out)
free = os.statvfs(disk)
free = free.f_bavail * free.f_frsize
for room in (64 << 10, too_little, free):
    with open(ballast, "wb") as file:
        file.write(bytes(free - room))
    error = None
    try:
        tfshard.convert(new, out, overwrite=True, **options)
    except TfshardError as failure:
        error = str(failure)
    print(json.dumps([error, len(tfshard.open(out).to_arrow())]))
shutil.copytree(out, copy)
"""


def is_short(error):
    return "\n" not in str(error) and len(str(error)) < 400


def in_a_mount_namespace(disk, *command):
    mount = 'mount -t tmpfs -o size=2m tmpfs "$0" && exec "$@"'
    arguments = ["unshare", "--map-root-user", "--mount", "sh", "-c", mount, disk, *command]
    return subprocess.run(arguments, capture_output=True, text=True, timeout=600)


@pytest.mark.full
@pytest.mark.parametrize(
    ("options", "foresight", "too_little"),
    [
        ({"shard_size": "100KB"}, Foresight.NONE, 400 << 10),
        ({"num_shards": 3}, Foresight.ROW_COUNTS, 200 << 10),
    ],
)
def test_a_real_full_disk_loses_nothing(tmp_path, options, foresight, too_little):
    (disk := tmp_path / "disk").mkdir()
    if not shutil.which("unshare") or in_a_mount_namespace(disk, "true").returncode:
        assert not os.environ.get("CI"), "CI must fill a real disk, but no tmpfs can be mounted"
        pytest.skip("no tmpfs can be mounted here; the tests below fill a disk by injection")
    old = parquet(tmp_path / "old.parquet", table(10))
    new = parquet(tmp_path / "new.parquet", table(4000))
    program = [sys.executable, "-P", "-c", _ON_A_SMALL_DISK]
    job = json.dumps([options, too_little])
    done = in_a_mount_namespace(disk, *program, old, new, disk, tmp_path / "copy", job)
    assert done.returncode == 0, done.stderr
    *failures, last = map(json.loads, done.stdout.splitlines())
    for error, records in failures:
        assert "the disk is full" in error and is_short(error)
        assert records == 10
    assert last == [None, 4000]
    steps.convert(old, tmp_path / "roomy")
    with watched_routes() as chosen:
        steps.convert(new, tmp_path / "roomy", overwrite=True, **options)
    assert chosen == [foresight]
    assert files_in(tmp_path / "copy") == files_in(tmp_path / "roomy")


@pytest.mark.parametrize(
    ("mode", "route"), [*((mode, "staged") for mode in MODES), ("overwrite", "untidy one pass")]
)
def test_a_disk_that_fills_up_and_stays_full_loses_nothing(tmp_path, mode, route):
    fill_the_disk(Scene(tmp_path, "disk", mode, route), every=2)


@pytest.mark.parametrize(("job", "every"), [("sync", 5), ("delete", 2), ("compact", 2)])
def test_a_sync_delete_or_compaction_loses_nothing_to_a_full_disk(tmp_path, job, every):
    fill_the_disk(UpkeepScene(tmp_path, "disk", job), every)


def fill_the_disk(scene, every):
    """Leaves room for no new file, then for `every` more each time."""
    files, _ = scene.outcome()

    def takes_room(operation):
        return operation.changes and operation.name in ("open", "mkdir")

    with intercepted(script := Script(counts=takes_room)):
        scene.run_job()
    for room in range(0, len(script.seen), every):
        scene.reset()
        left = iter(range(room))

        def around(operation, perform, left=left):
            if takes_room(operation) and next(left, None) is None:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            return perform()

        with intercepted(around), pytest.raises(StorageError, match="the disk is full"):
            scene.run_job()
        assert scene.ids() == scene.old_ids
        scene.run_job()
        assert scene.files() == files


@pytest.mark.parametrize("route", ["staged", "row counts"])
def test_a_write_that_is_cut_short_loses_nothing(tmp_path, route):
    scene = Scene(tmp_path, "disk", "overwrite", route)
    files, _ = scene.outcome()
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    for size in (1, 200, len(files["_manifest.json"]) - 1):
        resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
        try:
            with pytest.raises(StorageError, match="cannot write"):
                scene.convert()
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        assert scene.ids() == scene.old_ids
    scene.convert()
    assert scene.files() == files


@pytest.fixture(params=["staged", "row counts"])
def proxied(tmp_path, request):
    """A scene in a bucket, its undisturbed outcome, and options that lead through a proxy."""
    from support.proxy import Proxy

    scene = Scene(tmp_path, "gs", "create", request.param)
    files, _ = scene.outcome()
    with Proxy(scene.storage_options["endpoint_url"]) as proxy:
        scene.options["storage_options"] = scene.storage_options | {"endpoint_url": proxy.url}
        yield scene, files, proxy


def is_upload(request):
    return request.method == "POST"


@pytest.mark.full
def test_a_job_waits_for_a_store_that_is_down(proxied, monkeypatch):
    monkeypatch.setenv("TFSHARD_RETRY_SECONDS", "60")
    scene, files, proxy = proxied
    passed = []

    def down_after_each_upload(request):
        passed.append(request)
        if is_upload(request):
            proxy.fail_for(0.2)

    proxy.fault = down_after_each_upload
    source, options = scene.arguments()
    tfshard.convert(source, scene.output, **options)
    assert len(proxy.requests) > len(passed) + 5
    assert scene.files() == files


@pytest.mark.full
def test_a_store_that_stays_down_fails_the_job_and_the_rerun_resumes(proxied, monkeypatch):
    monkeypatch.setenv("TFSHARD_RETRY_SECONDS", "0.2")
    scene, files, proxy = proxied
    proxy.fault = lambda _: 503 if sum(map(is_upload, proxy.requests)) > 7 else None
    source, options = scene.arguments()
    with pytest.raises(StorageError, match="503") as failure:
        tfshard.convert(source, scene.output, workers=1, **options)
    assert is_short(failure.value)
    assert any(name.endswith(".tfrecord") for name in scene.files())
    with pytest.raises(TfshardError, match="has not finished"):
        tfshard.open(scene.output, storage_options=scene.storage_options)
    proxy.fault = None
    assert len(scene.convert().reused_shards) == 1
    assert scene.files() == files


@pytest.mark.full
@pytest.mark.parametrize("job", ["dropping sync", "delete", "compact"])
def test_a_sync_delete_or_compaction_resumes_after_an_outage_and_retries(
    tmp_path, monkeypatch, job
):
    from support.proxy import Proxy

    scene = UpkeepScene(tmp_path, "gs", job)
    files, _ = scene.outcome()
    with Proxy(scene.storage_options["endpoint_url"]) as proxy:
        scene.options["storage_options"] = scene.storage_options | {"endpoint_url": proxy.url}
        proxy.fault = lambda _: 503 if sum(map(is_upload, proxy.requests)) > 4 else None
        with pytest.raises(StorageError, match="503") as failure:
            scene.run_job()
        assert is_short(failure.value) and scene.ids() == scene.old_ids

        monkeypatch.setenv("TFSHARD_RETRY_SECONDS", "60")
        turns = itertools.count()
        proxy.fault = lambda request: 503 if is_upload(request) and next(turns) % 4 == 0 else None
        scene.run_job()
    assert next(turns) > 4 and scene.files() == files


@pytest.mark.full
def test_ctrl_c_ends_the_retries_of_a_jobs_threads(tmp_path, monkeypatch):
    monkeypatch.setenv("TFSHARD_RETRY_SECONDS", "120")
    parquet(tmp_path / "in.parquet", table(1000))
    with bucket("gs") as remote:
        store, data, refused = Store(remote.options), (tmp_path / "in.parquet").read_bytes(), []
        for name in "ab":
            store.write_bytes(f"{remote.url}/in/{name}.parquet", data)

        def convert():
            inputs, output = f"{remote.url}/in", tmp_path / "out"
            tfshard.convert(inputs, output, storage_options=remote.options, workers=2)

        def refuse_inputs(request):
            if ".parquet" in request.target:
                refused.append(time.monotonic())
                return 503
            return None

        remote.proxy.fault = refuse_inputs
        with interrupted_through_a_thread(lambda: bool(refused)):
            convert()
        assert time.monotonic() - refused[0] < 60

        remote.proxy.fail_next(1)  # requests are retried again
        convert()
        assert len(tfshard.open(tmp_path / "out")) == 2000
