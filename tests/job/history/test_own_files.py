"""A job removes only files that it lists as its own, and never reads its output by accident."""

import os
import shutil
from pathlib import Path

import pytest

import tfshard
from support.foreign import example, write
from support.jobs import columns, files_in, manifest_of, parquet, text_file
from support.operations import Died, Script, die, intercepted
from support.steps import convert
from tfshard.storage import normalize


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def csv(name, *ids):
    return text_file(Path(name), "id\n" + "".join(f"{i}\n" for i in ids))


def ids(folder):
    return columns(folder)["id"]


class TestAnOverwrite:
    def test_leaves_files_that_are_named_like_its_own(self):
        convert(csv("a.csv", 1), "ds")
        old = manifest_of("ds")
        shard = old.shards[0].path
        names = [f"backup_{shard}", f"_index/backup_{shard}.idx", f"_index/{old.commit}.1.idx"]
        names += [f"_bad_rows/{old.commit}.jsonl", shard.replace("00001.t", "00002.t")]
        for name in names:
            text_file(Path("ds", name), "theirs")
        os.symlink("nowhere", "ds/broken")
        convert(csv("b.csv", 2), "ds", overwrite=True)
        assert [Path("ds", name).read_text() for name in names] == ["theirs"] * 5
        assert not Path("ds", shard).exists() and ids("ds") == [2]

    @pytest.mark.parametrize("folder", ["_index", "_inputs"])
    def test_removes_nothing_beyond_a_link(self, folder):
        convert(csv("a.csv", 1), "other")
        shutil.copytree("other", "ds")
        shutil.rmtree(f"ds/{folder}")
        os.symlink(f"../other/{folder}", f"ds/{folder}")
        before = files_in("other")
        convert(csv("b.csv", 2), "ds", overwrite=True)
        assert files_in("other").items() >= before.items()
        assert (ids("other"), ids("ds")) == ([1], [2])
        assert f"{folder} is a link" in manifest_of("ds").warnings[0]

    def test_trusts_no_path_in_a_manifest_or_a_claim(self):
        convert(csv("a.csv", 1), "ds")
        manifest, shard = Path("ds/_manifest.json"), manifest_of("ds").shards[0].path
        manifest.write_text(manifest.read_text().replace(f'"{shard}"', '"../a.csv"'))
        text_file(Path("ds/notes.txt"), "theirs")
        text_file(Path("ds/_staging/000001cabcdef012/added"), "notes.txt\n../a.csv")
        os.symlink("../../../kept", "ds/_staging/000001cabcdef012/out")
        csv("kept/c.csv", 3)
        convert(csv("b.csv", 2), "ds", overwrite=True)
        assert all(map(os.path.exists, ["a.csv", "ds/notes.txt", "kept/c.csv"]))

    def test_that_died_before_its_commit_costs_the_dataset_nothing(self):
        convert(csv("a.csv", 1), "ds")
        at_the_swap = Script(0, die, lambda op: op.name == "replace" and "manifest" in op.target)
        with pytest.raises(Died), intercepted(at_the_swap):
            convert(csv("b.csv", 2), "ds", overwrite=True)
        assert len(list(Path("ds").glob("train-*"))) == 2
        convert(csv("c.csv", 3), "ds", append=True)
        assert ids("ds") == [1, 3] and len(list(Path("ds").glob("train-*"))) == 2

    def test_goes_where_the_system_takes_a_path_with_dots(self):
        for folder in ("p/ds", "q/ds"):
            convert(csv("a.csv", 1), folder)
        Path("q/sub").mkdir()
        os.symlink("../q/sub", "p/link")
        convert(csv("b.csv", 2), "p/link/../ds", overwrite=True)
        assert (ids("p/ds"), ids("q/ds"), ids("p/link/../ds")) == ([1], [2], [2])


@pytest.mark.parametrize(
    "path", ["..", "a/..", "../x/../y", "link/..", "link/../..", "link/x/../../y", "a..b/..c/.."]
)
def test_dots_in_a_path_lead_where_the_system_says(path):
    Path("deep/er/x").mkdir(parents=True)
    os.symlink("deep/er", "link")
    assert os.path.realpath(normalize(path)) == os.path.realpath(path)


