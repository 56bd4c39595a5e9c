"""Which of a dataset's options an append or a sync must repeat, and which a rewrite passes on."""

from collections.abc import Collection
from typing import Any

from tfshard.errors import UsageError, quoted
from tfshard.format.manifest import Manifest, Recipe
from tfshard.format.origins import DIGESTED_OPTIONS
from tfshard.format.ownership import is_adopted
from tfshard.options import DEFAULT_SPLIT, Options, flag_name
from tfshard.storage.urls import display_url

SPLIT_OPTIONS = ("split", "split_key", "split_column")
_SYNC_MUST_MATCH = ("to", "compression", *SPLIT_OPTIONS)
_MUST_MATCH = (*_SYNC_MUST_MATCH, "transform", "pack")
# These may rightly differ from file to file, but a forgotten one changes values unnoticed.
_SHOULD_MATCH = (
    *("schema", "columns", "null", "decimal", "date_order", "encoding"),
    *("quote", "escape", "rows_at"),
)
_FROM_PATH = "split_from_path"
_REWRITTEN_BY = "rewritten_by"  # the transforms of rewrites in place, in order


def check_sync(manifest: Manifest, output: str, options: Options) -> None:
    """Refuses options that would move the records to other splits, or to other kinds of shard."""
    _refuse_adopted(manifest, output, "sync")
    before, now = manifest.options, options.recorded()
    for name in _SYNC_MUST_MATCH:
        if before.get(name) != now.get(name):
            raise UsageError(
                f"{display_url(output)} was written {describe_option(name, before)}, and this sync "
                f"is {describe_option(name, now)}. Sync it in the same way, or convert all inputs "
                "again with --overwrite."
            )


def check_synced_splits(
    given: Collection[str | None], manifest: Manifest, output: str, options: Options
) -> None:
    """Refuses a sync whose inputs have no splits, and would move a held-out one into train."""
    held_out = [split for split in manifest.splits if split != DEFAULT_SPLIT]
    if held_out and given and not (any(given) or options.mixes_splits):
        raise UsageError(
            f"{display_url(output)} has the split {quoted(held_out[0])}, and this sync would put "
            f"every file in {quoted(DEFAULT_SPLIT)}. Add --split-from-path or name the inputs' "
            "splits, or convert all inputs again with --overwrite."
        )


def _refuse_adopted(manifest: Manifest, output: str, verb: str) -> None:
    if is_adopted(manifest):
        raise UsageError(
            f"{display_url(output)} holds adopted files. To add TFRecord files, put them with "
            "those and run tfshard index. To add tables, convert the dataset into a new folder, "
            f"and {verb} there."
        )


def changed_code_warnings(manifest: Manifest, options: Options, recipe: Recipe) -> list[str]:
    """Warns an append of a transform or schema file that has kept its name, but not its content."""
    warnings = []
    for name, what in DIGESTED_OPTIONS.items():
        before = manifest.origins and getattr(manifest.origins[-1].recipe, name)
        has_kept_name = manifest.options.get(name) == getattr(options, name)
        if before and has_kept_name and before != getattr(recipe, name):
            warnings.append(
                f"the {what} {getattr(options, name)} has changed since the records before these "
                "were written. To write those again too, give all inputs with --sync."
            )
    return warnings


def options_kept_by_append(before: dict[str, Any], has_own_splits: bool) -> dict[str, Any]:
    """Returns how the dataset was split, which an append with its own splits does not change."""
    return {name: before.get(name) for name in (*SPLIT_OPTIONS, _FROM_PATH) if has_own_splits}


