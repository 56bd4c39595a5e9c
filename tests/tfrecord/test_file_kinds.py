"""A file that tfshard does not read is called by its name, with advice that works."""

import gzip
import io
import pickle
import re
import sqlite3
from contextlib import closing

import duckdb
import pandas as pd
import pytest

import tfshard
from support.archives import tarred, zipped
from support.jobs import columns
from tfshard.checks.verify import verify
from tfshard.codec import Block
from tfshard.errors import DataError
from tfshard.sources.detection import format_by_name, format_of
from tfshard.sources.read_options import ReadOptions
from tfshard.sources.registered import source_named
from tfshard.storage import Store
from tfshard.tfrecord import sniff

TABLE = {"a": [1, 2]}


def saved_by(write):
    buffer = io.BytesIO()
    write(buffer)
    return buffer.getvalue()


def sqlite():
    with closing(sqlite3.connect(":memory:")) as connection:
        pd.DataFrame(TABLE).to_sql("t", connection, index=False)
        return connection.serialize()


MEMBERS = {"0.txt": b"oak", "1.txt": b"elm"}
KINDS = {
    "b.xlsx": (zipped({"docProps/app.xml": b"<a/>", "xl/workbook.xml": b""}), "an Excel workbook"),
    "b.xls": (bytes.fromhex("d0cf11e0a1b11ae1") + bytes(500), "an Excel workbook"),
    "a.db": (sqlite(), "an SQLite database"),
    "a.avro": (b"Obj\x01\x02\x14avro.codec\x08null\x00", "an Avro file"),
    "a.h5": (b"\x89HDF\r\n\x1a\n" + bytes(90), "an HDF5 file"),
    "a.dta": (saved_by(lambda out: pd.DataFrame(TABLE).to_stata(out, version=118)), "a Stata"),
    "old.dta": (saved_by(pd.DataFrame(TABLE).to_stata), "a Stata"),
    "a.pt": (zipped({"a/data.pkl": b"", "a/version": b"3"}), "a PyTorch file"),
    "a.pkl": (pickle.dumps(TABLE), "a Python pickle"),
    "old.pkl": (pickle.dumps(TABLE, 2), "a Python pickle"),
    "a.pkl.gz": (gzip.compress(pickle.dumps(TABLE)), "a Python pickle"),
    "a.tar": (tarred(MEMBERS), "a tar archive"),
    "a.tgz": (tarred(MEMBERS, "gz"), "a tar archive"),
    "a.array_record-00000-of-00001": (
        bytes.fromhex("83af70d10d884a3f") + bytes(56),
        "an ArrayRecord",
    ),
}
UNREAD = [name for name in KINDS if format_by_name(name) is None]  # those that no source reads


def saved(folder, name):
    (folder / name).write_bytes(KINDS[name][0])
    return folder / name


def naming(name):
    """A message with the kind and its advice."""
    advice = sniff.advice_for(sniff.foreign_kind(KINDS[name][0]))
    return f"found {KINDS[name][1]}.*{re.escape(advice)}"


def survey(path, format=None):
    options = ReadOptions()
    file = options.store.stat(str(path))
    reader = source_named(format or format_of(options.store, file))
    return [reader.survey(piece, options) for piece in reader.partitions(file, options)]


@pytest.mark.parametrize("name", UNREAD)
def test_a_conversion_names_the_kind_whatever_format_is_given(tmp_path, name):
    for format in (None, "csv", "json", "lines", "parquet", "arrow", "tfrecord"):
        with pytest.raises(DataError, match=naming(name)):
            survey(saved(tmp_path, name), format)


@pytest.mark.parametrize("name", UNREAD)
def test_reading_and_verifying_name_the_kind(tmp_path, name):
    with pytest.raises(DataError, match=naming(name)):
        tfshard.open(saved(tmp_path, name))[0]
    assert re.search(naming(name), verify(tmp_path / name).problems[0])


@pytest.mark.parametrize("job", [tfshard.convert, tfshard.index])
def test_a_job_does_not_call_an_array_record_damaged(tmp_path, job):
    name = "a.array_record-00000-of-00001"
    with pytest.raises(DataError, match=naming(name)):
        job(saved(tmp_path, name), tmp_path / "o")


@pytest.mark.parametrize("compression", ["bz2", "xz"])
def test_a_tar_archive_is_seen_through_any_compression(tmp_path, compression):
    (tmp_path / "a").write_bytes(tarred(MEMBERS, compression))
    with pytest.raises(DataError, match="found a tar archive"):
        survey(tmp_path / "a", "csv")


def test_an_xml_file_is_not_taken_for_csv(tmp_path):
    (tmp_path / "a.xml").write_text('<?xml version="1.0"?>\n<rows>\n</rows>\n')
    with pytest.raises(DataError, match="found XML. Save it as"):
        survey(tmp_path / "a.xml")


