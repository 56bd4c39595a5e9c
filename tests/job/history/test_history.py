"""A dataset remembers its inputs, bad rows and warnings, and says when rows do not arrive."""

import lzma
import os
from datetime import date
from pathlib import Path

import pyarrow.compute as pc
import pytest

import tfshard
from support.foreign import example, write
from support.jobs import cli, columns, files_in, manifest_of, text_file
from support.steps import convert
from tfshard.checks.verify import verify


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def csv(name, *ids, more=""):
    rows = "".join(f"{i},0.1,2026-01-01,{'test' if i % 2 else 'train'}\n" for i in ids)
    return text_file(Path(name), f"id,x,day,part\n{rows}{more}")


def ids(split=None):
    return sorted(columns("ds", split)["id"])


def above_one(batch):
    return batch.filter(pc.greater(batch["id"], 1))


def unchanged(batch):
    return batch


class TestARewriteInPlace:
    @pytest.mark.parametrize(
        "options", [{"num_shards": 2}, {"shuffle": True}, {"transform": above_one}]
    )
    def test_keeps_bad_rows_warnings_and_inputs(self, options):
        csv("in/a.csv", 1, 2, 3, more="4,bad\n")
        convert("in", "ds", max_bad_rows=1)
        before = manifest_of("ds")
        for _ in range(2):
            convert("ds", "ds", overwrite=True, **options)
        after = manifest_of("ds")
        assert (after.bad_rows, after.warnings) == (before.bad_rows, before.warnings)
        assert after.warnings and after.earlier_warnings == len(after.warnings)
        assert (after.inputs.count, after.inputs.rows) == (1, 4)
        assert verify("ds").problems == []
        csv("in/b.csv", 5)
        convert("in", "ds", append=True)
        assert ids() == ([2, 3, 5] if "transform" in options else [1, 2, 3, 5])

    def test_is_followed_by_the_same_append_as_before(self):
        nightly = {"append": True, "split_column": "part", "transform": unchanged}
        convert(csv("a.csv", 1, 2), "ds", **nightly)
        convert("ds", "ds", overwrite=True, shuffle=True)
        with pytest.raises(tfshard.UsageError, match="written with --split-column part"):
            convert(csv("b.csv", 3, 4), "ds", append=True)
        convert(["a.csv", "b.csv"], "ds", **nightly)
        assert (ids("train"), ids("test")) == ([2, 4], [1, 3])

    @pytest.mark.parametrize("transform", [None, above_one])
    def test_by_a_transform_is_told_to_an_append_that_lacks_it(self, transform):
        convert(csv("a.csv", 1, 2), "ds")
        convert("ds", "ds", overwrite=True, transform=above_one)
        convert(csv("b.csv", 3), "ds", append=True, transform=transform)
        told = any("above_one, and these without" in w for w in manifest_of("ds").warnings)
        assert told == (transform is None)

    def test_keeps_splits_and_types_of_shards_that_a_shell_named(self):
        convert(csv("a.csv", 1, 2), "ds", split_column="part")
        convert(list(Path("ds").glob("*.tfrecord")), "ds", overwrite=True)
        assert (ids("train"), ids("test")) == ([2], [1])
        assert columns("ds", "test")["day"] == [date(2026, 1, 1)]

    def test_of_some_shards_tells_what_it_dropped(self):
        convert(csv("a.csv", 1, 2, 3), "ds", split_column="part")
        convert("ds/train-*", "ds", overwrite=True)
        assert "dropped the other 2 records" in manifest_of("ds").warnings[-1]

    def test_adds_only_inputs_that_are_new(self):
        convert(csv("in/a.csv", 1), "ds")
        csv("in/b.csv", 2)
        convert(["ds", "in"], "ds", overwrite=True)
        assert ids() == [1, 2] and "passed over 1 input" in " ".join(manifest_of("ds").warnings)

    def test_of_some_shards_with_a_seen_input_tells_of_doubles(self):
        convert(csv("a.csv", 1, 2), "ds", num_shards=2)
        convert(["ds/*-00000-*", "a.csv"], "ds", overwrite=True)
        assert ids() == [1, 1, 2] and "there twice" in " ".join(manifest_of("ds").warnings)

    def test_merges_a_file_that_is_new_each_day_under_one_name(self):
        convert(csv("today.csv", 1), "ds")
        convert(["ds", csv("today.csv", 2, 3)], "ds", overwrite=True)
        assert ids() == [1, 2, 3] and "has changed since" in " ".join(manifest_of("ds").warnings)

    @pytest.mark.parametrize("source", ["other", "other/train-*"])
    def test_of_an_input_is_not_appended_as_new_rows(self, source):
        convert(csv("a.csv", 1), "other")
        convert(source, "ds", append=True)
        convert(csv("b.csv", 2), "other", overwrite=True)
        convert(source, "ds", append=True)
        convert(csv("c.csv", 3), "other", append=True)
        convert(source, "ds", append=True)
        convert("other", "other", overwrite=True, shuffle=True)
        with pytest.raises(tfshard.TfshardError, match="other: this input has changed"):
            convert(source, "ds", append=True)
        assert ids() == [1, 2, 3]

    def test_of_an_input_lets_its_later_shards_be_appended(self):
        convert(csv("a.csv", 1), "other")
        convert("other", "ds")
        convert("other", "other", overwrite=True, shuffle=True)
        convert(csv("b.csv", 2), "other", append=True)
        convert("other/train-000003*", "ds", append=True)
        assert ids() == [1, 2]

    @pytest.mark.parametrize("key", [None, "id"])
    def test_tells_if_records_may_change_their_split(self, key):
        split = {"split": "train=0.5,test=0.5", "split_key": key}
        convert(csv("a.csv", *range(20)), "ds", **split)
        before = ids("test")
        convert("ds", "ds", overwrite=True, shuffle=True, **split)
        is_told = "split anew" in " ".join(manifest_of("ds").warnings)
        assert is_told == (ids("test") != before) == (key is None)

    def test_through_memory_tells_that_it_forgets(self, caplog):
        convert(csv("a.csv", 1, 2), "ds")
        for _ in range(2):
            tfshard.write(tfshard.open("ds").to_arrow()[1:], "ds", overwrite=True)
        assert caplog.text.count("an append would add them again") == 1

    def test_saves_what_is_left_of_a_damaged_dataset(self):
        convert(csv("a.csv", 1, 2, 3), "ds")
        [shard] = Path("ds").glob("train-*")
        shard.write_bytes(shard.read_bytes()[:-3])
        convert("ds", "ds", overwrite=True, max_bad_rows=1)
        convert("a.csv", "ds", append=True)
        assert ids() == [1, 2]

    def test_of_an_empty_dataset_leaves_its_types_and_inputs(self):
        convert(csv("a.csv"), "ds")
        before = files_in("ds")
        convert("ds", "ds", overwrite=True)
        assert files_in("ds") == before

    def test_is_not_called_an_append(self):
        convert(csv("a.csv", 1), "ds")
        assert cli("convert", "ds", "-o", "ds", "--overwrite").stdout.startswith("Wrote 1 record")


