import gzip
import pickle

import pyarrow as pa
import pytest
from crc32c import crc32c

import tfshard
from support.foreign import adopt, example, flipped, framed, write
from tfshard.checks.verify import verify
from tfshard.errors import DataError, TfshardError
from tfshard.schemas import Feature, Schema
from tfshard.storage import Store
from tfshard.writer.adopt import adopt_file
from tfshard.writer.dali import write_dali_index


def numbered(start, stop):
    return [example(id=i) for i in range(start, stop)]


@pytest.mark.filterwarnings("ignore:.*without flush points")
@pytest.mark.parametrize("where", ["data", "elsewhere"])
def test_adopted_files_are_unchanged_and_open_by_their_manifest(tmp_path, where):
    paths = [
        write(tmp_path / "data" / "a" / "part-0", numbered(0, 5)),
        write(
            tmp_path / "data" / "b" / "part-0", numbered(5, 9), lambda d: gzip.compress(d) + b"\0"
        ),
        write(tmp_path / "data" / "b" / "part-1", []),
    ]
    before = [(path.read_bytes(), path.stat().st_mtime_ns) for path in paths]
    adoption = adopt(tmp_path / "data", tmp_path / where)
    assert [(path.read_bytes(), path.stat().st_mtime_ns) for path in paths] == before
    assert [shard.crc32c for shard in adoption.shards] == [crc32c(data) for data, _ in before[:2]]
    assert "1 of the 2 files are compressed" in adoption.warnings[0]
    ds = tfshard.open(tmp_path / where)
    assert ds.manifest is not None
    assert ds.take([8, 0, 5, 4])["id"].tolist() == [8, 0, 5, 4]
    assert verify(tmp_path / where).problems == []


def test_a_file_of_many_blocks_gets_its_checksum_and_dali_index(tmp_path):
    payloads = [bytes([i % 256]) * (i * 37 % 20_000) for i in range(1000)]
    path, store = write(tmp_path / "data", payloads), Store()
    adopted = adopt_file(store, store.stat(str(path)), f"{path}.own")
    write_dali_index(store, f"{path}.own", f"{path}.idx", None)
    assert pickle.loads(pickle.dumps(adopted)).crc32c == crc32c(data := path.read_bytes())
    lines = (tmp_path / "data.idx").read_text().splitlines()
    ranges = [tuple(map(int, line.split(" "))) for line in lines]
    assert [data[at : at + size] for at, size in ranges] == [framed([p]) for p in payloads]


def test_threads_change_neither_the_index_nor_what_is_seen(tmp_path):
    records = [example(**{f"key{i // 100}": bytes(30_000 + i)}) for i in range(700)]
    path, store = write(tmp_path / "data", records), Store()
    one, three = (adopt_file(store, store.stat(str(path)), f"{path}.{n}", n) for n in (1, 3))
    assert one.observation == three.observation and one.observation.records == 700
    assert (tmp_path / "data.1").read_bytes() == (tmp_path / "data.3").read_bytes()


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (flipped(framed([b"a", b"b"]), 30), "record 1, byte 17"),
        (gzip.compress(framed([b"a"])), "a DALI index is for uncompressed files"),
    ],
)
def test_a_file_that_cannot_be_adopted_leaves_no_index(tmp_path, data, message):
    (path := tmp_path / "data").write_bytes(data)
    with pytest.raises(DataError, match=message):
        tfshard.index(path, dali=True)
    assert list(tmp_path.iterdir()) == [path]


def test_a_shard_rewritten_after_indexing_never_gives_a_wrong_record(tmp_path):
    write(tmp_path / "part-0", numbered(0, 5))
    adopt(tmp_path, tmp_path)
    write(tmp_path / "part-0", numbered(5, 10))
    with pytest.raises(TfshardError, match="not the record that was indexed"):
        tfshard.open(tmp_path)[2]


def test_a_schema_file_settles_two_kinds(tmp_path):
    write(tmp_path / "part-0", [example(x=1), example(x=b"one")])
    with pytest.raises(DataError, match='record 1, feature "x": found bytes_list'):
        adopt(tmp_path, tmp_path)
    adopt(tmp_path, tmp_path, Schema((Feature("x", pa.int64()),)))
    assert tfshard.open(tmp_path)[0] == {"x": 1}


def test_a_real_tfds_folder_keeps_its_splits(corpus, tmp_path):
    adoption = adopt(corpus / "tfrecord" / "tfds_c4", tmp_path)
    assert adoption.splits == ("train", "validation")
    assert [len(tfshard.open(tmp_path, split)) for split in adoption.splits] == [1000, 200]
