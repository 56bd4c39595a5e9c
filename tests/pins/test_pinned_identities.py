"""A job that the release finished is known again, and so are the inputs that it read."""

import os
import sys

import pytest

import tfshard
from pins import identity, inputs, recorded

pytestmark = pytest.mark.skipif(not os.path.isdir(identity.HERE), reason="needs Linux's /proc")

KNOWN = recorded.load("identities")


@pytest.mark.parametrize("name", identity.JOBS)
def test_a_finished_job_does_nothing(name):
    if name == "transform" and sys.version_info[:2] != (3, 11):
        pytest.skip("a transform is known by its bytecode, which was recorded with Python 3.11")
    out = f"known/{name}"
    identity.lay_out(KNOWN[name]["files"], out)
    before = identity.manifest_of(out)
    identity.JOBS[name](out)
    assert identity.manifest_of(out) == before


def test_another_job_is_not_taken_for_the_finished_one():
    identity.lay_out(KNOWN["file"]["files"], "other")
    with pytest.raises(tfshard.ConflictError):
        tfshard.convert(f"{identity.HERE}/in/days/1.csv", "other", shuffle=True, workers=1)


def test_an_append_adds_only_the_unseen_file():
    identity.lay_out(KNOWN["file"]["files"], "grown")
    tfshard.convert(f"{identity.HERE}/in/days", "grown", append=True, workers=1)
    assert tfshard.open("grown")[:]["id"].tolist() == list(range(11))


def test_an_append_knows_data_from_memory():
    identity.lay_out(KNOWN["write-rows"]["files"], "written")
    assert tfshard.write(inputs.objects(4), "written", append=True, workers=1).records == 4


def test_index_records_the_same_job():
    """A rerun of `index` can find nothing to do under another identity too."""
    identity.JOBS["index"]("indexed")
    assert identity.manifest_of("indexed")["job"] == KNOWN["index"]["job"]
