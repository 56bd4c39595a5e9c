"""The core's decoder of Parquet pages gives what pyarrow gives, or leaves the file to pyarrow."""

import io
import random
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import product

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tfshard.codec import _core, parquet_pages
from tfshard.errors import DataError
from tfshard.sources.parquet import source, steps
from tfshard.sources.read_options import ReadOptions

INTEGERS = [pa.int8(), pa.int16(), pa.int32(), pa.int64()]
INTEGERS += [pa.uint8(), pa.uint16(), pa.uint32(), pa.uint64()]
TIMES = [pa.date32(), pa.time32("ms"), pa.time64("us"), pa.time64("ns"), pa.duration("s")]
TIMES += [pa.timestamp("ms"), pa.timestamp("us", "UTC"), pa.timestamp("ns", "Asia/Tokyo")]
STRINGS = [pa.string(), pa.binary(), pa.large_string(), pa.large_binary()]
TYPES = [*INTEGERS, *TIMES, pa.float32(), pa.float64(), *STRINGS]
OPTIONS = ReadOptions(batch_bytes=20_000)


def random_nulls(rng, count, nullable):
    share = rng.choice([0, 0, 0.01, 0.5, 1]) if nullable else 0
    run = rng.choice([1, 100])
    return np.repeat(rng.random(count // run + 1) < share, run)[:count]


def random_values(rng, field, count):
    type, distinct = field.type, rng.choice([1, 2, 40, 3000])
    if type in STRINGS:
        longest = rng.choice([0, 9, 40])
        pool = pa.array([rng.bytes(rng.integers(longest + 1)).hex() for _ in range(distinct)])
        pool = pool.cast(type)
    elif pa.types.is_floating(type):
        pool = pa.array(rng.normal(size=distinct)).cast(type, safe=False)
    else:
        data = pa.py_buffer(rng.bytes(distinct * type.byte_width))
        pool = pa.Array.from_buffers(type, distinct, [None, data])
    run = rng.choice([1, 1, 20])
    picks = np.repeat(rng.integers(distinct, size=count // run + 1), run)[:count]
    return pool.take(pa.array(picks, mask=random_nulls(rng, count, field.nullable)))


def random_column(rng, name, type, rows, list_type=None):
    values = pa.field("element" if list_type else name, type, bool(rng.integers(3)))
    if not list_type:
        return values, random_values(rng, values, rows)
    field = pa.field(name, list_type(values), bool(rng.integers(3)))
    nulls = random_nulls(rng, rows, field.nullable)
    lengths = rng.integers(rng.integers(2), rng.choice([2, 5, 30]), rows)
    lengths[rng.integers(rows)] = rng.choice([1, 3000])
    offsets = np.append(0, np.cumsum(lengths * ~nulls))
    kind = pa.ListArray if list_type is pa.list_ else pa.LargeListArray
    items = random_values(rng, values, offsets[-1])
    return field, kind.from_arrays(offsets, items, field.type, mask=pa.array(nulls))


def random_table(rng, types, rows):
    shapes = [(type, nesting) for type in types for nesting in (None, pa.list_, pa.large_list)]
    columns = [random_column(rng, f"c{i}", t, rows, n) for i, (t, n) in enumerate(shapes)]
    fields, arrays = zip(*columns, strict=True)
    return pa.table(list(arrays), pa.schema(fields, {"made": "here"}))


def random_settings(rng):
    return {
        "compression": str(rng.choice(["none", "snappy", "snappy", "gzip", "zstd"])),
        "use_dictionary": bool(rng.integers(4)),
        "dictionary_pagesize_limit": int(rng.choice([500, 1 << 20])),
        "data_page_size": int(rng.choice([100, 1 << 20])),
        "write_batch_size": int(rng.choice([7, 1024])),
        "data_page_version": str(rng.choice(["1.0", "2.0"])),
        "row_group_size": int(rng.choice([333, 100_000])),
        "write_page_checksum": not rng.integers(4),
    }


def read(path, options=OPTIONS):
    file = options.store.stat(str(path))
    partitions = list(source.SOURCE.partitions(file, options))
    surveys = [(partition, source.SOURCE.survey(partition, options)) for partition in partitions]
    inferred = source.SOURCE.infer_columns(surveys, options)
    parts = [rows for each in partitions for rows in source.SOURCE.read(each, inferred, options)]
    return partitions, parts


def read_with_pyarrow(path, options=OPTIONS):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(source, "parse_footer", lambda *_: None)
        return read(path, options)


def read_with_core(path, options=OPTIONS):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(steps.ArrowSteps, "read", lambda *_: pytest.fail("pyarrow was asked"))
        return read(path, options)


def assert_same(found, expected):
    assert found[0] == expected[0]
    assert [type(rows) for rows in found[1]] == [type(rows) for rows in expected[1]]
    for ours, theirs in zip(found[1], expected[1], strict=True):
        ours.batch.validate()
        assert ours.batch.schema.equals(theirs.batch.schema, check_metadata=True)
        # A NaN equals nothing, so a batch that has one is compared as text.
        assert ours.batch == theirs.batch or str(ours.batch.to_pydict()) == str(
            theirs.batch.to_pydict()
        )


def assert_core_reads(table, path, options=OPTIONS, **settings):
    pq.write_table(table, path, **settings)
    assert_same(read_with_core(path, options), read_with_pyarrow(path, options))


@pytest.mark.parametrize("type", TYPES, ids=str)
def test_each_type_is_read_as_pyarrow_reads_it(type, tmp_path):
    rng = np.random.default_rng(TYPES.index(type))
    for rows in (1, 20, 700, 700, 3000):
        table = random_table(rng, [type], rows)
        options = OPTIONS if rows > 20 else ReadOptions()
        assert_core_reads(table, tmp_path / "a", options, **random_settings(rng))


@pytest.mark.parametrize("level", [0, 3])
def test_indexes_of_many_widths_are_unpacked_by_each_kernel(level, tmp_path):
    rng = np.random.default_rng(0)
    columns = {f"c{bits}": rng.permutation(70_001) % (2**bits + 1) for bits in range(17)}
    _core.limit_cpu_level(level)
    try:
        assert_core_reads(pa.table(columns), tmp_path / "a", ReadOptions(batch_bytes=1_000_003))
    finally:
        _core.limit_cpu_level(4)


@pytest.mark.parametrize("compression", ["none", "snappy", "gzip", "zstd"])
@pytest.mark.parametrize("version", ["1.0", "2.0"])
def test_large_pages_are_read_whether_or_not_they_compress(compression, version, tmp_path):
    rng = random.Random(0)
    noise = [rng.randbytes(rng.randrange(40_000)) for _ in range(30)]
    table = pa.table(
        {
            "noise": noise,
            "echoes": [value + value[-100:] for value in noise],
            "runs": [value[: n + 1] * 2000 for n, value in enumerate(noise)],
        }
    )
    settings = {"compression": compression, "data_page_version": version}
    for use_dictionary in (True, False):
        assert_core_reads(table, tmp_path / "a", use_dictionary=use_dictionary, **settings)


@pytest.mark.parametrize("type", TYPES, ids=str)
def test_a_step_has_the_bytes_that_it_has_with_pyarrow(type, tmp_path):
    """They decide where the next batch ends."""
    rng, options = np.random.default_rng(TYPES.index(type)), ReadOptions()
    for _ in range(6):
        pq.write_table(random_table(rng, [type], 21), tmp_path / "a")
        (ours,) = read_with_core(tmp_path / "a", options)[1]
        theirs = next(pq.ParquetFile(tmp_path / "a").iter_batches())
        assert ours.batch.get_total_buffer_size() == theirs.get_total_buffer_size()


def test_long_page_headers_and_empty_row_groups_are_passed(tmp_path):
    table = pa.table({"x": ["a" * 4000, "b" * 4000]})
    with pq.ParquetWriter(tmp_path / "a", table.schema) as writer:
        for part in (table[:0], table, table[:0], table, table[:0]):
            writer.write_table(part)
    assert_same(read_with_core(tmp_path / "a"), read_with_pyarrow(tmp_path / "a"))


@pytest.mark.parametrize("rows", [3, 3000])
@pytest.mark.parametrize("columns", [None, {"text"}, {"pair", "last"}, {"flag"}])
def test_pyarrow_reads_the_columns_that_the_core_cannot(columns, rows, tmp_path):
    numbers = range(rows)
    table = {
        "flag": [n % 3 == 0 for n in numbers],
        "text": list(map(str, numbers)),
        "pair": [{"a": n, "b": [n]} for n in numbers],
        "fixed": pa.array([[n, 1] for n in numbers], pa.list_(pa.float32(), 2)),
        "nested": [[[n]] for n in numbers],
        "json": pa.array(map(str, numbers), pa.json_()),
        "last": numbers,
    }
    options = replace(OPTIONS, columns=columns and frozenset(columns))
    for names in (list(table), [name for name in table if name != "json"]):
        pq.write_table(pa.table(table).select(names), tmp_path / "a", row_group_size=1000)
        assert_same(read(tmp_path / "a", options), read_with_pyarrow(tmp_path / "a", options))


@pytest.mark.parametrize(
    "settings",
    [
        {"compression": "lz4"},
        {"compression": "brotli"},
        {"use_dictionary": False, "column_encoding": "DELTA_BINARY_PACKED"},
        {"use_dictionary": False, "column_encoding": "BYTE_STREAM_SPLIT"},
    ],
    ids=str,
)
def test_other_codecs_and_encodings_are_left_to_pyarrow(settings, tmp_path):
    for rows in (3, 3000):
        pq.write_table(pa.table({"x": range(rows)}), tmp_path / "a", **settings)
        assert_same(read(tmp_path / "a"), read_with_pyarrow(tmp_path / "a"))


@pytest.mark.parametrize("rows", [3, 3000])
def test_a_name_with_a_nul_in_it_is_kept_whole(rows, tmp_path):
    lists = pa.array([[1]] * rows, pa.list_(pa.field("i\0j", pa.int64())))
    table = pa.table({"a\0b": range(rows), "a": [7] * rows, "lists": lists})
    pq.write_table(table, tmp_path / "a", use_compliant_nested_type=False)
    found = read(tmp_path / "a")
    assert_same(found, read_with_pyarrow(tmp_path / "a"))
    assert found[1][0].batch.schema.names == table.schema.names


def test_a_compressed_page_that_an_old_arrow_marked_as_plain_is_decompressed(tmp_path):
    """No size gives it away, since these 8 bytes are Snappy for 8 others."""
    table, sink = pa.table({"x": np.frombuffer(b"\x08\x0cabcd\x01\x04", np.int64)}), io.BytesIO()
    pq.write_table(table, sink, data_page_version="2.0", use_dictionary=False)
    writer = pq.read_metadata(sink).created_by.encode()
    old_writer = b"parquet-cpp version 1.5.1".ljust(len(writer))
    (tmp_path / "a").write_bytes(sink.getvalue().replace(writer, old_writer))
    (rows,) = read(tmp_path / "a")[1]
    assert rows.batch["x"].to_numpy().tobytes() == b"abcdabcd"


@pytest.mark.parametrize("steps_done", [0, 1, 4])
def test_pyarrow_goes_on_where_the_core_gives_up(steps_done, tmp_path, monkeypatch):
    table = random_table(np.random.default_rng(0), [pa.string()], 5000)
    pq.write_table(table.append_column("flag", [[True] * 5000]), tmp_path / "a", 777)
    calls, decode = [], parquet_pages.PageDecoder.read

    def give_up(decoder, rows):
        calls.append(rows)
        return decode(decoder, rows) if len(calls) <= steps_done else None

    monkeypatch.setattr(parquet_pages.PageDecoder, "read", give_up)
    assert_same(read(tmp_path / "a"), read_with_pyarrow(tmp_path / "a"))
    assert len(calls) == steps_done + 1


@pytest.mark.parametrize("compression", ["none", "snappy"])
def test_a_page_that_fails_its_checksum_is_refused(compression, tmp_path):
    table, sink = pa.table({"x": ["some text that is stored as it is"]}), io.BytesIO()
    pq.write_table(table, sink, compression=compression, write_page_checksum=True)
    (tmp_path / "a").write_bytes(sink.getvalue().replace(b"some", b"same", 1))
    with pytest.raises(DataError, match="CRC"):
        read(tmp_path / "a")


@pytest.mark.parametrize("codec", ["snappy", "gzip", "zstd"])
def test_a_page_shorter_than_its_header_says_is_refused(codec, tmp_path):
    stored = pa.compress(bytes(1000), codec, asbytes=True)
    (tmp_path / "a").write_bytes(stored)
    number = {"snappy": 1, "gzip": 2, "zstd": 6}[codec]
    with OPTIONS.store.open(OPTIONS.store.stat(str(tmp_path / "a"))) as file:
        assert parquet_pages.unpack_page(file, number, 0, len(stored), 0, 1000, -1) == bytes(1000)
        for size in (999, 1001):
            assert parquet_pages.unpack_page(file, number, 0, len(stored), 0, size, -1) is None


@pytest.mark.parametrize("rows", [3, 3000])
@pytest.mark.parametrize("store_schema", [True, False])
def test_a_batch_has_the_metadata_that_a_writer_added_last(store_schema, rows, tmp_path):
    table = pa.table({"x": range(rows)}, metadata={"first": "1"})
    with pq.ParquetWriter(tmp_path / "a", table.schema, store_schema=store_schema) as writer:
        writer.write_table(table)
        writer.add_key_value_metadata({"last": "2"})
    found = read_with_core(tmp_path / "a")
    assert_same(found, read_with_pyarrow(tmp_path / "a"))
    assert found[1][0].batch.schema.metadata[b"last"] == b"2"


def test_the_corpus_is_read_as_pyarrow_reads_it(corpus):
    paths = sorted((corpus / "tables").glob("*.parquet"))
    assert len(paths) > 5
    for path, options in product(paths, [ReadOptions(), ReadOptions(batch_bytes=100)]):
        assert_same(read(path, options), read_with_pyarrow(path, options))


def test_a_batch_keeps_its_values_while_threads_decode_others(tmp_path):
    table = random_table(np.random.default_rng(1), [pa.int64(), pa.string()], 3000)
    pq.write_table(table, tmp_path / "a")

    def last_columns(_):
        return [rows.batch.columns[-1] for rows in read(tmp_path / "a")[1]]

    with ThreadPoolExecutor(4) as pool:
        kept = list(pool.map(last_columns, range(12)))
    assert all(pa.chunked_array(arrays) == table.columns[-1] for arrays in kept)


def test_a_schema_that_disagrees_with_the_statistics_is_refused(tmp_path):
    sink = io.BytesIO()
    pq.write_table(pa.table({"x": range(9)}), sink, use_dictionary=False, store_schema=False)
    optional, required = b"\x25\x02\x18\x01x", b"\x25\x00\x18\x01x"
    assert sink.getvalue().count(optional) == 1
    (tmp_path / "a").write_bytes(sink.getvalue().replace(optional, required))
    with pytest.raises(DataError, match="cannot be read"):
        read(tmp_path / "a")


def outcome(read_file, path):
    try:
        return read_file(path)
    except DataError as error:
        return str(error)


@pytest.mark.parametrize("seed", range(8))
def test_a_damaged_file_gives_what_it_gives_with_pyarrow(seed, tmp_path):
    rng, sink = np.random.default_rng(seed), io.BytesIO()
    table = random_table(rng, [pa.int32(), pa.string()], 40)
    settings = random_settings(rng) | {"compression": ["none", "snappy"][seed % 2]}
    pq.write_table(table, sink, write_statistics=False, **settings)
    sound = sink.getvalue()
    for place in rng.integers(len(sound), size=60):
        damaged = bytearray(sound)
        damaged[place] ^= 1 << rng.integers(8)
        (tmp_path / "a").write_bytes(damaged)
        found, expected = (outcome(way, tmp_path / "a") for way in (read, read_with_pyarrow))
        if isinstance(found, str) or isinstance(expected, str):
            assert found == expected
        else:
            assert_same(found, expected)
