"""What `tfshard index` does to an output that already holds a dataset."""

from collections.abc import Sequence
from contextlib import suppress

from tfshard import storage
from tfshard.amounts import counted
from tfshard.errors import DataError, NotFoundError, quoted
from tfshard.format.manifest import Inputs, Manifest, Shard, holds_records
from tfshard.format.ownership import is_adopted
from tfshard.job.context import JobContext
from tfshard.job.history.input_lists import read_seen_inputs
from tfshard.sources.listing.own_output import OwnOutput
from tfshard.storage import FileInfo, Store
from tfshard.storage.urls import display_url
from tfshard.tfrecord.discover import FoundShards, find_shards
from tfshard.writer.history import History
from tfshard.writer.repair import has_sound_index


def names_only_the_dataset(own: OwnOutput, path: str) -> bool:
    """Whether `path` is the dataset's folder, and no file that lies there could join it."""
    manifest = own.manifest
    if manifest is None or not holds_records(manifest) or not own.is_at(path):
        return False
    elsewhere = (shard.path.startswith("/") or "://" in shard.path for shard in manifest.shards)
    return not is_adopted(manifest) or any(elsewhere)


def notes_on_other_files(store: Store, own: OwnOutput) -> list[str]:
    """Returns a note if the dataset's folder has TFRecord files that are no part of it."""
    others = []
    with suppress(NotFoundError):
        others = [file for file in find_shards(store, own.url).files if not own.shard_at(file)]
    return [
        f"{quoted(storage.basename(file.url), 200)} is no part of the dataset, and was not "
        "indexed. To add such a file, use tfshard convert --append."
        for file in others[:1]
    ]


def keeps_adoption(own: OwnOutput, path: str, found: FoundShards, context: JobContext) -> bool:
    """Whether the adopted dataset stays as it is, and at most its indexes are made again."""
    moves_files = context.options.overwrite and _in_other_splits(own, found)
    if not moves_files and _has_adopted(context.store, own, found.files):
        return True
    # This is the command that the error for a damaged index advises. It must change nothing else.
    return own.is_at(path) and _needs_repair(context.store, own, found.files)


def notes_on_kept_adoption(own: OwnOutput, found: FoundShards) -> list[str]:
    """Returns notes on what adopting the files again would change."""
    assert own.manifest
    has_more = len(found.files) > own.manifest.inputs.count  # which counts empty files too
    others = [f.url for f in found.files if has_more and f.size and not own.shard_at(f)]
    notes = [
        f"{display_url(url)} is no part of the dataset. To add it, run this command once more."
        for url in others[:1]
    ]
    return notes + [
        f"the name of {display_url(url)} tells of another split than it is in. To follow the "
        "names, run this command once more, with --overwrite."
        for url in _in_other_splits(own, found)[:1]
    ]


def _in_other_splits(own: OwnOutput, found: FoundShards) -> list[str]:
    """Returns the files that were adopted into another split than they would be now."""
    pairs = zip(found.files, found.splits, strict=True)
    return [f.url for f, split in pairs if (shard := own.shard_at(f)) and shard.split != split]


def _needs_repair(store: Store, own: OwnOutput, files: Sequence[FileInfo]) -> bool:
    """Whether the dataset's files are all there with their sizes, and an index is not sound."""
    assert own.manifest
    shards = own.manifest.shards
    whole = {shard for f in files if (shard := own.shard_at(f)) and shard.bytes == f.size}
    return whole == set(shards) and not all(has_sound_index(store, own.url, s) for s in shards)


def _has_adopted(store: Store, own: OwnOutput, files: Sequence[FileInfo]) -> bool:
    """Whether the dataset was adopted from exactly these files, as they are now."""
    assert own.manifest
    real_url = storage.real_url_finder()
    try:
        seen = {
            (real_url(url), *rest) for url, *rest in read_seen_inputs(store, own.url, own.manifest)
        }
    except (DataError, NotFoundError):
        return False
    return seen == {(real_url(file.url), file.size, file.version) for file in files}


def history_of_adoption(
    own: OwnOutput, files: Sequence[FileInfo], has_schema: bool, warnings: list[str]
) -> History | None:
    """Returns what a dataset keeps when these files are adopted over it, and warns of losses."""
    manifest = own.manifest
    if manifest is None:
        return None
    read = set(filter(None, (own.shard_at(file) for file in files)))
    warnings += _loss_warnings(own.url, manifest, read, has_schema)
    if not read:
        return None
    # An adoption's own warnings are about its files, and are found again if they still hold.
    kept = manifest.warnings[: manifest.earlier_warnings if is_adopted(manifest) else None]
    return History(Inputs(0, "", 0, ()), manifest.bad_rows, kept)


def _loss_warnings(
    output: str, manifest: Manifest, read: set[Shard], has_schema: bool
) -> list[str]:
    if not is_adopted(manifest):
        left = len(manifest.shards) - len(read)
        stay = f" {counted(left, 'shard')} of it stay in the folder, unused." if left else ""
        return [
            f"{display_url(output)} held a dataset that tfshard wrote, and now holds adopted "
            f"files, so its types were found anew, and it cannot be appended to.{stay}"
        ]
    losses = []
    if (schema := manifest.options.get("schema")) and not has_schema:
        losses.append(
            f"{display_url(output)} was indexed with --schema {schema}, and now without. To keep "
            "those types, index it again with that option."
        )
    if gone := [shard for shard in manifest.shards if shard not in read]:
        losses.append(
            f"{display_url(output)} no longer has {counted(len(gone), 'file')} that it had "
            f"adopted, such as {display_url(gone[0].path)}."
        )
    return losses
