"""Jobs that read a database, whatever its kind. SQLite stands for all."""

import json
import sqlite3
from contextlib import closing

import apache_beam as beam
import pyarrow as pa
import pytest
from apache_beam.runners.portability.fn_api_runner import FnApiRunner
from apache_beam.testing.util import assert_that, equal_to

import tfshard
from support import steps
from support.jobs import cli, columns, files_in, manifest_of, parquet, shard_bytes
from support.stores import bucket
from tfshard.errors import ConflictError, NotFoundError, StorageError, UsageError
from tfshard.job.queries import sampling, staging
from tfshard.sources.queries.sql import sqlite
from tfshard.transforms import ReadTables, WriteDataset, fetching, writing

ROWS = 3000
ALL = "SELECT * FROM t ORDER BY id"


def execute(path, sql, rows=None):
    with closing(sqlite3.connect(path)) as connection, connection:
        connection.executescript(sql) if rows is None else connection.executemany(sql, rows)


@pytest.fixture
def db(tmp_path):
    path = tmp_path / "shop.db"
    execute(path, "CREATE TABLE t (id INTEGER, day INTEGER, name TEXT)")
    execute(path, "INSERT INTO t VALUES (?, ?, ?)", [(i, i % 3, f"n{i}") for i in range(ROWS)])
    return path


@pytest.fixture
def reads(monkeypatch):
    """Notes each stream that is read, and gives its rows in many batches and files."""
    streams, read = [], type(sqlite.SOURCE).read

    def noting(self, stream, schema, request):
        streams.append(stream)
        for batch in read(self, stream, schema, request):
            yield from pa.table(batch).to_batches(100)

    monkeypatch.setattr(type(sqlite.SOURCE), "read", noting)
    monkeypatch.setattr(staging, "_LEAST_FILE_BYTES", 10_000)
    monkeypatch.setattr("tfshard.job.start.partition_bytes_for", lambda total: 20_000)
    return streams


@pytest.mark.parametrize(
    "options",
    [
        {"shard_size": "20kB"},
        {"num_shards": 4},
        {"shuffle": True, "split": "train=0.8,test=0.2", "shard_size": "20kB"},
        {"columns": "name,id", "where": "id >= 0"},
        {"columns": "name", "where": "day <> id AND day < 2", "shard_size": "10kB"},
        {"split": "a=0.7,b=0.3", "tensor": "id", "shard_size": "20kB"},
        {"split_column": "day", "shard_size": "20kB"},
    ],
)
def test_a_query_runs_once_and_gives_the_shards_of_its_rows(db, tmp_path, reads, options):
    rows = {"id": range(ROWS), "day": [i % 3 for i in range(ROWS)]}
    file = parquet(tmp_path / "t.parquet", rows | {"name": [f"n{i}" for i in range(ROWS)]})
    steps.convert(file, tmp_path / "file", **options)
    manifest = tfshard.convert(db, tmp_path / "out", query=ALL, **options)

    assert len(reads) == 1
    expected = shard_bytes(tmp_path / "file", manifest_of(tmp_path / "file"))
    assert shard_bytes(tmp_path / "out", manifest) == expected
    assert [(each.table, each.format) for each in manifest.inputs.snapshots] == [
        (str(db), "sqlite")
    ]
    assert not (tmp_path / "out/_staging").exists()


def test_a_rerun_on_an_unchanged_table_reads_nothing(db, tmp_path, reads):
    tfshard.convert(f"sqlite:///{db}", tmp_path / "out", table="t")
    before = files_in(tmp_path / "out")
    (tmp_path / "link").symlink_to(db)
    tfshard.convert(tmp_path / "link", tmp_path / "out", table="t")
    assert (len(reads), files_in(tmp_path / "out")) == (1, before)

    execute(db, "DELETE FROM t WHERE id > 1")
    with pytest.raises(ConflictError, match="--overwrite"):
        steps.convert(db, tmp_path / "out", table="t")
    assert len(reads) == 1
    steps.convert(db, tmp_path / "out", table="t", overwrite=True)
    assert columns(tmp_path / "out")["id"] == [0, 1]


