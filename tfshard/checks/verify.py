"""tfshard verify: compares a dataset's files with its manifest, and lists all that differs."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from typing import Any

from tfshard.checks.shard_check import ShardFindings, check_shard
from tfshard.errors import StorageError, TfshardError
from tfshard.format.saved_keys import find_key_file, read_key_file
from tfshard.format.selection import LocatedDataset
from tfshard.reader.opening import locate
from tfshard.reader.shard_reader import locate_file
from tfshard.storage import File, Store, basename, is_local, normalize
from tfshard.storage.urls import display_url
from tfshard.tfrecord.discover import find_shards
from tfshard.tfrecord.parallel import LOCAL_THREADS, Progress, map_files, map_with_progress
from tfshard.tfrecord.scan import FileScan
from tfshard.tfrecord.stream import BLOCK_BYTES, Damage
from tfshard.tfrecord.tfds.folder import declared_shard, miscount

_REMOTE_SHARDS_AT_ONCE = 16
_NAMED_STRAYS = 3
_QUICK_BYTES = 4 << 10


@dataclass(frozen=True)
class Verdict:
    """What `verify` checked and found. The dataset is sound if there are no problems."""

    records: int
    shards: int
    bytes: int
    problems: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def verify(
    path: str | os.PathLike[str],
    storage_options: Mapping[str, Any] | None = None,
    quick: bool = False,
    progress: Progress | None = None,
) -> Verdict:
    """Checks every checksum, count and offset; if `quick`, only what needs no download.

    `progress` is given the bytes done and their total.
    """
    store, url = Store(storage_options), normalize(path)
    located = locate(store, url)
    if located is None:
        return _verify_unindexed(store, url, quick, progress)

    shards, sizes = located.shards, [shard.bytes for shard in located.shards]
    check = partial(check_shard, store, located.folder, located.manifest.format, quick)
    threads = LOCAL_THREADS if is_local(url) else _REMOTE_SHARDS_AT_ONCE
    findings = list(map_with_progress(check, shards, sizes, threads, progress))
    problems = [problem for found in findings for problem in found.problems]
    notes = [*located.notes, *(_quick_notes(findings) if quick else ())]
    if located.paths is None:
        problems += _missing_lists(store, located)
        problems += _key_file_problems(store, located, quick)
        notes += _stray_notes(store, located)
    return Verdict(sum(shard.records for shard in shards), len(shards), sum(sizes), problems, notes)


def _quick_notes(findings: list[ShardFindings]) -> list[str]:
    note = "A quick check reads no record, and of each index only the header."
    if count := sum(not found.checksummed for found in findings):
        note += (
            f" For {count:,} of {len(findings):,} shards the store gave no CRC32C, so damage that "
            "leaves the size as it was goes unseen."
        )
    return [note]


def _missing_lists(store: Store, located: LocatedDataset) -> list[str]:
    """Returns a problem for each list of inputs or bad rows that is missing."""
    problems, bad_rows = [], located.manifest.bad_rows.files
    for path in (*located.manifest.inputs.lists, *bad_rows):
        try:
            url = locate_file(located.folder, path)
            if store.stat(url) is None:
                problems.append(
                    f"{display_url(url)}: the manifest names this file, but it is missing."
                    + " If it was removed on purpose, put an empty file there." * (path in bad_rows)
                )
        except TfshardError as error:
            problems.append(str(error))
    return problems


def _key_file_problems(store: Store, located: LocatedDataset, quick: bool) -> list[str]:
    """Returns a problem for each file of saved keys that is missing or damaged."""
    problems, keys = [], located.manifest.keys
    for file in keys.files if keys else ():
        try:
            (find_key_file if quick else read_key_file)(
                store, locate_file(located.folder, file.path), file
            )
        except TfshardError as error:
            problems.append(str(error))
    return problems


def _stray_notes(store: Store, located: LocatedDataset) -> list[str]:
    """Returns a note on the files that a glob such as `train-*` would take for shards."""
    try:
        files, _ = store.list(located.folder)
    except TfshardError as error:
        return [f"The folder could not be listed, so stray files would go unseen: {error}"]
    known = {shard.path for shard in located.manifest.shards}
    prefixes = tuple(f"{split}-" for split in located.manifest.splits)
    names = [basename(file.url) for file in files]
    strays = [name for name in names if name.startswith(prefixes) and name not in known]
    if not strays:
        return []
    listed = ", ".join(map(display_url, strays[:_NAMED_STRAYS]))
    more = f" and {len(strays) - _NAMED_STRAYS:,} more" if len(strays) > _NAMED_STRAYS else ""
    return [f"Named like a shard but not in the manifest, so a glob would add it: {listed}{more}."]


def _verify_unindexed(store: Store, url: str, quick: bool, progress: Progress | None) -> Verdict:
    """Checks every record, and lists all the damage. If `quick`, only each file's start."""

    def check(file: File) -> tuple[int, list[str]]:
        scan = FileScan(file, block_bytes=_QUICK_BYTES if quick else BLOCK_BYTES, lenient=True)
        problems = []
        try:
            for item in islice(scan, 1 if quick else None):
                if isinstance(item, Damage):
                    problems.append(_problem_text(item))
        except StorageError as error:
            problems.append(str(error))
        return scan.records, problems

    found = find_shards(store, url)
    results = list(map_files(check, store, found.files, progress))
    problems = [problem for _, of_file in results for problem in of_file]
    declared = [declared_shard(found.tfds, file.url) for file in found.files]
    for file, shard, (count, damage) in zip(found.files, declared, results, strict=True):
        if shard and shard.records != count and not (quick or damage):
            problems.append(f"{miscount(file.url, shard.records, count)} Restore the file.")
    notes = found.notes
    if store.is_folder(url):  # a glob may mean to leave some of a set out
        problems += found.warnings
        notes = [note for note in notes if note not in found.warnings]
    limit = (
        "A quick check reads, and counts, only the first records of each file."
        if quick
        else "Without a manifest, a file that was cut between two records looks sound."
    )
    records, size = sum(count for count, _ in results), sum(file.size for file in found.files)
    return Verdict(
        records,
        len(found.files),
        size,
        problems,
        notes if all(declared) and not quick else [*notes, limit],
    )


def _problem_text(damage: Damage) -> str:
    # What to do differs only for a file that holds something else altogether.
    return f"{damage} {damage.advice}" if damage.advice != Damage.advice else str(damage)
