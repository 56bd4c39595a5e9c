"""Syncs in tests, and the fresh conversion that each must equal."""

import shutil
from collections import Counter
from pathlib import Path

import msgspec
import pyarrow.parquet as pq
import pytest

import tfshard
from support import steps
from support.jobs import files_in, manifest_of, text_file
from tfshard.checks.verify import verify
from tfshard.format.origins import origins_of
from tfshard.format.ownership import referenced


def day(number, count=10, value=0, folder="in"):
    """Writes a CSV file whose ids start at 100 times its number."""
    ids = range(100 * number, 100 * number + count)
    lines = "".join(f"{id},{id % 7 + value},name {id}\n" for id in ids)
    return text_file(Path(folder, f"day-{number}.csv"), "id,value,name\n" + lines)


def rows_by_split(folder):
    manifest = manifest_of(folder)
    if manifest.format == "parquet":
        found = {split: [] for split in manifest.splits}
        for shard in manifest.shards:
            found[shard.split] += pq.read_table(Path(folder, shard.path)).to_pylist()
        return found
    return {split: tfshard.open(folder, split).to_arrow().to_pylist() for split in manifest.splits}


def all_rows(folder):
    rows = (row for rows in rows_by_split(folder).values() for row in rows)
    return Counter(repr(sorted((k, v) for k, v in row.items() if v is not None)) for row in rows)


def split_of_ids(folder):
    return {row["id"]: split for split, rows in rows_by_split(folder).items() for row in rows}


def assert_sound(folder):
    """Checks what must hold of any dataset, and its statistics against those of a copy."""
    manifest = manifest_of(folder)
    assert verify(folder).problems == []
    assert set(files_in(folder)) == {"_manifest.json", *referenced(manifest)}
    for split in manifest.splits:
        names = [shard.path for shard in manifest.shards if shard.split == split]
        assert names == sorted(names)
    assert origins_of(manifest) == manifest.origins
    if manifest.records:
        steps.convert(folder, "copy")
        expected = manifest_of("copy").statistics
        shutil.rmtree("copy")
        assert manifest.statistics.keys() == expected.keys()
        for split, features in expected.items():
            for name, figures in features.items():
                found = manifest.statistics[split][name]
                assert found.mean == pytest.approx(figures.mean)
                assert msgspec.structs.replace(found, mean=figures.mean) == figures


def sync(inputs="in", **options):
    """Syncs `out`, checks it against a fresh conversion, and returns its last commit."""
    steps.convert(inputs, "out", sync=True, **options)
    assert_sound("out")
    steps.convert(inputs, "fresh", append=True, **options | {"allow_shrink": None})
    assert all_rows("out") == all_rows("fresh")
    assert manifest_of("out").bad_rows.count == manifest_of("fresh").bad_rows.count
    shutil.rmtree("fresh")
    return manifest_of("out").commits[-1]


def file_counts(commit):
    return commit.files_added, commit.files_replaced, commit.files_dropped


def as_of_the_first_release(folder):
    """Takes from a manifest the keys that version 0.1.0 does not write."""
    path = Path(folder, "_manifest.json")
    manifest = msgspec.json.decode(path.read_bytes())
    later = ("commits", "origins", "deleted", "shard_statistics")
    path.write_bytes(msgspec.json.encode({k: v for k, v in manifest.items() if k not in later}))
