"""Finds inputs that were moved or copied after they were converted, lest they be added twice."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator

from tfshard import storage
from tfshard.job import hive
from tfshard.job.history.input_lists import can_revisit, real_identity, stat_or_none
from tfshard.sources.input_file import Identity, InputFile
from tfshard.sources.registered import source_named
from tfshard.storage import FileInfo, Store
from tfshard.storage.urls import display_url

TO_UNDO = "convert all inputs again with --overwrite."
_BLOCK = 1 << 20


def find_moved(
    new: Iterable[InputFile],
    seen: Iterable[Identity],
    is_listed: Callable[[str], bool],
    store: Store,
    warnings: list[str],
) -> Iterator[tuple[FileInfo, str]]:
    """Yields each file that was moved or copied after it was converted, with its old URL.

    A file that was renamed cannot be told for sure from a new one, so it gets a warning.
    """
    by_stamp: dict[tuple[int, str], InputFile] = {}
    by_target: dict[Identity, FileInfo] = {}
    by_name = defaultdict(list)
    for input in new:
        file = input.file
        if file.size and file.version:  # else too little is known to suspect it
            stamp = file.size, file.version
            by_stamp.setdefault(stamp, input)
            by_target[real_identity(input, storage.real_url)] = file
            by_name[storage.basename(storage.redact(file.url)), *stamp].append(file)
    told = False
    for identity in seen:
        url, size, version = identity
        if (size, version) not in by_stamp:
            continue
        if same := by_target.get((storage.real_url(url), size, version)):
            yield same, url
        namesakes = by_name.get((storage.basename(url), size, version), ())
        for file in namesakes:
            # Partitions, and files that are given side by side, are meant as data of their own.
            keys, own_keys = hive.keys_of(url), hive.keys_of(file.url)
            apart = is_listed(url) or any(
                keys.get(k, value) != value for k, value in own_keys.items()
            )
            if not (apart or _has_other_bytes(file, identity, store)):
                yield file, url
        if not (told or namesakes or same) and can_revisit(url):
            warning = _other_name_warning(by_stamp[size, version], url, store)
            warnings += [warning] if warning else []
            told = warning is not None


def _other_name_warning(new: InputFile, seen_url: str, store: Store) -> str | None:
    """Returns any warning for a new file with a seen one's size and version, but not its name."""
    name, held = display_url(new.file.url), f"{display_url(seen_url)}, which the dataset holds"
    if stat_or_none(store, seen_url) is None:
        return (
            f"{name} has the size and version of {held} and which is gone. If it was renamed, its "
            f"rows are now there twice: {TO_UNDO}"
        )
    is_table = not source_named(new.format).is_record_per_file
    if is_table and storage.is_same_file(new.file.url, seen_url):
        return f"{name} is a hard link to {held}, so its rows are now there twice: {TO_UNDO}"
    return None


def _has_other_bytes(file: FileInfo, seen: Identity, store: Store) -> bool:
    """Whether the seen file is still in its place, and has other bytes."""
    url, size, version = seen
    old = stat_or_none(store, url) if can_revisit(url) else None
    if old is None or (old.size, old.version) != (size, version):
        return False
    with store.open(old) as one, store.open(file) as other:
        ours, theirs = one.stream(), other.stream()
        while block := ours.read(_BLOCK):
            if block != theirs.read(len(block)):
                return True
    return False
