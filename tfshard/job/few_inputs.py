"""Spares a small local job the steps that spread a listing: Beam is slow to start each."""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import islice

from tfshard import storage
from tfshard.job.context import JobContext
from tfshard.job.finding_inputs import find_inputs
from tfshard.sources.input_file import InputFile
from tfshard.tfrecord.discover import glob_root

_FEW_ENTRIES = 2000


def are_few(paths: Sequence[str]) -> bool:
    """Whether the paths are on a local disk, and have few files and folders below them."""
    if len(paths) > _FEW_ENTRIES or not all(map(storage.is_local, paths)):
        return False
    roots = [glob_root(path) if storage.has_magic(path) else path for path in paths]
    return next(islice(_entries_below(roots), _FEW_ENTRIES, None), None) is None


def find_few_inputs(
    paths: Iterable[str], output: str | None, context: JobContext, warnings: list[str]
) -> Iterator[InputFile]:
    """As `find_inputs`, but a graph runs it in a single step."""
    return find_inputs(paths, output, context, warnings)


def _entries_below(folders: list[str]) -> Iterator[str]:
    while folders:
        # The listing itself will report what is wrong.
        with suppress(OSError), os.scandir(folders.pop()) as entries:
            for entry in entries:
                yield entry.path
                folders += [entry.path] if entry.is_dir() else []
