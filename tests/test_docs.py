"""Follows each page of the manual as a reader would, and checks what the pages point to."""

import json
import os
import re
import shlex
import shutil
import sys
import tempfile
from pathlib import Path

import pytest

import tfshard
from support.jobs import python
from support.warm_command import warm_command

ROOT = Path(__file__).resolve().parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# The tutorial has a test of its own. The others need torch, Ray or a runner, and run with those.
ELSEWHERE = ("tutorial", "pytorch", "elastic", "language-model", "ray", "runners")
# What installs, takes minutes, or needs a cloud account.
NOT_RUN = re.compile(r"^make |-m benchmarks|benchmarks/|gs://|s3://", re.MULTILINE)

FOLLOW = """
import json, subprocess, sys
names = {"__name__": "__main__"}
for language, text in json.loads(sys.argv[1]):
    if language == "python":
        exec(text, names)
    elif language == "sh":
        subprocess.run(["bash", "-e", "-c", text], check=True)
    else:
        with open(text.split()[1], "w") as file:  # its first line is a comment with its name
            file.write(text)
"""


def snippets(page):
    found = re.findall(r"^```(sh|python|yaml)\n(.*?)^```", page.read_text(), re.M | re.S)
    return [(language, text) for language, text in found if not NOT_RUN.search(text)]


def follow(page, folder):
    """Runs the page's snippets in order in an empty folder, and returns what they print."""
    shutil.copytree(ROOT / "examples", folder / "examples")
    with tempfile.TemporaryDirectory() as programs:
        if page.stem != "README":  # which runs the installed command
            command = Path(programs, "tfshard")
            command.write_text(f'#!/bin/sh\nexec {shlex.join(warm_command())} "$@"\n')
            command.chmod(0o755)
        path = os.pathsep.join([programs, str(Path(sys.executable).parent), os.environ["PATH"]])
        printed = python(
            FOLLOW, json.dumps(snippets(page)), cwd=folder, env=os.environ | {"PATH": path}
        )

    # So the pages can be followed in one clone, in any order, and git ignores what they leave.
    own = r"demo|plants.*" if page.stem == "README" else re.escape(page.stem)
    assert {entry.name for entry in folder.iterdir()} <= {"examples", "out"}
    assert [p.name for p in folder.glob("out/*") if not re.fullmatch(own, p.name)] == []
    assert set(os.listdir(folder / "examples")) <= {"__pycache__", *os.listdir(ROOT / "examples")}
    return printed


@pytest.mark.parametrize(
    "page", [p for p in PAGES if snippets(p) and p.stem not in ELSEWHERE], ids=lambda p: p.name
)
def test_a_page_can_be_followed(tmp_path, page):
    follow(page, tmp_path)


@pytest.mark.full
def test_the_tutorial_trains_a_model_that_learns(tmp_path):
    page = ROOT / "docs/tutorial.md"
    printed, text = follow(page, tmp_path), page.read_text()

    errors = r"off by (\d+) cm on average, and the guess by (\d+) cm"
    model, guess = map(int, re.search(errors, printed).groups())
    shown_model, shown_guess = map(int, re.search(errors, text).groups())
    assert model < guess / 3
    assert guess == shown_guess
    assert abs(model - shown_model) <= 1  # torch's versions may differ a little

    dry_run = re.search(r"```text\n(.*?)```", text, re.S)[1]
    assert dry_run.split() == printed[printed.index("feature ") :].split()[: len(dry_run.split())]
    train, test = (tfshard.open(tmp_path / "out/tutorial/plants", s) for s in ("train", "test"))
    assert f"# ({len(train)}, {len(test)})" in text
    assert f"The {500 - len(train) - len(test)} rows that were set aside" in text


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.M | re.S)


def anchors(page):
    """The anchors that GitHub gives to the page's headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page):
    """Each link within the project, as the file and the anchor that it leads to."""
    found = re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page))
    return [((page.parent / path).resolve() if path else page, anchor) for path, anchor in found]


def test_links_lead_to_files_and_headings_that_exist():
    found = [(page.name, *link) for page in PAGES for link in links(page)]
    broken = [
        (name, target.name, anchor)
        for name, target, anchor in found
        if not target.exists() or (anchor and anchor not in anchors(target))
    ]
    assert len(found) > 20 and broken == []


def test_the_readme_links_to_every_page():
    assert set(PAGES[1:]) - {target for target, _ in links(PAGES[0])} == set()


def test_source_paths_exist():
    folders = r"tfshard|pipelines|transforms|schemas|tests|deploy|benchmarks|examples|docs|\.ci"
    pattern = re.compile(rf"(?<![\w/.-])(?:{folders}|\.github)/[\w./-]*(?<!\.)")
    found = [(page.name, path) for page in PAGES for path in pattern.findall(page.read_text())]
    assert len(found) > 20 and [item for item in found if not (ROOT / item[1]).exists()] == []
