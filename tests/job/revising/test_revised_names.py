"""All that goes by the names of shards copes with a dataset whose shards were replaced."""

import shutil
import warnings
from pathlib import Path

import pytest

import tfshard
from support import steps
from support.jobs import columns, files_in, manifest_of, table
from support.revising_steps import compact, delete
from tfshard.checks.verify import verify

REVISIONS = {
    "some records": lambda: delete("a", "id = 15"),
    "a whole shard": lambda: delete("a", "id BETWEEN 10 AND 19"),
    "compacted": lambda: compact("a", shard_size="2kB"),
}


@pytest.mark.parametrize("to", ["tfrecord", "parquet"])
@pytest.mark.parametrize("revision", REVISIONS)
def test_a_glob_or_a_folder_above_misses_no_shard(revision, to):
    steps.write(table(40), "a", num_shards=4, to=to)
    REVISIONS[revision]()
    records = manifest_of("a").records
    shutil.copytree("a", "above/a")
    for number, source in enumerate(["a/train-*", "a/*", "above"]):
        steps.convert(source, f"b{number}")
        manifest = manifest_of(f"b{number}")
        assert manifest.records == records and "were found" not in " ".join(manifest.warnings)
        if to == "tfrecord":
            with warnings.catch_warnings(action="error"):
                assert len(tfshard.open(source)) == records


def test_a_glob_that_leaves_out_some_of_a_whole_set_is_still_told():
    steps.write(table(40), "a", num_shards=4)
    steps.convert("a/*-0000[01]-of-*", "b")
    assert "Only 2 of the 4 files" in " ".join(manifest_of("b").warnings)


def test_shards_without_their_manifest_keep_their_splits():
    steps.write(table(40), "a", num_shards=4, split="first=0.5,second=0.5")
    compact("a")
    shutil.copytree("a", "bare", ignore=shutil.ignore_patterns("_*"))
    assert verify("bare").problems == []
    assert columns("bare", "second")["id"] == columns("a", "second")["id"]


def test_tensorflow_reads_a_glob_in_order(tf):
    import tfshard.tensorflow

    steps.write(table(40), "a", num_shards=4)
    delete("a", "id = 15")
    batches = tfshard.tensorflow.load("a/train-*", batch_size=64)
    assert next(iter(batches))["id"].numpy().tolist() == columns("a")["id"]


@pytest.mark.parametrize("compression", ["none", "gzip"])
def test_index_makes_a_revised_shards_index_again(compression):
    steps.write(table(40), "a", num_shards=2, compression=compression)
    delete("a", "id = 15")
    before = files_in("a")
    Path("a", manifest_of("a").shards[0].index).unlink()
    assert len(steps.index("a")) == 1 and files_in("a") == before


@pytest.mark.parametrize("source", ["a", "a/train-*"])
@pytest.mark.parametrize("revision", ["some records", "compacted"])
def test_an_append_does_not_take_revised_shards_for_new_rows(revision, source):
    steps.write(table(40), "a", num_shards=4)
    steps.convert(source, "b", append=True)
    REVISIONS[revision]()
    with pytest.raises(tfshard.StorageError, match="a: this input has changed"):
        steps.convert(source, "b", append=True)
    assert columns("b")["id"] == list(range(40))


def test_an_append_takes_what_was_added_after_the_revision_that_it_has_seen():
    steps.write(table(40), "a", num_shards=4)
    delete("a", "id = 15")
    steps.convert("a", "b", append=True)
    steps.write(table(5, 40), "a", append=True, num_shards=2)
    delete("a", "id = 44")
    steps.convert("a", "b", append=True)
    assert columns("b") == columns("a")
    compact("a")
    with pytest.raises(tfshard.StorageError, match="a: this input has changed"):
        steps.convert("a", "b", append=True)
