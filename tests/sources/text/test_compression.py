import gzip
import lzma
import random
import zipfile

import pytest

import tfshard
from support.archives import zipped
from support.jobs import columns
from tfshard.errors import DataError
from tfshard.sources.detection import format_by_name, format_of
from tfshard.sources.read_options import ReadOptions
from tfshard.sources.text import compression, stream
from tfshard.storage import Store

CSV, JSONL = b"a,b\n1,x\n2,y\n", b'{"a": 1, "b": "x"}\n{"a": 2, "b": "y"}\n'
FROM_MACOS = {"d/": b"", "d/.DS_Store": b"\0", "__MACOSX/d/._t.csv": b"\0\5", "d/t.csv": CSV}


@pytest.fixture
def chunks_of(tmp_path):
    def chunks_of(content, size=1000):
        (tmp_path / "a").write_bytes(content)
        options = ReadOptions(batch_bytes=size)
        file = options.store.stat(str(tmp_path / "a"))
        return list(stream.byte_chunks(file, stream.detect_coding(file, options), 0, None, options))

    return chunks_of


@pytest.mark.parametrize(
    ("name", "content", "format"),
    [
        ("t.csv.zip", zipped(FROM_MACOS), "csv"),
        ("T.JSONL.XZ", lzma.compress(JSONL), "json"),
        ("t.zip", zipped({"t.jsonl": b"title\n" + JSONL}), "json"),
        ("t.zip", zipped({"t": CSV}), "csv"),
        ("t.txt.zip", zipped({"t.txt": JSONL}), "json"),
        ("t", lzma.compress(CSV), "csv"),
        ("t.xz", lzma.compress(JSONL), "json"),
        ("t.gz", gzip.compress(JSONL), "json"),
        ("t.gz", gzip.compress(b"[id],b\n1,2\n"), "csv"),
        ("t.gz", gzip.compress(b'{"a": 1}\t5\n{"a": 2}\t6\n'), "csv"),
        ("t.gz", gzip.compress(b'[\t{"a": [1]}\t\n]'), "json"),
        ("t.txt", JSONL.decode().encode("utf-16"), "json"),
    ],
)
def test_the_format_is_told_by_the_name_or_by_what_is_inside(tmp_path, name, content, format):
    (tmp_path / name).write_bytes(content)
    assert format_of(Store(), Store().stat(str(tmp_path / name))) == format


@pytest.mark.parametrize("name", ["a.parquet.zip", "a.npy.xz", "a.jpg.zip", "a.tar.xz", "a.zip"])
def test_only_the_name_of_a_text_counts_before_zip_or_xz(name):
    assert format_by_name(name) is None


@pytest.mark.parametrize("pattern", ["", "t*"])
def test_zip_and_xz_in_a_folder_or_glob(tmp_path, pattern):
    (tmp_path / "in").mkdir()
    (tmp_path / "in" / "t1.csv.zip").write_bytes(zipped(FROM_MACOS))
    (tmp_path / "in" / "t2.jsonl.xz").write_bytes(lzma.compress(JSONL))
    assert not tfshard.convert(tmp_path / "in" / pattern, tmp_path / "o").warnings
    assert columns(tmp_path / "o") == {"a": [1, 2, 1, 2], "b": ["x", "y", "x", "y"]}


@pytest.mark.parametrize("pack", [lzma.compress, lambda text: zipped({"t.csv": text})])
def test_a_file_that_packs_well_comes_in_chunks_of_the_asked_size(chunks_of, pack):
    assert [len(chunk) for chunk in chunks_of(pack(b"a\n" * 50_250))] == [1000] * 100 + [500]


@pytest.mark.parametrize("read_bytes", [1, 4, 1000])
def test_every_xz_stream_is_read_also_after_padding(chunks_of, monkeypatch, read_bytes):
    monkeypatch.setattr(compression, "_XZ_READ_BYTES", read_bytes)
    content = lzma.compress(CSV) + bytes(8) + lzma.compress(CSV) + lzma.compress(CSV) + bytes(4)
    assert b"".join(chunks_of(content, size=len(CSV))) == CSV * 3


def test_a_later_xz_stream_that_is_damaged_is_an_error(chunks_of):
    with pytest.raises(DataError, match="xz data is damaged"):
        chunks_of(lzma.compress(CSV) + b"?" + lzma.compress(CSV)[1:])


def test_a_damaged_zip_gives_its_text_or_a_clear_error(chunks_of):
    rng, content, refused = random.Random(0), zipped({"t.csv": CSV * 9}), 0
    for at in range(4, len(content)):
        changed = content[:at] + bytes([content[at] ^ rng.randrange(1, 256)]) + content[at + 1 :]
        try:
            assert b"".join(chunks_of(changed)) == CSV * 9
        except DataError:
            refused += 1
        with pytest.raises(DataError):
            chunks_of(content[:at])
    assert refused > 20


def with_password(content):
    flags = content.index(b"PK\x01\x02") + 8
    return content[:flags] + b"\x01" + content[flags + 1 :]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (
            zipped({"train.csv": CSV, "test.csv": CSV}),
            r'2 files \("train.csv", "test.csv"\).*Unzip',
        ),
        (zipped({"d/": b""}), "holds no file"),
        (zipped({}), "holds no file"),
        (with_password(zipped({"t.csv": CSV})), "under a password. Unzip"),
        (zipped({"t.csv": CSV}, zipfile.ZIP_BZIP2), "cannot be streamed. Unzip"),
        (zipped({"t.parquet": b"PAR1\x15\0"}), "a Parquet file inside zip.*Unpack"),
        (lzma.compress(b"\x93NUMPY\1\0"), "a NumPy array inside xz.*Unpack"),
        (zipped({"t.csv.gz": gzip.compress(CSV)}), "compressed twice. Unpack"),
    ],
)
def test_an_archive_that_is_not_one_text_says_what_to_do(chunks_of, content, message):
    with pytest.raises(DataError, match=message):
        chunks_of(content)


def test_a_zip_that_a_folder_passes_over_says_how_to_read_it(tmp_path):
    (tmp_path / "in").mkdir()
    (tmp_path / "in/april.csv").write_bytes(CSV)
    (tmp_path / "in/may.zip").write_bytes(zipped({"may.csv": CSV}))
    tfshard.convert(tmp_path / "in", tmp_path / "out")
    assert "name it as an input" in " ".join(tfshard.open(tmp_path / "out").manifest.warnings)
