"""Seeded mutations of what Python parses: the outcome is the right records or a clear error."""

import gzip
import random
import struct
import tracemalloc
import zlib

import pytest
from crc32c import crc32c
from fuzz import run

import tfshard
from support.datasets import write_shard
from support.foreign import example, framed, write_manifest
from tfshard.checks.verify import verify
from tfshard.codec import Block, Codec, RecordError
from tfshard.codec.observe import observe
from tfshard.errors import TfshardError
from tfshard.format.index import HEADER_BYTES
from tfshard.format.manifest import Shard
from tfshard.reader.dataset import reader_of
from tfshard.schemas.infer import RAW_SCHEMA, infer
from tfshard.storage import Store
from tfshard.tfrecord.stream import read_placed

EXTREMES = [0, 1, 16, 2**31 - 1, 2**31, 2**32, 2**63 - 1, 2**63, 2**64 - 1]


def mutated(data, rng):
    data = bytearray(data)
    for _ in range(rng.randint(1, 3)):
        at, how = rng.randrange(len(data)), rng.randrange(8)
        if how < 3:
            data[at] ^= 1 << rng.randrange(8)
        elif how < 5:
            data[at & ~3 : (at & ~3) + 8] = struct.pack("<Q", rng.choice(EXTREMES))
        elif how < 7:
            other = rng.randrange(len(data) - 12) if len(data) > 12 else 0
            data[at : at + 12] = data[other : other + 12]
        else:
            del data[at + 1 : at + rng.choice([2, 13, len(data)])]
    return bytes(data)


def resealed(index):
    """With both checksums made right again, so that the checks behind them are reached."""
    fields, body = index[: HEADER_BYTES - 4], index[HEADER_BYTES:-4]
    index = fields + struct.pack("<I", crc32c(fields)) + body
    return index + struct.pack("<I", crc32c(index))


@pytest.mark.filterwarnings("ignore:.*without flush points")
@pytest.mark.parametrize("compression", ["none", "gzip"])
def test_a_mutated_index_never_gives_a_wrong_record(tmp_path, compression):
    payloads = [b"%d" % i * (i * 3000 % 17_000) for i in range(12)]
    path, index = tmp_path / "shard", tmp_path / "index"
    written = write_shard(Store(), str(path), str(index), [Block.frame(payloads)], compression)
    figures = written.records, written.bytes, written.crc32c
    write_manifest(tmp_path, [Shard("shard", "index", "train", *figures, compression)], RAW_SCHEMA)
    sound, rng, refused = index.read_bytes(), random.Random(0), 0
    tracemalloc.start()
    for attempt in range(300):
        changed = mutated(sound, rng)
        index.write_bytes(resealed(changed) if attempt % 3 else changed)
        for wanted in (range(12), [11, 0, 5]):
            try:
                block = reader_of(tfshard.open(tmp_path)).take_block(wanted)
            except TfshardError:
                refused += 1
                assert verify(tmp_path).problems, index.read_bytes().hex()
            else:
                assert block.payloads().to_pylist() == [payloads[i] for i in wanted]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert refused > 300
    assert peak < 64 << 20


@pytest.mark.parametrize("compress", [bytes, gzip.compress, zlib.compress])
def test_a_mutated_file_gives_only_records_that_it_had(tmp_path, compress):
    payloads = [example(id=i, text=b"word " * i) for i in range(20)]
    sound, path, rng = compress(framed(payloads)), tmp_path / "data", random.Random(0)
    for _ in range(500):
        path.write_bytes(mutated(sound, rng))
        with Store().open(str(path)) as file:
            items = [item for _, item in read_placed(file, lenient=True, block_bytes=500)]
        blocks = [item for item in items if isinstance(item, Block)]
        saved = Block.concat(blocks).payloads().to_pylist()
        assert saved == [payload for payload in payloads if payload in saved]
        if len(blocks) == len(items):  # only a cut between two records leaves no trace
            assert saved == payloads[: len(saved)]


def test_any_records_get_a_schema_that_the_codec_takes():
    features, rng, decoded = list(run.features()), random.Random(0), 0

    def payload(feature):
        entry = run.field(1, run.field(1, b"x"), run.field(2, feature))
        steps = run.field(1, run.field(1, b"x"), run.field(2, run.field(1, feature)))
        return run.field(1, entry) + run.field(2, steps)

    for _ in range(2000):
        feature = bytearray(rng.choice(features) or b"\0")
        sound = payload(bytes(feature))
        feature[rng.randrange(len(feature))] = rng.choice([0, 1, 2, 8, 127, rng.randrange(256)])
        block = Block.frame([payload(bytes(feature)), sound][: rng.randint(1, 2)])
        codec = Codec(infer([("file", observe(block))]).schema)
        try:
            codec.decode(block).validate(full=True)
            decoded += 1
        except RecordError as error:
            # Inference counts numbers without reading them.
            assert "malformed" in error.reason or "expected an integer" in error.reason
    assert decoded > 1500
