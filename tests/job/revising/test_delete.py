"""A delete leaves the dataset that a conversion without those rows would, shard by shard."""

import datetime
import json
import shutil
from pathlib import Path

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import tfshard
from support import steps
from support.jobs import cli, columns, files_in, manifest_of, parquet, table
from support.revising_steps import delete
from tfshard.checks.verify import verify
from tfshard.format.manifest import encode_manifest
from tfshard.format.origins import new_origin, origins_of, recipe_of, span_records
from tfshard.format.ownership import referenced

KINDS = {
    "plain": {},
    "gzip": {"compression": "gzip"},
    "sequence": {"record": "sequence"},
    "parquet": {"to": "parquet"},
    "splits": {"split": "a=0.7,b=0.3", "split_key": "id"},
}


def rows(folder):
    manifest = manifest_of(folder)
    if manifest.format == "parquet":
        return [pq.read_table(f"{folder}/{s.path}").to_pylist() for s in manifest.shards]
    return [tfshard.open(f"{folder}/{s.path}").to_arrow().to_pylist() for s in manifest.shards]


def rounded(statistics):
    """A mean's last bits depend on how the records were grouped."""
    return json.loads(msgspec.json.encode(statistics), parse_float=lambda t: round(float(t), 6))


@pytest.mark.parametrize("kind", KINDS)
def test_the_other_records_stay_in_order_with_true_statistics(kind):
    data = table(100).append_column("maybe", [[None if i < 5 else [i / 4] for i in range(100)]])
    source, where = parquet(Path("in.parquet"), data), "id < 30 OR id = 99"
    steps.convert(source, "ds", num_shards=5, **KINDS[kind])
    steps.convert(source, "fresh", where=f"NOT ({where})", **KINDS[kind])
    before = manifest_of("ds")
    untouched = [
        shard
        for shard, own in zip(before.shards, rows("ds"), strict=True)
        if all(30 <= row["id"] < 99 for row in own)
    ]
    delete("ds", where)
    after = manifest_of("ds")

    assert [r for own in rows("ds") for r in own] == [r for own in rows("fresh") for r in own]
    assert rounded(after.statistics) == rounded(manifest_of("fresh").statistics)
    assert untouched and [shard for shard in after.shards if shard in before.shards] == untouched
    assert len(after.shards) < len(before.shards) and all(s.records for s in after.shards)
    assert [shard.path for shard in after.shards] == sorted(s.path for s in after.shards)
    assert files_in("ds").keys() == {"_manifest.json", *referenced(after)}
    assert after.shard_statistics.keys() == {shard.path for shard in after.shards}
    assert (verify("ds").problems, verify("ds").notes) == ([], [])
    assert (after.deleted, after.format_version, after.inputs) == ((where,), 2, before.inputs)
    assert (after.commits[-1].action, after.commits[-1].records_dropped) == ("delete", 31)
    assert after.earlier_warnings == len(after.warnings) == len(before.warnings)


def test_a_second_delete_measures_only_what_it_writes():
    steps.write(table(100), "ds", num_shards=4)
    delete("ds", "id = 0")
    before = manifest_of("ds").shard_statistics
    delete("ds", "id = 99")
    after = manifest_of("ds")
    assert len(after.shard_statistics.items() & before.items()) == 3
    figures = after.statistics["train"]["id"]
    assert (figures.min, figures.max, figures.count, figures.mean) == (1, 98, 98, 49.5)


def test_missing_statistics_files_do_no_harm():
    steps.write(table(100), "ds", num_shards=4)
    delete("ds", "id = 0")
    shutil.rmtree("ds/_statistics")
    assert verify("ds").problems == []
    delete("ds", "id = 99")
    assert manifest_of("ds").statistics["train"]["id"].count == 98


def test_each_span_loses_its_own_records():
    steps.write(table(100), "ds", num_shards=3)
    manifest = manifest_of("ds")
    spans = {"train": np.array([0, 10, 23, 0, 1, 60, 6, 0])}  # the first shard has 33 records
    origin = new_origin(recipe_of(manifest.options), None, np.ones(8, np.int64), spans, 3)
    with_spans = msgspec.structs.replace(manifest, origins=(origin,))
    Path("ds/_manifest.json").write_bytes(encode_manifest(with_spans))
    delete("ds", "id IN (0, 9, 10, 32, 33, 34, 65, 66, 99)")
    left = span_records(origins_of(manifest_of("ds")), "train")
    assert left.tolist() == [0, 8, 21, 0, 0, 57, 5, 0]


def test_a_dataset_of_the_first_release_keeps_a_span_for_each_commit():
    shutil.copytree(Path(__file__).parents[2] / "datasets/v1-plain", "ds")
    delete("ds", "id = 1")
    assert span_records(manifest_of("ds").origins, "train").tolist() == [2]


def test_unknown_origins_stay_unknown():
    steps.write(table(10), "ds")
    steps.convert("ds", "ds", overwrite=True, shuffle=True)
    delete("ds", "id = 1")
    assert origins_of(manifest_of("ds")) == () and len(tfshard.open("ds")) == 9


def test_a_condition_is_remembered_once_even_if_nothing_meets_it():
    steps.write(table(10), "ds")
    before = manifest_of("ds")
    assert not delete("ds", "id = 50").unchanged
    after, files = manifest_of("ds"), files_in("ds")
    assert (after.shards, after.statistics) == (before.shards, before.statistics)
    assert after.deleted == ("id = 50",)
    assert delete("ds", " (id=50)").unchanged and files_in("ds") == files


