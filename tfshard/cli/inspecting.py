"""The commands that look at any TFRecords: head, info, diff, schema, verify and report."""

import sys
from typing import Any

import click

from tfshard.amounts import counted, size_text
from tfshard.cli.flags import given_flags, job_flags
from tfshard.cli.output import say, show, show_json, show_verbatim, stdout_is_summary, warn
from tfshard.errors import DataError, UsageError
from tfshard.option_values import parse_column_names
from tfshard.pipelines.progress import show_scan_progress

_path_argument = click.argument("path")
_split_flag = click.option("--split", metavar="NAME", help="The split, where there are several.")
_storage_flag = job_flags("storage_options")


@click.command()
@_path_argument
@click.option("-n", "count", type=click.IntRange(0), default=5, metavar="N", help="Default: 5.")
@click.option("--start", type=int, default=0, metavar="I", help="The first record's number.")
@_split_flag
@click.option("--columns", metavar="A,B", help="Show only these features.")
@_storage_flag
def head(
    path: str, count: int, start: int, split: str | None, columns: str | None, storage_options: Any
) -> None:
    """Print records as JSON lines. On a terminal, long values are shortened."""
    from tfshard.cli.json_values import json_rows
    from tfshard.reader.dataset import reader_of
    from tfshard.reader.opening import open

    names = parse_column_names(columns) if columns else None
    with open(path, split, names, storage_options) as dataset:
        if start < 0:
            start = max(0, start + len(dataset))
        for batch in reader_of(dataset).head_batches(start, count):
            for row in json_rows(batch, short=sys.stdout.isatty()):
                show_json(row)


@click.command()
@_path_argument
@click.option("--json", "as_json", is_flag=True, help="Print it as JSON.")
@_storage_flag
def info(path: str, as_json: bool, storage_options: Any) -> None:
    """Show the splits, shards, features and commits."""
    from tfshard.cli.info import describe, show_description

    description = describe(path, storage_options)
    if as_json:
        show_json(description.to_dict(), indent=1)
    else:
        show_description(description)


@click.command()
@click.argument("a")
@click.argument("b")
@click.option("--json", "as_json", is_flag=True, help="Print it as JSON.")
@_storage_flag
def diff(a: str, b: str, as_json: bool, storage_options: Any) -> None:
    """Compare two datasets: schema, counts, nulls and distributions.

    The exit status is 0 however much they differ.
    """
    from tfshard.checks.comparison import compare
    from tfshard.cli.diff import show_comparison
    from tfshard.cli.info import describe
    from tfshard.storage import Store

    described = (describe(path, storage_options) for path in (a, b))
    comparison = compare(Store(storage_options), *described)
    for note in (*comparison.a.warnings, *comparison.b.warnings):
        warn(note)
    if as_json:
        show_json(comparison.to_dict(), indent=1)
    else:
        show_comparison(comparison)


@click.command()
@_path_argument
@click.option("--emit", type=click.Choice(["yaml", "tensorflow"]), default="yaml")
@_split_flag
@job_flags(
    "columns",
    "labels",
    "label_from_folder",
    "format",
    "lossless",
    "where",
    "as_of",
    "table",
    "query",
)
@_storage_flag
def schema(path: str, emit: str, split: str | None, storage_options: Any, **flags: Any) -> None:
    """Print an editable schema, or ready parsing code.

    PATH may also be a table or a database, whose schema is then told from a sample.
    """
    flags = given_flags(flags)
    if emit == "tensorflow":
        if flags:
            raise UsageError("--emit tensorflow is for a dataset. Convert the table first.")
        from tfshard.tensorflow.emit import emit_tensorflow

        show_verbatim(emit_tensorflow(path, split, storage_options).rstrip("\n"))
        return
    from tfshard.cli.info import describe, holds_tables
    from tfshard.schemas.schema_file import dump_schema

    if flags or holds_tables(path, storage_options):
        from tfshard.pipelines.dry_run import preview
        from tfshard.pipelines.job import Job

        job = Job.of(flags | {"inputs": path, "dry_run": True, "storage_options": storage_options})
        sample = preview(job)
        found, notes = sample.schema, list(sample.warnings)
        # With --where, the estimated rows do not tell whether the sample was all.
        is_sample = (
            sample.sampled_rows < sample.rows or sample.may_have_more_rows or "where" in flags
        )
        if sample.sampled_rows < sample.rows:
            notes.append(f"these types are from a sample of {counted(sample.sampled_rows, 'row')}.")
    else:
        description = describe(path, storage_options)
        if description.conflict:
            raise DataError(description.conflict)
        found, notes = description.schema, description.notes
        is_sample = False
    for note in notes:
        warn(note)
    show_verbatim(dump_schema(found, is_sample).rstrip("\n"))


@click.command()
@_path_argument
@click.option("--quick", is_flag=True, help="Check only what needs no download.")
@_storage_flag
def verify(path: str, quick: bool, storage_options: Any) -> None:
    """Check every checksum, count and offset, and list all damage."""
    from tfshard.checks.verify import verify

    stdout_is_summary()
    with show_scan_progress() as progress:
        verdict = verify(path, storage_options, quick, progress)
    for note in verdict.notes:
        say(f"note: {note}")
    for problem in verdict.problems:
        show(problem)
    if verdict.problems:
        raise DataError(f"found {counted(len(verdict.problems), 'problem')}.")
    shards = f"{counted(verdict.shards, 'shard')} ({size_text(verdict.bytes)})"
    show(f"OK: {counted(verdict.records, 'record')} in {shards}.")


@click.command()
@_path_argument
@click.option("-o", "--output", metavar="FILE.html", required=True, help="Where to write it.")
@click.option("--against", metavar="PATH", help="Also compare it with this dataset.")
@_storage_flag
def report(path: str, output: str, against: str | None, storage_options: Any) -> None:
    """Write one self-contained HTML page about a dataset."""
    from tfshard.report import write_report
    from tfshard.storage import redact

    stdout_is_summary()
    with show_scan_progress() as progress:
        write_report(path, output, storage_options, progress, against)
    show(f"Wrote {redact(output)}.")


COMMANDS = (head, info, diff, schema, verify, report)
