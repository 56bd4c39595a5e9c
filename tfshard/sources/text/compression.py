"""Streams the content of a compressed file, or of the one file in a ZIP archive."""

import lzma
import re
import zipfile
import zlib
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager

import pyarrow as pa

from tfshard.errors import DataError, printable, quoted
from tfshard.storage import File
from tfshard.storage.urls import display_url

_SIGNATURES = {
    "gzip": rb"\x1f\x8b",
    "zstd": rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18",  # the second is a skippable frame
    "bz2": rb"BZh.(1AY&SY|\x17rE8P\x90)",
    "xz": rb"\xfd7zXZ\x00",
    "zip": rb"PK(\x03\x04|\x05\x06)",  # the second is an empty archive
}
# zipfile takes a damaged version number or offset at its word, and raises the last two.
_DAMAGE_ERRORS = (
    OSError,
    EOFError,
    lzma.LZMAError,
    zipfile.BadZipFile,
    zlib.error,
    NotImplementedError,
    ValueError,
)
_XZ_READ_BYTES = 256 << 10
_ZIP_CLUTTER = re.compile(r"(?is)(.*/)?(__MACOSX/.*|\.[^/]*|thumbs\.db|desktop\.ini)")
# zipfile puts no bound on what one read of its other methods inflates to.
_STREAMED_ZIP_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
_ENCRYPTED_FLAG = 1


def compression_of(head: bytes) -> str | None:
    """Returns "gzip", "zstd", "bz2", "xz" or "zip" if a file starts with that signature."""
    return next((name for name, start in _SIGNATURES.items() if re.match(start, head)), None)


def decompress(file: File, compression: str, size: int) -> Generator[bytes, None, None]:
    """Yields a file's content in chunks of `size` bytes. Only the last one is shorter."""
    with _explaining_damage(file, compression):
        if compression == "xz":
            yield from _xz_chunks(file, size)
        elif compression == "zip":
            with file.stream() as stream, zipfile.ZipFile(stream) as archive:
                member = _only_member(archive, file)
                with archive.open(member) as content:
                    while chunk := content.read(size):
                        yield chunk
        else:
            with pa.CompressedInputStream(file.arrow(), compression) as stream:
                while chunk := stream.read(size):
                    yield chunk
    file.check()


def decompressed_head(file: File, compression: str, size: int) -> bytes:
    """Returns the first `size` bytes of a file's content."""
    with closing(decompress(file, compression, size)) as chunks:
        return next(chunks, b"")


def zipped_name(file: File) -> str:
    """Returns the name of the one file in a ZIP archive."""
    with (
        _explaining_damage(file, "zip"),
        file.stream() as stream,
        zipfile.ZipFile(stream) as archive,
    ):
        return _only_member(archive, file).filename


@contextmanager
def _explaining_damage(file: File, compression: str) -> Iterator[None]:
    try:
        yield
    except _DAMAGE_ERRORS as error:
        file.check()  # a file that was replaced meanwhile looks damaged too
        raise DataError(
            f"{display_url(file.url)}: the {compression} data is damaged or cut short "
            f"({printable(str(error))}). Copy or compress the file again."
        ) from None


def _xz_chunks(file: File, size: int) -> Iterator[bytes]:
    """Inflates every xz stream. lzma.open silently drops one that is damaged or follows padding."""
    decompressor, chunk = lzma.LZMADecompressor(lzma.FORMAT_XZ), bytearray()
    for start in range(0, file.size, _XZ_READ_BYTES):
        data = file.read(start, start + _XZ_READ_BYTES)
        while data or not (decompressor.needs_input or decompressor.eof):
            if decompressor.eof:
                if not (data := data.lstrip(b"\0")):
                    break
                decompressor = lzma.LZMADecompressor(lzma.FORMAT_XZ)
            chunk += decompressor.decompress(data, size - len(chunk))
            data = decompressor.unused_data
            if len(chunk) == size:
                yield bytes(chunk)
                chunk.clear()
    if not decompressor.eof:
        raise EOFError("it ends within a stream")
    if chunk:
        yield bytes(chunk)


def _only_member(archive: zipfile.ZipFile, file: File) -> zipfile.ZipInfo:
    """Returns an archive's one file, or raises an error that says why it cannot be read."""
    members = [
        member
        for member in archive.infolist()
        if not member.filename.endswith("/") and not _ZIP_CLUTTER.fullmatch(member.filename)
    ]
    names = ", ".join(quoted(member.filename) for member in members[:3])
    if not members:
        problem = "holds no file. Pack the table again"
    elif len(members) > 1:
        problem = (
            f"holds {len(members):,} files ({names}{', ...' * (len(members) > 3)}), and only an "
            "archive of one table is read. Unzip it, and convert the files that you want"
        )
    elif members[0].flag_bits & _ENCRYPTED_FLAG:
        problem = f"holds {names} under a password. Unzip it, and convert that file"
    elif members[0].compress_type not in _STREAMED_ZIP_METHODS:
        method = "by another method than deflate, which cannot be streamed"
        problem = f"holds {names}, packed {method}. Unzip it, and convert that file"
    else:
        return members[0]
    raise DataError(f"{display_url(file.url)}: this ZIP archive {problem}.")
