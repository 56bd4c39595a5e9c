"""What an append takes, refuses and says."""

import os
import shutil

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import tfshard
from support.jobs import cli, columns, files_in, parquet, text_file
from tfshard.pipelines.dry_run import preview
from tfshard.pipelines.job import Job
from tfshard.pipelines.launch import run_convert


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def put(tmp_path):
    def write(name, **data):
        path = tmp_path / name
        if path.suffix == ".parquet":
            return parquet(path, data)
        frame = pd.DataFrame(data)
        if path.suffix == ".jsonl":
            return text_file(path, frame.to_json(orient="records", lines=True))
        return text_file(path, frame.to_csv(index=False))

    return write


def job(inputs="in", **options):
    return Job.of({"inputs": inputs, "output": "out", "append": True, **options})


def append(inputs="in", **options):
    return run_convert(job(inputs, **options))


def doubled(batch):
    return {"id": [2 * value for value in batch["id"].to_pylist()]}


def unchanged(batch):
    return batch


class TestColumnsThatSomeFilesLack:
    @pytest.mark.parametrize(
        "two, three", [("csv", "csv"), ("parquet", "parquet"), ("csv", "parquet")]
    )
    def test_they_are_null_and_an_overwrite_follows_the_advice(self, tmp_path, put, two, three):
        files = [put(f"in/d1.{two}", id=[1], amt=[10])]
        append(files)
        files += [
            put(f"in/d2.{two}", id=[2], amt=[20]),
            put(f"in/d3.{three}", id=[3], amt=[30], extra=["x"]),
        ]
        [warning] = append(files).warnings
        assert f'd2.{two} lacks "extra"' in warning
        expected = {"id": [1, 2, 3], "amt": [10, 20, 30], "extra": [None, None, "x"]}
        assert columns("out") == expected

        with pytest.raises(tfshard.DataError, match='"extra".*--schema.*`tfshard schema`'):
            tfshard.convert(files, "out", overwrite=True)
        for source in ("out", files[-1]):
            schema = text_file(tmp_path / "schema.yaml", cli("schema", source).stdout)
            assert len(tfshard.convert(files, "out", overwrite=True, schema=schema).shards) == 1
            assert columns("out") == expected

    def test_an_old_column_is_told_too(self, put):
        put("in/a.csv", id=[1], amt=[10])
        append()
        put("in/b.csv", id=[2], amt=[20])
        put("in/c.csv", id=[3])
        assert 'c.csv lacks "amt"' in append().warnings[0]
        assert columns("out")["amt"] == [10, 20, None]

    def test_a_split_key_is_refused(self, put):
        put("in/a.csv", id=[1], user=[10])
        put("in/b.csv", id=[2])
        with pytest.raises(tfshard.DataError, match='b.csv has no column "user", which decides'):
            append(split="train=0.5,test=0.5", split_key="user")

    def test_a_pandas_period_does_not_pass_for_its_number(self, put):
        put("in/a.parquet", id=[1])
        append()
        pd.DataFrame({"id": [2], "p": [pd.Period("2026-01")]}).to_parquet("in/b.parquet")
        with pytest.raises(tfshard.DataError, match="pandas.period"):
            append()

    def test_parquet_output_is_read_with_the_datasets_schema(self, put):
        put("in/a.csv", id=[1])
        append(to="parquet")
        put("in/b.csv", id=[2], extra=["x"])
        manifest = append(to="parquet").manifest
        assert pq.read_table("out").column_names == ["id"]
        schema = pq.read_schema(f"out/{manifest.shards[-1].path}")
        table = pq.read_table("out", schema=schema)
        assert table.to_pydict() == {"id": [1, 2], "extra": [None, "x"]}


