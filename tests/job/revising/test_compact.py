"""A compaction changes where shards end, and nothing else."""

import json
from pathlib import Path

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import tfshard
from support import steps
from support.jobs import cli, columns, files_in, manifest_of, parquet, shard_bytes, table
from support.revising_steps import compact, delete
from tfshard.checks.verify import verify
from tfshard.format.origins import origins_of
from tfshard.format.ownership import referenced


def append_days(sizes, **options):
    """Appends one file, which becomes one shard in each split, for each of these row counts."""
    for day, size in enumerate(sizes):
        parquet(Path(f"in/{day}.parquet"), table(size, sum(sizes[:day])))
        steps.convert("in", "ds", append=True, **options)
    return manifest_of("ds")


def test_small_shards_become_even_ones_and_the_manifest_keeps_the_rest():
    before = append_days([30, 1, 50, 20, 44, 7, 60, 31], split="a=0.7,b=0.3")
    records = b"".join(shard_bytes("ds", before))
    compact("ds", shard_size="5kB")
    after = manifest_of("ds")

    assert b"".join(shard_bytes("ds", after)) == records
    for split in "ab":
        own = [shard for shard in after.shards if shard.split == split]
        sizes = [shard.bytes for shard in own]
        assert len(own) == -(-sum(sizes) // 5000) > 1 and max(sizes) - min(sizes) < 200
        assert own == sorted(own, key=lambda shard: shard.path)
    changed = ("commit", "shards", "commits", "origins")
    assert msgspec.structs.replace(after, **{n: getattr(before, n) for n in changed}) == before
    assert after.origins == origins_of(before) != ()
    assert (after.commits[-1].action, after.commits[-1].shards_removed) == ("compact", 15)
    assert files_in("ds").keys() == {"_manifest.json", *referenced(after)}
    assert verify("ds").problems == []
    assert compact("ds", shard_size="5kB").unchanged
    assert steps.convert("in", "ds", append=True, split="a=0.7,b=0.3").unchanged


@pytest.mark.parametrize(
    ("sizes", "joined"),
    [
        ([90, 90, 1, 1, 90, 90, 1], [90, 92, 90, 91]),
        ([5, 90, 5, 95, 20, 85], [100, 115, 85]),
        ([99, 30, 80], [99, 110]),
        ([90, 20, 20, 90], [90, 40, 90]),
        ([90, 50, 90, 60, 60], [90, 50, 90, 60, 60]),
    ],
    ids=["weekends", "both sides", "the next has room", "no room", "nothing to gain"],
)
def test_a_full_shard_takes_in_small_neighbours_that_fit(sizes, joined):
    for day, size in enumerate(sizes):
        data = {"blob": [bytes([day]) * 960] * size}  # a record takes about 1kB
        steps.write(data, "ds", append=True, shard_size="100kB")
    before, blobs = manifest_of("ds"), columns("ds")
    compact("ds")  # at the dataset's own size
    after = manifest_of("ds")
    assert [shard.records for shard in after.shards] == joined
    assert all(shard in before.shards for shard in after.shards if shard.records in sizes)
    assert [shard.path for shard in after.shards] == sorted(s.path for s in after.shards)
    assert columns("ds") == blobs and compact("ds").unchanged


def test_the_conversion_still_knows_its_result():
    steps.convert(parquet(Path("in.parquet"), table(50)), "ds", num_shards=5)
    compact("ds")
    assert len(manifest_of("ds").shards) == 1
    assert steps.convert("in.parquet", "ds", num_shards=5).unchanged


@pytest.mark.parametrize("target", [4_000, 9_000, 14_000, 30_000, 10**6])
@pytest.mark.parametrize(
    "options", [{"compression": "gzip"}, {"to": "parquet"}], ids=["gzip", "parquet"]
)
def test_packed_shards_come_near_the_target_at_the_first_run(options, target):
    steps.write(table(3000), "ds", num_shards=60, **options)
    compact("ds", shard_size=target)
    shards = manifest_of("ds").shards
    if "to" in options:
        ids = pa.concat_tables(pq.read_table(f"ds/{s.path}") for s in shards)["id"].to_pylist()
    else:
        ids = columns("ds")["id"]
    assert ids == list(range(3000)) and verify("ds").problems == []
    assert len(shards) == 1 or all(0.5 < shard.bytes / target < 1.3 for shard in shards)
    assert compact("ds", shard_size=target).unchanged


@pytest.mark.parametrize("seed", range(5))
def test_records_of_very_different_sizes_keep_their_order(seed):
    sizes = np.random.default_rng(seed).choice([1, 50, 3000], 60, p=[0.6, 0.25, 0.15])
    steps.write({"id": np.arange(60), "blob": [bytes(int(n)) for n in sizes]}, "ds", num_shards=30)
    compact("ds", shard_size="5kB")
    shards = manifest_of("ds").shards
    assert columns("ds")["id"] == list(range(60)) and len(shards) < 30
    assert compact("ds", shard_size="5kB").unchanged


def test_shards_of_many_blocks_are_cut_inside():
    data = {"id": np.arange(3000), "blob": [bytes(10_000)] * 3000}
    steps.write(data, "ds", num_shards=3)
    compact("ds", shard_size="16MB")
    assert [shard.records for shard in manifest_of("ds").shards] == [1500, 1500]
    assert tfshard.open("ds", columns=["id"]).to_arrow()["id"].to_pylist() == list(range(3000))


def test_new_shards_get_statistics_files_if_the_old_ones_had_them():
    steps.write(table(50), "ds", num_shards=5)
    delete("ds", "id = 7")
    before = manifest_of("ds")
    compact("ds")
    after = manifest_of("ds")
    assert (after.deleted, after.statistics) == (before.deleted, before.statistics)
    (file,) = Path("ds/_statistics").iterdir()
    assert after.shard_statistics == {after.shards[0].path: f"_statistics/{file.name}"}
    assert json.loads(file.read_text())["features"]["id"]["count"] == 49


def test_an_empty_dataset_stays_and_an_adopted_one_is_refused():
    steps.write(table(0), "empty")
    assert compact("empty").unchanged
    steps.write(table(10), "ds", num_shards=2)
    steps.index("ds/train-*", "adopted")
    with pytest.raises(tfshard.UsageError, match="never changes those"):
        tfshard.compact("adopted")


def test_the_command_counts_and_then_joins():
    steps.write(table(100), "ds", num_shards=10)
    before, command = files_in("ds"), ("compact", "ds", "--shard-size", "5kB")
    summary = json.loads(cli(*command, "--dry-run", "--json").stdout)
    assert (summary["status"], summary["changes"]["shards_written"]) == ("dry_run", 2)
    assert files_in("ds") == before
    assert cli(*command).stdout.startswith("Joined 10 shards into 2 in ")
