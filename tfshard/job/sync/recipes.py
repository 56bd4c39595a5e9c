"""Tells whether unchanged files would still give the records that a dataset holds of them."""

from collections.abc import Mapping, Sequence
from itertools import chain, product

import msgspec

from tfshard.format.commits import digest_of
from tfshard.format.manifest import Manifest, Origin
from tfshard.format.origins import DIGESTED_OPTIONS, NOT_IN_RECIPE, origins_of
from tfshard.job.context import JobContext
from tfshard.job.history.append_options import describe_option
from tfshard.job.start import InputList
from tfshard.options import Options
from tfshard.sources.lake.identities import has_kept_columns
from tfshard.sources.lake.table import LoggedFile
from tfshard.storage.urls import display_url


def known_origins(manifest: Manifest, context: JobContext) -> tuple[Origin, ...]:
    """Returns a dataset's origins, with what its job's digest adds to those of version 0.1.0."""
    origins = origins_of(manifest)
    if len(origins) == 1 and manifest.job == digest_of(context.digest, manifest.inputs.digest, ""):
        return (msgspec.structs.replace(origins[0], recipe=context.recipe),)
    return origins


def reason_to_redo_all(
    manifest: Manifest, origins: Sequence[Origin], listing: InputList, context: JobContext
) -> str | None:
    """Returns why no record of the dataset can be kept, in words that follow "because"."""
    if not origins:
        return "the dataset cannot tell which file a record came from, as after a rewrite in place"
    before, now = manifest.options, context.options.recorded()
    recipes, ours = [each.recipe for each in origins], context.recipe
    for name, what in DIGESTED_OPTIONS.items():
        digests = {getattr(recipe, name) for recipe in recipes} - {getattr(ours, name)}
        if digests == {""} and name in now:
            return f"the dataset does not tell whether its {what} has changed"
        if digests and (name in before) == (name in now):
            return f"the {what} has changed"
        if digests:
            return _other_option(name, manifest, context)
    if any(recipe.options != ours.options for recipe in recipes):
        for name in chain(before, now):
            if name not in NOT_IN_RECIPE and before.get(name) != now.get(name):
                return _other_option(name, manifest, context)
        return "some of the dataset's records were written with other options"
    return _changed_table(manifest, listing) or _changed_folder(origins, listing)


def reason_to_redo_after_change(options: Options) -> str | None:
    """As `reason_to_redo_all`, for a sync that would drop some spans and keep the others."""
    if not (options.dedup or options.pack):
        return None
    return (
        "a file has changed, is gone or gives other rows, and with "
        f"{'--dedup' if options.dedup else '--pack'} a record depends on the files before its own"
    )


def changed_side_files(origins: Sequence[Origin], now: Mapping[str, str]) -> str | None:
    """As `reason_to_redo_all`, for a TFDS folder that declares other types or names than it did."""
    for origin in origins:
        for folder, digest in origin.side_files.items():
            if now.get(folder, digest) != digest:
                return f"the features or class names of {display_url(folder)} have changed"
    return None


def _other_option(name: str, manifest: Manifest, context: JobContext) -> str:
    before = describe_option(name, manifest.options)
    now = describe_option(name, context.options.recorded())
    return f"the dataset was written {before}, and this sync is {now}"


def _changed_table(manifest: Manifest, listing: InputList) -> str | None:
    """Notices a column that a table has renamed, dropped or retyped without touching a file."""
    inputs = listing.without_small_files() if listing.snapshots else ()
    schemas = {
        each.snapshot.id: each.detail.schema
        for each in inputs
        if each.snapshot and isinstance(each.detail, LoggedFile)
    }
    for snapshot in manifest.inputs.snapshots:
        if snapshot.id in schemas and not has_kept_columns(schemas[snapshot.id], snapshot):
            return f"the columns of {display_url(snapshot.table)} have changed"
    return None


def _changed_folder(origins: Sequence[Origin], listing: InputList) -> str | None:
    """Notices small files that are given through a folder above or below the one that they were."""
    before, now = {folder for each in origins for folder in each.folders}, set(listing.folders)
    for old, new in product(sorted(before - now), sorted(now - before)):
        if old.startswith(new) or new.startswith(old):
            return f"the small files' paths started at {old}, and now start at {new}"
    return None
