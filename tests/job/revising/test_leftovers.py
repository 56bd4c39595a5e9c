"""After a delete, the records' values are in no file, or the user is told of that file."""

import errno
import gzip
import os
import shutil
from pathlib import Path

import pyarrow.parquet as pq
import pytest

import tfshard
from support import steps
from support.jobs import manifest_of, parquet, text_file
from support.operations import Died, intercepted
from tfshard.checks.verify import verify
from tfshard.format.ownership import referenced
from tfshard.pipelines.job import Job
from tfshard.pipelines.revising import run_delete
from tfshard.storage import Store

NAME, NUMBER = "zyxwv", 918273645
PEOPLE = {"user": [1, 2, 3, 4], "name": ["a", "b", NAME, "c"], "number": [1, 2, NUMBER, 4]}


def holders(folder="."):
    """The files outside `in/` that have one of user 3's values, also once they are unpacked."""

    def content(path):
        if path.suffix == ".parquet":
            return str(pq.read_table(path).to_pylist()).encode()
        return gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()

    files = (path for path in Path(folder).rglob("*") if path.is_file() and path.parts[0] != "in")
    values = NAME.encode(), str(NUMBER).encode()
    return {path.resolve() for path in files if any(value in content(path) for value in values)}


def told(where="user = 3"):
    """Deletes, and returns the kinds of leftovers. Each file that holds a value must be in one."""
    summary = run_delete(Job.of({"output": "ds", "where": where})).summary()
    named = [Path(each["file"]).resolve() for each in summary["may_remain_in"]]
    assert [path for path in holders() if not any(map(path.is_relative_to, named))] == []
    assert all(path.name in " ".join(summary["warnings"]) for path in named[:1])
    return {each["kind"] for each in summary["may_remain_in"]}


def stop_before_commit(step):
    if step.func.__name__ == "commit_step":
        raise Died
    return step()


@pytest.mark.parametrize(
    "options", [{}, {"compression": "gzip"}, {"to": "parquet"}], ids=["plain", "gzip", "parquet"]
)
def test_nothing_is_left_in_shards_statistics_or_a_stopped_jobs_staging(options):
    steps.write(PEOPLE, "ds", num_shards=2, **options)
    tfshard.delete("ds", "user = 1")
    with pytest.raises(Died):
        again = parquet(Path("in/a.parquet"), PEOPLE)
        steps.convert(again, "ds", stop_before_commit, append=True, **options)
    places = {path.relative_to(Path("ds").resolve()).parts[0] for path in holders()}
    assert places > {"_manifest.json", "_statistics", "_staging"}
    assert told() == set() and holders() == set()


def test_staging_is_told_of_when_no_commit_clears_it():
    steps.write(PEOPLE, "ds")
    tfshard.delete("ds", "user = 3")
    with pytest.raises(Died):
        again = parquet(Path("in/a.parquet"), PEOPLE)
        steps.convert(again, "ds", stop_before_commit, overwrite=True, forget_deletes=True)
    assert holders() and told() == {"staging"}
    shutil.rmtree("ds/_staging")
    assert told() == set()


def test_bad_rows_are_told_of_until_their_file_is_emptied(caplog):
    source = text_file(Path("in/a.csv"), f"user,name\n1,a\n3,{NAME}\n3,{NAME},extra\n")
    steps.convert(source, "ds", max_bad_rows=1)
    (file,) = Path("ds/_bad_rows").iterdir()
    tfshard.delete("ds", "user = 3")
    assert file.name in caplog.text and told() == {"bad_rows"}
    file.unlink()
    assert "put an empty file there" in verify("ds").problems[0]
    file.touch()
    assert told() == set() and verify("ds").problems == []


def test_a_warning_that_quotes_a_value_is_dropped():
    lines = "".join(f"{i + 4},{i},0.1\n" for i in range(300))
    steps.convert(text_file(Path("in/a.csv"), f"user,age,x\n{lines}3,{NAME},0.1\n"), "ds")
    assert Path("ds/_manifest.json").resolve() in holders()
    assert told() == set()
    manifest = manifest_of("ds")
    earlier, own = manifest.warnings
    assert manifest.earlier_warnings == 1 and "float32" in earlier and "dropped 1 warning" in own


def test_a_later_warning_about_a_row_that_is_left_out_is_told_of_and_dropped():
    text_file(Path("in/a.csv"), "user\n1\n3\n")
    steps.convert("in", "ds")
    assert told() == set()
    text_file(Path("in/b.csv"), "user,age\n" + "1,5\n" * 300 + f"3,{NAME}\n")
    steps.convert("in", "ds", append=True)
    assert holders() and "Run the same tfshard delete again" in manifest_of("ds").warnings[-1]
    assert told() == set()
    after = manifest_of("ds")
    assert after.deleted == ("user = 3",) and "delete again" not in " ".join(after.warnings)
    assert tfshard.delete("ds", "user = 3") == after


