"""Shards that are cut as records come meet their goals, and stay under the limit on any data."""

import itertools
import random
import zlib

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from support import strategies
from support.shards import EVERY_FORMAT, encoded, files_in, format_for
from tfshard.codec import Block
from tfshard.codec.compression import Deflater
from tfshard.storage import Store
from tfshard.writer.formats import parquet
from tfshard.writer.formats.parquet_bounds import row_group_bounds
from tfshard.writer.rolling import RollingShards

every_format = pytest.mark.parametrize("kind", EVERY_FORMAT)


def words(rng, count):
    return " ".join(f"word{number}" for number in rng.choices(range(300), k=count))


def steady(rng, size):
    ids = range(size // 250)
    return {"id": ids, "text": [words(rng, rng.randint(10, 40)) for _ in ids]}


def zeros_and_noise(rng, size):
    values = []
    for _ in range(3):
        values += [bytes(size // 400)] * rng.randint(100, 400)
        values += [rng.randbytes(size // 400) for _ in range(rng.randint(50, 150))]
    return {"x": values}


def huge_among_tiny(rng, size):
    values = [rng.randbytes(rng.randint(0, size // 300)) for _ in range(300)]
    for _ in range(2):
        values.insert(rng.randint(0, len(values)), rng.randbytes(size // rng.randint(1, 8)))
    return {"x": values}


def wide_long_strings(rng, size):
    longest = min(4000, size // 800)
    return {
        f"column {column}": [rng.randbytes(rng.randint(0, longest)) for _ in range(50)]
        for column in range(30)
    }


def narrow_integers(rng, size):
    """Returns rows that are larger in Parquet than as records."""
    values = np.random.default_rng(rng.randrange(99)).integers(0, 2**21, (100, size // 1000))
    return {"x": pa.array(list(values))}


def roll(folder, format, blocks, goals, most_bytes):
    """Returns the shards' paths, with what was said of each."""
    paths = []

    def open_next():
        paths.append(folder / f"{len(paths):05}")
        return format.open(Store(), str(paths[-1]), f"{paths[-1]}.idx")

    with RollingShards(format, open_next, itertools.cycle(goals), most_bytes) as shards:
        for block in blocks:
            shards.add(block)
        return list(zip(paths, shards.finish(), strict=True))


def cut_at_random(rng, block):
    ends = sorted(rng.choices(range(len(block) + 1), k=rng.choice([1, 10, 200])))
    return [block.slice(*cut) for cut in itertools.pairwise([0, *ends, len(block)])]


def records_in(path, format):
    if format.name == "parquet":
        return bytes(encoded(pq.read_table(path).combine_chunks().to_batches()[0])[1].data)
    data = path.read_bytes()
    return data if format.keeps_size else zlib.decompress(data, wbits=47)


@every_format
@pytest.mark.parametrize(
    "make", [steady, zeros_and_noise, huge_among_tiny, wide_long_strings, narrow_integers]
)
@pytest.mark.parametrize("target", [1000, 20_000, 150_000])
def test_any_records_stay_in_order_and_under_the_limit(tmp_path, monkeypatch, kind, make, target):
    rng = random.Random(f"{kind} {make.__name__} {target}")
    monkeypatch.setattr(parquet, "ROW_GROUP_BYTES", rng.choice([target // 4, target, 32 << 20]))
    schema, block = encoded(make(rng, 5 * target))
    if target == 1000 and kind.startswith("parquet"):
        block = block.slice(0, 30)  # nearly each record takes a shard
    format, most = format_for(kind, schema), target * 3 // 2
    goals = [target * 14 // 10, rng.randint(target // 2, target)]
    shards = roll(tmp_path / "whole", format, [block], goals, most)
    start = 0
    for path, written in shards:
        own = block.slice(start, start := start + written.records)
        assert len(own) == written.records > 0
        assert written.bytes == path.stat().st_size
        assert records_in(path, format) == bytes(own.data)
        if written.bytes > most and len(own) > 1:
            assert format.name == "tfrecord"
            assert format.size_on_disk(own.slice(0, -1)) <= most
    assert start == len(block)
    roll(tmp_path / "cut", format, cut_at_random(rng, block), goals, most)
    assert files_in(tmp_path / "cut") == files_in(tmp_path / "whole")


@every_format
@pytest.mark.parametrize("target", [20_000, 100_000])
@pytest.mark.parametrize("row_group_bytes", [50_000, 32 << 20])
def test_steady_records_meet_each_goal(tmp_path, monkeypatch, kind, target, row_group_bytes):
    monkeypatch.setattr(parquet, "ROW_GROUP_BYTES", row_group_bytes)
    rng = random.Random(target)
    schema, block = encoded(steady(rng, 18 * target))
    goals = [target, target * 14 // 10, target * 7 // 10]
    blocks = cut_at_random(rng, block)
    shards = roll(tmp_path, format_for(kind, schema), blocks, goals, target * 3 // 2)
    sizes = [written.bytes for _, written in shards[:-1]]
    assert len(sizes) >= 3
    assert sizes == pytest.approx([goals[number % 3] for number in range(len(sizes))], rel=0.04)


@pytest.mark.parametrize("kind", ["tfrecord-none", "tfrecord-gzip", "parquet-none"])
def test_the_default_target_holds_when_zeros_turn_to_noise(tmp_path, monkeypatch, kind):
    target, measured = 128_000_000, []
    measure = parquet._RowGroupWriter.measure
    monkeypatch.setattr(
        parquet._RowGroupWriter,
        "measure",
        lambda self, rows: measured.append(rows is not None) or measure(self, rows),
    )
    rng = np.random.default_rng(0)
    schema, zeros = encoded({"x": [bytes(50_000)] * 100})
    _, noise = encoded({"x": [rng.bytes(50_000) for _ in range(100)]})
    format = format_for(kind, schema)
    (path, first), _ = roll(tmp_path, format, [zeros] * 14 + [noise] * 28, [target], 192_000_000)
    assert first.bytes == pytest.approx(target, rel=0.03)
    assert not any(measured)
    if format.name == "parquet":
        file = pq.read_metadata(path)
        rows = [file.row_group(number).num_rows for number in range(file.num_row_groups)]
        assert min(rows) * 50_000 > parquet.ROW_GROUP_BYTES / 2
    for shard in tmp_path.iterdir():
        shard.unlink()


def test_a_small_parquet_shard_is_one_row_group(tmp_path):
    schema, block = encoded(steady(random.Random(0), 400_000))
    shards = roll(tmp_path, format_for("parquet-gzip", schema), [block], [20_000], 30_000)
    assert len(shards) > 2
    assert {pq.read_metadata(path).num_row_groups for path, _ in shards} == {1}


@every_format
def test_no_records_open_no_shard(tmp_path, kind):
    schema, _ = encoded({"x": [1]})
    assert roll(tmp_path, format_for(kind, schema), [Block.empty()], [1000], 1500) == []
    assert not files_in(tmp_path)


@every_format
def test_an_error_leaves_only_finished_shards(tmp_path, kind):
    schema, block = encoded(steady(random.Random(0), 800_000))
    format = format_for(kind, schema)

    def blocks():
        yield block
        raise KeyboardInterrupt

    roll(tmp_path / "all", format, [block], [20_000], 30_000)
    with pytest.raises(KeyboardInterrupt):
        roll(tmp_path / "some", format, blocks(), [20_000], 30_000)
    assert set() < files_in(tmp_path / "some").items() < files_in(tmp_path / "all").items()


@pytest.mark.parametrize("compression", ["gzip", "zlib"])
@pytest.mark.parametrize("size", [0, 5, 60_000, 65_536, 200_000])
def test_a_deflater_knows_the_size_that_it_would_end_with(compression, size):
    deflater = Deflater(compression)
    deflater.write(words(random.Random(0), size).encode()[:size])
    expected = deflater.size_if_finished()
    deflater.finish()
    assert len(deflater.drain()[0]) == expected


def assert_bounds_hold(columns, compressions=("none", "gzip")):
    schema, block = encoded(columns)
    stored = parquet.parquet_schema(schema, frozenset(columns))
    for compression in compressions:
        sink = pa.MockOutputStream()
        writer = parquet._RowGroupWriter(sink, schema, stored, compression)
        rows = writer.decode(block)
        bounds = row_group_bounds(rows)
        writer.write(rows)
        pages = sink.size()
        writer.close()
        assert pages <= bounds.pages, stored
        assert sink.size() - pages - writer.measure(None) <= bounds.footer, stored


def test_the_bounds_of_a_row_group_hold_for_random_types():
    for seed in range(150):
        rng = random.Random(seed)
        type = strategies.random_type(rng, 2)
        values = [strategies.random_value(rng, type) for _ in range(rng.choice([1, 40]))]
        if "struct<>" not in str(type):
            assert_bounds_hold({"x": strategies.odd_array(rng, type, values)})


@pytest.mark.parametrize("make", [wide_long_strings, narrow_integers, huge_among_tiny])
def test_the_bounds_of_a_row_group_hold_for_noise(make):
    assert_bounds_hold(make(random.Random(0), 8_000_000), ["none"])
