"""Compares one shard with its manifest entry, and has its format check the rest."""

from collections.abc import Callable
from dataclasses import dataclass, field

import pyarrow as pa

from tfshard.errors import NotFoundError, TfshardError
from tfshard.format.manifest import Shard
from tfshard.reader.shard_reader import locate_file
from tfshard.registry import SHARD_FORMATS
from tfshard.storage import File, Store
from tfshard.storage.urls import display_url
from tfshard.tfrecord import sniff
from tfshard.tfrecord.stream import BLOCK_BYTES, Place
from tfshard.writer.formats.shard_format import ContentCheck, shard_format_named


@dataclass
class Findings:
    problems: list[str] = field(default_factory=list)
    checksummed: bool = False  # its CRC32C was compared with the manifest's


def check_shard(
    store: Store,
    folder: str,
    format: str,
    shard: Shard,
    quick: bool,
    advance: Callable[[int], None],
) -> Findings:
    found, reported = Findings(), 0

    def report(position: int) -> None:
        nonlocal reported
        position = min(position, shard.bytes)
        advance(position - reported)
        reported = position

    try:
        url = locate_file(folder, shard.path)
        found.problems, check_content = shard_format_named(format).verify(
            store, folder, shard, quick
        )
        try:
            file = store.open(url)
        except NotFoundError:
            lost = f"{shard.records:,} records in {shard.bytes:,} bytes"
            found.problems.append(f"{display_url(url)}: this shard is missing, with its {lost}.")
        else:
            with file:
                _check_file(_Summed(file, report), format, shard, check_content, quick, found)
    except TfshardError as error:
        found.problems.append(str(error).removesuffix(".") + ".")
    report(shard.bytes)
    return found


def _check_file(
    file: "_Summed",
    format: str,
    shard: Shard,
    check_content: ContentCheck,
    quick: bool,
    found: Findings,
) -> None:
    problems, url = found.problems, display_url(file.url)
    if file.size != shard.bytes:
        sizes = f"expected {shard.bytes:,} bytes, found {file.size:,}"
        kind = sniff.foreign_kind(file.read(0, sniff.HEAD_BYTES))
        if kind and (
            SHARD_FORMATS[format].holds_records or kind in (sniff.LFS_POINTER, sniff.HTML_PAGE)
        ):
            problems.append(f"{Place(file.url, 0, 0)}: this is {kind}, not the shard: {sizes}.")
            return
        problems.append(f"{url}: {sizes}.")
    problems += check_content(file)
    crc32c = file.info.crc32c if quick else file.finish()
    found.checksummed = crc32c is not None
    if crc32c not in (None, shard.crc32c) and file.size == shard.bytes:
        problems.append(f"{url}: expected CRC32C {shard.crc32c:08x}, found {crc32c:08x}.")


class _Summed(File):
    """A file that takes the CRC32C of what is read from it, so that one download serves both."""

    def __init__(self, file: File, report: Callable[[int], None]) -> None:
        super().__init__(file.info)
        self._file, self._report = file, report
        self._position = self._crc32c = 0

    def read(self, start: int, stop: int) -> bytes:
        data = self._file.read(start, stop)
        self._add(start, memoryview(data))
        return data

    def read_into(self, start: int, buffer: memoryview) -> int:
        count = self._file.read_into(start, buffer)
        self._add(start, buffer[:count])
        return count

    def finish(self) -> int:
        while self._position < self.size:
            self.read(self._position, self._position + BLOCK_BYTES)
        return self._crc32c

    def arrow(self) -> pa.NativeFile:
        return self._file.arrow()

    def check(self) -> None:
        self._file.check()

    def close(self) -> None:
        self._file.close()

    def _add(self, start: int, data: memoryview) -> None:
        from crc32c import crc32c

        if start <= self._position < start + len(data):
            self._crc32c = crc32c(data[self._position - start :], self._crc32c)
            self._position = start + len(data)
            self._report(self._position)
