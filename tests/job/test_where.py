"""--where in whole jobs: every input and route keeps just the rows that meet it."""

import json

import apache_beam as beam
import pyarrow as pa
import pyarrow.csv
import pyarrow.feather
import pyarrow.orc
import pytest
from apache_beam.testing.util import assert_that, equal_to

import tfshard
from support import steps
from support.jobs import (
    columns,
    manifest_of,
    parquet,
    shard_bytes,
    small_pieces,
    table,
    text_file,
)
from support.routes import blobs, small_files, unindexed, watched_routes
from tfshard.checks.verify import verify
from tfshard.errors import DataError, UsageError
from tfshard.job.routes import Foresight
from tfshard.sources import small_files as small_files_source
from tfshard.sources.csv.source import CsvSource
from tfshard.transforms import ReadTables

WHERE = "(id BETWEEN 20 AND 39 OR id >= 290) AND id NOT IN (25, 295)"
IDS = [id for id in (*range(20, 40), *range(290, 300)) if id not in (25, 295)]
WRITERS = {
    "parquet": lambda data, path: parquet(path, data, row_group_size=30),
    "csv": pyarrow.csv.write_csv,
    "arrow": pyarrow.feather.write_feather,
    "orc": pyarrow.orc.write_table,
    "jsonl": lambda data, path: path.write_text("\n".join(map(json.dumps, data.to_pylist()))),
    "tfrecord": lambda data, path: unindexed(path, data),
}


def written(folder, kind="parquet", data=None):
    WRITERS[kind](table(300) if data is None else data, path := folder / f"in.{kind}")
    return path


def same(batch):
    return batch


@pytest.mark.parametrize("kind", WRITERS)
def test_every_format_is_filtered_also_by_a_column_that_is_left_out(tmp_path, kind, monkeypatch):
    small_pieces(monkeypatch)
    path = written(tmp_path, kind, pa.table({"id": range(300), "twice": range(0, 600, 2)}))
    steps.convert(path, tmp_path / "all", where=WHERE)
    assert columns(tmp_path / "all") == {"id": IDS, "twice": [2 * id for id in IDS]}
    steps.convert(path, tmp_path / "one", where=WHERE, columns=["twice"])
    assert columns(tmp_path / "one") == {"twice": [2 * id for id in IDS]}


@pytest.mark.parametrize("kind", WRITERS)
@pytest.mark.parametrize("options", [{}, {"columns": ["id"]}])
def test_a_misspelt_column_is_refused_with_the_nearest_name(tmp_path, kind, options):
    with pytest.raises(UsageError, match=r'column "Txet", which .* lacks. Did you mean "text"\?'):
        steps.convert(written(tmp_path, kind), tmp_path / "out", where="Txet = 'x'", **options)
    assert not (tmp_path / "out").exists()


def test_a_csv_is_not_surveyed_before_its_header_is_checked(tmp_path, monkeypatch):
    monkeypatch.setattr(CsvSource, "survey", None)
    with pytest.raises(UsageError, match=r"which .*in\.csv lacks.*single quotes: 'DE'"):
        steps.convert(written(tmp_path, "csv"), tmp_path / "out", where='text = "DE"')


@pytest.mark.parametrize(
    "options",
    [
        {"num_shards": 3},
        {"one_pass": True},
        {"shuffle": True},
        {"split": {"a": 0.5, "b": 0.5}, "split_key": ["id"]},
        {"to": "parquet"},
        {"transform": same},
        {"transform": same, "one_pass": True},
    ],
    ids=",".join,
)
def test_other_options_see_only_the_matching_rows(tmp_path, options, monkeypatch):
    small_pieces(monkeypatch)
    steps.convert(written(tmp_path, "csv"), tmp_path / "out", where=WHERE, **options)
    shards = manifest_of(tmp_path / "out").shards
    assert sum(shard.records for shard in shards) == len(IDS)
    if "num_shards" in options:
        assert sorted(shard.records for shard in shards) == [9, 9, 10]
    if "to" not in options:
        found = [id for s in {s.split for s in shards} for id in columns(tmp_path / "out", s)["id"]]
        assert sorted(found) == IDS


def test_data_from_memory_is_filtered_on_its_direct_route(tmp_path):
    with watched_routes() as routes:
        steps.write(table(300), tmp_path / "out", where=WHERE, num_shards=2)
    assert routes == [Foresight.SIZING_PASS]
    assert columns(tmp_path / "out")["id"] == IDS


