"""The one scan of unindexed TFRecord files: it checks, counts and observes every record.

Opening, indexing, converting and verifying such files all go through FileScan.
"""

from collections.abc import Callable, Collection, Iterator
from dataclasses import KW_ONLY, dataclass
from functools import cached_property

import numpy as np

from tfshard.codec import Block
from tfshard.codec.buffers import Offsets
from tfshard.codec.observe import observe
from tfshard.format.manifest import Compression
from tfshard.schemas.infer import Inference
from tfshard.schemas.observation import Observation
from tfshard.storage import File, FileInfo, Store
from tfshard.storage.threads import map_concurrently
from tfshard.storage.urls import display_url
from tfshard.tfrecord.discover import FoundShards
from tfshard.tfrecord.parallel import Progress, map_files
from tfshard.tfrecord.stream import BLOCK_BYTES, Damage, compression_of, read_placed
from tfshard.tfrecord.tfds.declared_types import infer_declared
from tfshard.tfrecord.tfds.folder import check_count


@dataclass
class FileScan:
    """One pass over a file, or over the records that start in a range of a plain file's bytes.

    Damage is a DataError, unless the scan is `lenient`.
    """

    file: File
    start: int = 0
    stop: int | None = None
    _: KW_ONLY
    first_record: int = 0
    block_bytes: int = BLOCK_BYTES
    lenient: bool = False

    def __post_init__(self) -> None:
        self.records = 0  # the intact ones so far
        self.end = self.start  # the byte at which all that was seen so far is known to end

    @cached_property
    def compression(self) -> Compression:
        return "none" if self.start else compression_of(self.file)

    def __iter__(self) -> Iterator[Block | Damage]:
        """Yields checked Blocks and the damage between them, in the file's order."""
        for place, item in read_placed(
            self.file,
            self.compression,
            start=self.start,
            stop=self.stop,
            first_record=self.first_record,
            block_bytes=self.block_bytes,
            lenient=self.lenient,
        ):
            if isinstance(item, Block):
                self.records += len(item)
            end = place.offset + item.nbytes if isinstance(item, Block) else item.resume
            self.end = end if end and self.compression == "none" else self.file.size
            yield item

    def observe(
        self, on_block: Callable[[Block], object] | None = None, threads: int = 1
    ) -> Observation:
        """Runs the scan, and returns what the records show of their features.

        `on_block` gets each Block in order, on the calling thread.
        """

        def items() -> Iterator[Block | Damage]:
            for item in self:
                if on_block and isinstance(item, Block):
                    on_block(item)
                yield item

        parts = (
            map_concurrently(_observe, items(), threads) if threads > 1 else map(_observe, items())
        )
        return sum(parts, Observation())


def _observe(item: Block | Damage) -> Observation:
    return observe(item) if isinstance(item, Block) else Observation(rows=1)


@dataclass(frozen=True)
class ScannedFile:
    """What a scan found in one file."""

    info: FileInfo
    split: str
    compression: Compression
    records: int
    offsets: Offsets  # of each record and of the end, once inflated; only [0] unless they were kept

    @property
    def url(self) -> str:
        return self.info.url

    @property
    def bytes(self) -> int:
        return self.info.size


def scan_files(
    store: Store,
    found: FoundShards,
    progress: Progress | None,
    columns: Collection[str] | None = None,
    offsets_of: str | None = None,
) -> tuple[list[ScannedFile], Inference]:
    """Counts and types the records of all files. Keeps the offsets of the split `offsets_of`."""
    splits = dict(zip(found.files, found.splits, strict=True))

    def scan_file(file: File) -> tuple[ScannedFile, Observation]:
        scan, split, ends = FileScan(file), splits[file.info], [np.zeros(1, np.int64)]

        def keep_offsets(block: Block) -> None:
            ends.append(block.offsets[1:] + ends[-1][-1])

        observation = scan.observe(keep_offsets if split == offsets_of else None)
        offsets = np.concatenate(ends)
        return ScannedFile(file.info, split, scan.compression, scan.records, offsets), observation

    scanned = []

    # Merged as they come, so that the observations of many files are never held at once.
    def observations() -> Iterator[tuple[str, Observation]]:
        for file, observation in map_files(scan_file, store, found.files, progress):
            check_count(found.tfds, file.url, file.records)
            scanned.append(file)
            yield display_url(file.url), observation

    return scanned, infer_declared(found.described_by, observations(), columns=columns)
