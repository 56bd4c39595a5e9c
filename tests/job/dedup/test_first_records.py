import json
import sqlite3
from contextlib import closing
from pathlib import Path

import apache_beam as beam
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import tfshard
from support import steps
from support.duplicates import firsts, keyed, small_search
from support.jobs import (
    by_split,
    cli,
    columns,
    files_in,
    manifest_of,
    parquet,
    shard_bytes,
    text_file,
)
from support.syncs import assert_sound
from tfshard import DataError, UsageError
from tfshard.errors import GateError, StorageError
from tfshard.pipelines.job import Job
from tfshard.pipelines.launch import run_convert
from tfshard.transforms import WriteDataset

KEYS = np.random.default_rng(0).integers(0, 90, 200).tolist()
NAN = float("nan")


@pytest.fixture(autouse=True)
def in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def all_ids(folder):
    return sorted(id for ids in by_split(folder).values() for id in ids)


@pytest.mark.parametrize("keys", [KEYS, [7] * 200, list(range(200))], ids=["some", "all", "none"])
@pytest.mark.parametrize(
    "options",
    [
        {"shard_size": "2KB"},
        {"num_shards": 3, "compression": "gzip"},
        {"split": "train=0.6,test=0.4", "split_key": "id"},
        {"pack": "tokens=7"},
    ],
    ids=str,
)
def test_the_shards_are_those_of_an_input_without_its_duplicates(
    tmp_path, monkeypatch, keys, options
):
    small_search(monkeypatch)
    source = keyed("in.parquet", keys)
    steps.convert(source, "out", dedup="key", **options)
    clean = parquet(tmp_path / "clean.parquet", pq.read_table(source).take(firsts(keys)))
    steps.convert(clean, "clean", **options)
    ours, theirs = manifest_of("out"), manifest_of("clean")
    assert shard_bytes("out", ours) == shard_bytes("clean", theirs)
    assert ours.commits[-1].duplicates == len(keys) - len(set(keys))
    assert_sound("out")


@pytest.mark.parametrize("bucket_bytes", [1500, 1 << 20])
def test_a_shuffle_keeps_its_order_of_the_first_records(monkeypatch, bucket_bytes):
    small_search(monkeypatch)
    monkeypatch.setattr("tfshard.writer.shuffle.BUCKET_BYTES", bucket_bytes)
    options = {"shuffle": True, "split": "train=0.6,test=0.4"}
    steps.convert(keyed("in.parquet", KEYS), "out", dedup="key", **options)
    steps.convert("in.parquet", "all", **options)
    kept = set(firsts(KEYS))
    expected = {split: [id for id in ids if id in kept] for split, ids in by_split("all").items()}
    assert by_split("out") == expected
    assert_sound("out")


def test_a_split_of_only_duplicates_does_not_appear(tmp_path):
    text_file(tmp_path / "in.csv", "key,part\n1,b\n1,a\n2,b\n")
    steps.convert("in.csv", "out", dedup="key", split_column="part")
    assert by_split("out", "key") == {"b": [1, 2]}


@pytest.mark.parametrize("options", [{}, {"columns": "id"}], ids=["held", "left out"])
@pytest.mark.parametrize(
    ("keys", "kept"),
    [
        (["", None, "", None, "a"], [0, 1, 4]),
        ([0.0, -0.0, NAN, -NAN, None, 1.5], [0, 2, 4, 5]),
        ([[1, 2], [], None, [1, 2], [1], [], [1, None]], [0, 1, 2, 4, 6]),
        ([{"a": "a", "b": "bc"}, {"a": "ab", "b": "c"}, {"a": "a", "b": "bc"}], [0, 1]),
        (pa.array(["x", "y", "x"]).dictionary_encode(), [0, 1]),
        (
            pa.FixedShapeTensorArray.from_numpy_ndarray(np.eye(2)[[[0, 1], [1, 0], [0, 1]], :]),
            [0, 1],
        ),
        (pa.nulls(3), [0]),
    ],
    ids=["text", "float", "list", "struct", "dictionary", "tensor", "null"],
)
def test_any_type_is_a_key_in_a_conversion_and_an_append(keys, kept, options):
    steps.convert(keyed("a.parquet", keys), "out", dedup="key", **options)
    steps.convert(keyed("b.parquet", keys, 100), "out", dedup="key", append=True, **options)
    assert columns("out")["id"] == kept
    assert manifest_of("out").commits[-1].duplicates == len(keys)


@pytest.mark.parametrize("options", [{"dedup": "key"}, {"dedup": "key", "columns": "id"}])
def test_dropping_rows_without_a_key_is_warned_of(options):
    for nulls in (1, 2):
        steps.convert(keyed("in.parquet", ["a", "a", *[None] * nulls]), f"out{nulls}", **options)
        warnings = manifest_of(f"out{nulls}").warnings
        assert any("null for the key" in each for each in warnings) == (nulls > 1)


CLOSE = [0.1, 0.1 + 1e-12, 2.0**24, 2.0**24 + 1]  # float32 has only two values for these


