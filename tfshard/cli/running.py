"""The commands that run a job: convert, run and index."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, replace
from typing import TYPE_CHECKING, Any

import click

from tfshard.amounts import counted, size_text
from tfshard.cli.failure import message_and_status
from tfshard.cli.flags import ConversionCommand, JobCommand, given_flags, job_flags
from tfshard.cli.output import say, show, show_json, stdout_is_summary, stdout_to_stderr, warn
from tfshard.errors import GateError, UsageError, quoted
from tfshard.job.monitor import ProgressListener
from tfshard.pipelines.job import INDEX_KEYWORDS, Job
from tfshard.pipelines.progress import show_progress

if TYPE_CHECKING:
    from tfshard.pipelines.launch import JobOutcome

_output_flag = click.option("-o", "--output", metavar="OUTPUT", help="The dataset's folder or URL.")
json_flag = click.option("--json", "as_json", is_flag=True, help="Print the summary as JSON.")


@click.command(cls=ConversionCommand)
@click.argument("inputs", metavar="INPUT...", nargs=-1, required=True)
@_output_flag
@job_flags()
@json_flag
def convert(as_json: bool, **flags: Any) -> None:
    """Convert tables, small files or TFRecords into a dataset.

    An input is a file, a folder, a glob or any fsspec URL.
    """
    _convert(Job.of(given_flags(flags)), as_json)


@click.command(cls=ConversionCommand)
@click.argument("job_file", metavar="JOB.yaml")
@click.option("--set", "settings", metavar="NAME=VALUE", multiple=True, help="Fill in ${NAME}.")
@_output_flag
@job_flags()
@json_flag
def run(job_file: str, settings: tuple[str, ...], as_json: bool, beam: Any, **flags: Any) -> None:
    """Run the conversion that a job file describes.

    A flag replaces the file's option; one that may be repeated adds to it.
    """
    for setting in settings:
        name, equals, _ = setting.partition("=")
        if not equals or "://" in name:
            found = "a URL" if "://" in name else quoted(setting)  # it may hold a password
            raise UsageError(f"--set: expected NAME=VALUE, found {found}.")
    with reporting_failure(flags["output"], as_json):
        from tfshard.pipelines.job_file import load_job

        job = load_job(
            job_file, dict(setting.split("=", 1) for setting in settings), given_flags(flags)
        )
    _convert(replace(job, beam=(*job.beam, *beam)), as_json)


@click.command(cls=JobCommand)
@click.argument("path")
@click.option("-o", "--output", metavar="FOLDER", help="Write here, and not beside the files.")
@click.option("--dali", is_flag=True, help="Also write DALI's text indexes, in _dali/.")
@job_flags(*INDEX_KEYWORDS)
@json_flag
def index(path: str, output: str | None, dali: bool, as_json: bool, **flags: Any) -> None:
    """Adopt existing TFRecords where they lie, or repair a dataset's indexes.

    No data file changes.
    """
    with reporting_failure(output, as_json):
        from tfshard.pipelines.launch import index_folder, run_index
        from tfshard.storage import Store

        output = output or index_folder(path, Store(flags["storage_options"]))
    job = Job.of(given_flags(flags) | {"inputs": path, "output": output})
    _run(lambda listener: run_index(job, dali, listener), job, "Indexed", as_json)


@contextmanager
def reporting_failure(output: str | None, as_json: bool) -> Iterator[None]:
    """Keeps stdout for the summary, and prints that of a failure. Nested, it would print two."""
    try:
        with stdout_to_stderr():
            yield
    except (Exception, KeyboardInterrupt) as error:
        stdout_is_summary()
        message, status = message_and_status(error)
        if as_json and status == 1:
            from tfshard.storage import normalize, redact

            place = redact(normalize(output)) if output else None
            summary: dict[str, Any] = {"status": "failed", "output": place, "error": message}
            if isinstance(error, GateError):
                summary["broken"] = list(map(asdict, error.broken))
            show_json(summary)
        raise


def _convert(job: Job, as_json: bool) -> None:
    def start(listener: ProgressListener) -> "JobOutcome":
        from tfshard.pipelines.launch import run_convert

        return run_convert(job, listener)

    if job.dry_run:
        _show_preview(job, as_json)
    else:
        _run(start, job, "Wrote", as_json)


def _run(
    start: Callable[[ProgressListener], "JobOutcome"], job: Job, verb: str, as_json: bool
) -> None:
    stdout_is_summary()
    with reporting_failure(job.output, as_json), show_progress() as listener:
        from tfshard.storage import redact

        outcome = start(listener)
    for warning in outcome.new_warnings:
        warn(warning)
    if as_json:
        show_json(outcome.summary())
    else:
        _show_outcome(outcome, redact(job.output), verb, bool(job.dedup))


def _show_outcome(outcome: "JobOutcome", output: str, verb: str, deduplicates: bool) -> None:
    manifest, counters = outcome.manifest, outcome.counters
    if manifest is None:
        show(f"Submitted. The job commits to {output} by itself.")
        return
    whole = f"{counted(manifest.records, 'record')} in {counted(len(manifest.shards), 'shard')}"
    whole += f" ({size_text(manifest.bytes)})"
    if rebuilt := counters.get("rebuilt_indexes"):
        show(f"Wrote {counted(rebuilt, 'index file')} for {output}, which still holds {whole}.")
        return
    if outcome.unchanged:
        show(f"Nothing to do: {output} already holds this job's result, {whole}.")
        return
    if reused := counters.get("reused_rows", 0):
        shards = counters.get("reused_shards")  # known only of a local run
        also = f", and {counted(shards, 'shard')}" if shards else ""
        say(f"Resumed: reused {reused:,} of {counted(counters['rows'], 'row')}{also}.")
    commit = outcome.commit
    if commit and commit.action == "sync":
        files = commit.files_added, commit.files_replaced, commit.files_dropped
        show(
            f"Synced in {outcome.seconds:.1f} s: added {counted(commit.records_added, 'record')} "
            f"and dropped {commit.records_dropped:,}. {output} now has {whole}."
        )
        show("  files: {:,} added, {:,} replaced, {:,} dropped".format(*files))
    elif commit and commit.action == "append":
        added = counted(counters.get("records", 0), "record")
        show(f"Appended {added} in {outcome.seconds:.1f} s. {output} now has {whole}.")
    else:
        show(f"{verb} {whole} to {output} in {outcome.seconds:.1f} s.")
    if commit and deduplicates:
        show(f"  dropped {counted(commit.duplicates, 'duplicate')}")
    for split in manifest.splits if len(manifest.splits) > 1 else ():
        own = [shard.records for shard in manifest.shards if shard.split == split]
        show(f"  {split}: {counted(sum(own), 'record')} in {counted(len(own), 'shard')}")


def _show_preview(job: Job, as_json: bool) -> None:
    with reporting_failure(job.output, as_json):
        from tfshard.pipelines.dry_run import preview

        found = preview(job)
    for warning in found.warnings:
        warn(warning)
    if as_json:
        splits = {name: split._asdict() for name, split in found.splits.items()}
        estimate = {"rows": found.rows, "sampled_rows": found.sampled_rows, "splits": splits}
        route = {"route": found.route, "route_reason": found.route_reason, "room": found.room}
        summary = {"status": "dry_run", "schema": found.schema.to_dict(), **estimate, **route}
        show_json(summary | ({"changes": found.changes} if found.changes else {}))
    else:
        show(str(found))


COMMANDS = (convert, run, index)