def test_the_first_conversion_no_longer_takes_the_dataset_for_its_result():
    steps.convert(parquet(Path("in.parquet"), table(10)), "ds")
    delete("ds", "id = 1")
    with pytest.raises(tfshard.ConflictError, match="other inputs or options"):
        steps.convert("in.parquet", "ds")


def test_deleting_every_record_leaves_a_dataset_that_takes_an_append():
    steps.write(table(10), "ds")
    delete("ds", "id < 10")
    assert len(tfshard.open("ds")) == 0 and manifest_of("ds").statistics == {}
    steps.write(table(2, 20), "ds", append=True)
    assert columns("ds")["id"] == [20, 21]


@pytest.mark.parametrize("to", ["tfrecord", "parquet"])
def test_a_feature_that_came_later_is_null_in_the_old_shards(to):
    steps.write({"id": [0, 1]}, "ds", to=to)
    steps.write({"id": [2, 3], "user": ["ann", "bob"]}, "ds", append=True, to=to)
    delete("ds", "user = 'ann' OR (user IS NULL AND id = 0)")
    assert [row["id"] for own in rows("ds") for row in own] == [1, 3]
    assert manifest_of("ds").statistics["train"]["user"].nulls == 1


@pytest.mark.parametrize("lossless", [False, True])
@pytest.mark.parametrize(
    ("where", "left"),
    [
        ("x = 0.1", [1, 2]),
        ("x <= 0.1", [1, 2]),
        ("x = 'nan'", [0, 2]),
        ("x <> 0.1", [0, 2]),
        ("day >= '2026-01-02'", [0]),
    ],
)
def test_a_value_is_found_as_it_was_written(lossless, where, left):
    days = [datetime.date(2026, 1, day) for day in (1, 2, 3)]
    data = {"id": [0, 1, 2], "x": pa.array([0.1, float("nan"), None]), "day": days}
    steps.write(pa.table(data), "ds", lossless=lossless)
    delete("ds", where)
    assert columns("ds")["id"] == left


def test_a_raw_record_is_tested_as_a_whole():
    steps.write({"payload": [b"one", b"two", b"\xff"]}, "ds", record="raw")
    (name,) = manifest_of("ds").schema.names
    delete("ds", f"{name} = 'two'")
    assert columns("ds")[name] == [b"one", b"\xff"]


@pytest.mark.parametrize(
    ("path", "where", "message"),
    [
        ("ds", "user = 3", 'column "user", which the dataset lacks'),
        ("ds", "text = 3", "holds text"),
        ("ds", "id +", "--where"),
        ("ds", None, "say which records"),
        ("ds", [], "--where"),
        ("ds/train-*", "id = 3", "the folder of a whole dataset"),
        ("ds/_manifest.json", "id = 3", "the folder of a whole dataset"),
        ("nowhere", "id = 3", "the folder of a whole dataset"),
        ("adopted", "id = 3", "never changes those"),
        ("postgresql://ann:secret@127.0.0.1/db", "id = 3", "^expected a dataset, found a database"),
    ],
)
def test_a_refusal_changes_nothing(path, where, message):
    steps.write(table(10), "ds")
    steps.index("ds/train-*", "adopted")
    before = files_in(".")
    with pytest.raises(tfshard.TfshardError, match=message):
        tfshard.delete(path, where)
    assert files_in(".") == before and not Path("nowhere").exists()


def test_an_empty_condition_is_refused():
    failed = cli("delete", "ds", "--where", "")
    assert failed.stderr == 'error: --where: expected some text, found "".\n'


def test_a_damaged_shard_is_named_and_nothing_changes():
    steps.write(table(100), "ds", num_shards=2)
    shard = Path("ds", manifest_of("ds").shards[1].path)
    shard.write_bytes(shard.read_bytes()[:-1] + b"?")
    before = files_in("ds")
    with pytest.raises(tfshard.DataError, match=shard.name):
        delete("ds", "id = 0")
    assert files_in("ds") == before


def test_the_command_counts_and_then_deletes():
    steps.write(table(100), "ds", num_shards=4)
    before, command = files_in("ds"), ("delete", "ds", "--where", "id > 19", "--where", "id < 50")
    assert cli(*command, "--dry-run").stdout.startswith("Would delete 30 records from 2 shards.")
    changes = {"records_dropped": 30, "shards_removed": 2, "shards_written": 1}
    assert json.loads(cli(*command, "--dry-run", "--json").stdout)["changes"] == changes
    assert files_in("ds") == before
    summary = json.loads(cli(*command, "--json", "--workers", 2).stdout)
    assert summary.items() >= {"status": "committed", "records": 70, "may_remain_in": []}.items()
    assert summary["changes"].items() >= changes.items()
    failed = cli("delete", "nowhere", "--where", "id = 1", "--json")
    assert (failed.returncode, json.loads(failed.stdout)["status"]) == (1, "failed")


def test_two_people_in_two_conditions_get_a_hint():
    steps.write(table(10), "ds")
    assert (
        "join them with OR" in cli("delete", "ds", "--where", "id = 1", "--where", "id = 2").stderr
    )
