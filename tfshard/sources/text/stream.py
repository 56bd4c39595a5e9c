"""Streams the text of a file, whatever its compression and encoding."""

import codecs
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from itertools import pairwise

from tfshard.errors import DataError, UsageError, quoted
from tfshard.sources.read_options import ReadOptions
from tfshard.sources.registered import format_by_magic
from tfshard.sources.source import Detail, Partition
from tfshard.sources.text.compression import compression_of, decompress, decompressed_head
from tfshard.sources.text.encoding import ENCODING_ADVICE, detect_utf16
from tfshard.storage import File, FileInfo
from tfshard.storage.urls import display_url
from tfshard.tfrecord import sniff

_PROBE_BYTES = 4096
_SEARCH_BYTES = 64 << 10
_UNPACK_ADVICE = "Unpack it, and convert what it holds."
# UTF-32 comes first, since its little-endian mark begins with UTF-16's.
_BOMS = {
    "utf-8": codecs.BOM_UTF8,
    "utf-32-le": codecs.BOM_UTF32_LE,
    "utf-32-be": codecs.BOM_UTF32_BE,
    "utf-16-le": codecs.BOM_UTF16_LE,
    "utf-16-be": codecs.BOM_UTF16_BE,
}
# In these a byte below 128 is always ASCII, so rows can be found before decoding.
_ASCII_SAFE = ("utf-8", "ascii", "iso8859-", "cp125", "koi8-", "mac-roman", "cp437", "cp850")


@dataclass(frozen=True)
class TextCoding:
    """The compression and encoding of a text file, as its first bytes or an option give them."""

    compression: str | None  # as `compression_of` names it
    encoding: str | None  # None: it is detected from all the rows, once they are surveyed
    bom: int = 0  # the length of its byte order mark

    @property
    def transcoded(self) -> bool:
        """Whether `byte_chunks` has to turn it into UTF-8."""
        return self.encoding is not None and not self.encoding.startswith(_ASCII_SAFE)

    @property
    def chunk_encoding(self) -> str | None:
        """The encoding of what `byte_chunks` yields, if the file or an option declares one."""
        return "utf-8" if self.transcoded else self.encoding

    @property
    def splittable(self) -> bool:
        """Whether `byte_chunks` gives the file's own bytes, so that it can start anywhere."""
        return self.compression is None and not self.transcoded


def detect_coding(file: FileInfo, options: ReadOptions, *, allow_html: bool = False) -> TextCoding:
    """Returns a file's compression and encoding from its first bytes, since names can be wrong."""
    with options.store.open(file) as opened:
        head = opened.read(0, _PROBE_BYTES)
        compression = compression_of(head)
        if compression == "zip":  # as workbooks are
            kind = sniff.foreign_kind(opened.read(0, sniff.HEAD_BYTES))
            if advice := sniff.advice_for(kind):
                raise DataError(f"{display_url(file.url)}: expected text, found {kind}. {advice}")
        if compression:
            head = decompressed_head(opened, compression, _PROBE_BYTES)
    _require_text(file, head, compression, allow_html)
    for encoding, bom in _BOMS.items():
        if head.startswith(bom):
            return TextCoding(compression, encoding, len(bom))
    named = options.text.encoding and _codec_name(options.text.encoding)
    if named and named != "utf-16":
        return TextCoding(compression, named)
    return TextCoding(compression, detect_utf16(head) or ("utf-16-le" if named else None))


def byte_chunks(
    file: FileInfo,
    coding: TextCoding,
    start: int,
    stop: int | None,
    options: ReadOptions,
    size: int | None = None,
) -> Generator[bytes, None, None]:
    """Yields the text without its BOM, in chunks of about `size` bytes.

    A byte below 128 in them is always ASCII. `start` and `stop` are offsets in a splittable file.
    Any other file is read whole.
    """
    size = size or options.batch_bytes
    with options.store.open(file) as opened:
        if coding.splittable:
            yield from _read(opened, max(start, coding.bom), stop, size)
            return
        if coding.compression:
            chunks = skip_bytes(decompress(opened, coding.compression, size), coding.bom)
        else:
            chunks = _read(opened, coding.bom, None, size)
        with closing(chunks):
            if coding.transcoded:
                yield from _transcode(chunks, file, coding, 0)
            else:
                yield from chunks