def check_append(
    manifest: Manifest, output: str, options: Options, has_own_splits: bool = False
) -> list[str]:
    """Refuses options that would make new records unlike the old, and warns of doubtful ones.

    An append that `has_own_splits`, by name or by path, may add them to any dataset.
    """
    _refuse_adopted(manifest, output, "append")
    before, now = manifest.options, options.recorded()
    rewrites = before.get(_REWRITTEN_BY, [])
    differing = [name for name in _MUST_MATCH if before.get(name) != now.get(name)]
    if has_own_splits:
        differing = [name for name in differing if name not in SPLIT_OPTIONS]
    elif _FROM_PATH in before and not options.mixes_splits:
        differing.append(_FROM_PATH)
    if "transform" in differing and now.get("transform") in rewrites:
        differing.remove("transform")
    # A path would pass for a file's bytes. Only a column that is new may be newly embedded.
    embedded, embeds = set(before.get("embed", ())), set(options.embed)
    if embedded - embeds or (embeds - embedded) & set(manifest.schema.names):
        differing.append("embed")
    # Saved keys must cover every record. Keys that the records hold can be read at any time.
    has_other_key = set(before.get("dedup", ())) != set(options.dedup)
    if has_other_key and manifest.keys:
        differing.append("dedup")
    if differing:
        name = differing[0]
        raise UsageError(
            f"{display_url(output)} was written {describe_option(name, before)}, and this append "
            f"is {describe_option(name, now)}. Append to it in the same way, or convert all inputs "
            "again with --overwrite."
        )
    changes = [
        (describe_option(name, before), describe_option(name, now))
        for name in _SHOULD_MATCH
        if name in before and before[name] != now.get(name)
    ]
    if has_other_key and "dedup" in before:
        changes.append((describe_option("dedup", before), describe_option("dedup", now)))
    # A nightly job has another condition each time, so only one that is forgotten is doubtful.
    if "where" in before and options.where is None:
        changes.append((describe_option("where", before), describe_option("where", now)))
    transforms = [*filter(None, [before.get("transform")]), *rewrites]
    if rewrites and set(transforms) != {now.get("transform")}:
        changes.append(
            (f"with --transform {' and then '.join(transforms)}", describe_option("transform", now))
        )
    return [
        f"the records before these were written {old}, and these {new}. If that is a mistake, "
        "convert all inputs again with --overwrite."
        for old, new in changes
    ]


def unread_rows_warnings(manifest: Manifest, options: Options) -> list[str]:
    """Returns the warning of an append that passes over seen files, if its --where is another."""
    if manifest.options.get("where") in (None, options.where):
        return []
    return [
        f"the dataset was written {describe_option('where', manifest.options)}, and the files "
        "that it has seen are not read again, so their other rows were not added. To get those, "
        "give all inputs with --sync, or convert them again with --overwrite."
    ]


def options_kept_by_rewrite(before: dict[str, Any], now: dict[str, Any]) -> dict[str, Any]:
    """Returns the options that still describe a dataset's records after a rewrite with `now`."""
    splitting = () if any(name in now for name in SPLIT_OPTIONS) else (*SPLIT_OPTIONS, _FROM_PATH)
    names = (*_SHOULD_MATCH, "where", "labels", "dedup", "pack", *splitting)
    kept = {name: before.get(name) for name in names if name not in now}
    embedded = [*before.get("embed", ()), *now.get("embed", ())]
    rewrites = [*before.get(_REWRITTEN_BY, ()), *filter(None, [now.get("transform")])]
    return kept | {
        "transform": before.get("transform"),
        "embed": list(dict.fromkeys(embedded)) or None,
        _REWRITTEN_BY: list(dict.fromkeys(rewrites)) or None,
    }


def describe_option(name: str, options: dict[str, Any]) -> str:
    """Returns how an option was given, as in "with --null NA" or "without --null"."""
    flag, value = flag_name(name), options.get(name)
    if value is None:
        return f"without {flag}"
    if value is True:
        return f"with {flag}"
    if isinstance(value, dict):
        value = [f"{split}={share}" for split, share in value.items()]
    if isinstance(value, list):
        value = (f" {flag} " if Options.declared()[name].repeats else ",").join(value)
    return f"with {flag} {value}"
