"""Which .zip and .xz files of a folder are its tables, and a folder that has no table."""

import gzip
import lzma
import pickle

import pytest

import tfshard
from support.archives import zipped
from support.jobs import parquet, table
from tfshard.errors import DataError, NotFoundError
from tfshard.sources.listing.inputs import list_inputs
from tfshard.sources.npy import source as npy
from tfshard.sources.read_options import ReadOptions
from tfshard.storage import Store

CSV = b"a,b\n1,2\n"
ZIP = zipped({"t.csv": CSV})
ARRAY_RECORD = bytes.fromhex("83af70d10d884a3f") + bytes(56)


def listed(folder, files, pattern="", format=None):
    for name, content in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_bytes(content)
    warnings = []
    inputs = list_inputs(Store(), [str(folder / pattern)], format, None, warnings)
    return [each.file.url.removeprefix(f"{folder}/") for each in inputs], " ".join(warnings)


@pytest.mark.parametrize("format", [None, "csv"])
@pytest.mark.parametrize("unpacked", ["t.csv", "t/t.csv", "t.csv/t.csv"])
def test_an_archive_beside_its_unpacked_table_is_passed_over(tmp_path, unpacked, format):
    files = {unpacked: CSV, "t.csv.zip": ZIP, "t.csv.xz": lzma.compress(CSV), "u.csv.zip": ZIP}
    names, warnings = listed(tmp_path, files, format=format)
    assert names == [unpacked, "u.csv.zip"]
    assert 'passed over "t.csv.xz", "t.csv.zip"' in warnings
    assert listed(tmp_path, {}, "*.zip", format) == (["t.csv.zip", "u.csv.zip"], "")


def test_an_archive_beside_parquet_is_passed_over(tmp_path):
    parquet(tmp_path / "t.parquet", table(1))
    assert listed(tmp_path, {"t.csv.zip": ZIP})[0] == ["t.parquet"]


def test_an_archive_not_named_as_a_table_is_read_only_where_there_is_no_other(tmp_path):
    files = {"1.zip": ZIP, "2.xz": lzma.compress(CSV), "get.sh": b"echo"}
    assert listed(tmp_path, files)[0] == ["1.zip", "2.xz"]
    assert listed(tmp_path, {"t.txt": CSV})[0] == ["t.txt"]


def test_a_table_that_is_read_both_gzipped_and_plain_gets_a_warning(tmp_path):
    names, warnings = listed(tmp_path, {"t.csv": CSV, "t.csv.gz": gzip.compress(CSV)})
    assert names == ["t.csv", "t.csv.gz"]
    assert "its rows come twice" in warnings


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (
            {"README": b"hello", "b.xlsx": zipped({"a": b"", "xl/a": b""})},
            "an Excel workbook. Save",
        ),
        ({"data": pickle.dumps([1, 2, 3])}, "a Python pickle"),
        ({"features.json": b"{}", "a.array_record-0-of-1": ARRAY_RECORD}, "an ArrayRecord"),
    ],
)
def test_a_folder_of_what_is_not_read_names_its_kind(tmp_path, files, message):
    with pytest.raises(DataError, match=message):
        listed(tmp_path, files)


def test_opening_a_folder_of_unread_files_gives_their_advice(tmp_path):
    (tmp_path / "a.pkl").write_bytes(pickle.dumps([1, 2, 3]))
    with pytest.raises(NotFoundError, match="a Python pickle.*If you trust the file"):
        tfshard.open(tmp_path)


def test_the_npy_reader_names_another_kind(tmp_path):
    (tmp_path / "a.npy").write_bytes(pickle.dumps([1, 2, 3]))
    with pytest.raises(DataError, match="a Python pickle"):
        list(npy.SOURCE.partitions(Store().stat(str(tmp_path / "a.npy")), ReadOptions()))
