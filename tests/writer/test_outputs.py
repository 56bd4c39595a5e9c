"""Rerunning, overwriting, appending and resuming."""

import os

import pyarrow as pa
import pytest

import tfshard
from support.jobs import columns, files_in, parquet, small_pieces, table, text_file
from support.routes import watched_routes
from tfshard.pipelines.job import Job
from tfshard.pipelines.launch import run_convert
from tfshard.transforms import writing


def test_the_same_job_again_does_nothing(tmp_path):
    source, out = parquet(tmp_path / "a.parquet", table(50)), tmp_path / "out"
    first = tfshard.convert(source, out)
    times = {path: path.stat().st_mtime_ns for path in out.rglob("*") if path.is_file()}
    assert tfshard.convert(source, out, workers=1) == first
    assert tfshard.convert(source, out, overwrite=True) == first
    assert {path: path.stat().st_mtime_ns for path in out.rglob("*") if path.is_file()} == times


def test_a_job_leaves_nothing_in_the_temporary_folder(tmp_path, monkeypatch):
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(scratch))
    source = parquet(tmp_path / "a.parquet", table(50))
    tfshard.convert(source, tmp_path / "out")
    with pytest.raises(tfshard.TfshardError):
        tfshard.convert(source, tmp_path / "out", shuffle=True)
    assert os.listdir(scratch) == []


def test_another_job_needs_overwrite(tmp_path):
    source, out = parquet(tmp_path / "a.parquet", table(50)), tmp_path / "out"
    tfshard.convert(source, out, num_shards=3)
    before, reader = files_in(out), tfshard.open(out)
    with pytest.raises(tfshard.ConflictError, match=r"--overwrite .* or --append"):
        tfshard.convert(source, out, num_shards=2)
    assert files_in(out) == before
    manifest = tfshard.convert(source, out, num_shards=2, overwrite=True)
    assert sorted(path.name for path in out.glob("train-*")) == [s.path for s in manifest.shards]
    assert len(files_in(out)) == 6
    with pytest.raises(tfshard.TfshardError, match="overwritten|replaced"):
        reader[0]


def test_index_does_not_offer_the_append_that_it_lacks(tmp_path):
    source, out = parquet(tmp_path / "a.parquet", table(50)), tmp_path / "out"
    tfshard.convert(source, out)
    tfshard.convert(source, tmp_path / "other")
    [shard] = (tmp_path / "other").glob("train-*")
    with pytest.raises(tfshard.ConflictError, match="--overwrite to replace it, or give another"):
        tfshard.index(shard, out)


def test_a_damaged_result_is_not_called_finished(tmp_path):
    source, out = parquet(tmp_path / "a.parquet", table(50)), tmp_path / "out"
    (out / tfshard.convert(source, out).shards[0].path).unlink()
    with pytest.raises(tfshard.DataError, match="--overwrite"):
        tfshard.convert(source, out)
    tfshard.convert(source, out, overwrite=True)
    assert columns(out) == table(50).to_pydict()


def test_a_dataset_can_be_resharded_in_place(tmp_path):
    tfshard.write(table(50), tmp_path / "out")
    tfshard.convert(tmp_path / "out", tmp_path / "out", num_shards=4, overwrite=True)
    assert columns(tmp_path / "out") == table(50).to_pydict()
    assert len(list((tmp_path / "out").glob("train-*"))) == 4


