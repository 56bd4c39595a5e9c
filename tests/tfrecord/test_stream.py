import gzip
import random
import subprocess
import sys
import tracemalloc
import zlib
from itertools import accumulate, pairwise

import pytest

from support.foreign import HTML_PAGE, LFS_POINTER, flipped, framed, header
from tfshard.codec import Block
from tfshard.errors import DataError
from tfshard.storage import Store
from tfshard.tfrecord.sniff import is_tfrecord
from tfshard.tfrecord.stream import Damage, compression_of, read_blocks, read_placed

COMPRESS = {"none": bytes, "gzip": gzip.compress, "zlib": zlib.compress}


@pytest.fixture
def opened(tmp_path):
    files = []

    def opened(data):
        while files:
            files.pop().close()
        (tmp_path / "data").write_bytes(data)
        files.append(Store().open(str(tmp_path / "data")))
        return files[0]

    return opened


def payloads_of(blocks):
    return [block.record(row) for block in blocks for row in range(len(block))]


def salvage(file):
    items = [item for _, item in read_placed(file, lenient=True)]
    return (
        payloads_of(item for item in items if isinstance(item, Block)),
        [item for item in items if isinstance(item, Damage)],
    )


def some_payloads(count, largest=60):
    rng = random.Random(count)
    return [rng.randbytes(rng.randrange(largest)) for _ in range(count)]


def starts_of(payloads):
    return [0, *accumulate(len(payload) + 16 for payload in payloads)]


def nesting_payloads(count, before=b"", after=b""):
    return [before + framed([b"inner %d" % i] * 3) + after for i in range(count)]


@pytest.mark.parametrize("compression", COMPRESS)
@pytest.mark.parametrize("block_bytes", [1, 13, 1000, 1 << 20])
def test_records_do_not_depend_on_compression_or_block_size(opened, compression, block_bytes):
    payloads = [*some_payloads(50), b"", b"x" * 5000, b""]
    file = opened(COMPRESS[compression](framed(payloads)))
    assert compression_of(file) == compression
    assert payloads_of(read_blocks(file, block_bytes=block_bytes)) == payloads


@pytest.mark.parametrize("compression", COMPRESS)
def test_an_empty_file_has_no_records(opened, compression):
    data = COMPRESS[compression](b"")
    assert is_tfrecord(data)
    assert list(read_blocks(opened(data))) == []


@pytest.mark.parametrize("length", [0x088B1F, 0x9C78, 0x0178])
def test_a_length_that_looks_like_a_magic_number_is_still_a_length(opened, length):
    data = framed([b"a" * length, b"b"])
    assert payloads_of(read_blocks(opened(data))) == [b"a" * length, b"b"]


@pytest.mark.parametrize("compression", ["gzip", "zlib"])
@pytest.mark.parametrize("block_bytes", [7, 1 << 20])
def test_every_member_is_read_wherever_it_ends(opened, compression, block_bytes):
    payloads = some_payloads(100)
    data = framed(payloads)
    cuts = [0, 0, 5, 5, *range(40, len(data), 97), len(data)]
    members = b"".join(COMPRESS[compression](data[a:b]) for a, b in pairwise(cuts))
    assert is_tfrecord(members)
    assert payloads_of(read_blocks(opened(members + bytes(9)), block_bytes=block_bytes)) == payloads


def test_a_gzip_header_may_carry_a_name(opened, tmp_path):
    with gzip.open(tmp_path / "a long file name.gz", "wb") as out:
        out.write(framed([b"a", b"b"]))
    file = opened((tmp_path / "a long file name.gz").read_bytes())
    assert payloads_of(read_blocks(file, block_bytes=3)) == [b"a", b"b"]


def test_a_range_holds_the_records_that_start_in_it(opened):
    payloads = some_payloads(8)
    starts, file = starts_of(payloads), opened(framed(payloads))
    for stop in range(starts[2], starts[-1] + 2):
        expected = [p for p, at in zip(payloads, starts, strict=False) if starts[2] <= at < stop]
        assert payloads_of(read_blocks(file, start=starts[2], stop=stop)) == expected


def test_highly_compressed_data_streams_in_bounded_memory(opened):
    file = opened(gzip.compress(framed([bytes(100_000)] * 100)) * 20)
    tracemalloc.start()
    records = sum(len(block) for block in read_blocks(file))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert records == 2000
    assert peak < 32 << 20


@pytest.mark.parametrize("compression", COMPRESS)
@pytest.mark.parametrize("length", [2**31 - 1, 2**40])
def test_a_huge_declared_length_allocates_nothing(opened, compression, length):
    file = opened(COMPRESS[compression](framed([b"a"]) + header(length) + b"rest"))
    tracemalloc.start()
    with pytest.raises(DataError, match=r"record 1, byte 17.*(cut short|past the limit)"):
        list(read_blocks(file))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 << 20


@pytest.mark.parametrize(
    "payloads",
    [
        some_payloads(6),
        [b"%016d" % i for i in range(6)],  # a flipped length can land on a later record
        nesting_payloads(4),
        nesting_payloads(4, b"before", b"and a long stretch of other bytes after"),
    ],
    ids=["random", "equal", "nested", "embedded"],
)
def test_any_flipped_bit_is_placed_and_costs_one_record(opened, payloads):
    data, starts = framed(payloads), starts_of(payloads)
    for record, (start, stop) in enumerate(pairwise(starts)):
        for position in range(start, stop):
            file = opened(flipped(data, position, 5 if position == start else position % 8))
            with pytest.raises(DataError, match=f"data, record {record}, byte {start}: "):
                list(read_blocks(file))
            saved, (damage,) = salvage(file)
            assert saved == payloads[:record] + payloads[record + 1 :]
            assert (damage.place.offset, damage.resume) == (start, stop)


