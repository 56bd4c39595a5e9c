"""Fails unless this environment has the versions that a smoke test is meant to run on.

python check_versions.py floors|newest-python EXTRA,EXTRA...
"""

import sys
import tomllib
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement
from packaging.version import Version

PROJECT = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
PYTHON = Version(f"{sys.version_info.major}.{sys.version_info.minor}")


def floor_problems(extras: list[str]) -> Iterator[str]:
    """Yield a line for Python, and for each dependency, that is not at its declared floor."""
    declared = [f"python{PROJECT['requires-python']}", *PROJECT["dependencies"]]
    declared += [line for extra in extras for line in PROJECT["optional-dependencies"][extra]]
    for requirement in map(Requirement, declared):
        name = requirement.name
        found = PYTHON if name == "python" else Version(metadata.version(name))
        floors = [
            Version(bound.version) for bound in requirement.specifier if bound.operator == ">="
        ]
        if not floors:
            yield f"{name} has no floor. Give it one in pyproject.toml."
        elif Version(found.base_version) != floors[0]:
            yield f"{name}: pyproject.toml's floor is {floors[0]}, but {found} is installed."


def newest_python_problems() -> Iterator[str]:
    """Yield a line if this is not the newest Python that the installed Beam supports."""
    prefix = "Programming Language :: Python :: "
    classifiers = metadata.metadata("apache-beam").get_all("Classifier", [])
    newest = max(Version(c.removeprefix(prefix)) for c in classifiers if c.startswith(prefix + "3"))
    if newest != PYTHON:
        yield (
            f"this is Python {PYTHON}, but the newest that Beam {metadata.version('apache-beam')} "
            f"supports is {newest}. Set NEWEST_PYTHON in the Makefile."
        )


if __name__ == "__main__":
    environment, extras = sys.argv[1:]
    problems = {
        "floors": floor_problems(extras.split(",")),
        "newest-python": newest_python_problems(),
    }[environment]
    sys.exit("\n".join(f"error: {problem}" for problem in problems) or None)
