"""Small rows before large ones must not make a large read, nor move the start of a batch."""

import io
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import tfshard
from support.jobs import columns, parquet, shard_bytes, text_file
from tfshard.job import embedding
from tfshard.schemas.conform import align
from tfshard.sources import arrow_ipc
from tfshard.sources.array_sizes import plain_bytes
from tfshard.sources.batch_parts import LaterPart
from tfshard.sources.memory.objects import to_batches
from tfshard.sources.parquet import source as parquet_source
from tfshard.sources.read_options import ReadOptions
from tfshard.sources.source import Rows
from tfshard.storage import Store

TARGET = 256 << 10
OPTIONS = ReadOptions(batch_bytes=TARGET)
RANDOM = np.random.default_rng(0)
BLOBS = pa.array([RANDOM.bytes(4000) for _ in range(3000)])
SAME = pa.array([b"x" * 4000] * 3000)
SHORT = pa.array([b"%d" % number for number in range(20_000)])
ZEROS = pa.ListArray.from_arrays(np.arange(3001) * 1000, np.zeros(3_000_000, np.int32))
CATEGORIES = pa.DictionaryArray.from_arrays([0] * 20_000 + [1] * 3000, ["a", "b" * 4000])


def after_nulls(values, following=0):
    nulls = [pa.nulls(count, values.type) for count in (20_000, following)]
    return pa.concat_arrays([nulls[0], values, nulls[1]])


def numbered(values):
    return pa.table({"id": np.arange(len(values)), "x": values})


SKEWED = {
    "nulls first": after_nulls(BLOBS),
    "nulls on both sides": after_nulls(BLOBS, 100_000),
    "short values first": pa.concat_arrays([SHORT, BLOBS]),
    "one value repeated": after_nulls(SAME),
    "one value repeated after many": pa.concat_arrays([SHORT, SAME]),
    "lists that compress": after_nulls(ZEROS),
    "one value repeated in lists": after_nulls(pa.ListArray.from_arrays(np.arange(3001), SAME)),
    "structs": after_nulls(pa.StructArray.from_arrays([BLOBS], ["bytes"])),
    "views": after_nulls(BLOBS).cast(pa.binary_view()),
    "categories": CATEGORIES,
}


def read(source, path, options=OPTIONS):
    """The Rows of a file, with dictionaries and views spelt out as a job does."""
    partitions = list(source.partitions(options.store.stat(str(path)), options))
    inferred = source.infer_columns(
        [(partition, source.survey(partition, options)) for partition in partitions], options
    )
    return [
        replace(rows, batch=align(rows.batch, inferred.schema, 1)[0])
        for partition in partitions
        for rows in source.read(partition, inferred, options)
    ]


def assert_same_in_small_parts(parts, table, most=6 * TARGET):
    found = pa.Table.from_batches(parts)
    assert found == table.cast(found.schema)
    assert max(part.nbytes for part in parts) <= most < found.nbytes / 4


def batch_rows(parts):
    counts = []
    for rows in parts:
        counts += [] if isinstance(rows, LaterPart) else [0]
        counts[-1] += len(rows.batch)
    return counts


@pytest.mark.parametrize("group_rows", [None, 1000])
@pytest.mark.parametrize("case", SKEWED)
def test_parquet_is_read_in_small_parts(case, group_rows, tmp_path):
    table = numbered(SKEWED[case])
    parts = read(parquet_source.SOURCE, parquet(tmp_path / "a", table, row_group_size=group_rows))
    assert_same_in_small_parts([rows.batch for rows in parts], table)
    assert parts[-1].origin(0).place == f"row {len(table) - len(parts[-1].batch) + 1:,}"