def test_a_rerun_of_a_query_is_refused_unread_unless_it_overwrites(db, tmp_path, reads):
    steps.convert(db, tmp_path / "out", query=ALL)
    with pytest.raises(ConflictError, match="nothing tells whether these rows have changed"):
        steps.convert(db, tmp_path / "out", query=ALL)
    steps.convert(db, tmp_path / "out", query=ALL, overwrite=True)
    assert len(reads) == 2 and columns(tmp_path / "out")["id"] == list(range(ROWS))
    assert not manifest_of(tmp_path / "out").warnings


def test_an_append_takes_each_condition_once(db, tmp_path, reads):
    def append(where, **options):
        state = steps.convert(db, tmp_path / "out", query=ALL, where=where, append=True, **options)
        return columns(tmp_path / "out")["id"], state.notes

    assert append("id < 2") == ([0, 1], [])
    assert append("id = 5") == ([0, 1, 5], [])
    ids, [note] = append("id=5")
    assert (ids, len(reads)) == ([0, 1, 5], 2) and "already holds the rows" in note
    assert append("id = 5", allow_duplicates=True) == ([0, 1, 5, 5], [])
    assert len(manifest_of(tmp_path / "out").inputs.snapshots) == 3


def test_an_append_of_a_whole_query_again_is_refused(db, tmp_path):
    steps.convert(db, tmp_path / "out", query=ALL)
    with pytest.raises(ConflictError, match="already holds the rows .* --allow-duplicates"):
        steps.convert(db, tmp_path / "out", query=ALL, append=True)


def test_a_day_that_had_no_rows_yet_is_appended_later(db, tmp_path):
    for where in ("id = 1", "day = 7", "day = 7"):
        steps.convert(db, tmp_path / "out", query=ALL, where=where, append=True)
    execute(db, "UPDATE t SET day = 7 WHERE id = 9")
    steps.convert(db, tmp_path / "out", query=ALL, where="day = 7", append=True)
    assert columns(tmp_path / "out")["id"] == [1, 9]


@pytest.mark.parametrize("options", [{"query": ALL}, {"table": "t", "shuffle": True}])
def test_a_killed_tries_rows_are_never_reused(db, tmp_path, reads, monkeypatch, options):
    # As in BigQuery, whose streams may deal out one version's rows in another way each time.
    if "table" in options:
        monkeypatch.setattr(type(sqlite.SOURCE), "version", lambda self, request: "the same")
    with monkeypatch.context() as killed:
        killed.setattr("tfshard.writer.commit.Attempt.discard", lambda *_, **__: None)
        killed.setattr(writing, "commit_step", lambda *_: None)
        steps.convert(db, tmp_path / "out", **options)
    assert len(files_in(tmp_path / "out/_staging")) > 10

    execute(db, "UPDATE t SET name = 'm' || id")
    steps.convert(db, tmp_path / "out", **options)
    assert sorted(columns(tmp_path / "out")["name"]) == sorted(f"m{i}" for i in range(ROWS))
    assert not (tmp_path / "out/_staging").exists()


def test_steps_that_run_twice_give_each_row_once(db, tmp_path, reads):
    def twice(step):
        return [step(), step()][1]

    steps.convert(db, tmp_path / "out", twice, table="t", partition_by="id", shard_size="20kB")
    assert columns(tmp_path / "out")["id"] == list(range(ROWS))
    assert not (tmp_path / "out/_staging").exists()


@pytest.mark.parametrize("failing", [fetching.fetch_step, writing.commit_step])
def test_a_failure_leaves_the_old_dataset_and_nothing_else(db, tmp_path, reads, failing):
    def run(step):
        if step.func is failing:
            if failing is fetching.fetch_step:
                step()
            raise StorageError("lost")
        return step()

    steps.convert(db, tmp_path / "out", query=ALL, where="id < 5")
    before = files_in(tmp_path / "out")
    with pytest.raises(StorageError, match="lost"):
        steps.convert(db, tmp_path / "out", run, query=ALL, overwrite=True)
    assert files_in(tmp_path / "out") == before


@pytest.mark.parametrize("is_twin", [True, False])
def test_a_commit_during_the_fetch_ends_the_job_cleanly(db, tmp_path, is_twin):
    options = {"table": "t"} if is_twin else {"table": "t", "where": "id < 5"}

    def run(step):
        if step.func is fetching.fetch_step:
            steps.convert(db, tmp_path / "out", **options)
        return step()

    if is_twin:
        assert steps.convert(db, tmp_path / "out", run, table="t").unchanged
    else:
        with pytest.raises(ConflictError, match="another job changed this dataset"):
            steps.convert(db, tmp_path / "out", run, table="t")
    assert len(columns(tmp_path / "out")["id"]) == (ROWS if is_twin else 5)
    assert not (tmp_path / "out/_staging").exists()


