"""Describes a dataset or unindexed files, for `tfshard info` and `tfshard schema`."""

from collections.abc import Sequence
from typing import Any

from tfshard import storage
from tfshard.amounts import counted, size_text
from tfshard.checks import description as descriptions
from tfshard.checks.description import (
    DatasetDescription,
    feature_cells,
    label_lines,
    number_text,
    totals_of,
)
from tfshard.cli.output import show, warn
from tfshard.errors import TfshardError, printable
from tfshard.format.manifest import Snapshot
from tfshard.pipelines.progress import show_scan_progress
from tfshard.reader.opening import locate_one
from tfshard.schemas import Feature
from tfshard.schemas.statistics import Statistics
from tfshard.storage import Store
from tfshard.text_table import table_text

_FEATURE_TITLES = ("feature", "type", "stored as")
_STATISTICS_TITLES = ("nulls", "NaNs", "min", "max", "mean", "length", "bytes")
_MAX_COMMITS = 10
_MAX_CONDITIONS = 5
_CHANGE_TITLES = {
    "records_added": "added",
    "records_dropped": "dropped",
    "records_left_out": "left out",
    "duplicates": "duplicates",
    "records": "records",
    "files_added": "new files",
    "files_replaced": "changed files",
    "files_dropped": "gone files",
    "shards_written": "shards written",
    "shards_removed": "shards removed",
    "bytes_written": "written",
}


def describe(path: str, storage_options: Any) -> DatasetDescription:
    store, url = Store(storage_options), storage.normalize(path)
    with show_scan_progress() as progress:
        return descriptions.describe(store, url, progress)


def holds_tables(path: str, storage_options: Any) -> bool:
    """Whether the path names input for a conversion, and not its result."""
    from tfshard.sources.listing.inputs import list_inputs
    from tfshard.sources.queries.addresses import is_sqlite_file, server_kind
    from tfshard.sources.registered import source_named
    from tfshard.sources.source import RecordSource

    store, url = Store(storage_options), storage.normalize(path)
    if server_kind(url) or is_sqlite_file(url):
        return True
    if locate_one(store, url):
        return False
    try:
        first = next(list_inputs(store, [url], None, None, []), None)
    except TfshardError:
        return False
    return first is not None and not isinstance(source_named(first.format), RecordSource)


def _snapshot_line(snapshots: Sequence[Snapshot]) -> str:
    last, earlier = snapshots[-1], len(snapshots) - 1
    version = f", version {last.version}" if last.version not in (None, last.time) else ""
    time = f", as of {last.time}" if last.time else ""
    others = f", after {counted(earlier, 'other snapshot')}" if earlier else ""
    return printable(f"Read from {last.table} ({last.format}){version}{time}{others}")


def _statistics_cells(feature: Feature, figures: Statistics, records: int, total: int) -> list[str]:
    lengths = ""
    if figures.min_length is not None:
        same = figures.min_length == figures.max_length
        lengths = f"{figures.min_length:,}" + ("" if same else f" to {figures.max_length:,}")
    return [
        f"{figures.nulls:,}" if figures.nulls < records else "all",
        f"{figures.nans:,}" if figures.nans else "",
        *(number_text(value, feature.type) for value in (figures.min, figures.max, figures.mean)),
        lengths,
        f"{figures.bytes / max(total, 1):.1%}",
    ]


def _commits_text(commits: Sequence[dict[str, Any]]) -> str:
    """Returns a table of the latest commits, without the columns in which all have nothing."""

    def cell(commit: dict[str, Any], key: str) -> str:
        if not commit[key]:
            return "?" if commit[key] is None else "0"
        return size_text(commit[key]) if key == "bytes_written" else f"{commit[key]:,}"

    shown = commits[-_MAX_COMMITS:]
    keys = [key for key in _CHANGE_TITLES if key == "records" or any(c[key] for c in shown)]
    rows = [[c["name"], c["action"] or "?", *(cell(c, key) for key in keys)] for c in shown]
    text = table_text(["commit", "action", *map(_CHANGE_TITLES.__getitem__, keys)], rows, 2)
    if len(shown) < len(commits):
        text += f"\nThese are the last {len(shown)} of {len(commits):,} commits. --json lists all."
    return text


def _deleted_text(conditions: Sequence[str]) -> str:
    lines = [f"  {printable(condition)}" for condition in conditions[-_MAX_CONDITIONS:]]
    if earlier := len(conditions) - len(lines):
        lines.append(f"  and {earlier:,} more, which --json lists")
    return "\n".join(["Deleted, and left out of later appends and syncs:", *lines])


def show_description(description: DatasetDescription) -> None:
    schema, manifest, splits = description.schema, description.manifest, description.splits()
    totals = totals_of(description.shards)
    shards = counted(len(description.shards), "shard")
    show(storage.redact(description.url))
    show(
        f"{counted(totals['records'], 'record')} ({description.format_text}) in {shards}, "
        f"{size_text(totals['bytes'])}\n"
    )
    rows = []
    for name, own in splits.items():
        sizes, split = [shard["bytes"] for shard in own] or [0], totals_of(own)
        counts = [f"{split['records']:,}", f"{len(own):,}"]
        rows.append([name, *counts, *map(size_text, (split["bytes"], min(sizes), max(sizes)))])
    show(table_text(["split", "records", "shards", "size", "smallest", "largest"], rows))

    measured = [name for name in splits if name in description.statistics]
    for name in measured:
        figures = description.statistics[name]
        records, total = totals_of(splits[name])["records"], sum(f.bytes for f in figures.values())
        show(f"\n{name}:" if len(splits) > 1 else "")
        rows = [
            feature_cells(f)
            + _statistics_cells(f, figures.get(f.name, Statistics()), records, total)
            for f in schema
        ]
        show(table_text([*_FEATURE_TITLES, *_STATISTICS_TITLES], rows, text_columns=3))
    if not measured:
        show("\n" + table_text(_FEATURE_TITLES, map(feature_cells, schema), text_columns=3))
    for line in label_lines(schema):
        show(line)
    if commits := description.commits:
        show("\n" + _commits_text(commits))
    if manifest and manifest.deleted:
        show("\n" + _deleted_text(manifest.deleted))
    if manifest and (snapshots := manifest.inputs.snapshots):
        show("\n" + _snapshot_line(snapshots))
    if manifest and manifest.bad_rows.count:
        files = ", ".join(manifest.bad_rows.files)
        show(f"\nSet aside: {counted(manifest.bad_rows.count, 'bad row')}, in {files}")
    for note in description.warnings:
        warn(note)