def rows_of_whole_reads(path):
    """Version 0.1.0 made each batch with one read."""
    file, counts = pq.ParquetFile(path), []
    size = sum(file.metadata.row_group(i).total_byte_size for i in range(file.num_row_groups))
    rows = max(1, min(256, TARGET * file.metadata.num_rows // size))
    for batch in file.iter_batches(rows, use_threads=False):
        per_row = max(batch.get_total_buffer_size() // len(batch), 1)
        rows = max(1, min(TARGET // per_row, rows * 32, 1 << 16))
        file.reader.set_batch_size(rows)
        counts.append(len(batch))
    return counts


@pytest.mark.parametrize("group_rows", [None, 333])
@pytest.mark.parametrize(
    "values", [ZEROS[:1000], BLOBS, SKEWED["nulls first"], SHORT.dictionary_encode()]
)
def test_parquet_batches_start_where_they_always_did(values, group_rows, tmp_path):
    path = parquet(tmp_path / "a", numbered(values), row_group_size=group_rows)
    whole_file = replace(OPTIONS, partition_bytes=1 << 30)
    assert batch_rows(read(parquet_source.SOURCE, path, whole_file)) == rows_of_whole_reads(path)


def test_damaged_chunk_metadata_is_an_error_and_no_crash(tmp_path):
    sink = io.BytesIO()
    pq.write_table(pa.table({"x": [[1, 2]] * 40}), sink)
    # In the footer's schema, the optional field "element" becomes a required one.
    sound, damaged = b"\x25\x02\x18\x07element", b"\x25\x00\x18\x07element"
    assert sink.getvalue().count(sound) == 1
    (tmp_path / "a").write_bytes(sink.getvalue().replace(sound, damaged))
    with pytest.raises(tfshard.DataError, match="row groups 0 to 0: cannot be read"):
        read(parquet_source.SOURCE, tmp_path / "a")


def test_a_file_with_none_of_the_columns_gives_its_rows_as_nulls(tmp_path):
    parquet(tmp_path / "in/a.parquet", {"x": ["a"]})
    parquet(tmp_path / "in/b.parquet", {"y": range(1000)}, row_group_size=300)
    options = replace(OPTIONS, columns=frozenset(["x"]), missing_ok=True)
    files = [options.store.stat(str(tmp_path / "in" / f"{name}.parquet")) for name in "ab"]
    partitions = [
        partition for file in files for partition in parquet_source.SOURCE.partitions(file, options)
    ]
    inferred = parquet_source.SOURCE.infer_columns(
        [(p, parquet_source.SOURCE.survey(p, options)) for p in partitions], options
    )
    assert (
        sum(
            len(rows.batch) for rows in parquet_source.SOURCE.read(partitions[1], inferred, options)
        )
        == 1000
    )


@pytest.mark.parametrize("case", ["nulls on both sides", "structs", "categories"])
def test_an_arrow_batch_is_cut_by_its_rows_own_sizes(case, tmp_path):
    table = numbered(after_nulls(SKEWED[case], 500_000))
    with pa.ipc.new_file(tmp_path / "a", table.schema) as writer:
        writer.write_table(table)
    assert_same_in_small_parts(
        [rows.batch for rows in read(arrow_ipc.SOURCE, tmp_path / "a")], table
    )


@pytest.mark.parametrize("wrap", [lambda t: t, lambda t: [t], lambda t: {"x": t["x"]}])
@pytest.mark.parametrize("type", [pa.binary(), pa.binary_view()])
def test_a_table_in_memory_is_cut_by_its_rows_own_sizes(wrap, type):
    table = pa.table({"x": after_nulls(BLOBS, 100_000).cast(type)})
    assert_same_in_small_parts(list(to_batches(wrap(table), TARGET)), table, 9 * TARGET)


WORDS = pa.array(["ab", None, "cdefghijklmnopqr"] * 100)


@pytest.mark.parametrize(
    "array",
    [
        WORDS.dictionary_encode(),
        WORDS.cast(pa.string_view()),
        pa.ListArray.from_arrays(np.arange(301), WORDS.dictionary_encode()),
        pa.FixedSizeListArray.from_arrays(WORDS.cast(pa.string_view()), 1),
        pa.StructArray.from_arrays([WORDS.dictionary_encode()], ["word"]),
    ],
)
def test_a_slice_counts_only_its_own_values(array):
    assert [plain_bytes(array[start:stop]) for start, stop in [(3, 5), (5, 9), (9, 9)]] == [
        2,
        34,
        0,
    ]


@pytest.fixture
def clips(tmp_path, monkeypatch):
    """Paths of which only the last 600 name a file. Each has 4 kB, and its row's number."""
    monkeypatch.setattr(embedding, "_BATCH_BYTES", 64_000)
    monkeypatch.setattr(embedding, "_PART_BYTES", 96_000)
    for number in range(600):
        (tmp_path / f"{number}.bin").write_bytes(BLOBS[number].as_py())
    return pa.array([None] * 2000 + [f"{number}.bin" for number in range(600)])


def test_embedded_files_are_read_by_their_sizes(clips, tmp_path, monkeypatch):
    reads, read = [], embedding.read_unlisted
    monkeypatch.setattr(
        embedding, "read_unlisted", lambda urls, *rest: reads.append(len(urls)) or read(urls, *rest)
    )
    rows = Rows(pa.record_batch({"a": clips, "b": clips[::-1]}), None)
    parts = list(embedding.embed([rows], ["a", "b"], str(tmp_path), Store()))
    files = pa.concat_arrays([pa.nulls(2000, pa.binary()), BLOBS[:600]])
    expected = pa.table({"a": files, "b": files[::-1]})
    assert_same_in_small_parts([part.batch for part in parts], expected, 120_000)
    assert (max(reads), sum(reads)) == (16, 1200)


def test_a_missing_file_in_a_later_part_is_blamed_on_its_own_row(clips, tmp_path):
    (tmp_path / "100.bin").unlink()
    source = parquet(tmp_path / "a.parquet", numbered(clips))
    with pytest.raises(tfshard.DataError, match=r"row 2,101.*there is no file .*/100\.bin"):
        tfshard.convert(source, tmp_path / "out", embed="x")
    tfshard.convert(source, tmp_path / "out", embed="x", max_bad_rows=1)
    assert columns(tmp_path / "out")["id"] == [row for row in range(2600) if row != 2100]


THINNING = """
def thinned(batch):
    with open({calls!r}, "a") as file:
        file.write(".")
    return batch.filter([not x or x[0] % 2 == 1 for x in batch["x"].to_pylist()])
"""


def test_cutting_a_batch_changes_no_split_or_shuffle_of_a_transforms_output(
    clips, tmp_path, monkeypatch
):
    source = parquet(
        tmp_path / "a.parquet", {"clip": clips, "x": SKEWED["nulls first"][19_000:21_600]}
    )
    side = parquet(tmp_path / "b.parquet", {"y": SKEWED["nulls first"][19_500:22_100]})
    monkeypatch.setattr(parquet_source, "target_batch_bytes", lambda *_: 1 << 20)

    def shards(name):
        """The bytes of the shards, and how many batches the transform was given."""
        calls = text_file(tmp_path / f"{name}.calls", "")
        code = text_file(tmp_path / f"thin_{name}.py", THINNING.format(calls=str(calls)))
        split = {"train": 0.5, "test": 0.5}
        manifest = tfshard.convert(
            source,
            tmp_path / name,
            embed="clip",
            zip=side,
            transform=f"{code}:thinned",
            split=split,
            shuffle=True,
            workers=1,
        )
        return shard_bytes(tmp_path / name, manifest), calls.stat().st_size

    monkeypatch.setattr(parquet_source, "LEEWAY", 1000)
    monkeypatch.setattr(embedding, "_PART_BYTES", 1 << 30)
    whole, whole_calls = shards("whole")
    monkeypatch.setattr(parquet_source, "LEEWAY", 1)
    monkeypatch.setattr(embedding, "_PART_BYTES", 30_000)
    cut, cut_calls = shards("cut")
    assert cut == whole
    assert cut_calls > whole_calls