def test_an_overwrite_from_other_inputs_starts_afresh():
    convert(csv("a.csv", 1, more="4,bad\n"), "ds", max_bad_rows=1)
    convert(csv("b.csv", 2), "ds", overwrite=True)
    convert("a.csv", "ds", append=True, max_bad_rows=1)
    assert ids() == [1, 2] and manifest_of("ds").bad_rows.count == 1


def test_a_batch_that_equals_an_earlier_one_is_told_and_can_be_added(caplog):
    for batch in ([{"id": 1}], [{"id": 2}], [{"id": 1}]):
        assert caplog.messages == []
        tfshard.write(batch, "ds", append=True)
    assert "nothing was appended" in caplog.text and "allow_duplicates=True" in caplog.text
    tfshard.write([{"id": 1}], "ds", append=True, allow_duplicates=True)
    assert columns("ds") == {"id": [1, 2, 1]}


@pytest.mark.parametrize(("rows", "transform"), [((), None), ((1,), above_one)])
def test_an_overwrite_without_rows_is_told(rows, transform):
    convert(csv("a.csv", 1, 2), "ds")
    convert(csv("b.csv", *rows), "ds", overwrite=True, transform=transform)
    assert "replaced 2 records by an empty dataset" in manifest_of("ds").warnings[-1]


@pytest.mark.parametrize("mode", ["overwrite", "append"])
def test_a_job_in_which_every_row_is_bad_fails(mode):
    convert(text_file(Path("a.jsonl"), '{"id": 1}\n'), "ds")
    before = files_in("ds")
    with pytest.raises(tfshard.DataError, match="every row is bad.*b.jsonl, line 1"):
        convert(text_file(Path("b.jsonl"), '{"id": x}\n' * 2), "ds", max_bad_rows=9, **{mode: True})
    assert files_in("ds") == before