def close_keys(name, keys, start=0):
    rows = [{"id": at, "key": key} for at, key in enumerate(keys, start)]
    if name.endswith(".csv"):
        return text_file(Path(name), "id,key\n" + "".join("{id},{key}\n".format(**r) for r in rows))
    if name.endswith(".jsonl"):
        return text_file(Path(name), "".join(json.dumps(row) + "\n" for row in rows))
    return keyed(name, keys, start)


@pytest.mark.parametrize(
    ("suffix", "keys", "options"),
    [
        ("csv", CLOSE, {}),
        ("csv", CLOSE, {"schema": "schema.yaml"}),
        ("jsonl", [[key] for key in CLOSE], {}),
        ("parquet", [{"x": key} for key in CLOSE], {}),
        ("parquet", [np.array([key]) for key in CLOSE], {"tensor": "key"}),
        ("parquet", CLOSE, {"lossless": True}),
    ],
)
def test_keys_that_float32_would_make_equal_stay_apart(suffix, keys, options):
    text_file(Path("schema.yaml"), "features:\n- {name: id}\n- {name: key, type: float32}\n")
    steps.convert(close_keys(f"a.{suffix}", keys[:3] * 2), "out", dedup="key", **options)
    steps.convert(close_keys(f"b.{suffix}", keys, 10), "out", dedup="key", append=True, **options)
    assert columns("out")["id"] == [0, 1, 2, 13]


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_an_append_that_can_only_compare_rounded_keys_says_so(suffix):
    steps.convert(keyed("a.parquet", pa.array([0.1], pa.float32())), "out", dedup="key")
    assert not manifest_of("out").keys
    steps.convert(close_keys(f"b.{suffix}", CLOSE, 10), "out", dedup="key", append=True)
    assert columns("out")["id"] == [0, 12]
    assert any('compared "key" as rounded' in each for each in manifest_of("out").warnings)


def test_several_columns_make_one_key(tmp_path):
    data = {"a": ["a", "ab", "a", "a"], "b": ["bc", "c", "bc", "x"], "id": range(4)}
    steps.convert(parquet(tmp_path / "in.parquet", data), "out", dedup="a,b", labels="a")
    assert columns("out")["id"] == [0, 1, 3]


def test_a_schema_file_may_rename_the_key_or_leave_it_out(tmp_path):
    keyed("in.parquet", KEYS)
    for name, entry in ("k", "  - {name: k, source: key}\n"), ("key", ""):
        schema = text_file(tmp_path / "schema.yaml", "features:\n  - {name: id}\n" + entry)
        steps.convert("in.parquet", name, dedup=name, schema=str(schema))
        assert columns(name)["id"] == firsts(KEYS)
        assert bool(manifest_of(name).keys) == (not entry)


def test_a_row_that_is_bad_or_filtered_out_claims_no_key(tmp_path):
    text_file(tmp_path / "in.csv", "id,key,n\n0,a,x\n1,a,0\n2,a,1\n3,a,1\n")
    entries = "features:\n  - {name: id}\n  - {name: key}\n  - {name: n, type: int64}\n"
    schema = str(text_file(tmp_path / "schema.yaml", entries))
    steps.convert("in.csv", "out", dedup="key", schema=schema, max_bad_rows=1, where="id <> 1")
    assert columns("out")["id"] == [2]
    assert manifest_of("out").commits[-1].duplicates == 1


