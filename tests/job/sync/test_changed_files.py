"""A sync follows files that come, change and go, and writes only what that needs."""

import gzip
import json
import os
import re
import shutil
from pathlib import Path

import numpy as np
import pyarrow.compute as pc
import pytest

import tfshard
from support import steps
from support.jobs import cli, columns, files_in, manifest_of, small_pieces, text_file
from support.syncs import as_of_the_first_release, assert_sound, day, file_counts, sync
from tfshard.format.origins import parse_counts
from tfshard.writer.formats.tfrecord import TFRecordShards


def twice(batch):
    return batch.take(np.arange(len(batch)).repeat(2))


def days(count=6):
    return [day(number) for number in range(count)]


def shard_paths():
    return {shard.path for shard in manifest_of("out").shards}


OPTIONS = {
    "plain": {},
    "direct": {"num_shards": 4},
    "one-pass": {"one_pass": True, "shard_size": 900},
    "gzip": {"compression": "gzip", "shard_size": 400},
    "parquet": {"to": "parquet", "num_shards": 4},
    "shuffle": {"shuffle": True, "num_shards": 3},
    "split": {"split": "a=0.6,b=0.4", "shard_size": 700},
    "split-key": {"split": "a=0.6,b=0.4", "split_key": "id", "num_shards": 3},
    "split-column": {"split_column": "value"},
    "transform": {"transform": twice, "num_shards": 4},
    "sequence": {"record": "sequence", "num_shards": 4},
}


@pytest.mark.parametrize("pieces", [None, 60])
@pytest.mark.parametrize("name", OPTIONS)
def test_files_are_added_replaced_and_dropped_in_one_commit(name, pieces, monkeypatch):
    if pieces:
        small_pieces(monkeypatch, pieces)
    options, files = OPTIONS[name], days()
    assert sync(**options).action == "convert"
    files[0].unlink()
    day(3, 4, value=50)
    day(9, 12)
    commit = sync(**options)
    assert commit.action == "sync" and len(manifest_of("out").commits) == 2
    assert file_counts(commit) == ((1, 5, 1) if name == "shuffle" else (1, 1, 1))
    day(2, 0)
    files[4].unlink()
    sync(**options)
    before = files_in("out")
    assert steps.convert("in", "out", sync=True, **options).unchanged
    assert files_in("out") == before and manifest_of("out").format_version == 1


@pytest.mark.parametrize("first", [{}, {"sync": True}, {"append": True}])
def test_only_the_shards_of_a_changed_file_are_written_again(first):
    days()
    steps.convert("in", "out", num_shards=12, **first)  # two for each file
    before = shard_paths()
    day(2, 3, value=1)
    commit = sync()
    assert (commit.shards_removed, commit.shards_written) == (2, 1)
    assert (commit.records_dropped, commit.records_added) == (10, 3)
    assert len(before & shard_paths()) == 10


def test_surviving_records_keep_their_order_through_many_revisions_of_one_shard():
    files = days()
    sync(num_shards=2)
    for number in (1, 0, 4):
        files[number].unlink()
        sync()
    assert columns("out")["id"] == [100 * n + row for n in (2, 3, 5) for row in range(10)]


def test_statistics_forget_an_outlier_without_reading_the_other_shards(monkeypatch):
    files = days(4)
    day(4, value=10**15)
    sync(num_shards=5)
    read, original = [], TFRecordShards.read_file
    monkeypatch.setattr(
        TFRecordShards,
        "read_file",
        lambda self, file, shard: read.append(shard) or original(self, file, shard),
    )
    Path("in/day-4.csv").unlink()
    sync()
    figures = manifest_of("out").statistics["train"]["value"]
    assert (figures.max, read) == (6, [])
    for path in Path("out/_statistics").iterdir():
        path.write_text("damaged")
    files[0].unlink()
    sync()
    assert len(read) == 3


def test_a_dropped_file_is_forgotten_so_that_an_append_takes_it_again():
    days(3)
    sync()
    os.rename("in/day-1.csv", "away.csv")
    sync()
    os.rename("away.csv", "in/day-1.csv")
    steps.convert("in", "out", append=True)
    assert len(columns("out")["id"]) == 30 and manifest_of("out").inputs.count == 3
    day(1, 2)
    assert file_counts(sync()) == (0, 1, 0)


