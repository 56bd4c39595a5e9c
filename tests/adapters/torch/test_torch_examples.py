"""The examples and the manual for readers who have no TensorFlow."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import tfshard
from support import foreign
from support.datasets import numbered, write_dataset

ROOT = Path(__file__).resolve().parents[3]


@pytest.fixture
def python_without(tmp_path):
    """Runs Python so that a package cannot be imported, in it or in its workers."""

    def run(package, *arguments):
        (tmp_path / "blocked").mkdir(exist_ok=True)
        refusal = f"raise ModuleNotFoundError('blocked', name={package!r})"
        (tmp_path / "blocked" / f"{package}.py").write_text(refusal)
        environment = os.environ | {"PYTHONPATH": str(tmp_path / "blocked")}
        options = {"capture_output": True, "text": True, "timeout": 600, "cwd": tmp_path}
        return subprocess.run([sys.executable, *arguments], env=environment, **options)

    return run


def test_a_missing_torch_names_the_extra(python_without):
    done = python_without("torch", "-c", "import tfshard.torch")
    assert "MissingExtraError: this needs torch" in done.stderr
    assert 'pip install ".[torch]"' in done.stderr


@pytest.mark.parametrize("bare", [False, True])
def test_first_records(python_without, tmp_path, bare):
    if bare:
        foreign.write(tmp_path / "data", [foreign.example(id=[i]) for i in range(250)])
    else:
        write_dataset(tmp_path / "data", numbered(250))
    done = python_without("tensorflow", ROOT / "examples/first_records.py", "data")
    assert done.stdout.startswith("250 records; the last is {'id': 249"), done.stderr
    assert "first 100\n  id: 100 values, starting [0 1 2]\n" in done.stdout
    assert "next 100\n  id: 100 values, starting [100 101 102]\n" in done.stdout


def test_first_records_of_a_split(python_without, tmp_path):
    tfshard.write({"part": ["train", "test", "test"]}, tmp_path / "data", split_column="part")
    command = ROOT / "examples/first_records.py", "data"
    assert python_without("tensorflow", *command, "test").stdout.startswith("2 records")
    done = python_without("tensorflow", *command)
    assert done.returncode == 1 and done.stderr.startswith("error: ") and "test" in done.stderr


@pytest.mark.full
def test_stream_clips_to_torch(python_without):
    done = python_without("tensorflow", ROOT / "examples/stream_clips_to_torch.py")
    assert done.returncode == 0, done.stderr
    assert done.stdout.startswith("7 batches in an epoch\n")
    lasts = re.findall(r"epoch \d: 100 clips, 104,500 samples, last (\w+/\d+\.flac)", done.stdout)
    assert len(set(lasts)) == 2


def run_page(name):
    """Runs a page's Python in the current folder, and returns the names that it has set."""
    names = {}
    for code in re.findall(r"```python\n(.*?)```", (ROOT / f"docs/{name}.md").read_text(), re.S):
        exec(code, names)
    assert [*Path().iterdir(), *Path("out").iterdir()] == [Path("out"), Path("out", name)]
    return names


@pytest.mark.full
@pytest.mark.filterwarnings("ignore:'set_vital'")
def test_the_manual_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert len(run_page("pytorch")["rest"]) == 15


@pytest.mark.full
@pytest.mark.filterwarnings("ignore:'set_vital'")
def test_the_page_on_resuming_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = run_page("elastic")
    assert (names["epoch"], names["step"]) == (0, 1)
