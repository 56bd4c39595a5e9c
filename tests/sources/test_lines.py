import gzip
import lzma

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tfshard
from support.archives import zipped
from support.jobs import columns, small_pieces, text_file
from support.read_files import read_files
from tfshard.errors import DataError
from tfshard.sources import lines as lines_source

LINES = ["Zoë, 1", "", '  "as\tit is" ', "007", "NA", "a\rb\x0cc", ""]
TEXT = "".join(f"{line}\n" for line in LINES)


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("lines") / "a.txt"

    def read(content, **options):
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_files(lines_source.SOURCE, [path], **options)

    return read


def texts(result):
    return result.table["text"].to_pylist()


SAVED = {
    "lf": TEXT,
    "crlf": TEXT.replace("\n", "\r\n"),
    "bom": TEXT.encode("utf-8-sig"),
    "utf-16": TEXT.replace("\n", "\r\n").encode("utf-16"),
    "gzip": gzip.compress(TEXT.encode("utf-8-sig")),
    "xz": lzma.compress(TEXT.encode()),
    "zip": zipped({"a.txt": TEXT}),
}


@pytest.mark.parametrize("size", [1, 1000])
@pytest.mark.parametrize("form", SAVED)
def test_each_line_is_a_row_as_it_stands(read, form, size):
    result = read(SAVED[form], partition_bytes=size * 2, batch_bytes=size)
    assert (texts(result), result.warnings) == (LINES, ())


@settings(max_examples=100)
@given(st.text("aé\r\n\u2028", max_size=20), st.integers(1, 9), st.integers(1, 9))
def test_neither_partitions_nor_batches_change_the_lines(read, text, partition_bytes, batch_bytes):
    expected = text.replace("\r\n", "\n").removesuffix("\n").split("\n") if text else []
    assert texts(read(text, partition_bytes=partition_bytes, batch_bytes=batch_bytes)) == expected


def test_other_encodings_are_assumed_with_a_warning_or_named(read):
    result = read(TEXT.encode("cp1252"), partition_bytes=9)
    assert texts(result) == LINES
    assert "Windows-1252" in result.warnings[0]
    for encoding in ("cp1251", "shift_jis"):
        assert texts(read("Юля\nb".encode(encoding), encoding=encoding)) == ["Юля", "b"]


def test_a_broken_character_spoils_only_its_line(read, monkeypatch):
    monkeypatch.setattr(lines_source, "_BATCH_ROWS", 2)
    result = read("é\n".encode() * 13 + b"a\xc3\nb", partition_bytes=25, lenient=True)
    ((row, fault, origin),) = result.bad
    assert (row, origin.place, origin.text, texts(result)[-1]) == (13, "line 14", "a\\xc3", "b")
    assert "--encoding" in fault.advice


def test_a_file_with_cr_for_line_ends_gets_a_warning(read):
    assert "is one line" in read("a\rb\r", partition_bytes=2).warnings[0]


def test_html_is_text_too(read):
    assert texts(read("<html>\n</html>")) == ["<html>", "</html>"]


def test_a_line_past_the_limit_is_refused(read, monkeypatch):
    monkeypatch.setattr(lines_source, "MAX_LINE_BYTES", 20)
    with pytest.raises(DataError, match=r"line 3: .* limit of 20 bytes"):
        read("a\nb\n" + "x" * 21 + "\n", batch_bytes=7)


@pytest.mark.parametrize("pattern", ["", "*.txt*"])
def test_a_folder_or_glob_is_read_in_order_by_many_workers(tmp_path, monkeypatch, pattern):
    small_pieces(monkeypatch, 500)
    first = [f"line {n}" for n in range(300)]
    text_file(tmp_path / "in" / "2.txt", "\n".join(first))
    (tmp_path / "in" / "10.txt.gz").write_bytes(SAVED["gzip"])
    text_file(tmp_path / "in" / "README.md", "not data")
    tfshard.convert(tmp_path / "in" / pattern, tmp_path / "o", format="lines", encoding="utf-8")
    assert columns(tmp_path / "o") == {"text": first + LINES}


def test_blank_lines_keep_the_rows_of_a_zipped_table_in_line(tmp_path):
    source = text_file(tmp_path / "a.txt", "a\n\nc\n")
    labels = text_file(tmp_path / "y.csv", "y\n1\n2\n3")
    tfshard.convert(source, tmp_path / "o", format="lines", zip=labels)
    assert columns(tmp_path / "o") == {"text": ["a", "", "c"], "y": [1, 2, 3]}
