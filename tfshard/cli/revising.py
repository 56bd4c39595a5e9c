"""The commands that change a dataset without reading any input: delete and compact."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import click

from tfshard.amounts import counted, size_text
from tfshard.cli.flags import JobCommand, given_flags, job_flags
from tfshard.cli.output import say, show, show_json, stdout_is_summary, warn
from tfshard.cli.running import json_flag, reporting_failure
from tfshard.pipelines.job import Job
from tfshard.pipelines.progress import show_progress

if TYPE_CHECKING:
    from tfshard.pipelines.revising import RevisionOutcome

_dry_run_flag = click.option("--dry-run", is_flag=True, help="Only count what would change.")
_run_flags = job_flags("workers", "storage_options")


@click.command(cls=JobCommand)
@click.argument("path")
@click.option(
    "--where",
    metavar="CONDITION",
    multiple=True,
    required=True,
    help="Remove the records that meet this, in SQL. If it is repeated, they must meet all.",
)
@_dry_run_flag
@_run_flags
@json_flag
def delete(path: str, as_json: bool, **flags: Any) -> None:
    """Remove records from a dataset, and keep such rows out of it.

    Only the shards that hold one are written again. The dataset remembers the condition, so later
    appends and syncs leave such rows out.
    """
    job = Job.of(given_flags(flags) | {"output": path})
    with reporting_failure(path, as_json), show_progress() as listener:
        from tfshard.pipelines.revising import run_delete

        outcome = run_delete(job, listener)
    if len(flags["where"]) > 1 and outcome.manifest and not outcome.changes["records_dropped"]:
        warn("no record meets every --where. To delete by any one of them, join them with OR.")
    _report(outcome, path, _deletion_text, as_json)


@click.command(cls=JobCommand)
@click.argument("path")
@click.option(
    "--shard-size",
    metavar="SIZE",
    help="Target size of a shard on disk. Default: the dataset's own, or 128MB.",
)
@_dry_run_flag
@_run_flags
@json_flag
def compact(path: str, as_json: bool, **flags: Any) -> None:
    """Join a dataset's small shards into even ones.

    The records keep their order, and the dataset still knows its inputs.
    """
    job = Job.of(given_flags(flags) | {"output": path})
    with reporting_failure(path, as_json), show_progress() as listener:
        from tfshard.pipelines.revising import run_compact

        outcome = run_compact(job, listener)
    _report(outcome, path, _compaction_text, as_json)


def _deletion_text(outcome: "RevisionOutcome") -> str:
    changes = outcome.changes
    records = counted(changes["records_dropped"], "record")
    found = f"{records} from {counted(changes['shards_removed'], 'shard')}"
    if outcome.is_dry_run:
        return f"Would delete {found}."
    if outcome.job.unchanged:
        return "Nothing to do: no record meets the condition, which is remembered already."
    if not changes["records_dropped"]:
        return "No record meets the condition. Later appends and syncs leave such rows out."
    return f"Deleted {found} in {outcome.job.seconds:.1f} s."


def _compaction_text(outcome: "RevisionOutcome") -> str:
    changes = outcome.changes
    if not changes["shards_removed"]:
        return "Nothing to do: no neighbouring shards are small enough to be joined."
    joined = f"{counted(changes['shards_removed'], 'shard')} into {changes['shards_written']:,}"
    if outcome.is_dry_run:
        return f"Would join {joined}."
    return f"Joined {joined} in {outcome.job.seconds:.1f} s."


def _report(
    outcome: "RevisionOutcome",
    path: str,
    describe: Callable[["RevisionOutcome"], str],
    as_json: bool,
) -> None:
    from tfshard.storage import redact

    if not outcome.is_dry_run:
        stdout_is_summary()
    for warning in outcome.new_warnings:
        warn(warning)
    if as_json:
        show_json(outcome.summary())
    elif (manifest := outcome.manifest) is None:
        show(f"Submitted the job for {redact(path)}.")
    else:
        if reused := outcome.job.counters["reused_shards"]:
            say(f"Resumed: reused {counted(reused, 'shard')}.")
        whole = f"{counted(manifest.records, 'record')} in {counted(len(manifest.shards), 'shard')}"
        show(f"{describe(outcome)} {redact(path)} has {whole} ({size_text(manifest.bytes)}).")


COMMANDS = (delete, compact)
