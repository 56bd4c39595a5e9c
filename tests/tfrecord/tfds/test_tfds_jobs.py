"""Jobs on a TFDS folder keep its records, and follow what it declares."""

import pytest

import tfshard
from support import revising_steps, steps
from support.tfds_toy import all_rows, edit, rows, shard
from tfshard.checks.verify import verify
from tfshard.codec.messages import Example
from tfshard.errors import TfshardError
from tfshard.reader.dataset import reader_of
from tfshard.schemas.schema_file import dump_schema

pytestmark = [pytest.mark.full, pytest.mark.filterwarnings("ignore::DeprecationWarning")]


def test_a_conversion_keeps_the_records_and_gains_their_types(folder, expected, tmp_path):
    steps.convert(folder, out := tmp_path / "out")
    assert all_rows(out) == expected
    ours, theirs = tfshard.open(out, "train"), tfshard.open(folder, "train")
    assert [ours.record(at) for at in range(7)] == [theirs.record(at) for at in range(7)]
    assert ours.schema == reader_of(theirs).records.sampled_schema
    assert (ours.manifest.format_version, ours.manifest.warnings) == (2, ())
    assert ours.manifest.statistics["train"]["pixels"].max == 74
    revising_steps.delete(out, "id = 2")
    revising_steps.compact(out)
    assert rows(out) == [row for row in expected["train"] if row["id"] != 2]
    assert not verify(out).problems


def test_records_that_are_written_anew_equal_those_of_tfds(folder, tmp_path):
    (file := tmp_path / "s.yaml").write_text(dump_schema(tfshard.open(folder, "train").schema))
    steps.convert(shard(folder), out := tmp_path / "out", schema=file)
    assert tfshard.open(out).schema == tfshard.open(folder, "train").schema
    ours, theirs = tfshard.open(out), tfshard.open(shard(folder))
    for at in range(len(theirs)):
        assert Example.FromString(ours.record(at)) == Example.FromString(theirs.record(at))


def test_parquet_and_back_and_an_append_of_it(folder, expected, tmp_path):
    steps.convert(folder / "*hard_test*", table := tmp_path / "table", to="parquet")
    steps.convert(table, tmp_path / "back")
    assert rows(tmp_path / "back", None) == expected["hard_test"]
    steps.convert(folder / "*train*", out := tmp_path / "out")
    steps.convert(table, out, append=True)
    assert all_rows(out) == expected


def test_columns_and_casts_start_from_the_declared_types(folder, expected, tmp_path):
    (file := tmp_path / "s.yaml").write_text(
        "features: [mask, {name: label, type: int8}, {name: pixels, type: 'list<int32>'},\n"
        "  {name: ragged, type: 'list<list<int8>>'},\n"
        "  {name: steps/action, tensor: {dtype: float32, shape: [null, 3]}}]"
    )
    steps.convert(folder, out := tmp_path / "out", schema=file, where="big > 9223372036854775808")
    names = ["mask", "label", "pixels", "ragged", "steps/action"]
    assert rows(out) == [{name: row[name] for name in names} for row in expected["train"][1:]]
    assert tfshard.open(out, "train").schema["label"].labels == ("cat", "dog", "naïve owl")


def test_an_index_has_the_declared_types_and_follows_a_change(copy, expected):
    steps.index(copy)
    assert all_rows(copy) == expected
    commit = tfshard.open(copy, "train").manifest.commit
    steps.index(copy)
    assert tfshard.open(copy, "train").manifest.commit == commit
    (copy / "label.labels.txt").write_bytes(b"\xef\xbb\xbfx\r\ny\r\nz")
    steps.index(copy)
    assert tfshard.open(copy, "train").schema["label"].labels == ("x", "y", "z")


def test_other_class_names_make_another_job_and_merge_by_name(folder, copy, expected, tmp_path):
    steps.convert(copy, out := tmp_path / "out")
    steps.convert(copy, out)
    (copy / "label.labels.txt").write_text("dog\ncat\nfox\n")
    with pytest.raises(TfshardError, match="--overwrite"):
        steps.convert(copy, out)
    steps.convert([folder, copy], both := tmp_path / "both")
    dataset = tfshard.open(both, "train")
    names = [dataset.schema["label"].labels[row["label"]] for row in dataset]
    assert (names[:3], names[7:10]) == (["cat", "dog", "naïve owl"], ["dog", "cat", "fox"])
    assert [row["mask"] for row in rows(both)] == [row["mask"] for row in expected["train"]] * 2


def test_a_sync_follows_changed_class_names(copy, tmp_path):
    def names():
        steps.convert(copy / "*train*", out := tmp_path / "out", sync=True, allow_shrink=True)
        dataset = tfshard.open(out, "train", ["label"])
        return [dataset.schema["label"].labels[row["label"]] for row in dataset][:3]

    assert names() == ["cat", "dog", "naïve owl"]
    shard(copy, 1).unlink()  # so that the next sync writes the origins anew
    assert names() == ["cat", "dog", "naïve owl"]
    (copy / "label.labels.txt").write_text("dog\ncat\nfox\n")
    assert names() == ["dog", "cat", "fox"]
    commit = tfshard.open(tmp_path / "out").manifest.commit
    assert (names()[0], tfshard.open(tmp_path / "out").manifest.commit) == ("dog", commit)


def test_a_dataset_with_a_column_for_each_key_takes_an_append(folder, copy, tmp_path):
    (copy / "features.json").unlink()  # which gives the columns of version 0.1.0
    steps.convert(copy / "*train*", out := tmp_path / "out")
    before = tfshard.open(out, "train")
    steps.convert(folder / "*train*", out, append=True, allow_duplicates=True)
    after = tfshard.open(out, "train")
    assert (after.schema, after.manifest.format_version) == (before.schema, 1)
    assert rows(out) == rows(out)[:7] * 2


@pytest.mark.parametrize("command", ["convert", "index"])
def test_a_job_of_the_first_release_is_still_done(copy, tmp_path, command):
    out = tmp_path / "out"
    (copy / "features.json").rename(tmp_path / "aside")
    getattr(steps, command)(copy / "*train*", out)
    edit(out / "_manifest.json", lambda content: content.update(written_by="tfshard 0.1.0"))
    manifest = (out / "_manifest.json").read_bytes()
    (tmp_path / "aside").rename(copy / "features.json")
    getattr(steps, command)(copy / "*train*", out)
    assert (out / "_manifest.json").read_bytes() == manifest
    getattr(steps, command)(copy / "*train*", out, overwrite=True)
    assert "ragged" in tfshard.open(out).schema.names


def test_the_declared_names_decide_the_splits(copy, tmp_path):
    def rename(content):
        split = next(each for each in content["splits"] if each["name"] == "hard_test")
        split.update(name="dev-clean", filepathTemplate="part.{FILEFORMAT}-{SHARD_INDEX}")

    edit(copy / "dataset_info.json", rename)
    for number, path in enumerate(sorted(copy.glob("*hard_test*"))):
        path.rename(copy / f"part.tfrecord-{number:05}")
    steps.convert(copy, out := tmp_path / "out")
    (warning,) = tfshard.open(out, "dev_clean").manifest.warnings
    assert 'the split "dev-clean" is named "dev_clean"' in warning
    for inputs in (copy, sorted(copy.glob("*.tfrecord-*"))):
        steps.convert(inputs, by_path := tmp_path / "by_path", split_from_path=True, overwrite=True)
        assert rows(by_path, "dev_clean") == rows(out, "dev_clean")
    revising_steps.delete(out, "id = 8")
    assert [row["id"] for row in rows(out, "dev_clean")] == [7, 9]
