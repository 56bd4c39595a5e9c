"""The job is stopped, or fails, at each of its storage operations in turn."""

import itertools
import os
import re

import pytest

from support.operations import (
    Died,
    Script,
    die,
    fail,
    intercepted,
    lose_answer,
    write_directly_from,
)
from support.scenes import MODES, PLACES, Scene
from tfshard.errors import StorageError


def changes(operation):
    return operation.changes


def sweep(scene, faults):
    files, new_ids = scene.outcome()
    judged, read = set(), []
    for act, counts in faults:
        for number in itertools.count():
            scene.reset()
            script, failed = Script(number, act, counts), True
            try:
                with intercepted(script, scene.remote):
                    scene.convert()
                failed = False
            except Died:
                pass
            except StorageError as error:
                assert "\n" not in str(error) and len(str(error)) < 400
            if not script.reached:
                break
            where = f"{act.__name__} at {script.seen[-1]}"
            left = scene.files()
            assert failed or left["_manifest.json"] == files["_manifest.json"], where
            # Many faults leave the same files, but for the random part of a temporary name.
            state = frozenset((re.sub(r"\w+\.tmp$", "", name), left[name]) for name in left)
            if state not in judged:
                judged.add(state)
                read.append(scene.ids())
                assert read[-1] in (scene.old_ids, new_ids), where
                scene.convert()
                assert scene.files() == files, where
    assert scene.old_ids in read and new_ids in read
    assert len(judged) > 12


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("place", PLACES)
def test_a_reader_sees_one_whole_dataset_and_a_rerun_ends_the_same(tmp_path, place, mode):
    scene = Scene(tmp_path, place, mode)
    # To die at a read leaves what dying at the next change does.
    faults = [(die, changes), (fail, lambda operation: True)]
    sweep(scene, [*faults, (lose_answer, changes)] if scene.remote else faults)


def test_a_shuffled_and_compressed_job_with_a_bad_row_can_be_stopped_anywhere(tmp_path):
    scene = Scene(tmp_path, "disk", "overwrite", max_bad_rows=1)
    scene.options |= {"shuffle": True, "compression": "gzip"}
    with open(scene.arguments()[0], "a") as source:
        source.write("1,too,many\n")
    assert any(name.startswith("_bad_rows/") for name in scene.outcome()[0])
    sweep(scene, [(die, changes)])


@pytest.mark.skipif(not hasattr(os, "O_DIRECT"), reason="this system has no O_DIRECT")
def test_a_job_that_writes_past_the_page_cache_can_fail_at_any_write(tmp_path, monkeypatch):
    write_directly_from(64, monkeypatch)
    scene = Scene(tmp_path, "disk", "overwrite")

    def writes(operation):
        return operation.name == "pwritev"

    with intercepted(script := Script(counts=writes)):
        scene.convert()
    assert len(script.seen) >= 6
    sweep(scene, [(die, changes), (fail, writes)])
