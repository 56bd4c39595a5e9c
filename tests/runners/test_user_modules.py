"""A packed transform, run by a process that cannot see the user's files."""

import os
import shutil
import sysconfig
from pathlib import Path

import pytest

from support.jobs import python, text_file

PACK = """
import pathlib, sys
from tfshard.job.user_transform import load_transform
sys.path.insert(0, "")
given = sys.argv[1]
if given.startswith("def"):  # as in a notebook, it has no file
    exec(given)
    given = f
transform = load_transform(given)
pathlib.Path(sys.argv[2]).write_bytes(transform.pickled)
print(transform.fingerprint)
"""
WORK = """
import pathlib, pickle, sys
print(*(pickle.loads(pathlib.Path(file).read_bytes())(1) for file in sys.argv[1:]))
"""
USES_HELPER = "def f(b):\n    import helper\n    return b + helper.N"


def pack(target, transform, files):
    """Gives the fingerprint, and takes the files away."""
    home = target.parent / "home"
    for name, text in files.items():
        text_file(home / name, text)
    fingerprint = python(PACK, transform, target, cwd=home)
    shutil.rmtree(home)
    return fingerprint


@pytest.mark.parametrize(
    ("transform", "files"),
    [
        ("t:f", {"t.py": USES_HELPER, "helper.py": "from deeper import N", "deeper.py": "N = 41"}),
        ("t:f", {"t.py": "from u import f", "u.py": USES_HELPER, "helper.py": "N = 41"}),
        (
            "own.t:f",
            {
                "own/__init__.py": "",
                "own/t.py": "def f(b):\n    from .sub import n\n    return b + n.N",
                "own/sub/n.py": "N = 41",
            },
        ),
        (
            "t:f",  # a lock cannot be pickled, so the worker has to import the module
            {"t.py": "import threading\nL = threading.Lock()\ndef f(b):\n  with L: return b + 41"},
        ),
    ],
    ids=["chain", "through another module", "relative", "by reference"],
)
def test_modules_imported_at_the_call_reach_the_worker(tmp_path, transform, files):
    pack(tmp_path / "f", transform, files)
    assert python(WORK, "f", cwd=tmp_path) == "42\n"


CACHED = """def f(b):
    return b + count(N) + count(N) - len(calls)
import functools
N, calls = 41, []
@functools.cache
def count(n):
    calls.append(n)
    return n and {} + count(n - 1)
"""


@pytest.mark.parametrize("in_file", [True, False])
def test_a_cached_helper_reaches_the_worker_and_is_part_of_the_job(tmp_path, in_file):
    old, new = (
        pack(tmp_path / n, "t:f" if in_file else CACHED.format(n), {"t.py": CACHED.format(n)})
        for n in "12"
    )
    assert old != new
    assert python(WORK, "1", "2", cwd=tmp_path) == "41 123\n"


SCRIPT = """
import functools, operator, pathlib, sys
from tfshard.job.user_transform import load_transform
N = int(sys.argv[1])
@functools.cache
def n():
    return N
def make():
    add = functools.cache(operator.add)
    one = functools.cache(lambda: 1)
    return lambda b: add(b, n()) * one()
transform = load_transform(make())
pathlib.Path(sys.argv[1]).write_bytes(transform.pickled)
print(transform.fingerprint)
"""


def test_a_scripts_cached_helpers_need_no_name_and_their_values_are_part_of_the_job(tmp_path):
    text_file(tmp_path / "script.py", SCRIPT)
    run = "import runpy; runpy.run_path('script.py', run_name='__main__')"
    assert python(run, "1", cwd=tmp_path) != python(run, "2", cwd=tmp_path)
    assert python(WORK, "1", "2", cwd=tmp_path) == "2 3\n"


def test_a_changed_module_makes_another_job_and_replaces_the_old_one_on_a_worker(tmp_path):
    old, new = (pack(tmp_path / n, USES_HELPER, {"helper.py": f"N = {n}"}) for n in "12")
    assert old != new
    assert python(WORK, "1", "2", cwd=tmp_path) == "2 3\n"


def test_a_module_that_the_function_does_not_import_is_not_sent(tmp_path):
    files = {"t.py": f"import settings\n{USES_HELPER}", "helper.py": "N = 1", "settings.py": ""}
    pack(tmp_path / "f", "t:f", files)
    sent = (tmp_path / "f").read_bytes()
    assert b"helper.py" in sent and b"settings.py" not in sent


@pytest.mark.parametrize(
    "folder",
    [
        sysconfig.get_path("purelib", sysconfig.get_preferred_scheme("user"), {"userbase": "base"}),
        "usr/lib/python3/dist-packages",
    ],
    ids=["pip install --user", "Debian"],
)
def test_a_library_installed_outside_the_environment_is_not_the_users_code(tmp_path, folder):
    text_file(tmp_path / "t.py", f"import library\n{USES_HELPER} + library.N")
    for name in ("library", "helper"):
        text_file(tmp_path / Path(folder, f"{name}.py"), "N = 1\nUNUSED = 'of the library'")
    # A virtual environment leaves the user's folder off its path.
    environment = os.environ | {"PYTHONPATH": str(tmp_path / folder)}
    python(PACK, "t:f", "f", cwd=tmp_path, env=environment)
    sent = (tmp_path / "f").read_bytes()
    assert b"helper.py" not in sent and b"of the library" not in sent
    assert python(WORK, "f", cwd=tmp_path, env=environment) == "3\n"


PACK_IN_TWO_THREADS = """
import sys, threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from tfshard.job.user_transform import load_transform
sys.path.insert(0, "")
import t

class Pause:
    def __init__(self):
        self.reached, self.over = threading.Event(), threading.Event()
    def __reduce__(self):
        self.reached.set()
        self.over.wait()
        return int, ()

with ThreadPoolExecutor(2) as pool:
    calls = []
    for pause in Pause(), Pause():
        calls.append((pause, pool.submit(load_transform, partial(t.f, pause, t.g))))
        pause.reached.wait(0.3 if calls[1:] else None)  # the second may have to wait its turn
    for pause, call in calls:
        pause.over.set()
        print(call.result().fingerprint)
"""


def test_overlapping_calls_pack_a_transform_alike(tmp_path):
    text_file(tmp_path / "t.py", "def f(pause, g, b):\n    return g(b)\ndef g(b):\n    return b")
    first, second = python(PACK_IN_TWO_THREADS, cwd=tmp_path).split()
    assert first == second
