"""A packed transform, run by a process that cannot see the user's files."""

import shutil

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


def test_a_changed_module_makes_another_job_and_replaces_the_old_one_on_a_worker(tmp_path):
    old, new = (pack(tmp_path / n, USES_HELPER, {"helper.py": f"N = {n}"}) for n in "12")
    assert old != new
    assert python(WORK, "1", "2", cwd=tmp_path) == "2 3\n"


def test_a_module_that_the_function_does_not_import_is_not_sent(tmp_path):
    files = {"t.py": f"import settings\n{USES_HELPER}", "helper.py": "N = 1", "settings.py": ""}
    pack(tmp_path / "f", "t:f", files)
    sent = (tmp_path / "f").read_bytes()
    assert b"helper.py" in sent and b"settings.py" not in sent
