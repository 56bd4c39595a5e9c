"""Keeps a dataset's labels and their numbers through the jobs that come later."""

from collections.abc import Sequence
from contextlib import suppress

from tfshard.errors import ConflictError, TfshardError, UsageError, quoted
from tfshard.format.commits import read_current
from tfshard.format.manifest import Manifest
from tfshard.options import FOLDER_LABEL, Options
from tfshard.schemas import Feature, Schema
from tfshard.schemas.labels import are_numbered_alike
from tfshard.schemas.schema_file import SchemaFile
from tfshard.storage import Store
from tfshard.storage.urls import display_url
from tfshard.where.conditions import tests_in
from tfshard.where.label_names import tests_numbers
from tfshard.where.parsing import parse_condition


def labels_option(
    options: Options, declared: SchemaFile | None, store: Store, output: str
) -> tuple[str, ...]:
    """Returns the --labels of an append or a sync, with those that its dataset was written with.

    This looks at the dataset before the job starts, since only a job with labels has their step.
    """
    manifest = None
    with suppress(TfshardError):  # the job reports it, if its workers cannot read it either
        manifest = read_current(store, output)[0]
    before = _labels_to_keep(manifest, options, declared) if manifest else []
    return tuple(dict.fromkeys([*before, *options.labels]))


def require_kept_labels(
    manifest: Manifest, output: str, options: Options, declared: SchemaFile | None
) -> None:
    """Refuses an append or a sync that would not give its records the dataset's labels."""
    names = _labels_to_keep(manifest, options, declared)
    has_dropped_folders = (
        manifest.options.get("label_from_folder") and not options.label_from_folder
    )
    if FOLDER_LABEL in names and has_dropped_folders and not options.columns:
        raise UsageError(
            f"{display_url(output)} takes its labels from the names of folders. Add "
            "--label-from-folder. If these inputs have no labels, or have them in a column, name "
            "their columns with --columns."
        )
    for name in names:  # `labels_option` may have seen an older dataset
        if name not in options.labels:
            raise ConflictError(
                f"{display_url(output)} is written with --labels {quoted(name)}, which was not "
                "known when this job was launched. Give the job that option, and run it again."
            )


def _labels_to_keep(manifest: Manifest, options: Options, declared: SchemaFile | None) -> list[str]:
    kept = {feature.name for feature in manifest.schema if feature.labels is not None}
    if declared:
        kept &= {entry.name for entry in declared.entries if entry.labels is not False}
    elif options.columns and not options.transform:
        kept &= set(options.columns)
    return [name for name in manifest.options.get("labels", ()) if name in kept]


def deleted_by_number(manifest: Manifest) -> tuple[Feature, ...]:
    """Returns the features whose labels a remembered delete names by their numbers."""
    labelled = {f.name: f for f in manifest.schema if f.labels is not None}
    tests = (test for text in manifest.deleted for test in tests_in(parse_condition(text)))
    names = {
        test.column
        for test in (tests if labelled else ())
        if test.column in labelled and tests_numbers(test, labelled[test.column].labels or ())
    }
    return tuple(labelled[name] for name in sorted(names))


def refuse_other_numbers(deleted: Sequence[Feature], schema: Schema) -> None:
    """Raises UsageError if a number that a delete has named would stand for another label."""
    for old in deleted:
        if old.name in schema.names and not are_numbered_alike(old, schema[old.name]):
            raise UsageError(
                f"the dataset keeps out the records that tfshard delete has named by the numbers "
                f"of {quoted(old.name)}, and this job gives those numbers other labels. Keep the "
                "order that `tfshard schema` prints for the dataset. To let those records back "
                "in, convert with --overwrite --forget-deletes."
            )
