"""The kinds of file that tfshard does not read: their names, signatures and the way forward.

A kind that has gained a source stays, so that it is not taken for a damaged TFRecord file.
"""

import re
from dataclasses import dataclass

from tfshard.registry import formats_by_extension

_SAVE_SHEET = "Save each sheet as CSV, and convert that."
_UNPACK = "Unpack it, and convert what it holds."
_TAR_SIGNATURE = rb".{257}ustar(\x00|  \x00)"
_IF_TRUSTED = "tfshard never unpickles, since that can run code. If you trust the file, load it"


@dataclass(frozen=True)
class _UnreadKind:
    name: str
    extension: str  # its usual one
    signature: bytes  # a pattern for the file's start, which no TFRecord matches
    advice: str


def _read_with(tool: str, what: str = "the table") -> str:
    return f"Read it with {tool}, and pass {what} to tfshard.write."


_UNREAD_KINDS = (
    _UnreadKind("an Excel workbook", "xlsx", rb"(?=PK\x03\x04).*?PK\x03\x04.{26}xl/", _SAVE_SHEET),
    _UnreadKind(
        "an Excel workbook or another Office file",
        "xls",
        rb"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1",
        _SAVE_SHEET,
    ),
    _UnreadKind(
        "an OpenDocument spreadsheet",
        "ods",
        rb"PK\x03\x04.{26}mimetypeapplication/vnd\.oasis\.opendocument\.spreadsheet",
        _SAVE_SHEET,
    ),
    _UnreadKind(
        "an ArrayRecord or Riegeli file",
        "array_record",
        rb"\x83\xaf\x70\xd1\x0d\x88\x4a\x3f",
        "Copy its records into a TFRecord file, with array_record's ArrayRecordReader and "
        "tf.io.TFRecordWriter.",
    ),
    _UnreadKind(
        "an SQLite database",
        "sqlite",
        rb"SQLite format 3\x00",
        "Convert it alone and from a local disk, with --table NAME or --query SQL.",
    ),
    _UnreadKind(
        "a DuckDB database",
        "duckdb",
        rb".{8}DUCK..\x00{6}",
        "Export each table with COPY name TO 'name.parquet', and convert that.",
    ),
    _UnreadKind(
        "an Avro file", "avro", rb"Obj\x01.*?avro\.", _read_with("fastavro.reader", "the rows")
    ),
    # ORCID is a likely name for a first column, so the bytes after the magic count too.
    _UnreadKind("an ORC file", "orc", rb"ORC.{0,8}[\x00\x02-\x08]", _read_with("pyarrow.orc")),
    _UnreadKind("an HDF5 file", "h5", rb"\x89HDF\r\n\x1a\n", _read_with("h5py", "the arrays")),
    _UnreadKind(
        "a NetCDF file", "nc", rb"CDF[\x01\x02\x05].{4}\x00", _read_with("xarray", "the arrays")
    ),
    _UnreadKind(
        "a MATLAB file", "mat", rb"MATLAB 5\.0 MAT", _read_with("scipy.io.loadmat", "the arrays")
    ),
    _UnreadKind(
        "a MATLAB file (HDF5)", "mat", rb"MATLAB 7\.3 MAT", _read_with("h5py", "the arrays")
    ),
    # The second is formats 113 to 115, of which pandas writes one by default.
    _UnreadKind(
        "a Stata file",
        "dta",
        rb"<stata_dta>|[\x71-\x73][\x01\x02]\x01\x00(?!\x00{2})",
        _read_with("pandas.read_stata"),
    ),
    _UnreadKind("an SPSS file", "sav", rb"\$FL[23]@\(#\)", _read_with("pandas.read_spss")),
    _UnreadKind(
        "a SAS file", "sas7bdat", rb"\x00{12}\xc2\xea\x81\x60", _read_with("pandas.read_sas")
    ),
    _UnreadKind(
        "a SAS transport file",
        "xpt",
        rb"HEADER RECORD\*{7}LIB(RARY|V8)",
        _read_with("pyreadstat.read_xport"),
    ),
    _UnreadKind(
        "an R data file",
        "rds",
        rb"(RDX[23]\n)?X\n\x00{3}[\x02\x03]",
        "Load it in R, save it with arrow::write_parquet, and convert that.",
    ),
    _UnreadKind(
        "a safetensors file",
        "safetensors",
        rb'.{4}\x00{4}\{"[^\x00]*?"data_offsets"',
        _read_with("safetensors.numpy.load_file", "the arrays"),
    ),
    _UnreadKind(
        "a PyTorch file",
        "pt",
        rb"PK\x03\x04.{26}[^/\x00]{1,255}/data\.pkl",
        f"{_IF_TRUSTED} with torch.load, and pass the data to tfshard.write.",
    ),
    # The length of a record can begin like a pickle, but its upper half is zero.
    _UnreadKind(
        "a Python pickle",
        "pkl",
        rb"\x80[\x04\x05]\x95.{4}\x00{4}[^\x00]|\x80[\x02-\x05](?!..\x00{4})[\]}(c\x8a]",
        f"{_IF_TRUSTED} in Python, and pass the data to tfshard.write.",
    ),
    _UnreadKind("a tar archive", "tar", _TAR_SIGNATURE, _UNPACK),
    _UnreadKind("a 7z archive", "7z", rb"7z\xbc\xaf\x27\x1c", _UNPACK),
    _UnreadKind("a RAR archive", "rar", rb"Rar!\x1a\x07", _UNPACK),
    _UnreadKind("LZ4 data", "lz4", rb"\x04\x22\x4d\x18", _UNPACK),
    _UnreadKind("Snappy data", "sz", rb"\xff\x06\x00\x00sNaPpY", _UNPACK),
)

# Only a kind that has advice is refused. One whose extension a source has registered has none.
ADVICE = {
    kind.name: kind.advice for kind in _UNREAD_KINDS if kind.extension not in formats_by_extension()
}


def is_tar(head: bytes) -> bool:
    return re.match(_TAR_SIGNATURE, head, re.DOTALL) is not None


def unread_kind(head: bytes) -> str | None:
    """Returns the name of the binary format that starts so, if tfshard does not read it."""
    if b"\0" not in head:  # each of these has one early on, and a text may start with any words
        return None
    matches = (kind for kind in _UNREAD_KINDS if re.match(kind.signature, head, re.DOTALL))
    return next((kind.name for kind in matches), None)
