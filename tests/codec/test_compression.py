import gzip
import zlib

import numpy as np
import pytest

from tfshard.codec import compression
from tfshard.codec.compression import FLUSH_BYTES, Deflater, InflateError, inflate

TEXT = b"".join(b"line %d\n" % (i * i % 1009) for i in range(40_000))


def deflated(data, kind="gzip", step=1 << 30):
    deflater = Deflater(kind)
    for start in range(0, len(data), step):
        deflater.write(data[start : start + step])
    deflater.finish()
    return deflater.drain()


@pytest.mark.parametrize("size", [0, 1, 8, 9, FLUSH_BYTES, FLUSH_BYTES + 1, len(TEXT)])
@pytest.mark.parametrize(("kind", "bits"), [("gzip", 31), ("zlib", 15)])
def test_the_output_is_one_ordinary_member(kind, bits, size):
    inflater = zlib.decompressobj(bits)
    assert inflater.decompress(deflated(TEXT[:size], kind)[0]) == TEXT[:size]
    assert inflater.eof and not inflater.unused_data


@pytest.mark.parametrize("step", [7, 1000, FLUSH_BYTES - 1, FLUSH_BYTES, 3 * FLUSH_BYTES + 5])
def test_the_output_does_not_depend_on_the_calls(step):
    assert deflated(TEXT, step=step) == deflated(TEXT)


def test_the_output_does_not_depend_on_the_compressors_address(monkeypatch):
    # The fault shows in about one chunk of 10,000 whose third byte starts a later match.
    heads = np.random.default_rng(0).integers(0, 256, (60_000, 24), np.uint8)
    data = b"".join(head + b"." + head[2:8] + b"x" * 481 for head in map(bytes, heads))
    monkeypatch.setattr(compression, "FLUSH_BYTES", 512)
    deflaters, outputs = [Deflater("gzip") for _ in range(3)], set()
    for deflater in deflaters:
        deflater.write(data)
        outputs.add(hash(deflater.drain()[0]))
    assert len(outputs) == 1


def test_inflating_starts_at_every_flush_point():
    data, points = deflated(TEXT)
    assert gzip.decompress(data) == TEXT
    assert len(points) == -(-len(TEXT) // FLUSH_BYTES) + 1
    for at in range(len(points) - 1):
        expected = TEXT[at * FLUSH_BYTES :][:FLUSH_BYTES]
        assert inflate(data[points[at] : points[at + 1]], len(expected)) == expected


def test_damaged_or_truncated_data_is_an_error():
    data, points = deflated(TEXT)
    with pytest.raises(InflateError, match="ends too early"):
        inflate(data[points[0] : points[0] + 100], FLUSH_BYTES)
    with pytest.raises(InflateError, match="damaged"):
        inflate(b"\xff" * 100, 10)
