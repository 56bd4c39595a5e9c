"""Jobs whose identity is the same in any folder.

A job's identity holds its inputs' absolute paths. Linux's /proc/self/cwd gives the working folder
an absolute path that is the same everywhere, and `inputs.make` fixes the sizes and times.
"""

import json
import os
from pathlib import Path

import tfshard
from pins import inputs
from pins.jobs import bare_records, cli

HERE = "/proc/self/cwd"


def _convert(source, **options):
    return lambda out: tfshard.convert(f"{HERE}/in/{source}", out, workers=1, **options)


JOBS = {
    "file": _convert("days/1.csv"),
    "options": _convert(
        "days/*.csv",
        shuffle=True,
        seed=3,
        split={"train": 0.5, "test": 0.5},
        split_key=["id"],
        shard_size="1MB",
        null=["-"],
        lossless=True,
        max_bad_rows=2,
    ),
    "schema-file": _convert("days/1.csv", schema="in/schema.yaml"),
    "zip": _convert("ids.csv", columns=["nr"], zip=[f"{HERE}/in/two.csv"]),
    "small-files": _convert("pets/cat", format="files"),
    "write-rows": lambda out: tfshard.write(inputs.objects(4), out, workers=1),
    "write-table": lambda out: tfshard.write(inputs.table(3), out, workers=1),
    "index": lambda out: tfshard.index(
        f"{HERE}/{bare_records('bare')}", f"{HERE}/{out}", workers=1
    ),
    "transform": lambda out: cli(
        *f"convert {HERE}/in/days/1.csv -o {out} --workers 1".split(),
        "--transform=pinned_transform:odd_doubled",
        # The path of the transform's module is part of the identity too.
        env=os.environ | {"PYTHONPATH": f"{HERE}/in:{os.environ.get('PYTHONPATH', HERE)}"},
    ),
}


def manifest_of(out):
    return json.loads(Path(out, "_manifest.json").read_text())


def observe(name):
    """Runs a job. Gives its identity, and its files in hexadecimal, to be laid out again."""
    out = Path("known") / name
    JOBS[name](str(out))
    files = {str(p.relative_to(out)): p.read_bytes().hex() for p in out.rglob("*") if p.is_file()}
    return {"job": manifest_of(out)["job"], "files": files}


def lay_out(files, out):
    for name, content in files.items():
        Path(out, name).parent.mkdir(parents=True, exist_ok=True)
        Path(out, name).write_bytes(bytes.fromhex(content))
