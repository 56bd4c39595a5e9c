"""The kinds of file that tfshard does not read: their names, signatures and the way forward."""

import re
from dataclasses import dataclass

_SAVE_SHEET = "Save each sheet as CSV, and convert that."
_UNPACK = "Unpack it, and convert what it holds."
_IF_TRUSTED = "tfshard never unpickles, since that can run code. If you trust the file, load it"


@dataclass(frozen=True)
class _UnreadKind:
    name: str
    signature: bytes  # a pattern for the file's start, which no TFRecord matches
    advice: str


def _read_with(tool: str, what: str = "the table") -> str:
    return f"Read it with {tool}, and pass {what} to tfshard.write."


_UNREAD_KINDS = (
    _UnreadKind("an Excel workbook", rb"(?=PK\x03\x04).*?PK\x03\x04.{26}xl/", _SAVE_SHEET),
    _UnreadKind(
        "an Excel workbook or another Office file",
        rb"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1",
        _SAVE_SHEET,
    ),
    _UnreadKind(
        "an OpenDocument spreadsheet",
        rb"PK\x03\x04.{26}mimetypeapplication/vnd\.oasis\.opendocument\.spreadsheet",
        _SAVE_SHEET,
    ),
    _UnreadKind(
        "an ArrayRecord or Riegeli file",
        rb"\x83\xaf\x70\xd1\x0d\x88\x4a\x3f",
        "Copy its records into a TFRecord file, with array_record's ArrayRecordReader and "
        "tf.io.TFRecordWriter.",
    ),
    _UnreadKind("an SQLite database", rb"SQLite format 3\x00", _read_with("pandas.read_sql")),
    _UnreadKind(
        "a DuckDB database",
        rb".{8}DUCK..\x00{6}",
        "Export each table with COPY name TO 'name.parquet', and convert that.",
    ),
    _UnreadKind("an Avro file", rb"Obj\x01.*?avro\.", _read_with("fastavro.reader", "the rows")),
    # ORCID is a likely name for a first column, so the bytes after the magic count too.
    _UnreadKind("an ORC file", rb"ORC.{0,8}[\x00\x02-\x08]", _read_with("pyarrow.orc.read_table")),
    _UnreadKind("an HDF5 file", rb"\x89HDF\r\n\x1a\n", _read_with("h5py", "the arrays")),
    _UnreadKind("a NetCDF file", rb"CDF[\x01\x02\x05].{4}\x00", _read_with("xarray", "the arrays")),
    _UnreadKind("a MATLAB file", rb"MATLAB 5\.0 MAT", _read_with("scipy.io.loadmat", "the arrays")),
    _UnreadKind("a MATLAB file (HDF5)", rb"MATLAB 7\.3 MAT", _read_with("h5py", "the arrays")),
    # The second is formats 113 to 115, of which pandas writes one by default.
    _UnreadKind(
        "a Stata file",
        rb"<stata_dta>|[\x71-\x73][\x01\x02]\x01\x00(?!\x00{2})",
        _read_with("pandas.read_stata"),
    ),
    _UnreadKind("an SPSS file", rb"\$FL[23]@\(#\)", _read_with("pandas.read_spss")),
    _UnreadKind("a SAS file", rb"\x00{12}\xc2\xea\x81\x60", _read_with("pandas.read_sas")),
    _UnreadKind(
        "a SAS transport file",
        rb"HEADER RECORD\*{7}LIB(RARY|V8)",
        _read_with("pyreadstat.read_xport"),
    ),
    _UnreadKind(
        "an R data file",
        rb"(RDX[23]\n)?X\n\x00{3}[\x02\x03]",
        "Load it in R, save it with arrow::write_parquet, and convert that.",
    ),
    _UnreadKind(
        "a safetensors file",
        rb'.{4}\x00{4}\{"[^\x00]*?"data_offsets"',
        _read_with("safetensors.numpy.load_file", "the arrays"),
    ),
    _UnreadKind(
        "a PyTorch file",
        rb"PK\x03\x04.{26}[^/\x00]{1,255}/data\.pkl",
        f"{_IF_TRUSTED} with torch.load, and pass the data to tfshard.write.",
    ),
    # The length of a record can begin like a pickle, but its upper half is zero.
    _UnreadKind(
        "a Python pickle",
        rb"\x80[\x04\x05]\x95.{4}\x00{4}[^\x00]|\x80[\x02-\x05](?!..\x00{4})[\]}(c\x8a]",
        f"{_IF_TRUSTED} in Python, and pass the data to tfshard.write.",
    ),
    _UnreadKind(
        "a tar archive",
        rb".{257}ustar(\x00|  \x00)",
        "Unpack it with tar -xf, and convert the folder; --format files packs any files as bytes.",
    ),
    _UnreadKind("a 7z archive", rb"7z\xbc\xaf\x27\x1c", _UNPACK),
    _UnreadKind("a RAR archive", rb"Rar!\x1a\x07", _UNPACK),
    _UnreadKind("LZ4 data", rb"\x04\x22\x4d\x18", _UNPACK),
    _UnreadKind("Snappy data", rb"\xff\x06\x00\x00sNaPpY", _UNPACK),
)

ADVICE = {kind.name: kind.advice for kind in _UNREAD_KINDS}


def unread_kind(head: bytes) -> str | None:
    """The name of the binary format that starts so, if it is one that tfshard does not read."""
    if b"\0" not in head:  # each of these has one early on, and a text may start with any words
        return None
    matches = (kind for kind in _UNREAD_KINDS if re.match(kind.signature, head, re.DOTALL))
    return next((kind.name for kind in matches), None)
