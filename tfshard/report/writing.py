"""Writes the report of a dataset to a file."""

import os
from collections.abc import Callable, Mapping
from typing import Any

from tfshard.checks.comparison import compare
from tfshard.checks.description import describe
from tfshard.errors import ConflictError, UsageError
from tfshard.report.page import REPORT_PREFIX, render_page
from tfshard.report.sampling import sample_splits
from tfshard.storage import Store, normalize
from tfshard.storage.urls import display_url


def write_report(
    path: str | os.PathLike[str],
    output: str | os.PathLike[str],
    storage_options: Mapping[str, Any] | None = None,
    progress: Callable[[int, int], None] | None = None,
    against: str | os.PathLike[str] | None = None,
) -> None:
    """Writes the report. It replaces an earlier report, and no other file.

    `progress` gets the bytes done and their total while files without a manifest are scanned.
    `against` is a dataset to compare it with.
    """
    store, target = Store(storage_options), normalize(output)
    _require_replaceable(store, target)
    description = describe(store, normalize(path), progress)
    comparison = None
    if against is not None:
        comparison = compare(store, description, describe(store, normalize(against), progress))
    text = render_page(store, description, sample_splits(store, description), comparison)
    _require_replaceable(store, target)  # a scan can take hours
    store.write_bytes(target, text.encode())


def _require_replaceable(store: Store, url: str) -> None:
    if found := store.stat(url):
        with store.open(found) as file:
            if file.read(0, len(REPORT_PREFIX)) != REPORT_PREFIX.encode():
                raise ConflictError(
                    f"{display_url(url)} exists and is not a tfshard report, so it was left as it "
                    "is. Choose another name, or remove the file."
                )
    elif store.is_folder(url):
        raise UsageError(f"{display_url(url)} is a folder. Name a file, as in -o report.html.")
