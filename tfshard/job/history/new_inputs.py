"""Finds which of a job's inputs are new to the dataset that it builds on."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import islice

import numpy as np

from tfshard import storage
from tfshard.errors import ChangedError, ConflictError, TfshardError
from tfshard.format.manifest import Manifest
from tfshard.format.names import commit_in_name
from tfshard.job.history.held_tables import without_held_table_files
from tfshard.job.history.input_lists import (
    MOST_RECHECKED,
    hashes_of,
    read_seen_inputs,
    real_identity,
)
from tfshard.job.history.moved_inputs import TO_UNDO, find_moved
from tfshard.job.history.rewritten_inputs import changed_datasets
from tfshard.sources.detection import unpacked_url
from tfshard.sources.input_file import Identity, InputFile
from tfshard.sources.registered import source_named
from tfshard.storage import Store
from tfshard.storage.urls import display_url

_CHUNK = 4096

_CHANGED = "has changed since it was converted, and the dataset keeps the old records."
_OVERWRITE = "Give all inputs with --sync to replace them, or convert all again with --overwrite."
_READ_TOO = "It was read too, as was any other such input, so rows that both have are there twice."
_OTHER_COMPRESSION = (
    "is named like a file that the dataset holds, but for its compression. If it is a copy of that "
    f"one, its rows are now there twice: {TO_UNDO}"
)
_REPLACED = (
    "was overwritten since this dataset last read it, and its new shards were added. If they "
    f"repeat its old rows, those are now there twice: {TO_UNDO}"
)
_IF_MOVED = (
    "Give the inputs at their old address, give only the new files, or convert all inputs again "
    "with --overwrite. If it is other data, append it alone with --allow-duplicates."
)


def _are_among(sorted_hashes: np.ndarray, texts: Iterable[str]) -> np.ndarray:
    hashes = hashes_of(texts)
    return sorted_hashes.searchsorted(hashes, "right") > sorted_hashes.searchsorted(hashes)


class _SeenInputs:
    """The files that a dataset was made from, as sorted hashes: there may be 90 million."""

    def __init__(self, seen: Iterator[Identity]) -> None:
        urls, identities, stamps, unpacked = (bytearray() for _ in range(4))
        while known := list(islice(seen, _CHUNK)):
            urls += hashes_of(identity[0] for identity in known).tobytes()
            identities += hashes_of(map(repr, known)).tobytes()
            stamps += hashes_of(repr(identity[1:]) for identity in known).tobytes()
            plain = (plain for url, _, _ in known if (plain := unpacked_url(url)) != url)
            unpacked += hashes_of(plain).tobytes()
        self._urls, self._identities, self._stamps, self._unpacked = (
            np.frombuffer(hashes, "S12") for hashes in (urls, identities, stamps, unpacked)
        )
        for hashes in (self._urls, self._identities, self._stamps, self._unpacked):
            hashes.sort()
        self._listed = np.zeros(len(self._urls), bool)

    def have_url(self, identities: Sequence[Identity]) -> np.ndarray:
        """Returns which files have a seen URL. Those URLs count as listed from now on."""
        hashes = hashes_of(identity[0] for identity in identities)
        positions = self._urls.searchsorted(hashes)
        found = self._urls.searchsorted(hashes, "right") > positions
        self._listed[positions[found]] = True
        return found

    def have_identity(self, identities: Sequence[Identity]) -> np.ndarray:
        return _are_among(self._identities, map(repr, identities))

    def have_size_and_version(self, identities: Sequence[Identity]) -> np.ndarray:
        return _are_among(self._stamps, (repr(identity[1:]) for identity in identities))

    def have_unpacked_url(self, url: str) -> bool:
        """Whether a seen file has this URL, apart from the extension of a compression."""
        plain = [unpacked_url(url)]
        return bool(_are_among(self._urls, plain)[0] or _are_among(self._unpacked, plain)[0])

    def is_listed(self, url: str) -> bool:
        """Whether a seen file is among this job's inputs too."""
        return bool(self._listed[self._urls.searchsorted(hashes_of([url]))[0]])


def select_new_inputs(
    inputs: Iterable[InputFile],
    store: Store,
    output: str,
    manifest: Manifest,
    warnings: list[str],
    is_append: bool = True,
) -> Iterator[InputFile]:
    """Streams the inputs that the dataset does not hold yet.

    An append refuses one that has changed or moved. Any other job reads it, with a warning.
    """
    refuse = partial(_refuse_or_warn, None if is_append else warnings)
    read_seen = partial(read_seen_inputs, store, output, manifest)
    seen, real_url = _SeenInputs(read_seen()), storage.real_url_finder()
    suspects: list[InputFile] = []
    new_commits: dict[str, set[str]] = defaultdict(set)
    told_of_link = told_of_compression = False
    snapshots = manifest.inputs.snapshots
    remaining = without_held_table_files(inputs, snapshots, read_seen, store, refuse)
    while chunk := list(islice(remaining, _CHUNK)):
        given = [input.identity for input in chunk]
        real = [real_identity(input, real_url) for input in chunk]
        has_seen_url, held = seen.have_url(given), seen.have_identity(given)
        held_by_target = held
        if real != given:
            has_seen_url |= seen.have_url(real)
            held_by_target = seen.have_identity(real)
        may_have_moved = seen.have_size_and_version(given)
        for at in np.flatnonzero(~held).tolist():
            input = chunk[at]
            if held_by_target[at]:
                if not told_of_link:
                    warnings.append(_link_warning(input, real[at][0]))
                told_of_link = True
                continue
            if has_seen_url[at]:
                fact = f"{display_url(input.file.url)}: this file {_CHANGED}"
                refuse(ChangedError, fact, _OVERWRITE)
            # A folder that has moved shows in its first files, so the rest need not be held.
            elif may_have_moved[at] and not input.alias and len(suspects) < MOST_RECHECKED:
                suspects.append(input)
            if not (source_named(input.format).is_record_per_file or input.alias):
                if commit := commit_in_name(input.file.url):
                    new_commits[storage.parent(real[at][0])].add(commit)
                may_tell = not (told_of_compression or has_seen_url[at])
                if may_tell and seen.have_unpacked_url(real[at][0]):
                    warnings.append(f"{display_url(input.file.url)} {_OTHER_COMPRESSION}")
                    told_of_compression = True
            yield input
    for folder, change in changed_datasets(store, new_commits, read_seen()):
        if change == "rewritten":
            refuse(ChangedError, f"{display_url(folder)}: this input {_CHANGED}", _OVERWRITE)
        else:
            warnings.append(f"{display_url(folder)} {_REPLACED}")
    known = read_seen() if suspects else ()
    for file, url in find_moved(suspects, known, seen.is_listed, store, warnings):
        fact = (
            f"{display_url(file.url)}: this seems to be {display_url(url)}, "
            "which the dataset already holds."
        )
        refuse(ConflictError, fact, _IF_MOVED)


def _refuse_or_warn(
    warnings: list[str] | None, error: type[TfshardError], fact: str, advice: str
) -> None:
    """Raises the error if `warnings` is None. Otherwise warns, unless a like warning is there."""
    if warnings is None:
        raise error(f"{fact} {advice}")
    if not any(warning.endswith(_READ_TOO) for warning in warnings):
        warnings.append(f"{fact} {_READ_TOO}")


def _link_warning(input: InputFile, target: str) -> str:
    return (
        f"{display_url(input.file.url)} leads to {display_url(target)}, which the dataset already "
        "holds. It was passed over, as was any other such file."
    )