@pytest.mark.parametrize(
    ("where", "kinds"),
    [(f"name IN ('{NAME}', 'nobody')", {"condition"}), ("day = '2026-01-03'", set())],
    ids=["text", "date"],
)
def test_a_condition_that_spells_out_a_text_is_told_of(where, kinds):
    steps.convert(text_file(Path("in/a.csv"), f"name,day\n{NAME},2026-01-03\nb,2026-01-04\n"), "ds")
    assert told(where) == kinds


def test_a_shard_that_may_not_be_removed_is_told_of_until_a_rerun_removes_it():
    steps.write(PEOPLE, "ds")
    old = manifest_of("ds").shards[0].path

    def refuse(operation, perform):
        if operation.name == "unlink" and os.path.basename(operation.target) == old:
            raise PermissionError(errno.EACCES, "refused")
        return perform()

    with intercepted(refuse):
        assert told() == {"unlisted", "staging"} and holders()
    assert told() == set()


def test_files_that_the_manifest_does_not_list_are_told_of_and_kept():
    steps.write(PEOPLE, "ds")
    shutil.copy(Path("ds", manifest_of("ds").shards[0].path), "ds/copy.tfrecord")
    text_file(Path("ds/notes/report.html"), NAME)
    assert told() == {"unlisted"} and len(holders()) == 2


@pytest.mark.parametrize("linked", ["train-*", "_statistics"])
def test_what_lies_beyond_a_link_is_told_of_and_kept(linked):
    steps.write(PEOPLE, "ds")
    tfshard.delete("ds", "user = 1")
    (path,) = Path("ds").glob(linked)
    path.symlink_to(path.rename("elsewhere").resolve())
    assert len(told()) == 1 and len(holders()) == 1


def test_the_list_of_small_files_is_told_of():
    for label, name in (("cat", "a"), ("me", NAME)):
        text_file(Path(f"in/{label}/{name}.jpg"), name)
    steps.convert("in", "ds", label_from_folder=True)
    assert told("label = 'me'") == {"input_paths"} and len(holders()) == 1


@pytest.mark.parametrize(
    ("path", "where", "kinds"),
    [
        ("user=3/a.csv", "user = 3", {"input_paths"}),
        ("user=3/ann.csv", "name = 'ann'", {"input_paths", "condition"}),
        ("user=3/a.csv", "name = 'ann'", {"condition"}),
    ],
)
def test_a_list_of_tables_is_told_of_if_a_path_has_what_is_tested(path, where, kinds):
    text_file(Path("in", path), "name,x\nann,1\nbob,2\n")
    steps.convert("in", "ds")
    assert told(where) == kinds


def test_a_warning_that_names_a_small_file_is_told_of():
    text_file(Path("in/a.jpg"), "other")
    steps.convert("in", "ds")
    file = text_file(Path(f"in/{NAME}.jpg"), "me")
    steps.convert("in", "ds", append=True)
    file.write_text("me again")
    steps.convert(["ds", "in"], "ds", overwrite=True)  # which warns that the file has changed
    assert Path("ds/_manifest.json").resolve() in holders()
    assert told("bytes <> 'other'") == {"input_paths"}


@pytest.mark.full
@pytest.mark.parametrize("place", ["gs", "s3"])
def test_a_bucket_keeps_only_the_new_files(place):
    from support.stores import direct_bucket

    bucket = direct_bucket(place)
    url, access = f"{bucket.url}/ds", {"storage_options": bucket.options}
    steps.write(PEOPLE, url, num_shards=2, **access)
    assert run_delete(Job.of({"output": url, "where": "user = 3", **access})).leftovers == []
    manifest, store = tfshard.compact(url, **access), Store(bucket.options)
    files = {file.url.removeprefix(f"{url}/"): store.read_bytes(file) for file in store.walk(url)}
    assert files.keys() == {"_manifest.json", *referenced(manifest)} and len(manifest.shards) == 1
    assert not any(NAME.encode() in content for content in files.values())
    assert tfshard.open(url, **access).to_arrow()["user"].to_pylist() == [1, 2, 4]


def test_a_list_that_cannot_be_read_does_not_fail_the_delete():
    steps.write(PEOPLE, "ds")
    shutil.rmtree("ds/_inputs")
    assert told() == {"unchecked"} and len(tfshard.open("ds")) == 3