def halved(batch):
    ids = batch["id"].to_numpy().repeat(2)
    return pa.table({"id": ids, "half": ids // 2, "x": ids / 7})


def test_a_transform_gives_the_key_and_no_worker_count_changes_a_byte(monkeypatch):
    small_search(monkeypatch)
    keyed("in.parquet", KEYS)
    options = {"dedup": "half", "transform": halved, "split": "train=0.5,test=0.5"}
    steps.convert("in.parquet", "steps", **options)
    outcome = run_convert(
        Job.of(options | {"inputs": "in.parquet", "output": "beam", "workers": 3})
    )
    assert all_ids("steps") == list(range(0, 200, 2))
    assert files_in("beam") == files_in("steps")
    assert outcome.counters["duplicates"] == 300


def test_a_missing_key_is_refused_with_advice(tmp_path):
    keyed("in/a.parquet", KEYS)
    with pytest.raises(UsageError, match='--dedup: there is no column "kye". Did you mean "key"'):
        steps.convert("in", "out", dedup="kye")
    with pytest.raises(UsageError, match='lacks "key". Let it return that column too'):
        steps.convert("in", "out", dedup="key", transform=halved)
    parquet(tmp_path / "in/b.parquet", {"id": [1]})
    with pytest.raises(DataError, match='b.parquet has no column "key", by which --dedup'):
        steps.convert("in", "out", dedup="key", append=True)


def test_tfrecords_keep_their_bytes(monkeypatch):
    small_search(monkeypatch)
    steps.convert(keyed("in.parquet", KEYS), "all")
    steps.convert("in.parquet", "direct", dedup="key")
    steps.convert("all", "out", dedup="key")
    steps.convert(["out", "all"], "raw", dedup="record", record="raw")
    assert shard_bytes("out", manifest_of("out")) == shard_bytes("direct", manifest_of("direct"))
    assert manifest_of("raw").records == len(KEYS)
    assert_sound("out")


def test_the_gate_judges_the_records_that_are_kept(monkeypatch):
    small_search(monkeypatch)
    steps.convert(keyed("in.parquet", [*range(60), *range(20)]), "out", dedup="key")
    expect = {"max_records": 60, "max_drift": 0.5, "features": {"id": {"max": 59}}}
    steps.convert("in.parquet", "out", dedup="key", overwrite=True, num_shards=2, expect=expect)
    with pytest.raises(GateError, match="found 60 new records"):
        steps.convert("in.parquet", "other", dedup="key", expect={"min_records": 61})


def test_rows_from_memory_a_database_and_a_pcollection():
    rows = [{"id": at, "key": key} for at, key in enumerate(KEYS)]
    steps.write(rows, "memory", dedup="key")
    with closing(sqlite3.connect("in.db")) as database, database:
        database.execute("create table t (id integer, key integer)")
        database.executemany("insert into t values (:id, :key)", rows)
    steps.convert("in.db", "sql", table="t", dedup="key")
    assert columns("memory")["id"] == columns("sql")["id"] == firsts(KEYS)
    with beam.Pipeline("FnApiRunner") as pipeline:
        pipeline | beam.Create(rows) | WriteDataset("beam", dedup="key")
    assert sorted(columns("beam")["key"]) == sorted(set(KEYS))


def test_an_input_without_rows():
    keyed("in.parquet", KEYS)
    assert tfshard.convert("in.parquet", "out", dedup="key", where="id < 0").records == 0
    assert tfshard.convert("in.parquet", "out", dedup="key", where="id < 0").records == 0


def test_the_commands_report_the_duplicates(tmp_path):
    keyed("in.parquet", [1, 2, 1, 1])
    text_file(tmp_path / "job.yaml", "inputs: in.parquet\noutput: out\ndedup: [key]\n")
    assert "dropped 2 duplicates" in cli("run", "job.yaml").stdout
    assert "duplicates" in cli("info", "out").stdout
    summary = json.loads(cli("convert", "in.parquet", "-o", "b", "--dedup", "key", "--json").stdout)
    assert summary["changes"]["duplicates"] == 2


def damage_keys(results):
    """Flips a bit in the first key that an encoding step has staged."""
    (_, (_, run)) = results[1].value
    (path,) = Path("out/_staging").glob(f"*/{run.name}")
    data = bytearray(path.read_bytes())
    data[run.asides[0].start] ^= 1
    path.write_bytes(data)


def test_damaged_staged_keys_stop_the_job_and_a_rerun_stages_them_again():
    def run(step):
        results = step()
        if step.func.__name__ == "encode_step":
            damage_keys(results)
        return results

    with pytest.raises(StorageError, match="this staging file is damaged"):
        steps.convert(keyed("in.parquet", KEYS), "out", run=run, dedup="key")
    steps.convert("in.parquet", "out", dedup="key")
    assert columns("out")["id"] == firsts(KEYS)


def test_a_preview_checks_the_key_and_counts_its_room():
    keyed("in.parquet", KEYS)
    with pytest.raises(UsageError, match='--dedup: there is no column "kye"'):
        tfshard.preview("in.parquet", dedup="kye")
    staged = {"compression": "gzip", "columns": "id,key"}
    plain, held = (tfshard.preview("in.parquet", dedup=key, **staged) for key in (None, "key"))
    assert held.room - plain.room == 20 * len(KEYS)
    assert "count the duplicates too" in held.warnings[-1]
    saved = tfshard.preview("in.parquet", dedup="tokens", **staged)
    assert saved.room - held.room == 16 * len(KEYS)
    steps.convert(keyed("old.parquet", range(50)), "out", **staged)
    appended = tfshard.preview("in.parquet", "out", dedup="key", append=True, **staged)
    assert appended.room - held.room == 20 * 50


def test_the_first_named_split_keeps_a_key_that_two_have():
    inputs = {"web": keyed("b.parquet", [3, 4]), "code": keyed("a.parquet", [1, 3, 1], 10)}
    steps.convert(inputs, "out", dedup="key")
    assert by_split("out") == {"web": [0, 1], "code": [10]}


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--dedup", "a", "--dedup", "b"], "Give it once, as in --dedup A,B."),
        (["--pack", "a=2", "--pack", "b=2"], "Give it once, as in --pack COLUMN=LENGTH."),
        (["--dedup", ""], "--dedup: expected column names"),
    ],
)
def test_a_flag_that_would_be_passed_over_is_refused(tmp_path, flags, message):
    source = text_file(tmp_path / "in.csv", "a,b\n1,1\n1,2\n2,1\n")
    done = cli("convert", source, "-o", tmp_path / "out", *flags)
    assert done.returncode == 2 and message in done.stderr
    assert not (tmp_path / "out").exists()