class TestAGlobThatTakesInTheOutput:
    @pytest.fixture(autouse=True)
    def two_datasets(self):
        convert(csv("a.csv", 1), "d/a")
        convert(csv("b.csv", 2), "d/b")
        os.symlink("d/a", "latest")

    @pytest.mark.parametrize("output", ["d/a", "latest"])
    @pytest.mark.parametrize("pattern", ["d/*/train-*", "d/*", "d", "d/**/*.tfrecord"])
    def test_is_refused_and_the_advice_merges(self, pattern, output):
        before = files_in("d")
        with pytest.raises(tfshard.UsageError, match="give the output's folder as a first input"):
            convert(pattern, output, overwrite=True)
        assert files_in("d") == before
        for _ in range(2):
            convert([output, pattern], output, overwrite=True)
            assert ids("d/a") == [1, 2]

    @pytest.mark.parametrize("pattern", ["d/*/train-*", "d/*", "d", "d/**/*.tfrecord"])
    def test_passes_over_its_own_earlier_result(self, pattern):
        convert(pattern, "d/all")
        convert(csv("c.csv", 3), "d/c")
        convert(pattern, "d/all", overwrite=True)
        assert ids("d/all") == [1, 2, 3]

    def test_tells_of_earlier_inputs_that_are_gone(self):
        convert("d/*/train-*", "d/all")
        shutil.rmtree("d/b")
        convert("d/*/train-*", "d/all", overwrite=True)
        assert ids("d/all") == [1] and "1 earlier input" in manifest_of("d/all").warnings[0]

    def test_knows_its_own_result_after_a_move(self):
        convert("d", "d/all")
        os.rename("d", "moved")
        convert("moved", "moved/all", overwrite=True, num_shards=2)
        assert ids("moved/all") == [1, 2] and manifest_of("moved/all").warnings == ()

    def test_knows_its_own_result_with_a_zipped_table(self):
        parquet(Path("p/x.parquet"), {"x": [5]})
        for shards in (1, 2):
            convert("p", "p/out", zip="a.csv", to="parquet", overwrite=True, num_shards=shards)
        assert manifest_of("p/out").records == 1

    @pytest.mark.parametrize("source", ["d/raw/deep/train-0.tfrecord", "d/raw/train-0.txt"])
    def test_is_refused_where_the_glob_did_not_read_its_source(self, source):
        if source.endswith("txt"):
            convert(csv(source, 7), "d/a", overwrite=True, format="csv")
        else:
            convert(write(Path(source), [example(id=7)]), "d/a", overwrite=True)
            os.remove(source)
        with pytest.raises(tfshard.UsageError, match="would delete them unread"):
            convert("d/*/train-*", "d/a", overwrite=True)

    @pytest.mark.parametrize("link", ["folder", "file"])
    def test_does_not_append_it_through_a_link(self, link):
        write(Path("in/new.tfrecord"), [example(id=5)])
        shard = manifest_of("d/a").shards[0].path
        os.symlink("../d/a" if link == "folder" else f"../d/a/{shard}", "in/old.tfrecord")
        convert("in", "d/a", append=True)
        assert ids("d/a") == [1, 5]

    @pytest.mark.parametrize("source", ["d/a", "latest", "latest/train-*", "d/a/*"])
    def test_cannot_be_all_that_is_appended(self, source):
        with pytest.raises(tfshard.UsageError, match="would double its records"):
            convert(source, "d/a", append=True)

    def test_says_why_nothing_else_matches(self):
        with pytest.raises(tfshard.StorageError, match="in the output's folder is passed over"):
            convert("d/[a]/train-*", "d/a", overwrite=True)

    def test_does_not_replace_it_by_a_table_that_lies_beside_its_shards(self):
        csv("d/a/notes.csv", 9)
        with pytest.raises(tfshard.UsageError, match="would delete them unread"):
            convert("d/a/*", "d/a", overwrite=True)


class TestInputsInTheOutput:
    @pytest.mark.parametrize("pattern", ["o/*.csv", "o/*"])
    def test_are_read_each_time(self, pattern):
        csv("o/a.csv", 1)
        convert(pattern, "o", overwrite=True)
        csv("o/b.csv", 2)
        convert(pattern, "o", append=True)
        assert ids("o") == [1, 2]
        csv("o/c.csv", 3)
        convert(pattern, "o", overwrite=True)
        assert ids("o") == [1, 2, 3]

    def test_are_not_mixed_with_a_result_of_their_format(self):
        parquet(Path("o/a.parquet"), {"id": [1]})
        for shards in (1, 2):
            convert("o/*.parquet", "o", overwrite=True, to="parquet", num_shards=shards)
            assert manifest_of("o").records == 1

    @pytest.mark.parametrize("pattern", ["d", "d/*/*.csv"])
    def test_are_told_where_a_walk_from_outside_leaves_them_out(self, pattern):
        csv("d/x/a.csv", 1)
        csv("d/out/b.csv", 2)
        convert(pattern, "d/out", overwrite=True)
        assert 'in the output, such as "b.csv"' in manifest_of("d/out").warnings[0]


@pytest.mark.parametrize(
    ("inputs", "said"), [(["in"], "are the same file"), (["in/day/a.csv"] * 2, "is given twice")]
)
def test_a_file_that_is_read_twice_is_told(inputs, said):
    csv("in/day/a.csv", 1)
    os.symlink("day", "in/latest")
    convert(inputs, "ds")
    assert said in manifest_of("ds").warnings[0] and ids("ds") == [1, 1]