@pytest.mark.parametrize(
    "options",
    [
        {"columns": "nmae"},
        {"where": "nmae = 'x'"},
        {"where": "nmae = 'x'", "columns": "id"},
        {"tensor": "nmae"},
        {"split": "a=0.5,b=0.5", "split_key": "nmae"},
    ],
)
def test_a_misspelt_column_is_an_error_before_any_row_is_read(db, tmp_path, reads, options):
    with pytest.raises(UsageError, match='column "nmae".* Did you mean "name"'):
        steps.convert(db, tmp_path / "out", table="t", **options)
    assert not reads and not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    "url", ["postgresql://me:12/hunter2@127.0.0.1:1/db", "adbc+none://Uid=me;Pwd=hunter2"]
)
def test_a_database_is_refused_as_the_output_without_its_password(db, url):
    with pytest.raises(UsageError, match="cannot be written to a database") as caught:
        tfshard.convert(db, url, table="t")
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize("input", ["jdbc:postgresql:db?password=hunter2", "password=hunter2"])
def test_a_connection_string_of_another_form_is_refused_without_its_password(tmp_path, input):
    with pytest.raises(UsageError, match="Write it as postgresql://") as caught:
        tfshard.convert(input, tmp_path / "out", table="t")
    assert "hunter2" not in str(caught.value)


def test_no_rows_give_a_dataset_with_columns(db, tmp_path):
    manifest = tfshard.convert(db, tmp_path / "out", table="t", where="id < 0")
    assert (manifest.records, manifest.schema.names) == (0, ["id", "day", "name"])


def test_a_file_is_zipped_beside_the_rows_and_a_transform_gets_both(db, tmp_path, reads):
    labels = parquet(tmp_path / "y.parquet", {"y": range(0, 2 * ROWS, 2)})
    options = {
        "zip": labels,
        "where": "y = 8 AND day = 1",
        "transform": lambda b: b.select(["name"]),
    }
    tfshard.convert(db, tmp_path / "out", query=ALL, **options)
    assert columns(tmp_path / "out") == {"name": ["n4"]}


@pytest.mark.full
def test_rows_are_staged_in_a_bucket(db, reads):
    with bucket("gs") as place:
        url, options = f"{place.url}/out", {"storage_options": place.options}
        tfshard.convert(db, url, table="t", partition_by="id", **options)
        assert tfshard.open(url, **options).to_arrow()["id"].to_pylist() == list(range(ROWS))


@pytest.mark.parametrize(
    ("inputs", "options", "message"),
    [
        (["{db}", "{db}"], {"table": "t"}, "must be its job's only input"),
        (["a.csv", "postgresql://u:hunter2@127.0.0.1:1/d"], {}, "must be its job's only input"),
        (["a.csv"], {"zip": "postgresql://u:hunter2@127.0.0.1:1/d"}, "--zip takes files"),
        (["mysql://u:hunter2@127.0.0.1:1/d"], {"table": "t"}, "adbc\\+DRIVER"),
        (["postgresql://u:hunter2@127.0.0.1:1/d", 3], {}, "expected one or more paths"),
        ([__file__], {"partition_by": "id"}, "--partition-by is for a database"),
        (["sqlite:///{db}"], {"format": "csv"}, "--format is for files"),
        (["sqlite://shop.db"], {"table": "t"}, "expected sqlite:///FILE"),
    ],
)
def test_wrong_usage_is_named_without_the_password(db, tmp_path, inputs, options, message):
    inputs = [each.format(db=db) if isinstance(each, str) else each for each in inputs]
    with pytest.raises(UsageError, match=message) as caught:
        tfshard.convert(inputs, tmp_path / "out", **options)
    assert "hunter2" not in str(caught.value)


