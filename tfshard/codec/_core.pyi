"""The C core. Offsets, starts, stops and targets are contiguous arrays of int64."""

from collections.abc import Callable
from typing import Any, TypeAlias

from tfshard.codec.buffers import Bytes
from tfshard.codec.columns import FlatColumn
from tfshard.codec.sinks import Sink, Target
from tfshard.codec.values import Bitmap, ValueBuffers

# Anything with the buffer protocol, contiguous.
_Buffer: TypeAlias = Any

def limit_cpu_level(limit: int, /) -> int:
    """Limit the CPU features, for tests, and return the level now in use.

    0 is plain C, 1 adds CRC32C, 2 carry-less multiplication, 3 AVX2 and 4 AVX-512.
    """

def crc32c(data: _Buffer, crc: int = 0, /) -> int:
    """Returns the CRC32C of some bytes whose own is `crc`, followed by `data`."""

def seal(data: _Buffer, offsets: _Buffer, /) -> None:
    """Writes each record's length and CRCs around its payload."""

def check(data: _Buffer, offsets: _Buffer, /) -> tuple[int, str] | None:
    """Return the first damaged record, and why it is."""

def scan(data: _Buffer, ends: _Buffer, /) -> tuple[int, str | None, int]:
    """Fills `ends` for the leading sound records. Returns their count, a fault and a size."""

def find_header(data: _Buffer, start: int, /) -> int: ...
def copy_ranges(
    source: _Buffer, starts: _Buffer, stops: _Buffer, out: _Buffer, targets: _Buffer, /
) -> None: ...
def read_ranges(
    fd: int, starts: _Buffer, stops: _Buffer, out: _Buffer, targets: _Buffer, /
) -> None: ...
def read_files(
    fds: _Buffer, starts: _Buffer, stops: _Buffer, out: _Buffer, targets: _Buffer, /
) -> None: ...
def stat_paths(paths: bytes, sizes: _Buffer, times: _Buffer, /) -> None:
    """Fills `sizes` and `times` as files.h says. Each path ends with a NUL."""

def read_paths(paths: bytes, offsets: _Buffer, times: _Buffer, out: _Buffer, /) -> int:
    """Returns how many files it read before the first that fails or has changed."""

def gather_mapped(
    maps: tuple[_Buffer, ...], owners: _Buffer, starts: _Buffer, sizes: _Buffer, out: _Buffer, /
) -> None: ...
def gather_buffers(
    buffers: tuple[_Buffer, ...], owners: _Buffer, starts: _Buffer, sizes: _Buffer, out: _Buffer, /
) -> None: ...
def hash_ranges(source: _Buffer, starts: _Buffer, stops: _Buffer, seeds: _Buffer, /) -> None:
    """Replaces each seed with its range's hash."""

def digest_ranges(
    source: _Buffer, starts: _Buffer, stops: _Buffer, person: int, digests: _Buffer, /
) -> None:
    """Writes each range's BLAKE2b digest of 16 bytes."""

def spread_digests(entries: _Buffer, bits: int, out: _Buffer, ends: _Buffer, /) -> None:
    """Sorts entries into 2**bits buckets, stably, and writes where each bucket ends."""

def add_digests(
    slots: _Buffer, bits: int, bucket: int, entries: _Buffer, verdicts: _Buffer, /
) -> None:
    """Adds one bucket's entries to a hash set, and tells which were new."""

def observe(
    data: _Buffer, offsets: _Buffer, sorts: _Buffer, /
) -> tuple[tuple[int, str] | None, list[tuple[str, bool]] | None, bytes]:
    """Fills `sorts`. Returns any damage, the keys (None if too many) and their KeyFigures."""

def encode(
    columns: tuple[FlatColumn, ...],
    record: int,
    offsets: _Buffer,
    allocate: Callable[[int, list[tuple[int, bool]]], Bytes] | None,
    /,
) -> tuple[Any, list[tuple[int, bool]]] | None:
    """Fills `offsets`, asks `allocate` for a buffer, and writes the records into it.

    The list gives each column's bytes, and whether it has text that is not UTF-8. Returns None if
    a FlatColumn's offsets point outside its values. Without `allocate` it writes no records, and
    gives None for the buffer.
    """

def decode(
    data: _Buffer,
    offsets: _Buffer,
    record: int,
    sinks: tuple[Sink, ...],
    targets: list[Target | None] = ...,
    /,
) -> list[Any] | tuple[int, int, str] | None:
    """Return a DecodedSink's fields for each Sink; or a faulty record, its Sink or -1, and why.

    A Sink that filled its Target gives None in place of its fields. One that could not has
    fields that lack its long strings.
    Returns None if the tensors leave out more elements than one call fills in.
    """

def parse_footer(
    footer: _Buffer, first: int, stop: int, /
) -> tuple[bytes, bytes, int, bytes, bytes] | None:
    """Returns the fields of a Footer, as in core/parquet_metadata.h, or None if it is malformed."""

