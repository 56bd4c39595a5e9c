"""The jobs whose output is pinned. They run in a folder that `inputs.make` has filled."""

import gzip
import hashlib
import json
import os
import shutil
import subprocess
import sys
import zlib
from pathlib import Path

import pyarrow.parquet as pq

import tfshard
from pins import inputs


def cli(*arguments, env=None):
    command = [sys.executable, "-m", "tfshard", *arguments]
    done = subprocess.run(command, capture_output=True, text=True, env=env)
    assert done.returncode == 0, done.stderr
    return done.stdout


def bare_records(folder):
    """Two TFRecord files without a manifest."""
    if not os.path.exists(folder):
        made = tfshard.write(inputs.rows(9), f"{folder}-source", num_shards=2, workers=1)
        os.mkdir(folder)
        for number, shard in enumerate(made.shards):
            shutil.copy(f"{folder}-source/{shard.path}", f"{folder}/{number}.tfrecord")
        inputs.fix_times(folder)
    return folder


def _convert(source, **options):
    return lambda out: tfshard.convert(f"in/{source}", out, **{"workers": 1} | options)


def _write(make, **options):
    return lambda out: tfshard.write(make(), out, workers=1, **options)


def _append(out):
    options = {"split": {"train": 0.5, "test": 0.5}, "shuffle": True, "workers": 1}
    tfshard.convert("in/days/1.csv", out, **options)
    tfshard.convert("in/days", out, append=True, **options)


def _from_dataset(**options):
    def run(out):
        _convert("a.parquet", num_shards=3)(f"{out}-source")
        tfshard.convert(f"{out}-source", out, workers=1, **options)

    return run


JOBS = {
    "csv": _convert("a.csv", num_shards=3),
    "csv-dialect": _convert(
        "german.csv", delimiter=";", decimal=",", skip_rows=1, null=["-"], date_order="dmy"
    ),
    "csv-ids": _convert("ids.csv"),
    "shard-size": _convert("long.csv", shard_size="300KB", workers=2),
    "schema-file": _convert("a.csv", schema="in/schema.yaml"),
    "jsonl": _convert("a.jsonl", num_shards=2),
    "lines": _convert("a.txt", format="lines"),
    "parquet": _convert("a.parquet", num_shards=2),
    "arrow-lossless": _convert("a.arrow", lossless=True),
    "npy": _convert("a.npy"),
    "npz": _convert("a.npz"),
    "files": _convert("pets", format="files", label_from_folder=True, num_shards=2),
    "embed": _convert("paths.csv", embed=["file"]),
    "zip": _convert("a.csv", zip=["in/extra.csv"]),
    "hive": _convert("hive"),
    "sequence": _convert("a.parquet", record="sequence", columns=["id", "tokens", "grid"]),
    "tensor": _convert("a.parquet", tensor=["vector"], columns=["vector", "id"]),
    "raw": _convert("a.parquet", record="raw", columns=["blob"]),
    "gzip": _convert("a.jsonl", compression="gzip", num_shards=2),
    "zlib": _convert("a.csv", compression="zlib", num_shards=2),
    "shuffle": _convert("long.csv", shuffle=True, seed=7, num_shards=3),
    "split": _convert("a.csv", split={"train": 0.7, "valid": 0.2, "test": 0.1}, shuffle=True),
    "split-key": _convert("a.csv", split={"train": 0.6, "test": 0.4}, split_key=["name", "ok"]),
    "split-column": _convert("a.csv", split_column="part"),
    "bad-rows": _convert("bad.csv", max_bad_rows=3),
    "to-parquet": _convert("a.jsonl", to="parquet", num_shards=2),
    "write-objects": _write(inputs.objects, num_shards=2),
    "write-table": _write(inputs.table, shuffle=True),
    "append": _append,
    "reshard": _from_dataset(num_shards=2, shuffle=True),
    "export": _from_dataset(to="parquet", num_shards=2),
    "reshard-bare": lambda out: tfshard.convert(bare_records("bare"), out, num_shards=3, workers=1),
    "index": lambda out: tfshard.index(bare_records("bare"), out, dali=True, workers=1),
    "transform": lambda out: cli(
        *f"convert in/a.csv -o {out} --shuffle --workers 1".split(),
        "--transform=in/pinned_transform.py:odd_doubled",
    ),
}


def _sha(data):
    return hashlib.sha256(data).hexdigest()


def _shard(out, shard):
    """Leaves out what depends on the version of a compressor or of Parquet's writer."""
    path = out / shard["path"]
    ours = {key: value for key, value in shard.items() if key in ("path", "index", "split")}
    ours["records"] = shard["records"]
    if path.suffix == ".parquet":
        file = pq.ParquetFile(path)
        return ours | {
            "row_groups": [file.metadata.row_group(i).num_rows for i in range(file.num_row_groups)],
            "columns": [f"{field.name}: {field.type}" for field in file.schema_arrow],
            "rows_sha256": _sha(json.dumps(file.read().to_pylist(), default=str).encode()),
        }
    if inflate := {".gz": gzip.decompress, ".zlib": zlib.decompress}.get(path.suffix):
        return ours | {"inflated_sha256": _sha(inflate(path.read_bytes()))}
    index = (out / shard["index"]).read_bytes()
    return shard | {"sha256": _sha(path.read_bytes()), "index_sha256": _sha(index)}


def observe(name):
    """Runs a job, and describes its output without the commit's hash or the folder's path."""
    out = Path("out") / name
    JOBS[name](str(out))
    manifest = json.loads((out / "_manifest.json").read_text())
    kept = ("format_version", "format", "schema", "splits", "options", "statistics", "warnings")
    found = {key: manifest[key] for key in kept}
    found["shards"] = [_shard(out, shard) for shard in manifest["shards"]]
    found["inputs"] = {key: manifest["inputs"][key] for key in ("count", "rows")}
    found["bad_rows"] = [
        json.loads(line)
        for path in manifest["bad_rows"]["files"]
        for line in (out / path).read_text().splitlines()
    ]
    found["dali"] = {path.name: path.read_text() for path in out.glob("_dali/*")}
    found["files"] = sorted(str(p.relative_to(out)) for p in out.rglob("*") if p.is_file())
    text = json.dumps(found).replace(os.getcwd(), ".")
    for path in out.glob("_inputs/*"):
        commit = path.name.partition(".")[0]
        text = text.replace(commit, f"<commit {int(commit[:6])}>")
    return json.loads(text)
