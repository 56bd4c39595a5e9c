"""--where rules out row groups by their statistics, and never one with a matching row."""

import gc
import random
from datetime import datetime

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from support import steps, stores
from support.conditions import COLUMNS, random_condition, random_table, rows_meeting
from support.jobs import columns, manifest_of, parquet, python
from tfshard.errors import DataError
from tfshard.sources.parquet.opening import open_parquet
from tfshard.sources.parquet.statistics import groups_to_read
from tfshard.storage import Store
from tfshard.where.parsing import parse_condition


def groups_read(path, text):
    with pa.OSFile(str(path)) as file:
        return groups_to_read(open_parquet(file), parse_condition(text)).nonzero()[0].tolist()


@pytest.mark.parametrize(
    "options",
    [{}, {"store_decimal_as_integer": True, "store_schema": False}, {"write_statistics": False}],
    ids=str,
)
def test_no_group_with_a_matching_row_is_ruled_out(tmp_path, options):
    path = parquet(tmp_path / "a.parquet", random_table(5, 60, run=4), row_group_size=4, **options)
    table, rng, dropped = pq.read_table(path), random.Random(6), 0
    for _ in range(200):
        text = random_condition(rng, 2)
        read = groups_read(path, text)
        assert {row // 4 for row in rows_meeting(text, table)} <= set(read), text
        dropped += 15 - len(read)
    assert dropped > 800 or "write_statistics" in options


@pytest.mark.parametrize("name", COLUMNS)
def test_every_type_has_bounds_that_rule_out(tmp_path, name):
    type, values, literals, _ = COLUMNS[name]
    path = parquet(tmp_path / "a.parquet", {"x": pa.array(values, type)}, row_group_size=1)
    counts = [len(groups_read(path, f"x < {literal}")) for literal in literals.split()]
    assert any(0 < count < len(values) for count in counts)


def test_int96_and_long_texts_and_another_writer(tmp_path):
    moments = pa.array([datetime(1960, 1, 1), datetime(2026, 1, 1, 5)], pa.timestamp("ns"))
    old = parquet(tmp_path / "a.parquet", {"t": moments}, use_deprecated_int96_timestamps=True)
    assert groups_read(old, "t = '2026-01-01 05:00'") == [0]
    long = "é" * 5000  # DuckDB cuts such bounds short, and pyarrow leaves them out
    with duckdb.connect() as writer:
        writer.sql("SELECT unnest([?, ?]) AS s", params=[long + "a", long + "b"]).write_parquet(
            str(tmp_path / "b.parquet")
        )
    parquet(tmp_path / "c.parquet", {"s": [long + "a", long + "b"]})
    for name in ("b.parquet", "c.parquet"):
        for text in (f"s = '{long}b'", f"s > '{long}a'", f"s <> '{long[:128]}'"):
            assert groups_read(tmp_path / name, text) == [0]


def test_nested_columns_rule_nothing_out(tmp_path):
    path = parquet(tmp_path / "a.parquet", {"l": [[], [None]], "s": [{"x": None}] * 2})
    assert groups_read(path, "l IS NOT NULL AND s IS NOT NULL") == [0]


def test_a_file_that_is_ruled_out_still_widens_the_types(tmp_path):
    parquet(tmp_path / "in/a.parquet", {"x": pa.array([0.7], pa.float32())})
    parquet(tmp_path / "in/b.parquet", {"x": [5.0]})
    # As a float64, the first file's value is a little less than 0.7.
    steps.convert(tmp_path / "in", tmp_path / "out", where="x < 0.7", lossless=True)
    assert columns(tmp_path / "out") == {"x": [float(np.float32(0.7))]}
    assert manifest_of(tmp_path / "out").inputs.rows == 1


def test_a_message_counts_the_rows_that_were_ruled_out(tmp_path):
    splits = [None if row == 73 else "a" for row in range(100)]
    path = parquet(tmp_path / "a.parquet", {"id": range(100), "s": splits}, row_group_size=10)
    with pytest.raises(DataError, match="row 74,"):
        steps.convert(path, tmp_path / "out", where="id IN (15, 73)", split_column="s")


@pytest.mark.full
def test_one_row_group_of_a_hundred_is_fetched_from_a_bucket(tmp_path):
    noise = np.random.default_rng(0).integers(1 << 62, size=4_000_000)
    data = {"part": np.arange(len(noise)) // 40_000, "noise": noise}
    path = parquet(tmp_path / "a.parquet", data, row_group_size=40_000, use_dictionary=["part"])
    with stores.bucket("gs") as bucket:
        Store(bucket.options).write_bytes(url := f"{bucket.url}/a.parquet", path.read_bytes())
        bucket.proxy.reset()
        steps.convert(url, tmp_path / "out", where="part = 42", storage_options=bucket.options)
        # No request is smaller than 1 MiB, and the footer is fetched twice.
        assert bucket.proxy.bytes_served < (1 << 20) + path.stat().st_size / 100
    assert columns(tmp_path / "out")["noise"] == noise[42 * 40_000 : 43 * 40_000].tolist()


def test_a_bound_that_is_shorter_than_its_type_is_not_used(tmp_path):
    whole = parquet(path := tmp_path / "a.parquet", {"s": ["a"] * 2, "x": [7, 9]}).read_bytes()
    start = len(whole) - 8 - int.from_bytes(whole[-8:-4], "little")
    footer = whole[start:-8].replace(b"\x08\x07" + bytes(7), b"\x01\x07")
    path.write_bytes(whole[:start] + footer + len(footer).to_bytes(4, "little") + b"PAR1")
    assert (groups_read(path, "x = 100"), groups_read(path, "s = 'b'")) == ([0], [])


_DAMAGE_EACH_BYTE = """
import pathlib, sys
from tfshard.errors import DataError
from tfshard.sources.parquet.source import SOURCE
from tfshard.sources.read_options import ReadOptions
from tfshard.where.parsing import parse_condition

options = ReadOptions(where=parse_condition("a = 1 AND s = 'a' AND d > 1"))
path, refused = pathlib.Path(sys.argv[1]), 0
whole = path.read_bytes()
for at in range(len(whole) - 8 - int.from_bytes(whole[-8:-4], "little"), len(whole) - 8):
    for flip in (1, 2, 8):
        path.write_bytes(whole[:at] + bytes([whole[at] ^ flip]) + whole[at + 1 :])
        try:
            list(SOURCE.partitions(options.store.stat(str(path)), options))
        except DataError:
            refused += 1
print(refused)
"""


def test_a_damaged_footer_does_not_end_the_process(tmp_path):
    data = {"a": [1, 2], "s": ["a", "b"], "d": pa.array([1, 2], pa.decimal128(3, 1))}
    path = parquet(tmp_path / "a.parquet", data, store_schema=False)
    assert int(python(_DAMAGE_EACH_BYTE, path)) > 100


def test_footers_are_freed_without_the_garbage_collector(tmp_path):
    def footers():
        return sum(type(each) is pq.FileMetaData for each in gc.get_objects())

    for n in range(10):
        rows = {"n": range(1000), "nested": [{"words": [str(n)]}] * 1000}
        parquet(tmp_path / f"in/{n}.parquet", rows, row_group_size=500)
    gc.disable()
    try:
        before = footers()
        steps.convert(tmp_path / "in", tmp_path / "out", where="n < 400")
        assert footers() - before < 5
    finally:
        gc.enable()