def test_tiny_files_that_are_joined_give_the_statistics_of_their_matching_rows(tmp_path):
    for at in range(30):
        written(text_file(tmp_path / f"in/{at}/_", "").parent, "arrow", table(10, 10 * at))
    steps.convert(tmp_path / "in", tmp_path / "out", where=WHERE)
    assert columns(tmp_path / "out")["id"] == IDS
    found = manifest_of(tmp_path / "out").statistics["train"]["id"]
    assert (found.count, found.mean) == (len(IDS), pytest.approx(sum(IDS) / len(IDS)))


def test_records_keep_their_bytes_and_a_dataset_is_filtered_in_place(tmp_path):
    path = written(tmp_path, "tfrecord")
    steps.convert(path, out := tmp_path / "out", num_shards=2)
    steps.convert(out, out, where=WHERE, overwrite=True)
    wanted = unindexed(tmp_path / "wanted.tfrecord", table(300).take(IDS)).read_bytes()
    assert shard_bytes(out, manifest_of(out)) == [wanted]
    assert steps.convert(path, out, append=True).unchanged
    with pytest.raises(UsageError, match="--record raw does not read"):
        steps.convert(path, tmp_path / "raw", where=WHERE, record="raw")


def test_small_files_that_fail_by_name_are_not_read(tmp_path, monkeypatch):
    folder, read = small_files(tmp_path / "in", blobs([10] * 120)), []
    original = small_files_source.read_contents
    spy = lambda files, store: read.extend(files.names) or original(files, store)  # noqa: E731
    monkeypatch.setattr(small_files_source, "read_contents", spy)
    steps.convert(folder, tmp_path / "out", where="label = 'class2'", label_from_folder=True)
    assert (
        columns(tmp_path / "out")["path"] == read == [f"class2/{n}.flac" for n in range(100, 120)]
    )
    steps.convert(folder, tmp_path / "none", where="path = 'nothing'")
    assert columns(tmp_path / "none") == {"path": [], "bytes": []}


@pytest.mark.parametrize("options", [{}, {"columns": ["path"]}])
def test_a_condition_on_the_bytes_of_small_files_sees_them(tmp_path, options):
    for name in "abc":
        text_file(tmp_path / f"in/{name}.flac", name)
    steps.convert(tmp_path / "in", tmp_path / "out", where="bytes > 'a'", **options)
    assert columns(tmp_path / "out")["path"] == ["b.flac", "c.flac"]


def test_a_zipped_table_stays_in_line_and_may_be_tested(tmp_path):
    labels = parquet(tmp_path / "y.parquet", {"y": range(1000, 1300)}, row_group_size=7)
    steps.convert(written(tmp_path), tmp_path / "out", zip=[labels], where="id > 200 AND y < 1203")
    found = columns(tmp_path / "out")
    assert (found["id"], found["y"]) == ([201, 202], [1201, 1202])


@pytest.mark.parametrize("options", [{}, {"transform": same}])
def test_the_files_of_other_rows_are_not_embedded(tmp_path, options):
    kept = [3, 700, 701, 1999]  # in several slices
    for id in kept:
        text_file(tmp_path / f"{id}.txt", f"file {id}")
    data = pa.table({"id": range(2000), "file": [f"{id}.txt" for id in range(2000)]})
    where = f"id IN {tuple(kept[:3])} OR file = '1999.txt'"
    path = written(tmp_path, "csv", data)
    steps.convert(path, tmp_path / "out", where=where, embed=["file"], **options)
    assert columns(tmp_path / "out") == {"id": kept, "file": [b"file %d" % id for id in kept]}


def test_numbers_that_are_read_as_text_get_advice_that_keeps_their_order(tmp_path):
    path = written(tmp_path, "csv", pa.table({"n": ["3", "10", "x"]}))
    with pytest.raises(UsageError, match=r"as text, '10' is less than '9'.* with --schema"):
        steps.convert(path, tmp_path / "out", where="n > 4")
    schema = text_file(tmp_path / "s.yaml", "features:\n- {name: n, type: int64}\n")
    steps.convert(path, tmp_path / "out", where="n > 4", schema=schema, max_bad_rows=1)
    assert columns(tmp_path / "out") == {"n": [10]}


