"""The options are keywords that editors, type checkers and `help` know."""

import inspect
import os
import pkgutil
import pydoc
import re
import subprocess
import sys
from pathlib import Path

import pytest

import tfshard
from support import generate_keywords
from tfshard.pipelines.job import CONVERT_KEYWORDS, INDEX_KEYWORDS, Job

ROOT = Path(__file__).parents[2]
FUNCTIONS = dict.fromkeys(["convert", "write", "preview"], CONVERT_KEYWORDS) | {
    "index": INDEX_KEYWORDS
}

USER_PROGRAM = """
from pathlib import Path

import tfshard

count: int = tfshard.convert("a.csv", "out", shard_size="100MB", shuffle=True, seed=1).records
tfshard.convert(inputs=Path().glob("*.csv"), output=Path("out"), shard_size=10**8, progress=False)
tfshard.convert(["a.csv"], "out", columns=["a"], zip=[Path("y.csv")], null="?", num_shards=None)
tfshard.convert("a.csv", "out", transform=lambda batch: batch, beam={"runner": "FlinkRunner"})
tfshard.write([{"a": 1}], "out", split={"train": 0.9, "test": 0.1}, compression="gzip")
tfshard.index("data", dali=True, schema=Path("schema.yaml"), beam=["--runner=FlinkRunner"])
names: list[str] = tfshard.preview("a.csv", split="train=1").schema.names

tfshard.convert("a.csv", "out", shard_sise="100MB")  # call-arg
tfshard.convert("a.csv", "out", num_shards=[4])  # arg-type
tfshard.write([], "out", compression="gzipp")  # arg-type
tfshard.index("data", shuffle=True)  # call-arg
tfshard.preview("a.csv", progress="yes")  # arg-type
tfshard.convrt("a.csv", "out")  # attr-defined
"""


def test_the_generated_keywords_are_current():
    advice = "run python tests/support/generate_keywords.py"
    assert generate_keywords.TARGET.read_text() == generate_keywords.source(), advice


def test_mypy_finds_exactly_the_mistakes_in_a_users_program(tmp_path):
    # mypy takes a package on PYTHONPATH as installed, and so reads it only if it has py.typed.
    site = tmp_path / "site"
    build = [sys.executable, "setup.py", "--quiet", "build_py", "--build-lib", site]
    subprocess.run(build, cwd=ROOT, check=True)
    (tmp_path / "user.py").write_text(USER_PROGRAM)
    done = subprocess.run(
        [sys.executable, "-m", "mypy", "--strict", "user.py"],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": str(site)},
        capture_output=True,
        text=True,
    )
    found = re.findall(r"^user.py:(\d+): error: .*\[([\w-]+)\]$", done.stdout, re.MULTILINE)
    lines = enumerate(USER_PROGRAM.splitlines(), 1)
    expected = [(str(number), line.partition("# ")[2]) for number, line in lines if "# " in line]
    assert found == expected, done.stdout + done.stderr


@pytest.mark.parametrize("name", FUNCTIONS)
def test_the_signature_and_help_list_every_option(name):
    function = getattr(tfshard, name)
    parameters = inspect.signature(function).parameters
    keywords = {key for key, each in parameters.items() if each.kind is each.KEYWORD_ONLY}
    assert keywords - {"dali"} == {"progress", *FUNCTIONS[name]}
    assert parameters["workers"].annotation == int | None
    shown = pydoc.render_doc(function)
    assert all(f"{key}: {Job.declared()[key].help}" in shown for key in FUNCTIONS[name])


def test_passing_the_defaults_of_the_signature_is_the_same_as_passing_nothing():
    parameters = inspect.signature(tfshard.convert).parameters
    defaults = {name: parameters[name].default for name in CONVERT_KEYWORDS}
    assert Job.of(defaults | {"output": "out"}) == Job.of({"output": "out"})


def test_a_misspelt_keyword_is_a_usage_error_with_a_suggestion():
    with pytest.raises(tfshard.UsageError, match="Did you mean shard_size?"):
        tfshard.convert("a.csv", "out", shard_sise="1MB")


def test_no_module_has_the_name_of_a_public_function():
    # Importing it would replace the function.
    modules = {module.name for module in pkgutil.iter_modules(tfshard.__path__)}
    assert "options" in modules and not modules & set(tfshard.__all__)
