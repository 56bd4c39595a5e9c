"""Each kind of damage, as a reader meets it and as verify lists it."""

import gzip
import re
import shutil

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from crc32c import crc32c

import tfshard
from support.datasets import (
    RAW,
    adopt_compressed,
    edit_manifest,
    numbered,
    record_offsets,
    write_dataset,
    write_manifest,
)
from support.foreign import HTML_PAGE, LFS_POINTER, flipped, framed
from tfshard import DataError, TfshardError
from tfshard.checks.verify import verify
from tfshard.errors import ChangedError, NotFoundError
from tfshard.format.manifest import Shard
from tfshard.reader import indexed
from tfshard.schemas import Feature, Schema

every_compression = pytest.mark.parametrize("compression", ["none", "gzip", "zlib"])


def change(path, edit):
    path.write_bytes(edit(path.read_bytes()))


def listed(folder, **options):
    return "\n".join(verify(folder, **options).problems)


@every_compression
def test_a_sound_dataset_has_no_problems(tmp_path, compression):
    splits = {"a": numbered(5000), "b": numbered(7)}
    size, calls = write_dataset(tmp_path, splits, compression=compression).bytes, []
    verdict = verify(tmp_path, progress=lambda *call: calls.append(call))
    assert verdict == type(verdict)(5007, 6, size, [], [])
    assert calls == sorted(calls)
    assert calls[-1] == (size, size)


@pytest.mark.parametrize(
    "within", [0, 7, 9, 20, -2], ids=["length", "top", "crc", "payload", "tail"]
)
def test_flipped_bits_are_all_named(tmp_path, within):
    shard = write_dataset(tmp_path, numbered(300)).shards[1]
    offsets = record_offsets(tmp_path, shard)
    for record in (5, 60):
        position = offsets[record + (within < 0)] + within
        change(tmp_path / shard.path, lambda data, at=position: flipped(data, at, 6))
    places = [f"{shard.path}, record {record}, byte {offsets[record]:,}: " for record in (5, 60)]
    ds = tfshard.open(tmp_path)
    reads = [lambda: ds[105], lambda: ds.record(105), lambda: ds.take([0, 105]), ds.to_arrow]
    for read in [*reads, lambda: list(ds.batches(7, start=90, pad=0))]:
        with pytest.raises(DataError, match=f"({places[0]}|{places[1]}).*tfshard verify"):
            read()
    assert ds[106]["id"] == 106
    first, second, checksum = verify(tmp_path).problems
    assert places[0] in first and places[1] in second and "CRC32C" in checksum


def test_a_hole_is_one_line_and_later_records_keep_their_numbers(tmp_path):
    (shard,) = write_dataset(tmp_path, numbered(300), shards=1).shards
    offsets = record_offsets(tmp_path, shard)
    start, stop = offsets[10], offsets[50]
    change(tmp_path / shard.path, lambda data: data[:start] + bytes(stop - start) + data[stop:])
    change(tmp_path / shard.path, lambda data: flipped(data, offsets[200] + 15))
    hole, flip, _ = verify(tmp_path).problems
    assert re.search("record 10, .* up to 49 ", hole)
    assert "record 200, " in flip


