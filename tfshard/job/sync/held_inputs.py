"""The files that a dataset holds, each with its span, and how a job's inputs pair with them."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice

import numpy as np
from numpy.typing import NDArray

from tfshard import storage
from tfshard.errors import DataError
from tfshard.format.file_splits import splits_of_files
from tfshard.format.manifest import Manifest, Origin
from tfshard.format.origins import Counts, parse_counts
from tfshard.job import hive
from tfshard.job.history.input_lists import ListedFile, hashes_of, read_listed_files, real_identity
from tfshard.reader.shard_reader import locate_file
from tfshard.sources.input_file import InputFile
from tfshard.storage import Store
from tfshard.storage.urls import display_url

_CHUNK = 4096
NO_PARTNER = -1


@dataclass(frozen=True)
class FileHashes:
    """Hashes of some files, in their order. There may be 90 million."""

    addresses: np.ndarray  # the same for every version of a file
    identities: np.ndarray

    @staticmethod
    def of(files: Iterable[ListedFile]) -> "FileHashes":
        addresses, identities, remaining = [hashes_of(())], [hashes_of(())], iter(files)
        while some := list(islice(remaining, _CHUNK)):
            addresses.append(hashes_of(real[0] for _, real in some))
            identities.append(hashes_of(map(_identity_text, some)))
        return FileHashes(np.concatenate(addresses), np.concatenate(identities))

    def __len__(self) -> int:
        return len(self.addresses)


def _identity_text(file: ListedFile) -> str:
    given, real = file
    # A link that moves to another key=value folder gives its rows other values.
    has_own_keys = given != real and (keys := hive.keys_of(given[0])) != hive.keys_of(real[0])
    return repr((real, keys) if has_own_keys else real)


def as_listed(inputs: Iterable[InputFile]) -> Iterator[ListedFile]:
    """Streams a job's inputs as a list of inputs would give them back."""
    real_url = storage.real_url_finder()
    return (ListedFile(each.identity, real_identity(each, real_url)) for each in inputs)


def pair_up(ours: np.ndarray, theirs: np.ndarray) -> NDArray[np.intp]:
    """Returns for each of our hashes the position of an equal one of theirs, each used once."""
    our_order, their_order = ours.argsort(kind="stable"), theirs.argsort(kind="stable")
    ours, theirs = ours[our_order], theirs[their_order]
    earlier_copies = np.arange(len(ours)) - ours.searchsorted(ours)
    at = theirs.searchsorted(ours) + earlier_copies
    is_paired = at < theirs.searchsorted(ours, "right")
    partners = np.full(len(ours), NO_PARTNER)
    partners[our_order[is_paired]] = their_order[at[is_paired]]
    return partners


class HeldInputs:
    """The files in all of a dataset's lists. Without `origins`, they are all in span 0."""

    def __init__(
        self,
        store: Store,
        output: str,
        manifest: Manifest,
        origins: Sequence[Origin],
        inputs: Iterable[InputFile],
    ) -> None:
        """Takes the job's `inputs`, which tell where the links in lists of version 0.1.0 lead."""
        self._store = store
        self._urls = [locate_file(output, path) for path in manifest.inputs.lists]
        counted = [origin.files for origin in origins] or [None] * len(self._urls)
        links = {}
        if None in counted:
            links = {given[0]: real[0] for given, real in as_listed(inputs) if given != real}
        self._links = [links if files is None else {} for files in counted]
        parts = [FileHashes.of(()), *map(FileHashes.of, self._lists())]
        self.hashes = FileHashes(
            np.concatenate([part.addresses for part in parts]),
            np.concatenate([part.identities for part in parts]),
        )
        spans = list(map(_span_files, counted, map(len, parts[1:]), self._urls))
        self.span_files = np.concatenate([[], *spans]).astype(np.int64)
        self.spans = np.repeat(np.arange(len(self.span_files)), self.span_files)  # of each file
        told = zip(origins, map(len, parts[1:]), strict=False)
        splits = (splits_of_files(origin, files, manifest.splits) for origin, files in told)
        self.splits = np.concatenate([np.zeros(0, np.int16), *splits])  # likewise, given `origins`

    def __iter__(self) -> Iterator[ListedFile]:
        return chain.from_iterable(self._lists())

    def _lists(self) -> Iterator[Iterator[ListedFile]]:
        return map(partial(read_listed_files, self._store), self._urls, self._links)


def _span_files(counted: str | None, found: int, url: str) -> Counts:
    files = np.array([found]) if counted is None else parse_counts(counted)
    if files.sum() != found:
        raise DataError(
            f"{display_url(url)}: expected {files.sum():,} inputs, found {found:,}. Restore this "
            "list, or convert all inputs again with --overwrite."
        )
    return files