@pytest.mark.parametrize("payloads", [some_payloads(5), nesting_payloads(3)])
def test_a_cut_tail_keeps_the_whole_records_and_no_others(opened, payloads):
    data, starts = framed(payloads), starts_of(payloads)
    for size in set(range(starts[1], len(data))) - set(starts):
        whole = sum(start <= size for start in starts) - 1
        saved, (damage,) = salvage(opened(data[:size]))
        assert saved == payloads[:whole]
        assert f"record {whole}, byte {starts[whole]}: the file is cut short" in str(damage)


@pytest.mark.parametrize("after", [b"", b"a long stretch of other bytes after"])
@pytest.mark.parametrize("destroyed", [12, 15, 30])
@pytest.mark.parametrize("record", [0, 2, 4])
def test_records_inside_a_destroyed_record_are_not_saved(opened, after, destroyed, record):
    payloads = nesting_payloads(5, b"before", after)
    data, start = bytearray(framed(payloads)), starts_of(payloads)[record]
    data[start : start + destroyed] = b"\xee" * destroyed
    saved, _ = salvage(opened(data))
    assert saved == payloads[:record] + payloads[record + 1 :]


@pytest.mark.parametrize("filler", [b"\0", b"\xee"])
def test_every_record_between_holes_is_saved(opened, filler):
    payloads = some_payloads(60)
    whole, starts, rng = framed(payloads), starts_of(payloads), random.Random(1)
    for _ in range(300):
        data = bytearray(whole)
        for _ in range(rng.randint(1, 5)):
            at, size = rng.randrange(len(data) - 100), rng.randint(1, 100)
            data[at : at + size] = filler * size
        intact = [
            payload
            for payload, (a, b) in zip(payloads, pairwise(starts), strict=True)
            if data[a:b] == whole[a:b]
        ]
        assert salvage(opened(data))[0] == intact


def test_lost_or_added_bytes_cost_only_their_record(opened):
    payloads = [b"%040d" % i for i in range(6)]
    data = framed(payloads)
    for changed in (data[:130] + data[150:], data[:130] + b"extra" + data[130:]):
        assert salvage(opened(changed))[0] == payloads[:2] + payloads[3:]


@pytest.mark.parametrize("wbits", [31, 15])
def test_a_compressed_file_cut_at_a_flush_point_is_damage(opened, wbits):
    deflater = zlib.compressobj(wbits=wbits)
    cut = deflater.compress(framed([b"a", b"b"])) + deflater.flush(zlib.Z_FULL_FLUSH)
    saved, (damage,) = salvage(opened(cut))
    assert saved == [b"a", b"b"]
    assert "record 2, byte 34 once decompressed: the file is cut short" in str(damage)


@pytest.mark.parametrize("compression", ["gzip", "zlib"])
def test_damage_in_compressed_bytes_never_gives_a_wrong_record(opened, compression):
    payloads = [b"record %d" % i * 3 for i in range(20)]
    data = COMPRESS[compression](framed(payloads))
    for position in range(len(data)):
        saved, damage = salvage(opened(flipped(data, position, position % 8)))
        assert saved == [payload for payload in payloads if payload in saved]
        assert damage or saved == payloads
    saved, (damage,) = salvage(opened(flipped(data, len(data) - 1)))
    assert saved == payloads
    assert f"the {compression} data is damaged" in damage.reason


def test_records_damaged_before_compression_are_each_listed(opened):
    payloads = [b"%024d" % i for i in range(5)]
    saved, damage = salvage(opened(gzip.compress(flipped(flipped(framed(payloads), 60), 140))))
    assert saved == payloads[::2]
    assert [(each.place.record, each.resume) for each in damage] == [(1, 80), (3, 160)]


def test_bytes_after_the_last_member_are_damage(opened):
    saved, (damage,) = salvage(opened(gzip.compress(framed([b"a"])) + b"leftovers of a copy"))
    assert (saved, damage.place.record) == ([b"a"], 1)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (LFS_POINTER, "found a Git LFS pointer. Run `git lfs pull`"),
        (HTML_PAGE, "found an HTML page"),
        (b'{"error": "forbidden"}', "found JSON"),
        (gzip.compress(b"a,b\n1,2\n" * 9), "found compressed text"),
        (gzip.compress(gzip.compress(framed([b"a"]))), "compressed twice"),
        (random.Random(0).randbytes(99), "no TFRecord file, or its start is damaged"),
    ],
)
def test_something_else_in_a_shards_place_is_named(opened, data, message):
    assert not is_tfrecord(data)
    with pytest.raises(DataError, match=f"data, record 0, byte 0.*{message}"):
        list(read_blocks(opened(data)))


def test_a_gzip_file_that_is_still_open_at_exit_prints_nothing(tmp_path):
    (path := tmp_path / "x.gz").write_bytes(gzip.compress(b"abc"))
    # So held, it outlives the names of all modules.
    script = f"""
import gc, os
from tfshard.storage import Store
from tfshard.tfrecord.inflate import inflate
os.chunks = inflate(Store().open({str(path)!r}), "gzip")
assert next(os.chunks) == b"abc"
gc.freeze()
"""
    ended = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (ended.returncode, ended.stderr) == (0, "")
