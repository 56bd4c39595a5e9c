import gzip
import pickle
import random

import pyarrow as pa
import pytest

from support.datasets import write_shard
from support.foreign import adopt, example, flipped, framed, write, write_manifest
from tfshard.codec import Block
from tfshard.errors import DataError
from tfshard.format.manifest import Shard
from tfshard.job.survey import Segment, settle_boundaries, survey_segment
from tfshard.schemas import Feature, Schema
from tfshard.sources.read_options import ReadOptions
from tfshard.sources.tfrecord import source as tfrecord
from tfshard.storage import Store

IDS = Schema((Feature("id", pa.int16(), required=True), Feature("noise", pa.binary())))


class Source:
    """Files taken through the survey as the pipeline takes them."""

    def __init__(self, *paths, **options):
        self.options = options = ReadOptions(**options)
        files = [options.store.stat(str(path)) for path in paths]
        partitions = [
            partition for file in files for partition in tfrecord.SOURCE.partitions(file, options)
        ]
        segments = [
            Segment((0, i), "tfrecord", (partition,)) for i, partition in enumerate(partitions)
        ]
        surveyed = pickle.loads(pickle.dumps([survey_segment(each, options) for each in segments]))
        settled = settle_boundaries(surveyed, lambda _: options)
        self.surveys = [(each.segment.partitions[0], each.surveys[0]) for each in settled]
        self.inferred = pickle.loads(
            pickle.dumps(tfrecord.SOURCE.infer_columns(self.surveys, options))
        )

    def records(self):
        """Payloads, with its place in the stead of any damage."""
        found = []
        for partition, survey in self.surveys:
            before = len(found)
            for part in tfrecord.SOURCE.records(partition, self.options):
                found += part.block.payloads().to_pylist()
                found += [origin.place for origin, _ in part.damage]
            assert len(found) - before == survey.rows
        return found

    def rows(self):
        """Dicts, with its place and reason in the stead of a bad row."""
        found = []
        for partition, _ in self.surveys:
            for part in tfrecord.SOURCE.read(partition, self.inferred, self.options):
                assert part.batch.schema == self.inferred.schema
                rows = part.batch.to_pylist()
                for fault in part.faults:
                    rows[fault.row] = f"{part.origin(fault.row).place}: {fault.reason}"
                found += rows
        return found


def noisy(count):
    rng = random.Random(count)
    return [example(id=i, noise=rng.randbytes(rng.randrange(1, 400))) for i in range(count)]


def write_dataset(folder, payloads, schema=IDS, compression="none"):
    path = folder / "train-0.tfrecord"
    blocks = [Block.frame(payloads)]
    written = write_shard(Store(), str(path), str(folder / "_index" / "0.idx"), blocks, compression)
    figures = written.records, written.bytes, written.crc32c
    write_manifest(
        folder, [Shard(path.name, "_index/0.idx", "train", *figures, compression)], schema
    )
    return path


