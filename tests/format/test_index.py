import numpy as np
import pytest
from crc32c import crc32c

from tfshard.format import index
from tfshard.storage import Store


@pytest.mark.parametrize("records", [0, 1, (1 << 14) - 1, 1 << 14, (1 << 14) + 1, (1 << 20) + 7])
def test_every_entry_is_written_however_many_wait(tmp_path, records):
    """The sizes lie about the edge of a piece, and past what is kept in memory."""
    rng = np.random.default_rng(records)
    offsets = np.concatenate([[0], np.cumsum(rng.integers(16, 9000, records))])
    crcs = rng.integers(0, 2**32, records, np.uint32)
    with index.IndexWriter("none") as writer:
        for first in range(0, records + 1, 5000):
            writer.add(offsets[first : first + 5001] - offsets[first], crcs[first : first + 5000])
        writer.write(Store(), f"{tmp_path}/index", int(offsets[-1]), 0xABCDEF01)

    data = (tmp_path / "index").read_bytes()
    entries = np.frombuffer(data[index.HEADER_BYTES : -4], index.ENTRY)
    checks = crcs ^ (np.arange(records) * 0x9E3779B1 & 0xFFFFFFFF) ^ 0xABCDEF01
    assert np.array_equal(entries["offset"], offsets)
    assert np.array_equal(entries["check"], [*checks, 0])
    assert int.from_bytes(data[-4:], "little") == crc32c(data[:-4])