def test_an_overwrite_does_not_take_another_versions_result_for_its_own():
    convert(csv("a.csv", 1), "ds")
    path = Path("ds/_manifest.json")
    path.write_text(path.read_text().replace(f"tfshard {tfshard.__version__}", "tfshard 0.1.0"))
    before = manifest_of("ds")
    convert("a.csv", "ds")
    assert manifest_of("ds") == before
    convert("a.csv", "ds", overwrite=True)
    assert manifest_of("ds").commit > before.commit and ids() == [1]


def test_a_small_file_that_links_to_a_seen_one_is_a_record_of_its_own():
    text_file(Path("photos/cat/1.jpg"), "meow")
    convert("photos", "ds", append=True)
    Path("photos/cat/2.jpg").symlink_to("1.jpg")
    Path("link").symlink_to("photos")
    for folder in ("photos", "photos"):
        convert(folder, "ds", append=True)
    assert columns("ds")["path"] == ["cat/1.jpg", "cat/2.jpg"]
    done = cli("convert", "link", "-o", "ds", "--append")
    assert "which the dataset already holds" in done.stderr and manifest_of("ds").records == 2


def test_zipping_a_dataset_of_several_splits_is_told():
    convert(csv("a.csv", 1, 2), "side", split_column="part")
    convert(text_file(Path("y.csv"), "y\n5\n6\n"), "ds", zip="side")
    assert "--zip reads them as one table" in manifest_of("ds").warnings[0]


@pytest.mark.parametrize(
    ("source", "mode"),
    [
        ("ds/_manifest.json", "overwrite"),
        ("ds/_manifest.json", "append"),
        ("latest/_manifest.json", "overwrite"),
        ("ds/_bad_rows", "overwrite"),
    ],
)
def test_the_outputs_own_manifest_or_bad_rows_are_no_input(source, mode):
    convert(csv("a.csv", 1, 2, more="3,bad\n"), "ds", max_bad_rows=1)
    Path("latest").symlink_to("ds")
    before = files_in("ds")
    with pytest.raises(tfshard.UsageError, match="describes the output"):
        convert(source, "ds", **{mode: True})
    assert files_in("ds") == before


def test_appending_an_input_dataset_that_was_built_again_is_told():
    convert(csv("in/a.csv", 1), "other")
    convert("other", "ds")
    csv("in/b.csv", 2)
    convert("in", "other", overwrite=True)
    convert("other", "ds", append=True)
    assert "other was overwritten since" in " ".join(manifest_of("ds").warnings)


@pytest.mark.parametrize("names", [("a.csv", "a.csv.xz"), ("a.csv.xz", "a.csv")])
def test_appending_a_packed_or_unpacked_twin_is_told(names):
    Path("a.csv.xz").write_bytes(lzma.compress(csv("a.csv", 1).read_bytes()))
    convert(names[0], "ds")
    convert(csv("b.csv", 2), "ds", append=True)
    assert "but for its compression" not in " ".join(manifest_of("ds").warnings)
    convert(names[1], "ds", append=True)
    assert "but for its compression" in " ".join(manifest_of("ds").warnings)


def test_appending_a_hard_link_to_a_seen_file_is_told():
    convert(csv("a.csv", 1), "ds")
    os.link("a.csv", "b.csv")
    convert("b.csv", "ds", append=True)
    assert "b.csv is a hard link to" in " ".join(manifest_of("ds").warnings)


def test_two_inputs_of_one_size_and_time_are_not_taken_for_a_link_and_its_target():
    inputs = [Path("d/b/train-0.tfrecord"), Path("else/train-1.tfrecord")]
    for number, path in enumerate(inputs):
        path.parent.mkdir(parents=True)
        write(path, [example(id=number)])
        os.utime(path, (1e9, 1e9))
    convert(inputs, "d/a")
    with pytest.raises(tfshard.UsageError, match="would delete them unread"):
        convert("d/*/train-*", "d/a", overwrite=True)


def test_an_append_with_nothing_new_does_not_call_an_option_idle():
    convert(text_file(Path("a.json"), '{"rows": [{"id": 1}]}'), "ds")
    notes = convert("a.json", "ds", append=True, rows_at="rows").notes
    assert "had no effect" not in " ".join(notes)
