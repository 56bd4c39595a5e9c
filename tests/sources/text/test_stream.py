import bz2
import codecs
import gzip
import lzma
from dataclasses import replace

import pyarrow as pa
import pytest

from support.archives import zipped
from tfshard.errors import DataError, UsageError
from tfshard.sources.read_options import ReadOptions, TextOptions
from tfshard.sources.text import stream
from tfshard.sources.text.encoding import DetectedEncodings, EncodingEvidence

TEXT = "name,city\n" + "Zoë,São Paulo €\n" * 500
PACKERS = {
    "gzip": gzip.compress,
    "bz2": bz2.compress,
    "xz": lzma.compress,
    "zstd": lambda data: pa.compress(data, "zstd", asbytes=True),
}


@pytest.fixture
def text_of(tmp_path):
    def text_of(content, encoding=None, batch_bytes=101):
        (tmp_path / "a.txt").write_bytes(content)
        options = ReadOptions(text=TextOptions(encoding=encoding), batch_bytes=batch_bytes)
        file = options.store.stat(str(tmp_path / "a.txt"))
        coding = stream.detect_coding(file, options)
        if coding.encoding is None:
            found = EncodingEvidence.of(
                b"".join(stream.byte_chunks(file, coding, 0, None, options))
            )
            coding = replace(coding, encoding=DetectedEncodings.of([(file, found)]).for_file(file))
        chunks = stream.utf8_chunks(file, coding, 0, None, options)
        return b"".join(chunks).decode()

    return text_of


@pytest.mark.parametrize("pack", PACKERS.values(), ids=PACKERS)
def test_compression_is_told_by_content_and_every_member_is_read(text_of, pack):
    assert text_of(pack(TEXT.encode("utf-8-sig")) + pack(TEXT.encode())) == TEXT * 2
    assert text_of(pack(TEXT.encode("utf-16"))) == TEXT
    assert text_of(pack(b"")) == ""


@pytest.mark.parametrize("name", PACKERS)
@pytest.mark.parametrize("lost", [1, 30])
def test_a_truncated_stream_is_an_error(text_of, name, lost):
    with pytest.raises(DataError, match=f"a.txt: the {name} data is damaged or cut short"):
        text_of(PACKERS[name](TEXT.encode())[:-lost])


@pytest.mark.parametrize(
    "encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]
)
@pytest.mark.parametrize("batch_bytes", [1, 13, 1 << 20])
def test_encodings_are_told_by_content(text_of, encoding, batch_bytes):
    assert text_of(TEXT[:200].encode(encoding), None, batch_bytes) == TEXT[:200]


def test_a_big_endian_mark_is_followed(text_of):
    assert text_of(codecs.BOM_UTF16_BE + TEXT.encode("utf-16-be"), "utf-16") == TEXT


def test_text_that_begins_like_bzip2_is_text(text_of):
    assert text_of(b"BZh9,b\n1,2\n") == "BZh9,b\n1,2\n"


def test_a_named_encoding_is_used(text_of):
    assert text_of("名前,表\n".encode("shift_jis"), "shift_jis") == "名前,表\n"


def test_a_byte_that_breaks_the_encoding_is_named(text_of):
    with pytest.raises(DataError, match=r"a\.txt, byte 302: the text is not valid utf-8"):
        text_of("é".encode() + b"x" * 300 + b"\xe9 ")


@pytest.mark.parametrize("name", ["klingon", "base64"])
def test_an_unknown_encoding_is_a_usage_error(text_of, name):
    with pytest.raises(UsageError, match=name):
        text_of(b"a\n", name)


@pytest.mark.parametrize(
    ("content", "advice"),
    [
        (zipped({"[Content_Types].xml": b"", "xl/workbook.xml": b""}), "Excel workbook"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n", "git lfs pull"),
        (b"<!DOCTYPE html>\n<html>\n", "Download the file again"),
    ],
)
def test_a_workbook_lfs_pointer_or_web_page_is_refused_by_name(text_of, content, advice):
    with pytest.raises(DataError, match=advice):
        text_of(content)