def shortest_bound(footer: _Buffer, leaf: int, /) -> int:
    """Returns what footer_shortest_bound in core/parquet_metadata.h does."""

def open_parquet(
    fd: int,
    size: int,
    columns: _Buffer,
    chunks: _Buffer,
    leaves: int,
    allocate: Callable[[int], _Buffer],
    unpack: Callable[[int, int, int, int, int, int], _Buffer | None],
    /,
) -> object | None:
    """Returns a decoder of these LeafLayouts, or None if a chunk is not one that it can decode.

    `allocate` gives memory for a large page. `unpack` is `parquet_pages.unpack_page`.
    """

def read_parquet(decoder: object, rows: int, /) -> object | None:
    """Returns the next rows as an ArrowArray's capsule, or None once anything is amiss."""

def summarize(
    requests: tuple[tuple[ValueBuffers, Bitmap], ...], /
) -> list[tuple[int, int, float, float, float, float]]:
    """Return NaNs, count, min, max, total and mean of each request's finite numbers or lengths."""

def summarize_parts(
    request: tuple[ValueBuffers, Bitmap], bounds: _Buffer, /
) -> list[tuple[int, int, float, float, float, float]]:
    """Summarizes the values between each two neighbouring bounds."""

def fill_objects(
    out: _Buffer, data: _Buffer, offsets: _Buffer, valid: _Buffer, text: bool, /
) -> None:
    """Puts a str or bytes in place of each None in `out` whose bit is set, if there are bits."""

def fill_rows(
    out: _Buffer,
    values: _Buffer,
    offsets: _Buffer,
    shapes: _Buffer,
    ranks: _Buffer,
    as_views: bool,
    /,
) -> bool:
    """Puts an array of each row's values in place of its None in `out`, unless its rank is -1.

    Returns False, having done nothing, if the values are objects or NumPy's ABI is unknown.
    """

def allocate_and_free(size: int, /) -> None:
    """Calls malloc, and then free."""

def use_string_cache(on: bool, /) -> None:
    """Turn the sharing of equal short strings off or on. Only the benchmark turns it off."""

def parse_decimals(
    texts: ValueBuffers, valid: Bitmap, precision: int, scale: int, width: int, out: _Buffer, /
) -> int:
    """Returns how many it read before the first that the type cannot hold exactly."""

def follow_quotes(text: _Buffer, delimiter: bytes, places: _Buffer, outside: _Buffer, /) -> int:
    """Flags the places outside quotes. Gives the quote left open, -1 for none, -2 if irregular."""

# Text, its quote or -1, the bounds of its cells, cells in a row, and whether a quote is doubled.
_CsvGrid: TypeAlias = tuple[_Buffer, int, _Buffer, int, bool]
_CsvWords: TypeAlias = tuple[_Buffer, _Buffer]  # their bytes, and int32 offsets

def csv_find(text: _Buffer, wanted: _Buffer, /) -> _Buffer | None:
    """Gives the places of these bytes as int64, or None if there is none."""

def csv_split(
    text: _Buffer, quote: int, bounds: _Buffer, width: int, delimiter: bytes, /
) -> bool | None:
    """Fills `bounds`, and gives whether a quote is doubled. None unless the rows are regular."""

def csv_texts(
    grid: _CsvGrid,
    columns: _Buffer,
    data: _Buffer,
    offsets: _Buffer,
    valid: _Buffer,
    nulls: _Buffer,
    /,
) -> None:
    """Writes the buffers of a string array for each column, one after another."""

def csv_numbers(
    grid: _CsvGrid,
    columns: _Buffer,
    null_words: _CsvWords,
    decimal: bytes,
    floats: bool,
    values: _Buffer,
    valid: _Buffer,
    nulls: _Buffer,
    /,
) -> None:
    """Writes an int64 or float64 array for each column. Its `nulls` is -1 if it has to give up."""

def csv_samples(
    grid: _CsvGrid,
    columns: _Buffer,
    null_words: _CsvWords,
    data: _Buffer,
    offsets: _Buffer,
    rows: _Buffer,
    counts: _Buffer,
    stops: _Buffer,
    /,
) -> None:
    """Writes the first cell of each form, with its row and count, and where each column's end."""

_TarPlace = tuple[int, int, int, bytes]

def walk_tar(
    input: tuple[int, _Buffer, int, int], place: _TarPlace, limit: int, needs_data: bool, /
) -> tuple[int, _TarPlace, int, bytes, bytes, list[bytes], bytes, bytes, bytes]:
    """Walks a tar's headers. tfshard.codec.tar_walk names the arguments and results."""

def find_tar_header(blocks: _Buffer, /) -> int:
    """Returns the offset of the first block of 512 bytes that is a tar header, or -1."""
