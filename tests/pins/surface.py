"""Public names, parameters, options, flags and job-file keys, as a user can find them."""

import importlib
import inspect
import json
import re
import subprocess
import sys
from pathlib import Path

import tfshard
from pins.jobs import cli

MODULES = ["tfshard", "tfshard.transforms", "tfshard.tensorflow", "tfshard.torch", "tfshard.ray"]
COMMANDS = ["", "convert", "head", "index", "info", "report", "run", "schema", "verify"]
# A valid value for each option.
OPTIONS = {
    "shard_size": "1MB", "num_shards": 2, "compression": "gzip", "to": "parquet",
    "schema": "in/schema.yaml", "columns": ["id"], "tensor": ["id"], "lossless": True,
    "record": "sequence", "format": "csv", "zip": ["in/extra.csv"], "embed": ["id"],
    "label_from_folder": True, "transform": "copy:copy", "max_bad_rows": 1, "null": ["-"],
    "delimiter": ";", "quote": "'", "escape": "\\", "fill_short_rows": True, "rows_at": "rows",
    "encoding": "latin-1", "header": False, "skip_rows": 1, "decimal": ",", "date_order": "dmy",
    "shuffle": True, "seed": 1, "split": {"a": 0.5, "b": 0.5}, "split_key": ["id"],
    "split_column": "id", "overwrite": True, "append": True, "allow_duplicates": True,
    "storage_options": {}, "dry_run": True, "workers": 1, "beam": [], "no_such_option": 1,
}  # fmt: skip
_NEEDS = {"seed": "shuffle", "split_key": "split", "allow_duplicates": "append"}

_RUN_JOB_FILES = """
import json, runpy, sys
statuses = []
for path in sys.argv[1:]:
    sys.argv = ["tfshard", "run", path]
    try:
        runpy.run_module("tfshard", run_name="__main__")
    except SystemExit as end:
        statuses.append(end.code)
print(json.dumps(statuses))
"""


def _parameters(name, function):
    for place, each in enumerate(inspect.signature(function).parameters.values()):
        if each.kind is not each.VAR_KEYWORD:
            where = "keyword" if each.kind is each.KEYWORD_ONLY else f"{each.kind.name} {place}"
            default = "required" if each.default is each.empty else f"default {each.default!r}"
            yield f"{name}({each.name})", f"{where}, {default}"


def names(module):
    """One entry for each name, member and parameter, so that additions change no entry."""
    loaded, found = importlib.import_module(module), {}
    for name in loaded.__all__:
        value = getattr(loaded, name)
        found[name] = "name"
        if not inspect.isclass(value):
            found.update(_parameters(name, value) if callable(value) else ())
        elif issubclass(value, Exception):
            bases = (b.__name__ for b in value.__mro__[1:])
            public = (b for b in bases if b in loaded.__all__ or b in __builtins__)
            found.update((f"{name} is a {base}", "base") for base in public)
        else:
            if name != "Dataset":  # users get one from `open`
                found.update(_parameters(name, value))
            own = (b for b in value.__mro__ if b.__module__.startswith("tfshard"))
            for member in {key for base in own for key in vars(base)}:
                inner = getattr(value, member)
                special = member in ("__len__", "__iter__", "__getitem__", "__enter__", "__exit__")
                if special or not member.startswith("_"):
                    found[f"{name}.{member}"] = "member"
                    if callable(inner) and not special:
                        found.update(_parameters(f"{name}.{member}", inner))
    return found


def flags(command):
    text = cli(*command.split(), "--help").partition("\nOptions:\n")[2]
    found = {}
    for line in re.findall(r"^  (-\S.*?)(?:  |$)", text, re.MULTILINE):
        spellings = re.findall(r"(?:^| )(--?[a-z][\w-]*)", line)
        longest = max(spellings, key=len)
        kind = "switch" if line.endswith(spellings[-1]) else "takes a value"
        found.update((flag, f"{longest}, {kind}") for flag in spellings)
    return found


def _given(name):
    return {key: OPTIONS[key] for key in (name, _NEEDS.get(name)) if key}


def _unreadable():
    raise tfshard.DataError("unreadable")
    yield


def _outcome(call, options):
    try:
        call(**options)
    except Exception as error:
        return type(error), str(error)
    return None


def options(function):
    """The options with which a call gets as far as it does without any."""
    from tfshard import transforms

    call = {
        "convert": lambda **given: tfshard.convert("absent.csv", "nowhere", **given),
        "write": lambda **given: tfshard.write(_unreadable(), "unwritten", **given),
        "index": lambda **given: tfshard.index("absent", **given),
        "ReadTables": lambda **given: transforms.ReadTables("in/a.csv", **given),
        "WriteDataset": lambda **given: transforms.WriteDataset("nowhere", **given),
    }[function]
    usual = _outcome(call, {})
    return {name: "accepted" for name in OPTIONS if _outcome(call, _given(name)) == usual}


def job_keys():
    """The keys with which a job file fails for its absent input, and not as wrong usage."""
    jobs = {name: _given(name) for name in OPTIONS} | {"parameters": {"parameters": {"a": "b"}}}
    for name in OPTIONS:
        jobs[name.replace("_", "-")] = {k.replace("_", "-"): v for k, v in _given(name).items()}
    for key, job in jobs.items():
        whole = {"inputs": ["absent.csv"], "output": "nowhere"} | job
        Path(f"job-{key}.yaml").write_text(json.dumps(whole))
    command = [sys.executable, "-c", _RUN_JOB_FILES, *(f"job-{key}.yaml" for key in jobs)]
    statuses = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    return {key: "accepted" for key, status in zip(jobs, statuses, strict=True) if status == 1}


PARTS = (
    {f"module {name}": lambda name=name: names(name) for name in MODULES}
    | {f"command {name}".strip(): lambda name=name: flags(name) for name in COMMANDS}
    | {
        f"options of {name}": lambda name=name: options(name)
        for name in ("convert", "write", "index", "ReadTables", "WriteDataset")
    }
    | {"job file": job_keys}
)