class TestOptions:
    @pytest.mark.parametrize(
        "first, second", [(doubled, None), (doubled, unchanged), (None, doubled)]
    )
    def test_another_transform_is_refused(self, tmp_path, put, first, second):
        put("in/a.csv", id=[1])
        append(transform=first, workers=1)
        put("in/b.csv", id=[2])
        before = files_in(tmp_path / "out")
        with pytest.raises(tfshard.UsageError, match=r"with --transform \S*:doubled"):
            append(transform=second, workers=1)
        assert files_in(tmp_path / "out") == before
        append(transform=first, workers=1)
        assert columns("out") == {"id": [2, 4] if first else [1, 2]}

    def test_a_forgotten_embed_is_refused(self, tmp_path, put):
        clip = str(text_file(tmp_path / "clip.bin", "sound"))
        put("in/a.csv", clip=[clip])
        append(embed="clip")
        put("in/b.csv", clip=[clip], cover=[clip])
        with pytest.raises(tfshard.UsageError, match="with --embed clip, and this append is with"):
            append()
        append(embed=["cover", "clip"])
        assert columns("out") == {"clip": [b"sound"] * 2, "cover": [None, b"sound"]}

    def test_a_forgotten_null_marker_is_told(self, put):
        put("in/a.csv", id=[1, -999])
        append(null="-999")
        put("in/b.csv", id=[-999])
        outcome = append()
        assert "with --null -999, and these without --null" in outcome.warnings[0]
        assert outcome.manifest.warnings == tuple(outcome.warnings)


class TestMovedInputs:
    @pytest.mark.parametrize("name", ["a.csv", "day=1/part-0.csv"])
    @pytest.mark.parametrize("move", [os.rename, shutil.copytree])
    def test_they_are_refused_by_name(self, tmp_path, put, name, move):
        put(f"ev/{name}", id=[1])
        append("ev")
        move("ev", "ev2")
        new = put("ev2/day=2/new.csv", id=[2])
        with pytest.raises(
            tfshard.ConflictError, match=f"ev2/{name}: this seems to be .*ev/{name}"
        ):
            append("ev2")
        append(new)
        assert columns("out")["id"] == [1, 2]

    @pytest.mark.parametrize("name", ["a.csv", "day=1/part-0.csv"])
    @pytest.mark.parametrize("first, second", [("ev", "link"), ("link", "ev")])
    def test_a_file_is_known_by_what_its_path_leads_to(self, put, name, first, second):
        put(f"ev/{name}", id=[1])
        os.symlink("ev", "link")
        append(first)
        put("ev/day=2/new.csv", id=[2])
        append(second)
        assert columns("out")["id"] == [1, 2]

    def test_a_link_of_another_name_is_passed_over_and_told(self, put):
        put("in/a.csv", id=[1])
        append()
        os.symlink("a.csv", "in/today.csv")
        put("in/b.csv", id=[2])
        [warning] = append().warnings
        assert "today.csv leads to" in warning and columns("out")["id"] == [1, 2]

    def test_a_link_may_move_on_to_new_data(self, put):
        put("monday/part.csv", id=[1])
        os.symlink("monday", "latest")
        append("latest")
        put("tuesday/part.csv", id=[22])
        os.remove("latest")
        os.symlink("tuesday", "latest")
        append(["monday", "tuesday"])
        assert columns("out")["id"] == [1, 22]

    def test_a_changed_file_is_refused_through_a_link_too(self, put):
        put("in/a.csv", id=[1])
        append()
        put("in/a.csv", id=[1, 2])
        os.symlink("in", "link")
        with pytest.raises(tfshard.StorageError, match="link/a.csv: this file has changed"):
            append("link")

    def test_a_folder_that_left_a_link_behind_is_refused(self, put):
        put("in/a.csv", id=[1])
        append()
        os.rename("in", "big")
        os.symlink("big", "in")
        with pytest.raises(tfshard.ConflictError, match="big/a.csv: this seems to be"):
            append("big")

    def test_a_renamed_file_is_told(self, put):
        put("in/a.csv", id=[1])
        append()
        os.rename("in/a.csv", "in/b.csv")
        assert "If it was renamed, its rows are now there twice" in append().warnings[0]

    def test_a_copy_is_added_if_that_is_asked_for(self, put):
        put("in/a.csv", id=[1])
        append()
        shutil.copytree("in", "copy")
        with pytest.raises(tfshard.ConflictError, match="--allow-duplicates"):
            append("copy")
        append("copy", allow_duplicates=True)
        assert columns("out")["id"] == [1, 1]

    @pytest.mark.parametrize(
        "old, new, value, given, keeps_old",
        [
            ("day=1", "day=2", 1, "in", True),
            ("day=1", "day=2", 1, "in", False),
            ("monday", "tuesday", 1, "in", True),
            ("monday", "tuesday", 2, "in/tuesday", True),
        ],
    )
    def test_parts_that_only_look_alike_are_appended(self, put, old, new, value, given, keeps_old):
        first = put(f"in/{old}/part-0.csv", id=[1])
        append()
        shutil.copystat(first, put(f"in/{new}/part-0.csv", id=[value]))
        if not keeps_old:
            first.unlink()
        append(given)
        assert columns("out")["id"] == [1, value]


