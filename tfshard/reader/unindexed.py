"""Opens and describes TFRecord files that have no index."""

from collections.abc import Collection
from dataclasses import dataclass

from tfshard.errors import UsageError, quoted
from tfshard.reader.declared_counts import DeclaredRecords, has_declared_counts
from tfshard.reader.unindexed_records import UnindexedRecords, index_advice, warn_each
from tfshard.schemas import Schema
from tfshard.storage import Store
from tfshard.storage.urls import display_url
from tfshard.tfrecord.discover import CandidateFiles, find_shards
from tfshard.tfrecord.parallel import Progress
from tfshard.tfrecord.scan import ScannedFile, scan_files


def open_unindexed(
    store: Store,
    url: str,
    split: str | None = None,
    columns: Collection[str] | None = None,
    listed: CandidateFiles | None = None,
) -> UnindexedRecords:
    """Lists the files, and reads no record yet. Only `columns` need to have consistent types."""
    found = find_shards(store, url, listed=listed)
    splits = list(dict.fromkeys(found.splits))
    names = ", ".join(map(quoted, splits))
    if split is None and len(splits) > 1:
        basis = "" if found.tfds else ", going by its files' names"
        raise UsageError(
            f"{display_url(url)} has {len(splits)} splits{basis}: {names}. "
            f"Name one, as in split={quoted(splits[0])} or --split."
        )
    if split is not None and split not in splits:
        raise UsageError(f"{display_url(url)} has no split {quoted(split)}. It has: {names}.")
    warn_each(found.notes)
    records = DeclaredRecords if has_declared_counts(found) else UnindexedRecords
    return records(store, url, found, split or splits[0], columns)


@dataclass(frozen=True)
class UnindexedDescription:
    """What a scan found in the files of all splits."""

    files: list[ScannedFile]
    schema: Schema  # raw, where there is a conflict
    conflict: str | None  # why the records cannot be decoded without a schema file
    notes: list[str]


def describe(store: Store, url: str, progress: Progress | None = None) -> UnindexedDescription:
    """Scans the files of all splits, and returns their counts and schema."""
    found = find_shards(store, url)
    files, inference = scan_files(store, found, progress)
    notes = [*found.notes, *inference.notes, index_advice(url)]
    return UnindexedDescription(files, inference.schema, inference.conflict, notes)
