"""The example that goes from JSON Lines to a model, and resumes on other ranks."""

import json
import os
import re
import signal
import subprocess
import sys
from itertools import islice
from pathlib import Path

import numpy as np
import pytest

import tfshard

pytestmark = pytest.mark.full

EXAMPLE = Path(__file__).parents[1] / "examples" / "language_model"
END_OF_TEXT = 50_256


@pytest.fixture(scope="module")
def prepared(tmp_path_factory):
    folder = tmp_path_factory.mktemp("language_model")
    online = os.environ | {"HF_HUB_OFFLINE": "0"}  # it downloads the tokenizer
    command = [sys.executable, EXAMPLE / "prepare.py", folder]
    subprocess.run(command, env=online, check=True, timeout=600)
    return folder


def start_training(folder, *flags):
    loopback = {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
    return subprocess.Popen(
        [sys.executable, EXAMPLE / "train.py", folder, *map(str, flags)],
        env=os.environ | loopback | {"TMPDIR": str(folder.parent)},
        stdout=subprocess.PIPE,
        text=True,
        start_new_session=True,
    )


def steps_in(lines):
    """Each printed step's loss and checksum, by its number."""
    found = (re.fullmatch(r"step (\d+): loss (\S+), records (\w+)\n", line) for line in lines)
    return {int(match[1]): (float(match[2]), match[3]) for match in found}


def train(folder, *flags):
    with start_training(folder, *flags) as process:
        try:
            printed = process.communicate(timeout=300)[0]
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGKILL)
            raise
    assert process.returncode == 0
    return steps_in(printed.splitlines(keepends=True))


@pytest.mark.parametrize("name", ["prose", "code"])
def test_the_records_hold_each_distinct_text_once(prepared, name):
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    saved = hf_hub_download("openai-community/gpt2", "tokenizer.json", local_files_only=True)
    lines = (prepared / f"{name}.jsonl").read_text().splitlines()
    texts = [json.loads(line)["text"] for line in lines]
    records = tfshard.open(prepared / name)[:]
    tokens = records["tokens"].ravel()[: sum(map(sum, records["tokens_lengths"]))]
    documents = np.split(tokens, np.flatnonzero(tokens == END_OF_TEXT)[:-1] + 1)
    tokenizer = Tokenizer.from_file(saved).compile()
    found = [tokenizer.decode(each[:-1].tolist()) for each in documents]
    assert len(set(texts)) < len(texts)
    assert sorted(found) == sorted(set(texts))


def test_a_run_killed_on_two_ranks_goes_on_with_three_as_if_on_one(prepared):
    with start_training(prepared, "--ranks", 2, "--steps", 10_000) as process:
        try:
            first = steps_in(islice(process.stdout, 7))
        finally:
            os.killpg(process.pid, signal.SIGKILL)
        first |= steps_in(process.stdout)
    assert process.returncode == -signal.SIGKILL

    steps = len(first) + 6
    resumed = train(prepared, "--ranks", 3, "--steps", steps)
    undisturbed = train(prepared, "--steps", steps, "--checkpoint", "other.pt")

    assert 5 <= min(resumed) <= len(first)
    assert sorted(first | resumed) == list(undisturbed) == list(range(steps))
    for step, (loss, records) in [*first.items(), *resumed.items()]:
        assert records == undisturbed[step][1]
        assert loss == pytest.approx(undisturbed[step][0], abs=0.02)
    assert len({records for _, records in undisturbed.values()}) == steps
    assert undisturbed[steps - 1][0] < undisturbed[0][0] - 1
