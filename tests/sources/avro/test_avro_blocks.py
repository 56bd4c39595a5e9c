"""Avro's framing: codecs, partitions, memory and damage."""

import random
import re

import pytest

import tfshard
from tests.support.avro_files import (
    COMPRESSORS,
    MARKER,
    array,
    avro_file,
    batches_of,
    block,
    encoded,
    header,
    judged,
    record,
    rows_of,
    saved,
    surveyed,
)
from tests.support.jobs import python, table
from tfshard.sources.avro.decoding import RecordDecoder
from tfshard.sources.avro.source import SOURCE
from tfshard.sources.read_options import ReadOptions

SCHEMA = record({"id": "long", "text": "string"})
ROWS = table(60).to_pylist()


def blocks(codec="null", step=10):
    parts = (ROWS[at : at + step] for at in range(0, len(ROWS), step))
    return [block(len(rows), encoded(SCHEMA, *rows), codec) for rows in parts]


def refusal(path, **options):
    with pytest.raises(tfshard.DataError) as caught:
        rows_of(path, **options)
    message = str(caught.value)
    assert message.startswith(str(path)) and len(message) < len(str(path)) + 300
    return message


@pytest.mark.parametrize("codec", COMPRESSORS)
def test_every_codec_is_read_with_empty_blocks_between(tmp_path, codec):
    empty = block(0, b"", codec)
    path = saved(
        tmp_path / "a.avro", header(SCHEMA, codec), empty, empty.join(blocks(codec)), empty
    )
    assert rows_of(path) == rows_of(path, partition_bytes=100) == ROWS


@pytest.mark.parametrize("codec", ["deflate", "bzip2", "xz"])
def test_fastavros_own_compression_is_read(tmp_path, codec):
    assert rows_of(avro_file(tmp_path / "a.avro", SCHEMA, ROWS, codec=codec)) == ROWS


def test_an_unknown_codec_is_named(tmp_path):
    assert 'its codec "lz4" is not' in refusal(saved(tmp_path / "a.avro", header(SCHEMA, "lz4")))


def test_a_header_may_be_long_and_lack_a_codec(tmp_path):
    first = encoded("bytes", b"note", bytes(200_000))
    second = encoded("bytes", b"avro.schema", b'"int"')
    entries = encoded("long", -1, len(first)) + first + b"\2" + second + b"\0"
    path = saved(tmp_path / "a.avro", b"Obj\1", entries, MARKER, block(1, b"\6"))
    assert rows_of(path, partition_bytes=5) == [{"value": 3}]


@pytest.mark.parametrize("size", [1, 7, 16, 17, 64, 333])
def test_a_value_that_looks_like_a_block_is_no_block(tmp_path, size):
    lookalike = MARKER + block(1, encoded("bytes", b"ghost")) * 2
    values = [b"a", lookalike, MARKER * 3, b"", MARKER + b"\xff" * 12, lookalike]
    path = avro_file(tmp_path / "a.avro", "bytes", values, sync_interval=1)
    assert rows_of(path, partition_bytes=size) == [{"value": value} for value in values]


def test_partitions_find_their_own_blocks_and_count_without_decoding(tmp_path):
    parts = [block(3, bytes(100_000))] * 6  # longer than one step of the search
    path = saved(tmp_path / "a.avro", header(SCHEMA, "deflate"), *parts)
    options = ReadOptions(partition_bytes=160_000)
    settled = [survey for _, survey in surveyed(path, options)]
    assert [survey.rows for survey in settled] == [6, 3, 6, 3]

    guessed = SOURCE.partitions(options.store.stat(str(path)), options)
    assert [SOURCE.survey(partition, options) for partition in guessed] == settled


def test_many_small_blocks_take_few_reads(tmp_path, monkeypatch):
    path = saved(
        tmp_path / "a.avro", header("bytes"), block(1, encoded("bytes", bytes(3000))) * 3000
    )
    options, reads = ReadOptions(), []
    with options.store.open(options.store.stat(str(path))) as file:
        read = type(file).read
    monkeypatch.setattr(type(file), "read", lambda *given: reads.append(given) or read(*given))
    assert sum(map(len, batches_of(path))) == 3000
    assert len(reads) == 7  # the header, and three for each of the survey and the rows


@pytest.mark.parametrize(
    ("type", "value"),
    [
        ("bytes", bytes(10_000)),
        (["null", {"type": "fixed", "name": "f", "size": 10_000}], None),
        (array({"type": "enum", "name": "e", "symbols": ["A" * 1000]}), ["A" * 1000] * 10),
    ],
    ids=["zeros", "wide nulls", "long symbols"],
)
def test_rows_that_are_far_larger_than_their_bytes_are_decoded_a_few_at_a_time(
    tmp_path, monkeypatch, type, value
):
    one = block(10, encoded(type, value) * 10, "deflate")
    path = saved(tmp_path / "a.avro", header(type, "deflate"), one * 100)
    counts, decode = [], RecordDecoder.decode
    monkeypatch.setattr(RecordDecoder, "decode", lambda *a: counts.append(a[2]) or decode(*a))
    assert rows_of(path, batch_bytes=100_000) == [{"value": value}] * 1000
    assert max(counts) <= 40


@pytest.mark.parametrize("codec", COMPRESSORS)
def test_a_block_past_the_limit_is_refused(tmp_path, monkeypatch, codec):
    monkeypatch.setattr("tfshard.sources.avro.source.MOST_BLOCK_BYTES", 10_000)
    fits, too_large = (block(1, encoded("bytes", bytes(n)), codec) for n in (9_997, 9_998))
    path = saved(tmp_path / "a.avro", header("bytes", codec), fits, too_large)
    assert "(from row 2): it is too large to hold" in refusal(path)