@pytest.mark.parametrize("partition_bytes", [7, 100, 1000, 1 << 20])
def test_a_plain_file_is_cut_anywhere_even_if_payloads_hold_records(tmp_path, partition_bytes):
    payloads = [example(id=i, inner=framed([example(id=1.5)] * (i % 5))) for i in range(30)]
    path = write(tmp_path / "a", payloads)
    source = Source(path, partition_bytes=partition_bytes, batch_bytes=200)
    assert len(source.surveys) == -(-path.stat().st_size // partition_bytes)
    assert source.records() == payloads
    assert [row["id"] for row in source.rows()] == list(range(30))


def test_compressed_and_empty_files_are_one_partition_each(tmp_path):
    packed, empty = write(tmp_path / "a", noisy(50), gzip.compress), write(tmp_path / "b", [])
    source = Source(packed, empty, packed, partition_bytes=100)
    assert len(source.surveys) == 3
    assert source.records() == noisy(50) * 2
    assert Source(empty).rows() == []


@pytest.mark.parametrize("partition_bytes", [25, 130, 1 << 20])
def test_damage_is_named_or_else_skipped_however_the_file_is_cut(tmp_path, partition_bytes):
    payloads = [example(id=b"%011d" % i) for i in range(10)]
    size = len(framed(payloads[:1]))
    path = tmp_path / "a"
    path.write_bytes(flipped(flipped(framed(payloads), 3 * size + 1), 6 * size + 20)[:-2])
    with pytest.raises(DataError, match=f"a, record 3, byte {3 * size}: "):
        Source(path, partition_bytes=partition_bytes)
    source = Source(path, partition_bytes=partition_bytes, lenient=True)
    lost = {i: f"record {i}, byte {i * size}" for i in (3, 6, 9)}
    assert source.records() == [lost.get(i, payload) for i, payload in enumerate(payloads)]
    rows = source.rows()
    assert rows[4] == {"id": "00000000004"}
    assert rows[6].startswith(lost[6]) and rows[6].endswith(f"{size} bytes are unusable")


def test_conflicting_records_can_be_passed_on_but_not_decoded(tmp_path):
    payloads = [example(x=1, y=1), example(x=1.5, y=2)]
    path = write(tmp_path / "a", payloads)
    source = Source(path)
    assert (source.inferred.plan.schema.record, source.records()) == ("raw", payloads)
    assert "found float_list" in source.inferred.warnings[0]
    with pytest.raises(DataError, match='record 1, feature "x"'):
        tfrecord.SOURCE.require_decodable(source.inferred)
    with pytest.raises(DataError, match='record 1, feature "x"'):
        Source(path, columns=frozenset("x"))
    assert Source(path, columns=frozenset("y")).rows() == [{"y": 1}, {"y": 2}]


def test_records_that_break_a_wanted_schema_are_bad_rows(tmp_path):
    event = b"\x09" + bytes(8)
    payloads = [example(x=1, y=1.5), example(x=1.5, y=1), event, example(x=4), example(x=300)]
    wanted = Schema((Feature("x", pa.int8()), Feature("y", pa.int64())))
    rows = Source(write(tmp_path / "a", payloads), wanted=wanted, partition_bytes=100).rows()
    assert rows.pop(3) == {"x": 4, "y": None}
    for row, place, reason in zip(rows, "0124", ["float", "float", "another", "300"], strict=True):
        assert row.startswith(f"record {place}: ") and reason in row


@pytest.mark.parametrize("compression", ["none", "gzip", "zlib"])
def test_our_own_shard_keeps_its_types_and_is_cut_by_its_index(tmp_path, compression):
    path = write_dataset(tmp_path, noisy(1500), compression=compression)
    source = Source(path, partition_bytes=100_000, batch_bytes=30_000)
    assert source.inferred.plan.schema == IDS
    assert [survey.rows for _, survey in source.surveys] == [375] * 4
    assert source.records() == noisy(1500)
    assert [row["id"] for row in source.rows()] == list(range(1500))


def test_an_adopted_compressed_shard_is_one_partition(tmp_path):
    path = write(tmp_path / "a", noisy(100), gzip.compress)
    adopt(tmp_path, tmp_path)
    source = Source(path, partition_bytes=100, batch_bytes=1000)
    assert (len(source.surveys), source.records()) == (1, noisy(100))


def test_a_shard_without_its_index_is_scanned(tmp_path):
    path = write_dataset(tmp_path, noisy(20))
    (tmp_path / "_index" / "0.idx").unlink()
    source = Source(path, partition_bytes=1000)
    assert (source.inferred.plan.schema, source.records()) == (IDS, noisy(20))


def test_damage_in_our_own_shard_is_named_or_skipped(tmp_path):
    path = write_dataset(tmp_path, noisy(20))
    start = len(framed(noisy(20)[:4]))
    path.write_bytes(flipped(path.read_bytes(), start + 15))
    with pytest.raises(DataError, match=f"record 4, byte {start:,}: its data"):
        Source(path).records()
    assert Source(path, lenient=True).records()[3:6:2] == noisy(20)[3:6:2]


def test_a_shard_cut_between_records_is_caught_by_its_count(tmp_path):
    path = write_dataset(tmp_path, noisy(20))
    write(path, noisy(20)[:15])
    with pytest.raises(DataError, match="gives it 20 records, and 15 were found"):
        Source(path, partition_bytes=1000)
    assert "15 were found" in Source(path, lenient=True).inferred.warnings[0]


def test_datasets_and_unindexed_files_merge_where_their_types_widen(tmp_path):
    ours = write_dataset(tmp_path / "ours", [example(id=1, noise=b"\xff")])
    unindexed = write(tmp_path / "unindexed", [example(id=1 << 40, more=1.5)])
    assert Source(ours, unindexed).rows() == [
        {"id": 1, "noise": b"\xff", "more": None},
        {"id": 1 << 40, "noise": None, "more": 1.5},
    ]
    for other in (example(id=1.5), b"plain text"):
        source = Source(ours, write(tmp_path / "unindexed", [other]))
        assert (source.inferred.plan.schema.record, len(source.records())) == ("raw", 2)
        with pytest.raises(DataError, match="Convert them apart"):
            source.rows()