def utf8_chunks(
    file: FileInfo, coding: TextCoding, start: int, stop: int | None, options: ReadOptions
) -> Generator[bytes, None, None]:
    """Yields what `byte_chunks` does, as valid UTF-8."""
    with closing(byte_chunks(file, coding, start, stop, options)) as chunks:
        if coding.transcoded:
            yield from chunks
        else:
            yield from _transcode(chunks, file, coding, max(start, coding.bom))


def line_range(partition: Partition[object], options: ReadOptions) -> tuple[int, int]:
    """Returns the byte range of the whole lines that start within a partition."""
    with options.store.open(partition.file) as file:
        start = partition.start if partition.exact else _line_start(file, partition.start)
        return start, max(start, _line_start(file, partition.stop))


def even_partitions(
    file: FileInfo, splittable: bool, detail: Detail, options: ReadOptions, header_bytes: int = 0
) -> Iterator[Partition[Detail]]:
    """Cuts a file into equal byte ranges, if it is splittable. The first also has the header."""
    size = file.size - header_bytes
    count = -(-size // options.partition_bytes) if splittable else 1
    inner = (header_bytes + size * number // count for number in range(1, count))
    for start, stop in pairwise([0, *inner, file.size]):
        yield Partition(file, start, stop, stop - start, exact=start == 0, detail=detail)


def _line_start(file: File, position: int) -> int:
    """Returns the first offset from `position` on where a line starts, or the file's size."""
    if position >= file.size:
        return file.size
    for start in range(position - 1, file.size, _SEARCH_BYTES):
        if (found := file.read(start, start + _SEARCH_BYTES).find(b"\n")) >= 0:
            return start + found + 1
    return file.size


def _require_text(file: FileInfo, head: bytes, compression: str | None, allow_html: bool) -> None:
    """Refuses a file whose first bytes, once decompressed, are those of another known format."""
    kind = "TFRecord data" if sniff.starts_with_header(head) else sniff.foreign_kind(head)
    if kind is None and (format := format_by_magic(head)):
        kind = f"{format} data"
    is_binary = kind is not None and b"\0" in head
    if allow_html and kind == sniff.HTML_PAGE:
        return
    if advice := sniff.advice_for(kind):
        found = f"{kind}. {advice}"
    elif compression and compression_of(head):
        found = f"data that is compressed twice. {_UNPACK_ADVICE}"
    elif is_binary and kind == sniff.COMPRESSED_TEXT:
        found = f"zlib data. {_UNPACK_ADVICE}"
    elif is_binary and compression:
        found = f"{kind} inside {compression}. {_UNPACK_ADVICE}"
    elif is_binary:
        found = f"a zero byte. This is {kind}: leave it out, or name its --format."
    else:
        return
    raise DataError(f"{display_url(file.url)}: expected text, found {found}")


def _codec_name(encoding: str) -> str:
    try:
        "a".encode(encoding)  # also refuses codecs that are not for text, such as base64
    except (LookupError, ValueError):
        raise UsageError(
            f"--encoding: {quoted(encoding)} is unknown. Try utf-8, utf-16, cp1252 or shift_jis."
        ) from None
    return codecs.lookup(encoding).name.removesuffix("-sig")


def _read(file: File, start: int, stop: int | None, size: int) -> Generator[bytes, None, None]:
    stop = file.size if stop is None else min(stop, file.size)
    for at in range(start, stop, size):
        yield file.read(at, min(at + size, stop))


def skip_bytes(chunks: Generator[bytes, None, None], count: int) -> Generator[bytes, None, None]:
    """Yields the chunks without their first `count` bytes."""
    with closing(chunks):
        for chunk in chunks:
            if count < len(chunk):
                yield chunk[count:]
            count = max(0, count - len(chunk))


def _transcode(
    chunks: Iterable[bytes], file: FileInfo, coding: TextCoding, position: int
) -> Iterator[bytes]:
    encoding = coding.encoding or "utf-8"
    decoder = codecs.getincrementaldecoder(encoding)()
    try:
        for chunk in chunks:
            position += len(chunk)
            if text := decoder.decode(chunk):
                yield text.encode()
        if text := decoder.decode(b"", final=True):
            yield text.encode()
    except UnicodeError as error:
        if isinstance(error, UnicodeDecodeError):
            position -= len(error.object) - error.start
        raise DataError(
            f"{display_url(file.url)}, byte {position:,}: the text is not valid {encoding}. "
            f"{ENCODING_ADVICE}."
        ) from None
