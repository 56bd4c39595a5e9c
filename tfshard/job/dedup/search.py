"""Finds the duplicates among all staged keys, one bucket of digests at a time.

A bucket's entries come in the order of the input, so the first of each digest is the one to keep.
Only distinct digests take memory, and those spread evenly over the buckets.
"""

import hashlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import islice
from typing import TypeVar

import msgspec
import numpy as np
from numpy.typing import NDArray

from tfshard import storage
from tfshard.codec.buffers import Bytes
from tfshard.codec.digest_set import NEW, REPEATED, DigestSet, Entries, digests_in, entries_of
from tfshard.codec.digests import Digests
from tfshard.format import names
from tfshard.format.manifest import KeyFile, SavedKeys
from tfshard.format.saved_keys import write_key_file
from tfshard.job.dedup.chunks import StagedKeys, read_bucket
from tfshard.job.dedup.key import ColumnKey, DedupKey, FeatureKey
from tfshard.schemas.schema import listed
from tfshard.storage.waiting import map_reads
from tfshard.writer.asides import Aside, write_aside
from tfshard.writer.commit import Attempt
from tfshard.writer.runs import RunFolder

T = TypeVar("T")

MOST_BUCKET_KEYS = 1 << 22  # each takes 24 bytes of a DigestSet
_LEAST_BUCKET_KEYS = 1 << 18
_FEW_BUCKETS_BITS = 4  # a search has this many before they grow, to keep several workers busy
_REMOTE_READS = 8
_ROW_BYTES = 4
_NULL_KEYS = (
    "several rows have null for the key of --dedup, and only the first of them was kept. If they "
    "are no duplicates, add a column that tells them apart to --dedup, and convert all inputs "
    "again with --overwrite."
)
_ROUNDED_KEYS = (
    "--dedup has compared {} as rounded to the dataset's floats, so it may have dropped rows whose "
    "values differ in later digits. To tell those apart, convert all inputs again with --overwrite "
    "and this --dedup."
)


@dataclass(frozen=True)
class Search:
    """All chunks in order, and the number of leading bits that their digests are parted by."""

    earlier: Sequence[Aside]
    new: Sequence[Aside]
    count: int  # of keys
    bits: int

    @staticmethod
    def of(staged: Sequence[StagedKeys]) -> "Search":
        def chunks(is_earlier: bool) -> list[Aside]:
            own = (c for keys in staged if keys.is_earlier == is_earlier for c in keys.chunks)
            return sorted(own, key=lambda chunk: (chunk.file, chunk.start))

        count = sum(keys.count for keys in staged)
        few = min(_FEW_BUCKETS_BITS, (count // _LEAST_BUCKET_KEYS).bit_length())
        bits = max(few, (count // MOST_BUCKET_KEYS).bit_length())
        return Search(chunks(True), chunks(False), count, bits)

    @property
    def buckets(self) -> range:
        return range(1 << self.bits if self.new else 0)

    @cached_property
    def name(self) -> str:
        """Differs for any other keys, as a rerun may have if a transform is random."""
        return hashlib.sha256(msgspec.msgpack.encode([self.earlier, self.new])).hexdigest()[:16]

    @cached_property
    def numbers(self) -> dict[Aside, int]:
        return {chunk: number for number, chunk in enumerate(self.new)}


@dataclass(frozen=True)
class Duplicates:
    """What one bucket holds."""

    count: int
    rows: Aside  # a section for each new chunk
    new_keys: KeyFile | None  # if the dataset saves them, and there are any
    has_null: bool  # a key without any value is among the duplicates


@dataclass(frozen=True)
class DedupOutcome:
    """What a manifest takes from the searches of all buckets."""

    duplicates: int = 0
    keys: SavedKeys | None = None  # those of the new records
    warnings: tuple[str, ...] = ()

    @staticmethod
    def of(found: Sequence[Duplicates], key: DedupKey | None) -> "DedupOutcome":
        files = sorted((each.new_keys for each in found if each.new_keys), key=lambda f: f.path)
        count = sum(each.count for each in found)
        warnings = [_NULL_KEYS] * any(each.has_null for each in found)
        if count and isinstance(key, FeatureKey) and key.rounded:
            warnings.append(_ROUNDED_KEYS.format(listed(list(key.rounded))))
        saved = SavedKeys(key.kinds, tuple(files)) if isinstance(key, ColumnKey) else None
        return DedupOutcome(count, saved, tuple(warnings))

    @property
    def files(self) -> list[str]:
        return [file.path for file in self.keys.files] if self.keys else []


def search_bucket(
    search: Search, bucket: int, key: DedupKey, attempt: Attempt, check: Callable[[], None]
) -> Duplicates:
    """Stages the rows of a bucket's duplicates. `check` raises if the job should stop."""
    runs, name = RunFolder.of(attempt), f"duplicates-{search.name}-{bucket:08}"
    null = entries_of(key.of_nulls)
    may_have_null = DigestSet(search.bits, bucket, 1).add(null)[0] == NEW
    new_keys: list[Digests] = []
    has_null = False

    def repeated_rows() -> Iterator[memoryview]:
        nonlocal has_null
        for entries, verdicts in _judged_entries(search, bucket, runs, check):
            repeated = entries.take(np.flatnonzero(verdicts == REPEATED))
            has_null |= bool(may_have_null and (repeated["digest"] == null["digest"]).any())
            if isinstance(key, ColumnKey):
                new_keys.append(digests_in(entries.take(np.flatnonzero(verdicts == NEW))))
            yield repeated["row"].copy().view(np.uint8).data

    with runs.store.create(runs.url(name), durable=False) as out:
        rows = write_aside(out, name, repeated_rows())
    path, file = names.keys_path(attempt.commit, bucket), None
    if any(map(len, new_keys)):
        digests = np.concatenate(new_keys)
        new_keys.clear()  # makes room for sorting
        file = write_key_file(attempt.store, attempt.staged(path), path, digests)
    return Duplicates(rows.size // _ROW_BYTES, rows, file, has_null)


def _judged_entries(
    search: Search, bucket: int, runs: RunFolder, check: Callable[[], None]
) -> Iterator[tuple[Entries, Bytes]]:
    """Yields the bucket's entries in each new chunk, with their verdicts."""
    seen = DigestSet(search.bits, bucket, search.count >> search.bits)
    read = partial(read_bucket, runs, bits=search.bits, bucket=bucket)
    for number, entries in enumerate(_read_each(runs, read, [*search.earlier, *search.new])):
        check()
        verdicts = seen.add(entries)
        if number >= len(search.earlier):
            yield entries, verdicts


def duplicate_rows(
    runs: RunFolder, found: Iterable[Duplicates], chunk: int
) -> Iterator[NDArray[np.uint32]]:
    """Streams the rows of a new chunk's duplicates, in no useful order."""
    read = partial(runs.sections, first=chunk, stop=chunk + 1)
    for rows in _read_each(runs, read, [each.rows for each in found if each.count]):
        yield rows.view(np.uint32)


def _read_each(runs: RunFolder, read: Callable[[Aside], T], asides: Iterable[Aside]) -> Iterator[T]:
    at_once, left = 1 if storage.is_local(runs.folder) else _REMOTE_READS, iter(asides)
    while some := list(islice(left, at_once)):
        yield from map_reads(read, some, at_once)