def test_links_globs_and_files_that_are_given_twice():
    days(4)
    os.symlink("in", "link")
    sync("link/*.csv")
    assert steps.convert("in", "out", sync=True).unchanged
    day(1, 5)
    assert file_counts(sync("link")) == (0, 1, 0)
    assert file_counts(sync(["in/day-0.csv", "in"])) == (1, 0, 0)
    assert file_counts(sync("link")) == (0, 0, 1)
    os.rename("in", "moved")
    assert file_counts(sync("moved")) == (4, 0, 4)


def test_a_link_that_moves_to_another_hive_folder_gives_its_rows_that_value():
    blob = day(1, folder="blobs").absolute()
    day(2, folder="in/d=2")
    Path("in/d=1").mkdir()
    os.symlink(blob, "in/d=1/a.csv")
    sync()
    os.rename("in/d=1", "in/d=7")
    assert file_counts(sync()) == (0, 1, 0)


def test_the_output_may_lie_among_the_inputs_but_is_no_input():
    days(2)
    steps.convert("in", "in/out", sync=True)
    day(1, 11)
    steps.convert("in", "in/out", sync=True)
    assert len(tfshard.open("in/out")) == 21
    with pytest.raises(tfshard.UsageError, match="is a shard of the output"):
        steps.convert("in/out", "in/out", sync=True)


@pytest.mark.parametrize("options", [{}, {"where": "path <> 'b/3.bin'"}, {"transform": twice}])
def test_small_files(options):
    for number in range(12):
        text_file(Path("in", "ab"[number % 2], f"{number}.bin"), "x" * number)
    options = options | {"format": "files", "num_shards": 4}
    sync(**options)
    Path("in/a/4.bin").unlink()
    text_file(Path("in/b/5.bin"), "other")
    replaced = 11 if "transform" in options else 1
    assert file_counts(sync(**options)) == (0, replaced, 1)


def test_many_files_share_spans_and_a_span_is_read_again_whole(monkeypatch):
    monkeypatch.setattr("tfshard.job.spans._MOST_COUNTED", 12)
    monkeypatch.setattr("tfshard.format.origins._LEAST_SPAN_LIMIT", 5)
    monkeypatch.setattr("tfshard.format.origins._SPANS_PER_SHARD", 1)
    small_pieces(monkeypatch, 500)
    files = days(20)
    sync()
    spans = parse_counts(manifest_of("out").origins[0].files)
    assert 1 < len(spans) <= 5 and spans.sum() == 20
    files[0].unlink()
    assert file_counts(sync()) == (0, spans[0] - 1, 1)


def test_another_dataset_is_followed_with_its_splits():
    days(4)
    steps.convert("in", "source", sync=True, split="a=0.5,b=0.5", num_shards=2)
    sync("source")
    day(1, 2)
    steps.convert("in", "source", sync=True, split="a=0.5,b=0.5")
    sync("source")
    assert columns("out", "a")["id"] and manifest_of("out").splits == ("a", "b")


def test_columns_change_as_in_an_append():
    days(3)
    sync()
    text_file(Path("in/day-1.csv"), "id,extra\n" + "".join(f"{i},e\n" for i in range(100, 110)))
    sync()
    assert manifest_of("out").statistics["train"]["extra"].nulls == 20
    text_file(Path("in/day-1.csv"), "id\n1.5\n")
    before = files_in("out")
    with pytest.raises(tfshard.DataError, match=r"1\.5"):
        steps.convert("in", "out", sync=True)
    assert files_in("out") == before


def without_fives(batch):
    return batch.set_column(
        1, "value", pc.if_else(pc.equal(batch["value"], 5), None, batch["value"])
    )


@pytest.mark.parametrize("transform", [None, without_fives])
def test_bad_rows_go_with_their_file(transform):
    for file in days(4):
        file.write_text(file.read_text() + f"1,2,3,{file.stem}\n")
    schema = text_file(Path("s.yaml"), "features:\n- name: id\n- {name: value, required: true}\n")
    options = {"max_bad_rows": 99, "transform": transform, "schema": schema}
    sync(**options)
    Path("in/day-0.csv").unlink()
    day(1)
    sync(**options)
    text = "".join(Path("out", path).read_text() for path in manifest_of("out").bad_rows.files)
    assert "day-2" in text and "day-0" not in text