class TestDryRun:
    def test_it_previews_the_unseen_files_with_the_datasets_types(self, tmp_path, put):
        put("in/a.csv", zip=["02134"] * 5, old=[1] * 5)
        assert preview(job(dry_run=True)).rows == 5 and not os.path.exists("out")
        schema = append().manifest.schema
        before = files_in(tmp_path / "out")
        found = preview(job(dry_run=True))
        assert (found.schema, found.inputs, found.rows, found.splits) == (schema, 0, 0, {})
        put("in/b.csv", zip=[10001, 10002], new=[1, 2])
        found = preview(job(dry_run=True))
        assert (found.inputs, found.rows, found.schema["zip"].type) == (1, 2, pa.string())
        assert files_in(tmp_path / "out") == before
        assert found.schema == append().manifest.schema

    def test_it_refuses_what_the_append_would(self, put):
        put("in/a.csv", id=[1])
        append()
        put("in/b.csv", id=[30.5])
        with pytest.raises(tfshard.UsageError, match="without --compression"):
            preview(job(dry_run=True, compression="gzip"))
        with pytest.raises(tfshard.DataError, match="b.csv.*expected a whole number"):
            preview(job(dry_run=True))


@pytest.mark.parametrize("kind", ["csv", "parquet", "jsonl"])
def test_a_value_that_does_not_fit_points_to_overwrite(put, kind):
    put(f"in/a.{kind}", amt=[10])
    append()
    put(f"in/b.{kind}", amt=[30.5])
    with pytest.raises(tfshard.DataError, match="keeps the dataset's types.*--overwrite") as caught:
        append()
    assert "--schema" not in str(caught.value)
    tfshard.convert("in", "out", overwrite=True)
    assert columns("out") == {"amt": [10.0, 30.5]}


@pytest.mark.parametrize("kind", ["parquet", "jsonl"])
def test_a_new_field_in_a_struct_is_a_type_conflict(put, kind):
    put(f"in/a.{kind}", s=[{"x": 1}])
    append()
    put(f"in/b.{kind}", s=[{"x": 2, "y": 3}])
    with pytest.raises(tfshard.DataError, match='column "s".*--overwrite'):
        append()
    tfshard.convert("in", "out", overwrite=True)
    assert columns("out") == {"s": [{"x": 1, "y": None}, {"x": 2, "y": 3}]}


def test_a_job_shows_its_own_warnings_and_the_manifest_keeps_all(put):
    put("in/a.csv", id=[1], x=[1], y=[1])
    append()
    put("in/b.csv", id=[2], y=[1])
    [no_x] = append().warnings
    put("in/c.csv", id=[3], x=[1])
    [no_y] = append().warnings
    assert 'lack "x"' in no_x and 'lack "y"' in no_y
    put("in/d.csv", id=[4], y=[1])
    assert append().warnings == [no_x]
    assert append().summary()["warnings"] == []
    put("in/e.csv", id=[5], x=[1], y=[1])
    outcome = append()
    assert outcome.warnings == [] and outcome.manifest.warnings == (no_y, no_x)