class TestAppend:
    @pytest.fixture
    def append(self, tmp_path):
        def run(name, content, **options):
            text_file(tmp_path / "in" / name, content)
            return tfshard.convert(tmp_path / "in", tmp_path / "out", append=True, **options)

        return run

    def test_only_new_files_are_converted_and_old_records_keep_their_numbers(
        self, tmp_path, append
    ):
        first = append("b.csv", "id,zip,x\n1,02134,0.5\n")
        reader = tfshard.open(tmp_path / "out")
        second = append("a.csv", "x,id,zip,new\n2,2,10001,yes please\n")
        assert second.shards[:1] == first.shards and second.inputs.count == 2
        assert columns(tmp_path / "out") == {
            "id": [1, 2],
            "zip": ["02134", "10001"],
            "x": [0.5, 2.0],
            "new": [None, "yes please"],
        }
        assert (len(reader), reader[0]) == (1, {"id": 1, "zip": "02134", "x": 0.5})
        assert second.statistics["train"]["new"].nulls == 1
        assert [p.name for p in sorted((tmp_path / "out").glob("train-*"))] == [
            shard.path for shard in second.shards
        ]
        assert tfshard.convert(tmp_path / "in", tmp_path / "out", append=True) == second

    def test_a_changed_old_input_is_refused_by_name(self, tmp_path, append):
        append("a.csv", "id\n1\n")
        with pytest.raises(tfshard.StorageError, match="a.csv: this file has changed"):
            append("a.csv", "id\n1\n2\n")

    def test_an_incompatible_column_is_refused_by_name(self, tmp_path):
        out = tmp_path / "out"
        tfshard.write(pa.table({"n": pa.array([1], pa.int8())}), out)
        before = files_in(out)
        for values in (["a"], [300], [[1]]):
            with pytest.raises(tfshard.DataError, match='column "n"'):
                tfshard.write({"n": values}, out, append=True)
        assert files_in(out) == before
        assert tfshard.write({"n": [5]}, out, append=True).schema["n"].type == pa.int8()

    def test_a_forgotten_split_is_refused(self, append):
        append("a.csv", "id\n1\n", split="train=0.5,test=0.5")
        with pytest.raises(tfshard.UsageError, match="with --split train=0.5,test=0.5"):
            append("b.csv", "id\n2\n")

    def test_a_missing_column_is_null_and_told(self, tmp_path, append):
        append("a.csv", "id,x\n1,1\n")
        assert 'lack "x"' in append("b.csv", "id\n2\n").warnings[0]
        assert columns(tmp_path / "out") == {"id": [1, 2], "x": [1, None]}


class TestResume:
    @pytest.fixture(autouse=True)
    def staged(self):
        with watched_routes(staged=True):
            yield

    @pytest.fixture
    def crashed(self, tmp_path, monkeypatch):
        """A job that died with all its Runs and one of its three shards written."""
        small_pieces(monkeypatch)
        source = parquet(tmp_path / "a.parquet", table(1000), row_group_size=100)
        job = {"inputs": source, "output": tmp_path / "out", "num_shards": 3, "workers": 1}
        write_planned_shard = writing.write_planned_shard

        def die(shard, *arguments):
            if "-00001-of" in shard.name:
                raise tfshard.StorageError("died")
            return write_planned_shard(shard, *arguments)

        with monkeypatch.context() as patch, pytest.raises(tfshard.StorageError, match="died"):
            patch.setattr(writing, "write_planned_shard", die)
            run_convert(Job.of(job))
        assert os.listdir(tmp_path / "out") == ["_staging"]
        return job

    def undisturbed(self, job):
        clean = job["output"].with_name("clean")
        run_convert(Job.of(job | {"output": clean}))
        return files_in(clean)

    def test_finished_work_is_reused(self, crashed):
        counters = run_convert(Job.of(crashed)).counters
        assert (counters["reused_rows"], counters["reused_shards"]) == (1000, 1)
        assert files_in(crashed["output"]) == self.undisturbed(crashed)

    def test_runs_that_the_crash_damaged_are_made_again(self, crashed):
        first, second, third, *_ = sorted(crashed["output"].glob("_staging/*/run-*"))
        first.write_bytes(first.read_bytes().replace(b"xxx", b"xyx", 1))
        second.write_bytes(second.read_bytes()[:-30])
        third.write_bytes(bytes(third.stat().st_size))
        assert 0 < run_convert(Job.of(crashed)).counters["reused_rows"] <= 700
        assert files_in(crashed["output"]) == self.undisturbed(crashed)

    @pytest.mark.parametrize("change", ["input", "option"])
    def test_nothing_is_reused_after_a_change_and_leftovers_go(self, crashed, change):
        if change == "input":
            parquet(crashed["inputs"], table(1000, 5), row_group_size=100)
        job = crashed | ({"columns": "id"} if change == "option" else {})
        assert run_convert(Job.of(job)).counters["reused_rows"] == 0
        assert files_in(job["output"]) == self.undisturbed(job)


@pytest.mark.parametrize("step", ["run_write_task", "write_planned_shard"])
def test_an_input_that_changes_during_the_job_fails_it(tmp_path, monkeypatch, step):
    source, real = parquet(tmp_path / "a.parquet", table(10)), getattr(writing, step)
    monkeypatch.setattr(writing, step, lambda *a: (parquet(source, table(10, 1)), real(*a))[1])
    with pytest.raises(tfshard.StorageError, match="a.parquet.*changed"):
        tfshard.convert(source, tmp_path / "out")
    assert not (tmp_path / "out").exists()
