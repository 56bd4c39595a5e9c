"""Inputs whose splits the user has named, as in `convert({"train": a, "test": b}, out)`."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, groupby, repeat

import numpy as np

from tfshard import storage
from tfshard.errors import UsageError, quoted
from tfshard.job.history.input_lists import hashes_of, real_urls
from tfshard.job.input_chunks import InputChunk
from tfshard.option_values import SplitPath, named_split
from tfshard.storage.urls import display_url


def normalized(paths: Iterable[str]) -> list[str]:
    """Returns the paths as absolute ones or URLs, each still with any split."""
    return [SplitPath.of(storage.normalize(path), named_split(path)) for path in paths]


@dataclass(frozen=True)
class PathsInSplits:
    """Gives paths their splits back, after they were saved as plain text."""

    paths: Iterable[str]
    runs: list[tuple[str | None, int]]  # each split, with how many neighbouring paths it has

    @staticmethod
    def like(original: Sequence[str], saved: Iterable[str]) -> "PathsInSplits":
        runs = groupby(original, named_split)
        return PathsInSplits(saved, [(split, len(list(same))) for split, same in runs])

    def __iter__(self) -> Iterator[str]:
        splits = chain.from_iterable(repeat(*run) for run in self.runs)
        return map(SplitPath.of, self.paths, splits)


def refuse_file_in_two_splits(chunks: Iterable[InputChunk]) -> None:
    """Refuses a file that is among the inputs of two splits, under any path. Reads them twice."""
    by_split: dict[str, list[np.ndarray]] = {}
    for split, _, hashes in _hashed_runs(chunks):
        by_split.setdefault(split, []).append(hashes)
    distinct = [np.unique(np.concatenate(parts)) for parts in by_split.values()]
    files, counts = np.unique(np.concatenate([hashes_of(()), *distinct]), return_counts=True)
    if not (shared := files[counts > 1]).size:
        return
    found = {
        split: urls[at]
        for split, urls, hashes in _hashed_runs(chunks)
        for at in np.flatnonzero(hashes == shared[:1])
    }
    (one, url), (other, other_url), *_ = found.items()
    alias = f" (there as {display_url(other_url)})" if other_url != url else ""
    more = f", as are {len(shared) - 1:,} more files" if len(shared) > 1 else ""
    raise UsageError(
        f"{display_url(url)} is an input of both {quoted(one)} and {quoted(other)}{alias}{more}. "
        "Give each file under one split. To divide a file's rows, use --split or --split-column."
    )


def _hashed_runs(chunks: Iterable[InputChunk]) -> Iterator[tuple[str, list[str], np.ndarray]]:
    """Yields neighbouring files of one split, with a hash of what each leads to."""
    real_url = storage.real_url_finder()
    for chunk in chunks:
        columns, stop = chunk.columns(), 0
        targets = real_urls(columns.identities()[0], real_url, may_have_links=True)
        for run in chunk.kinds:
            start, stop = stop, stop + run.files
            if run.split and not run.table:
                yield run.split, columns.urls[start:stop], hashes_of(targets[start:stop])
