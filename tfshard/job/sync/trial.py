"""Tells what a sync would change, for a dry run. It writes nothing."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import asdict
from functools import partial
from typing import Any

from tfshard import storage
from tfshard.amounts import counted
from tfshard.errors import printable
from tfshard.job.context import JobContext
from tfshard.job.file_groups import FileGroup
from tfshard.job.run_state import FileChanges
from tfshard.job.start import JobStart
from tfshard.job.sync.moved_where import run_where_check
from tfshard.job.sync.starting import SyncListing, find_sync_inputs, start_sync, where_checks
from tfshard.storage.threads import map_concurrently

_FILES_SHOWN = 50  # of each kind


def try_sync(
    paths: Iterable[str], output: str, context: JobContext
) -> tuple[JobStart, list[FileGroup], dict[str, Any]]:
    """Returns the sync's start, the files that it would read, and what it would change."""
    listed = SyncListing.of(partial(find_sync_inputs, paths, output), output, context)
    check = partial(run_where_check, context=context)
    differing = [
        url for urls in map_concurrently(check, where_checks(listed, context), 4) for url in urls
    ]
    started, found = start_sync(listed, differing, context, dry_run=True)
    groups = list(found)
    all_files = (storage.redact(each.file.url) for group in groups for each in group.inputs)
    files = asdict(context.state.file_changes or FileChanges(list(all_files), [], []))
    counts = {f"files_{kind}": len(urls) for kind, urls in files.items()}
    dropped = started.sync.records_dropped if started.sync else 0
    return started, groups, {"records_dropped": dropped, **counts, **files}


def change_lines(changes: Mapping[str, Any]) -> Iterator[str]:
    """Yields the changes of `try_sync` as text, and then an empty line."""
    for kind, verb in (("added", "add"), ("replaced", "replace"), ("dropped", "drop")):
        urls = changes[kind]
        yield from [f"Would {verb} {counted(len(urls), 'file')}:"] if urls else ()
        yield from (f"  {printable(url)}" for url in urls[:_FILES_SHOWN])
        if len(urls) > _FILES_SHOWN:
            yield f"  and {len(urls) - _FILES_SHOWN:,} more, which --json lists"
    if records := changes["records_dropped"]:
        lost = counted(records, "record")
        yield f"The dataset would lose the {lost} of the replaced and dropped files."
    elif not (changes["added"] or changes["replaced"] or changes["dropped"]):
        yield "No file would change."
    yield ""


def shrink_warnings(started: JobStart, rows: int, context: JobContext) -> list[str]:
    """Warns if a sync that reads about so many rows would be refused."""
    if context.options.allow_shrink or not (started.sync and started.sync.shrinks(rows)):
        return []
    return ["under half of the records would be left, so the sync needs --allow-shrink."]