def test_a_bad_value_counts_only_if_its_row_may_match(tmp_path):
    schema = text_file(
        tmp_path / "s.yaml", "features:\n- {name: a, type: int64}\n- {name: b, type: int64}\n"
    )
    path = text_file(tmp_path / "in.csv", "a,b\n1,1\nx,2\nx,1\n4,x\nx,x\n6,2,7\n7,1\n")
    steps.convert(path, out := tmp_path / "out", where="b = 1", schema=schema, max_bad_rows=4)
    assert columns(out)["a"] == [1, 7]
    lines = (out / manifest_of(out).bad_rows.files[0]).read_text().splitlines()
    assert [json.loads(line)["place"] for line in lines] == [f"line {n}" for n in (4, 5, 6, 7)]


def test_many_values_that_do_not_widen_in_other_rows_spoil_no_matching_row(tmp_path):
    parquet(tmp_path / "in/a.parquet", {"k": [0, 1, 0, 1], "n": [-1, 5, -2, 6]})
    parquet(tmp_path / "in/b.parquet", {"k": [1], "n": pa.array([7], pa.uint64())})
    steps.convert(tmp_path / "in", tmp_path / "out", where="k = 1")
    assert columns(tmp_path / "out")["n"] == [5, 6, 7]
    with pytest.raises(DataError, match=r'a\.parquet, row 1, column "n"'):
        steps.convert(tmp_path / "in", tmp_path / "other", where="k = 0")


@pytest.mark.parametrize("kind", ["parquet", "csv", "tfrecord"])
@pytest.mark.parametrize(
    "options", [{}, {"num_shards": 2}, {"one_pass": True}, {"transform": same}]
)
def test_no_match_gives_an_empty_dataset_and_a_warning(tmp_path, kind, options):
    steps.convert(written(tmp_path, kind), out := tmp_path / "out", where="id < 0", **options)
    assert columns(out) == {"id": [], "text": []}
    assert manifest_of(out).warnings == ('--where "id < 0" left no record to write.',)
    assert not verify(str(out)).problems


@pytest.mark.parametrize("kind", ["parquet", "csv", "tfrecord"])
def test_a_schema_file_renames_after_the_condition(tmp_path, kind):
    schema = text_file(tmp_path / "s.yaml", "features:\n- {name: words, source: text}\n")
    steps.convert(written(tmp_path, kind), tmp_path / "out", where="id = 1", schema=schema)
    assert columns(tmp_path / "out") == {"words": ["x" * 7]}


def test_a_column_that_an_appended_file_lacks_is_null(tmp_path):
    steps.convert(text_file(tmp_path / "a.csv", "id,n\n1,1\n2,\n"), out := tmp_path / "out")
    steps.convert(text_file(tmp_path / "b.csv", "id\n3\n"), out, where="n IS NULL", append=True)
    steps.convert(text_file(tmp_path / "c.csv", "id\n4\n"), out, where="n = 1", append=True)
    assert columns(out)["id"] == [1, 2, 3]


def test_an_append_with_another_condition_says_what_it_does_not_read(tmp_path):
    path, out = written(tmp_path), tmp_path / "out"
    steps.convert(path, out, where="id < 3")
    assert steps.convert(path, out, where="id < 3", append=True).notes == []
    state = steps.convert(path, out, where="id < 9", append=True)
    assert state.unchanged and "has seen are not read again" in state.notes[0]
    steps.convert(parquet(tmp_path / "new.parquet", table(1, 500)), out, append=True)
    assert "with --where id < 3, and these without --where" in manifest_of(out).warnings[0]
    assert columns(out)["id"] == [0, 1, 2, 500]


def test_read_tables_takes_it(tmp_path):
    with beam.Pipeline("FnApiRunner") as pipeline:
        batches = pipeline | ReadTables(written(tmp_path, "csv"), where=WHERE, columns=["id"])
        assert_that(batches | beam.FlatMap(lambda batch: batch["id"].to_pylist()), equal_to(IDS))


def test_a_dry_run_estimates_the_matching_rows_wherever_they_lie(tmp_path, monkeypatch):
    for part in range(10):
        parquet(tmp_path / f"in/{part}.parquet", {"id": range(part * 1000, (part + 1) * 1000)})
    small_pieces(monkeypatch)
    assert tfshard.preview(tmp_path / "in", where="id >= 8500").rows == 1500