def test_a_sqlite_url_is_relative_unless_it_has_a_fourth_slash(db, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert tfshard.preview("sqlite:///shop.db", table="t").rows == ROWS
    with pytest.raises(NotFoundError, match=f"as in sqlite:///{db}"):
        tfshard.preview(f"sqlite://{db}", table="t")


def test_data_in_memory_takes_no_table_options(tmp_path):
    with pytest.raises(UsageError, match="table= is not for data in memory"):
        tfshard.write([{"a": 1}], tmp_path / "out", table="t")
    with pytest.raises(UsageError, match="as_of= is not for data in memory"):
        WriteDataset(tmp_path / "out", as_of=3)


def test_a_dry_run_reads_a_sample_and_writes_nothing(db, tmp_path, monkeypatch):
    whole = tfshard.preview(db, tmp_path / "out", query=ALL, where="day = 0")
    manifest = tfshard.convert(db, tmp_path / "real", query=ALL, where="day = 0")
    assert (whole.rows, whole.splits["train"].bytes) == (1000, manifest.bytes)
    assert whole.room > manifest.bytes + 1000 * 16 and not whole.warnings

    monkeypatch.setattr(sampling, "SAMPLED_ROWS", 100)
    part = tfshard.preview(db, tmp_path / "out", query=ALL)
    assert part.sampled_rows == 100 and "first 100 rows only" in part.warnings[-1]
    assert "\nAt least 100 rows.\n" in str(part) and "\nAbout 1,000 rows.\n" in str(whole)
    assert not (tmp_path / "out").exists()


def test_the_schema_command_prints_a_file_that_the_job_takes(db, tmp_path):
    printed = cli("schema", db, "--query", "SELECT name, id FROM t")
    (tmp_path / "schema.yaml").write_text(printed.stdout)
    flags = ["--table", "t", "--schema", tmp_path / "schema.yaml", "--json"]
    done = cli("convert", db, "-o", tmp_path / "out", *flags)
    assert json.loads(done.stdout)["records"] == ROWS
    assert list(columns(tmp_path / "out")) == ["name", "id"]
    assert "Its tables are t." in cli("schema", db).stderr


def test_read_tables_gives_the_chosen_rows_and_columns(db):
    read = ReadTables(db, table="t", partition_by="id", where="day = 1 AND id < 9", columns="name")
    with beam.Pipeline(FnApiRunner()) as pipeline:
        rows = pipeline | read | beam.FlatMap(lambda batch: batch.to_pylist())
        assert_that(rows, equal_to([{"name": "n1"}, {"name": "n4"}, {"name": "n7"}]))
    with pytest.raises(UsageError, match="takes embed= for files"):
        ReadTables(db, table="t", embed="name")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["head", "postgresql://me:12/hunter2@127.0.0.1:1/d"], "is a database"),
        (["info", "adbc+x://Server=a;Pwd=hunter2"], "is a database"),
        (["convert", "jdbc:postgresql://h/d?password=hunter2", "-o=out"], "connection string"),
        (["convert", "postgresql:/me:hunter2@h/d", "-o=out"], "connection string"),
        (["convert", "a.csv", "-o", "host=h user=me password=hunter2"], "connection string"),
        (["run", "job.yaml", "--set", "postgresql://me:hunter2@h/d?a=b"], "NAME=VALUE"),
        (["run", "job.yaml", "--set", "db", "postgresql://me:hunter2@h/d"], "extra argument"),
    ],
)
def test_a_misplaced_address_is_not_shown(tmp_path, arguments, message):
    done = cli(*arguments, cwd=tmp_path)
    assert done.returncode == 2 and message in done.stderr
    assert "hunter2" not in done.stderr + done.stdout and not list(tmp_path.iterdir())


def test_a_mistyped_file_or_partition_column_is_named_in_a_dry_run(db, tmp_path):
    with pytest.raises(NotFoundError, match="shpo.db: no such file"):
        tfshard.preview(tmp_path / "shpo.db", table="t")
    with pytest.raises(UsageError, match='--partition-by names the column "idd"'):
        tfshard.preview(db, table="t", partition_by="idd")


def test_each_where_of_a_job_file_and_of_the_flags_must_hold(db, tmp_path):
    job = {"inputs": str(db), "output": str(tmp_path / "out"), "table": "t", "where": "day = 1"}
    (tmp_path / "job.yaml").write_text(json.dumps(job))
    cli("run", tmp_path / "job.yaml", "--where", "id < 5 OR id = 10", "--where", "id > 1")
    assert columns(tmp_path / "out")["id"] == [4, 10]
