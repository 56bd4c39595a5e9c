"""Looks at a job's output: whether it holds the result already, and whether it may be claimed."""

from dataclasses import replace

import pyarrow as pa

from tfshard import storage
from tfshard._version import VERSION
from tfshard.checks.verify import verify
from tfshard.errors import ConflictError, DataError, UsageError, quoted
from tfshard.format.commits import commit_after, read_current
from tfshard.format.manifest import Manifest
from tfshard.job.context import JobContext
from tfshard.storage.urls import display_url
from tfshard.writer import commit
from tfshard.writer.commit import Attempt


def holds_result(manifest: Manifest, job: str, output: str, context: JobContext) -> bool:
    """Whether the output is this job's result, and still whole."""
    if manifest.job != job:
        return False
    if context.options.overwrite and manifest.written_by != f"tfshard {VERSION}":
        return False  # this version may read the inputs better
    # Someone who asks to overwrite a dataset with itself may have found it damaged.
    thorough = context.options.overwrite and storage.is_local(output)
    problems = verify(output, context.storage_options, quick=not thorough).problems
    if problems and not context.options.overwrite:
        raise DataError(f"{problems[0]}\nAdd --overwrite to write the dataset again.")
    return not problems


def is_legacy_job(manifest: Manifest, job: str, context: JobContext) -> bool:
    """Whether version 0.1.0, which read no TFDS side files, ran this job, and its result stays."""
    is_old = manifest.written_by == "tfshard 0.1.0"
    return is_old and manifest.job == job and not context.options.overwrite


def require_claimable(
    output: str, manifest: Manifest | None, context: JobContext, adopting: bool = False
) -> None:
    """Refuses an output that may not be written.

    `adopting` is for `index`, which writes beside other files and has no --append.
    """
    store, options = context.store, context.options
    if manifest and not (options.overwrite or options.extends):
        or_append = (
            "" if adopting else " or --append to add new inputs to it, or --sync to follow them"
        )
        raise ConflictError(
            f"{display_url(output)} holds a dataset made from other inputs or options. Add "
            f"--overwrite to replace it{or_append}, or give another output."
        )
    if manifest and not store.can_swap(output):
        raise UsageError(
            f"{display_url(output)}: this store cannot replace a manifest safely, so a dataset "
            "there cannot be changed. Give another output."
        )
    if manifest is None:
        if store.stat(output):
            raise ConflictError(f"{display_url(output)} is a file. The output must be a folder.")
        others = [] if adopting else commit.foreign_files(store, output)
        # A twin may have committed since the manifest was read; then its files are no obstacle.
        if others and not options.overwrite and read_current(store, output)[0] is None:
            raise ConflictError(
                f"{display_url(output)} holds other files, such as {quoted(others[0])}. Give an "
                "empty folder, or add --overwrite to write beside them; they are not removed."
            )


def claim_output(
    output: str,
    job: str,
    manifest: Manifest | None,
    token: str | None,
    context: JobContext,
    adopting: bool = False,
    fetched: str | None = None,
) -> Attempt:
    """Claims the output for a new Attempt, or refuses it.

    `fetched` tells apart the tries of a job whose rows may differ from one to the next.
    """
    store = context.store
    require_claimable(output, manifest, context, adopting)
    if manifest and not adopting:
        commit.clean_up(store, output, manifest)
    # Runs are reused only by the same code, since another version may encode other bytes.
    name = commit_after(manifest, job, VERSION, pa.__version__, *filter(None, [fetched]))
    attempt = Attempt(store, output, name, job, token)
    while attempt.is_being_withdrawn():  # that run may be dead, or only slow: avoid its names
        attempt.discard()
        attempt = replace(attempt, commit=commit_after(manifest, attempt.commit))
    context.state.attempt = attempt
    attempt.claim()
    return attempt
