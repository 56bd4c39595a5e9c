"""What a dataset still remembers once a sync has dropped some of its spans."""

import json
from collections.abc import Iterable, Sequence
from itertools import islice

import msgspec
import numpy as np

from tfshard.errors import DataError
from tfshard.format import names
from tfshard.format.manifest import BadRows, Inputs, Manifest, Origin
from tfshard.format.origins import new_origin, span_records
from tfshard.job.context import JobContext
from tfshard.job.history.input_lists import member_of, write_members
from tfshard.job.start import JobStart
from tfshard.job.sync.comparison import Comparison
from tfshard.job.transform_batches import file_of_output
from tfshard.reader.shard_reader import locate_file
from tfshard.sources.lake.identities import TABLE_SCHEME
from tfshard.storage.urls import display_url
from tfshard.writer.commit import Attempt
from tfshard.writer.history import History

_FILES_PER_MEMBER = 4096


def stage_kept_history(
    comparison: Comparison,
    parent: Manifest,
    origins: Sequence[Origin],
    started: JobStart,
    context: JobContext,
) -> History:
    """Returns the history of the kept spans, and stages the files that it needs anew."""
    kept, where, attempt = comparison.kept_spans, context.options.where, started.attempt
    assert attempt
    files = comparison.span_files[kept]
    lists, bad_rows = parent.inputs.lists, parent.bad_rows
    if origins and kept.all():
        origins = [msgspec.structs.replace(each, where=where) for each in origins]
    elif files.any():
        records = {split: span_records(origins, split)[kept] for split in parent.splits}
        has_files = np.flatnonzero(files)  # a list of version 0.1.0 may be empty
        records = {split: counts[has_files] for split, counts in records.items()}
        origin = new_origin(context.recipe, where, files[has_files], records, len(parent.shards))
        splits = () if context.options.mixes_splits else comparison.kept_file_splits()
        origin = msgspec.structs.replace(origin, side_files=started.side_files)
        origins = [msgspec.structs.replace(origin, folders=started.folders, file_splits=splits)]
        lists = (_stage_list(comparison, attempt),)
        bad_rows = _stage_bad_rows(bad_rows, comparison.kept_inputs_by_any_url(), attempt)
    else:
        origins, lists, bad_rows = [], (), BadRows()
    return History(
        Inputs(int(files.sum()), parent.inputs.digest, parent.inputs.rows, lists),
        bad_rows,
        parent.warnings if files.any() else (),
        origins=tuple(origins),
        keys=parent.keys if parent.keys and files.any() else None,
    )


def _stage_list(comparison: Comparison, attempt: Attempt) -> str:
    path, files = names.inputs_path(attempt.commit, kept=True), comparison.kept_files()
    members = map(member_of, iter(lambda: list(islice(files, _FILES_PER_MEMBER)), []))
    write_members(attempt.store, attempt.staged(path), members)
    return path


def _stage_bad_rows(old: BadRows, kept_urls: Iterable[str], attempt: Attempt) -> BadRows:
    """Keeps the bad rows of the files that are kept. The others are gone, or are found again."""
    by_file = [pair for path in old.files for pair in _bad_rows_in(path, attempt)]
    kept = _files_among({file for file, _ in by_file}, kept_urls) if by_file else set()
    if not (lines := [line for file, line in by_file if file in kept]):
        return BadRows()
    path = names.bad_rows_path(attempt.commit, kept=True)
    attempt.store.write_bytes(attempt.staged(path), b"".join(lines))
    return BadRows(len(lines), (path,))


def _files_among(files: set[str], urls: Iterable[str]) -> set[str]:
    """Returns the files that these URLs name. A table may have moved, so its folder is ignored."""
    found, in_tables = set(), set()
    for url in map(display_url, urls):
        if url.startswith(TABLE_SCHEME):
            in_tables.add(url.partition("//")[2])
        elif url in files:
            found.add(url)
    for file in files if in_tables else ():
        if any(file[at + 1 :] in in_tables for at, letter in enumerate(file) if letter == "/"):
            found.add(file)
    return found


def _bad_rows_in(path: str, attempt: Attempt) -> list[tuple[str, bytes]]:
    """Returns each line of a file of bad rows, with the input that its row came from."""
    store, url = attempt.store, locate_file(attempt.output, path)
    lines = store.read_bytes(url).splitlines(keepends=True) if store.stat(url) else []
    try:
        rows = [(json.loads(line), line) for line in lines if line.strip()]
        return [(file_of_output(row["file"], row["place"]), line) for row, line in rows]
    except (ValueError, TypeError, KeyError, AttributeError):
        raise DataError(
            f"{display_url(url)}: this list of bad rows is damaged. Restore it, or empty it."
        ) from None