def test_a_huge_row_count_takes_no_memory(tmp_path):
    path = saved(tmp_path / "a.avro", header(SCHEMA), block(2**30, b"\0\0"))
    assert "it is too large to hold, with 1,073,741,824 rows" in refusal(path)


def test_a_file_cut_anywhere_but_between_blocks_is_refused(tmp_path):
    parts = [header(SCHEMA), *blocks(step=2)[:2]]
    whole, ends = b"".join(parts), {len(parts[0]): 0, len(parts[0] + parts[1]): 2}
    for size in range(len(whole)):
        path = saved(tmp_path / f"{size}.avro", whole[:size])
        if size in ends:
            assert rows_of(path) == ROWS[: ends[size]]
        else:
            place = "expected an Avro" if size < 4 else "header" if size < min(ends) else "block at"
            assert place in refusal(path, partition_bytes=20)


WRONG_COUNTS = """
import sys, tfshard
sys.path.insert(0, sys.argv[1])
from support.avro_files import rows_of
for path in sys.argv[2:]:
    for columns in (None, ["flag"], ["nothing"]):
        try:
            print("read", len(rows_of(path, columns)))
        except tfshard.DataError as error:
            print(error)
"""


def test_a_wrong_row_count_is_an_error_even_among_equal_rows(tmp_path, request):
    """In a process of its own, since the library left to itself would never return."""
    schema = record({"id": "long", "flag": "boolean", "nothing": "null"})
    data, start = b"\0\0" * 10, header(schema)
    good = block(10, data)
    paths = [
        saved(tmp_path / f"{count}.avro", start, good, block(count, data), good)
        for count in (-1, 0, 1, 8, 9, 11, 12, 1000)
    ]
    lines = python(WRONG_COUNTS, request.config.rootpath / "tests", *paths).splitlines()
    assert len(lines) == 3 * len(paths)
    for line in lines:
        assert f"block at byte {len(start + good)} (from row 11): cannot be read" in line


@pytest.mark.parametrize(
    ("type", "data", "reason"),
    [
        ({"type": "enum", "name": "e", "symbols": ["A"]}, b"\2", "an enum has a symbol"),
        ("boolean", b"\2", "neither 0 nor 1"),
        ("string", encoded("long", 2**60), "do not fit its schema"),
        ("string", encoded("long", -1), "do not fit its schema"),
        (array("int"), encoded("long", 2**60), "do not fit its schema"),
        (array("int"), encoded("long", -(2**63), 1), "do not fit its schema"),
        ("int", encoded("long", 2**40), "do not fit its schema"),
    ],
)
def test_an_impossible_value_is_damage(tmp_path, capfd, type, data, reason):
    assert reason in refusal(saved(tmp_path / "a.avro", header(type), block(1, data)))
    assert not capfd.readouterr().err


def test_snappys_checksum_is_checked(tmp_path):
    damaged = block(1, encoded("string", "hello"), "snappy").replace(b"hello", b"jello")
    path = saved(tmp_path / "a.avro", header("string", "snappy"), damaged)
    assert "its checksum is wrong" in refusal(path)


@pytest.mark.parametrize(
    "schema",
    [
        b"{",
        b"\xff",
        b"[" * 100_000,
        b"7",
        b"[]",
        b'"nope"',
        b'{"type": "record", "name": "r"}',
        b'{"type": "record", "name": "r", "fields": [1]}',
        b'{"type": "fixed", "name": "r", "size": -1}',
        b'{"type": "enum", "name": "r", "symbols": ["\\ud800"]}',
        {"type": "record", "name": "r", "fields": [{"name": "a", "type": "int"}] * 2},
    ],
    ids=lambda schema: re.sub(r"\W", "", str(schema))[:30],
)
def test_an_invalid_schema_is_an_error_of_the_header(tmp_path, schema):
    assert "Avro header: cannot be read" in refusal(saved(tmp_path / "a.avro", header(schema)))


def mutated(rng, content, least):
    at, size = rng.randrange(least, len(content)), rng.choice([1, 1, 1, 2, 20])
    new = rng.choice([rng.randbytes(size), b"", b"\xff" * size, bytes(size), MARKER])
    return content[:at] + new + content[at + rng.choice([0, size, size]) :]


@pytest.mark.parametrize("codec", COMPRESSORS)
def test_mutations_give_a_short_error_or_all_rows(tmp_path, capfd, codec):
    rng, start = random.Random(codec), header(SCHEMA, codec)
    content, refused = b"".join([start, *blocks(codec, step=20)]), 0
    for number in range(150):
        least = rng.choice([0, len(start)])
        path = saved(tmp_path / f"{number}.avro", mutated(rng, content, least))
        try:
            batches = list(batches_of(path, partition_bytes=rng.choice([150, 10**6])))
        except tfshard.DataError as error:
            assert str(error).startswith(str(path)) and len(str(error)) < len(str(path)) + 300
            refused += 1
            continue
        assert sum(map(len, batches)) == len(ROWS)
        if codec in ("snappy", "bzip2", "xz") and least:  # these have checksums
            assert rows_of(path) == ROWS
        elif codec == "null":
            try:
                expected = judged(path)
            except UnicodeDecodeError:  # a job makes a bad row of that
                continue
            assert rows_of(path) == expected
    assert refused > 50
    assert not capfd.readouterr().err
