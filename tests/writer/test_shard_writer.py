import numpy as np
import pytest
from crc32c import crc32c

from support.datasets import write_shard
from support.foreign import framed
from support.tensorflow_view import read_with_tensorflow
from tfshard.codec import Block
from tfshard.format import index
from tfshard.storage import Store
from tfshard.writer.formats.tfrecord import TFRecordShards

PAYLOADS = [b"record %d " % i * (i % 90) for i in range(3000)]
every_compression = pytest.mark.parametrize("compression", ["none", "gzip", "zlib"])


def write(path, blocks, compression):
    return write_shard(Store(), str(path), f"{path}.idx", blocks, compression)


@every_compression
@pytest.mark.parametrize("payloads", [PAYLOADS, []], ids=["full", "empty"])
def test_tensorflow_reads_the_shard(tmp_path, tf, compression, payloads):
    written = write(tmp_path / "shard", [Block.frame(payloads)], compression)
    assert read_with_tensorflow(tf, [tmp_path / "shard"], compression) == payloads
    data = (tmp_path / "shard").read_bytes()
    assert (written.records, written.bytes) == (len(payloads), len(data))
    assert written.crc32c == crc32c(data)
    format = TFRecordShards(None, compression, frozenset())
    assert format.size_on_disk(Block.frame(payloads)) == len(data)


@every_compression
def test_the_bytes_do_not_depend_on_the_blocks(tmp_path, compression):
    block = Block.frame(PAYLOADS)
    write(tmp_path / "whole", [block], compression)
    cuts = [(0, 0), (0, 1), (1, 700), (700, 701), (701, 3000)]
    write(tmp_path / "cut", [block.slice(*cut) for cut in cuts], compression)
    for suffix in ("", ".idx"):
        whole, cut = (tmp_path / f"{name}{suffix}" for name in ("whole", "cut"))
        assert whole.read_bytes() == cut.read_bytes()


def test_a_plain_shard_is_the_framed_records(tmp_path):
    write(tmp_path / "shard", [Block.frame(PAYLOADS)], "none")
    assert (tmp_path / "shard").read_bytes() == framed(PAYLOADS)


def test_a_failed_write_leaves_nothing(tmp_path):
    def blocks():
        yield Block.frame(PAYLOADS)
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        write(tmp_path / "shard", blocks(), "gzip")
    assert not list(tmp_path.iterdir())


def test_a_long_index_spills_and_keeps_offsets_past_32_bits(tmp_path):
    import tracemalloc

    count, rounds = 100_000, 60
    offsets, crcs = np.arange(count + 1) * 1000, np.arange(count, dtype=np.uint32)
    tracemalloc.start()
    with index.IndexWriter("none") as writer:
        for _ in range(rounds):
            writer.add(offsets, crcs)
        writer.write(Store(), str(tmp_path / "index"), writer.stream_bytes, 7)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    with Store().open(str(tmp_path / "index")) as file:
        assert peak < file.size / 2
        assert index.read_header(file).records == count * rounds
        index.check_body(file)
        last = count * rounds - 1
        entries = index.read_entries(file, last, last + 2)
    assert entries["offset"].tolist() == [last * 1000, last * 1000 + 1000]
    assert entries["check"][0] == (count - 1) ^ 7 ^ (last * 0x9E3779B1 % 2**32)
