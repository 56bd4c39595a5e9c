"""The check that keeps a smoke test from passing on other versions than it is meant for."""

import runpy
from pathlib import Path

import pytest
from packaging.version import Version

CHECK = runpy.run_path(str(Path(__file__).parents[1] / ".ci/check_versions.py"))


@pytest.mark.parametrize(
    ("declared", "problems"),
    [
        (
            "pytest>=1",
            [f"pytest: pyproject.toml's floor is 1, but {pytest.__version__} is installed."],
        ),
        ("pytest", ["pytest has no floor. Give it one in pyproject.toml."]),
        (f"pytest>={pytest.__version__}", []),
    ],
)
def test_a_dependency_or_an_extra_must_be_at_its_floor(monkeypatch, declared, problems):
    project = CHECK["PROJECT"]
    monkeypatch.setitem(project, "requires-python", f">={CHECK['PYTHON']}")
    monkeypatch.setitem(project, "dependencies", [declared])
    monkeypatch.setitem(project, "optional-dependencies", {"more": [declared]})
    assert list(CHECK["floor_problems"](["more"])) == problems * 2


def test_a_python_that_is_not_beams_newest_is_refused(monkeypatch):
    problems = CHECK["newest_python_problems"]
    monkeypatch.setitem(problems.__globals__, "PYTHON", Version("3.10"))
    (problem,) = problems()
    assert problem.startswith("this is Python 3.10, but the newest that Beam")