def test_a_sync_that_would_leave_under_half_is_refused():
    files = days(4)
    sync()
    before = files_in("out")
    files[0].unlink(), files[1].unlink()
    for change in (lambda: day(2, 9), files[2].unlink):
        change()
        with pytest.raises(tfshard.DataError, match=r"would drop 30 of 40 .* --allow-shrink"):
            steps.convert("in", "out", sync=True)
        assert files_in("out") == before
    assert sync(allow_shrink=True).records == 10


def test_exactly_half_may_go_and_all_may_be_replaced():
    files = days(4)
    sync()
    files[0].unlink(), files[1].unlink()
    sync()
    shutil.rmtree("in")
    day(7), day(8)
    assert file_counts(sync()) == (2, 0, 2)


@pytest.mark.parametrize("path", ["in", "in/*.csv"])
def test_an_unmounted_folder_empties_nothing_unless_that_is_allowed(path):
    files = days(2)
    sync(path)
    for file in files:
        file.unlink()
    with pytest.raises(tfshard.StorageError, match="add --allow-shrink"):
        steps.convert(path, "out", sync=True)
    steps.convert(path, "out", sync=True, allow_shrink=True)
    assert_sound("out")
    assert columns("out") == {"id": [], "value": [], "name": []}
    day(1)
    assert sync(path).records == 10


@pytest.mark.parametrize(
    ("through", "target"),
    [("in", rb""), ("link", rb""), ("link", rb"\1")],
    ids=["in", "link", "both"],
)
def test_a_dataset_of_the_first_release_redoes_only_the_commit_that_has_changed(through, target):
    os.symlink("in", "link")
    for numbers in ((0, 1), (2, 3), (4, 5)):
        list(map(day, numbers))
        steps.convert(through, "out", append=True)
    as_of_the_first_release("out")
    for path in Path("out/_inputs").iterdir():  # a link's target is missing, or is not marked
        lines = re.sub(rb"(?m)^ (.*\n)", target, gzip.decompress(path.read_bytes()))
        path.write_bytes(gzip.compress(lines))
    assert steps.convert(through, "out", sync=True).unchanged
    day(3, 2)
    assert file_counts(sync(through)) == (0, 2, 0)
    day(3, 5)
    assert file_counts(sync(through)) == (0, 1, 0)
    Path("in/day-0.csv").unlink()
    assert file_counts(sync(through))[:2] == (0, 1)


def test_a_dataset_that_was_rewritten_in_place_is_converted_again():
    days(3)
    sync()
    steps.convert("out", "out", overwrite=True, where="id < 205")
    assert file_counts(commit := sync()) == (0, 3, 0) and commit.records == 30
    assert "cannot tell which file a record came from" in manifest_of("out").warnings[-1]
    day(1, 3)
    assert file_counts(sync()) == (0, 1, 0)


def test_a_file_that_has_lost_all_its_bytes_is_named():
    files = days(3)
    sync()
    files[1].write_text("")
    sync()
    assert any("day-1.csv is now empty" in each for each in manifest_of("out").warnings)


def test_the_command_previews_and_reports_its_changes():
    files = days(4)
    sync(split="a=0.5,b=0.5")
    files[0].unlink()
    changed, new = day(1, 3), day(7)
    before = files_in("out")
    command = ("convert", "in", "-o", "out", "--sync", "--split", "a=0.5,b=0.5")
    names = {"added": new, "replaced": changed, "dropped": files[0]}
    names = {kind: [str(path.absolute())] for kind, path in names.items()}
    text = cli(*command, "--dry-run").stdout
    assert f"Would drop 1 file:\n  {names['dropped'][0]}\n" in text and "the 20 records" in text
    changes = tfshard.preview("in", "out", sync=True, split="a=0.5,b=0.5").changes
    assert changes.items() >= (names | {"records_dropped": 20, "files_added": 1}).items()
    assert files_in("out") == before
    done = json.loads(cli(*command, "--json").stdout)["changes"]
    assert done.items() >= (changes | {"records_added": 13}).items()
    assert_sound("out")
