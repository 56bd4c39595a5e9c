"""What the tests of every runner share: inputs, a worker's Python, and comparing datasets."""

import json
import re
import subprocess
import sys
import venv
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import tfshard
from support import routes
from support.jobs import files_in, parquet
from tfshard.job.routes import Foresight

TFSHARD = (sys.executable, "-m", "tfshard")
ROWS = 6000
OPTIONS = {"shuffle": True, "seed": 7, "split": "train=0.8,test=0.2", "shard_size": "64KB"}
FLAGS = ("--shuffle", "--seed=7", "--split=train=0.8,test=0.2", "--shard-size=64KB")
_WARNING_OR_PROGRESS = re.compile(r"warning: |[A-Z][a-z ]+: \d")


def write_tables(folder, count):
    folder.mkdir(parents=True)
    for part in range(count):
        ids = range(ROWS * part // count, ROWS * (part + 1) // count)
        rows = "".join(f"{i},{i / 4},{'word ' * (i % 7)}{i}\n" for i in ids)
        (folder / f"part-{part}.csv").write_text("id,price,text\n" + rows)
    return folder


def contents(folder, records=ROWS):
    """All of a dataset but for its commit's name, which tells where the inputs lay."""
    manifest = json.loads((folder / "_manifest.json").read_text())
    shards = [
        (
            shard["split"],
            shard["records"],
            (folder / shard["path"]).read_bytes(),
            shard.get("index") and (folder / shard["index"]).read_bytes(),
        )
        for shard in manifest["shards"]
    ]
    assert len(shards) > 1 and sum(shard[1] for shard in shards) == records
    assert not (folder / "_staging").exists()
    return manifest["schema"], manifest["statistics"], shards


def _run_remotely(network, beam, *arguments):
    done = network.run(*TFSHARD, *arguments, "--json", "--", *beam)
    assert all(map(_WARNING_OR_PROGRESS.match, done.stderr.splitlines())), done.stderr
    return json.loads(done.stdout)


def _parquet_files(folder, data):
    for start in range(0, ROWS, 1000):
        parquet(folder / f"{start}.parquet", data.slice(start, 1000))
    return folder


DIRECT_JOBS = {
    Foresight.FILE_SIZES: (routes.small_files, {"shard_size": "700KB"}),
    Foresight.RECORD_SIZES: (
        lambda folder, data: routes.unindexed(folder / "all.tfrecord", data),
        {"shard_size": "700KB", "split": "train=0.97,test=0.03"},
    ),
    Foresight.ROW_COUNTS: (_parquet_files, {"num_shards": 17}),
    Foresight.SAMPLE: (
        _parquet_files,
        {"one_pass": True, "shard_size": "700KB", "compression": "gzip", "split": "a=0.97,b=0.03"},
    ),
}


def check_direct_job(network, folder, beam, foresight):
    """Converts several segments by a direct route, and finds the bytes of a local run."""
    make_source, options = DIRECT_JOBS[foresight]
    source = make_source(folder / "in", routes.blobs([1000 + i % 1500 for i in range(ROWS)]))
    flags = [
        f"--{name.replace('_', '-')}" + ("" if value is True else f"={value}")
        for name, value in options.items()
    ]
    summary = _run_remotely(network, beam, "convert", source, "-o", folder / "there", *flags)
    with routes.watched_routes() as chosen:  # the inputs and options decide, wherever a job runs
        local = tfshard.convert(source, folder / "here", **options)
    assert chosen == [foresight]
    assert files_in(folder / "there").keys() == files_in(folder / "here").keys()
    assert contents(folder / "there") == contents(folder / "here")
    # Not the counters: of two bundles that first report one at the same time, Prism keeps one.
    assert (summary["shards"], summary["bytes"]) == (len(local.shards), local.bytes)


def check_all_jobs(network, folder, beam):
    """Runs every kind of job with Beam's options, and finds the bytes of local runs."""
    remotely = partial(_run_remotely, network, beam)
    tables = write_tables(folder / "tables", 6)
    summary = remotely("convert", tables, "-o", folder / "there", *FLAGS)
    local = tfshard.convert(tables, folder / "here", **OPTIONS)
    assert contents(folder / "there") == contents(folder / "here")
    expected = {"rows": ROWS, "records": ROWS, "shards": len(local.shards), "bytes": local.bytes}
    assert summary["counters"].items() >= expected.items(), (summary, expected)

    shards = folder / "here" / "*.tfrecord"
    remotely("index", shards, "-o", folder / "index-there")
    tfshard.index(shards, folder / "index-here")
    assert contents(folder / "index-there") == contents(folder / "index-here")

    remotely("convert", folder / "there", "-o", folder / "export-there", "--to=parquet")
    tfshard.convert(folder / "here", folder / "export-here", to="parquet")
    assert contents(folder / "export-there") == contents(folder / "export-here")

    for _ in range(2):  # the second time there is nothing to write
        remotely("delete", folder / "there", "--where", "id BETWEEN 100 AND 999")
    tfshard.delete(folder / "here", "id BETWEEN 100 AND 999")
    remotely("compact", folder / "there", "--shard-size=1MB")
    assert len(tfshard.compact(folder / "here", shard_size="1MB").shards) == 2
    assert contents(folder / "there", ROWS - 900) == contents(folder / "here", ROWS - 900)

    _check_sync(remotely, folder)


def _check_sync(remotely, folder):
    """The sync drops a file, replaces one that has changed and one for --where, and adds one."""
    tables = write_tables(folder / "days", 6)
    options = {"sync": True, "split": OPTIONS["split"], "shard_size": "64KB"}
    late = (tables / "part-5.csv").rename(folder / "late.csv")
    for name in ("sync-there", "sync-here"):
        tfshard.convert(tables, folder / name, **options)
        tfshard.delete(folder / name, "id IN (2500, 5500)")
    (tables / "part-0.csv").unlink()
    with open(tables / "part-2.csv", "a") as corrected:
        corrected.write("9000,1.5,one more\n")
    late.rename(tables / late.name)
    flags = *FLAGS[2:], "--sync", "--where=id >= 1100"
    changes = remotely("convert", tables, "-o", folder / "sync-there", *flags)["changes"]
    assert [changes[f"files_{kind}"] for kind in ("added", "replaced", "dropped")] == [1, 2, 1]
    tfshard.convert(tables, folder / "sync-here", where="id >= 1100", **options)
    assert files_in(folder / "sync-there") == files_in(folder / "sync-here")
    contents(folder / "sync-there", ROWS - 1100 + 1 - 2)


def bare_python(folder):
    """A Python that has our libraries, as Beam's image has most, and cannot import tfshard."""
    venv.create(folder, symlinks=True)
    (own,) = folder.glob("lib/*/site-packages")
    libraries = folder / "libraries"
    libraries.mkdir()
    for entry in Path(find_spec("apache_beam").origin).parents[1].iterdir():
        if "tfshard" not in entry.name:
            (libraries / entry.name).symlink_to(entry)
    (own / "libraries.pth").write_text(f"{libraries}\n")
    # Each of Beam's workers is a new process, and imports it sooner with fewer collections.
    (own / "collections.pth").write_text("import gc; gc.set_threshold(200_000)\n")
    python = folder / "bin" / "python"
    found = subprocess.run([python, "-c", "import tfshard"], cwd=folder, capture_output=True)
    assert b"ModuleNotFoundError" in found.stderr
    return python


def pip_install(python, package):
    """With no index, so the package's requirements must be met by what is installed."""
    flags = ["--quiet", "--no-index", "--no-build-isolation", "--disable-pip-version-check"]
    subprocess.run([python, "-I", "-m", "pip", "install", *flags, package], check=True)
