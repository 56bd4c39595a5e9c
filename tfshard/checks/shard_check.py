"""Compares one shard with its manifest entry, and has its format check the rest."""

from dataclasses import dataclass, field

from tfshard.errors import NotFoundError, TfshardError
from tfshard.format.manifest import Shard
from tfshard.reader.shard_reader import locate_file
from tfshard.registry import SHARD_FORMATS
from tfshard.storage import Store
from tfshard.storage.urls import display_url
from tfshard.tfrecord import sniff
from tfshard.tfrecord.parallel import Advance
from tfshard.tfrecord.stream import RecordPlace
from tfshard.tfrecord.watched_file import ChecksummedFile
from tfshard.writer.formats.shard_format import ContentCheck, shard_format_named


@dataclass
class ShardFindings:
    """What the check of one shard found."""

    problems: list[str] = field(default_factory=list)
    checksummed: bool = False  # its CRC32C was compared with the manifest's


def check_shard(
    store: Store, folder: str, format: str, quick: bool, shard: Shard, advance: Advance
) -> ShardFindings:
    """Checks a shard's size, checksum, content and index. Errors become problems."""
    found, shard_format = ShardFindings(), shard_format_named(format)
    try:
        url = locate_file(folder, shard.path)
        found.problems, check_content = shard_format.verify(store, folder, shard, quick)
        try:
            file = store.open(url)
        except NotFoundError:
            lost = f"{shard.records:,} records in {shard.bytes:,} bytes"
            found.problems.append(f"{display_url(url)}: this shard is missing, with its {lost}.")
        else:
            with ChecksummedFile(file, advance) as summed:
                _check_file(summed, format, shard, check_content, quick, found)
    except TfshardError as error:
        found.problems.append(str(error).removesuffix(".") + ".")
    return found


def _check_file(
    file: ChecksummedFile,
    format: str,
    shard: Shard,
    check_content: ContentCheck,
    quick: bool,
    found: ShardFindings,
) -> None:
    problems, url = found.problems, display_url(file.url)
    if file.size != shard.bytes:
        sizes = f"expected {shard.bytes:,} bytes, found {file.size:,}"
        kind = sniff.foreign_kind(file.read(0, sniff.HEAD_BYTES))
        if kind and (
            SHARD_FORMATS[format].holds_records or kind in (sniff.LFS_POINTER, sniff.HTML_PAGE)
        ):
            problems.append(
                f"{RecordPlace(file.url, 0, 0)}: this is {kind}, not the shard: {sizes}."
            )
            return
        problems.append(f"{url}: {sizes}.")
    problems += check_content(file)
    crc32c = file.info.crc32c if quick else file.finish()
    found.checksummed = crc32c is not None
    if crc32c not in (None, shard.crc32c) and file.size == shard.bytes:
        problems.append(f"{url}: expected CRC32C {shard.crc32c:08x}, found {crc32c:08x}.")