@pytest.mark.parametrize("compression", ["gzip", "zlib"])
def test_damage_in_a_compressed_shard_stops_at_the_next_flush_point(tmp_path, compression):
    (shard,) = write_dataset(tmp_path, numbered(6000), None, 1, compression).shards
    for at in (shard.bytes // 4, shard.bytes * 3 // 4):
        change(tmp_path / shard.path, lambda data, at=at: data[:at] + bytes(9) + data[at + 9 :])
    records = re.findall(r"record ([\d,]+), byte [\d,]+ once decompressed", listed(tmp_path))
    records = [int(record.replace(",", "")) for record in records]
    assert 1000 < records[0] < 2000 and 4000 < records[-1] < 5000
    ds = tfshard.open(tmp_path)
    with pytest.raises(DataError, match=f"record {records[0]:,}, byte"):
        ds[records[0]]
    assert ds.take([0, 3000, 5999])["id"].tolist() == [0, 3000, 5999]


@pytest.mark.parametrize("extra", [0, 5], ids=["between records", "within a record"])
def test_a_cut_tail_is_named(tmp_path, extra):
    shard = write_dataset(tmp_path, numbered(300)).shards[0]
    offset = record_offsets(tmp_path, shard)[40]
    change(tmp_path / shard.path, lambda data: data[: offset + extra])
    place = f"{shard.path}, record 40, byte {offset:,}: "
    with pytest.raises(ChangedError, match=place + "the file is cut short"):
        tfshard.open(tmp_path)[0]
    assert place in listed(tmp_path)
    assert f"found {offset + extra:,}" in listed(tmp_path, quick=True)


def test_a_gzip_cut_at_a_flush_point_is_named(tmp_path):
    payloads = [b"%01008d" % i for i in range(200)]  # 64 records lie between flush points
    (shard,) = write_dataset(tmp_path, pa.record_batch({"record": payloads}), RAW, 1, "gzip").shards
    point = np.fromfile(tmp_path / shard.index, "<u8", 3, offset=52 + 12 * 201)[2]
    change(tmp_path / shard.path, lambda data: data[:point])
    assert "record 128, byte 131,072 once decompressed: the file is cut short" in listed(tmp_path)
    with pytest.raises(ChangedError, match=shard.path):
        tfshard.open(tmp_path)[0]


@every_compression
def test_verify_lists_every_shards_trouble(tmp_path, compression):
    shards = write_dataset(tmp_path, numbered(70), None, 7, compression).shards
    (tmp_path / shards[0].path).unlink()
    (tmp_path / shards[1].path).write_bytes(LFS_POINTER)
    (tmp_path / shards[2].path).write_bytes(HTML_PAGE)
    (tmp_path / shards[3].index).unlink()
    one, other = (tmp_path / shard.index for shard in shards[4:6])
    kept = one.read_bytes()
    one.write_bytes(other.read_bytes())
    other.write_bytes(kept)
    expected = ["shard is missing", "LFS pointer", "HTML page", "index is missing"]
    expected += ["belongs to another shard"] * 2
    ds = tfshard.open(tmp_path)
    for at, words in enumerate(expected):
        with pytest.raises(TfshardError, match=f"{shards[at].path}.*{words}"):
            ds[10 * at]
    assert ds[60]["id"] == 60
    for quick in (False, True):
        problems = verify(tmp_path, quick=quick).problems
        for shard, words, problem in zip(shards[:6], expected, problems, strict=True):
            assert shard.path in problem and words in problem


@pytest.mark.parametrize("already_open", [False, True])
def test_a_rewritten_shard_of_the_same_size_is_never_a_wrong_record(tmp_path, already_open):
    (shard,) = write_dataset(tmp_path, pa.record_batch({"record": [b"a", b"b"]}), RAW, 1).shards
    ds = tfshard.open(tmp_path)
    if already_open:
        assert ds.record(0) == b"a"
    (tmp_path / shard.path).write_bytes(framed([b"b", b"a"]))
    with pytest.raises(ChangedError, match="record 1, byte 17: this is not the record"):
        ds.record(1)
    assert "record 0, byte 0: this is not the record" in listed(tmp_path)
    (tmp_path / shard.path).write_bytes(framed([b"a", b"b"]))
    assert ds.record(1) == b"b"


def test_an_overwritten_dataset_asks_to_be_opened_again(tmp_path):
    write_dataset(tmp_path / "out", numbered(9))
    ds = tfshard.open(tmp_path / "out")
    shutil.rmtree(tmp_path / "out")
    write_dataset(tmp_path / "out", numbered(9, 100), commit="000002bbbbbbbbbb")
    with pytest.raises(NotFoundError, match="overwritten, open it again"):
        ds[0]


@pytest.mark.parametrize("compression", ["none", "gzip"])
def test_no_damage_to_an_index_gives_a_wrong_record_or_escapes_verify(tmp_path, compression):
    (shard,) = write_dataset(tmp_path, numbered(6), None, 1, compression).shards
    sound, texts = (tmp_path / shard.index).read_bytes(), numbered(6)["text"].to_pylist()
    damaged = [flipped(sound, at, bit) for at in range(len(sound)) for bit in (0, 4, 7)]
    for data in [*damaged, *(sound[:size] for size in range(0, len(sound), 5)), sound + b"\0"]:
        (tmp_path / shard.index).write_bytes(data)
        for rows in ([0, 1, 2, 3, 4, 5], [5, 0, 2], [3]):
            try:
                found = tfshard.open(tmp_path).take(rows)["text"].tolist()
            except DataError as error:
                assert shard.index in str(error)
            else:
                assert found == [texts[row] for row in rows]
        (problem,) = verify(tmp_path).problems
        assert shard.index in problem


def test_a_wrong_flush_point_in_a_well_summed_index_is_found(tmp_path):
    (shard,) = write_dataset(tmp_path, numbered(2000), None, 1, "gzip").shards
    body = flipped((tmp_path / shard.index).read_bytes()[:-4], 52 + 12 * 2001 + 16, 5)
    (tmp_path / shard.index).write_bytes(body + crc32c(body).to_bytes(4, "little"))
    assert f"{shard.index}: a flush point is wrong" in listed(tmp_path)


def test_a_damaged_offset_does_not_size_an_allocation(tmp_path, monkeypatch):
    batch = pa.record_batch({"record": [bytes(1 << 20)] * 40})
    (shard,) = write_dataset(tmp_path, batch, RAW, 1, "gzip").shards
    change(tmp_path / shard.index, lambda data: flipped(data, 52 + 12 + 3, 1))  # 32 MiB more
    monkeypatch.setattr(indexed, "allocate", None)
    with pytest.raises(DataError, match="index does not match its checksum"):
        tfshard.open(tmp_path)[0]


def test_a_record_that_breaks_the_schema_is_located(tmp_path):
    write_dataset(tmp_path, numbered(300))
    narrow = Schema((Feature("id", pa.int8()), Feature("text", pa.string())))
    edit_manifest(tmp_path, plain_schema=narrow.to_dict())
    with pytest.raises(DataError, match=r"00001-of-00003.tfrecord, record 28, .*is intact"):
        list(tfshard.open(tmp_path).batches(10))
    assert tfshard.open(tmp_path, columns=["text"])[128]["text"].startswith("row 128")


def test_a_foreign_compressed_shard_is_verified_and_its_damage_named(tmp_path):
    adopt_compressed(tmp_path, [b"%d," % i * 50 for i in range(3000)], gzip.compress)
    assert verify(tmp_path).problems == []
    change(tmp_path / "foreign", lambda data: data[:9000] + bytes(20) + data[9020:])
    assert re.search(r"foreign, record [\d,]+, byte", listed(tmp_path))
    with pytest.raises(DataError, match=r"foreign, record [\d,]+, byte"):
        list(tfshard.open(tmp_path))


def test_a_quick_check_says_what_it_cannot_see(tmp_path):
    shard = write_dataset(tmp_path, numbered(9)).shards[0]
    change(tmp_path / shard.path, lambda data: flipped(data, 20))
    verdict = verify(tmp_path, quick=True)
    assert verdict.problems == []
    assert "For 3 of 3 shards the store gave no CRC32C" in verdict.notes[0]


def test_a_stray_shard_gets_a_note(tmp_path):
    write_dataset(tmp_path, numbered(9))
    (tmp_path / "train-old.tfrecord").touch()
    (note,) = verify(tmp_path).notes
    assert "train-old.tfrecord" in note


def test_parquet_files_are_checked_by_size_checksum_and_rows(tmp_path):
    pq.write_table(pa.table(numbered(50)), tmp_path / "a.parquet")
    data = (tmp_path / "a.parquet").read_bytes()

    def problems(content, rows=50):
        (tmp_path / "a.parquet").write_bytes(content)
        shard = Shard("a.parquet", None, "train", rows, len(data), crc32c(data))
        write_manifest(tmp_path, RAW, [shard], format="parquet")
        return listed(tmp_path)

    assert problems(data) == ""
    assert "expected 51 rows, found 50" in problems(data, 51)
    assert "CRC32C" in problems(flipped(data, 40))
    assert "footer cannot be read" in problems(data[:-9])
