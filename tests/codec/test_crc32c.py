"""Each of the core's ways to take a CRC32C gives what the crc32c package gives."""

import mmap
import random

import numpy as np
import pytest
from crc32c import crc32c as reference

from tfshard.codec import crc32c

DATA = memoryview(random.Random(0).randbytes(3 << 20))


def test_the_check_value_of_the_standard(cpu_level):
    assert crc32c(b"123456789") == 0xE3069283


def test_every_short_length_at_every_alignment(cpu_level):
    # Up to three rounds of the widest loop, with every tail.
    pieces = [DATA[start : start + size] for start in range(64) for size in range(1600)]
    assert list(map(crc32c, pieces)) == list(map(reference, pieces))


def test_long_buffers_that_continue_a_crc(cpu_level):
    rng = random.Random(1)
    for size in [*range(6100, 6200), *(int(2 ** rng.uniform(0, 21)) for _ in range(300))]:
        piece, before = DATA[rng.randrange(4096) :][:size], rng.getrandbits(32)
        assert crc32c(piece, before) == reference(piece, before), size


def test_each_single_bit(cpu_level):
    """A CRC is linear, so this proves every constant that a buffer of this length meets."""
    data = bytearray(3 * 384 + 2 * 96 + 15)
    for bit in range(8 * len(data)):
        data[bit // 8] = 1 << bit % 8
        assert crc32c(data) == reference(data), bit
        data[bit // 8] = 0


def test_no_bytes_leave_a_crc_as_it_is(cpu_level):
    assert [crc32c(b"", before) for before in (0, 7, 2**32 - 1)] == [0, 7, 2**32 - 1]


def test_any_contiguous_buffer_is_taken_as_its_bytes():
    numbers = np.arange(1000, dtype=np.int64)
    with mmap.mmap(-1, numbers.nbytes) as mapped:
        mapped.write(numbers.tobytes())
        assert crc32c(numbers) == crc32c(mapped) == reference(numbers.tobytes())
    with pytest.raises(ValueError, match="contiguous"):
        crc32c(numbers[::2])
    with pytest.raises(TypeError):
        crc32c("text")