def test_a_table_with_an_xml_document_in_each_row_is_read(tmp_path):
    documents = [f"<?xml version='1.0'?><{tag}/>" for tag in "ab"]
    (tmp_path / "a.txt").write_text("".join(f"{text}\t1\n" for text in documents))
    tfshard.convert(tmp_path / "a.txt", tmp_path / "o")
    assert columns(tmp_path / "o")["column_1"] == documents


# How files start that SciPy, pyreadstat, pyreadr, odfpy, safetensors, py7zr, lz4 and cramjam
# wrote. Those of sas7bdat and RAR are their published magic numbers.
@pytest.mark.parametrize(
    ("head", "kind"),
    [
        (b"MATLAB 5.0 MAT-file Platform: posix".ljust(125, b"\0") + b"\1IM", "a MATLAB file"),
        (b"CDF\2\0\0\0\0\0\0\0\n", "a NetCDF file"),
        (b"$FL2@(#) SPSS DATA FILE".ljust(64) + b"\2\0\0\0", "an SPSS file"),
        (b"$FL3@(#) SPSS DATA FILE".ljust(64) + b"\2\0\0\0", "an SPSS file"),
        (bytes(12) + bytes.fromhex("c2ea8160b31411cf"), "a SAS file"),
        (b"HEADER RECORD*******LIBRARY ".ljust(640) + b"\0\1", "a SAS transport file"),
        (b"HEADER RECORD*******LIBV8   ".ljust(640) + b"\0\1", "a SAS transport file"),
        (b"RDX2\nX\n\0\0\0\2\0\2\3\0", "an R data file"),
        (gzip.compress(b"X\n\0\0\0\2\0\2\3\0"), "an R data file"),
        (
            bytes.fromhex("504b0304140000000000a63c9b5d856c398a2e0000002e00000008000000")
            + b"mimetypeapplication/vnd.oasis.opendocument.spreadsheet",
            "an OpenDocument spreadsheet",
        ),
        (b'8\0\0\0\0\0\0\0{"a":{"dtype":"I64","shape":[3],"data_offsets"', "a safetensors file"),
        (bytes.fromhex("377abcaf271c0004"), "a 7z archive"),
        (b"Rar!\x1a\7\1\0", "a RAR archive"),
        (bytes.fromhex("04224d1868400800"), "LZ4 data"),
        (b"\xff\6\0\0sNaPpY", "Snappy data"),
    ],
)
def test_other_kinds_are_known_by_their_start(head, kind):
    assert sniff.foreign_kind(head) == kind


@pytest.mark.parametrize(
    "header",
    [
        *("ORCID,b", "ORC\x01b", "ORCID\x02b", "Obj\x01a.avro.gz", "PAR1,b", "CDF\x01b", "PK,b"),
        *("MATLAB 5.0 MAT-file,b", "<stata_dta>,b", "$FL2@(#),b"),
    ],
)
def test_a_table_whose_first_name_is_like_a_signature_is_read(tmp_path, header):
    (tmp_path / "a.csv").write_text(f"{header}\n1,2\n")
    assert survey(tmp_path / "a.csv", "lines")[0].rows == 2


@pytest.mark.parametrize("length", [0x0480, 0x7D0280, 0x950480, 0x010272])
def test_a_damaged_record_whose_length_is_like_a_signature_has_no_kind(length):
    assert sniff.foreign_kind(length.to_bytes(8, "little") + b"crc?" + bytes(50)) is None


def test_the_advice_for_databases_works(tmp_path):
    with closing(sqlite3.connect(saved(tmp_path, "a.db"))) as connection:
        tfshard.write(pd.read_sql("select * from t", connection), tmp_path / "1")
    with duckdb.connect(tmp_path / "a.duckdb") as connection:
        connection.execute("create table t as select unnest([1, 2]) as a")
        connection.execute(f"COPY t TO '{tmp_path}/t.parquet'")
    with pytest.raises(DataError, match="a DuckDB database. Export"):
        survey(tmp_path / "a.duckdb")
    tfshard.convert(tmp_path / "t.parquet", tmp_path / "2")
    assert [columns(tmp_path / output) for output in "12"] == [TABLE] * 2


@pytest.mark.full
def test_the_advice_for_an_array_record_works(tmp_path, tf):
    from array_record.python.array_record_module import ArrayRecordReader, ArrayRecordWriter

    path, records = str(tmp_path / "a-00000-of-00001"), [b"oak", b"elm"]
    with closing(ArrayRecordWriter(path, "group_size:1")) as writer:
        for record in records:
            writer.write(record)
    with pytest.raises(DataError, match="an ArrayRecord"):
        survey(path)
    copy = tmp_path / "a.tfrecord"
    with closing(ArrayRecordReader(path)) as reader, tf.io.TFRecordWriter(str(copy)) as writer:
        for record in reader.read_all():
            writer.write(record)
    assert format_of(Store(), Store().stat(str(copy))) == "tfrecord"
    assert copy.read_bytes() == Block.frame(records).data.tobytes()
