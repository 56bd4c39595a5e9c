import pickle
import random
import struct
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pytest

from support.reference import entry, feature, field, framed, masked_crc
from tfshard.codec import (
    MAX_RECORD_BYTES,
    Block,
    RecordError,
    find_header,
    hash_bytes,
    read_ranges,
    scan,
)
from tfshard.errors import RowsError

PAYLOADS = [b"first", b"", b"x" * 300, b"last"]
STREAM = b"".join(map(framed, PAYLOADS))


def header(length):
    return struct.pack("<QI", length, masked_crc(struct.pack("<Q", length)))


def test_crcs_match_the_crc32c_package_at_every_length(cpu_level):
    rng = random.Random(0)
    payloads = [rng.randbytes(size) for size in [*range(1000), *range(6130, 6160), 100_003]]
    block = Block.frame(payloads)
    assert block.data.tobytes() == b"".join(map(framed, payloads))
    assert block.payload_crcs().tolist() == list(map(masked_crc, payloads))
    block.check()


def test_tensorflow_writes_the_same_frames(tf, tmp_path):
    with tf.io.TFRecordWriter(str(tmp_path / "file")) as writer:
        for payload in PAYLOADS:
            writer.write(payload)
    assert Block.frame(PAYLOADS).data.tobytes() == (tmp_path / "file").read_bytes()


def test_blocks_can_be_sliced_taken_from_and_joined():
    block = Block.frame(pa.array([b"skipped", *PAYLOADS]).slice(1))
    assert (len(block), block.nbytes, block.record(-1)) == (4, len(STREAM), b"last")
    assert block.slice(1, 99).payloads().to_pylist() == PAYLOADS[1:]
    assert np.shares_memory(block.slice(1, 3).data, block.data)
    assert len(block.slice(3, 1)) == len(block.take([])) == len(Block.concat([])) == 0
    assert block.take([3, 0, 0]).payloads().to_pylist() == [b"last", b"first", b"first"]
    joined = Block.concat([block.slice(2, 4), Block.empty(), block.slice(0, 2)])
    assert pickle.loads(pickle.dumps(joined)).payloads().to_pylist() == PAYLOADS[2:] + PAYLOADS[:2]
    with pytest.raises(IndexError):
        block.take([4])


def test_a_null_payload_is_a_bad_row():
    with pytest.raises(RowsError) as caught:
        Block.frame(pa.array([b"a", None, b"b", None]))
    assert [fault.row for fault in caught.value.faults] == [1, 3]


def test_every_flipped_bit_is_caught_in_its_record():
    block = Block.frame(PAYLOADS)
    for bit in range(8 * block.nbytes):
        data = block.data.copy()
        data[bit // 8] ^= 1 << bit % 8
        row = np.searchsorted(block.offsets, bit // 8, "right") - 1
        with pytest.raises(RecordError, match="checksum") as caught:
            Block(data, block.offsets).check()
        found = scan(data)
        assert caught.value.row == len(found.block) == row
        assert found.fault == caught.value.reason


@pytest.mark.parametrize("offset", [-1, 0, 20, 22, 37, 10**6, -(2**63)])
def test_offsets_are_not_trusted(offset):
    block = Block.frame(PAYLOADS)
    block.offsets[1] = offset
    with pytest.raises(RecordError, match="offsets"):
        block.check()


def test_scan_says_how_much_a_cut_record_needs():
    ends = np.cumsum([0, *(len(payload) + 16 for payload in PAYLOADS)])
    for size in range(len(STREAM) + 1):
        block, fault, needed = scan(STREAM[:size])
        whole = np.searchsorted(ends, size, "right") - 1
        assert (block.offsets.tolist(), fault) == (ends[: whole + 1].tolist(), None)
        assert needed == (len(PAYLOADS[whole]) + 16 if size - ends[whole] >= 12 else 0)


def test_a_length_past_the_limit_is_a_fault_and_no_allocation():
    assert scan(header(MAX_RECORD_BYTES))[1:] == (None, MAX_RECORD_BYTES + 16)
    for length in (MAX_RECORD_BYTES + 1, 2**64 - 1):
        assert "limit of 2 GiB" in scan(header(length)).fault


def test_find_header_finds_the_next_sound_header():
    assert [find_header(b"junk" + STREAM, start) for start in (0, 4, 5)] == [4, 4, 25]
    assert find_header(STREAM[:12], 0) == 0
    assert find_header(STREAM[:11], 0) == find_header(STREAM, 10**9) == find_header(bytes(99)) == -1


def test_read_ranges_puts_each_range_in_its_place(tmp_path):
    (tmp_path / "file").write_bytes(b"0123456789")
    out = np.full(8, ord("."), np.uint8)
    with open(tmp_path / "file", "rb") as file:
        read_ranges(file.fileno(), [7, 1, 3, 4, 9], [10, 3, 4, 5, 9], out, [5, 0, 2, 4, 8])
        assert out.tobytes() == b"123.4789"
        with pytest.raises(EOFError):
            read_ranges(file.fileno(), [8], [11], out, [0])
        for start, stop, target in [(0, 2, 7), (0, 2, -1), (2, 0, 0), (-1, 1, 0)]:
            with pytest.raises(ValueError, match="ranges"):
                read_ranges(file.fileno(), [start], [stop], out, [target])
    with open(tmp_path / "file", "ab") as file, pytest.raises(OSError, match="Bad file"):
        read_ranges(file.fileno(), [0], [1], out, [0])


def test_hash_bytes_is_fnv1a_then_splitmix64():
    def plain(data, seed):
        state = 0xCBF29CE484222325 ^ seed
        for byte in data:
            state = (state ^ byte) * 0x100000001B3 % 2**64
        state = (state ^ state >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        state = (state ^ state >> 27) * 0x94D049BB133111EB % 2**64
        return state ^ state >> 31

    values, seeds = ["a", "", None, "é" * 40], np.array([0, 1, 1, 2**64 - 1], np.uint64)
    expected = [plain((v or "").encode(), s) for v, s in zip(values, seeds.tolist(), strict=True)]
    for type in (pa.string(), pa.large_binary(), pa.string_view()):
        assert hash_bytes(pa.array(["skipped", *values], type).slice(1), seeds).tolist() == expected


def run_python(code):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)


def test_a_missing_core_is_a_clear_error():
    code = "import sys; sys.modules['tfshard.codec._core'] = None; import tfshard.codec"
    assert "tfshard's C core could not be loaded" in run_python(code).stderr.splitlines()[-1]


def test_plain_batches_need_no_heavy_import():
    payload = field(1, entry("c4", feature("int64", [1, 2])))
    result = run_python(f"""
import sys, pyarrow as pa
from tfshard.codec import Block, Codec
from tfshard.schemas import Feature, Schema
types = [pa.int8(), pa.bool_(), pa.float16(), pa.string(), pa.list_(pa.int32()), pa.float64()]
types += [pa.fixed_shape_tensor(pa.float32(), [2]), pa.list_(pa.map_(pa.int8(), pa.bool_()))]
codec = Codec(Schema(tuple(Feature("c" + str(i), type) for i, type in enumerate(types))))
batch = codec.decode(Block.frame([b"", {payload!r}]))
heavy = ("pandas", "pyarrow.compute", "google.protobuf")
print(batch.num_rows, [name for name in heavy if name in sys.modules])
""")
    assert result.stdout == "2 []\n", result.stderr
