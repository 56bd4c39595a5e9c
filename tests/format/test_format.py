"""A second reader, written from docs/format.md with nothing of tfshard's."""

import json
import struct
import zlib

import pytest
from crc32c import crc32c

import tfshard
from support.datasets import numbered, write_dataset
from tfshard.reader.dataset import reader_of


def masked(data):
    crc = crc32c(data)
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32


def read_record(folder, split, number):
    manifest = json.loads((folder / "_manifest.json").read_text())
    assert (manifest["format_version"], manifest["format"]) == (1, "tfrecord")
    for shard in (shard for shard in manifest["shards"] if shard["split"] == split):
        if number < shard["records"]:
            break
        number -= shard["records"]
    data, index = (folder / shard["path"]).read_bytes(), (folder / shard["index"]).read_bytes()
    assert (len(data), crc32c(data)) == (shard["bytes"], shard["crc32c"])

    header = struct.unpack_from("<8sIIQQQIII", index)
    magic, version, compression, records, size, stream_bytes, shard_crc, flush_bytes, crc = header
    assert (magic, version, crc) == (b"TFSHIDX\0", 1, crc32c(index[:48]))
    assert ["none", "gzip", "zlib"][compression] == shard["compression"]
    assert (records, size, shard_crc) == (shard["records"], shard["bytes"], shard["crc32c"])
    points = -(-stream_bytes // flush_bytes) + 1 if flush_bytes else 0
    assert len(index) == 52 + 12 * (records + 1) + 8 * points + 4
    assert index[-4:] == struct.pack("<I", crc32c(index[:-4]))
    assert struct.unpack_from("<QI", index, 52 + 12 * records) == (stream_bytes, 0)

    start, check, stop = struct.unpack_from("<QIQ", index, 52 + 12 * number)
    if compression:
        table = struct.unpack_from(f"<{points}Q", index, 52 + 12 * (records + 1))
        first, last = start // flush_bytes, (stop - 1) // flush_bytes + 1
        data = zlib.decompressobj(-15).decompress(data[table[first] : table[last]])
        start, stop = start - first * flush_bytes, stop - first * flush_bytes
    record = data[start:stop]
    payload = record[12:-4]
    assert struct.unpack("<QI", record[:12]) == (len(payload), masked(record[:8]))
    assert record[-4:] == struct.pack("<I", masked(payload))
    assert check == masked(payload) ^ shard["crc32c"] ^ (number * 0x9E3779B1 % 2**32)
    return payload


@pytest.mark.parametrize("compression", ["none", "gzip", "zlib"])
def test_the_specification_is_enough_to_read_every_record(tmp_path, compression):
    splits = {"test": numbered(10), "train": numbered(1500)}
    write_dataset(tmp_path, splits, shards=2, compression=compression)
    ds = tfshard.open(tmp_path, "train")
    payloads = [read_record(tmp_path, "train", number) for number in range(1500)]
    assert payloads == reader_of(ds).take_block(range(1500)).payloads().to_pylist()
    assert b"row 1499" in payloads[-1]
