import json
import os
import random
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from support.operations import Script, intercepted, write_directly_from
from support.scene_upkeep import UpkeepScene
from support.scenes import MODES, Scene
from support.sweeps import stride

STAGED = [(mode, "staged") for mode in MODES]
DIRECT = [
    ("create", "untidy one pass"),
    ("append", "small files"),
    ("append", "large one pass"),
    ("overwrite", "large shards"),
]
UPKEEP = [("delete",), ("compact",), ("sync",)]


@pytest.mark.full
@pytest.mark.parametrize(
    ("kind", "jobs", "kills"),
    [(Scene, STAGED, 100), (Scene, DIRECT, 60), (UpkeepScene, UPKEEP, 24)],
    ids=["staged", "direct", "upkeep"],
)
def test_a_job_killed_at_a_random_moment_loses_nothing(tmp_path, monkeypatch, kind, jobs, kills):
    write_directly_from(2 << 20, monkeypatch)  # as the killer does
    attempts, kills = 2 * kills, kills // stride(2)
    cases = []
    for number, job in enumerate(jobs):
        scene = kind(tmp_path / str(number), "disk", *job)
        outcome = scene.outcome()
        with intercepted(script := Script()):
            scene.run_job()
        if job[-1].startswith("large") and hasattr(os, "O_DIRECT"):
            assert any(operation.name == "pwritev" for operation in script.seen)
        cases.append((scene, len(script.seen), *outcome))

    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[1])}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    command = [sys.executable, "-P", "-m", "support.killer"]
    with subprocess.Popen(command, env=environment, **pipes) as killer:

        def ask(*request):
            print(json.dumps(request), file=killer.stdin, flush=True)
            return killer.stdout.readline().strip()

        assert (
            ask("convert", [cases[-1][0].call()[1][0], str(tmp_path / "warm")], {"max_bad_rows": 9})
            == "ready"
        )
        chance, seen = random.Random(7), []
        for attempt in range(attempts):  # a job may end before the signal comes
            scene, operations, files, new_ids = cases[attempt % len(cases)]
            scene.reset()
            function, arguments, options = scene.call()
            moment = chance.randrange(operations), chance.uniform(0, 0.001)
            code = int(ask(function, arguments, options | {"workers": 2}, *moment))
            assert code in (0, -signal.SIGKILL)
            found = scene.ids()
            assert found in (scene.old_ids, new_ids), (scene.folder, moment)
            scene.run_job()
            assert scene.files() == files, (scene.folder, moment)
            if code:
                seen.append(found == new_ids)
            if len(seen) >= kills and len(set(seen)) == 2:
                break
    assert len(seen) >= kills
    assert set(seen) == {False, True}  # both before the commit and after it
